//! The versions that `latest` chooses among, wherever an image is kept.

use rollset_compute::ArmError;
use rollset_spec::{Image, ScaleSetId};
use serde_json::Value;

use super::transport::Call;
use super::{Arm, failure};

/// Galleries are versioned apart from the rest of Compute. This one is in the recorded traffic.
const GALLERY_API_VERSION: &str = "2024-03-03";

impl Arm {
    pub(super) async fn image_versions(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Vec<String>, ArmError> {
        let regional =
            ["subscriptions", id.subscription(), "providers", "Microsoft.Compute", "locations", location];
        let entries = match image {
            Image::Marketplace { publisher, offer, sku, .. } => {
                let path = [
                    "publishers",
                    publisher,
                    "artifacttypes",
                    "vmimage",
                    "offers",
                    offer,
                    "skus",
                    sku,
                    "versions",
                ];
                let url = self.url_of(regional.into_iter().chain(path), super::API_VERSION);
                // Alone among ARM's lists, this is a bare array.
                let Value::Array(entries) = self.exchange(None, Call::get(url)).await?.body else {
                    return Err(failure::garbled("a list of image versions is not an array"));
                };
                entries
            }
            Image::Id(path) | Image::Shared(path) | Image::Community(path) => {
                let root: &[&str] = if matches!(image, Image::Id(_)) { &[] } else { &regional };
                let definition =
                    path.split('/').skip(1).take_while(|segment| !segment.eq_ignore_ascii_case("versions"));
                let url = self
                    .url_of(root.iter().copied().chain(definition).chain(["versions"]), GALLERY_API_VERSION);
                self.list(None, url).await?
            }
        };
        let usable = entries.iter().filter(|entry| is_usable(&entry["properties"], location));
        let is_version =
            |name: &&str| name.len() <= 64 && name.chars().all(|c| c.is_ascii_digit() || c == '.');
        Ok(usable.filter_map(|entry| entry["name"].as_str().filter(is_version)).map(str::to_owned).collect())
    }
}

/// Only a gallery of one's own says this much. What is not said stands in no version's way.
fn is_usable(properties: &Value, location: &str) -> bool {
    // Galleries spell a region as `West Europe`.
    let fold = |name: &str| name.replace(' ', "").to_lowercase();
    let profile = &properties["publishingProfile"];
    let is_here = |region: &&Value| region["name"].as_str().is_some_and(|name| fold(name) == fold(location));
    let here = profile["targetRegions"].as_array().map(|regions| regions.iter().find(is_here));
    let excluded = [here.flatten().unwrap_or(&Value::Null), profile, properties]
        .iter()
        .find_map(|level| level["excludeFromLatest"].as_bool());
    let is_ready = properties["provisioningState"]
        .as_str()
        .is_none_or(|state| matches!(state, "Succeeded" | "Updating"));
    is_ready && here != Some(None) && excluded != Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_must_be_ready_here_and_not_excluded() {
        let version = |state, excluded, region: Value| json!({ "provisioningState": state, "publishingProfile": { "excludeFromLatest": excluded, "targetRegions": [region] } });
        let here = json!({ "name": "West Europe" });
        let cases = [
            (Value::Null, true),
            (version("Succeeded", false, here.clone()), true),
            (version("Creating", false, here.clone()), false),
            (version("Succeeded", true, here), false),
            (version("Succeeded", false, json!({ "name": "East US" })), false),
            (version("Succeeded", false, json!({ "name": "westeurope", "excludeFromLatest": true })), false),
            (json!({ "excludeFromLatest": true }), false),
        ];
        for (properties, usable) in cases {
            assert_eq!(is_usable(&properties, "westeurope"), usable, "{properties}");
        }
    }
}
