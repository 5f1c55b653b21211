//! Query parameters. A handler combines several of these structs, and the OpenAPI document is derived from them.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use jiff::Timestamp;
use rollset_compute::RunId;
use rollset_spec::{ScaleSetId, Scope, TargetId, printable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use utoipa::openapi::Required;
use utoipa::{IntoParams, ToSchema};

use crate::wire::{Kind, Problem};

/// Room for the longest ARM id twice over, escaped.
const MAX_QUERY_LENGTH: usize = 8192;

/// Refuses a parameter that the route does not take, since a misspelt filter would seem to match everything.
/// `deny_unknown_fields` cannot do that, because no one struct has all of a route's parameters.
pub fn check_names(uri: &Uri, known: &[String]) -> Result<(), Problem> {
    if uri.query().is_some_and(|query| query.len() > MAX_QUERY_LENGTH) {
        let rule = format!("a query has at most {MAX_QUERY_LENGTH} characters");
        return Err(Problem::new(Kind::TooLarge, rule));
    }
    let mut seen = HashSet::new();
    for (name, _) in Query::<Vec<(String, String)>>::try_from_uri(uri).unwrap_or_default().iter() {
        if !known.contains(name) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let rule = format!("{}: is not a parameter of this route, which takes {known}", printable(name));
            return Err(Problem::bad_input(rule));
        } else if !seen.insert(name) {
            return Err(Problem::bad_input(format!("{name}: is given twice")));
        }
    }
    Ok(())
}

/// axum's [`Query`], with its rejection as a [`Problem`] that names the parameter.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned + IntoParams, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&head.uri).map(|Query(params)| Self(params)).map_err(|rejection| {
            let given = Query::<HashMap<String, String>>::try_from_uri(&head.uri).unwrap_or_default();
            let mut required = T::into_params(|| None).into_iter().filter(|it| it.required == Required::True);
            Problem::bad_input(match required.find(|it| !given.contains_key(&it.name)) {
                Some(missing) => format!("{}: is required; add it to the query", missing.name),
                None => rejection.source().unwrap_or(&rejection).to_string(),
            })
        })
    }
}

/// Deserializes a `T`, or an optional one, through `FromStr`.
fn parsed<'de, T: FromStr<Err: Display>, U: From<T>, D: Deserializer<'de>>(text: D) -> Result<U, D::Error> {
    String::deserialize(text)?.parse::<T>().map(U::from).map_err(serde::de::Error::custom)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfTarget {
    pub target: TargetId,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfSet {
    #[param(value_type = TargetId)]
    pub target: ScaleSetId,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfScope {
    #[serde(deserialize_with = "parsed::<Scope, _, _>")]
    pub scope: Scope,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TargetFilter {
    /// Only this scale set or campaign.
    pub target: Option<TargetId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SetFilter {
    /// Only this scale set.
    pub target: Option<ScaleSetId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ScopeFilter {
    /// Every set of this subscription or resource group.
    #[serde(default, deserialize_with = "parsed::<Scope, _, _>")]
    pub scope: Option<Scope>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfName {
    /// The set's name.
    pub name: String,
    /// Its resource group. Give this, or `subscription`, or both.
    pub resource_group: Option<String>,
    /// Its subscription. By default, each that the server may use.
    pub subscription: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InstanceFilter {
    /// Only this instance, by its id or its name.
    pub instance: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    /// Only this run.
    #[serde(default, deserialize_with = "parsed::<RunId, _, _>")]
    pub run_id: Option<RunId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Timeline {
    /// Only rows of this time or later, such as 2027-01-31T12:00:00Z.
    #[serde(default, deserialize_with = "parsed::<Timestamp, _, _>")]
    pub since: Option<Timestamp>,
    /// Which rows come first.
    #[serde(default, deserialize_with = "parsed::<Order, _, _>")]
    #[param(inline)]
    pub order: Option<Order>,
}

#[derive(PartialEq, Eq, ToSchema)]
#[schema(rename_all = "snake_case", default = "oldest")]
pub enum Order {
    Oldest,
    Newest,
}

impl FromStr for Order {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "oldest" => Ok(Self::Oldest),
            "newest" => Ok(Self::Newest),
            _ => Err("give `oldest` or `newest`"),
        }
    }
}
