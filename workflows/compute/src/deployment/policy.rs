//! The rules under which a job runs on a set: its own keys, over the set's policy.

use rollset_spec::{Check, CheckKind, CheckSecret, DriftPolicy, Receiver, Rollout, RolloutKeys, RolloutMode};
use serde_json::{Value, json};

use super::automation::AutomationSettings;
use super::record::TargetRecord;
use super::rollback::rules_to_undo;
use crate::run::{Job, Policy, describe_keys};

const STAGE_KEYS: [&str; 5] = ["stages", "preset", "canary", "canary_soak", "require_approval"];

impl TargetRecord {
    pub fn policy(&self) -> RolloutKeys {
        self.automation.as_ref().map(AutomationSettings::policy).unwrap_or_default()
    }

    /// Those that the last `apply` gave, and those that `configure` has stored.
    pub fn receivers(&self) -> impl Iterator<Item = &Receiver> {
        self.automation.iter().flat_map(|it| it.notify.iter().chain(&it.configured.notify))
    }

    /// The secrets that checks may have handed to the guests.
    pub fn command_secrets<'a>(&'a self, in_force: Option<&'a Rollout>) -> Vec<CheckSecret> {
        let stored = self.automation.iter().flat_map(|it| [&*it.rollout, &*it.configured.rollout]);
        let rules = stored.chain(self.last_change.iter().map(|change| &change.rollout)).chain(in_force);
        let commands =
            rules.flat_map(|rules| &rules.checks).filter(|it| matches!(it.kind, CheckKind::Command(_)));
        let mut secrets = Vec::new();
        for secret in commands.flat_map(Check::secrets) {
            if !secrets.contains(secret) {
                secrets.push(secret.clone());
            }
        }
        secrets
    }

    /// The keys that hold for `job` unless it gives them. An `apply` replaces those of the last `apply`.
    fn keys_under(&self, job: &Job) -> RolloutKeys {
        match (job, &self.automation) {
            (Job::Apply { .. }, Some(automation)) => automation.configured.rollout.clone(),
            _ => self.policy(),
        }
    }

    pub fn rules_for(&self, job: &Job) -> Rollout {
        let base = self.keys_under(job);
        let rules = Rollout::clone(&job.rules().map_or_else(|| base.clone(), |own| own.over(&base)));
        let of_last_change = self.last_change.as_ref().map(|change| change.rollout.clone());
        match job {
            Job::Rollback { options, .. } => {
                let rules = rules_to_undo(&of_last_change.unwrap_or(rules));
                Rollout {
                    max_unavailable: options.max_unavailable.unwrap_or(rules.max_unavailable),
                    min_serving: options.min_serving.unwrap_or(rules.min_serving),
                    ..rules
                }
            }
            Job::Verify { .. } => Rollout {
                mode: RolloutMode::ModelOnly,
                checks: Vec::new(),
                ..of_last_change.unwrap_or(rules).without_delays()
            },
            Job::Release if self.surge.is_some() => rules_to_undo(&of_last_change.unwrap_or(rules)),
            Job::Delete | Job::Release => Rollout::default(),
            _ if job.emergency().is_some() => rules.without_delays(),
            _ => rules,
        }
    }

    /// Whether `job` would take instances past an approval that the policy holds.
    pub fn waives_approval(&self, job: &Job) -> bool {
        job.emergency().is_some()
            || (job.rules().is_some() && !self.rules_for(job).keeps_approvals_of(&self.policy()))
    }

    /// How `job` departs from the policy, for the history.
    pub fn overrides(&self, job: &Job) -> Option<String> {
        let (stored, given) = (self.keys_under(job).shown(), job.rules()?.shown());
        let kept = job.rules()?.over(&self.keys_under(job)).shown();
        let is_lost = |key: &str| match (stored.get(key), kept.get(key)) {
            // A check that is added overrides nothing.
            (Some(Value::Array(old)), Some(Value::Array(new))) if key == "checks" => {
                !old.iter().all(|it| new.contains(it))
            }
            (old, new) => old.is_some() && old != new,
        };
        // Stages and the canary are forms of one thing, so any of their keys can override any other.
        let has_other_stages = STAGE_KEYS.into_iter().any(is_lost);
        let overrides = |key: &str| is_lost(key) || (has_other_stages && STAGE_KEYS.contains(&key));
        let keys = describe_keys(given.iter().filter(|(key, _)| overrides(key)));
        let keys = (!keys.is_empty()).then(|| format!("overrides the policy with {keys}"));
        let emergency =
            job.emergency().map(|reason| format!("emergency: {}", rollset_spec::printable(reason)));
        emergency.into_iter().chain(keys).reduce(|first, second| format!("{first}; {second}"))
    }

    /// The notes for the plan of an `apply` that drops keys from the policy, or sets its stages aside.
    pub fn dropped_keys(&self, job: &Job) -> Vec<String> {
        let Job::Apply { rollout, notify, .. } = job else { return Vec::new() };
        let (policy, kept, replaced) =
            (self.policy(), rollout.over(&self.keys_under(job)), rollout.replaced_keys());
        let given = kept.names();
        let dropped = policy.filter(|key| !given.contains(key) && !replaced.contains(key)).shown();
        let mut notes = Vec::new();
        if !dropped.is_empty() {
            let keys = describe_keys(&dropped);
            notes.push(format!(
                "the request leaves out {keys}, which an earlier apply gave, so the policy drops that"
            ));
        }
        if policy.has_stages() && !kept.has_stages() && replaced.contains("stages") {
            notes
                .push("the request's `canary` replaces the stages of the policy, and their bakes".to_owned());
        }
        for old in self.automation.iter().flat_map(|it| &it.notify) {
            if notify.iter().all(|new| new.url != old.url) {
                notes.push(format!("the request leaves out the receiver {old}, which an earlier apply gave"));
            }
        }
        notes
    }

    pub fn shown_policy(&self) -> Policy {
        let drift = self.automation.as_ref().map_or(DriftPolicy::Off, |automation| automation.drift);
        Policy {
            rollout: self.policy().shown(),
            drift: drift.to_string(),
            follow_image: self.following().and_then(|it| serde_json::from_value(json!(it.settings)).ok()),
            notify: self.receivers().map(Receiver::without_secrets).collect(),
        }
    }
}
