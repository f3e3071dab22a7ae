//! Matrix products `a x b` whose right-hand side cannot be packed in advance: it is computed in the run, or is a
//! batch of matrices, or meets a transposed `a`.
//!
//! Each task is some rows and one panel of the output. It packs that panel of `b` in its scratch and multiplies.
//! Bytes are widened to 16 bits less their zero points as they are copied, so they need no correction afterwards.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::{MatMul, MatMulDims};
use inferrite_core::quantized::product_multiplier;
use inferrite_core::{DataType, Result, Shape, TensorInfo};
use inferrite_kernels::product::{
    ByteEpilogue, ByteRange, FloatEpilogue, Lhs, Panels, ProductFormat, Requantize, multiply_floats,
    multiply_integers, multiply_to_bytes, pack_columns, pack_rows,
};
use inferrite_kernels::{MatMut, RegionOrigin, RegionSize};

use super::arithmetic::Arithmetic;
use super::epilogue::byte_range;
use super::scratch::{take, total_bytes};
use super::{few_rows, stage};
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::ranges::cut_offsets;

/// The most rows that meet a panel once it is packed.
const MAX_TASK_ROWS: usize = 256;

/// A validated matrix product whose right-hand side is packed in each run.
pub(super) struct BatchedProduct<'a> {
    matmul: MatMul,
    dims: MatMulDims,
    arithmetic: Arithmetic,
    operation: Operation<'a>,
}

impl<'a> BatchedProduct<'a> {
    pub fn new(matmul: &MatMul, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let a = operation.input(0).info;
        let b = operation.input(1).info;
        let dims = matmul.dims(a.shape(), b.shape()).map_err(|_| Unsupported::setting("product", matmul))?;
        let arithmetic = Arithmetic::of(operation, 1)?;
        if arithmetic == Arithmetic::Half {
            return Err(Unsupported::element("input", a));
        }
        if matches!(arithmetic, Arithmetic::Dynamic { .. } | Arithmetic::Int16) {
            return Err(Unsupported::shape(
                "weights",
                b,
                "these types need one constant matrix and plain rows",
            ));
        }
        if let Some(bias) = operation.optional(2)
            && bias.info.dtype() == DataType::I64
        {
            return Err(Unsupported::element("bias", bias.info));
        }
        Ok(Self { matmul: *matmul, dims, arithmetic, operation: operation.clone() })
    }
}

/// One side of the product, seen as *vectors* of length `k`: the rows of `a`, or the columns of `b`. These are
/// the vectors of linear algebra, and not registers.
pub(super) struct Factor {
    info: TensorInfo,
    /// The length of a vector.
    k: usize,
    /// The distance between matrices along each axis of the batch. All distances are in elements.
    batch_strides: Vec<usize>,
    vector_stride: usize,
    element_stride: usize,
}

/// How a [`Factor`]'s matrices are stored.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// Each vector lies in one piece.
    VectorByVector,
    /// The first elements of all vectors come first, then the second ones, and so on.
    Interleaved,
}

impl Factor {
    /// A product's `a` and `b`.
    pub fn both(matmul: &MatMul, dims: &MatMulDims, operation: &Operation<'_>) -> Result<[Self; 2]> {
        let a_order = if matmul.transpose_a { Order::Interleaved } else { Order::VectorByVector };
        let b_order = if matmul.transpose_b { Order::VectorByVector } else { Order::Interleaved };
        Ok([
            Self::new(operation.input(0).info, dims, dims.m, a_order)?,
            Self::new(operation.input(1).info, dims, dims.n, b_order)?,
        ])
    }

    /// A factor whose matrices each have this many `vectors`.
    fn new(info: &TensorInfo, dims: &MatMulDims, vectors: usize, order: Order) -> Result<Self> {
        let batch = Shape::new(&info.shape()[..info.rank() - 2])?.broadcast_strides(&dims.batch);
        Ok(Self {
            info: info.clone(),
            k: dims.k,
            batch_strides: batch.into_iter().map(|stride| stride * vectors * dims.k).collect(),
            vector_stride: if order == Order::VectorByVector { dims.k } else { 1 },
            element_stride: if order == Order::VectorByVector { 1 } else { vectors },
        })
    }

    fn has_contiguous_vectors(&self) -> bool {
        self.element_stride == 1
    }

    /// The data from the start of the matrix that broadcasts to matrix `index` of the output.
    pub fn matrix<'d>(&self, data: &'d [u8], batch: &Shape, mut index: usize) -> &'d [u8] {
        let mut start = 0;
        for (size, stride) in batch.iter().zip(&self.batch_strides).rev() {
            start += index % size * stride;
            index /= size;
        }
        &data[start * self.info.dtype().size()..]
    }

    /// Copies a matrix's vectors to rows of `row_bytes` in `target`: floats, or 16-bit values less the zero point.
    fn copy_vectors(&self, matrix: &[u8], vectors: Range<usize>, target: &mut [u8], row_bytes: usize) {
        for (vector, row) in vectors.zip(target.chunks_exact_mut(row_bytes)) {
            let indices = (0..self.k).map(|index| vector * self.vector_stride + index * self.element_stride);
            if let Some(quantization) = self.info.quantization() {
                // Flipping the top bit of an `i8` adds 128, and makes it unsigned.
                let sign_flip = if self.info.dtype() == DataType::I8 { 0x80 } else { 0 };
                let zero_point = quantization.zero_point(vector) as i16 + i16::from(sign_flip);
                let row: &mut [i16] = cast_slice_mut(row);
                row.iter_mut()
                    .zip(indices)
                    .for_each(|(to, from)| *to = i16::from(matrix[from] ^ sign_flip) - zero_point);
                row[self.k..].fill(0);
            } else {
                let matrix: &[f32] = cast_slice(matrix);
                let row: &mut [f32] = cast_slice_mut(row);
                row.iter_mut().zip(indices).for_each(|(to, from)| *to = matrix[from]);
            }
        }
    }
}

struct BatchedGemm {
    format: ProductFormat,
    dims: MatMulDims,
    a: Factor,
    b: Factor,
    panel_width: usize,
    /// The steps in a sum, and the bytes that a row or column takes for them.
    steps: usize,
    row_bytes: usize,
    /// The bytes of an output element.
    output_size: usize,
    requantization: Option<Requantization>,
    buffers: BufferSizes,
    split: Split,
}

/// How sums are scaled, if results are bytes.
struct Requantization {
    multipliers: Vec<f32>,
    range: ByteRange,
}

/// The bytes of each buffer in a thread's scratch, or 0 for one that is not needed.
struct BufferSizes {
    panel: usize,
    /// The columns of `b` as 16-bit integers, before they are packed.
    widened_columns: usize,
    /// The rows of `a`, if they cannot be read in place.
    copied_rows: usize,
    integer_sums: usize,
}

pub(super) fn create(
    cpu: &CpuModel,
    product: &BatchedProduct<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let BatchedProduct { matmul, dims, arithmetic, operation } = product;
    if few_rows::applies(matmul, dims, operation) {
        return few_rows::create(cpu, matmul, *dims, operation, context);
    }
    let MatMulDims { batch, m, k, n } = *dims;
    let is_float = *arithmetic == Arithmetic::Float;
    let format = if is_float { ProductFormat::f32(cpu.isa) } else { ProductFormat::int16(cpu.isa) };
    let [a, b] = Factor::both(matmul, dims, operation)?;
    let requantization = match (arithmetic, b.info.quantization()) {
        (Arithmetic::Requantize { input, output }, Some(weights)) => Some(Requantization {
            multipliers: (0..n)
                .map(|column| product_multiplier(input.scale, weights.scale(column), output.scale))
                .collect(),
            range: byte_range(output, None),
        }),
        _ => None,
    };

    // Packing takes about a cycle for each element.
    let multiply_adds = usize::try_from(operation.flops() / 2).unwrap_or(usize::MAX);
    let cycles = (multiply_adds / format.rate()).saturating_add(b.info.elements());
    let threads = cpu.threads_for(cycles, context.executor);
    // Tasks with parts of the rows each pack the same panel, so rows are cut only as far as the threads need it.
    let panel_width = format.panel_width(n);
    let panels = batch.elements() * n.div_ceil(panel_width);
    let task_rows = m.div_ceil(m.div_ceil(MAX_TASK_ROWS).max(threads.div_ceil(panels)));

    let steps = format.steps(k);
    let row_bytes = steps * format.step_bytes();
    let buffers = BufferSizes {
        panel: panel_width * row_bytes,
        widened_columns: if is_float { 0 } else { panel_width * row_bytes },
        copied_rows: if is_float && a.has_contiguous_vectors() { 0 } else { task_rows * row_bytes },
        integer_sums: if is_float { 0 } else { task_rows * panel_width * size_of::<i32>() },
    };
    let output_size = operation.output().info.dtype().size();
    let split = Split {
        region: RegionSize { rows: task_rows, columns: panel_width * output_size },
        threads,
        scratch: total_bytes([
            buffers.panel,
            buffers.widened_columns,
            buffers.copied_rows,
            buffers.integer_sums,
        ]),
    };
    let workload = BatchedGemm {
        format,
        dims: *dims,
        a,
        b,
        panel_width,
        steps,
        row_bytes,
        output_size,
        requantization,
        buffers,
        split,
    };
    let reads = operation.inputs.iter().flatten().map(|input| input.id).collect();
    let record = stage::record(format!("gemm, packing panels of {panel_width}"), format);
    Ok(stage::prepared(workload, reads, split.scratch_bytes(), record))
}

impl BatchedGemm {
    /// Packs some columns of one matrix of `b`.
    fn pack_panel(&self, b: &[u8], columns: Range<usize>, panel: &mut [u8], widened: &mut [u8]) {
        let Self { format, steps, row_bytes, .. } = *self;
        let count = columns.len();
        if format.operand().is_integer() {
            self.b.copy_vectors(b, columns, widened, row_bytes);
            return pack_columns(format, widened, row_bytes, count, steps, panel);
        }
        let column_bytes = self.b.vector_stride * size_of::<f32>();
        let first = &b[columns.start * column_bytes..];
        if self.b.has_contiguous_vectors() {
            pack_columns(format, first, column_bytes, count, steps, panel);
        } else {
            pack_rows(format, cast_slice(first), self.b.element_stride, count, steps, panel);
        }
    }

    /// Some rows of one matrix of `a`: in place, or copied if there is a buffer for that.
    fn lhs<'a>(&self, a: &'a [u8], rows: Range<usize>, copied: &'a mut [u8]) -> Lhs<'a> {
        if copied.is_empty() {
            let row_pitch = self.a.vector_stride * size_of::<f32>();
            return Lhs::matrix(&a[rows.start * row_pitch..], row_pitch, self.steps);
        }
        self.a.copy_vectors(a, rows, copied, self.row_bytes);
        Lhs::matrix(copied, self.row_bytes, self.steps)
    }

    /// Computes the block at `origin`, at most a panel wide, of one matrix of the output.
    fn run_panel(
        &self,
        inputs: &[&[u8]],
        matrix: usize,
        origin: RegionOrigin,
        output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let packed = take(&mut scratch, self.buffers.panel);
        let widened_columns = take(&mut scratch, self.buffers.widened_columns);
        let copied_rows = take(&mut scratch, self.buffers.copied_rows);
        let sums = take(&mut scratch, self.buffers.integer_sums);
        let RegionOrigin { row, column } = origin;
        let lhs = if self.dims.k == 0 {
            // Both factors are empty, and the result is the bias.
            Lhs::matrix(&[], 0, 0)
        } else {
            let a = self.a.matrix(inputs[0], &self.dims.batch, matrix);
            let b = self.b.matrix(inputs[1], &self.dims.batch, matrix);
            self.pack_panel(b, column..self.dims.n.min(column + self.panel_width), packed, widened_columns);
            self.lhs(a, row..row + output.rows(), copied_rows)
        };

        let panel = Panels::single(packed);
        let bias = inputs.get(2);
        if !self.format.operand().is_integer() {
            let bias = bias.map(|bias| &cast_slice(bias)[column..]);
            return multiply_floats(
                self.format,
                &lhs,
                panel,
                &FloatEpilogue { bias, ..Default::default() },
                output.cast(),
            );
        }
        let bias = bias.map(|bias| &cast_slice(bias)[column..]);
        if let Some(Requantization { multipliers, range }) = &self.requantization {
            let requantize = Requantize {
                multipliers: &multipliers[column..],
                range: *range,
                scaled_sums_are_small: false,
            };
            let epilogue = ByteEpilogue { correction: None, requantize, residual: None };
            multiply_to_bytes(self.format, &lhs, panel, bias, &epilogue, sums, output);
        } else {
            multiply_integers(self.format, &lhs, panel, bias, output.cast());
        }
    }
}

impl Workload for BatchedGemm {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let MatMulDims { batch, m, n, .. } = self.dims;
        // The batch's matrices are stacked, so a task may reach from one into the next.
        let output = MatMut::new(outputs[0], batch.elements() * m, n * self.output_size);
        self.split.run(executor, output, scratch, &|task, mut block, scratch| {
            for rows in cut_offsets(task.row, block.rows(), m) {
                let first_row = task.row + rows.start;
                let origin = RegionOrigin { row: first_row % m, column: task.column / self.output_size };
                self.run_panel(inputs, first_row / m, origin, block.block(rows, 0..block.columns()), scratch);
            }
        });
        Ok(())
    }
}
