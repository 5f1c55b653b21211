//! The rollout by itself, driven by a caller that stands for a set or a group.

use std::collections::BTreeSet;

use proptest::prelude::*;
use rollset_spec::{CountOrPercent, Drain, OnTimeout};

use super::health::{HealthVerdict, Recovery};
use super::*;
use crate::checks::{CheckResult, Checking, Question};
use crate::ports::{Health, HealthReading, InstanceAction, InstanceId, Power, Provisioning};
use crate::run::{Blockers, RunId};

struct Fleet {
    instances: Vec<Instance>,
    changed: BTreeSet<VmId>,
    rules: Rollout,
    hold: Option<Hold>,
    approved_stage: Option<usize>,
    checks: Checking,
    questions: Vec<Question>,
    progress: Progress,
    now: Timestamp,
}

impl Fleet {
    /// Healthy instances in these zones, numbered from 0.
    fn new(zones: &[u8], rules: Rollout) -> Self {
        let instance = |(number, zone): (usize, &u8)| Instance {
            zone: Some(zone.to_string()),
            provisioning: Provisioning::Succeeded,
            power: Power::Running,
            ..Instance::absent(&number.to_string())
        };
        let now = Timestamp::UNIX_EPOCH;
        Self {
            instances: zones.iter().enumerate().map(instance).collect(),
            changed: BTreeSet::new(),
            progress: Progress::new(HealthSource::None, &rules, now),
            rules,
            hold: None,
            approved_stage: None,
            checks: Checking::default(),
            questions: Vec::new(),
            now,
        }
    }

    fn set_health(&mut self, number: usize, health: Health) {
        self.instances[number].health = Some(HealthReading { health, at: None, may_be_serving: false });
    }

    fn pass(&mut self, minutes: u64) {
        self.now = after(self.now, Duration::from_mins(minutes));
    }

    /// Asks the rollout, starts what it says, and returns the numbers started or else the decision.
    fn step(&mut self) -> Result<Vec<usize>, Decision<'_>> {
        let Self { instances, changed, rules, hold, approved_stage, checks, questions, progress, now } = self;
        let members = instances.iter().map(|instance| Member {
            instance,
            work: if changed.contains(&instance.vm_id) { Work::None } else { Work::Needed },
            availability: Availability::of(instance, false),
            call: None,
            is_protection_known: true,
            is_sick: false,
            lacks_only_image: false,
            is_extra: false,
            is_unverified: false,
        });
        let inputs = Inputs {
            rules,
            hold: hold.as_ref(),
            approved_stage: *approved_stage,
            is_rollback: false,
            is_trial: false,
            health_asked_at: None,
            holds_growth: false,
            wants_surge: false,
            has_extras: false,
            keeps_backlog: false,
            poll: POLL,
            now: *now,
        };
        let has_calls = progress.phases().any(|(_, phase)| *phase == InstancePhase::Working);
        let other_work = if has_calls { OtherWork::InFlight } else { OtherWork::None };
        let (mut statuses, in_force, run) = (Vec::new(), rules.all_checks(), RunId::named("run"));
        let mut checker = Checker::new(checks, &mut statuses, &in_force, &run, POLL, *now);
        let decision = progress.next(inputs, &members.collect::<Vec<_>>(), &mut checker, other_work);
        *questions = checker.finish();
        match decision {
            Decision::Start(chosen) => {
                for instance in &chosen {
                    progress.start(&instance.vm_id, InstancePhase::Working);
                }
                Ok(chosen.iter().map(|instance| instance.id.0.parse().unwrap()).collect())
            }
            other => Err(other),
        }
    }

    /// Answers the questions of the last step, in their order.
    fn answer(&mut self, results: &[CheckResult]) {
        assert_eq!(self.questions.len(), results.len());
        let answers =
            self.questions.iter().zip(results).map(|(question, it)| question.answer(it.clone(), None));
        self.checks.absorb(answers.collect(), &mut [], self.now);
    }

    fn finish(&mut self, number: usize, phase: InstancePhase) {
        let vm = self.instances[number].vm_id.clone();
        self.progress.set_phase(&vm, Some(phase));
        self.progress.stop_if_too_many_failed(&self.rules);
        self.changed.insert(vm);
    }

    fn succeed(&mut self, number: usize) {
        self.set_health(number, Health::Healthy);
        self.finish(number, InstancePhase::Done);
    }
}

const POLL: PollPolicy = PollPolicy { interval: Duration::from_secs(10) };

fn rules(max_unavailable: usize, canary: usize) -> Rollout {
    Rollout { max_unavailable: CountOrPercent::Count(max_unavailable), canary, ..Rollout::default() }
}

#[test]
fn the_rest_wait_for_the_canary_its_soak_and_approval() {
    let soak = Duration::from_mins(5);
    let mut fleet = Fleet::new(&[1; 4], Rollout { canary_soak: soak, require_approval: true, ..rules(3, 1) });
    assert_eq!(fleet.step(), Ok(vec![0]));
    assert_eq!(fleet.step(), Err(Decision::InFlight(None)));
    fleet.succeed(0);
    assert!(matches!(fleet.step(), Err(Decision::Wait(Waiting::CanarySoak { .. }, _))));
    fleet.pass(5);
    assert_eq!(fleet.step(), Err(Decision::AwaitApproval(Approval::Required)));
    fleet.approved_stage = Some(0);
    assert_eq!(fleet.step(), Ok(vec![1, 2, 3]));
}

#[test]
fn with_no_health_signal_a_run_holds_after_its_canary_and_halts_if_it_has_none() {
    let mut fleet = Fleet::new(&[1; 4], rules(4, 1));
    assert_eq!(fleet.step(), Ok(vec![0]));
    fleet.finish(0, InstancePhase::Done);
    assert_eq!(fleet.step(), Err(Decision::AwaitApproval(Approval::NoHealthSignal)));
    assert!(matches!(Fleet::new(&[1; 4], rules(4, 0)).step(), Err(Decision::Stop(Stop::Halted(_)))));
}

#[test]
fn instances_that_are_down_go_first_and_the_rest_by_number() {
    let mut fleet = Fleet::new(&[1; 12], rules(4, 0));
    (0..9).filter(|number| *number != 2).for_each(|number| fleet.succeed(number));
    fleet.set_health(11, Health::Unhealthy);
    assert_eq!(fleet.step(), Ok(vec![11, 2, 9, 10]));
}

#[test]
fn a_budget_that_stays_used_up_halts_the_run() {
    let mut fleet = Fleet::new(&[1; 2], Rollout { health: HealthRule::Running, ..rules(1, 0) });
    // An instance with no power state counts as down, and is not touched.
    fleet.instances[0].power = Power::Unsettled;
    let blockers = Blockers::OutOfService(vec![InstanceId("0".to_owned())]);
    assert_eq!(fleet.step(), Err(Decision::Wait(Waiting::Budget(blockers), Timestamp::UNIX_EPOCH)));
    let reimage = InstancePhase::Due { action: InstanceAction::Reimage, tries: 0 };
    fleet.progress.set_phase(&VmId::new("1"), Some(reimage));
    fleet.pass(10);
    assert!(matches!(fleet.step(), Err(Decision::Stop(Stop::Halted(_)))));
    assert!(fleet.progress.is_idle(), "a halted run has nothing in progress");
}

#[test]
fn a_failure_stops_the_run_once_the_calls_in_flight_have_ended() {
    let mut fleet = Fleet::new(&[1; 4], Rollout { health: HealthRule::Running, ..rules(2, 0) });
    assert_eq!(fleet.step(), Ok(vec![0, 1]));
    fleet.finish(0, InstancePhase::Failed { id: InstanceId("0".to_owned()), reason: String::new() });
    assert_eq!(fleet.step(), Err(Decision::InFlight(None)));
    fleet.succeed(1);
    assert!(matches!(fleet.step(), Err(Decision::Stop(Stop::Unhealthy(_)))));
}

#[test]
fn a_check_runs_after_its_instance_is_committed_and_holds_up_no_other() {
    let url = "https://hooks.test/drain".parse().unwrap();
    let drain = Drain { url, sealed_url: None, timeout: Duration::from_mins(1), on_timeout: OnTimeout::Skip };
    let mut fleet =
        Fleet::new(&[1; 2], Rollout { drain: Some(drain), health: HealthRule::Running, ..rules(2, 0) });
    assert!(matches!(fleet.step(), Err(Decision::Checkpoint(_))));
    assert_eq!(fleet.step(), Err(Decision::AskChecks));
    let silence = CheckResult::NoAnswer("503".to_owned());
    fleet.answer(&[silence.clone(), CheckResult::Passed("200".to_owned())]);
    assert_eq!(fleet.step(), Ok(vec![1]));
    fleet.succeed(1);
    fleet.pass(1);
    assert!(matches!(fleet.step(), Err(Decision::InFlight(_))), "a slow check is asked last");
    fleet.answer(&[silence]);
    assert_eq!(fleet.step(), Err(Decision::Done));
    assert!(matches!(fleet.progress.phase(&VmId::new("0")), Some(InstancePhase::Skipped { .. })));
}

#[test]
fn an_old_reading_is_believed_in_time_after_an_update_and_never_after_a_reimage() {
    let mut fleet = Fleet::new(&[1], rules(1, 0));
    fleet.set_health(0, Health::Healthy);
    let verdict = |action, minutes| {
        let now = after(fleet.now, Duration::from_mins(minutes));
        let inputs = Inputs {
            rules: &fleet.rules,
            hold: None,
            approved_stage: None,
            is_rollback: false,
            is_trial: false,
            health_asked_at: None,
            holds_growth: false,
            wants_surge: false,
            has_extras: false,
            keeps_backlog: false,
            poll: POLL,
            now,
        };
        let recovery =
            Recovery { since: fleet.now, after: Some(action), has_fresh_reading: false, report: None };
        fleet.progress.judge_recovery(inputs, &fleet.instances[0], recovery)
    };
    assert_eq!(verdict(InstanceAction::Update, 0), HealthVerdict::Pending(None));
    assert_eq!(verdict(InstanceAction::Update, 1), HealthVerdict::Healthy);
    assert_eq!(verdict(InstanceAction::Reimage, 9), HealthVerdict::Pending(None));
    assert!(matches!(verdict(InstanceAction::Reimage, 10), HealthVerdict::Failed(_)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_rollout_keeps_its_limits_and_finishes_in_any_order(
        instances in prop::collection::vec((1..4_u8, prop::bool::weighted(0.2)), 0..30),
        (max_unavailable, canary) in (1..8_usize, 0..4_usize),
        turns in prop::collection::vec((any::<prop::sample::Index>(), prop::bool::weighted(0.2)), 200),
    ) {
        let zones: Vec<_> = instances.iter().map(|(zone, _)| *zone).collect();
        let mut fleet = Fleet::new(&zones, Rollout { health: HealthRule::Running, ..rules(max_unavailable, canary) });
        let mut down: BTreeSet<_> = (0..zones.len()).filter(|number| instances[*number].1).collect();
        for number in &down {
            fleet.set_health(*number, Health::Unhealthy);
        }
        let (mut in_flight, mut started) = (Vec::new(), BTreeSet::new());
        for (next_to_end, is_paused) in turns {
            fleet.hold = is_paused.then_some(Hold::Pause);
            let chosen = fleet.step().unwrap_or_default();
            prop_assert!(!is_paused || chosen.is_empty(), "a paused run starts nothing");
            prop_assert!(is_paused || started.len() == zones.len() || !(chosen.is_empty() && in_flight.is_empty()));
            for number in chosen {
                prop_assert!(started.insert(number), "{number} was started twice");
                if down.insert(number) {
                    prop_assert!(down.len() <= max_unavailable, "{number} is over the budget");
                    prop_assert!(in_flight.iter().all(|other: &usize| zones[*other] == zones[number]));
                }
                in_flight.push(number);
            }
            prop_assert!(fleet.changed.len() >= canary || started.len() <= canary, "the canary is not done");
            if !in_flight.is_empty() {
                let number = in_flight.remove(next_to_end.index(in_flight.len()));
                down.remove(&number);
                fleet.succeed(number);
            }
        }
        fleet.hold = None;
        prop_assert_eq!(fleet.changed.len(), zones.len());
        prop_assert_eq!(fleet.step(), Err(Decision::Done));
    }
}
