//! The idempotent effects that a deployment makes while it observes. Each may be made any number of times.

use std::ops::RangeInclusive;

use rollset_engine::{EngineError, StoreError};
use rollset_spec::ScaleSetId;

use super::{DeploymentWorkflow, Scoped};
use crate::deployment::observations::{Answer, Effect, Read};
use crate::run::{Delivered, PortError, index, items, target_of};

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
            Effect::Notify { rows, committed } => {
                Answer::Notified(self.notify(id, rows.clone(), *committed).await)
            }
        })
    }

    /// Sends the notifications among `rows` in order, and stops at the first that is not accepted.
    async fn notify(&self, id: &ScaleSetId, rows: RangeInclusive<u64>, committed: u64) -> Delivered {
        let mut through = rows.start().saturating_sub(1);
        for row in rows {
            let sent = match self.config.store.item(&target_of(id), &items::row_id(row)).await {
                Ok(Some(item)) if item[items::NOTIFICATION].is_null() => Ok(()),
                Ok(Some(item)) => self.config.webhooks.notify(&item[items::NOTIFICATION]).await,
                // The row has expired.
                Ok(None) if row <= committed => Ok(()),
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
        let (store, common) = (&self.config.store, items::common());
        if store.item(&common, items::OWNER).await?.is_none() {
            match store.insert(&common, &items::item(items::OWNER.to_owned(), &store.worker().0)).await {
                Ok(()) | Err(StoreError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let name = self.item(&common, items::OWNER).await?;
        Ok(self.owner.get_or_init(|| name).clone())
    }
}
