//! The forms of text that only a group's inputs have.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::problem::ParseError;

/// A VM's name has at most 64 characters, of which `-vmWindows-199` takes 14.
pub fn check_hostname(text: &str) -> Result<(), ParseError> {
    let valid = text.len() <= 50
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric());
    ParseError::unless(
        valid,
        "must be at most 50 ASCII letters, digits, hyphens and full stops, with a letter or digit at each end",
    )
}

pub fn check_disk_suffix(text: &str) -> Result<(), ParseError> {
    let valid =
        text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) && !text.ends_with(['.', '-']);
    ParseError::unless(valid, "must be ASCII letters, digits and `_-.`, and not end in `.` or `-`")
}

pub fn check_port(text: &str) -> Result<(), ParseError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let [first, last] = [first, last].map(|port| port.parse::<u16>().ok());
    let valid = text == "*" || (!text.contains('+') && first.is_some() && first <= last);
    ParseError::unless(valid, "must be a port such as 22, a range such as 8000-8080, or `*`")
}

/// Azure refuses a service tag, such as `Internet`, in a list of sources:
/// <https://github.com/ansible-collections/azure/pull/640>
pub fn check_prefix(text: &str) -> Result<(), ParseError> {
    ParseError::unless(range_of(text).is_some(), "must be an IP address or a range, such as 203.0.113.0/24")
}

/// The addresses that an address or a range in CIDR form stands for.
pub fn range_of(text: &str) -> Option<RangeInclusive<IpAddr>> {
    let network = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
    Some(network.network()..=network.broadcast())
}
