//! Folders of requests, and overlays.

use serde_json::json;

use crate::common::{Request, World, items};

#[tokio::test]
async fn a_folder_is_applied_with_an_overlay_over_each_of_its_requests() {
    let world = World::new().await;
    world.write("fleet/b.JSON", Request::web().named("b"));
    world.write("fleet/a.yml", Request::web().named("a").with("spec.tags", json!({ "team": "shop" })));
    for other in ["fleet/README.md", "fleet/.a.yml.swp.yml", "fleet/old/c.yaml"] {
        world.write(other, "not: [a request");
    }
    world.write("fleet/env/password", "Overlay-Passw0rd\n");
    world.write(
        "fleet/env/prod.yaml",
        "spec:\n  instances: 1\n  tags: { env: prod }\n  admin_password: { file: password }\n",
    );
    world.write("size.yaml", "spec: { instances: 2 }");

    let overlays = ["--overlay", "fleet/env/prod.yaml", "--overlay", "size.yaml"];
    let runs = world
        .command(&["apply", "fleet/", "fleet/a.yml", "--json"])
        .args(&overlays)
        .run()
        .await
        .exits(0)
        .json();
    assert_eq!(items(&runs).len(), 2);
    let (a, b) = (world.truth("a"), world.truth("b"));
    assert_eq!(
        [&a.model["tags"]["team"], &a.model["tags"]["env"], &b.model["tags"]["env"]],
        ["shop", "prod", "prod"]
    );
    assert_eq!([a.instances.len(), b.instances.len()], [2, 2]);
    world.command(&["plan", "fleet", "--check"]).args(&overlays).run().await.exits(0);
}

#[tokio::test]
async fn each_problem_names_the_file_and_line_that_it_comes_from_and_nothing_is_applied() {
    let world = World::new().await;
    world.write("fleet/good.json", Request::web().named("good"));
    world.write("fleet/bad.yaml", "# A comment.\naction: roll\ntarget: nowhere\n");
    let apply = async |more: &[&str]| world.command(&["apply", "--json"]).args(more).run().await.exits(2);
    let ended = apply(&["fleet"]).await.says(&["fleet/bad.yaml:3:1: target"]);
    assert_eq!(ended.json()["problems"][0]["file"], "fleet/bad.yaml");

    world.write("prod.yaml", "spec:\n  tags: { env: prod }\n  instances: many\n");
    apply(&["fleet/good.json", "--overlay", "prod.yaml"]).await.says(&["prod.yaml:3:3: spec.instances"]);
    world.write("copy.json", Request::web().named("GOOD"));
    apply(&["fleet/good.json", "copy.json"])
        .await
        .says(&["copy.json:1:1", "defines what fleet/good.json:1 does"]);
    world.write("empty/notes.txt", "");
    apply(&["empty"]).await.says(&["empty has no .yaml"]);
    assert_eq!(world.calls(), []);
}
