//! What one build stores, a later one must read and finish.
//!
//! Each fixture is a store as it was in the middle of a run, with the writes that Azure had taken by then. They
//! are never rewritten: `ROLLSET_BLESS=1` makes only those that are missing.

mod features;
mod phases;

use std::path::PathBuf;
use std::time::Duration;

use rollset_compute::{
    CampaignState, DeploymentState, Event, HistoryRow, NotifierState, RunState, RunStatus, ScanState,
    StoredRequest,
};
use rollset_engine::WakeUp;
use rollset_simulator::{Action, Defect, Intervention, Replica};
use rollset_spec::TargetId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::set::{self, Kind, Set};
use crate::world::{NotifyEndpoint, Snapshot, TestTarget, WorkerFault, World};

/// Each format that a build has written. The last is today's.
pub const FORMATS: [u64; 2] = [1, 2];

/// A run stopped in one phase, the control that it needs to go on, and the image and data that it ends on.
struct Moment {
    name: &'static str,
    upgrade_mode: &'static str,
    reach: fn(&World, &Set),
    control: Option<&'static str>,
    image: u32,
    data: u32,
}

pub fn crash_after(world: &World, step: &'static str, request: &Value) {
    world.state().chaos.fault_at_step = Some((WorkerFault::Crash, step));
    world.send(request);
    while world.state().chaos.fault_at_step.is_some() {
        world.wait(Duration::from_millis(100));
    }
}

fn change(set: &Set, rollout: Value) -> Value {
    set.with_image(1).with_data(1).with_rollout(rollout).apply()
}

const fn moment(name: &'static str, reach: fn(&World, &Set)) -> Moment {
    Moment { name, upgrade_mode: "Manual", reach, control: None, image: 1, data: 1 }
}

const MOMENTS: [Moment; 10] = [
    moment("queued", |world, set| crash_after(world, "commits", &change(set, json!({})))),
    moment("planning", |world, set| {
        world.send(&change(set, json!({ "window": [{ "start": "08:30", "end": "10:00" }] })));
        world.wait(Duration::from_secs(30));
    }),
    moment("writing", |world, set| crash_after(world, "sends PatchSet", &change(set, json!({})))),
    moment("draining", |world, set| {
        crash_after(world, "drains", &change(set, json!({ "drain": { "url": "https://hooks.test/drain" } })));
    }),
    moment("reimaging", |world, set| {
        world.state().hooks.endpoint = NotifyEndpoint::Down;
        world.send(&change(set, json!({})));
        world.until_sent(set, Action::Reimage, 1);
        world.wait(Duration::from_secs(15));
    }),
    Moment {
        control: Some("approve"),
        ..moment("awaiting-approval", |world, set| {
            world.run(&change(set, json!({ "require_approval": true })));
        })
    },
    Moment {
        control: Some("resume"),
        ..moment("paused", |world, set| {
            world.send(&change(set, json!({})));
            world.until_sent(set, Action::ManualUpgrade, 1);
            world.control(set, "pause");
        })
    },
    Moment {
        control: Some("rollback"),
        image: 0,
        data: 0,
        ..moment("halted", |world, set| {
            world.intervene(Intervention::BreakImage { image: set::image(1), defect: Defect::Unhealthy });
            world.run(&change(set, json!({ "health_timeout": "1m" })));
        })
    },
    Moment {
        upgrade_mode: "Automatic",
        ..moment("following", |world, set| {
            crash_after(world, "commits: running, following", &change(set, json!({})));
        })
    },
    Moment {
        data: 0,
        ..moment("campaign", |world, set| {
            world.succeed(&set::merged(set.apply(), &json!({ "follow_image": {}, "drift": "repair" })));
            world.tick();
            world.settle();
            world.publish(1, vec![Replica::ready("westeurope")], 1);
            world.until_sent(set, Action::Reimage, 1);
            world.tick();
        })
    },
];

impl Moment {
    fn set(&self) -> Set {
        Set { upgrade_mode: self.upgrade_mode, password_in_vault: true, ..Set::new(Kind::Uniform, 2) }
    }

    fn fixture(&self, format: u64) -> Snapshot {
        fixture(format, self.name, &self.set(), |world, set| {
            world.create(set);
            world.send_text("not a request");
            world.settle();
            (self.reach)(world, set);
        })
    }
}

/// The fixture of this name. If it is to be made, `reach` brings a new world to its moment.
pub fn fixture<S: TestTarget>(format: u64, name: &str, set: &S, reach: impl FnOnce(&World, &S)) -> Snapshot {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/v{format}-{name}.json"));
    if !path.exists() && std::env::var("ROLLSET_BLESS").is_ok_and(|bless| bless == "1") {
        let world = World::new(set.setup());
        reach(&world, set);
        std::fs::write(&path, serde_json::to_string(&world.snapshot(set)).unwrap() + "\n").unwrap();
    }
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let fixture: Snapshot = serde_json::from_str(&text).unwrap();
    assert_eq!(
        fixture.checkpoint["version"], format,
        "{name} must be made by a build that writes format {format}"
    );
    fixture
}

/// A later build may add members, and may neither lose nor change one.
fn holds_all_of(written: &Value, read: &Value) -> bool {
    match (written, read) {
        (Value::Object(written), Value::Object(read)) => {
            read.iter().all(|(key, read)| holds_all_of(written.get(key).unwrap_or(&Value::Null), read))
        }
        (Value::Array(written), Value::Array(read)) => {
            written.len() == read.len()
                && written.iter().zip(read).all(|(written, read)| holds_all_of(written, read))
        }
        _ => written == read,
    }
}

#[track_caller]
fn assert_opens_whole<T: Serialize + DeserializeOwned>(stored: &Value) {
    let written = json!(serde_json::from_value::<T>(stored.clone()).unwrap());
    assert!(holds_all_of(&written, stored), "{stored:#}\nis written back as\n{written:#}");
}

pub fn assert_all_opens_whole(fixture: &Snapshot) {
    assert_opens_whole::<DeploymentState>(&fixture.checkpoint["state"]);
    assert_opens_whole::<WakeUp>(&fixture.wake_up);
    for (target, other) in &fixture.others {
        match target.split(':').next().unwrap() {
            "campaign" => assert_opens_whole::<CampaignState>(&other.checkpoint["state"]),
            "notify" => assert_opens_whole::<NotifierState>(&other.checkpoint["state"]),
            "patrol" => assert_opens_whole::<ScanState>(&other.checkpoint["state"]),
            _ => panic!("{target} is of an untested kind"),
        }
    }
    let of_others = fixture.others.values().flat_map(|other| &other.items);
    for (id, item) in fixture.items.iter().chain(&fixture.common_items).chain(of_others) {
        match id.split('-').next().unwrap() {
            "history" => assert_opens_whole::<HistoryRow>(&item["record"]),
            "run" => assert_opens_whole::<RunStatus>(&item["record"]),
            "watched" | "follower" | "campaign" => assert_opens_whole::<TargetId>(&item["record"]),
            "request" if fixture.items.contains_key(id) => {
                assert_opens_whole::<StoredRequest>(&item["record"]);
            }
            // These are never written back, and a run cannot finish without reading them.
            kind => assert!(
                ["request", "model", "owner", "sets", "diagnosis"].contains(&kind),
                "{id} is of an untested kind"
            ),
        }
    }
}

#[test]
fn every_stored_document_opens_whole_and_its_run_finishes() {
    for (format, moment) in FORMATS.into_iter().flat_map(|format| MOMENTS.map(|it| (format, it))) {
        println!("{format} {}", moment.name);
        let (fixture, set) = (moment.fixture(format), moment.set());
        assert_all_opens_whole(&fixture);

        let world = World::restore(&fixture, &set);
        world.settle();
        let run = moment
            .control
            .map_or_else(|| world.current(&set).unwrap(), |control| world.control(&set, control));
        assert_eq!(
            run.state,
            if moment.image == 0 { RunState::RolledBack } else { RunState::Succeeded },
            "{run:?}"
        );
        for instance in world.truth(&set).instances {
            assert_eq!(
                (instance.image, instance.custom_data),
                (set::image(moment.image), Some(set::custom_data(moment.data)))
            );
            assert!(instance.serving && (instance.reimages == 1 || moment.image == 0));
        }
        if moment.name == "campaign" {
            assert_eq!(world.campaign().unwrap().run.state, RunState::Succeeded);
            let since = world.now();
            world.tick();
            world.settle();
            assert!(world.drift(&set).is_some_and(|drift| drift.checked_at >= since && !drift.drifted));
        }
    }
}

#[test]
fn a_request_that_format_1_stored_is_known_when_it_comes_again() {
    for moment in &MOMENTS {
        let fixture = moment.fixture(1);
        let world = World::restore(&fixture, &moment.set());
        let refusals = || world.history().into_iter().filter(|row| row.event == Event::Refused).count();
        let before = refusals();
        for (request, number) in fixture.requests.iter().zip(1..).filter(|(it, _)| it.is_object()) {
            world.send(&set::merged(request.clone(), &json!({ "request_id": format!("m{number}") })));
        }
        world.wait(Duration::from_secs(5));
        assert_eq!(refusals(), before, "{}", moment.name);
    }
}

/// Format 1 recorded the model that a change replaced, and here that is one which failed.
#[test]
fn a_rollback_never_guesses_what_an_earlier_format_did_not_record() {
    let set = Set::new(Kind::Uniform, 3);
    let fixture = fixture(1, "halted-twice", &set, |world, set| {
        world.create(set);
        for version in [1, 2] {
            world.intervene(Intervention::BreakImage {
                image: set::image(version),
                defect: Defect::Unhealthy,
            });
            world.run(&set.with_image(version).with_rollout(json!({ "health_timeout": "1m" })).apply());
        }
    });
    assert_all_opens_whole(&fixture);
    let world = World::restore(&fixture, &set);
    let images = || world.truth(&set).instances.into_iter().map(|it| it.image).collect::<Vec<_>>();
    let before = images();
    let run = world.run(&set.ask("rollback"));
    assert!(run.state == RunState::Failed && run.reason.as_ref().unwrap().contains("--to"), "{run:?}");
    assert_eq!(images(), before);

    let run = world.run(&set::merged(set.ask("rollback"), &json!({ "to": "1.0.0" })));
    assert_eq!((run.state, images()), (RunState::RolledBack, vec![set::image(0); 3]));
}

#[test]
fn a_paused_or_running_run_of_an_earlier_format_rolls_back() {
    for moment in MOMENTS.iter().filter(|it| ["paused", "reimaging", "awaiting-approval"].contains(&it.name))
    {
        let set = moment.set();
        let world = World::restore(&moment.fixture(1), &set);
        assert_eq!(world.control(&set, "rollback").state, RunState::RolledBack, "{}", moment.name);
        for instance in world.truth(&set).instances {
            let has = (instance.image, instance.custom_data, instance.serving);
            assert_eq!(has, (set::image(0), Some(set::custom_data(0)), true), "{}", moment.name);
        }
    }
}

#[test]
fn a_newer_checkpoint_is_left_untouched() {
    let moment = &MOMENTS[2];
    // Made afresh, so that this test never races the other to write a fixture.
    let (earlier, set) = (World::default(), moment.set());
    earlier.create(&set);
    (moment.reach)(&earlier, &set);
    let mut newer = earlier.snapshot(&set);
    drop(earlier);
    newer.checkpoint["version"] = json!(newer.checkpoint["version"].as_u64().unwrap() + 1);

    let world = World::restore(&newer, &set);
    let (before, calls) = (world.snapshot(&set), world.state().azure.calls().len());
    world.send(&set.ask("delete"));
    world.wait(Duration::from_mins(10));
    let after = world.snapshot(&set);
    assert_eq!((after.checkpoint, after.items), (before.checkpoint, before.items));
    assert_eq!(world.state().azure.calls().len(), calls);
    assert!(world.trace().iter().any(|line| line.contains("use a newer rollset")));
}

#[test]
fn a_hooks_url_that_format_1_stored_in_clear_is_sealed_at_the_next_step() {
    let moment = MOMENTS.iter().find(|moment| moment.name == "draining").unwrap();
    let (set, fixture) = (moment.set(), moment.fixture(1));
    assert!(fixture.checkpoint.to_string().contains("hooks.test/drain"));

    let world = World::restore(&fixture, &set);
    world.settle();
    let stored = world.snapshot(&set).checkpoint.to_string();
    assert!(stored.contains("sealed_url") && !stored.contains("hooks.test/drain"), "{stored}");
    assert!(world.truth(&set).instances.iter().all(|it| it.image == set::image(1)));
}
