//! Keeps a campaign's checkpoint small, however many sets it has.
//!
//! The checkpoint is read and written at every step, and a campaign's steps grow in number with its sets. So sets that
//! are waiting or done leave it in batches, each of one wave. A batch is an immutable item, of which the checkpoint keeps
//! a summary. It is brought back in when one of its sets is needed. A batch has as many sets as roll at once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{EngineError, Item};
use rollset_spec::CampaignId;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::CampaignWorkflow;
use super::state::{Campaign, CampaignMember, Direction, MemberCounts, MemberState};
use crate::run::{items, target_of_campaign};

/// A commit has room for 99 items. The next step stores the rest.
const MOST_A_STEP: usize = 60;

/// The sets of the batches that have been read, by number.
pub(crate) type Loaded = BTreeMap<u64, Vec<CampaignMember>>;

/// The summary of a batch. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub number: u64,
    pub wave: u32,
    pub kind: BatchKind,
    pub size: usize,
    pub counts: MemberCounts,
    /// The longest `wave_soak` of its sets that changed instances.
    #[serde(default, with = "humantime_serde")]
    pub soak: Option<Duration>,
    /// Absent if none of its sets is watched.
    pub watch: Option<BatchWatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BatchKind {
    /// Its sets have not been started.
    Pending,
    /// Its sets have succeeded, and a rollback would be for them.
    Rolled,
    /// Nothing more will be asked of its sets.
    AtRest,
}

/// This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BatchWatch {
    /// Every one of its sets has been seen to serve since then.
    pub checked_at: Option<Timestamp>,
    /// When its last turn began.
    pub turn_at: Option<Timestamp>,
    /// The places of the sets that have yet to answer in that turn.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unanswered: BTreeSet<usize>,
}

impl CampaignWorkflow {
    pub(super) async fn load_batch(
        &self,
        id: &CampaignId,
        number: u64,
    ) -> Result<Vec<CampaignMember>, EngineError> {
        let target = target_of_campaign(id);
        let body = self.deployments.engine.item(&target, &items::batch_id(number)).await?;
        items::read(&target, body.unwrap_or_default())
    }

    pub(super) async fn load_batches(
        &self,
        id: &CampaignId,
        numbers: Vec<u64>,
    ) -> Result<Loaded, EngineError> {
        let mut loaded = Loaded::new();
        for number in numbers {
            loaded.insert(number, self.load_batch(id, number).await?);
        }
        Ok(loaded)
    }

    /// Brings in all of a campaign's sets, for a reader. Nothing of this is stored.
    pub(super) async fn make_whole(
        &self,
        id: &CampaignId,
        campaign: &mut Campaign,
    ) -> Result<(), EngineError> {
        let numbers = campaign.batches.iter().map(|batch| batch.number).collect();
        campaign.bring_in_all(&self.load_batches(id, numbers).await?);
        Ok(())
    }
}

impl Campaign {
    /// The kind of batch that the set could leave in, if the campaign has no present use for it.
    fn batch_kind(&self, member: &CampaignMember) -> Option<BatchKind> {
        let is_rolling_back = self.direction == Direction::RollingBack;
        match member.state {
            MemberState::Pending if member.runs == 0 => Some(BatchKind::Pending),
            _ if is_rolling_back && self.needs_rollback(member) => None,
            MemberState::Succeeded if member.runs > 0 => (!is_rolling_back).then_some(BatchKind::Rolled),
            MemberState::Succeeded | MemberState::Skipped | MemberState::RolledBack => {
                Some(BatchKind::AtRest)
            }
            _ => None,
        }
    }

    /// Moves sets out to new batches, which are committed with the checkpoint. `count` numbers them.
    pub(super) fn store_batches(&mut self, size: usize, count: &mut u64, items: &mut Vec<Item>) {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (place, member) in self.members.iter().enumerate() {
            if let Some(kind) = self.batch_kind(member) {
                groups.entry((member.settings.wave, kind)).or_default().push(place);
            }
        }
        let open = self.open_wave();
        let chunks = groups.iter().flat_map(|(&(wave, kind), places)| {
            // A batch is brought in when fewer than `size` are left, so with twice that, none goes straight out again.
            let kept =
                if kind == BatchKind::Pending && Some(wave) == open { size.saturating_mul(2) } else { 0 };
            places
                .get(kept..)
                .unwrap_or_default()
                .rchunks_exact(size)
                .rev()
                .map(move |places| (wave, kind, places))
        });
        let mut leaving = BTreeSet::<usize>::new();
        for (wave, kind, places) in chunks.take(MOST_A_STEP) {
            self.fingerprint = Some(self.fingerprint());
            let members: Vec<_> = places.iter().map(|place| &self.members[*place]).collect();
            let checked_at = members.iter().filter(|it| it.is_watched()).map(|it| it.checked_at).min();
            *count += 1;
            items.push(items::item(items::batch_id(*count), &members));
            self.batches.push(Batch {
                number: *count,
                wave,
                kind,
                size,
                counts: members.iter().map(|member| member.counts).sum(),
                soak: members.iter().filter_map(|member| member.soak()).max().filter(|soak| !soak.is_zero()),
                watch: checked_at.map(|at| BatchWatch {
                    checked_at: at,
                    turn_at: at,
                    ..BatchWatch::default()
                }),
            });
            leaving.extend(places);
        }
        let mut places = 0..;
        self.members.retain(|_| places.next().is_some_and(|place| !leaving.contains(&place)));
    }

    /// The batch whose sets are about to be started, or rolled back.
    pub(super) fn batch_wanted(&self, size: usize) -> Option<u64> {
        let (wave, kind) = match self.direction {
            Direction::Forward => (self.open_wave()?, BatchKind::Pending),
            Direction::RollingBack => (self.wave_to_roll_back()?, BatchKind::Rolled),
            Direction::Paused | Direction::Cancelling => return None,
        };
        let is_next = |it: &&CampaignMember| match kind {
            BatchKind::Pending => it.is_pending_in(wave),
            _ => it.settings.wave == wave && self.needs_rollback(it),
        };
        let batch = self.batches.iter().find(|batch| (batch.wave, batch.kind) == (wave, kind))?;
        (self.members.iter().filter(is_next).count() < size).then_some(batch.number)
    }

    pub(super) fn bring_in(&mut self, number: u64, members: &[CampaignMember]) {
        self.take_batch(number, members);
        self.sort_members();
    }

    pub(super) fn bring_in_all(&mut self, loaded: &Loaded) {
        for (number, members) in loaded {
            self.take_batch(*number, members);
        }
        self.sort_members();
    }

    fn take_batch(&mut self, number: u64, members: &[CampaignMember]) {
        let Some(batch) = self.batches.extract_if(.., |batch| batch.number == number).next() else { return };
        let checked_at = batch.watch.and_then(|watch| watch.checked_at);
        self.members.extend(members.iter().cloned().map(|mut member| {
            member.checked_at = member.checked_at.max(checked_at);
            // A batch hears of no control, and a rollback that is resumed must not ask these sets again.
            if batch.kind == BatchKind::AtRest {
                member.acked_seq = self.control_seq;
            }
            member
        }));
    }
}
