//! Stored models. Only here are their secrets opened: to send them, to compare them, and to scrub them from errors.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use rollset_engine::EngineError;
use rollset_spec::{Model, ScaleSetId, Slot};
use secrecy::SecretString;

use super::{DeploymentWorkflow, Scoped};
use crate::deployment::observations::{Models, ModelsOf};
use crate::ports::{ErrorClass, FetchedSecret, VaultError};
use crate::run::{PortError, RunId, StoredRequest, items, target_of};
use crate::secrets::{Keyring, Pinned, Scrubber, StoredSecret};

impl DeploymentWorkflow {
    pub(super) async fn stored_model(
        &self,
        id: &ScaleSetId,
        run: &RunId,
    ) -> Result<Model<Pinned>, EngineError> {
        self.item(&target_of(id), &items::model_id(run)).await
    }

    pub(super) async fn stored_models(
        &self,
        id: &ScaleSetId,
        runs: &[RunId],
    ) -> Result<Vec<Model<Pinned>>, EngineError> {
        try_join_all(runs.iter().map(|run| self.stored_model(id, run))).await
    }

    pub(super) async fn models(&self, id: &ScaleSetId, of: &ModelsOf) -> Result<Models, PortError> {
        if of.pinned {
            let stored = self.stored_model(id, &of.run).await?;
            let wanted = stored.map_secrets(|_, secret| secret.source.clone());
            return self.pin(id, &wanted, Some(&stored), of).await;
        }
        let target = target_of(id);
        let request: StoredRequest = self.item(&target, &items::request_id(&of.run)).await?;
        let wanted =
            request.model.ok_or_else(|| EngineError::corrupt(&target, &"a request to apply has no model"))?;
        self.pin(id, &wanted, None, of).await
    }

    /// Resolves a model's secrets, and loads the models that it is to be compared with. `stored` is the same model, if
    /// it has been pinned before.
    pub async fn pin(
        &self,
        id: &ScaleSetId,
        wanted: &Model<StoredSecret>,
        stored: Option<&Model<Pinned>>,
        of: &ModelsOf,
    ) -> Result<Models, PortError> {
        let keyring = &self.config.keyring;
        let previous = self.stored_models(id, &of.previous).await?;
        let mut wanted = of.image.as_ref().map_or_else(|| wanted.clone(), |image| wanted.with_image(image));
        if let Some(previous) = previous.first().filter(|_| !of.pinned) {
            wanted = wanted.spelled_like(previous);
        }
        if let Some(count) = of.vm_count {
            let count = count.resolve(wanted.capacity(), previous.first().and_then(Model::capacity));
            wanted = wanted.with_capacity(Some(count));
        }
        let mut resolved = BTreeMap::new();
        for (slot, secret) in wanted.secrets() {
            let (source, value) = self.resolve(slot, secret).await?;
            let (digest, same) = (keyring.digest(&value), |old: &&Pinned| {
                compare(old, &source, &value, keyring) != Some(false)
            });
            let first =
                stored.into_iter().chain(&previous).filter_map(|model| model.secrets().get(slot)).find(same);
            let first_digest = first.map(|old| old.identity().clone()).filter(|first| *first != digest);
            resolved.insert(slot, (Pinned { source, digest, first_digest }, value));
        }
        let mut uncompared = BTreeSet::new();
        let mut comparable = |slot: &Slot, old: &Pinned| {
            let Some((new, value)) = resolved.get(slot) else { return old.identity().clone() };
            match compare(old, &new.source, value, keyring) {
                // The old value took over this identity when it could not be compared.
                Some(false) if old.identity() == new.identity() => return old.digest.clone(),
                Some(false) => return old.identity().clone(),
                Some(true) => {}
                None => uncompared.extend([slot.clone()]),
            }
            new.identity().clone()
        };
        Ok(Models {
            previous: previous.iter().map(|model| model.map_secrets(&mut comparable)).collect(),
            uncompared,
            pinned: wanted.map_secrets(|slot, _| resolved[slot].0.clone()),
            plain: wanted.map_secrets(|slot, _| resolved[slot].1.clone()),
        })
    }

    /// A secret's value, and a source that will always give that same value.
    async fn resolve(
        &self,
        slot: &Slot,
        secret: &StoredSecret,
    ) -> Result<(StoredSecret, SecretString), PortError> {
        let url = match secret {
            StoredSecret::Sealed(sealed) => return Ok((secret.clone(), self.config.keyring.open(sealed)?)),
            StoredSecret::KeyVault(url) => url,
        };
        self.config.allowed.vault(url)?;
        let FetchedSecret { pinned, value } =
            self.config.vault.fetch(url).await.map_err(|error| match error {
                VaultError::Unavailable(why) => PortError::VaultUnavailable(format!("{slot}: {why}")),
                VaultError::Refused(why) => PortError::SecretUnreadable(format!("{slot}: {why}")),
            })?;
        let value = slot
            .accept(value)
            .map_err(|why| PortError::InvalidSecret(format!("{url} will not do for {slot}: {why}")))?;
        Ok((StoredSecret::KeyVault(pinned), value))
    }

    /// Makes Azure's messages fit to store. If the secrets to look for cannot be read, the messages are dropped.
    pub(super) async fn scrub<T>(&self, scoped: &Scoped<T>, messages: Vec<&mut String>) {
        if messages.is_empty() {
            return;
        }
        let scrubber = self.scrubber(scoped).await;
        for message in messages {
            match &scrubber {
                Ok(scrubber) => scrubber.clean(message),
                Err(_) => "(Azure's message is withheld: it may quote a secret)".clone_into(message),
            }
        }
    }

    /// Hides the secrets in text from a guest or a hook, and leaves its lines as they are.
    pub(super) async fn hide_secrets<T>(&self, scoped: &Scoped<T>, text: &mut String) {
        match self.scrubber(scoped).await {
            Ok(scrubber) => scrubber.hide(text),
            Err(_) => "(withheld: it may quote a secret that cannot be read just now)".clone_into(text),
        }
    }

    async fn scrubber<T>(&self, scoped: &Scoped<T>) -> Result<Scrubber, PortError> {
        let target = target_of(&scoped.id);
        let mut secrets = Vec::new();
        for secret in &scoped.secrets {
            match self.config.open(secret).await {
                // One that rollset can never read is one that it does not send.
                Err(error) if error.class() == ErrorClass::Permanent => {}
                opened => secrets.push(opened?),
            }
        }
        for run in &scoped.models {
            // A model that has not been stored has not been sent.
            let stored =
                self.config.store.item(&target, &items::model_id(run)).await.map_err(EngineError::from)?;
            let Some(body) = stored else { continue };
            for (slot, secret) in items::read::<Model<Pinned>>(&target, body)?.secrets() {
                secrets.push(self.resolve(slot, &secret.source).await?.1);
            }
        }
        Ok(Scrubber::new(&secrets))
    }
}

/// Whether `old` has this value. `None` if that cannot be told, because the key that made its digest is lost.
fn compare(old: &Pinned, source: &StoredSecret, value: &SecretString, keyring: &Keyring) -> Option<bool> {
    match (keyring.matches(&old.digest, value), &old.source, source) {
        (Ok(is_same), ..) => Some(is_same),
        // A version of a secret in a vault never changes.
        (Err(_), StoredSecret::KeyVault(old), StoredSecret::KeyVault(new)) => Some(old == new),
        (Err(_), ..) => None,
    }
}
