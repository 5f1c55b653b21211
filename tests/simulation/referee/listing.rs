//! What was so while a worker listed a set, which is what that worker is judged by.

use std::collections::BTreeSet;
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

    /// Whether the worker may have been told that the instance is unhealthy.
    pub fn shows_unhealthy(&self, vm: &str) -> bool {
        self.reports_unhealthy(vm) || self.probe_reports.iter().any(|up| self.is_left_out(vm, up))
    }

    /// Whether the load balancers have been asked, and have never of late had the instance up.
    pub fn fails_every_probe(&self, vm: &str) -> bool {
        !self.probe_reports.is_empty() && self.probe_reports.iter().all(|up| self.is_left_out(vm, up))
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
        let reports = &mut self.history(target).probe_reports;
        reports.retain(|(at, _)| now.duration_since(*at) < PROBE_REPORT_LIFE);
        reports.push((now, up));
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
