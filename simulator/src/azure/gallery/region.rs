//! Regions, which galleries spell as `West Europe` and scale sets as `westeurope`.

const DISPLAY_NAMES: &str = "Australia East, Australia Southeast, Brazil South, Canada Central, Canada East, \
    Central India, Central US, East Asia, East US, East US 2, France Central, Germany West Central, \
    Italy North, Japan East, Japan West, Korea Central, North Central US, North Europe, Norway East, \
    Poland Central, South Africa North, South Central US, South India, Southeast Asia, Spain Central, \
    Sweden Central, Switzerland North, UAE North, UK South, UK West, West Central US, West Europe, West US, \
    West US 2, West US 3";

/// The form in which regions are compared.
pub(super) fn key(name: &str) -> String {
    name.to_lowercase().replace(' ', "")
}

/// The keys of the regions whose display names are known.
pub(super) fn known() -> impl Iterator<Item = String> {
    DISPLAY_NAMES.split(", ").map(key)
}

pub(super) fn display_name(region: &str) -> &str {
    DISPLAY_NAMES.split(", ").find(|name| key(name) == region).unwrap_or(region)
}
