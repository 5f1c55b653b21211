//! The workflows that deploy Azure VM scale sets and roll changes through them.
//!
//! Every decision is a pure function in `decide`. [`ScaleSets`] carries the decisions out through the
//! [`Azure`] and [`Vault`] ports, and [`Rollset`] is what a front end talks to:
//!
//! ```
//! use rollset_compute::{Admission, Arrival, Error, Rollset, target_of};
//! use rollset_engine::Prompt;
//! use rollset_spec::Request;
//!
//! async fn take(rollset: &Rollset, request: Request, arrival: &Arrival) -> Result<(), Error> {
//!     let target = target_of(&request.target);
//!     if let Admission::Accepted(_) = rollset.accept(request, arrival).await? {
//!         // From here on the run finishes, whichever process makes its steps.
//!         rollset.step(&target, Prompt::Poll).await?;
//!     }
//!     Ok(())
//! }
//! ```

mod allowed;
mod arm_error;
mod azure;
mod campaign;
mod control;
mod decide;
mod drift;
mod event;
mod fleet;
mod glance;
mod grouped;
mod history;
mod holding;
mod instance;
mod intake;
mod ledger;
mod notices;
mod orders;
mod records;
mod register;
mod roster;
mod secrets;
mod service;
mod sets;
mod state;
mod status;
mod ticket;
mod view;
mod webhooks;
mod workflow;

pub use allowed::{Allowed, BadEntry, Forbidden, Unset};
pub use arm_error::{ArmError, ErrorClass};
pub use azure::{
    Azure, Batch, ImageVersion, Operation, PartWrite, Progress, Replication, Sighting, Step, Upgrade,
    UpgradeStanding, Vault, Write,
};
pub use campaign::{CampaignStatus, Fleet, ScopeRoll, SetStatus, Standing};
pub use decide::{Foresight, Outlook, Preview, Touched};
pub use drift::patrol::Round;
pub use drift::{Drift, DriftedField};
pub use event::images_in_events;
pub use glance::{Glance, Part};
pub use history::{Event, HistoryRow, Sender, Source, may_expire};
pub use instance::{Health, Instance, InstanceId, Mark, Power, Provisioning, Reading, VmId};
pub use intake::{Admission, Arrival};
pub use records::{Receipt, target_of, target_of_subject};
pub use roster::{Listing, Roster, Seat, Stage};
pub use secrets::{KeyError, Keyring};
pub use service::{Error, Rollset};
pub use state::State;
pub use status::{ActionKind, Exception, Outputs, RunState, RunStatus, Status, Tally, Verdict};
pub use ticket::{RunId, Sent};
pub use webhooks::Webhooks;
pub use workflow::ScaleSets;
