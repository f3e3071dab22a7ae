//! Small models, built from the file format's own types and run on the reference backend.
//!
//! ONNX's node tests, which `cargo xtask test conformance` runs, cover each operator's newest version.

mod blocks;
mod control;
mod decoding;
mod error_kinds;
mod families;
mod grouped_attention;
mod half_precision;
mod harness;
mod inputs;
mod limits;
mod loading;
mod malformed;
mod microsoft;
mod mutation;
mod operators;
mod optimized;
mod outline;
mod qlinear;
mod quantized;
mod random;
mod resampling;

use std::collections::{BTreeMap, BTreeSet};

#[test]
fn the_manual_lists_exactly_the_operators_that_are_built_in() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx.md")).unwrap();
    let mut built_in: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (domain, name) in crate::operators() {
        let domain = if domain.is_empty() { "ai.onnx" } else { domain };
        assert!(built_in.entry(domain).or_default().insert(name), "{name} is in two tables");
    }
    for (domain, names) in built_in {
        let section = format!("### {domain}\n\n{}.\n", Vec::from_iter(names).join(", "));
        assert!(manual.contains(&section), "docs/onnx.md must hold:\n{section}");
    }
}
