//! Fills in a group's implied inputs, so that its model means the same on whichever machine it runs.

use serde_json::json;

use super::draft::{Argument, Parsed};
use super::{Draft, Origin, Reader};
use crate::catalog::group::{
    CUSTOM_DATA, DELETES_DATA_DISKS, DNS_LABELS, HOSTNAME, IDENTITY_IDS, IDENTITY_TYPE, IMAGE, IS_WINDOWS,
    KEY_FILE, KEYS, LICENSE, MARKETPLACE_IMAGE, MORE_KEY_FILES, SIMPLE_IMAGE, SOURCES, TAGS, USES_KEYS,
};
use crate::document::{Node, Shape};
use crate::field::{Field, Format, Kind, ResourceType, Via};
use crate::group::images;
use crate::json;
use crate::problem::Place;

const DEFAULT_KEY_FILE: &str = "~/.ssh/id_rsa.pub";
const ONE_KEY: Field = Field::new(KEYS.path, Kind::Text(Format::SshKey));

impl Reader<'_> {
    pub(super) fn complete_group(&mut self, inputs: &mut Draft, node: &Node) {
        let omits = |field: &Field| match node.items() {
            [Node { shape: Shape::Map(members), .. }] => {
                !members.iter().any(|member| &*member.key == name(field))
            }
            _ => true,
        };
        // A template's unset variable leaves a blank, and this default names another group.
        if !omits(&HOSTNAME) && inputs.written_at(&HOSTNAME).is_none() {
            let default = inputs.value(&HOSTNAME).map(json::plain).unwrap_or_default();
            self.warnings
                .push(format!("{}: is blank, which means {default}; give it a value", name(&HOSTNAME)));
        }
        // A blank usually equals an omitted input. For these and `ssh_key`, omitting means the module's default.
        if omits(&TAGS) {
            inputs.imply(&TAGS, json!({ "source": "terraform" }));
        }
        if omits(&SOURCES) {
            inputs.imply(&SOURCES, json!(["0.0.0.0/0"]));
        }
        complete_image(inputs);
        if inputs.has(&IDENTITY_IDS) && !inputs.has(&IDENTITY_TYPE) {
            inputs.imply(&IDENTITY_TYPE, "UserAssigned");
        }
        if inputs.texts(&DNS_LABELS).iter().all(String::is_empty) && !inputs.is_unknown(&DNS_LABELS) {
            inputs.remove(DNS_LABELS.path);
        }

        let is_windows = inputs.is(&IS_WINDOWS, true);
        let (ignored, system): (&[&Field], _) = if is_windows {
            (&[&CUSTOM_DATA, &DELETES_DATA_DISKS], "Windows")
        } else {
            (&[&LICENSE], "Linux")
        };
        for field in ignored.iter().filter(|field| inputs.sets(field)).collect::<Vec<_>>() {
            self.warnings.push(format!("{}: is ignored on {system}, as it is by the module", name(field)));
            inputs.remove(field.path);
        }
        if is_windows || inputs.is(&USES_KEYS, false) {
            inputs.remove(KEYS.path);
        } else {
            self.read_key_files(inputs, omits(&KEY_FILE));
        }
    }

    /// Adds each file's key to `ssh_key_values`, so that no path ever reaches a server.
    fn read_key_files(&mut self, inputs: &mut Draft, uses_default: bool) {
        let mut files: Vec<(String, Place)> = Vec::new();
        for field in [&KEY_FILE, &MORE_KEY_FILES] {
            if let Some(place) = inputs.written_at(field) {
                let paths = inputs.texts(field).into_iter().filter(|path| !path.is_empty());
                files.extend(paths.map(|path| (path, place.clone())));
            }
        }
        let mut is_whole = !inputs.is_unknown(&KEYS);
        if uses_default && let Some(Origin::File(sources)) = self.origin {
            let place = inputs.place.child(name(&KEY_FILE));
            if sources.file(DEFAULT_KEY_FILE, place.file()).is_ok() {
                files.push((DEFAULT_KEY_FILE.to_owned(), place));
            } else {
                let rule = format!(
                    "is {DEFAULT_KEY_FILE} by default, which cannot be read; give another path, or \"\" for none"
                );
                self.problems.add(&place, rule);
                is_whole = false;
            }
        }

        let mut keys = inputs.texts(&KEYS);
        for (path, place) in files {
            let parsed = if matches!(self.origin, Some(Origin::Message)) {
                let rule = "names a file, which a server does not read; send the request with the command line, \
                            or give the key in `ssh_key_values`";
                self.problems.add(&place, rule);
                None
            } else {
                let file = Node::from_json(&json!({ "file": path }));
                self.value(&ONE_KEY, Via::Same, &file, &place)
            };
            match parsed {
                Some(Parsed::Value(key)) => keys.push(json::plain(&key)),
                _ => is_whole = false,
            }
        }
        let mut keys: Vec<_> = keys.iter().map(|key| key.trim().to_owned()).collect();
        keys.sort();
        keys.dedup();
        if !is_whole {
            inputs.insert(Argument { field: &KEYS, parsed: Parsed::Unknown, place: None });
        } else if !keys.is_empty() {
            inputs.imply(&KEYS, keys);
        }
    }
}

fn name(field: &Field) -> &'static str {
    field.name(ResourceType::Group, false)
}

/// Reduces the image inputs to either an id, or the four parts of a marketplace image.
fn complete_image(inputs: &mut Draft) {
    let [_, offer, _, version] = &MARKETPLACE_IMAGE;
    if inputs.is(&SIMPLE_IMAGE, "WindowsServer") || inputs.is(offer, "WindowsServer") {
        inputs.imply(&IS_WINDOWS, true);
    }
    if inputs.has(&IMAGE) {
        return MARKETPLACE_IMAGE.iter().for_each(|part| inputs.remove(part.path));
    }
    let simple = inputs.text(&SIMPLE_IMAGE).and_then(images::named);
    let usual = MARKETPLACE_IMAGE.iter().zip(simple.into_iter().flat_map(|simple| simple.urn));
    for (part, value) in usual.chain([(version, "latest")]) {
        if !inputs.has(part) {
            inputs.imply(part, value);
        }
    }
}
