//! What a model gives an instance, in a form that can be stored and compared without its secrets.

use rollset_spec::{Image, Model};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::secrets::{Digest, short_hash};

/// The setup of a set that is not ours, which Azure does not show.
pub(crate) const THEIRS: &str = "theirs";

/// What an OS disk was made from. In an account, `None` is unknown, and so falls short of any goal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Disk {
    pub image: Option<Image>,
    /// Under `latest`, where a run keeps to one version: which.
    pub version: Option<String>,
    /// A fingerprint of everything else that only a reimage delivers: custom data, password, keys.
    #[serde(rename = "setup")]
    pub os_profile: Option<String>,
}

impl Disk {
    pub fn falls_short_of(&self, goal: &Self) -> bool {
        self.has_other_image_than(goal) || self.os_profile != goal.os_profile
    }

    /// A goal that names no version is met by any.
    pub fn has_other_image_than(&self, goal: &Self) -> bool {
        self.image != goal.image || (goal.version.is_some() && self.version != goal.version)
    }
}

/// What a model gives to an instance that is made from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConfigFingerprint {
    pub disk: Disk,
    /// A fingerprint of the whole model, if it is known.
    pub model: Option<String>,
}

impl ConfigFingerprint {
    pub fn of(model: &Model<Digest>) -> Self {
        // The image is accounted for by name, so the fingerprint of the rest must not depend on it.
        let (image, rest) = (model.image(), model.with_image(&Image::Id(String::new())));
        let mut body = rest.render();
        // Tags and capacity reach no instance.
        for (parent, key) in [("", "tags"), ("/sku", "capacity")] {
            body.pointer_mut(parent).and_then(Value::as_object_mut).map(|parent| parent.remove(key));
        }
        let name = image.as_ref().map(|image| image.to_string().to_lowercase());
        let whole = json!([body, name, rest.secrets().values().collect::<Vec<_>>()]).to_string();
        Self {
            disk: Disk { image, version: None, os_profile: Some(rest.disk_fingerprint()) },
            model: Some(short_hash(&whole)),
        }
    }

    /// Forgets whatever differs from `goal`, for an instance that may hold either.
    pub fn mark_uncertain(&mut self, goal: &Self) {
        self.disk.image.take_if(|image| Some(&*image) != goal.disk.image.as_ref());
        self.disk.version.take_if(|version| Some(&*version) != goal.disk.version.as_ref());
        self.disk.os_profile.take_if(|os_profile| Some(&*os_profile) != goal.disk.os_profile.as_ref());
        self.model = None;
    }
}
