//! Where a change's health is to come from, and what becomes of a change that has no source.

use rollset_spec::{HealthRule, Rollout};

use crate::ports::Probe;

pub(crate) const NO_HEALTH_SIGNAL: &str = "nothing reports the instances' health, so the run holds after the canary \
    until `approve`. To avoid that, add the Application Health extension, a load balancer's probe or a check on each instance, or set \
    rollout.health: running";

pub(crate) const PROBE_IN_DOUBT: &str = "a load balancer fails instances that may be serving, since another probe passes \
    them or it has never passed them all. So they count as down, and are not taken beyond the budget. If they are down, \
    ask again with `--health load_balancer`; if the probe is for a leader alone, with `--health running`";

/// Completes "another try at …".
pub(crate) const READING_BACKENDS: &str = "reading the load balancers' health";

/// What probes the pools that a set's instances or a group's VMs are in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Probes {
    pub found: Vec<Probe>,
    /// The ids of a group's NICs that are probed.
    pub nics: Vec<String>,
    /// Why the pools' load balancers could not be read, if they could not.
    pub note: Option<String>,
}

/// Whether the load balancers are to be asked, for instances that do or do not report their own health.
pub(crate) fn wants_probes(rules: &Rollout, has_own_source: bool) -> bool {
    rules.health == HealthRule::LoadBalancer || (rules.health == HealthRule::Auto && !has_own_source)
}

/// Why a change to instances that report no health is refused, if it is, or else the note that the plan needs.
/// Only where rollset moves the instances can it hold after a canary.
pub(crate) fn without_signal(
    rules: &Rollout,
    rollset_moves_instances: bool,
) -> Result<Option<String>, String> {
    let why_no_hold = match rules.health {
        HealthRule::Extension => {
            return Err("rollout.health is extension, and the instances lack the Application Health extension; add it".into());
        }
        HealthRule::LoadBalancer => {
            return Err("rollout.health is load_balancer, and rollset finds no load balancing rule with a probe, and no \
                gateway, whose pool holds the instances; add one"
                .into());
        }
        HealthRule::Running => return Ok(None),
        HealthRule::Auto if !rollset_moves_instances => "Azure's upgrade cannot hold after a canary",
        HealthRule::Auto if rules.has_judging_check() => return Ok(None),
        HealthRule::Auto if rules.has_stages() && !rules.has_canary() => {
            "a first stage of 100% leaves no canary to look at"
        }
        HealthRule::Auto if !rules.has_canary() => "with rollout.canary: 0 there is no canary to look at",
        HealthRule::Auto if rules.checks.iter().any(|check| check.compare.is_some()) => return Ok(None),
        HealthRule::Auto => return Ok(Some(NO_HEALTH_SIGNAL.to_owned())),
    };
    Err(format!(
        "nothing reports the instances' health, and {why_no_hold}; add the Application Health extension, \
         or set rollout.health: running (`--health running`)"
    ))
}
