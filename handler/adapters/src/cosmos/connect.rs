//! Connects to the container, and checks that the account's settings can keep the store's guarantees.

use std::sync::Arc;
use std::time::Duration;

use azure_core::http::headers::AUTHORIZATION;
use azure_core::http::{HttpClient, Method, RawResponse, Request};
use azure_core::time::{OffsetDateTime, to_rfc7231};
use azure_data_cosmos::options::{
    BinaryEncodingOptions, ConnectionPoolOptions, OperationOptionsBuilder, ReadConsistencyStrategy,
    ThrottlingRetryOptionsBuilder,
};
use azure_data_cosmos::{
    AccountReference, ContainerClient, CosmosClient, CosmosClientBuilder, CosmosRuntime, RoutingStrategy,
};
use rollset_engine::StoreError;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::form_urlencoded;

use super::failure::{Failure, missing_container};
use super::layout::{CONTAINER, DATABASE, PARTITION_KEY};
use crate::{Endpoint, LazyHttp, Tokens};

/// The scope that the client asks for.
const SCOPE: &str = "https://cosmos.azure.com/.default";
const DISABLE_IMDS: &str = "COSMOS_DISABLE_IMDS";

/// How long the SDK retries a 429. Its default of 270 s would outlast the write's claim. After this budget it makes
/// one last attempt, halfway to [`TIMEOUT`], so throttling holds a call for 5 s at most.
const THROTTLING_BUDGET: Duration = Duration::from_secs(2);
/// The time limit for one operation with all its retries. Cosmos DB gives up on a request after 5 s.
const TIMEOUT: Duration = Duration::from_secs(8);

type Configure = Box<dyn Fn(CosmosClientBuilder) -> CosmosClientBuilder + Send + Sync>;

/// The endpoint, credential and client options with which the store connects.
pub(super) struct Connector {
    pub(super) endpoint: Endpoint,
    tokens: Tokens,
    http: LazyHttp,
    pub(super) configure: Configure,
}

impl Connector {
    pub(super) fn new(endpoint: Endpoint, tokens: Tokens) -> Self {
        Self { endpoint, tokens, http: LazyHttp::new(TIMEOUT), configure: Box::new(|builder| builder) }
    }

    pub(super) fn forget_token(&self) {
        self.tokens.forget(SCOPE);
    }

    pub(super) async fn connect(&self) -> Result<ContainerClient, Failure> {
        // The SDK has no option to skip its IMDS probe, and setting a variable is unsound once threads run.
        if std::env::var(DISABLE_IMDS).is_err() {
            let reason =
                format!("set {DISABLE_IMDS}=1, or the Cosmos DB client probes the VM metadata address");
            return Err(StoreError::Refused(reason).into());
        }
        self.account().await?.check()?;
        match self.container().await {
            Err(Failure::Absent) => Err(missing_container().into()),
            other => other,
        }
    }

    async fn container(&self) -> Result<ContainerClient, Failure> {
        let client = Box::pin(self.client()).await?;
        let container = Box::pin(client.database_client(DATABASE).container_client(CONTAINER, None)).await?;
        let properties = Box::pin(container.read(None)).await?.into_model()?;
        if properties.partition_key.paths() != [PARTITION_KEY] {
            return Err(missing_container().into());
        }
        Ok(container)
    }

    async fn client(&self) -> azure_data_cosmos::Result<CosmosClient> {
        let pool = ConnectionPoolOptions::builder()
            .with_proxy_allowed(!self.endpoint.is_loopback())
            // With Gateway V2 and binary encoding off, the SDK uses the protocol that the tests cover.
            .with_gateway_v2_disabled(true)
            .build()?;
        let throttling =
            ThrottlingRetryOptionsBuilder::new().with_max_retry_wait_time(THROTTLING_BUDGET).build();
        let operations = OperationOptionsBuilder::new()
            .with_throttling_retry_options(throttling)
            .with_end_to_end_latency_policy(TIMEOUT.into())
            // The strategy is set explicitly, so that no environment variable can weaken it.
            .with_read_consistency_strategy(ReadConsistencyStrategy::Default)
            .build();
        let builder = CosmosClient::builder()
            .with_runtime(CosmosRuntime::builder().with_connection_pool(pool).build().await?)
            .with_binary_encoding_options(BinaryEncodingOptions::new().with_enabled(false))
            .with_default_operation_options(operations);
        let tokens = Arc::new(self.tokens.clone());
        let account = AccountReference::with_credential(self.endpoint.url().clone().into(), tokens);
        (self.configure)(builder).build(account, RoutingStrategy::PreferredRegions(Vec::new())).await
    }

    /// Reads the account's settings. The SDK reads them too, but does not expose them.
    async fn account(&self) -> Result<Account, Failure> {
        let reply = self.get_account().await.map_err(|error| Failure::from_cause(&error))?;
        let endpoint = &self.endpoint;
        let status = u16::from(reply.status());
        if !reply.status().is_success() && status != 404 {
            let sub_status = reply.headers().get_as(&"x-ms-substatus".into()).unwrap_or(0);
            return Err(Failure::from_status(status, sub_status, &format!("{endpoint} answered {status}")));
        }
        serde_json::from_slice(reply.body())
            .map_err(|_| StoreError::Refused(format!("{endpoint} is not a Cosmos DB account")).into())
    }

    async fn get_account(&self) -> azure_core::Result<RawResponse> {
        let signature = format!("type=aad&ver=1.0&sig={}", self.tokens.bearer(SCOPE).await?.expose_secret());
        let signature: String = form_urlencoded::byte_serialize(signature.as_bytes()).collect();
        let mut request = Request::new(self.endpoint.url().clone(), Method::Get);
        request.insert_header(AUTHORIZATION, signature);
        request.insert_header("x-ms-date", to_rfc7231(&OffsetDateTime::now_utc()));
        request.insert_header("x-ms-version", "2020-07-15");
        self.http.execute_request(&request).await?.try_into_raw_response().await
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    #[serde(default)]
    enable_multiple_write_locations: bool,
    readable_locations: Vec<IgnoredAny>,
    user_consistency_policy: ConsistencyPolicy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConsistencyPolicy {
    default_consistency_level: String,
}

impl Account {
    fn check(&self) -> Result<(), StoreError> {
        if self.enable_multiple_write_locations {
            let reason = "the Cosmos DB account has multi-region writes, under which two workers can both win a \
                          claim; turn them off";
            return Err(StoreError::Refused(reason.to_owned()));
        }
        match self.user_consistency_policy.default_consistency_level.as_str() {
            "Strong" => Ok(()),
            // Only the write region is current, and the SDK reads from other regions when that one is slow.
            "BoundedStaleness" if self.readable_locations.len() == 1 => Ok(()),
            level => Err(StoreError::Refused(format!(
                "the Cosmos DB account has {level} consistency, under which a worker can read an old \
                 checkpoint; set it to Strong"
            ))),
        }
    }
}
