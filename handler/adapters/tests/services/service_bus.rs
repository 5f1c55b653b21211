use jiff::Timestamp;
use rollset_adapters::ServiceBus;
use rollset_engine::{Queue, QueueError, WakeUp};
use serde_json::{Value, json};

use crate::fixtures::{tokens, web};
use crate::mock::{Mock, closed_port};

async fn broker(replies: &[(u16, &str)]) -> (Mock, ServiceBus) {
    let mock = Mock::replying(replies).await;
    let bus = ServiceBus::new(mock.endpoint.clone(), tokens());
    (mock, bus)
}

fn last_properties(mock: &Mock) -> Value {
    serde_json::from_str(mock.header("brokerproperties").last().unwrap()).unwrap()
}

#[tokio::test]
async fn a_wake_up_is_scheduled_no_sooner_than_it_is_due() {
    let (mock, bus) = broker(&[(201, "")]).await;
    let scheduled = |date: &str| json!({ "MessageId": "w-1", "ScheduledEnqueueTimeUtc": date });
    for (at, expected) in [
        ("2099-03-01T08:00:00Z".parse().unwrap(), scheduled("Sun, 01 Mar 2099 08:00:00 GMT")),
        ("2099-03-01T08:00:59.000001Z".parse().unwrap(), scheduled("Sun, 01 Mar 2099 08:01:00 GMT")),
        (Timestamp::MAX, scheduled("Thu, 30 Dec 9999 22:00:01 GMT")),
        (Timestamp::now(), json!({ "MessageId": "w-1" })),
    ] {
        let wake_up = WakeUp { version: WakeUp::VERSION, id: "w-1".to_owned(), target: web(), at };
        bus.schedule(&wake_up).await.unwrap();
        let seen = mock.seen().pop().unwrap();
        assert_eq!(seen.line, "POST /steps/messages");
        assert_eq!(serde_json::from_str::<WakeUp>(&seen.body).unwrap(), wake_up);
        assert_eq!(last_properties(&mock), expected);
    }
}

#[tokio::test]
async fn a_request_arrives_as_sent_under_any_id() {
    let mock = Mock::replying(&[(201, "")]).await;
    let bus = ServiceBus::new(format!("{}bus", mock.endpoint).parse().unwrap(), tokens());
    for id in
        ["12345", "true", "a +0000", "\",\"Label\":\"x", "line\r\nbreak\u{7f}", "größe 🦀", &"é".repeat(128)]
    {
        bus.submit(id, &r#"{"note": "ü"}"#.into()).await.unwrap();
        assert_eq!(last_properties(&mock), json!({ "MessageId": id }));
    }
    let seen = &mock.seen()[0];
    assert_eq!(
        (seen.line.as_str(), seen.body.as_str()),
        ("POST /bus/deployments/messages", r#"{"note": "ü"}"#)
    );
    assert_eq!(seen.headers["content-type"], "application/json");
}

#[tokio::test]
async fn what_the_broker_cannot_take_is_refused_unsent() {
    let (mock, bus) = broker(&[(201, "")]).await;
    for (id_length, size, hint) in
        [(129, 1, "message id"), (0, 1, "message id"), (1, 256 * 1024 + 1, "256 KB")]
    {
        let outcome = bus.submit(&"i".repeat(id_length), &"b".repeat(size).into()).await;
        assert!(matches!(outcome, Err(QueueError::Refused(reason)) if reason.contains(hint)));
    }
    assert!(mock.seen().is_empty());
    bus.submit(&"i".repeat(128), &"b".repeat(256 * 1024).into()).await.unwrap();
}

#[tokio::test]
async fn a_401_gets_one_retry_with_a_fresh_token() {
    for (second, is_ok) in [(201, true), (401, false)] {
        let (mock, bus) = broker(&[(401, ""), (second, "")]).await;
        assert_eq!(bus.submit("id", &"body".into()).await.is_ok(), is_ok);
        let expected = [1, 2].map(|n| format!("Bearer token-{n} for https://servicebus.azure.net/.default"));
        assert_eq!(mock.header("authorization"), expected);
    }
}

#[tokio::test]
async fn failures_are_classed_and_quote_nothing() {
    for (status, is_transient, hint) in [
        (200, false, "200"),
        (400, false, "400"),
        (401, false, "Data Sender"),
        (403, false, "full"),
        (410, false, "no such queue"),
        (429, true, "429"),
        (500, true, "500"),
        (503, true, "503"),
    ] {
        let (_mock, bus) = broker(&[(status, "cannot take hunter2 with token-1")]).await;
        let error = bus.submit("id", &"hunter2".into()).await.unwrap_err();
        let text = format!("{error:?}");
        assert_eq!(matches!(error, QueueError::Unavailable(_)), is_transient, "{text}");
        assert!(text.contains(hint) && !text.contains("hunter2") && !text.contains("token-"), "{text}");
    }
    let (closed, _socket) = closed_port();
    let outcome = ServiceBus::new(closed, tokens()).submit("id", &"body".into()).await;
    assert!(matches!(outcome, Err(QueueError::Unavailable(_))), "{outcome:?}");
}
