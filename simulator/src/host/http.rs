//! The app's public address: the platform's authentication, and behind it the host's HTTP triggers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::app::{Function, HttpTrigger, Trigger};
use super::{Context, Outcome, envelope};
use crate::identity::{PRINCIPAL, TENANT};
use crate::{Audience, http, lock};

/// The platform's limit on a request.
const MAX_BODY: usize = 210 << 20;

const IDENTITY_HEADERS: &str = "x-ms-client-principal";
const SESSION_COOKIE: &str = "AppServiceAuthSession=";

/// Whether App Service authentication stands before the app.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Authentication {
    /// Every call gets through as it was sent, with any identity headers that its sender wrote.
    #[default]
    Off,
    /// A call needs a token from [`Host::sign_in`](super::Host::sign_in), or one that the simulator's own
    /// identity has been issued for an `api://` audience.
    On {
        /// The app roles that this identity has.
        identity_roles: Vec<String>,
    },
}

/// Somebody who has signed in.
#[derive(Clone, Debug)]
pub(super) struct Principal {
    /// An application has none.
    pub name: Option<String>,
    pub object_id: String,
    pub roles: Vec<String>,
}

pub(super) struct Front {
    pub context: Arc<Context>,
    pub functions: Vec<Arc<Function>>,
}

pub(super) async fn answer(State(front): State<Arc<Front>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    if let Authentication::On { identity_roles } = &front.context.settings.authentication {
        let Some(principal) = front.authenticate(&head.headers, identity_roles) else {
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response();
        };
        principal.set_principal(&mut head.headers);
    }
    head.headers.append("x-forwarded-for", HeaderValue::from_static("127.0.0.1"));
    let Some((function, trigger)) = front.route(&head) else { return StatusCode::NOT_FOUND.into_response() };
    if front.context.config.passes_http_on || !trigger.is_anonymous {
        return (StatusCode::NOT_IMPLEMENTED, "forwarding, proxying and function keys are not simulated")
            .into_response();
    }
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let Ok((handler, process)) = front.context.any_ready().await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let envelope = envelope::http(function, &head, &body);
    match front.context.invoke_for_outputs(handler, process, function, &envelope).await {
        (Outcome::Succeeded, outputs) => reply(trigger, &outputs),
        _ => None,
    }
    .unwrap_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Front {
    fn authenticate(&self, headers: &HeaderMap, identity_roles: &[String]) -> Option<Principal> {
        let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let cookie =
            || text(header::COOKIE)?.split(';').find_map(|cookie| cookie.trim().strip_prefix(SESSION_COOKIE));
        let token = http::bearer(text(header::AUTHORIZATION)).or_else(cookie)?;
        if let Some(person) = lock(&self.context.sessions).get(token) {
            return Some(person.clone());
        }
        self.context.services.check_token(Audience::App, Some(token)).ok()?;
        Some(Principal { name: None, object_id: PRINCIPAL.to_owned(), roles: identity_roles.to_vec() })
    }

    /// Routes ignore case. Of their syntax, only a closing `{*rest}` is simulated.
    fn route(&self, head: &Parts) -> Option<(&Function, &HttpTrigger)> {
        let path = head.uri.path().trim_matches('/').to_lowercase();
        self.functions.iter().find_map(|function| {
            let Trigger::Http(trigger) = &function.trigger else { return None };
            let route = format!("{}/{}", self.context.config.route_prefix, trigger.route).to_lowercase();
            let route = route.trim_matches('/');
            let matches = route
                .split_once("{*")
                .map_or(route == path, |(start, _)| format!("{path}/").starts_with(start));
            let takes = |method: &String| method.eq_ignore_ascii_case(head.method.as_str());
            (matches && (trigger.methods.is_empty() || trigger.methods.iter().any(takes)))
                .then_some((&**function, trigger))
        })
    }
}

impl Principal {
    /// Puts the platform's word in the place of whatever the caller said of itself.
    fn set_principal(&self, headers: &mut HeaderMap) {
        const NAME: &str = "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/upn";
        let forged: Vec<_> =
            headers.keys().filter(|name| name.as_str().starts_with(IDENTITY_HEADERS)).cloned().collect();
        for name in forged {
            headers.remove(name);
        }
        let claims = [
            ("http://schemas.microsoft.com/identity/claims/objectidentifier", &*self.object_id),
            ("http://schemas.microsoft.com/identity/claims/tenantid", TENANT),
        ];
        let claims = (claims.into_iter().chain(self.name.as_deref().map(|name| (NAME, name))))
            .chain(self.roles.iter().map(|role| ("roles", &**role)));
        let principal = json!({
            "auth_typ": "aad",
            "claims": claims.map(|(typ, val)| json!({ "typ": typ, "val": val })).collect::<Value>(),
            "name_typ": NAME,
            "role_typ": "http://schemas.microsoft.com/ws/2008/06/identity/claims/role",
        });
        let principal = BASE64_STANDARD.encode(principal.to_string());
        let all = [
            ("", Some(&*principal)),
            ("-id", Some(&self.object_id)),
            ("-idp", Some("aad")),
            ("-name", self.name.as_deref()),
        ];
        headers.extend(all.into_iter().filter_map(|(suffix, value)| {
            Some((
                HeaderName::try_from(format!("{IDENTITY_HEADERS}{suffix}")).ok()?,
                HeaderValue::from_str(value?).ok()?,
            ))
        }));
    }
}

/// `None` if the handler's output is not a reply.
fn reply(trigger: &HttpTrigger, outputs: &Map<String, Value>) -> Option<Response> {
    let output = outputs.get(trigger.output.as_ref()?)?;
    let status = output
        .get("statusCode")
        .map_or(Some(200), |status| status.to_string().trim_matches('"').parse().ok())?;
    let headers: Option<BTreeMap<String, String>> = serde_json::from_value(output["headers"].clone()).ok()?;
    let body = output["body"].as_str().map_or_else(|| output["body"].to_string(), str::to_owned);
    let response = Response::builder().status::<u16>(status);
    headers
        .iter()
        .flatten()
        .fold(response, |response, (name, value)| response.header(name, value))
        .body(body.into())
        .ok()
}
