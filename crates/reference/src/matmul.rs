//! Matrix products, as dot products of rows.

use inferrite_core::layer::{DynamicRange, MatMul, MatMulDims};
use inferrite_core::{Result, Shape, Tensor, TensorInfo};

use crate::movement::copy;
use crate::operand::{Input, Output};
use crate::product::{Pairing, Product, Term, dot};
use crate::walk::Layout;

/// The product of `[batch, m, k]` and `[..., n, k]`.
struct Rows {
    dims: MatMulDims,
    /// Which matrix of the second operand each of the batch takes.
    matrices: Vec<usize>,
}

impl Pairing for Rows {
    fn accumulate<T: Term>(&self, a: &[T], b: &[T], sums: &mut [T]) -> Result<()> {
        let MatMulDims { m, k, n, .. } = self.dims;
        for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
            let (a, b) = (&a[row * k..][..k], &b[self.matrices[row / m] * n * k..]);
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = sum.plus(dot(a, &b[column * k..][..k]));
            }
        }
        Ok(())
    }
}

pub fn matmul(matmul: &MatMul, a: Input, b: Input, bias: Option<Input>, y: &mut Output) -> Result<()> {
    let dims @ MatMulDims { batch, m, k, n } = matmul.dims(a.shape(), b.shape())?;
    let b_batch = &b.shape()[..b.info.rank() - 2];
    let a_rows = matrices(a, &batch, [m, k], matmul.transpose_a)?;
    let b_rows = matrices(b, b_batch, [n, k], !matmul.transpose_b)?;
    let product = Product {
        x: Input { info: &a.info.with_shape(a_rows.info().shape())?, bytes: a_rows.bytes(), ..a },
        weights: Input { bytes: b_rows.bytes(), ..b },
        depth: k,
        bias,
        parts: if matmul.dynamic_range == DynamicRange::PerRow { batch.elements() * m } else { 1 },
    };
    product.compute(&Rows { dims, matrices: Layout::broadcast(b_batch, &batch).offsets(&batch)? }, y)
}

/// The stored values of `x` as `[batch, rows, columns]`.
fn matrices(x: Input, batch: &[usize], matrix: [usize; 2], transposed: bool) -> Result<Tensor> {
    let info = TensorInfo::plain(x.info.dtype(), Shape::collect(batch.iter().copied().chain(matrix))?);
    let mut layout = Layout::broadcast(x.shape(), info.shape());
    if transposed {
        layout.strides.swap(batch.len(), batch.len() + 1);
    }
    let mut tensor = Tensor::zeros(info.clone())?;
    copy(x, layout, &mut Output::new(&info, tensor.bytes_mut()));
    Ok(tensor)
}
