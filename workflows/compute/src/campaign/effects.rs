//! A campaign's reads of replication, and its requests to its sets.

use rollset_engine::EngineError;
use rollset_spec::{Control, Live, RollbackOptions, RollbackTo, ScaleSetId};

use super::CampaignWorkflow;
use super::observations::MemberSync;
use super::state::{Errand, MemberState, member_request_id};
use super::waves::MemberReport;
use crate::deployment::submission::{Intent, Submission};
use crate::deployment::{KnownModel, Observations};
use crate::ports::{ArmError, ErrorClass, Replication};
use crate::run::{Admission, Config, Job, ReadRetry, RegionalImage, RunId};

impl CampaignWorkflow {
    pub(super) async fn replication(
        &self,
        id: &ScaleSetId,
        asked: &RegionalImage,
    ) -> Result<Replication, ArmError> {
        let Config { azure, allowed, .. } = self.deployments.config();
        if let Err(forbidden) = allowed.set(id) {
            return Ok(Replication::Failed(forbidden.to_string()));
        }
        match azure.replication(id, &asked.image, &asked.location).await {
            Err(error) if error.class == ErrorClass::Permanent => {
                Ok(Replication::Failed(format!("the version cannot be read: {error}")))
            }
            other => other,
        }
    }

    /// Each request here has an id of its own, and so counts once however often it is sent.
    pub(super) async fn sync_member(&self, sync: &MemberSync) -> Result<MemberReport, EngineError> {
        let MemberSync { campaign, image, member, last_control, .. } = sync;
        // Even a run that is about to be cancelled is stored first, or a slower worker could start it later.
        let run = member.run_id(&campaign.run_id, member.runs);
        if self.deployments.status_of(&member.id, &run).await?.is_none() {
            let mut job = campaign.job.clone();
            if member.errand == Some(Errand::Verify) {
                let watched = self.deployments.state(&member.id).await?.and_then(|state| state.set.watched);
                job = Job::Verify {
                    of: watched.map_or(run.clone(), |watched| watched.run),
                    image: image.clone(),
                };
            }
            let request_id = member_request_id(&campaign.run_id, member.runs);
            match self.submit(sync, request_id, job.into()).await? {
                Admission::Refused(reason)
                    if member.state == MemberState::RollingBack && member.runs == 1 =>
                {
                    return Ok(MemberReport::Unaffected(reason));
                }
                Admission::Refused(reason) => return Ok(MemberReport::Declined(reason)),
                _ => {}
            }
        }
        match *last_control {
            Some((seq, _)) if member.state == MemberState::RollingBack => {
                return self.roll_back(sync, seq, run).await;
            }
            _ if member.errand == Some(Errand::Stop) => {
                drop(self.send(sync, 0, Control::Cancel, run.clone()).await?);
            }
            Some((seq, control)) if member.acked_seq < seq => {
                if control == Control::Approve && member.acked_seq < sync.resume_seq {
                    drop(self.send(sync, sync.resume_seq, Control::Resume, run.clone()).await?);
                }
                drop(self.send(sync, seq, control, run.clone()).await?);
            }
            _ => {}
        }
        self.report(&member.id, &run).await
    }

    /// Undoes the campaign's run, or if the set has had other changes since, takes only the image out again.
    async fn roll_back(
        &self,
        sync: &MemberSync,
        seq: u32,
        last_run: RunId,
    ) -> Result<MemberReport, EngineError> {
        let MemberSync { campaign, image, member, had_image, .. } = sync;
        let request_id = format!("{}-withdraw", member_request_id(&campaign.run_id, seq));
        if let Some(status) =
            self.deployments.status_of(&member.id, &RunId::of(&member.id, &request_id)).await?
        {
            return Ok(MemberReport::Run(Box::new(status.run)));
        }
        // Of several tries at one version, only the last that changed the set can be rolled back.
        let mut refusal = String::new();
        for number in (1..=member.runs).rev() {
            match self.send(sync, seq, Control::Rollback, member.run_id(&campaign.run_id, number)).await? {
                Admission::Accepted(rollback) | Admission::Known(rollback) => {
                    return self.report(&member.id, &rollback).await;
                }
                Admission::Refused(reason) | Admission::Declined(reason) => refusal = reason,
            }
        }
        self.send(sync, seq, Control::Cancel, last_run.clone()).await?;

        let state = self.deployments.state(&member.id).await?.unwrap_or_default();
        let is_stopping = state.runs().any(|run| run.id == last_run && run.is_moving());
        let before = state
            .set
            .known_good
            .iter()
            .filter_map(KnownModel::exact_image)
            .find(|it| image.as_ref().is_some_and(|image| image.is_pinned() && it != image));
        // A write whose reply was lost is in no record, so Azure says whether the model has the image.
        let image_of = |observed: &Observations| Ok(observed.set()?.and_then(Live::image));
        let has = self.deployments.resolve_reads(&member.id, &state.set, None, ReadRetry::Never, image_of);
        let has = match has.await {
            Ok(has) => has,
            Err(error) if error.class() == ErrorClass::Permanent => state.set.image().cloned(),
            Err(_) => return Ok(MemberReport::Stopping),
        };
        let not_rolled_back = format!("not rolled back: {refusal}");
        match before {
            _ if is_stopping => Ok(MemberReport::Stopping),
            _ if *had_image => {
                Ok(MemberReport::Unaffected("it had this version before the campaign".to_owned()))
            }
            _ if image.is_none() || has != *image => Ok(MemberReport::Unaffected(not_rolled_back)),
            Some(before) if state.runs().all(|run| !run.state.is_active() && !run.is_moving()) => {
                let options =
                    RollbackOptions { to: Some(RollbackTo::Image(before)), ..RollbackOptions::default() };
                match self.submit(sync, request_id, Intent::Control(Control::Rollback, None, options)).await?
                {
                    Admission::Accepted(rollback) | Admission::Known(rollback) => {
                        self.report(&member.id, &rollback).await
                    }
                    Admission::Refused(reason) | Admission::Declined(reason) => {
                        Ok(MemberReport::Declined(reason))
                    }
                }
            }
            _ => Ok(MemberReport::Declined(not_rolled_back)),
        }
    }

    async fn send(
        &self,
        sync: &MemberSync,
        seq: u32,
        control: Control,
        run: RunId,
    ) -> Result<Admission, EngineError> {
        let request_id = format!("{}-{control}-{run}", member_request_id(&sync.campaign.run_id, seq));
        let intent = Intent::Control(control, Some(run), RollbackOptions::default());
        let submission =
            Submission { campaign_seq: (seq > 0).then_some(seq), ..submission(sync, request_id, intent) };
        self.deployments.submit(&submission, None).await
    }

    async fn submit(
        &self,
        sync: &MemberSync,
        request_id: String,
        intent: Intent,
    ) -> Result<Admission, EngineError> {
        self.deployments.submit(&submission(sync, request_id, intent), None).await
    }

    async fn report(&self, set: &ScaleSetId, run: &RunId) -> Result<MemberReport, EngineError> {
        Ok(match self.deployments.status_of(set, run).await? {
            Some(status) => MemberReport::Run(Box::new(status.run)),
            None => MemberReport::Declined(format!("its run {run} cannot be found")),
        })
    }
}

fn submission(sync: &MemberSync, request_id: String, intent: Intent) -> Submission {
    let mut submission =
        Submission::internal(&sync.member.id, request_id, sync.campaign.sender.clone(), intent);
    submission.request.note.clone_from(&sync.campaign.note);
    submission
}
