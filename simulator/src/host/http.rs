//! The app's public address: the platform's authentication, and behind it the host's HTTP triggers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::app::{Function, HttpTrigger, Trigger};
use super::invoke::Outputs;
use super::{Context, envelope};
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

pub(super) async fn answer(State(context): State<Arc<Context>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    if let Authentication::On { identity_roles } = &context.settings.authentication {
        let Some(principal) = context.authenticate(&head.headers, identity_roles) else {
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response();
        };
        principal.set_principal(&mut head.headers);
    }
    head.headers.append("x-forwarded-for", HeaderValue::from_static("127.0.0.1"));
    let Some((function, trigger)) = context.route(&head) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    if context.config.forwards_http || !trigger.is_anonymous {
        return (StatusCode::NOT_IMPLEMENTED, "forwarding, proxying and function keys are not simulated")
            .into_response();
    }
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let Ok(process) = context.any_ready().await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let (_, outputs) = context.invoke(process, function, &envelope::http(function, &head, &body)).await;
    reply(trigger, &outputs).unwrap_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Context {
    fn authenticate(&self, headers: &HeaderMap, identity_roles: &[String]) -> Option<Principal> {
        let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let cookie =
            || text(header::COOKIE)?.split(';').find_map(|cookie| cookie.trim().strip_prefix(SESSION_COOKIE));
        let token = http::bearer(text(header::AUTHORIZATION)).or_else(cookie)?;
        if let Some(person) = lock(&self.sessions).get(token) {
            return Some(person.clone());
        }
        self.services.check_token(Audience::App, Some(token)).ok()?;
        Some(Principal { name: None, object_id: PRINCIPAL.to_owned(), roles: identity_roles.to_vec() })
    }

    /// Routes ignore case. Of their syntax, only a closing `{*rest}` is simulated.
    fn route(&self, head: &Parts) -> Option<(&Function, &HttpTrigger)> {
        let path = head.uri.path().trim_matches('/').to_lowercase();
        self.functions.iter().find_map(|function| {
            let Trigger::Http(trigger) = &function.trigger else { return None };
            let route = format!("{}/{}", self.config.route_prefix, trigger.route).to_lowercase();
            let route = route.trim_matches('/');
            let matches = match route.split_once("{*") {
                Some((start, _)) => format!("{path}/").starts_with(start),
                None => route == path,
            };
            let takes = |method: &String| method.eq_ignore_ascii_case(head.method.as_str());
            let takes_method = trigger.methods.is_empty() || trigger.methods.iter().any(takes);
            (matches && takes_method).then_some((&**function, trigger))
        })
    }
}

impl Principal {
    /// Replaces any identity headers that the caller sent with the platform's own.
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
        for (suffix, value) in all {
            if let Ok(name) = HeaderName::try_from(format!("{IDENTITY_HEADERS}{suffix}"))
                && let Some(Ok(value)) = value.map(HeaderValue::from_str)
            {
                headers.append(name, value);
            }
        }
    }
}

/// `None` if the handler's output is not a reply. A failed invocation has no output.
fn reply(trigger: &HttpTrigger, outputs: &Outputs) -> Option<Response> {
    let output = outputs.get(trigger.output.as_ref()?)?;
    let parse = |status: &Value| status.to_string().trim_matches('"').parse::<u16>().ok();
    let status = output.get("statusCode").map_or(Some(200), parse)?;
    let headers: Option<BTreeMap<String, String>> = serde_json::from_value(output["headers"].clone()).ok()?;
    let body = output["body"].as_str().map_or_else(|| output["body"].to_string(), str::to_owned);
    let head = Response::builder().status(status);
    let head = headers.iter().flatten().fold(head, |head, (name, value)| head.header(name, value));
    head.body(body.into()).ok()
}
