//! The services over real sockets.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use rollset_simulator::{Audience, CallKind, Disposition, Fault, Moment, Settings, Simulator};
use serde_json::{Value, json};

use crate::support::{SET, uniform};

struct Rig {
    simulator: Simulator,
    client: Client,
}

impl Rig {
    async fn start() -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { simulator: Simulator::start(Settings::quick()).await.unwrap(), client }
    }

    fn token(&self, audience: Audience) -> String {
        self.simulator.with_azure(|azure, now| azure.issue_token(now, audience)).secret
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.simulator.arm_endpoint()))
    }

    fn arm(&self, method: Method, suffix: &str) -> RequestBuilder {
        self.request(method, &format!("{SET}{suffix}?api-version=2025-04-01"))
            .bearer_auth(self.token(Audience::Arm))
    }

    fn create(&self) -> RequestBuilder {
        self.arm(Method::PUT, "").json(&uniform(2))
    }

    fn send(&self, queue: &str, properties: &Value) -> RequestBuilder {
        let request = self.request(Method::POST, &format!("/{queue}/messages")).body("hello");
        request
            .bearer_auth(self.token(Audience::ServiceBus))
            .header("BrokerProperties", properties.to_string())
    }
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn body(request: RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), wait).await.expect("the condition never came to hold");
}

#[tokio::test]
async fn a_managed_identity_token_opens_its_own_service_alone() {
    let rig = Rig::start().await;
    let env: BTreeMap<_, _> = rig.simulator.env().into_iter().collect();
    let ask = |resource| {
        rig.client.get(format!("{}?api-version=2019-08-01&resource={resource}", env["IDENTITY_ENDPOINT"]))
    };
    assert_eq!(status(ask("https://management.azure.com/")).await, 401);
    assert_eq!(
        status(ask("https://example.com").header("X-IDENTITY-HEADER", &env["IDENTITY_HEADER"])).await,
        400
    );

    let token =
        body(ask("https://management.azure.com/").header("X-IDENTITY-HEADER", &env["IDENTITY_HEADER"])).await;
    assert!(token["expires_on"].as_str().unwrap().parse::<u64>().is_ok());
    let token = token["access_token"].as_str().unwrap();
    let get = rig.request(Method::GET, &format!("{SET}?api-version=2025-04-01"));
    assert_eq!(status(get.bearer_auth(token)).await, 404);
    assert_eq!(status(rig.request(Method::POST, "/steps/messages").bearer_auth(token)).await, 401);
}

#[tokio::test]
async fn service_bus_is_strict_about_what_it_is_sent() {
    let rig = Rig::start().await;
    let at = |date| json!({ "MessageId": "m", "ScheduledEnqueueTimeUtc": date });
    assert_eq!(status(rig.send("steps", &at("Sun, 01 Mar 2026 08:00:00 +0000"))).await, 400);
    assert_eq!(status(rig.send("steps", &at("2026-03-01T08:00:00Z"))).await, 400);
    assert_eq!(status(rig.send("steps", &json!({ "MessageId": "m".repeat(129) }))).await, 400);
    assert_eq!(status(rig.send("steps", &json!({})).header("Priority", "high")).await, 400);
    assert_eq!(status(rig.send("steps", &json!({})).body(vec![0; 300_000])).await, 403);
    assert_eq!(status(rig.send("nowhere", &json!({}))).await, 410);
    for _ in 0..2 {
        assert_eq!(
            status(rig.send("steps", &at("Sun, 01 Mar 2026 08:00:00 GMT")).header("Priority", "\"high\""))
                .await,
            201
        );
    }

    let sent = rig.simulator.with_broker(|broker, _| broker.sent().to_vec());
    assert_eq!(
        sent.iter().map(|sent| sent.disposition).collect::<Vec<_>>(),
        [Disposition::Queued, Disposition::Duplicate]
    );
    assert_eq!(sent[0].message.scheduled_for, "2026-03-01T08:00:00Z".parse().ok());
    assert_eq!(sent[0].message.properties["priority"], "high");
}

#[tokio::test]
async fn key_vault_challenges_and_keeps_old_versions() {
    let rig = Rig::start().await;
    let url = rig.simulator.set_secret("admin", "one");
    let challenge = rig.client.get(&url).send().await.unwrap();
    assert_eq!(challenge.status(), StatusCode::UNAUTHORIZED);
    assert!(
        challenge.headers()["www-authenticate"]
            .to_str()
            .unwrap()
            .contains(r#"resource="https://vault.azure.net""#)
    );

    let read = |url: &str| {
        rig.client.get(format!("{url}?api-version=7.6")).bearer_auth(rig.token(Audience::KeyVault))
    };
    let first = body(read(&url)).await;
    rig.simulator.set_secret("admin", "two");
    assert_eq!(body(read(&format!("{url}/"))).await["value"], "two");
    assert_eq!(body(read(first["id"].as_str().unwrap())).await["value"], "one");
    assert_eq!(status(read(&format!("{url}/0000"))).await, 404);
}

#[tokio::test]
async fn cosmos_db_stores_items_over_cleartext_http2_and_its_traffic_is_kept() {
    let rig = Rig::start().await;
    let client = Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let create = |audience| {
        (client.post(format!("{}/dbs/rollset/colls/targets/docs", rig.simulator.cosmos_endpoint())))
            .header("authorization", format!("type%3Daad%26ver%3D1.0%26sig%3D{}", rig.token(audience)))
            .header("x-ms-documentdb-partitionkey", r#"["web"]"#)
            .json(&json!({ "id": "state", "target": "web", "note": "marker-text" }))
    };
    assert_eq!(status(create(Audience::Arm)).await, 401);
    assert_eq!(status(create(Audience::Cosmos)).await, 201);
    assert_eq!(status(create(Audience::Cosmos)).await, 409);
    assert!(String::from_utf8_lossy(&rig.simulator.cosmos_traffic()).contains("marker-text"));
}

#[tokio::test]
async fn a_request_trapped_before_its_effect_is_lost_with_the_trap() {
    let rig = Rig::start().await;
    let trap = rig.simulator.trap(CallKind::PutSet, 0, Moment::BeforeEffect);
    let put = tokio::spawn(rig.create().send());
    trap.sprung().await;
    drop(trap);
    assert!(put.await.unwrap().is_err());
    assert_eq!(rig.simulator.truth(SET), None);
}

#[tokio::test]
async fn a_released_request_lands_although_its_sender_has_gone() {
    let rig = Rig::start().await;
    let trap = rig.simulator.trap(CallKind::PutSet, 0, Moment::BeforeEffect);
    let put = tokio::spawn(rig.create().send());
    trap.sprung().await;
    put.abort();
    assert!(put.await.is_err());
    trap.release();
    eventually(|| rig.simulator.truth(SET).is_some()).await;
}

#[tokio::test]
async fn a_trap_after_the_effect_skips_as_told_and_holds_an_applied_request() {
    let rig = Rig::start().await;
    let trap = rig.simulator.trap(CallKind::PutSet, 1, Moment::AfterEffect);
    assert_eq!(status(rig.create()).await, 201);
    let put = tokio::spawn(rig.arm(Method::PUT, "").json(&uniform(3)).send());
    trap.sprung().await;
    assert_eq!(rig.simulator.truth(SET).unwrap().instances.len(), 3);
    assert!(!put.is_finished());
    trap.release();
    assert_eq!(put.await.unwrap().unwrap().status(), StatusCode::OK);
}

#[tokio::test]
async fn the_poll_that_would_report_an_update_finished_can_be_trapped() {
    let rig = Rig::start().await;
    assert_eq!(status(rig.create()).await, 201);
    let trap = rig.simulator.trap_completion(CallKind::ManualUpgrade, 0);
    let upgrade =
        rig.arm(Method::POST, "/manualupgrade").json(&json!({ "instanceIds": ["0"] })).send().await.unwrap();
    let poll =
        rig.client.get(upgrade.headers()["location"].to_str().unwrap()).bearer_auth(rig.token(Audience::Arm));
    let poller = tokio::spawn(async move {
        while poll.try_clone().unwrap().send().await?.status() == StatusCode::ACCEPTED {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        reqwest::Result::Ok(())
    });
    trap.sprung().await;
    assert_eq!(rig.simulator.truth(SET).unwrap().instances[0].updates, 1);
    drop(trap);
    assert!(poller.await.unwrap().is_err());
}

#[tokio::test]
async fn a_lost_reply_closes_the_connection() {
    let rig = Rig::start().await;
    rig.simulator.arm_fault(CallKind::PutSet, 1, Fault::LoseReply).unwrap();
    assert!(rig.create().send().await.is_err());
    assert!(rig.simulator.truth(SET).is_some());
}

#[tokio::test]
async fn a_shell_can_read_the_truth_intervene_and_arm_faults() {
    let rig = Rig::start().await;
    assert_eq!(status(rig.create()).await, 201);
    let post = |path, body: Value| rig.request(Method::POST, path).json(&body);
    let autoscale = |set| json!({ "kind": "autoscale", "set": set, "capacity": 5 });
    assert_eq!(status(post("/simulator/interventions", autoscale(SET))).await, 204);
    assert_eq!(status(post("/simulator/interventions", autoscale("/nothing"))).await, 404);
    let truth = body(rig.request(Method::GET, &format!("/simulator/truth{SET}"))).await;
    assert_eq!(truth["instances"].as_array().unwrap().len(), 5);

    let fault = json!({
        "on": "get_set", "fault": { "kind": "server_error", "status": 503, "moment": "before_effect" },
    });
    assert_eq!(status(post("/simulator/faults", fault)).await, 204);
    assert_eq!(status(rig.arm(Method::GET, "")).await, 503);
    assert_eq!(body(rig.request(Method::GET, "/simulator/faults")).await["fired"]["server_error"], 1);
    assert_eq!(body(rig.request(Method::GET, "/simulator/calls")).await[1]["status"], 503);
}

#[tokio::test]
async fn the_tls_listener_serves_the_same_azure_to_a_service_principal() {
    let simulator = Simulator::start(Settings { tls_port: Some(0), ..Settings::quick() }).await.unwrap();
    let certificate =
        reqwest::Certificate::from_pem(simulator.certificate_pem().unwrap().as_bytes()).unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
    let origin = simulator.tls_endpoint().unwrap();
    let cloud = body(client.get(format!("{origin}/metadata/endpoints"))).await;
    assert_eq!(cloud["resourceManager"], origin);

    let grant = (client.post(format!("{origin}/tenant/oauth2/v2.0/token")))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(format!("grant_type=client_credentials&scope={origin}/.default"));
    let token = body(grant).await;
    let put = client.put(format!("{origin}{SET}?api-version=2025-04-01")).json(&uniform(1));
    let created = put.bearer_auth(token["access_token"].as_str().unwrap()).send().await.unwrap();
    assert!(created.headers()["azure-asyncoperation"].to_str().unwrap().starts_with(origin));
    assert!(simulator.truth(SET).is_some());
}

#[tokio::test]
async fn prometheus_and_serial_logs_are_served_without_a_token() {
    let rig = Rig::start().await;
    assert_eq!(status(rig.arm(Method::PUT, "").json(&crate::fleet::equipped(uniform(1)))).await, 201);
    while !rig.simulator.truth(SET).unwrap().instances[0].serving {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let query = rig.request(Method::POST, "/prometheus/api/v1/query").body("query=http_requests_total");
    let query = query.header("content-type", "application/x-www-form-urlencoded");
    let reply: Value = query.send().await.unwrap().json().await.unwrap();
    assert_eq!(reply["data"]["result"][0]["value"][1], "0");

    let retrieve = rig.arm(Method::POST, "/virtualMachines/0/retrieveBootDiagnosticsData");
    let urls: Value = retrieve.send().await.unwrap().json().await.unwrap();
    let url = urls["serialConsoleLogBlobUri"].as_str().unwrap();
    assert_eq!(rig.client.head(url).send().await.unwrap().headers()["content-length"], "512");
    let part = rig.client.get(url).header("range", "bytes=500-").send().await.unwrap();
    assert_eq!((part.status().as_u16(), part.bytes().await.unwrap().len()), (206, 12));
    let truth: Value =
        rig.request(Method::GET, "/simulator/checks").send().await.unwrap().json().await.unwrap();
    assert_eq!((&truth["leaked_tokens"], &truth["guests"][0]["name"]), (&json!(0), &json!("web_0")));
}
