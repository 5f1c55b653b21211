//! An embedded store that an earlier build left behind, byte for byte.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rollset_simulator::{CallKind, Moment};

use crate::common::{KEY, Request, World};

/// The log is part of it: a process that is killed leaves its commits there.
const FILES: [&str; 2] = ["rollset.db", "rollset.db-wal"];

async fn world_with_key() -> World {
    let world = World::new().await;
    world.write("state/sealing.key", format!("{KEY}\n"));
    std::fs::set_permissions(world.state_dir().join("sealing.key"), PermissionsExt::from_mode(0o600))
        .unwrap();
    world
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for file in FILES {
        std::fs::copy(from.join(file), to.join(file)).unwrap();
    }
}

/// It holds a sealed secret, and the claim of a worker that was killed as it sent a create.
/// Make it under a clock that is set back, since a run whose times lie ahead would wait for them.
async fn make(fixture: &Path) {
    let world = world_with_key().await;
    let trap = world.azure.trap(CallKind::PutSet, 0, Moment::BeforeEffect);
    world
        .feed("apply", Request::web().custom_data("sealed").with("request_id", "earlier"))
        .killed_in(&trap)
        .await;
    copy(&world.state_dir(), fixture);
}

#[tokio::test]
async fn a_run_in_a_sqlite_file_of_format_1_finishes() {
    assert_run_finishes("v1-sqlite").await;
}

#[tokio::test]
async fn a_run_in_a_sqlite_file_of_format_2_finishes() {
    assert_run_finishes("v2-sqlite").await;
}

async fn assert_run_finishes(fixture: &str) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulation/fixtures").join(fixture);
    if !fixture.exists() && std::env::var("ROLLSET_BLESS").is_ok_and(|bless| bless == "1") {
        make(&fixture).await;
    }
    let world = world_with_key().await;
    copy(&fixture, &world.state_dir());
    world.wait("earlier").await.exits(0);
    assert_eq!(world.each(|instance| instance.custom_data.unwrap()), ["sealed"; 3]);
    assert_eq!(world.history("accepted").await.len(), 1);
}
