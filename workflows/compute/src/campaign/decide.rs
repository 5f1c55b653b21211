//! One step of a campaign. This is pure: it says what to read, or when to wake.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::{CampaignId, Change, Control, Disruption, Image, ScaleSetId};

use super::followers::Gallery;
use super::select::select_version;
use super::state::{Campaign, CampaignMember, CampaignState, Direction};
use super::watch::Finding;
use super::waves::{Limits, MemberReport, NextStep};
use crate::ports::{ErrorClass, Replication};
use crate::run::{
    Event, HistoryRow, HistoryWriter, Job, PortError, RegionalImage, RunEvent, RunRequest, Waiting, retry_at,
};

pub(crate) enum CampaignRead {
    /// The followers of an image, and the versions that are meant for their regions.
    Gallery(CampaignId, Image),
    /// Whether a version has reached a region. The set is one in that region, whose subscription is used to ask.
    Replication(RegionalImage, ScaleSetId),
    /// An idempotent effect: gives a set in flight its run and the last control, and reads how it is doing.
    SyncMember(Box<MemberSync>),
    /// Whether the instances of a set that is done still serve.
    CheckMember(ScaleSetId, Option<Image>, Option<Timestamp>),
}

pub(crate) struct MemberSync {
    pub campaign: RunRequest,
    pub image: Option<Image>,
    pub member: CampaignMember,
    pub last_control: Option<(u32, Control)>,
}

pub(crate) enum CampaignAnswer {
    Gallery(Gallery),
    Replication(String, Replication),
    Report(MemberReport),
    Checked(ScaleSetId, Finding),
}

#[derive(Default)]
pub(crate) struct CampaignObservations {
    pub(super) gallery: Option<Gallery>,
    pub(super) replication: BTreeMap<String, Replication>,
    /// For the sets in flight, in their order. A set that could not be reached is asked again at the next step.
    pub(super) reports: Vec<Option<MemberReport>>,
    has_synced: bool,
    pub(super) findings: Vec<(ScaleSetId, Finding)>,
    has_checked: bool,
    pub(super) read_error: Option<PortError>,
}

/// Returns when the campaign next needs a step, if it does.
pub(super) fn decide(
    state: &mut CampaignState,
    observed: &mut CampaignObservations,
    items: &mut Vec<Item>,
    limits: Limits,
    now: Timestamp,
) -> Result<Option<Timestamp>, Vec<CampaignRead>> {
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
    if is_idle {
        if matches!(observed.gallery, Some(Gallery::Unfinished)) {
            return Ok(Some(now));
        }
        check_gallery(state, observed, items, now)?;
    }
    let active = state.campaign.as_mut().filter(|campaign| campaign.is_active());
    let (Some(id), Some(campaign)) = (&state.id, active) else { return Ok(None) };
    let (waiting, until) = match advance(campaign, observed, limits, now)? {
        NextStep::CheckReplication(image, regions) => {
            let read = |(location, id)| {
                CampaignRead::Replication(RegionalImage { image: image.clone(), location }, id)
            };
            return Err(regions.into_iter().map(read).collect());
        }
        NextStep::Wait(waiting, until) => (waiting, Some(until)),
        NextStep::Checkpoint(waiting) => (waiting, Some(now)),
        NextStep::Paused => (Waiting::Resume, None),
        NextStep::AwaitApproval => {
            campaign.record.apply(RunEvent::NeedApproval);
            campaign.record.wait(&Waiting::CampaignApproval, None);
            // Each set can also be approved by itself, so the campaign goes on polling.
            return Ok(Some(after(now, limits.poll.slow_interval())));
        }
        NextStep::End(end, reason) => {
            campaign.record.end(end, reason.clone(), now);
            let row = campaign.row(id, Event::Ended, reason, now);
            HistoryWriter { rows: &mut state.history_rows, items }.append(&row);
            return Ok(if state.gallery_check.is_some() { Some(now) } else { None });
        }
    };
    campaign.record.apply(RunEvent::Continue);
    campaign.record.wait(&waiting, until);
    let is_watching = campaign.members.iter().any(CampaignMember::is_watched);
    Ok(until
        .map(|until| if is_watching { until.min(after(now, limits.poll.slow_interval())) } else { until }))
}

/// If a check of the gallery has been asked for, starts a campaign for any version that followers lack.
fn check_gallery(
    state: &mut CampaignState,
    observed: &mut CampaignObservations,
    items: &mut Vec<Item>,
    now: Timestamp,
) -> Result<(), Vec<CampaignRead>> {
    let (Some(id), Some(sender)) = (state.id.clone(), state.gallery_check.clone()) else { return Ok(()) };
    let Some(family) = id.image() else { return Ok(()) };
    if let Some(error) = observed.read_error.take() {
        let detail = Some(format!("looking for a new version failed, so none is rolled: {error}"));
        let row = HistoryRow { detail, ..HistoryRow::bare(Some((&id).into()), Event::Refused, sender, now) };
        HistoryWriter { rows: &mut state.history_rows, items }.append(&row);
        state.gallery_check = None;
        return Ok(());
    }
    let Some(Gallery::Found(followers, versions)) = observed.gallery.take() else {
        return Err(vec![CampaignRead::Gallery(id.clone(), family.clone())]);
    };
    state.gallery_check = None;
    let Some((version, mut members)) = select_version(state, &followers.readable, &versions) else {
        return Ok(());
    };
    members.extend(followers.unreadable);
    let (image, request_id) = (family.at(&version), format!("version-{version}-{}", state.history_rows));
    let request =
        RunRequest::internal(&id.key(), request_id, sender, Job::Follow { image: image.clone() }, now);
    let mut campaign = Campaign::new(request, Some(image), members, now);
    let change =
        Change { field: "image".to_owned(), old: None, new: Some(version), disruption: Disruption::Reimage };
    campaign.record.changes.push(change);
    state.begin(campaign, items, now);
    Ok(())
}

/// Reads the status of every set in flight, once a step, and then moves the waves on.
fn advance(
    campaign: &mut Campaign,
    observed: &mut CampaignObservations,
    limits: Limits,
    now: Timestamp,
) -> Result<NextStep, Vec<CampaignRead>> {
    let seq = campaign.control_seq;
    let in_flight = campaign.members.iter_mut().filter(|member| member.is_in_flight());
    for (member, report) in in_flight.zip(observed.reports.drain(..)) {
        if let Some(report) = report {
            member.apply_report(report, seq);
            member.checked_at = Some(now);
        }
    }
    if !std::mem::replace(&mut observed.has_synced, true) && campaign.in_flight().next().is_some() {
        let last_control = campaign.last_control.map(|control| (seq, control));
        let sync = |member| {
            Box::new(MemberSync {
                campaign: campaign.request.clone(),
                image: campaign.image.clone(),
                member,
                last_control,
            })
        };
        return Err(campaign.in_flight().cloned().map(sync).map(CampaignRead::SyncMember).collect());
    }
    if campaign.direction == Direction::Paused && campaign.in_flight().any(|member| member.acked_seq < seq) {
        return Ok(NextStep::Wait(Waiting::PauseToReachSets, after(now, limits.poll.interval)));
    }
    campaign.stop_if_harmed();
    campaign.enter_next_wave(now);
    let due = campaign.checks_due(limits, now);
    if !due.is_empty() && !std::mem::replace(&mut observed.has_checked, true) {
        return Err(due
            .into_iter()
            .map(|id| {
                CampaignRead::CheckMember(
                    id,
                    campaign.image.clone(),
                    campaign.checks_since.filter(|since| *since <= now),
                )
            })
            .collect());
    }
    let mut has_news = false;
    for (id, finding) in observed.findings.drain(..) {
        has_news |= campaign.apply_finding(&id, finding, now);
    }
    if has_news {
        return Ok(NextStep::Checkpoint(Waiting::FinishedSets));
    }
    Ok(campaign.advance(&observed.replication, limits, now))
}
