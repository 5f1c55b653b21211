//! Valid requests at random, for property tests.
//!
//! Arguments are drawn from the declarations and kept only if the request still reads without a warning, so a
//! new field or rule is covered without a change here.

mod respell;

use serde_json::{Map, Value, json};

pub use self::respell::arbitrary_respelling;
use crate::catalog::{self, network};
use crate::field::block::{Block, Content};
use crate::field::{Field, Format, Kind, ResourceType};
use crate::secret::SecretKind;
use crate::{Origin, read};

const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";

/// Arguments that are declared optional, but that a rule or any working scale set needs.
const ALWAYS_GIVEN: &[&str] = &[
    "admin_password",
    "admin_ssh_key",
    "admin_username",
    "capacity",
    "instances",
    "network_interface",
    "offer",
    "os_disk",
    "os_profile",
    "primary",
    "publisher",
    "sku",
    "sku_name",
    "source_image_reference",
    "storage_profile_image_reference",
    "subnet_id",
    "version",
];

/// Arguments that are valid only together, and so would seldom be drawn one at a time.
const TOGETHER: &[&[&str]] = &[
    &["priority", "eviction_policy"],
    &["upgrade_mode", "upgrade_policy_mode", "rolling_upgrade_policy", "health_probe_id"],
    &["secure_boot_enabled", "vtpm_enabled", "os_disk"],
];

/// A valid `apply` request of one of the four types. The same seed gives the same request.
pub fn arbitrary_request(seed: u64) -> Value {
    let mut generator = Generator { state: seed, windows: false, density: 0 };
    let kind = *generator.pick(&ResourceType::ALL);
    generator.windows =
        kind == ResourceType::Windows || (kind != ResourceType::Linux && generator.chance(50));
    let arguments = catalog::arguments(kind);
    let name = kind.terraform_name();
    let request = |spec: &Map<_, _>| json!({ "type": name, "subscription_id": SUBSCRIPTION, "spec": spec });
    let is_valid = |spec: &Map<String, Value>| {
        let requests = read(request(spec).to_string().as_bytes(), Origin::Message);
        requests.is_ok_and(|requests| requests.iter().all(|request| request.warnings.is_empty()))
    };

    let mut spec = Map::new();
    while !is_valid(&spec) {
        spec = generator.block(arguments, 0);
        spec.insert("name".to_owned(), format!("set{}", seed % 1_000_000).into());
    }
    generator.density = 45;
    let inputs = || arguments.entries.iter().filter(|entry| entry.name != "name");
    let singly = inputs().map(|entry| std::slice::from_ref(&entry.name));
    for names in TOGETHER.iter().copied().chain(singly) {
        if generator.chance(50) {
            let mut candidate = spec.clone();
            for entry in inputs().filter(|entry| names.contains(&entry.name) && !entry.is_output()) {
                candidate.insert(entry.name.to_owned(), generator.content(entry.name, &entry.content, 0));
            }
            if is_valid(&candidate) {
                spec = candidate;
            }
        }
    }
    request(&spec)
}

struct Generator {
    state: u64,
    windows: bool,
    /// The percentage of optional arguments to give.
    density: u64,
}

impl Generator {
    /// A number below `bound`, by the `SplitMix64` algorithm.
    fn below(&mut self, bound: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn chance(&mut self, percent: u64) -> bool {
        self.below(100) < percent
    }

    fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[usize::try_from(self.below(options.len() as u64)).unwrap_or_default()]
    }

    fn between(&mut self, least: i64, most: i64) -> i64 {
        least + self.below(most.abs_diff(least) + 1).cast_signed()
    }

    /// `index` is the block's position in its list, or 0 for a single block.
    fn block(&mut self, block: &Block, index: u64) -> Map<String, Value> {
        let own = if self.windows { "windows_config" } else { "linux_config" };
        let other = if self.windows { "linux_config" } else { "windows_config" };
        let mut drawn = Map::new();
        for entry in block.usual_entries().filter(|entry| !entry.name.contains(other)) {
            let is_always_given = ALWAYS_GIVEN.contains(&entry.name) || entry.name.contains(own);
            if entry.is_required || is_always_given || self.chance(self.density) {
                drawn.insert(entry.name.to_owned(), self.content(entry.name, &entry.content, index));
            }
        }
        drawn
    }

    fn content(&mut self, name: &str, content: &Content, index: u64) -> Value {
        match content {
            Content::Block(block) => self.block(block, index).into(),
            Content::List(_, item) => {
                let count = 1 + u64::from(self.chance(self.density));
                (0..count).map(|index| Value::from(self.block(item, index))).collect()
            }
            Content::Value(field, _) => self.value(name, field, index),
        }
    }

    fn value(&mut self, name: &str, field: &Field, index: u64) -> Value {
        let n = self.below(1000);
        match (field.kind, name) {
            _ if field.path == network::PRIMARY.path => (index == 0).into(),
            _ if field.path == network::IP_VERSION.path && index == 0 => "IPv4".into(),
            _ if field.path == catalog::scale_set::SIZE.path => {
                (*self.pick(&["Standard_D2s_v5", "Standard_D4s_v5"])).into()
            }
            _ if field.path == catalog::os::SYSTEM.path => {
                if self.windows { "Windows" } else { "Linux" }.into()
            }
            (_, "resource_group_name") => "generated".into(),
            (_, "admin_username" | "username") => "azureuser".into(),
            (_, "path") => "/home/azureuser/.ssh/authorized_keys".into(),
            (_, "instances" | "capacity") => self.between(0, 4).into(),
            (_, "type_handler_version") => format!("1.{}", n % 12).into(),
            (Kind::Text(_), "version") => (*self.pick(&["latest", "1.10.0"])).into(),
            (Kind::Bool, _) => self.chance(50).into(),
            (Kind::Int(least, most) | Kind::Size(least, most), _) => {
                self.between(least, most.min(least + 60)).into()
            }
            (Kind::Price | Kind::Decimal, _) => self.pick(&[json!(-1), json!(0.25)]).clone(),
            (Kind::Choice(choices), _) => (*self.pick(choices)).into(),
            (Kind::Text(format), _) => self.text(format).into(),
            (Kind::Set(format) | Kind::Sequence(format), _) => {
                (0..=n % 3).map(|_| self.text(format)).collect()
            }
            (Kind::Tags, _) => {
                json!({ "Cost Centre": format!("Zürich {n}"), "empty": "", format!("tag{}", n % 3): "1.10" })
            }
            (Kind::Json | Kind::Secret(SecretKind::Settings), _) => {
                json!({ "port": n, "uris": ["b", "a"], "off": false, "none": {} })
            }
            (Kind::Secret(SecretKind::Data), _) => self.text(Format::Base64).into(),
            (Kind::Secret(SecretKind::Text), _) => format!("Generated-Pw-{n}!").into(),
            (Kind::List(_) | Kind::Secrets(_) | Kind::Output | Kind::Section, _) => Value::Null,
        }
    }

    fn text(&mut self, format: Format) -> String {
        let n = self.below(1000);
        let providers = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/Shared/providers");
        match format {
            Format::Free | Format::Name | Format::DnsLabel | Format::Checked(_) => format!("Item{n}"),
            Format::Id("subnets") => {
                format!("{providers}/Microsoft.Network/virtualNetworks/main/subnets/s{n}")
            }
            Format::Id("versions") => {
                format!("{providers}/Microsoft.Compute/galleries/main/applications/app{n}/versions/1.0.0")
            }
            Format::Id(segment) => format!("{providers}/Microsoft.Example/{segment}/item{n}"),
            Format::ImageId => {
                let version = if n.is_multiple_of(3) { "latest".to_owned() } else { format!("1.0.{n}") };
                format!("{providers}/Microsoft.Compute/galleries/main/images/web/versions/{version}")
            }
            Format::Location => (*self.pick(&["westeurope", "East US 2"])).to_owned(),
            Format::Zone => (1 + n % 3).to_string(),
            Format::IpAddress if n.is_multiple_of(2) => format!("10.0.0.{}", n % 250),
            Format::IpAddress => format!("fd00::a{n}"),
            Format::Url => format!("https://example.vault.azure.net/secrets/item{n}/0123"),
            Format::SshKey => format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA{n:04}"),
            Format::Base64 => format!("ZWNobyAx{n:04}"),
            Format::Period(least, most) => format!("PT{}M", self.between(least, most)),
            Format::Duration => format!("{}m", 30 + n),
        }
    }
}
