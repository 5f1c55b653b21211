//! Reads rollset's requests, maps them onto ARM and plans changes. It does no I/O and keeps no clock.
//!
//! Terraform has four resource types for a scale set, and Pulumi respells each. All are read into one
//! [`Model`], an ARM body with its secrets kept beside it, so the diff and the update are written once.
//!
//! ```
//! use rollset_spec::{Action, Disruption, Live, Origin, plan, read};
//!
//! let request = br#"
//! type: azurerm_orchestrated_virtual_machine_scale_set
//! subscription_id: 00000000-0000-0000-0000-000000000001
//! spec:
//!   name: pool
//!   resource_group_name: prod
//!   location: West Europe
//!   platform_fault_domain_count: 1
//!   tags: { team: web }
//! "#;
//! let Action::Apply(apply) = read(request, Origin::Message)?.remove(0).action else { unreachable!() };
//!
//! let mut found = apply.model.render();
//! found["tags"] = serde_json::json!({ "team": "data", "added-by": "policy" });
//!
//! let plan = plan(&[apply.model.clone()], &apply.model, Some(&Live::new(found)));
//! assert_eq!(plan.changes[0].to_string(), "~ tags.team = data -> web");
//! assert_eq!((plan.changes.len(), plan.disruption()), (1, Disruption::None));
//! # Ok::<(), rollset_spec::Problems>(())
//! ```
//!
//! In the source, start at `catalog`, which declares each field once with the types of `field`. `read` and `write`
//! map arguments onto those fields and back, `plan` compares them, and `describe` turns them into the JSON Schema
//! and the argument reference.

#[cfg(feature = "arbitrary")]
mod arbitrary;
mod catalog;
mod convert;
mod describe;
mod document;
mod field;
mod group;
mod id;
mod image;
mod json;
mod leaves;
mod live;
mod model;
mod names;
mod openapi;
mod plan;
mod problem;
mod read;
mod request;
mod secret;
mod target;
mod text;
mod vm_settings;
mod write;

#[cfg(feature = "arbitrary")]
pub use arbitrary::{arbitrary_request, arbitrary_respelling};
pub use convert::{Converted, MAX_CONVERT_BYTES, convert, export, export_applied};
pub use describe::{reference, schema};
pub use group::{
    CarriedOver, DesiredResources, Diff, Inventory, PlanSummary, Resource, ResourceKey, ResourceKind,
    keep_attachments,
};
pub use id::ScaleSetId;
pub use image::Image;
pub use live::{HealthSource, Live, Orchestration, UpgradeMode};
pub use model::{Model, OWNER_TAG};
pub use names::{SetNames, shorten_images};
pub use plan::expected::{Attachments, ExpectedModel};
pub use plan::image::{plan_image, update_image};
pub use plan::update::{Update, release, update, update_capacity};
pub use plan::{Change, Disruption, Plan, PlanKind, plan};
pub use problem::{ParseError, Problem, Problems};
pub use read::{Origin, Sources};
pub use request::automation::{Automation, DriftPolicy, FollowImage};
pub use request::campaign::{CampaignRequest, CampaignSpec, Selector, Wave, WaveRules};
pub use request::check::{
    Aggregation, Alerts, COMPUTER_NAME, Check, CheckEndpoint, CheckKind, Command, Compare, Http, Margin,
    Metric, OnTimeout, PRIVATE_IP, Prometheus, Webhook, When, Worse,
};
pub use request::check_secret::{CheckSecret, signing_key};
pub use request::count::CountOrPercent;
pub use request::drain::Drain;
pub use request::envelope::check_run_id;
pub use request::files::{InputFile, MAX_INPUT_BYTES, read_files};
pub use request::notify::{MessageFormat, Receiver};
pub use request::rollback::{RollbackOptions, RollbackTo};
pub use request::rollout::{HealthRule, OnFailure, Protected, Reimage, Rollout, RolloutMode};
pub use request::rollout_keys::RolloutKeys;
pub use request::stages::{Preset, SizedStage, Stage};
pub use request::window::Window;
pub use request::{
    Action, AnyRequest, Apply, CampaignControl, Configure, Control, MAX_REQUEST_BYTES, Request, Timeouts,
    Waivers, read, read_all, read_checks, read_policy,
};
pub use secret::{Secret, Slot};
pub use target::{CampaignId, Scope, TargetId};
pub use text::{one_line, printable, truncated};
pub use vm_settings::VmSettings;
