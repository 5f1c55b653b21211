//! The `rollset` binary.

fn main() {}
