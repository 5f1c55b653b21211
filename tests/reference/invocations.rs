//! Invocations that somebody else wrote down, posted to `serve`.

use crate::common::{Request, World, text};
use crate::{entries, load, reference};

#[tokio::test]
async fn every_fixture_is_acknowledged_by_the_function_of_its_trigger() {
    let world = World::new().await;
    let handler = world.serve().await;
    let mut posted = 0;
    for file in entries("events/custom-handler") {
        let functions: &[&str] = match file.file_name().unwrap().to_str().unwrap().split('-').next().unwrap()
        {
            "service" | "queue" => &["deploy", "step"],
            "timer" => &["sweep", "drift_check"],
            "event" => &["image_published", "deploy"],
            other => panic!("no function is chosen for the {other} fixtures"),
        };
        for function in functions {
            handler.invoke(function, load(&file)).await;
        }
        posted += 1;
    }
    assert_eq!(posted, 7);

    let refusals = world.history("refused").await;
    // The two messages are no requests. The events are about nothing of ours, which is no fault.
    assert_eq!(refusals.len(), 2);
    assert!(refusals.iter().all(|row| !text(&row["detail"]).contains("hello")), "{refusals:#?}");
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn the_service_bus_fixture_carries_a_request_under_its_message_id() {
    let mut fixture = load(&reference("events/custom-handler/service-bus-request-1.json"));
    fixture["Data"]["queue"] = Request::web().to_string().into();
    let world = World::new().await;
    let handler = world.serve().await;
    handler.invoke("deploy", &fixture).await;
    world.wait(text(&fixture["Metadata"]["MessageId"]).trim_matches('"')).await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}
