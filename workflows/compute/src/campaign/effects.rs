//! A campaign's reads of the gallery, and its requests to its sets.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use rollset_engine::EngineError;
use rollset_spec::{CampaignId, Control, Image, ScaleSetId};

use super::decide::{CampaignAnswer, MemberSync};
use super::select::Follower;
use super::state::{MemberState, member_request_id};
use super::waves::MemberReport;
use super::{CampaignWorkflow, MAX_SETS};
use crate::deployment::submission::{Intent, Submission};
use crate::ports::{ArmError, ErrorClass, Replication};
use crate::run::{
    Admission, Config, Event, HistoryRow, PortError, RegionalImage, RunId, Sender, Source, index,
};
use crate::secrets::Scrubber;

/// How many followers' checkpoints are read at once. An image may have thousands of followers.
const FOLLOWERS_AT_ONCE: usize = 20;

impl CampaignWorkflow {
    pub(super) async fn gallery(&self, id: &CampaignId, family: &Image) -> Result<CampaignAnswer, PortError> {
        let followers = self.followers(id, family).await?;
        let regions: BTreeMap<_, _> = followers.iter().map(|it| (it.location.clone(), &it.id)).collect();
        let azure = &self.deployments.config().azure;
        let listed = try_join_all(regions.iter().map(|(at, id)| azure.versions(id, family, at))).await?;
        let names = listed.into_iter().map(|versions| versions.into_iter().map(|it| it.name).collect());
        let versions = regions.into_keys().zip(names).collect();
        Ok(CampaignAnswer::Gallery(followers, versions))
    }

    async fn followers(&self, id: &CampaignId, family: &Image) -> Result<Vec<Follower>, PortError> {
        let mut followers = Vec::new();
        for ids in index::followers(&*self.deployments.config().store, id).await?.chunks(FOLLOWERS_AT_ONCE) {
            let states = try_join_all(ids.iter().map(|id| self.deployments.state(id))).await?;
            for follower in states.iter().filter_map(|state| Follower::of(state.as_ref()?, family)) {
                if self.may_follow(&follower.id).await {
                    followers.push(follower);
                }
            }
        }
        // Leaving some sets out could roll the later waves with no evidence from the earlier ones.
        if followers.len() > MAX_SETS {
            return Err(PortError::TooManyFollowers { found: followers.len(), limit: MAX_SETS });
        }
        Ok(followers)
    }

    /// A follower that the allow-lists no longer admit is left out of campaigns, and its history says so.
    /// That row is an idempotent effect, since its id follows from its content.
    async fn may_follow(&self, id: &ScaleSetId) -> bool {
        let allowed = &self.deployments.config().allowed;
        let Err(forbidden) = allowed.set(id).and_then(|()| allowed.action("roll")) else { return true };
        let reason = format!("it no longer gets the versions of its image: {forbidden}");
        let (timer, now) = (Sender::anonymous(Source::Timer), self.deployments.now());
        let row = HistoryRow::bare(Some(id.into()), Event::Refused, timer, now);
        let row = HistoryRow { detail: Some(reason.clone()), ..row };
        if let Err(error) = self.deployments.record_refusal(&row, &reason).await {
            tracing::warn!(set = %id, "cannot record that {reason}: {error}");
        }
        false
    }

    pub(super) async fn replication(
        &self,
        id: &ScaleSetId,
        asked: &RegionalImage,
    ) -> Result<Replication, ArmError> {
        let Config { azure, allowed, .. } = self.deployments.config();
        if let Err(forbidden) = allowed.set(id) {
            return Ok(Replication::Failed(forbidden.to_string()));
        }
        let mut replication = match azure.replication(id, &asked.image, &asked.location).await {
            Err(error) if error.class == ErrorClass::Permanent => {
                Replication::Failed(format!("the version cannot be read: {error}"))
            }
            other => other?,
        };
        if let Replication::Failed(reason) = &mut replication {
            Scrubber::default().clean(reason);
        }
        Ok(replication)
    }

    /// Each request here has an id of its own, and so counts once however often it is sent.
    pub(super) async fn sync_member(&self, sync: &MemberSync) -> Result<MemberReport, EngineError> {
        let MemberSync { campaign, member, last_control } = sync;
        let submit = async |request_id: String, intent: Intent| {
            let mut submission =
                Submission::internal(&member.id, request_id, campaign.sender.clone(), intent);
            submission.request.note.clone_from(&campaign.note);
            self.deployments.submit(&submission, None).await
        };
        let send = async |seq: u32, control: Control, run: RunId| {
            let request_id = format!("{}-{control}-{run}", member_request_id(&campaign.run_id, seq));
            submit(request_id, Intent::Control(control, Some(run))).await
        };

        // Even a run that is about to be cancelled is stored first, or a slower worker could start it later.
        let mut run = member.run_id(&campaign.run_id, member.runs);
        if self.deployments.status_of(&member.id, &run).await?.is_none() {
            let request_id = member_request_id(&campaign.run_id, member.runs);
            if let Admission::Refused(reason) = submit(request_id, campaign.job.clone().into()).await? {
                return Ok(MemberReport::Declined(reason));
            }
        }
        match *last_control {
            Some((seq, _)) if member.state == MemberState::RollingBack => {
                // Of several tries at one version, only the one that wrote the model can be rolled back.
                for number in (1..=member.runs).rev() {
                    match send(seq, Control::Rollback, member.run_id(&campaign.run_id, number)).await? {
                        Admission::Accepted(rollback) | Admission::Known(rollback) => {
                            run = rollback;
                            break;
                        }
                        Admission::Refused(reason) | Admission::Declined(reason) if number == 1 => {
                            send(seq, Control::Cancel, run).await?;
                            return Ok(MemberReport::Declined(format!("not rolled back: {reason}")));
                        }
                        Admission::Refused(_) | Admission::Declined(_) => {}
                    }
                }
            }
            Some((seq, control)) if member.acked_seq < seq => drop(send(seq, control, run.clone()).await?),
            _ => {}
        }
        Ok(match self.deployments.status_of(&member.id, &run).await? {
            Some(status) => MemberReport::Run(Box::new(status.run)),
            None => MemberReport::Declined(format!("its run {run} cannot be found")),
        })
    }
}
