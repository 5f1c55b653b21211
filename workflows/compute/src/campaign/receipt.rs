//! What a campaign keeps of each request, so that a copy does nothing twice and another request is not taken for a copy.

use rollset_engine::{EngineError, Item};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, CampaignRequest};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::ScopeRoll;
use crate::run::{ActionKind, Admission, RunId, items, target_of_campaign};
use crate::secrets::{Digest, Keyring};

/// What a request asks for, less its labels.
pub(crate) struct Asked {
    action: ActionKind,
    content: SecretString,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Receipt {
    Whole {
        run: RunId,
        action: ActionKind,
        content: Digest,
    },
    /// As format 1 stored it.
    Run(RunId),
}

impl Asked {
    pub fn by_file(request: &CampaignRequest) -> Self {
        let unlabelled = CampaignRequest { request_id: None, note: None, ..request.clone() };
        Self { action: ActionKind::Roll, content: AnyRequest::Campaign(unlabelled).to_message() }
    }

    pub fn by_roll(ScopeRoll { scope, tags, image, .. }: &ScopeRoll) -> Self {
        Self { action: ActionKind::Roll, content: json!([scope, tags, image]).to_string().into() }
    }

    pub fn by_control(CampaignControl { control, run_id, wave, overrides, .. }: &CampaignControl) -> Self {
        Self { action: (*control).into(), content: json!([run_id, wave, overrides]).to_string().into() }
    }

    /// The receipt of a request that has started, joined or steered `run`.
    pub fn receipt(&self, item_id: &str, run: &RunId, keyring: &Keyring) -> Item {
        let content = keyring.digest(&self.content);
        items::item(item_id.to_owned(), &Receipt::Whole { run: run.clone(), action: self.action, content })
    }

    /// What becomes of the request, now that its id has turned out to have this receipt.
    pub fn again(
        &self,
        id: &CampaignId,
        receipt: Value,
        keyring: &Keyring,
    ) -> Result<Admission, EngineError> {
        Ok(match items::read(&target_of_campaign(id), receipt)? {
            // A runner with a key of its own cannot compare the content, and must still be able to join.
            Receipt::Whole { run, action, content }
                if action != self.action || matches!(keyring.matches(&content, &self.content), Ok(false)) =>
            {
                Admission::Refused(format!(
                    "its request_id was used for campaign {run}, and asked for something else; use a new one"
                ))
            }
            Receipt::Whole { run, .. } | Receipt::Run(run) => Admission::Known(run),
        })
    }
}
