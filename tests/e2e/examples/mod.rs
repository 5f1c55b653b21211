//! The files under `examples/` work as they stand, and so does what the README and `docs/` show.
//!
//! Each test finds its own material, so a new example, page or snippet needs no edit here.

mod guides;
mod page;
mod reader;
mod shell;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rollset_simulator::{Noise, Settings};
use serde_json::Value;

use self::page::Page;
use self::reader::Reader;
use crate::common::{Request, Store, World, assert_mentions};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files of one of the repository's folders, in order. There is at least one.
fn files(folder: &str) -> BTreeSet<PathBuf> {
    let entries = Path::new(ROOT).join(folder).read_dir().unwrap();
    let files: BTreeSet<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(!files.is_empty(), "{folder} is empty");
    files
}

#[tokio::test]
async fn every_example_applies_and_then_plans_as_unchanged() {
    for path in files("examples") {
        let mut world =
            World::start(Store::Sqlite, Settings { noise: Noise::ALL, ..World::settings() }).await;
        let example = std::fs::read_to_string(&path).unwrap();
        world.supply_secrets(&example);
        for pool in example.split_whitespace().filter(|word| word.contains("/backendAddressPools/")) {
            world.add_probed_pool(pool);
        }
        let file = path.to_str().unwrap();
        world.run(&["apply", file]).await.exits(0);
        let sets = world.sets().into_iter().map(|set| set.provisioning_state);
        let parts = world.azure.standalone().resources.into_iter().map(|it| it.provisioning_state.to_owned());
        assert_eq!(sets.chain(parts).collect::<BTreeSet<_>>(), ["Succeeded".to_owned()].into(), "{file}");
        world.run(&["plan", file, "--check"]).await.exits(0);
    }
}

/// The request that a block shows. One that shows only some keys of a request is completed.
fn request_in(language: &str, block: &str) -> Option<Request> {
    if !["yaml", "json"].contains(&language) {
        return None;
    }
    let shown: Value = serde_saphyr::from_str(block).unwrap_or_else(|error| panic!("{error}\n{block}"));
    if shown.get("type").or(shown.get("action")).is_some() {
        return Some(Request(shown));
    }
    // Other JSON is what rollset itself sends.
    let keys = shown.as_object().filter(|_| language == "yaml")?;
    Some(keys.iter().fold(Request::web(), |request, (key, value)| match value.as_object() {
        Some(spec) if key == "spec" => {
            spec.iter().fold(request, |request, (key, value)| request.with(&format!("spec.{key}"), value))
        }
        _ => request.with(key, value),
    }))
}

#[tokio::test]
async fn every_request_in_the_docs_is_valid() {
    let (mut world, mut found) = (World::new().await, 0);
    for page in Page::all() {
        for (language, block) in &page.blocks {
            let Some(request) = request_in(language, block) else { continue };
            world.supply_secrets(block);
            let ended = world.feed("validate", request).run().await;
            assert!(ended.status.success(), "{page} shows:\n{block}{ended}");
            found += 1;
        }
    }
    assert!(found > 0, "the docs show no request");
}

#[tokio::test]
async fn every_command_in_the_docs_works_when_its_page_is_followed() {
    let mut found = 0;
    for page in Page::all().iter().filter(|page| !guides::PAGES.iter().any(|it| page.path.ends_with(it))) {
        let commands = page.commands();
        let ours = commands.iter().filter(|command| command.is_ours()).count();
        if ours > 0 {
            eprintln!("following {page}");
            Reader::new().await.follow(&commands).await;
        }
        found += ours;
    }
    assert!(found > 0, "the docs show no command");
}

#[tokio::test]
async fn every_command_and_flag_that_a_sentence_names_exists() {
    let spans: BTreeSet<_> = Page::all().into_iter().flat_map(|page| page.spans).collect();
    let mentions: Vec<_> = spans.iter().filter_map(|span| span.strip_prefix("rollset ")).collect();
    assert!(!mentions.is_empty(), "the docs name no command");
    let world = World::new().await;
    for mention in mentions {
        let words: Vec<_> = mention.split(' ').collect();
        let help = world.run(&["help", words[0]]).await.exits(0).stdout;
        for flag in words.iter().filter(|word| word.starts_with("--")) {
            assert!(help.split_whitespace().any(|word| word == *flag), "`rollset {mention}` has no {flag}");
        }
    }
}

#[test]
fn the_manual_is_short_and_has_the_words_that_people_search_for() {
    let pages = Page::all();
    let readme = std::fs::read_to_string(&pages[0].path).unwrap();
    let (_, for_contributors) = readme.split_once("| For [contributors]").unwrap();
    let is_manual = |page: &&Page| {
        let name = page.path.file_name().unwrap().to_str().unwrap();
        name != "arguments.md" && !for_contributors.contains(&format!("/{name})"))
    };
    let manual: Vec<_> =
        pages.iter().filter(is_manual).map(|it| std::fs::read_to_string(&it.path).unwrap()).collect();
    let words: Vec<_> = manual.iter().flat_map(|page| page.split_whitespace()).collect();
    assert!(words.len() <= 16_000, "the manual has {} words", words.len());
    let searched = "VMSS,rolling update,Compute Gallery,Application Gateway,cloud-init,Packer,audit,Troubleshooting,dashboard,GitHub Actions";
    assert_mentions(&words.join(" "), &searched.split(',').collect::<Vec<_>>());
}

#[test]
fn every_link_resolves_and_the_readme_links_to_every_page() {
    let pages = Page::all();
    let mut from_readme = BTreeSet::new();
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let path = path.canonicalize().unwrap_or_else(|error| panic!("{page} links to {link}: {error}"));
            let has_anchor = |target: &Page| target.path == path && target.anchors.contains(anchor);
            assert!(
                anchor.is_empty() || pages.iter().any(has_anchor),
                "{page} links to {link}: no such heading"
            );
            from_readme.extend(page.path.ends_with("README.md").then_some(path));
        }
    }
    for page in &pages[1..] {
        assert!(from_readme.contains(&page.path), "the README does not link to {page}");
    }
}
