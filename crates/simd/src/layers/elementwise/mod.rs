//! Layers that compute each element alone, and chains of them.
//!
//! A chain becomes a short program of kernels over dense slices, which runs on one block of elements after
//! another, so that nothing between its layers leaves the first-level cache.

mod compile;
mod conversion;
mod kernel;
mod operand;
mod operators;
mod program;
mod tabulate;

use compile::Compiler;
use inferrite_core::backend::Operation;
use inferrite_core::{Layer, Result};
use inferrite_kernels::Bypass;

use super::format;
use super::plan::{Plan, Planner};

/// The first layer has up to three operands and each other brings two more, which a program has room for.
const LONGEST_CHAIN: usize = (program::MOST_OPERANDS - 1) / 2;

pub(super) fn claim(chain: &[Operation<'_>]) -> usize {
    let joins = |operation: &&Operation<'_>| {
        use Layer::*;
        matches!(
            operation.layer,
            Unary(_) | Binary(_) | Compare(_) | Select | Cast(_) | Quantize(_) | Dequantize(_)
        ) && operation.output().info.shape() == chain[0].output().info.shape()
            && [operation.input(0), operation.output()]
                .iter()
                .all(|operand| format::stored(operand.info).is_ok())
    };
    chain.iter().take(LONGEST_CHAIN).take_while(joins).count().max(1)
}

pub(super) fn plan(planner: Planner, chain: &[Operation<'_>]) -> Result<Plan> {
    let last = &chain[chain.len() - 1];
    let mut compiler = Compiler::new(planner.isa, *last.output().info.shape());
    chain.iter().try_for_each(|operation| compiler.add(operation))?;
    let (program, reads) = compiler.finish();
    let (algorithm, arithmetic) = program.describe(chain[0].input(0).info.dtype());
    let split = program.split(planner, last.output().info.elements());
    let uncached = planner.cpu.bypasses_cache(last.output().info.byte_len());
    let plan = Plan::tiled(algorithm, last, 1, split, move |inputs, tile| match uncached {
        true => Bypass::scope(|bypass| program.run(inputs, tile, Some(bypass))),
        false => program.run(inputs, tile, None),
    });
    Ok(Plan { reads, arithmetic, ..plan })
}
