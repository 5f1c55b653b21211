//! Builds a group's plan, in which a change to many resources is one row.

use std::collections::{BTreeSet, HashMap};

use super::{DesiredResources, ResourceKey, ResourceKind};
use crate::catalog::group as input;
use crate::plan::merge;
use crate::text::truncated;
use crate::{Change, Disruption, Plan, PlanKind, ScaleSetId};

/// Gathers what is to happen to each resource.
pub struct PlanSummary {
    id: ScaleSetId,
    /// Each change, with the numbers of the resources that it is made to.
    rows: Vec<(&'static str, Change, BTreeSet<u32>)>,
    places: HashMap<(&'static str, Change), usize>,
    notes: Vec<String>,
    refusals: Vec<String>,
}

impl PlanSummary {
    /// An empty summary for the group `id`.
    pub fn new(id: &ScaleSetId) -> Self {
        Self { id: id.clone(), rows: vec![], places: HashMap::new(), notes: vec![], refusals: vec![] }
    }

    /// Records that a resource will be created.
    pub fn create(&mut self, key: &ResourceKey, machine: Option<u32>) {
        self.change(key, machine, &whole_resource(None, Some(key.name.clone())));
    }

    /// Records that a resource will be deleted.
    pub fn delete(&mut self, key: &ResourceKey, machine: Option<u32>) {
        self.change(key, machine, &whole_resource(Some(key.name.clone()), None));
    }

    /// Records that a field of a resource will change.
    pub fn change(&mut self, key: &ResourceKey, machine: Option<u32>, change: &Change) {
        let number = machine.or_else(|| key.number_in(&self.id));
        let general = |text: &String| self.generalise(text, number);
        let mut change = Change {
            field: general(&change.field),
            old: change.old.as_ref().map(general),
            new: change.new.as_ref().map(general),
            disruption: change.disruption,
        };
        // A VM has several disks, which only their names tell apart.
        if key.kind == ResourceKind::Disk && !change.field.is_empty() {
            change.field = format!("{}.{}", truncated(&general(&key.name), 80), change.field);
        }
        let label = key.kind.into();
        let place = *self.places.entry((label, change.clone())).or_insert(self.rows.len());
        if place == self.rows.len() {
            self.rows.push((label, change, BTreeSet::new()));
        }
        self.rows[place].2.extend(number);
    }

    /// Adds a warning, unless the summary already has it.
    pub fn note(&mut self, note: impl Into<String>) {
        add_once(&mut self.notes, note.into());
    }

    /// Adds a reason to refuse the plan, unless the summary already has it.
    pub fn refuse(&mut self, refusal: impl Into<String>) {
        add_once(&mut self.refusals, refusal.into());
    }

    /// The plan. `created` is the group, if none of it exists yet.
    pub fn plan<S>(self, created: Option<&DesiredResources<S>>) -> Plan {
        let inputs = input::FIELDS.iter().filter(|field| field.is_compared());
        let mut changes = created.map(|group| merge::describe(inputs, &group.model)).unwrap_or_default();
        changes.extend(self.rows.into_iter().map(|(label, change, numbers)| {
            let dot = if change.field.is_empty() { "" } else { "." };
            Change { field: format!("{label}{}{dot}{}", ranges(&numbers), change.field), ..change }
        }));
        let kind = if created.is_some() { PlanKind::Create } else { PlanKind::of(&changes) };
        Plan { kind, changes, notes: self.notes, refusals: self.refusals }
    }

    /// Writes `*` for the resource's number wherever one of the group's names has it.
    fn generalise(&self, text: &str, number: Option<u32>) -> String {
        let Some(number) = number else { return text.to_owned() };
        let host = self.id.name();
        let words = ["vmLinux", "vmWindows", "nic", "ip", "pip", "osdisk", "datadisk", "extradisk"];
        let stems =
            words.map(|word| format!("{host}-{word}-")).into_iter().chain([format!("osdisk-{host}-")]);
        stems.fold(text.to_owned(), |text, stem| {
            let own = text.split_once(&format!("{stem}{number}"));
            match own.filter(|(_, rest)| !rest.starts_with(|c: char| c.is_ascii_digit())) {
                Some((before, rest)) => format!("{before}{stem}*{rest}"),
                None => text,
            }
        })
    }
}

fn whole_resource(old: Option<String>, new: Option<String>) -> Change {
    Change { field: String::new(), old, new, disruption: Disruption::None }
}

fn add_once(list: &mut Vec<String>, text: String) {
    if !list.contains(&text) {
        list.push(text);
    }
}

/// Formats `numbers` as `[0-2,5]`, or as nothing if there are none.
fn ranges(numbers: &BTreeSet<u32>) -> String {
    let numbers: Vec<u32> = numbers.iter().copied().collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    if numbers.is_empty() { String::new() } else { format!("[{}]", runs.collect::<Vec<_>>().join(",")) }
}
