//! From a request's method and path to the resource that it names, and what it asks of that.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::call::{Action, CallKind};
use super::checks::CheckRoute;
use super::error::ArmError;
use super::fault::{Effect, Fault};
use super::id::{Scope, SetId};
use super::instance::Power;
use super::standalone::{self, ResourceId, ResourceKind, Verb};
use crate::http::Request;

/// The resource that a path names, and what is asked of it.
#[derive(Debug)]
pub(crate) enum Route {
    Set(SetId, SetRoute),
    ListSubscriptions,
    ListSets(Scope),
    ListVms(Scope),
    ListAutoscaleSettings(Scope),
    Group(Scope),
    ListResources(Scope, ResourceKind),
    Resource(ResourceId, Verb),
    Power(ResourceId, Power),
    /// A security group, and the name of one of its rules.
    Rule(ResourceId, String, Verb),
    /// A standalone VM, or one of a Flexible set.
    Vm(ResourceId, VmRoute),
    /// The versions of an [`Image`](super::image::Image) family, which is in lower case.
    ImageVersions(String),
    /// The id of a gallery's image definition as the caller spelt it, and the version if the path names one.
    Gallery(String, Option<String>),
    Check(CheckRoute),
    /// The name of an operation.
    Poll(String),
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
    DeleteInstances,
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

/// A parsed request, and the injected fault that it has met.
#[derive(Debug)]
pub(crate) struct Incoming {
    pub request: Request,
    pub url: Url,
    pub subscription: String,
    pub route: Route,
    pub kind: CallKind,
    pub fault: Option<Fault>,
}

impl Incoming {
    pub fn parse(request: &Request) -> Result<Self, ArmError> {
        let unserved = || {
            let message = "The simulator does not serve this method and resource type.";
            ArmError::new(404, "InvalidResourceType", message)
        };
        let url = Url::parse(&request.url).map_err(|_| unserved())?;
        let segments = url.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> =
            segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let route = Route::parse(&request.method, &segments).ok_or_else(unserved)?;
        let subscription = segments.get(1).map(ToString::to_string).unwrap_or_default();
        Ok(Self { request: request.clone(), url, subscription, kind: route.kind(), route, fault: None })
    }

    /// What the links in the reply start with.
    pub fn origin(&self) -> String {
        match &self.fault {
            Some(Fault::ForeignLink { origin }) => origin.trim_end_matches('/').to_owned(),
            _ => self.url.origin().ascii_serialization(),
        }
    }

    /// How much of the write happens.
    pub fn effect(&self) -> Effect {
        self.fault.as_ref().map_or(Effect::Whole, Fault::effect)
    }

    /// The error with which the fault ends the call's operation.
    pub fn operation_error(&self) -> Option<ArmError> {
        self.fault.as_ref()?.operation_error()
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
        let unreadable = "The request content is not a JSON object.";
        match serde_json::from_slice(&self.request.body) {
            Ok(body @ (Value::Object(_) | Value::Null)) => Ok(body),
            _ => Err(ArmError::new(400, "InvalidRequestContent", unreadable)),
        }
    }
}

impl Route {
    fn parse(method: &str, spelt: &[Cow<'_, str>]) -> Option<Self> {
        let lower: Vec<_> = spelt.iter().map(|segment| segment.to_lowercase()).collect();
        let lower: Vec<_> = lower.iter().map(String::as_str).collect();
        let spelt: Vec<_> = spelt.iter().map(Cow::as_ref).collect();
        if let Some(route) = CheckRoute::parse(method, &spelt, &lower) {
            return Some(Self::Check(route));
        }
        let (group, rest) = match lower.as_slice() {
            ["subscriptions", _, "resourcegroups", _, rest @ ..] => (Some(spelt[3].to_owned()), rest),
            ["subscriptions", _, rest @ ..] => (None, rest),
            ["subscriptions"] if method == "GET" => return Some(Self::ListSubscriptions),
            _ => return None,
        };
        let scope = Scope { subscription: spelt[1].to_owned(), group };
        if let ("GET", ["providers", provider, "locations", _, rest @ ..]) = (method, rest) {
            return Self::regional(provider, rest);
        } else if let ("GET", ["providers", "microsoft.insights", "autoscalesettings"]) = (method, rest) {
            return Some(Self::ListAutoscaleSettings(scope));
        }
        if let Some(route) = standalone::route(method, scope.clone(), &spelt, rest) {
            return Some(route);
        }
        let ["providers", "microsoft.compute", rest @ ..] = rest else { return None };
        let name = || spelt[spelt.len() - rest.len() + 1].to_string();
        Some(match (method, rest) {
            ("GET", ["virtualmachinescalesets"]) => Self::ListSets(scope),
            ("GET", ["virtualmachines"]) => Self::ListVms(scope),
            ("GET", ["galleries", _, "images", _, "versions", version @ ..]) if version.len() <= 1 => {
                let definition = format!("/{}", spelt[..spelt.len() - version.len() - 1].join("/"));
                Self::Gallery(definition, version.first().map(ToString::to_string))
            }
            (_, ["virtualmachinescalesets", _, rest @ ..]) => Self::Set(
                SetId { subscription: scope.subscription, group: scope.group?, name: name() },
                SetRoute::parse(method, rest)?,
            ),
            (_, ["virtualmachines", _, rest @ ..]) => {
                let route = match (method, rest) {
                    ("GET", []) => VmRoute::Get,
                    ("GET", ["instanceview"]) => VmRoute::View,
                    ("POST", ["reimage"]) => VmRoute::Reimage,
                    _ => return None,
                };
                Self::Vm(ResourceId::within(&scope, ResourceKind::Vm, &name())?, route)
            }
            _ => return None,
        })
    }

    /// The route of a GET under `providers/{provider}/locations/{region}`.
    fn regional(provider: &str, rest: &[&str]) -> Option<Self> {
        Some(match (provider.strip_prefix("microsoft.")?, rest) {
            ("compute", ["operations" | "diskoperations", name])
            | ("network", ["operations" | "operationresults", name])
            | ("storage", ["asyncoperations", name]) => Self::Poll((*name).to_owned()),
            ("compute", ["publishers", publisher, "artifacttypes", "vmimage", image @ ..]) => {
                let ["offers", offer, "skus", sku, "versions"] = image else { return None };
                Self::ImageVersions(format!("{publisher}:{offer}:{sku}"))
            }
            ("compute", [kind @ ("sharedgalleries" | "communitygalleries"), image @ ..]) => {
                let [gallery, "images", name, "versions"] = image else { return None };
                Self::ImageVersions(format!("/{kind}/{gallery}/images/{name}"))
            }
            _ => return None,
        })
    }

    fn kind(&self) -> CallKind {
        match self {
            Self::Set(_, route) => route.kind(),
            Self::ListSubscriptions => CallKind::ListSubscriptions,
            Self::ListSets(_) => CallKind::ListSets,
            Self::ListVms(_) => CallKind::ListVms,
            Self::ListAutoscaleSettings(_) => CallKind::ListAutoscaleSettings,
            Self::Power(_, Power::Running) => CallKind::StartVm,
            Self::Power(..) => CallKind::StopVm,
            Self::Group(_) => CallKind::GetGroup,
            Self::ListResources(_, kind) => kind.list(),
            Self::Resource(id, verb) | Self::Rule(id, _, verb) => verb.on(id.kind),
            Self::Vm(_, VmRoute::Get | VmRoute::View) => CallKind::GetVm,
            Self::Vm(_, VmRoute::Reimage) => CallKind::ReimageVm,
            Self::ImageVersions(_) | Self::Gallery(_, None) => CallKind::ListImageVersions,
            Self::Gallery(_, Some(_)) => CallKind::GetImageVersion,
            Self::Check(route) => route.kind(),
            Self::Poll(_) => CallKind::Poll,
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
            ("POST", ["virtualmachines", id, action @ ("reimage" | "reimageall")]) => {
                let action = if *action == "reimage" { Action::Reimage } else { Action::ReimageAll };
                Self::Act(action, Some((*id).to_owned()))
            }
            ("POST", ["delete"]) => Self::DeleteInstances,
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
            Self::DeleteInstances => CallKind::DeleteInstances,
            Self::LatestUpgrade => CallKind::GetRollingUpgrade,
            Self::CancelUpgrade => CallKind::CancelRollingUpgrade,
            Self::StartOsUpgrade => CallKind::StartOsUpgrade,
        }
    }
}
