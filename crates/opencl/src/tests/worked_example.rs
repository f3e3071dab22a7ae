//! Keeps the worked example in the documentation of `codegen` true.

use inferrite_core::backend::{PlanResources, Precision, Sequential};
use inferrite_core::layer::{BinaryOp, Conv, Padding, UnaryOp, Window};
use inferrite_core::{DataType, Result};

use super::Case;
use super::phone::DESKTOP;

/// The program for a 3x3 convolution of an image of this size, an addition and an activation.
fn program(height: usize, width: usize, activation: UnaryOp) -> Result<String> {
    let mut case = Case::new();
    let x = case.input(DataType::F32, &[1, height, width, 4])?;
    let weights = case.constant(DataType::F32, &[8, 3, 3, 4])?;
    let bias = case.constant(DataType::F32, &[8])?;
    let residual = case.input(DataType::F32, &[1, height, width, 8])?;
    let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 };
    let product = case.graph.layer(conv, [x, weights, bias])?;
    let sum = case.graph.layer(BinaryOp::Add, [product, residual])?;
    case.graph.layer(activation, [sum])?;

    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, &Sequential);
    // The first variant of so shallow a product is not split, on any device.
    let sequence = DESKTOP.kernels_for(&case.operations(), &context, Some(0))?;
    assert_eq!(sequence.kernels.len(), 1);
    Ok(sequence.kernels[0].source_text(DESKTOP.context().device()))
}

/// The lines of each block of C in the module's documentation.
fn documented_blocks() -> Vec<Vec<&'static str>> {
    let blocks = include_str!("../codegen/mod.rs").split("//! ```c\n").skip(1);
    let text = |line: &'static str| line.trim_start_matches("//!").trim();
    blocks.map(|block| block.lines().map(text).take_while(|&line| line != "```").collect()).collect()
}

#[test]
fn the_documentation_shows_the_generated_text() -> Result<()> {
    let program = program(6, 6, UnaryOp::RELU)?;
    let generated: Vec<_> = program.lines().map(str::trim).collect();
    let [macros, functions, calls] = &documented_blocks()[..] else { panic!("there are three blocks of C") };
    for block in [macros, functions] {
        assert!(
            generated.windows(block.len()).any(|lines| lines == block),
            "{block:#?} is not in:\n{program}"
        );
    }
    for call in calls {
        assert!(program.contains(call), "{call} is not in:\n{program}");
    }
    Ok(())
}

#[test]
fn other_sizes_and_bounds_share_the_program() -> Result<()> {
    // With as many pixels, the two get the same tile on any device.
    assert!(program(6, 6, UnaryOp::RELU)? == program(4, 9, UnaryOp::RELU6)?);
    assert!(program(6, 6, UnaryOp::RELU)? != program(6, 6, UnaryOp::Tanh)?);
    Ok(())
}
