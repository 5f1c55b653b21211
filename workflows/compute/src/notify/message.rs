//! What a notification says, and its form for each kind of receiver.
//!
//! Names, notes and errors come from other people. Each goes only where the service reads no markup, and so no mention.

use jiff::Timestamp;
use rollset_spec::{MessageFormat, TargetId, one_line, printable, shorten_images};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::run::{ActionKind, HistoryRow, Retreat, RunState, RunStatus, next_steps};

/// How many changes, and how many warnings, a message lists. With lines of bounded length, this keeps a message within
/// Slack's 50 blocks and the 28 KB of Teams.
const MOST_LISTED: usize = 3;

/// Slack allows a section 3,000 characters, and escaping makes one into as many as five.
const LONGEST_LINE: usize = 590;

pub(super) struct Message {
    /// The state in a few words, none of which a user has written.
    title: String,
    /// What happened, and to what.
    headline: String,
    /// Why, and the particulars.
    lines: Vec<String>,
    /// What to type next.
    commands: Vec<String>,
    link: Option<Url>,
    /// What a program is sent besides.
    data: Value,
}

/// The parts of a set's or a campaign's status that a message is made from.
#[derive(Deserialize)]
struct Subject {
    target: TargetId,
    run: RunStatus,
    /// The wave that a campaign is in.
    wave: Option<String>,
}

impl Message {
    pub fn of_change(
        row: &HistoryRow,
        mut status: Value,
        dashboard: Option<&Url>,
    ) -> Result<Self, serde_json::Error> {
        let subject = Subject::deserialize(&status)?;
        let Subject { target, run, .. } = &subject;
        let happened = match (run.state, row.action) {
            (RunState::Running, Some(ActionKind::Rollback)) => "is rolling back",
            (RunState::Running, Some(ActionKind::Cancel)) => "is being cancelled",
            (state, _) => words_for(state),
        };
        let what = match target {
            TargetId::Set(_) => format!("{}: {}", target.short_name(), run.action),
            TargetId::Campaign(_) => target.short_name(),
        };
        let lines = subject.lines(row);
        status["type"] = format!("run.{}", run.state).into();
        status["timestamp"] = json!(row.time);
        Ok(Self {
            title: format!("rollset: {}", run.state.to_string().replace('_', " ")),
            headline: format!("{what} {happened}"),
            lines: lines.iter().map(|line| shortened(line)).collect(),
            commands: subject.commands(),
            link: dashboard.map(|dashboard| link(dashboard, target)),
            data: status,
        })
    }

    pub fn trial(target: &TargetId, now: Timestamp, dashboard: Option<&Url>) -> Self {
        Self {
            title: "rollset: a trial".to_owned(),
            headline: format!("{}: this is a trial message", target.short_name()),
            lines: vec!["Somebody ran `rollset doctor --notify`. Nothing has changed.".to_owned()],
            commands: Vec::new(),
            link: dashboard.map(|dashboard| link(dashboard, target)),
            data: json!({ "type": "trial", "timestamp": now, "target": target }),
        }
    }

    pub fn body(&self, format: MessageFormat) -> Value {
        match format {
            MessageFormat::Json => {
                let mut body = self.data.clone();
                body["text"] = [std::slice::from_ref(&self.headline), &self.lines].concat().join("\n").into();
                body["next"] = json!(self.commands);
                body["link"] = json!(self.link);
                body
            }
            MessageFormat::Slack => self.for_slack(),
            MessageFormat::Teams => self.for_teams(),
        }
    }

    /// <https://docs.slack.dev/messaging/formatting-message-text#escaping>
    fn for_slack(&self) -> Value {
        let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let plain = |text: &str| json!({ "type": "plain_text", "text": escaped(text), "emoji": false });
        let section = |text: Value| json!({ "type": "section", "text": text });
        // `verbatim` keeps Slack from finding mentions and links in the text by itself.
        let marked = |text: String| section(json!({ "type": "mrkdwn", "text": text, "verbatim": true }));
        let mut blocks = vec![json!({ "type": "header", "text": plain(&self.title) })];
        blocks.extend(std::iter::once(&self.headline).chain(&self.lines).map(|line| section(plain(line))));
        // A command holds only ids, whose rules allow no backtick.
        blocks.extend(self.commands.iter().map(|command| marked(format!("```{}```", escaped(command)))));
        blocks.extend(
            self.link.iter().map(|link| marked(format!("<{}|Open the dashboard>", escaped(link.as_str())))),
        );
        json!({ "text": escaped(&self.headline), "mrkdwn": false, "blocks": blocks })
    }

    /// A `TextBlock` reads Markdown, and a `TextRun` does not: <https://adaptivecards.io/explorer/TextRun.html>
    fn for_teams(&self) -> Value {
        let plain = |text: &str, font: &str| json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text, "fontType": font }] });
        let mut body = vec![
            json!({ "type": "TextBlock", "text": self.title, "weight": "bolder", "size": "large", "wrap": true }),
        ];
        body.extend(std::iter::once(&self.headline).chain(&self.lines).map(|line| plain(line, "default")));
        body.extend(self.commands.iter().map(|command| plain(command, "monospace")));
        let open = |link| json!({ "type": "Action.OpenUrl", "title": "Open the dashboard", "url": link });
        let card = json!({
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": body,
            "actions": self.link.iter().map(open).collect::<Vec<_>>(),
        });
        let attachment = json!({ "contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card });
        json!({ "type": "message", "attachments": [attachment] })
    }
}

impl Subject {
    fn lines(&self, row: &HistoryRow) -> Vec<String> {
        let (run, counts) = (&self.run, &self.run.instances);
        let mut lines: Vec<_> = run.reason.iter().chain(&row.detail).take(1).cloned().collect();
        if counts.total > 0 {
            let failed =
                if counts.failed > 0 { format!(", and {} failed", counts.failed) } else { String::new() };
            let done = if run.direction == Some(Retreat::RollingBack) { "restored" } else { "updated" };
            lines.push(format!("{} of {} instances {done}{failed}.", counts.updated, counts.total));
        }
        // A run that has turned round still lists the changes that it is undoing.
        let is_undone = run.direction == Some(Retreat::RollingBack) && run.action != ActionKind::Rollback;
        let changes = if is_undone { &[][..] } else { &run.changes };
        lines.extend(changes.iter().take(MOST_LISTED).map(ToString::to_string));
        let unlisted = changes.len().saturating_sub(MOST_LISTED);
        lines.extend((unlisted > 0).then(|| format!("And {unlisted} more changes.")));
        lines.extend(run.warnings.iter().take(MOST_LISTED).map(|warning| format!("Warning: {warning}")));
        lines.extend(row.note.iter().map(|note| format!("Note: {note}")));
        let by = row.sender.actor.as_ref().map(|actor| format!(", asked for by {actor}")).unwrap_or_default();
        lines.push(format!("Run {}{by}.", run.id));
        lines.retain(|line| !line.trim().is_empty());
        lines
    }

    fn commands(&self) -> Vec<String> {
        let Self { target, run, wave } = self;
        // A message is made long after its row, when nothing says any more which controls would have worked.
        let can_roll_back = matches!(run.action, ActionKind::Apply | ActionKind::Roll);
        let controls = [ActionKind::Approve, ActionKind::Resume].into_iter();
        let controls: Vec<_> = controls.chain(can_roll_back.then_some(ActionKind::Rollback)).collect();
        let steps = next_steps(target, run, &controls, wave.as_deref()).into_iter().map(|step| step.command);
        std::iter::once(format!("rollset status '{}'", target.unique_name())).chain(steps).collect()
    }
}

fn words_for(state: RunState) -> &'static str {
    match state {
        RunState::Queued => "is queued",
        RunState::Running => "is running",
        RunState::Paused => "is paused",
        RunState::AwaitingApproval => "is waiting for approval",
        RunState::Succeeded => "has succeeded",
        RunState::Failed => "has failed",
        RunState::Halted => "has halted",
        RunState::Cancelled => "was cancelled",
        RunState::RolledBack => "has rolled back",
        RunState::Superseded => "was superseded",
    }
}

fn shortened(line: &str) -> String {
    let line = printable(&one_line(&shorten_images(line)));
    match line.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

fn link(dashboard: &Url, target: &TargetId) -> Url {
    let query = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("target", &target.to_string())
        .finish();
    let mut link = dashboard.clone();
    link.set_fragment(Some(&format!("/run?{query}")));
    link
}
