//! The count of checks made and waived, and the breaches found.

use std::collections::BTreeMap;

/// One thing that the referee checks, and the promise that it is part of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check(pub u8, pub &'static str);

/// Why rollset could not have known better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiver {
    /// A frozen worker's call, which nothing can fence, has landed late.
    LateCall,
    /// Somebody else has changed the model, and Azure does not say what that gave to which instance.
    ForeignChange,
    /// A worker died, froze or lost the store, so that a call may or may not have been sent.
    Interruption,
    /// Nothing says what is on the instance's disk.
    UnknownDisk,
    /// Somebody else acted between rollset's read and a write that takes no etag for it.
    Race,
    /// Azure reimages a VM only with secrets that rollset was never given, or is not sure of.
    UnknownSecrets,
    /// A load balancer passed an instance, since its probe had yet to notice that the instance had died.
    SlowProbe,
    /// Azure refused a load balancer's health, so the run did without it, as it says.
    RefusedProbe,
    /// A VM of a group served, though Azure showed it as failed, and so it was worked on as one that is down.
    ShownFailed,
}

impl Waiver {
    pub fn when(self, applies: bool) -> Option<Self> {
        applies.then_some(self)
    }
}

#[derive(Default)]
pub struct Verdicts {
    checked: BTreeMap<Check, u32>,
    waived: BTreeMap<(Check, Waiver), u32>,
    pub breaches: Vec<String>,
}

impl Verdicts {
    /// A waiver counts only where the check would have failed without it.
    pub fn judge(&mut self, check: Check, fault: Option<String>, waiver: Option<Waiver>) {
        *self.checked.entry(check).or_default() += 1;
        match (fault, waiver) {
            (Some(_), Some(waiver)) => *self.waived.entry((check, waiver)).or_default() += 1,
            (Some(fault), None) => self.breaches.push(format!("promise {}: {fault}", check.0)),
            (None, _) => {}
        }
    }

    pub fn times(&self, name: &str) -> u32 {
        self.checked.iter().filter(|(check, _)| check.1 == name).map(|(_, count)| count).sum()
    }

    pub fn counts(&self) -> Vec<(String, u32)> {
        let checked = self
            .checked
            .iter()
            .map(|(Check(promise, name), count)| (format!("promise {promise} checked {name}"), *count));
        let waived = self.waived.iter().map(|((Check(promise, name), why), count)| {
            (format!("promise {promise} waived {name} for {why:?}"), *count)
        });
        checked.chain(waived).collect()
    }
}

/// Prints each promise's totals, and fails if more than 2% of its checks were waived.
pub fn assert_few_are_waived(total: &BTreeMap<String, u64>) {
    for promise in 1..=10 {
        let [checked, waived] = ["checked", "waived"].map(|what| {
            let prefix = format!("promise {promise} {what} ");
            total.iter().filter(|(key, _)| key.starts_with(&prefix)).map(|(_, count)| count).sum::<u64>()
        });
        println!("promise {promise}: {checked} checks, of which {waived} waived");
        assert!(waived * 50 <= checked, "promise {promise} is waived too often");
    }
}
