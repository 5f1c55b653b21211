//! What `vm_os_simple` stands for, and whether Azure still offers it.
//!
//! Support follows Microsoft's "Endorsed Linux distributions on Azure" of 10 November 2026.

/// Whether Azure still offers an image. An outdated image holds the URN of a current replacement.
#[derive(Clone, Copy)]
pub enum Support {
    Current,
    /// The image is past its support, but is still listed or was recently seen in use.
    EndOfLife(&'static str),
    Withdrawn(&'static str),
}

pub struct SimpleImage {
    name: &'static str,
    /// Publisher, offer and SKU.
    pub urn: [&'static str; 3],
    pub support: Support,
}

const SLES: &str = "SUSE:sles-15-sp7:gen2";

const ALL: [SimpleImage; 8] = [
    simple(
        "UbuntuServer",
        ["Canonical", "UbuntuServer", "18.04-LTS"],
        Support::EndOfLife("Canonical:ubuntu-24_04-lts:server"),
    ),
    simple("WindowsServer", ["MicrosoftWindowsServer", "WindowsServer", "2019-Datacenter"], Support::Current),
    simple("RHEL", ["RedHat", "RHEL", "8.2"], Support::EndOfLife("RedHat:RHEL:9-lvm-gen2")),
    simple("openSUSE-Leap", ["SUSE", "openSUSE-Leap", "15.1"], Support::Withdrawn(SLES)),
    simple("CentOS", ["OpenLogic", "CentOS", "7.6"], Support::Withdrawn("almalinux:almalinux-x86_64:9-gen2")),
    simple("Debian", ["credativ", "Debian", "9"], Support::Withdrawn("Debian:debian-12:12-gen2")),
    simple(
        "CoreOS",
        ["CoreOS", "CoreOS", "Stable"],
        Support::Withdrawn("kinvolk:flatcar-container-linux-corevm-amd64:stable-gen2"),
    ),
    simple("SLES", ["SUSE", "SLES", "12-SP2"], Support::Withdrawn(SLES)),
];

pub const NAMES: [&str; ALL.len()] = {
    let (mut names, mut index) = ([""; ALL.len()], 0);
    while index < ALL.len() {
        names[index] = ALL[index].name;
        index += 1;
    }
    names
};

const fn simple(name: &'static str, urn: [&'static str; 3], support: Support) -> SimpleImage {
    SimpleImage { name, urn, support }
}

pub fn named(name: &str) -> Option<&'static SimpleImage> {
    ALL.iter().find(|image| image.name == name)
}
