//! The commands that need no Azure, and that what they print is true of it.

use serde_json::{Value, json};

use crate::common::{Request, SUBSCRIPTION, World, assert_mentions, id, items, text};

#[tokio::test]
async fn validate_and_render_need_no_store_and_render_shows_the_create() {
    let world = World::new().await;
    let request = Request::web().custom_data("#cloud-config");
    world.command(&["validate", "-"]).stdin(&request).run().await.exits(0).prints(&[&id("web")]);
    assert_eq!(world.feed("validate", &request).run().await.exits(0).json()["valid"], true);
    let mut rendered = world.command(&["render", "-"]).stdin(&request).run().await.exits(0).json();
    assert!(world.calls().is_empty() && !world.state_dir().exists());

    world.apply(&request).await.exits(0);
    let mut sent = world.writes().remove(0).body.unwrap();
    for secret in ["adminPassword", "customData"] {
        let path = format!("/properties/virtualMachineProfile/osProfile/{secret}");
        assert_ne!(rendered.pointer_mut(&path).unwrap().take(), sent.pointer_mut(&path).unwrap().take());
    }
    // The owner tag names a store, of which `render` knows nothing.
    sent.as_object_mut().unwrap().remove("tags");
    assert_eq!(rendered, sent);
}

#[tokio::test]
async fn the_schema_describes_every_key_of_a_request() {
    fn keys(value: &Value) -> Vec<&str> {
        match value {
            Value::Array(list) => list.iter().flat_map(keys).collect(),
            Value::Object(members) => {
                let open = members.iter().filter(|(key, _)| *key != "settings");
                open.flat_map(|(key, member)| [vec![key.as_str()], keys(member)].concat()).collect()
            }
            _ => Vec::new(),
        }
    }
    let schema = World::new().await.run(&["schema"]).await.exits(0).json();
    assert_mentions(text(&schema["$schema"]), &["json-schema.org"]);
    let (described, request) = (keys(&schema), Request::web());
    for key in keys(&request.0) {
        assert!(described.contains(&key), "{key} is not in the schema");
    }
}

/// `terraform show -json` of a state with two sets, made by `count` in a child module.
fn terraform_state() -> Value {
    let resource = |(index, name): (usize, &str)| {
        let mut values = Request::web().named(name).0["spec"].take();
        values["id"] = id(name).into();
        values["os_disk"] = json!([values["os_disk"]]);
        values["extension"][0]["settings"] = values["extension"][0]["settings"].to_string().into();
        json!({
            "address": format!("module.app.azurerm_linux_virtual_machine_scale_set.this[{index}]"),
            "mode": "managed", "type": "azurerm_linux_virtual_machine_scale_set", "name": "this", "index": index,
            "values": values, "sensitive_values": { "admin_password": true },
        })
    };
    let resources: Vec<_> = ["web", "api"].into_iter().enumerate().map(resource).collect();
    let module = json!({ "address": "module.app", "resources": resources });
    json!({ "format_version": "1.0", "values": { "root_module": { "child_modules": [module] } } })
}

#[tokio::test]
async fn converted_terraform_applies_once_its_secrets_are_supplied() {
    let mut world = World::new().await;
    world.write("state.json", terraform_state());
    let yaml = world.run(&["convert", "state.json"]).await.exits(0).prints(&[SUBSCRIPTION]);
    assert!(!yaml.to_string().contains("First-Passw0rd"), "{yaml}");

    for request in items(&world.run(&["convert", "state.json", "--json"]).await.exits(0).json()) {
        let variable = text(&request["spec"]["admin_password"]["env"]);
        world.apply(&yaml.stdout).await.exits(2).says(&[variable]);
        world.set(variable, "Supplied-Passw0rd");
    }
    world.apply(&yaml.stdout).await.exits(0);
    for name in ["web", "api"] {
        assert_eq!(world.truth(name).instances[2].password.as_deref(), Some("Supplied-Passw0rd"));
    }
}

#[tokio::test]
async fn convert_answers_hcl_with_the_command_that_makes_its_input() {
    let world = World::new().await;
    world.write(
        "main.tf",
        "resource \"azurerm_linux_virtual_machine_scale_set\" \"web\" {\n  name = \"web\"\n}\n",
    );
    world.run(&["convert", "main.tf"]).await.exits(2).says(&["terraform show -json"]);
}
