//! Chooses the identity that rollset signs in as.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, Secret, TokenCredential, TokenRequestOptions};
use azure_core::http::{
    AsyncRawResponse, ClientOptions, ExponentialRetryOptions, HttpClient, Request, RetryOptions, Transport,
};
use azure_identity::{
    AzureCliCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use serde_json::Value;

use crate::error::explain;
use crate::{LazyHttp, SetupError};

const IDENTITY_ENDPOINT: &str = "IDENTITY_ENDPOINT";
const IDENTITY_HEADER: &str = "IDENTITY_HEADER";
const TENANT_ID: &str = "AZURE_TENANT_ID";
const CLIENT_ID: &str = "AZURE_CLIENT_ID";
const CLIENT_SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
const USE_VM_IDENTITY: &str = "ROLLSET_USE_VM_IDENTITY";

const TIMEOUT: Duration = Duration::from_secs(15);

/// The credential that the environment asks for. The first row that applies is chosen, and if it fails no
/// other is tried, so rollset never acts as somebody unexpected.
///
/// | When this is set | Credential | Also read |
/// | --- | --- | --- |
/// | `IDENTITY_ENDPOINT`, `IDENTITY_HEADER` | managed identity | `AZURE_CLIENT_ID`, if user-assigned |
/// | `AZURE_FEDERATED_TOKEN_FILE` | workload identity | `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` |
/// | `AZURE_CLIENT_SECRET` | service principal | `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` |
/// | `ROLLSET_USE_VM_IDENTITY=true` | the VM's identity | `AZURE_CLIENT_ID`, if user-assigned |
/// | none of them | `az login` | |
///
/// The credential fetches a token at every call; [`Tokens`](crate::Tokens) adds the cache.
pub fn credential(env: &dyn Fn(&str) -> Option<String>) -> Result<Arc<dyn TokenCredential>, SetupError> {
    let identity = Identity::choose(env)?;
    // azure_identity reads these two variables from the process itself, and without them it calls IMDS.
    if matches!(identity, Identity::Managed { .. }) {
        for name in [IDENTITY_ENDPOINT, IDENTITY_HEADER] {
            if std::env::var(name).ok() != env(name) {
                let problem = "must be set in the process's environment";
                return Err(SetupError::Variable { name, problem });
            }
        }
    }
    let uncached = Uncached { identity, http: LazyHttp::new(TIMEOUT) };
    // Building a credential sends nothing, and finds a malformed tenant or a missing file at start-up.
    uncached.build().map_err(|error| SetupError::Credential(explain(&error)))?;
    Ok(Arc::new(uncached))
}

/// Which [`credential`] the environment asks for, in words.
pub fn identity_name(env: &dyn Fn(&str) -> Option<String>) -> Result<&'static str, SetupError> {
    Ok(match Identity::choose(env)? {
        Identity::Managed { .. } => "managed identity",
        Identity::Workload { .. } => "workload identity",
        Identity::ServicePrincipal { .. } => "service principal",
        Identity::VirtualMachine { .. } => "the VM's identity",
        Identity::Cli => "az login",
    })
}

#[derive(Debug, PartialEq)]
enum Identity {
    Managed { client: Option<String> },
    Workload { tenant: String, client: String, token_file: String },
    ServicePrincipal { tenant: String, client: String, secret: Secret },
    VirtualMachine { client: Option<String> },
    Cli,
}

impl Identity {
    fn choose(env: &dyn Fn(&str) -> Option<String>) -> Result<Self, SetupError> {
        // Pipelines pass on an unset secret as an empty variable.
        let get = |name| env(name).filter(|value| !value.is_empty());
        let need = |missing, present| get(missing).ok_or(SetupError::HalfSet { present, missing });

        if get(IDENTITY_ENDPOINT).is_some() || get(IDENTITY_HEADER).is_some() {
            need(IDENTITY_ENDPOINT, IDENTITY_HEADER)?;
            need(IDENTITY_HEADER, IDENTITY_ENDPOINT)?;
            return Ok(Self::Managed { client: get(CLIENT_ID) });
        }
        if let Some(token_file) = get(TOKEN_FILE) {
            let tenant = need(TENANT_ID, TOKEN_FILE)?;
            let client = need(CLIENT_ID, TOKEN_FILE)?;
            return Ok(Self::Workload { tenant, client, token_file });
        }
        if let Some(secret) = get(CLIENT_SECRET) {
            let tenant = need(TENANT_ID, CLIENT_SECRET)?;
            let client = need(CLIENT_ID, CLIENT_SECRET)?;
            return Ok(Self::ServicePrincipal { tenant, client, secret: secret.into() });
        }
        match get(USE_VM_IDENTITY).map(|value| value.to_ascii_lowercase().parse()) {
            Some(Ok(true)) => Ok(Self::VirtualMachine { client: get(CLIENT_ID) }),
            Some(Err(_)) => {
                Err(SetupError::Variable { name: USE_VM_IDENTITY, problem: "must be true or false" })
            }
            // A client id without a secret is a mistake, and must not fall back to the user's `az login`.
            _ if get(CLIENT_ID).is_some() => {
                Err(SetupError::HalfSet { present: CLIENT_ID, missing: CLIENT_SECRET })
            }
            _ => Ok(Self::Cli),
        }
    }
}

/// Builds a new credential for each token. `azure_identity`'s credentials have a cache that cannot be cleared, so
/// after a 401 they would return the rejected token again.
#[derive(Debug)]
struct Uncached {
    identity: Identity,
    http: LazyHttp,
}

impl Uncached {
    fn build(&self) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let http = self.http.clone();
        Ok(match &self.identity {
            Identity::Managed { client } | Identity::VirtualMachine { client } => {
                ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                    user_assigned_id: client.clone().map(UserAssignedId::ClientId),
                    client_options: client_options(ExpiryAsText(http)),
                }))?
            }
            Identity::Workload { tenant, client, token_file } => {
                let client_options = client_options(http);
                WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options },
                    client_id: Some(client.clone()),
                    tenant_id: Some(tenant.clone()),
                    token_file_path: Some(token_file.into()),
                }))?
            }
            Identity::ServicePrincipal { tenant, client, secret } => {
                let options = ClientSecretCredentialOptions { client_options: client_options(http) };
                ClientSecretCredential::new(tenant, client.clone(), secret.clone(), Some(options))?
            }
            Identity::Cli => AzureCliCredential::new(None)?,
        })
    }
}

#[async_trait]
impl TokenCredential for Uncached {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        self.build()?.get_token(scopes, options).await
    }
}

fn client_options(http: impl HttpClient + 'static) -> ClientOptions {
    // The default policy retries for a minute, which is longer than a whole step may take.
    let retry = RetryOptions::exponential(ExponentialRetryOptions {
        max_retries: 2,
        max_total_elapsed: azure_core::time::Duration::seconds(5),
        ..Default::default()
    });
    ClientOptions { retry, transport: Some(Transport::new(Arc::new(http))), ..Default::default() }
}

/// Turns a numeric `expires_on` into text, the only form that `azure_identity` reads. Its form differs between
/// managed identity endpoints: <https://github.com/Azure/azure-sdk-for-js/pull/23232>
#[derive(Debug)]
struct ExpiryAsText(LazyHttp);

#[async_trait]
impl HttpClient for ExpiryAsText {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let (status, headers, body) = self.0.execute_request(request).await?.deconstruct();
        let mut body = body.collect().await?;
        if let Ok(mut reply) = serde_json::from_slice::<Value>(&body)
            && let Some(expiry) = reply.get_mut("expires_on").filter(|expiry| expiry.is_number())
        {
            *expiry = expiry.to_string().into();
            body = reply.to_string().into();
        }
        Ok(AsyncRawResponse::from_bytes(status, headers, body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chooses with each of `names` set to `true`, which serves as any variable's value.
    fn choose(names: &[&str]) -> Result<Identity, SetupError> {
        Identity::choose(&|name| names.contains(&name).then(|| "true".to_owned()))
    }

    #[test]
    fn the_first_complete_identity_is_chosen() {
        let all = [
            IDENTITY_ENDPOINT,
            IDENTITY_HEADER,
            TOKEN_FILE,
            CLIENT_SECRET,
            USE_VM_IDENTITY,
            CLIENT_ID,
            TENANT_ID,
        ];
        assert!(matches!(choose(&all), Ok(Identity::Managed { client: Some(_) })));
        assert!(matches!(choose(&all[..2]), Ok(Identity::Managed { client: None })));
        assert!(matches!(choose(&all[2..]), Ok(Identity::Workload { .. })));
        assert!(matches!(choose(&all[3..]), Ok(Identity::ServicePrincipal { .. })));
        assert!(matches!(choose(&all[4..]), Ok(Identity::VirtualMachine { client: Some(_) })));
        assert!(matches!(choose(&all[6..]), Ok(Identity::Cli)));
    }

    #[test]
    fn a_half_set_identity_names_what_is_missing() {
        for (names, wanted) in [
            (&[IDENTITY_ENDPOINT][..], IDENTITY_HEADER),
            (&[IDENTITY_HEADER], IDENTITY_ENDPOINT),
            (&[TOKEN_FILE, CLIENT_ID], TENANT_ID),
            (&[CLIENT_SECRET, TENANT_ID], CLIENT_ID),
            (&[CLIENT_ID, TENANT_ID], CLIENT_SECRET),
        ] {
            assert!(matches!(choose(names), Err(SetupError::HalfSet { missing, .. }) if missing == wanted));
        }
    }

    #[test]
    fn the_vm_identity_needs_a_plain_yes() {
        let with =
            |value: &str| Identity::choose(&|name| (name == USE_VM_IDENTITY).then(|| value.to_owned()));
        assert_eq!(with("False").unwrap(), Identity::Cli);
        assert_eq!(with("").unwrap(), Identity::Cli);
        assert_eq!(with("yes").unwrap_err().to_string(), "ROLLSET_USE_VM_IDENTITY must be true or false");
    }
}
