//! Answers each [`Read`], from Azure or the store.

use std::collections::BTreeSet;

use rollset_engine::{EngineError, Target};
use rollset_spec::printable;
use serde::de::DeserializeOwned;

use super::{DeploymentWorkflow, Scoped};
use crate::checks::CommandReply;
use crate::deployment::health_signal::Probes;
use crate::deployment::observations::{Answer, Effect, Read};
use crate::ports::{
    ArmError, ErrorClass, Instance, OperationStatus, Provisioning, Replication, Upgrade, UpgradeState,
};
use crate::run::{Config, PortError, RunState, RunStatus, items, target_of};
use crate::secrets::digests;

impl DeploymentWorkflow {
    pub async fn read(&self, read: &Scoped<Read>) -> Result<Answer, PortError> {
        let (id, Config { azure, allowed, .. }) = (&read.id, &*self.config);
        // Receivers must hear of a run that the allow-lists stop.
        // The chores take a refusal as their answer, since they go on when no run is there to halt.
        if !matches!(read.what, Read::Effect(Effect::Notify(_)) | Read::Command(..) | Read::BackendHealth(_))
        {
            allowed.set(id)?;
        }
        Ok(match &read.what {
            Read::Models(of) => Answer::Models(Box::new(self.models(id, of).await?)),
            Read::StoredModel(run) => Answer::StoredModel(run.clone(), self.stored_model(id, run).await?),
            Read::ModelDigests(runs) => {
                let models = self.stored_models(id, runs).await?;
                Answer::ModelDigests(runs.clone(), models.iter().map(digests).collect())
            }
            Read::Outcome(run) => {
                let target = target_of(id);
                let archived = self
                    .config
                    .store
                    .item(&target, &items::archive_id(run))
                    .await
                    .map_err(EngineError::from)?;
                let status = archived.map(|body| items::read::<RunStatus>(&target, body)).transpose()?;
                let is_whole = |run: RunStatus| {
                    run.state == RunState::Succeeded
                        && run.instances.total > 0
                        && run.instances.exceptions.is_empty()
                };
                Answer::Outcome(run.clone(), status.is_some_and(is_whole))
            }
            Read::Set => Answer::Set(azure.scale_set(id).await?),
            Read::Instances(kind) => {
                let mut instances = azure.instances(id, *kind).await?;
                self.scrub(read, failure_messages(&mut instances)).await;
                Answer::Instances(instances)
            }
            Read::Instance(asked) => {
                let mut instance = azure.instance(id, asked).await?;
                self.scrub(read, failure_messages(&mut instance)).await;
                Answer::Instance(asked.clone(), instance.map(Box::new))
            }
            Read::Autoscale => {
                Answer::Autoscale(or_if_refused(azure.autoscale_maximums(id).await, Vec::new())?)
            }
            Read::Protection(vm) => Answer::Protection(vm.clone(), azure.protection(id, vm).await?),
            Read::Upgrade => {
                let mut upgrade = azure.upgrade(id).await?;
                if let Some(Upgrade { state: UpgradeState::Stopped(error), .. }) = &mut upgrade {
                    self.scrub(read, vec![&mut error.message]).await;
                }
                Answer::Upgrade(upgrade)
            }
            Read::Group(expected) => {
                let mut snapshot = azure.group(id, expected).await?;
                self.scrub(read, failure_messages(snapshot.machines.values_mut())).await;
                Answer::Group(snapshot)
            }
            Read::Resource(key) => Answer::Resource(key.clone(), azure.resource(id, key).await?),
            Read::Operation(operation) => {
                let mut status = azure.poll(operation).await;
                if let Ok(OperationStatus::Failed(error)) = &mut status {
                    self.scrub(read, vec![&mut error.message]).await;
                }
                Answer::Operation(operation.clone(), status)
            }
            Read::Versions(asked) => {
                let versions =
                    or_if_refused(azure.versions(id, &asked.image, &asked.location).await, Vec::new())?;
                let built = versions.into_iter().filter(|version| version.is_built);
                Answer::Versions(asked.clone(), built.map(|version| version.name).collect())
            }
            Read::Replication(asked) => {
                let replication = azure.replication(id, &asked.image, &asked.location).await;
                Answer::Replication(asked.clone(), or_if_refused(replication, Replication::Complete)?)
            }
            Read::Probes(pools) => Answer::Probes(pools.clone(), self.probes(pools).await?),
            Read::BackendHealth(call) => {
                let report = match allowed.set(id) {
                    Ok(()) => azure.backend_health(&call.probe, call.pending.as_deref()).await,
                    Err(forbidden) => {
                        Err(ArmError::new(ErrorClass::Permanent, "NotAllowed", forbidden.to_string()))
                    }
                };
                Answer::BackendHealth(call.clone(), report)
            }
            Read::Command(command, asked_at) => {
                let execution = self.read_command(read, command).await.map_err(PortError::cleaned);
                Answer::Command(CommandReply { id: command.clone(), asked_at: *asked_at, execution })
            }
            Read::Diagnosis(asked) => {
                let mut found = self.diagnose(read, &asked.0, &asked.1).await;
                // Boot scripts print what they like, and rollset knows only some of a guest's secrets.
                let seal = |log: String| self.config.keyring.seal_comparably(&log.into()).to_string();
                found.serial_log = found.serial_log.map(seal);
                Answer::Diagnosis(asked.0.vm_id.clone(), Box::new(found))
            }
            Read::Effect(effect) => self.make_effect(read, effect).await?,
            Read::All(_) => unreachable!("`Read::into_parts` is called first"),
        })
    }

    /// A role on the set need not reach its load balancers, and a run goes by those that it does reach.
    async fn probes(&self, pools: &[String]) -> Result<Probes, ArmError> {
        let owners = pools.iter().filter_map(|pool| Some(pool.rsplit_once("/backendaddresspools/")?.0));
        let mut probes = Probes::default();
        for owner in owners.collect::<BTreeSet<_>>() {
            match self.config.azure.probes(owner, pools).await {
                Err(error) if error.class == ErrorClass::Permanent => {
                    let note = format!("a load balancer that holds the instances could not be read: {error}");
                    probes.note = Some(printable(&note));
                }
                found => probes.found.extend(found?),
            }
        }
        Ok(probes)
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

/// A role on the set need not reach its autoscale setting or its gallery, which may even be another tenant's, and a run
/// can do without their answers.
fn or_if_refused<T>(answer: Result<T, ArmError>, assumed: T) -> Result<T, ArmError> {
    let is_refusal =
        |error: &ArmError| error.class == ErrorClass::Permanent || error.code.ends_with("Tenant");
    answer.or_else(|error| if is_refusal(&error) { Ok(assumed) } else { Err(error) })
}

/// Azure's message about each instance that has failed.
fn failure_messages<'a>(instances: impl IntoIterator<Item = &'a mut Instance>) -> Vec<&'a mut String> {
    let message = |instance: &'a mut Instance| match &mut instance.provisioning {
        Provisioning::Failed(message) => Some(message),
        Provisioning::Succeeded | Provisioning::Busy => None,
    };
    instances.into_iter().filter_map(message).collect()
}
