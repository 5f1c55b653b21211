//! The course of a Run Command's script. None is really run: interventions decide how each ends.

use std::time::Duration;

use serde_json::{Value, json};

use super::command::{Command, Commands, not_running};
use super::history::Activity;
use super::intervention::{Script, seconds};
use super::truth::Execution;
use super::workload::Selector;
use crate::azure::Azure;
use crate::azure::error::ArmError;
use crate::azure::intervention::Outcome;
use crate::azure::world::{Event, World};
use crate::json::{at, fill, items, text};
use crate::time;

/// Azure keeps this many bytes from the end of each stream.
const STREAM_BYTES: usize = 4096;
/// The exit code that the handler reports for a script that it killed.
const KILLED: i32 = -1;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Start,
    End,
    Remove,
}

#[derive(Debug)]
pub(super) struct ScriptRule {
    selector: Selector,
    contains: String,
    takes: Duration,
    ending: Ending,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ending {
    exit_code: i32,
    output: String,
    error: String,
    timed_out: bool,
}

/// How far a command has got. Each number is a place in [`Commands::executions`].
#[derive(Clone, Debug)]
pub(super) enum Progress {
    Pending,
    Running(usize, Ending),
    Ended(usize, Ending),
    /// It was stopped, or never started.
    Interrupted,
}

fn tail(stream: &str) -> String {
    stream[stream.ceil_char_boundary(stream.len().saturating_sub(STREAM_BYTES))..].to_owned()
}

/// The names and values in a list of parameters.
fn parameters(model: &Value, pointer: &str) -> Vec<(String, String)> {
    items(model, pointer)
        .iter()
        .map(|one| (text(one, "/name").to_owned(), text(one, "/value").to_owned()))
        .collect()
}

impl Command {
    /// Schedules the command's next step, in place of any other.
    pub fn schedule(&mut self, delay: Duration, step: Step, world: &mut World) {
        self.serial = world.serial();
        let (vm_id, name) = (self.vm_id.clone(), self.name.to_lowercase());
        world.schedule(delay, Event::CommandStep { vm_id, name, serial: self.serial, step });
    }

    pub fn schedule_start(&mut self, world: &mut World) {
        self.progress = Progress::Pending;
        self.schedule(world.settings.scaled(world.settings.checks.command_start), Step::Start, world);
    }

    fn end_operations(&mut self, error: Option<&ArmError>, world: &mut World) {
        if !self.waiting.is_empty() {
            self.provisioning_state = if error.is_some() { "Failed" } else { "Succeeded" };
        }
        for operation in self.waiting.drain(..) {
            world.operations.release(operation, world.now, error.cloned());
        }
    }

    /// Stops the script if it has not ended, and fails the operations that wait for it.
    pub fn interrupt(&mut self, error: &ArmError, executions: &mut [Execution], world: &mut World) {
        if let Progress::Running(place, _) = self.progress {
            executions[place].ended = Some(world.now);
        }
        if !matches!(self.progress, Progress::Ended(..)) {
            self.progress = Progress::Interrupted;
        }
        self.serial = 0;
        self.end_operations(Some(error), world);
    }

    fn start(&mut self, rules: &[ScriptRule], executions: &mut Vec<Execution>, world: &mut World) {
        let Some(guest) = world.guests.get(&self.vm_id) else { return };
        let Some(period) = guest.at(world.now) else { return };
        match period.state.activity {
            Activity::Running => {}
            // It starts when the guest is back.
            Activity::Disrupted => return,
            Activity::Off => return self.interrupt(&not_running(), executions, world),
            Activity::Hung => {
                let message = "The VM has not reported status for its agent or extensions.";
                let error = ArmError::new(409, "VMAgentStatusCommunicationError", message);
                return self.interrupt(&error, executions, world);
            }
        }
        let source = at(&self.model, "/properties/source");
        let script = ["/script", "/scriptUri", "/commandId"].map(|key| text(source, key)).concat();
        let rule = rules
            .iter()
            .rfind(|rule| script.contains(&rule.contains) && rule.selector.matches(guest, period));
        let (mut takes, mut ending) = rule.map(|rule| (rule.takes, rule.ending.clone())).unwrap_or_default();
        let timeout =
            Duration::from_secs(at(&self.model, "/properties/timeoutInSeconds").as_u64().unwrap_or(0));
        if !timeout.is_zero() && timeout < takes {
            (takes, ending) = (timeout, Ending { exit_code: KILLED, timed_out: true, ..ending });
        }
        self.disk = Some(period.state.disk);
        self.progress = Progress::Running(executions.len(), ending);
        executions.push(Execution {
            vm_id: self.vm_id.clone(),
            vm_name: guest.identity.name.clone(),
            command: self.name.clone(),
            script,
            parameters: parameters(&self.model, "/properties/parameters"),
            protected_parameters: parameters(&self.model, "/properties/protectedParameters"),
            image: period.state.image.to_string(),
            started: world.now,
            ended: None,
            exit_code: None,
        });
        if at(&self.model, "/properties/asyncExecution") == true {
            self.end_operations(None, world);
        }
        self.schedule(takes, Step::End, world);
    }

    fn end(&mut self, executions: &mut [Execution], world: &mut World) {
        let Progress::Running(place, ending) = self.progress.clone() else { return };
        (executions[place].ended, executions[place].exit_code) = (Some(world.now), Some(ending.exit_code));
        // Recorded: otherwise a script that fails leaves the operation and the resource `Succeeded`.
        let fails =
            ending.exit_code != 0 && at(&self.model, "/properties/treatFailureAsDeploymentFailure") == true;
        let message = format!("VM has reported a failure when processing extension '{}'.", self.name);
        let error = fails.then(|| ArmError::new(409, "VMExtensionProvisioningError", message));
        self.progress = Progress::Ended(place, ending);
        self.end_operations(error.as_ref(), world);
    }

    pub fn view(&self, executions: &[Execution]) -> Value {
        let (state, message) = match &self.progress {
            Progress::Pending => ("Pending", String::new()),
            Progress::Running(..) => ("Running", "Execution in progress".to_owned()),
            Progress::Interrupted => ("Canceled", "Execution was interrupted".to_owned()),
            // The Linux handler never says `TimedOut`.
            Progress::Ended(_, Ending { timed_out: true, .. }) => {
                (if self.is_windows { "TimedOut" } else { "Failed" }, "Execution timed out".to_owned())
            }
            Progress::Ended(_, Ending { exit_code: 0, .. }) => {
                ("Succeeded", "Execution completed".to_owned())
            }
            Progress::Ended(_, Ending { exit_code, .. }) => {
                let cause =
                    "Execution failed: failed to execute command: command terminated with exit status";
                ("Failed", format!("{cause}={exit_code}"))
            }
        };
        // An exit code of 0 before the end is the reading that misleads most.
        let mut view = json!({ "executionState": state, "executionMessage": message, "exitCode": 0 });
        if let Progress::Running(place, _) | Progress::Ended(place, _) = self.progress {
            view["startTime"] = time::whole_seconds(executions[place].started).into();
            fill(&mut view, "/endTime", executions[place].ended.map(time::whole_seconds));
        }
        if let Progress::Ended(_, ending) = &self.progress {
            view["exitCode"] = ending.exit_code.into();
            view["output"] = ending.output.as_str().into();
            view["error"] = ending.error.as_str().into();
        }
        view
    }
}

impl Commands {
    pub fn step(&mut self, vm_id: &str, name: &str, serial: u64, step: Step, world: &mut World) {
        let Some(all) = self.in_place.get_mut(vm_id) else { return };
        let Some(command) = all.get_mut(name).filter(|command| command.serial == serial) else { return };
        match step {
            Step::Start => command.start(&self.rules, &mut self.executions, world),
            Step::End => command.end(&mut self.executions, world),
            Step::Remove => {
                command.end_operations(None, world);
                all.remove(name);
            }
        }
    }

    /// Has a guest's commands follow a change in its state.
    pub fn follow(&mut self, vm_id: &str, world: &mut World) {
        let Some(all) = self.in_place.get_mut(vm_id) else { return };
        let period = world.guests.get(vm_id).and_then(|guest| guest.at(world.now));
        let Some((activity, disk)) = period.map(|period| (period.state.activity, period.state.disk)) else {
            for command in all.values_mut() {
                command.interrupt(&ArmError::preempted(), &mut self.executions, world);
            }
            self.in_place.remove(vm_id);
            return;
        };
        // The handler's note of what it has run is a file on the OS disk.
        let runs_again = activity == Activity::Running && world.settings.checks.command_runs_after_reimage;
        for command in all.values_mut().filter(|command| command.provisioning_state != "Deleting") {
            match command.progress {
                Progress::Pending => command.schedule_start(world),
                Progress::Running(..) if activity != Activity::Running => {
                    command.interrupt(&ArmError::preempted(), &mut self.executions, world);
                }
                Progress::Ended(..) | Progress::Interrupted
                    if runs_again && command.disk.is_some_and(|old| old != disk) =>
                {
                    command.schedule_start(world);
                }
                _ => {}
            }
        }
    }
}

impl Azure {
    pub(in crate::azure) fn decide_script(&mut self, script: Script) -> Outcome {
        let Script { contains, image, set, instance, exit_code, output, error, seconds: takes } = script;
        let selector = self.selector(image, set.as_deref(), instance.as_deref())?;
        let ending = Ending { exit_code, output: tail(&output), error: tail(&error), timed_out: false };
        self.checks.commands.rules.push(ScriptRule { selector, contains, takes: seconds(takes)?, ending });
        Ok(())
    }
}
