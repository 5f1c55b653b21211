//! Campaigns and their plans, as a person reads them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use rollset_compute::{
    CampaignPlan, CampaignStatus, InstanceImpact, MemberState, Retreat, SetPlan, SetStatus, StageState,
    WaveStatus,
};
use rollset_spec::{Image, ScaleSetId, SetNames};

use super::details::Details;
use super::{counted, markdown, table};

const PLAN_HEADINGS: [&str; 7] = ["Wave", "Scale set", "Image", "From", "To", "Time", "Instances"];

/// How many sets a line names.
const MOST_NAMED: usize = 8;

pub fn status(status: &CampaignStatus) -> String {
    let name = if status.target.name().is_some() { status.target.to_string() } else { "campaign".to_owned() };
    let mut details = Details::new(&name, &status.run, None);
    let is_undone = status.run.direction == Some(Retreat::RollingBack);
    details.add(if is_undone { "undoes" } else { "image" }, status.image.iter().chain(&status.images));
    details.add("follow_image", status.follow_image.then_some("each new version starts these waves again"));
    for wave in &status.waves {
        let until = wave.bake_ends_at.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        details.add(
            "wave",
            [format!("{}: {}{until}; {}", wave.name, wave.state, describe(wave, status.sets.iter()))],
        );
    }
    let held =
        status.waves.iter().find(|wave| wave.state == StageState::AwaitingApproval).map(|wave| &*wave.name);
    let details = details.finish(&(&status.target).into(), &status.run, &status.controls, held);
    format!("{details}\n{}", campaign_sets(status))
}

/// The sets that a rollback would take back, in its order.
pub fn campaign_rollback(status: &CampaignStatus) -> String {
    let names = SetNames::of(status.sets.iter().map(|set| &set.target));
    let is_changed = |set: &&SetStatus| set.run_id.is_some() && set.state != MemberState::RolledBack;
    if !status.sets.iter().any(|set| is_changed(&set)) {
        return "No set is left to take back, so a rollback only ends the campaign.\n".to_owned();
    }
    let row = |set: &SetStatus| {
        let had = set.from.clone().unwrap_or_else(|| "-".to_owned());
        [wave_name(&status.waves, set), names.name(&set.target), set.state.to_string(), had]
    };
    let sets =
        table(["WAVE", "SCALE SET", "STATE", "IT HAD"], status.sets.iter().rev().filter(is_changed).map(row));
    let lead = "would roll these sets back to what was last seen to work, one wave at a time. That erases the OS disk \
        of each instance that has the change.";
    format!("rollset {lead}\n{sets}\n")
}

pub fn campaign_sets(status: &CampaignStatus) -> String {
    let names = SetNames::of(status.sets.iter().map(|set| &set.target));
    let row = |set: &SetStatus| {
        let has = set.image.as_ref().map(|image| format!("has {image}"));
        let change = set.to.is_some().then(|| {
            let [image, from, to] = images(set);
            let undid = if set.state == MemberState::RolledBack { "undid " } else { "" };
            format!("{undid}{image} {from} -> {to}")
        });
        let detail = change.or(has).into_iter().chain(set.reason.clone()).collect::<Vec<_>>().join("; ");
        [wave_name(&status.waves, set), names.name(&set.target), set.state.to_string(), detail]
    };
    table(["WAVE", "SCALE SET", "STATE", "DETAIL"], status.sets.iter().map(row)) + "\n"
}

pub fn plan(plan: &CampaignPlan) -> String {
    let headings = PLAN_HEADINGS.map(str::to_uppercase);
    let sets = table(headings.each_ref().map(String::as_str), plan_rows(plan));
    let sets = if plan.sets.is_empty() { String::new() } else { format!("\n{sets}\n") };
    format!("{}\n{}{sets}\n{}", plan.target, overview(plan), remarks(plan))
}

pub fn plan_in_markdown(plan: &CampaignPlan) -> String {
    let sets =
        if plan.sets.is_empty() { String::new() } else { markdown::table(PLAN_HEADINGS, plan_rows(plan)) };
    markdown::fenced(&(overview(plan) + &remarks(plan))) + &sets
}

fn wave_name(waves: &[WaveStatus], set: &SetStatus) -> String {
    waves
        .iter()
        .find(|wave| wave.wave == set.wave)
        .map_or_else(|| set.wave.to_string(), |wave| wave.name.clone())
}

fn duration(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}

/// What a wave holds, and what follows it.
fn describe<'a>(wave: &WaveStatus, sets: impl Iterator<Item = &'a SetStatus>) -> String {
    let mut parts = vec![counted(sets.filter(|set| set.wave == wave.wave).count(), "set")];
    parts.extend(wave.max_sets.map(|most| format!("{most} at a time")));
    parts.extend((!wave.bake.is_zero()).then(|| format!("a bake of {}", duration(wave.bake))));
    parts.extend(wave.checks.iter().map(|check| format!("the check {} ({})", check.name, check.kind)));
    parts.extend(wave.approval.then(|| "then approval".to_owned()));
    parts.join(", ")
}

/// The name of the set's image, and its versions before and after.
fn images(set: &SetStatus) -> [String; 3] {
    let [from, to] = [&set.from, &set.to].map(|image| image.as_ref().and_then(|it| it.parse::<Image>().ok()));
    let name = to.as_ref().map(Image::name).unwrap_or_default();
    let version =
        |image: Option<Image>| image.as_ref().and_then(Image::version).unwrap_or("latest").to_owned();
    [name, version(from), version(to)]
}

/// A set that is taken must not be mistaken for one that is left out.
fn names_in(plan: &CampaignPlan) -> SetNames {
    SetNames::of(plan.sets.iter().map(|it| &it.set.target).chain(plan.left_out.iter().map(|it| &it.target)))
}

fn plan_rows(plan: &CampaignPlan) -> impl Iterator<Item = [String; 7]> {
    let names = names_in(plan);
    plan.sets.iter().map(move |SetPlan { set, instances, refusals, likely_time, .. }| {
        let InstanceImpact { total, update, reimage, fewest_serving, .. } = *instances;
        let effect = match &set.reason {
            Some(reason) => format!("skipped: {reason}"),
            None if !refusals.is_empty() => "refused".to_owned(),
            None if update + reimage == 0 => format!("none of {total} to roll"),
            None => format!("{} of {total} to roll, at least {fewest_serving} serving", update + reimage),
        };
        let ([image, from, to], time) = (images(set), Some(*likely_time).filter(|time| !time.is_zero()));
        let (wave, name) = (wave_name(&plan.waves, set), names.name(&set.target));
        [wave, name, image, from, to, time.map(duration).unwrap_or_default(), effect]
    })
}

fn overview(plan: &CampaignPlan) -> String {
    let mut text = String::new();
    let changed = plan.sets.iter().filter(|set| set.has_work).count();
    let reimaged: usize = plan.sets.iter().filter(|set| set.has_work).map(|set| set.instances.reimage).sum();
    if changed > 0 {
        let (sets, disks, time) =
            (counted(plan.sets.len(), "set"), counted(reimaged, "OS disk"), duration(plan.likely_time));
        let _ = writeln!(text, "{changed} of {sets} to roll, which erases {disks}.");
        let _ = writeln!(text, "Likely time: about {time}, without waits for approvals and windows.");
    } else if !plan.is_refused() {
        text += "There is nothing to roll.\n";
    }
    for wave in &plan.waves {
        let time =
            wave.likely_time.filter(|time| !time.is_zero()).map(|time| format!(" About {}.", duration(time)));
        let sets = plan.sets.iter().map(|it| &it.set);
        let _ = writeln!(text, "Wave {}: {}.{}", wave.name, describe(wave, sets), time.unwrap_or_default());
    }
    text
}

/// What the plan leaves out, warns of and refuses. What several sets have in common is said once.
fn remarks(plan: &CampaignPlan) -> String {
    let names = names_in(plan);
    let some_of = |sets: &[&ScaleSetId], most: usize| {
        let more = if sets.len() > most { format!(" and {} more", sets.len() - most) } else { String::new() };
        sets.iter().take(most).map(|id| names.name(id)).collect::<Vec<_>>().join(", ") + &more
    };
    let mut lines = Vec::new();
    let left_out = |runs: bool| -> Vec<_> {
        plan.left_out.iter().filter(|it| it.runs_an_image == runs).map(|it| &it.target).collect()
    };
    for (label, sets, most) in
        [("No wave takes", left_out(true), usize::MAX), ("On other images", left_out(false), MOST_NAMED)]
    {
        lines.extend((!sets.is_empty()).then(|| format!("{label}: {}.", some_of(&sets, most))));
    }
    lines.extend(plan.notes.iter().map(|note| format!("Note: {note}.")));
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for SetPlan { set, notes, refusals, .. } in &plan.sets {
        let own = notes.iter().map(|it| ("Note", it)).chain(refusals.iter().map(|it| ("Refused", it)));
        own.for_each(|remark| shared.entry(remark).or_default().push(&set.target));
    }
    lines.extend(
        shared
            .iter()
            .map(|((label, text), sets)| format!("{label} for {}: {text}", some_of(sets, MOST_NAMED))),
    );
    lines.extend(plan.refusals.iter().map(|refusal| format!("Refused: {refusal}.")));
    lines.iter().map(|line| rollset_spec::printable(line) + "\n").collect()
}
