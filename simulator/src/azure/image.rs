//! Images: what `latest` means at present, and what is wrong with which.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gallery::Version;
use super::model;
use crate::json;

/// What `latest` means for an image of which no version has been published.
const FIRST_VERSION: &str = "1.0.0";

/// What is wrong with an image or with custom data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Defect {
    /// The instance boots and its operation succeeds, but it never serves.
    Unhealthy,
    /// An extension fails, and the operation with it.
    FailsExtension,
    /// The guest never reports ready, and the operation fails.
    FailsProvisioning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Marketplace,
    Gallery,
    /// A managed image or a VHD, which has no versions.
    Single,
}

/// An image, as a model names it or as a disk holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image {
    pub source: Source,
    /// `publisher:offer:sku`, a gallery definition's id, or the whole name of a single image.
    pub family: String,
    /// None for `latest`, and for a single image.
    pub version: Option<String>,
}

impl Image {
    /// The image that a VM profile names.
    pub fn of(profile: &Value) -> Self {
        let reference = json::at(profile, "/storageProfile/imageReference");
        let ids = ["/id", "/sharedGalleryImageId", "/communityGalleryImageId"]
            .map(|key| json::text(reference, key));
        let pinned = |version: &str| (!version.eq_ignore_ascii_case("latest")).then(|| version.to_owned());
        let Some(id) = ids.into_iter().find(|id| !id.is_empty()) else {
            let [publisher, offer, sku, version] =
                ["/publisher", "/offer", "/sku", "/version"].map(|key| json::text(reference, key));
            if publisher.is_empty() {
                let family = json::text(profile, "/storageProfile/osDisk/image/uri").to_owned();
                return Self { source: Source::Single, family, version: None };
            }
            let family = format!("{publisher}:{offer}:{sku}");
            return Self { source: Source::Marketplace, family, version: pinned(version) };
        };
        let lower = id.to_ascii_lowercase();
        let source = if lower.contains("galleries/") { Source::Gallery } else { Source::Single };
        let (family, version) = match lower.rfind("/versions/") {
            Some(at) => (&id[..at], pinned(&id[at + "/versions/".len()..])),
            None => (id, None),
        };
        Self { source, family: family.to_owned(), version }
    }

    pub fn is_of(&self, family: &str) -> bool {
        self.family.eq_ignore_ascii_case(family)
    }

    /// Whether `name` is that of this version, or of its whole family.
    pub fn is_named(&self, name: &str) -> bool {
        self.is_of(name) || name.eq_ignore_ascii_case(&self.to_string())
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.is_of(&other.family) && self.version == other.version
    }

    pub fn follows_latest(&self) -> bool {
        self.source != Source::Single && self.version.is_none()
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.source, &self.version) {
            (Source::Marketplace, Some(version)) => write!(f, "{}:{version}", self.family),
            (_, Some(version)) => write!(f, "{}/versions/{version}", self.family),
            (_, None) => f.write_str(&self.family),
        }
    }
}

fn covers(only: Option<&str>, zone: Option<&str>) -> bool {
    only.is_none() || only == zone
}

fn numbers(version: &str) -> Vec<Option<u64>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

/// An image whose application stops serving some time after it starts.
#[derive(Debug)]
pub(crate) struct LateDefect {
    pub image: String,
    /// The only zone in which it shows, if there is one.
    pub zone: Option<String>,
    pub after: Duration,
    /// One disk in this many has the defect.
    pub every: u32,
    pub disks_written: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Images {
    /// Each family's versions after the first, with `latest` last.
    published: BTreeMap<String, Vec<String>>,
    /// Versions with regions or flags of their own, and none for each that was deleted.
    galleries: BTreeMap<String, BTreeMap<String, Option<Version>>>,
    /// An image, the only zone in which its defect shows if there is one, and the defect.
    pub defective: Vec<(String, Option<String>, Defect)>,
    pub defective_data: Vec<(String, Defect)>,
    pub failing_extensions: Vec<String>,
    pub late_defects: Vec<LateDefect>,
}

impl Images {
    /// Makes `version` the latest, in every region at once.
    pub fn publish(&mut self, family: &str, version: String) {
        if let Some(gallery) = self.galleries.get_mut(&family.to_lowercase()) {
            gallery.remove(&version);
            let higher = gallery.iter_mut().filter(|(name, _)| numbers(name) > numbers(&version));
            higher.filter_map(|(_, other)| other.as_mut()).for_each(Version::exclude);
        }
        let versions = self.published.entry(family.to_lowercase()).or_default();
        versions.retain(|other| *other != version);
        versions.push(version);
    }

    /// Records a gallery version, or with none its deletion.
    pub fn set_version(&mut self, family: &str, name: &str, version: Option<Version>) {
        self.galleries.entry(family.to_lowercase()).or_default().insert(name.to_owned(), version);
    }

    /// One version, listed or not: any that has not been deleted exists.
    pub fn version(&self, family: &str, name: &str) -> Option<Version> {
        match self.galleries.get(&family.to_lowercase()).and_then(|gallery| gallery.get(name)) {
            Some(recorded) => recorded.clone(),
            // One that `latest` has been moved back from, or never reached, is excluded from it.
            None => Some(Version::everywhere(numbers(name) > numbers(self.last_published(family)))),
        }
    }

    /// The versions that a list shows.
    pub fn versions(&self, family: &str) -> BTreeMap<String, Version> {
        let key = family.to_lowercase();
        let recorded = self.galleries.get(&key).into_iter().flat_map(BTreeMap::keys);
        let names = self.published.get(&key).into_iter().flatten().chain(recorded).map(String::as_str);
        let names = names.chain([FIRST_VERSION]);
        names.filter_map(|name| Some((name.to_owned(), self.version(family, name)?))).collect()
    }

    /// The versions of a marketplace image, or of one in a shared or community gallery, as ARM lists them.
    pub fn listing(&self, family: &str) -> Value {
        let latest = numbers(self.last_published(family));
        let names = self.versions(family).into_keys();
        if !family.starts_with('/') {
            let listed = names.filter(|name| numbers(name) <= latest);
            return listed.map(|name| json!({ "name": name })).collect();
        }
        let entry = |name: String| json!({ "name": name, "properties": { "excludeFromLatest": numbers(&name) > latest } });
        json!({ "value": names.map(entry).collect::<Value>() })
    }

    fn last_published(&self, family: &str) -> &str {
        let versions = self.published.get(&family.to_lowercase());
        versions.and_then(|versions| versions.last()).map_or(FIRST_VERSION, String::as_str)
    }

    /// The highest version that is usable in `region` and not excluded there.
    pub fn latest_in(&self, family: &str, region: &str, now: Timestamp) -> Option<String> {
        if !self.galleries.contains_key(&family.to_lowercase()) {
            return Some(self.last_published(family).to_owned());
        }
        let mut versions = self.versions(family);
        versions.retain(|_, version| version.may_be_latest(region, now));
        versions.into_keys().max_by_key(|name| numbers(name))
    }

    /// `image`, with `latest` replaced by what it means now in `region`.
    pub fn resolve(&self, image: &Image, region: &str, now: Timestamp) -> Image {
        if !image.follows_latest() {
            return image.clone();
        }
        // Only writes of the model are refused, so an instance needs some version even when none is left.
        let latest = self.latest_in(&image.family, region, now);
        let latest = latest.unwrap_or_else(|| self.last_published(&image.family).to_owned());
        Image { version: Some(latest), ..image.clone() }
    }

    /// What is wrong with a disk that is written from `image` and provisioned from the VM profile `profile`.
    pub fn defect(&self, image: &Image, profile: &Value, zone: Option<&str>) -> Option<Defect> {
        let custom_data = model::custom_data(profile);
        let in_data = |text: &str| custom_data.as_ref().is_some_and(|data| data.contains(text));
        let of_image = self
            .defective
            .iter()
            .rfind(|(name, only, _)| image.is_named(name) && covers(only.as_deref(), zone));
        let of_data = self.defective_data.iter().rfind(|(text, _)| in_data(text));
        of_image.map(|(.., defect)| *defect).or(of_data.map(|(_, defect)| *defect))
    }

    /// For how long the next disk that is written from `image` will serve, if not for ever.
    pub fn next_lifespan(&mut self, image: &Image, zone: Option<&str>) -> Option<Duration> {
        let defect = self
            .late_defects
            .iter_mut()
            .rfind(|defect| image.is_named(&defect.image) && covers(defect.zone.as_deref(), zone))?;
        defect.disks_written += 1;
        defect.disks_written.is_multiple_of(defect.every).then_some(defect.after)
    }

    pub fn mend_all(&mut self) {
        self.late_defects.clear();
        self.defective.clear();
        self.defective_data.clear();
        self.failing_extensions.clear();
    }

    pub fn breaks(&self, extension: &Value) -> bool {
        self.failing_extensions.iter().any(|text| extension.to_string().contains(text))
    }
}
