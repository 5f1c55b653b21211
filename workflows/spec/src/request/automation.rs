//! The `drift` and `follow_image` keys: what rollset does for a set between requests.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind, Literal, Via};
use crate::read::{Draft, Reader};
use crate::{Image, Live};

pub const DRIFT: Field = Field::plain("drift", Kind::Choice(&["report", "repair", "off"])).doc(
    "What the scheduled check does about drift. With `apply`, by default `report`; otherwise as it was.",
);
pub const FOLLOW: Field = Field::new("follow_image.on", Kind::Bool)
    .doc("Roll out each new version of the set's image. In a campaign it is `{}`, and each new version takes the waves.")
    .named_via(ALL, "follow_image", Via::Presence(Literal::Flag(true)));
pub const WAVE: Field = Field::plain("follow_image.wave", Kind::Int(0, 1000))
    .doc("Lower waves get a version first. By default 0.");
pub const WAVE_SOAK: Field = Field::plain("follow_image.wave_soak", Kind::Text(Format::Duration))
    .doc("How long after this set's wave the next one starts. By default `0s`.");

/// A request's settings for drift checks and for following an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Automation {
    /// What to do about drift, if the request says.
    pub drift: Option<DriftPolicy>,
    /// The set's wave in its image's campaigns, if the set is to follow the image.
    pub follow_image: Option<FollowImage>,
}

/// What the scheduled check does about drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DriftPolicy {
    /// Report the differences.
    #[default]
    Report,
    /// Report the differences, and start a run that repairs them.
    Repair,
    /// Skip the check.
    Off,
}

/// A set's wave in the campaigns of its image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowImage {
    /// Lower waves go first.
    pub wave: u32,
    /// How long after this wave the next one starts.
    #[serde(with = "humantime_serde")]
    pub wave_soak: Duration,
}

impl FollowImage {
    /// Why `set` cannot follow `image`, if it cannot. Automatic OS upgrade takes only the version `latest`:
    /// <https://github.com/hashicorp/terraform-provider-azurerm/issues/8301>
    pub fn refusal(set: &Live, image: Option<&Image>) -> Option<&'static str> {
        if set.automatic_os_upgrade() {
            Some(
                "pins each version in the model, which automatic OS upgrade does not allow; use one of the two",
            )
        } else if image.and_then(Image::family).is_none() {
            Some("needs an image that has versions: one from a gallery or the marketplace")
        } else {
            None
        }
    }
}

impl Reader<'_> {
    /// Reads the automation keys, and checks them against `set`, the spec's body, if the request has one.
    pub(super) fn automation(&mut self, keys: &Draft, set: Option<&Live>) -> Automation {
        let refusal = set.and_then(|set| FollowImage::refusal(set, set.image().as_ref()));
        if let Some((place, rule)) = keys.written_at(&FOLLOW).zip(refusal) {
            self.problems.add(place, rule);
        }
        let wave = keys.value(&WAVE).and_then(|wave| wave.as_u64()?.try_into().ok()).unwrap_or(0);
        let wave_soak = keys.text(&WAVE_SOAK).and_then(|soak| humantime::parse_duration(soak).ok());
        let following = FollowImage { wave, wave_soak: wave_soak.unwrap_or_default() };
        let drift = keys.value(&DRIFT).and_then(|drift| DriftPolicy::deserialize(drift).ok());
        Automation { drift, follow_image: keys.has(&FOLLOW).then_some(following) }
    }
}
