//! The bodies of POST routes.
//!
//! Every body goes through the request reader, whose errors name the field and quote no value. serde's errors
//! quote values, which may be secrets, so the structs here only give a body its keys and its schema.

use rollset_spec::{AnyRequest, Control, Origin, Problems, Scope, TargetId};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{Ref, RefOr, Schema};

use crate::backend::ScopeRequest;
use crate::wire::{self, Kind, Problem};

/// Each request costs a write to the store or some reads of Azure, and all must end within App Service's 230 s.
const MAX_REQUESTS: usize = 100;

/// Azure's limit on the tags of one resource.
const MAX_TAGS: usize = 50;

/// Stands for the schema that `rollset schema` prints, which replaces it when the document is served.
#[derive(ToSchema)]
pub struct Requests;

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlBody {
    target: TargetId,
    /// Act only on this run.
    run_id: Option<String>,
    note: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApproveBody {
    target: TargetId,
    /// Act only on this run.
    run_id: Option<String>,
    /// For a campaign: act only while it is at this wave.
    wave: Option<String>,
    note: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeBody {
    target: TargetId,
    /// Act only on this run.
    run_id: Option<String>,
    /// The checks to pass for the rest of the run. `note` must say why.
    #[serde(rename = "override")]
    overrides: Option<Vec<String>>,
    note: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackBody {
    target: TargetId,
    /// Act only on this run.
    run_id: Option<String>,
    /// Where a set goes back to: a version, an image or a run. By default, the newest known-good model.
    to: Option<String>,
    /// Only `max_unavailable` and `min_serving`.
    #[schema(schema_with = rollout_schema)]
    rollout: Option<Value>,
    note: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CampaignBody {
    #[schema(value_type = Scope)]
    scope: String,
    /// Each as `NAME=VALUE`.
    #[schema(max_items = 50, required = false)]
    tags: Vec<String>,
    image: Option<String>,
    /// Also take the sets that run another image definition.
    change_image: Option<bool>,
    /// Also take the sets that AKS, Service Fabric or Azure DevOps manages.
    allow_managed: Option<bool>,
    /// The reason for passing over windows, soaks and approvals. It needs Approver as well.
    emergency: Option<String>,
    #[schema(schema_with = rollout_schema)]
    rollout: Option<Value>,
    note: Option<String>,
    request_id: Option<String>,
}

fn rollout_schema() -> Ref {
    Ref::from_schema_name("Requests/definitions/rollout")
}

/// Reads a body as a queue message, so `env` and `file` references are refused: they would name the server's own.
pub fn requests(body: &[u8]) -> Result<Vec<AnyRequest>, Problem> {
    let requests = rollset_spec::read_all(body, Origin::Message).map_err(|problems: Problems| {
        Problem::bad_input(problems.to_string())
            .with("problems", problems.iter().collect::<Vec<_>>())
            .audited_as(Some(problems.without_values()))
    })?;
    if requests.len() > MAX_REQUESTS {
        let rule = format!("a body has at most {MAX_REQUESTS} requests; send several");
        return Err(Problem::new(Kind::TooLarge, rule));
    }
    Ok(requests)
}

pub fn control<Body: ToSchema>(body: &[u8], control: Control) -> Result<Vec<AnyRequest>, Problem> {
    let mut keys = object::<Body>(body)?;
    keys.insert("action".to_owned(), json!(control));
    requests(json!(keys).to_string().as_bytes())
}

pub fn campaign(body: &[u8]) -> Result<ScopeRequest, Problem> {
    let mut keys = object::<CampaignBody>(body)?;
    let scope = keys.remove("scope").unwrap_or_default();
    let scope =
        scope.as_str().unwrap_or_default().parse().map_err(|rule| bad_body(format!("scope: {rule}")))?;
    let tags = serde_json::from_value::<Option<Vec<String>>>(keys.remove("tags").unwrap_or_default()).ok();
    let tags = tags.map(Option::unwrap_or_default).filter(|tags| tags.len() <= MAX_TAGS);
    let tags = tags.and_then(|tags| tags.iter().map(|tag| wire::tag(tag).ok()).collect());
    let tags =
        tags.ok_or_else(|| bad_body(format!("tags: give a list of at most {MAX_TAGS}, each as NAME=VALUE")))?;

    let changes_image =
        serde_json::from_value::<Option<bool>>(keys.remove("change_image").unwrap_or_default());
    let changes_image = changes_image.map_err(|_| bad_body("change_image: give true or false".to_owned()))?;

    keys.insert("action".to_owned(), json!("roll"));
    keys.insert("target".to_owned(), json!(ScopeRequest::any_set()?));
    match requests(json!(keys).to_string().as_bytes())?.pop() {
        Some(AnyRequest::Set(each)) => {
            Ok(ScopeRequest::new(each, scope, tags, changes_image.unwrap_or(false))?)
        }
        _ => Err(bad_body("the body makes no roll".to_owned())),
    }
}

/// Reads a JSON object that has no keys but those of `T`.
fn object<T: ToSchema>(body: &[u8]) -> Result<Map<String, Value>, Problem> {
    let keys: Vec<_> = match T::schema() {
        RefOr::T(Schema::Object(schema)) => schema.properties.into_keys().collect(),
        _ => Vec::new(),
    };
    match serde_json::from_slice::<Map<_, _>>(body) {
        Ok(object) if object.keys().all(|key| keys.contains(key)) => Ok(object),
        _ => Err(bad_body(format!("the body must be a JSON object with no keys but {}", keys.join(", ")))),
    }
}

/// `rule` goes into the history, so it must quote nothing from the body.
fn bad_body(rule: String) -> Problem {
    Problem::bad_input(rule.clone()).audited_as(Some(rule))
}
