//! An image's versions, wherever it is kept, and how far each has been replicated.

use jiff::Timestamp;
use rollset_compute::{ImageVersion, Replication};
use rollset_spec::{Image, ScaleSetId, one_line};
use serde_json::Value;

use super::transport::Call;
use super::{Arm, Result, failure, time};

/// Galleries have their own API versions. This is the one in the recorded traffic.
const GALLERY_API_VERSION: &str = "2024-03-03";

impl Arm {
    pub(super) async fn image_versions(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Vec<ImageVersion>> {
        let regional = location_path(id, location);
        let entries = match image {
            Image::Marketplace { publisher, offer, sku, .. } => {
                let publisher = ["publishers", publisher, "artifacttypes", "vmimage"];
                let path = [&regional[..], &publisher, &["offers", offer, "skus", sku, "versions"]].concat();
                let url = self.url_of(path, super::API_VERSION);
                // Unlike ARM's other lists, the list of marketplace versions is a bare array.
                let Value::Array(entries) = self.exchange(None, Call::get(url)).await?.body else {
                    return Err(failure::malformed("a list of image versions is not an array"));
                };
                entries
            }
            Image::Id(path) | Image::Shared(path) | Image::Community(path) => {
                let root: &[&str] = if matches!(image, Image::Id(_)) { &[] } else { &regional };
                let definition = image.family().map_or_else(|| path.clone(), |family| family.to_string());
                let path = root.iter().copied().chain(definition.split('/').skip(1)).chain(["versions"]);
                self.list(None, self.url_of(path, GALLERY_API_VERSION)).await?
            }
        };
        let offered = entries.iter().filter(|entry| is_offered(&entry["properties"], location));
        Ok(offered.filter_map(version).collect())
    }

    pub(super) async fn image_published_at(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Option<Timestamp>> {
        let regional = location_path(id, location);
        let (root, path): (&[&str], _) = match image {
            Image::Id(path) if image.version().is_some() => (&[], path),
            Image::Shared(path) | Image::Community(path) if image.version().is_some() => (&regional, path),
            _ => return Ok(None),
        };
        let url = self.url_of(root.iter().copied().chain(path.split('/').skip(1)), GALLERY_API_VERSION);
        let version = self.find(url).await?.unwrap_or_default();
        let levels = [&version["properties"]["publishingProfile"], &version["properties"]];
        Ok(levels.into_iter().find_map(|level| time(&level["publishedDate"])))
    }

    pub(super) async fn image_replication(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Replication> {
        // The marketplace and other people's galleries list a version in a region only once it is there.
        let Image::Id(path) = image else { return Ok(Replication::Complete) };
        let mut url = self.resource_url(path, &[], GALLERY_API_VERSION);
        url.query_pairs_mut().append_pair("$expand", "ReplicationStatus");
        let version = self.get(id, url).await?;
        Ok(version.map_or(
            Replication::Failed(
                "the gallery has no such version: it is mistyped, or has been deleted".to_owned(),
            ),
            |version| replication(&version["properties"], location),
        ))
    }
}

fn location_path<'a>(id: &'a ScaleSetId, location: &'a str) -> [&'a str; 6] {
    ["subscriptions", id.subscription(), "providers", "Microsoft.Compute", "locations", location]
}

fn version(entry: &Value) -> Option<ImageVersion> {
    let is_version = |name: &&str| name.len() <= 64 && name.chars().all(|c| c.is_ascii_digit() || c == '.');
    let state = entry["properties"]["provisioningState"].as_str();
    Some(ImageVersion {
        name: entry["name"].as_str().filter(is_version)?.to_owned(),
        is_built: state.is_none_or(|state| matches!(state, "Succeeded" | "Updating")),
    })
}

/// The entry for `location` in a list of regions. Galleries write either `West Europe` or `westeurope`.
fn entry_for<'a>(regions: &'a Value, key: &str, location: &str) -> Option<&'a Value> {
    let fold = |name: &str| name.replace(' ', "").to_lowercase();
    let is_location = |name: &str| fold(name) == fold(location);
    regions.as_array()?.iter().find(|region| region[key].as_str().is_some_and(is_location))
}

/// Whether the version targets `location`. Only a private gallery lists target regions; other versions pass.
fn is_meant_for(properties: &Value, location: &str) -> bool {
    let regions = &properties["publishingProfile"]["targetRegions"];
    (regions.is_null() || entry_for(regions, "name", location).is_some())
        && properties["provisioningState"] != "Deleting"
}

fn is_excluded(properties: &Value, location: &str) -> bool {
    let profile = &properties["publishingProfile"];
    let here = entry_for(&profile["targetRegions"], "name", location);
    here.into_iter().chain([profile, properties]).any(|level| level["excludeFromLatest"] == true)
}

fn is_offered(properties: &Value, location: &str) -> bool {
    is_meant_for(properties, location) && !is_excluded(properties, location)
}

/// A version can say `Succeeded` while a region still replicates, so the region's own entry decides:
/// <https://github.com/Azure/AgentBaker/pull/8373>
fn replication(properties: &Value, location: &str) -> Replication {
    let here = entry_for(&properties["replicationStatus"]["summary"], "region", location);
    let there = if is_excluded(properties, location) { Replication::Excluded } else { Replication::Complete };
    match (here.and_then(|here| here["state"].as_str()), properties["provisioningState"].as_str()) {
        _ if !is_meant_for(properties, location) => {
            Replication::Failed(format!("{location} is not among the version's target regions"))
        }
        (Some("Completed"), _) => there,
        (None, Some("Succeeded") | None) if properties["replicationStatus"]["summary"].is_null() => there,
        (Some("Failed"), _) | (None | Some("Unknown"), Some("Failed")) => {
            let details = here.and_then(|here| here["details"].as_str()).unwrap_or("Azure gave no reason");
            Replication::Failed(format!(
                "the image's replication to {location} failed: {}",
                one_line(details)
            ))
        }
        _ => Replication::InProgress,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_must_be_meant_for_the_region_and_not_excluded() {
        let version = |excluded, region: Value| json!({ "publishingProfile": { "excludeFromLatest": excluded, "targetRegions": [region] } });
        let cases = [
            (Value::Null, true),
            (version(false, json!({ "name": "West Europe" })), true),
            (version(true, json!({ "name": "West Europe", "excludeFromLatest": false })), false),
            (version(false, json!({ "name": "East US" })), false),
            (version(false, json!({ "name": "westeurope", "excludeFromLatest": true })), false),
            (json!({ "excludeFromLatest": true }), false),
        ];
        for (properties, offered) in cases {
            assert_eq!(is_offered(&properties, "westeurope"), offered, "{properties}");
        }
    }

    #[test]
    fn the_regions_own_state_decides_whatever_the_version_says() {
        let summary = json!([
            { "region": "East US", "state": "Completed" },
            { "region": "westus", "state": "Replicating" },
            { "region": "uksouth", "state": "Failed", "details": "no room" },
        ]);
        for state in ["Succeeded", "Creating", "Failed"] {
            let properties =
                json!({ "provisioningState": state, "replicationStatus": { "summary": summary } });
            assert_eq!(replication(&properties, "eastus"), Replication::Complete);
            assert_eq!(replication(&properties, "westus"), Replication::InProgress);
            assert_eq!(
                replication(&properties, "uksouth"),
                Replication::Failed("the image's replication to uksouth failed: no room".to_owned())
            );
        }
    }
}
