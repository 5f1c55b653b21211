//! Who can reach what: the token, the checks of Host and Origin, and the triggers' routes.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Caller, TOKEN, entra};
use crate::common::{Request, World, assert_mentions, client, invocation, patiently};

/// Sends `head` as it is, since a client library would tidy its path. Returns the whole reply.
async fn raw(url: &str, head: &str, body: &str) -> String {
    let address = url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("{head}\r\nHost: {address}\r\nConnection: close\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    patiently(head, stream.read_to_string(&mut reply)).await.unwrap();
    reply
}

#[tokio::test]
async fn on_one_machine_everything_but_the_pages_files_needs_the_printed_token() {
    let world = World::new().await;
    let mut serve = world.command(&["serve", "--port", "0"]).spawn();
    serve.hear("listening on").await;
    let said = serve.stderr();
    let link = said.lines().find_map(|line| line.strip_prefix("Dashboard: ")).unwrap();
    let (url, token) = link.split_once("/#token=").unwrap();
    let holder = Caller::new(url, token).await;
    assert_eq!(client().get(url).send().await.unwrap().status(), 200);

    for (method, route, _) in holder.operations() {
        for wrong in ["", &token[1..], TOKEN] {
            let reply = holder.holding(wrong).send(&method, route, &[], Request::web()).await;
            assert_eq!(reply.refuses(401, "not-signed-in", &["token"])["sign_in"], "token");
        }
    }
    let message = invocation("local", Request::web().to_string().as_bytes());
    for trigger in ["deploy", "step", "sweep", "image_published", "drift_check", "api"] {
        let reply = client().post(format!("{url}/{trigger}")).json(&message).send().await.unwrap();
        assert_eq!(reply.status(), 403, "{trigger}");
    }
    assert_eq!(holder.get("history").await.is(200)["items"], json!([]));

    let reply =
        client().post(format!("{url}/deploy")).bearer_auth(token).json(&message).send().await.unwrap();
    assert_eq!(reply.status(), 200);
    world.wait("local").await.exits(0);
}

#[tokio::test]
async fn another_sites_page_is_refused_even_with_the_token() {
    let world = World::new().await;
    let (handler, caller) = world.serve_api().await;
    assert!(!handler.process.stderr().contains(TOKEN), "a token that was given is not logged");
    for header in [
        ("host", "rebound.test"),
        ("host", "127.0.0.1.rebound.test"),
        ("origin", "http://other.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
    ] {
        caller.send("POST", "requests", &[header], Request::web()).await.refuses(403, "wrong-origin", &[]);
    }
    let rebound = async |request: reqwest::RequestBuilder| {
        request.header("host", "rebound.test").send().await.unwrap().status()
    };
    assert_eq!(rebound(client().get(&handler.url)).await, 403);
    assert_eq!(rebound(client().post(format!("{}/sweep", handler.url))).await, 403);

    let own = [("origin", &*handler.url), ("sec-fetch-site", "same-origin")];
    assert_eq!(caller.send("GET", "history", &own, "").await.is(200)["items"], json!([]));
}

#[tokio::test]
async fn no_spelling_of_a_path_leads_an_http_caller_to_a_trigger() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let token = host.sign_in("olu@example.test", &["Operator"]);
    let message = invocation("smuggled", Request::web().to_string().as_bytes()).to_string();
    let post = |path: &str| {
        format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {}", message.len())
    };
    for path in [
        "/deploy",
        "//deploy",
        "/DEPLOY/",
        "/api",
        "/api/deploy",
        "/api/../deploy",
        "/api/v1/../../deploy",
        "/api/v1/%2e%2e/%2e%2e/deploy",
        "/api/v1/..%2f..%2fdeploy",
        "/%64eploy",
        "/step",
        "/sweep",
        "/image_published",
        "/drift_check",
    ] {
        assert_mentions(&raw(host.url(), &post(path), &message).await, &["HTTP/1.1 404", "problem:no-route"]);
    }
    // Were somebody to make the host forward requests, they would come with the front end's marks on them.
    let forwarded = format!("{}\r\nX-Forwarded-For: 127.0.0.1", post("/deploy"));
    assert_mentions(&raw(&host.handler_url(0).await.unwrap(), &forwarded, &message).await, &["HTTP/1.1 403"]);

    assert_eq!(world.run(&["history", "--json"]).await.exits(0).json(), json!([]));
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn the_host_carries_the_page_a_cookie_and_any_body_that_has_a_length() {
    let (_world, host) = World::in_azure(entra(&[])).await;
    let token = host.sign_in("olu@example.test", &["Operator"]);
    let browse =
        |request: reqwest::RequestBuilder| request.header("cookie", format!("AppServiceAuthSession={token}"));
    assert_eq!(browse(client().get(host.url())).send().await.unwrap().status(), 200);
    for (origin, status) in [(host.url(), 200), ("https://other.test", 403)] {
        let plan = client().post(format!("{}/api/v1/plan", host.url())).header("origin", origin);
        assert_eq!(browse(plan).json(&Request::web().0).send().await.unwrap().status(), status);
    }

    let caller = Caller::new(host.url(), &token).await;
    let binary = [("content-type", "application/octet-stream")];
    assert_eq!(
        caller.send("POST", "plan", &binary, Request::web()).await.is(200)["items"][0]["kind"],
        "create"
    );
    let chunked =
        format!("POST /api/v1/plan HTTP/1.1\r\nAuthorization: Bearer {token}\r\nTransfer-Encoding: chunked");
    assert_mentions(
        &raw(host.url(), &chunked, "2\r\n{}\r\n0\r\n\r\n").await,
        &["HTTP/1.1 400", "Content-Length"],
    );
}
