//! Classifies ARM's errors by whether and how to retry.

use rollset_compute::{ArmError, ErrorClass, is_platform_fault};
use serde_json::Value;

use super::items;
use super::transport::Reply;

/// Codes after which the resource is read again and the write retried, since it may have changed or the write may
/// have landed: <https://github.com/Azure/azure-rest-api-specs/issues/22434>,
/// <https://github.com/hashicorp/terraform-provider-azurerm/issues/8052>
const CONFLICTS: [&str; 7] = [
    "AnotherOperationInProgress",
    "Conflict",
    "InternalServerError",
    "OperationPreempted",
    "PreconditionFailed",
    "RetryableError",
    "RetryableErrorDueToAnotherOperation",
];

/// The error in a reply whose status is not 2xx.
pub(super) fn of_reply(reply: &Reply, is_write: bool) -> ArmError {
    // Compute's 429 can come without the `error` wrapper:
    // https://docs.microsoft.com/en-us/troubleshoot/azure/virtual-machines/troubleshooting-throttling-errors
    let error =
        of_operation(reply.body.get("error").unwrap_or(&reply.body), &format!("Http{}", reply.status));
    let class = match reply.status {
        // ARM times out on a resource provider that may still finish the write.
        408 | 500.. if is_write => ErrorClass::OutcomeUnknown,
        408 | 429 | 500.. => ErrorClass::Retry,
        // A 401 here follows a retry with a fresh token. Clock skew or a key rollover can cause that briefly.
        401 | 412 => ErrorClass::Conflict,
        _ => error.class,
    };
    ArmError { class, status: Some(reply.status), retry_after: reply.retry_after(), ..error }
}

/// Reads the error object of an operation or a rolling upgrade.
pub(super) fn of_operation(error: &Value, default_code: &str) -> ArmError {
    let code = error["code"].as_str().filter(|code| is_code(code)).unwrap_or(default_code);
    let mut message = error["message"].as_str().unwrap_or("Azure gave no reason").to_owned();
    // The outer message is often only "see the details".
    for detail in items(&error["details"]).iter().take(3) {
        let said = [&detail["code"], &detail["message"]].map(|part| part.as_str().unwrap_or_default());
        if !message.contains(said[1]) {
            message = format!("{message} [{}]", said.join(": "));
        }
    }
    let class = if CONFLICTS.contains(&code) || is_platform_fault(code) {
        ErrorClass::Conflict
    } else {
        ErrorClass::Permanent
    };
    ArmError::new(class, code, message)
}

/// Only an error's message is scrubbed of secrets before it is stored, so a code must not be free text.
fn is_code(text: &str) -> bool {
    (1..=100).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
}

/// The error for a 2xx reply with an unexpected body, such as one from a proxy.
pub(super) fn malformed(what: &str) -> ArmError {
    ArmError::new(ErrorClass::Conflict, "UnreadableReply", what)
}
