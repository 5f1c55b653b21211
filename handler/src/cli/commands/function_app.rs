//! The files that make a Function App of this binary. `package` ships them and the demo runs on them.

use include_dir::{Dir, include_dir};

pub const HOST_JSON: &str = include_str!("../../../../host.json");

static FUNCTIONS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/handler/functions");

/// Each function's name and `function.json`, sorted by name.
pub fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    FUNCTIONS.dirs().filter_map(|folder| {
        let definition = folder.get_file(folder.path().join("function.json"))?;
        Some((folder.path().to_str()?, definition.contents_utf8()?))
    })
}
