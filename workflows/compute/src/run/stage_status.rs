//! What a plan, `status` and the API say of a run's stages. The JSON forms are a contract with users.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{CountOrPercent, SizedStage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One stage of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = RolloutStage)]
pub struct StageStatus {
    /// How many instances have the change when the stage ends, counted from the start.
    pub instances: usize,
    /// How long they must then stay healthy, such as `15m`.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String)]
    pub bake: Duration,
    /// Whether the run then waits for approval.
    pub approval: bool,
    /// How far the stage has got.
    pub state: StageState,
    /// When the bake ends, while the stage is baking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub bake_ends_at: Option<Timestamp>,
}

/// How far a stage has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum StageState {
    /// An earlier stage has yet to pass.
    Pending,
    /// Its instances are being changed.
    Rolling,
    /// Its instances are healthy, and are being watched.
    Baking,
    /// It waits for `approve`.
    AwaitingApproval,
    /// It is over.
    Passed,
    /// The run halted, was cancelled or began to roll back in this stage.
    Stopped,
}

impl StageStatus {
    /// The stages on a set of `total`, each with its place in `stages`, and then the last if that is only implied.
    ///
    /// One that adds no instance and waits for nothing is left out.
    pub(crate) fn pending(
        stages: &[SizedStage],
        total: usize,
        max_surge: CountOrPercent,
    ) -> impl Iterator<Item = (usize, Self)> {
        let rest = SizedStage { limit: None, bake: Duration::ZERO, approval: false };
        let mut reached = 0;
        stages.iter().copied().chain([rest]).enumerate().filter_map(move |(place, stage)| {
            let SizedStage { limit, bake, approval } = stage;
            // A surge's extra instances all come at once.
            let instances = limit.unwrap_or(total).max(max_surge.rounded_up(total)).min(total).max(reached);
            let adds_instances = std::mem::replace(&mut reached, instances) < instances;
            let status = Self { instances, bake, approval, state: StageState::Pending, bake_ends_at: None };
            (adds_instances || approval || !bake.is_zero()).then_some((place, status))
        })
    }

    pub(crate) fn stop(&mut self) {
        if !matches!(self.state, StageState::Pending | StageState::Passed) {
            (self.state, self.bake_ends_at) = (StageState::Stopped, None);
        }
    }
}

/// The stage's rules, without its state.
impl fmt::Display for StageStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.instances {
            1 => write!(f, "1 instance")?,
            count => write!(f, "{count} instances in all")?,
        }
        if !self.bake.is_zero() {
            write!(f, ", a bake of {}", humantime::format_duration(self.bake))?;
        }
        if self.approval {
            write!(f, ", then approval")?;
        }
        Ok(())
    }
}
