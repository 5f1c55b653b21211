//! What the test targets share.

use rollset_spec::{Action, Live, Model, Origin, Plan, Problems, Request, Secret, Sources, Update};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";
pub const OWNER: &str = "store-1";

/// An environment in which every variable has a value that suits its name.
pub struct Machine;

impl Sources for Machine {
    fn env(&self, name: &str) -> Option<String> {
        let value = match name {
            "MISSING" => return None,
            "ARM_SUBSCRIPTION_ID" => SUBSCRIPTION,
            _ if name.ends_with("_URL") => "https://from-the-env.test",
            _ if name.contains("SSH") => "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5",
            _ if name.contains("SETTINGS") => r#"{"token": "from-env"}"#,
            _ => "From-The-Env-1!",
        };
        Some(value.to_owned())
    }

    fn file(&self, path: &str, _: usize) -> Result<Vec<u8>, String> {
        match path {
            "password.txt" => Ok(b"From-A-File-1!\r\n".to_vec()),
            "cloud-init.yaml" => Ok(b"#cloud-config\n".to_vec()),
            "~/.ssh/id_rsa.pub" => Ok(b"ssh-rsa USUAL me@here\n".to_vec()),
            "other.pub" => Ok(b"\xef\xbb\xbfssh-rsa OTHER\r\n".to_vec()),
            _ => Err("no such file".to_owned()),
        }
    }
}

pub fn try_read(text: &str) -> Result<Request, Problems> {
    Ok(rollset_spec::read(text.as_bytes(), Origin::File(&Machine))?.remove(0))
}

#[track_caller]
pub fn read(text: &(impl ToString + ?Sized)) -> Request {
    let text = text.to_string();
    try_read(&text).unwrap_or_else(|problems| panic!("{problems}\nin {text}"))
}

/// A request's model, with plain text for its secrets so that they compare.
#[track_caller]
pub fn model(text: &(impl ToString + ?Sized)) -> Model<String> {
    let Action::Apply(apply) = read(text).action else { panic!("not an apply") };
    apply.model.map_secrets(|_, secret| match secret {
        Secret::Inline(value) => value.expose_secret().to_owned(),
        Secret::KeyVault(url) => url.to_string(),
    })
}

pub fn revealed(model: &Model<String>) -> Model<SecretString> {
    model.map_secrets(|_, value| value.as_str().into())
}

/// The plan and the write that take a set from `previous` to `wanted`.
pub fn change(previous: &[Model<String>], wanted: &Model<String>, live: &Live) -> (Plan, Update) {
    let plan = rollset_spec::plan(previous, wanted, Some(live));
    let update = rollset_spec::update(&plan, previous, &revealed(wanted), live, OWNER);
    (plan, update)
}

/// JSON merge patch, but that `tags` are replaced whole.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Some(target), Some(patch)) = (target.as_object_mut(), patch.as_object()) else {
        return target.clone_from(patch);
    };
    for (key, value) in patch {
        match value {
            Value::Null => drop(target.remove(key)),
            _ if key == "tags" => drop(target.insert(key.clone(), value.clone())),
            _ => merge(target.entry(key).or_insert(Value::Null), value),
        }
    }
}

/// What Azure returns once it has created `model`.
pub fn created(model: &Model<String>) -> Live {
    as_azure_returns(revealed(model).create_body(OWNER))
}

/// What Azure returns after `update`.
pub fn updated(live: &Live, update: &Update) -> Live {
    let mut body = live.body().clone();
    match update {
        Update::Patch(patch) => merge(&mut body, patch),
        Update::Put(put) => body = put.clone(),
    }
    as_azure_returns(body)
}

/// Withholds secrets, reverses lists, changes the case of ids, and adds defaults and what a policy would.
fn as_azure_returns(mut body: Value) -> Live {
    fn distort(value: &mut Value) {
        match value {
            Value::String(id) if id.starts_with("/subscriptions/") => {
                *id = id.replace("/Shared/", "/SHARED/");
            }
            Value::Array(items) => {
                items.reverse();
                items.iter_mut().for_each(distort);
            }
            Value::Object(members) => {
                let withheld = ["adminPassword", "customData", "protectedSettings", "content"];
                members.retain(|key, _| !withheld.contains(&key.as_str()));
                let verbatim = ["settings", "dnsServers", "tags"];
                members
                    .iter_mut()
                    .filter(|(key, _)| !verbatim.contains(&key.as_str()))
                    .for_each(|(_, v)| distort(v));
            }
            _ => {}
        }
    }
    distort(&mut body);
    let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/PROD");
    let mut full = json!({
        "id": format!("{group}/providers/Microsoft.Compute/virtualMachineScaleSets/web"),
        "name": "web",
        "etag": "\"7\"",
        "properties": { "provisioningState": "Succeeded", "uniqueId": "u-1", "platformFaultDomainCount": 1 },
    });
    if body.get("sku").is_some() {
        let profile =
            json!({ "storageProfile": { "osDisk": { "diskSizeGB": 30 }, "diskControllerType": "SCSI" } });
        merge(
            &mut full,
            &json!({ "sku": { "tier": "Standard" }, "properties": { "virtualMachineProfile": profile } }),
        );
    }
    merge(&mut full, &body);
    full["tags"]["policy"] = "added".into();
    Live::new(full)
}
