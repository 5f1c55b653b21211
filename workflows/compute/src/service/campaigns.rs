//! The part of [`Rollset`] that is about many sets at once: campaigns and drift.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{EngineError, StateUpdate};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, ScaleSetId};

use super::{Error, Rollset};
use crate::campaign::start;
use crate::campaign::start::ScopeRoll;
use crate::campaign::state::CampaignStatus;
use crate::deployment::observations::Observations;
use crate::deployment::queue::{Admission, RequestMeta};
use crate::deployment::scale_set::drift::Drift;
use crate::deployment::state::DeploymentState;
use crate::drift_scan::ScanState;
use crate::run::{ActionKind, Event, HistoryRow, Sender, Source, index};
use crate::{campaign, drift_scan};

impl Rollset {
    /// Takes the hint that an image may have a new version. It only leaves a note, and so answers at once.
    pub async fn image_published(&self, image: &CampaignId) -> Result<(), Error> {
        if !index::is_followed(&*self.deployments.store(), image).await? {
            tracing::debug!(%image, "no set follows this image");
            return Ok(());
        }
        let sender = Sender { source: Source::EventGrid, actor: None, actor_verified: false };
        Ok(start::request_gallery_check(&self.campaigns, image, sender).await?)
    }

    /// Starts a round of drift checks, which also looks for versions whose event never came.
    pub async fn start_drift_scan(&self) -> Result<(), Error> {
        self.amend_round(ScanState::start).await
    }

    /// Has those rounds start by themselves this often, or with `None` only when they are told to.
    pub async fn schedule_drift_scans(&self, every: Option<Duration>) -> Result<(), Error> {
        self.amend_round(|round, now| round.schedule(every, now)).await
    }

    async fn amend_round(&self, changes: impl Fn(&mut ScanState, Timestamp) -> bool) -> Result<(), Error> {
        let amend = |round: &mut ScanState, _, now| {
            if changes(round, now) { StateUpdate::Commit(Vec::new(), ()) } else { StateUpdate::Unchanged(()) }
        };
        Ok(self.patrol.update(&drift_scan::target(), None, amend).await?)
    }

    /// Checks a set now, and neither stores nor repairs anything. `None` if rollset has no orders for it.
    pub async fn drift(&self, id: &ScaleSetId) -> Result<Option<Drift>, Error> {
        self.allowed().set(id)?;
        let Some(state) = self.deployments.state(id).await? else { return Ok(None) };
        let now = self.deployments.clock.now();
        Ok(
            match self
                .resolve_reads(id, &state.set, None, |observed: &Observations| state.inspect(observed, now))
                .await
            {
                Ok(found) => found.map(|(drift, _)| drift),
                Err(error) => Some(Drift { error: Some(error.to_string()), ..Drift::none(id, now) }),
            },
        )
    }

    /// The sets that the scheduled check looks at.
    pub async fn watched(&self) -> Result<Vec<ScaleSetId>, Error> {
        Ok(self
            .set_states()
            .await?
            .into_iter()
            .flatten()
            .filter(DeploymentState::is_watched)
            .filter_map(|state| state.id)
            .filter(|id| self.allowed().set(id).is_ok())
            .collect())
    }

    /// The sets that a roll over a scope would take in, and in which waves.
    pub async fn preview_campaign(
        &self,
        roll: &ScopeRoll,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Error> {
        Ok(start::draft(self.campaigns.workflow(), roll, meta, self.deployments.clock.now()).await?.status())
    }

    /// Starts a roll over a scope, or joins the same one if it is under way.
    pub async fn start_campaign(&self, roll: &ScopeRoll, meta: &RequestMeta) -> Result<Admission, Error> {
        let admission =
            match start::draft(self.campaigns.workflow(), roll, meta, self.deployments.clock.now()).await {
                Err(Error::Forbidden(forbidden)) => Admission::Refused(forbidden.to_string()),
                draft => start::launch(&self.campaigns, draft?).await?,
            };
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.turn_campaign_away(&roll.id(), ActionKind::Roll, roll.note.clone(), meta, reason).await?;
        }
        Ok(admission)
    }

    /// Steers a whole campaign. With `dry_run`, only says whether the control applies.
    pub async fn control_campaign(
        &self,
        request: &CampaignControl,
        meta: &RequestMeta,
        dry_run: bool,
    ) -> Result<Admission, Error> {
        let admission = match self.allowed().action(request.control.name()) {
            Ok(()) => start::steer(&self.campaigns, request, meta, dry_run).await?,
            Err(forbidden) => Admission::Refused(forbidden.to_string()),
        };
        if let (Admission::Refused(reason) | Admission::Declined(reason), false) = (&admission, dry_run) {
            self.reject(&AnyRequest::Campaign(request.clone()), meta, reason).await?;
        }
        Ok(admission)
    }

    pub(crate) async fn turn_campaign_away(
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
            ..HistoryRow::bare(
                Some(id.into()),
                Event::Refused,
                meta.sender.clone(),
                self.deployments.clock.now(),
            )
        };
        self.deployments.file_refusal(&row, reason).await
    }

    /// The campaign that is under way for an image or scope, or else its last.
    pub async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Error> {
        Ok(self.campaigns.state(&campaign::target_of(id)).await?.and_then(|fleet| fleet.status()))
    }

    /// The same for every image and scope, or the reason that one cannot be read.
    pub async fn campaigns(&self) -> Result<Vec<Result<CampaignStatus, EngineError>>, Error> {
        let fleets = self.campaigns.states(campaign::PREFIX).await?;
        Ok(fleets.into_iter().filter_map(|fleet| fleet.map(|fleet| fleet.status()).transpose()).collect())
    }
}
