//! Matrix products. `product.rs` has the arithmetic.
//!
//! The operands are first copied to `[batch.., m, k]` and `[its own batch.., n, k]`, whatever their transposition.
//! Each output element is then the dot product of a row of one with a row of the other.

use inferrite_core::layer::{DynamicRange, MatMul, MatMulDims};
use inferrite_core::quantized::round_group;
use inferrite_core::{DataType, Result, Shape, Tensor, TensorInfo};

use crate::movement::copy_strided;
use crate::product::{Product, ProductGeometry, ProductInputs, Term, dot};
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedLayout;

/// With a [`rounded_group`](MatMul::rounded_group), the rows of `a` are rounded to 8 bits first.
pub fn matmul(
    matmul: &MatMul,
    rounded_group: Option<usize>,
    inputs: ProductInputs,
    y: &mut OutputTensor,
) -> Result<()> {
    let ProductInputs { x: a, weights: b, bias } = inputs;
    let dims @ MatMulDims { batch, m, k, n } = matmul.dims(a.shape(), b.shape())?;
    let b_batch = &b.shape()[..b.info.rank() - 2];
    let a_rows =
        RowMajor { batch: &batch, rows: m, columns: k, is_stored_transposed: matmul.transpose_a }.copy(a)?;
    let (a_rows, a_info) = match rounded_group {
        Some(group) => {
            let rounded = round_groups(&a_rows, k, group)?;
            let info = rounded.info().clone();
            (rounded, info)
        }
        None => {
            let info = a.info.with_shape(a_rows.info().shape())?;
            (a_rows, info)
        }
    };
    let b_rows = RowMajor { batch: b_batch, rows: n, columns: k, is_stored_transposed: !matmul.transpose_b }
        .copy(b)?;
    let product = Product {
        inputs: ProductInputs {
            x: InputTensor { info: &a_info, bytes: a_rows.bytes(), ..a },
            // `b` keeps its own info. `Product` takes only the number of elements, the scales and the zero points
            // from it, which the copy has not changed.
            weights: InputTensor { bytes: b_rows.bytes(), ..b },
            bias,
        },
        geometry: MatMulGeometry {
            dims,
            b_matrices: StridedLayout::broadcast(b_batch, &batch).offsets(&batch)?,
        },
        weights_per_channel: k,
        dynamic_range_parts: match matmul.dynamic_range {
            DynamicRange::PerRow | DynamicRange::PerBlock => batch.elements() * m,
            DynamicRange::PerTensor => 1,
        },
    };
    product.compute(y)
}

/// The numbers that float rows stand for once each group is rounded to 8 bits. `f64` holds them exactly.
fn round_groups(rows: &Tensor, row_len: usize, group_size: usize) -> Result<Tensor> {
    let mut rounded = Tensor::zeros(TensorInfo::plain(DataType::F64, *rows.info().shape()))?;
    let numbers = rounded.values_mut::<f64>()?;
    InputTensor::new(rows.info(), rows.bytes()).read(0, numbers);
    let mut steps = vec![0; group_size];
    for group in numbers.chunks_mut(row_len.max(1)).flat_map(|row| row.chunks_mut(group_size)) {
        let step = round_group(&Vec::from_iter(group.iter().map(|&x| x as f32)), &mut steps);
        group.iter_mut().zip(&steps).for_each(|(x, &steps)| *x = f64::from(steps) * f64::from(step));
    }
    Ok(rounded)
}

/// The shape `[batch.., rows, columns]` that an operand is copied to.
struct RowMajor<'a> {
    /// The operand's own leading dimensions are broadcast to these.
    batch: &'a [usize],
    rows: usize,
    columns: usize,
    /// Whether the operand's own matrices are `[columns, rows]`.
    is_stored_transposed: bool,
}

impl RowMajor<'_> {
    /// The stored values of `x` in this shape.
    fn copy(&self, x: InputTensor) -> Result<Tensor> {
        let shape = Shape::collect(self.batch.iter().copied().chain([self.rows, self.columns]))?;
        let mut layout = StridedLayout::broadcast(x.shape(), &shape);
        if self.is_stored_transposed {
            layout.strides.swap(self.batch.len(), self.batch.len() + 1);
        }
        let info = TensorInfo::plain(x.info.dtype(), shape);
        let mut tensor = Tensor::zeros(info.clone())?;
        copy_strided(x, layout, &mut OutputTensor::new(&info, tensor.bytes_mut()));
        Ok(tensor)
    }
}

struct MatMulGeometry {
    dims: MatMulDims,
    /// For each matrix of the batch, which matrix of `b` it takes. They repeat where `b` is broadcast.
    b_matrices: Vec<usize>,
}

impl ProductGeometry for MatMulGeometry {
    fn accumulate<T: Term>(&self, a: &[T], b: &[T], sums: &mut [T]) -> Result<()> {
        let MatMulDims { m, k, n, .. } = self.dims;
        for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
            let a_row = &a[row * k..][..k];
            let b_matrix = &b[self.b_matrices[row / m] * n * k..];
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = sum.plus(dot(a_row, &b_matrix[column * k..][..k]));
            }
        }
        Ok(())
    }
}
