//! Long-running operations, in both of ARM's styles, and Azure's own upgrades.

use rollset_compute::{ArmError, ErrorClass, Operation, OperationStatus, Upgrade, UpgradeState};
use serde_json::Value;

use super::failure;
use super::transport::Reply;

/// The contract allows 4 KB. The URL goes into the checkpoint, so a longer one is done without.
const LONGEST_URL: usize = 8192;

/// What the first reply to a write says. A 200 does not mean that the work is done.
pub(super) fn accepted(reply: &Reply) -> OperationStatus {
    let operation = (link(reply, "azure-asyncoperation").map(Operation::Status))
        .or_else(|| link(reply, "location").map(Operation::Location));
    let running = |operation| OperationStatus::Running { operation, retry_after: reply.retry_after() };
    if operation.is_some() || reply.status == 202 {
        return running(operation);
    }
    let state = reply.body["properties"]["provisioningState"].as_str();
    state
        .map_or(Some(OperationStatus::Succeeded), |state| ended(state, &reply.body))
        .unwrap_or_else(|| running(None))
}

pub(super) fn polled(operation: &Operation, reply: &Reply) -> Result<OperationStatus, ArmError> {
    let running =
        |operation| OperationStatus::Running { operation: Some(operation), retry_after: reply.retry_after() };
    match (operation, reply.status) {
        (Operation::Status(_), 200..300) => {
            let status = reply.body["status"]
                .as_str()
                .ok_or_else(|| failure::garbled("an operation has no `status`"))?;
            Ok(ended(status, &reply.body).unwrap_or_else(|| running(operation.clone())))
        }
        (Operation::Location(_), 202) => {
            Ok(running(link(reply, "location").map_or_else(|| operation.clone(), Operation::Location)))
        }
        (Operation::Location(_), 200..300) => Ok(OperationStatus::Succeeded),
        // A `Location` fails as its call would have. Other statuses may be about the poll, so they prove nothing.
        (Operation::Location(_), 400 | 409) => Ok(OperationStatus::Failed(failure::of_reply(reply, false))),
        _ => Err(failure::of_reply(reply, false)),
    }
}

fn link(reply: &Reply, header: &'static str) -> Option<String> {
    reply.header(header).filter(|url| url.len() <= LONGEST_URL).map(str::to_owned)
}

/// Only three words end an operation. Any other means that it is running.
fn ended(status: &str, body: &Value) -> Option<OperationStatus> {
    match status.to_ascii_lowercase().as_str() {
        "succeeded" => Some(OperationStatus::Succeeded),
        "failed" => Some(OperationStatus::Failed(failure::of_operation(&body["error"], "Failed"))),
        "canceled" => {
            let error = failure::of_operation(&body["error"], "Canceled");
            Some(OperationStatus::Failed(ArmError { class: ErrorClass::Conflict, ..error }))
        }
        _ => None,
    }
}

pub(super) fn upgrade(body: &Value) -> Option<Upgrade> {
    let properties = &body["properties"];
    let code = properties["runningStatus"]["code"].as_str()?;
    let state = match code {
        "Completed" => UpgradeState::Completed,
        // Here, unlike in an operation, with two l's.
        "Faulted" | "Cancelled" => UpgradeState::Stopped(failure::of_operation(&properties["error"], code)),
        _ => UpgradeState::Running,
    };
    Some(Upgrade { state, started_at: super::instances::time(&properties["runningStatus"]["startTime"]) })
}
