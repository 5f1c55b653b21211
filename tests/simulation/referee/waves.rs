//! Promises 2, 8, 9 and 10 for a campaign from a file: which sets it changes, and what must have come first.
//!
//! The waves are worked out from the file as it was sent and from the sets as Azure has them. A set's run is judged as it
//! is accepted, and the verdict counts once the run writes, since a run that only watches may come at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Target, after};
use rollset_simulator::{Azure, SetTruth};
use serde_json::{Value, json};

use super::runs::{Direction, Turn, keys_of};
use super::stages::over;
use super::verdicts::{Check, Waiver};
use super::{Referee, checks};

const ORDER: Check = Check(10, "wave's order, bake and approval");
const WIDTH: Check = Check(10, "sets at once");
const WATCHED: Check = Check(8, "fresh reading of finished waves");
const APPLIED: Check = Check(2, "campaign's success");
const BACK: Check = Check(9, "campaign's rollback");

#[derive(Default)]
pub struct Waves {
    /// By run id.
    campaigns: BTreeMap<String, Campaign>,
    /// The last file that each campaign was started with, which a new version runs again.
    files: BTreeMap<Target, Value>,
    /// When each set was last read.
    read_at: BTreeMap<Target, Timestamp>,
    /// What was wrong with each run when it was accepted.
    verdicts: BTreeMap<(Target, String), Vec<Verdict>>,
}

/// A check, and what it found wrong.
type Verdict = (Check, Option<String>);

struct Campaign {
    target: Target,
    file: Value,
    members: BTreeMap<Target, Member>,
    approved_at: Vec<Timestamp>,
    overridden: BTreeSet<String>,
    /// For each `rollback` or `resume` of it, the lowest wave that has been asked to roll back.
    rolled_back_to: BTreeMap<String, usize>,
}

struct Member {
    wave: usize,
    from: String,
    to: String,
    /// The first success since the campaign last changed it.
    done_at: Option<Timestamp>,
    runs: usize,
    is_changing: bool,
}

fn image_in(set: &SetTruth) -> String {
    let image = &set.model["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"]["id"];
    image.as_str().unwrap().to_lowercase()
}

/// The definition, and the version's numbers.
fn split(image: &str) -> (&str, Vec<u32>) {
    let (definition, version) = image.split_once("/versions/").unwrap_or((image, ""));
    (definition, version.split('.').filter_map(|part| part.parse().ok()).collect())
}

fn texts(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(str::to_lowercase).collect()
}

fn selects(wave: &Value, id: &str, set: &SetTruth) -> bool {
    let is_in_scope = texts(&wave["scopes"]).iter().any(|scope| id.starts_with(&format!("{scope}/")));
    let mut tags = wave["tags"].as_object().into_iter().flatten();
    let has_tags = tags
        .all(|(name, values)| texts(&set.model["tags"][name]).iter().any(|it| texts(values).contains(it)));
    let lists = |key: &str| texts(&wave[key]).iter().any(|listed| listed == id);
    ((is_in_scope && has_tags) || lists("targets")) && !lists("exclude")
}

/// The campaign that a request id of a set is from.
fn run_of(request_id: &str) -> Option<&str> {
    request_id.strip_prefix("campaign-")?.split('-').next()
}

impl Waves {
    /// What a person would have sent the set. The outer `None` says that the campaign has no file.
    #[expect(clippy::option_option, reason = "a campaign with a file may have no such set")]
    pub fn request_for(&self, run: &str, set: &Target) -> Option<Option<Value>> {
        let Campaign { file, members, .. } = self.campaigns.get(run)?;
        Some(members.get(set).map(|member| {
            let rollout = over(&keys_of(file), &keys_of(&file["waves"][member.wave]));
            json!({ "action": "roll", "image": member.to, "rollout": rollout, "emergency": file["emergency"] })
        }))
    }
}

impl Campaign {
    fn new(target: &Target, file: Value, images: &[String], sets: &[SetTruth]) -> Self {
        let member = |set: &SetTruth| {
            let (id, from) = (set.id.to_lowercase(), image_in(set));
            let wave = file["waves"].as_array()?.iter().position(|wave| selects(wave, &id, set))?;
            let is_next = |to: &&String| split(to).0 == split(&from).0 && split(to).1 >= split(&from).1;
            let to = images.iter().find(is_next)?.clone();
            Some((Target::new(id), Member { wave, from, to, done_at: None, runs: 0, is_changing: false }))
        };
        let (members, target) = (sets.iter().filter_map(member).collect(), target.clone());
        Self {
            target,
            file,
            members,
            approved_at: Vec::new(),
            overridden: BTreeSet::new(),
            rolled_back_to: BTreeMap::new(),
        }
    }

    fn in_wave(&self, wave: usize) -> impl Iterator<Item = (&Target, &Member)> {
        self.members.iter().filter(move |(_, member)| member.wave == wave)
    }
}

impl Referee {
    pub fn set_read(&mut self, path: &str, now: Timestamp) {
        if !self.waves.campaigns.is_empty() {
            self.waves.read_at.insert(Target::new(path.to_lowercase()), now);
        }
    }

    pub(super) fn follow_waves(&mut self, target: &Target, row: &Value, azure: &mut Azure, now: Timestamp) {
        let text = |key: &str| row[key].as_str().unwrap_or_default();
        let (id, time) = (text("request_id"), text("time").parse().unwrap());
        if target.as_str().starts_with("campaign:campaign/") {
            return self.follow_campaign(target, row, time, azure, now);
        }
        let Some((run, campaign)) =
            run_of(id).and_then(|run| Some((run, self.waves.campaigns.get_mut(run)?)))
        else {
            return;
        };
        let Some(member) = campaign.members.get_mut(target) else { return };
        let wave = member.wave;
        match (text("event"), text("action")) {
            ("accepted", "roll") => {
                member.runs += 1;
                let verdicts = self.gates_before(&self.waves.campaigns[run], wave, now);
                self.waves.verdicts.insert((target.clone(), id.to_owned()), verdicts);
            }
            // A set that was being watched or tried again is rolled back at once, beside the last wave.
            ("accepted", "rollback") if member.runs == 1 => {
                let lowest =
                    campaign.rolled_back_to.entry(id.split('-').nth(2).unwrap().to_owned()).or_insert(wave);
                let is_late = std::mem::replace(lowest, wave) < wave;
                let is_early = campaign.members.values().any(|other| other.wave > wave && other.is_changing);
                self.judge(
                    BACK,
                    (is_late || is_early).then(|| format!("{target} is rolled back out of turn")),
                    None,
                );
            }
            ("ended", _) => {
                member.is_changing = false;
                member.done_at = member.done_at.or((text("state") == "succeeded").then_some(time));
            }
            _ => {}
        }
    }

    fn follow_campaign(
        &mut self,
        target: &Target,
        row: &Value,
        time: Timestamp,
        azure: &mut Azure,
        now: Timestamp,
    ) {
        let text = |key: &str| row[key].as_str().unwrap_or_default();
        let request = self.requests.get(text("request_id")).cloned();
        if text("event") == "started" {
            let file = request.or_else(|| self.waves.files.get(target).cloned()).unwrap();
            self.waves.files.insert(target.clone(), file.clone());
            // `preset: careful` makes waves of its own, which the scenarios judge.
            if file["rollout"]["preset"].is_null() {
                let images: Vec<_> = text("detail")
                    .split(' ')
                    .filter(|it| it.starts_with('/'))
                    .map(str::to_lowercase)
                    .collect();
                let campaign = Campaign::new(target, file, &images, &azure.truths(now));
                self.waves.campaigns.insert(text("run_id").to_owned(), campaign);
            }
        }
        let Some(campaign) = self.waves.campaigns.get_mut(text("run_id")) else { return };
        match (text("event"), text("action"), text("state")) {
            ("accepted", "approve", _) if request_is(&self.requests, text("request_id"), "approve") => {
                campaign.approved_at.push(time);
            }
            ("accepted", "resume", _) => {
                campaign.overridden.extend(texts(&self.requests[text("request_id")]["override"]));
            }
            ("ended", _, end @ ("succeeded" | "rolled_back")) => {
                let is_wrong = |(set, member): &(&Target, &Member)| {
                    let has = image_in(&azure.truth(now, set.as_str()).unwrap());
                    match end {
                        // No set is taken down from a higher version, which somebody may have given it since.
                        "succeeded" if split(&has).1 > split(&member.to).1 => false,
                        "succeeded" => has != member.to || member.done_at.is_none(),
                        _ => has == member.to && member.from != member.to,
                    }
                };
                let wrong = campaign.members.iter().find(is_wrong).map(|(set, _)| set);
                let waiver =
                    wrong.and_then(|set| self.sets.get(set)?.waiver()).filter(|it| *it == Waiver::LateCall);
                let fault = wrong.map(|set| format!("the campaign has {end} without {set}"));
                self.judge(if end == "succeeded" { APPLIED } else { BACK }, fault, waiver);
            }
            _ => {}
        }
    }

    /// What must have happened before a set of `wave` is started.
    fn gates_before(&self, campaign: &Campaign, wave: usize, now: Timestamp) -> Vec<(Check, Option<String>)> {
        let mut must_read = Vec::new();
        for number in 0..wave {
            let keys = if campaign.file["emergency"].is_string() {
                &Value::Null
            } else {
                &campaign.file["waves"][number]
            };
            let broken =
                |what: &str| vec![(ORDER, Some(format!("wave {wave} began before wave {number} {what}")))];
            let Some(done) = campaign.in_wave(number).map(|(_, it)| it.done_at).collect::<Option<Vec<_>>>()
            else {
                return broken("was done");
            };
            let bake = keys["bake"].as_str().filter(|_| !done.is_empty()).map_or(Duration::ZERO, |bake| {
                Duration::try_from(bake.parse::<jiff::SignedDuration>().unwrap()).unwrap()
            });
            let done_at = done.into_iter().max().unwrap_or(Timestamp::MIN);
            // An earlier wave that is rolled again has its own gate again, and the later gates that have passed stand.
            let mut ends_at = if done_at == Timestamp::MIN { done_at } else { after(done_at, bake) };
            if now < ends_at {
                return broken("had baked");
            }
            if keys["approval"] == true {
                let Some(at) = campaign.approved_at.iter().find(|at| **at >= ends_at) else {
                    return broken("was approved");
                };
                ends_at = *at;
            }
            let answers = self.sets.get(&campaign.target).map(|history| &history.answers);
            let is_unpassed = |check: &Value| {
                !campaign.overridden.contains(check["name"].as_str().unwrap())
                    && !answers.is_some_and(|it| it.has_passed(check, None, ends_at))
            };
            if checks::listed(keys).iter().any(is_unpassed) {
                return broken("had passed its checks");
            }
            // With nothing to wait for, the runs that have just ended are the fresh reading of their own sets.
            let is_own_reading = |member: &Member| member.wave == number && ends_at == done_at;
            let earlier = campaign.members.iter().filter(|(_, it)| it.wave <= number && !is_own_reading(it));
            must_read.extend(earlier.map(|(set, _)| (set, ends_at)));
        }
        let stale = must_read
            .into_iter()
            .find(|(set, since)| self.waves.read_at.get(set).is_none_or(|at| at < since));
        let stale = stale.map(|(set, _)| format!("wave {wave} began, and {set} had not been read afresh"));
        vec![(ORDER, None), (WATCHED, stale)]
    }

    /// Judges a write that is about to be sent.
    pub(super) fn judge_wave(&mut self, target: &Target, turn: &Turn) {
        let Some(campaign) = run_of(&turn.request_id).and_then(|run| self.waves.campaigns.get_mut(run))
        else {
            return;
        };
        let Some(member) = campaign.members.get_mut(target) else { return };
        let is_open = self.sets[target].turns.is_open;
        let (wave, is_forward) = (member.wave, turn.direction == Direction::Forward);
        // A run that only watches may take its own set's change back, whatever else is in flight.
        if !is_open || !(is_forward || turn.request["by_campaign"] == true) {
            return;
        }
        member.is_changing = true;
        member.done_at.take_if(|_| is_forward);
        let most = campaign.file["waves"][wave]["max_sets"]
            .as_u64()
            .map_or(usize::MAX, |most| most.try_into().unwrap());
        let count =
            campaign.in_wave(wave).filter(|(_, it)| it.is_changing && (is_forward || it.runs == 1)).count();
        self.judge(
            WIDTH,
            (count > most).then(|| format!("{count} sets of wave {wave} are changed at once")),
            None,
        );
        for (check, fault) in
            self.waves.verdicts.remove(&(target.clone(), turn.request_id.clone())).into_iter().flatten()
        {
            self.judge(check, fault, None);
        }
    }
}

fn request_is(requests: &BTreeMap<String, Value>, id: &str, action: &str) -> bool {
    requests.get(id).is_some_and(|request| request["action"] == action)
}
