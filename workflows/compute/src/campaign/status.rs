//! What `status` and the API say of a campaign. The JSON forms of these types are a contract with users.

use rollset_spec::{CampaignId, Image, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::{Campaign, CampaignMember, Direction, MemberReason, MemberState};
use super::waves::MemberReport;
use crate::deployment::DeploymentState;
use crate::run::{RunId, RunState, RunStatus};

/// The status of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Campaign)]
pub struct CampaignStatus {
    /// The campaign's id: its image, or else its scope.
    pub target: CampaignId,
    /// The image version that the campaign rolls.
    pub image: Option<String>,
    /// The campaign as a whole. Its instances are those of the sets that it has started.
    pub run: RunStatus,
    /// The campaign's sets, by wave.
    pub sets: Vec<SetStatus>,
}

/// The status of one set in a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = CampaignMember)]
pub struct SetStatus {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The set's wave.
    pub wave: u32,
    /// The set's state in the campaign.
    pub state: MemberState,
    /// Why the set failed or was skipped, or what it waits for.
    pub reason: Option<String>,
    /// The last run that the campaign gave the set.
    pub run_id: Option<RunId>,
    /// In a dry run: the image that the set has now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub image: Option<String>,
}

impl Campaign {
    pub fn status(&self, id: &CampaignId) -> CampaignStatus {
        let mut run = self.record.status(&self.request);
        let mut sets = Vec::new();
        for member in &self.members {
            run.instances.total += member.counts.total;
            run.instances.updated += member.counts.updated;
            run.instances.failed += member.counts.failed;
            run.instances.skipped += member.counts.skipped;
            let (state, reason) = self.standing_of(member);
            sets.push(SetStatus {
                target: member.id.clone(),
                wave: member.settings.wave,
                state,
                reason,
                run_id: if member.runs > 0 { Some(member.run_id(&run.id, member.runs)) } else { None },
                image: member.image.as_ref().map(Image::to_string),
            });
        }
        CampaignStatus { target: id.clone(), image: self.image.as_ref().map(Image::to_string), run, sets }
    }

    /// The checkpoint holds only the states that the waves depend on. The others follow from the campaign's own.
    fn standing_of(&self, member: &CampaignMember) -> (MemberState, Option<String>) {
        let reason = member.reason.as_ref().map(MemberReason::to_string);
        let unless_given = |otherwise: &str| reason.clone().or(Some(otherwise.to_owned()));
        match (member.state, &member.reason, self.direction) {
            (MemberState::Running, Some(MemberReason::AwaitingApproval), _) => {
                (MemberState::AwaitingApproval, reason)
            }
            (MemberState::Running, Some(MemberReason::Paused), _) => (MemberState::Paused, None),
            (MemberState::Pending, _, Direction::Cancelling) => {
                (MemberState::Skipped, unless_given("the campaign was cancelled first"))
            }
            (MemberState::Pending, _, Direction::RollingBack) if member.runs == 0 => {
                (MemberState::Skipped, unless_given("the campaign was rolled back first"))
            }
            (MemberState::Pending, ..) if self.record.state() == RunState::Halted => {
                (MemberState::Blocked, unless_given("the campaign has halted"))
            }
            (state, ..) => (state, reason),
        }
    }

    /// Whether the campaign no longer asks this set how it is doing, though a person may have moved it on.
    pub fn may_be_out_of_date(&self, member: &CampaignMember) -> bool {
        let is_asking = matches!(self.record.state(), RunState::Running | RunState::AwaitingApproval);
        !is_asking && member.runs > 0 && (member.is_in_flight() || member.state == MemberState::Failed)
    }
}

impl CampaignMember {
    /// Takes the set's state from its own checkpoint, for a status. Nothing of this is stored.
    pub fn refresh(&mut self, campaign: &RunId, set: &DeploymentState) {
        let Some(run) = &set.run else { return };
        let is_ours = |run: &RunId| (1..=self.runs).any(|number| self.run_id(campaign, number) == *run);
        let is_undoing = run.restore.is_some()
            && run.halting.is_none()
            && set.set.last_change.as_ref().is_some_and(|it| is_ours(&it.by));
        let is_own_run = is_ours(&run.request.run_id);
        if is_own_run
            && !run.is_active()
            && run.record.state() != RunState::Succeeded
            && self.state == MemberState::Failed
        {
            return;
        }
        if is_undoing || is_own_run {
            self.set_state(if is_undoing { MemberState::RollingBack } else { MemberState::Running }, None);
            self.apply_report(MemberReport::Run(Box::new(run.status())), self.acked_seq);
        }
    }
}
