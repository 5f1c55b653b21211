//! One harmless call to each service, of the kind that a run makes.

use jiff::Timestamp;
use rollset_adapters::{Arm, CosmosStore, Endpoint, KeyVault, ServiceBus, SqliteStore, Tokens};
use rollset_compute::{Azure, PortError, Vault, VaultError};
use rollset_engine::{Commit, Etag, Queue, QueueError, Store, StoreError, Target, WakeUp};
use serde_json::json;
use url::Url;

use super::{Finding, Outcome};
use crate::app::App;
use crate::error::Error;
use crate::settings::{Environment, Settings};

pub const SIGN_IN: &str = "run `az login`; or, for a service principal, set AZURE_TENANT_ID, AZURE_CLIENT_ID and \
    AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE. IDENTITY_ENDPOINT, where set, comes before both";

pub const NETWORK: &str =
    "check the address, and that DNS, the service's firewall and HTTPS_PROXY let this machine reach it";

/// How many sets a finding names.
const MAX_NAMED: usize = 10;

/// A target that no request can name, so it never has a checkpoint.
fn unused_target() -> Target {
    Target::new("doctor")
}

pub async fn credential(name: &str, arm: &Arm) -> Finding {
    match arm.sign_in().await {
        Ok(()) => Finding::ok(name),
        Err(error) => Finding::failed(format!("{name} gives no token: {error}"), SIGN_IN),
    }
}

pub async fn arm(arm: &Arm, settings: &Settings) -> Finding {
    // The call needs no role.
    let Err(error) = settings.retry().read(|| arm.subscriptions()).await else {
        return Finding::ok(&settings.arm);
    };
    let cure = match &error {
        PortError::Azure(error) if error.status == Some(401) => {
            "sign in to the cloud that ROLLSET_ARM_ENDPOINT belongs to".to_owned()
        }
        _ => format!("ROLLSET_ARM_ENDPOINT: {NETWORK}"),
    };
    Finding::failed(format!("{}: {error}", settings.arm), cure)
}

pub async fn store(settings: &Settings, tokens: &Tokens, app: Option<&App>) -> Finding {
    let access = store_access(settings, tokens).await;
    let Some(app) = app.filter(|_| access.outcome != Outcome::Failed) else { return access };
    let damaged: Vec<_> = match app.rollset.statuses().await {
        Ok(statuses) => statuses.into_iter().filter_map(|status| Some(status.err()?.to_string())).collect(),
        Err(error) => {
            return Finding::failed(error, "let the identity read the store, as well as write to it");
        }
    };
    if damaged.is_empty() {
        return access;
    }
    let named = damaged[..damaged.len().min(MAX_NAMED)].join("\n");
    Finding::failed(
        format!("{} of the checkpoints cannot be read, among them\n{named}", damaged.len()),
        "see \"Repairing the store\" in docs/deployment.md",
    )
}

async fn store_access(settings: &Settings, tokens: &Tokens) -> Finding {
    let Some(endpoint) = &settings.cosmos else { return embedded_store(settings) };
    let store = CosmosStore::new(endpoint.clone(), tokens.clone());
    // Replacing a document that does not exist tests the right to write, and writes nothing.
    let replaces = Some(Etag("\"none\"".to_owned()));
    let write = Commit { target: unused_target(), replaces, body: json!({}), due: None, items: Vec::new() };
    match store.commit(&write).await {
        Ok(_) | Err(StoreError::Conflict) => Finding::ok(format!("Cosmos DB at {endpoint}")),
        Err(error @ StoreError::Unavailable(_)) => {
            Finding::failed(error, format!("ROLLSET_COSMOS_ENDPOINT: {NETWORK}"))
        }
        Err(error) => Finding::failed(
            error,
            "infra/deploy.sh makes an account as rollset needs it. To give the data role:\n\
             az cosmosdb sql role assignment create -g GROUP -a ACCOUNT --scope / --principal-id ID \
             --role-definition-id 00000000-0000-0000-0000-000000000002",
        ),
    }
}

fn embedded_store(settings: &Settings) -> Finding {
    let opened = settings.state_dir().and_then(|folder| Ok(SqliteStore::open(&folder).map(|_| folder)?));
    match opened {
        Ok(folder) if settings.is_ephemeral => Finding::warning(
            format!("SQLite in {}, which this CI job will lose", folder.display()),
            "use --server, or set ROLLSET_STATE_DIR to a folder that is kept",
        ),
        Ok(folder) => Finding::ok(format!("SQLite in {}", folder.display())),
        Err(error) => Finding::failed(error, "set ROLLSET_STATE_DIR to a folder that this user can write"),
    }
}

/// `app` is the store, opened with the key, or the reason that it could not be.
pub async fn sealing_key(settings: &Settings, app: Result<&App, &Error>) -> Finding {
    if settings.cosmos.is_some() && settings.sealing_key.is_none() {
        return Finding::warning(
            "ROLLSET_SEALING_KEY is not set, so other workers could not open what this one seals",
            "set it to the keys that they have, or work through --server",
        );
    } else if let Err(error) = settings.keyring() {
        return Finding::failed(error, "restore the key; a new one cannot open what is already sealed");
    }
    let origin = settings.key_origin();
    let locked = match app {
        Ok(app) => app.rollset.locked_out_of().await.map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    match locked.as_deref() {
        Ok([]) => Finding::ok(origin),
        Ok(sets @ [(_, error), ..]) => {
            let named: Vec<_> = sets.iter().take(MAX_NAMED).map(|(id, _)| id.to_string()).collect();
            let detail = format!(
                "{origin} cannot open the secrets of {} of the sets, among them\n{}",
                sets.len(),
                named.join("\n")
            );
            Finding::failed(detail, error)
        }
        Err(error) => {
            Finding::warning(format!("{origin}, not tried on the store: {error}"), "mend the store first")
        }
    }
}

/// Sends messages that the handler acknowledges and drops: an unknown event, and a wake-up for an unused
/// target.
pub async fn queues(endpoint: &Endpoint, settings: &Settings, tokens: &Tokens) -> Finding {
    let bus = ServiceBus::new(endpoint.clone(), tokens.clone());
    let id = uuid::Uuid::new_v4().to_string();
    let sent = async {
        let mut queues = Vec::new();
        // The Function App only receives from `deployments`, so it needs no right to send there.
        if settings.environment == Environment::Local {
            bus.submit(&id, &json!({ "eventType": "Rollset.Doctor" }).to_string().into()).await?;
            queues.push("deployments");
        }
        if settings.cosmos.is_some() {
            let wake_up =
                WakeUp { version: WakeUp::VERSION, target: unused_target(), id, at: Timestamp::now() };
            bus.schedule(&wake_up).await?;
            queues.push("steps");
        }
        Ok(queues.join(" and "))
    };
    match sent.await {
        Ok(queues) => Finding::ok(format!("may send to {queues} at {endpoint}")),
        Err(error @ QueueError::Unavailable(_)) => {
            Finding::failed(error, format!("ROLLSET_SERVICEBUS_ENDPOINT: {NETWORK}"))
        }
        Err(error @ QueueError::Refused(_)) => Finding::failed(
            error,
            "infra/deploy.sh makes the queues. To give the role:\n\
             az role assignment create --assignee ID --role 'Azure Service Bus Data Sender' --scope QUEUE_ID",
        ),
    }
}

pub async fn secret(url: &Url, settings: &Settings, tokens: &Tokens) -> Finding {
    match KeyVault::new(tokens.clone(), settings.arm.is_loopback()).fetch(url).await {
        Ok(secret) => Finding::ok(secret.pinned),
        Err(error @ VaultError::Unavailable(_)) => Finding::failed(error, NETWORK),
        Err(error @ VaultError::Refused(_)) => Finding::failed(
            error,
            "check the URL. To give the role:\n\
             az role assignment create --assignee ID --role 'Key Vault Secrets User' --scope VAULT_ID",
        ),
    }
}
