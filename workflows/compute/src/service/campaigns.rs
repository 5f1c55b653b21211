//! Starting and controlling campaigns.

use rollset_spec::{AnyRequest, CampaignControl, CampaignId};

use super::Rollset;
use crate::campaign::client::ScopeRoll;
use crate::campaign::state::MemberState;
use crate::campaign::status::CampaignStatus;
use crate::run::{ActionKind, Admission, Error, Event, HistoryRow, RequestMeta, Source, index};

impl Rollset {
    /// Takes the hint that an image may have a new version. It only asks for a check, and so returns at once.
    pub async fn image_published(&self, image: &CampaignId) -> Result<(), Error> {
        if !index::is_followed(&*self.deployments.config().store, image).await? {
            tracing::debug!(%image, "no set follows this image");
            return Ok(());
        }
        Ok(self.campaigns.request_gallery_check(image, Source::EventGrid).await?)
    }

    /// The sets that a roll over a scope would take, and their waves.
    pub async fn preview_campaign(
        &self,
        roll: &ScopeRoll,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Error> {
        Ok(self.campaigns.draft(roll, meta).await?.status(&roll.id()))
    }

    /// Whether a roll over a scope is an emergency, or would take any set past an approval that its policy holds.
    pub async fn campaign_waives_approval(
        &self,
        roll: &ScopeRoll,
        meta: &RequestMeta,
    ) -> Result<bool, Error> {
        if roll.waivers.emergency.is_some() || !roll.rollout.given().contains_key("require_approval") {
            return Ok(roll.waivers.emergency.is_some());
        }
        let campaign = self.campaigns.draft(roll, meta).await?;
        for member in campaign.members.iter().filter(|member| member.state == MemberState::Pending) {
            let state = self.deployments.state(&member.id).await?;
            if state.is_some_and(|state| state.set.waives_approval(&campaign.request.job)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Starts a roll over a scope, or joins the same roll if it is under way.
    pub async fn start_campaign(&self, roll: &ScopeRoll, meta: &RequestMeta) -> Result<Admission, Error> {
        let admission = match self.campaigns.draft(roll, meta).await {
            Err(Error::Forbidden(forbidden)) => Admission::Refused(forbidden.to_string()),
            draft => self.campaigns.start(&roll.id(), &draft?).await?,
        };
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.reject_campaign(&roll.id(), ActionKind::Roll, roll.note.clone(), meta, reason).await?;
        }
        Ok(admission)
    }

    /// Applies a control to a whole campaign. With `dry_run`, only says whether the control applies.
    pub async fn control_campaign(
        &self,
        request: &CampaignControl,
        meta: &RequestMeta,
        dry_run: bool,
    ) -> Result<Admission, Error> {
        let admission = match self.allowed().action(request.control.name()) {
            Ok(()) => self.campaigns.control(request, meta, dry_run).await?,
            Err(forbidden) => Admission::Refused(forbidden.to_string()),
        };
        if !dry_run && let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.reject(&AnyRequest::Campaign(request.clone()), meta, reason).await?;
        }
        Ok(admission)
    }

    pub(super) async fn reject_campaign(
        &self,
        id: &CampaignId,
        action: ActionKind,
        note: Option<String>,
        meta: &RequestMeta,
        reason: &str,
    ) -> Result<(), Error> {
        let row = HistoryRow {
            request_id: meta.default_id.clone(),
            action: Some(action),
            note,
            detail: Some(reason.to_owned()),
            ..HistoryRow::bare(Some(id.into()), Event::Refused, meta.sender.clone(), self.deployments.now())
        };
        Ok(self.deployments.record_refusal(&row, reason).await?)
    }
}
