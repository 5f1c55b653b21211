//! Managed Run Commands, as resources of an instance or a VM.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::execution::{Progress, ScriptRule, Step};
use super::history::Activity;
use super::machine::{Machine, Placement};
use super::truth::Execution;
use crate::azure::error::ArmError;
use crate::azure::fault::Effect;
use crate::azure::operation::{OperationId, Style};
use crate::azure::page::page;
use crate::azure::route::Incoming;
use crate::azure::standalone::Verb;
use crate::azure::world::{Event, World};
use crate::azure::{Azure, ServeResult, Served, found, model};
use crate::http::Response;
use crate::json::{self, at, fill, text};

/// Azure's limit for one instance or VM.
const MOST_COMMANDS: usize = 25;

#[derive(Debug)]
pub(super) struct Command {
    pub name: String,
    pub vm_id: String,
    pub is_windows: bool,
    /// With defaults and secrets.
    pub model: Value,
    pub provisioning_state: &'static str,
    /// Changes with each write, so that the events of an earlier one are ignored.
    pub serial: u64,
    pub progress: Progress,
    /// The operations that have yet to end.
    pub waiting: Vec<OperationId>,
    /// The OS disk on which it last started.
    pub disk: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Commands {
    /// By `vmId`, and then by name in lower case.
    pub in_place: BTreeMap<String, BTreeMap<String, Command>>,
    pub rules: Vec<ScriptRule>,
    pub executions: Vec<Execution>,
}

impl Command {
    fn render(&self, machine: &Machine) -> Value {
        let mut body = self.model.clone();
        body["name"] = self.name.as_str().into();
        body["id"] = format!("{}/runCommands/{}", machine.id, self.name).into();
        body["type"] = match machine.placement {
            Placement::Instance => "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/runCommands",
            Placement::Vm => "Microsoft.Compute/virtualMachines/runCommands",
        }
        .into();
        body["properties"]["provisioningState"] = self.provisioning_state.into();
        json::remove(&mut body, "/properties/protectedParameters");
        json::remove(&mut body, "/properties/runAsPassword");
        body
    }

    fn show(&self, incoming: &Incoming, machine: &Machine, executions: &[Execution]) -> Value {
        let mut body = self.render(machine);
        fill(
            &mut body,
            "/properties/instanceView",
            incoming.expands("instanceView").then(|| self.view(executions)),
        );
        body
    }
}

/// The model that results from writing `body`.
fn accept(mut body: Value, machine: &Machine) -> Result<Value, ArmError> {
    json::drop_nulls(&mut body);
    let location = text(&body, "/location").replace(' ', "").to_lowercase();
    if location.is_empty() {
        return Err(ArmError::new(
            400,
            "LocationRequired",
            "The location property is required for this definition.",
        ));
    }
    if location != machine.location {
        return Err(ArmError::invalid(
            "location",
            format!("The location must be the VM's, {}.", machine.location),
        ));
    }
    let sources =
        ["/script", "/scriptUri", "/commandId"].map(|key| text(at(&body, "/properties/source"), key));
    if sources.iter().filter(|source| !source.is_empty()).count() != 1 {
        return Err(ArmError::invalid(
            "source",
            "Exactly one of script, scriptUri and commandId must be given.",
        ));
    }
    let mut model = json!({ "location": location, "properties": body["properties"] });
    fill(&mut model, "/tags", body["tags"].clone());
    fill(&mut model, "/properties/timeoutInSeconds", 0);
    fill(&mut model, "/properties/asyncExecution", false);
    if !at(&model, "/properties/timeoutInSeconds").is_u64() {
        return Err(ArmError::invalid("timeoutInSeconds", "The timeout must be a whole number of seconds."));
    }
    Ok(model)
}

fn check_running(machine: &Machine, world: &World) -> Result<(), ArmError> {
    match world.guests.get(&machine.vm_id).and_then(|guest| guest.at(world.now)) {
        Some(period) if period.state.activity != Activity::Off => Ok(()),
        _ => Err(not_running()),
    }
}

pub(super) fn not_running() -> ArmError {
    ArmError::not_allowed("Cannot modify extensions in the VM when the VM is not running.")
}

/// An operation that ends by itself, having changed nothing.
fn idle_operation(incoming: &Incoming, world: &mut World) -> OperationId {
    let operation = world.open_derived_operation(incoming.kind, Style::Compute);
    world.schedule(
        world.settings.scaled(world.settings.checks.command_start),
        Event::OperationMayEnd(operation),
    );
    operation
}

impl Commands {
    fn put(
        &mut self,
        incoming: &Incoming,
        machine: &Machine,
        name: &str,
        body: Value,
        world: &mut World,
    ) -> ServeResult {
        let model = accept(body, machine)?;
        check_running(machine, world)?;
        let (all, key) = (self.in_place.entry(machine.vm_id.clone()).or_default(), name.to_lowercase());
        let is_full = all.len() >= MOST_COMMANDS;
        let previous = all.get_mut(&key);
        match &previous {
            None if is_full => {
                return Err(ArmError::bad_request(format!(
                    "A VM can have at most {MOST_COMMANDS} run commands."
                )));
            }
            Some(old) if old.provisioning_state == "Deleting" => {
                return Err(ArmError::not_allowed("The run command is being deleted."));
            }
            _ => {}
        }
        let mut command = Command {
            name: name.to_owned(),
            vm_id: machine.vm_id.clone(),
            is_windows: machine.is_windows,
            model,
            provisioning_state: if previous.is_some() { "Updating" } else { "Creating" },
            serial: 0,
            progress: Progress::Pending,
            waiting: Vec::new(),
            disk: None,
        };
        let response = Response::of(if previous.is_some() { 200 } else { 201 }, &command.render(machine));
        let operation = match previous {
            _ if incoming.effect() != Effect::Whole => idle_operation(incoming, world),
            Some(old) if old.model == command.model && !world.settings.checks.identical_put_runs_again => {
                let operation = idle_operation(incoming, world);
                if !old.waiting.is_empty() {
                    world.operations.hold(operation);
                    old.waiting.push(operation);
                }
                operation
            }
            previous => {
                if let Some(old) = previous {
                    old.interrupt(&ArmError::preempted(), &mut self.executions, world);
                }
                let operation = world.open_derived_operation(incoming.kind, Style::Compute);
                command.waiting.push(operation);
                command.schedule_start(world);
                all.insert(key, command);
                operation
            }
        };
        Ok(Served { started: Some((operation, machine.location.clone())), instances: 1, ..response.into() })
    }

    fn delete(
        &mut self,
        incoming: &Incoming,
        machine: &Machine,
        name: &str,
        world: &mut World,
    ) -> ServeResult {
        let command = self.in_place.get_mut(&machine.vm_id).and_then(|all| all.get_mut(&name.to_lowercase()));
        let Some(command) = command else { return Ok(Response::empty(204).into()) };
        check_running(machine, world)?;
        let operation = match command.waiting.first() {
            Some(operation) if command.provisioning_state == "Deleting" => *operation,
            _ if incoming.effect() != Effect::Whole => idle_operation(incoming, world),
            _ => {
                command.interrupt(&ArmError::preempted(), &mut self.executions, world);
                let operation = world.open_derived_operation(incoming.kind, Style::Compute);
                command.waiting.push(operation);
                command.provisioning_state = "Deleting";
                command.schedule(
                    world.settings.scaled(world.settings.checks.command_delete),
                    Step::Remove,
                    world,
                );
                operation
            }
        };
        Ok(Served { instances: 1, ..Served::accepted(operation, &machine.location) })
    }
}

impl Azure {
    pub(super) fn list_commands(&mut self, incoming: &Incoming, id: &str) -> ServeResult {
        let (machine, commands) = (self.machine(id)?, &self.checks.commands);
        let all =
            commands.in_place.get(&machine.vm_id).into_iter().flatten().map(|(key, one)| (key.clone(), one));
        Ok(page(incoming, all, &mut self.world, |command, _| {
            command.show(incoming, &machine, &commands.executions)
        }))
    }

    pub(super) fn serve_command(
        &mut self,
        incoming: &Incoming,
        id: &str,
        name: &str,
        verb: Verb,
    ) -> ServeResult {
        let machine = self.machine(id)?;
        let (commands, world) = (&mut self.checks.commands, &mut self.world);
        let existing = commands.in_place.get(&machine.vm_id).and_then(|all| all.get(&name.to_lowercase()));
        let existing = existing.ok_or_else(ArmError::no_entity);
        match verb {
            Verb::Get => Ok(found(&existing?.show(incoming, &machine, &commands.executions))),
            Verb::Put => commands.put(incoming, &machine, name, incoming.body()?, world),
            Verb::Patch => {
                let mut body = existing?.model.clone();
                model::merge(&mut body, &incoming.body()?);
                commands.put(incoming, &machine, name, body, world)
            }
            Verb::Delete => commands.delete(incoming, &machine, name, world),
        }
    }
}
