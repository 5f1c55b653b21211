//! Long-running operations, in both of ARM's polling styles, and Azure's own rolling upgrades. See
//! <https://learn.microsoft.com/en-us/azure/azure-resource-manager/management/async-operations>

use rollset_compute::{ArmError, ErrorClass, Operation, OperationStatus, Upgrade, UpgradeState};
use serde_json::Value;

use super::transport::Reply;
use super::{Result, failure, time};

/// ARM's polling URLs can be 4 KB long. The URL is stored in the checkpoint, so a far longer one is ignored.
const LONGEST_URL: usize = 8192;

/// Reads the first reply to a write. Compute answers 200 to a PUT that is still running.
pub(super) fn accepted(reply: &Reply) -> OperationStatus {
    let operation = (link(reply, "azure-asyncoperation").map(Operation::Status))
        .or_else(|| link(reply, "location").map(Operation::Location));
    let running = |operation| OperationStatus::Running { operation, retry_after: reply.retry_after() };
    if operation.is_some() || reply.status == 202 {
        return running(operation);
    }
    let state = reply.body["properties"]["provisioningState"].as_str().unwrap_or("Succeeded");
    ended(state, &reply.body).unwrap_or_else(|| running(None))
}

pub(super) fn polled(operation: &Operation, reply: &Reply) -> Result<OperationStatus> {
    let running =
        |operation| OperationStatus::Running { operation: Some(operation), retry_after: reply.retry_after() };
    match (operation, reply.status) {
        (Operation::Status(_), 200..300) => {
            let status = reply.body["status"].as_str();
            let status = status.ok_or_else(|| failure::malformed("an operation has no `status`"))?;
            Ok(ended(status, &reply.body).unwrap_or_else(|| running(operation.clone())))
        }
        (Operation::Location(_), 202) => {
            Ok(running(link(reply, "location").map_or_else(|| operation.clone(), Operation::Location)))
        }
        (Operation::Location(_), 200..300) => Ok(OperationStatus::Succeeded),
        // A `Location` poll fails as its write would have. Other statuses may be the poll's own failure.
        (Operation::Location(_), 400 | 409) => Ok(OperationStatus::Failed(failure::of_reply(reply, false))),
        _ => Err(failure::of_reply(reply, false)),
    }
}

pub(super) fn link(reply: &Reply, header: &'static str) -> Option<String> {
    reply.header(header).filter(|url| url.len() <= LONGEST_URL).map(str::to_owned)
}

/// Only `Succeeded`, `Failed` and `Canceled` end an operation. Any other status means that it is running.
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
        // A rolling upgrade is `Cancelled`, with two l's, although an operation is `Canceled`.
        "Faulted" | "Cancelled" => UpgradeState::Stopped(failure::of_operation(&properties["error"], code)),
        _ => UpgradeState::Running,
    };
    Some(Upgrade { state, started_at: time(&properties["runningStatus"]["startTime"]) })
}
