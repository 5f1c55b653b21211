//! Azure Resource Manager and Compute, as a deterministic state machine.

mod action;
mod call;
mod checks;
mod error;
mod fault;
mod gallery;
mod gateway;
mod id;
mod image;
mod instance;
mod intervention;
mod limits;
mod model;
mod operation;
mod page;
mod read;
mod render;
mod repair;
mod route;
mod scaling;
mod set;
mod standalone;
mod truth;
mod upgrade;
mod world;
mod write;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::call::{Action, Call, CallKind};
use self::checks::Checks;
pub use self::checks::{
    AdminState, AlertRule, AppendSerialLog, ApplicationGateway, BalancingRule, CheckTruth, CustomMetrics,
    Degrade, Execution, GuestTruth, LoadBalancer, Metric, Script, SetAdminState, SilenceMetrics,
};
use self::error::ArmError;
use self::fault::Faults;
pub use self::fault::{Fault, FaultReport, InvalidFault, Moment, ThrottleShape};
pub use self::gallery::Replica;
use self::id::{Scope, SetId, SetKey};
pub use self::image::Defect;
pub use self::instance::{Power, Protection};
pub use self::intervention::{Intervention, InterventionError};
use self::limits::Buckets;
use self::operation::{OperationId, Style};
use self::route::{Incoming, Route, SetRoute, VmRoute};
use self::set::ScaleSet;
pub use self::standalone::{
    Change, DiskLife, ResourceKind, ResourceTruth, ResourceWrite, StandaloneTruth, VmTruth,
};
use self::standalone::{ResourceId, Standalone, Verb};
pub use self::truth::{Disruption, InstanceTruth, Named, SetTruth};
use self::world::{Event, World};
use crate::http::Response;
use crate::identity::{Audience, Token, Tokens};
use crate::settings::Settings;
use crate::time;

/// A simulated Azure with no clock, sockets or ambient randomness.
///
/// Every method that takes `now` first plays out whatever was due by then. A `now` earlier than one
/// already seen counts as that one.
#[derive(Debug)]
pub struct Azure {
    world: World,
    sets: BTreeMap<SetKey, ScaleSet>,
    standalone: Standalone,
    checks: Checks,
    pub(crate) tokens: Tokens,
    faults: Faults,
    buckets: Buckets,
    calls: Vec<Call>,
    events: Vec<serde_json::Value>,
}

/// Compute's answer to a call, before the gateway adds its headers.
struct Served {
    response: Response,
    /// The operation that the call started, and its region.
    started: Option<(OperationId, String)>,
    /// The kind of call whose operation this poll found finished.
    finished: Option<CallKind>,
    /// How many instances it touched or listed, for the buckets that charge by instance.
    instances: usize,
}

type ServeResult = Result<Served, ArmError>;

impl Served {
    /// The 202 that starts `operation` in `region`.
    fn accepted(operation: OperationId, region: &str) -> Self {
        Self { started: Some((operation, region.to_owned())), ..Response::empty(202).into() }
    }
}

impl From<Response> for Served {
    fn from(response: Response) -> Self {
        Self { response, started: None, finished: None, instances: 0 }
    }
}

impl Azure {
    /// An Azure with no scale sets, in which every subscription and resource group exists.
    pub fn new(settings: Settings) -> Self {
        Self {
            world: World::new(settings),
            sets: BTreeMap::new(),
            standalone: Standalone::default(),
            checks: Checks::default(),
            tokens: Tokens::default(),
            faults: Faults::default(),
            buckets: Buckets::default(),
            calls: Vec::new(),
            events: Vec::new(),
        }
    }

    /// The settings, to be changed for whatever happens from now on.
    pub fn settings_mut(&mut self) -> &mut Settings {
        &mut self.world.settings
    }

    /// Issues an access token. ARM needs one for [`Audience::Arm`].
    pub fn issue_token(&mut self, now: Timestamp, audience: Audience) -> Token {
        self.advance(now);
        let expires_at = time::after(self.world.now, self.world.settings.token_lifetime);
        self.tokens.issue(audience, expires_at, &mut self.world.random)
    }

    /// The ground truth of the set with this ARM id, in any case.
    pub fn truth(&mut self, now: Timestamp, id: &str) -> Option<SetTruth> {
        self.advance(now);
        self.sets.get(&SetKey::new(id)).map(|set| SetTruth::of(set, &self.world))
    }

    /// The ground truth of one instance of a set.
    pub fn instance_truth(&mut self, now: Timestamp, set: &str, instance_id: &str) -> Option<InstanceTruth> {
        self.advance(now);
        let set = self.sets.get(&SetKey::new(set))?;
        Some(InstanceTruth::of(set, set.find(instance_id).filter(|it| it.is_active())?, &self.world))
    }

    /// The ground truth of every set.
    pub fn truths(&mut self, now: Timestamp) -> Vec<SetTruth> {
        self.advance(now);
        self.sets.values().map(|set| SetTruth::of(set, &self.world)).collect()
    }

    /// The ground truth of the VMs, NICs and other resources outside scale sets.
    pub fn standalone(&mut self, now: Timestamp) -> StandaloneTruth {
        self.advance(now);
        self.standalone.truth(&self.world)
    }

    /// Starts every set's [`peak_down`](SetTruth::peak_down), and
    /// [`peak_operations`](StandaloneTruth::peak_operations), again from the number now.
    pub fn reset_peak(&mut self, now: Timestamp) {
        self.advance(now);
        self.standalone.reset_peak();
        for set in self.sets.values_mut() {
            set.peak_down = set.down(self.world.now);
        }
    }

    /// Every request so far, oldest first.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// Makes the next `times` calls of `kind` meet `fault`, after any faults already armed on it.
    pub fn arm_fault(&mut self, kind: CallKind, times: u32, fault: Fault) -> Result<(), InvalidFault> {
        self.faults.arm(kind, times, fault)
    }

    /// Disarms the faults that have not fired. A `Retry-After` already given still holds.
    pub fn clear_faults(&mut self) {
        self.faults.disarm();
    }

    /// Which faults have fired, and how the rate limits have fared.
    pub fn fault_report(&self) -> &FaultReport {
        &self.faults.report
    }

    /// When Azure next does something by itself, if it has anything left to do.
    pub fn next_event_at(&self) -> Option<Timestamp> {
        self.world.next_event_at()
    }

    /// Plays out whatever is due by `now`.
    pub fn advance(&mut self, now: Timestamp) {
        while let Some(event) = self.world.step(now) {
            let world = &mut self.world;
            match event {
                Event::OperationMayEnd(operation) => world.operations.release(operation, world.now, None),
                Event::JobEnds { set, slot, job } => {
                    self.sets.entry(set).and_modify(|set| set.end_job(slot, job, world));
                }
                Event::UpgradeStep { set, operation } => {
                    self.sets.entry(set).and_modify(|set| set.step_upgrade(operation, world));
                }
                Event::RepairDue { set, slot } => {
                    self.sets.entry(set).and_modify(|set| set.repair(slot, world));
                }
                Event::AutoscaleRuns(set) => {
                    self.sets.entry(set).and_modify(|set| set.run_autoscale(world));
                }
                Event::SetDeleted(set) => {
                    if let Some(set) = self.sets.remove(&set) {
                        world.operations.release(set.last_write.0, world.now, None);
                        for instance in set.instances.values() {
                            world.guests.record_deletion(&instance.vm_id, world.now);
                        }
                    }
                }
                Event::ResourceSettles { key, operation } => {
                    self.standalone.settle(&key, operation, world);
                    self.standalone.record_guests(world);
                }
                Event::GuestDies { key, vm_id } => {
                    self.standalone.end_lifespan(&key, &vm_id);
                    self.standalone.record_guests(world);
                }
                Event::CommandStep { vm_id, name, serial, step } => {
                    self.step_command(&vm_id, &name, serial, step);
                }
                Event::RequestLands(request) => self.land(&request),
                Event::VersionArrives { family, name, region } => {
                    self.version_arrives(&family, &name, region.as_deref());
                }
            }
            self.follow_guests();
        }
    }

    /// Answers a call that the gateway has let through.
    fn serve(&mut self, incoming: &Incoming) -> ServeResult {
        let world = &mut self.world;
        match &incoming.route {
            Route::Set(id, route) => self.serve_set(incoming, id, route),
            Route::ListSubscriptions => Ok(self.list_subscriptions(incoming)),
            Route::ListSets(scope) => Ok(self.list_sets(incoming, scope)),
            Route::ListAutoscaleSettings(scope) => Ok(self.list_autoscale_settings(scope)),
            Route::ListVms(scope) => self.list_vms(incoming, scope),
            Route::Group(scope) => Ok(standalone::resource_group(scope, world)),
            Route::ListResources(scope, kind) => Ok(self.standalone.list(incoming, scope, *kind, world)),
            Route::Check(route) => self.serve_check(incoming, route),
            Route::Resource(id, Verb::Get)
                if id.kind == ResourceKind::Nic && self.standalone.get(id).is_none() =>
            {
                Ok(found(&self.flexible_nic(id).ok_or_else(|| id.not_found())?))
            }
            Route::Resource(id, Verb::Get) => self.standalone.read(id, world),
            Route::Resource(id, Verb::Put) => self.standalone.put(incoming, id, incoming.body()?, world),
            Route::Resource(id, Verb::Patch) => self.standalone.patch(incoming, id, world),
            Route::Resource(id, Verb::Delete) => self.standalone.delete(incoming, id, world),
            Route::Power(id, power) => self.standalone.change_power(incoming, id, *power, world),
            Route::Rule(group, name, verb) => self.standalone.serve_rule(incoming, group, name, *verb, world),
            Route::Vm(id, route) => match self.standalone.get(id) {
                Some(vm) => self.standalone.serve_vm(incoming, vm, route, world),
                None => self.serve_flexible_vm(incoming, id, route),
            },
            Route::ImageVersions(family) => Ok(found(&world.images.listing(family))),
            Route::Gallery(definition, None) => Ok(self.list_versions(incoming, definition)),
            Route::Gallery(definition, Some(name)) => self.get_version(incoming, definition, name),
            Route::Poll(name) => {
                let (mut response, operation) = world.poll(incoming, name)?;
                let finished = operation.ended_at.map(|_| operation.started_by);
                if let Style::Storage { account } = operation.style.clone()
                    && response.status == 200
                    && let Some(body) = self.standalone.show(&account, world)
                {
                    response = Response::of(200, &body);
                }
                Ok(Served { finished, ..response.into() })
            }
        }
    }

    fn serve_flexible_vm(&mut self, incoming: &Incoming, id: &ResourceId, route: &VmRoute) -> ServeResult {
        let scope = Scope { subscription: id.subscription.clone(), group: Some(id.group.clone()) };
        let (name, world) = (&id.name, &mut self.world);
        let mut sets = self.sets.values_mut().filter(|set| set.is_flexible() && scope.contains(&set.id));
        let set = sets.find(|set| set.find(name).is_some()).ok_or_else(|| id.not_found())?;
        Ok(found(&match route {
            VmRoute::Get => render::vm(set, set.instance(name)?, incoming.expands("instanceView"), world),
            VmRoute::View => render::instance_view(set, set.instance(name)?, world),
            VmRoute::Reimage => return set.act(incoming, Action::Reimage, Some(name), world),
        }))
    }

    fn serve_set(&mut self, incoming: &Incoming, id: &SetId, route: &SetRoute) -> ServeResult {
        let world = &mut self.world;
        let body = match (route, self.sets.get_mut(&id.key())) {
            (SetRoute::Put, _) => return self.put(incoming, id),
            (SetRoute::Delete, _) => return self.delete(incoming, id),
            (SetRoute::ListInstances | SetRoute::Instance(_) | SetRoute::InstanceView(_), None) => {
                return Err(ArmError::no_parent(id));
            }
            (_, None) => return Err(ArmError::no_set(id)),
            (SetRoute::Patch, Some(set)) => return set.patch(incoming, world),
            (SetRoute::Act(action, on), Some(set)) => {
                return set.act(incoming, *action, on.as_deref(), world);
            }
            (SetRoute::DeleteInstances, Some(set)) => return set.delete_instances(incoming, world),
            (SetRoute::CancelUpgrade, Some(set)) => return set.cancel_upgrade(incoming.effect(), world),
            (SetRoute::StartOsUpgrade, Some(set)) => return set.start_os_upgrade(incoming.effect(), world),
            (SetRoute::ListInstances, Some(set)) => return set.list_instances(incoming, world),
            (SetRoute::View | SetRoute::InstanceView(_), Some(set)) if set.is_flexible() => {
                return Err(ArmError::uniform_only("instanceView"));
            }
            (SetRoute::Get, Some(set)) => render::set(set, incoming.expands("userData"), world),
            (SetRoute::View, Some(set)) => render::set_view(set, world),
            (SetRoute::Instance(id), Some(set)) => {
                render::instance(set, set.instance(id)?, incoming.expands("instanceView"), world)
            }
            (SetRoute::InstanceView(id), Some(set)) => render::instance_view(set, set.instance(id)?, world),
            (SetRoute::LatestUpgrade, Some(set)) => set.latest_upgrade()?,
        };
        Ok(found(&body))
    }
}

/// A 200, with the resource's etag repeated in a header if it has one.
fn found(body: &serde_json::Value) -> Served {
    let mut response = Response::of(200, body);
    if let Some(etag) = body["etag"].as_str() {
        response = response.with_header("etag", etag);
    }
    Served { instances: 1, ..response.into() }
}
