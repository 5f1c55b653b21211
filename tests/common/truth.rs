//! The ground truth that tests judge rollset by.

use rollset_simulator::{Call, CallKind, InstanceTruth, SetTruth};

use super::{World, id};

impl World {
    pub fn sets(&self) -> Vec<SetTruth> {
        self.azure.with_azure(rollset_simulator::Azure::truths)
    }

    #[track_caller]
    pub fn truth(&self, name: &str) -> SetTruth {
        self.azure.truth(&id(name)).unwrap_or_else(|| panic!("there is no set called {name}"))
    }

    /// One fact about each instance of the set `web`.
    #[track_caller]
    pub fn each<T>(&self, fact: impl Fn(InstanceTruth) -> T) -> Vec<T> {
        self.truth("web").instances.into_iter().map(fact).collect()
    }

    /// The image version on each instance of the set `web`.
    #[track_caller]
    pub fn versions(&self) -> Vec<String> {
        self.each(|instance| instance.exact_version.unwrap())
    }

    #[track_caller]
    pub fn reimages(&self) -> Vec<u32> {
        self.each(|instance| instance.reimages)
    }

    /// All three instances of `web` serve `version` after one reimage each, and never were all down at once.
    #[track_caller]
    pub fn assert_rolled_once_to(&self, version: &str) {
        assert_eq!(self.versions(), [version; 3]);
        self.assert_rolled_once();
    }

    #[track_caller]
    pub fn assert_rolled_once(&self) {
        let state = self.each(|it| (it.reimages, it.data_disk_wipes, it.serving, it.busy));
        assert_eq!(state, [(1, 0, true, false); 3], "(reimages, data disk wipes, serving, busy)");
        let truth = self.truth("web");
        assert!(truth.peak_down <= 2, "{} instances were down at once", truth.peak_down);
        assert!(truth.disruptions.iter().all(|call| !call.named_none));
    }

    pub fn forget_calls(&self) {
        self.forgotten_calls.set(self.azure.calls().len());
    }

    /// The calls to ARM since the starting point.
    pub fn calls(&self) -> Vec<Call> {
        self.azure.calls().split_off(self.forgotten_calls.get())
    }

    /// Those of them that ask for a change, whether or not Azure accepted them.
    pub fn writes(&self) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.kind.is_write()).collect()
    }

    /// The kinds of the writes, with either way of writing a model as `PutSet`.
    pub fn write_kinds(&self) -> Vec<CallKind> {
        let kind = |call: &Call| if call.kind == CallKind::PatchSet { CallKind::PutSet } else { call.kind };
        self.writes().iter().map(kind).collect()
    }
}
