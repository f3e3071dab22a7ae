//! Layer and RMS normalisation.
//!
//! One kernel does the common case: `f32`, normalised along the last axes, with a scale and a bias for each
//! column. It also takes in an addition before it, as after a transformer's residual connection. Any other case is
//! a [`Sequence`] of simpler layers.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::{BinaryOp, LayerNorm, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Result, Shape};
use inferrite_kernels::binary::{self, Operator};
use inferrite_kernels::normalize::Normalization;

use super::encoding::all_operands_are;
use super::sequence::{Buffer, Sequence, widened};
use super::workload::{LayerContext, LayerWorkload};
use crate::parallel::Split;

/// The indices of the layer's optional inputs.
const SCALE: usize = 1;
const BIAS: usize = 2;

/// Whether a chain starts with an addition that the normalisation after it can do on its way.
pub(super) fn fuses_addition(chain: &[Operation<'_>]) -> bool {
    let [addition, operation, ..] = chain else { return false };
    let (Layer::Binary(BinaryOp::Add), Layer::LayerNorm(norm)) = (addition.layer, operation.layer) else {
        return false;
    };
    let elements = operation.output().info.elements();
    let broadcasts = addition.inputs.iter().flatten().any(|term| term.info.elements() != elements);
    let sum_is_scale_or_bias =
        operation.inputs[SCALE..].iter().flatten().any(|input| input.id == addition.output().id);
    kernel_row_len(norm, operation).is_some() && !broadcasts && !sum_is_scale_or_bias
}

/// `chain` is the layer, after the addition if that was [fused](fuses_addition).
pub(super) fn create(
    context: LayerContext,
    norm: &LayerNorm,
    chain: &[Operation<'_>],
) -> Result<LayerWorkload> {
    let operation = &chain[chain.len() - 1];
    match kernel_row_len(norm, operation) {
        Some(len) => Ok(rows(context, norm, len, chain)),
        None if all_operands_are(DataType::F32, operation) => in_parts(context, norm, operation),
        None => widened(context, operation),
    }
}

/// How many elements are normalised together, if they are neighbours in memory.
fn row_len(norm: &LayerNorm, shape: &Shape) -> Option<usize> {
    let first_axis = (0..shape.rank()).find(|&axis| norm.axes.contains(axis) && shape[axis] != 1);
    let trailing_elements: usize = shape[first_axis.unwrap_or(shape.rank())..].iter().product();
    let len = norm.axes.elements(shape);
    (len == trailing_elements).then_some(len)
}

/// [`row_len`], if the kernel can do the whole layer.
fn kernel_row_len(norm: &LayerNorm, operation: &Operation<'_>) -> Option<usize> {
    let shape = operation.input(0).info.shape();
    let len = row_len(norm, shape)?;
    let is_one_row = |dims: &[usize]| {
        let leading_ones = dims.iter().take_while(|&&dim| dim == 1).count();
        shape.ends_with(&dims[leading_ones..]) && dims.iter().product::<usize>() == len
    };
    let scale_and_bias_fit =
        operation.inputs[SCALE..].iter().flatten().all(|input| is_one_row(input.info.shape()));
    (scale_and_bias_fit && all_operands_are(DataType::F32, operation)).then_some(len)
}

/// The kernel's workload. It reads `x` or the two terms of the addition, and then any scale and bias.
fn rows(context: LayerContext, norm: &LayerNorm, len: usize, chain: &[Operation<'_>]) -> LayerWorkload {
    /// Besides about half a cycle for each element.
    const CYCLES_PER_ROW: usize = 20;

    let isa = context.cpu.isa;
    let LayerNorm { epsilon, center, .. } = *norm;
    let operation = &chain[chain.len() - 1];
    let adds = chain.len() == 2;
    let mut reads = vec![chain[0].input(0).id];
    if adds {
        reads.push(chain[0].input(1).id);
    }
    let mut read_if_present = |index| {
        reads.push(operation.optional(index)?.id);
        Some(reads.len() - 1)
    };
    let scale_position = read_if_present(SCALE);
    let bias_position = read_if_present(BIAS);

    let elements = operation.output().info.elements();
    let rows = elements / len.max(1);
    let cycles = elements / 2 + CYCLES_PER_ROW * rows;
    let split = if adds {
        // A region's sums are made in scratch, which stays in the first-level cache beside the region's output.
        let row_bytes = len * size_of::<f32>();
        let max_region_rows = (context.cpu.l1_block_bytes / 2 / row_bytes.max(1)).max(1);
        Split {
            scratch: max_region_rows * row_bytes,
            ..context.split_rows_up_to(max_region_rows, rows, cycles)
        }
    } else {
        context.split_rows(rows, cycles)
    };

    let workload = LayerWorkload::by_regions("rows", operation, rows, split, move |inputs, region| {
        let floats = |position: usize| cast_slice::<_, f32>(inputs[position]);
        let start = region.first_row * len;
        let count = region.bytes.rows() * len;
        let mut from = &floats(0)[start..][..count];
        if adds {
            let sums = &mut cast_slice_mut(region.scratch)[..count];
            binary::floats(isa, Operator::Add, from, &floats(1)[start..], sums, None);
            from = sums;
        }
        let (scale, bias) = (scale_position.map(floats), bias_position.map(floats));
        let kernel = Normalization { len, epsilon, center, scale, bias };
        region.bytes.cast().for_each_run(|to| kernel.rows(isa, from, to));
    });
    LayerWorkload { reads, ..workload }
}

/// Normalises `f32` first, and then applies the scale and the bias, which may broadcast in any way.
fn in_parts(context: LayerContext, norm: &LayerNorm, operation: &Operation<'_>) -> Result<LayerWorkload> {
    let shape = operation.input(0).info.shape();
    let mut sequence = Sequence::new(context, operation);
    let x = sequence.input();
    let mut result = match row_len(norm, shape) {
        Some(_) => sequence.add(*norm, [&x])?,
        None => normalize_any_axes(&mut sequence, norm, x, norm.axes.elements(shape))?,
    };
    for (op, index) in [(BinaryOp::Mul, SCALE), (BinaryOp::Add, BIAS)] {
        if let Some(input) = sequence.optional_input(index) {
            result = sequence.add_fused(op, [&result, &input])?;
        }
    }
    sequence.finish("in parts", &result)
}

/// `(x - mean) / sqrt(variance + epsilon)` through reductions, each of which combines `count` elements.
fn normalize_any_axes(
    sequence: &mut Sequence,
    norm: &LayerNorm,
    mut x: Buffer,
    count: usize,
) -> Result<Buffer> {
    let reduce = |op| Reduce { op, axes: norm.axes, keep_dims: true };
    if norm.center {
        let mean = sequence.add(reduce(ReduceOp::Mean), [&x])?;
        x = sequence.add(BinaryOp::Sub, [&x, &mean])?;
    }
    let squares = sequence.add(reduce(ReduceOp::SumSquares), [&x])?;
    let mean_plus_epsilon = UnaryOp::Linear { scale: (count as f32).recip(), offset: norm.epsilon };
    let variance = sequence.add_fused(mean_plus_epsilon, [&squares])?;
    let factor = sequence.add(UnaryOp::Rsqrt, [&variance])?;
    sequence.add_fused(BinaryOp::Mul, [&x, &factor])
}
