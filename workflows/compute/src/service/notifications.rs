//! Trial messages, for `doctor`.

use rollset_spec::{Receiver, TargetId};

use super::Rollset;
use crate::run::Error;

impl Rollset {
    /// The receivers that the store has for a set, or for its last campaign of that id.
    pub async fn receivers(&self, target: &TargetId) -> Result<Vec<Receiver>, Error> {
        Ok(match target {
            TargetId::Set(id) => self.deployments.state(id).await?.map(|state| state.receivers()),
            TargetId::Campaign(id) => {
                self.campaigns.state(id).await?.campaign.map(|campaign| campaign.notify)
            }
        }
        .unwrap_or_default())
    }

    /// Sends a message that is about no run. The error holds no secret.
    pub async fn send_trial(&self, about: &TargetId, receiver: &Receiver) -> Result<(), String> {
        self.deployments.notifier().workflow().send_trial(about, receiver).await
    }
}
