//! Who is calling, and with which roles.

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_compute::{Sender, Source};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::server::headers::single_header;
use crate::wire::{ACTOR, Kind, Problem};

/// The header with the caller's claims. App Service authentication sets it, and strips it from outside
/// requests.
pub const PRINCIPAL: &str = "x-ms-client-principal";

const MAX_NAME_LENGTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, strum::Display, VariantArray)]
pub enum Role {
    Reader,
    Operator,
    Approver,
}

#[derive(Clone)]
pub struct Caller {
    pub sender: Sender,
    /// Any role implies `Reader`.
    pub roles: Vec<Role>,
}

impl Caller {
    pub fn needs_one_of(&self, roles: &[Role]) -> Result<(), Problem> {
        if roles.iter().any(|role| self.roles.contains(role)) {
            return Ok(());
        }
        let name = self.sender.actor.as_deref().unwrap_or("the caller");
        let roles = roles.iter().map(Role::to_string);
        let detail = format!(
            "{name} needs the role {} for this; an owner of rollset's enterprise application in Entra can assign it",
            roles.collect::<Vec<_>>().join(" or ")
        );
        Err(Problem::new(Kind::NoRole, detail))
    }
}

fn sender(actor: Option<&str>, actor_verified: bool) -> Sender {
    let actor = actor.map(|name| name.chars().take(MAX_NAME_LENGTH).collect());
    Sender { source: Source::Api, actor, actor_verified }
}

pub fn token_holder(token: &SecretString, headers: &HeaderMap) -> Option<Caller> {
    let (scheme, given) = single_header(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    let is_right = bool::from(given.trim().as_bytes().ct_eq(token.expose_secret().as_bytes()));
    (is_right && scheme.eq_ignore_ascii_case("bearer")).then(|| Caller {
        sender: sender(single_header(headers, ACTOR), false),
        roles: Role::VARIANTS.into(),
    })
}

#[derive(Deserialize)]
struct Principal {
    claims: Vec<Claim>,
    name_typ: Option<String>,
    role_typ: Option<String>,
}

#[derive(Deserialize)]
struct Claim {
    typ: String,
    val: String,
}

/// The caller that App Service has signed in. App Service renames some claims to their WS-Federation URIs, so
/// each claim is looked for under both names.
pub fn principal(headers: &HeaderMap) -> Option<Caller> {
    let Principal { claims, name_typ, role_typ } =
        serde_json::from_slice(&BASE64_STANDARD.decode(single_header(headers, PRINCIPAL)?).ok()?).ok()?;
    let first = |typ: &str| {
        claims.iter().find(|claim| claim.typ == typ && !claim.val.is_empty()).map(|claim| &*claim.val)
    };
    // A person has a sign-in name. An application has only ids, and its object id is the one that roles are given to.
    let names = [
        "preferred_username",
        "upn",
        "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/upn",
        name_typ.as_deref().unwrap_or("upn"),
        "oid",
        "http://schemas.microsoft.com/identity/claims/objectidentifier",
    ];
    let name =
        names.into_iter().find_map(first).or_else(|| single_header(headers, "x-ms-client-principal-name"))?;

    let kinds = [
        "roles",
        "http://schemas.microsoft.com/ws/2008/06/identity/claims/role",
        role_typ.as_deref().unwrap_or("roles"),
    ];
    let has = |role: &Role| {
        claims.iter().any(|claim| kinds.contains(&&*claim.typ) && claim.val == role.to_string())
    };
    let has_any = Role::VARIANTS.iter().any(has);
    let mut roles = Role::VARIANTS.to_vec();
    roles.retain(|role| has(role) || (*role == Role::Reader && has_any));
    Some(Caller { sender: sender(Some(name), true), roles })
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn claiming(claims: &[(&str, &str)]) -> HeaderMap {
        let claims: Vec<_> = claims.iter().map(|(typ, val)| json!({ "typ": typ, "val": val })).collect();
        let principal = BASE64_STANDARD.encode(json!({ "auth_typ": "aad", "claims": claims }).to_string());
        HeaderMap::from_iter([(header::HeaderName::from_static(PRINCIPAL), principal.parse().unwrap())])
    }

    #[test]
    fn a_role_is_a_role_claim_and_no_other() {
        let caller =
            |claims: &[_]| principal(&claiming(claims)).map(|it| (it.sender.actor.unwrap(), it.roles));
        let long = "http://schemas.microsoft.com/ws/2008/06/identity/claims/role";
        assert_eq!(
            caller(&[("oid", "7"), (long, "Approver")]),
            Some(("7".into(), vec![Role::Reader, Role::Approver]))
        );
        assert_eq!(
            caller(&[("oid", "7"), ("upn", "a"), ("name", "Operator"), ("roles", "Owner")]),
            Some(("a".into(), vec![]))
        );
        assert_eq!(caller(&[("roles", "Operator")]), None);
    }
}
