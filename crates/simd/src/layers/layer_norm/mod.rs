//! Layer and RMS normalisation.
//!
//! One kernel does the common case: `f32`, normalised along the last axes, with a scale and a bias for each
//! column. It also takes in an addition before it, as after a transformer's residual connection. Images have
//! loops of their own, in [`channels`]. Any other case is a [`Sequence`] of simpler layers.

mod channels;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Operation, RowWise, RowWorkload, Workload};
use inferrite_core::layer::{BinaryOp, LayerNorm, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};
use inferrite_kernels::MatMut;
use inferrite_kernels::binary::{self, Operator};
use inferrite_kernels::normalize::Normalization;

use super::encoding::all_operands_are;
use super::sequence::{Buffer, Sequence, widened};
use super::workload::{LayerContext, LayerWorkload, for_each_region, split_rows_up_to};
use crate::cpu::CpuModel;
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
        None if all_operands_are(DataType::F32, operation) => {
            channels::create(context, norm, operation).map_or_else(|| in_parts(context, norm, operation), Ok)
        }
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

/// A chain in which the kernel normalises the last axis alone, with the same scale and bias for any rows.
pub(super) fn create_row_wise(
    cpu: &CpuModel,
    norm: &LayerNorm,
    chain: &[Operation<'_>],
) -> Option<Box<dyn RowWise>> {
    let operation = chain.last()?;
    let len = kernel_row_len(norm, operation)?;
    let is_last_axis = norm.axes.iter().map(|axis| axis + 1).eq([operation.output().info.rank()]);
    is_last_axis.then(|| Box::new(RowKernel::new(cpu, norm, len, chain).0) as _)
}

/// The kernel's workload.
fn rows(context: LayerContext, norm: &LayerNorm, len: usize, chain: &[Operation<'_>]) -> LayerWorkload {
    let (kernel, reads) = RowKernel::new(context.cpu, norm, len, chain);
    let rows = chain[chain.len() - 1].output().info.elements() / len.max(1);
    let workload = kernel.over(rows, context.executor);
    let scratch_bytes = workload.split.scratch_bytes();
    LayerWorkload {
        algorithm: "rows",
        arithmetic: DataType::F32,
        reads,
        scratch_bytes,
        workload: Box::new(workload),
    }
}

/// What the kernel does to each row.
#[derive(Clone, Copy)]
struct RowKernel {
    cpu: CpuModel,
    norm: LayerNorm,
    /// The elements in a row.
    len: usize,
    /// Whether it normalises the sum of its first two inputs.
    adds: bool,
    /// The positions of these among its inputs.
    scale: Option<usize>,
    bias: Option<usize>,
}

/// The kernel over all the rows of a tensor.
struct NormalizedRows {
    kernel: RowKernel,
    rows: usize,
    split: Split,
}

impl RowKernel {
    /// The kernel and what it reads: `x` or the two terms of the addition, and then any scale and bias.
    fn new(cpu: &CpuModel, norm: &LayerNorm, len: usize, chain: &[Operation<'_>]) -> (Self, Vec<ValueId>) {
        let operation = &chain[chain.len() - 1];
        let adds = chain.len() == 2;
        let mut reads = vec![chain[0].input(0).id];
        if adds {
            reads.push(chain[0].input(1).id);
        }
        let [scale, bias] = [SCALE, BIAS].map(|index| {
            reads.push(operation.optional(index)?.id);
            Some(reads.len() - 1)
        });
        (Self { cpu: *cpu, norm: *norm, len, adds, scale, bias }, reads)
    }

    fn over(self, rows: usize, executor: &dyn Executor) -> NormalizedRows {
        /// Besides about half a cycle for each element.
        const CYCLES_PER_ROW: usize = 20;

        // A region's sums are made in scratch, which stays in the first-level cache beside the region's output.
        let row_bytes = self.len * size_of::<f32>();
        let rows_in_cache = (self.cpu.l1_block_bytes / 2 / row_bytes.max(1)).max(1);
        let (max_region_rows, scratch) =
            if self.adds { (rows_in_cache, rows_in_cache * row_bytes) } else { (usize::MAX, 0) };
        let cycles = rows * self.len / 2 + CYCLES_PER_ROW * rows;
        let split = Split { scratch, ..split_rows_up_to(&self.cpu, executor, max_region_rows, rows, cycles) };
        NormalizedRows { kernel: self, rows, split }
    }
}

impl RowWise for RowKernel {
    fn with_rows(&self, rows: usize, executor: &dyn Executor) -> RowWorkload {
        let workload = self.over(rows, executor);
        RowWorkload { scratch_bytes: workload.split.scratch_bytes(), workload: Arc::new(workload) }
    }
}

impl Workload for NormalizedRows {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let RowKernel { cpu: CpuModel { isa, .. }, norm, len, adds, scale, bias } = self.kernel;
        let floats = |position: usize| cast_slice::<_, f32>(inputs[position]);
        let LayerNorm { epsilon, center, .. } = norm;
        let kernel = Normalization { len, epsilon, center, scale: scale.map(floats), bias: bias.map(floats) };
        let output = MatMut::new(outputs[0], self.rows, len * size_of::<f32>());
        for_each_region(&self.split, executor, output, scratch, |region| {
            let start = region.first_row * len;
            let count = region.bytes.rows() * len;
            let mut from = &floats(0)[start..][..count];
            if adds {
                let sums = &mut cast_slice_mut(region.scratch)[..count];
                binary::floats(isa, Operator::Add, from, &floats(1)[start..], sums, None);
                from = sums;
            }
            region.bytes.cast().for_each_run(|to| kernel.rows(isa, from, to));
        });
        Ok(())
    }
}

/// Normalises `f32` first, and then applies the scale and the bias, which may broadcast in any way.
fn in_parts(context: LayerContext, norm: &LayerNorm, operation: &Operation<'_>) -> Result<LayerWorkload> {
    let shape = operation.input(0).info.shape();
    let mut sequence = Sequence::new(context, operation);
    let x = sequence.input();
    let mut result = if row_len(norm, shape).is_some() || channels::are_last(norm, shape) {
        sequence.add(*norm, [&x])?
    } else {
        normalize_any_axes(&mut sequence, norm, x, norm.axes.elements(shape))?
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
