//! Entra callers, through the Functions host.

use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_simulator::Authentication;
use serde_json::{Value, json};

use super::{Caller, TOKEN, entra};
use crate::common::{Request, SCOPE, World, client, id, image, items, text, until};

/// A body that the route would act on.
fn body_for(route: &str) -> Value {
    match route.split('/').next().unwrap() {
        "controls" => json!({ "target": id("web") }),
        "campaigns" => json!({ "scope": SCOPE }),
        _ => Request::web().0,
    }
}

fn forged_principal() -> String {
    let claims = [("upn", "root@example.test"), ("roles", "Operator")]
        .map(|(typ, val)| json!({ "typ": typ, "val": val }));
    BASE64_STANDARD.encode(json!({ "auth_typ": "aad", "claims": claims }).to_string())
}

#[tokio::test]
async fn every_route_refuses_a_caller_with_no_role_or_the_wrong_one() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let reader = Caller::new(host.url(), &host.sign_in("Reader", &["Reader"])).await;
    let forged = forged_principal();
    let mut refused = 0;
    for (method, route, roles) in reader.operations() {
        let stranger = client().request(method.parse().unwrap(), format!("{}/api/v1/{route}", host.url()));
        assert_eq!(stranger.bearer_auth(TOKEN).send().await.unwrap().status(), 401, "{method} {route}");

        let is_open = *roles == json!(["Reader"]);
        assert_eq!(is_open, method == "GET" && route != "diagnoses", "{method} {route}");
        let lacks = |role: &&str| *role == "Owner" || !(is_open || items(roles).contains(&json!(role)));
        for role in ["Owner", "Reader", "Operator", "Approver"].into_iter().filter(lacks) {
            let caller = reader.holding(&host.sign_in(role, &[role]));
            let reply =
                caller.send(&method, route, &[("x-ms-client-principal", &forged)], body_for(route)).await;
            reply.refuses(403, "no-role", &[role, text(&roles[0])]);
            refused += 1;
        }
    }
    assert_eq!(world.calls(), []);
    let rows = reader.get("history?limit=1000").await.is(200);
    let is_refusal =
        |row: &&Value| row["event"] == "refused" && row["source"] == "api" && row["actor_verified"] == true;
    assert_eq!(
        (items(&rows["items"]).iter().filter(is_refusal).count(), items(&rows["items"]).len()),
        (refused, refused)
    );
}

#[tokio::test]
async fn an_operator_rolls_an_approver_approves_and_the_history_names_both() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let operator = Caller::new(host.url(), &host.sign_in("olu@example.test", &["Operator"])).await;
    let approver = operator.holding(&host.sign_in("ana@example.test", &["Approver"]));
    assert_eq!(approver.get("me").await.is(200)["roles"], json!(["Reader", "Approver"]));
    world.given(Request::web()).await;
    let reaches = async |state: &str| {
        let status = format!("status?target={}", id("web"));
        until(state, async || approver.get(&status).await.is(200)["run"]["state"] == state).await;
    };

    let roll = Request::action("roll").with("image", image("2.0.0")).with("rollout.require_approval", true);
    for route in ["requests", "plan"] {
        approver.post(route, &roll).await.refuses(403, "no-role", &["Operator"]);
    }
    operator.send("POST", "requests", &[("x-rollset-actor", "somebody else")], &roll).await.is(202);
    reaches("awaiting_approval").await;
    let both = json!([Request::action("cancel").0, Request::action("approve").0]);
    operator.post("requests", both).await.refuses(403, "no-role", &["Approver"]);
    approver.post("controls/approve", json!({ "target": id("web"), "note": "looks well" })).await.is(202);
    reaches("succeeded").await;
    world.assert_rolled_once_to("2.0.0");

    let rows = approver.get(&format!("history?target={}", id("web"))).await.is(200);
    let asked =
        items(&rows["items"]).iter().filter(|row| row["source"] == "api" && row["actor_verified"] == true);
    let asked = asked.filter(|row| row["event"] == "accepted" || row["event"] == "refused");
    assert_eq!(
        asked
            .map(|row| ["actor", "event", "action"].map(|key| text(&row[key])).join(" "))
            .collect::<Vec<_>>(),
        [
            "ana@example.test refused roll",
            "olu@example.test accepted roll",
            "olu@example.test refused approve",
            "ana@example.test accepted approve",
        ]
    );
}

#[tokio::test]
async fn passing_over_a_stored_approval_takes_an_approver() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let operator = Caller::new(host.url(), &host.sign_in("olu@example.test", &["Operator"])).await;
    let both = operator.holding(&host.sign_in("ana@example.test", &["Operator", "Approver"]));
    world.given(Request::web().with("rollout.require_approval", true)).await;

    let roll = || Request::action("roll").with("image", image("2.0.0"));
    for request in [
        roll().with("emergency", "CVE-1"),
        roll().with("rollout.require_approval", false),
        Request::web().image("2.0.0"),
        Request::action("configure").with("rollout.require_approval", false),
        Request::action("configure").with("unset", ["require_approval"]),
    ] {
        operator.post("requests", &request).await.refuses(403, "no-role", &["Approver"]);
    }
    for keys in [json!({ "emergency": "CVE-1" }), json!({ "rollout": { "require_approval": false } })] {
        let mut campaign = json!({ "scope": SCOPE, "image": image("2.0.0") });
        campaign.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        operator.post("campaigns", campaign).await.refuses(403, "no-role", &["Approver"]);
    }
    assert_eq!(world.writes(), []);

    both.post("requests", &roll().with("emergency", "CVE-1")).await.is(202);
    until("every instance to be rolled", async || world.versions() == ["2.0.0"; 3]).await;
}

#[tokio::test]
async fn in_azure_with_authentication_off_nobody_gets_in() {
    let (world, host) = World::in_azure(Authentication::Off).await;
    let request = client().post(format!("{}/api/v1/requests", host.url())).bearer_auth(TOKEN);
    let request =
        request.header("x-ms-client-principal", forged_principal()).body(Request::web().to_string());
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 401);
    assert!(response.text().await.unwrap().contains("turn on App Service authentication"));
    assert_eq!(world.run(&["history", "--json"]).await.exits(0).json(), json!([]));
}

#[tokio::test]
async fn in_azure_the_lists_deny_what_they_do_not_name() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let operator = Caller::new(host.url(), &host.sign_in("olu@example.test", &["Operator"])).await;
    let secret = json!({ "key_vault_secret": world.azure.set_secret("admin", "Vault-Passw0rd") });
    for (request, setting) in [
        (Request::web().with("spec.resource_group_name", "prod2"), "SCOPES"),
        (Request::web().with("spec.admin_password", secret), "VAULTS"),
        (Request::web().with("rollout.drain.url", host.url()), "URLS"),
        (Request::web().with("rollout.max_disruption", "replace"), "ACTIONS"),
        (Request::action("delete").with("confirm", "web"), "ACTIONS"),
    ] {
        operator.post("requests", request).await.refuses(
            403,
            "not-allowed",
            &[&format!("ROLLSET_ALLOWED_{setting}")],
        );
    }
    assert_eq!(world.calls(), []);
}
