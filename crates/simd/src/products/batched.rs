//! Matrix products whose right-hand side is packed as they run.

use std::ops::Range;

use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Unsupported, Workload};
use inferrite_core::layer::{MatMul, MatMulDims};
use inferrite_core::quantized::product_multiplier;
use inferrite_core::{DataType, Result, Shape, TensorInfo};
use inferrite_kernels::product::{
    ByteEpilogue, ByteRange, Epilogue, Format, Lhs, Requantize, multiply, multiply_to_bytes, pack_columns,
    pack_rows,
};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use super::epilogue::byte_range;
use super::unit::Arithmetic;
use super::{stage, take};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

/// The most rows that meet a panel once it is packed.
const BLOCK: usize = 256;

pub(super) struct Spec<'a> {
    matmul: MatMul,
    dims: MatMulDims,
    arithmetic: Arithmetic,
    operation: Operation<'a>,
}

impl<'a> Spec<'a> {
    pub fn new(matmul: &MatMul, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let (a, b) = (operation.input(0).info, operation.input(1).info);
        let dims = matmul.dims(a.shape(), b.shape()).map_err(|_| Unsupported::setting("product", matmul))?;
        let arithmetic = Arithmetic::of(operation, 1)?;
        match (arithmetic, operation.optional(2)) {
            (Arithmetic::Dynamic(_) | Arithmetic::Wide, _) => {
                Err(Unsupported::shape("weights", b, "these types need one constant matrix and plain rows"))
            }
            (_, Some(bias)) if bias.info.dtype() == DataType::I64 => {
                Err(Unsupported::element("bias", bias.info))
            }
            _ => Ok(Self { matmul: *matmul, dims, arithmetic, operation: operation.clone() }),
        }
    }
}

/// One side of the product, as vectors of length `k`: the rows of `a`, or the columns of `b`.
struct Side {
    info: TensorInfo,
    /// The distance between matrices along each axis of the batch, in elements.
    batch_strides: Vec<usize>,
    /// The distance between vectors, and between the elements of one.
    pitch: usize,
    step: usize,
}

impl Side {
    fn new(info: &TensorInfo, dims: &MatMulDims, count: usize, contiguous: bool) -> Result<Self> {
        let batch = Shape::new(&info.shape()[..info.rank() - 2])?.broadcast_strides(&dims.batch);
        let batch_strides = batch.into_iter().map(|stride| stride * count * dims.k).collect();
        let (pitch, step) = if contiguous { (dims.k, 1) } else { (1, count) };
        Ok(Self { info: info.clone(), batch_strides, pitch, step })
    }

    /// The index of the first element of a matrix.
    fn start(&self, batch: &Shape, mut matrix: usize) -> usize {
        let mut start = 0;
        for (extent, stride) in batch.iter().zip(&self.batch_strides).rev() {
            (start, matrix) = (start + matrix % extent * stride, matrix / extent);
        }
        start
    }

    /// Copies vectors from `first` on to the rows of `target`: floats, or 16-bit distances from the zero point.
    fn copy(&self, data: &[u8], start: usize, first: usize, k: usize, target: &mut [u8], row_bytes: usize) {
        for (vector, row) in (first..).zip(target.chunks_exact_mut(row_bytes)) {
            let indices = (0..k).map(|index| start + vector * self.pitch + index * self.step);
            let Some(quantization) = self.info.quantization() else {
                let (data, row): (&[f32], &mut [f32]) =
                    (bytemuck::cast_slice(data), bytemuck::cast_slice_mut(row));
                row.iter_mut().zip(indices).for_each(|(to, from)| *to = data[from]);
                continue;
            };
            let mask = if self.info.dtype() == DataType::I8 { 0x80 } else { 0 };
            let (zero, row): (_, &mut [i16]) =
                (quantization.zero_point(vector) as i16 + i16::from(mask), bytemuck::cast_slice_mut(row));
            row.iter_mut().zip(indices).for_each(|(to, from)| *to = i16::from(data[from] ^ mask) - zero);
            row[k..].fill(0);
        }
    }
}

struct Batched {
    format: Format,
    dims: MatMulDims,
    a: Side,
    b: Side,
    float: bool,
    width: usize,
    steps: usize,
    /// For results in bytes: the multipliers and the stored values.
    requantize: Option<(Vec<f32>, ByteRange)>,
    split: Split,
}

pub(super) fn create(
    cpu: &CpuModel,
    Spec { matmul, dims, arithmetic, operation }: &Spec<'_>,
    context: &Context<'_>,
) -> Result<Prepared> {
    let (float, MatMulDims { batch, m, k, n }) = (*arithmetic == Arithmetic::Float, *dims);
    let format = if float { Format::f32(cpu.isa) } else { Format::int16(cpu.isa) };
    let b = Side::new(operation.input(1).info, dims, n, matmul.transpose_b)?;
    let requantize = match (arithmetic, b.info.quantization()) {
        (Arithmetic::Requantize(input, grid), Some(weights)) => {
            let multipliers =
                (0..n).map(|column| product_multiplier(input.scale, weights.scale(column), grid.scale));
            Some((multipliers.collect(), byte_range(grid, None)))
        }
        _ => None,
    };
    let (width, size) = (format.panel_width(n), operation.output().info.dtype().size());
    let threads = cpu
        .threads_for((operation.flops() / 2) as usize / format.rate() + b.info.elements(), context.executor);
    let row_parts = m.div_ceil(BLOCK).max(threads.div_ceil(batch.elements() * n.div_ceil(width)));
    let mut workload = Batched {
        format,
        dims: *dims,
        a: Side::new(operation.input(0).info, dims, m, !matmul.transpose_a)?,
        b,
        float,
        width,
        steps: (k * format.operand().size()).div_ceil(format.step()),
        requantize,
        split: Split {
            tile: TileSize { rows: m.div_ceil(row_parts), columns: width * size },
            threads,
            scratch: 0,
        },
    };
    workload.split.scratch = workload.scratch_parts().map(padded).iter().sum();
    let (reads, scratch_bytes) =
        (operation.inputs.iter().flatten().map(|input| input.id).collect(), workload.split.scratch_bytes());
    Ok(super::prepared(
        workload,
        reads,
        scratch_bytes,
        stage::record(format!("gemm, packing panels of {width}"), format),
    ))
}

impl Batched {
    fn row_bytes(&self) -> usize {
        self.steps * self.format.step()
    }

    /// The bytes of a panel, of its columns before packing, of copied rows, and of sums.
    fn scratch_parts(&self) -> [usize; 4] {
        let (rows, panel) = (self.split.tile.rows, self.width * self.row_bytes());
        match self.float {
            true => [panel, 0, if self.a.step == 1 { 0 } else { rows * self.row_bytes() }, 0],
            false => [panel, panel, rows * self.row_bytes(), rows * self.width * 4],
        }
    }

    /// Packs some columns of one matrix of `b`.
    fn pack(&self, b: &[u8], matrix: usize, columns: Range<usize>, panel: &mut [u8], scratch: &mut [u8]) {
        let (format, k, row_bytes, width) = (self.format, self.dims.k, self.row_bytes(), columns.len());
        let start = self.b.start(&self.dims.batch, matrix);
        let first = start + columns.start * self.b.pitch;
        if !self.float {
            self.b.copy(b, start, columns.start, k, &mut scratch[..width * row_bytes], row_bytes);
            pack_columns(format, scratch, row_bytes, width, self.steps, panel);
        } else if self.b.step == 1 {
            pack_columns(format, &b[first * 4..], self.b.pitch * 4, width, k, panel);
        } else {
            pack_rows(format, &bytemuck::cast_slice(b)[first..], self.b.step, width, k, panel);
        }
    }

    /// Some rows of one matrix of `a`: in place, or copied if there is scratch for that.
    fn rows<'a>(&self, a: &'a [u8], matrix: usize, rows: Range<usize>, scratch: &'a mut [u8]) -> Lhs<'a> {
        let (start, row_bytes) = (self.a.start(&self.dims.batch, matrix), self.row_bytes());
        if scratch.is_empty() {
            return Lhs::matrix(&a[(start + rows.start * self.a.pitch) * 4..], self.a.pitch * 4, self.steps);
        }
        self.a.copy(a, start, rows.start, self.dims.k, &mut scratch[..rows.len() * row_bytes], row_bytes);
        Lhs::matrix(scratch, row_bytes, self.steps)
    }

    /// Computes a part of one panel of one matrix.
    fn run_panel(
        &self,
        inputs: &[&[u8]],
        matrix: usize,
        [row, column]: [usize; 2],
        output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let [panel, columns, rows, sums] = self.scratch_parts().map(|bytes| take::<u8>(&mut scratch, bytes));
        let (format, width) = (self.format, self.width.min(self.dims.n - column));
        let lhs = if self.dims.k == 0 {
            Lhs::matrix(&[], 0, 0)
        } else {
            self.pack(inputs[1], matrix, column..column + width, panel, columns);
            self.rows(inputs[0], matrix, row..row + output.rows(), rows)
        };
        let start = inputs.get(2).map(|bias| &bytemuck::cast_slice(bias)[column..]);
        let epilogue = Epilogue { start, ..Epilogue::default() };
        let Some((multipliers, range)) = &self.requantize else {
            return multiply(format, &lhs, panel, &epilogue, output.cast());
        };
        let requantize = Requantize { multipliers: &multipliers[column..], range: *range };
        let epilogue = ByteEpilogue { start, remainders: &[], excess: None, requantize, addend: None };
        multiply_to_bytes(format, &lhs, panel, &epilogue, bytemuck::cast_slice_mut(sums), output);
    }
}

impl Workload for Batched {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (MatMulDims { batch, m, n, .. }, size) =
            (self.dims, if self.requantize.is_some() { 1 } else { 4 });
        let output = MatMut::new(outputs[0], batch.elements() * m, n * size);
        self.split.run(
            executor,
            output,
            scratch,
            &|TileOrigin { row: first, column: byte }, mut tile, scratch| {
                for rows in super::pieces(first, tile.rows(), m) {
                    let (row, columns) = (first + rows.start, 0..tile.columns());
                    self.run_panel(
                        inputs,
                        row / m,
                        [row % m, byte / size],
                        tile.block(rows, columns),
                        scratch,
                    );
                }
            },
        );
        Ok(())
    }
}
