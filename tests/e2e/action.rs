//! The GitHub action. The test is the runner: it takes the steps from `action.yml`, and serves the release.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::Router;
use axum::routing::get;
use rollset_simulator::{CallKind, Moment, Settings};
use serde_json::{Value, json};

use crate::common::{Command, Ended, Hook, Store, World, assert_mentions, id, image, listen, text};
use crate::fleet::two_waves;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ARCHIVE: &str = "rollset-x86_64-unknown-linux-musl";

/// Serves a release whose `rollset` starts the binary under test. `tamper` changes the archive after its checksum is made.
async fn github(world: &World, tamper: fn(&mut Vec<u8>)) -> String {
    world.write("release/rollset", format!("#!/bin/sh\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_rollset")));
    let pack =
        format!("chmod +x rollset && tar -czf {ARCHIVE}.tar.gz rollset && openssl dgst -sha256 -r *.gz");
    let folder = world.folder().join("release");
    let checksum =
        Command::new("bash", &["-c", &pack], &folder).env("PATH", env!("PATH")).run().await.exits(0).stdout;
    let mut archive = std::fs::read(folder.join(format!("{ARCHIVE}.tar.gz"))).unwrap();
    tamper(&mut archive);
    let path = format!("/owner/rollset/releases/download/v{}/{ARCHIVE}", env!("CARGO_PKG_VERSION"));
    let routes = Router::new().route(&format!("{path}.tar.gz"), get(async || archive));
    listen(routes.route(&format!("{path}.sha256"), get(async || checksum))).await
}

/// One job, on a runner that shares nothing with any other but the checkout.
struct Job<'a> {
    world: &'a World,
    github: &'a str,
    runner: tempfile::TempDir,
    action: Value,
    inputs: Value,
}

impl<'a> Job<'a> {
    fn new(world: &'a World, github: &'a str, inputs: Value) -> Self {
        let action = serde_saphyr::from_str(include_str!("../../action.yml")).unwrap();
        Self { world, github, runner: tempfile::tempdir().unwrap(), action, inputs }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.runner.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    fn evaluate(&self, expression: &Value) -> String {
        let name = text(expression).trim_matches(['$', '{', '}', ' ']);
        let outputs = self.read("GITHUB_OUTPUT");
        let outputs: BTreeMap<_, _> = outputs.lines().filter_map(|line| line.split_once('=')).collect();
        match name.rsplit_once('.').unwrap() {
            ("inputs", name) => {
                text(self.inputs.get(name).unwrap_or(&self.action["inputs"][name]["default"]))
            }
            ("steps.run.outputs", name) => outputs[name],
            ("github", "action_repository") => "owner/rollset",
            _ => panic!("{name} is not modelled"),
        }
        .to_owned()
    }

    fn output(&self, name: &str) -> String {
        self.evaluate(&self.action["outputs"][name]["value"])
    }

    fn step(&self, place: usize) -> Command {
        let step = &self.action["runs"]["steps"][place];
        let bash = Command::new("bash", &["-eo", "pipefail", "-c", text(&step["run"])], self.world.folder());
        let of_world = self.world.env.clone().into_iter().filter(|(name, _)| name != "ROLLSET_STATE_DIR");
        let of_step =
            step["env"].as_object().unwrap().iter().map(|(name, it)| (name.clone(), self.evaluate(it)));
        let files = ["GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
        let command = of_world.chain(of_step).fold(bash, |command, (name, value)| command.env(&name, value));
        let command = files.iter().fold(command, |command, name| command.env(name, self.file(name)));
        let facts =
            [("CI", "true"), ("RUNNER_OS", "Linux"), ("RUNNER_ARCH", "X64"), ("GITHUB_ACTOR", "octocat")];
        let places = [("GITHUB_ACTION_PATH", ROOT), ("GITHUB_SERVER_URL", self.github)];
        (facts.iter().chain(&places).fold(command, |command, (name, value)| command.env(name, value)))
            .env("HOME", self.runner.path())
            .env("RUNNER_TEMP", self.runner.path())
            .env("PATH", format!("{}:{}", self.read("GITHUB_PATH").trim(), env!("PATH")))
    }

    async fn installed(&self) -> Command {
        self.step(0).run().await.exits(0);
        self.step(1)
    }

    async fn run(&self) -> Ended {
        self.installed().await.run().await
    }
}

#[tokio::test]
async fn a_plan_goes_to_the_summary_and_a_killed_job_joins_its_run_on_a_new_runner() {
    let world = World::on(Store::Cosmos).await;
    world.given_dev_and_prod().await;
    world.write("patch day.yaml", two_waves());
    let github = github(&world, |_| ()).await;
    let job = |inputs| Job::new(&world, &github, inputs);

    let plan = job(json!({ "args": "plan 'patch day.yaml'" }));
    plan.run().await.exits(0).prints(&["::stop-commands::", "2 of 2 sets to roll"]);
    let row = "| `prod` | `prod/prod` | `web` | `1.0.0` | `2.0.0` |";
    assert_mentions(&plan.read("GITHUB_STEP_SUMMARY"), &["### Plan for `campaign/patch`: changes", row]);
    assert_eq!(["run-id", "state", "exit-code"].map(|name| plan.output(name)), ["", "", "0"]);

    let inputs = json!({ "args": "apply \"patch day.yaml\"\n  --timeout 3m" });
    let trap = world.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
    job(inputs.clone()).installed().await.killed_in(&trap).await;
    let again = job(inputs.clone());
    again.run().await.exits(4).prints(&["already here"]);
    let started = world.history("started").await;
    assert_eq!(
        (started.len(), &started[0]["actor"]),
        (2, &json!("octocat")),
        "the campaign's, and its one set's"
    );
    let status: Value =
        serde_json::from_str(&std::fs::read_to_string(again.output("json-file")).unwrap()).unwrap();
    assert_eq!(
        [again.output("run-id"), again.output("state")],
        [text(&status["run"]["id"]), "awaiting_approval"]
    );
    assert!(world.truth("dev").instances.iter().all(|it| it.reimages == 1 && it.serving));

    let allowing = job(json!({ "args": inputs["args"], "allowed-states": "paused, awaiting_approval" }));
    allowing.run().await.exits(0);
    assert_eq!(
        (allowing.output("exit-code"), world.versions_of("prod")),
        ("4".to_owned(), vec!["1.0.0".to_owned(); 2])
    );
    let approval = job(json!({ "args": "approve campaign/patch --wave dev --note '$(touch pwned); `id`'" }));
    approval.run().await.exits(0);
    assert_eq!(
        [approval.output("run-id"), approval.output("state")],
        [again.output("run-id"), "succeeded".to_owned()]
    );
    assert!(world.history("accepted").await.iter().any(|row| row["note"] == "$(touch pwned); `id`"));
    assert_eq!(world.versions_of("prod"), ["2.0.0"; 2]);
}

#[tokio::test]
async fn a_killed_roll_of_one_set_is_joined_too() {
    let world = World::on(Store::Cosmos).await;
    world.given_foreign("web").await;
    let github = github(&world, |_| ()).await;
    let job = || {
        Job::new(&world, &github, json!({ "args": format!("roll {} --image {}", id("web"), image("2.0.0")) }))
    };
    job().installed().await.killed_in(&world.azure.trap(CallKind::Reimage, 1, Moment::AfterEffect)).await;
    job().run().await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    assert_eq!(world.history("started").await.len(), 1);
}

#[tokio::test]
async fn an_archive_with_another_checksum_is_not_installed_and_bad_inputs_are_named() {
    let world = World::new().await;
    let (tampered, github) = (github(&world, |archive| archive.push(0)).await, github(&world, |_| ()).await);
    for (server, inputs, words) in [
        (&tampered, json!({}), "so nothing is installed"),
        (&github, json!({ "sha256": "0".repeat(64) }), "so nothing is installed"),
        (&github, json!({ "version": "v9.9.9" }), "cannot download"),
        (&github, json!({ "version": "../../other" }), "version: give"),
    ] {
        let job = Job::new(&world, server, inputs);
        job.step(0).run().await.exits(2).says(&[words]);
        assert!(!job.file("rollset").exists() && job.read("GITHUB_PATH").is_empty());
    }
    for (inputs, words) in [
        (json!({ "args": "plan 'open" }), "a quote is never closed"),
        (json!({ "args": "status", "client-id": "app" }), "give both"),
        (json!({ "args": "status", "client-id": "app", "tenant-id": "tenant" }), "id-token: write"),
    ] {
        Job::new(&world, &github, inputs).run().await.exits(2).says(&[words]);
    }
    let forgetful = Job::new(&world, &github, json!({ "args": format!("roll {}", id("web")) }));
    forgetful.run().await.exits(2);
    assert_mentions(&forgetful.read("GITHUB_STEP_SUMMARY"), &["a CI job with no store named"]);
}

#[tokio::test]
async fn the_job_signs_in_with_githubs_id_token_and_leaves_none_behind() {
    let mut world = World::start(Store::Sqlite, Settings { tls_port: Some(0), ..World::settings() }).await;
    world.given_foreign("web").await;
    let tokens = Hook::start(|_, _| (200, json!({ "value": "the-id-token" }).to_string())).await;
    world.write("simulator.pem", world.azure.certificate_pem().unwrap());
    world.env.retain(|name, _| !name.starts_with("IDENTITY_"));
    world.set("SSL_CERT_FILE", world.folder().join("simulator.pem").display());
    world.set("AZURE_AUTHORITY_HOST", world.azure.tls_endpoint().unwrap().to_owned());
    world.set("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/token?api-version=2.0", tokens.url));
    world.set("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "the-request-token");
    let github = github(&world, |_| ()).await;

    let args = format!("roll {} --image {} --dry-run", id("web"), image("2.0.0"));
    let job = Job::new(&world, &github, json!({ "args": args, "client-id": "app", "tenant-id": "tenant" }));
    let ended = job.run().await.exits(0).prints(&["2.0.0"]);
    let [asked] = &tokens.received()[..] else { panic!("{ended}") };
    assert_eq!(asked.uri, "/token?api-version=2.0&audience=api://AzureADTokenExchange");
    assert_eq!(asked.header("authorization"), "Bearer the-request-token");
    assert!(!Path::new(&job.output("json-file")).with_file_name("token").exists());
    assert!(!ended.to_string().contains("the-id-token"));
}
