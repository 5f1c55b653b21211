//! One set's instances, for people who are watching its run. Nothing here writes, to Azure or to the store.

use jiff::Timestamp;
use rollset_spec::{Image, ScaleSetId};
use serde::Serialize;

use crate::decide::{Phase, excuse, list_group};
use crate::ledger::Need;
use crate::state::{Known, Run};
use crate::view::View;
use crate::{DeploymentState, Error, Health, Instance, InstanceId, IssueKind, Power, Rollset, RunId};

/// A set's instances as Azure listed them. It is the costly half of a [`InstanceList`], and may be used again.
#[derive(Debug)]
pub struct Listing {
    at: Timestamp,
    image: Option<Image>,
    instances: Vec<Instance>,
}

/// Every instance of a set, and where each stands in its run.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Roster)]
pub struct InstanceList {
    /// The scale set.
    pub target: ScaleSetId,
    /// The run in progress, or else the last.
    pub run_id: Option<RunId>,
    /// When Azure was asked. The stages are as the store has them now.
    pub listed_at: Timestamp,
    /// In the order of their ids.
    pub items: Vec<InstanceStatus>,
}

/// One instance in a [`InstanceList`].
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct InstanceStatus {
    /// Its name in calls.
    pub id: InstanceId,
    /// Its availability zone.
    pub zone: Option<String>,
    /// What the application last said of itself.
    pub health: Option<Health>,
    /// Whether it is on.
    pub power: Power,
    /// The image in its own model.
    pub image: Option<String>,
    /// The version that this resolved to.
    pub version: Option<String>,
    /// Whether Azure shows that it lacks the set's model.
    pub stale: bool,
    /// Whether it is protected from scale set actions.
    pub protected: bool,
    /// Where it stands in the run.
    pub stage: InstanceState,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
}

/// Where one instance stands in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    /// The run has nothing to do with it.
    Current,
    /// It lacks the change, and its turn has not come.
    Pending,
    /// The hook is emptying it.
    Draining,
    /// It is being given the model.
    Updating,
    /// It is being given a new OS disk.
    Reimaging,
    /// It has yet to be seen healthy.
    Recovering,
    /// It has the change.
    Done,
    /// The run tried.
    Failed,
    /// The run leaves it alone.
    Skipped,
}

impl Rollset {
    /// Lists a set's instances in Azure. A set that does not exist has none.
    pub async fn listing(&self, id: &ScaleSetId) -> Result<Listing, Error> {
        self.allowed().set(id)?;
        let at = self.sets.clock.now();
        let set = self.sets.state(id).await?.unwrap_or_default().set;
        let list = |view: &View| {
            if id.is_group() {
                return Ok((None, list_group(id, &set, view)?));
            }
            let Some(live) = view.set()? else { return Ok((None, Vec::new())) };
            Ok((live.image(), view.instances(live.orchestration())?.to_vec()))
        };
        let (image, mut instances) = self.consult(id, &set, None, list).await?;
        instances.sort_by(|a, b| a.id.rank().cmp(&b.id.rank()));
        Ok(Listing { at, image, instances })
    }

    /// Says where each instance of `listing` stands now. It makes no call to Azure.
    pub async fn instance_list(&self, id: &ScaleSetId, listing: &Listing) -> Result<InstanceList, Error> {
        let DeploymentState { run, set, .. } = self.sets.state(id).await?.unwrap_or_default();
        let seat = |instance: &Instance| {
            let is_behind = instance.is_stale() || instance.has_other_image_than(listing.image.as_ref());
            let (stage, reason) = run
                .as_ref()
                .map_or((InstanceState::Current, None), |run| run.stage_of(instance, is_behind, &set));
            InstanceStatus {
                id: instance.id.clone(),
                zone: instance.zone.clone(),
                health: instance.health.as_ref().map(|reading| reading.health),
                power: instance.power,
                image: instance.image.as_ref().map(Image::to_string),
                version: instance.exact_version.clone(),
                stale: is_behind,
                protected: instance.protected,
                stage,
                reason: reason.map(str::to_owned),
            }
        };
        Ok(InstanceList {
            target: id.clone(),
            run_id: run.as_ref().map(|run| run.ticket.run_id.clone()),
            listed_at: listing.at,
            items: listing.instances.iter().map(seat).collect(),
        })
    }
}

impl Run {
    /// A roll knows each instance's turn. Before and after one, and where Azure moves the instances, the ledger,
    /// the tally and the listing must tell.
    fn stage_of(&self, instance: &Instance, is_stale: bool, set: &Known) -> (InstanceState, Option<&str>) {
        let roll = match &self.phase {
            Phase::Rolling(roll) => Some(&**roll),
            Phase::Converging(group) => Some(group.roll()),
            _ => None,
        };
        if let Some(stage) = roll.and_then(|roll| roll.stage_of(&instance.vm_id)) {
            return stage;
        }
        let tally = &self.report.tally;
        if let Some(named) =
            tally.exceptions.iter().find(|exception| exception.instances.contains(&instance.id))
        {
            let stage = if named.verdict == IssueKind::Failed {
                InstanceState::Failed
            } else {
                InstanceState::Skipped
            };
            return (stage, Some(&named.reason));
        }
        let need = set.ledger.need(instance);
        let worked_on = instance.markers.provisioned_at.zip(self.report.started_at);
        let is_touched = worked_on.is_some_and(|(at, since)| at.as_second() >= since.as_second());
        let stage = match (&self.phase, need) {
            (Phase::Following(_), _) if instance.is_busy() => InstanceState::Updating,
            (Phase::Following(_) | Phase::Converging(_), _) if is_stale => InstanceState::Pending,
            (Phase::Following(_), _) if is_touched && instance.is_down() => InstanceState::Recovering,
            (Phase::Following(_), _) if is_touched => InstanceState::Done,
            (_, Some(need)) => match excuse(instance, need, &set.ledger, &self.rollout) {
                Some(reason) => return (InstanceState::Skipped, Some(reason)),
                None if need == Need::Proof => InstanceState::Recovering,
                None => InstanceState::Pending,
            },
            (Phase::Over, None) if tally.updated > 0 && is_touched => InstanceState::Done,
            (Phase::Over, None)
                if tally.updated > 0 && tally.updated + tally.failed + tally.skipped >= tally.total =>
            {
                InstanceState::Done
            }
            (_, None) => InstanceState::Current,
        };
        (stage, None)
    }
}
