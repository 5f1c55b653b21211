//! Secrets do not leak: planted ones reach Azure, and turn up nowhere else.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use axum::Router;
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_simulator::{CallKind, Defect, Fault, Host, Intervention};
use serde_json::{Value, json};
use zstd::bulk::Decompressor;

use crate::common::{Ended, Hook, Request, SCOPE, Store, World, id, image, listen};

/// Every planted secret holds this.
const MARKER: &str = "Xk9marker7Qz";

/// The text of every compressed checkpoint in `traffic`, which a scan of the bytes cannot see into.
fn unpacked(traffic: &[u8]) -> Vec<u8> {
    let traffic = String::from_utf8_lossy(traffic);
    let read = |rest: &str| {
        let packed: Value = serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()?;
        Some((packed["base"].as_str()?.to_owned(), BASE64_STANDARD.decode(packed["data"].as_str()?).ok()?))
    };
    let all: Vec<_> = traffic.split("\"packed\":").skip(1).filter_map(read).collect();
    let unpack = |data: &[u8], base: &[u8]| Decompressor::with_dictionary(base)?.decompress(data, 2 << 20);
    // Of all that bear one base's name, the base itself is the first that needs no dictionary.
    let bases: HashMap<_, _> =
        all.iter().rev().filter_map(|(name, data)| Some((name, unpack(data, &[]).ok()?))).collect();
    all.iter().flat_map(|(name, data)| unpack(data, &bases[name]).unwrap()).collect()
}

/// The marker, and what base64 makes of it at each of the three offsets that it can have in a longer text.
fn disguises() -> Vec<String> {
    let encoded = (0..3).map(|offset| {
        let whole = &MARKER[offset..];
        BASE64_STANDARD.encode(&whole[..whole.len() / 3 * 3])
    });
    encoded.chain([MARKER.to_owned()]).collect()
}

fn leak(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let at = disguises().iter().find_map(|disguise| text.find(disguise))?;
    Some(text[text.floor_char_boundary(at.saturating_sub(300))..text.floor_char_boundary(at + 60)].to_owned())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn planted(world: &World, hook: &str, round: u32) -> Request {
    let vaulted = json!({ "commandToExecute": format!("echo vault {MARKER} {round}") });
    let url = world.azure.set_secret("script", &vaulted.to_string());
    Request::web()
        .with("spec.instances", 1)
        .with("rollout.drain.url", hook)
        .with("spec.admin_password", format!("{MARKER}-{round}"))
        .custom_data(&format!("#cloud-config {MARKER} {round}"))
        .script(
            "inline",
            json!({ "protected_settings": { "commandToExecute": format!("echo {MARKER} {round}") } }),
        )
        .script("vaulted", json!({ "type": "Other", "protected_settings": { "key_vault_secret": url } }))
}

/// A world at the most talkative log level, in which all that is said or kept is scanned.
struct Scanned {
    world: World,
    host: Option<Host>,
}

impl Scanned {
    async fn on(store: Store) -> Self {
        let mut world = World::on(store).await;
        world.set("ROLLSET_LOG", "trace");
        let host = if store == Store::Hosted { Some(world.host(1).await) } else { None };
        Self { world, host }
    }

    async fn run(&self, arguments: &[&str], input: &Request, code: i32) -> Ended {
        let ended = self.world.command(arguments).stdin(input).run().await;
        assert_eq!(
            leak([ended.stdout.as_bytes(), ended.stderr.as_bytes()].concat().as_slice()),
            None,
            "in the output of {arguments:?}"
        );
        // While a process has the database open, the newest pages are in its write-ahead log.
        for path in files(&self.world.state_dir()) {
            assert_eq!(leak(&std::fs::read(&path).unwrap_or_default()), None, "in {}", path.display());
        }
        assert_eq!(ended.status.code(), Some(code), "{arguments:?}: {}", ended.stdout);
        ended
    }

    /// Scans what the handler has sent and said.
    async fn finish(&self) {
        let Self { world, host } = self;
        if let Some(host) = host {
            world.drain().await;
            let sent: Vec<_> = world.azure.with_broker(|broker, _| {
                broker
                    .sent()
                    .iter()
                    .filter(|sent| sent.message.id.as_deref() != Some("invalid"))
                    .map(|sent| sent.message.clone())
                    .collect()
            });
            let sent =
                sent.iter().flat_map(|message| [format!("{message:?}").into_bytes(), message.body.clone()]);
            for (place, bytes) in [
                ("Cosmos DB", world.azure.cosmos_traffic()),
                ("packed checkpoints", unpacked(&world.azure.cosmos_traffic())),
                ("the handler's log", host.output().into_bytes()),
                ("the queues", sent.flatten().collect()),
            ] {
                assert!(!bytes.is_empty(), "there is nothing to scan in {place}");
                assert_eq!(leak(&bytes), None, "in {place}");
            }
        } else {
            assert!(files(&world.state_dir()).len() >= 2, "there is nothing to scan in the state folder");
        }
    }
}

/// Runs commands that succeed and commands that fail.
async fn no_secret_leaks(store: Store) {
    let scanned = Scanned::on(store).await;
    let world = &scanned.world;
    let run = async |arguments: &[&str], input: &Request, code| scanned.run(arguments, input, code).await;

    let drain = async |uri: Uri| assert_eq!(uri.to_string(), format!("/{MARKER}?code={MARKER}"));
    let hook = format!("{}/{MARKER}?code={MARKER}", listen(Router::new().fallback(drain)).await);
    let first = planted(world, &hook, 1).with("request_id", "first");
    for command in ["validate", "render", "plan", "submit"] {
        run(&[command, "-"], &first, 0).await;
    }
    run(&["wait", &id("web"), "--request-id", "first"], &first, 0).await;

    let second = planted(world, &hook, 2);
    run(&["plan", "-"], &second, 0).await;
    run(&["plan", "-", "--json"], &second, 0).await;
    run(&["apply", "-"], &second, 0).await;
    run(&["configure", "web", "--drain-url", &hook], &second, 0).await;
    run(&["roll", "--scope", SCOPE, "--drain-url", &hook, "--yes"], &second, 0).await;
    let instance = world.truth("web").instances.remove(0);
    let delivered =
        [instance.password.unwrap(), instance.custom_data.unwrap(), json!(instance.extensions).to_string()];
    assert_eq!(delivered.map(|secret| secret.matches(MARKER).count()), [1, 1, 2]);
    assert!(
        leak(json!(world.writes()[0].body).to_string().as_bytes()).is_some(),
        "the scan can find a secret"
    );

    let invalid = planted(world, &hook, 3)
        .with("spec.custom_data", format!("not base64: {MARKER}"))
        .with("spec.sku", 5);
    run(&["apply", "-", "--json"], &invalid, 2).await;
    world.send("invalid", &invalid);
    run(&["apply", "-"], &planted(world, &hook, 3).with("request_id", "first"), 2).await;
    run(&["apply", "-"], &planted(world, &hook, 3).with("rollout.max_disruption", "none"), 1).await;
    let refusal = Fault::Refuse { status: 400, code: "InvalidParameter".to_owned() };
    for kind in [CallKind::PatchSet, CallKind::PutSet] {
        world.azure.arm_fault(kind, 1, refusal.clone()).unwrap();
    }
    run(&["apply", "-"], &planted(world, &hook, 4), 1).await;
    world.azure.with_azure(|azure, _| azure.clear_faults());
    world.intervene(Intervention::BreakImage { image: image("2.0.0"), defect: Defect::FailsExtension });
    run(&["apply", "-"], &planted(world, &hook, 5).image("2.0.0"), 1).await;
    for command in ["status", "history", "export"] {
        run(&[command, "web", "--json"], &first, 0).await;
    }
    scanned.finish().await;
}

/// A check of each kind that has secrets, with each secret both inline and from Key Vault.
fn planted_checks(world: &World, hook: &str) -> Value {
    let vaulted =
        |name: &str, value: &str| json!({ "key_vault_secret": world.azure.set_secret(name, value) });
    let key = format!("whsec_{}", BASE64_STANDARD.encode(format!("{MARKER}-signing-key-of-32-b")));
    let headers = json!({
        "Authorization": format!("Bearer {MARKER}-header"),
        "X-Key": vaulted("header", &format!("{MARKER}-vaulted-header")),
    });
    let secrets = json!({
        "INLINE": format!("{MARKER}-token"),
        "VAULTED": vaulted("token", &format!("{MARKER}-vaulted-token")),
    });
    let webhook = |secret: Value| json!({ "url": format!("{hook}/{MARKER}-path?code={MARKER}-query"), "secret": secret, "headers": headers });
    let http = json!({ "url": format!("{hook}/ready?ip={{private_ip}}&code={MARKER}"), "headers": headers });
    let url = format!("{}/prometheus", world.azure.arm_endpoint());
    let prometheus = json!({ "url": url, "query": "http_requests_total", "headers": headers });
    json!([
        { "name": "inline", "when": "before_run", "webhook": webhook(json!(key)) },
        { "name": "errors", "when": "before_run", "prometheus": prometheus, "max": 1 },
        { "name": "ready", "when": "after_instance", "http": http },
        { "name": "script", "when": "after_instance", "command": { "script": "verify", "secrets": secrets } },
        { "name": "vaulted", "when": "after_instance", "webhook": webhook(vaulted("key", &key)) },
    ])
}

/// The checks pass 2.0.0. The script fails 3.0.0 and the hook 4.0.0, and each quotes the secrets that it was sent.
async fn no_secret_of_a_check_leaks(store: Store) {
    let scanned = Scanned::on(store).await;
    let world = &scanned.world;
    let hook = Hook::start(|request, _| {
        let is_refused = request.body.contains("versions/4.0.0") && request.body.contains("after_instance");
        let [token, key] = ["authorization", "x-key"].map(|name| request.header(name));
        (if is_refused { 422 } else { 200 }, format!("refused {} with {token} and {key}", request.uri))
    })
    .await;
    let echo = format!("+ login {MARKER}-token {MARKER}-vaulted-token\n");
    world.declare(json!({ "kind": "script", "image": image("3.0.0"), "exit_code": 3, "error": echo }));
    world.declare(json!({ "kind": "append_serial_log", "text": echo }));

    let checks = planted_checks(world, &hook.url);
    let plain = Request::web().with("spec.instances", 1).with("spec.boot_diagnostics", json!({}));
    let request = plain.clone().image("2.0.0").with("rollout.checks", &checks);
    world.given(plain).await;
    for command in ["validate", "render", "plan"] {
        scanned.run(&[command, "-"], &request, 0).await;
    }
    scanned.run(&["plan", "-", "--json"], &request, 0).await.prints(&["vaulted"]);
    scanned.run(&["apply", "-"], &request, 0).await;
    let delivered = world.azure.check_truth().executions.remove(0).protected_parameters;
    assert_eq!(delivered.iter().filter(|(_, value)| value.contains(MARKER)).count(), 2);
    let posted = hook.received().remove(0);
    assert!([&posted.uri, posted.header("x-key")].iter().all(|secret| secret.contains(MARKER)));

    world.write("checks.json", &checks);
    scanned.run(&["configure", "web", "--checks", "checks.json"], &request, 0).await;
    for (version, words) in [("3.0.0", "exit code 3: + login"), ("4.0.0", "refused")] {
        let roll = ["roll", "web", "--image", &image(version), "--yes", "--json"];
        scanned.run(&roll, &request, 1).await.prints(&[words]);
        scanned.run(&["diagnose", "web"], &request, 0).await.prints(&["+ login"]);
        for command in ["status", "history", "configure", "diagnose"] {
            scanned.run(&[command, "web", "--json"], &request, 0).await;
        }
    }
    scanned.finish().await;
}

#[tokio::test]
async fn no_secret_of_a_check_leaks_on_sqlite() {
    no_secret_of_a_check_leaks(Store::Sqlite).await;
}

#[tokio::test]
async fn no_secret_of_a_check_leaks_on_cosmos_db_and_service_bus() {
    no_secret_of_a_check_leaks(Store::Hosted).await;
}

#[tokio::test]
async fn no_secret_leaks_on_sqlite() {
    no_secret_leaks(Store::Sqlite).await;
}

#[tokio::test]
async fn no_secret_leaks_on_cosmos_db_and_service_bus() {
    no_secret_leaks(Store::Hosted).await;
}

#[tokio::test]
async fn the_sealing_key_is_for_its_owner_alone() {
    let world = World::new().await;
    world.feed("apply", Request::web()).args(&["--no-wait"]).run().await.exits(0);
    let key = std::fs::metadata(world.state_dir().join("sealing.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}
