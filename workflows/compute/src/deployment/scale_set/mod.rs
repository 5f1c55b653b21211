//! A run on a scale set.

pub(crate) mod azure_upgrade;
pub(crate) mod create_update;
pub(crate) mod delete;
pub(crate) mod drift;
pub(crate) mod list;
pub(crate) mod model_fingerprint;
pub(crate) mod plan;
pub(crate) mod preview;
mod roll;
mod update_reimage;
pub(crate) mod wait;
