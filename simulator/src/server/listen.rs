//! Accepting connections. `axum::serve` can neither hang up on a request nor speak TLS.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::StartError;

/// A response that closes the connection instead of being sent.
#[derive(Clone, Copy)]
pub(super) struct HangUp;

impl IntoResponse for HangUp {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// The scheme, host and port of the listener that a request came through.
#[derive(Clone)]
pub(super) struct Origin(pub Arc<str>);

pub(super) struct Listener {
    socket: TcpListener,
    port: u16,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(port: u16) -> Result<Self, StartError> {
        let failed = |source| StartError::Listen { port, source };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        Ok(Self { port: socket.local_addr().map_err(failed)?.port(), socket, tls: None })
    }

    pub fn with_tls(self, acceptor: TlsAcceptor) -> Self {
        Self { tls: Some(acceptor), ..self }
    }

    pub fn origin(&self) -> String {
        match self.tls {
            Some(_) => format!("https://localhost:{}", self.port),
            None => format!("http://127.0.0.1:{}", self.port),
        }
    }

    /// Serves HTTP/1.1 and HTTP/2 until dropped.
    pub async fn serve(self, routes: Router) {
        let routes = routes.layer(axum::Extension(Origin(self.origin().into())));
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // Usually a lack of file descriptors, which an immediate retry would not cure.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (routes, tls) = (routes.clone(), self.tls.clone());
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => serve_connection(tls.accept(stream).await?, routes).await,
                    None => serve_connection(stream, routes).await,
                }
            });
        }
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    routes: Router,
) -> io::Result<()> {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |request: hyper::Request<Incoming>| {
        let response = routes.call(request);
        async {
            let Ok(response) = response.await;
            match response.extensions().get::<HangUp>() {
                Some(_) => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
                None => Ok(response),
            }
        }
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
