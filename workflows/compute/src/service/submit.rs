//! Accepting a request for one set, refusing it, or saying what it would do.

use std::convert::Infallible;

use rollset_engine::StateUpdate;
use rollset_spec::{
    Action, AnyRequest, Apply, CampaignId, Control, Live, Model, Request, Rollout, ScaleSetId, Secret,
    one_line,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::Rollset;
use crate::deployment::enrolment::Enrolment;
use crate::deployment::scale_set::preview::preview_set;
use crate::deployment::vm_group::preview::preview_group;
use crate::deployment::{DryRun, Intent, Observations, Run, Submission, TargetRecord, Terms, queue};
use crate::ports::ErrorClass;
use crate::run::{
    ActionKind, Admission, Author, Error, Event, HistoryRow, Job, PortError, RegionalImage, RequestMeta,
    RunId, RunRequest, Sent, index, is_key_of_format_1,
};
use crate::secrets::{StoredSecret, seal_receivers, seal_rules};

impl Rollset {
    /// Stores a request, once however often it comes. When this returns, its message may be acknowledged.
    pub async fn accept(&self, request: Request, meta: &RequestMeta) -> Result<Admission, Error> {
        let (authorized, content) = (self.allowed().request(&request), content_of(&request.action));
        let mut submission = self.submission(request, meta, &content);
        let refusal = match authorized {
            Ok(()) => self.enrol(&mut submission).await?,
            Err(forbidden) => Some(forbidden.to_string()),
        };
        if let Some(reason) = refusal {
            self.deployments.reject(&submission, &reason).await?;
            return Ok(Admission::Refused(reason));
        }
        if let Intent::Configure(configure, enrolment) = &submission.request.job {
            let followed =
                configure.automation.follow_image.and(enrolment.as_ref().and_then(|it| it.image()));
            let (store, followed) = (&*self.deployments.config().store, followed.map(CampaignId::from));
            index::add(store, &submission.id, followed.as_ref(), self.deployments.now()).await?;
        }
        Ok(self.deployments.submit(&submission, Some(&content)).await?)
    }

    /// Gives a `configure` what it needs to know of the live set, or says why it is refused.
    async fn enrol(&self, submission: &mut Submission) -> Result<Option<String>, PortError> {
        let (id, Intent::Configure(configure, enrolment)) = (&submission.id, &mut submission.request.job)
        else {
            return Ok(None);
        };
        let read = |observed: &Observations| Enrolment::of(id, configure, observed);
        match self.deployments.resolve_reads(id, &TargetRecord::default(), None, self.retry(), read).await {
            Ok(Ok(found)) => *enrolment = found.map(Box::new),
            Ok(Err(refusal)) => return Ok(Some(refusal)),
            Err(error) if error.class() == ErrorClass::Permanent => {
                return Ok(Some(format!("reading the scale set failed with {error}")));
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Whether a request is an emergency, or would take a set past an approval that its policy holds.
    pub async fn waives_approval(&self, request: &Request, meta: &RequestMeta) -> Result<bool, Error> {
        let submission = self.submission(request.clone(), meta, &SecretString::default());
        let set = self.deployments.state(&submission.id).await?.unwrap_or_default().set;
        let policy = set.policy();
        let is_held = policy.has_approval();
        Ok(match submission.request.job {
            Intent::Run(job) => set.waives_approval(&job) || (is_held && *job == Job::Release),
            Intent::Control(_, _, options) => is_held && options.to.is_some(),
            Intent::Override(..) => false,
            Intent::Configure(configure, _) => {
                let mut automation = set.automation.unwrap_or_default();
                automation.configure(&configure);
                !automation.policy().keeps_approvals_of(&policy)
            }
        })
    }

    /// Records that a request was refused, in the history of its set or campaign.
    pub async fn reject(&self, request: &AnyRequest, meta: &RequestMeta, reason: &str) -> Result<(), Error> {
        let default_id = request.request_id().unwrap_or(&meta.default_id).to_owned();
        let (id, action, note) = match request {
            AnyRequest::Set(request) => {
                let submission = self.submission(request.clone(), meta, &content_of(&request.action));
                return Ok(self.deployments.reject(&submission, reason).await?);
            }
            AnyRequest::Campaign(request) => (&request.id, ActionKind::Roll, &request.note),
            AnyRequest::CampaignControl(request) => (&request.target, request.control.into(), &request.note),
        };
        self.reject_campaign(id, action, note.clone(), &RequestMeta { default_id, ..meta.clone() }, reason)
            .await
    }

    /// Records a message that could not be read. `reason` must quote none of the message's values.
    pub async fn reject_unreadable(
        &self,
        meta: &RequestMeta,
        size: usize,
        reason: &str,
    ) -> Result<(), Error> {
        let detail = one_line(&format!("{size} bytes: {reason}"));
        let row = HistoryRow::bare(None, Event::Refused, meta.sender.clone(), self.deployments.now());
        let row = HistoryRow { request_id: meta.default_id.clone(), detail: Some(detail.clone()), ..row };
        Ok(self.deployments.record_refusal(&row, &detail).await?)
    }

    /// What a request would do if it came now. It changes nothing in Azure, and is not stored.
    pub async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Error> {
        self.allowed().request(&request)?;
        let (now, content) = (self.deployments.now(), content_of(&request.action));
        let mut submission = self.submission(request, meta, &content);
        let refusal = self.enrol(&mut submission).await?;
        let (id, action) = (&submission.id, submission.action());
        let mut state = self.deployments.state(id).await?.unwrap_or_default();
        let refusal = refusal.or(submission.authorize(self.deployments.config(), &state.set).err());
        let (job, note) = match &submission.request.job {
            _ if refusal.is_some() => return Ok(DryRun::other(id, action, false, refusal)),
            Intent::Run(job) => {
                let note = state.note_on_active_run();
                let joins = matches!(
                    queue::admit(&mut state, &submission, now),
                    StateUpdate::Unchanged(Admission::Known(_))
                );
                (Job::clone(job), note.filter(|_| !joins))
            }
            intent => match (queue::admit(&mut state, &submission, now), intent) {
                (StateUpdate::Unchanged(Admission::Declined(reason) | Admission::Refused(reason)), _) => {
                    return Ok(DryRun::other(id, action, false, Some(reason)));
                }
                (_, Intent::Control(Control::Rollback, _, options)) => {
                    (Job::Rollback { of: None, options: options.clone() }, state.note_on_passed_requests())
                }
                _ => return Ok(DryRun::other(id, action, true, None)),
            },
        };

        let request = submission.request.clone().with_job(job);
        Ok(self.preview_run(id, &state.set, request, submission.model.as_ref()).await?.with_note(note))
    }

    pub(super) async fn preview_run(
        &self,
        id: &ScaleSetId,
        set: &TargetRecord,
        request: RunRequest,
        model: Option<&Model<StoredSecret>>,
    ) -> Result<DryRun, PortError> {
        let run = Run::new(request, set, self.deployments.now());
        let (goal, is_undoing) = (run.goal(set), run.restore.is_some());
        let terms =
            Terms { id, job: &run.request.job, rollout: &run.rollout, set, is_undoing, is_planned: false };
        let preview = if id.is_group() { preview_group } else { preview_set };
        let preview = |observed: &Observations| preview(terms, goal.as_ref(), observed);
        self.deployments.resolve_reads(id, set, model, self.retry(), preview).await
    }

    /// Seals a request's secrets, and separates its model from what the checkpoint will hold.
    fn submission(&self, request: Request, meta: &RequestMeta, content: &SecretString) -> Submission {
        let keyring = self.keyring();
        let Request { target: id, request_id, note, action, .. } = request;
        let is_direct = meta.sent.is_none();
        let may_join = is_direct && request_id.is_none();
        let request_id = request_id.unwrap_or_else(|| meta.default_id.clone());
        let mut model = None;
        let Ok(action) =
            action.try_map_secrets::<_, Infallible>(|_, secret| Ok(StoredSecret::new(secret, keyring)));
        let mut intent = match action {
            Action::Apply(apply) => {
                let Apply { model: wanted, rollout, adopt, timeouts, automation, mut notify, waivers } =
                    *apply;
                seal_receivers(&mut notify, keyring);
                let location = || Live::new(wanted.render()).location().to_owned();
                let image = wanted.image().filter(|image| image.family().is_some() && !id.is_group());
                let followed = image.map(|image| RegionalImage { image, location: location() });
                model = Some(wanted);
                Job::Apply { rollout, adopt, timeouts, automation, followed, notify, waivers }.into()
            }
            Action::Roll { image, rollout, automation, waivers } => {
                Job::Roll { image, rollout: *rollout, automation, only_forward: false, waivers }.into()
            }
            Action::Configure(mut configure) => {
                seal_receivers(&mut configure.notify, keyring);
                Intent::Configure(configure, None)
            }
            Action::Delete {} => Job::Delete.into(),
            Action::Release {} => Job::Release.into(),
            Action::Control { run_id, overrides, .. } if !overrides.is_empty() => {
                Intent::Override(overrides, run_id.as_deref().map(RunId::named))
            }
            Action::Control { control, run_id, rollback, .. } => {
                Intent::Control(control, run_id.as_deref().map(RunId::named), rollback)
            }
        };
        if let Some(rules) = intent.rules_mut() {
            seal_rules(rules, keyring);
        }

        let request = RunRequest {
            run_id: RunId::of(&id, &request_id),
            request_id,
            author: Author::Caller(keyring.digest(content)),
            sender: meta.sender.clone(),
            note,
            sent: meta.sent.unwrap_or(Sent { at: self.deployments.now(), sequence: None }),
            job: intent,
        };
        Submission { id, request, model, is_direct, may_join, campaign_seq: None }
    }
}

/// All that a request asks for, secrets included, as text to take a keyed digest of.
fn content_of(action: &Action<Secret>) -> SecretString {
    let Ok(exposed) = action.clone().try_map_secrets::<_, Infallible>(|_, secret| {
        Ok(match secret {
            Secret::Inline(value) => json!(value.expose_secret()),
            Secret::KeyVault(url) => json!([url]),
        })
    });
    let mut content = json!(exposed);
    // A request that format 1 stored must still match its repeat, so what has been added counts only where it is set.
    if let (Some(Value::Object(rollout)), Action::Apply(_) | Action::Roll { .. }) =
        (content.get_mut("rollout"), action)
    {
        let defaults = json!(Rollout::default());
        rollout.retain(|key, value| {
            is_key_of_format_1(key) || defaults.get(key).is_some_and(|default| default != value)
        });
    }
    content.to_string().into()
}
