//! A campaign's dealings with the gallery and with its sets.

use std::collections::BTreeMap;

use rollset_spec::{Control, ScaleSetId};

use super::state::{CampaignMember, MemberState, request_id};
use super::waves::MemberReport;
use super::{CampaignObservations, CampaignRead, CampaignWorkflow, MAX_SETS};
use crate::deployment::drift::timer;
use crate::deployment::queue::{Admission, Submission};
use crate::ports::{ArmError, ErrorClass, Replication};
use crate::run::{Event, HistoryRow, Job, RunId, RunRequest, index};
use crate::secrets::Scrubber;
use crate::service::Error;

impl CampaignWorkflow {
    pub(crate) async fn read(
        &self,
        read: CampaignRead,
        observed: &mut CampaignObservations,
    ) -> Result<(), ArmError> {
        let azure = self.deployments.azure();
        match read {
            CampaignRead::Gallery(id, family) => {
                let mut followers = Vec::new();
                for id in index::followers(&*self.deployments.store(), &id).await? {
                    let follower =
                        self.deployments.state(&id).await?.and_then(|state| state.as_follower_of(&family));
                    if follower.is_some() && self.may_follow(&id).await {
                        followers.extend(follower);
                    }
                }
                // Leaving some out would roll the later waves with no word from the earlier.
                if followers.len() > MAX_SETS {
                    let message = format!(
                        "{} sets follow this image, and a campaign takes at most {MAX_SETS}; give some of them an image of their own",
                        followers.len()
                    );
                    return Err(ArmError::new(ErrorClass::Permanent, "TooManyFollowers", message));
                }
                let mut offered = BTreeMap::new();
                for (location, id) in followers
                    .iter()
                    .map(|follower| (&follower.location, &follower.id))
                    .collect::<BTreeMap<_, _>>()
                {
                    let versions = azure.versions(id, &family, location).await?;
                    offered
                        .insert(location.clone(), versions.into_iter().map(|version| version.name).collect());
                }
                observed.gallery = Some((followers, offered));
            }
            CampaignRead::Replication(image, regions) => {
                for (location, id) in regions {
                    if let Err(forbidden) = self.deployments.allowed().set(&id) {
                        observed.replication.insert(location, Replication::Failed(forbidden.to_string()));
                        continue;
                    }
                    let mut state = match azure.replication(&id, &image, &location).await {
                        Err(error) if error.class == ErrorClass::Permanent => {
                            Replication::Failed(format!("the version cannot be read: {error}"))
                        }
                        other => other?,
                    };
                    if let Replication::Failed(reason) = &mut state {
                        Scrubber::default().clean(reason);
                    }
                    observed.replication.insert(location, state);
                }
            }
            CampaignRead::Sets { request, last_control, members } => {
                let mut reports = Vec::new();
                for member in &members {
                    let last_control = last_control.filter(|(number, _)| {
                        member.acked_seq < *number || member.state == MemberState::RollingBack
                    });
                    let answer = self.sync_member(&request, member, last_control).await;
                    reports.push(
                        answer
                            .inspect_err(
                                |error| tracing::warn!(set = %member.id, "cannot reach a set's run: {error}"),
                            )
                            .ok(),
                    );
                }
                observed.reports = Some(reports);
            }
        }
        Ok(())
    }

    /// A follower that the lists have since left out has no part in a campaign, and its history says so once.
    async fn may_follow(&self, id: &ScaleSetId) -> bool {
        let allowed = self.deployments.allowed();
        let Err(forbidden) = allowed.set(id).and_then(|()| allowed.action("roll")) else { return true };
        let reason = format!("it no longer gets the versions of its image: {forbidden}");
        let row = HistoryRow::bare(Some(id.into()), Event::Refused, timer(), self.deployments.clock.now());
        let row = HistoryRow { detail: Some(reason.clone()), ..row };
        if let Err(error) = self.deployments.file_refusal(&row, &reason).await {
            tracing::warn!(set = %id, "cannot record that {reason}: {error}");
        }
        false
    }

    /// Every request here has an id of its own, and so counts once however often it is made.
    async fn sync_member(
        &self,
        request: &RunRequest,
        member: &CampaignMember,
        last_control: Option<(u32, Control)>,
    ) -> Result<MemberReport, Error> {
        let run_of = |number| RunId::of(&member.id, &request_id(&request.run_id, number));
        let submission = |id, job| {
            Submission::own(&member.id, id, request.sender.clone(), job).noting(request.note.clone())
        };
        let tell = async |number: u32, control: Control, run: RunId| {
            let id = format!("{}-{control}-{run}", request_id(&request.run_id, number));
            self.deployments.submit(&submission(id, Job::Rollback).steering(control, run), None).await
        };

        // Even a run that is about to be cancelled is stored first, or a slower worker could start it later.
        let mut run = run_of(member.runs);
        if self.deployments.status_of(&member.id, &run).await?.is_none()
            && let Admission::Refused(reason) = self
                .deployments
                .submit(&submission(request_id(&request.run_id, member.runs), request.job.clone()), None)
                .await?
        {
            return Ok(MemberReport::Declined(reason));
        }
        match last_control {
            Some((number, _)) if member.state == MemberState::RollingBack => {
                let mut declined = None;
                // Of several tries at one version, the first that wrote the model is the one to undo.
                for earlier in (1..=member.runs).rev() {
                    match tell(number, Control::Rollback, run_of(earlier)).await? {
                        Admission::Accepted(rollback) | Admission::Known(rollback) => {
                            (run, declined) = (rollback, None);
                        }
                        Admission::Refused(reason) | Admission::Declined(reason) => declined = Some(reason),
                    }
                    if declined.is_none() {
                        break;
                    }
                }
                if let Some(reason) = declined {
                    tell(number, Control::Cancel, run).await?;
                    return Ok(MemberReport::Declined(format!("not rolled back: {reason}")));
                }
            }
            Some((number, control)) => drop(tell(number, control, run.clone()).await?),
            None => {}
        }
        let status = self.deployments.status_of(&member.id, &run).await?;
        Ok(status.map_or_else(
            || MemberReport::Declined(format!("its run {run} cannot be found")),
            |status| MemberReport::Run(Box::new(status.run)),
        ))
    }
}
