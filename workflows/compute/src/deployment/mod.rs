//! The workflow of one scale set or group of VMs.

pub(crate) mod automation;
pub(crate) mod client;
mod context;
mod control;
pub(crate) mod drift;
pub(crate) mod dry_run;
mod fingerprint;
mod finish;
mod follow_image;
mod goal;
mod group_state;
pub(crate) mod ledger;
mod lifecycle;
pub(crate) mod observations;
pub(crate) mod queue;
pub(crate) mod record;
pub(crate) mod scale_set;
pub(crate) mod state;
pub(crate) mod submission;
pub(crate) mod vm_group;
mod workflow;
