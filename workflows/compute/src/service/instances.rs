//! One set's instances, for people who are watching its run. Nothing here writes, to Azure or to the store.

use jiff::Timestamp;
use rollset_spec::{Image, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Rollset;
use crate::deployment::scale_set::roll::skip_reason;
use crate::deployment::vm_group::preview::list_group;
use crate::deployment::{DeploymentState, Need, Observations, Phase, Run, TargetRecord};
use crate::ports::{Health, Instance, InstanceAction, InstanceId, Power};
use crate::rollout::InstancePhase;
use crate::run::{Error, IssueKind, ReadRetry, RunId, SetHealth};

/// A set's instances as Azure listed them. A listing is costly, so one may serve for several [`InstanceList`]s.
#[derive(Debug)]
pub struct Listing {
    pub(super) at: Timestamp,
    /// The image in the set's model.
    pub(super) image: Option<Image>,
    pub(super) instances: Vec<Instance>,
}

/// Every instance of a set, with its state in the set's run.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Roster)]
pub struct InstanceList {
    /// The scale set.
    pub target: ScaleSetId,
    /// The run in progress, or else the last.
    pub run_id: Option<RunId>,
    /// When Azure listed the instances. Their stages come from the store, and may be newer.
    pub listed_at: Timestamp,
    /// How many served at that time.
    pub health: SetHealth,
    /// The instances, in the order of their ids.
    pub items: Vec<InstanceStatus>,
}

/// One instance in a [`InstanceList`].
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct InstanceStatus {
    /// The id by which calls name the instance.
    pub id: InstanceId,
    /// The instance's availability zone.
    pub zone: Option<String>,
    /// The health that the application last reported.
    pub health: Option<Health>,
    /// The instance's power state.
    pub power: Power,
    /// The image in the instance's own model.
    pub image: Option<String>,
    /// The version that the image resolved to.
    pub version: Option<String>,
    /// Whether Azure shows that the instance lacks the set's model.
    pub stale: bool,
    /// Whether the instance is protected from scale set actions.
    pub protected: bool,
    /// Whether a surge has added the instance, and will delete it.
    pub extra: bool,
    /// The instance's state in the run.
    pub stage: InstanceState,
    /// Why the instance failed or was skipped.
    pub reason: Option<String>,
}

/// The state of one instance in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InstanceState {
    /// The instance needs nothing from the run.
    Current,
    /// The instance lacks the change, and the run has yet to start it.
    Pending,
    /// The instance is waiting for the drain hook, or for its `before_instance` checks.
    Draining,
    /// The instance is being given the model.
    Updating,
    /// The instance is being given a new OS disk.
    Reimaging,
    /// The instance has yet to be seen healthy, or to pass its `after_instance` checks.
    Recovering,
    /// The instance has the change.
    Done,
    /// The run tried to change the instance, and that failed.
    Failed,
    /// The run leaves the instance alone.
    Skipped,
}

impl Rollset {
    /// Lists a set's instances in Azure. A set that does not exist has none.
    pub async fn listing(&self, id: &ScaleSetId) -> Result<Listing, Error> {
        self.list_with(id, ReadRetry::Never).await
    }

    pub(super) async fn list_with(&self, id: &ScaleSetId, retry: ReadRetry) -> Result<Listing, Error> {
        self.allowed().set(id)?;
        let at = self.deployments.now();
        let set = self.deployments.state(id).await?.unwrap_or_default().set;
        let list = |observed: &Observations| {
            if id.is_group() {
                return Ok((None, list_group(id, &set, observed)?));
            }
            let Some(live) = observed.set()? else { return Ok((None, Vec::new())) };
            let listing = observed.listing(live.orchestration())?;
            Ok((live.image(), [&listing.instances[..], &listing.outsiders].concat()))
        };
        let (image, mut instances) = self.deployments.resolve_reads(id, &set, None, retry, list).await?;
        instances.sort_by(|a, b| a.id.rank().cmp(&b.id.rank()));
        Ok(Listing { at, image, instances })
    }

    /// Gives each instance of `listing` its present state, without a call to Azure.
    pub async fn instance_list(&self, id: &ScaleSetId, listing: &Listing) -> Result<InstanceList, Error> {
        let DeploymentState { run, set, .. } = self.deployments.state(id).await?.unwrap_or_default();
        let status = |instance: &Instance| {
            let is_stale = instance.outsider.is_none()
                && (instance.is_stale() || instance.has_other_image_than(listing.image.as_ref()));
            let (stage, reason) = match &run {
                _ if let Some(outsider) = instance.outsider => {
                    (InstanceState::Skipped, Some(outsider.into()))
                }
                Some(run) => state_in_run(run, instance, is_stale, &set),
                None => (InstanceState::Current, None),
            };
            InstanceStatus {
                id: instance.id.clone(),
                zone: instance.zone.clone(),
                health: instance.health.as_ref().map(|reading| reading.health),
                power: instance.power,
                image: instance.image.as_ref().map(Image::to_string),
                version: instance.exact_version.clone(),
                stale: is_stale,
                protected: instance.is_protected(),
                extra: set.surge.as_ref().is_some_and(|surge| surge.is_extra(&instance.vm_id)),
                stage,
                reason: reason.map(str::to_owned),
            }
        };
        Ok(InstanceList {
            target: id.clone(),
            run_id: run.as_ref().map(|run| run.request.run_id.clone()),
            listed_at: listing.at,
            health: SetHealth::of(listing.instances.iter().filter(|it| it.outsider.is_none()), listing.at),
            items: listing.instances.iter().map(status).collect(),
        })
    }
}

/// An instance's state in a run, with the reason for a failure or a skip.
fn state_in_run<'a>(
    run: &'a Run,
    instance: &Instance,
    is_stale: bool,
    set: &TargetRecord,
) -> (InstanceState, Option<&'a str>) {
    let (phase, action) = match &run.phase {
        Phase::Rolling(roll) => (roll.progress.phase(&instance.vm_id), roll.action_on(&instance.vm_id)),
        Phase::Converging(group) => (group.progress().phase(&instance.vm_id), None),
        _ => (None, None),
    };
    let state = match (phase, action) {
        (None, _) => return infer_state(run, instance, is_stale, set),
        (Some(InstancePhase::Skipped { reason }), _) => return (InstanceState::Skipped, Some(reason)),
        (Some(InstancePhase::Failed { reason, .. }), _) => return (InstanceState::Failed, Some(reason)),
        (Some(InstancePhase::Checking { .. } | InstancePhase::Checked), _) => InstanceState::Draining,
        (
            Some(
                InstancePhase::Recovering { .. }
                | InstancePhase::Verifying { .. }
                | InstancePhase::Relapsed { .. },
            ),
            _,
        ) => InstanceState::Recovering,
        (Some(InstancePhase::Done), _) => InstanceState::Done,
        (Some(InstancePhase::Due { action: InstanceAction::Reimage, .. }), _)
        | (_, Some(InstanceAction::Reimage)) => InstanceState::Reimaging,
        (Some(InstancePhase::Due { .. } | InstancePhase::Called { .. } | InstancePhase::Working), _) => {
            InstanceState::Updating
        }
    };
    (state, None)
}

/// Before and after a rollout, and where Azure moves the instances, an instance has no phase. Its state then follows
/// from the ledger, the run's counts and the listing.
fn infer_state<'a>(
    run: &'a Run,
    instance: &Instance,
    is_stale: bool,
    set: &TargetRecord,
) -> (InstanceState, Option<&'a str>) {
    let counts = &run.record.counts;
    if let Some(issue) = counts.exceptions.iter().find(|issue| issue.instances.contains(&instance.id)) {
        let state =
            if issue.verdict == IssueKind::Failed { InstanceState::Failed } else { InstanceState::Skipped };
        return (state, Some(&issue.reason));
    }
    let times = instance.markers.provisioned_at.zip(run.record.started_at);
    let is_touched = times.is_some_and(|(worked_on, started)| worked_on.as_second() >= started.as_second());
    let has_reached_all = counts.updated + counts.failed + counts.skipped >= counts.total;
    let is_moved_by_azure =
        run.progress.moved_by_azure && matches!(run.phase, Phase::Writing(_) | Phase::AzureUpgrade(_));
    let state = match (&run.phase, set.ledger.need(instance)) {
        _ if is_moved_by_azure && instance.is_busy() => InstanceState::Updating,
        _ if is_stale && (is_moved_by_azure || matches!(run.phase, Phase::Converging(_))) => {
            InstanceState::Pending
        }
        _ if is_moved_by_azure && is_touched && instance.is_down() => InstanceState::Recovering,
        _ if is_moved_by_azure && is_touched => InstanceState::Done,
        // Nothing is checking the instance any more.
        (_, Some(Need::HealthCheck)) if !run.is_active() && !instance.is_stopped() => {
            if instance.is_down() {
                return (InstanceState::Failed, Some("it has the change, and is not healthy"));
            }
            InstanceState::Done
        }
        (_, Some(need)) => match skip_reason(instance, need, &set.ledger, &run.rollout) {
            Some(reason) => return (InstanceState::Skipped, Some(reason.text())),
            None if need == Need::HealthCheck => InstanceState::Recovering,
            None => InstanceState::Pending,
        },
        (Phase::Over, None) if counts.updated > 0 && (is_touched || has_reached_all) => InstanceState::Done,
        (_, None) => InstanceState::Current,
    };
    (state, None)
}
