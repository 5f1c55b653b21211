//! The idempotent effects that a deployment makes while it observes. Each may be made any number of times.

use rollset_engine::{EngineError, StoreError};

use super::{DeploymentWorkflow, Scoped};
use crate::deployment::observations::{Answer, Effect, Read};
use crate::run::{PortError, index, items};

impl DeploymentWorkflow {
    pub(super) async fn make_effect(
        &self,
        read: &Scoped<Read>,
        effect: &Effect,
    ) -> Result<Answer, PortError> {
        let id = &read.id;
        Ok(match effect {
            Effect::Owner => Answer::Owner(self.owner().await?),
            Effect::AddToIndex(follows) => {
                index::add(&*self.config.store, id, follows.as_ref(), self.config.clock.now()).await?;
                Answer::Indexed
            }
            Effect::Check(run, images, question) => {
                Answer::Checked(Box::new(self.answer(read, run, images, question).await?))
            }
            Effect::Notify(handover) => {
                Answer::Notified(handover.clone(), handover.make(&self.notifier).await)
            }
        })
    }

    /// The store's name, which the sets that it owns carry in a tag. `None` until a run has needed one.
    pub async fn name_of_store(&self) -> Result<Option<String>, EngineError> {
        let common = items::common();
        if self.owner.get().is_none()
            && let Some(body) = self.config.store.item(&common, items::OWNER).await?
        {
            let name = items::read(&common, body)?;
            self.owner.get_or_init(|| name);
        }
        Ok(self.owner.get().cloned())
    }

    /// The first worker to need the store's name chooses it.
    async fn owner(&self) -> Result<String, EngineError> {
        if let Some(name) = self.name_of_store().await? {
            return Ok(name);
        }
        let (store, common) = (&self.config.store, items::common());
        match store.insert(&common, &items::item(items::OWNER.to_owned(), &store.worker().0)).await {
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
        let name = self.item(&common, items::OWNER).await?;
        Ok(self.owner.get_or_init(|| name).clone())
    }
}
