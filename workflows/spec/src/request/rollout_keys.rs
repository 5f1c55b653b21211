//! The `rollout` keys that a request or a policy gives, as opposed to the rules that follow from them.

use std::collections::BTreeSet;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::check::Check;
use super::rollout::Rollout;
use crate::json;

/// The keys that hold for one request, and are never part of a set's policy.
pub const REQUEST_ONLY: [&str; 5] = ["mode", "reimage", "max_disruption", "allow_data_loss", "instances"];

const CHECKS: &str = "checks";

/// Checks merge by name, so each counts as a key of its own.
fn key_of(check: &Check) -> String {
    format!("{CHECKS}.{}", check.name)
}

/// Some `rollout` keys. It dereferences to the rules that they make with the defaults. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutKeys {
    #[serde(flatten)]
    pub(crate) values: Rollout,
    /// The keys that were given their default value, which overrides a policy as any other value does.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    restated: BTreeSet<String>,
}

impl RolloutKeys {
    pub(crate) fn read(given: Value) -> Result<Self, serde_json::Error> {
        let mut restated: BTreeSet<_> = json::members(&given).map(|(key, _)| key.clone()).collect();
        let values: Rollout = serde_json::from_value(given)?;
        let (all, defaults) = (json!(values), json!(Rollout::default()));
        restated.retain(|key| all[key] == defaults[key]);
        Ok(Self { values, restated })
    }

    /// Every member of `given` has been written from a valid `Rollout`, and so reads back.
    fn of(given: Map<String, Value>) -> Self {
        Self::read(given.into())
            .unwrap_or_else(|error| unreachable!("a rollout key does not read back: {error}"))
    }

    /// The keys that are given, with their values.
    pub fn given(&self) -> Map<String, Value> {
        let (all, defaults) = (json!(self.values), json!(Rollout::default()));
        let is_given =
            |(key, value): &(&String, &Value)| defaults[*key] != **value || self.restated.contains(*key);
        json::members(&all).filter(is_given).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// As [`given`](Self::given), without the checks' secrets, and with only the origin of a hook's URL.
    pub fn shown(&self) -> Map<String, Value> {
        let mut given = self.given();
        if let Some((shown, drain)) = given.get_mut("drain").zip(self.values.drain.as_ref()) {
            shown["url"] = drain.url.origin().ascii_serialization().into();
            json::remove(shown, "sealed_url");
        }
        if let Some(shown) = given.get_mut(CHECKS) {
            *shown = json!(self.checks.iter().map(Check::without_secrets).collect::<Vec<_>>());
        }
        given
    }

    /// The names of the keys that are given, with `checks.NAME` for each check.
    pub fn names(&self) -> BTreeSet<String> {
        let given = self.given().into_iter().map(|(key, _)| key).filter(|key| key != CHECKS);
        given.chain(self.checks.iter().map(key_of)).collect()
    }

    /// These keys, and what they leave of `base`.
    #[must_use]
    pub fn over(&self, base: &Self) -> Self {
        let mut merged = Self::of(base.under(self).given().into_iter().chain(self.given()).collect());
        // The order is the order of asking, so a check that is replaced keeps its place.
        let mut checks = base.checks.clone();
        for check in &self.checks {
            match checks.iter_mut().find(|other| other.name == check.name) {
                Some(replaced) => replaced.clone_from(check),
                None => checks.push(check.clone()),
            }
        }
        merged.values.checks = checks;
        merged
    }

    /// What `newer` leaves of these keys. An approval stays, unless `newer` says `require_approval: false`.
    #[must_use]
    pub fn under(&self, newer: &Self) -> Self {
        let replaced = newer.replaced_keys();
        let mut kept = self.filter(|key| !replaced.contains(key));
        if newer.restated.contains("require_approval") {
            kept.values.stages.iter_mut().for_each(|stage| stage.approval = false);
        } else if replaced.contains("stages") && !newer.keeps_approvals_of(self) {
            kept.values.require_approval = true;
            kept.restated.remove("require_approval");
        }
        kept
    }

    /// The keys that these take the place of: themselves, and the other forms of the same thing.
    pub fn replaced_keys(&self) -> BTreeSet<String> {
        let given = self.given();
        let mut others = Vec::new();
        if self.has_stages() {
            others.extend(["canary", "canary_soak"]);
        }
        if ["stages", "preset", "canary"].iter().any(|key| given.contains_key(*key)) {
            others.extend(["stages", "preset"]);
        }
        // An older `require_approval: false` must not cancel these.
        if self.has_approval() {
            others.push("require_approval");
        }
        self.names().into_iter().chain(others.into_iter().map(str::to_owned)).collect()
    }

    /// The keys for whose [names](Self::names) `keep` holds.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut kept =
            Self::of(self.given().into_iter().filter(|(key, _)| key != CHECKS && keep(key)).collect());
        kept.values.checks = self.checks.iter().filter(|check| keep(&key_of(check))).cloned().collect();
        kept
    }

    /// The keys that can be part of a set's policy.
    #[must_use]
    pub fn policy(&self) -> Self {
        self.filter(|key| !REQUEST_ONLY.contains(&key))
    }

    /// Gives `allow_data_loss: true`.
    pub fn allow_data_loss(&mut self) {
        self.values.allow_data_loss = true;
        self.restated.remove("allow_data_loss");
    }

    /// The rules, for their secrets to be sealed.
    pub fn values_mut(&mut self) -> &mut Rollout {
        &mut self.values
    }

    /// Whether no key is given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Deref for RolloutKeys {
    type Target = Rollout;

    fn deref(&self) -> &Rollout {
        &self.values
    }
}

impl From<Rollout> for RolloutKeys {
    fn from(values: Rollout) -> Self {
        Self { values, restated: BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(given: Value) -> RolloutKeys {
        RolloutKeys::read(given).unwrap()
    }

    #[test]
    fn a_key_that_restates_its_default_overrides_the_policy_and_one_that_is_left_out_does_not() {
        let policy = keys(json!({ "require_approval": true, "canary": 3 }));
        let stored = json!(keys(json!({ "require_approval": false })));
        let rules = serde_json::from_value::<RolloutKeys>(stored).unwrap().over(&policy);
        assert_eq!((rules.require_approval, rules.canary), (false, 3));
    }

    #[test]
    fn stages_or_a_canary_replace_the_policys_and_its_approval_stays() {
        let stage =
            |instances, approval| json!({ "instances": instances, "bake": "0s", "approval": approval });
        let (held, unheld, other) = (stage("25%", true), stage("25%", false), stage("50%", true));
        let staged = json!({ "stages": [held] });
        for (policy, request, rules) in [
            (json!({ "canary": 2, "canary_soak": "5m" }), staged.clone(), staged.clone()),
            (json!({ "preset": "careful" }), json!({ "canary": 1 }), json!({ "canary": 1 })),
            (json!({ "require_approval": false }), staged.clone(), staged.clone()),
            (staged.clone(), staged.clone(), staged.clone()),
            (
                staged.clone(),
                json!({ "require_approval": false }),
                json!({ "stages": [unheld], "require_approval": false }),
            ),
            (staged.clone(), json!({ "canary": 2 }), json!({ "canary": 2, "require_approval": true })),
            (
                staged.clone(),
                json!({ "stages": [other] }),
                json!({ "stages": [other], "require_approval": true }),
            ),
            (
                json!({ "require_approval": true }),
                staged.clone(),
                json!({ "stages": [held], "require_approval": true }),
            ),
        ] {
            let (policy, request) = (keys(policy), keys(request));
            assert_eq!(json!(request.over(&policy).given()), rules, "{request:?} over {policy:?}");
            assert!(request.over(&policy).keeps_approvals_of(&policy) || rules["require_approval"] == false);
        }
    }

    #[test]
    fn checks_merge_by_name_and_keep_their_places() {
        let check = |name, script| json!({ "name": name, "when": "always", "command": { "script": script } });
        let policy = keys(json!({ "checks": [check("a", "old"), check("b", "old")] }));
        let request = keys(json!({ "checks": [check("c", "new"), check("a", "new")] }));
        let merged = keys(json!({ "checks": [check("a", "new"), check("b", "old"), check("c", "new")] }));
        assert_eq!(request.over(&policy), merged);
        assert_eq!(policy.under(&request), keys(json!({ "checks": [check("b", "old")] })));
    }

    #[test]
    fn a_policy_holds_no_consent() {
        let request = keys(json!({ "max_disruption": "replace", "allow_data_loss": true, "canary": 1 }));
        assert_eq!(json!(request.policy().given()), json!({ "canary": 1 }));
    }
}
