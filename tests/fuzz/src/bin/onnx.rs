//! The fuzz target for ONNX files: parses each input, and plans and runs the graph if there is one.

#![no_main]

use std::sync::{LazyLock, Mutex};

use inferrite_core::SharedBytes;
use inferrite_fuzz::onnx::OnnxMutator;
use inferrite_fuzz::{LIMITS, exercise, mutate};
use inferrite_onnx::{Options, parse};

static MUTATOR: LazyLock<Mutex<OnnxMutator>> = LazyLock::new(Mutex::default);

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let options = Options { max_nodes: LIMITS.nodes, max_depth: LIMITS.subgraph_depth, ..Options::default() };
    if let Ok(graph) = parse(SharedBytes::new(file.to_vec()), &options) {
        exercise(graph, file.len());
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(&mut *MUTATOR.lock().unwrap(), data, size, max_size, seed)
});
