//! What a write leaves as it is, whatever the model says: the capacity that others have given the set, and its data.

use rollset_spec::{Disruption, Live, Model, Rollout};

use crate::deployment::Terms;
use crate::secrets::Digest;

#[derive(Default)]
pub(super) struct Kept {
    /// The set's capacity without a surge's extra instances, unless the models are to be compared as they are.
    capacity: Option<u64>,
    /// The capacity that the write is to set, if it is to set one.
    resize: Option<u64>,
    /// Whether the set has more instances than any spec asked for.
    has_grown: bool,
    /// The LUNs of the data disks that stay as they are.
    data_disks: Vec<u64>,
    /// The LUNs of those that the write would remove.
    lost_disks: Vec<u64>,
    pub note: Option<String>,
}

impl Kept {
    pub fn new(
        terms: Terms<'_>,
        previous: &[Model<Digest>],
        wanted: &Model<Digest>,
        live: Option<&Live>,
    ) -> Self {
        let Some(live) = live.filter(|_| !previous.is_empty()) else { return Self::default() };
        let own = |capacity| terms.set.surge.as_ref().map_or(capacity, |surge| surge.own_capacity(capacity));
        let mut kept = Self { capacity: live.capacity().map(own), ..Self::default() };
        if terms.is_undoing {
            return Self { data_disks: live.data_disks(), ..kept };
        }
        let is_dropped = |lun: &u64| {
            !wanted.data_disks().contains(lun) && previous.iter().any(|it| it.data_disks().contains(lun))
        };
        kept.lost_disks = live.data_disks().into_iter().filter(is_dropped).collect();

        let Some((asked, has)) = wanted.capacity().zip(kept.capacity).filter(|_| terms.is_new_change())
        else {
            return kept;
        };
        let earlier: Vec<_> = previous.iter().map(Model::capacity).collect();
        let is_edited =
            earlier.iter().any(|count| *count != Some(asked)) || terms.set.owed_capacity == Some(asked);
        let is_lowered = earlier.iter().any(|count| count.is_none_or(|count| count > asked));
        if is_edited && (asked > has || (asked < has && is_lowered)) {
            kept.resize = Some(asked);
            kept.has_grown = earlier.iter().flatten().all(|count| *count < has);
        } else if is_edited && asked < has {
            kept.note = Some(format!(
                "instances: the set has {has}, and raising the spec's count to {asked} never lowers that"
            ));
        }
        kept
    }

    /// The earlier models, as the plan and the write are to see them.
    pub fn previous(&self, models: &[Model<Digest>]) -> Vec<Model<Digest>> {
        models.iter().map(|model| self.adjust(model, self.capacity)).collect()
    }

    /// The wanted model, as the plan and the write are to see it.
    pub fn wanted<S: Clone>(&self, model: &Model<S>, may_resize: bool) -> Model<S> {
        self.adjust(model, self.resize.filter(|_| may_resize))
    }

    fn adjust<S: Clone>(&self, model: &Model<S>, capacity: Option<u64>) -> Model<S> {
        let model = model.clone().without_data_disks(&self.data_disks);
        if self.capacity.is_some() { model.with_capacity(capacity) } else { model }
    }

    /// The capacity that the set is to grow to, if it is.
    pub fn growth(&self) -> Option<u64> {
        self.resize.filter(|to| Some(*to) > self.capacity)
    }

    pub fn deleted_instances(&self) -> usize {
        let count = self.capacity.zip(self.resize).map_or(0, |(has, to)| has.saturating_sub(to));
        usize::try_from(count).unwrap_or(usize::MAX)
    }

    /// A refusal for each loss that the request has no consent for.
    pub fn refusals(&self, rules: &Rollout) -> Vec<String> {
        let mut refusals = Vec::new();
        let deleted = self.deleted_instances();
        let lowering =
            format!("lowering instances deletes {deleted} instance{}", if deleted == 1 { "" } else { "s" });
        if deleted > 0 && rules.max_disruption < Disruption::Reimage {
            let limit = rules.max_disruption;
            refusals.push(format!(
                "{lowering}, and rollout.max_disruption is {limit}; raise it, or leave instances as it was"
            ));
        }
        if rules.allow_data_loss {
            return refusals;
        }
        if let Some(has) = self.capacity.filter(|_| deleted > 0 && self.has_grown) {
            refusals.push(format!(
                "the set has grown to {has} since it was last applied, so {lowering}; leave instances out, \
                 or set rollout.allow_data_loss: true"
            ));
        }
        refusals.extend(self.lost_disks.iter().map(|lun| {
            format!(
                "the data disk at LUN {lun} would be removed from every instance, with its data; put its block back, \
                 or set rollout.allow_data_loss: true"
            )
        }));
        refusals
    }
}
