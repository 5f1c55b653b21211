//! The ways into a campaign's checkpoint from outside: a hint, a person's roll, and a control.

use rollset_engine::{Engine, EngineError, StateUpdate};
use rollset_spec::{Automation, CampaignControl, CampaignId, Image, Rollout, ScaleSetId, Scope};

use super::state::{Campaign, CampaignState, CampaignStatus};
use super::{CampaignWorkflow, MAX_SETS, select, target_of};
use crate::deployment::queue::{Admission, RequestMeta};
use crate::run::{
    AllowList, Event, Forbidden, HistoryRow, HistoryWriter, Job, RunId, RunRequest, Sender, items,
};
use crate::service::Error;

/// A roll that a person starts over many sets.
#[derive(Clone, Debug)]
pub struct ScopeRoll {
    /// Where the sets are.
    pub scope: Scope,
    /// The tags that each must have.
    pub tags: Vec<(String, String)>,
    /// The image; with none, each set's stale instances are rolled.
    pub image: Option<Image>,
    /// The rules for each set.
    pub rollout: Rollout,
    /// Free text for the history.
    pub note: Option<String>,
}

impl ScopeRoll {
    /// What the campaign goes by.
    pub fn id(&self) -> CampaignId {
        self.image.as_ref().map_or_else(|| (&self.scope).into(), CampaignId::from)
    }

    /// Holds it to the allow-lists, which must admit the whole of its scope.
    pub fn authorize(&self, allowed: &AllowList) -> Result<(), Forbidden> {
        allowed.scope(&self.scope)?;
        allowed.action("roll")?;
        allowed.rollout(&self.rollout)
    }
}

/// A campaign that has been worked out and not stored.
pub(crate) struct Draft {
    id: CampaignId,
    campaign: Campaign,
}

impl Draft {
    pub fn status(&self) -> CampaignStatus {
        self.campaign.status(&self.id)
    }
}

/// Has the gallery read as soon as no campaign is under way. However often it is asked, it looks once.
pub(crate) async fn request_gallery_check(
    engine: &Engine<CampaignWorkflow>,
    id: &CampaignId,
    sender: Sender,
) -> Result<(), EngineError> {
    let ask = |state: &mut CampaignState, _, _| {
        // Committed even if a look is owed already: one that is in progress may have read too early.
        (state.id, state.gallery_check) = (state.id.take().or(Some(id.clone())), Some(sender.clone()));
        StateUpdate::Commit(Vec::new(), ())
    };
    engine.update(&target_of(id), None, ask).await
}

/// Finds the sets in the scope. Their order and waves are settled here, once.
pub(crate) async fn draft(
    campaigns: &CampaignWorkflow,
    roll: &ScopeRoll,
    meta: &RequestMeta,
    now: jiff::Timestamp,
) -> Result<Draft, Error> {
    roll.authorize(campaigns.deployments.allowed())?;
    let mut members = Vec::new();
    for live in campaigns.deployments.azure().scale_sets(&roll.scope).await? {
        let Some(id) = live.body()["id"].as_str().and_then(|id| id.parse::<ScaleSetId>().ok()) else {
            continue;
        };
        let state = campaigns.deployments.state(&id).await?;
        members.extend(select::enroll(&live, id, state.as_ref(), &roll.tags, roll.image.as_ref()));
    }
    let id = roll.id();
    let job =
        Job::Roll { image: roll.image.clone(), rollout: roll.rollout.clone(), watch: Automation::default() };
    let request = RunRequest::own(
        RunId::within(&id.key(), &meta.default_id),
        meta.default_id.clone(),
        meta.sender.clone(),
        job,
        now,
    );
    let campaign =
        Campaign::new(RunRequest { note: roll.note.clone(), ..request }, roll.image.clone(), members, now);
    Ok(Draft { id, campaign })
}

pub(crate) async fn launch(
    engine: &Engine<CampaignWorkflow>,
    Draft { id, campaign }: Draft,
) -> Result<Admission, EngineError> {
    let run = &campaign.request.run_id;
    let receipt = items::receipt_id(run);
    let is_same = |other: &Campaign| {
        let sets =
            |campaign: &Campaign| campaign.members.iter().map(|member| member.id.clone()).collect::<Vec<_>>();
        other.request.job == campaign.request.job && sets(other) == sets(&campaign)
    };
    let launch = |state: &mut CampaignState, earlier: Option<_>, now| match state
        .campaign
        .as_ref()
        .filter(|other| other.is_active())
    {
        _ if earlier.is_some() => StateUpdate::Unchanged(Admission::Known(run.clone())),
        _ if campaign.members.len() > MAX_SETS => StateUpdate::Unchanged(Admission::Refused(format!(
            "a campaign takes at most {MAX_SETS} sets; narrow it by group or tag"
        ))),
        Some(other) if is_same(other) => {
            StateUpdate::Unchanged(Admission::Known(other.request.run_id.clone()))
        }
        Some(other) => StateUpdate::Unchanged(Admission::Declined(format!(
            "campaign {} is under way for {id}; let it end, or cancel it",
            other.request.run_id
        ))),
        None => {
            let mut items = vec![items::item(receipt.clone(), run)];
            state.id.get_or_insert_with(|| id.clone());
            state.begin(campaign.clone(), &mut items, now);
            StateUpdate::Commit(items, Admission::Accepted(run.clone()))
        }
    };
    engine.update(&target_of(&id), Some(&receipt), launch).await
}

/// With `dry_run`, says what would become of the control and stores nothing.
pub(crate) async fn steer(
    engine: &Engine<CampaignWorkflow>,
    request: &CampaignControl,
    meta: &RequestMeta,
    dry_run: bool,
) -> Result<Admission, EngineError> {
    let CampaignControl { target: id, control, run_id, request_id, note } = request;
    let request_id = request_id.as_ref().unwrap_or(&meta.default_id);
    let receipt = items::receipt_id(&RunId::within(&id.key(), request_id));
    let named = run_id.as_deref().map(RunId::named);
    let steer = |state: &mut CampaignState, earlier: Option<_>, now| {
        let Some(campaign) = &mut state.campaign else {
            return StateUpdate::Unchanged(Admission::Declined("it has had no campaign".to_owned()));
        };
        let run = campaign.request.run_id.clone();
        if earlier.is_some() {
            return StateUpdate::Unchanged(Admission::Known(run));
        } else if let Err(reason) = campaign.steer(*control, named.as_ref(), meta.sent) {
            return StateUpdate::Unchanged(Admission::Declined(reason));
        } else if dry_run {
            return StateUpdate::Unchanged(Admission::Accepted(run));
        }
        let request = RunRequest {
            request_id: request_id.clone(),
            sender: meta.sender.clone(),
            note: note.clone(),
            ..campaign.request.clone()
        };
        let row = HistoryRow {
            action: Some((*control).into()),
            ..HistoryRow::new(id, &request, Event::Accepted, campaign.record.state, now)
        };
        let mut items = vec![items::item(receipt.clone(), &run)];
        HistoryWriter { rows: &mut state.history_rows, items: &mut items }.tell(&row);
        StateUpdate::Commit(items, Admission::Accepted(run))
    };
    engine.update(&target_of(id), Some(&receipt), steer).await
}
