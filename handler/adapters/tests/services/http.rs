use std::time::Duration;

use azure_core::error::ErrorKind;
use azure_core::http::{HttpClient, Method, Request};
use rollset_adapters::LazyHttp;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::child;
use crate::mock::{Mock, closed_port};

async fn get(url: impl ToString) -> Result<u16, ErrorKind> {
    let request = Request::new(url.to_string().parse().unwrap(), Method::Get);
    let outcome = LazyHttp::new(Duration::from_mins(1)).execute_request(&request).await;
    outcome.map(|response| response.status().into()).map_err(|error| error.kind().clone())
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let server = Mock::replying(&[(307, ""), (200, "")]).await;
    assert_eq!(get(&server.endpoint).await, Ok(307));
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn a_request_never_sent_is_told_from_a_reply_lost() {
    let (closed, _socket) = closed_port();
    assert_eq!(get(closed).await, Err(ErrorKind::Connection));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { listener.accept().await.unwrap().0.read_u8().await });
    assert_eq!(get(url).await, Err(ErrorKind::Io));
}

#[tokio::test]
async fn the_proxy_carries_everything_but_loopback() {
    if let Some(local) = child::argument() {
        assert_eq!(get(&local).await, Ok(200));
        assert_eq!(get(local.replace("127.0.0.1", "localhost")).await, Ok(200));
        assert_eq!(get("http://service.invalid/").await, Ok(202));
        return;
    }
    let (local, proxy) = (Mock::replying(&[(200, "")]).await, Mock::replying(&[(202, "")]).await);
    let mut command = child::command(&local.endpoint.to_string());
    command.env("http_proxy", proxy.endpoint.to_string());
    child::passes(command).await;
    assert_eq!(proxy.header("host"), ["service.invalid"]);
}
