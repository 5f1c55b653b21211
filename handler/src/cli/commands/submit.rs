//! `submit`, which queues requests for a handler and does not wait for them.

use std::time::Duration;

use backon::Retryable;
use rollset_adapters::ServiceBus;
use rollset_compute::RunId;
use rollset_engine::QueueError;
use rollset_spec::{AnyRequest, TargetId};
use secrecy::SecretString;
use serde::Serialize;

use crate::app;
use crate::backend::BackendChoice;
use crate::cli::output::Output;
use crate::console;
use crate::error::{Error, Exit, Result};
use crate::settings::Settings;

/// Pauses before another try. The message id stays the same, so a repeat makes no second run.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(4)];

#[derive(Serialize)]
struct Submitted {
    target: TargetId,
    request_id: String,
    run_id: RunId,
    sent: bool,
}

pub async fn run(
    choice: &BackendChoice,
    mut requests: Vec<AnyRequest>,
    dry_run: bool,
    timeout: Option<Duration>,
    output: Output,
) -> Result<Exit> {
    let name = |request: &mut AnyRequest| {
        let request_id =
            request.request_id_mut().get_or_insert_with(|| uuid::Uuid::new_v4().to_string()).clone();
        let (target, sent) = (request.target_id(), !dry_run);
        Submitted { run_id: RunId::of_any(&target, &request_id), target, request_id, sent }
    };
    let submitted: Vec<_> = requests.iter_mut().map(name).collect();
    if !dry_run {
        let late = |_| Error::other("the time ran out, and some of the requests may have been sent");
        let sent = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), send(choice, requests)).await;
        sent.map_err(late)??;
    }
    let verb = if dry_run { "would submit" } else { "submitted" };
    let text = |one: &Submitted| format!("{verb} {} as request {}", one.target.short_name(), one.request_id);
    output.print_each(&submitted, text)?;
    Ok(Exit::Success)
}

async fn send(choice: &BackendChoice, requests: Vec<AnyRequest>) -> Result<()> {
    let store = async |requests| super::run::accept(&*choice.open()?, requests).await.map(drop);
    if choice.server().is_some() {
        return store(requests).await;
    }
    let (settings, tokens) = app::connect()?;
    let Some(endpoint) = &settings.service_bus else {
        console::say(
            "ROLLSET_SERVICEBUS_ENDPOINT is not set, so this queues in the store, for `rollset serve` or `rollset wait`.",
        );
        return store(requests).await;
    };
    let bus = ServiceBus::new(endpoint.clone(), tokens);
    let bodies: Vec<_> = requests.iter().map(|request| message(request, &settings)).collect::<Result<_>>()?;
    for (index, (request, body)) in requests.iter().zip(bodies).enumerate() {
        if let Err(error) = send_one(&bus, &body).await {
            for sent in &requests[..index] {
                let request_id = sent.request_id().unwrap_or_default();
                console::say(format!(
                    "{} is submitted, as request {request_id}",
                    sent.target_id().short_name()
                ));
            }
            return Err(Error::Other(format!("cannot submit {}: {error}", request.target_id().short_name())));
        }
    }
    Ok(())
}

/// The request as it may lie on the queue, and among its dead letters.
fn message(request: &AnyRequest, settings: &Settings) -> Result<SecretString> {
    let Some(key) = request.key_to_seal() else { return Ok(request.to_message()) };
    if settings.sealing_key.is_some() {
        return Ok(settings.keyring()?.seal_message(&request.to_message()));
    }
    Err(Error::Usage(format!(
        "{}: {key}: would lie in clear on the queue, so nothing is sent. Use --server, or set ROLLSET_SEALING_KEY to \
         the handler's key, or give each secret of the spec as `{{ key_vault_secret: URL }}`",
        request.target_id().short_name()
    )))
}

async fn send_one(bus: &ServiceBus, body: &SecretString) -> Result<(), QueueError> {
    // The message id is not the request id. Service Bus's duplicate detection would otherwise drop another
    // set's request with the same id, and hide a reuse of an id that should be refused.
    let message_id = uuid::Uuid::new_v4().to_string();
    (|| bus.submit(&message_id, body))
        .retry(PAUSES.into_iter())
        .when(|error| matches!(error, QueueError::Unavailable(_)))
        .await
}
