//! Events that the simulator delivers by itself, and timers that a test controls.

use std::time::Duration;

use rollset_simulator::{EventRoute, HostError, HostSettings, Intervention, Outcome};
use serde_json::json;

use crate::{Rig, eventually, settings, start_error};

fn publish(rig: &Rig, definition: &str) {
    let image = format!(
        "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/galleries/g/images/{definition}"
    );
    let publication = json!({ "kind": "publish_version", "image": image, "version": "1.1.0" });
    rig.simulator.intervene(serde_json::from_value::<Intervention>(publication).unwrap()).unwrap();
}

pub async fn a_publication_is_delivered_until_it_succeeds_unless_it_is_lost() {
    let grid = json!({ "type": "eventGridTrigger", "direction": "in", "name": "event" });
    let rig = Rig::start(settings("00:05:00", &[("published", grid)])).await;
    rig.simulator.route_events(EventRoute::Lost);
    publish(&rig, "lost");
    rig.simulator.route_events(EventRoute::Trigger);
    publish(&rig, "refused-once");

    eventually(|| rig.host.invocations().len() >= 2).await;
    let outcomes: Vec<_> = rig.host.invocations().into_iter().map(|invocation| invocation.outcome).collect();
    assert_eq!(outcomes, [Outcome::Status(500), Outcome::Succeeded]);
    let envelopes = rig.envelopes(2).await;
    assert_eq!(envelopes[0]["Data"], envelopes[1]["Data"]);
    assert!(
        envelopes[0]["Data"]["event"]["subject"].as_str().unwrap().ends_with("/refused-once/versions/1.1.0")
    );
}

pub async fn a_timer_can_have_its_own_period_and_be_fired_by_hand() {
    let timer =
        json!({ "type": "timerTrigger", "direction": "in", "name": "timer", "schedule": "* * * * * *" });
    let with_slow = |name: &str| HostSettings {
        timer_period: Some(Duration::from_millis(20)),
        timer_periods: [(name.to_owned(), Duration::from_hours(1))].into(),
        ..settings("00:05:00", &[("often", timer.clone()), ("seldom", timer.clone())])
    };
    let rig = Rig::start(with_slow("seldom")).await;
    let count = |name| rig.host.invocations().iter().filter(|invocation| invocation.function == name).count();
    eventually(|| count("often") >= 3).await;
    assert_eq!(count("seldom"), 0);
    assert_eq!(rig.host.fire_timer("seldom").await.unwrap(), Outcome::Succeeded);
    assert_eq!(count("seldom"), 1);

    assert!(matches!(rig.host.fire_timer("never").await, Err(HostError::NoSuchTimer(_))));
    assert!(matches!(start_error(with_slow("never")).await, HostError::NoSuchTimer(_)));
}
