//! The way in to campaigns from outside their runs: an image event, a person's roll, and a control.

use rollset_engine::{Engine, EngineError, StateUpdate};
use rollset_spec::{Automation, CampaignControl, CampaignId, Control, Image, RolloutKeys, Scope, Waivers};

use super::select::select_set;
use super::state::{Campaign, CampaignState, MemberState};
use super::status::CampaignStatus;
use super::{CampaignWorkflow, MAX_SETS};
use crate::run::{
    Admission, AllowList, Error, Event, Forbidden, HistoryRow, HistoryWriter, Job, RequestMeta, RunId,
    RunRequest, Sender, Source, items, target_of_campaign,
};
use crate::secrets::seal_rules;

/// A roll that a person starts over many sets.
#[derive(Clone, Debug)]
pub struct ScopeRoll {
    /// The subscription or resource group that holds the sets.
    pub scope: Scope,
    /// The tags that each set must have.
    pub tags: Vec<(String, String)>,
    /// The image to roll. With none, each set's stale instances are rolled.
    pub image: Option<Image>,
    /// Whether sets that run another image definition are moved to this one.
    pub changes_image: bool,
    /// The keys that override each set's policy.
    pub rollout: RolloutKeys,
    /// The safeguards that the roll sets aside.
    pub waivers: Waivers,
    /// Free text for the history.
    pub note: Option<String>,
}

impl ScopeRoll {
    /// The campaign's id: its image, or else its scope.
    pub fn id(&self) -> CampaignId {
        self.image.as_ref().map_or_else(|| (&self.scope).into(), CampaignId::from)
    }

    /// Checks the allow-lists, which must admit the whole scope.
    pub fn authorize(&self, allowed: &AllowList) -> Result<(), Forbidden> {
        allowed.scope(&self.scope)?;
        allowed.action("roll")?;
        allowed.rollout(&self.scope, &self.rollout)
    }
}

pub(crate) struct Campaigns {
    pub engine: Engine<CampaignWorkflow>,
}

impl Campaigns {
    /// Has the gallery checked as soon as no campaign is under way. However often it is asked for, that is one check.
    pub async fn request_gallery_check(&self, id: &CampaignId, source: Source) -> Result<(), EngineError> {
        let request = |state: &mut CampaignState, _, _| {
            state.id.get_or_insert_with(|| id.clone());
            state.gallery_check = Some(Sender::anonymous(source));
            // This commits even if a check is already due, since a check in progress may have read too early.
            StateUpdate::Commit(Vec::new(), ())
        };
        self.engine.update(&target_of_campaign(id), None, request).await
    }

    /// Finds the sets in the scope, and settles their waves. Nothing is stored.
    pub async fn draft(&self, roll: &ScopeRoll, meta: &RequestMeta) -> Result<Campaign, Error> {
        let deployments = &self.engine.workflow().deployments;
        let now = deployments.now();
        roll.authorize(&deployments.config().allowed)?;
        let mut members = Vec::new();
        let config = deployments.config();
        for live in config.retry().read(|| config.azure.scale_sets(&roll.scope)).await? {
            let Some(id) = live.body()["id"].as_str().and_then(|id| id.parse().ok()) else { continue };
            members.extend(match deployments.state(&id).await {
                Err(error) if error.is_unreadable() => select_set(&live, id, None, roll).map(|mut member| {
                    member.set_state(MemberState::Skipped, error.to_string());
                    member
                }),
                state => select_set(&live, id, state?.as_ref(), roll),
            });
        }
        let ScopeRoll { image, mut rollout, waivers, note, .. } = roll.clone();
        seal_rules(rollout.values_mut(), &config.keyring);
        let job = Job::Roll { image: image.clone(), rollout, automation: Automation::default(), waivers };
        let request =
            RunRequest::internal(&roll.id().key(), meta.default_id.clone(), meta.sender.clone(), job, now);
        Ok(Campaign::new(RunRequest { note, ..request }, image, members, now))
    }

    /// The status of the current campaign, with each set as it is now.
    pub async fn status(&self, state: CampaignState) -> Result<Option<CampaignStatus>, EngineError> {
        let (Some(id), Some(mut campaign)) = (state.id, state.campaign) else { return Ok(None) };
        for place in 0..campaign.members.len() {
            let member = &campaign.members[place];
            if !campaign.may_be_out_of_date(member) {
                continue;
            }
            match self.engine.workflow().deployments.state(&member.id).await {
                Ok(Some(set)) => campaign.members[place].refresh(&campaign.request.run_id, &set),
                Err(error) if !error.is_unreadable() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        Ok(Some(campaign.status(&id)))
    }

    /// Stores a drafted campaign, or joins the same one if it is under way.
    pub async fn start(&self, id: &CampaignId, campaign: &Campaign) -> Result<Admission, EngineError> {
        let (run, receipt) = (&campaign.request.run_id, items::request_id(&campaign.request.run_id));
        let is_same = |other: &Campaign| {
            other.request.job == campaign.request.job
                && other.members.iter().map(|it| &it.id).eq(campaign.members.iter().map(|it| &it.id))
        };
        let start = |state: &mut CampaignState, earlier: Option<_>, now| {
            StateUpdate::Unchanged(match state.campaign.as_ref().filter(|other| other.is_active()) {
                _ if earlier.is_some() => Admission::Known(run.clone()),
                _ if campaign.members.len() > MAX_SETS => Admission::Refused(format!(
                    "a campaign takes at most {MAX_SETS} sets; narrow it by group or tag"
                )),
                Some(other) if is_same(other) => Admission::Known(other.request.run_id.clone()),
                Some(Campaign { request, .. }) => Admission::Declined(format!(
                    "campaign {} is under way for {id}; let it end, or cancel it",
                    request.run_id
                )),
                None => {
                    let mut items = vec![items::item(receipt.clone(), run)];
                    state.id.get_or_insert_with(|| id.clone());
                    state.begin(campaign.clone(), &mut items, now);
                    return StateUpdate::Commit(items, Admission::Accepted(run.clone()));
                }
            })
        };
        self.engine.update(&target_of_campaign(id), Some(&receipt), start).await
    }

    /// With `dry_run`, says what would become of the control and stores nothing.
    pub async fn control(
        &self,
        request: &CampaignControl,
        meta: &RequestMeta,
        dry_run: bool,
    ) -> Result<Admission, EngineError> {
        let CampaignControl { target: id, control, run_id, request_id, note } = request;
        let request_id = request_id.as_ref().unwrap_or(&meta.default_id);
        let receipt = items::request_id(&RunId::within(&id.key(), request_id));
        let named = run_id.as_deref().map(RunId::named);
        let apply = |state: &mut CampaignState, earlier: Option<_>, now| {
            if *control == Control::Rollback
                && earlier.is_none()
                && let Err(reason) = state.recall(named.as_ref())
            {
                return StateUpdate::Unchanged(Admission::Declined(reason));
            }
            let Some(campaign) = &mut state.campaign else {
                return StateUpdate::Unchanged(Admission::Declined("it has had no campaign".to_owned()));
            };
            let run = campaign.request.run_id.clone();
            if earlier.is_some() {
                return StateUpdate::Unchanged(Admission::Known(run));
            } else if let Err(reason) = campaign.control(*control, named.as_ref(), meta.sent, now) {
                return StateUpdate::Unchanged(Admission::Declined(reason));
            } else if dry_run {
                return StateUpdate::Unchanged(Admission::Accepted(run));
            }
            let row = HistoryRow {
                request_id: request_id.clone(),
                sender: meta.sender.clone(),
                action: Some((*control).into()),
                note: note.clone(),
                ..campaign.row(id, Event::Accepted, None, now)
            };
            let mut items = vec![items::item(receipt.clone(), &run)];
            HistoryWriter { rows: &mut state.history_rows, items: &mut items }.append(&row);
            StateUpdate::Commit(items, Admission::Accepted(run))
        };
        self.engine.update(&target_of_campaign(id), Some(&receipt), apply).await
    }
}
