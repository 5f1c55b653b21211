//! Markdown, for the summary of a CI job. Whatever others have written goes in code, where it is no link or mention.

use rollset_spec::printable;

use crate::console::sanitize;

/// More backticks than `text` has in a row, and at least `least`.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

pub fn fenced(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{}\n{fence}\n\n", sanitize(text).trim_end())
}

pub fn heading(lead: &str, name: &str, verdict: &str) -> String {
    format!("### {lead} {}: {verdict}\n\n", code(name))
}

fn code(text: &str) -> String {
    let (fence, padding) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    if text.is_empty() {
        String::new()
    } else {
        format!("{fence}{padding}{}{padding}{fence}", printable(text))
    }
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.join(" | "));
    let head = [headings.map(str::to_owned), headings.map(|_| "---".to_owned())];
    let rows = rows.map(|row| row.map(|cell| code(&cell).replace('|', "\\|")));
    head.into_iter().chain(rows).map(line).collect::<String>() + "\n"
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;

    #[test]
    fn no_text_leaves_its_code() {
        for text in ["a | b", "`@all`", "``` \n# <img src=x> [a](b)", "a\\|b `` @all"] {
            let page = fenced(text)
                + &heading("Plan for", text, "refused")
                + &table(["A"], [[text.to_owned()]].into_iter());
            let (mut is_in_block, mut outside) = (false, String::new());
            for event in Parser::new_ext(&page, Options::ENABLE_TABLES) {
                match event {
                    Event::Start(tag) => is_in_block = matches!(tag, Tag::CodeBlock(_)),
                    Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) if !is_in_block => {
                        outside += &text;
                    }
                    _ => {}
                }
            }
            assert_eq!(outside, "Plan for : refusedA", "{page}");
        }
    }
}
