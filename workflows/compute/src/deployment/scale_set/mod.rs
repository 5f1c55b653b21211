//! A run on a scale set. Each step of it has a file:
//!
//! | Step | File |
//! | --- | --- |
//! | compare what is wanted with what is live | `plan`, `kept` |
//! | refuse what the request has no consent for | `validate` |
//! | note what works, and what each instance has before the write | `account` |
//! | write the set | `create`, `update_model`, `delete` |
//! | wait for that long-running operation, and read the model back | `wait`, `model_write` |
//! | add extra instances to serve meanwhile, and delete them at the end | `surge` |
//! | choose when to look at a large set, and at which instances | `pace` |
//! | list the instances, and see what the calls in flight have done | `list` |
//! | update and reimage the instances that the rollout chooses | `update_reimage` |
//! | add the instances that were held back until the change had been tried | `grow` |
//!
//! `roll` repeats the last five. Where Azure moves the instances itself, `azure_upgrade` watches in their place.

mod account;
pub(crate) mod azure_upgrade;
mod create;
pub(crate) mod delete;
pub(crate) mod drift;
mod grow;
mod kept;
mod list;
mod model_fingerprint;
mod model_write;
mod pace;
mod plan;
pub(crate) mod preview;
pub(crate) mod roll;
pub(crate) mod surge;
pub(crate) mod update_model;
mod update_reimage;
pub(crate) mod validate;
pub(crate) mod wait;
