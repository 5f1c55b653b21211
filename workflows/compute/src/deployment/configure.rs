//! `configure`, which stores a set's policy. It waits for no run, takes over from none, and writes nothing to Azure.

use jiff::Timestamp;
use rollset_engine::StateUpdate;
use rollset_spec::Configure;
use serde_json::{Map, Value, json};

use super::automation::AutomationSettings;
use super::enrolment::Enrolment;
use super::fingerprint::Disk;
use super::state::{DeploymentState, Phase, Run};
use super::submission::Submission;
use crate::checks::lacks_check;
use crate::run::{Admission, Event, HistoryRow, Job, RunRequest, RunState, describe_keys, items};

pub(crate) fn configure(
    state: &mut DeploymentState,
    submission: &Submission,
    configure: &Configure,
    enrolment: Option<&Enrolment>,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let (id, request, set) =
        (&submission.id, submission.request.clone().with_job(Job::Configure), &mut state.set);
    let last_sent = set.automation.as_ref().and_then(|automation| automation.configured.sent);
    if !submission.is_direct && last_sent.is_some_and(|last| request.sent.precedes(&last)) {
        let reason = "a `configure` that was sent later has already been stored";
        return StateUpdate::Unchanged(Admission::Declined(reason.to_owned()));
    } else if id.is_group() && set.applied.is_none() && configure.automation.drift.is_some() {
        let reason =
            "drift: rollset has applied no spec to this group, so there is nothing to compare it with";
        return StateUpdate::Unchanged(Admission::Refused(reason.to_owned()));
    }
    let mut settings = set.automation.clone().unwrap_or_else(AutomationSettings::unwatched);
    settings.configure(configure);
    if let Some(reason) = settings.policy().refusal_of_budget() {
        return StateUpdate::Unchanged(Admission::Refused(reason.to_owned()));
    }
    let known: Vec<_> = set.policy().checks.iter().map(|check| check.name.clone()).collect();
    let mut unset_checks = configure.unset.iter().filter_map(|key| key.strip_prefix("checks."));
    if let Some(name) = unset_checks.find(|name| !known.iter().any(|it| it == name)) {
        let reason = format!("unset: the policy {}", lacks_check(name, &known));
        return StateUpdate::Unchanged(Admission::Refused(reason));
    }
    let automation = set.automation.insert(settings);
    automation.configured.sent = Some(request.sent);
    let stored = shown_keys(configure);
    let active = state.run.iter().filter(|run| !run.record.state().is_final()).map(|run| &run.request);
    let mut since = std::mem::take(&mut automation.configured.since);
    for RunRequest { run_id, .. } in active.chain(&state.queue).filter(|it| it.job.automation().is_some()) {
        let keys = since.remove(run_id).into_iter().flatten().chain(stored.keys().cloned());
        let keys = keys.chain(configure.rollout.replaced_keys());
        automation.configured.since.insert(run_id.clone(), keys.collect());
    }
    if let Some(Enrolment { disk, location, unique_id }) = enrolment {
        // What the set has now may be drift, if rollset owns it.
        let wanted = automation
            .image
            .clone()
            .filter(|image| set.applied.is_some() && disk.image.as_ref() != Some(image));
        let disk =
            wanted.map_or_else(|| disk.clone(), |image| Disk { image: Some(image), ..Disk::default() });
        automation.record_image(&disk, location, false);
        if set.applied.is_none() {
            set.outputs.id = Some(id.clone());
            set.outputs.unique_id.clone_from(unique_id);
        }
    }
    set.repairs = None;
    if stored.contains_key("notify") {
        let requests = state.run.iter_mut().map(|run| &mut run.request).chain(&mut state.queue);
        requests.for_each(|earlier| earlier.job.forget_receivers());
    }

    let mut run = Run { phase: Phase::Over, ..Run::new(request, set, now) };
    run.record.end(RunState::Succeeded, None, now);
    let row = HistoryRow::new(id, &run.request, Event::Ended, RunState::Succeeded, now);
    let (mut items, run_id) = (vec![submission.stored(None)], run.request.run_id.clone());
    state.report_state(
        &mut items,
        id,
        &HistoryRow { detail: Some(describe_keys(&stored)), ..row },
        run.status(),
    );
    state.id.get_or_insert_with(|| id.clone());
    // `status` goes on showing the last run that changed anything, which may be one to resume.
    match state.run.take_if(|last| last.request.job == Job::Configure) {
        None if state.run.is_some() => items.push(items::archive(&run.status())),
        last => {
            items.extend(last.map(|last| items::archive(&last.status())));
            state.run = Some(run);
        }
    }
    StateUpdate::Commit(items, Admission::Accepted(run_id))
}

/// Every key that `configure` stores or drops, as the history shows it.
fn shown_keys(Configure { rollout, automation, notify, unset, .. }: &Configure) -> Map<String, Value> {
    let mut keys = rollout.shown();
    keys.extend(automation.drift.map(|drift| ("drift".to_owned(), drift.to_string().into())));
    keys.extend(automation.follow_image.map(|it| ("follow_image".to_owned(), json!(it))));
    if !notify.is_empty() {
        keys.insert(
            "notify".to_owned(),
            notify.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ").into(),
        );
    }
    keys.extend(unset.iter().map(|key| (key.clone(), "(unset)".into())));
    keys
}
