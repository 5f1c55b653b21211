//! The NICs of scale sets, and the members of backend pools.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::name_of;
use crate::azure::error::ArmError;
use crate::azure::instance::Instance;
use crate::azure::page::page;
use crate::azure::route::Incoming;
use crate::azure::set::ScaleSet;
use crate::azure::standalone::ResourceId;
use crate::azure::{Azure, ServeResult, found};
use crate::json::{at, fill, items, text};
use crate::random::Random;

const NICS: &str = "/networkProfile/networkInterfaceConfigurations";
const CONFIGURATIONS: &str = "/properties/ipConfigurations";
const POOLS: [&str; 2] =
    ["/properties/loadBalancerBackendAddressPools", "/properties/applicationGatewayBackendAddressPools"];

/// The address of an instance's `nth` IP configuration, of which the primary is 0. Standalone NICs are
/// given addresses in 10.0.0.0/16, and these start above it.
pub(crate) fn address(number: u32, nth: u32) -> String {
    let offset = ((nth % 15) << 20) + ((number / 250) << 8) + number % 250;
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 1, 0, 4).to_bits().wrapping_add(offset)).to_string()
}

/// An IP configuration in a backend pool.
#[derive(Debug)]
pub(super) struct Member {
    pub id: String,
    pub address: String,
    pub vm_id: String,
}

/// The place of the item that is marked primary, or else the first.
fn primary(all: &[Value]) -> usize {
    all.iter().position(|item| at(item, "/properties/primary") == true).unwrap_or(0)
}

impl ScaleSet {
    /// An instance's NICs, as its own model has them.
    fn nics(&self, instance: &Instance) -> Vec<Value> {
        let models = items(&instance.model.profile, NICS);
        let mut secondaries = 1..;
        let nics = models.iter().enumerate().map(|(place, model)| {
            let is_primary = place == primary(models);
            let mut nic = self.nic(instance, model, is_primary);
            let all = items(model, CONFIGURATIONS);
            let configurations = all.iter().enumerate().map(|(place, model)| {
                let is_first = place == primary(all);
                let nth = if is_primary && is_first { 0 } else { secondaries.next().unwrap_or_default() };
                configuration(&nic, model, &address(instance.address, nth), is_first)
            });
            nic["properties"]["ipConfigurations"] = configurations.collect();
            nic
        });
        nics.collect()
    }

    fn nic(&self, instance: &Instance, model: &Value, is_primary: bool) -> Value {
        let (vm, name) = (self.machine_id(instance), text(model, "/name"));
        let id = if self.is_flexible() {
            self.flexible_nic_id(instance, name)
        } else {
            format!("{vm}/networkInterfaces/{name}")
        };
        let mut random = Random::derived(0, &[instance.vm_id.as_bytes(), name.as_bytes()]);
        let mac = format!("00-0D-3A-{}-{}-{}", random.hex(2), random.hex(2), random.hex(2)).to_uppercase();
        let mut nic = json!({
            "name": name_of(&id),
            "id": id,
            "etag": format!("W/\"{}\"", random.uuid()),
            "properties": {
                "provisioningState": "Succeeded",
                "resourceGuid": random.uuid(),
                "dnsSettings": {
                    "dnsServers": items(model, "/properties/dnsSettings/dnsServers"),
                    "appliedDnsServers": [],
                    "internalDomainNameSuffix": "simulated.ax.internal.cloudapp.net",
                },
                "macAddress": mac,
                "enableAcceleratedNetworking": at(model, "/properties/enableAcceleratedNetworking") == true,
                "enableIPForwarding": at(model, "/properties/enableIPForwarding") == true,
                "virtualMachine": { "id": vm },
                "hostedWorkloads": [],
                "tapConfigurations": [],
        "nicType": "Standard",
        "allowPort25Out": true,
        "auxiliaryMode": "None",
        "auxiliarySku": "None",
        "disableTcpStateTracking": at(model, "/properties/disableTcpStateTracking") == true,
        "enableFpga": at(model, "/properties/enableFpga") == true,
        "vnetEncryptionSupported": false,
            },
        });
        let group = "/properties/networkSecurityGroup";
        fill(&mut nic, group, at(model, group).clone());
        // Recorded: the NIC of an instance that is still being created does not say whether it is primary.
        fill(
            &mut nic,
            "/properties/primary",
            (instance.provisioning_state() != "Creating").then_some(is_primary),
        );
        if self.is_flexible() {
            nic["type"] = "Microsoft.Network/networkInterfaces".into();
            nic["location"] = self.model.location().into();
        }
        nic
    }

    /// Recorded: the suffix of a Flexible VM's NIC is not that of the VM's name.
    pub(in crate::azure) fn flexible_nic_id(&self, instance: &Instance, name: &str) -> String {
        self.id.sibling("Microsoft.Network/networkInterfaces", &format!("{name}-{}", &instance.vm_id[..8]))
    }
}

fn configuration(nic: &Value, model: &Value, address: &str, is_primary: bool) -> Value {
    let name = text(model, "/name");
    let mut body = json!({
        "name": name,
        "id": format!("{}/ipConfigurations/{name}", text(nic, "/id")),
        "etag": nic["etag"],
        "properties": {
            "provisioningState": "Succeeded",
            "privateIPAddress": address,
            "privateIPAllocationMethod": "Dynamic",
            "privateIPAddressVersion": "IPv4",
            "subnet": at(model, "/properties/subnet"),
            "primary": is_primary,
        },
    });
    for pools in POOLS {
        fill(&mut body, pools, Some(items(model, pools)).filter(|pools| !pools.is_empty()));
    }
    body
}

impl Azure {
    pub(super) fn list_nics(&mut self, incoming: &Incoming, set: &str, only: Option<&str>) -> ServeResult {
        let set = self.uniform_set(set, "networkInterfaces")?;
        let instances = match only {
            Some(id) => vec![set.instance(id)?],
            None => set.instances.values().collect(),
        };
        let mut nics = Vec::new();
        for instance in instances {
            let keyed = set.nics(instance).into_iter().enumerate();
            nics.extend(keyed.map(|(place, nic)| (format!("{:08}.{place:03}", instance.slot), nic)));
        }
        Ok(page(incoming, nics.into_iter(), &mut self.world, |nic, _| nic))
    }

    pub(super) fn get_uniform_nic(&self, set: &str, instance: &str, name: &str) -> ServeResult {
        let set = self.uniform_set(set, "networkInterfaces")?;
        Ok(found(
            crate::json::named(&set.nics(set.instance(instance)?), name).ok_or_else(ArmError::no_entity)?,
        ))
    }

    /// The NIC with this id, if it is that of a Flexible set's VM.
    pub(in crate::azure) fn flexible_nic(&self, id: &ResourceId) -> Option<Value> {
        let key = id.key();
        self.sets.values().filter(|set| set.is_flexible()).find_map(|set| {
            let owners = set.instances.values().filter(|vm| key.ends_with(&vm.vm_id[..8]));
            owners.flat_map(|vm| set.nics(vm)).find(|nic| text(nic, "/id").eq_ignore_ascii_case(&key))
        })
    }

    /// The IP configurations that name the pool with this id.
    pub(super) fn members(&self, pool: &str) -> Vec<Member> {
        let of_sets = self.sets.values().flat_map(|set| {
            let instances = set.instances.values();
            instances.flat_map(|vm| set.nics(vm).into_iter().map(|nic| (vm.vm_id.as_str(), nic)))
        });
        let names_pool = |configuration: &&Value| {
            let mut pools = POOLS.iter().flat_map(|pools| items(configuration, pools));
            pools.any(|named| text(named, "/id").eq_ignore_ascii_case(pool))
        };
        let mut members = Vec::new();
        for (vm_id, nic) in of_sets.chain(self.standalone.attached_nics()) {
            members.extend(items(&nic, CONFIGURATIONS).iter().filter(names_pool).map(|configuration| {
                Member {
                    id: text(configuration, "/id").to_owned(),
                    address: text(configuration, "/properties/privateIPAddress").to_owned(),
                    vm_id: vm_id.to_owned(),
                }
            }));
        }
        members
    }
}
