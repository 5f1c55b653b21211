//! Event Grid's delivery to a function: at least once, and in no fixed order.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::app::Function;
use super::{Context, Outcome, envelope};

const ATTEMPTS: u32 = 30;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
// Azure's pauses run from ten seconds to twelve hours, which no test could sit through.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) async fn deliver_all(
    context: Arc<Context>,
    function: Arc<Function>,
    mut events: UnboundedReceiver<Value>,
) {
    let mut running = JoinSet::new();
    while let Some(event) = events.recv().await {
        while running.try_join_next().is_some() {}
        running.spawn(deliver(Arc::clone(&context), Arc::clone(&function), event));
    }
}

async fn deliver(context: Arc<Context>, function: Arc<Function>, event: Value) {
    // An invocation goes on when Event Grid stops waiting for it, so a retry can overlap it.
    let mut attempts = JoinSet::new();
    let mut pause = FIRST_PAUSE;
    for _ in 0..ATTEMPTS {
        let (context, function) = (Arc::clone(&context), Arc::clone(&function));
        let envelope = envelope::event(&function, &event);
        attempts.spawn(async move { context.invoke_any(&function, &envelope).await });
        if let Ok(Some(Ok(Ok(Outcome::Succeeded)))) = timeout(RESPONSE_TIMEOUT, attempts.join_next()).await {
            break;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
    attempts.join_all().await;
}
