//! Group commit: the jobs that arrive while one transaction runs share the next transaction.
//!
//! A sync takes as long for one write as for a hundred, so the store's throughput rests on this. No job waits for
//! others to arrive, so a lone write is no slower.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rollset_engine::StoreError;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::oneshot;

use crate::lock;

/// Bounds how long a group keeps other processes from writing, and how long its first member waits for its last.
const MAX_GROUP: usize = 256;

/// A connection that runs jobs on tokio's blocking pool, where it takes one thread at most and none when idle.
#[derive(derive_more::Debug)]
#[debug("GroupCommit")]
pub(super) struct GroupCommit(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    behaviour: TransactionBehavior,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Box<dyn Job>>,
    has_drainer: bool,
}

/// One caller's work, whatever the type of its answer.
trait Job: Send {
    /// Runs the job and keeps its result. Returns the error, if the job failed.
    fn run(&mut self, db: &Connection) -> Option<StoreError>;

    /// Sends the job's result to its caller, or the group's error if the transaction failed.
    fn reply(self: Box<Self>, group: Result<(), StoreError>);
}

struct Pending<F, T> {
    work: Option<F>,
    result: Option<Result<T, StoreError>>,
    caller: oneshot::Sender<Result<T, StoreError>>,
}

impl<F: FnOnce(&Connection) -> rusqlite::Result<T> + Send, T: Send> Job for Pending<F, T> {
    fn run(&mut self, db: &Connection) -> Option<StoreError> {
        // Skip the job of a caller that has gone, which may have dropped the store and so given up its claims.
        let work = self.work.take()?;
        if self.caller.is_closed() {
            return None;
        }
        self.result.insert(work(db).map_err(|error| classify(&error))).as_ref().err().cloned()
    }

    fn reply(self: Box<Self>, group: Result<(), StoreError>) {
        if let Some(result) = group.err().map(Err).or(self.result) {
            self.caller.send(result).ok();
        }
    }
}

impl GroupCommit {
    /// Each group is one transaction that begins as `behaviour` says.
    pub(super) fn new(connection: Connection, behaviour: TransactionBehavior) -> Self {
        Self(Arc::new(Shared { connection: Mutex::new(connection), behaviour, queue: Mutex::default() }))
    }

    /// Returns once the group that `work` ran in has been committed. Work that fails must leave nothing behind.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (caller, result) = oneshot::channel();
        let had_drainer = {
            let mut queue = lock(&self.0.queue);
            queue.waiting.push_back(Box::new(Pending { work: Some(work), result: None, caller }));
            std::mem::replace(&mut queue.has_drainer, true)
        };
        if !had_drainer {
            let drainer = Drainer(Some(Arc::clone(&self.0)));
            tokio::task::spawn_blocking(move || drainer.drain());
        }
        result.await.unwrap_or_else(|_| Err(StoreError::Unavailable("SQLite: interrupted".to_owned())))
    }
}

/// Runs queued jobs until none is left. Only one drainer exists at a time.
struct Drainer(Option<Arc<Shared>>);

impl Drainer {
    fn drain(mut self) {
        while let Some(shared) = &self.0 {
            let mut group: Vec<_> = {
                let mut queue = lock(&shared.queue);
                let size = queue.waiting.len().min(MAX_GROUP);
                queue.has_drainer = size > 0;
                queue.waiting.drain(..size).collect()
            };
            if group.is_empty() {
                self.0 = None;
                return;
            }
            let outcome = transact(&mut lock(&shared.connection), shared.behaviour, &mut group);
            // Even a conflict waits for the commit, since it may be with a write in the same group.
            for job in group {
                job.reply(outcome.clone());
            }
        }
    }
}

impl Drop for Drainer {
    /// Drops the queued jobs after a panic or at shutdown, so that their callers fail and do not wait for ever.
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            *lock(&shared.queue) = Queue::default();
        }
    }
}

fn transact(
    db: &mut Connection,
    behaviour: TransactionBehavior,
    group: &mut [Box<dyn Job>],
) -> Result<(), StoreError> {
    let transaction = db.transaction_with_behavior(behaviour).map_err(|error| classify(&error))?;
    for job in group {
        // Some failures, such as a full disk, make SQLite roll back the whole transaction.
        if let Some(failure) = job.run(&transaction)
            && transaction.is_autocommit()
        {
            return Err(failure);
        }
    }
    transaction.commit().map_err(|error| classify(&error))
}

fn classify(error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::OutOfMemory
            // After this one a write may have landed, which a refusal would deny.
            | ErrorCode::SystemIoFailure,
        ) => StoreError::Unavailable(format!("SQLite: {error}")),
        _ => StoreError::Refused(format!("SQLite: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    fn writer() -> GroupCommit {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE numbers (n INTEGER PRIMARY KEY)").unwrap();
        GroupCommit::new(db, TransactionBehavior::Immediate)
    }

    /// Runs the statements as one group, by queueing them while another transaction is open.
    async fn group(writer: &GroupCommit, statements: &[&'static str]) -> Vec<bool> {
        let ((entered, is_in), (open, gate)) = (oneshot::channel(), oneshot::channel::<()>());
        let first = writer.run(move |_| Ok((entered.send(()), gate.blocking_recv())));
        let rest = async {
            is_in.await.unwrap();
            let all = join_all(statements.iter().map(|&sql| writer.run(move |db| db.execute_batch(sql))));
            futures::join!(all, async { drop(open) }).0
        };
        futures::join!(first, rest).1.iter().map(Result::is_ok).collect()
    }

    async fn sum(writer: &GroupCommit) -> f64 {
        writer.run(|db| db.query_row("SELECT total(n) FROM numbers", [], |row| row.get(0))).await.unwrap()
    }

    const ONE: &str = "INSERT INTO numbers VALUES (1)";
    const TWO: &str = "INSERT INTO numbers VALUES (2)";

    #[tokio::test]
    async fn a_failure_spares_the_rest_of_its_group() {
        let writer = writer();
        assert_eq!(group(&writer, &[ONE, ONE, TWO]).await, [true, false, true]);
        assert_eq!(sum(&writer).await.to_string(), "3");
    }

    #[tokio::test]
    async fn nobody_in_a_group_that_was_rolled_back_hears_of_success() {
        let writer = writer();
        assert_eq!(
            group(&writer, &[ONE, "INSERT OR ROLLBACK INTO numbers VALUES (1)", TWO]).await,
            [false; 3]
        );
        assert_eq!(sum(&writer).await.to_string(), "0");
    }

    #[tokio::test]
    async fn a_panic_leaves_nothing_behind_and_the_writer_working() {
        let writer = writer();
        let outcome = writer.run(|db| db.execute_batch(ONE).map(|()| panic!("on purpose"))).await;
        assert!(matches!(outcome, Err(StoreError::Unavailable(_))));
        // A job that is queued while the panic unwinds fails too, and is retried.
        while writer.run(|db| db.execute_batch(TWO)).await.is_err() {}
        assert_eq!(sum(&writer).await.to_string(), "2");
    }
}
