//! The inputs of a group of plain VMs, under the names of Terraform's `Azure/compute/azurerm` module.
//!
//! A group's model holds these, and not an ARM body. `crate::group` makes the resources from them.

use super::prelude::*;
use super::{meta, scale_set, storage};
use crate::field::Kind;
use crate::field::resource_type::GROUP;
use crate::group::{formats, images};

/// The most VMs that an availability set can hold.
pub const MAX_MACHINES: i64 = 200;

/// An input that is stored under its own name, and whose changes touch no VM.
const fn input(name: &'static str, kind: Kind) -> Field {
    at(name, name, kind)
}

const fn at(path: &'static str, name: &'static str, kind: Kind) -> Field {
    Field::new(path, kind).named(GROUP, name).no_impact()
}

pub const HOSTNAME: Field = at(meta::NAME.path, "vm_hostname", Text(Checked(formats::check_hostname)))
    .doc("The stem of every name.")
    .default(GROUP, Word("myvm"));
pub const LOCATION: Field =
    input("location", Text(Location)).doc("The region, by default the resource group's. It cannot change.");
pub const ZONE: Field = input("zone", Text(Zone)).doc(
    "The zone of the VMs, their disks and public IPs, in place of an availability set. It cannot change.",
);
pub const INSTANCES: Field = input("nb_instances", Int(0, MAX_MACHINES))
    .doc("How many VMs. Lowering it deletes the last ones. If it is left out, a new group gets 1 and any other stays as it is.");
pub const SIZE: Field =
    input("vm_size", Text(Name)).doc("The VM size.").default(GROUP, Word("Standard_D2s_v3")).updates();
pub const FAULT_DOMAINS: Field = input("as_platform_fault_domain_count", Int(1, 3))
    .doc("The availability set's fault domains. It cannot change.")
    .default(GROUP, Number(2));
pub const UPDATE_DOMAINS: Field = input("as_platform_update_domain_count", Int(1, 20))
    .doc("The availability set's update domains. It cannot change.")
    .default(GROUP, Number(2));

pub const SIMPLE_IMAGE: Field = at("meta.image", "vm_os_simple", Choice(&images::NAMES))
    .doc("A short name for an image. Those that Azure no longer offers are refused.");
pub const IMAGE: Field = at(storage::IMAGE.path, "vm_os_id", Text(ImageId))
    .doc("A managed or gallery image. It wins over the other `vm_os_` inputs.")
    .wire(Wire::Image)
    .replaces();
/// A marketplace image's publisher, offer, SKU and version, in the order of a URN.
pub const MARKETPLACE_IMAGE: [Field; 4] = [
    image_part(0, "vm_os_publisher").doc("A marketplace image's publisher. It wins over `vm_os_simple`."),
    image_part(1, "vm_os_offer").doc("Its offer, likewise."),
    image_part(2, "vm_os_sku").doc("Its SKU, likewise."),
    image_part(3, "vm_os_version").doc("Its version, by default `latest`."),
];
pub const IS_WINDOWS: Field = input("is_windows_image", Bool)
    .doc("The image is Windows, which `WindowsServer` as offer or short name implies. It cannot change.");
pub const LICENSE: Field = input("license_type", Choice(&["Windows_Client", "Windows_Server"]))
    .doc("A licence that you bring. Windows only.");

const fn image_part(index: usize, name: &'static str) -> Field {
    let part = &storage::MARKETPLACE_IMAGE[index];
    at(part.path, name, part.kind).tracking(Nested).replaces()
}

pub const USERNAME: Field = input("admin_username", Text(Name))
    .doc("The administrator's user name.")
    .default(GROUP, Word("azureuser"))
    .replaces();
pub const PASSWORD: Field = input("admin_password", Secret(SecretKind::Text))
    .doc("The administrator's password. Needed on Windows, and where `enable_ssh_key` is false.")
    .replaces();
pub const CUSTOM_DATA: Field = Field::new("custom_data", Secret(SecretKind::Data))
    .doc("Read at first boot, as text or base64. Linux only.")
    .named_via(GROUP, "custom_data", Via::PlainOrBase64)
    .replaces();
pub const USES_KEYS: Field = input("enable_ssh_key", Bool)
    .doc("On Linux, install the keys and turn password login off.")
    .default(GROUP, Flag(true))
    .replaces();
pub const KEY_FILE: Field = at("meta.key_file", "ssh_key", Text(Free)).doc(
    "The path of a public key, which the command line reads: `~/.ssh/id_rsa.pub` unless this is `\"\"`.",
);
pub const MORE_KEY_FILES: Field =
    at("meta.key_files", "extra_ssh_keys", Sequence(Free)).doc("The paths of more public keys.");
pub const KEYS: Field = input("ssh_key_values", Set(SshKey)).doc("Public keys as text.").replaces();

pub const VAULT: Field =
    input("source_vault_id", Text(Id("vaults"))).doc("The vault.").required(GROUP).updates();
pub const CERTIFICATE: Field = input("certificate_url", Text(Url))
    .doc("The certificate's secret URL, with its version.")
    .required(GROUP)
    .key()
    .updates();
pub const CERTIFICATE_STORE: Field = input("certificate_store", Text(Name))
    .doc("The certificate store, such as `My`. Windows only.")
    .key()
    .updates();
pub const CERTIFICATES: Field = input("os_profile_secrets", List(&[CERTIFICATE, CERTIFICATE_STORE, VAULT]))
    .doc("Certificates to install.")
    .updates();

pub const IDENTITY_TYPE: Field =
    input("identity_type", Choice(&["SystemAssigned", "UserAssigned", "SystemAssigned, UserAssigned"]))
        .doc("The kinds of managed identity. With `identity_ids`, by default `UserAssigned`.");
pub const IDENTITY_IDS: Field =
    input("identity_ids", scale_set::IDENTITY_IDS.kind).doc(scale_set::IDENTITY_IDS.doc);

const DISK_TYPES: Kind = storage::OS_DISK_TYPE.kind;

pub const OS_DISK_TYPE: Field = input("storage_account_type", DISK_TYPES)
    .doc("The OS disk's type. A change deallocates each VM.")
    .default(GROUP, Word("Premium_LRS"))
    .updates();
pub const OS_DISK_SIZE: Field = input("storage_os_disk_size_gb", Size(1, 4095))
    .doc("The OS disk's size, likewise. It can only grow.")
    .updates();
pub const DATA_DISKS: Field = input("nb_data_disk", Int(0, 64))
    .doc("Data disks for each VM. One that is taken away is detached and kept.")
    .default(GROUP, Number(0))
    .updates();
pub const DATA_DISK_TYPE: Field = input("data_sa_type", DISK_TYPES)
    .doc("The type of every data disk. A change deallocates each VM.")
    .default(GROUP, Word("Standard_LRS"))
    .updates();
pub const DATA_DISK_SIZE: Field = input("data_disk_size_gb", Int(1, 32_767))
    .doc("The size of each, likewise. It can only grow.")
    .default(GROUP, Number(30))
    .updates();
pub const EXTRA_DISK_NAME: Field = input("name", Text(Checked(formats::check_disk_suffix)))
    .doc("The end of the disk's name.")
    .required(GROUP)
    .key()
    .updates();
pub const EXTRA_DISK_SIZE: Field =
    input("size", Int(1, 32_767)).doc("Its size in GB.").required(GROUP).updates();
pub const EXTRA_DISKS: Field = input("extra_disks", List(&[EXTRA_DISK_NAME, EXTRA_DISK_SIZE]))
    .doc("More data disks for each VM.")
    .ordered(GROUP)
    .updates();
pub const DELETES_OS_DISK: Field = input("delete_os_disk_on_termination", Bool)
    .doc("Delete a VM's OS disk when the group shrinks or is deleted. Replacing a VM always does.");
pub const DELETES_DATA_DISKS: Field = input("delete_data_disks_on_termination", Bool).doc(
    "Delete a VM's data disks when the group shrinks or is deleted. Replacing a VM never does. Linux only.",
);

pub const SUBNET: Field =
    input("vnet_subnet_id", Text(Id("subnets"))).doc("The subnet of every NIC.").required(GROUP).updates();
pub const ACCELERATED: Field = input("enable_accelerated_networking", Bool)
    .doc("Accelerated networking. A change deallocates each VM.")
    .updates();
pub const PUBLIC_IPS: Field = input("nb_public_ip", Int(0, MAX_MACHINES))
    .doc("How many public IPs. The first VMs get one each.")
    .default(GROUP, Number(1));
pub const IP_SKU: Field = input("public_ip_sku", Choice(&["Standard", "Basic"]))
    .doc("`Standard` for a new address. Azure has retired `Basic`, which only an adopted one can be.")
    .tracking(Computed);
pub const IP_ALLOCATION: Field = input("allocation_method", Choice(&["Static", "Dynamic"]))
    .doc("`Static` for a new address. Only a `Basic` one can be `Dynamic`.")
    .tracking(Computed);
pub const DNS_LABELS: Field = input("public_ip_dns", Sequence(DnsLabel))
    .doc("The DNS label of each public IP in turn, or `null` for none.");
pub const PORT: Field = input("remote_port", Text(Checked(formats::check_port)))
    .doc("A TCP port or range to open in the security group.");
pub const SOURCES: Field = input("source_address_prefixes", Set(Checked(formats::check_prefix)))
    .doc("Who may reach that port, which cannot be opened without this. `0.0.0.0/0` is everyone.");

pub const DIAGNOSTICS: Field = input("boot_diagnostics", Bool)
    .doc("Keep each VM's console log, in a storage account of the group's own.");
pub const DIAGNOSTICS_SKU: Field =
    input("boot_diagnostics_sa_type", Choice(&["Standard_LRS", "Standard_GRS", "Standard_RAGRS"]))
        .doc("That account's type. Azure takes neither premium nor zone-redundant storage for this.")
        .default(GROUP, Word("Standard_LRS"));
pub const TAGS: Field = input("tags", Tags)
    .doc("Tags for every resource, by default `{ source: terraform }`. Those that others add are kept.");

/// Every input, in the order in which plans and the reference show them.
pub const FIELDS: &[Field] = &[
    HOSTNAME,
    meta::RESOURCE_GROUP.named(GROUP, "resource_group_name").required(GROUP),
    LOCATION,
    ZONE,
    INSTANCES,
    SIZE,
    FAULT_DOMAINS,
    UPDATE_DOMAINS,
    SIMPLE_IMAGE,
    IMAGE,
    MARKETPLACE_IMAGE[0],
    MARKETPLACE_IMAGE[1],
    MARKETPLACE_IMAGE[2],
    MARKETPLACE_IMAGE[3],
    IS_WINDOWS,
    LICENSE,
    USERNAME,
    PASSWORD,
    CUSTOM_DATA,
    USES_KEYS,
    KEY_FILE,
    MORE_KEY_FILES,
    KEYS,
    CERTIFICATES,
    IDENTITY_TYPE,
    IDENTITY_IDS,
    OS_DISK_TYPE,
    OS_DISK_SIZE,
    DATA_DISKS,
    DATA_DISK_TYPE,
    DATA_DISK_SIZE,
    EXTRA_DISKS,
    DELETES_OS_DISK,
    DELETES_DATA_DISKS,
    SUBNET,
    ACCELERATED,
    PUBLIC_IPS,
    IP_SKU,
    IP_ALLOCATION,
    DNS_LABELS,
    PORT,
    SOURCES,
    DIAGNOSTICS,
    DIAGNOSTICS_SKU,
    TAGS,
];
