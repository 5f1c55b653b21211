//! What a campaign's file would do, as `plan` shows it. The JSON forms are a contract with users.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rollset_spec::{CampaignId, Image, PlanKind, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::file::Draft;
use super::state::MemberState;
use super::status::{SetStatus, WaveStatus};
use crate::deployment::{DryRun, InstanceImpact};
use crate::run::StageState;

/// What a campaign would do if it were sent now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CampaignPlan {
    /// `campaign/NAME`.
    pub target: CampaignId,
    /// The versions that would be rolled.
    pub images: Vec<String>,
    /// The waves, in order.
    pub waves: Vec<WaveStatus>,
    /// The campaign's sets, by wave.
    pub sets: Vec<SetPlan>,
    /// The other sets in the waves' scopes.
    pub left_out: Vec<LeftOut>,
    /// What a person should know.
    pub notes: Vec<String>,
    /// Why the campaign would not start.
    pub refusals: Vec<String>,
    /// About how long it would take, such as `7h 35m`, without the waits for approvals, windows and replication.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub likely_time: Duration,
}

/// What a campaign would do to one set.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SetPlan {
    /// The set, with its wave, and its image before and after.
    #[serde(flatten)]
    #[schema(inline)]
    pub set: SetStatus,
    /// Whether its model or any of its instances would change.
    pub has_work: bool,
    /// What would become of its instances.
    pub instances: InstanceImpact,
    /// The notes of its own plan.
    pub notes: Vec<String>,
    /// Why its run would be refused, which would halt the campaign there.
    pub refusals: Vec<String>,
    /// About how long its run would take.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub likely_time: Duration,
}

/// A set in a wave's scope that the campaign does not take.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LeftOut {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The image that it has.
    pub image: Option<String>,
    /// Whether that is a version of one of the campaign's images, so that the set stays behind.
    pub runs_an_image: bool,
    /// Why it is not taken.
    pub reason: String,
}

impl CampaignPlan {
    /// Whether any set would change.
    pub fn has_work(&self) -> bool {
        self.sets.iter().any(|set| set.has_work)
    }

    /// Whether the campaign, or the run of any of its sets, would be refused.
    pub fn is_refused(&self) -> bool {
        !self.refusals.is_empty() || self.sets.iter().any(|set| !set.refusals.is_empty())
    }
}

impl SetPlan {
    fn new(set: SetStatus, dry_run: Option<DryRun>) -> Self {
        let has_work = dry_run.as_ref().is_some_and(|it| it.has_work() && !it.is_refused());
        let (instances, likely_time) = (InstanceImpact::default(), Duration::ZERO);
        let plan = Self { set, has_work, instances, notes: Vec::new(), refusals: Vec::new(), likely_time };
        match dry_run {
            Some(DryRun::Change(change)) => Self {
                instances: change.instances,
                notes: if change.plan.kind == PlanKind::Unchanged && !has_work {
                    Vec::new()
                } else {
                    change.plan.notes
                },
                refusals: change.plan.refusals,
                likely_time: change.likely_time.unwrap_or_default(),
                ..plan
            },
            Some(DryRun::Other(other)) => Self { refusals: other.refusal.into_iter().collect(), ..plan },
            None => plan,
        }
    }
}

impl Draft {
    /// `dry_runs` has one for each set, unless the set is skipped.
    pub fn into_plan(
        self,
        id: &CampaignId,
        dry_runs: Vec<Option<DryRun>>,
        sets_in_flight: usize,
    ) -> CampaignPlan {
        let Self { campaign, left_out, notes, mut refusals, obstacle } = self;
        let status = campaign.status(id);
        let sets: Vec<_> =
            status.sets.into_iter().zip(dry_runs).map(|(set, it)| SetPlan::new(set, it)).collect();
        let mut waves = status.waves;
        for wave in &mut waves {
            let own =
                sets.iter().filter(|it| it.set.wave == wave.wave && it.set.state == MemberState::Pending);
            let rolling =
                makespan(own.map(|set| set.likely_time), campaign.most_at_once(wave.wave, sets_in_flight));
            wave.state = StageState::Pending;
            wave.likely_time = Some(rolling.saturating_add(wave.bake));
        }
        refusals.extend(obstacle);
        CampaignPlan {
            target: id.clone(),
            images: campaign.images.iter().map(Image::to_string).collect(),
            likely_time: waves
                .iter()
                .filter_map(|wave| wave.likely_time)
                .fold(Duration::ZERO, Duration::saturating_add),
            waves,
            sets,
            left_out,
            notes,
            refusals,
        }
    }
}

/// How long runs of these lengths take, if each starts as soon as there is room.
fn makespan(times: impl Iterator<Item = Duration>, at_once: usize) -> Duration {
    let mut ends = BinaryHeap::new();
    for time in times {
        let start = if ends.len() < at_once { None } else { ends.pop() };
        ends.push(Reverse(
            start.map_or(time, |Reverse(start): Reverse<Duration>| start.saturating_add(time)),
        ));
    }
    ends.into_iter().map(|Reverse(end)| end).max().unwrap_or_default()
}
