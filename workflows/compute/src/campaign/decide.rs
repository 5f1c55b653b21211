//! One step of a campaign. This is pure: it says what to read, or when to wake.

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::{CampaignId, Image};

use super::gallery_check::check_gallery;
use super::observations::{CampaignObservations, CampaignRead, MemberSync, WaveQuestion};
use super::state::{Campaign, CampaignMember, CampaignState, Direction};
use super::waves::{Limits, NextStep};
use crate::notify::Handover;
use crate::ports::ErrorClass;
use crate::run::{CheckStatus, Event, RunEvent, RunRequest, RunState, Waiting, retry_at};

type Decision<T> = Result<T, Vec<CampaignRead>>;

/// Returns when the campaign next needs a step, if it does.
pub(super) fn decide(
    state: &mut CampaignState,
    observed: &mut CampaignObservations,
    items: &mut Vec<Item>,
    limits: Limits,
    now: Timestamp,
) -> Decision<Option<Timestamp>> {
    hand_over(state, observed, now)?;
    let due = decide_run(state, observed, items, limits, now)?;
    if let Some(campaign) = &mut state.campaign {
        campaign.store_batches(limits.sets_in_flight, &mut state.batch_count, items);
    }
    let outbox_due = state.outbox.as_ref().and_then(|outbox| outbox.due(state.history_rows, now));
    Ok(due.into_iter().chain(outbox_due).min())
}

/// Hands new rows over to the notifier. This comes first in a step, when every row is committed.
fn hand_over(state: &mut CampaignState, observed: &mut CampaignObservations, now: Timestamp) -> Decision<()> {
    let is_first = !std::mem::replace(&mut observed.has_tried_to_notify, true);
    let (Some(id), Some(outbox), Some(campaign)) = (&state.id, &mut state.outbox, &state.campaign) else {
        return Ok(());
    };
    if let Some(delivered) = observed.handed_over.take() {
        outbox.record(delivered, now);
    }
    if !is_first || outbox.due(state.history_rows, now).is_none_or(|due| now < due) {
        return Ok(());
    }
    let for_receivers = Some((outbox.through, campaign.notify.clone()));
    let handover =
        Handover { source: id.into(), through: state.history_rows, for_setting: None, for_receivers };
    Err(vec![CampaignRead::Notify(handover.into())])
}

fn decide_run(
    state: &mut CampaignState,
    observed: &mut CampaignObservations,
    items: &mut Vec<Item>,
    limits: Limits,
    now: Timestamp,
) -> Decision<Option<Timestamp>> {
    let is_idle = !state.campaign.as_ref().is_some_and(Campaign::is_active);
    // A campaign under way outlasts any error. A check of the gallery gives up on a permanent one.
    if let Some(error) =
        observed.read_error.take_if(|error| !is_idle || error.class() != ErrorClass::Permanent)
    {
        let until = retry_at(now, error.retry_after(), limits.poll.slow_interval());
        if let Some(campaign) = &mut state.campaign {
            campaign.check_replication_at = Some(until);
        }
        if is_idle {
            return Ok(Some(until));
        }
    }
    if is_idle && check_gallery(state, observed, items, now)?.is_break() {
        return Ok(Some(now));
    }
    let active = state.campaign.as_mut().filter(|campaign| campaign.is_active());
    let (Some(id), Some(campaign)) = (state.id.clone(), active) else { return Ok(None) };
    let was_held = campaign.record.state() == RunState::AwaitingApproval;
    let next = advance(&id, campaign, observed, limits, now)?;

    let watch_at = after(now, limits.poll.slow_interval());
    let mut go_on = |waiting: Waiting, until: Option<Timestamp>| {
        campaign.record.apply(RunEvent::Continue);
        campaign.record.wait(&waiting, until);
        let change = was_held.then(|| (Event::Wave, Some(format!("it now waits for {waiting}"))));
        (until.map(|until| if campaign.is_watching() { until.min(watch_at) } else { until }), change)
    };
    let (wake_at, change) = match next {
        NextStep::CheckReplication(replicas) => {
            let read = |(replica, (image, set))| CampaignRead::Replication(replica, image, set);
            return Err(replicas.into_iter().map(read).collect());
        }
        NextStep::AskChecks(wave, questions) => {
            observed.has_asked = true;
            let (run, images) = (&campaign.request.run_id, campaign.images.iter().map(Image::to_string));
            let ask = |question| {
                let (id, run, wave, images) =
                    (id.clone(), run.clone(), wave.clone(), images.clone().collect());
                CampaignRead::Check(Box::new(WaveQuestion { id, run, wave, images, question }))
            };
            return Err(questions.into_iter().map(ask).collect());
        }
        NextStep::Wait(waiting, until) => go_on(waiting, Some(until)),
        NextStep::Checkpoint(waiting) => go_on(waiting, Some(now)),
        NextStep::Paused => go_on(Waiting::Resume, None),
        NextStep::AwaitApproval(wave) => {
            let held = await_approval(&id, campaign, wave);
            // The finished sets are still watched, and each set in flight can also be approved by itself.
            (Some(watch_at), (!was_held).then_some((Event::Held, Some(held))))
        }
        NextStep::End(end, reason) => {
            campaign.checking.stop();
            campaign.waves.iter_mut().flat_map(|wave| &mut wave.checks).for_each(CheckStatus::stop);
            campaign.record.end(end, reason.clone(), now);
            (state.gallery_check.is_some().then_some(now), Some((Event::Ended, reason)))
        }
    };
    let row = |(event, detail)| (event == Event::RollingBack, campaign.row(&id, event, Some(detail), now));
    for (is_change, row) in observed.rows.drain(..).map(row).collect::<Vec<_>>() {
        state.append(&row, is_change, items);
    }
    if let Some((event, detail)) = change {
        state.report(event, detail, items, now);
    }
    Ok(wake_at)
}

/// Returns what the campaign waits for, as a sentence.
fn await_approval(id: &CampaignId, campaign: &mut Campaign, wave: Option<String>) -> String {
    campaign.record.apply(RunEvent::NeedApproval);
    let Some(wave) = wave else {
        campaign.record.wait(&Waiting::CampaignApproval, None);
        return format!("the canary or a stage is healthy on {}", campaign.names_in_flight());
    };
    let next = campaign.current_wave().and_then(|(number, _)| campaign.named_wave(number + 1));
    let next = next.map_or("ends the campaign".to_owned(), |next| format!("starts wave {}", next.rules.name));
    let found = if campaign.current_wave().is_some_and(|(number, _)| campaign.has_success_in(number)) {
        "is done and healthy"
    } else {
        "has tried nothing, since its sets were skipped"
    };
    let held = format!("wave {wave} {found}; approving it {next}");
    campaign.record.wait(&Waiting::WaveApproval { campaign: id.to_string(), wave }, None);
    held
}

/// Reads the status of every set in flight, once a step, and then moves the waves on.
fn advance(
    id: &CampaignId,
    campaign: &mut Campaign,
    observed: &mut CampaignObservations,
    limits: Limits,
    now: Timestamp,
) -> Decision<NextStep> {
    sync_members(campaign, observed, now)?;
    let (seq, poll) = (campaign.control_seq, limits.poll);
    if campaign.direction == Direction::Paused && campaign.in_flight().any(|member| member.acked_seq < seq) {
        return Ok(NextStep::Wait(Waiting::PauseToReachSets, after(now, poll.interval)));
    }
    campaign.stop_if_harmed();
    if let Some(error) = &observed.batch_error {
        let waiting =
            Waiting::Retry { doing: "reading the campaign's sets".to_owned(), error: error.to_string() };
        return Ok(NextStep::Wait(waiting, after(now, poll.slow_interval())));
    }
    while let Some(number) = campaign.batch_wanted(limits.sets_in_flight) {
        campaign.bring_in(number, observed.batch(id, number)?);
    }
    campaign.enter_next_wave(now);
    campaign.begin_bake(&mut observed.rows, now);
    if watch(id, campaign, observed, limits, now)? {
        return Ok(NextStep::Checkpoint(Waiting::FinishedSets));
    }
    campaign.absorb_answers(std::mem::take(&mut observed.answers), now);
    if campaign.direction == Direction::Forward
        && !campaign.is_held_up()
        && let Some(next) = campaign.pass_gate(!observed.has_asked, poll, &mut observed.rows, now)
    {
        return Ok(next);
    }
    Ok(campaign.advance(&observed.replication, limits, now))
}

fn sync_members(
    campaign: &mut Campaign,
    observed: &mut CampaignObservations,
    now: Timestamp,
) -> Decision<()> {
    let seq = campaign.control_seq;
    let in_flight = campaign.members.iter_mut().filter(|member| member.is_in_flight());
    for (member, report) in in_flight.zip(observed.reports.drain(..)) {
        if let Some(report) = report {
            member.apply_report(report, seq);
            member.checked_at = Some(now);
        }
    }
    if std::mem::replace(&mut observed.has_synced, true) || campaign.in_flight().next().is_none() {
        return Ok(());
    }
    let sync = |member: &CampaignMember| {
        CampaignRead::SyncMember(Box::new(MemberSync {
            campaign: RunRequest { job: campaign.job_for(member), ..campaign.request.clone() },
            image: campaign.image_of(member).cloned(),
            had_image: campaign.had_image(member),
            member: member.clone(),
            last_control: campaign.last_control.map(|control| (seq, control)),
            resume_seq: campaign.resume_seq,
        }))
    };
    Err(campaign.in_flight().map(sync).collect())
}

/// Looks at some of the sets that are done, once a step. Says whether one of them no longer is.
fn watch(
    id: &CampaignId,
    campaign: &mut Campaign,
    observed: &mut CampaignObservations,
    limits: Limits,
    now: Timestamp,
) -> Decision<bool> {
    let Some((asked_at, batch)) = observed.watched else {
        let batch = campaign.batch_due(limits.poll, now);
        let batched = match batch {
            Some(number) => campaign.take_turn(number, observed.batch(id, number)?, limits.poll, now),
            None => Vec::new(),
        };
        let look = |member: &CampaignMember| {
            CampaignRead::CheckMember(
                member.id.clone(),
                campaign.image_of(member).cloned(),
                campaign.read_since(now),
            )
        };
        let reads: Vec<_> = campaign.checks_due(limits, now).into_iter().chain(batched).map(look).collect();
        observed.watched = Some((now, batch));
        return if reads.is_empty() { Ok(false) } else { Err(reads) };
    };
    if let Some(number) = batch {
        campaign.end_turn(number, observed.batch(id, number)?, &observed.findings);
    }
    let mut has_news = false;
    for (set, finding) in observed.findings.drain(..) {
        has_news |= campaign.apply_finding(&set, finding, asked_at);
    }
    Ok(has_news)
}
