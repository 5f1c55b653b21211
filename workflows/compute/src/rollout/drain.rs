//! Asking the user's hook to empty an instance before it is taken down.

use rollset_spec::OnTimeout;

use super::Roll;
use super::budget::Candidate;
use super::phase::InstancePhase;
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::observations::{Observations, Read};
use crate::ports::Instance;

impl Roll {
    /// Gives each newly chosen instance its slot. That is committed before the hook hears of it, so that no
    /// crash can leave more instances drained than the budget allows.
    pub(crate) fn start_drains(
        &mut self,
        cx: &mut Context<'_>,
        chosen: &[Candidate<'_>],
        instances: &[Instance],
    ) -> Option<Transition> {
        cx.rollout.drain.as_ref()?;
        let mut fresh = chosen.iter().filter(|candidate| !candidate.is_under_way).peekable();
        fresh.peek()?;
        self.phases.extend(
            fresh.map(|candidate| {
                (candidate.instance.vm_id.clone(), InstancePhase::Draining { since: cx.now })
            }),
        );
        self.count(cx, instances);
        self.next_poll_at = cx.now;
        Some(Transition::Wait { what: self.describe_work(instances)?, until: cx.now })
    }

    /// Asks about every instance that is draining, once a step, until the hook says that it is done.
    pub(crate) fn hear_drains(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        instances: &[Instance],
    ) -> Result<(), Read> {
        let Some(drain) = &cx.rollout.drain else { return Ok(()) };
        let draining: Vec<_> = (instances.iter())
            .filter_map(|instance| match self.phases.get(&instance.vm_id) {
                Some(InstancePhase::Draining { since }) => Some((instance, *since)),
                _ => None,
            })
            .collect();
        let unasked: Vec<_> = draining
            .iter()
            .map(|(instance, _)| *instance)
            .filter(|instance| !observed.drains.contains_key(&instance.vm_id))
            .cloned()
            .collect();
        if !unasked.is_empty() {
            return Err(Read::Drain {
                url: Box::new(drain.url.clone()),
                run: cx.request.run_id.clone(),
                instances: unasked,
            });
        }
        for (instance, since) in draining {
            let phase = match &observed.drains[&instance.vm_id] {
                Ok(()) => Some(InstancePhase::Drained),
                Err(_) if !cx.has_passed(since, drain.timeout) => continue,
                Err(answer) => {
                    let late = format!(
                        "not drained within {} (the hook's last answer: {answer})",
                        humantime::format_duration(drain.timeout)
                    );
                    match drain.on_timeout {
                        OnTimeout::Halt => {
                            self.stopping.get_or_insert(Stop::Halted(format!(
                                "instance {} was {late}. Mend the hook, then `resume`.",
                                instance.id
                            )));
                            None
                        }
                        OnTimeout::Skip => Some(InstancePhase::Skipped { reason: late }),
                        OnTimeout::Proceed => {
                            cx.record.warn(format!("some instances were taken down though {late}"));
                            Some(InstancePhase::Drained)
                        }
                    }
                }
            };
            self.phases.remove(&instance.vm_id);
            self.phases.extend(phase.map(|phase| (instance.vm_id.clone(), phase)));
        }
        self.give_up_what_is_not_wanted(cx);
        Ok(())
    }
}
