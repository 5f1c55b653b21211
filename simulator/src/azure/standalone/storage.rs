//! Storage accounts, as far as boot diagnostics needs them.

use serde_json::json;

use super::accept::{Draft, refusal};
use super::{ResourceKind, Standalone};
use crate::azure::error::{ArmError, Checked};
use crate::azure::world::World;
use crate::json::{at, fill, text};
use crate::time;

const SKUS: &str = "Standard_LRS Standard_GRS Standard_RAGRS Standard_ZRS Standard_GZRS Standard_RAGZRS \
    Premium_LRS Premium_ZRS";
const BLOB: &str = "/properties/primaryEndpoints/blob";

impl Standalone {
    pub(super) fn accept_account(&self, draft: &mut Draft<'_>, world: &World) -> Checked {
        let (id, name) = (draft.id, &draft.id.name);
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        if !(3..=24).contains(&name.len()) || !name.bytes().all(is_allowed) {
            let message = format!("{name} is not 3 to 24 digits and lower-case letters.");
            return Err(refusal("AccountNameInvalid", message));
        }
        let mut same_name = self.of_kind(ResourceKind::StorageAccount).filter(|other| other.id.name == *name);
        if same_name.any(|other| other.id.key() != id.key()) {
            let message = format!("The storage account named {name} is already taken.");
            return Err(ArmError::new(409, "StorageAccountAlreadyTaken", message));
        }
        let sku = text(&draft.model, "/sku/name").to_owned();
        let tier = |sku: &str| sku.split('_').next().unwrap_or_default().to_owned();
        if !SKUS.split_whitespace().any(|known| known == sku) || text(&draft.model, "/kind").is_empty() {
            let message = "The account needs a kind and a known sku.name.";
            return Err(refusal("InvalidRequestPropertyValue", message));
        }
        // A change of tier or of zone redundancy is a migration, not a write.
        let class = |sku: &str| (tier(sku), sku.ends_with("ZRS"));
        if draft.before("/sku/name").as_str().is_some_and(|before| class(before) != class(&sku)) {
            let message = format!("The account cannot be converted to {sku}.");
            return Err(ArmError::new(409, "StorageAccountTypeConversionNotAllowed", message));
        }
        draft.inherit(&["/properties/creationTime"]);
        let location = draft.location().to_owned();
        let model = &mut draft.model;
        model["sku"] = json!({ "name": sku, "tier": tier(&sku) });
        fill(model, "/tags", json!({}));
        fill(model, BLOB, format!("https://{name}.blob.core.windows.net/"));
        fill(model, "/properties/creationTime", time::ticks(world.now));
        fill(model, "/properties/primaryLocation", location);
        fill(model, "/properties/statusOfPrimary", "available");
        fill(model, "/properties/supportsHttpsTrafficOnly", true);
        fill(model, "/properties/allowBlobPublicAccess", false);
        fill(model, "/properties/minimumTlsVersion", "TLS1_0");
        Ok(())
    }

    /// Refuses a VM whose boot diagnostics go to an account that cannot take them.
    pub(super) fn check_diagnostics(&self, draft: &Draft<'_>) -> Checked {
        let diagnostics = at(&draft.model, "/properties/diagnosticsProfile/bootDiagnostics");
        let uri = text(diagnostics, "/storageUri").trim_end_matches('/');
        if diagnostics["enabled"] != true || uri.is_empty() {
            return Ok(());
        }
        let mut accounts = self.of_kind(ResourceKind::StorageAccount);
        let account = accounts
            .find(|one| one.state() == "Succeeded" && text(&one.model, BLOB).trim_end_matches('/') == uri);
        let (code, problem) = match account {
            None => ("StorageAccountNotFound", "was not found"),
            Some(one) if one.location() != draft.location() => {
                ("StorageAccountLocationMismatch", "is in another region")
            }
            Some(one) if text(&one.model, "/sku/tier") == "Premium" => {
                ("StorageAccountTypeNotSupported", "is premium")
            }
            Some(_) => return Ok(()),
        };
        Err(refusal(code, format!("The boot diagnostics account at {uri} {problem}.")))
    }
}
