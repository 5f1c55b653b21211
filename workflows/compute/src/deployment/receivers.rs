//! Who is told of a set's runs, and which rows of its history have yet to be handed over to its notifier.

use jiff::Timestamp;
use rollset_spec::Receiver;

use super::state::DeploymentState;
use crate::notify::Handover;
use crate::run::{Delivered, Outbox};

impl DeploymentState {
    /// The policy's, and those of each `apply` that has yet to store its own: it may fail before it does.
    pub(crate) fn receivers(&self) -> Vec<Receiver> {
        let requests = self.queue.iter().rev().chain(self.run.as_ref().map(|run| &run.request));
        let mut receivers: Vec<Receiver> = Vec::new();
        for receiver in requests.flat_map(|request| request.job.receivers()).chain(self.set.receivers()) {
            if receivers.iter().all(|newer| newer.url != receiver.url) {
                receivers.push(receiver.clone());
            }
        }
        receivers
    }

    /// Makes the cursors that are missing. A new one starts with the rows of the queued requests.
    pub(crate) fn open_outboxes(&mut self, has_notify_url: bool) {
        let new = || Outbox::after(self.history_rows.saturating_sub(self.queue.len() as u64));
        if has_notify_url && self.outbox.is_none() {
            self.outbox = Some(new());
        }
        if self.receivers_outbox.is_none() && !self.receivers().is_empty() {
            self.receivers_outbox = Some(new());
        }
    }

    /// When there are next rows to hand over.
    pub(crate) fn handover_due(&self, has_notify_url: bool, now: Timestamp) -> Option<Timestamp> {
        let outboxes = self.outbox.iter().filter(|_| has_notify_url).chain(&self.receivers_outbox);
        outboxes.filter_map(|outbox| outbox.due(self.history_rows, now)).min()
    }

    /// What to hand over now, of the `committed` rows.
    pub(crate) fn handover(&self, has_notify_url: bool, committed: u64, now: Timestamp) -> Option<Handover> {
        let after = |outbox: Option<&Outbox>| {
            outbox.filter(|it| it.due(committed, now).is_some_and(|due| due <= now)).map(|it| it.through)
        };
        let for_setting = after(self.outbox.as_ref().filter(|_| has_notify_url));
        let for_receivers = after(self.receivers_outbox.as_ref()).map(|after| (after, self.receivers()));
        let source = self.id.as_ref().filter(|_| for_setting.is_some() || for_receivers.is_some())?.into();
        Some(Handover { source, through: committed, for_setting, for_receivers })
    }

    pub(crate) fn record_handover(&mut self, handover: &Handover, delivered: Delivered, now: Timestamp) {
        if let Some(outbox) = self.outbox.as_mut().filter(|_| handover.for_setting.is_some()) {
            outbox.record(delivered, now);
        }
        let Some((outbox, (_, receivers))) =
            self.receivers_outbox.as_mut().zip(handover.for_receivers.as_ref())
        else {
            return;
        };
        outbox.record(delivered, now);
        if outbox.through < self.history_rows {
            return;
        }
        if let Some(run) = self.run.as_mut().filter(|run| run.record.state().is_final()) {
            run.request.job.forget_receivers();
        }
        self.receivers_outbox.take_if(|_| receivers.is_empty());
    }
}
