//! The argument reference, `docs/arguments.md`.

use serde_json::{Value, json};

use crate::document::{MAX_ALIASED, MAX_DEPTH};
use crate::field::block::{Block, Content, Entry};
use crate::field::format::MAX_SETTINGS_DEPTH;
use crate::field::{Field, Format, Kind, ResourceType, Tracking, Via};
use crate::read::MAX_ITEMS;
use crate::read::spec::MAX_MODEL_BYTES;
use crate::request::campaign_keys::{MAX_CAMPAIGN_BYTES, MAX_IMAGES, MAX_WAVES};
use crate::request::check_keys::{MAX_CHECKS, MAX_CHECKS_BYTES};
use crate::request::{campaign_keys, envelope, notify, rollout};
use crate::text::one_of;
use crate::{MAX_CONVERT_BYTES, MAX_INPUT_BYTES, MAX_REQUEST_BYTES, Rollout, catalog, json};

/// The argument reference, in Markdown.
pub fn reference() -> String {
    let mut page = include_str!("introduction.md").to_owned();
    page += &table("Limits", "", &["What", "At most"], limits());
    let rows = envelope::KEYS.iter().map(request_row);
    page += &table("Request", "", &["Key", "Value", "Actions", "Meaning"], rows);
    let rows = rollout::KEYS.iter().flat_map(rollout_rows);
    page += &table("`rollout`", "", &["Key", "Value", "Default", "Meaning"], rows);
    for list in [campaign_keys::WAVES, notify::NOTIFY] {
        let row = |field: &Field| vec![format!("`{}`", field.path), value(field), field.doc.to_owned()];
        page += &table(
            &format!("`{}[]`", list.path),
            "",
            &["Key", "Value", "Meaning"],
            list.item_fields().iter().map(row),
        );
    }
    for kind in ResourceType::NAMED {
        let mut rows = Vec::new();
        argument_rows(catalog::arguments(kind), "", kind, &mut rows);
        let lead = match kind.pulumi_names() {
            [name, ..] => format!("Pulumi's `{name}`. What is required within a block is so only if the block is given.\n\n"),
            [] => "A [group of plain VMs](groups.md). Here *replace* means each VM in its turn, and not the group.\n\n".to_owned(),
        };
        let title = format!("`{}`", kind.terraform_name());
        page += &table(&title, &lead, &["Argument", "Value", "Default", "Change", "Meaning"], rows);
    }
    page
}

fn table(title: &str, lead: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let head = [columns.join(" | "), vec!["---"; columns.len()].join(" | ")];
    let lines: Vec<String> =
        head.into_iter().chain(rows.into_iter().map(|cells| cells.join(" | "))).collect();
    format!("\n## {title}\n\n{lead}| {} |\n", lines.join(" |\n| "))
}

fn limits() -> [Vec<String>; 10] {
    let nesting = format!("{MAX_DEPTH} levels; {MAX_SETTINGS_DEPTH} within extension settings");
    let size = |what: &str, bytes: usize| vec![what.to_owned(), format!("{} MiB", bytes >> 20)];
    [
        size("A request file or message, or a Pulumi YAML program", MAX_REQUEST_BYTES),
        size("The files of one command, with an overlay counted for each request", MAX_INPUT_BYTES),
        size("One spec, with its secrets", MAX_MODEL_BYTES),
        size("What YAML aliases expand to", MAX_ALIASED),
        size("A plan, state or stack given to `convert`", MAX_CONVERT_BYTES),
        vec!["The items of all lists in one request".to_owned(), MAX_ITEMS.to_string()],
        vec![
            "`rollout.checks`".to_owned(),
            format!("{MAX_CHECKS} checks, and {} KiB", MAX_CHECKS_BYTES >> 10),
        ],
        vec![
            "A campaign".to_owned(),
            format!("{MAX_IMAGES} images, {MAX_WAVES} waves, and {} KiB", MAX_CAMPAIGN_BYTES >> 10),
        ],
        vec!["`notify`".to_owned(), format!("{} receivers", notify::MAX_RECEIVERS)],
        vec!["Nesting".to_owned(), nesting],
    ]
}

fn request_row(key: &envelope::Key) -> Vec<String> {
    let actions = if key.actions == envelope::ACTIONS { "any".to_owned() } else { one_of(key.actions) };
    let actions = if key.is_required { format!("{actions}, required") } else { actions };
    let name = key.field.name(ResourceType::Linux, false);
    let value = if name == key.field.path { value(&key.field) } else { "block".to_owned() };
    vec![format!("`{name}`"), value, actions, key.field.doc.to_owned()]
}

fn rollout_rows(key: &rollout::Key) -> Vec<Vec<String>> {
    let Field { path, doc, .. } = key.field;
    let default = default_cell(json::get(&json!(Rollout::default()), path));
    let caveat = if key.needs_manual_mode { " Only for a set in `Manual` mode." } else { "" };
    let mut rows = vec![vec![format!("`{path}`"), value(&key.field), default, format!("{doc}{caveat}")]];
    for field in key.field.item_fields() {
        rows.push(vec![format!("`{path}[].{}`", field.path), value(field), String::new(), field.doc.into()]);
    }
    rows
}

fn default_cell(default: Option<&Value>) -> String {
    let shown = default.filter(|value| !json::is_blank(value));
    shown.map(|value| format!("`{}`", json::plain(value))).unwrap_or_default()
}

fn argument_rows(block: &Block, prefix: &str, kind: ResourceType, rows: &mut Vec<Vec<String>>) {
    for entry in block.usual_entries() {
        let name = format!("{prefix}{}", entry.name);
        match &entry.content {
            Content::Value(field, _) => rows.push(argument_row(&name, entry, field, kind)),
            Content::List(field, item) => {
                rows.push(argument_row(&format!("{name}[]"), entry, field, kind));
                argument_rows(item, &format!("{name}[]."), kind, rows);
            }
            Content::Block(inner) => {
                let required = if entry.is_required { "required" } else { "" };
                let row = |change, meaning| {
                    vec![format!("`{name}`"), "block".into(), required.into(), change, meaning]
                };
                if let Some((field, _)) = inner.presence {
                    let meaning = format!("{} The block's presence says so, even if it is empty.", field.doc);
                    rows.push(row(field.disruption.to_string(), meaning));
                } else if entry.is_required {
                    rows.push(row(String::new(), String::new()));
                }
                argument_rows(inner, &format!("{name}."), kind, rows);
            }
        }
    }
}

fn argument_row(name: &str, entry: &Entry, field: &Field, kind: ResourceType) -> Vec<String> {
    let mut meaning = vec![field.doc.to_owned()];
    if field.tracking == Tracking::Computed && !entry.is_required && field.default_in(kind).is_none() {
        meaning.push("*Kept* if left out.".to_owned());
    }
    if field.tracking == Tracking::Shared && !matches!(field.kind, Kind::Choice(_)) {
        meaning.push("*Shared*.".to_owned());
    }
    for alias in field.spellings(kind).filter(|spelling| spelling.is_alias) {
        let sense = if alias.via == Via::Negation { ", in the opposite sense" } else { "" };
        meaning.push(format!("Also `{}`{sense}.", alias.name));
    }
    let is_in_body = !json::is_within(field.path, catalog::meta::ROOT);
    vec![
        format!("`{name}`"),
        value(field),
        if entry.is_required { "required".to_owned() } else { default_cell(entry.default_in(kind).as_ref()) },
        if is_in_body { field.disruption.to_string() } else { String::new() },
        meaning.join(" "),
    ]
}

fn value(field: &Field) -> String {
    match field.kind {
        Kind::Bool => "boolean".into(),
        Kind::Int(only, most) if only == most => format!("`{only}`"),
        Kind::Int(least, most) | Kind::Size(least, most) => format!("{least} to {most}"),
        Kind::Price | Kind::Decimal => "number".into(),
        Kind::Text(Format::Period(least, most)) => format!("ISO 8601 duration, {least} to {most} minutes"),
        Kind::Text(format) => format.noun().into(),
        Kind::Choice(choices) => one_of(choices),
        Kind::Set(format) | Kind::Sequence(format) => format!("list: {}", format.noun()),
        Kind::Tags | Kind::Section => "mapping".into(),
        Kind::Json => "settings".into(),
        Kind::Secret(_) => "secret".into(),
        Kind::Secrets(_) => "secrets, by name".into(),
        Kind::List(_) => "blocks".into(),
        Kind::Output => "output".into(),
    }
}
