//! Images: what `latest` means at present, and what is wrong with which.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
#[derive(Clone, Debug)]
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
        match lower.rfind("/versions/") {
            Some(at) => {
                Self { source, family: id[..at].to_owned(), version: pinned(&id[at + "/versions/".len()..]) }
            }
            None => Self { source, family: id.to_owned(), version: None },
        }
    }

    pub fn is_of(&self, family: &str) -> bool {
        self.family.eq_ignore_ascii_case(family)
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

#[derive(Debug, Default)]
pub(crate) struct Images {
    /// Each family's versions after the first, with `latest` last.
    published: BTreeMap<String, Vec<String>>,
    pub defective: Vec<(String, Defect)>,
    pub defective_data: Vec<(String, Defect)>,
    pub failing_extensions: Vec<String>,
}

impl Images {
    pub fn publish(&mut self, family: &str, version: String) {
        let versions = self.published.entry(family.to_lowercase()).or_default();
        versions.retain(|other| *other != version);
        versions.push(version);
    }

    /// A family's versions, as ARM lists them. One that `latest` has been moved back from is excluded from it.
    pub fn listing(&self, family: &str) -> Value {
        let published = self.published.get(family).into_iter().flatten().map(String::as_str);
        let numbers =
            |version: &str| version.split('.').map(|part| part.parse::<u64>().ok()).collect::<Vec<_>>();
        let latest = numbers(self.latest(family));
        let versions: BTreeSet<_> = published.chain([FIRST_VERSION]).collect();
        if !family.starts_with('/') {
            return versions
                .into_iter()
                .filter(|name| numbers(name) <= latest)
                .map(|name| json!({ "name": name }))
                .collect();
        }
        let entry = |name: &str| {
            let profile = json!({ "excludeFromLatest": numbers(name) > latest });
            let properties = if family.starts_with("/subscriptions/") {
                json!({ "provisioningState": "Succeeded", "publishingProfile": profile })
            } else {
                profile
            };
            json!({ "name": name, "properties": properties })
        };
        json!({ "value": versions.into_iter().map(entry).collect::<Value>() })
    }

    fn latest(&self, family: &str) -> &str {
        self.published
            .get(&family.to_lowercase())
            .and_then(|versions| versions.last())
            .map_or(FIRST_VERSION, String::as_str)
    }

    /// `image`, with `latest` replaced by what it means now.
    pub fn resolve(&self, image: &Image) -> Image {
        if !image.follows_latest() {
            return image.clone();
        }
        Image { version: Some(self.latest(&image.family).to_owned()), ..image.clone() }
    }

    pub fn defect(&self, image: &Image, custom_data: Option<&str>) -> Option<Defect> {
        let named = |name: &str| image.is_of(name) || name.eq_ignore_ascii_case(&image.to_string());
        let of_image = self.defective.iter().rfind(|(name, _)| named(name));
        let of_data =
            self.defective_data.iter().rfind(|(text, _)| custom_data.is_some_and(|d| d.contains(text)));
        of_image.or(of_data).map(|(_, defect)| *defect)
    }

    pub fn mend_all(&mut self) {
        *self = Self { published: std::mem::take(&mut self.published), ..Self::default() };
    }

    pub fn breaks(&self, extension: &Value) -> bool {
        self.failing_extensions.iter().any(|text| extension.to_string().contains(text))
    }
}
