//! Matrix products.

use inferrite_core::layer::{Gather, MatMul};
use inferrite_core::lowering::Einsum;
use inferrite_core::{Shape, StaticGraph, ValueId, ensure};

use super::Operator;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Det", super::determinant::det),
    ("Einsum", einsum),
    ("Gemm", |n| Gemm::read(n).and_then(|gemm| n.lower(move |g, [a, b], [c]| gemm.apply(g, a, b, c)))),
    ("GroupedMatMul", grouped_matmul),
    ("MatMul", |n| {
        n.lower(|g, [a, b], []| as_matrices(g, a, b, |g, a, b| g.layer(MatMul::default(), [a, b])))
    }),
];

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

/// `alpha * a x b + beta * c`
#[derive(Clone, Copy)]
pub struct Gemm {
    transpose_a: bool,
    transpose_b: bool,
    alpha: f32,
    beta: f32,
}

impl Gemm {
    pub fn read(n: &mut Node) -> crate::Result<Self> {
        if n.opset < 7 {
            n.irrelevant("broadcast");
        }
        Ok(Self {
            transpose_a: n.or("transA", false)?,
            transpose_b: n.or("transB", false)?,
            alpha: n.or("alpha", 1.0)?,
            beta: n.or("beta", 1.0)?,
        })
    }

    pub fn apply(self, g: &mut StaticGraph, a: ValueId, b: ValueId, c: Option<ValueId>) -> Lowered {
        let Self { transpose_a, transpose_b, alpha, beta } = self;
        let columns = g.dims::<2>(b)?[usize::from(!transpose_b)];
        let mut c = c.filter(|_| beta != 0.0).map(|c| g.scale(c, beta)).transpose()?;
        let bias = c.take_if(|c| alpha == 1.0 && matches!(*g.shape(*c), [len] | [1, len] if len == columns));
        let bias = bias.map(|bias| g.reshape(bias, &[columns])).transpose()?;
        let product = MatMul { transpose_a: transpose_a && g.rank(a) > 1, transpose_b, ..MatMul::default() };
        let y = as_matrices(g, a, b, |g, a, b| g.layer(product, [Some(a), Some(b), bias]))?;
        let (y, shape) = (g.scale(y, alpha)?, g.shape(y));
        ensure!(c.is_none_or(|c| g.shape(c).broadcasts_to(&shape)), "C does not broadcast to {shape}");
        g.add_bias(y, c)
    }
}

fn einsum(n: &mut Node) -> Outputs {
    let equation = n.required::<&str>("equation")?.to_owned();
    n.layer(n.inputs.len().max(1), Einsum { equation })
}

/// Multiplies each row by the matrices that it chooses.
fn grouped_matmul(n: &mut Node) -> Outputs {
    let product = MatMul { transpose_b: n.or("transB", false)?, ..MatMul::default() };
    n.lower(move |g, [x, weights, chosen], [bias]| {
        let ([rows, depth], [groups, _, _], [_, choices]) = (g.dims(x)?, g.dims(weights)?, g.dims(chosen)?);
        // Few rows fetch their matrices. Many are multiplied by all of them, and pick among the results.
        let y = if rows.saturating_mul(choices) < groups {
            let operands = [g.reshape(x, &[rows, 1, 1, depth])?, g.gather(weights, 0, chosen)?];
            let y = g.layer(product, operands)?;
            g.reshape(y, &[rows, choices, g.shape(y)[3]])?
        } else {
            let all = g.layer(product, [x, weights])?;
            let all = g.move_axis(all, 0, 1)?;
            g.layer(Gather::Slices { axis: 1, batch_dims: 1 }, [all, chosen])?
        };
        let bias = bias.map(|bias| g.gather(bias, 0, chosen)).transpose()?;
        g.add_bias(y, bias)
    })
}
