//! Somebody who types in the commands of one page, against the simulator.

use std::collections::BTreeMap;

use rollset_simulator::Settings;

use super::shell::Command;
use super::{ROOT, files};
use crate::common::{Handler, Request, SCOPE, Store, World, client, id, image};

/// These never end or take long, and have tests of their own.
const ONLY_PARSED: [&str; 4] = ["demo", "package", "serve", "simulate"];

pub struct Reader {
    world: World,
    /// The shell's own. No process gets them, so a page cannot point one away from the simulator.
    variables: BTreeMap<String, String>,
    server: Option<Handler>,
}

impl Reader {
    /// Has what the pages take for granted, which `docs/developing.md` lists.
    pub async fn new() -> Self {
        let mut world = World::start(Store::Sqlite, Settings { page_size: 50, ..World::settings() }).await;
        // A request may name a real vault or hook.
        world.set("ROLLSET_ALLOWED_VAULTS", ",");
        world.set("ROLLSET_ALLOWED_URLS", world.azure.arm_endpoint().to_owned());
        let folders = ["", "checks", "patching", "patching/sets", "patching/overlays"];
        for path in folders.into_iter().flat_map(|folder| files(&format!("examples/{folder}"))) {
            let example = std::fs::read_to_string(&path).unwrap();
            world.supply_secrets(&example);
            world.write(path.strip_prefix(ROOT).unwrap().to_str().unwrap(), example);
        }
        world.write("web.yaml", Request::web());
        world.given_foreign("shop").await;
        world.run(&["roll", &id("shop"), "--drift", "report"]).await.exits(0);
        let definition = image("").replace("/versions/", "");
        let variables = [("SET", id("shop")), ("SCOPE", SCOPE.to_owned()), ("IMAGE", definition)];
        Self {
            world,
            variables: variables.map(|(name, value)| (name.to_owned(), value)).into(),
            server: None,
        }
    }

    /// Returns the world as the commands leave it.
    pub async fn follow(mut self, commands: &[Command]) -> World {
        for command in commands {
            if let [program, .., variable] = &command.words[..]
                && let Some(version) =
                    variable.strip_prefix("image_version=").filter(|_| program == "terraform")
            {
                // The provider writes the model and no more, as the interop suite shows.
                self.world.change_image_of("shop", version);
                continue;
            } else if !command.is_ours() {
                let assignment = command.words[0].split_once('=');
                self.variables.extend(assignment.map(|(name, value)| (name.to_owned(), value.to_owned())));
                continue;
            }
            let words: Vec<_> = command.words[1..].iter().map(|word| self.expand(word)).collect();
            let arguments: Vec<_> = words.iter().map(String::as_str).collect();
            let names_a_url = arguments.iter().any(|word| word.contains("://"));
            if command.words[0] == "curl" {
                curl(&arguments).await;
            } else if arguments == ["serve"] {
                self.serve().await;
            } else if command.reads_pipe || names_a_url || ONLY_PARSED.contains(&arguments[0]) {
                self.parse(&arguments).await;
            } else {
                let ended = self.world.run(&arguments).await.exits(command.exit_code);
                if let Some(file) = &command.output {
                    self.world.write(file, &ended.stdout);
                    self.world.supply_secrets(&ended.stdout);
                }
            }
        }
        self.world
    }

    fn expand(&self, word: &str) -> String {
        let mut parts = word.split('$');
        let start = parts.next().unwrap().to_owned();
        parts.fold(start, |done, part| {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            let name = part.strip_suffix(rest).unwrap();
            let value = self.world.env.get(name).or(self.variables.get(name));
            done + value.unwrap_or_else(|| panic!("nothing has set the variable in {word}")) + rest
        })
    }

    /// Logging is set up after the arguments are parsed and before the command starts, so a bad setting for it
    /// stops the process just there.
    async fn parse(&self, arguments: &[&str]) {
        let command = self.world.command(arguments).env("ROLLSET_LOG_FORMAT", "neither");
        command.run().await.exits(2).says(&["error: ROLLSET_LOG_FORMAT"]);
    }

    /// Starts a server, which the later commands use.
    async fn serve(&mut self) {
        self.world.set("ROLLSET_TOKEN", "the-token-of-this-test");
        let server = self.server.insert(self.world.serve().await);
        self.world.set("ROLLSET_SERVER", &server.url);
    }
}

/// Makes the call that curl would, which must succeed.
async fn curl(arguments: &[&str]) {
    let (mut url, mut headers, mut body) = ("", Vec::new(), None);
    let mut words = arguments.iter().copied();
    while let Some(word) = words.next() {
        match word {
            "-H" => headers.push(words.next().unwrap().split_once(": ").unwrap()),
            "--json" => body = words.next(),
            _ if word.starts_with("http://127.0.0.1:") => url = word,
            _ => panic!("{word} is not on loopback, or is a flag of curl's that this test does not know"),
        }
    }
    let call = match body {
        Some(body) => client().post(url).header("content-type", "application/json").body(body.to_owned()),
        None => client().get(url),
    };
    let call = headers.into_iter().fold(call, |call, (name, value)| call.header(name, value));
    let reply = call.send().await.unwrap();
    assert!(reply.status().is_success(), "curl {arguments:?}: {}", reply.text().await.unwrap());
}
