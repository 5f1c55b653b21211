//! A server that answers from a script and remembers what it was asked.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use rollset_adapters::Endpoint;
use tokio::net::{TcpListener, TcpSocket};

#[derive(Clone, Debug)]
pub struct Seen {
    /// Such as `GET /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Mock {
    pub endpoint: Endpoint,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// Gives these replies in turn, and then the last one for ever. Each also invites a redirect, and a
    /// token for another audience, neither of which a client may take up.
    pub async fn replying(replies: &[(u16, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let replies: Vec<_> = replies
            .iter()
            .map(|&(status, body)| (StatusCode::from_u16(status).unwrap(), body.to_owned()))
            .collect();
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = Arc::clone(&seen);
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let mut log = log.lock().unwrap();
            let (status, reply) = replies[log.len().min(replies.len() - 1)].clone();
            log.push(Seen { line: format!("{method} {uri}"), headers, body });
            (
                status,
                [("location", "/elsewhere"), ("www-authenticate", r#"Bearer resource="https://other.test""#)],
                reply,
            )
        };
        tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await });
        Self { endpoint, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// One header of every request so far.
    pub fn header(&self, name: &str) -> Vec<String> {
        self.seen().iter().map(|seen| seen.headers[name].to_str().unwrap().to_owned()).collect()
    }
}

/// A port that refuses connections, and that nobody else can take while the socket is held.
pub fn closed_port() -> (Endpoint, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (format!("http://{}", socket.local_addr().unwrap()).parse().unwrap(), socket)
}
