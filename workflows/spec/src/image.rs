//! The image that instances boot from.

use std::str::FromStr;

use derive_more::Display;
use serde_json::{Value, json};

use crate::catalog::storage;
use crate::json;
use crate::problem::ParseError;

/// Twice the length of Azure's longest image id. It is bounded because it goes into checkpoints and URLs.
const MAX_LENGTH: usize = 1024;

/// An image, in any of the ways that ARM can name one. Comparisons ignore case, as Azure does.
#[derive(Clone, Debug, Eq, Display)]
pub enum Image {
    /// The ARM id of a managed image, a gallery definition or a gallery version.
    Id(String),
    /// `/sharedGalleries/…`: a gallery that another subscription or tenant shares.
    Shared(String),
    /// `/communityGalleries/…`: a public gallery.
    Community(String),
    /// An image from the marketplace.
    #[display("{publisher}:{offer}:{sku}:{version}")]
    Marketplace {
        /// Such as `Canonical`.
        publisher: String,
        /// Such as `ubuntu-24_04-lts`.
        offer: String,
        /// Such as `server`.
        sku: String,
        /// A version, or `latest`.
        version: String,
    },
}

impl Image {
    /// Reads an `imageReference`.
    pub fn from_arm(image_reference: &Value) -> Option<Self> {
        let part = |key| json::text(image_reference, key).map(str::to_owned);
        let marketplace = || {
            Some(Self::Marketplace {
                publisher: part("publisher")?,
                offer: part("offer")?,
                sku: part("sku")?,
                version: part("version")?,
            })
        };
        (part("id").map(Self::Id))
            .or_else(|| part("sharedGalleryImageId").map(Self::Shared))
            .or_else(|| part("communityGalleryImageId").map(Self::Community))
            .or_else(marketplace)
    }

    /// Normalises an image's text. A gallery definition means the same as its version `latest`.
    pub(crate) fn fold(text: &str) -> String {
        text.to_lowercase().trim_end_matches("/versions/latest").to_owned()
    }

    /// The image in a scale set's body.
    pub(crate) fn in_body(body: &Value) -> Option<Self> {
        Self::from_arm(json::get(body, storage::IMAGE.path)?)
    }

    /// The image as an `imageReference`.
    pub fn to_arm(&self) -> Value {
        match self {
            Self::Id(id) => json!({ "id": id }),
            Self::Shared(id) => json!({ "sharedGalleryImageId": id }),
            Self::Community(id) => json!({ "communityGalleryImageId": id }),
            Self::Marketplace { publisher, offer, sku, version } => {
                json!({ "offer": offer, "publisher": publisher, "sku": sku, "version": version })
            }
        }
    }

    /// Whether the image always means the same bits, unlike `latest` or a gallery definition.
    pub fn is_pinned(&self) -> bool {
        self.split().is_none() || self.version().is_some()
    }

    /// The version that the image is pinned to, if it has versions.
    pub fn version(&self) -> Option<&str> {
        let (_, version) = self.split()?;
        version.filter(|version| !version.eq_ignore_ascii_case("latest"))
    }

    /// The image without its version, which means `latest`. `None` for a managed image, which has no versions.
    pub fn family(&self) -> Option<Self> {
        let (family, _) = self.split()?;
        Some(self.with_path(family.to_owned(), "latest"))
    }

    /// The same image at another version.
    #[must_use]
    pub fn at(&self, version: &str) -> Self {
        let Some((family, _)) = self.split() else { return self.clone() };
        self.with_path(format!("{family}/versions/{version}"), version)
    }

    /// Splits the image into its gallery definition's path and its version. `None` for a managed image.
    fn split(&self) -> Option<(&str, Option<&str>)> {
        let id = match self {
            Self::Marketplace { version, .. } => return Some(("", Some(version))),
            Self::Id(id) | Self::Shared(id) | Self::Community(id) => id,
        };
        match id.to_ascii_lowercase().rsplit('/').collect::<Vec<_>>()[..] {
            [version, "versions", _, "images", ..] => {
                let start = id.len() - version.len();
                Some((&id[..start - "/versions/".len()], Some(&id[start..])))
            }
            [_, "images", _, kind, ..] if kind.ends_with("galleries") => Some((id, None)),
            _ => None,
        }
    }

    fn with_path(&self, path: String, version: &str) -> Self {
        match self.clone() {
            Self::Id(_) => Self::Id(path),
            Self::Shared(_) => Self::Shared(path),
            Self::Community(_) => Self::Community(path),
            Self::Marketplace { publisher, offer, sku, .. } => {
                Self::Marketplace { publisher, offer, sku, version: version.to_owned() }
            }
        }
    }

    /// Whether the image is from the marketplace. Azure cannot move a set between that and any other source.
    pub fn is_marketplace(&self) -> bool {
        matches!(self, Self::Marketplace { .. })
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        Self::fold(&self.to_string()) == Self::fold(&other.to_string())
    }
}

impl FromStr for Image {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const SHAPE: ParseError = ParseError(
            "an image is the id of a managed image or of a gallery image (/subscriptions/…, \
             /sharedGalleries/… or /communityGalleries/…), or publisher:offer:sku:version; `roll --image` also takes a version, such as 1.5.0",
        );
        ParseError::unless(text.len() <= MAX_LENGTH, "an image's id is at most 1024 characters")?;
        let is_name = |part: &&str| {
            part.chars().any(|c| c != '.') && part.chars().all(|c| c.is_alphanumeric() || "_-.()".contains(c))
        };
        let Some(path) = text.strip_prefix('/') else {
            let parts: Vec<&str> = text.split(':').collect();
            let [publisher, offer, sku, version] = parts[..] else { return Err(SHAPE) };
            let [publisher, offer, sku, version] = [publisher, offer, sku, version].map(str::to_owned);
            let image = Self::Marketplace { publisher, offer, sku, version };
            return parts.iter().all(is_name).then_some(image).ok_or(SHAPE);
        };
        let path = path.to_ascii_lowercase();
        let segments: Vec<&str> = path.split('/').collect();
        let in_gallery = |rest: &[&str]| matches!(rest, [_, "images", _] | [_, "images", _, "versions", _]);
        match &segments[..] {
            _ if !segments.iter().all(is_name) => Err(SHAPE),
            ["sharedgalleries", rest @ ..] if in_gallery(rest) => Ok(Self::Shared(text.to_owned())),
            ["communitygalleries", rest @ ..] if in_gallery(rest) => Ok(Self::Community(text.to_owned())),
            ["subscriptions", _, "resourcegroups", _, "providers", "microsoft.compute", kind, rest @ ..]
                if (*kind == "images" && rest.len() == 1) || (*kind == "galleries" && in_gallery(rest)) =>
            {
                Ok(Self::Id(text.to_owned()))
            }
            _ => Err(SHAPE),
        }
    }
}

/// An image is stored as its `imageReference`, so that any image that Azure returned can be read back.
impl serde::Serialize for Image {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_arm().serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for Image {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_arm(&Value::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("not an image reference"))
    }
}
