//! How a `campaign` request is written, and the rules that span its keys.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::str::FromStr;

use serde_json::{Value, json};

use super::automation::FOLLOW;
use super::campaign::{CampaignRequest, CampaignSpec, Selector, Wave, WaveRules};
use super::check::Check;
use super::check_keys::WAVE_CHECKS;
use super::envelope::{EMERGENCY, NOTE, REQUEST_ID, ROLLOUT, waivers};
use super::notify;
use crate::document::{Member, Shape};
use crate::field::resource_type::ALL;
use crate::field::{Blanks, Field, Format, Kind};
use crate::problem::ParseError;
use crate::read::{Draft, Naming, Reader};
use crate::target::check_campaign_name;
use crate::{CampaignId, Image, RolloutKeys, RolloutMode, ScaleSetId, Scope, json};

pub const MAX_IMAGES: usize = 50;
pub const MAX_WAVES: usize = 20;
/// The checkpoint holds the rules of the last ten campaigns, and Cosmos DB allows a document 2 MB.
pub const MAX_CAMPAIGN_BYTES: usize = 128 << 10;

pub const NAME: Field = Field::plain("name", Kind::Text(Format::Checked(check_campaign_name)))
    .doc("The campaign's name. Its id is `campaign/NAME`.");
pub const IMAGES: Field = Field::plain("images", Kind::Sequence(Format::Checked(check_image))).doc(
    "A version of each image. Each set takes the one of the definition that it runs. With no version, the highest.",
);

const WAVE_NAME: Field = Field::plain("name", Kind::Text(Format::Checked(check_campaign_name)))
    .doc("Its name.")
    .required(ALL)
    .key();
const SCOPES: Field = Field::plain("scopes", Kind::Sequence(Format::parsed_as::<Scope>()))
    .doc("The subscriptions and resource groups whose sets it takes.");
const TAGS: Field = Field::plain("tags", Kind::Section)
    .doc("Of those, only the sets with all of these tags. A list of values means any of them.")
    .blanks(Blanks::None);
const TARGETS: Field = Field::plain("targets", Kind::Sequence(Format::Checked(check_scale_set)))
    .doc("The ids of further sets, whatever their tags.");
const EXCLUDE: Field = Field::plain("exclude", Kind::Sequence(Format::Checked(check_scale_set)))
    .doc("The ids of sets that it leaves out. A later wave may take them.");
const MAX_SETS: Field = Field::plain("max_sets", Kind::Int(1, 1000))
    .doc("How many of its sets are rolled at once, within `ROLLSET_CAMPAIGN_SETS`.");
const WAVE_ROLLOUT: Field = Field::plain("rollout", Kind::Section)
    .doc("Keys that override the campaign's `rollout`, and each set's policy.");
const BAKE: Field = Field::plain("bake", Kind::Text(Format::Duration))
    .doc("How long its sets must then stay healthy. By default `0s`, or what `preset: careful` gives.");
const APPROVAL: Field =
    Field::plain("approval", Kind::Bool).doc("Hold after the bake and checks until `approve`.");

const WAVE_FIELDS: &[Field] =
    &[WAVE_NAME, SCOPES, TAGS, TARGETS, EXCLUDE, MAX_SETS, WAVE_ROLLOUT, BAKE, WAVE_CHECKS, APPROVAL];

pub const WAVES: Field = Field::plain("waves", Kind::List(WAVE_FIELDS))
    .doc(
        "The groups of sets, in order. A set is in the first that selects it; see [Campaigns](campaigns.md).",
    )
    .ordered(ALL);

fn check_image(text: &str) -> Result<(), ParseError> {
    ParseError::unless(
        text.parse::<Image>()?.family().is_some(),
        "must be from a gallery or the marketplace, since a managed image has no definition to find its sets by; \
         use `roll --scope --change-image`",
    )
}

fn check_scale_set(text: &str) -> Result<(), ParseError> {
    let is_group = text.parse::<ScaleSetId>()?.is_group();
    ParseError::unless(
        !is_group,
        "must be a scale set, since a new image replaces a group's VMs; use `apply`",
    )
}

fn parsed<T: FromStr>(keys: &Draft, field: &Field) -> Vec<T> {
    keys.texts(field).iter().filter_map(|text| text.parse().ok()).collect()
}

impl Reader<'_> {
    pub(super) fn campaign(&mut self, keys: &Draft) -> Option<CampaignRequest> {
        if let Some(place) = keys.written_at(&EMERGENCY).filter(|_| keys.has(&FOLLOW)) {
            self.problems.add(place, "would hold for every later version too; remove it, or `follow_image`");
        }
        let waves = keys.items(&WAVES);
        if let Some(extra) = waves.get(MAX_WAVES) {
            self.problems.add(&extra.place, format!("a campaign has at most {MAX_WAVES} waves; join some"));
        }
        let spec = CampaignSpec {
            images: self.images(keys),
            waves: waves.iter().take(MAX_WAVES).map(|wave| self.wave(wave)).collect(),
            rollout: Box::new(self.rollout_of_campaign(keys)),
            notify: self.receivers(keys),
            follow_image: keys.has(&FOLLOW),
            waivers: waivers(keys),
        };
        if json!(spec).to_string().len() > MAX_CAMPAIGN_BYTES {
            let limit = MAX_CAMPAIGN_BYTES >> 10;
            self.problems
                .add(&keys.place, format!("takes more than {limit} KiB; select sets by tag, and not by id"));
        }
        let text = |field| keys.text(field).map(str::to_owned);
        let id = CampaignId::named(keys.text(&NAME)?).ok()?;
        Some(CampaignRequest { id, request_id: text(&REQUEST_ID), note: text(&NOTE), spec })
    }

    fn images(&mut self, keys: &Draft) -> Vec<Image> {
        let images: Vec<Image> = parsed(keys, &IMAGES);
        let Some(place) = keys.written_at(&IMAGES) else { return images };
        let is_repeat =
            |index: &usize| images[..*index].iter().any(|it| it.family() == images[*index].family());
        if images.len() > MAX_IMAGES {
            self.problems.add(place, format!("has more than {MAX_IMAGES} images; make two campaigns"));
        } else if let Some(index) = (0..images.len()).find(is_repeat) {
            self.problems.add(&place.index(index), "is a second version of one image; keep the one to roll");
        }
        images
    }

    fn rollout_of_campaign(&mut self, keys: &Draft) -> RolloutKeys {
        let rollout = self.rollout(keys.section(&ROLLOUT), None).unwrap_or_default();
        if let Some(place) = keys.written_at(&ROLLOUT).filter(|_| rollout.mode == RolloutMode::ModelOnly) {
            self.problems.add(
                &place.child("mode"),
                "would try the images on no instance before the next wave; remove it",
            );
        }
        if let Some(place) = keys.written_at(&ROLLOUT).filter(|_| !rollout.instances.is_empty()) {
            self.problems.add(&place.child("instances"), "names the instances of one set; remove it");
        }
        rollout
    }

    fn wave(&mut self, keys: &Draft) -> Wave {
        if !keys.has(&SCOPES) && !keys.has(&TARGETS) {
            self.problems.add(&keys.place, "selects no set; give it `scopes` or `targets`");
        } else if let Some(place) = keys.written_at(&TAGS).filter(|_| !keys.has(&SCOPES)) {
            self.problems.add(place, "narrows `scopes`, and not `targets`; give `scopes`, or remove it");
        }
        let selector = Selector {
            scopes: parsed(keys, &SCOPES),
            tags: self.wanted_tags(keys),
            targets: parsed(keys, &TARGETS),
            exclude: parsed(keys, &EXCLUDE),
        };
        let max_sets = keys.value(&MAX_SETS).and_then(|most| usize::try_from(most.as_u64()?).ok());
        let rules = WaveRules {
            name: keys.text(&WAVE_NAME).unwrap_or_default().to_owned(),
            bake: keys.text(&BAKE).and_then(|bake| humantime::parse_duration(bake).ok()),
            checks: self.wave_checks(keys),
            approval: keys.is(&APPROVAL, true),
            max_sets: max_sets.and_then(NonZeroUsize::new),
            rollout: self.rollout_of_campaign(keys),
        };
        Wave { selector, rules }
    }

    /// A blank value is refused, since leaving its tag out would widen the wave.
    fn wanted_tags(&mut self, keys: &Draft) -> BTreeMap<String, Vec<String>> {
        let mut tags = BTreeMap::new();
        let Some((node, place)) = keys.section(&TAGS) else { return tags };
        let members = match &node.shape {
            Shape::Map(members) if !members.is_empty() => members,
            _ => {
                self.problems
                    .add(place, "must be a mapping of one tag or more, such as `{ env: [stage, uat] }`");
                return tags;
            }
        };
        for Member { key, position, value } in members.iter() {
            let texts =
                value.items().iter().map(|it| it.text().filter(|text| !text.is_empty()).map(str::to_owned));
            match texts.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty()) {
                Some(values) => drop(tags.insert(key.to_string(), values)),
                None => self.problems.add_for_key(
                    &place.at(*position),
                    key,
                    "must have a value, or a list of values",
                ),
            }
        }
        tags
    }

    fn wave_checks(&mut self, keys: &Draft) -> Vec<Check> {
        let (mut body, _) = keys.to_body(Naming::KEYS.kind);
        let reported = self.problems.count();
        self.complete_checks(keys, &mut body);
        let is_complete = self.problems.count() == reported;
        let mut checks = Vec::new();
        for (written, body) in
            keys.items(&WAVE_CHECKS).iter().zip(json::items_mut(&mut body, WAVE_CHECKS.path))
        {
            body["when"] = "after_stage".into();
            match serde_json::from_value::<Check>(body.take()) {
                Ok(check) if check.goes_to_instance() || check.has_series_by_instance() => self.problems.add(
                    &written.place,
                    "is about a set's instances; move it to the wave's `rollout.checks`, with a `when`",
                ),
                Ok(check) => checks.push(check),
                Err(_) if is_complete && reported == 0 => {
                    self.problems
                        .add(&written.place, "has a value that its key does not take; see docs/arguments.md");
                }
                // An invalid key has been reported already.
                Err(_) => {}
            }
        }
        checks
    }
}

/// The inverse of [`Reader::campaign`], secrets included.
pub(super) fn write(CampaignRequest { id, request_id, note, spec }: &CampaignRequest) -> Value {
    let CampaignSpec { images, waves, rollout, notify, follow_image, waivers } = spec;
    let wave = |Wave { selector, rules }: &Wave| {
        let mut keys = json!(rules);
        keys["rollout"] = rules.rollout.given().into();
        for (key, value) in json::members(&json!(selector)).filter(|(_, value)| !json::is_blank(value)) {
            keys[key] = value.clone();
        }
        keys
    };
    json!({
        "action": "campaign",
        "name": id.name(),
        "request_id": request_id,
        "note": note,
        "emergency": waivers.emergency,
        "allow_managed": waivers.allow_managed,
        "images": images.iter().map(Image::to_string).collect::<Vec<_>>(),
        "waves": waves.iter().map(wave).collect::<Vec<_>>(),
        "rollout": rollout.given(),
        "notify": notify::write(notify),
        "follow_image": follow_image.then(json::object),
    })
}
