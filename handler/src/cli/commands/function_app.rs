//! The files that make a Function App of this binary. `package` ships them and the demo runs on them.

pub const HOST_JSON: &str = include_str!("../../../../host.json");

macro_rules! functions {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../functions/", $name, "/function.json")))),*]
    };
}

/// Each function's name and `function.json`.
pub const FUNCTIONS: &[(&str, &str)] =
    functions!["api", "deploy", "drift_check", "image_published", "step", "sweep"];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn every_function_is_built_in() {
        let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/handler/functions")).unwrap();
        let folders: BTreeSet<_> = folders.map(|folder| folder.unwrap().file_name()).collect();
        assert_eq!(folders, super::FUNCTIONS.iter().map(|(name, _)| name.into()).collect());
    }
}
