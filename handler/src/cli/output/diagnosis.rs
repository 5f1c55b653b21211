//! Diagnoses, as a person reads them.

use std::fmt::Write;

use rollset_compute::{Diagnoses, Diagnosis};
use rollset_spec::{printable, shorten_images};

use super::details::Details;
use super::word;

pub fn diagnoses(Diagnoses { target, items }: &Diagnoses) -> String {
    if items.is_empty() {
        return format!(
            "{}: no failure is on record, and no instance is down. Name an instance to see how it is now.",
            target.short_name()
        );
    }
    items
        .iter()
        .map(|found| format!("{}: {}", target.short_name(), diagnosis(found)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn diagnosis(found: &Diagnosis) -> String {
    let Diagnosis { instance, name, taken_at, .. } = found;
    let when = match &found.failed_in {
        Some(run) => format!("as it was at {taken_at:.0}, when it failed in run {run}"),
        None => format!("as it is now, at {taken_at:.0}"),
    };
    let mut details = Details(printable(&format!("instance {instance} ({name}), {when}")) + "\n");
    details.add("reason", &found.reason);
    details.add("image", found.image.as_deref().map(shorten_images));
    details.add("zone", &found.zone);
    details.add("power", word(found.power));
    details.add("health", found.health.and_then(word));
    details.add("address", &found.private_ip);
    details.add("portal", [&found.portal_url]);
    details.add("status", &found.statuses);
    details.add_checks(&found.checks);
    details.add("note", &found.notes);
    if let Some(log) = &found.serial_log {
        details.add("serial log", [if log.is_empty() { "is empty" } else { "ends with" }]);
        // The bar marks each line as the guest's, so that none can pass for rollset's own.
        for line in log.lines() {
            let _ = writeln!(details.0, "    | {line}");
        }
    }
    details.0
}
