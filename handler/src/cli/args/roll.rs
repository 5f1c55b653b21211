//! The flags of `roll` and `configure`, which stand for the keys of a request.
//!
//! They stay text here, so that only the request reader validates them.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::input;
use crate::error::Error;

#[derive(Args)]
#[command(next_help_heading = "This roll")]
pub struct RollOptions {
    /// A version of the set's own image, such as 1.5.0; or an image's id, or publisher:offer:sku:version
    #[arg(long)]
    image: Option<String>,
    /// Roll only these, by id, name or host name; the model changes all the same
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = instance)]
    instances: Vec<String>,
    /// `rolling`, or `model_only` to touch no instance
    #[arg(long)]
    mode: Option<String>,
    /// Which instances are reimaged [default: when_needed]
    #[arg(long, value_name = "when_needed|always|never")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    reimage: Option<String>,
    /// The most that the plan may disrupt; a new image for a group of VMs needs `replace` [default: reimage]
    #[arg(long, value_name = "none|update|reimage|replace")]
    max_disruption: Option<String>,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    policy: PolicyOptions,
}

/// What `apply` and `roll` may set aside.
#[derive(Args)]
#[command(next_help_heading = "Consent")]
pub struct ConsentOptions {
    /// Pass over windows, soaks, bakes and approvals; the reason is recorded and notified
    #[arg(long, value_name = "REASON", value_parser = reason)]
    pub emergency: Option<String>,
    /// Let data disks be removed, a model that has lost a pool or a key be rolled, and a set that has grown be scaled in
    #[arg(long)]
    pub allow_data_loss: bool,
    /// Change a set that AKS, Service Fabric or Azure DevOps manages
    #[arg(long)]
    pub allow_managed: bool,
}

/// The keys of a set's policy.
#[derive(Args)]
#[command(next_help_heading = "Policy (a key that is not given stays as the set has it)")]
pub struct PolicyOptions {
    /// From now on, roll out each new version of the set's image
    #[arg(long)]
    follow_image: bool,
    /// The same, in this wave; lower waves go first [default: 0]
    #[arg(long, value_name = "NUMBER")]
    wave: Option<String>,
    /// How long after that wave the next one starts [default: 0s]
    #[arg(long, value_name = "DURATION")]
    wave_soak: Option<String>,
    /// From now on, check the set for drift
    #[arg(long, value_name = "report|repair|off")]
    drift: Option<String>,
    /// How many instances may be down at once [default: 20%]
    #[arg(long, value_name = "COUNT|PERCENT")]
    max_unavailable: Option<String>,
    /// How many extra instances serve meanwhile; with some, --max-unavailable may be 0 [default: 0]
    #[arg(long, value_name = "COUNT|PERCENT")]
    max_surge: Option<String>,
    /// How many must go on serving, as for a quorum [default: 0]
    #[arg(long, value_name = "COUNT")]
    min_serving: Option<String>,
    /// How many go first, on their own [default: 1]
    #[arg(long, value_name = "COUNT")]
    canary: Option<String>,
    /// How long they must stay healthy [default: 0s]
    #[arg(long, value_name = "DURATION")]
    canary_soak: Option<String>,
    /// Hold after the canary until `rollset approve`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    require_approval: Option<String>,
    /// In place of the canary: a stage, as in '25%,30m,approval', counted from the start; may be repeated
    #[arg(long = "stage", value_name = "COUNT|PERCENT[,BAKE][,approval]", value_parser = stage)]
    stages: Vec<Value>,
    /// In place of the canary: one instance, then about a tenth, each with a bake of 70 minutes
    #[arg(long, value_name = "careful")]
    preset: Option<String>,
    /// What counts as healthy; with `auto`, a set that reports nothing holds after the canary [default: auto]
    #[arg(long, value_name = "auto|extension|load_balancer|running")]
    health: Option<String>,
    /// How long an instance has to turn healthy [default: 10m]
    #[arg(long, value_name = "DURATION")]
    health_timeout: Option<String>,
    /// A list of checks, in YAML or JSON, which merge with the policy's by name; `-` for standard input
    #[arg(long, value_name = "FILE")]
    checks: Option<PathBuf>,
    /// How many instances may fail [default: 0]
    #[arg(long, value_name = "COUNT")]
    max_failed: Option<String>,
    /// What to do past that [default: halt]
    #[arg(long, value_name = "halt|rollback")]
    on_failure: Option<String>,
    /// What to do about protected instances [default: skip]
    #[arg(long, value_name = "skip|wait")]
    protected: Option<String>,
    /// A hook to ask before each instance is taken down
    #[arg(long, value_name = "URL")]
    drain_url: Option<String>,
    /// How long it has for each [default: 10m]
    #[arg(long, value_name = "DURATION")]
    drain_timeout: Option<String>,
    /// What to do then [default: halt]
    #[arg(long, value_name = "halt|skip|proceed")]
    drain_on_timeout: Option<String>,
    /// When work may start, as in 'tue,wed 22:00-04:00 Europe/Berlin'; may be repeated
    #[arg(long, value_name = "[DAYS] START-END [ZONE]", value_parser = window)]
    window: Vec<Value>,
}

impl RollOptions {
    /// The flags as the keys of a request.
    pub fn keys(&self) -> Result<Value, Error> {
        let mut keys = self.policy.keys()?;
        keys["action"] = json!("roll");
        keys["image"] = json!(self.image);
        keys["emergency"] = json!(self.consent.emergency);
        keys["allow_managed"] = json!(self.consent.allow_managed.then_some(true));
        keys["rollout"]["instances"] = json!(Some(&self.instances).filter(|instances| !instances.is_empty()));
        keys["rollout"]["mode"] = json!(self.mode);
        keys["rollout"]["reimage"] = json!(self.reimage);
        keys["rollout"]["max_disruption"] = json!(self.max_disruption);
        keys["rollout"]["allow_data_loss"] = json!(self.consent.allow_data_loss.then_some(true));
        Ok(keys)
    }
}

impl PolicyOptions {
    /// The flags as the keys of a request. The file of `--checks` is read here, so that its faults name its lines.
    pub fn keys(&self) -> Result<Value, Error> {
        let checks = self.checks.as_deref().map(input::checks).transpose()?;
        let follows = self.follow_image || self.wave.is_some() || self.wave_soak.is_some();
        let drain =
            [&self.drain_url, &self.drain_timeout, &self.drain_on_timeout].iter().any(|flag| flag.is_some());
        Ok(json!({
            "follow_image": follows.then(|| json!({ "wave": self.wave, "wave_soak": self.wave_soak })),
            "drift": self.drift,
            "rollout": {
                "max_unavailable": self.max_unavailable,
                "max_surge": self.max_surge,
                "min_serving": self.min_serving,
                "canary": self.canary,
                "canary_soak": self.canary_soak,
                "require_approval": self.require_approval,
                "stages": Some(&self.stages).filter(|stages| !stages.is_empty()),
                "preset": self.preset,
                "health": self.health,
                "health_timeout": self.health_timeout,
                "max_failed": self.max_failed,
                "on_failure": self.on_failure,
                "protected": self.protected,
                "drain": drain.then(|| json!({ "url": self.drain_url, "timeout": self.drain_timeout, "on_timeout": self.drain_on_timeout })),
                "window": self.window,
                "checks": checks,
            },
        }))
    }
}

/// A blank reason is usually an unset variable, and must not pass for a request with no emergency, or with one.
fn reason(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.trim().is_empty() && text.chars().count() <= 1000;
    if is_valid { Ok(text.to_owned()) } else { Err("give the reason, in at most 1000 characters") }
}

/// An unset variable must not turn some instances into all of them.
fn instance(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("name an instance, or leave the flag out")
    } else {
        Ok(text.trim().to_owned())
    }
}

fn stage(text: &str) -> Result<Value, &'static str> {
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    let (instances, bake, approval) = match words[..] {
        [instances] => (instances, None, false),
        [instances, "approval"] => (instances, None, true),
        [instances, bake] if !bake.starts_with("approv") => (instances, Some(bake), false),
        [instances, bake, "approval"] => (instances, Some(bake), true),
        _ => {
            return Err("write one stage as '1,15m' or '25%,30m,approval', and repeat the flag for the next");
        }
    };
    Ok(json!({ "instances": instances, "bake": bake, "approval": approval }))
}

fn window(text: &str) -> Result<Value, &'static str> {
    const SHAPE: &str = "write it as '22:00-04:00', or as 'tue,wed 22:00-04:00 Europe/Berlin'";
    let words: Vec<_> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    let (days, rest) = words.split_at(words.iter().position(|word| word.contains(':')).ok_or(SHAPE)?);
    let ([hours] | [hours, _]) = rest else { return Err(SHAPE) };
    let (start, end) = hours.split_once('-').ok_or(SHAPE)?;
    Ok(json!({ "days": days, "start": start, "end": end, "time_zone": rest.get(1) }))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::args::{Cli, Command};

    #[test]
    fn the_grammar_is_sound() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_rollout_key_has_a_flag() {
        let Command::Roll { roll, .. } = Cli::parse_from(["rollset", "roll", "web"]).command else {
            panic!("not a roll")
        };
        let keys = |object: Value| {
            object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(
            keys(roll.keys().unwrap()["rollout"].take()),
            keys(json!(rollset_spec::Rollout::default()))
        );
    }

    #[test]
    fn a_window_is_days_hours_and_a_zone() {
        let whole = json!({ "days": ["tue", "wed"], "start": "22:00", "end": "04:00", "time_zone": "America/Port-au-Prince" });
        assert_eq!(window("tue, wed 22:00-04:00 America/Port-au-Prince"), Ok(whole));
        assert_eq!(
            window("9:00-17:00"),
            Ok(json!({ "days": [], "start": "9:00", "end": "17:00", "time_zone": null }))
        );
        assert!(window("tue").is_err() && window("22:00 04:00").is_err());
    }
}
