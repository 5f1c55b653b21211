//! What `status` and the API say of a campaign. The JSON forms of these types are a contract with users.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{CampaignId, Image, ScaleSetId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::batches::BatchKind;
use super::gates::{Gate, NamedWave};
use super::state::{Campaign, CampaignMember, Direction, MemberCounts, MemberReason, MemberState};
use super::waves::MemberReport;
use crate::deployment::DeploymentState;
use crate::run::{ActionKind, CheckStatus, InstanceCounts, Retreat, RunId, RunState, RunStatus, StageState};

/// The status of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Campaign)]
pub struct CampaignStatus {
    /// The campaign's id: `campaign/NAME`, its image, or else its scope.
    pub target: CampaignId,
    /// The image version that the campaign rolls.
    pub image: Option<String>,
    /// For a campaign from a file: the versions that it rolls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// Whether each new version of those images starts it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follow_image: bool,
    /// The waves, in order, if they have names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// The campaign as a whole. Its instances are those of the sets that it has started.
    pub run: RunStatus,
    /// The campaign's sets, by wave.
    pub sets: Vec<SetStatus>,
    /// The controls that would have an effect now.
    #[serde(default)]
    pub controls: Vec<ActionKind>,
}

/// The status of one named wave.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = CampaignWave)]
pub struct WaveStatus {
    /// Its number, counted from 0, which its sets have as their `wave`.
    pub wave: u32,
    /// Its name.
    pub name: String,
    /// How far it has got.
    pub state: StageState,
    /// How long its sets must stay healthy, such as `4h`.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub bake: Duration,
    /// When the bake ends, while the wave is baking.
    #[schema(nullable = false)]
    pub bake_ends_at: Option<Timestamp>,
    /// The checks that are asked through the bake.
    pub checks: Vec<CheckStatus>,
    /// Whether the campaign then waits for approval.
    pub approval: bool,
    /// How many of its sets are rolled at once, if the file says.
    #[schema(nullable = false)]
    pub max_sets: Option<usize>,
    /// In a plan: about how long it would take, with its bake.
    #[serde(default, with = "humantime_serde")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub likely_time: Option<Duration>,
}

/// As much of a campaign's status as costs the same for any number of sets.
#[derive(Clone, Debug)]
pub struct CampaignProgress {
    /// The campaign as a whole.
    pub run: RunStatus,
    /// How many of its sets have succeeded, rolled back or been skipped.
    pub done: usize,
    /// How many sets it has.
    pub total: usize,
}

impl From<CampaignStatus> for CampaignProgress {
    fn from(CampaignStatus { run, sets, .. }: CampaignStatus) -> Self {
        Self { run, done: sets.iter().filter(|set| set.state.is_done()).count(), total: sets.len() }
    }
}

impl MemberState {
    fn is_done(self) -> bool {
        matches!(self, Self::Succeeded | Self::RolledBack | Self::Skipped)
    }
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
    /// For a campaign from a file: the image that the set's model had when the campaign began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub from: Option<String>,
    /// For such a campaign: the image that the set takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub to: Option<String>,
}

impl Campaign {
    /// The campaign must have no batches.
    pub fn status(&self, id: &CampaignId) -> CampaignStatus {
        let set = |member: &CampaignMember| {
            let (state, reason) = self.standing_of(member);
            let to = member.to.and_then(|place| self.images.get(place));
            SetStatus {
                target: member.id.clone(),
                wave: member.settings.wave,
                state,
                reason,
                run_id: (member.runs > 0).then(|| member.run_id(&self.request.run_id, member.runs)),
                image: member.image.as_ref().map(Image::to_string),
                from: to.zip(member.from.as_ref()).map(|(image, version)| image.at(version).to_string()),
                to: to.map(Image::to_string),
            }
        };
        CampaignStatus {
            target: id.clone(),
            image: self.image.as_ref().map(Image::to_string),
            images: self.images.iter().map(Image::to_string).collect(),
            follow_image: false,
            waves: (0..).zip(&self.waves).map(|(number, wave)| self.wave_status(number, wave)).collect(),
            run: self.run_status(),
            sets: self.members.iter().map(set).collect(),
            controls: self.controls(),
        }
    }

    pub fn progress(&self) -> CampaignProgress {
        let batched =
            self.batches.iter().filter(|batch| batch.kind != BatchKind::Pending).map(|batch| batch.size);
        let done =
            self.members.iter().filter(|member| member.state.is_done()).count() + batched.sum::<usize>();
        CampaignProgress { run: self.run_status(), done, total: self.size() }
    }

    /// What a receiver is told.
    pub(super) fn notification(&self, id: &CampaignId) -> Value {
        let images: Vec<_> = self.images.iter().map(Image::to_string).collect();
        let wave = self.current_wave().map(|(_, wave)| &wave.rules.name);
        json!({ "target": id, "images": images, "wave": wave, "run": self.run_status() })
    }

    fn run_status(&self) -> RunStatus {
        let counts =
            self.members.iter().map(|member| member.counts).chain(self.batches.iter().map(|it| it.counts));
        let MemberCounts { total, updated, failed, skipped } = counts.sum();
        // Until a set is back, its count is of the instances that have the change.
        let pending = if self.direction == Direction::RollingBack && self.is_active() {
            let members = self.members.iter().filter(|it| it.state != MemberState::RolledBack);
            let batches = self.batches.iter().filter(|it| it.kind == BatchKind::Rolled);
            members.map(|it| it.counts.updated).chain(batches.map(|it| it.counts.updated)).sum()
        } else {
            0
        };
        RunStatus {
            direction: match self.direction {
                Direction::Cancelling if self.is_active() => Some(Retreat::Cancelling),
                Direction::RollingBack => Some(Retreat::RollingBack),
                _ => None,
            },
            instances: InstanceCounts {
                total,
                updated: updated - pending,
                pending,
                failed,
                skipped,
                ..InstanceCounts::default()
            },
            checks: self.current_wave().map(|(_, wave)| wave.checks.clone()).unwrap_or_default(),
            ..self.record.status(&self.request)
        }
    }

    fn wave_status(&self, number: u32, wave: &NamedWave) -> WaveStatus {
        let is_current = self.current_wave().is_some_and(|(current, _)| current == number);
        let has_failed =
            self.members.iter().any(|it| it.settings.wave == number && it.state == MemberState::Failed);
        let is_going_on =
            self.is_active() && matches!(self.direction, Direction::Forward | Direction::Paused);
        let state = match wave.gate {
            Gate::Passed if !has_failed && self.direction != Direction::RollingBack => StageState::Passed,
            Gate::Closed if !is_current && !has_failed => StageState::Pending,
            _ if !is_going_on => StageState::Stopped,
            Gate::Closed | Gate::Passed => StageState::Rolling,
            Gate::Baking { .. } | Gate::Approved { .. } => StageState::Baking,
            Gate::AwaitingApproval { .. } => StageState::AwaitingApproval,
        };
        WaveStatus {
            wave: number,
            name: wave.rules.name.clone(),
            state,
            bake: wave.bake(),
            bake_ends_at: match wave.gate {
                Gate::Baking { since } if is_going_on => Some(after(since, wave.bake())),
                _ => None,
            },
            checks: wave.checks.clone(),
            approval: wave.rules.approval,
            max_sets: wave.rules.max_sets.map(usize::from),
            likely_time: None,
        }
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
