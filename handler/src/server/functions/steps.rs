//! The `steps` queue, whose messages wake a target for its next step.

use rollset_engine::{EngineError, Target, Trigger, WakeUp};

use super::envelope::Message;
use crate::app::App;
use crate::error::Result;
use crate::telemetry::timed_step;

pub async fn handle(app: &App, message: &Message) -> Result<()> {
    let Ok(wake_up) = serde_json::from_slice::<WakeUp>(&message.body) else {
        tracing::warn!(id = ?message.id, "dropping a message on `steps` that is not a wake-up");
        return Ok(());
    };
    let trigger = if message.is_redelivery { Trigger::Redelivery } else { Trigger::WakeUp(&wake_up.id) };
    step_target(app, &wake_up.target, trigger).await
}

pub async fn step_target(app: &App, target: &Target, trigger: Trigger<'_>) -> Result<()> {
    match timed_step(&app.rollset, target, trigger).await {
        // A redelivery cannot help this build read the checkpoint. The target stays due, so the sweep of a
        // build that can read it will step it.
        Err(error @ (EngineError::Newer { .. } | EngineError::Corrupt { .. })) => {
            tracing::error!(%target, "{error}");
        }
        other => drop(other?),
    }
    Ok(())
}
