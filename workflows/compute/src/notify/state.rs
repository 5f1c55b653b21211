//! A notifier's checkpoint, which is a stored format, and what a run hands over to it.

use jiff::Timestamp;
use rollset_spec::{Receiver, TargetId};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::run::{Delivered, Outbox};

/// The rows of history that a set or a campaign has committed, and who is to be told of them.
#[derive(Clone, Debug)]
pub(crate) struct Handover {
    pub source: TargetId,
    /// The last row.
    pub through: u64,
    /// For `ROLLSET_NOTIFY_URL`: the last row that was handed over before.
    pub for_setting: Option<u64>,
    /// The same for the target's own receivers, and all that it now has.
    pub for_receivers: Option<(u64, Vec<Receiver>)>,
}

impl Handover {
    pub const FAILED: Delivered = Delivered { through: 0, was_refused: true };
}

/// The checkpoint of one target's notifications.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NotifierState {
    pub(crate) source: Option<TargetId>,
    pub(crate) deliveries: Vec<Delivery>,
    /// The last row that has been handed over for the target's own receivers.
    listed_through: u64,
}

/// How far one receiver has got.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delivery {
    /// `None` stands for `ROLLSET_NOTIFY_URL`.
    pub receiver: Option<Receiver>,
    pub outbox: Outbox,
    /// The last row that it is owed.
    pub last: u64,
    pub failing_since: Option<Timestamp>,
    /// Whether the target no longer has this receiver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_removed: bool,
}

impl Delivery {
    pub fn due(&self, now: Timestamp) -> Option<Timestamp> {
        self.outbox.due(self.last, now)
    }

    fn is_for(&self, receiver: Option<&Receiver>) -> bool {
        self.receiver.as_ref().map(|it| &it.url) == receiver.map(|it| &it.url)
    }
}

impl NotifierState {
    /// Says whether anything was new. A late or repeated handover is not, and so sends nothing again.
    pub(crate) fn take(
        &mut self,
        Handover { source, through, for_setting, for_receivers }: &Handover,
    ) -> bool {
        self.source.get_or_insert_with(|| source.clone());
        let is_new = for_setting.is_some_and(|after| self.owe(None, after, *through));
        let Some((after, receivers)) = for_receivers.as_ref().filter(|_| *through > self.listed_through)
        else {
            return is_new;
        };
        self.listed_through = *through;
        // A receiver that has been removed is told of the request that removed it, unless it does not answer.
        self.deliveries.retain_mut(|it| {
            if it.receiver.is_none() || receivers.iter().any(|listed| it.is_for(Some(listed))) {
                it.is_removed = false;
                return true;
            } else if !std::mem::replace(&mut it.is_removed, true) {
                it.last = *through;
            }
            it.outbox.through < it.last && it.failing_since.is_none()
        });
        for receiver in receivers {
            self.owe(Some(receiver), *after, *through);
        }
        true
    }

    fn owe(&mut self, receiver: Option<&Receiver>, after: u64, last: u64) -> bool {
        match self.deliveries.iter_mut().find(|it| it.is_for(receiver)) {
            Some(known) if known.last >= last => return false,
            Some(known) => {
                if known.outbox.through == known.last && known.last < after {
                    known.outbox = Outbox::after(after);
                }
                (known.receiver, known.last) = (receiver.cloned(), last);
            }
            None => {
                let (receiver, outbox) = (receiver.cloned(), Outbox::after(after));
                self.deliveries.push(Delivery {
                    receiver,
                    outbox,
                    last,
                    failing_since: None,
                    is_removed: false,
                });
            }
        }
        true
    }

    pub(crate) fn record(&mut self, receiver: Option<&Receiver>, delivered: Delivered, now: Timestamp) {
        let Some(delivery) = self.deliveries.iter_mut().find(|it| it.is_for(receiver)) else { return };
        delivery.outbox.record(delivered, now);
        delivery.failing_since = delivered.was_refused.then(|| delivery.failing_since.unwrap_or(now));
    }
}
