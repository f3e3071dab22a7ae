//! An engine's results do not depend on what it has run before.
//!
//! The SIMD backend has a memory budget for Winograd's transformed weights, which decides each convolution's
//! algorithm, and so its rounding. What earlier plans have spent must not count against a later one.

use std::sync::Arc;

use inferrite_core::layer::{Conv, Padding, Window};
use inferrite_core::{DataType, Dim, Graph, GraphBuilder, Tensor, TensorInfo};
use inferrite_runtime::{Engine, Result, Settings};
use inferrite_simd::{Isa, Simd};

/// With this many, the memory for Winograd's algorithm covers the 4x4 tiles of one layer, and not of two.
const CHANNELS: usize = 352;
const INPUTS: [&str; 2] = ["a", "b"];

fn noise(dims: &[usize], seed: usize) -> inferrite_core::Result<Tensor> {
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims)?, |index| ((seed + index) as f64).sin())
}

/// A convolution of each input, which is a square image of any size.
fn two_convolutions() -> inferrite_core::Result<Graph> {
    let mut builder = GraphBuilder::new();
    for (seed, name) in INPUTS.into_iter().enumerate() {
        let dims = [1.into(), Dim::symbol(name), Dim::symbol(name), CHANNELS.into()];
        let image = builder.input(name, DataType::F32, dims);
        // Equal filters would share their packed form, and not compete for memory.
        let filter = builder.constant(noise(&[CHANNELS, 3, 3, CHANNELS], seed)?);
        let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 };
        let output = builder.layer(conv, [image, filter]);
        builder.output(format!("{name} filtered"), output);
    }
    builder.finish()
}

/// The algorithm of each workload of a run, and the bytes of each output.
#[derive(PartialEq)]
struct RunRecord {
    algorithms: Vec<String>,
    bytes: Vec<Vec<u8>>,
}

/// Runs on two square images of these sizes.
fn run(engine: &Engine, sizes: [usize; 2]) -> Result<RunRecord> {
    let [a, b] = sizes.map(|size| noise(&[1, size, size, CHANNELS], 0));
    let images = [a?, b?];
    let mut runner = engine.runner();
    let inputs = || INPUTS.into_iter().zip(&images);
    let workloads = runner.describe(inputs())?.workloads;
    Ok(RunRecord {
        algorithms: workloads.iter().map(|workload| workload.record.algorithm.to_string()).collect(),
        bytes: runner.run(inputs())?.into_tensors().iter().map(|output| output.bytes().to_vec()).collect(),
    })
}

#[test]
fn the_order_of_shapes_changes_no_bit() -> Result<()> {
    let engine = |threads| {
        let settings = Settings::default().with_threads(threads);
        Engine::new(two_convolutions()?, vec![Arc::new(Simd::with_isa(Isa::best()))], settings)
    };
    // The sizes of the images, and how many layers then have 4x4 tiles. Two large images compete for the memory.
    let runs = [([28, 1], 1), ([1, 28], 1), ([28, 28], 1), ([1, 1], 0)];
    let forwards = engine(1)?;
    let backwards = engine(3)?;
    let outcomes = runs.iter().map(|&(sizes, _)| run(&forwards, sizes)).collect::<Result<Vec<_>>>()?;
    for (&(sizes, with_4x4_tiles), expected) in runs.iter().zip(&outcomes).rev() {
        let found = run(&backwards, sizes)?;
        assert_eq!(found.algorithms, expected.algorithms, "images of {sizes:?}");
        assert_eq!(found.algorithms.iter().filter(|name| name.contains("F(4x4")).count(), with_4x4_tiles);
        assert!(found.bytes == expected.bytes, "the results for images of {sizes:?} differ");
    }
    Ok(())
}
