//! What requests may touch: the `ROLLSET_ALLOWED_*` settings.
//!
//! The lists are checked twice. A request is checked when it arrives, so that a refusal costs no call. Each call is
//! checked again when it is made, because a set's automation settings outlive the lists that admitted them.

use std::collections::BTreeSet;
use std::fmt::Display;

use rollset_spec::{
    Action, AnyRequest, CampaignSpec, Check, CheckKind, CheckSecret, Disruption, Receiver, Request,
    RollbackOptions, RollbackTo, Rollout, ScaleSetId, Scope, Secret, Wave,
};
use url::Url;

use super::job::Job;
use crate::secrets::{KeyError, Keyring, endpoint_url, hook_url, lock_on};

const SCOPES: &str = "ROLLSET_ALLOWED_SCOPES";
const VAULTS: &str = "ROLLSET_ALLOWED_VAULTS";
const URLS: &str = "ROLLSET_ALLOWED_URLS";
const COMMAND_SCOPES: &str = "ROLLSET_ALLOWED_COMMAND_SCOPES";
const ACTIONS: &str = "ROLLSET_ALLOWED_ACTIONS";

/// The action of a request that consents to deleting its set, or a group's VMs, and creating them again.
const REPLACE: &str = "replace";

/// The two actions that destroy a set come last, so that the default can leave them out.
const EVERY_ACTION: [&str; 11] = [
    "apply",
    "roll",
    "configure",
    "release",
    "pause",
    "resume",
    "approve",
    "cancel",
    "rollback",
    "delete",
    REPLACE,
];

/// What a list that is not set allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unset {
    /// Everything, for a process that has only its user's own rights.
    Allows,
    /// No scope, vault, URL or command, and no action that destroys a set, for a process that lends its identity to others.
    Denies,
}

impl Unset {
    fn default_list<T: Clone>(self, harmless: &[T]) -> List<T> {
        if self == Self::Denies { Some(harmless.to_vec()) } else { None }
    }
}

/// The allow-lists. By default, everything is allowed.
#[derive(Clone, Debug, Default)]
pub struct AllowList {
    scopes: List<String>,
    vaults: List<Url>,
    urls: List<Url>,
    /// Where a check may run a script in the guests, as root.
    command_scopes: List<String>,
    actions: List<&'static str>,
}

/// `None` allows everything.
type List<T> = Option<Vec<T>>;

/// Something that a list leaves out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is not allowed here; whoever runs rollset can add it to {setting}")]
pub struct Forbidden {
    what: String,
    setting: &'static str,
}

/// Why a stored check may not, or cannot, be asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckRefusal {
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(transparent)]
    Key(#[from] KeyError),
}

/// An entry of a list that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: entry {number} will not do: {rule}")]
pub struct BadEntry {
    setting: &'static str,
    number: usize,
    rule: String,
}

impl AllowList {
    /// Reads the settings. In any of them, `*` allows everything.
    pub fn read(env: &dyn Fn(&str) -> Option<String>, unset: Unset) -> Result<Self, BadEntry> {
        let harmless = &EVERY_ACTION[..EVERY_ACTION.len() - 2];
        Ok(Self {
            scopes: list(env, SCOPES, unset.default_list(&[]), scope_entry)?,
            vaults: list(env, VAULTS, unset.default_list(&[]), vault_entry)?,
            urls: list(env, URLS, unset.default_list(&[]), url_entry)?,
            command_scopes: list(env, COMMAND_SCOPES, unset.default_list(&[]), scope_entry)?,
            actions: list(env, ACTIONS, unset.default_list(harmless), action_entry)?,
        })
    }

    /// The subscriptions and groups that the list names, or that hold the sets which it names.
    pub fn scopes(&self) -> Vec<Scope> {
        let entries = self.scopes.iter().flatten();
        let named: BTreeSet<_> =
            entries.map(|entry| entry.split('/').take(5).collect::<Vec<_>>().join("/")).collect();
        named.iter().filter_map(|scope| scope.parse().ok()).collect()
    }

    /// The actions that are allowed, with `replace` for an `apply` that may replace its set.
    pub fn actions(&self) -> &[&'static str] {
        self.actions.as_deref().unwrap_or(&EVERY_ACTION)
    }

    /// Checks any request. Each set of a campaign is checked again when its run or a control reaches it.
    pub fn ask(&self, request: &AnyRequest) -> Result<(), Forbidden> {
        match request {
            AnyRequest::Set(request) => self.request(request),
            AnyRequest::Campaign(request) => self.campaign(&request.spec),
            AnyRequest::CampaignControl(_) => self.action(request.action()),
        }
    }

    /// Checks all that a campaign names. It counts as a `roll`, and the whole of each scope must be allowed.
    pub(crate) fn campaign(&self, spec: &CampaignSpec) -> Result<(), Forbidden> {
        self.action("roll")?;
        for Wave { selector, rules } in &spec.waves {
            let scopes = selector.scopes.iter().map(Scope::to_string);
            for id in scopes.chain(selector.targets.iter().map(ScaleSetId::to_string)) {
                [&spec.rollout, &rules.rollout].into_iter().try_for_each(|keys| self.rollout(&id, keys))?;
                self.resource(id)?;
            }
            self.checks(&rules.name, &rules.checks)?;
        }
        self.receivers(&spec.notify)
    }

    /// A URL that is in Key Vault is checked when it has been read.
    fn receivers(&self, receivers: &[Receiver]) -> Result<(), Forbidden> {
        receivers.iter().try_for_each(|receiver| {
            if let CheckSecret::Plain(url) = &receiver.url {
                self.hook(&parse_url(url, "a receiver")?)?;
            }
            self.secrets(receiver.secrets())
        })
    }

    /// Checks all that a request names: its action, its set, its checks and its secrets.
    pub fn request(&self, request: &Request) -> Result<(), Forbidden> {
        let id = &request.target;
        self.set(id)?;
        self.action(request.action.name())?;
        self.receivers(request.action.receivers())?;
        match &request.action {
            Action::Apply(apply) => {
                if apply.rollout.max_disruption == Disruption::Replace {
                    self.action(REPLACE)?;
                }
                self.rollout(id, &apply.rollout)?;
                apply.model.secrets().values().try_for_each(|secret| match secret {
                    Secret::KeyVault(url) => self.vault(url),
                    Secret::Inline(_) => Ok(()),
                })
            }
            Action::Roll { rollout, .. } => {
                // A roll never replaces a scale set, whatever it consents to.
                if request.target.is_group() && rollout.max_disruption == Disruption::Replace {
                    self.action(REPLACE)?;
                }
                self.rollout(id, rollout)
            }
            Action::Configure(configure) => self.rollout(id, &configure.rollout),
            // A rollback that names an image can bring any image to the set, as a roll can.
            Action::Control {
                rollback: RollbackOptions { to: Some(RollbackTo::Version(_) | RollbackTo::Image(_)), .. },
                ..
            } => self.action("roll"),
            Action::Delete {} | Action::Release {} | Action::Control { .. } => Ok(()),
        }
    }

    /// Checks one scale set.
    pub fn set(&self, id: &ScaleSetId) -> Result<(), Forbidden> {
        self.resource(id.to_string())
    }

    /// Checks a whole subscription or group, all of which must be allowed.
    pub fn scope(&self, scope: &Scope) -> Result<(), Forbidden> {
        self.resource(scope.to_string())
    }

    /// Checks that a `command` check may run in the guests of a set, or of all in a scope.
    pub fn commands(&self, id: &dyn Display) -> Result<(), Forbidden> {
        let what = || format!("running a command in the guests of {id}");
        check(
            self.command_scopes.as_deref(),
            |entry| is_within(&id.to_string().to_lowercase(), entry),
            COMMAND_SCOPES,
            what,
        )
    }

    /// Checks an action by its name in a request.
    pub fn action(&self, name: &str) -> Result<(), Forbidden> {
        check(self.actions.as_deref(), |entry| *entry == name, ACTIONS, || format!("the action `{name}`"))
    }

    /// Checks a run that is about to be queued, with the rules that it would have.
    pub(crate) fn job(
        &self,
        id: &ScaleSetId,
        job: &Job,
        rules: &Rollout,
        keyring: &Keyring,
    ) -> Result<(), String> {
        self.set(id).and(self.action(&job.kind().to_string())).map_err(|forbidden| forbidden.to_string())?;
        rules.all_checks().iter().try_for_each(|check| {
            self.check(id, check, keyring).map_err(|refusal| match (refusal, &check.kind) {
                (CheckRefusal::Forbidden(forbidden), _) => forbidden.to_string(),
                (CheckRefusal::Key(error), CheckKind::Drain(_)) => format!("rollout.drain.url: {error}"),
                (CheckRefusal::Key(error), _) => format!("rollout.checks[{}]: {error}", check.name),
            })
        })
    }

    /// Checks a check as the store holds it.
    pub(crate) fn check(
        &self,
        id: &dyn Display,
        check: &Check,
        keyring: &Keyring,
    ) -> Result<(), CheckRefusal> {
        lock_on(check, keyring).map_or(Ok(()), Err)?;
        let url = match &check.kind {
            CheckKind::Drain(drain) => Some(hook_url(drain, keyring)?.into()),
            _ => check.endpoint().map(|endpoint| endpoint_url(endpoint, keyring)).transpose()?,
        };
        Ok(self.check_at(id, check, url.as_deref())?)
    }

    /// Checks all that a check reaches: `url`, its vaults, the resources that it names, and the guests.
    fn check_at(&self, id: &dyn Display, check: &Check, url: Option<&str>) -> Result<(), Forbidden> {
        if let Some(url) = url {
            self.hook(&parse_url(url, &format!("the check {}", check.name))?)?;
        }
        if matches!(check.kind, CheckKind::Command(_)) {
            self.commands(id)?;
        }
        check.resources().iter().try_for_each(|resource| self.resource(resource.clone()))?;
        self.secrets(check.secrets())
    }

    fn checks(&self, id: &dyn Display, checks: &[Check]) -> Result<(), Forbidden> {
        checks
            .iter()
            .try_for_each(|check| self.check_at(id, check, check.endpoint().map(|it| it.url.as_str())))
    }

    fn secrets<'a>(&self, secrets: impl IntoIterator<Item = &'a CheckSecret>) -> Result<(), Forbidden> {
        secrets.into_iter().try_for_each(|secret| match secret {
            CheckSecret::KeyVault { key_vault_secret } => self.vault(key_vault_secret),
            CheckSecret::Plain(_) | CheckSecret::Sealed { .. } => Ok(()),
        })
    }

    /// Every key is named, so that whoever adds one must decide whether it reaches outside Azure.
    pub(crate) fn rollout(&self, id: &dyn Display, rules: &Rollout) -> Result<(), Forbidden> {
        let Rollout {
            drain,
            checks,
            mode: _,
            max_unavailable: _,
            max_surge: _,
            min_serving: _,
            canary: _,
            canary_soak: _,
            require_approval: _,
            stages: _,
            preset: _,
            health: _,
            allow_data_loss: _,
            instances: _,
            health_timeout: _,
            max_failed: _,
            on_failure: _,
            reimage: _,
            max_disruption: _,
            protected: _,
            window: _,
        } = rules;
        drain.iter().try_for_each(|drain| self.hook(&drain.url))?;
        self.checks(id, checks)
    }

    /// Only the origin is named, since the rest of a hook's URL is often its key.
    pub(crate) fn hook(&self, url: &Url) -> Result<(), Forbidden> {
        let what = || format!("this URL at {}", url.origin().ascii_serialization());
        check(self.urls.as_deref(), |entry| url_is_within(url, entry), URLS, what)
    }

    pub(crate) fn vault(&self, url: &Url) -> Result<(), Forbidden> {
        let what = || format!("this secret of the vault {}", url.origin().ascii_serialization());
        check(self.vaults.as_deref(), |entry| url_is_within(&in_lower_case(url), entry), VAULTS, what)
    }

    fn resource(&self, id: String) -> Result<(), Forbidden> {
        let key = id.to_lowercase();
        check(self.scopes.as_deref(), |entry| is_within(&key, entry), SCOPES, || id)
    }
}

fn parse_url(url: &str, owner: &str) -> Result<Url, Forbidden> {
    Url::parse(url).map_err(|_| Forbidden { what: format!("the URL of {owner}"), setting: URLS })
}

fn check<T>(
    list: Option<&[T]>,
    admits: impl Fn(&T) -> bool,
    setting: &'static str,
    what: impl FnOnce() -> String,
) -> Result<(), Forbidden> {
    match list {
        Some(entries) if !entries.iter().any(admits) => Err(Forbidden { what: what(), setting }),
        _ => Ok(()),
    }
}

/// By whole segment: `/prod` holds `/prod/web`, and not `/production`.
fn is_within(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn url_is_within(url: &Url, entry: &Url) -> bool {
    // Parsing has resolved plain dot segments. Some servers also decode these spellings, which could escape the path.
    let path = url.path().to_ascii_lowercase();
    let may_escape = ["%2f", "%5c", "%2e", "%25", "..;"].iter().any(|spelling| path.contains(spelling));
    url.origin() == entry.origin()
        && (entry.path() == "/"
            || url.path() == entry.path()
            || (!may_escape && is_within(url.path(), entry.path())))
}

/// Key Vault ignores case in the names of secrets.
fn in_lower_case(url: &Url) -> Url {
    let mut lower = url.clone();
    lower.set_path(&url.path().to_ascii_lowercase());
    lower
}

fn list<T>(
    env: &dyn Fn(&str) -> Option<String>,
    setting: &'static str,
    unset: List<T>,
    read: fn(&str) -> Result<T, String>,
) -> Result<List<T>, BadEntry> {
    let Some(text) = env(setting) else { return Ok(unset) };
    if text.trim() == "*" {
        return Ok(None);
    }
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).zip(1..);
    let entries =
        entries.map(|(entry, number)| read(entry).map_err(|rule| BadEntry { setting, number, rule }));
    entries.collect::<Result<_, _>>().map(Some)
}

fn scope_entry(text: &str) -> Result<String, String> {
    match (text.trim_end_matches('/').parse::<ScaleSetId>(), text.parse::<Scope>()) {
        (Ok(set), _) => Ok(set.key()),
        (_, Ok(scope)) => Ok(scope.to_string().to_lowercase()),
        (_, Err(rule)) => Err(format!("{rule}; one scale set's id will do too")),
    }
}

fn vault_entry(text: &str) -> Result<Url, String> {
    let url = match text {
        url if url.contains("://") => url.to_owned(),
        host if host.contains(['.', ':', '/']) => format!("https://{host}"),
        name => format!("https://{name}.vault.azure.net"),
    };
    url_entry(&url).map(|url| in_lower_case(&url))
}

fn url_entry(text: &str) -> Result<Url, String> {
    let is_valid = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
            && !url.as_str().contains('*')
    };
    let rule = "write it as https://HOST or https://HOST/PATH, with no wildcard, query or user name";
    Url::parse(text).ok().filter(is_valid).ok_or_else(|| rule.to_owned())
}

fn action_entry(text: &str) -> Result<&'static str, String> {
    let found = EVERY_ACTION.into_iter().find(|action| action.eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("the actions are {}", EVERY_ACTION.join(", ")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";

    fn only(setting: &str, value: &str) -> Result<AllowList, BadEntry> {
        AllowList::read(&|name| (name == setting).then(|| value.to_owned()), Unset::Denies)
    }

    fn set(group: &str, name: &str) -> ScaleSetId {
        ScaleSetId::new(SUBSCRIPTION, group, name).unwrap()
    }

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn what_is_not_set_allows_everything_or_nothing_that_matters() {
        let verdicts = |unset| {
            let (allowed, url) =
                (AllowList::read(&|_| None, unset).unwrap(), url("https://a.test/secrets/b"));
            let actions = ["delete", REPLACE, "apply", "rollback"].map(|name| allowed.action(name).is_ok());
            (
                [allowed.set(&set("a", "b")), allowed.vault(&url), allowed.hook(&url)].map(|it| it.is_ok()),
                actions,
            )
        };
        assert_eq!(verdicts(Unset::Allows), ([true; 3], [true; 4]));
        assert_eq!(verdicts(Unset::Denies), ([false; 3], [false, false, true, true]));
        assert!(only(SCOPES, " * ").unwrap().set(&set("a", "b")).is_ok());
        assert!(only(SCOPES, ",").unwrap().set(&set("a", "b")).is_err());
    }

    #[test]
    fn a_scope_is_allowed_only_as_a_whole() {
        let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/prod");
        let allowed = only(SCOPES, &format!("{group}/, {}", set("test", "web"))).unwrap();
        assert!(allowed.scope(&group.to_uppercase().parse().unwrap()).is_ok());
        assert!(allowed.scope(&SUBSCRIPTION.parse().unwrap()).is_err());
        assert!(allowed.set(&set("test", "web")).is_ok() && allowed.set(&set("test", "web2")).is_err());
    }

    #[test]
    fn a_hook_is_compared_by_origin_and_whole_segment() {
        let allowed = only(URLS, "https://hooks.test/drain").unwrap();
        for text in ["https://HOOKS.test:443/drain", "https://hooks.test/drain/web?key=a%2Fb"] {
            assert_eq!(allowed.hook(&url(text)), Ok(()), "{text}");
        }
        for text in [
            "http://hooks.test/drain",
            "https://hooks.test:8443/drain",
            "https://hooks.test.other.test/drain",
            "https://hooks.test/drained",
            "https://hooks.test/DRAIN",
            "https://hooks.test/drain/../admin",
            "https://hooks.test/drain/%2e%2e/admin",
            "https://hooks.test/drain/..%2Fadmin",
            "https://hooks.test/drain/..;/admin",
            "https://hooks.test/drain\\..\\admin",
        ] {
            let refusal = allowed.hook(&url(text)).unwrap_err().to_string();
            assert!(refusal.contains(URLS) && !refusal.contains("admin"), "{text}: {refusal}");
        }
    }

    #[test]
    fn a_vault_goes_by_name_host_or_url() {
        for entry in ["Prod", "prod.vault.azure.net", "https://prod.vault.azure.net/secrets/WEB"] {
            let allowed = only(VAULTS, entry).unwrap();
            assert!(allowed.vault(&url("https://prod.vault.azure.net/secrets/Web/1")).is_ok(), "{entry}");
            assert!(allowed.vault(&url("https://prod2.vault.azure.net/secrets/web")).is_err(), "{entry}");
        }
    }

    #[test]
    fn an_entry_that_cannot_be_read_is_named_by_its_place() {
        for (setting, value) in [
            (SCOPES, &*format!("{SUBSCRIPTION},prod")),
            (VAULTS, "prod,*.vault.azure.net"),
            (URLS, "https://a.test,https://b.test/?key=1"),
            (ACTIONS, "apply,destroy"),
        ] {
            let error = only(setting, value).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{setting}: entry 2")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_group_admits_its_own_sets_and_no_others(listed in "[aAb_-]{1,3}", asked in "[aAb_-]{1,3}") {
            let allowed = only(SCOPES, &format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{listed}")).unwrap();
            prop_assert_eq!(allowed.set(&set(&asked, "web")).is_ok(), listed.eq_ignore_ascii_case(&asked));
        }
    }
}
