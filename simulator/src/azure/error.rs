//! Azure's refusals and failures.

use serde_json::{Value, json};

use super::id::SetId;
use crate::http::Response;
use crate::identity::Denied;

/// The result of a check that may refuse a request.
pub(crate) type Checked = Result<(), ArmError>;

/// An error as ARM reports it, in a reply or as the result of an operation.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub(crate) struct ArmError {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub target: Option<String>,
    details: Option<Vec<Value>>,
}

impl ArmError {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into(), target: None, details: None }
    }

    pub fn on(self, target: impl Into<String>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    pub fn with_details(self, details: Vec<Value>) -> Self {
        Self { details: Some(details), ..self }
    }

    pub fn is_preemption(&self) -> bool {
        self.code == "OperationPreempted"
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn invalid(target: &str, message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameter", message).on(target)
    }

    pub fn required(target: &str) -> Self {
        Self::invalid(target, format!("Required parameter '{target}' is missing (null)."))
    }

    pub fn not_allowed(message: impl Into<String>) -> Self {
        Self::new(409, "OperationNotAllowed", message)
    }

    pub fn immutable(target: &str) -> Self {
        Self::new(409, "PropertyChangeNotAllowed", format!("Changing property '{target}' is not allowed."))
            .on(target)
    }

    pub fn uniform_only(operation: &str) -> Self {
        Self::bad_request(format!(
            "Operation '{operation}' is not allowed on a Virtual Machine Scale Set with Flexible \
             orchestration mode."
        ))
    }

    pub fn preempted() -> Self {
        let message = "Operation execution has been preempted by a more recent operation.";
        Self::new(409, "OperationPreempted", message)
    }

    /// Compute's answer for something missing inside a resource that ARM knows.
    pub fn no_entity() -> Self {
        Self::new(404, "NotFound", "The entity was not found in this Azure location.")
    }

    pub fn no_resource(kind: &str, group: &str, name: &str) -> Self {
        let message = format!("The Resource '{kind}/{name}' under resource group '{group}' was not found.");
        Self::new(404, "ResourceNotFound", message)
    }

    pub fn no_set(id: &SetId) -> Self {
        Self::no_resource("Microsoft.Compute/virtualMachineScaleSets", &id.group, &id.name)
    }

    pub fn no_parent(id: &SetId) -> Self {
        let message = format!(
            "Can not perform requested operation on nested resource. Parent resource '{}' not found.",
            id.name
        );
        Self::new(404, "ParentResourceNotFound", message)
    }

    pub fn json(&self) -> Value {
        let mut error = json!({ "code": self.code, "message": self.message });
        crate::json::fill(&mut error, "/target", self.target.clone());
        crate::json::fill(&mut error, "/details", self.details.clone());
        error
    }

    pub fn response(&self) -> Response {
        Response::of(self.status, &json!({ "error": self.json() }))
    }
}

impl From<Denied> for ArmError {
    fn from(denied: Denied) -> Self {
        let code = match denied {
            Denied::Missing => "AuthenticationFailed",
            Denied::Unknown => "InvalidAuthenticationToken",
            Denied::WrongAudience => "InvalidAuthenticationTokenAudience",
            Denied::Expired => "ExpiredAuthenticationToken",
        };
        Self::new(401, code, denied.to_string())
    }
}
