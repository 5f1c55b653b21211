//! Arguments that are about the request, and so are in no ARM body.

use super::prelude::*;
use crate::id;

/// These arguments are read into an object of this name, which is then removed from the body.
pub const ROOT: &str = "meta";

pub const NAME: Field = Field::new("meta.name", Text(Checked(id::check_name)))
    .doc("The scale set's name.")
    .named(ALL, "name")
    .required(ALL);

pub const RESOURCE_GROUP: Field = Field::new("meta.group", Text(Checked(id::check_resource_group)))
    .doc("The resource group, which must exist.")
    .named(ALL, "resource_group_name")
    .required(ALL);

pub const NAMES: &[Field] = &[NAME, RESOURCE_GROUP];

pub const TIMEOUTS: &str = "meta.timeouts";

pub const ROLL_INSTANCES: Field = Field::new("meta.roll", Bool)
    .doc("`false` means `rollout.mode: model_only`.")
    .named(UNIFORM, "terraform_should_roll_instances_when_required")
    .unset_means(Flag(true));

pub const REST: &[Field] = &[
    Field::new("meta.timeouts.create", Text(Duration))
        .doc("How long Azure may take to create the set.")
        .named(ALL, "timeouts.create"),
    Field::new("meta.timeouts.update", Text(Duration))
        .doc("How long an update may take.")
        .named(ALL, "timeouts.update"),
    Field::new("meta.timeouts.read", Text(Duration))
        .doc("How long reading the set may take.")
        .named(ALL, "timeouts.read"),
    Field::new("meta.timeouts.delete", Text(Duration))
        .doc("How long Azure may take to delete the set.")
        .named(ALL, "timeouts.delete"),
    ROLL_INSTANCES,
    output("id"),
    output("unique_id"),
    output("identity.principal_id"),
    output("identity.tenant_id"),
];

const fn output(name: &'static str) -> Field {
    Field::plain(name, Output).doc("An output in Terraform's state. Ignored.")
}
