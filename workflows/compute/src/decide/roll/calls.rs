//! Calls on instances: the intent before each, and what came of it.

use rollset_spec::{Orchestration, Reimage};

use super::turn::{Turn, Witness};
use super::window::Candidate;
use super::{Flight, Roll, weak_health_warning};
use crate::decide::watch::OperationState;
use crate::decide::{Cx, Then};
use crate::instance::name_some;
use crate::view::{Read, View};
use crate::{ArmError, Batch, Event, Instance, InstanceAction, Write};

impl Roll {
    /// Records the intent for one call. If both steps are wanted, the next decision makes the other call.
    pub(super) fn call(
        &mut self,
        cx: &mut Cx<'_>,
        view: &View,
        chosen: &[Candidate<'_>],
        instances: &[Instance],
    ) -> Result<Then, Read> {
        let step = if chosen.iter().any(|candidate| candidate.step == InstanceAction::Reimage) {
            InstanceAction::Reimage
        } else {
            InstanceAction::Update
        };
        // A reimage builds from the instance's own model, which is ours unless its update met somebody else's.
        let image = cx.set.ledger.goal().disk.image.clone();
        let strays: Vec<_> = (chosen.iter().map(|candidate| candidate.instance))
            .filter(|instance| {
                step == InstanceAction::Reimage && instance.has_other_image_than(image.as_ref())
            })
            .map(|instance| &instance.vm_id)
            .collect();
        if step == InstanceAction::Update || !strays.is_empty() {
            let live = view.set()?;
            if let Err(stop) = self.check_guard(live) {
                self.stopping.get_or_insert(stop);
                self.turns.retain(|vm, turn| {
                    !matches!(turn, Turn::Due { step: InstanceAction::Update, .. }) && !strays.contains(&vm)
                });
                return Ok(Then::Wait { what: "the calls in flight to end".to_owned(), until: cx.now });
            }
            if let Some(warning) = live.and_then(weak_health_warning) {
                cx.report.warn(warning);
            }
        }
        let is_single = self.one_by_one && step == InstanceAction::Reimage;
        let aboard =
            chosen.iter().filter(|candidate| candidate.step == step).map(|candidate| candidate.instance);
        let aboard: Vec<_> = aboard.take(if is_single { 1 } else { usize::MAX }).collect();
        let Some(batch) = Batch::new(aboard.iter().map(|instance| instance.id.clone()).collect()) else {
            return Ok(self.wait("a free slot".to_owned()));
        };

        self.flown += 1;
        let mut repeated = Vec::new();
        for instance in &aboard {
            let tries = match self.turns.get(&instance.vm_id) {
                Some(Turn::Due { tries, .. }) => *tries,
                _ => 0,
            };
            repeated.extend((step == InstanceAction::Reimage && tries > 0).then_some(&instance.id));
            self.turns.insert(
                instance.vm_id.clone(),
                Turn::Called { flight: self.flown, tries, witness: Witness::of(instance) },
            );
        }
        if !repeated.is_empty() {
            cx.tell(
                Event::ReimageRepeated,
                format!("nothing showed that {} had been reimaged", name_some(repeated)),
            );
        }
        self.flights.push(Flight {
            number: self.flown,
            step,
            sent_at: cx.now,
            watch: OperationState::Intended,
        });
        self.blocked_since = None;
        self.count(cx, instances);
        let version = cx.set.ledger.goal().disk.version.clone();
        Ok(Then::Call(match (step, &aboard[..]) {
            (InstanceAction::Update, _) => Write::UpdateInstances(batch),
            (InstanceAction::Reimage, [instance]) if is_single => {
                Write::ReimageVm { name: instance.id.clone(), version }
            }
            (InstanceAction::Reimage, _) => Write::Reimage { batch, version },
        }))
    }

    /// Notes what came of the newest flight's call.
    pub(in crate::decide) fn record(
        &mut self,
        cx: &mut Cx<'_>,
        view: &mut View,
        watch: Result<OperationState, &ArmError>,
    ) {
        let Some(mut flight) = self.flights.pop() else { return };
        let is_aboard = |turn: &Turn| turn.flight() == Some(flight.number);
        let refusal = match watch {
            Err(refusal) => refusal,
            Ok(watch) => {
                for (vm, _) in self.turns.iter().filter(|(_, turn)| is_aboard(turn)) {
                    cx.set.ledger.disturb(vm);
                    if cx.rollout.reimage == Reimage::Always {
                        cx.set.ledger.demand_reimage(vm);
                    }
                }
                if matches!(watch, OperationState::Ended { .. }) {
                    view.forget_azure();
                }
                flight.watch = watch;
                return self.flights.push(flight);
            }
        };

        view.forget_azure();
        // Azure's own pages disagree on whether a Flexible set takes `reimage`.
        let may_be_the_form = self.kind == Orchestration::Flexible
            && flight.step == InstanceAction::Reimage
            && matches!(refusal.status, Some(400 | 405));
        let stop = if may_be_the_form && !std::mem::replace(&mut self.one_by_one, true) {
            None
        } else {
            cx.back_off(&format!("the {} of instances", flight.step), refusal).err()
        };
        // An instance that has been updated keeps its place. For the rest, the ledger says what each needs.
        let keeps_place = stop.is_none() && flight.step == InstanceAction::Reimage;
        self.turns.retain(|_, turn| match *turn {
            Turn::Called { tries, .. } if is_aboard(turn) => {
                *turn = Turn::Due { step: flight.step, tries };
                keeps_place || (stop.is_none() && tries > 0)
            }
            _ => true,
        });
        self.stopping = self.stopping.take().or(stop.map(crate::decide::Stop::into_halt));
    }
}
