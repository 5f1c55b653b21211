//! Answers each [`Read`], from Azure or the store.

use rollset_engine::{EngineError, Target};
use serde::de::DeserializeOwned;

use super::{DeploymentWorkflow, Scoped};
use crate::deployment::observations::{GroupListing, InstanceListing, Observations, Read};
use crate::ports::{ErrorClass, Instance, OperationStatus, Provisioning, Replication, Upgrade, UpgradeState};
use crate::run::{Config, PortError, index, items};
use crate::secrets::digests;

impl DeploymentWorkflow {
    pub async fn read(&self, read: &Scoped<Read>, observed: &mut Observations) -> Result<(), PortError> {
        let (id, Config { azure, store, allowed, .. }) = (&read.id, &self.config);
        // The receiver of notifications is the operator's own, and must hear of a run that the allow-lists stop.
        if !matches!(read.what, Read::Notify { .. }) {
            allowed.set(id)?;
        }
        match &read.what {
            Read::Models(of) => observed.models = Some(self.models(id, of).await?),
            Read::StoredModel(run) => {
                observed.stored_models.insert(run.clone(), self.stored_model(id, run).await?);
            }
            Read::ModelDigests(runs) => {
                let models = self.stored_models(id, runs).await?;
                observed.model_digests = Some((runs.clone(), models.iter().map(digests).collect()));
            }
            Read::Set => observed.set = Some(azure.scale_set(id).await?),
            Read::Instances(kind) => {
                let mut instances = azure.instances(id, *kind).await?;
                self.scrub(read, failure_messages(&mut instances)).await;
                observed.listing = Some(InstanceListing { instances, ..InstanceListing::default() });
            }
            Read::Protection(vms) => {
                let Some(listing) = &mut observed.listing else { return Ok(()) };
                for instance in listing.instances.iter_mut().filter(|instance| vms.contains(&instance.vm_id))
                {
                    instance.protected = azure.is_protected(id, &instance.id).await?;
                }
                listing.protection_read.extend(vms.iter().cloned());
            }
            Read::Upgrade => {
                let mut upgrade = azure.upgrade(id).await?;
                if let Some(Upgrade { state: UpgradeState::Stopped(error), .. }) = &mut upgrade {
                    self.scrub(read, vec![&mut error.message]).await;
                }
                observed.upgrade = Some(upgrade);
            }
            Read::Group(expected) => {
                let mut snapshot = azure.group(id, expected).await?;
                self.scrub(read, failure_messages(snapshot.machines.values_mut())).await;
                observed.group = Some(GroupListing { snapshot, is_reviewed: false });
            }
            Read::Operation(operation) => {
                let mut answer = azure.poll(operation).await;
                if let Ok(OperationStatus::Failed(error)) = &mut answer {
                    self.scrub(read, vec![&mut error.message]).await;
                }
                observed.poll = Some((operation.clone(), answer));
            }
            // A role on the set need not reach its gallery. A run can do without these two answers.
            Read::Versions(asked) => {
                let versions = match azure.versions(id, &asked.image, &asked.location).await {
                    Err(error) if error.class == ErrorClass::Permanent => Vec::new(),
                    other => other?,
                };
                let built =
                    versions.into_iter().filter(|version| version.is_built).map(|version| version.name);
                observed.versions.push((asked.clone(), built.collect()));
            }
            Read::Replication(asked) => {
                let replication = match azure.replication(id, &asked.image, &asked.location).await {
                    Err(error) if error.class == ErrorClass::Permanent => Replication::Complete,
                    other => other?,
                };
                observed.replication.push((asked.clone(), replication));
            }
            Read::Owner => observed.owner = Some(self.owner().await?),
            Read::AddToIndex(follows) => {
                index::add(&**store, id, follows.as_ref()).await?;
                observed.is_indexed = true;
            }
            Read::Check(run, request) => observed.checks.extend(self.run_check(id, run, request).await?),
            Read::Notify { rows, committed } => {
                observed.delivered = Some(self.notify(id, rows.clone(), *committed).await);
            }
        }
        Ok(())
    }

    /// Reads an item that must exist.
    pub(super) async fn item<T: DeserializeOwned>(
        &self,
        target: &Target,
        id: &str,
    ) -> Result<T, EngineError> {
        let missing = || EngineError::corrupt(target, &format!("its item {id} is missing"));
        items::read(target, self.config.store.item(target, id).await?.ok_or_else(missing)?)
    }
}

/// Azure's message about each instance that has failed.
fn failure_messages<'a>(instances: impl IntoIterator<Item = &'a mut Instance>) -> Vec<&'a mut String> {
    let message = |instance: &'a mut Instance| match &mut instance.provisioning {
        Provisioning::Failed(message) => Some(message),
        Provisioning::Succeeded | Provisioning::Busy => None,
    };
    instances.into_iter().filter_map(message).collect()
}
