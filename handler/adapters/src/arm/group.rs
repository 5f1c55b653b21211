//! The resources of a group of plain VMs, which belong to three providers.

use azure_core::http::Method;
use futures::{StreamExt, TryStreamExt, future, stream};
use rollset_compute::{ArmError, ErrorClass, GroupSnapshot, OperationStatus, ResourceWrite};
use rollset_engine::Permit;
use rollset_spec::{Live, ResourceKey, ResourceKind, ScaleSetId};
use url::Url;

use super::transport::Call;
use super::{API_VERSION, Arm, NETWORK_API_VERSION, Result, group_path, instances, operation};

const RESOURCE_GROUP_API_VERSION: &str = "2021-04-01";

/// How many VMs are read at once. Each needs a GET, because a resource group's list lacks power states.
const CONCURRENT_READS: usize = 8;

/// Azure reserves a NIC for three minutes after its VM is deleted or fails, which outlasts a conflict's retries:
/// <https://github.com/Azure/karpenter-provider-azure/issues/92>
const NIC_IS_RESERVED: &str = "NicReservedForAnotherVm";

/// rollset writes resources in dependency order, so these codes first mean that one resource provider lags behind
/// another, and are retried as conflicts.
const PROVIDER_LAG: [&str; 6] = [
    "InUseNetworkSecurityGroupCannotBeDeleted",
    "InvalidResourceReference",
    "NicInUse",
    "PublicIPAddressCannotBeDeleted",
    "ReferencedResourceNotProvisioned",
    "StorageAccountOperationInProgress",
];

fn api_version(kind: ResourceKind) -> &'static str {
    match kind {
        ResourceKind::AvailabilitySet | ResourceKind::Vm => API_VERSION,
        ResourceKind::SecurityGroup | ResourceKind::PublicIp | ResourceKind::Nic => NETWORK_API_VERSION,
        ResourceKind::Disk => "2024-03-02",
        ResourceKind::Storage => "2023-05-01",
    }
}

impl Arm {
    fn kind_url(&self, id: &ScaleSetId, kind: ResourceKind, rest: &[&str]) -> Url {
        self.url_of([&group_path(id)[..], &["providers"], &kind.arm_type(), rest].concat(), api_version(kind))
    }

    pub(super) async fn group_snapshot(
        &self,
        id: &ScaleSetId,
        expected: &[ResourceKey],
    ) -> Result<GroupSnapshot> {
        let mut snapshot = GroupSnapshot::default();
        let url = self.url_of(group_path(id), RESOURCE_GROUP_API_VERSION);
        let Some(resource_group) = self.get(id, url).await? else { return Ok(snapshot) };
        snapshot.inventory.location = Some(Live::new(resource_group).location().to_owned());

        let resources = &mut snapshot.inventory.resources;
        // Storage allows a subscription 100 lists in five minutes, in each region:
        // https://learn.microsoft.com/azure/azure-resource-manager/management/request-limits-and-throttling
        let kinds = ResourceKind::ALL.into_iter().filter(|kind| *kind != ResourceKind::Storage);
        let listings: Vec<_> =
            kinds.clone().map(|kind| self.list(Some(id), self.kind_url(id, kind, &[]))).collect();
        for (kind, entries) in kinds.zip(future::try_join_all(listings).await?) {
            for entry in entries {
                let Some(name) = entry["name"].as_str() else { continue };
                resources.insert(ResourceKey::new(kind, name), Live::new(entry));
            }
        }
        snapshot.unlisted = expected.iter().filter(|key| !resources.contains_key(key)).cloned().collect();
        let vms = resources.keys().filter(|key| key.kind == ResourceKind::Vm && key.number_in(id).is_some());
        let to_read: Vec<_> = vms.chain(&snapshot.unlisted).cloned().collect();

        let read = async |key| self.read_resource(id, &key).await.map(|live| (key, live));
        let mut reads = stream::iter(to_read).map(read).buffered(CONCURRENT_READS);
        while let Some((key, live)) = reads.try_next().await? {
            let Some(live) = live else {
                resources.remove(&key);
                continue;
            };
            if key.kind == ResourceKind::Vm {
                let instance = instances::read(live.body())?;
                snapshot.machines.extend(instance.map(|instance| (key.clone(), instance)));
            }
            resources.insert(key, live);
        }
        Ok(snapshot)
    }

    pub(super) async fn read_resource(&self, id: &ScaleSetId, key: &ResourceKey) -> Result<Option<Live>> {
        let mut url = self.kind_url(id, key.kind, &[&key.name]);
        if key.kind == ResourceKind::Vm {
            url.query_pairs_mut().append_pair("$expand", "instanceView");
        }
        Ok(self.get(id, url).await?.map(Live::new))
    }

    pub(super) async fn write_resource(
        &self,
        id: &ScaleSetId,
        key: &ResourceKey,
        write: &ResourceWrite,
        permit: Permit<'_>,
    ) -> Result<OperationStatus> {
        let url = |action: &[&str]| self.kind_url(id, key.kind, &[&[key.name.as_str()], action].concat());
        let call = match write {
            ResourceWrite::Create(body) => Call::create(url(&[]), body, permit),
            ResourceWrite::Update(update, etag) => Call::update(url(&[]), update, etag.as_deref(), permit),
            ResourceWrite::Delete => Call::write(Method::Delete, url(&[]), permit),
            ResourceWrite::Deallocate => Call::write(Method::Post, url(&["deallocate"]), permit),
            ResourceWrite::Start => Call::write(Method::Post, url(&["start"]), permit),
        };
        let error = match self.exchange(Some(id), call).await {
            Ok(reply) => return Ok(operation::accepted(&reply)),
            Err(error) => error,
        };
        let class = match (write, error.status) {
            (ResourceWrite::Delete, Some(404)) => return Ok(OperationStatus::Succeeded),
            // The resource has been deleted since it was read.
            (ResourceWrite::Update(..) | ResourceWrite::Deallocate | ResourceWrite::Start, Some(404)) => {
                ErrorClass::Conflict
            }
            _ if error.code == NIC_IS_RESERVED => ErrorClass::Retry,
            _ if PROVIDER_LAG.contains(&error.code.as_str()) => ErrorClass::Conflict,
            _ => error.class,
        };
        Err(ArmError { class, ..error })
    }
}
