//! Stored models, and the only place where their secrets are opened: to send, to compare, and to scrub errors of.

use std::collections::BTreeMap;

use rollset_engine::EngineError;
use rollset_spec::{Model, ScaleSetId, Slot};
use secrecy::SecretString;

use super::DeploymentWorkflow;
use crate::deployment::observations::{Models, ModelsOf, Scoped};
use crate::ports::{ArmError, ErrorClass};
use crate::run::{RunId, StoredRequest, items, target_of};
use crate::secrets::{Digest, KeyError, Pinned, Scrubber, StoredSecret, digests};

impl DeploymentWorkflow {
    pub(crate) async fn stored_models(
        &self,
        id: &ScaleSetId,
        runs: &[RunId],
    ) -> Result<Vec<Model<Digest>>, EngineError> {
        let mut models = Vec::new();
        for run in runs {
            models.push(digests(&self.record(&target_of(id), &items::model_id(run)).await?));
        }
        Ok(models)
    }

    pub(crate) async fn models(&self, id: &ScaleSetId, of: &ModelsOf) -> Result<Models, ArmError> {
        let target = target_of(id);
        let wanted = if of.pinned {
            let pinned: Model<Pinned> = self.record(&target, &items::model_id(&of.run)).await?;
            pinned.map_secrets(|_, secret| secret.source.clone())
        } else {
            let receipt: StoredRequest = self.record(&target, &items::receipt_id(&of.run)).await?;
            receipt.model.ok_or_else(|| EngineError::corrupt(&target, &"a request to apply has no model"))?
        };
        self.pin(id, &wanted, of).await
    }

    /// Resolves a model's secrets, and loads the models that it is to be compared with.
    pub(crate) async fn pin(
        &self,
        id: &ScaleSetId,
        wanted: &Model<StoredSecret>,
        of: &ModelsOf,
    ) -> Result<Models, ArmError> {
        let wanted = &of.image.as_ref().map_or_else(|| wanted.clone(), |image| wanted.with_image(image));
        let mut resolved = BTreeMap::new();
        for (slot, secret) in wanted.secrets() {
            let (source, value) = self.resolve(slot, secret).await?;
            resolved.insert(slot, (Pinned { source, digest: self.keyring.digest(&value) }, value));
        }
        let mut models = Models {
            pinned: wanted.map_secrets(|slot, _| resolved[slot].0.clone()),
            plain: wanted.map_secrets(|slot, _| resolved[slot].1.clone()),
            previous: Vec::new(),
        };
        for run in &of.previous {
            let model: Model<Pinned> = self.record(&target_of(id), &items::model_id(run)).await?;
            models.previous.push(model.try_map_secrets(|slot, old| match resolved.get(slot) {
                Some((new, value)) if self.keyring.matches(&old.digest, value)? => Ok(new.digest.clone()),
                _ => Ok::<_, KeyError>(old.digest.clone()),
            })?);
        }
        Ok(models)
    }

    async fn resolve(
        &self,
        slot: &Slot,
        secret: &StoredSecret,
    ) -> Result<(StoredSecret, SecretString), ArmError> {
        match secret {
            StoredSecret::Sealed(sealed) => Ok((secret.clone(), self.keyring.open(sealed)?)),
            StoredSecret::KeyVault(url) => {
                self.allowed.vault(url)?;
                let name_it =
                    |error: ArmError| ArmError { message: format!("{slot}: {}", error.message), ..error };
                let (version, value) = self.vault.fetch(url).await.map_err(name_it)?;
                let unfit = |why| {
                    ArmError::new(
                        ErrorClass::Permanent,
                        "InvalidSecret",
                        format!("{url} will not do for {slot}: {why}"),
                    )
                };
                Ok((StoredSecret::KeyVault(version), slot.accept(value).map_err(unfit)?))
            }
        }
    }

    /// Makes Azure's words fit to keep. If the secrets to look for cannot be had, the words must go.
    pub(crate) async fn scrub<T>(&self, scoped: &Scoped<T>, messages: Vec<&mut String>) {
        if messages.is_empty() {
            return;
        }
        match self.scrubber(&scoped.id, &scoped.models).await {
            Ok(scrubber) => messages.into_iter().for_each(|message| scrubber.clean(message)),
            Err(_) => messages.into_iter().for_each(|message| {
                "(Azure's message is withheld: it may quote a secret)".clone_into(message);
            }),
        }
    }

    async fn scrubber(&self, id: &ScaleSetId, runs: &[RunId]) -> Result<Scrubber, ArmError> {
        let target = target_of(id);
        let mut secrets = Vec::new();
        for run in runs {
            // A model that has not been stored has not been sent.
            let Some(body) =
                self.store.item(&target, &items::model_id(run)).await.map_err(EngineError::from)?
            else {
                continue;
            };
            for (slot, secret) in items::read::<Model<Pinned>>(&target, body)?.secrets() {
                secrets.push(self.resolve(slot, &secret.source).await?.1);
            }
        }
        Ok(Scrubber::new(&secrets))
    }
}
