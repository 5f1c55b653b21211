//! Answers each [`Read`], from Azure, the store or a hook.

use std::ops::RangeInclusive;

use futures::future::join_all;
use rollset_engine::{EngineError, StoreError, Target};
use rollset_spec::ScaleSetId;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::DeploymentWorkflow;
use crate::deployment::observations::{Observations, Read, Scoped};
use crate::ports::{
    ArmError, ErrorClass, Instance, OperationStatus, Provisioning, Replication, Upgrade, UpgradeState,
};
use crate::run::{Delivered, index, items, target_of};

impl DeploymentWorkflow {
    /// Reads one thing into the view.
    pub(crate) async fn look(
        &self,
        scoped: Scoped<Read>,
        observed: &mut Observations,
    ) -> Result<(), ArmError> {
        let id = &scoped.id;
        // The listener is the operator's own, and must hear of a run that the lists have stopped.
        if !matches!(scoped.what, Read::Notify { .. }) {
            self.allowed.set(id)?;
        }
        match &scoped.what {
            Read::Owner => observed.owner = Some(self.owner().await?),
            Read::Models(of) => observed.models = Some(self.models(id, of).await?),
            Read::Set => observed.set = Some(self.azure.scale_set(id).await?),
            Read::Instances(kind) => {
                let mut instances = self.azure.instances(id, *kind).await?;
                self.scrub(&scoped, failures(&mut instances)).await;
                (observed.instances, observed.digested) = (Some(instances), false);
                observed.vetted.clear();
            }
            Read::Protection(vms) => {
                for instance in
                    observed.instances.iter_mut().flatten().filter(|instance| vms.contains(&instance.vm_id))
                {
                    instance.protected = self.azure.is_protected(id, &instance.id).await?;
                }
                observed.vetted.extend(vms.iter().cloned());
            }
            Read::Group(expected) => {
                let mut snapshot = self.azure.group(id, expected).await?;
                self.scrub(&scoped, failures(snapshot.machines.values_mut())).await;
                (observed.group, observed.group_plan, observed.digested) = (Some(snapshot), None, false);
            }
            Read::StoredModels(runs) => {
                observed.stored_models = Some((runs.clone(), self.stored_models(id, runs).await?))
            }
            Read::Replication { image, location } => {
                observed.replication = Some(match self.azure.replication(id, image, location).await {
                    // Using an image takes no right to ask after it.
                    Err(error) if error.class == ErrorClass::Permanent => Replication::Complete,
                    other => other?,
                });
            }
            Read::Upgrade => {
                let mut upgrade = self.azure.upgrade(id).await?;
                if let Some(Upgrade { state: UpgradeState::Stopped(error), .. }) = &mut upgrade {
                    self.scrub(&scoped, vec![&mut error.message]).await;
                }
                observed.upgrade = Some(upgrade);
            }
            Read::Operation(operation) => {
                let mut answer = self.azure.poll(operation).await;
                if let Ok(OperationStatus::Failed(error)) = &mut answer {
                    self.scrub(&scoped, vec![&mut error.message]).await;
                }
                observed.poll = Some((operation.clone(), answer));
            }
            Read::Stored(run) => {
                observed
                    .stored
                    .insert(run.clone(), self.record(&target_of(id), &items::model_id(run)).await?);
            }
            Read::Versions { image, location } => {
                observed.versions = Some(match self.azure.versions(id, image, location).await {
                    // A role on the set does not reach its gallery, and a roll can do without.
                    Err(error) if error.class == ErrorClass::Permanent => Vec::new(),
                    other => other?
                        .into_iter()
                        .filter(|version| version.is_built)
                        .map(|version| version.name)
                        .collect(),
                });
            }
            Read::AddToIndex(follows) => {
                index::add_to_index(&*self.store, id, follows.as_ref()).await?;
                observed.is_indexed = true;
            }
            Read::Drain { url, run, instances } => {
                self.allowed.hook(url)?;
                let ask = async |instance: Instance| {
                    let about = json!({ "id": instance.id, "vm_id": instance.vm_id, "zone": instance.zone });
                    let body = json!({ "target": id, "run_id": run, "instance": about });
                    (instance.vm_id, self.webhooks.drain(url, &body).await)
                };
                observed.drains.extend(join_all(instances.iter().cloned().map(ask)).await);
            }
            Read::Notify { rows, stored } => {
                observed.delivered = Some(self.notify(id, rows.clone(), *stored).await);
            }
        }
        Ok(())
    }

    /// Sends the notices among `rows`, in order, up to the first that is not taken.
    async fn notify(&self, id: &ScaleSetId, rows: RangeInclusive<u64>, stored: u64) -> Delivered {
        let mut through = rows.start().saturating_sub(1);
        for row in rows {
            let sent = match self.store.item(&target_of(id), &items::row_id(row)).await {
                Ok(Some(item)) if item[items::NOTICE].is_null() => Ok(()),
                Ok(Some(item)) => self.webhooks.notify(&item[items::NOTICE]).await,
                // It has expired.
                Ok(None) if row <= stored => Ok(()),
                // This step has made the row, and has yet to commit it.
                Ok(None) => break,
                Err(error) => Err(error.to_string()),
            };
            if let Err(error) = sent {
                tracing::warn!("the listener has not taken a notification, and will be tried again: {error}");
                return Delivered { through, was_refused: true };
            }
            through = row;
        }
        Delivered { through, was_refused: false }
    }

    /// The store's name, which the sets that it owns carry in a tag. The first worker to need it chooses it.
    async fn owner(&self) -> Result<String, EngineError> {
        if let Some(name) = self.owner.get() {
            return Ok(name.clone());
        }
        let common = items::common();
        if self.store.item(&common, items::OWNER).await?.is_none() {
            match self.store.insert(&common, &items::owner(&self.store.worker().0)).await {
                Ok(()) | Err(StoreError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let name = self.record(&common, items::OWNER).await?;
        Ok(self.owner.get_or_init(|| name).clone())
    }

    pub(crate) async fn record<T: DeserializeOwned>(
        &self,
        target: &Target,
        id: &str,
    ) -> Result<T, EngineError> {
        let missing = || EngineError::corrupt(target, &format!("its item {id} is missing"));
        items::read(target, self.store.item(target, id).await?.ok_or_else(missing)?)
    }
}

/// Azure's words on each instance that has failed.
fn failures<'a>(instances: impl IntoIterator<Item = &'a mut Instance>) -> Vec<&'a mut String> {
    let reason = |instance: &'a mut Instance| match &mut instance.provisioning {
        Provisioning::Failed(reason) => Some(reason),
        Provisioning::Succeeded | Provisioning::Busy => None,
    };
    instances.into_iter().filter_map(reason).collect()
}
