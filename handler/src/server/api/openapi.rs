//! The OpenAPI document: what `utoipa` derives from the routes and their types, and what it cannot derive.

use std::sync::Arc;

use axum::{Extension, Json};
use rollset_spec::Scope;
use serde_json::{Value, json};
use utoipa::openapi::path::{Parameter, ParameterIn};
use utoipa::openapi::{Content, Paths, Ref, RefOr, Response};
use utoipa::{OpenApi, ToSchema};

use crate::error::Error;
use crate::server::auth::{Role, SignInMethod};
use crate::wire::{Kind, Problem, Receipt};

#[derive(OpenApi)]
#[openapi(
    info(description = "Deploys Azure VM scale sets and rolls changes through them. The caller needs one of an \
        operation's `x-roles`. Replies may gain members, and enumerations may gain values."),
    security(("bearer" = [])),
    components(schemas(ProblemBody, Scope))
)]
pub struct Document;

/// A refusal or a failure, as RFC 9457 describes it.
#[derive(ToSchema)]
#[schema(as = Problem)]
#[expect(dead_code, reason = "it describes a `Problem` with every member that `with` adds")]
struct ProblemBody {
    r#type: Kind,
    title: String,
    status: u16,
    detail: String,
    /// Each fault in the requests.
    #[schema(required = false)]
    problems: Vec<rollset_spec::Problem>,
    /// The requests before the one that was refused. They run.
    #[schema(required = false)]
    stored: Vec<Receipt>,
    #[schema(required = false)]
    sign_in: SignInMethod,
    /// The methods that the route takes.
    #[schema(required = false)]
    allow: String,
}

/// Each generic reply as its wrapper, its item and its published name. `utoipa` would call it `Wrapper_Item`,
/// and copy the item's schema into it.
const LISTS: [(&str, &str, &str); 8] = [
    ("Page", "Glance", "FleetPage"),
    ("Page", "Status", "StatusPage"),
    ("Page", "Campaign", "CampaignPage"),
    ("Page", "HistoryRow", "HistoryPage"),
    ("Page", "Drift", "DriftPage"),
    ("Page", "LiveSet", "LiveSetPage"),
    ("Items", "Receipt", "Receipts"),
    ("Items", "AnyPlan", "Plans"),
];

pub fn query_parameters(paths: &Paths) -> Vec<String> {
    let operations = paths.paths.values().flat_map(|path| path.get.iter().chain(&path.post));
    let name = |parameter: &RefOr<Parameter>| match parameter {
        RefOr::T(Parameter { name, parameter_in: ParameterIn::Query, .. }) => Some(name.clone()),
        _ => None,
    };
    operations.flat_map(|operation| operation.parameters.iter().flatten()).filter_map(name).collect()
}

pub fn add_roles_and_errors(paths: &mut Paths, roles: &[Role]) {
    for operation in paths.paths.values_mut().flat_map(|path| path.get.iter_mut().chain(&mut path.post)) {
        operation.extensions.get_or_insert_default().insert("x-roles".to_owned(), json!(roles));
        // OpenAPI requires a description of every response.
        for response in operation.responses.responses.values_mut() {
            if let RefOr::T(response) = response {
                "Success".clone_into(&mut response.description);
            }
        }
        let problem = Content::new(Some(Ref::from_schema_name(ProblemBody::name())));
        let error = Response::builder().description("An error").content("application/problem+json", problem);
        operation.responses.responses.insert("default".to_owned(), RefOr::T(error.build()));
    }
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", operation_id = "openApi", responses((status = OK, body = Object)))]
pub async fn document(derived: Extension<Arc<utoipa::openapi::OpenApi>>) -> Result<Json<Value>, Problem> {
    let mut derived = (**derived).clone();
    // `utoipa` takes the licence from Cargo.toml, and gives it an empty name if there is none.
    derived.info.license.take_if(|license| license.name.is_empty());
    let mut document = json!(derived);
    document["components"]["securitySchemes"]["bearer"] = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "In Azure, an Entra token for the app's audience. On one machine, the token that `rollset serve` prints.",
    });
    let schemas = &mut document["components"]["schemas"];
    require_nullable_members(schemas);
    for (wrapper, item, _) in LISTS {
        schemas[format!("{wrapper}_{item}")]["properties"]["items"]["items"] =
            json!(Ref::from_schema_name(item));
    }
    let mut requests = rollset_spec::schema();
    if let Some(requests) = requests.as_object_mut() {
        requests.remove("$schema");
    }
    schemas["Requests"] = requests;

    let mut text =
        document.to_string().replace("\"#/definitions/", "\"#/components/schemas/Requests/definitions/");
    for (wrapper, item, name) in LISTS {
        text = text.replace(&format!("{wrapper}_{item}\""), &format!("{name}\""));
    }
    Ok(Json(serde_json::from_str(&text).map_err(Error::other)?))
}

/// A reply has null for a `None`, and never leaves the member out. `utoipa` describes such a member as optional.
fn require_nullable_members(schema: &mut Value) {
    let is_nullable = |member: &Value| {
        let types = member["type"].as_array().into_iter().flatten();
        let choices = member["oneOf"].as_array().into_iter().flatten().map(|choice| &choice["type"]);
        types.chain(choices).any(|name| name == "null")
    };
    if let Some(members) = schema["properties"].as_object() {
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        let names =
            members.iter().filter(|(name, member)| required.contains(&json!(name)) || is_nullable(member));
        schema["required"] = names.map(|(name, _)| name.clone()).collect();
    }
    match schema {
        Value::Object(parts) => parts.values_mut().for_each(require_nullable_members),
        Value::Array(parts) => parts.iter_mut().for_each(require_nullable_members),
        _ => {}
    }
}
