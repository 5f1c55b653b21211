//! The real ARM client, over a transport that answers from a recording and opens no socket.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, HttpClient, Request};
use azure_core::time::{Duration, OffsetDateTime};
use rollset_adapters::{Arm, Tokens};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

/// One line of a recording.
#[derive(Clone, Debug, Deserialize)]
pub struct Exchange {
    pub method: String,
    pub url: Url,
    pub request_body: Value,
    pub status: u16,
    #[serde(rename = "response_headers")]
    pub headers: BTreeMap<String, String>,
    #[serde(rename = "response_body")]
    pub body: Value,
}

impl Exchange {
    pub fn read_all(path: &Path) -> Vec<Self> {
        std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// An exchange that no recording has, with status 200.
    pub fn made_up(method: &str, url: &str, body: Value) -> Self {
        let (method, url) = (method.to_owned(), url.parse().unwrap());
        Self { method, url, request_body: Value::Null, status: 200, headers: BTreeMap::new(), body }
    }

    fn response(&self) -> AsyncRawResponse {
        let mut headers = Headers::new();
        for (name, value) in &self.headers {
            headers.insert(name.clone(), value.clone());
        }
        let body = if self.body.is_null() { String::new() } else { self.body.to_string() };
        AsyncRawResponse::from_bytes(self.status.into(), headers, body)
    }

    /// What the client makes of this reply, to a call that must have this method and path.
    pub async fn answer<T>(&self, call: impl AsyncFnOnce(&Arm) -> T) -> T {
        let (outcome, (method, url)) = self.answer_any(call).await;
        let path = |url: &Url| url.path().to_lowercase();
        assert_eq!((method, path(&url)), (self.method.clone(), path(&self.url)));
        outcome
    }

    /// What the client makes of this reply to whatever it asks, and what it asked.
    pub async fn answer_any<T>(&self, call: impl AsyncFnOnce(&Arm) -> T) -> (T, (String, Url)) {
        self.answer_among(|_| None, call).await
    }

    /// The same, where `aside` answers the calls that the recording does not have.
    pub async fn answer_among<T>(
        &self,
        aside: fn(&Url) -> Option<Value>,
        call: impl AsyncFnOnce(&Arm) -> T,
    ) -> (T, (String, Url)) {
        let replay = Arc::new(Replay { reply: self.clone(), aside, asked: Mutex::default() });
        let endpoint = self.url.origin().ascii_serialization().parse().unwrap();
        let outcome = call(&Arm::over(replay.clone(), endpoint, Tokens::new(Arc::new(AnyToken)))).await;
        let asked = replay.asked.lock().unwrap().take();
        (outcome, asked.expect("the client made no call"))
    }
}

#[derive(Debug)]
struct Replay {
    reply: Exchange,
    aside: fn(&Url) -> Option<Value>,
    asked: Mutex<Option<(String, Url)>>,
}

#[async_trait]
impl HttpClient for Replay {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        if let Some(body) = (self.aside)(request.url()) {
            return Ok(AsyncRawResponse::from_bytes(200.into(), Headers::new(), body.to_string()));
        }
        let earlier =
            self.asked.lock().unwrap().replace((request.method().to_string(), request.url().clone()));
        assert_eq!(earlier, None, "the client made a second call");
        Ok(self.reply.response())
    }
}

/// What the client makes of these replies to calls that have their methods and paths, and the calls that it made.
pub async fn play<T>(exchanges: &[Exchange], call: impl AsyncFnOnce(&Arm) -> T) -> (T, Vec<Request>) {
    let left = Mutex::new(exchanges.iter().cloned().collect());
    let sequence = Arc::new(Sequence { left, asked: Mutex::default() });
    let endpoint = exchanges[0].url.origin().ascii_serialization().parse().unwrap();
    let outcome = call(&Arm::over(sequence.clone(), endpoint, Tokens::new(Arc::new(AnyToken)))).await;
    let asked = std::mem::take(&mut *sequence.asked.lock().unwrap());
    assert_eq!(asked.len(), exchanges.len(), "the client left out a call");
    (outcome, asked)
}

#[derive(Debug)]
struct Sequence {
    left: Mutex<VecDeque<Exchange>>,
    asked: Mutex<Vec<Request>>,
}

#[async_trait]
impl HttpClient for Sequence {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let next = self.left.lock().unwrap().pop_front().expect("the client made a call too many");
        let path = |url: &Url| url.path().to_lowercase();
        assert_eq!(
            (request.method().to_string(), path(request.url())),
            (next.method.clone(), path(&next.url))
        );
        self.asked.lock().unwrap().push(request.clone());
        Ok(next.response())
    }
}

#[derive(Debug)]
struct AnyToken;

#[async_trait]
impl TokenCredential for AnyToken {
    async fn get_token(
        &self,
        _: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        Ok(AccessToken::new("recorded", OffsetDateTime::now_utc() + Duration::hours(1)))
    }
}
