//! Which version to roll, and to whom.

use std::collections::BTreeMap;

use rollset_spec::{Image, Live, ScaleSetId};

use super::state::{Campaign, CampaignMember, CampaignState, MemberState};
use crate::deployment::automation::{Following, compare_versions, highest};
use crate::deployment::state::{DeploymentState, Run};
use crate::run::{Job, RunId, RunState};

/// The versions that each region is meant to get, whether or not they are there yet.
pub(crate) type Offered = BTreeMap<String, Vec<String>>;

/// A set that follows the image, as its own checkpoint has it.
#[derive(Clone, Debug)]
pub(crate) struct Follower {
    pub id: ScaleSetId,
    pub location: String,
    following: Following,
    is_busy: bool,
    /// A halted run of a person's, which a campaign must not sweep aside.
    halted: Option<RunId>,
}

impl DeploymentState {
    pub(crate) fn as_follower_of(&self, family: &Image) -> Option<Follower> {
        let automation = self.set.automation.as_ref().filter(|automation| {
            automation.image.as_ref().and_then(Image::family).as_ref() == Some(family)
        })?;
        let is_held = |run: &&Run| {
            run.record.state == RunState::Halted
                && !matches!(run.request.job, Job::Follow { .. } | Job::Roll { .. } | Job::Repair { .. })
                && !run.request.is_own()
        };
        Some(Follower {
            id: self.id.clone()?,
            location: automation.location.clone(),
            following: automation.following.clone()?,
            is_busy: self.runs().any(|run| !run.state.is_final()),
            halted: self.run.as_ref().filter(is_held).map(|run| run.request.run_id.clone()),
        })
    }
}

impl Follower {
    fn is_behind(&self, version: &str) -> bool {
        self.following.highest.as_deref().is_none_or(|highest| compare_versions(highest, version).is_lt())
    }

    /// One that has gone back from a higher version would sit this one out, and the later waves would get it
    /// untried.
    fn stands_against(&self, version: &str) -> bool {
        let has_less =
            self.following.version.as_deref().is_some_and(|has| compare_versions(has, version).is_lt());
        (has_less && !self.is_behind(version))
            || self.following.bad_versions.iter().any(|bad_versions| bad_versions == version)
    }

    fn member(&self, version: &str, is_offered: bool) -> CampaignMember {
        let mut member = CampaignMember::new(self.id.clone(), self.following.place, self.location.clone());
        let has_it = self.following.version.as_deref() == Some(version);
        match &self.halted {
            // One that is still on its way to this version must get there before the later waves follow.
            _ if has_it && !self.is_busy => member.set(MemberState::Succeeded, None),
            _ if !has_it && !self.is_behind(version) => {
                member.set(MemberState::Skipped, "it has had this version or a higher one".to_owned());
            }
            _ if !is_offered => member.set(
                MemberState::Skipped,
                format!("the version is excluded from {}, or not sent there", self.location),
            ),
            Some(run) => member.set(
                MemberState::Failed,
                format!("its run {run} is halted; settle that, then resume the campaign"),
            ),
            None => {}
        }
        member
    }
}

/// The highest version that some follower lacks and may have, and everybody's part in rolling it.
pub(crate) fn select(
    state: &CampaignState,
    followers: &[Follower],
    offered: &Offered,
) -> Option<(String, Vec<CampaignMember>)> {
    let last = state.campaign.as_ref().filter(|last| last.record.state != RunState::Succeeded);
    let is_bad = |version: &str| {
        let halted_above = |last: &Campaign| {
            last.record.state == RunState::Halted
                && last.version().is_none_or(|its| compare_versions(version, its).is_lt())
        };
        state.given_up.contains(version)
            || last.is_some_and(|last| last.version() == Some(version) || halted_above(last))
            || followers.iter().any(|follower| follower.stands_against(version))
    };
    let offered_to =
        |follower: &Follower| offered.get(&follower.location).into_iter().flatten().map(String::as_str);
    let wanted: std::collections::BTreeSet<_> = followers
        .iter()
        .flat_map(|follower| offered_to(follower).filter(|version| follower.is_behind(version)))
        .collect();
    let version = highest(wanted.into_iter().filter(|version| !is_bad(version)))?;
    let members = followers
        .iter()
        .map(|follower| follower.member(&version, offered_to(follower).any(|other| other == version)))
        .collect();
    Some((version, members))
}

/// A live set's part in a campaign that a person has started, or `None` if it lacks one of the tags.
///
/// `place` is its wave, if it follows an image. With no tags to go by, only sets of the same image are meant.
pub(crate) fn enroll(
    live: &Live,
    id: ScaleSetId,
    state: Option<&DeploymentState>,
    tags: &[(String, String)],
    image: Option<&Image>,
) -> Option<CampaignMember> {
    let own_tags = live.body()["tags"].as_object();
    let has_tag = |(name, value): &(String, String)| {
        own_tags.into_iter().flatten().any(|(key, has)| key.eq_ignore_ascii_case(name) && has == value)
    };
    if !tags.iter().all(has_tag) {
        return None;
    }
    // Azure lists a group in capitals, so the spelling that a person gave is the better one.
    let place = state.and_then(|state| Some(state.set.automation.as_ref()?.following.as_ref()?.place));
    let mut member = CampaignMember::new(
        state.and_then(|state| state.id.clone()).unwrap_or(id),
        place.unwrap_or_default(),
        live.location().to_owned(),
    );
    match (live.image(), image) {
        (None, _) => member.set(MemberState::Skipped, "it has no image".to_owned()),
        (Some(has), Some(image)) if tags.is_empty() && has.family() != image.family() => {
            member.set(
                MemberState::Skipped,
                "it runs another image; choose sets by --tag to move them to this one".to_owned(),
            );
        }
        _ => {}
    }
    Some(member)
}
