//! Accepting a request for one set, refusing it, or saying what it would do.

use std::convert::Infallible;

use rollset_engine::StateUpdate;
use rollset_spec::{Action, AnyRequest, Apply, CampaignControl, Control, Live, Request, Secret};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::Rollset;
use crate::deployment::scale_set::preview::preview_set;
use crate::deployment::vm_group::preview::preview_group;
use crate::deployment::vm_group::rules::Rules;
use crate::deployment::{DryRun, Intent, Observations, Run, Submission, queue};
use crate::run::{
    Admission, Author, Error, Event, HistoryRow, Job, RegionalImage, RequestMeta, RunId, RunRequest, Sent,
};
use crate::secrets::{KeyError, Scrubber, StoredSecret};

impl Rollset {
    /// Stores a request, once however often it comes. When this returns, its message may be acknowledged.
    pub async fn accept(&self, request: Request, meta: &RequestMeta) -> Result<Admission, Error> {
        let (authorized, content) = (self.allowed().request(&request), content_of(&request.action));
        let submission = self.submission(request, meta, &content)?;
        if let Err(forbidden) = authorized {
            self.deployments.reject(&submission, &forbidden.to_string()).await?;
            return Ok(Admission::Refused(forbidden.to_string()));
        }
        Ok(self.deployments.submit(&submission, Some(&content)).await?)
    }

    /// Records that a request was refused, in the history of its set or campaign.
    pub async fn reject(&self, request: &AnyRequest, meta: &RequestMeta, reason: &str) -> Result<(), Error> {
        match request {
            AnyRequest::Set(request) => {
                let submission = self.submission(request.clone(), meta, &content_of(&request.action))?;
                Ok(self.deployments.reject(&submission, reason).await?)
            }
            AnyRequest::Campaign(CampaignControl { target, control, request_id, note, .. }) => {
                let default_id = request_id.as_ref().unwrap_or(&meta.default_id).clone();
                let meta = RequestMeta { default_id, ..meta.clone() };
                self.reject_campaign(target, (*control).into(), note.clone(), &meta, reason).await
            }
        }
    }

    /// Records a message that could not be read. `reason` must quote none of the message's values.
    pub async fn reject_unreadable(
        &self,
        meta: &RequestMeta,
        size: usize,
        reason: &str,
    ) -> Result<(), Error> {
        let mut detail = format!("{size} bytes: {reason}");
        Scrubber::default().clean(&mut detail);
        let row = HistoryRow::bare(None, Event::Refused, meta.sender.clone(), self.deployments.now());
        let row = HistoryRow { request_id: meta.default_id.clone(), detail: Some(detail.clone()), ..row };
        Ok(self.deployments.record_refusal(&row, &detail).await?)
    }

    /// What a request would do if it came now. It changes nothing in Azure, and is not stored.
    pub async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Error> {
        self.allowed().request(&request)?;
        let (now, content) = (self.deployments.now(), content_of(&request.action));
        let submission = self.submission(request, meta, &content)?;
        let (id, action) = (&submission.id, submission.action());
        let mut state = self.deployments.state(id).await?.unwrap_or_default();
        let job = match &submission.request.job {
            Intent::Run(job) => Job::clone(job),
            Intent::Control(control, _) => match queue::admit(&mut state, &submission, now) {
                StateUpdate::Unchanged(Admission::Declined(reason)) => {
                    return Ok(DryRun::other(id, action, false, Some(reason)));
                }
                _ if *control == Control::Rollback => Job::Rollback,
                _ => return Ok(DryRun::other(id, action, true, None)),
            },
        };

        let set = &state.set;
        let run = Run::new(submission.request.clone().with_job(job), set, now);
        let (goal, rollout) = (run.goal(set), &run.rollout);
        let preview = |observed: &Observations| {
            if id.is_group() {
                let rules =
                    Rules { id, job: &run.request.job, rollout, set, is_undoing: run.restore.is_some() };
                preview_group(rules, goal.as_ref(), observed)
            } else {
                preview_set(id, action, goal.as_ref(), rollout, set, observed, now)
            }
        };
        Ok(self.deployments.resolve_reads(id, set, submission.model.as_ref(), preview).await?)
    }

    /// Seals a request's secrets, and separates its model from what the checkpoint will hold.
    fn submission(
        &self,
        request: Request,
        meta: &RequestMeta,
        content: &SecretString,
    ) -> Result<Submission, KeyError> {
        let keyring = &self.deployments.config().keyring;
        let Request { target: id, request_id, note, action, .. } = request;
        let is_direct = meta.sent.is_none();
        let may_join = is_direct && request_id.is_none();
        let request_id = request_id.unwrap_or_else(|| meta.default_id.clone());
        let mut model = None;
        let intent = match action.try_map_secrets(|_, secret| StoredSecret::new(secret, keyring))? {
            Action::Apply(apply) => {
                let Apply { model: wanted, rollout, adopt, timeouts, automation } = *apply;
                let location = || Live::new(wanted.render()).location().to_owned();
                let image = automation.follow_image.and(wanted.image());
                let followed = image.map(|image| RegionalImage { image, location: location() });
                model = Some(wanted);
                Job::Apply { rollout, adopt, timeouts, automation, followed }.into()
            }
            Action::Roll { image, rollout, automation } => {
                Job::Roll { image, rollout: *rollout, automation }.into()
            }
            Action::Delete {} => Job::Delete.into(),
            Action::Release {} => Job::Release.into(),
            Action::Control { control, run_id } => {
                Intent::Control(control, run_id.as_deref().map(RunId::named))
            }
        };
        let request = RunRequest {
            run_id: RunId::of(&id, &request_id),
            request_id,
            author: Author::Caller(keyring.digest(content)),
            sender: meta.sender.clone(),
            note,
            sent: meta.sent.unwrap_or(Sent { at: self.deployments.now(), sequence: None }),
            job: intent,
        };
        Ok(Submission { id, request, model, is_direct, may_join })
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
    json!(exposed).to_string().into()
}
