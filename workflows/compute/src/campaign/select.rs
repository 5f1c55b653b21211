//! Which version a campaign rolls, and to which sets.

use std::collections::{BTreeMap, BTreeSet};

use rollset_spec::{Image, Live, ScaleSetId, Waivers};

use super::client::ScopeRoll;
use super::state::{Campaign, CampaignMember, CampaignState, MemberState};
use crate::deployment::{DeploymentState, Following, compare_versions, highest_version};
use crate::run::{Author, Job, RunId, RunState};

/// The versions that each region is meant to get, whether or not they have reached it.
pub(crate) type VersionsByRegion = BTreeMap<String, Vec<String>>;

/// A set that follows the image, as its own checkpoint describes it.
#[derive(Clone, Debug)]
pub(crate) struct Follower {
    pub id: ScaleSetId,
    pub location: String,
    following: Following,
    has_open_run: bool,
    /// A person's halted `apply` or the like, which a campaign must not take over from.
    halted: Option<RunId>,
}

impl Follower {
    pub fn of(state: &DeploymentState, family: &Image) -> Option<Self> {
        let automation = state.set.automation.as_ref()?;
        if automation.image.as_ref()?.family().as_ref() != Some(family) {
            return None;
        }
        let halted = state.run.as_ref().filter(|run| {
            run.record.state() == RunState::Halted
                && !matches!(
                    run.request.job,
                    Job::Follow { .. } | Job::Roll { .. } | Job::Verify { .. } | Job::Repair { .. }
                )
                && run.request.author != Author::Rollset
        });
        Some(Self {
            id: state.id.clone()?,
            location: automation.location.clone(),
            following: automation.following.clone()?,
            has_open_run: state.runs().any(|run| !run.state.is_final()),
            halted: halted.map(|run| run.request.run_id.clone()),
        })
    }

    pub fn wave(&self) -> u32 {
        self.following.settings.wave
    }

    fn is_behind(&self, version: &str) -> bool {
        self.following.highest.as_deref().is_none_or(|highest| compare_versions(highest, version).is_lt())
    }

    /// Whether the version was bad on this set, or would pass the set by. A set that has gone back from a higher
    /// version would sit this one out, and the later waves would get it untried.
    fn vetoes(&self, version: &str) -> bool {
        let has_lower =
            self.following.version.as_deref().is_some_and(|has| compare_versions(has, version).is_lt());
        (has_lower && !self.is_behind(version))
            || self.following.bad_versions.iter().any(|bad| bad == version)
    }

    fn member(&self, version: &str, is_offered: bool) -> CampaignMember {
        let mut member = CampaignMember::new(self.id.clone(), self.following.settings, self.location.clone());
        let has_version = self.following.version.as_deref() == Some(version);
        // A set that is still on its way to this version stays pending, so that the later waves wait for it.
        if has_version && !self.has_open_run {
            member.set_state(MemberState::Succeeded, None);
        } else if !has_version && !self.is_behind(version) {
            member.set_state(MemberState::Skipped, "it has had this version or a higher one".to_owned());
        } else if !is_offered {
            let reason = format!("the version is excluded from {}, or not sent there", self.location);
            member.set_state(MemberState::Skipped, reason);
        } else if let Some(run) = &self.halted {
            let reason = format!("its run {run} is halted; settle that, then resume the campaign");
            member.set_state(MemberState::Failed, reason);
        }
        member
    }
}

/// The highest version that some follower lacks and that nothing rules out, and a campaign member for each follower.
pub(super) fn select_version(
    state: &CampaignState,
    followers: &[Follower],
    versions: &VersionsByRegion,
) -> Option<(String, Vec<CampaignMember>)> {
    let unfinished = state.campaign.as_ref().filter(|last| last.record.state() != RunState::Succeeded);
    let is_ruled_out = |version: &str| {
        let halted_above = |last: &Campaign| {
            last.record.state() == RunState::Halted
                && last.version().is_none_or(|its| compare_versions(version, its).is_lt())
        };
        state.given_up.contains(version)
            || unfinished.is_some_and(|last| last.version() == Some(version) || halted_above(last))
            || followers.iter().any(|follower| follower.vetoes(version))
    };
    let offered_to =
        |follower: &Follower| versions.get(&follower.location).into_iter().flatten().map(String::as_str);
    let lacking = followers.iter().flat_map(|it| offered_to(it).filter(|version| it.is_behind(version)));
    let lacking: BTreeSet<_> = lacking.collect();
    let version = highest_version(lacking.into_iter().filter(|version| !is_ruled_out(version)))?;
    let member =
        |follower: &Follower| follower.member(&version, offered_to(follower).any(|other| other == version));
    let members = followers.iter().map(member).collect();
    Some((version, members))
}

/// A live set as a member of a campaign that a person has started, or `None` if the set lacks one of the tags.
pub(super) fn select_set(
    live: &Live,
    id: ScaleSetId,
    state: Option<&DeploymentState>,
    roll: &ScopeRoll,
) -> Option<CampaignMember> {
    let has_tag = |(name, value): &(String, String)| {
        let mut own_tags = live.body()["tags"].as_object().into_iter().flatten();
        own_tags.any(|(key, has)| key.eq_ignore_ascii_case(name) && has == value)
    };
    if !roll.tags.iter().all(has_tag) {
        return None;
    }
    // Azure often lists a resource group in capitals, so the spelling that a person gave is the better one:
    // https://github.com/Azure/azure-rest-api-specs/issues/10016
    let id = state.and_then(|state| state.id.clone()).unwrap_or(id);
    let settings = state.and_then(|state| state.set.following()).map(|following| following.settings);
    let mut member = CampaignMember::new(id, settings.unwrap_or_default(), live.location().to_owned());
    (member.image, member.capacity) = (live.image(), live.capacity().unwrap_or_default());
    let definition = |image: &Image| image.family().unwrap_or_else(|| image.clone());
    let reason = match (&member.image, &roll.image, refusal_of_managed(live, &roll.waivers)) {
        (None, ..) => "it has no image".to_owned(),
        (.., Some(refusal)) => refusal,
        (Some(has), Some(image), _) if !roll.changes_image && definition(has) != definition(image) => {
            "it runs another image; `--change-image` moves it to this one".to_owned()
        }
        _ => return Some(member),
    };
    member.set_state(MemberState::Skipped, reason);
    Some(member)
}

pub(super) fn refusal_of_managed(live: &Live, waivers: &Waivers) -> Option<String> {
    let service = live.managed_by().filter(|_| !waivers.allow_managed)?;
    Some(format!("{service} manages it; `--allow-managed` takes it all the same"))
}
