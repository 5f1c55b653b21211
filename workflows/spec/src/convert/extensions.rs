//! Extensions that are resources of their own, which a request lists in its scale set.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::SourceSet;
use crate::json;
use crate::text::truncated;

pub struct SourceExtension {
    arguments: Value,
    /// The id of its scale set, and the addresses of the resources that a plan takes that id from.
    owners: Vec<String>,
}

impl SourceExtension {
    pub fn is_type(name: &str) -> bool {
        name == "azurerm_virtual_machine_scale_set_extension"
            || (name.starts_with("azure:compute") && name.ends_with(":VirtualMachineScaleSetExtension"))
    }

    pub fn new(mut arguments: Value, mut owners: Vec<String>) -> Self {
        for key in ["virtual_machine_scale_set_id", "virtualMachineScaleSetId"] {
            owners.extend(json::remove(&mut arguments, key).as_ref().map(json::plain));
        }
        json::remove(&mut arguments, "id");
        Self { arguments, owners }
    }

    fn name(&self) -> String {
        json::text(&self.arguments, "name").unwrap_or_default().to_lowercase()
    }
}

/// Gives each extension to its scale set, and names those that are left out.
pub fn attach(extensions: Vec<SourceExtension>, sets: &mut [SourceSet]) {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (place, set) in sets.iter().enumerate() {
        for name in set.id.iter().map(ToString::to_string).chain(set.addresses.iter().cloned()) {
            places.entry(name.to_lowercase()).or_default().push(place);
        }
    }
    let mut owned: HashMap<usize, Vec<SourceExtension>> = HashMap::new();
    let mut strays = Vec::new();
    for extension in extensions {
        let mut candidates = extension.owners.iter().filter_map(|name| places.get(&name.to_lowercase()));
        match candidates.find(|places| places.len() == 1) {
            Some(places) => owned.entry(places[0]).or_default().push(extension),
            None => strays.push(extension),
        }
    }
    for (place, set) in sets.iter_mut().enumerate() {
        let (Some(extensions), Some(arguments)) = (owned.remove(&place), set.arguments.as_object_mut())
        else {
            continue;
        };
        let key = if arguments.contains_key("extensions") { "extensions" } else { "extension" };
        let list = arguments.entry(key).or_insert(Value::Null);
        // A refreshed state lists them in the set as well, without their protected settings.
        let names: HashSet<_> = extensions.iter().map(SourceExtension::name).collect();
        let is_inline = |item: &&Value| {
            !item.is_null()
                && json::text(item, "name").is_none_or(|name| !names.contains(&name.to_lowercase()))
        };
        let inline = json::one_or_many(list).iter().filter(is_inline).cloned();
        *list = inline.chain(extensions.into_iter().map(|extension| extension.arguments)).collect();
    }
    if let Some(first) = sets.first_mut() {
        let cure = "the source does not say which of its scale sets has this; left out, so add it by hand if need be";
        first
            .warnings
            .extend(strays.iter().map(|it| format!("extension[{}]: {cure}", truncated(&it.name(), 64))));
    }
}
