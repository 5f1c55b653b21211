//! A run on a scale set. Each step of it has a file:
//!
//! | Step | File |
//! | --- | --- |
//! | compare what is wanted with what is live | `plan` |
//! | refuse what the request has no consent for | `validate` |
//! | write the set | `create`, `update_model`, `delete` |
//! | wait for that long-running operation | `wait` |
//! | list the instances, and see what the calls in flight have done | `list` |
//! | update and reimage the instances that the rollout chooses | `update_reimage` |
//!
//! `roll` repeats the last two. Where Azure moves the instances itself, `azure_upgrade` watches in their place.

pub(crate) mod azure_upgrade;
mod create;
pub(crate) mod delete;
pub(crate) mod drift;
mod list;
mod model_fingerprint;
mod plan;
pub(crate) mod preview;
pub(crate) mod roll;
pub(crate) mod update_model;
mod update_reimage;
mod validate;
pub(crate) mod wait;
