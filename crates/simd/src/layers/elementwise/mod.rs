//! Layers that compute each element alone, and chains of them.
//!
//! The backend [claims](claim) a chain of such layers, and compiles it into a
//! [`FusedLoop`](fused_loop::FusedLoop): a short list of *ops*, each of which is one kernel call on dense slices.
//! The loop runs the whole list on one *block* of elements, then on the next, so nothing between the layers leaves
//! the first-level cache.
//!
//! ```text
//!   the chain, on f16     y = Relu(Add(x, bias))
//!
//!   inputs                in 0: x      read in place
//!                         in 1: bias   broadcast into a buffer
//!
//!   ops                   0: Convert f16 → f32   in 0         → temporary 0
//!                         1: Convert f16 → f32   in 1         → temporary 1
//!                         2: Add                 op 0, op 1   → temporary 2
//!                         3: Convert f32 → f16   op 2         → temporary 0
//!                         4: Convert f16 → f32   op 3         → temporary 1
//!                         5: Clamp               op 4         → temporary 2
//!                         6: Convert f32 → f16   op 5         → output
//! ```
//!
//! Each layer's result is still rounded to its own type, as ops 3 and 4 show. On a tier with half-precision
//! arithmetic this chain needs no conversions, and is two ops. Quantized bytes mostly need
//! none on any tier: sums, differences and multiplications have a kernel from bytes to bytes, and a function of one
//! byte is a table.
//!
//! ```text
//!   the chain, on int8    y = Sigmoid(Add(a, b))
//!
//!   ops                   0: BinaryBytes         in 0, in 1   → temporary 0
//!                         1: Table               op 0         → output
//! ```
//!
//! Whatever its shape, the output is seen as one long row. The ops' estimated cycles decide how many threads share
//! it. It is cut into a few [regions](crate::parallel) for each thread, and each region is filled block by block:
//!
//! ```text
//!   output      │          thread 0's share         │          thread 1's share         │
//!   regions     │        │        │        │        │        │        │        │        │
//!   blocks      │  │  │  │  │  │  │ …
//! ```
//!
//! | Module | Its job |
//! |---|---|
//! | [`compile`] | Turns layers into ops |
//! | [`conversion`], [`tabulate`] | Turn conversions, and functions of a quantized byte, into ops |
//! | [`by_axis`] | Arithmetic with a constant for each channel, where channels come first |
//! | [`integers`] | Turns layers on integers and booleans into ops |
//! | [`operators`] | Picks the kernel for each binary layer on real numbers |
//! | [`slice_op`] | The ops |
//! | [`input`] | Gives a block of a broadcast input as a dense slice |
//! | [`fused_loop`] | Runs the ops, block by block |

mod by_axis;
mod compile;
mod conversion;
mod fused_loop;
mod input;
mod integers;
mod operators;
mod slice_op;
mod tabulate;

use inferrite_core::Result;
use inferrite_core::backend::Operation;
use inferrite_kernels::NonTemporal;

use self::compile::{ChainCompiler, CompiledChain};
use super::encoding;
use super::workload::{LayerContext, LayerWorkload};

/// The most layers whose inputs are sure to fit one loop. The first layer has up to three inputs, and each further
/// one brings at most two more.
const MAX_CHAIN_LEN: usize = (fused_loop::MAX_INPUTS - 1) / 2;

/// How many layers at the start of a chain go into one loop: at least one.
pub(super) fn claim(chain: &[Operation<'_>]) -> usize {
    let fuses = |operation: &&Operation<'_>| {
        let output = operation.output().info;
        // Converting to or from a type without an encoding takes its scales and zero points as further inputs, for
        // which a longer chain might have no room. So such a layer runs alone.
        operation.layer.is_elementwise()
            && output.shape() == chain[0].output().info.shape()
            && encoding::of(operation.input(0).info).is_ok()
            && encoding::of(output).is_ok()
    };
    chain.iter().take(MAX_CHAIN_LEN).take_while(fuses).count().max(1)
}

pub(super) fn create(context: LayerContext, chain: &[Operation<'_>]) -> Result<LayerWorkload> {
    let last = &chain[chain.len() - 1];
    let output = last.output().info;
    let CompiledChain { fused_loop, reads } = ChainCompiler::compile(context, chain)?;

    let algorithm = fused_loop.algorithm();
    let arithmetic = fused_loop.arithmetic().unwrap_or(chain[0].input(0).info.dtype());
    let split = fused_loop.split(context, output.elements());
    let bypasses_cache = context.cpu.bypasses_cache(output.byte_len());
    let workload = LayerWorkload::by_regions(algorithm, last, 1, split, move |inputs, region| {
        if bypasses_cache {
            NonTemporal::scope(|stores| fused_loop.run(inputs, region, Some(stores)));
        } else {
            fused_loop.run(inputs, region, None);
        }
    });
    Ok(LayerWorkload { reads, arithmetic, ..workload })
}
