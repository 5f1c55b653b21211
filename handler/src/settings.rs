//! The environment variables, read once.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use rollset_adapters::{CosmosStore, Endpoint, KEY_FILE, SqliteStore, Tokens, key_file};
use rollset_compute::{AllowList, Keyring, ReadRetry, Unset, lifetime};
use rollset_engine::Timing;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::console;
use crate::error::{Error, Result};

pub const TOKEN_SETTING: &str = "ROLLSET_TOKEN";

const PUBLIC_ARM: &str = "https://management.azure.com";

/// Where this process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Environment {
    /// In a Function App, which has no lasting disk and is shared by a team.
    Azure,
    /// Anywhere else, the Functions Core Tools included.
    Local,
}

impl Environment {
    /// Variables that App Service sets. No hosting plan sets them all, and mistaking Azure for a local
    /// machine would lift the allow-lists, so any one of them counts.
    const AZURE_VARIABLES: [&str; 4] =
        ["WEBSITE_SITE_NAME", "WEBSITE_SKU", "WEBSITE_INSTANCE_ID", "WEBSITE_POD_NAME"];

    pub fn read(env: &dyn Fn(&str) -> Option<String>) -> Self {
        if Self::AZURE_VARIABLES.iter().any(|name| env(name).is_some()) { Self::Azure } else { Self::Local }
    }
}

pub struct Settings {
    pub environment: Environment,
    pub allowed: AllowList,
    state_dir: Option<PathBuf>,
    pub arm: Endpoint,
    pub cosmos: Option<Endpoint>,
    pub service_bus: Option<Endpoint>,
    pub sealing_key: Option<SecretString>,
    pub notify: Option<Url>,
    /// Where people find the dashboard, for the links in notifications.
    pub dashboard: Option<Url>,
    pub poll: Duration,
    /// How often to check for drift, in place of the hourly timer.
    pub drift_interval: Option<Duration>,
    pub campaign_sets: Option<NonZeroUsize>,
    /// How long Cosmos DB keeps a row of history. By default, for ever.
    history_retention: Option<Duration>,
    has_managed_identity: bool,
    pub timing: Timing,
    /// The embedded store is in its default place on a machine that is about to be thrown away.
    pub is_ephemeral: bool,
    /// The sealing key is this machine's own, and whoever must open what it seals will not have it.
    pub is_key_unshared: bool,
}

/// An empty variable counts as unset, since that is how CI systems pass a value that they lack.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Refuses a setting that is not UTF-8. It would otherwise count as unset, and an unset allow-list allows
/// everything.
pub fn check_encoding() -> Result<()> {
    let mut ours = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ROLLSET_"));
    match ours.find(|(_, value)| value.to_str().is_none()) {
        Some((name, _)) => Err(Error::Usage(format!("{}: give it in UTF-8", name.display()))),
        None => Ok(()),
    }
}

impl Settings {
    pub fn read(env: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let endpoint = |name: &str, text: &str| {
            text.trim().parse::<Endpoint>().map_err(|error| Error::Usage(format!("{name}: {error}")))
        };
        let optional = |name| env(name).map(|text| endpoint(name, &text)).transpose();
        let duration = |name: &str, longest: Duration| {
            let Some(text) = env(name) else { return Ok(None) };
            match humantime::parse_duration(text.trim()) {
                Ok(given) if (Duration::from_millis(1)..=longest).contains(&given) => Ok(Some(given)),
                _ => Err(Error::Usage(format!(
                    "{name}: give a duration with its unit, such as 10s or 200ms, of at most {}",
                    humantime::format_duration(longest)
                ))),
            }
        };

        let arm =
            endpoint("ROLLSET_ARM_ENDPOINT", env("ROLLSET_ARM_ENDPOINT").as_deref().unwrap_or(PUBLIC_ARM))?;
        let poll =
            duration("ROLLSET_POLL_INTERVAL", Duration::from_hours(1))?.unwrap_or(Duration::from_secs(10));
        let safe = Timing::default().claim;
        let claim = duration("ROLLSET_CLAIM_TIMEOUT", Duration::from_hours(1))?.unwrap_or(safe);
        if claim < safe && !arm.is_loopback() {
            return Err(Error::Usage(format!(
                "ROLLSET_CLAIM_TIMEOUT: a call to Azure can land a minute late, so below {}s is for the simulator only",
                safe.as_secs()
            )));
        }
        let url = |name: &str| {
            let Some(text) = env(name) else { return Ok(None) };
            let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.map(Some).ok_or_else(|| Error::Usage(format!("{name}: give an http or https URL")))
        };
        let history_retention = duration("ROLLSET_HISTORY_RETENTION", Duration::from_hours(24 * 366 * 50))?;
        if history_retention.is_some_and(|kept| kept < Duration::from_hours(24)) {
            return Err(Error::usage("ROLLSET_HISTORY_RETENTION: give at least a day, such as 400d"));
        }
        let state_dir = env("ROLLSET_STATE_DIR").map(PathBuf::from);
        let cosmos = optional("ROLLSET_COSMOS_ENDPOINT")?;
        let service_bus = optional("ROLLSET_SERVICEBUS_ENDPOINT")?;
        let sealing_key = env("ROLLSET_SEALING_KEY").map(SecretString::from);
        // Azure Pipelines sets the second, and nearly every other system the first.
        let is_ci = ["CI", "TF_BUILD"].into_iter().filter_map(env).any(|it| it.eq_ignore_ascii_case("true"));
        let loses_files = state_dir.is_none() && is_ci;
        let environment = Environment::read(env);
        let unset = if environment == Environment::Azure { Unset::Denies } else { Unset::Allows };
        Ok(Self {
            environment,
            allowed: AllowList::read(env, unset).map_err(|error| Error::Usage(error.to_string()))?,
            is_ephemeral: loses_files && cosmos.is_none(),
            is_key_unshared: sealing_key.is_none()
                && cosmos.is_some()
                && (loses_files || service_bus.is_some()),
            service_bus,
            notify: url("ROLLSET_NOTIFY_URL")?,
            dashboard: url("ROLLSET_DASHBOARD_URL")?.or_else(|| {
                let host = env("WEBSITE_HOSTNAME").filter(|_| environment == Environment::Azure)?;
                format!("https://{host}/").parse().ok()
            }),
            drift_interval: duration("ROLLSET_DRIFT_INTERVAL", Duration::from_hours(24 * 30))?,
            campaign_sets: (env("ROLLSET_CAMPAIGN_SETS").map(|text| text.trim().parse()).transpose())
                .map_err(|_| Error::usage("ROLLSET_CAMPAIGN_SETS: give a whole number of at least 1"))?,
            history_retention,
            has_managed_identity: env("IDENTITY_ENDPOINT").is_some(),
            sealing_key,
            // Service Bus schedules to the second, so a wake-up is overdue only after at least two seconds.
            timing: Timing { claim, overdue: (poll * 3).max(Duration::from_secs(2)), ..Timing::default() },
            state_dir,
            arm,
            cosmos,
            poll,
        })
    }

    /// Checks that `serve` has the settings that its environment needs, and names all missing ones at once.
    pub fn check_for_serving(&self) -> Result<()> {
        let in_azure = self.environment == Environment::Azure;
        let mut missing = Vec::new();
        if in_azure && self.cosmos.is_none() {
            missing
                .push("ROLLSET_COSMOS_ENDPOINT: the embedded store would be lost with this instance's disk");
        }
        if in_azure && self.service_bus.is_none() {
            missing.push(
                "ROLLSET_SERVICEBUS_ENDPOINT: nothing else can wake a run once the app has scaled to zero",
            );
        }
        if (in_azure || self.cosmos.is_some()) && self.sealing_key.is_none() {
            missing.push("ROLLSET_SEALING_KEY: workers that share Cosmos DB must share a key, as `openssl rand -base64 32` prints");
        }
        if in_azure && !self.has_managed_identity {
            missing.push("IDENTITY_ENDPOINT, by giving the app a managed identity");
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Usage(format!("the handler lacks settings. Set {}", missing.join(". Set "))))
    }

    pub fn cosmos_store(&self, endpoint: &Endpoint, tokens: &Tokens) -> CosmosStore {
        let retention = self.history_retention;
        let has_notify_url = self.notify.is_some();
        CosmosStore::new(endpoint.clone(), tokens.clone())
            .with_lifetimes(move |item| lifetime(item, retention?, has_notify_url))
    }

    pub fn retry(&self) -> ReadRetry {
        ReadRetry::Paced(self.poll)
    }

    pub fn key_origin(&self) -> &'static str {
        if self.sealing_key.is_some() { "ROLLSET_SEALING_KEY" } else { "sealing.key in the state folder" }
    }

    pub fn keyring(&self) -> Result<Keyring> {
        let keys = match &self.sealing_key {
            Some(keys) => keys.clone(),
            None => self.key_from_file()?,
        };
        let refuse =
            |problem: &dyn std::fmt::Display| Error::Usage(format!("{}: {problem}", self.key_origin()));
        // App Service passes on a Key Vault reference that it cannot resolve as though it were the value.
        if keys.expose_secret().starts_with("@Microsoft.KeyVault(") {
            return Err(refuse(
                &"Azure has not resolved this Key Vault reference. Check that the secret exists and that the \
                  app's identity has the role Key Vault Secrets User on it. Then run infra/deploy.sh again, which \
                  refreshes the reference; a restart need not",
            ));
        }
        Keyring::parse(&keys).map_err(|error| refuse(&error))
    }

    /// A lost key is replaced, since most commands need no old secret and must go on working.
    fn key_from_file(&self) -> Result<SecretString> {
        let dir = self.state_dir()?;
        if SqliteStore::exists(&dir) && !dir.join(KEY_FILE).exists() {
            console::warn(format!(
                "{} is missing, so a new key is made, which cannot open the secrets that the store already has. If \
                 you have the old key, add it as the file's last line. `rollset doctor` names the sets that need it.",
                dir.join(KEY_FILE).display()
            ));
        }
        Ok(key_file(&dir)?)
    }

    pub fn has_store(&self) -> bool {
        self.cosmos.is_some() || self.state_dir().is_ok_and(|folder| folder.exists())
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        let default =
            || directories::ProjectDirs::from("", "", "rollset").map(|dirs| dirs.data_local_dir().to_owned());
        (self.state_dir.clone().or_else(default))
            .ok_or_else(|| Error::usage("there is no home folder to keep state in; set ROLLSET_STATE_DIR"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Settings, String> {
        let env =
            |name: &str| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Settings::read(&env).map_err(|error| error.to_string())
    }

    #[test]
    fn the_defaults_are_public_azure_and_ten_seconds() {
        let settings = read(&[]).unwrap();
        assert_eq!(
            (settings.arm.to_string().as_str(), settings.poll.as_secs()),
            ("https://management.azure.com/", 10)
        );
        assert_eq!(read(&[("ROLLSET_POLL_INTERVAL", "200ms")]).unwrap().poll.as_millis(), 200);
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (name, value) in [
            ("ROLLSET_POLL_INTERVAL", "10"),
            ("ROLLSET_POLL_INTERVAL", "0s"),
            ("ROLLSET_ARM_ENDPOINT", "http://example.test"),
            ("ROLLSET_COSMOS_ENDPOINT", "account"),
            ("ROLLSET_CLAIM_TIMEOUT", "5s"),
            ("ROLLSET_DRIFT_INTERVAL", "hourly"),
            ("ROLLSET_CAMPAIGN_SETS", "0"),
            ("ROLLSET_HISTORY_RETENTION", "6m"),
            ("ROLLSET_NOTIFY_URL", "hooks.example.test"),
            ("ROLLSET_DASHBOARD_URL", "javascript:alert(1)"),
        ] {
            assert!(read(&[(name, value)]).err().unwrap().starts_with(name), "{name}={value}");
        }
    }

    #[test]
    fn only_the_platform_says_that_this_is_azure() {
        assert_eq!(read(&[("WEBSITE_SITE_NAME", "rollset")]).unwrap().environment, Environment::Azure);
        let core_tools = [("WEBSITE_HOSTNAME", "localhost:7071"), ("FUNCTIONS_CUSTOMHANDLER_PORT", "7072")];
        assert_eq!(read(&core_tools).unwrap().environment, Environment::Local);
    }

    #[test]
    fn only_a_default_store_in_ci_is_ephemeral() {
        assert!(read(&[("CI", "true")]).unwrap().is_ephemeral);
        assert!(read(&[("TF_BUILD", "True")]).unwrap().is_ephemeral);
        assert!(!read(&[("CI", "true"), ("ROLLSET_STATE_DIR", "state")]).unwrap().is_ephemeral);
    }
}
