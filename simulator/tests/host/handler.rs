//! A custom handler that prints what it is sent, and does what the message's id says.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// An event, unlike a message, does not say how often it has been delivered.
static HAS_REFUSED: AtomicBool = AtomicBool::new(false);

pub async fn serve(port: u16) {
    let names: Vec<_> = std::env::vars().map(|(name, _)| name).collect();
    println!("started with {:?} and {}", std::env::args().skip(1).collect::<Vec<_>>(), names.join(" "));
    if names.iter().any(|name| name == "CRASH_AT_START") {
        std::process::exit(1);
    }
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::select! {
        served = axum::serve(listener, Router::new().route("/{function}", post(invoke))) => served.unwrap(),
        _ = terminate.recv() => {}
    }
}

async fn invoke(Json(envelope): Json<Value>) -> (StatusCode, &'static str) {
    println!("envelope {envelope}");
    if envelope["Data"].to_string().contains("refused-once") && !HAS_REFUSED.swap(true, Ordering::Relaxed) {
        return (StatusCode::INTERNAL_SERVER_ERROR, "{}");
    }
    let metadata = &envelope["Metadata"];
    let id = metadata["MessageId"].as_str().unwrap_or_default().trim_matches('"');
    let first = metadata["DeliveryCount"] == "1";
    match id.split('-').next().unwrap_or_default() {
        "fail" => return (StatusCode::INTERNAL_SERVER_ERROR, r#"{"Logs":["never read"]}"#),
        "text" if first => return (StatusCode::OK, "done"),
        "empty" if first => return (StatusCode::OK, ""),
        "crash" if first => std::process::exit(1),
        "hang" if first => std::future::pending().await,
        "slow" => tokio::time::sleep(Duration::from_secs(5)).await,
        _ => {}
    }
    (StatusCode::OK, r#"{"Logs":["all is well"]}"#)
}
