//! What `min_serving` and the budget mean for a plan. The rollout keeps to it as instances come and go.

use rollset_spec::Rollout;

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
