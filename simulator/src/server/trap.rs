//! Holding a request at an exact point, so that a test can kill its sender there.

use tokio::sync::{oneshot, watch};

use crate::{Call, CallKind};

/// A request that is held, or will be. Dropping the trap drops the request's connection.
#[derive(Debug)]
#[must_use = "a trap that is dropped catches nothing"]
pub struct Trap {
    sprung: watch::Receiver<bool>,
    release: oneshot::Sender<()>,
}

impl Trap {
    /// Resolves once the request is being held. It never does if the simulator is dropped first.
    pub async fn sprung(&self) {
        if self.sprung.clone().wait_for(|sprung| *sprung).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Lets the request go on. One held before its effect takes effect, even if its sender is dead.
    pub fn release(self) {
        self.release.send(()).ok();
    }
}

/// The point in a call at which a trap holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TrapPoint {
    Arrival(CallKind),
    Accepted(CallKind),
    Finished(CallKind),
}

impl TrapPoint {
    /// The trap points that a call passes once Azure has answered it.
    pub fn after(call: &Call) -> Vec<Self> {
        let accepted = call.accepted.then_some(Self::Accepted(call.kind));
        accepted.into_iter().chain(call.finished.map(Self::Finished)).collect()
    }
}

/// The server's end of a [`Trap`].
#[derive(Debug)]
pub(super) struct ArmedTrap {
    point: TrapPoint,
    skip: usize,
    sprung: watch::Sender<bool>,
    release: oneshot::Receiver<()>,
}

impl ArmedTrap {
    /// Holds the request, and says whether it may go on.
    pub async fn hold(self) -> bool {
        self.sprung.send_replace(true);
        self.release.await.is_ok()
    }
}

#[derive(Debug, Default)]
pub(super) struct Traps(Vec<ArmedTrap>);

impl Traps {
    pub fn set(&mut self, point: TrapPoint, skip: usize) -> Trap {
        let (sprung, watcher) = watch::channel(false);
        let (release, released) = oneshot::channel();
        self.0.push(ArmedTrap { point, skip, sprung, release: released });
        Trap { sprung: watcher, release }
    }

    /// Counts a request against every trap that wants it, and takes the first that it springs.
    pub fn offer(&mut self, points: &[TrapPoint]) -> Option<ArmedTrap> {
        self.0.retain(|armed| !armed.sprung.is_closed());
        let due = self.0.iter().position(|armed| points.contains(&armed.point) && armed.skip == 0);
        for armed in self.0.iter_mut().filter(|armed| points.contains(&armed.point)) {
            armed.skip = armed.skip.saturating_sub(1);
        }
        due.map(|index| self.0.remove(index))
    }
}
