//! Whether this process has the keys that the stored secrets need.

use futures::{StreamExt, TryStreamExt, stream};
use rollset_engine::EngineError;
use rollset_spec::{Check, Drain, Model, Rollout, ScaleSetId};

use super::Rollset;
use crate::deployment::DeploymentState;
use crate::run::{Error, items, target_of};
use crate::secrets::{KeyError, Pinned, hook_url, lock_on};

const CONCURRENT_READS: usize = 16;

impl Rollset {
    /// The sets whose applied model, drain hook or checks hold a secret that this process cannot open.
    pub async fn locked_out_of(&self) -> Result<Vec<(ScaleSetId, KeyError)>, Error> {
        let states = stream::iter(self.set_states().await?.into_iter().flatten());
        let found: Vec<_> =
            states.map(|state| self.missing_key(state)).buffered(CONCURRENT_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn missing_key(
        &self,
        mut state: DeploymentState,
    ) -> Result<Option<(ScaleSetId, KeyError)>, EngineError> {
        let Some(id) = state.id.clone() else { return Ok(None) };
        let (keyring, target) = (self.keyring(), target_of(&id));
        let (applied, policy) = (state.set.applied.clone(), state.set.policy());
        // A hook or a check that the policy has been given again is taken from there.
        let is_given = |hook: &Drain| {
            policy.drain.as_ref().is_some_and(|it| it.url == hook.url && hook_url(it, keyring).is_ok())
        };
        let is_given_again = |check: &Check| {
            policy.checks.iter().any(|it| it.name == check.name && lock_on(it, keyring).is_none())
        };
        let mut missing = state.rules_mut().find_map(|Rollout { drain, checks, .. }| {
            let of_hook =
                drain.as_ref().filter(|hook| !is_given(hook)).and_then(|hook| hook_url(hook, keyring).err());
            of_hook.or_else(|| {
                checks.iter().filter(|it| !is_given_again(it)).find_map(|it| lock_on(it, keyring))
            })
        });
        if let Some(run) = applied {
            let stored = self.deployments.engine.item(&target, &items::model_id(&run)).await;
            match stored.and_then(|body| items::read::<Model<Pinned>>(&target, body.unwrap_or_default())) {
                Ok(model) => {
                    missing = missing
                        .or(model.secrets().values().find_map(|it| keyring.has_key_of(&it.digest).err()));
                }
                Err(error) if error.is_unreadable() => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
        }
        Ok(missing.map(|error| (id, error)))
    }
}
