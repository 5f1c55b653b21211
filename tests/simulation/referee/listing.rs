//! What was so while a worker listed a set, which is what that worker is judged by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use jiff::{SignedDuration, Timestamp};
use rollset_engine::Target;
use rollset_simulator::{InstanceTruth, SetTruth};
use serde_json::Value;

use super::{Invocation, Referee};

/// For how long after it came rollset may go by a load balancer's report.
const PROBE_REPORT_LIFE: SignedDuration = SignedDuration::from_secs(150);

#[derive(Clone, Default)]
pub struct Listing {
    pub began: Timestamp,
    /// The truth at each page.
    pub pages: Vec<Arc<SetTruth>>,
    replies: Vec<Arc<(Vec<u8>, OnceLock<Value>)>>,
    /// The instances that have been read one by one since, as they then were and as Azure gave them.
    singles: BTreeMap<String, Arc<(InstanceTruth, Value)>>,
    pub single_reads: usize,
    /// Those that the present invocation has read, if it goes by an earlier one's listing for the rest.
    pub fresh: Option<BTreeSet<String>>,
    /// The addresses that were up in each report of a load balancer that the worker may be going by.
    pub probe_reports: Vec<BTreeSet<String>>,
}

impl Listing {
    pub fn new(began: Timestamp) -> Self {
        Self { began, ..Self::default() }
    }

    pub fn add_page(&mut self, truth: Option<SetTruth>, reply: &[u8]) {
        self.pages.extend(truth.map(Arc::new));
        self.replies.push(Arc::new((reply.to_vec(), OnceLock::new())));
    }

    pub fn add_single(&mut self, truth: InstanceTruth, reply: &[u8]) {
        let (vm, set) = (truth.vm_id.clone(), Arc::make_mut(self.pages.last_mut().unwrap()));
        match set.instances.iter_mut().find(|other| other.instance_id == truth.instance_id) {
            Some(listed) => listed.clone_from(&truth),
            None => set.instances.push(truth.clone()),
        }
        if let Some(fresh) = &mut self.fresh {
            fresh.insert(vm.clone());
        }
        self.single_reads += 1;
        self.singles.insert(vm, Arc::new((truth, serde_json::from_slice(reply).unwrap())));
    }

    pub fn is_fresh(&self, vm: &str) -> bool {
        self.fresh.as_ref().is_none_or(|fresh| fresh.contains(vm))
    }

    /// How old a listing of this many pages may be when an instance is started: Azure allows ten pages a minute, a
    /// run may save up for the listing that ends a stage, and a step's reads take up to two minutes.
    pub fn longest_life(&self) -> SignedDuration {
        SignedDuration::from_secs(16 * i64::try_from(self.replies.len()).unwrap() + 120)
    }

    pub fn set(&self) -> Option<&SetTruth> {
        self.pages.last().map(|page| &**page)
    }

    pub fn throughout(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        if let Some(single) = self.singles.get(vm) {
            return is_so(&single.0);
        }
        let on = |page: &Arc<SetTruth>| page.instances.iter().any(|each| each.vm_id == vm && is_so(each));
        !self.pages.is_empty() && self.pages.iter().all(on)
    }

    pub fn at_some_point(&self, vm: &str, is_so: impl Fn(&InstanceTruth) -> bool) -> bool {
        if let Some(single) = self.singles.get(vm) {
            return is_so(&single.0);
        }
        self.pages.iter().flat_map(|page| &page.instances).any(|each| each.vm_id == vm && is_so(each))
    }

    /// The instance's entry as Azure gave it, which may be out of date, or missing if the pages shifted.
    pub fn entry(&self, vm: &str) -> Option<&Value> {
        if let Some(single) = self.singles.get(vm) {
            return Some(&single.1);
        }
        let pages = self
            .replies
            .iter()
            .map(|reply| reply.1.get_or_init(|| serde_json::from_slice(&reply.0).unwrap()));
        pages
            .flat_map(|page| page["value"].as_array().unwrap())
            .find(|entry| entry["properties"]["vmId"] == vm)
    }

    /// Whether the worker may have been told that the instance is unhealthy.
    pub fn shows_unhealthy(&self, vm: &str) -> bool {
        self.reports_unhealthy(vm) || self.probe_reports.iter().any(|up| self.is_left_out(vm, up))
    }

    /// Whether the load balancers have been asked, and have never of late had the instance up.
    pub fn fails_every_probe(&self, vm: &str) -> bool {
        !self.probe_reports.is_empty() && self.probe_reports.iter().all(|up| self.is_left_out(vm, up))
    }

    /// Whether nothing but a load balancer could have shown that the instance does not serve.
    pub fn is_dead_by_probe_alone(&self, vm: &str) -> bool {
        !self.reports_unhealthy(vm) && !self.shows_failed(vm)
    }

    fn is_left_out(&self, vm: &str, up: &BTreeSet<String>) -> bool {
        self.at_some_point(vm, |it| !up.contains(&it.private_address))
    }

    fn reports_unhealthy(&self, vm: &str) -> bool {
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
            && (self.reports_unhealthy(vm) || self.fails_every_probe(vm) || self.shows_failed(vm))
    }
}

impl Referee {
    /// Takes in the reading of one instance. The worker may judge the others by the last listing that was committed.
    pub fn read_single(&self, invocation: &mut Invocation, truth: InstanceTruth, reply: &[u8]) {
        if invocation.listing.pages.is_empty() {
            let last = &self.sets[invocation.stepping.as_ref().unwrap()].listing;
            invocation.listing = Listing { fresh: Some(BTreeSet::new()), ..last.clone() };
        }
        if !invocation.listing.pages.is_empty() {
            invocation.listing.add_single(truth, reply);
        }
    }

    /// Takes in the result of a load balancer's or a gateway's health operation.
    pub fn probe_reported(&mut self, target: &Target, report: &Value, now: Timestamp) {
        let servers = &report["backendAddressPools"][0]["backendHttpSettingsCollection"][0]["servers"];
        let Some(members) = report["loadBalancerBackendAddresses"].as_array().or(servers.as_array()) else {
            return;
        };
        let up = members.iter().filter(|it| {
            it["reason"] == "Up_Probe_Success" || it["health"] == "Healthy" || it["health"] == "Up"
        });
        let up = up
            .filter_map(|it| it["ipAddress"].as_str().or(it["address"].as_str()))
            .map(str::to_owned)
            .collect();
        self.history(target).is_probe_refused = false;
        let reports = &mut self.history(target).probe_reports;
        reports.retain(|(at, _)| now.duration_since(*at) < PROBE_REPORT_LIFE);
        reports.push((now, up));
    }

    pub fn probe_refused(&mut self, target: &Target) {
        self.history(target).is_probe_refused = true;
    }

    /// A slow load balancer's last report may be older than the usual limit.
    pub fn add_probe_reports(&self, invocation: &mut Invocation, now: Timestamp) {
        let Some(history) = invocation.stepping.as_ref().and_then(|target| self.sets.get(target)) else {
            return;
        };
        let reports = history.probe_reports.iter().rev().enumerate();
        let recent =
            reports.take_while(|(place, (at, _))| *place == 0 || now.duration_since(*at) < PROBE_REPORT_LIFE);
        invocation.listing.probe_reports = recent.map(|(_, (_, up))| up.clone()).collect();
    }
}
