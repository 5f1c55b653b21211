//! Reads what there is to know about one instance that has failed.

use rollset_spec::{one_line, printable};

use super::{DeploymentWorkflow, Scoped};
use crate::ports::Instance;
use crate::run::Diagnosis;

/// How much of a serial log is kept: some hundred lines.
const LOG_BYTES: usize = 8 << 10;

const MOST_STATUSES: usize = 30;

impl DeploymentWorkflow {
    /// Completes `known`. What cannot be read is noted, since a diagnosis must never hold up a rollback.
    pub async fn diagnose<T: Sync>(
        &self,
        scoped: &Scoped<T>,
        instance: &Instance,
        known: &Diagnosis,
    ) -> Diagnosis {
        let (azure, mut found) = (&self.config.azure, known.clone());
        let (addresses, statuses, log) = futures::join!(
            azure.private_ips(std::slice::from_ref(instance)),
            azure.statuses(instance),
            azure.serial_log(instance)
        );
        let errors = [
            ("address", addresses.as_ref().err()),
            ("statuses", statuses.as_ref().err()),
            ("serial log", log.as_ref().err()),
        ];
        let note = |(what, error): (_, Option<_>)| {
            Some(printable(&format!("its {what} could not be read: {}", error?)))
        };
        found.notes.extend(errors.into_iter().filter_map(note));

        found.private_ip = addresses.ok().and_then(|it| Some(it.into_values().next()?.to_string()));
        found.statuses = statuses.unwrap_or_default().into_iter().take(MOST_STATUSES).collect();
        self.scrub(scoped, found.statuses.iter_mut().collect()).await;
        found.statuses.iter_mut().for_each(|status| *status = printable(&one_line(status)));
        if let Ok(mut log) = log {
            self.hide_secrets(scoped, &mut log).await;
            found.serial_log = Some(last_lines(&log));
        }
        found
    }
}

/// The whole lines at the end of a console's output, as text that a terminal will only show.
fn last_lines(log: &str) -> String {
    let plain = strip_ansi_escapes::strip_str(log.replace('\t', " "));
    let mut size = 0;
    let fits = |line: &String| {
        size += line.len() + 1;
        size <= LOG_BYTES
    };
    let shown = |line: &str| printable(&line.trim_end().chars().take(LOG_BYTES / 8).collect::<String>());
    let mut lines: Vec<_> = plain.trim_end().lines().rev().map(shown).take_while(fits).collect();
    lines.reverse();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_last_whole_lines_and_nothing_that_a_terminal_would_obey() {
        let log = format!(
            "{}\u{1b}[31mpanic\u{1b}[0m\r\n\u{1b}]0;title\u{7}a\u{202e}b\r\n\0\0",
            "booting\r\n".repeat(5000)
        );
        let kept = last_lines(&log);
        assert!(kept.starts_with("booting\n") && kept.ends_with("booting\npanic\na\\u{202e}b"), "{kept}");
        assert!(kept.len() <= LOG_BYTES);
    }
}
