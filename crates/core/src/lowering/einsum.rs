use std::collections::BTreeMap;

use super::emit::{Inputs, plain, rearrange, shape};
use crate::layer::{Axes, BinaryOp, MatMul, Reduce, ReduceOp, SliceAxis};
use crate::{Layer, Result, Shape, StaticGraph, ValueId, ensure, invalid};

lowerings!(Einsum);

/// `(x, ...)`: a sum of products in NumPy's Einstein notation, such as `...ij,...jk->...ik`.
///
/// Operands are contracted from left to right, each step as one [`MatMul`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Einsum {
    /// The equation. Without `->`, the result has `...` and then the letters that occur once, in order.
    pub equation: String,
}

/// A letter's code, or, below [`Shape::MAX_RANK`], how far before the end of `...` an axis is.
type Label = u8;

/// A tensor with a label for each axis.
struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

impl Einsum {
    /// Each operand is compared with all later ones, which must stay cheap.
    const MAX_OPERANDS: usize = 64;

    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        ensure!(inputs.len() <= Self::MAX_OPERANDS, "takes at most {} inputs", Self::MAX_OPERANDS);
        let values: Vec<_> = inputs.iter().flatten().map(|&x| plain(graph, x)).collect::<Result<_>>()?;
        let shapes: Vec<_> = values.iter().map(|&value| shape(graph, value)).collect();
        let misfit = || invalid!("equation {:?} does not fit shapes {shapes:?}", self.equation);
        let (operands, result) = self.parse(&shapes).ok_or_else(misfit)?;
        let extents = Extents::new(&operands, &shapes).ok_or_else(misfit)?;

        let mut so_far = None;
        for (index, (&value, labels)) in values.iter().zip(&operands).enumerate() {
            let needed = [operands[index + 1..].concat(), result.clone()].concat();
            let term = Term { value, labels: labels.clone() }.simplified(graph)?;
            so_far = Some(match so_far {
                None => term.summed(graph, &needed)?,
                Some(left) => extents.contract(graph, left, term, &needed)?,
            });
        }
        so_far.ok_or_else(misfit)?.arranged(graph, &result, &extents.of(&result))
    }

    /// The labels of each operand and of the result.
    fn parse(&self, shapes: &[Shape]) -> Option<(Vec<Vec<Label>>, Vec<Label>)> {
        let equation: String = self.equation.split_whitespace().collect();
        let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
        let operand = |(text, shape): (&str, &Shape)| {
            let labels = labels(text, (shape.rank() + "...".len()).saturating_sub(text.len()))?;
            (labels.len() == shape.rank()).then_some(labels)
        };
        let operands: Vec<_> = left.split(',').zip(shapes).map(operand).collect::<Option<_>>()?;
        let all = operands.concat();
        let uses = |label: Label, among: &[Label]| among.iter().filter(|&&other| other == label).count();
        let unnamed = (0..Shape::MAX_RANK as Label).filter(|label| all.contains(label)).count();
        let result = match right {
            Some(text) => labels(text, unnamed)?,
            None => {
                [labels("...", unnamed)?, (b'A'..=b'z').filter(|&l| uses(l, &all) == 1).collect()].concat()
            }
        };
        let sound = left.split(',').count() == shapes.len()
            && result.iter().all(|label| all.contains(label) && uses(*label, &result) == 1);
        sound.then_some((operands, result))
    }
}

/// Reads letters, and at most one `...` that stands for `unnamed` axes.
fn labels(text: &str, unnamed: usize) -> Option<Vec<Label>> {
    let (before, unnamed, after) = text.split_once("...").map_or((text, 0, ""), |(b, a)| (b, unnamed, a));
    let letters = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    letters.then(|| before.bytes().chain((0..unnamed as Label).rev()).chain(after.bytes()).collect())
}

impl Term {
    /// Drops axes of extent 1, which is all that broadcasting needs, and takes the diagonal of repeated labels.
    fn simplified(self, graph: &mut StaticGraph) -> Result<Self> {
        let given = shape(graph, self.value);
        let (mut labels, mut dims): (Vec<Label>, Vec<usize>) =
            self.labels.iter().zip(given.iter()).filter(|(_, extent)| **extent != 1).unzip();
        let mut value = graph.reshape(self.value, &dims)?;
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|j| Some([labels[..j].iter().position(|&l| l == labels[j])?, j]))
        };
        while let Some(pair) = repeat(&labels) {
            let mut sources: Vec<_> =
                (0..labels.len()).filter(|axis| !pair.contains(axis)).chain(pair).collect();
            let (side, rows) =
                (dims[pair[0]], sources[..labels.len() - 2].iter().map(|&axis| dims[axis]).product());
            value = rearrange(graph, value, &dims, &sources, &[rows, side * side])?;
            let diagonal = SliceAxis::clamped(side * side, None, None, side as i64 + 1)?;
            value = graph.layer(Layer::Slice(vec![SliceAxis::range(0..rows), diagonal]), [value])?;
            sources.pop();
            (labels, dims) = sources.iter().map(|&axis| (labels[axis], dims[axis])).unzip();
            value = graph.reshape(value, &dims)?;
        }
        Ok(Self { value, labels })
    }

    /// Sums over the labels that are not `needed`.
    fn summed(mut self, graph: &mut StaticGraph, needed: &[Label]) -> Result<Self> {
        let axes = Axes::new((0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])))?;
        if axes != Axes::default() {
            self.value = graph.layer(Reduce { op: ReduceOp::Sum, axes, keep_dims: false }, [self.value])?;
            self.labels.retain(|label| needed.contains(label));
        }
        Ok(self)
    }

    /// Puts the axes in an order, which may also name labels that the term lacks, and reshapes the result.
    fn arranged(&self, graph: &mut StaticGraph, order: &[Label], dims: &[usize]) -> Result<ValueId> {
        let axis = |label| self.labels.iter().position(|own| own == label);
        let turned = graph.transpose(self.value, &order.iter().filter_map(axis).collect::<Vec<_>>())?;
        graph.reshape(turned, dims)
    }
}

/// The extent that each label stands for.
struct Extents(BTreeMap<Label, usize>);

impl Extents {
    /// `None` unless the operands agree, but for extents of 1 between one operand and another.
    fn new(operands: &[Vec<Label>], shapes: &[Shape]) -> Option<Self> {
        let mut extents = BTreeMap::new();
        for (labels, shape) in operands.iter().zip(shapes) {
            for (&label, &extent) in labels.iter().zip(shape.iter()) {
                let known = extents.entry(label).or_insert(extent);
                *known = if *known == 1 { extent } else { *known };
                let square =
                    labels.iter().zip(shape.iter()).all(|(&l, &other)| l != label || other == extent);
                (square && [1, *known].contains(&extent)).then_some(())?;
            }
        }
        Some(Self(extents))
    }

    fn of(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.0[label]).collect()
    }

    /// Multiplies two terms, and sums over the labels that are not `needed` afterwards.
    fn contract(&self, graph: &mut StaticGraph, a: Term, b: Term, needed: &[Label]) -> Result<Term> {
        let a = a.summed(graph, &[needed, &b.labels].concat())?;
        let b = b.summed(graph, &[needed, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|l| b.labels.contains(l));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|l| needed.contains(l));
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        // Each operand keeps its last axis last, which often leaves it nothing to move.
        let ends_in =
            |term: &Term, group: &[Label]| term.labels.last().is_some_and(|last| group.contains(last));
        let transpose_a = !inner.is_empty() && ends_in(&a, &rows);
        let transpose_b = ends_in(&b, &inner);
        let mut matrices = |term: &Term, first: &[Label], second: &[Label], transposed: bool| {
            let groups = if transposed { [&batch[..], second, first] } else { [&batch[..], first, second] };
            term.arranged(graph, &groups.concat(), &groups.map(|group| self.of(group).iter().product()))
        };
        let operands =
            [matrices(&a, &rows, &inner, transpose_a)?, matrices(&b, &inner, &columns, transpose_b)?];
        let product = if inner.is_empty() {
            graph.layer(BinaryOp::Mul, operands)?
        } else {
            graph.layer(MatMul { transpose_a, transpose_b, ..MatMul::default() }, operands)?
        };
        let labels = [batch, rows, columns].concat();
        Ok(Term { value: graph.reshape(product, &self.of(&labels))?, labels })
    }
}
