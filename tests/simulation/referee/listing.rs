//! What was so while a worker listed a set, which is what that worker is judged by.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use rollset_simulator::{InstanceTruth, SetTruth};
use serde_json::Value;

#[derive(Clone, Default)]
pub struct Listing {
    pub began: Timestamp,
    /// The truth at each page.
    pub pages: Vec<Arc<SetTruth>>,
    replies: Vec<Arc<(Vec<u8>, OnceLock<Value>)>>,
}

impl Listing {
    pub fn new(began: Timestamp) -> Self {
        Self { began, ..Self::default() }
    }

    pub fn add_page(&mut self, truth: Option<SetTruth>, reply: &[u8]) {
        self.pages.extend(truth.map(Arc::new));
        self.replies.push(Arc::new((reply.to_vec(), OnceLock::new())));
    }

    pub fn set(&self) -> Option<&SetTruth> {
        self.pages.last().map(|page| &**page)
    }

    pub fn throughout(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        let on = |page: &Arc<SetTruth>| page.instances.iter().any(|each| each.vm_id == vm && is_so(each));
        !self.pages.is_empty() && self.pages.iter().all(on)
    }

    pub fn at_some_point(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        self.pages.iter().flat_map(|page| &page.instances).any(|each| each.vm_id == vm && is_so(each))
    }

    /// The instance's entry as Azure gave it, which may be out of date, or missing if the pages shifted.
    pub fn entry(&self, vm: &str) -> Option<&Value> {
        let pages = self
            .replies
            .iter()
            .map(|reply| reply.1.get_or_init(|| serde_json::from_slice(&reply.0).unwrap()));
        pages
            .flat_map(|page| page["value"].as_array().unwrap())
            .find(|entry| entry["properties"]["vmId"] == vm)
    }

    pub fn shows_unhealthy(&self, vm: &str) -> bool {
        let code =
            self.entry(vm).map(|entry| &entry["properties"]["instanceView"]["vmHealth"]["status"]["code"]);
        code.is_some_and(|code| code.is_string() && code != "HealthState/healthy")
    }

    pub fn shows_failed(&self, vm: &str) -> bool {
        self.entry(vm).is_some_and(|entry| entry["properties"]["provisioningState"] == "Failed")
    }

    /// Whether the instance was at rest and not serving, and Azure said so.
    pub fn shows_dead(&self, vm: &str) -> bool {
        self.throughout(vm, |it| !it.serving && !it.stopped && !it.busy)
            && (self.shows_unhealthy(vm) || self.shows_failed(vm))
    }
}
