//! What `min_serving` and the budget mean for a plan. The rollout keeps to it as instances come and go.

use rollset_spec::{CountOrPercent, Rollout};

use crate::ports::Instance;
use crate::run::SetHealth;

/// Why a change is refused that could leave no more than `left` instances serving, if it is.
pub(crate) fn refusal_below_quorum(rules: &Rollout, left: usize) -> Option<String> {
    let wanted = rules.min_serving;
    (left < wanted).then(|| {
        format!(
            "rollout.min_serving is {wanted}, and this would leave at most {left} serving; lower it, or have more \
             instances first"
        )
    })
}

/// What a plan says if the quorum lets none of the `touched` instances start. One that is out of service always may.
pub(crate) fn note_if_at_quorum(
    rules: &Rollout,
    health: SetHealth,
    extra: usize,
    touched: &[Instance],
) -> Option<String> {
    let (serving, wanted) = (health.serving, rules.min_serving);
    let is_stuck =
        serving + extra <= wanted && !touched.is_empty() && touched.iter().all(Instance::is_serving);
    is_stuck.then(|| {
        format!(
            "no instance can be taken down now: min_serving is {wanted}, and {serving} of {} serve; the run would \
             wait for the others, and then halt",
            health.total()
        )
    })
}

/// What a plan says of a budget that is more than the whole set, and so was probably meant as a percentage.
pub(crate) fn note_if_budget_exceeds(rules: &Rollout, running: usize) -> Option<String> {
    match rules.max_unavailable {
        CountOrPercent::Count(count) if count > running && running > 1 && count <= 100 => Some(format!(
            "max_unavailable is {count} instances, which is more than all {running}; for a share, write {count}%"
        )),
        _ => None,
    }
}

/// How many extra instances a surge adds to `running` ones, of which `to_roll` need the change.
pub(crate) fn surge_size(rules: &Rollout, running: usize, to_roll: usize) -> usize {
    rules.max_surge.rounded_up(running).min(to_roll)
}

/// How many of `serving` instances the rules let a run take down at once, while `down` others are out of service and
/// `extra` more serve.
pub(crate) fn most_at_once(rules: &Rollout, serving: usize, down: usize, extra: usize) -> usize {
    let budget = (rules.max_unavailable.of(serving + down) + extra).saturating_sub(down);
    budget.min((serving + extra).saturating_sub(rules.min_serving))
}
