//! `rollset doctor` finds each kind of fault, and names its cure.

use rollset_simulator::{AlertRule, Intervention};
use serde_json::{Value, json};

use crate::common::{Command, Request, SCOPE, Store, World, assert_mentions, closed_port, items, text};

/// Fails unless `check` alone fails, and mentions each of `parts` in its finding or its cure.
async fn assert_finds(doctor: Command, check: &str, parts: &[&str]) {
    let report = doctor.args(&["--json"]).run().await.exits(1).json();
    let failed: Vec<_> = items(&report["checks"]).iter().filter(|it| it["outcome"] == "failed").collect();
    assert_eq!(failed.iter().map(|it| text(&it["check"])).collect::<Vec<_>>(), [check], "{report:#}");
    assert_mentions(&format!("{} {}", text(&failed[0]["detail"]), text(&failed[0]["cure"])), parts);
}

#[tokio::test]
async fn a_sound_set_up_passes_and_is_left_as_it_was() {
    let world = World::on(Store::Hosted).await;
    let host = world.host(1).await;
    let secret = world.azure.set_secret("admin", "Vault-Passw0rd");
    let doctor = world.run(&["doctor", "--scope", SCOPE, "--secret", &secret, "--json"]).await.exits(0);
    let report = doctor.json();
    let passed: Vec<_> = items(&report["checks"]).iter().filter(|it| it["outcome"] == "ok").collect();
    let passed: Vec<_> = passed.iter().map(|it| text(&it["check"])).collect();
    assert_eq!(passed, ["credential", "arm", "roles", "store", "sealing key", "queues", "secret"]);
    assert!(!doctor.stdout.contains("Vault-Passw0rd"));

    world.drain().await;
    for report in ["history", "status"] {
        assert_eq!(items(&world.run(&[report, "--json"]).await.json()), [] as [Value; 0]);
    }
    assert_eq!(world.writes(), []);
    assert!(!host.output().contains("WARN"), "{}", host.output());
}

#[tokio::test]
async fn each_fault_is_named_with_its_cure() {
    let world = World::on(Store::Hosted).await;
    let socket = closed_port();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    let reference = "@Microsoft.KeyVault(VaultName=v;SecretName=sealing-key)";
    for (name, value, check, parts) in [
        ("ROLLSET_POLL_INTERVAL", "10", "settings", ["ROLLSET_POLL_INTERVAL", "10s"]),
        ("IDENTITY_HEADER", "wrong", "credential", ["managed identity", "az login"]),
        ("ROLLSET_ARM_ENDPOINT", &closed, "arm", ["ROLLSET_ARM_ENDPOINT", "firewall"]),
        ("ROLLSET_COSMOS_ENDPOINT", &closed, "store", ["ROLLSET_COSMOS_ENDPOINT", "firewall"]),
        ("ROLLSET_SERVICEBUS_ENDPOINT", &closed, "queues", ["ROLLSET_SERVICEBUS_ENDPOINT", "firewall"]),
        ("ROLLSET_SEALING_KEY", reference, "sealing key", ["not resolved", "Key Vault Secrets User"]),
    ] {
        assert_finds(world.command(&["doctor"]).env(name, value), check, &parts).await;
    }
    let absent = format!("{}/secrets/absent", world.azure.arm_endpoint());
    assert_finds(world.command(&["doctor", "--secret", &absent]), "secret", &["absent", "check the URL"])
        .await;
}

#[tokio::test]
async fn a_role_that_falls_short_is_told_what_it_lacks() {
    let world = World::new().await;
    let doctor = || world.command(&["doctor", "--scope", SCOPE]);
    world.azure.report_actions(&["Microsoft.Compute/virtualMachine*"]);
    assert_finds(doctor(), "roles", &["locations/operations/read", "az role assignment create", SCOPE]).await;

    world.azure.report_actions(&["*/read", "Microsoft.Compute/*"]);
    doctor().run().await.exits(0).prints(&[
        "warning roles",
        "may roll sets, delete them, read what checks and `diagnose` need, but",
        "subnets/join",
    ]);
}

#[tokio::test]
async fn each_stored_check_is_tried_and_nothing_is_posted_or_run() {
    let world = World::new().await;
    let socket = closed_port();
    let hook = format!("http://{}", socket.local_addr().unwrap());
    let rule = format!("{SCOPE}/providers/Microsoft.Insights/metricAlerts/web-5xx");
    world.given(Request::web()).await;
    let checks = json!([
        { "name": "smoke", "when": "after_instance", "webhook": { "url": hook } },
        { "name": "pager", "when": "always", "alerts": { "rules": [rule] } },
        { "name": "step-down", "when": "before_instance", "command": { "script": "step-down" } },
    ]);
    world.command(&["configure", "web", "--checks", "-"]).stdin(checks).run().await.exits(0);
    let doctor = || world.command(&["doctor"]);
    assert_finds(doctor(), "check", &["prod/web, pager", "web-5xx", "`observe`"]).await;

    world.intervene(Intervention::AlertRule(AlertRule { id: rule, ..AlertRule::default() }));
    doctor().run().await.exits(0).prints(&[
        "ok      check        prod/web, smoke",
        "ok      check        prod/web, pager",
        "the role has Run Command's actions",
    ]);
    let narrowed = [("ROLLSET_ALLOWED_URLS", "smoke"), ("ROLLSET_ALLOWED_COMMAND_SCOPES", "step-down")];
    for (setting, check) in narrowed {
        assert_finds(doctor().env(setting, ","), "check", &[check, setting]).await;
    }

    // The actions for ordinary VMs do not reach a Uniform set's instances, and are not needed there.
    world.azure.report_actions(&["*/read", "Microsoft.Compute/virtualMachines/*"]);
    let lacking = "virtualMachineScaleSets/virtualMachines/runCommands/write";
    assert_finds(doctor(), "check", &["step-down", lacking, "commandScopes"]).await;
    world.azure.report_actions(&["Microsoft.Compute/virtualMachineScaleSets/*"]);
    assert_finds(doctor(), "check", &["pager", "lacks Microsoft.AlertsManagement/alerts/read"]).await;
    world.azure.report_actions(&["Microsoft.Compute/virtualMachineScaleSets/*", "*/alerts/read"]);
    doctor().run().await.exits(0);
    assert_eq!(world.writes(), []);
}
