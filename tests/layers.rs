//! Holds the source to its layers: within a folder, each module may refer only to those below it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// Each source folder, with its child modules from the lowest to the highest.
const LAYERS: &[(&str, &str)] = &[
    (
        "workflows/compute/src",
        "ports secrets run notify checks rollout deployment campaign drift_scan service",
    ),
    (
        "workflows/compute/src/deployment",
        "fingerprint known_good ledger group_state automation last_change health_signal quorum backends listing_pace surge \
         record observations goal rollback policy impact likely_time dry_run context rolling success follow_image scale_set vm_group enrolment state receivers chores finish lifecycle \
         submission configure control queue drift workflow client",
    ),
    ("handler/src", "error signals console settings wire telemetry app doctor backend server cli"),
    ("handler/src/backend", "requests live_sets lookup local remote"),
    ("handler/src/server", "connections headers auth page api functions"),
    ("handler/src/cli", "input args output progress wait commands"),
];

#[test]
fn each_module_refers_only_to_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let found: Vec<_> = LAYERS.iter().flat_map(|(folder, layers)| violations(root, folder, layers)).collect();
    assert!(found.is_empty(), "the layers are broken:\n{}", found.join("\n"));
}

#[test]
fn at_most_four_files_lie_in_the_root_of_compute() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/workflows/compute/src")).unwrap();
    let files: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(files.len() <= 4, "these belong in a layer's folder: {files:?}");
}

#[test]
fn an_upward_reference_is_caught_however_it_is_written() {
    for (code, complaint) in [
        ("use crate::{high::Thing as Other, low::Own};", "refers to `high`"),
        ("use super::super::high;", "refers to `high`"),
        ("use self::super::super::high::*;", "refers to `high`"),
        ("fn f(_: Vec<crate::high::Thing>) {}", "refers to `high`"),
        ("fn f() { println!(\"{}\", (crate::high::NAME)); }", "refers to `high`"),
        ("#[derive(Arg)] #[arg(parser = crate::high::parse)] struct S;", "refers to `high`"),
        ("mod inner { use super::super::super::high::Thing; }", "refers to `high`"),
        ("use crate::Thing;", "names `Thing` through the crate root"),
        ("use crate::*;", "imports the whole folder"),
    ] {
        let found = check(&[("src/low/deep.rs", code), ("src/high.rs", "")], "src", "low high");
        assert!(matches!(&found[..], [only] if only.contains(complaint)), "{code}: {found:?}");
    }
}

#[test]
fn downward_references_and_test_modules_are_allowed() {
    let low = "pub(crate) use self::deep::Own; #[cfg(test)] mod tests { use crate::{Thing, high}; }";
    let files = [("src/low/mod.rs", low), ("src/high.rs", "use super::low::Own;")];
    assert_eq!(check(&files, "src", "low high"), [""; 0]);
}

#[test]
fn a_table_names_every_child_and_no_other() {
    let found = check(&[("src/low.rs", ""), ("src/new.rs", "")], "src", "low gone");
    assert_eq!(found, ["src: `gone` is in the table and does not exist", "src: `new` is not in the table"]);
}

#[test]
fn in_a_sub_folder_a_re_export_counts_as_the_module_that_it_comes_from() {
    let files = [
        ("src/part/mod.rs", "pub use self::high::Thing; use high::Other as Alias; pub struct Shared;"),
        ("src/part/low.rs", "use super::{Alias, Shared, Thing}; use crate::elsewhere::Anything;"),
        ("src/part/high.rs", ""),
    ];
    let found = check(&files, "src/part", "low high");
    assert_eq!(found, ["src/part/low.rs refers to `high`, which is above `low`"; 2]);
}

/// Checks a made-up source tree.
fn check(files: &[(&str, &str)], folder: &str, layers: &str) -> Vec<String> {
    let root = tempfile::tempdir().expect("a temporary folder");
    for (path, code) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().expect("a folder")).expect("a new folder");
        fs::write(path, code).expect("a new file");
    }
    violations(root.path(), folder, layers)
}

/// A folder's own `mod.rs`, `lib.rs` or `main.rs` belongs to no layer, and may use every child.
fn violations(root: &Path, folder: &str, layers: &str) -> Vec<String> {
    let layers: Vec<_> = layers.split_whitespace().collect();
    let rank = |name: &str| layers.iter().position(|layer| *layer == name);
    let parent = module_of(Path::new(folder));
    let own_file = PathBuf::from(folder).join("mod.rs");
    let imports = if root.join(&own_file).exists() { parse(root, &own_file).imports } else { HashMap::new() };

    let files = rust_files(root, Path::new(folder));
    let child_of = |file: &Path| module_of(file).get(parent.len()).cloned();
    let mut found = Vec::new();
    for layer in &layers {
        if !files.iter().any(|file| child_of(file).as_deref() == Some(layer)) {
            found.push(format!("{folder}: `{layer}` is in the table and does not exist"));
        }
    }
    for file in &files {
        let Some(child) = child_of(file) else { continue };
        let Some(own_rank) = rank(&child) else {
            found.push(format!("{folder}: `{child}` is not in the table"));
            continue;
        };
        for path in parse(root, file).paths {
            let Some(inside) = path.strip_prefix(&parent[..]) else { continue };
            let mut name = inside.first().map_or("*", String::as_str);
            if let Some([origin, ..]) = imports.get(name).and_then(|path| path.strip_prefix(&parent[..])) {
                name = origin;
            }
            let fault = match rank(name) {
                Some(rank) if rank > own_rank => format!("refers to `{name}`, which is above `{child}`"),
                None if name == "*" => "imports the whole folder; name the module".to_owned(),
                None if parent.is_empty() => {
                    format!("names `{name}` through the crate root; name its module")
                }
                _ => continue,
            };
            found.push(format!("{} {fault}", file.display()));
        }
    }
    found
}

/// Every Rust file under `folder`, relative to `root`, in order.
fn rust_files(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in
        fs::read_dir(root.join(folder)).unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
    {
        let path = folder.join(entry.expect("a folder's entry").file_name());
        if root.join(&path).is_dir() {
            files.extend(rust_files(root, &path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// A path from the crate's root, without `crate`.
type ModulePath = Vec<String>;

fn module_of(file: &Path) -> ModulePath {
    let file = file.with_extension("");
    let parts = file.iter().skip_while(|part| *part != "src").skip(1);
    let mut module: Vec<_> = parts.map(|part| part.to_string_lossy().into_owned()).collect();
    if module == ["lib"] || module == ["main"] || module.last().is_some_and(|last| last == "mod") {
        module.pop();
    }
    module
}

fn parse(root: &Path, file: &Path) -> References {
    let code = fs::read_to_string(root.join(file)).expect("a readable file");
    let syntax = syn::parse_file(&code).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let mut references = References { module: module_of(file), ..References::default() };
    references.visit_file(&syntax);
    references
}

/// What one file refers to within its own crate.
#[derive(Default)]
struct References {
    /// The module that is being visited.
    module: ModulePath,
    paths: Vec<ModulePath>,
    /// Where each name that a `use` brings in comes from.
    imports: HashMap<String, ModulePath>,
}

impl References {
    fn resolve(&self, segments: &[String]) -> ModulePath {
        let mut path = self.module.clone();
        for segment in segments {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment.clone()),
            }
        }
        path
    }

    fn add(&mut self, segments: &[String]) {
        if matches!(segments, [first, _, ..] if ["crate", "super", "self"].contains(&first.as_str())) {
            self.paths.push(self.resolve(segments));
        }
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |last: &dyn ToString| [prefix, &[last.to_string()]].concat();
        let (segments, name) = match tree {
            UseTree::Path(path) => return self.add_use(&with(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Glob(_) => return self.add(&with(&"*")),
            UseTree::Name(name) => (with(&name.ident), &name.ident),
            UseTree::Rename(rename) => (with(&rename.ident), &rename.rename),
        };
        self.add(&segments);
        self.imports.insert(name.to_string(), self.resolve(&segments));
    }

    /// `syn` leaves the arguments of macros and attributes as tokens, so paths in them are found by their `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut segments, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => colons += 1,
                token => {
                    if colons != 2 {
                        self.add(&std::mem::take(&mut segments));
                    }
                    colons = 0;
                    match token {
                        TokenTree::Ident(ident) => segments.push(ident.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.add(&segments);
    }
}

impl Visit<'_> for References {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        let is_for_tests = |attribute: &syn::Attribute| {
            attribute.path().is_ident("cfg")
                && attribute.parse_args::<syn::Ident>().is_ok_and(|it| it == "test")
        };
        if !module.attrs.iter().any(is_for_tests) {
            self.module.push(module.ident.to_string());
            visit::visit_item_mod(self, module);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.add_tokens(list.tokens.clone());
    }

    /// `pub(in crate::folder)` says who may use an item, and uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
