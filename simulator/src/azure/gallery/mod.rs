//! Compute galleries: publishing and deleting versions, and refusing those that a region does not have.

mod read;
mod region;
mod version;

use serde_json::Value;

pub use self::version::Replica;
pub(crate) use self::version::Version;
use super::Azure;
use super::error::{ArmError, Checked};
use super::image::{Image, Source};
use super::intervention::{InterventionError, Outcome};
use super::world::{Event, World};
use crate::event::{EventSchema, EventSource, write_event};
use crate::time;

impl Azure {
    /// The events raised since the last call, oldest first: one resource write in the Event Grid schema
    /// for each [`PublishVersion`](crate::Intervention::PublishVersion).
    ///
    /// A [`Simulator`](crate::Simulator) takes them itself, to deliver them.
    pub fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }

    pub(super) fn publish_version(
        &mut self,
        definition: &str,
        name: &str,
        excluded: bool,
        replicas: &[Replica],
    ) -> Outcome {
        check_names(definition, name)?;
        let world = &mut self.world;
        let previous = world.images.versions(definition).remove(name);
        let version = Version::published(previous.as_ref(), excluded, replicas, world.now)
            .map_err(InterventionError::Refused)?;
        let arrivals: Vec<_> = match &version.replications {
            Some(all) => all.iter().map(|there| (Some(there.region.clone()), there.usable_at)).collect(),
            None => vec![(None, world.now)],
        };
        world.images.set_version(definition, name, Some(version));
        for (region, at) in arrivals {
            let event =
                Event::VersionArrives { family: definition.to_owned(), name: name.to_owned(), region };
            world.schedule(time::between(world.now, at), event);
        }

        let id = format!("{definition}/versions/{name}");
        let mut event = write_event(&id, EventSchema::EventGrid, EventSource::ResourceWrite, world.now);
        // On virtual time, two writes of one version can share an instant.
        event["id"] = world.random.uuid().into();
        self.events.push(event);
        self.advance(self.world.now);
        Ok(())
    }

    pub(super) fn delete_version(&mut self, definition: &str, name: &str) -> Outcome {
        check_names(definition, name)?;
        self.world.images.set_version(definition, name, None);
        Ok(())
    }

    /// Starts automatic OS upgrades in `region`, or everywhere, if the version has become `latest` there.
    pub(super) fn version_arrives(&mut self, family: &str, name: &str, region: Option<&str>) {
        let world = &mut self.world;
        for set in self.sets.values_mut() {
            let here = set.model.location();
            if set.model.upgrades_os()
                && region.is_none_or(|region| region == here)
                && world.images.latest_in(family, here, world.now).is_some_and(|latest| latest == name)
                && !set.on_old_image(world).is_empty()
            {
                set.follow_new_image(family, world);
            }
        }
    }
}

impl World {
    /// Refuses a VM profile that names a gallery image which cannot be used in `region`.
    pub(super) fn check_image(&self, profile: &Value, region: &str) -> Checked {
        let image = Image::of(profile);
        let is_usable = |version: Version| version.is_usable(region, self.now);
        let usable = match &image.version {
            _ if image.source != Source::Gallery => true,
            Some(name) => self.images.version(&image.family, name).is_some_and(is_usable),
            None => self.images.latest_in(&image.family, region, self.now).is_some(),
        };
        if usable {
            return Ok(());
        }
        let message = format!("The gallery image {image} is not available in the region {region}.");
        Err(ArmError::new(404, "GalleryImageNotFound", message).on("imageReference"))
    }
}

fn is_version_name(name: &str) -> bool {
    let is_number =
        |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()) && part.parse::<u64>().is_ok();
    name.split('.').count() == 3 && name.split('.').all(is_number)
}

fn check_names(definition: &str, version: &str) -> Outcome {
    let lower = definition.to_lowercase();
    let segments: Vec<_> = lower.split('/').collect();
    let resource = match segments.as_slice() {
        ["", "subscriptions", _, "resourcegroups", _, "providers", resource @ ..] => resource,
        _ => &[],
    };
    let problem = match resource {
        _ if !is_version_name(version) => format!("'{version}' is not major.minor.patch"),
        ["microsoft.compute", "galleries", _, "images", _] => return Ok(()),
        _ => format!("'{definition}' is not the id of a gallery's image definition"),
    };
    Err(InterventionError::Refused(problem))
}
