//! Matrix products.

use inferrite_core::layer::MatMul;
use inferrite_core::{Shape, StaticGraph, ValueId, ensure};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] =
    &[("Gemm", gemm), ("MatMul", |n| n.lower(|g, [a, b], []| matmul(g, a, b)))];

pub fn matmul(g: &mut StaticGraph, a: ValueId, b: ValueId) -> Lowered {
    as_matrices(g, a, b, |g, a, b| g.layer(MatMul::default(), [a, b]))
}

/// NumPy's rule for a product with vectors: the first is a row, the second a column, and neither axis stays.
pub fn as_matrices(
    g: &mut StaticGraph,
    a: ValueId,
    b: ValueId,
    product: impl FnOnce(&mut StaticGraph, ValueId, ValueId) -> Lowered,
) -> Lowered {
    let (row, column) = (g.rank(a) == 1, g.rank(b) == 1);
    let a = if row { g.reshape(a, &[1, g.shape(a)[0]])? } else { a };
    let b = if column { g.reshape(b, &[g.shape(b)[0], 1])? } else { b };
    let y = product(g, a, b)?;
    let shape = g.shape(y);
    let added = |axis: usize| (row && axis + 2 == shape.rank()) || (column && axis + 1 == shape.rank());
    g.reshape(y, &Shape::collect((0..shape.rank()).filter(|&axis| !added(axis)).map(|axis| shape[axis]))?)
}

fn gemm(n: &mut Node) -> Outputs {
    let (transpose_a, transpose_b) = (n.or("transA", false)?, n.or("transB", false)?);
    let (alpha, beta) = (n.or("alpha", 1.0)?, n.or("beta", 1.0)?);
    if n.opset < 7 {
        n.irrelevant("broadcast");
    }
    let product = MatMul { transpose_a, transpose_b, ..MatMul::default() };
    n.lower(move |g, [a, b], [c]| {
        let columns = product.dims(&Shape::new(&g.dims::<2>(a)?)?, &Shape::new(&g.dims::<2>(b)?)?)?.n;
        let c = c.filter(|_| beta != 0.0).map(|c| g.scaled(c, beta)).transpose()?;
        if let Some(c) =
            c.filter(|&c| alpha == 1.0 && matches!(*g.shape(c), [len] | [1, len] if len == columns))
        {
            let bias = g.reshape(c, &[columns])?;
            return g.layer(product, [a, b, bias]);
        }
        let y = g.layer(product, [a, b])?;
        let (y, shape) = (g.scaled(y, alpha)?, g.shape(y));
        ensure!(c.is_none_or(|c| g.shape(c).broadcasts_to(&shape)), "C does not broadcast to {shape}");
        g.biased(y, c)
    })
}
