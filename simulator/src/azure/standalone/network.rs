//! Network interfaces and public addresses.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::accept::{Draft, refusal};
use super::{Resource, ResourceId, ResourceKind, Standalone};
use crate::azure::error::Checked;
use crate::azure::instance::Power;
use crate::json::{self, at, fill, items, text};

pub(super) const CONFIGURATIONS: &str = "/properties/ipConfigurations";
pub(super) const SECURITY_GROUP: &str = "/properties/networkSecurityGroup/id";
/// Within an IP configuration, as are the next two.
pub(super) const PUBLIC_IP: &str = "/properties/publicIPAddress/id";
pub(super) const PRIVATE_ADDRESS: &str = "/properties/privateIPAddress";
const SUBNET: &str = "/properties/subnet/id";

const ADDRESS: &str = "/properties/ipAddress";
const ALLOCATION: &str = "/properties/publicIPAllocationMethod";
const LABEL: &str = "/properties/dnsSettings/domainNameLabel";
const FQDN: &str = "/properties/dnsSettings/fqdn";

/// Azure keeps a subnet's first four addresses.
const FIRST_PRIVATE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 4);
/// A range set aside for tests (RFC 2544), so that no address is a real host's.
const FIRST_PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);

impl Standalone {
    pub(super) fn accept_nic(&self, draft: &mut Draft<'_>) -> Checked {
        let mut configurations = items(&draft.model, CONFIGURATIONS).to_vec();
        if configurations.is_empty() {
            let message = format!("Network interface {} must have an IP configuration.", draft.id);
            return Err(refusal("NetworkInterfaceMustHaveAtLeastOneIpConfiguration", message));
        }
        let before = items(draft.before(CONFIGURATIONS), "");
        let primary = before.iter().find(|old| at(old, "/properties/primary") == true);
        if primary.is_some_and(|primary| json::named(&configurations, text(primary, "/name")).is_none()) {
            let message = format!("The primary IP configuration of {} cannot be deleted.", draft.id);
            return Err(refusal("IpConfigDeleteNotSupported", message));
        }
        for index in 0..configurations.len() {
            let (done, rest) = configurations.split_at_mut(index);
            let configuration = &mut rest[0];
            self.assign_address(draft, configuration, done)?;
            fill(configuration, "/properties/primary", index == 0);
            fill(configuration, "/properties/privateIPAddressVersion", "IPv4");
            self.check_reference(draft, ResourceKind::PublicIp, text(configuration, PUBLIC_IP))?;
        }
        self.check_reference(draft, ResourceKind::SecurityGroup, text(&draft.model, SECURITY_GROUP))?;

        *json::slot(&mut draft.model, CONFIGURATIONS) = configurations.into();
        fill(&mut draft.model, "/kind", "Regular");
        let properties = &mut draft.model["properties"];
        fill(properties, "/dnsSettings/dnsServers", json!([]));
        fill(properties, "/dnsSettings/appliedDnsServers", json!([]));
        fill(properties, "/hostedWorkloads", json!([]));
        fill(properties, "/tapConfigurations", json!([]));
        for switch in ["/enableAcceleratedNetworking", "/enableIPForwarding", "/vnetEncryptionSupported"] {
            fill(properties, switch, false);
        }
        fill(properties, "/dnsSettings/internalDomainNameSuffix", "simulated.ax.internal.cloudapp.net");
        fill(properties, "/nicType", "Standard");
        Ok(())
    }

    /// Gives an IP configuration its private address: the one it asks for, the one it had, or the lowest free.
    fn assign_address(&self, draft: &Draft<'_>, configuration: &mut Value, siblings: &[Value]) -> Checked {
        const METHOD: &str = "/properties/privateIPAllocationMethod";
        let subnet = text(configuration, SUBNET).to_lowercase();
        if text(configuration, "/name").is_empty() || !subnet.contains("/subnets/") {
            let message = "An IP configuration needs a name and a subnet's id.";
            return Err(refusal("InvalidRequestFormat", message));
        }
        let before = json::named(items(draft.before(CONFIGURATIONS), ""), text(configuration, "/name"));
        let in_subnet = |other: &&Value| text(other, SUBNET).eq_ignore_ascii_case(&subnet);
        let key = draft.id.key();
        let others = self.all.iter().filter(|(other, _)| **other != key);
        let others = others.flat_map(|(_, other)| items(&other.model, CONFIGURATIONS)).chain(siblings);
        let taken: BTreeSet<_> = others.filter(in_subnet).map(|other| text(other, PRIVATE_ADDRESS)).collect();

        fill(configuration, METHOD, "Dynamic");
        let address = if text(configuration, METHOD).eq_ignore_ascii_case("Static") {
            Some(text(configuration, PRIVATE_ADDRESS).to_owned())
        } else if let Some(before) = before.filter(in_subnet) {
            Some(text(before, PRIVATE_ADDRESS).to_owned())
        } else {
            let mut all =
                (FIRST_PRIVATE.to_bits()..u32::MAX).map(|bits| Ipv4Addr::from_bits(bits).to_string());
            all.find(|address| !taken.contains(address.as_str()))
        };
        let address = address.filter(|address| address.parse::<Ipv4Addr>().is_ok());
        let address =
            address.ok_or_else(|| refusal("PrivateIPAddressMissing", "A static address must be given."))?;
        if taken.contains(address.as_str()) {
            return Err(refusal("PrivateIPAddressInUse", format!("The address {address} is in use.")));
        }
        *json::slot(configuration, PRIVATE_ADDRESS) = address.into();
        Ok(())
    }

    fn check_reference(&self, draft: &Draft<'_>, kind: ResourceKind, id: &str) -> Checked {
        if id.is_empty() {
            return Ok(());
        }
        let Some(used) = self.find_in_region(draft, kind, id) else {
            let message =
                format!("Resource {id} referenced by resource {} was not found in its region.", draft.id);
            return Err(refusal("InvalidResourceReference", message));
        };
        used.check_provisioned(draft.id)?;
        if kind == ResourceKind::PublicIp
            && let Some(other) = self.other_user(used, draft.id)
        {
            return Err(refusal("PublicIPAddressInUse", format!("{id} is in use by {}.", other.id)));
        }
        Ok(())
    }

    pub(super) fn accept_public_ip(&self, draft: &mut Draft<'_>, basic_is_retired: bool) -> Checked {
        draft.inherit(&["/sku", "/zones", ADDRESS]);
        let model = &mut draft.model;
        fill(model, "/sku/name", "Basic");
        fill(model, "/sku/tier", "Regional");
        fill(model, ALLOCATION, "Dynamic");
        fill(model, "/properties/publicIPAddressVersion", "IPv4");
        fill(model, "/properties/idleTimeoutInMinutes", 4);
        fill(model, "/properties/ipTags", json!([]));
        fill(model, "/properties/ddosSettings/protectionMode", "VirtualNetworkInherited");

        let (id, basic) = (draft.id, text(model, "/sku/name").eq_ignore_ascii_case("Basic"));
        if basic && draft.previous.is_none() && basic_is_retired {
            let message = "Cannot create more than 0 IPv4 Basic SKU public IP addresses in this region.";
            return Err(refusal("IPv4BasicSkuPublicIpCountLimitReached", message));
        }
        if !basic && !is_static(&draft.model) {
            let message = format!("Standard public IP {id} must have the allocation method Static.");
            return Err(refusal("StandardSkuPublicIPAddressesMustBeStatic", message));
        }
        // The one change of SKU that Azure documents: a static Basic address that nothing uses is upgraded.
        let upgradable =
            draft.previous.is_some_and(|old| is_static(&old.model)) && self.users(id).next().is_none();
        if draft.changes("/sku/name") && (basic || !upgradable) {
            let message = format!("The SKU of {id} cannot change.");
            return Err(refusal("PublicIPAddressSkuCannotBeChanged", message));
        }
        if draft.changes("/zones") {
            let message = format!("The zones of {id} cannot change.");
            return Err(refusal("ResourceAvailabilityZonesCannotBeModified", message));
        }
        self.name_in_dns(draft)
    }

    fn name_in_dns(&self, draft: &mut Draft<'_>) -> Checked {
        let Some(label) = at(&draft.model, LABEL).as_str() else {
            json::remove(&mut draft.model, "/properties/dnsSettings");
            return Ok(());
        };
        let valid = (3..=63).contains(&label.len())
            && label.starts_with(|first: char| first.is_ascii_lowercase())
            && !label.ends_with('-')
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if !valid {
            let message = format!("The domain name label {label} is invalid.");
            return Err(refusal("InvalidDomainNameLabel", message));
        }
        let fqdn = format!("{label}.{}.cloudapp.azure.com", draft.location());
        let mut holders =
            self.of_kind(ResourceKind::PublicIp).filter(|other| text(&other.model, FQDN) == fqdn);
        if holders.any(|holder| holder.id.key() != draft.id.key()) {
            let message = format!("DNS record {fqdn} is used by another public IP.");
            return Err(refusal("DnsRecordInUse", message));
        }
        *json::slot(&mut draft.model, FQDN) = fqdn.into();
        Ok(())
    }

    /// A static public IP gets its address once it is provisioned. A dynamic one has an address only while it
    /// leads to an allocated VM, and another each time.
    pub(super) fn lease_public_addresses(&mut self) {
        let due = self.of_kind(ResourceKind::PublicIp).filter(|ip| {
            let has_address = !at(&ip.model, ADDRESS).is_null();
            if is_static(&ip.model) {
                return !has_address && ip.state() == "Succeeded";
            }
            let mut vms = self.users(&ip.id).flat_map(|nic| self.users(&nic.id));
            has_address != vms.any(|vm| vm.has_booted() && vm.power() != Some(Power::Deallocated))
        });
        for key in due.map(|ip| ip.id.key()).collect::<Vec<_>>() {
            let Some(ip) = self.all.get_mut(&key) else { continue };
            if at(&ip.model, ADDRESS).is_null() {
                self.public_addresses_issued += 1;
                let address = Ipv4Addr::from_bits(FIRST_PUBLIC.to_bits() + self.public_addresses_issued);
                *json::slot(&mut ip.model, ADDRESS) = address.to_string().into();
            } else {
                json::remove(&mut ip.model, ADDRESS);
            }
        }
    }
}

impl Resource {
    /// Refuses to delete a NIC, or give it to `taker`, while it is held for another VM.
    pub(super) fn check_not_reserved(&self, taker: Option<&ResourceId>, now: Timestamp) -> Checked {
        match &self.reserved {
            Some((vm, until)) if now < *until && taker.is_none_or(|taker| taker.key() != *vm) => {
                let message =
                    format!("{} is reserved for 180 seconds for the virtual machine {vm}.", self.id);
                Err(refusal("NicReservedForAnotherVm", message))
            }
            _ => Ok(()),
        }
    }
}

fn is_static(public_ip: &Value) -> bool {
    text(public_ip, ALLOCATION).eq_ignore_ascii_case("Static")
}
