//! Limits the history rows that one caller's refused calls can write. Anybody in the tenant can sign in and
//! be refused, and must not be able to fill the store that way.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use rollset_compute::{RequestMeta, Sender};

/// More calls than an open page makes in a minute.
const ROWS_PER_MINUTE: u32 = 60;

#[derive(Default)]
pub struct AuditLimit(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    name: String,
    counts: HashMap<String, u32>,
}

impl AuditLimit {
    /// The metadata to record a refusal with, unless the caller is past the limit. The id is the same for a
    /// whole minute, so repeats of one refusal make one row.
    pub fn meta(&self, sender: &Sender, now: Timestamp) -> Option<RequestMeta> {
        let actor = sender.actor.as_deref().unwrap_or("token");
        let name = now.strftime("%FT%RZ").to_string();
        let default_id = format!("{actor} at {name}");
        let mut minute = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if minute.name != name {
            *minute = Minute { name, counts: HashMap::new() };
        }
        let count = minute.counts.entry(actor.to_owned()).or_default();
        *count += 1;
        (*count <= ROWS_PER_MINUTE).then(|| RequestMeta { sender: sender.clone(), default_id, sent: None })
    }
}

#[cfg(test)]
mod tests {
    use rollset_compute::Source;

    use super::*;

    #[test]
    fn a_flood_costs_its_own_caller_the_rest_of_the_minute() {
        let audit_limit = AuditLimit::default();
        let id = |actor: &str, time: &str| {
            let sender = Sender { source: Source::Api, actor: Some(actor.to_owned()), actor_verified: true };
            let now = format!("2026-03-01T{time}Z").parse().unwrap();
            audit_limit.meta(&sender, now).map(|meta| meta.default_id)
        };
        assert_eq!((0..1000).filter_map(|_| id("noisy", "08:00:01")).count(), 60);
        assert_eq!(id("quiet", "08:00:59").unwrap(), "quiet at 2026-03-01T08:00Z");
        assert_eq!(id("noisy", "08:00:59"), None);
        assert_eq!(id("noisy", "08:01:00").unwrap(), "noisy at 2026-03-01T08:01Z");
    }
}
