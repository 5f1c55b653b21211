//! What a model gives an instance, in a form that can be stored and compared without its secrets.

use rollset_spec::{Image, Model};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ports::exact_image;
use crate::secrets::{Digest, short_hash};

/// What an OS disk was made from. In the ledger, `None` means unknown, which falls short of any goal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Disk {
    pub image: Option<Image>,
    /// For an image that says `latest`: the version that the run keeps to.
    pub version: Option<String>,
    #[serde(rename = "setup")]
    pub os_profile: Option<OsProfile>,
}

/// Everything besides the image that only a reimage delivers: custom data, password and keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OsProfile {
    /// That of a set which rollset does not own. Azure does not show it.
    #[serde(rename = "theirs")]
    Foreign,
    #[serde(untagged)]
    Hash(String),
}

impl Disk {
    pub fn falls_short_of(&self, goal: &Self) -> bool {
        self.has_other_image_than(goal) || self.os_profile != goal.os_profile
    }

    /// Whether `goal` is known to have another image. A disk whose version of `latest` is unknown may have the goal's.
    pub fn gets_new_image_from(&self, goal: &Self) -> bool {
        self.has_other_image_than(goal) && (self.image != goal.image || self.version.is_some())
    }

    /// A goal that names no version is met by any version.
    pub fn has_other_image_than(&self, goal: &Self) -> bool {
        let exact = |disk: &Self| Some(exact_image(disk.image.as_ref()?, disk.version.as_deref()));
        exact(self) != exact(goal) && (self.image != goal.image || goal.version.is_some())
    }
}

/// What a model gives to an instance that is made from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConfigFingerprint {
    pub disk: Disk,
    /// A hash of the whole model, if the model is known.
    pub model: Option<String>,
}

impl ConfigFingerprint {
    pub fn of(model: &Model<Digest>) -> Self {
        let (image, rest) = (model.image(), without_image(model));
        let mut body = rest.render();
        // Tags and capacity reach no instance.
        for (parent, key) in [("", "tags"), ("/sku", "capacity")] {
            if let Some(Value::Object(parent)) = body.pointer_mut(parent) {
                parent.remove(key);
            }
        }
        let name = image.as_ref().map(|image| image.to_string().to_lowercase());
        let whole = json!([body, name, rest.secrets().values().collect::<Vec<_>>()]).to_string();
        let os_profile = Some(OsProfile::Hash(rest.disk_fingerprint()));
        Self { disk: Disk { image, version: None, os_profile }, model: Some(short_hash(&whole)) }
    }

    /// For a set that rollset does not own, where only the image is known.
    pub fn of_foreign_set(image: &Image) -> Self {
        Self {
            disk: Disk { image: Some(image.clone()), version: None, os_profile: Some(OsProfile::Foreign) },
            model: Some(short_hash(&image.to_string().to_lowercase())),
        }
    }

    /// A known disk, under a model that is not known.
    pub fn of_disk(image: Option<Image>, os_profile: Option<OsProfile>) -> Self {
        Self { disk: Disk { image, version: None, os_profile }, model: None }
    }

    /// Forgets whatever differs from `goal`, for an instance that may now have either.
    pub fn mark_uncertain(&mut self, goal: &Self) {
        if self.disk.has_other_image_than(&goal.disk) || self.disk.image == goal.disk.image {
            self.disk.image.take_if(|image| Some(&*image) != goal.disk.image.as_ref());
            self.disk.version.take_if(|version| Some(&*version) != goal.disk.version.as_ref());
        }
        self.disk.os_profile.take_if(|os_profile| Some(&*os_profile) != goal.disk.os_profile.as_ref());
        self.model = None;
    }
}

/// The model with its image blanked, for hashes that must not depend on the image. Stored hashes were made so.
pub(crate) fn without_image(model: &Model<Digest>) -> Model<Digest> {
    model.with_image(&Image::Id(String::new()))
}
