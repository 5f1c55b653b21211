//! Sorting ARM's errors by what to do about them.

use rollset_compute::{ArmError, ErrorClass};
use serde_json::Value;

use super::transport::Reply;

/// Codes that mean "the resource was not as you assumed", or that a second try may simply work.
const CONFLICTS: [&str; 9] = [
    "AnotherOperationInProgress",
    "Conflict",
    "InternalExecutionError",
    "InternalOperationError",
    "InternalServerError",
    "OperationPreempted",
    "PreconditionFailed",
    "RetryableError",
    "RetryableErrorDueToAnotherOperation",
];

/// The error in a reply whose status is not 2xx.
pub(super) fn of_reply(reply: &Reply, is_write: bool) -> ArmError {
    // Compute's 429 has been seen with no `error` around it.
    let error =
        of_operation(reply.body.get("error").unwrap_or(&reply.body), &format!("Http{}", reply.status));
    let class = match reply.status {
        // ARM gives up on a provider that may yet finish the work.
        408 | 500.. if is_write => ErrorClass::OutcomeUnknown,
        408 | 429 | 500.. => ErrorClass::Retry,
        // A fresh token was refused too, which a skewed clock or a key rollover can cause for a while.
        401 | 412 => ErrorClass::Conflict,
        _ => error.class,
    };
    ArmError { class, status: Some(reply.status), retry_after: reply.retry_after(), ..error }
}

/// An error object, as an operation or an upgrade reports it.
pub(super) fn of_operation(error: &Value, default_code: &str) -> ArmError {
    let code = error["code"].as_str().filter(|code| is_code(code)).unwrap_or(default_code);
    let mut message = error["message"].as_str().unwrap_or("Azure gave no reason").to_owned();
    // The outer message is often only "see the details".
    for detail in error["details"].as_array().into_iter().flatten().take(3) {
        let said = [&detail["code"], &detail["message"]].map(|part| part.as_str().unwrap_or_default());
        if !message.contains(said[1]) {
            message = format!("{message} [{}]", said.join(": "));
        }
    }
    let class = if CONFLICTS.contains(&code) { ErrorClass::Conflict } else { ErrorClass::Permanent };
    ArmError::new(class, code, message)
}

/// Only a message is scrubbed before it is kept, so a code must be no more than a code.
fn is_code(text: &str) -> bool {
    (1..=100).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
}

/// A reply that says 200 and is not what was asked for, as from a proxy in the way.
pub(super) fn garbled(what: &str) -> ArmError {
    ArmError::new(ErrorClass::Conflict, "UnreadableReply", what)
}
