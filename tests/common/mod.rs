//! What the suites that run the real binary share: a simulated Azure, processes pointed at it, and requests.

#![allow(dead_code, unused_imports, reason = "each suite uses its own part of this")]

mod external;
mod handler;
mod hook;
mod process;
mod request;
mod truth;
mod web_tier;
mod world;

use std::time::Duration;

pub use self::handler::{Handler, client, invocation};
pub use self::hook::{Hook, Received};
pub use self::process::{Command, Ended, Running};
pub use self::request::{Request, SCOPE, SUBSCRIPTION, definition, id, image, subnet};
pub use self::web_tier::web_tier_rollout;
pub use self::world::{KEY, Store, World};

/// Only a hang takes this long, however loaded the machine is.
const PATIENCE: Duration = Duration::from_mins(3);

/// Awaits `future`, or fails the test with `what` it was waiting for.
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Looks until `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    patiently(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Serves `routes` on loopback for the rest of the test, and gives their URL.
pub async fn listen(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

/// A port that refuses connections, and that nobody else can take while the socket is held.
pub fn closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Fails unless `text` holds every one of `parts`.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// For a suite that runs outside programs, which may phone home.
pub fn assert_no_way_out() {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(routes.lines().count() <= 1, "run this suite under `unshare --net`, as .ci/run does");
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The items of a JSON array.
#[track_caller]
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not an array"))
}
