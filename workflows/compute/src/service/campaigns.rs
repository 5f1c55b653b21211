//! Starting and controlling campaigns.

use futures::{StreamExt, TryStreamExt, stream};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, CampaignRequest, CampaignSpec, RolloutKeys, Wave,
};
use serde_json::json;

use super::Rollset;
use crate::campaign::client::ScopeRoll;
use crate::campaign::file::Draft;
use crate::campaign::plan::CampaignPlan;
use crate::campaign::receipt::Asked;
use crate::campaign::state::{Campaign, CampaignMember, MemberState};
use crate::campaign::status::CampaignStatus;
use crate::deployment::DryRun;
use crate::ports::ErrorClass;
use crate::run::{ActionKind, Admission, Error, Event, HistoryRow, RequestMeta, Source, index};

/// How many sets of a campaign are planned at once. Each takes a listing of its instances.
const CONCURRENT_PLANS: usize = 8;

impl Rollset {
    /// Takes the hint that an image may have a new version. It only asks for a check, and so returns at once.
    pub async fn image_published(&self, image: &CampaignId) -> Result<(), Error> {
        let store = &*self.deployments.config().store;
        let mut followers = index::following_campaigns(store, image).await?;
        followers.extend(index::is_followed(store, image).await?.then(|| image.clone()));
        if followers.is_empty() {
            tracing::debug!(%image, "no set follows this image");
        }
        for id in &followers {
            self.campaigns.request_gallery_check(id, Source::EventGrid).await?;
        }
        Ok(())
    }

    /// What a campaign's file would do if it came now. It changes nothing in Azure, and is not stored.
    pub async fn plan_campaign(
        &self,
        request: &CampaignRequest,
        meta: &RequestMeta,
    ) -> Result<CampaignPlan, Error> {
        let (draft, _) = self.campaigns.draft_file(request, meta).await?;
        let plans: Vec<_> =
            draft.campaign.members.iter().map(|it| self.plan_member(&draft.campaign, it)).collect();
        let plans = stream::iter(plans).buffered(CONCURRENT_PLANS).try_collect().await?;
        Ok(draft.into_plan(&request.id, plans, self.campaigns.engine.workflow().sets_in_flight()))
    }

    async fn plan_member(
        &self,
        campaign: &Campaign,
        member: &CampaignMember,
    ) -> Result<Option<DryRun>, Error> {
        if member.state != MemberState::Pending {
            return Ok(None);
        }
        let (id, request) = (&member.id, campaign.request.clone().with_job(campaign.job_for(member)));
        let set = self.deployments.state(id).await?.unwrap_or_default().set;
        let refusal = match self.allowed().job(id, &request.job, &set.rules_for(&request.job), self.keyring())
        {
            Err(refusal) => refusal,
            Ok(()) => match Box::pin(self.preview_run(id, &set, request, None)).await {
                Err(error) if error.class() == ErrorClass::Permanent => error.to_string(),
                plan => return Ok(Some(plan?)),
            },
        };
        Ok(Some(DryRun::other(id, ActionKind::Roll, false, Some(refusal))))
    }

    /// Starts the campaign of a file, or joins it if it is under way.
    pub async fn accept_campaign(
        &self,
        request: &CampaignRequest,
        meta: &RequestMeta,
    ) -> Result<Admission, Error> {
        let (request_id, asked) =
            (request.request_id.as_ref().unwrap_or(&meta.default_id), Asked::by_file(request));
        let admission = match self.campaigns.repeat(&request.id, request_id, &asked).await? {
            Some(admission) => admission,
            None => self.start_file(request, &asked, meta).await?,
        };
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.reject(&AnyRequest::Campaign(request.clone()), meta, reason).await?;
        }
        Ok(admission)
    }

    async fn start_file(
        &self,
        request: &CampaignRequest,
        asked: &Asked,
        meta: &RequestMeta,
    ) -> Result<Admission, Error> {
        let id = &request.id;
        Ok(match self.campaigns.draft_file(request, meta).await {
            Err(Error::Forbidden(forbidden)) => Admission::Refused(forbidden.to_string()),
            Err(Error::Port(error)) if error.class() == ErrorClass::Permanent => {
                Admission::Refused(format!("finding its sets failed with {}", error.cleaned()))
            }
            Err(error) => return Err(error),
            Ok((Draft { refusals, .. }, _)) if !refusals.is_empty() => {
                Admission::Refused(refusals.join(". Also, "))
            }
            Ok((Draft { obstacle: Some(obstacle), .. }, _)) => Admission::Declined(obstacle),
            Ok((Draft { campaign, .. }, spec)) => {
                if spec.follow_image {
                    index::add_campaign(&*self.deployments.config().store, id, &spec.images).await?;
                }
                self.campaigns.start(id, &campaign, Some(&spec), asked, meta.sent).await?
            }
        })
    }

    /// Whether a file is an emergency, or drops an approval of a set's policy or of the file that it replaces.
    pub async fn file_waives_approval(
        &self,
        request: &CampaignRequest,
        meta: &RequestMeta,
    ) -> Result<bool, Error> {
        let spec = &request.spec;
        let approvals = |spec: &CampaignSpec| -> Vec<Wave> {
            let last = spec.waves.iter().rposition(|wave| wave.rules.approval);
            last.map_or(Vec::new(), |last| spec.waves[..=last].to_vec())
        };
        // The waves up to its last approval say which sets get a version without one.
        let keeps = |(old, new): (&Wave, &Wave)| {
            old.selector == new.selector && old.rules.approval == new.rules.approval
        };
        let held = self
            .campaigns
            .state(&request.id)
            .await?
            .standing
            .map(|it| approvals(&it.spec))
            .unwrap_or_default();
        let drops_own = held.len() > spec.waves.len() || !held.iter().zip(&spec.waves).all(keeps);
        let may_drop_policy = spec.rollouts().any(may_drop_approval);
        // Nobody knows which sets a later version will find.
        if spec.waivers.emergency.is_some() || drops_own || (may_drop_policy && spec.follow_image) {
            return Ok(true);
        }
        Ok(may_drop_policy
            && self.drops_approval(&self.campaigns.draft_file(request, meta).await?.0.campaign).await?)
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
        if roll.waivers.emergency.is_some() || !may_drop_approval(&roll.rollout) {
            return Ok(roll.waivers.emergency.is_some());
        }
        self.drops_approval(&self.campaigns.draft(roll, meta).await?).await
    }

    async fn drops_approval(&self, campaign: &Campaign) -> Result<bool, Error> {
        for member in campaign.members.iter().filter(|member| member.state == MemberState::Pending) {
            let state = self.deployments.state(&member.id).await?;
            if state.is_some_and(|state| state.set.waives_approval(&campaign.job_for(member))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Starts a roll over a scope, or joins the same roll if it is under way.
    pub async fn start_campaign(&self, roll: &ScopeRoll, meta: &RequestMeta) -> Result<Admission, Error> {
        let admission = match self.campaigns.draft(roll, meta).await {
            Err(Error::Forbidden(forbidden)) => Admission::Refused(forbidden.to_string()),
            draft => self.campaigns.start(&roll.id(), &draft?, None, &Asked::by_roll(roll), None).await?,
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
            self.reject(&AnyRequest::CampaignControl(request.clone()), meta, reason).await?;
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
        Ok(self.deployments.record_refusal(&row, &json!([action, reason]).to_string()).await?)
    }
}

fn may_drop_approval(keys: &RolloutKeys) -> bool {
    !keys.require_approval && keys.given().contains_key("require_approval")
}
