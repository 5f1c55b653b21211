//! Azure's own examples of resource events, through the trigger and forwarded to the queue.

use rollset_simulator::{CallKind, Intervention};
use serde_json::{Value, json};

use crate::common::{Request, World, image, until};
use crate::{entries, load};

fn examples() -> Vec<(String, Value)> {
    let files = [entries("events/event-grid-schema"), entries("events/cloud-events-schema")].concat();
    assert_eq!(files.len(), 18);
    files.iter().map(|file| (file.file_stem().unwrap().to_str().unwrap().to_owned(), load(file))).collect()
}

#[tokio::test]
async fn only_a_successful_write_to_a_followed_version_has_the_gallery_read() {
    let world = World::new().await;
    world.given(Request::web().with("follow_image", json!({}))).await;
    let handler = world.serve().await;
    let deliver = async |name: &str, event: &Value, by_queue: bool| {
        if by_queue {
            handler.deploy(name, event).await;
        } else {
            handler.invoke("image_published", json!({ "Data": { "event": event } })).await;
        }
    };
    let about_our_image = |mut event: Value| {
        event["subject"] = json!(image("1.1.0"));
        event["data"]["resourceUri"] = json!(image("1.1.0"));
        event
    };

    // As they are, they are about storage accounts and the like.
    let (writes, others): (Vec<_>, Vec<_>) =
        examples().into_iter().partition(|(name, _)| name == "resource_write_success");
    for by_queue in [false, true] {
        for (name, event) in writes.iter().chain(&others) {
            deliver(name, event, by_queue).await;
        }
        for (name, event) in &others {
            deliver(name, &about_our_image(event.clone()), by_queue).await;
        }
    }
    // Had any counted as a hint, this would read the gallery for it.
    world.run(&["wait", &image("1.1.0")]).await.exits(2);
    assert_eq!(world.calls(), []);
    assert_eq!(world.history("refused").await, [] as [Value; 0]);

    let mut minor = 0;
    for by_queue in [false, true] {
        for (name, event) in &writes {
            minor += 1;
            let (version, definition) = (format!("1.{minor}.0"), image("").replace("/versions/", ""));
            world.intervene(Intervention::PublishImage { image: definition, version: version.clone() });
            deliver(name, &about_our_image(event.clone()), by_queue).await;
            until("the roll", async || world.versions() == [version.as_str(); 3]).await;
        }
    }
    assert_eq!(world.calls().iter().filter(|call| call.kind == CallKind::PatchSet).count(), 4);
}
