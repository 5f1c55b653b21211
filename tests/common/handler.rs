//! A `rollset serve` whose host is the test, for when the exact invocation matters.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Command, Running, patiently};

pub struct Handler {
    pub process: Running,
    pub url: String,
}

impl Handler {
    /// Runs a `serve` command on any free port.
    pub async fn start(serve: Command) -> Self {
        const ANNOUNCEMENT: &str = "listening on 127.0.0.1:";
        let mut process = serve.env("FUNCTIONS_CUSTOMHANDLER_PORT", "0").spawn();
        process.hear(ANNOUNCEMENT).await;
        let log = process.stderr();
        let port: String =
            log.split_once(ANNOUNCEMENT).unwrap().1.chars().take_while(char::is_ascii_digit).collect();
        Self { process, url: format!("http://127.0.0.1:{port}") }
    }

    /// The status and body of a function's reply.
    pub async fn post(&self, function: &str, body: impl Display) -> (u16, String) {
        let request = client().post(format!("{}/{function}", self.url)).body(body.to_string());
        let request = request.header("content-type", "application/json").send();
        let response = patiently(function, request).await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Invokes a function, which must give the one reply that settles a message at once.
    pub async fn invoke(&self, function: &str, body: impl Display) {
        assert_eq!(self.post(function, body).await, (200, "{}".to_owned()), "{}", self.process.stderr());
    }

    /// Delivers a message from the `deployments` queue.
    pub async fn deploy(&self, message_id: &str, body: impl Display) {
        self.invoke("deploy", invocation(message_id, body.to_string().as_bytes())).await;
    }
}

/// What the host posts for the first delivery of a message, under `dataType: binary`.
pub fn invocation(message_id: &str, body: &[u8]) -> Value {
    json!({
        "Data": { "message": BASE64_STANDARD.encode(body) },
        "Metadata": { "MessageId": json!(message_id).to_string(), "DeliveryCount": "1" },
    })
}

/// An HTTP client for loopback.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}
