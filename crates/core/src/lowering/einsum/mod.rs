//! Einstein summation as a chain of matrix products.
//!
//! Each operand first loses its axes of size 1 and its repeated labels. The result so far is then contracted with
//! the next operand. The labels of the two fall into four groups, each of which is merged into one axis:
//!
//! ```text
//! batch    in both, and needed later          left   [batch, rows, inner]
//! inner    in both, and summed over now       right  [batch, inner, columns]
//! rows     only on the left                   gives  [batch, rows, columns]
//! columns  only on the right
//! ```

mod equation;

use self::equation::{Equation, Label};
use super::Inputs;
use crate::layer::{Axes, MatMul, SliceAxis};
use crate::{Error, ErrorKind, Layer, Result, StaticGraph, ValueId, invalid};

impl_lowering!(Einsum);

/// A matrix of up to this many elements is not worth a [`MatMul`] with a vector.
const MAX_TINY_MATRIX: usize = 64;

/// `(x, ...)`: a sum of products in NumPy's Einstein notation, such as `...ij,...jk->...ik`.
///
/// Operands are contracted from left to right, each step as one [`MatMul`], or as a multiplication and a sum where
/// that is faster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Einsum {
    /// The equation. Without `->`, the result has `...` and then the letters that occur once, in order.
    pub equation: String,
}

impl Einsum {
    /// Each operand is compared with all later ones, which must stay cheap.
    const MAX_OPERANDS: usize = 64;

    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        if inputs.len() > Self::MAX_OPERANDS {
            return Err(Error::new(ErrorKind::Limit, format!("takes at most {} inputs", Self::MAX_OPERANDS)));
        }
        let values: Vec<_> = inputs.iter().flatten().map(|&x| graph.dequantize(x)).collect::<Result<_>>()?;
        let shapes: Vec<_> = values.iter().map(|&value| graph.shape(value)).collect();
        let misfit = || invalid!("equation {:?} does not fit shapes {shapes:?}", self.equation);
        let equation = Equation::parse(&self.equation, &shapes).ok_or_else(misfit)?;
        let Equation { operands, result, .. } = &equation;

        let mut so_far = None;
        for (index, (&value, labels)) in values.iter().zip(operands).enumerate() {
            let needed_later = [operands[index + 1..].concat(), result.clone()].concat();
            let operand = Labelled { value, labels: labels.clone() }.simplify(graph)?;
            so_far = Some(match so_far {
                None => operand.sum_all_but(graph, &needed_later)?,
                Some(left) => contract(graph, &equation, left, operand, &needed_later)?,
            });
        }
        so_far.ok_or_else(misfit)?.arrange(graph, result, &equation.sizes(result))
    }
}

/// A tensor with a label for each axis.
struct Labelled {
    value: ValueId,
    labels: Vec<Label>,
}

impl Labelled {
    /// Drops axes of size 1, which is all that broadcasting needs, and takes the diagonal of repeated labels.
    fn simplify(self, graph: &mut StaticGraph) -> Result<Self> {
        let shape = graph.shape(self.value);
        let kept_axes = self.labels.iter().zip(shape.iter()).filter(|(_, size)| **size != 1);
        let (labels, dims): (Vec<Label>, Vec<usize>) = kept_axes.unzip();
        let mut simplified = Self { value: graph.reshape(self.value, &dims)?, labels };
        while let Some((first, second)) = simplified.axes_with_one_label() {
            simplified = simplified.diagonal(graph, first, second)?;
        }
        Ok(simplified)
    }

    fn axes_with_one_label(&self) -> Option<(usize, usize)> {
        self.labels.iter().enumerate().find_map(|(second, label)| {
            let first = self.labels[..second].iter().position(|earlier| earlier == label)?;
            Some((first, second))
        })
    }

    /// Replaces two axes of one size by their diagonal, which becomes the last axis.
    fn diagonal(self, graph: &mut StaticGraph, first: usize, second: usize) -> Result<Self> {
        let shape = graph.shape(self.value);
        let other_axes: Vec<_> = (0..shape.rank()).filter(|&axis| axis != first && axis != second).collect();
        let squares = other_axes.iter().map(|&axis| shape[axis]).product();
        let side = shape[first];

        // In a square that is flattened to one row, the diagonal is every element at a multiple of `side + 1`.
        let sources = [&other_axes[..], &[first, second]].concat();
        let rows = graph.rearrange(self.value, &shape, &sources, &[squares, side * side])?;
        let on_diagonal = SliceAxis::clamped(side * side, None, None, side as i64 + 1)?;
        let diagonals = graph.layer(Layer::Slice(vec![SliceAxis::range(0..squares), on_diagonal]), [rows])?;

        let kept_axes = other_axes.into_iter().chain([first]);
        let (labels, dims): (Vec<Label>, Vec<usize>) =
            kept_axes.map(|axis| (self.labels[axis], shape[axis])).unzip();
        Ok(Self { value: graph.reshape(diagonals, &dims)?, labels })
    }

    /// Sums over the labels that are not `needed`.
    fn sum_all_but(mut self, graph: &mut StaticGraph, needed: &[Label]) -> Result<Self> {
        let axes = Axes::new((0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])))?;
        if axes != Axes::default() {
            self.value = graph.sum_over(self.value, axes)?;
            self.labels.retain(|label| needed.contains(label));
        }
        Ok(self)
    }

    /// Puts the axes in an order, which may also name labels that this tensor lacks, and reshapes the result.
    fn arrange(&self, graph: &mut StaticGraph, order: &[Label], dims: &[usize]) -> Result<ValueId> {
        let axis_of = |label| self.labels.iter().position(|own| own == label);
        let sources: Vec<_> = order.iter().filter_map(axis_of).collect();
        let transposed = graph.transpose(self.value, &sources)?;
        graph.reshape(transposed, dims)
    }

    fn ends_in(&self, group: &[Label]) -> bool {
        self.labels.last().is_some_and(|last| group.contains(last))
    }
}

/// [`contract`] for dot products and tiny matrices, where `left` has all the labels and stays as it lies.
fn multiply_and_sum(
    graph: &mut StaticGraph,
    equation: &Equation,
    left: Labelled,
    right: &Labelled,
    needed: &[Label],
) -> Result<Labelled> {
    let size = |label: &Label| if right.labels.contains(label) { equation.sizes(&[*label])[0] } else { 1 };
    let factors = right.arrange(graph, &left.labels, &Vec::from_iter(left.labels.iter().map(size)))?;
    Labelled { value: graph.mul(left.value, factors)?, ..left }.sum_all_but(graph, needed)
}

/// Multiplies two tensors, and sums over the labels that are not `needed` afterwards.
fn contract(
    graph: &mut StaticGraph,
    equation: &Equation,
    left: Labelled,
    right: Labelled,
    needed: &[Label],
) -> Result<Labelled> {
    let left = left.sum_all_but(graph, &[needed, &right.labels].concat())?;
    let right = right.sum_all_but(graph, &[needed, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) =
        left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

    let volume = |group: &[Label]| equation.sizes(group).iter().product::<usize>();
    if !inner.is_empty() && (rows.is_empty() || columns.is_empty()) {
        let is_tiny = volume(&rows) * volume(&columns) * volume(&inner) <= MAX_TINY_MATRIX;
        match (rows.is_empty(), columns.is_empty()) {
            (true, true) => return multiply_and_sum(graph, equation, left, &right, needed),
            (false, _) if is_tiny => return multiply_and_sum(graph, equation, left, &right, needed),
            (true, _) if is_tiny => return multiply_and_sum(graph, equation, right, &left, needed),
            // Backends are fastest on a matrix and a vector when the vector is a row.
            (false, _) => return contract(graph, equation, right, left, needed),
            (true, _) => {}
        }
    }

    // Each operand keeps its last axis last, which often leaves it nothing to move.
    let transpose_a = !inner.is_empty() && left.ends_in(&rows);
    let transpose_b = right.ends_in(&inner);
    let left_groups = if transpose_a { [&batch, &inner, &rows] } else { [&batch, &rows, &inner] };
    let right_groups = if transpose_b { [&batch, &columns, &inner] } else { [&batch, &inner, &columns] };
    let mut as_matrices = |operand: &Labelled, groups: [&Vec<Label>; 3]| {
        let order: Vec<_> = groups.into_iter().flatten().copied().collect();
        let dims = groups.map(|group| equation.sizes(group).iter().product());
        operand.arrange(graph, &order, &dims)
    };
    let a = as_matrices(&left, left_groups)?;
    let b = as_matrices(&right, right_groups)?;

    // With nothing to sum over, a column times a row is a broadcast multiplication.
    let product = if inner.is_empty() {
        graph.mul(a, b)?
    } else {
        graph.layer(MatMul { transpose_a, transpose_b, ..MatMul::default() }, [a, b])?
    };
    let labels = [batch, rows, columns].concat();
    Ok(Labelled { value: graph.reshape(product, &equation.sizes(&labels))?, labels })
}
