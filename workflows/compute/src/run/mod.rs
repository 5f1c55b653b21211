//! What every workflow shares: requests, run states, controls, retries, status and history.

mod allow_list;
mod history;
pub(crate) mod index;
pub(crate) mod items;
mod operation;
mod outbox;
mod request;
mod status;

pub use self::allow_list::{AllowList, BadEntry, Forbidden, Unset};
pub use self::history::{Event, HistoryRow, Sender, Source, may_expire};
pub(crate) use self::history::{HistoryWriter, log_committed};
pub use self::items::{StoredRequest, target_of, target_of_any};
pub(crate) use self::operation::{LONGEST_OPERATION, OperationState};
pub(crate) use self::outbox::{Delivered, Outbox};
pub(crate) use self::request::{Job, Origin, Repair, RunRequest};
pub use self::request::{RunId, Sent};
pub use self::status::{
    ActionKind, InstanceCounts, InstanceIssue, IssueKind, Outputs, RunState, RunStatus, Status,
};
