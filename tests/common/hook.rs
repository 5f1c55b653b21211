//! A user's service on loopback, which a check calls.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::Value;

use super::listen;

#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    /// The path and the query.
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Hook {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Hook {
    /// `answer` gives the status and body for a request, and is shown the earlier ones.
    pub async fn start(
        answer: impl Fn(&Received, &[Received]) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let (received, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let log = received.clone();
        let serve = move |method, uri: Uri, headers, body| {
            let (request, mut log) =
                (Received { method, uri: uri.to_string(), headers, body }, log.lock().unwrap());
            let (status, body) = answer(&request, &log);
            log.push(request);
            std::future::ready((StatusCode::from_u16(status).unwrap(), body))
        };
        Self { url: listen(Router::new().fallback(serve)).await, received }
    }

    pub async fn passing() -> Self {
        Self::start(|_, _| (200, String::new())).await
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}
