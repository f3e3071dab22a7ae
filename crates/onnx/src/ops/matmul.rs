//! Matrix products of floats and wide integers. Those of 8-bit integers are in `quantized/`.

use inferrite_core::layer::{Gather, MatMul};
use inferrite_core::lowering::Einsum;
use inferrite_core::{Extent, StaticGraph, ValueId, ensure};

use super::{Operator, determinant};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Det", determinant::det),
    ("Einsum", einsum),
    ("Gemm", gemm),
    ("GroupedMatMul", grouped_matmul),
    ("MatMul", matmul),
];

fn matmul(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [a, b], []| multiply(graph, MatMul::default(), a, b, None))
}

/// `a x b + bias` by this layer, where either operand may be [a vector](with_vectors_as_matrices).
pub fn multiply(
    graph: &mut StaticGraph,
    layer: MatMul,
    a: ValueId,
    b: ValueId,
    bias: Option<ValueId>,
) -> Lowered {
    with_vectors_as_matrices(graph, a, b, |graph, a, b| graph.layer(layer, [Some(a), Some(b), bias]))
}

/// Extends a product of matrices to vectors, by NumPy's rule: as `a` a vector is one row, as `b` it is one column,
/// and the result lacks that axis.
pub fn with_vectors_as_matrices(
    graph: &mut StaticGraph,
    a: ValueId,
    b: ValueId,
    product: impl FnOnce(&mut StaticGraph, ValueId, ValueId) -> Lowered,
) -> Lowered {
    let a_is_vector = graph.rank(a) == 1;
    let b_is_vector = graph.rank(b) == 1;
    let a = if a_is_vector { graph.reshape(a, &[Extent::ONE, graph.info(a).volume()])? } else { a };
    let b = if b_is_vector { graph.reshape(b, &[graph.info(b).volume(), Extent::ONE])? } else { b };
    let y = product(graph, a, b)?;

    let mut dims = Vec::from_iter(graph.shape(y).extents());
    if a_is_vector {
        dims.remove(dims.len() - 2);
    }
    if b_is_vector {
        dims.pop();
    }
    graph.reshape(y, &dims)
}

fn gemm(node: &mut OnnxNode) -> Outputs {
    let gemm = Gemm::read(node)?;
    node.lower(move |graph, [a, b], [c]| gemm.apply(graph, a, b, c))
}

/// `alpha * (a x b) + beta * c`
#[derive(Clone, Copy)]
pub struct Gemm {
    transpose_a: bool,
    transpose_b: bool,
    alpha: f32,
    beta: f32,
}

impl Gemm {
    pub fn read(node: &mut OnnxNode) -> Result<Self> {
        if node.opset < 7 {
            // `c` may always broadcast.
            node.ignore_attr("broadcast");
        }
        Ok(Self {
            transpose_a: node.attr_or("transA", false)?,
            transpose_b: node.attr_or("transB", false)?,
            alpha: node.attr_or("alpha", 1.0)?,
            beta: node.attr_or("beta", 1.0)?,
        })
    }

    pub fn apply(self, graph: &mut StaticGraph, a: ValueId, b: ValueId, c: Option<ValueId>) -> Lowered {
        let Self { transpose_a, transpose_b, alpha, beta } = self;
        let [b_rows, b_columns] = graph.dim_extents(b)?;
        let columns = if transpose_b { b_rows } else { b_columns };
        let layer =
            MatMul { transpose_a: transpose_a && graph.rank(a) > 1, transpose_b, ..MatMul::default() };
        let c = match c {
            Some(c) if beta != 0.0 => Some(graph.scale(c, beta)?),
            _ => None,
        };

        // The layer itself adds a bias that has one number for each column, if nothing scales the product first.
        if let Some(c) = c
            && alpha == 1.0
            && (1..=2).contains(&graph.rank(c))
            && graph.shape(c).extents().next_back() == Some(columns)
            && graph.info(c).volume() == columns
        {
            let bias = graph.reshape(c, &[columns])?;
            return multiply(graph, layer, a, b, Some(bias));
        }
        let product = multiply(graph, layer, a, b, None)?;
        let y = graph.scale(product, alpha)?;
        let shape = graph.shape(y);
        ensure!(c.is_none_or(|c| graph.shape(c).broadcasts_to(&shape)), "C does not broadcast to {shape}");
        graph.add_bias(y, c)
    }
}

fn einsum(node: &mut OnnxNode) -> Outputs {
    let equation = node.required_attr::<&str>("equation")?.to_owned();
    node.variadic_inputs()?;
    node.add_layer(Einsum { equation }.into())
}

/// The product in a mixture of experts: `y[row, choice] = matmul(x[row], weights[group]) + bias[group]`, where
/// `group` is `chosen[row, choice]`.
fn grouped_matmul(node: &mut OnnxNode) -> Outputs {
    let layer = MatMul { transpose_b: node.attr_or("transB", false)?, ..MatMul::default() };
    node.lower(move |graph, [x, weights, chosen], [bias]| {
        let [rows, depth] = graph.dims(x)?;
        let [groups, _, _] = graph.dims(weights)?;
        let [_, choices] = graph.dims(chosen)?;
        let y = if rows.saturating_mul(choices) < groups {
            // With fewer choices than matrices, it is cheaper to gather the matrix of each choice.
            let x = graph.reshape(x, &[rows, 1, 1, depth])?;
            let matrices = graph.gather(weights, 0, chosen)?;
            let y = graph.layer(layer, [x, matrices])?;
            let [_, _, _, columns] = graph.dims(y)?;
            graph.reshape(y, &[rows, choices, columns])?
        } else {
            // Otherwise every row is multiplied by every matrix, and the chosen results are gathered.
            let by_group = graph.layer(layer, [x, weights])?;
            let by_row = graph.move_axis(by_group, 0, 1)?;
            graph.layer(Gather::Slices { axis: 1, batch_dims: 1 }, [by_row, chosen])?
        };
        let bias = bias.map(|bias| graph.gather(bias, 0, chosen)).transpose()?;
        graph.add_bias(y, bias)
    })
}
