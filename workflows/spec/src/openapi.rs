//! OpenAPI schemas for the ids that are written as strings, which `utoipa` cannot derive.

use std::borrow::Cow;

use utoipa::openapi::{Object, RefOr, Schema, Type};

macro_rules! string_schema {
    ($type:ty, $name:literal, $description:literal) => {
        impl utoipa::PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                Object::builder().schema_type(Type::String).description(Some($description)).into()
            }
        }

        impl utoipa::ToSchema for $type {
            fn name() -> Cow<'static, str> {
                $name.into()
            }
        }
    };
}

string_schema!(crate::ScaleSetId, "ScaleSetId", "The ARM id of a scale set, or of a group of VMs.");
string_schema!(crate::CampaignId, "CampaignId", "The image or scope of a campaign.");
string_schema!(crate::TargetId, "Target", "A scale set's ARM id, or the image or scope of a campaign.");
string_schema!(crate::Scope, "Scope", "/subscriptions/ID, or /subscriptions/ID/resourceGroups/NAME");
