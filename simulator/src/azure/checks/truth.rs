//! What guests have really run, and what clients have done to them.

use jiff::Timestamp;
use serde::Serialize;

use super::history::{Activity, History};
use crate::azure::Azure;

/// The ground truth of guests, in scale sets or not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CheckTruth {
    /// Every instance and VM that there has been, less the extras of overprovisioning, in the order of their ids.
    pub guests: Vec<GuestTruth>,
    /// Every Run Command script that has started, oldest first.
    pub executions: Vec<Execution>,
    /// How many requests for a boot diagnostics blob carried an `Authorization` header.
    pub leaked_tokens: u32,
}

/// One instance or VM, from its creation on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GuestTruth {
    /// The ARM id of the Uniform instance or the VM. A later guest can have the same.
    pub id: String,
    /// The name of the instance or the VM.
    pub name: String,
    /// Never reused.
    pub vm_id: String,
    /// The images that it has booted, oldest first, as in [`InstanceTruth::image`](crate::InstanceTruth::image).
    pub images: Vec<String>,
    /// Whether it passes its probe and yet serves errors or serves slowly.
    pub degraded: bool,
    /// Whether it is gone.
    pub deleted: bool,
    /// The names of the Run Commands that are in place on it.
    pub commands: Vec<String>,
}

/// One run of a Run Command's script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Execution {
    /// The `vmId` of the guest that ran it.
    pub vm_id: String,
    /// The name of that instance or VM.
    pub vm_name: String,
    /// The command's name.
    pub command: String,
    /// The script's text, or else its URL or command id.
    pub script: String,
    /// Names and values.
    pub parameters: Vec<(String, String)>,
    /// Names and values of the parameters that ARM withholds.
    pub protected_parameters: Vec<(String, String)>,
    /// The image on the guest's disk when it started.
    pub image: String,
    /// When it started.
    pub started: Timestamp,
    /// When it ended or was interrupted.
    pub ended: Option<Timestamp>,
    /// None while it runs and if it was interrupted; -1 if it timed out.
    pub exit_code: Option<i32>,
}

impl CheckTruth {
    /// How many distinct guests have ever booted this version of an image, deleted ones included.
    pub fn ever_ran(&self, image: &str) -> usize {
        self.guests
            .iter()
            .filter(|guest| guest.images.iter().any(|own| own.eq_ignore_ascii_case(image)))
            .count()
    }

    /// The guest with this name or ARM id, in any case, that has not been deleted.
    pub fn guest(&self, name: &str) -> Option<&GuestTruth> {
        let is_it = |text: &str| text.eq_ignore_ascii_case(name);
        self.guests.iter().find(|guest| !guest.deleted && (is_it(&guest.name) || is_it(&guest.id)))
    }
}

impl Azure {
    /// The ground truth of what guests have run, and of the scripts that clients have run on them.
    pub fn check_truth(&mut self, now: Timestamp) -> CheckTruth {
        self.advance(now);
        let mut guests: Vec<_> = self.world.guests.all().map(|guest| self.guest_truth(guest)).collect();
        guests.sort_by(|one, other| one.id.cmp(&other.id));
        let executions = self.checks.commands.executions.clone();
        CheckTruth { guests, executions, leaked_tokens: self.checks.leaked_tokens }
    }

    fn guest_truth(&self, guest: &History) -> GuestTruth {
        let states = guest.periods.iter().map(|period| &period.state);
        let booted = states.filter(|state| matches!(state.activity, Activity::Running | Activity::Hung));
        let mut images: Vec<_> = booted.map(|state| state.image.to_string()).collect();
        images.dedup();
        let commands = self.checks.commands.in_place.get(&guest.vm_id).into_iter().flatten();
        GuestTruth {
            id: guest.identity.id.clone(),
            name: guest.identity.name.clone(),
            vm_id: guest.vm_id.clone(),
            images,
            degraded: self.world.guests.workload.is_degraded(guest, self.world.now),
            deleted: guest.deleted_at.is_some(),
            commands: commands.map(|(_, command)| command.name.clone()).collect(),
        }
    }
}
