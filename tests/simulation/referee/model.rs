//! Promise 6: each write to a scale set itself.

use std::collections::BTreeSet;

use rollset_simulator::{Call, CallKind, SetTruth};
use serde_json::Value;

use super::gates::{WINDOW, is_shut};
use super::runs::{Direction, Turn};
use super::stages::stages;
use super::verdicts::{Check, Waiver};
use super::{CONSENT, Dispatch, Referee, SetHistory, is_manual, is_owned};

const CAPACITY: Check = Check(6, "capacity");
const DATA_DISKS: Check = Check(6, "data disks");
const GROWTH: Check = Check(8, "growth");

const PROFILE: &str = "/properties/virtualMachineProfile";

fn foreign_extensions(set: &SetTruth) -> BTreeSet<&str> {
    let extensions =
        set.model.pointer(PROFILE).and_then(|profile| profile["extensionProfile"]["extensions"].as_array());
    let foreign =
        extensions.into_iter().flatten().filter(|each| each["properties"]["publisher"] == "Contoso.Security");
    foreign.filter_map(|extension| extension["name"].as_str()).collect()
}

/// No request in these tests lists a pool.
fn foreign_pools(set: &SetTruth) -> BTreeSet<String> {
    let address = "networkProfile/networkInterfaceConfigurations/0/properties/ipConfigurations/0";
    let pools = set.model.pointer(&format!("{PROFILE}/{address}/properties/loadBalancerBackendAddressPools"));
    pools
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .map(|pool| pool.to_string().to_lowercase())
        .collect()
}

fn without_image(set: &SetTruth) -> Value {
    let mut model = set.model.clone();
    model.pointer_mut(&format!("{PROFILE}/storageProfile/imageReference")).map(Value::take);
    model
}

pub fn capacity(set: &SetTruth) -> u64 {
    set.model["sku"]["capacity"].as_u64().unwrap_or(0)
}

fn luns(set: &SetTruth) -> BTreeSet<u64> {
    let disks =
        set.model.pointer(PROFILE).and_then(|profile| profile["storageProfile"]["dataDisks"].as_array());
    disks.into_iter().flatten().filter_map(|disk| disk["lun"].as_u64()).collect()
}

/// Whether the request consents to losing data. The consent does not reach to undoing its change.
fn allows_data_loss(turn: &Turn) -> bool {
    turn.direction == Direction::Forward && turn.request["rollout"]["allow_data_loss"] == true
}

impl SetHistory {
    /// The current run has sent a write to the set, or may have.
    pub(super) fn may_have_written(&mut self) {
        let Turn { request, direction, .. } = &self.turns.current;
        self.has_unconfirmed_write |= request["action"] != "roll" || *direction != Direction::Forward;
        self.capacities.extend(request["spec"]["instances"].as_u64());
    }

    fn fault_in_capacity(&self, turn: &Turn, from: u64, to: u64) -> Option<String> {
        let asked =
            turn.request["spec"]["instances"].as_u64().filter(|_| turn.direction == Direction::Forward);
        let earlier = || self.capacities.iter().filter(|earlier| Some(**earlier) != asked);
        let is_allowed = match asked {
            _ if from == to || self.has_unseen_past => true,
            Some(asked) if from < to => to <= asked && (earlier().next().is_some() || self.has_foreign_past),
            Some(asked) => {
                to == asked && (allows_data_loss(turn) || earlier().any(|earlier| *earlier >= from))
            }
            None => false,
        };
        (!is_allowed).then(|| format!("took the capacity from {from} to {to}"))
    }
}

impl Referee {
    pub(super) fn wrote_set(
        &mut self,
        dispatch: &Dispatch,
        call: &Call,
        before: Option<&SetTruth>,
        after: Option<&SetTruth>,
    ) {
        let (invocation, target) = (&dispatch.invocation, &dispatch.target);
        let turn @ Turn { request_id, request, rules, direction } = &invocation.turn;
        let (action, is_forward) =
            (request["action"].as_str().unwrap_or("apply"), *direction == Direction::Forward);
        let blame = |fault: Option<String>| {
            fault.map(|fault| format!("the {:?} for {request_id} {fault}", call.kind))
        };
        let builds = [before, after].map(|set| set.map(|set| self.goal(target, set)));
        let is_cancelled =
            self.requests.values().any(|it| matches!(it["action"].as_str(), Some("cancel" | "rollback")));

        let history = self.history(target);
        let sent = call.body.as_ref().filter(|body| body.as_object().is_some_and(|it| it.keys().eq(["sku"])));
        let to = sent.and_then(|body| body["sku"]["capacity"].as_u64());
        if let (Some(surge), Some(before), Some(to)) = (&history.surge, before, to)
            && surge.is_trim(before, to)
        {
            let fault =
                surge.is_too_few(to.try_into().unwrap()).then(|| format!("took the capacity to {to}"));
            return self.judge(CAPACITY, blame(fault), Some(Waiver::Race));
        }
        history.turns.progress.has_written = true;
        history.open_waiver.iter_mut().for_each(|open| open.has_written_since = true);
        // One that only takes another's place is a repair's, which has fallen due in the same instant.
        let count = |set: Option<&SetTruth>| set.map_or(0, |set| set.instances.len());
        let is_new = |vm: &&String| {
            count(after) > count(before)
                && before.is_none_or(|set| set.instances.iter().all(|old| old.vm_id != **vm))
        };
        let created =
            after.into_iter().flat_map(|set| &set.instances).map(|instance| &instance.vm_id).filter(is_new);
        history.turns.progress.created.extend(created.clone().cloned());
        history.turns.progress.changed.extend(created.cloned());
        let is_change = builds[0] != builds[1];
        history.turns.progress.changes_data_disks |=
            before.zip(after).is_some_and(|(before, after)| luns(before) != luns(after));
        if let (Some(build), true) = (&builds[1], is_change && is_forward) {
            history.models.tried(build, history.turns.progress.changes_data_disks);
        }
        let (Some(before), Some(after)) = (before, after) else { return };

        let tags = |set: &SetTruth, name: &String| set.model["tags"].get(name).is_some();
        let lost_tag = history.foreign_tags.iter().find(|name| tags(before, name) && !tags(after, name));
        let may_take = is_owned(before) || request["adopt"] == true;
        let may_delete = action == "delete" || request["rollout"]["max_disruption"] == "replace";
        let is_removal = matches!(call.kind, CallKind::DeleteSet | CallKind::CancelRollingUpgrade);
        let fault = if call.kind == CallKind::CancelRollingUpgrade
            && (is_cancelled || request_id.starts_with("campaign-"))
        {
            None
        } else if is_removal {
            (!(may_take && may_delete)).then(|| "had no consent".to_owned())
        } else if let Some(name) = lost_tag {
            Some(format!("removed the tag {name}"))
        } else if !foreign_extensions(before).is_subset(&foreign_extensions(after)) {
            Some("removed somebody else's extension".to_owned())
        } else if !foreign_pools(before).is_subset(&foreign_pools(after)) {
            Some("took the instances out of somebody else's pool".to_owned())
        } else if (!may_take || (action == "roll" && is_forward))
            && without_image(before) != without_image(after)
        {
            Some("changed more than the image".to_owned())
        } else {
            (!may_take && !["roll", "rollback", "repair"].contains(&action))
                .then(|| "wrote a foreign set".to_owned())
        };
        let (from, to) = (capacity(before), capacity(after));
        let resize = history.fault_in_capacity(turn, from, to);
        let race = Waiver::Race.when(history.scaled_during >= invocation.number);
        let open_waiver = history.waiver();
        self.judge(CONSENT, blame(fault), None);
        self.judge(CAPACITY, blame(resize), race);
        let loses_disk = !luns(before).is_subset(&luns(after)) && !allows_data_loss(turn);
        self.judge(DATA_DISKS, blame(loses_disk.then(|| "removed a data disk".to_owned())), None);
        if is_change && is_forward {
            let is_untried = to > from && is_manual(after) && rules.all(|rules| stages(rules, 1)[0].size > 0);
            let fault = is_untried.then(|| format!("added {} instances on an untried model", to - from));
            self.judge(GROWTH, blame(fault), race.or(open_waiver));
            let is_late = is_shut(rules, &[invocation.began, invocation.committed_at]);
            self.judge(WINDOW, blame(is_late.then(|| "was sent outside the window".to_owned())), None);
        }
    }
}
