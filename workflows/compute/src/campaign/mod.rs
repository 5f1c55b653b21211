//! A campaign: new images, rolled over many sets in waves.
//!
//! It is a workflow of its own, which calls Azure only to read. Its effects are ordinary requests to its sets, with
//! ids that follow from the campaign's, so they are idempotent and need no claim.
//!
//! | File | Is about |
//! | --- | --- |
//! | `file`, `careful`, `plan` | the sets and waves that a file makes, and what `plan` says of them |
//! | `gallery_check`, `followers`, `select` | the campaign that a new version starts |
//! | `decide`, `waves`, `gates`, `watch` | a step: starting sets, what lies between waves, and the sets that are done |
//! | `batches` | keeping the checkpoint small |

mod batches;
mod careful;
pub(crate) mod client;
mod control;
mod decide;
mod effects;
pub(crate) mod file;
mod followers;
mod gallery_check;
mod gates;
mod observations;
pub(crate) mod plan;
pub(crate) mod receipt;
mod select;
pub(crate) mod state;
pub(crate) mod status;
mod watch;
mod waves;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Item, Next, Permit, Target, TimedOut, Workflow};

use self::observations::{CampaignAnswer, CampaignObservations, CampaignRead, WaveQuestion};
use self::state::CampaignState;
use self::waves::{Limits, MemberReport};
use crate::checks::CheckResult;
use crate::deployment::client::Deployments;
use crate::notify::Handover;
use crate::ports::ErrorClass;
use crate::run::{NEWEST_FORMAT, PortError, ReadRetry, format_for, log_committed};
use crate::secrets::seal_rules;

/// A campaign is first stored whole, where each set takes some 400 bytes, and Cosmos DB allows a document 2 MB.
const MAX_SETS: usize = 2000;

fn too_many_sets() -> String {
    format!("a campaign takes at most {MAX_SETS} sets; narrow it by group or tag")
}

/// Each set takes about half a read a second, of the 25 that ARM allows one identity in a subscription.
const DEFAULT_SETS_IN_FLIGHT: usize = 20;

pub(crate) struct CampaignWorkflow {
    pub deployments: Arc<Deployments>,
}

impl CampaignWorkflow {
    pub fn sets_in_flight(&self) -> usize {
        self.deployments.config().sets_in_flight.map_or(DEFAULT_SETS_IN_FLIGHT, NonZeroUsize::get)
    }
}

impl Workflow for CampaignWorkflow {
    const VERSION: u32 = NEWEST_FORMAT;

    type State = CampaignState;
    type View = CampaignObservations;
    type Read = CampaignRead;
    type Observation = Result<CampaignAnswer, PortError>;
    type Call = Infallible;
    type Outcome = Infallible;

    fn version(state: &CampaignState) -> u32 {
        let of_campaigns = state.campaign.iter().flat_map(|campaign| {
            campaign
                .request
                .job
                .rules()
                .into_iter()
                .chain(campaign.waves.iter().map(|wave| &wave.rules.rollout))
        });
        format_for(
            of_campaigns.chain(state.standing.iter().flat_map(|it| it.spec.rollouts())).map(|keys| &**keys),
        )
    }

    fn decide(
        &self,
        state: &mut CampaignState,
        observed: &mut CampaignObservations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Self::Read, Infallible> {
        let config = self.deployments.config();
        // Format 1 stored these in clear.
        for campaign in
            state.campaign.iter_mut().chain(&mut state.earlier).filter(|_| config.is_keyring_shared)
        {
            if let Some(rules) = campaign.request.job.rules_mut() {
                seal_rules(rules, &config.keyring);
            }
        }
        let sets_in_flight = self.sets_in_flight();
        match decide::decide(state, observed, items, Limits { poll: config.poll(), sets_in_flight }, now) {
            Err(reads) => Next::Observe(reads),
            Ok(Some(wake_at)) => Next::Wait(wake_at),
            Ok(None) => Next::Idle,
        }
    }

    async fn observe(&self, read: &CampaignRead) -> Self::Observation {
        Ok(match read {
            CampaignRead::Gallery(id, family) => CampaignAnswer::Gallery(self.gallery(id, family).await?),
            CampaignRead::NewVersions(id, asked) => {
                let (spec, versions, request) = &**asked;
                CampaignAnswer::Draft(
                    self.draft_file(id, spec, request.clone(), versions, ReadRetry::Never).await?.into(),
                )
            }
            CampaignRead::Replication(replica, asked, id) => {
                CampaignAnswer::Replication(replica.clone(), self.replication(id, asked).await?)
            }
            CampaignRead::Batch(id, number) => {
                CampaignAnswer::Batch(*number, self.load_batch(id, *number).await?)
            }
            CampaignRead::Check(asked) => {
                let WaveQuestion { id, run, wave, images, question } = &**asked;
                let workflow = self.deployments.engine.workflow();
                CampaignAnswer::Answered(
                    workflow.answer_for_wave(id, run, wave, images, question).await?.into(),
                )
            }
            CampaignRead::Notify(handover) => {
                CampaignAnswer::HandedOver(handover.make(self.deployments.notifier()).await)
            }
            CampaignRead::SyncMember(sync) => CampaignAnswer::Report(match self.sync_member(sync).await {
                Err(error) if error.is_unreadable() => MemberReport::Declined(error.to_string()),
                report => report?,
            }),
            CampaignRead::CheckMember(id, image, since) => {
                CampaignAnswer::Checked(id.clone(), self.check_member(id, image.as_ref(), *since).await?)
            }
        })
    }

    fn absorb(
        &self,
        observed: &mut CampaignObservations,
        read: CampaignRead,
        answer: Result<Self::Observation, TimedOut>,
    ) {
        match (answer.map_err(PortError::from).flatten().map_err(PortError::cleaned), read) {
            (Ok(CampaignAnswer::Gallery(gallery)), _) => observed.gallery = Some(gallery),
            (Ok(CampaignAnswer::Replication(at, state)), _) => observed.replication.extend([(at, state)]),
            (Ok(CampaignAnswer::Report(report)), _) => observed.reports.push(Some(report)),
            (Ok(CampaignAnswer::Checked(id, finding)), _) => observed.findings.push((id, finding)),
            (Ok(CampaignAnswer::Draft(draft)), _) => observed.draft = Some(draft),
            (Ok(CampaignAnswer::Batch(number, members)), _) => observed.batches.extend([(number, members)]),
            (Ok(CampaignAnswer::Answered(answer)), _) => observed.answers.push(*answer),
            (Ok(CampaignAnswer::HandedOver(delivered)), _) => observed.handed_over = Some(delivered),
            (Err(_), CampaignRead::Notify(_)) => observed.handed_over = Some(Handover::FAILED),
            (Err(error), CampaignRead::Batch(..)) => observed.batch_error = Some(error),
            (Err(error), CampaignRead::Check(asked)) => {
                let result = if error.class() == ErrorClass::Permanent {
                    CheckResult::Lost
                } else {
                    CheckResult::NoAnswer
                };
                observed.answers.push(asked.question.answer(result(error.to_string()), None));
            }
            (Err(error), CampaignRead::CheckMember(id, ..)) => {
                tracing::warn!(set = %id, "cannot check on a set that is done: {error}");
            }
            (Err(error), CampaignRead::SyncMember(sync)) => {
                tracing::warn!(set = %sync.member.id, "cannot reach a set's run: {error}");
                observed.reports.push(None);
            }
            (Err(error), _) => {
                tracing::warn!("reading the gallery did not succeed: {error}");
                observed.read_error.get_or_insert(error);
            }
        }
    }

    async fn act(&self, call: Infallible, _: Permit<'_>) -> Infallible {
        call
    }

    fn record(
        &self,
        _: &mut CampaignState,
        _: &mut CampaignObservations,
        _: &mut Vec<Item>,
        outcome: &Infallible,
        _: Timestamp,
    ) {
        match *outcome {}
    }

    fn span(&self, target: &Target, state: &CampaignState) -> tracing::Span {
        let run = state.campaign.as_ref().map(|campaign| tracing::field::display(&campaign.request.run_id));
        tracing::error_span!("step", run, %target)
    }

    fn committed(&self, items: &[Item]) {
        log_committed(items);
    }
}
