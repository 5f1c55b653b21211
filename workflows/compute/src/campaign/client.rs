//! The way in to campaigns from outside their runs: an image event, a person's roll or file, and a control.

use rollset_engine::{Engine, EngineError, StateUpdate};
use rollset_spec::{
    CampaignControl, CampaignId, CampaignRequest, CampaignSpec, Control, Image, RolloutKeys, Scope, Waivers,
};

use super::batches::Loaded;
use super::file::{Draft, Standing};
use super::gates::NamedWave;
use super::receipt::Asked;
use super::select::select_set;
use super::state::{Campaign, CampaignState, MemberState};
use super::status::CampaignStatus;
use super::{CampaignWorkflow, MAX_SETS, too_many_sets};
use crate::run::{
    Admission, AllowList, ControlEffect, Error, Event, Forbidden, HistoryRow, Job, RequestMeta, RunId,
    RunRequest, Sender, Sent, Source, items, target_of_campaign,
};
use crate::secrets::{Keyring, seal_campaign, seal_rules};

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

/// What one try at storing a control finds.
enum Controlled {
    New(Admission),
    Repeat(serde_json::Value),
    NeedsBatches(Vec<u64>),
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
        let config = deployments.config();
        roll.authorize(&config.allowed)?;
        let mut members = Vec::new();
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
        let job = Job::roll(image.clone(), rollout, waivers);
        let request =
            RunRequest::internal(&roll.id().key(), meta.default_id.clone(), meta.sender.clone(), job, now);
        let mut campaign = Campaign::new(RunRequest { note, ..request }, image, members, now);
        if campaign.is_careful() {
            let waves = campaign.name_waves();
            campaign.waves = campaign.make_careful(waves).into_iter().map(NamedWave::new).collect();
        }
        Ok(campaign)
    }

    /// The same for a file. It also returns the file's content as it may be stored.
    pub async fn draft_file(
        &self,
        CampaignRequest { id, request_id, note, spec }: &CampaignRequest,
        meta: &RequestMeta,
    ) -> Result<(Draft, CampaignSpec), Error> {
        let workflow = self.engine.workflow();
        let (config, mut spec) = (workflow.deployments.config(), spec.clone());
        config.allowed.campaign(&spec)?;
        seal_campaign(&mut spec, &config.keyring);
        let request_id = request_id.as_ref().unwrap_or(&meta.default_id).clone();
        let mut request =
            RunRequest::internal(&id.key(), request_id, meta.sender.clone(), (), workflow.deployments.now());
        (request.note, request.sent) = (note.clone(), meta.sent.unwrap_or(request.sent));
        let state = self.state(id).await?;
        let mut draft =
            Box::pin(workflow.draft_file(id, &spec, request, &state.listed_versions(), config.retry()))
                .await?;
        if let Some(other) = state.campaign.filter(Campaign::is_active) {
            // The same file joins its campaign, whatever has become of the sets since that began.
            if other.is_same_as(&draft.campaign) {
                (draft.refusals, draft.obstacle) = (Vec::new(), None);
            } else {
                draft.obstacle = Some(under_way(id, &other));
            }
        }
        Ok((draft, spec))
    }

    pub async fn state(&self, id: &CampaignId) -> Result<CampaignState, EngineError> {
        Ok(self.engine.state(&target_of_campaign(id)).await?.unwrap_or_default())
    }

    fn keyring(&self) -> &Keyring {
        &self.engine.workflow().deployments.config().keyring
    }

    /// What becomes of a request, if one with its id has been stored.
    pub async fn repeat(
        &self,
        id: &CampaignId,
        request_id: &str,
        asked: &Asked,
    ) -> Result<Option<Admission>, EngineError> {
        let receipt = items::request_id(&RunId::within(&id.key(), request_id));
        let earlier = self.engine.item(&target_of_campaign(id), &receipt).await?;
        earlier.map(|body| asked.again(id, body, self.keyring())).transpose()
    }

    /// The status of the current campaign, with each set as it is now.
    pub async fn status(&self, state: CampaignState) -> Result<Option<CampaignStatus>, EngineError> {
        let (Some(id), Some(mut campaign)) = (state.id, state.campaign) else { return Ok(None) };
        self.engine.workflow().make_whole(&id, &mut campaign).await?;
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
        Ok(Some(CampaignStatus { follow_image: state.standing.is_some(), ..campaign.status(&id) }))
    }

    /// The status as a rollback would find it, with the sets that it takes over from earlier campaigns.
    pub async fn status_for_rollback(
        &self,
        id: &CampaignId,
        run: Option<&RunId>,
    ) -> Result<Option<CampaignStatus>, EngineError> {
        let mut state = self.state(id).await?;
        let loaded = self.engine.workflow().load_batches(id, state.batches_to_recall()).await?;
        if state.recall(run, &loaded).is_err() {
            return Ok(None);
        }
        self.status(state).await
    }

    /// Stores a drafted campaign, or joins the same one if it is under way. `spec` is its file, if it has one.
    pub async fn start(
        &self,
        id: &CampaignId,
        campaign: &Campaign,
        spec: Option<&CampaignSpec>,
        asked: &Asked,
        sent: Option<Sent>,
    ) -> Result<Admission, EngineError> {
        let (run, receipt) = (&campaign.request.run_id, items::request_id(&campaign.request.run_id));
        let is_overtaken = |last: &Campaign| sent.is_some_and(|sent| sent.precedes(&last.request.sent));
        let start = |state: &mut CampaignState, earlier: Option<_>, now| {
            if let Some(body) = earlier {
                return StateUpdate::Unchanged(asked.again(id, body, self.keyring()));
            }
            StateUpdate::Unchanged(Ok(match &state.campaign {
                _ if campaign.members.len() > MAX_SETS => Admission::Refused(too_many_sets()),
                Some(other) if other.is_active() && other.is_same_as(campaign) => {
                    // With a receipt, a copy of the message that comes after the end starts nothing.
                    let joined = other.request.run_id.clone();
                    let mut items = vec![asked.receipt(&receipt, &joined, self.keyring())];
                    let row = HistoryRow {
                        request_id: campaign.request.request_id.clone(),
                        sender: campaign.request.sender.clone(),
                        note: campaign.request.note.clone(),
                        ..other.row(id, Event::Accepted, Some("joins the campaign under way".to_owned()), now)
                    };
                    state.append(&row, false, &mut items);
                    return StateUpdate::Commit(items, Ok(Admission::Known(joined)));
                }
                Some(other) if other.is_active() => Admission::Declined(under_way(id, other)),
                Some(last) if is_overtaken(last) => {
                    Admission::Declined(format!("campaign {} was requested later", last.request.run_id))
                }
                _ => {
                    let mut items = vec![asked.receipt(&receipt, run, self.keyring())];
                    state.id.get_or_insert_with(|| id.clone());
                    let highest = state.standing.take().map(|it| it.highest).unwrap_or_default();
                    state.standing =
                        spec.filter(|it| it.follow_image).map(|it| Standing { spec: it.clone(), highest });
                    state.begin(campaign.clone(), &mut items, now);
                    return StateUpdate::Commit(items, Ok(Admission::Accepted(run.clone())));
                }
            }))
        };
        self.engine.update(&target_of_campaign(id), Some(&receipt), start).await?
    }

    /// With `dry_run`, says what would become of the control and stores nothing.
    pub async fn control(
        &self,
        request: &CampaignControl,
        meta: &RequestMeta,
        dry_run: bool,
    ) -> Result<Admission, EngineError> {
        let id = &request.target;
        let request_id = request.request_id.as_ref().unwrap_or(&meta.default_id);
        let receipt = items::request_id(&RunId::within(&id.key(), request_id));
        let (asked, is_rollback) = (Asked::by_control(request), request.control == Control::Rollback);
        let mut loaded = Loaded::new();
        loop {
            let apply = |state: &mut CampaignState, earlier: Option<_>, now| {
                if let Some(body) = earlier {
                    return StateUpdate::Unchanged(Controlled::Repeat(body));
                }
                let mut missing = if is_rollback { state.batches_to_recall() } else { Vec::new() };
                missing.retain(|number| !loaded.contains_key(number));
                if !missing.is_empty() {
                    return StateUpdate::Unchanged(Controlled::NeedsBatches(missing));
                }
                let named = request.run_id.as_deref().map(RunId::named);
                let recalled = if is_rollback { state.recall(named.as_ref(), &loaded) } else { Ok(()) };
                let declined = |reason| StateUpdate::Unchanged(Controlled::New(Admission::Declined(reason)));
                let Some(campaign) = &mut state.campaign else {
                    return declined("it has had no campaign".to_owned());
                };
                let (run, before) =
                    (campaign.request.run_id.clone(), (campaign.record.state(), campaign.direction));
                let effect = match recalled.and_then(|()| campaign.control(request, meta.sent, now)) {
                    Err(reason) => return declined(reason),
                    Ok(_) if dry_run => {
                        return StateUpdate::Unchanged(Controlled::New(Admission::Accepted(run)));
                    }
                    Ok(effect) => effect,
                };
                let is_change = effect == ControlEffect::Changes
                    && before != (campaign.record.state(), campaign.direction);
                let overridden = (!request.overrides.is_empty())
                    .then(|| format!("overrides {}", request.overrides.join(", ")));
                let row = HistoryRow {
                    request_id: request_id.clone(),
                    sender: meta.sender.clone(),
                    action: Some(request.control.into()),
                    note: request.note.clone(),
                    ..campaign.row(id, Event::Accepted, overridden, now)
                };
                let mut items = vec![asked.receipt(&receipt, &run, self.keyring())];
                state.append(&row, is_change, &mut items);
                StateUpdate::Commit(items, Controlled::New(Admission::Accepted(run)))
            };
            match self.engine.update(&target_of_campaign(id), Some(&receipt), apply).await? {
                Controlled::New(admission) => return Ok(admission),
                Controlled::Repeat(receipt) => return asked.again(id, receipt, self.keyring()),
                Controlled::NeedsBatches(missing) => {
                    loaded.extend(self.engine.workflow().load_batches(id, missing).await?);
                }
            }
        }
    }
}

impl Campaign {
    fn is_same_as(&self, other: &Self) -> bool {
        self.request.job == other.request.job && self.fingerprint() == other.fingerprint()
    }
}

fn under_way(id: &CampaignId, other: &Campaign) -> String {
    format!("campaign {} is under way for {id}; let it end, or cancel it", other.request.run_id)
}
