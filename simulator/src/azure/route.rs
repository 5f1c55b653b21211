//! From a request's method and path to the resource that it names, and what it asks of that.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::call::{Action, CallKind};
use super::error::ArmError;
use super::id::{Scope, SetId};
use super::instance::Power;
use super::standalone::{self, ResourceId, ResourceKind, Verb};
use crate::http::Request;

/// The resource that a path names, and what is asked of it.
#[derive(Debug)]
pub(crate) enum Route {
    Set(SetId, SetRoute),
    ListSets(Scope),
    ListVms(Scope),
    Group(Scope),
    ListResources(Scope, ResourceKind),
    Resource(ResourceId, Verb),
    Power(ResourceId, Power),
    Rule {
        group: ResourceId,
        name: String,
        verb: Verb,
    },
    Vm {
        scope: Scope,
        name: String,
        route: VmRoute,
    },
    /// `family` is as in [`Image`](super::image::Image), in lower case.
    ImageVersions {
        subscription: String,
        family: String,
    },
    /// The versions of a definition, whose id is as the caller spelt it, or one of them.
    Gallery {
        subscription: String,
        definition: String,
        version: Option<String>,
    },
    Poll {
        subscription: String,
        operation: String,
    },
}

#[derive(Debug)]
pub(crate) enum SetRoute {
    Get,
    Put,
    Patch,
    Delete,
    View,
    ListInstances,
    Instance(String),
    InstanceView(String),
    /// An action, with the instance if the path names one.
    Act(Action, Option<String>),
    LatestUpgrade,
    CancelUpgrade,
    StartOsUpgrade,
}

#[derive(Debug)]
pub(crate) enum VmRoute {
    Get,
    View,
    Reimage,
}

/// A request, parsed.
#[derive(Debug)]
pub(crate) struct Incoming<'a> {
    pub request: &'a Request,
    pub url: Url,
    pub route: Route,
    pub kind: CallKind,
}

impl<'a> Incoming<'a> {
    pub fn parse(request: &'a Request) -> Result<Self, ArmError> {
        let unserved = || {
            let message = "The simulator does not serve this method and resource type.";
            ArmError::new(404, "InvalidResourceType", message)
        };
        let url = Url::parse(&request.url).map_err(|_| unserved())?;
        let route = Route::parse(&request.method, url.path()).ok_or_else(unserved)?;
        Ok(Self { request, url, kind: route.kind(), route })
    }

    pub fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        self.url.query_pairs().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn expands(&self, what: &str) -> bool {
        self.query("$expand").is_some_and(|list| list.split(',').any(|item| item.eq_ignore_ascii_case(what)))
    }

    /// The body: an object, or null if there is none.
    pub fn body(&self) -> Result<Value, ArmError> {
        if self.request.body.is_empty() {
            return Ok(Value::Null);
        }
        let content_type = self.request.header("content-type").unwrap_or_default();
        if !content_type.to_ascii_lowercase().starts_with("application/json") {
            let message = format!("The content media type '{content_type}' is not supported.");
            return Err(ArmError::new(415, "UnsupportedMediaType", message));
        }
        match serde_json::from_slice(&self.request.body) {
            Ok(body @ (Value::Object(_) | Value::Null)) => Ok(body),
            _ => {
                Err(ArmError::new(400, "InvalidRequestContent", "The request content is not a JSON object."))
            }
        }
    }
}

impl Route {
    fn parse(method: &str, path: &str) -> Option<Self> {
        let spelt: Vec<_> = path
            .split('/')
            .filter(|s| !s.is_empty())
            .map(|s| percent_decode_str(s).decode_utf8_lossy())
            .collect();
        let lower: Vec<_> = spelt.iter().map(|segment| segment.to_lowercase()).collect();
        let lower: Vec<_> = lower.iter().map(String::as_str).collect();
        let spelt: Vec<_> = spelt.iter().map(Cow::as_ref).collect();
        let (group, rest) = match lower.as_slice() {
            ["subscriptions", _, "resourcegroups", _, rest @ ..] => (Some(spelt[3].to_owned()), rest),
            ["subscriptions", _, rest @ ..] => (None, rest),
            _ => return None,
        };
        let scope = Scope { subscription: spelt[1].to_owned(), group };
        if let Some(route) = standalone::route(method, scope.clone(), &spelt, rest) {
            return Some(route);
        }
        let ["providers", "microsoft.compute", rest @ ..] = rest else { return None };
        let name = || spelt[spelt.len() - rest.len() + 1].to_string();
        Some(match (method, rest) {
            ("GET", ["virtualmachinescalesets"]) => Self::ListSets(scope),
            ("GET", ["virtualmachines"]) => Self::ListVms(scope),
            (
                "GET",
                [
                    "locations",
                    _,
                    "publishers",
                    publisher,
                    "artifacttypes",
                    "vmimage",
                    "offers",
                    offer,
                    "skus",
                    sku,
                    "versions",
                ],
            ) => Self::ImageVersions {
                subscription: scope.subscription,
                family: format!("{publisher}:{offer}:{sku}"),
            },
            (
                "GET",
                [
                    "locations",
                    _,
                    kind @ ("sharedgalleries" | "communitygalleries"),
                    gallery,
                    "images",
                    image,
                    "versions",
                ],
            ) => Self::ImageVersions {
                subscription: scope.subscription,
                family: format!("/{kind}/{gallery}/images/{image}"),
            },
            ("GET", ["galleries", _, "images", _, "versions", version @ ..]) if version.len() <= 1 => {
                Self::Gallery {
                    subscription: scope.subscription,
                    definition: format!("/{}", spelt[..spelt.len() - version.len() - 1].join("/")),
                    version: version.first().map(|name| (*name).to_owned()),
                }
            }
            ("GET", ["locations", _, "operations", operation]) => {
                Self::Poll { subscription: scope.subscription, operation: (*operation).to_owned() }
            }
            (_, ["virtualmachinescalesets", _, rest @ ..]) => Self::Set(
                SetId { subscription: scope.subscription, group: scope.group?, name: name() },
                SetRoute::parse(method, rest)?,
            ),
            (_, ["virtualmachines", _, rest @ ..]) if scope.group.is_some() => {
                let route = match (method, rest) {
                    ("GET", []) => VmRoute::Get,
                    ("GET", ["instanceview"]) => VmRoute::View,
                    ("POST", ["reimage"]) => VmRoute::Reimage,
                    _ => return None,
                };
                Self::Vm { scope, name: name(), route }
            }
            _ => return None,
        })
    }

    pub fn subscription(&self) -> &str {
        match self {
            Self::Set(id, _) => &id.subscription,
            Self::Resource(id, _) | Self::Power(id, _) | Self::Rule { group: id, .. } => &id.subscription,
            Self::Group(scope)
            | Self::ListResources(scope, _)
            | Self::ListSets(scope)
            | Self::ListVms(scope)
            | Self::Vm { scope, .. } => &scope.subscription,
            Self::ImageVersions { subscription, .. }
            | Self::Gallery { subscription, .. }
            | Self::Poll { subscription, .. } => subscription,
        }
    }

    fn kind(&self) -> CallKind {
        match self {
            Self::Set(_, route) => route.kind(),
            Self::ListSets(_) => CallKind::ListSets,
            Self::ListVms(_) => CallKind::ListVms,
            Self::Power(_, Power::Running) => CallKind::StartVm,
            Self::Power(..) => CallKind::StopVm,
            Self::Group(_) => CallKind::GetGroup,
            Self::ListResources(_, kind) => kind.list(),
            Self::Resource(id, verb) | Self::Rule { group: id, verb, .. } => verb.on(id.kind),
            Self::Vm { route: VmRoute::Get | VmRoute::View, .. } => CallKind::GetVm,
            Self::Vm { route: VmRoute::Reimage, .. } => CallKind::ReimageVm,
            Self::ImageVersions { .. } | Self::Gallery { version: None, .. } => CallKind::ListImageVersions,
            Self::Gallery { .. } => CallKind::GetImageVersion,
            Self::Poll { .. } => CallKind::Poll,
        }
    }
}

impl SetRoute {
    fn parse(method: &str, rest: &[&str]) -> Option<Self> {
        Some(match (method, rest) {
            ("GET", []) => Self::Get,
            ("PUT", []) => Self::Put,
            ("PATCH", []) => Self::Patch,
            ("DELETE", []) => Self::Delete,
            ("GET", ["instanceview"]) => Self::View,
            ("GET", ["virtualmachines"]) => Self::ListInstances,
            ("GET", ["virtualmachines", id]) => Self::Instance((*id).to_owned()),
            ("GET", ["virtualmachines", id, "instanceview"]) => Self::InstanceView((*id).to_owned()),
            ("POST", ["manualupgrade"]) => Self::Act(Action::ManualUpgrade, None),
            ("POST", ["reimage"]) => Self::Act(Action::Reimage, None),
            ("POST", ["reimageall"]) => Self::Act(Action::ReimageAll, None),
            ("POST", ["virtualmachines", id, "reimage"]) => {
                Self::Act(Action::Reimage, Some((*id).to_owned()))
            }
            ("POST", ["virtualmachines", id, "reimageall"]) => {
                Self::Act(Action::ReimageAll, Some((*id).to_owned()))
            }
            ("GET", ["rollingupgrades", "latest"]) => Self::LatestUpgrade,
            ("POST", ["rollingupgrades", "cancel"]) => Self::CancelUpgrade,
            ("POST", ["osrollingupgrade"]) => Self::StartOsUpgrade,
            _ => return None,
        })
    }

    fn kind(&self) -> CallKind {
        match self {
            Self::Get => CallKind::GetSet,
            Self::Put => CallKind::PutSet,
            Self::Patch => CallKind::PatchSet,
            Self::Delete => CallKind::DeleteSet,
            Self::View => CallKind::GetSetView,
            Self::ListInstances => CallKind::ListInstances,
            Self::Instance(_) | Self::InstanceView(_) => CallKind::GetInstance,
            Self::Act(Action::ManualUpgrade, _) => CallKind::ManualUpgrade,
            Self::Act(Action::Reimage, _) => CallKind::Reimage,
            Self::Act(Action::ReimageAll, _) => CallKind::ReimageAll,
            Self::LatestUpgrade => CallKind::GetRollingUpgrade,
            Self::CancelUpgrade => CallKind::CancelRollingUpgrade,
            Self::StartOsUpgrade => CallKind::StartOsUpgrade,
        }
    }
}
