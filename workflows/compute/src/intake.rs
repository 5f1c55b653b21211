//! Putting a request in line.

use jiff::Timestamp;
use rollset_engine::Amendment;
use rollset_spec::ScaleSetId;

use crate::history::Journal;
use crate::records::{self, Receipt};
use crate::state::{Report, State, Ticket};
use crate::{Event, HistoryRow, RunId, RunState, RunStatus, Sender, Sent};

/// Waiting requests live in the checkpoint, which is rewritten at every step.
const MAX_WAITING: usize = 100;

/// How a request arrived.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// Where it came from.
    pub sender: Sender,
    /// Its id if it names none: the message's, or a fresh one.
    pub default_id: String,
    /// When it was sent. `None` if it came directly, so that nothing can have overtaken it.
    pub sent: Option<Sent>,
}

/// What became of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It is stored, and this is its run.
    Accepted(RunId),
    /// It was here already, as this run.
    Known(RunId),
    /// It made no run, for this reason, which the history has too.
    Refused(String),
}

pub(crate) struct Applicant<'a> {
    pub id: &'a ScaleSetId,
    pub ticket: Ticket,
    pub receipt: &'a Receipt,
    /// It came directly, so it goes last whatever the clocks say.
    pub is_direct: bool,
    /// It has no id of its own, so sending it twice means "carry on".
    pub may_join: bool,
}

pub(crate) fn admit(state: &mut State, applicant: &Applicant<'_>, now: Timestamp) -> Amendment<Admission> {
    let Applicant { id, receipt, .. } = applicant;
    let mut ticket = applicant.ticket.clone();
    let run_id = ticket.run_id.clone();

    // Only the last in line will do: joining an earlier one would let a later request undo this one.
    let running = state.run.as_ref().filter(|run| run.holds_turn()).map(|run| &run.ticket);
    if let Some(last) =
        state.waiting.back().or(running).filter(|last| applicant.may_join && last.content == ticket.content)
    {
        return Amendment::Leave(Admission::Known(last.run_id.clone()));
    }
    if state.waiting.len() >= MAX_WAITING {
        let reason = format!(
            "{MAX_WAITING} requests already wait for this scale set; send it again when they have run"
        );
        return Amendment::Leave(Admission::Refused(reason));
    }
    let started = state.run.as_ref().map(|run| &run.ticket);
    if applicant.is_direct {
        ticket.sent.at = state.waiting.back().or(started).map_or(now, |last| last.sent.at.max(now));
    }

    let mut items = vec![records::receipt(&run_id, receipt)];
    let mut journal = Journal { rows: &mut state.rows, items: &mut items };
    journal.tell(&HistoryRow::new(id, &ticket, Event::Accepted, RunState::Queued, now));
    if let Some(later) = started.filter(|started| ticket.sent.precedes(&started.sent)) {
        let reason = Some(format!("run {} was requested later and has already started", later.run_id));
        let row = HistoryRow::new(id, &ticket, Event::Ended, RunState::Superseded, now);
        journal.tell(&HistoryRow { detail: reason.clone(), ..row });
        let report = Report { state: RunState::Superseded, reason, ended_at: Some(now), ..Report::default() };
        items.push(records::archive(&RunStatus::new(&ticket, report)));
    } else {
        let place = state.waiting.iter().position(|other| ticket.sent.precedes(&other.sent));
        state.waiting.insert(place.unwrap_or(state.waiting.len()), ticket);
    }
    state.id.get_or_insert_with(|| (*id).clone());
    Amendment::Commit(items, Admission::Accepted(run_id))
}
