//! The fuzz target for ONNX files.

#![no_main]

use std::sync::{LazyLock, Mutex};

use inferrite_core::SharedBytes;
use inferrite_fuzz::onnx::Onnx;
use inferrite_fuzz::{LIMITS, exercise, mutate};
use inferrite_onnx::{Options, parse};

static EDITOR: LazyLock<Mutex<Onnx>> = LazyLock::new(Mutex::default);

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let options = Options { max_nodes: LIMITS.nodes, max_depth: LIMITS.subgraph_depth, ..Options::default() };
    if let Ok(graph) = parse(SharedBytes::new(file.to_vec()), &options) {
        exercise(graph, file.len());
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(&mut *EDITOR.lock().unwrap(), data, size, max_size, seed)
});
