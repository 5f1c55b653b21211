//! Service Bus queues, as a deterministic state machine.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::time;

/// The Standard tier's limit, properties included.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;
const MAX_ID_CHARACTERS: usize = 128;
const MAX_DELIVERIES: u32 = 10;
const DUPLICATE_WINDOW: Duration = Duration::from_mins(10);
const DEAD_LETTER_SUFFIX: &str = "/$deadletterqueue";

/// A message, as its sender describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// What duplicate detection compares. The broker makes one up if there is none.
    pub id: Option<String>,
    /// The body.
    pub body: Vec<u8>,
    /// The body's media type.
    pub content_type: Option<String>,
    /// The sender's correlation id.
    pub correlation_id: Option<String>,
    /// The label, or subject.
    pub label: Option<String>,
    /// The message is hidden until then.
    pub scheduled_for: Option<Timestamp>,
    /// Application properties.
    pub properties: Map<String, Value>,
}

impl Message {
    /// A message with a body and nothing else.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// Sets the id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    fn size(&self) -> usize {
        let named = [&self.id, &self.content_type, &self.correlation_id, &self.label];
        let named: usize = named.into_iter().flatten().map(String::len).sum();
        let custom: usize =
            self.properties.iter().map(|(name, value)| name.len() + value.to_string().len()).sum();
        self.body.len() + named + custom
    }
}

/// What became of a message that the broker accepted. The sender cannot tell these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The message joined the queue, or will at its scheduled time.
    Queued,
    /// The message was dropped as a duplicate of a recent id.
    Duplicate,
    /// The message was lost on purpose; see [`Broker::drop_next`].
    Dropped,
}

/// A message in the log of all that were sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    /// When it was sent.
    pub time: Timestamp,
    /// To which queue.
    pub queue: String,
    /// The message, with an id.
    pub message: Message,
    /// Whether the message was queued or dropped.
    pub disposition: Disposition,
}

/// Why a message was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The namespace has no such queue.
    #[error("the messaging entity '{0}' could not be found")]
    NoSuchQueue(String),
    /// The message is over 256 KB.
    #[error("the message of {0} bytes exceeds the limit of {MAX_MESSAGE_BYTES}")]
    TooLarge(usize),
    /// The id is empty or over 128 characters.
    #[error("MessageId must have 1 to {MAX_ID_CHARACTERS} characters")]
    BadId,
}

/// The right to settle one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockToken(pub(crate) u64);

/// The lock has expired or been used, so the message may be with somebody else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message's lock has been lost")]
pub struct LockLost;

/// A message, locked for one receiver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The message, with an id.
    pub message: Message,
    /// Settles it.
    pub lock: LockToken,
    /// 1 the first time.
    pub delivery_count: u32,
    /// Its place in the order of arrival.
    pub sequence_number: u64,
    /// When it became visible.
    pub enqueued_at: Timestamp,
}

/// A message that was delivered too often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// The message, with an id.
    pub message: Message,
    /// How often it was delivered.
    pub delivery_count: u32,
}

#[derive(Debug)]
struct Stored {
    message: Message,
    deliveries: u32,
    sequence_number: u64,
    enqueued_at: Timestamp,
}

#[derive(Debug, Default)]
struct Queue {
    ready: VecDeque<Stored>,
    scheduled: BTreeMap<(Timestamp, u64), Message>,
    /// When each id was first sent. Scheduled and immediate messages share it.
    history: BTreeMap<String, Timestamp>,
    to_drop: usize,
}

#[derive(Debug)]
struct Lock {
    queue: String,
    until: Timestamp,
    stored: Stored,
}

/// A Service Bus namespace with the queues `deployments` and `steps`, and no clock of its own.
///
/// `<queue>/$deadletterqueue` can be received from like any other queue.
#[derive(Debug)]
pub struct Broker {
    queues: BTreeMap<String, Queue>,
    locks: BTreeMap<LockToken, Lock>,
    sent: Vec<Sent>,
    lock_duration: Duration,
    detects_duplicates: bool,
    serial: u64,
}

impl Default for Broker {
    /// Empty queues with duplicate detection, and Azure's defaults otherwise.
    fn default() -> Self {
        let names =
            ["deployments", "steps"].map(|name| [name.to_owned(), format!("{name}{DEAD_LETTER_SUFFIX}")]);
        Self {
            queues: names.into_iter().flatten().map(|name| (name, Queue::default())).collect(),
            locks: BTreeMap::new(),
            sent: Vec::new(),
            lock_duration: Duration::from_mins(1),
            detects_duplicates: true,
            serial: 0,
        }
    }
}

impl Broker {
    /// Whether there is a queue of that name.
    pub fn has_queue(&self, queue: &str) -> bool {
        self.queues.contains_key(&queue.to_lowercase())
    }

    /// Switches duplicate detection on or off, for all queues.
    pub fn set_duplicate_detection(&mut self, on: bool) {
        self.detects_duplicates = on;
    }

    /// How long a lock lasts unless it is renewed.
    pub fn lock_duration(&self) -> Duration {
        self.lock_duration
    }

    /// Changes how long new locks last, from one minute.
    pub fn set_lock_duration(&mut self, duration: Duration) {
        self.lock_duration = duration;
    }

    /// Loses the next `count` messages sent to `queue`, after accepting them and noting their ids.
    /// A count of 0 ends the losses.
    pub fn drop_next(&mut self, queue: &str, count: usize) {
        self.queues.entry(queue.to_lowercase()).and_modify(|queue| queue.to_drop = count);
    }

    /// Loses every message sent to `queue` from now on.
    pub fn drop_all(&mut self, queue: &str) {
        self.drop_next(queue, usize::MAX);
    }

    /// Every message that was ever accepted, oldest first.
    pub fn sent(&self) -> &[Sent] {
        &self.sent
    }

    /// Sends a message.
    pub fn send(
        &mut self,
        now: Timestamp,
        queue: &str,
        mut message: Message,
    ) -> Result<Disposition, SendError> {
        let name = queue.to_lowercase();
        let target = match self.queues.get_mut(&name) {
            Some(target) if !name.ends_with(DEAD_LETTER_SUFFIX) => target,
            _ => return Err(SendError::NoSuchQueue(queue.to_owned())),
        };
        if message.size() > MAX_MESSAGE_BYTES {
            return Err(SendError::TooLarge(message.size()));
        }
        self.serial += 1;
        let id = message.id.get_or_insert_with(|| format!("{:032x}", self.serial));
        if !(1..=MAX_ID_CHARACTERS).contains(&id.chars().count()) {
            return Err(SendError::BadId);
        }

        let seen = target.history.get(id).is_some_and(|first| now < time::after(*first, DUPLICATE_WINDOW));
        let disposition = if seen && self.detects_duplicates {
            Disposition::Duplicate
        } else {
            target.history.insert(id.clone(), now);
            if let Some(left) = target.to_drop.checked_sub(1) {
                target.to_drop = left;
                Disposition::Dropped
            } else {
                let due = message.scheduled_for.map_or(now, |due| due.max(now));
                target.scheduled.insert((due, self.serial), message.clone());
                Disposition::Queued
            }
        };
        self.sent.push(Sent { time: now, queue: name, message, disposition });
        Ok(disposition)
    }

    /// Locks the message at the head of `queue`, if there is one.
    pub fn receive(&mut self, now: Timestamp, queue: &str) -> Option<Delivery> {
        self.advance(now);
        let queue = queue.to_lowercase();
        let mut stored = self.queues.get_mut(&queue)?.ready.pop_front()?;
        stored.deliveries += 1;
        self.serial += 1;
        let delivery = Delivery {
            message: stored.message.clone(),
            lock: LockToken(self.serial),
            delivery_count: stored.deliveries,
            sequence_number: stored.sequence_number,
            enqueued_at: stored.enqueued_at,
        };
        self.locks.insert(delivery.lock, Lock { queue, until: time::after(now, self.lock_duration), stored });
        Some(delivery)
    }

    /// Removes a message for good.
    pub fn complete(&mut self, now: Timestamp, lock: LockToken) -> Result<(), LockLost> {
        self.advance(now);
        self.locks.remove(&lock).map(drop).ok_or(LockLost)
    }

    /// Puts a message back at the head of its queue at once, or dead-letters it after ten deliveries.
    pub fn abandon(&mut self, now: Timestamp, lock: LockToken) -> Result<(), LockLost> {
        self.advance(now);
        let lock = self.locks.remove(&lock).ok_or(LockLost)?;
        self.put_back(lock);
        Ok(())
    }

    /// Starts a lock's duration again.
    pub fn renew(&mut self, now: Timestamp, lock: LockToken) -> Result<(), LockLost> {
        self.advance(now);
        self.locks.get_mut(&lock).ok_or(LockLost)?.until = time::after(now, self.lock_duration);
        Ok(())
    }

    /// The dead letters of `queue` that nobody has locked.
    pub fn dead_letters(&mut self, now: Timestamp, queue: &str) -> Vec<DeadLetter> {
        self.advance(now);
        let dead = self.queues.get(&format!("{}{DEAD_LETTER_SUFFIX}", queue.to_lowercase()));
        let letter = |stored: &Stored| DeadLetter {
            message: stored.message.clone(),
            delivery_count: stored.deliveries,
        };
        dead.into_iter().flat_map(|queue| &queue.ready).map(letter).collect()
    }

    /// How many messages of `queue` are waiting, scheduled or locked.
    pub fn pending(&self, queue: &str) -> usize {
        let name = queue.to_lowercase();
        let locked = self.locks.values().filter(|lock| lock.queue == name).count();
        locked + self.queues.get(&name).map_or(0, |queue| queue.ready.len() + queue.scheduled.len())
    }

    /// When a scheduled message next appears or a lock next expires.
    pub fn next_event_at(&self) -> Option<Timestamp> {
        let scheduled =
            self.queues.values().filter_map(|queue| queue.scheduled.keys().next()).map(|(due, _)| *due);
        scheduled.chain(self.locks.values().map(|lock| lock.until)).min()
    }

    fn advance(&mut self, now: Timestamp) {
        for queue in self.queues.values_mut() {
            while let Some(due) = queue.scheduled.first_entry().filter(|entry| entry.key().0 <= now) {
                let ((enqueued_at, _), message) = due.remove_entry();
                self.serial += 1;
                let stored = Stored { message, deliveries: 0, sequence_number: self.serial, enqueued_at };
                queue.ready.push_back(stored);
            }
        }
        let expired: Vec<_> = self.locks.extract_if(.., |_, lock| lock.until <= now).collect();
        for (_, lock) in expired.into_iter().rev() {
            self.put_back(lock);
        }
    }

    fn put_back(&mut self, Lock { queue, stored, .. }: Lock) {
        // A dead-letter queue has none of its own, so its messages come back for ever.
        let dead = self.queues.get_mut(&format!("{queue}{DEAD_LETTER_SUFFIX}"));
        if stored.deliveries >= MAX_DELIVERIES
            && let Some(dead) = dead
        {
            dead.ready.push_back(stored);
        } else if let Some(queue) = self.queues.get_mut(&queue) {
            queue.ready.push_front(stored);
        }
    }
}
