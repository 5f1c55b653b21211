//! A thin client for Azure Resource Manager. It sends each request once, and reports whether it may have landed.

mod failure;
mod group;
mod guests;
mod images;
mod instances;
mod load_balancers;
mod monitor;
mod operation;
mod permissions;
mod pressure;
mod rate_limiter;
mod transport;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::http::{HttpClient, Method};
use jiff::Timestamp;
use rollset_compute::{
    ArmError, Azure, ErrorClass, GroupSnapshot, ImageVersion, Instance, InstanceId, Operation,
    OperationStatus, Protection, RateLimitUsage, Replication, Upgrade, Write,
};
use rollset_engine::Permit;
use rollset_spec::{Image, Live, Orchestration, ResourceKey, ScaleSetId, Scope};
use serde_json::{Value, json};
use url::Url;

pub use self::permissions::Permissions;
use self::pressure::Gauge;
use self::transport::{Call, Reply, Transport};
use crate::http::CHECK_TIMEOUT;
use crate::{Endpoint, LazyHttp, Tokens};

/// The Compute API version of the newest recorded traffic, and the first that is known to return etags.
const API_VERSION: &str = "2025-04-01";

const NETWORK_API_VERSION: &str = "2024-07-01";

/// ARM answers 504 after 60 s, and that reply says more than a client-side time-out would.
const TIMEOUT: Duration = Duration::from_secs(65);

/// Bounds paging, so that a `nextLink` that loops cannot hold a worker for ever.
const MAX_PAGES: usize = 2000;

type Result<T, E = ArmError> = std::result::Result<T, E>;

/// The client for the ARM calls that scale sets and groups of VMs need.
pub struct Arm {
    transport: Transport,
    gauge: Gauge,
}

impl Arm {
    /// A client for the ARM at `endpoint`, which is the only place that its tokens go to.
    pub fn new(endpoint: Endpoint, tokens: Tokens) -> Self {
        Self::over(Arc::new(LazyHttp::new(TIMEOUT)), endpoint, tokens)
    }

    /// A client over another transport, such as a recording or a simulator in the same process.
    pub fn over(http: Arc<dyn HttpClient>, endpoint: Endpoint, tokens: Tokens) -> Self {
        Self { transport: Transport::new(http, endpoint, tokens), gauge: Gauge::default() }
    }

    /// Each segment is escaped, so that no name can reach another resource.
    fn url_of<'a>(&self, segments: impl IntoIterator<Item = &'a str>, api_version: &str) -> Url {
        let mut url = self.transport.endpoint.url().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// The URL of the resource with this ARM id, or of something below it.
    fn resource_url(&self, id: &str, rest: &[&str], api_version: &str) -> Url {
        self.url_of(id.split('/').skip(1).chain(rest.iter().copied()), api_version)
    }

    fn compute_url(&self, scope: &[&str], rest: &[&str]) -> Url {
        self.url_of([scope, &["providers", "Microsoft.Compute"], rest].concat(), API_VERSION)
    }

    fn set_url(&self, id: &ScaleSetId, rest: &[&str]) -> Url {
        self.compute_url(&group_path(id), &[&["virtualMachineScaleSets", id.name()], rest].concat())
    }

    async fn exchange(&self, id: Option<&ScaleSetId>, call: Call<'_>) -> Result<Reply> {
        let is_write = call.permit.is_some();
        let reply = self.transport.send(call).await?;
        if let Some(id) = id {
            self.gauge.read(id, &reply);
        }
        if reply.is_success() { Ok(reply) } else { Err(failure::of_reply(&reply, is_write)) }
    }

    /// `None` if the resource does not exist.
    async fn get(&self, id: &ScaleSetId, url: Url) -> Result<Option<Value>> {
        self.get_for(Some(id), url).await
    }

    /// As [`get`](Self::get), for a read that draws on no rate limit of a set's.
    async fn find(&self, url: Url) -> Result<Option<Value>> {
        self.get_for(None, url).await
    }

    async fn get_for(&self, id: Option<&ScaleSetId>, url: Url) -> Result<Option<Value>> {
        match self.exchange(id, Call::get(url)).await {
            Ok(reply) => reply.into_object().map(Some),
            // A missing subscription is a mistake, and not a set that is waiting to be created.
            Err(error) if error.status == Some(404) && !error.code.contains("Subscription") => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn list(&self, id: Option<&ScaleSetId>, url: Url) -> Result<Vec<Value>> {
        self.list_counting(id, url, &mut 0).await
    }

    async fn list_counting(
        &self,
        id: Option<&ScaleSetId>,
        mut url: Url,
        pages: &mut u32,
    ) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let mut page = self.exchange(id, Call::get(url)).await?.into_object()?;
            let Value::Array(items) = page["value"].take() else {
                return Err(failure::malformed("a list has no `value`"));
            };
            all.extend(items);
            *pages += 1;
            // An empty page can still have a `nextLink`.
            match page["nextLink"].as_str().filter(|link| !link.is_empty()) {
                Some(link) => url = self.transport.trusted_url(link)?,
                None => return Ok(all),
            }
        }
        let message = format!("a list has more than {MAX_PAGES} pages");
        Err(ArmError::new(ErrorClass::Permanent, "EndlessList", message))
    }
}

#[async_trait]
impl Azure for Arm {
    async fn scale_set(&self, id: &ScaleSetId) -> Result<Option<Live>> {
        let mut url = self.set_url(id, &[]);
        url.query_pairs_mut().append_pair("$expand", "userData");
        Ok(self.get(id, url).await?.map(Live::new))
    }

    async fn scale_sets(&self, scope: &Scope) -> Result<Vec<Live>> {
        let url = self.compute_url(&scope_path(scope), &["virtualMachineScaleSets"]);
        Ok(self.list(None, url).await?.into_iter().map(Live::new).collect())
    }

    async fn subscriptions(&self) -> Result<Vec<String>> {
        let listed = self.list(None, self.url_of(["subscriptions"], "2022-12-01")).await?;
        Ok(listed.iter().filter_map(|it| it["subscriptionId"].as_str()).map(str::to_owned).collect())
    }

    async fn published_at(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Option<Timestamp>> {
        self.image_published_at(id, image, location).await
    }

    async fn instances(&self, id: &ScaleSetId, kind: Orchestration) -> Result<Vec<Instance>> {
        let mut url = match kind {
            Orchestration::Uniform => self.set_url(id, &["virtualMachines"]),
            // A Flexible set lists only its instances' names, so they are listed as ordinary VMs:
            // https://github.com/MicrosoftDocs/azure-compute-docs/blob/0c6223e948/articles/virtual-machine-scale-sets/orchestration-modes-api-comparison.md
            Orchestration::Flexible => {
                let mut url = self.compute_url(&group_path(id), &["virtualMachines"]);
                url.query_pairs_mut()
                    .append_pair("$filter", &format!("'virtualMachineScaleSet/id' eq '{id}'"));
                url
            }
        };
        url.query_pairs_mut().append_pair("$expand", "instanceView");
        let mut pages = 0;
        let entries = self.list_counting(Some(id), url, &mut pages).await;
        // A Flexible set's list draws only on the subscription's buckets.
        if kind == Orchestration::Uniform {
            // One that was throttled halfway starts again, so it needs room for more pages than it got.
            let was_cut_short = entries.as_ref().is_err_and(|error| error.status == Some(429));
            self.gauge.note_pages(id, if was_cut_short { 2 * pages } else { pages });
        }
        let mut seen = BTreeSet::new();
        let mut listed = Vec::new();
        for entry in entries? {
            // Pages overlap when the set changes under the listing.
            listed.extend(instances::read(&entry)?.filter(|instance| seen.insert(instance.vm_id.clone())));
        }
        Ok(listed)
    }

    async fn instance(&self, id: &ScaleSetId, instance: &InstanceId) -> Result<Option<Instance>> {
        let mut url = self.set_url(id, &["virtualMachines", &instance.0]);
        url.query_pairs_mut().append_pair("$expand", "instanceView");
        match self.get(id, url).await {
            Err(error) if error.code == "InvalidParameter" => Ok(None),
            entry => entry?.map_or(Ok(None), |entry| instances::read(&entry)),
        }
    }

    async fn protection(&self, id: &ScaleSetId, instance: &InstanceId) -> Result<Protection> {
        match self.get(id, self.set_url(id, &["virtualMachines", &instance.0])).await {
            // If Azure does not serve a Flexible VM at this path, the VM cannot have been protected through it.
            Err(error) if matches!(error.status, Some(400 | 405 | 409)) => Ok(Protection::None),
            other => Ok(other?.map_or(Protection::None, |entry| instances::protection(&entry))),
        }
    }

    async fn group(&self, id: &ScaleSetId, expected: &[ResourceKey]) -> Result<GroupSnapshot> {
        self.group_snapshot(id, expected).await
    }

    async fn resource(&self, id: &ScaleSetId, key: &ResourceKey) -> Result<Option<Live>> {
        self.read_resource(id, key).await
    }

    async fn versions(&self, id: &ScaleSetId, image: &Image, location: &str) -> Result<Vec<ImageVersion>> {
        self.image_versions(id, image, location).await
    }

    async fn replication(&self, id: &ScaleSetId, image: &Image, location: &str) -> Result<Replication> {
        self.image_replication(id, image, location).await
    }

    async fn upgrade(&self, id: &ScaleSetId) -> Result<Option<Upgrade>> {
        let body = self.get(id, self.set_url(id, &["rollingUpgrades", "latest"])).await?;
        Ok(body.as_ref().and_then(operation::upgrade))
    }

    async fn poll(&self, operation: &Operation) -> Result<OperationStatus> {
        let (Operation::Status(url) | Operation::Location(url)) = operation;
        let reply = self.transport.send(Call::get(self.transport.trusted_url(url)?)).await?;
        operation::polled(operation, &reply)
    }

    async fn send(&self, id: &ScaleSetId, write: &Write, permit: Permit<'_>) -> Result<OperationStatus> {
        let call = |method, rest| Call::write(method, self.set_url(id, rest), permit);
        let call = match write {
            Write::Create(body) => Call::create(self.set_url(id, &[]), body, permit),
            Write::Update(update, etag) => {
                Call::update(self.set_url(id, &[]), update, etag.as_deref(), permit)
            }
            Write::Resource(key, write) => return self.write_resource(id, key, write, permit).await,
            Write::Delete => call(Method::Delete, &[]),
            Write::CancelUpgrade => call(Method::Post, &["rollingUpgrades", "cancel"]),
            Write::StartOsUpgrade => call(Method::Post, &["osRollingUpgrade"]),
            Write::UpdateInstances(batch) => {
                call(Method::Post, &["manualupgrade"]).body(&json!({ "instanceIds": batch.instances() }))
            }
            Write::DeleteInstances(batch) => {
                call(Method::Post, &["delete"]).body(&json!({ "instanceIds": batch.instances() }))
            }
            Write::Reimage { batch, version, is_ephemeral } => {
                call(Method::Post, &["reimage"]).body(&without_nulls(json!({
                    "instanceIds": batch.instances(),
                    "exactVersion": version,
                    "forceUpdateOSDiskForEphemeral": is_ephemeral.then_some(true),
                })))
            }
            Write::ReimageVm { name, version, os_profile } => {
                let url = self.compute_url(&group_path(id), &["virtualMachines", &name.0, "reimage"]);
                let body = json!({ "exactVersion": version, "osProfile": os_profile });
                Call::write(Method::Post, url, permit).body(&without_nulls(body))
            }
        };
        match (self.exchange(Some(id), call).await, write) {
            (Ok(reply), _) => Ok(operation::accepted(&reply)),
            (Err(error), Write::Delete) if error.status == Some(404) => Ok(OperationStatus::Succeeded),
            // The upgrade has ended since it was read, or the set has been deleted.
            (Err(error), Write::CancelUpgrade) if matches!(error.status, Some(404 | 409)) => {
                Err(ArmError { class: ErrorClass::Conflict, ..error })
            }
            // An instance was deleted after the listing. Azure answers 400, and a 404 is allowed for too:
            // https://github.com/hashicorp/terraform-provider-azurerm/issues/14499
            (
                Err(error),
                Write::UpdateInstances(_)
                | Write::DeleteInstances(_)
                | Write::Reimage { .. }
                | Write::ReimageVm { .. },
            ) if error.code == "InvalidParameter" || error.status == Some(404) => {
                Err(ArmError { class: ErrorClass::Conflict, ..error })
            }
            (Err(error), _) => Err(error),
        }
    }

    fn take_usage(&self, id: &ScaleSetId) -> RateLimitUsage {
        self.gauge.take(id)
    }
}

/// Gives up early on a read that is only beside the rollout, which would otherwise wait for it.
async fn promptly<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(ArmError::new(ErrorClass::Retry, "Timeout", "Azure did not answer in time"));
    tokio::time::timeout(CHECK_TIMEOUT, read).await.unwrap_or_else(late)
}

/// The items of an array. Any other value has none.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn group_path(id: &ScaleSetId) -> [&str; 4] {
    ["subscriptions", id.subscription(), "resourceGroups", id.resource_group()]
}

fn scope_path(scope: &Scope) -> Vec<&str> {
    let group = scope.resource_group().into_iter().flat_map(|group| ["resourceGroups", group]);
    ["subscriptions", scope.subscription()].into_iter().chain(group).collect()
}

fn without_nulls(mut body: Value) -> Value {
    if let Some(members) = body.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    body
}
