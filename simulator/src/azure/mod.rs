//! Azure Resource Manager and Compute, as a deterministic state machine.

mod action;
mod call;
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
mod route;
mod set;
mod standalone;
mod truth;
mod upgrade;
mod world;
mod write;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::call::{Action, Call, CallKind};
use self::error::ArmError;
use self::fault::{Fate, Faults};
pub use self::fault::{Fault, FaultReport, InvalidFault, Moment, ThrottleShape};
pub use self::gallery::Replica;
use self::id::{SetId, SetKey};
pub use self::image::Defect;
pub use self::instance::{Power, Protection};
pub use self::intervention::{Intervention, InterventionError};
use self::limits::Buckets;
use self::operation::{OperationId, Style};
use self::route::{Incoming, Route, SetRoute, VmRoute};
use self::set::ScaleSet;
use self::standalone::Standalone;
pub use self::standalone::{
    Change, DiskLife, ResourceKind, ResourceTruth, ResourceWrite, StandaloneTruth, VmTruth,
};
pub use self::truth::{Disruption, InstanceTruth, Named, SetTruth};
use self::world::{Event, World};
use crate::http::Response;
use crate::identity::{Audience, Denied, Token, Tokens};
use crate::settings::Settings;

/// A simulated Azure with no clock, sockets or ambient randomness.
///
/// Every method that takes `now` first plays out whatever was due by then. A `now` earlier than one
/// already seen counts as that one.
#[derive(Debug)]
pub struct Azure {
    world: World,
    sets: BTreeMap<SetKey, ScaleSet>,
    standalone: Standalone,
    tokens: Tokens,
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
        self.tokens.issue(
            self.world.now,
            audience,
            self.world.settings.token_lifetime,
            &mut self.world.random,
        )
    }

    pub(crate) fn check_token(
        &self,
        now: Timestamp,
        audience: Audience,
        token: Option<&str>,
    ) -> Result<(), Denied> {
        self.tokens.check(now, audience, token)
    }

    /// The ground truth of the set with this ARM id, in any case.
    pub fn truth(&mut self, now: Timestamp, id: &str) -> Option<SetTruth> {
        self.advance(now);
        self.sets.get(&SetKey::new(id)).map(|set| SetTruth::of(set, &self.world))
    }

    /// The ground truth of every set.
    pub fn truths(&mut self, now: Timestamp) -> Vec<SetTruth> {
        self.advance(now);
        self.sets.values().map(|set| SetTruth::of(set, &self.world)).collect()
    }

    /// The ground truth of the VMs, NICs and other resources outside scale sets.
    pub fn standalone(&mut self, now: Timestamp) -> StandaloneTruth {
        self.advance(now);
        self.standalone.truth()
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
                Event::SetVanishes(set) => {
                    if let Some(set) = self.sets.remove(&set) {
                        world.operations.release(set.last_write.0, world.now, None);
                    }
                }
                Event::ResourceSettles { key, operation } => self.standalone.settle(&key, operation, world),
                Event::RequestLands(request) => self.land(&request),
                Event::VersionArrives { family, name, region } => {
                    self.version_arrives(&family, &name, region.as_deref());
                }
            }
        }
    }

    /// Answers a call that the gateway has let through. Links in the answer start with `origin`.
    fn serve(&mut self, incoming: &Incoming<'_>, origin: &str, fate: &Fate) -> Result<Served, ArmError> {
        match &incoming.route {
            Route::Set(id, route) => self.serve_set(incoming, origin, id, route, fate),
            Route::ListSets(scope) => Ok(self.list_sets(incoming, origin, scope)),
            Route::ListVms(scope) => self.list_vms(incoming, origin, scope),
            Route::Group(scope) => Ok(standalone::resource_group(scope, &self.world)),
            Route::ListResources(scope, kind) => {
                Ok(self.standalone.list(incoming, origin, scope, *kind, &mut self.world))
            }
            Route::Resource(id, verb) => self.standalone.serve(incoming, id, *verb, fate, &mut self.world),
            Route::Power(id, power) => self.standalone.turn(incoming.kind, id, *power, fate, &mut self.world),
            Route::Rule { group, name, verb } => {
                self.standalone.serve_rule(incoming, (group, name), *verb, fate, &mut self.world)
            }
            Route::Vm { scope, name, route } => {
                if let Some(served) = self.standalone.serve_vm(incoming, scope, name, route, &mut self.world)
                {
                    return served;
                }
                let key = self.set_of_vm(scope, name)?;
                let (set, world) =
                    (self.sets.get_mut(&key).ok_or_else(ArmError::no_entity)?, &mut self.world);
                let body = match route {
                    VmRoute::Get => {
                        render::vm(set, set.instance(name)?, incoming.expands("instanceView"), world)
                    }
                    VmRoute::View => render::instance_view(set, set.instance(name)?, world),
                    VmRoute::Reimage => return set.act(incoming, Action::Reimage, Some(name), fate, world),
                };
                Ok(found(&body))
            }
            Route::ImageVersions { family, .. } => Ok(found(&self.world.images.listing(family))),
            Route::Gallery { definition, version: None, .. } => {
                Ok(self.list_versions(incoming, origin, definition))
            }
            Route::Gallery { definition, version: Some(name), .. } => {
                self.get_version(incoming, definition, name)
            }
            Route::Poll { operation, .. } => {
                let (response, operation) = self.world.poll(incoming, operation)?;
                let finished = operation.ended_at.map(|_| operation.started_by);
                let result = match operation.style.clone() {
                    Style::Storage { account } if response.status == 200 => {
                        self.standalone.show(&account, &mut self.world)
                    }
                    _ => None,
                };
                Ok(Served { finished, ..result.map_or(response, |body| Response::of(200, &body)).into() })
            }
        }
    }

    fn serve_set(
        &mut self,
        incoming: &Incoming<'_>,
        origin: &str,
        id: &SetId,
        route: &SetRoute,
        fate: &Fate,
    ) -> Result<Served, ArmError> {
        let world = &mut self.world;
        let body = match (route, self.sets.get_mut(&id.key())) {
            (SetRoute::Put, _) => return self.put(incoming, id, fate),
            (SetRoute::Delete, _) => return self.delete(incoming, id, fate),
            (SetRoute::ListInstances | SetRoute::Instance(_) | SetRoute::InstanceView(_), None) => {
                return Err(ArmError::no_parent(id));
            }
            (_, None) => return Err(ArmError::no_set(id)),
            (SetRoute::Patch, Some(set)) => return set.patch(incoming, fate, world),
            (SetRoute::Act(action, on), Some(set)) => {
                return set.act(incoming, *action, on.as_deref(), fate, world);
            }
            (SetRoute::CancelUpgrade, Some(set)) => return set.cancel_upgrade(fate, world),
            (SetRoute::StartOsUpgrade, Some(set)) => return set.start_os_upgrade(fate, world),
            (SetRoute::ListInstances, Some(set)) => return set.list_instances(incoming, origin, world),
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
    let response = Response::of(200, body);
    let response = match body["etag"].as_str() {
        Some(etag) => response.with_header("etag", etag),
        None => response,
    };
    Served { instances: 1, ..response.into() }
}
