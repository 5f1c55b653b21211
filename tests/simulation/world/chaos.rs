//! Fault injection: at random, or at one chosen step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use rollset_simulator::{CallKind, Fault, Moment, ThrottleShape};

/// A fault of the platform that rollset runs on, or of the way to Azure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Crash,
    Freeze,
    DuplicateMessage,
    DropMessage,
    DelayMessage,
    LoseSettlement,
    QueueErrorBefore,
    QueueErrorAfter,
    StoreErrorBefore,
    StoreErrorAfter,
    StoreOutage,
    VaultError,
    HookError,
    LandLate,
    QuoteSecrets,
    /// A fault of ARM itself, chosen by [`Chaos::azure_fault`].
    Weather,
}

impl Trouble {
    /// Each with its chance in a thousand, at each place where it can strike.
    pub const ALL: [(Self, u32); 16] = [
        (Self::Crash, 15),
        (Self::Freeze, 8),
        (Self::DuplicateMessage, 100),
        (Self::DropMessage, 60),
        (Self::DelayMessage, 100),
        (Self::LoseSettlement, 80),
        (Self::QueueErrorBefore, 50),
        (Self::QueueErrorAfter, 50),
        (Self::StoreErrorBefore, 40),
        (Self::StoreErrorAfter, 80),
        (Self::StoreOutage, 4),
        (Self::VaultError, 100),
        (Self::HookError, 200),
        (Self::LandLate, 100),
        (Self::QuoteSecrets, 60),
        (Self::Weather, 40),
    ];
}

/// A fault of the worker that makes one chosen step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerFault {
    /// The worker dies.
    Crash,
    /// The worker gets no reply, and its message is delivered again, both at once and later.
    Repeat,
    /// The worker is frozen until long after its claim has run out.
    Freeze,
}

/// Injects one kind of fault at every step of a run, the first time that the step is made.
pub struct FaultEveryStep {
    pub fault: WorkerFault,
    /// Whether faults hit the calls to Azure, or the steps between them, which a failed call can skip.
    pub strikes_calls: bool,
    /// Each step, with the call that came before it.
    pub struck: BTreeSet<(String, String)>,
}

pub struct Chaos {
    pub random: Rng,
    /// The faults that may be injected at random, with their chances in a thousand.
    pub fault_rates: BTreeMap<Trouble, u32>,
    /// A fault, and the index in `steps` at which to inject it.
    pub fault_at_index: Option<(WorkerFault, usize)>,
    /// A fault, and a prefix of the first step at which to inject it.
    pub fault_at_step: Option<(WorkerFault, &'static str)>,
    pub every_step: Option<FaultEveryStep>,
    /// Every wake-up is lost, but for those of the sweep.
    pub drops_wake_ups: bool,
    /// Every step that has left a mark outside its worker.
    pub steps: Vec<String>,
    pub fired: BTreeMap<String, u32>,
    has_had_no_effect: bool,
}

impl Chaos {
    pub fn new(seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        Self {
            random,
            fault_rates: BTreeMap::new(),
            fault_at_index: None,
            fault_at_step: None,
            every_step: None,
            drops_wake_ups: false,
            steps: Vec::new(),
            fired: BTreeMap::new(),
            has_had_no_effect: false,
        }
    }

    pub fn strikes(&mut self, trouble: Trouble) -> bool {
        self.strikes_more_often(trouble, 1)
    }

    /// For the places that are few and matter most, such as just after a write.
    pub fn strikes_more_often(&mut self, trouble: Trouble, times: u32) -> bool {
        let strikes =
            self.fault_rates.get(&trouble).is_some_and(|chance| self.random.u32(..1000) < chance * times);
        if strikes {
            self.count(&format!("{trouble:?}"));
        }
        strikes
    }

    pub fn count(&mut self, what: &str) {
        *self.fired.entry(what.to_owned()).or_default() += 1;
    }

    /// Records a step, and returns the fault to inject at it, if any.
    pub fn step(&mut self, step: String) -> Option<WorkerFault> {
        let (fault, _) = self.fault_at_index.take_if(|(_, place)| *place == self.steps.len()).unzip();
        let (by_name, _) = self.fault_at_step.take_if(|(_, start)| step.starts_with(*start)).unzip();
        let is_call = |step: &str| step.starts_with("sends");
        let every_step =
            self.every_step.as_mut().filter(|every_step| every_step.strikes_calls == is_call(&step));
        let next = every_step.and_then(|every_step| {
            let last_call = self.steps.iter().rfind(|earlier| is_call(earlier) && !every_step.strikes_calls);
            every_step
                .struck
                .insert((last_call.cloned().unwrap_or_default(), step.clone()))
                .then_some(every_step.fault)
        });
        self.steps.push(step);
        fault.or(by_name).or(next)
    }

    pub fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }

    /// The ARM fault to inject into a call, if any.
    pub fn azure_fault(&mut self, kind: CallKind) -> Option<Fault> {
        if !self.strikes_more_often(Trouble::Weather, if kind.is_write() { 7 } else { 1 }) {
            return None;
        }
        let random = &mut self.random;
        let applied = random.bool();
        let moment = if applied { Moment::AfterEffect } else { Moment::BeforeEffect };
        let shape = if applied { ThrottleShape::Arm } else { ThrottleShape::Compute };
        let mut faults = vec![
            Fault::Throttle { shape, retry_after: random.choice([5, 20, 60, 1200]).unwrap() },
            Fault::ServerError { status: random.choice([500, 503, 504]).unwrap(), moment },
            Fault::LoseRequest,
            Fault::LoseReply,
            Fault::ExpireTokens,
        ];
        // The wire sends nothing anywhere, so this origin is never dialled.
        let foreign = Fault::ForeignLink { origin: "http://127.0.0.1:9".to_owned() };
        if random.u8(..4) == 0 {
            faults.extend([foreign, Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() }]);
        }
        if kind.is_write() || kind == CallKind::Poll {
            faults.push(Fault::ExpireOperation);
        }
        if kind.is_write() {
            let code = random.choice(["RetryableError", "InternalExecutionError", "DiskProcessingError"]);
            faults.push(Fault::Preempt { applied });
            faults.push(Fault::FailOperation { code: code.unwrap().to_owned(), applied });
            faults.push(if random.bool() { Fault::QuotaExceeded } else { Fault::AllocationFailed });
        }
        if matches!(kind, CallKind::ManualUpgrade | CallKind::Reimage) {
            let code = random.choice(["NetworkingInternalOperationError", "InternalDiskManagementError"]);
            faults.extend([Fault::InactiveInstance, Fault::FailInstances { code: code.unwrap().to_owned() }]);
        }
        if kind == CallKind::DeleteInstances {
            faults.extend([Fault::InactiveInstance, Fault::NoEffect]);
        }
        if let CallKind::Put(resource) | CallKind::Delete(resource) = kind
            && resource.arm_type().starts_with("Microsoft.Network/")
        {
            faults.extend(vec![Fault::Refuse { status: 429, code: "RetryableError".to_owned() }; 2]);
        }
        // After two such updates rollset believes the operation over the flag, as one recording demands.
        if kind == CallKind::ManualUpgrade && !self.has_had_no_effect {
            faults.extend(vec![Fault::NoEffect; 3]);
        }
        let fault = random.choice(faults);
        self.has_had_no_effect |= fault == Some(Fault::NoEffect);
        fault
    }
}
