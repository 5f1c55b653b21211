//! Holds the binary and its ARM client to outside evidence: the Terraform provider's requests, Azure's
//! recorded traffic and its OpenAPI documents, and a third party's Functions invocations.
//!
//! The data is not in the repository. Run with `ROLLSET_REFERENCE_DIR=… cargo test --test reference`.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

#[path = "../common/mod.rs"]
mod common;

mod actions;
mod checks;
mod events;
mod groups;
mod invocations;
mod meaning;
mod provider;
mod recordings;
mod replay;

use std::path::{Path, PathBuf};

use serde_json::Value;

fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("ROLLSET_REFERENCE_DIR")
        .expect("ROLLSET_REFERENCE_DIR must name the reference data");
    // The binary runs in a folder of its own.
    std::path::absolute(root).unwrap().join(path)
}

fn entries(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        reference(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn load(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
