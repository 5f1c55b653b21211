//! What a receiver in `notify` is sent, in each of its forms.

use std::collections::BTreeSet;

use rollset_simulator::{Defect, Intervention};
use serde_json::{Value, json};

use crate::common::{Hook, KEY, Received, Request, World, assert_mentions, id, image, items, text};

/// A server for each format.
pub struct Receivers {
    json: Hook,
    slack: Hook,
    teams: Hook,
}

impl Receivers {
    pub async fn start() -> Self {
        Self { json: Hook::passing().await, slack: Hook::passing().await, teams: Hook::passing().await }
    }

    /// The value of `notify`.
    pub fn keys(&self) -> Value {
        json!([
            { "url": format!("{}/Marker-json", self.json.url), "secret": format!("whsec_{KEY}") },
            { "url": format!("{}/Marker-slack", self.slack.url), "format": "slack" },
            { "url": format!("{}/?sig=Marker-teams", self.teams.url), "format": "teams" },
        ])
    }

    /// The JSON messages, without repeats. Each is signed, and the chat services have been told the same in their forms.
    #[track_caller]
    pub fn told(&self) -> Vec<Value> {
        let [json, slack, teams] = [&self.json, &self.slack, &self.teams].map(|hook| {
            let mut seen = BTreeSet::new();
            let mut messages = hook.received();
            assert!(
                messages
                    .iter()
                    .all(|it| it.method == "POST" && it.header("content-type") == "application/json")
            );
            messages.retain(|message| seen.insert(message.header("webhook-id").to_owned()));
            messages
        });
        assert_eq!([slack.len(), teams.len()], [json.len(); 2]);
        let verifier = standardwebhooks::Webhook::new(&format!("whsec_{KEY}")).unwrap();
        for ((message, slack), teams) in json.iter().zip(&slack).zip(&teams) {
            verifier.verify(message.body.as_bytes(), &message.headers).unwrap();
            let body = message.json();
            let said: Vec<_> =
                text(&body["text"]).lines().chain(items(&body["next"]).iter().map(text)).collect();
            assert_eq!(said_to_slack(slack), said);
            assert_eq!(said_to_teams(teams), said);
        }
        json.iter().map(Received::json).collect()
    }
}

/// The lines and commands of a message, which must be within Slack's limits and have no markup but rollset's own.
fn said_to_slack(message: &Received) -> Vec<String> {
    let body = message.json();
    let [header, sections @ ..] = items(&body["blocks"]) else { panic!("{body}") };
    assert!(header["type"] == "header" && text(&header["text"]["text"]).len() <= 150 && sections.len() < 50);
    assert!(body["mrkdwn"] == false && !text(&body["text"]).contains('<'), "{body}");
    let said = |section: &Value| {
        let (kind, words) = (text(&section["text"]["type"]), text(&section["text"]["text"]));
        assert!(section["type"] == "section" && (1..=3000).contains(&words.chars().count()));
        if kind == "mrkdwn" && words.ends_with("|Open the dashboard>") {
            return None;
        }
        assert!(
            !words.contains('<') && (kind == "plain_text" || words.starts_with("```rollset ")),
            "{section}"
        );
        let words = if kind == "mrkdwn" { words.trim_matches('`') } else { words };
        Some(words.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
    };
    sections.iter().filter_map(said).collect()
}

/// The same for Teams, where only a `TextRun` is free of Markdown.
fn said_to_teams(message: &Received) -> Vec<String> {
    let body = message.json();
    let [attachment] = items(&body["attachments"]) else { panic!("{body}") };
    assert!(body["type"] == "message" && message.body.len() < 28_000);
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    let card = &attachment["content"];
    let [title, rest @ ..] = items(&card["body"]) else { panic!("{card}") };
    assert!(
        card["type"] == "AdaptiveCard"
            && card["msteams"].is_null()
            && text(&title["text"]).starts_with("rollset: ")
    );
    let said = |block: &Value| {
        assert_eq!([&block["type"], &block["inlines"][0]["type"]], ["RichTextBlock", "TextRun"]);
        text(&block["inlines"][0]["text"]).to_owned()
    };
    rest.iter().map(said).collect()
}

#[tokio::test]
async fn a_halt_is_told_with_its_cause_and_what_to_type_and_a_note_pings_nobody() {
    const NOTE: &str = "<!channel> @here <at>Team</at> [urgent](https://example.com) & more";
    let (mut world, receivers) = (World::new().await, Receivers::start().await);
    world.set("ROLLSET_DASHBOARD_URL", "https://rollset.example.com");
    world.given_foreign("web").await;
    world.write("policy.yaml", json!({ "notify": receivers.keys() }));
    world.run(&["configure", &id("web"), "--file", "policy.yaml"]).await.exits(0);
    world.intervene(Intervention::BreakImage { image: image("2.0.0"), defect: Defect::FailsProvisioning });
    world.run(&["roll", "web", "--image", &image("2.0.0"), "--note", NOTE]).await.exits(1);

    let halt = receivers.told().pop().unwrap();
    assert_eq!([&halt["type"], &halt["target"]], [&json!("run.halted"), &json!(id("web"))]);
    assert_mentions(text(&halt["text"]), &["prod/web: roll has halted", "OSProvisioningTimedOut", NOTE]);
    assert_mentions(text(&halt["link"]), &["https://rollset.example.com/#/run?target="]);
    // The commands work as they stand.
    for command in &items(&halt["next"])[..3] {
        let words = shlex::split(text(command)).unwrap();
        world.run(&words[1..].iter().map(String::as_str).collect::<Vec<_>>()).await.exits(0);
    }
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    assert_eq!(receivers.told().pop().unwrap()["type"], "run.rolled_back");

    let shown =
        [world.run(&["configure", "web"]).await.stdout, world.status("web").await.to_string()].concat();
    let files =
        world.state_dir().read_dir().unwrap().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert!(shown.contains(&receivers.slack.url) && stored.contains(&receivers.slack.url));
    assert!([shown, stored].iter().all(|it| !it.contains("Marker-") && !it.contains(KEY)));
}

#[tokio::test]
async fn doctor_sends_each_receiver_a_trial_and_names_one_that_refuses_it() {
    let (world, receivers) = (World::new().await, Receivers::start().await);
    world.write("web.yaml", Request::web().with("notify", receivers.keys()));
    world.run(&["doctor", "--notify", "web.yaml"]).await.exits(0).prints(&["slack at", "has taken a trial"]);
    assert_eq!(receivers.told().iter().map(|it| &it["type"]).collect::<Vec<_>>(), ["trial"]);

    let gone = Hook::start(|_, _| (404, "no_service".to_owned())).await;
    world
        .write("web.yaml", Request::web().with("notify", json!([{ "url": format!("{}/Marker", gone.url) }])));
    let ended = world.run(&["doctor", "--notify", "web.yaml"]).await.exits(1).prints(&["the answer was 404"]);
    assert!(!ended.to_string().contains("Marker") && world.calls().is_empty());
}
