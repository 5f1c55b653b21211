//! Wake-ups: hints that a target may be due.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::Target;

/// Asks for a step. Its JSON form is the body of a message on the `steps` queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WakeUp {
    /// The format of the message.
    pub version: u32,
    /// Serves as the message id. A broker silently drops an id that it has seen, so each wake-up has its own.
    pub id: String,
    /// What to step.
    pub target: Target,
    /// Not before this time.
    pub at: Timestamp,
}

impl WakeUp {
    /// The format that this build writes.
    pub const VERSION: u32 = 1;
}

/// Why a message was not sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    /// A transient fault. The message may have been sent.
    #[error("the queue is unavailable: {0}")]
    Unavailable(String),
    /// Trying again cannot help until a person has acted.
    #[error("the queue refused: {0}")]
    Refused(String),
}

/// Delivers wake-ups. It may repeat, delay, reorder or lose them: the checkpoint is the truth.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Arranges for a step of `wake_up.target`, no sooner than `wake_up.at`.
    async fn schedule(&self, wake_up: &WakeUp) -> Result<(), QueueError>;
}

/// The queue of a process that drives runs itself, from [`Store::due`](crate::Store::due).
///
/// There the due time, committed with the checkpoint, *is* the queued message and cannot be lost. All that
/// is left to do is to tell the driver to look again.
#[derive(Debug, Default)]
pub struct LocalQueue(Notify);

impl LocalQueue {
    /// Returns once something has been scheduled since the last call.
    pub async fn notified(&self) {
        self.0.notified().await;
    }
}

#[async_trait]
impl Queue for LocalQueue {
    async fn schedule(&self, _: &WakeUp) -> Result<(), QueueError> {
        self.0.notify_one();
        Ok(())
    }
}
