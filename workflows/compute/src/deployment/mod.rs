//! The workflow of one scale set or group of VMs.

pub(crate) mod automation;
pub(crate) mod client;
pub(crate) mod context;
mod control;
pub(crate) mod drift;
mod fingerprint;
mod finish;
mod follow_image;
mod goal;
mod group_state;
pub(crate) mod ledger;
pub(crate) mod lifecycle;
pub(crate) mod observations;
pub(crate) mod queue;
pub(crate) mod scale_set;
pub(crate) mod state;
pub(crate) mod vm_group;
pub(crate) mod workflow;
