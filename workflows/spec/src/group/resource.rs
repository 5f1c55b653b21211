//! One resource of a group: how it differs from what Azure has, and the writes that bring it up to date.

use std::collections::BTreeSet;

use secrecy::SecretString;
use serde_json::{Value, json};

use super::{CarriedOver, ResourceKey, ResourceKind, fields, security};
use crate::catalog::scale_set::TAGS;
use crate::field::Field;
use crate::model::{MASK, set_owner};
use crate::plan::merge::{self, Merged};
use crate::plan::update::without_read_only;
use crate::secret::SecretKind;
use crate::{Change, Disruption, Image, Live, Model, Slot, Update, json};

/// The desired state of one resource. `S` stands for a secret, as in [`Model`].
pub struct Resource<S> {
    /// The resource's kind and name.
    pub key: ResourceKey,
    /// The number of the VM that a change to this resource disrupts, if any.
    pub machine: Option<u32>,
    /// The resources that must be up to date before this one is written.
    pub needs: Vec<ResourceKey>,
    /// Whether this is an OS disk, which is created with its VM and so has no owner tag.
    pub is_os_disk: bool,
    pub(super) model: Model<S>,
}

/// How a resource differs from what is wanted.
pub struct Diff {
    /// The changed fields. A disruption of *replace* means that the VM is replaced.
    pub changes: Vec<Change>,
    /// Warnings to show with the plan.
    pub notes: Vec<String>,
    /// Changes that cannot be made, each with its field and cure.
    pub refusals: Vec<String>,
    /// Whether Azure takes the change only while the VM is deallocated.
    pub needs_stop: bool,
    /// The write that changes only the tags, if they differ. It disrupts nothing.
    pub tags: Option<Update>,
    /// Whether anything other than the tags differs.
    pub changes_more_than_tags: bool,
    /// The write that makes every in-place change. With no changes, it makes Azure retry a failed resource.
    pub write: Update,
}

impl Diff {
    /// The greatest disruption among the changes.
    pub fn disruption(&self) -> Disruption {
        Disruption::greatest(&self.changes)
    }
}

impl<S> Resource<S> {
    /// Compares the resource with `live`. `previous` is as in [`plan`](crate::plan()), and `made_from` is the model
    /// whose secrets a VM was created with, if that is known.
    pub fn diff(&self, previous: &[&Self], made_from: Option<&Model<S>>, live: &Live, owner: &str) -> Diff
    where
        S: Clone + PartialEq,
    {
        let kind = self.key.kind;
        let mut wanted = self.model.clone();
        let mut notes = Vec::new();
        let [wanted_gb, live_gb] =
            [&wanted.body, live.body()].map(|body| fields::DISK_SIZE.get(body)?.as_u64());
        if let Some((wanted_gb, live_gb)) =
            wanted_gb.zip(live_gb).filter(|(wanted_gb, live_gb)| wanted_gb < live_gb)
        {
            // This is only a note, because a refusal would block the rollback of a run that grew the disk.
            notes.push(format!(
                "Azure cannot shrink a disk, so one of {live_gb} GB stays so, and not {wanted_gb} GB"
            ));
            json::remove(&mut wanted.body, fields::DISK_SIZE.path);
        }
        // A VM that was made from `latest` already has the version that `latest` meant then.
        if let Some(reference) = json::get(live.body(), fields::IMAGE_REFERENCE)
            && let Some((has, version)) =
                Image::from_arm(reference).zip(json::text(reference, "exactVersion"))
            && json::get(&wanted.body, fields::IMAGE_REFERENCE).and_then(Image::from_arm)
                == Some(has.at(version))
        {
            json::set(&mut wanted.body, fields::IMAGE_REFERENCE, has.to_arm());
        }
        let differs = |slot: &Slot, _: &str| {
            made_from.is_some_and(|model| model.secrets.get(slot) != self.model.secrets.get(slot))
        };
        let mut found = writable(kind, live);
        security::normalize(&mut found, &wanted.body);
        let merged = merge::merge(fields::of(kind), &models(previous), &wanted, &found, &differs);
        let Merged { mut body, touched, changes, mut refusals, .. } = merged;
        notes.extend(merged.notes);
        refusals.extend(security::priority_conflict(&body));
        assign_luns(&mut body);

        let retags =
            !self.is_os_disk && (live.owner() != Some(owner) || touched.iter().any(|it| is_tags(it)));
        if retags {
            set_owner(&mut body, Some(owner));
        }
        let tags = retags.then(|| Update::Patch(json!({ "tags": body["tags"] })));
        let others: Vec<_> = touched.into_iter().filter(|field| !is_tags(field)).collect();
        let needs_stop =
            others.iter().any(|field| kind == ResourceKind::Disk || field.path == fields::ACCELERATED.path);
        let write = match kind {
            ResourceKind::AvailabilitySet | ResourceKind::Storage | ResourceKind::Disk => {
                let mut patch = json!({ "tags": body.get("tags").cloned().unwrap_or_else(json::object) });
                for path in others.iter().map(|field| field.path) {
                    json::set(&mut patch, path, json::get(&body, path).cloned().unwrap_or_default());
                }
                Update::Patch(patch)
            }
            // The network provider's PATCH takes only tags, and no PATCH can remove a VM's identity or disk.
            ResourceKind::SecurityGroup | ResourceKind::PublicIp | ResourceKind::Nic | ResourceKind::Vm => {
                Update::Put(body)
            }
        };
        Diff { changes, notes, refusals, needs_stop, tags, changes_more_than_tags: !others.is_empty(), write }
    }

    /// Why Azure would refuse to create the resource, if that is known beforehand.
    pub fn refusal_to_create(&self) -> Option<String> {
        let body = &self.model.body;
        let is_basic = fields::IP_SKU.is(body, "Basic") || fields::IP_ALLOCATION.is(body, "Dynamic");
        let refusal = "Azure has retired Basic public IPs, and only those can be Dynamic; leave out public_ip_sku and \
                 allocation_method, which keeps the addresses that exist as they are";
        (self.key.kind == ResourceKind::PublicIp && is_basic).then(|| refusal.to_owned())
    }

    /// If `other` holds the DNS label that this public IP wants, the write that removes it from `other`.
    pub fn claim_label_of(&self, other: &Live) -> Option<Update> {
        let wanted = fields::DNS_LABEL.get(&self.model.body)?;
        let held = fields::DNS_LABEL.get(other.body())?;
        if !fields::DNS_LABEL.same(&wanted, &held) {
            return None;
        }
        let mut body = writable(ResourceKind::PublicIp, other);
        json::remove(&mut body, "properties.dnsSettings");
        Some(Update::Put(body))
    }

    /// The name for a new VM's OS disk, unless that name is taken.
    pub fn os_disk_name(&self) -> Option<&str> {
        json::text(&self.model.body, fields::OS_DISK_NAME)
    }

    pub(super) fn render(&self) -> Value {
        self.creation(|_, _| MASK.into())
    }

    fn creation(&self, show: impl Fn(SecretKind, &S) -> Value) -> Value {
        let mut body = self.model.body.clone();
        if self.key.kind == ResourceKind::PublicIp {
            for (field, default) in [(&fields::IP_SKU, "Standard"), (&fields::IP_ALLOCATION, "Static")] {
                let value = field.get(&body).unwrap_or_else(|| default.into());
                field.set(&mut body, &value);
            }
        }
        self.model.place_secrets_of(fields::of(self.key.kind), &mut body, show);
        json::canonical(body)
    }
}

impl Resource<SecretString> {
    /// The body of the PUT that creates the resource, with the owner tag. Only a VM uses the other arguments.
    pub fn create_body<D: Clone>(
        &self,
        owner: &str,
        os_disk: Option<&str>,
        carried_over: Option<&CarriedOver>,
        previous: &[&Resource<D>],
    ) -> Value {
        let mut body = self.creation(SecretKind::to_arm);
        if let Some(name) = os_disk {
            json::set(&mut body, fields::OS_DISK_NAME, name.into());
        }
        if let Some(carried_over) = carried_over {
            carried_over.apply_to(&models(previous), &self.model, &mut body);
        }
        set_owner(&mut body, Some(owner));
        json::canonical(body)
    }
}

fn models<D: Clone>(resources: &[&Resource<D>]) -> Vec<Model<D>> {
    resources.iter().map(|resource| resource.model.clone()).collect()
}

fn is_tags(field: &Field) -> bool {
    field.path == TAGS.path
}

/// A GET's body, without its read-only fields.
pub(super) fn writable(kind: ResourceKind, live: &Live) -> Value {
    let mut body = without_read_only(live.body().clone());
    json::remove_all(&mut body, fields::read_only(kind));
    json::remove(&mut body, "properties.resourceGuid");
    for list in [&fields::RULES, &fields::IP_CONFIGURATIONS] {
        for item in json::items_mut(&mut body, list.path) {
            json::remove_all(item, &["etag", "type", "properties.provisioningState"]);
        }
    }
    body
}

/// Gives a disk whose LUN is taken the lowest free one. New disks come last, so attached disks keep theirs.
pub(super) fn assign_luns(vm: &mut Value) {
    let disks = json::items_mut(vm, fields::DATA_DISKS.path);
    let mut used: BTreeSet<u64> = disks.iter().filter_map(|disk| disk["lun"].as_u64()).collect();
    let mut taken = BTreeSet::new();
    for disk in disks {
        if !disk["lun"].as_u64().is_some_and(|lun| taken.insert(lun)) {
            let free = (0..=used.len() as u64).find(|lun| !used.contains(lun)).unwrap_or_default();
            used.insert(free);
            json::set(disk, "lun", free.into());
        }
    }
}
