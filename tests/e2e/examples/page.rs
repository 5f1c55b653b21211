//! The parts of a Markdown page that can be tested.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::shell::{self, Command};
use super::{ROOT, files};

/// A block in any other, such as `bash` or none, would escape the tests unnoticed.
const LANGUAGES: [&str; 7] = ["sh", "yaml", "json", "hcl", "kusto", "mermaid", "text"];

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    /// The language and text of each code block.
    pub blocks: Vec<(String, String)>,
    /// The code within sentences.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    pub anchors: BTreeSet<String>,
}

impl Page {
    /// The README, and then the pages under `docs/`.
    pub fn all() -> Vec<Self> {
        let docs = files("docs").into_iter().filter(|path| path.extension().is_some_and(|it| it == "md"));
        std::iter::once(Path::new(ROOT).join("README.md")).chain(docs).map(|path| Self::read(&path)).collect()
    }

    /// The commands of its `sh` blocks, in order.
    pub fn commands(&self) -> Vec<Command> {
        let scripts = self.blocks.iter().filter(|(language, _)| language == "sh");
        scripts.flat_map(|(_, script)| shell::commands(script)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let markdown = std::fs::read_to_string(path).unwrap();
        let mut page = Self { path: path.canonicalize().unwrap(), ..Self::default() };
        // Both are of the heading or block that started last.
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    language =
                        if let CodeBlockKind::Fenced(name) = kind { name.into() } else { String::new() };
                    assert!(
                        LANGUAGES.contains(&&*language),
                        "{page}: mark each block as one of {LANGUAGES:?}"
                    );
                    text.clear();
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into());
                }
                Event::Text(words) => text += &words,
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(code.into());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.extend([anchor(&text)]),
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), text.clone())),
                _ => {}
            }
        }
        page
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}
