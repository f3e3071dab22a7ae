use super::emit::{Inputs, like, only, real, shape, split, widened, with_number};
use crate::layer::{BinaryOp, Gather, Lowering, MatMul, SliceAxis, UnaryOp};
use crate::{ElementType, Layer, Result, StaticGraph, ValueId, ensure, invalid};

lowerings!(RotaryEmbedding, FakeQuantize);

/// `(x, weights, bias?)`: multiplies `x`, read as rows, by weights of shape `[outputs, inputs]`.
///
/// Types are as for [`MatMul`], so quantized operands are multiplied as integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FullyConnected {
    /// Whether the result has the leading axes of `x`, and is not a matrix.
    pub keep_dims: bool,
}

impl Lowering for FullyConnected {
    fn name(&self) -> &str {
        "FullyConnected"
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        self.lower_as(graph, inputs, &[])
    }

    fn lower_as(
        &self,
        graph: &mut StaticGraph,
        inputs: Inputs,
        declared: &[Option<&ElementType>],
    ) -> Result<Vec<ValueId>> {
        let ([x, weights], [bias]) = split(graph, inputs)?;
        let (given, matrix) = (shape(graph, x), shape(graph, weights));
        let (rows, outputs, depth) = match *matrix {
            [outputs, depth @ (1..)] if given.elements().is_multiple_of(depth) => {
                (given.elements() / depth, outputs, depth)
            }
            // Rows without elements cannot be counted by a division.
            [outputs, 0] if given.elements() == 0 => (given[..given.rank() - 1].iter().product(), outputs, 0),
            _ => return Err(invalid!("weights of shape {matrix} do not fit shape {given}")),
        };
        let x = graph.reshape(x, &[rows, depth])?;
        let product =
            graph.node(MatMul::FULLY_CONNECTED.into(), vec![Some(x), Some(weights), bias], declared)?;
        if !self.keep_dims {
            return Ok(product);
        }
        ensure!(given.last() == Some(&depth), "the rows of shape {given} do not have {depth} elements");
        Ok(vec![graph.reshape(product[0], &given.with(given.rank() - 1, outputs)?)?])
    }
}

/// `(x, cos, sin, positions?)`: turns pairs of features by angles that depend on the position.
///
/// `x` is `[batch, steps, heads, depth]`. The tables are `[batch or 1, steps, pairs]`, or else `[any, pairs]` with
/// `[batch or 1, steps]` positions to pick their rows. Features beyond the first `2 * pairs` stay as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RotaryEmbedding {
    /// Whether a pair is two neighbours, and not features `i` and `i + pairs`.
    pub interleaved: bool,
}

impl RotaryEmbedding {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x, cos, sin], [positions]) = split(graph, inputs)?;
        let (x, mut tables) = (real(graph, x)?, [cos, sin]);
        for table in &mut tables {
            if let Some(positions) = positions {
                *table = graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [*table, positions])?;
            }
            *table = like(graph, *table, x)?;
        }
        let [given, angles, sines] = [x, tables[0], tables[1]].map(|value| shape(graph, value));
        let misfit = || invalid!("tables of shapes {angles} and {sines} do not fit shape {given}");
        let (&[batch, steps, heads, depth], &[items, rows, pairs]) = (&*given, &*angles) else {
            return Err(misfit());
        };
        if angles != sines || (items != batch && items != 1) || rows != steps || 2 * pairs > depth {
            return Err(misfit());
        }

        // With a pair on an axis of its own, `(a, b)` becomes `(a, b) * cos + (b, a) * (-sin, sin)`.
        let (axis, features, table) =
            if self.interleaved { (4, [pairs, 2], [pairs, 1]) } else { (3, [2, pairs], [1, pairs]) };
        let dims = [batch, steps, heads, features[0], features[1]];
        let turning = if 2 * pairs == depth { x } else { graph.slice(x, 3, 0..2 * pairs)? };
        let turning = graph.reshape(turning, &dims)?;
        let mut swap = dims.map(|extent| SliceAxis::range(0..extent));
        swap[axis] = SliceAxis { start: 1, len: 2, step: -1 };
        let swapped = graph.layer(Layer::Slice(swap.into()), [turning])?;
        let table = [items, steps, 1, table[0], table[1]];
        let (cos, sin) = (graph.reshape(tables[0], &table)?, graph.reshape(tables[1], &table)?);
        let negated = graph.layer(UnaryOp::Neg, [sin])?;
        let signed = graph.layer(Layer::Concat(axis), [negated, sin])?;
        let terms =
            [graph.layer(BinaryOp::Mul, [turning, cos])?, graph.layer(BinaryOp::Mul, [swapped, signed])?];
        let turned = graph.layer(BinaryOp::Add, terms)?;
        let turned = graph.reshape(turned, &[batch, steps, heads, 2 * pairs])?;
        if 2 * pairs == depth {
            return Ok(turned);
        }
        let rest = graph.slice(x, 3, 2 * pairs..depth)?;
        graph.layer(Layer::Concat(3), [turned, rest])
    }
}

/// Rounds floats, with halves going up, to the values that a quantized type could hold.
///
/// As in TensorFlow, the range is shifted just enough to make zero one of those values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FakeQuantize {
    /// The start of the range.
    pub min: f32,
    /// The end of the range.
    pub max: f32,
    /// The type's width, from 2 to 16.
    pub bits: u32,
    /// Whether the type's least value is left unused.
    pub narrow_range: bool,
}

impl FakeQuantize {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let sound = (2..=16).contains(&self.bits) && self.min < self.max && (self.max - self.min).is_finite();
        ensure!(sound, "{self:?} is out of range");
        let steps = ((1 << self.bits) - 1 - u32::from(self.narrow_range)) as f32;
        let scale = (self.max - self.min) / steps;
        let zero = (-self.min / scale).clamp(0.0, steps).round();

        let x = real(graph, only(graph, inputs)?.0)?;
        let wide = widened(graph, x)?;
        let scaled = with_number(graph, BinaryOp::Div, wide, scale.into())?;
        let raised = with_number(graph, BinaryOp::Add, scaled, 0.5)?;
        let rounded = graph.layer(UnaryOp::Floor, [raised])?;
        let bounded = graph.layer(UnaryOp::Clamp { min: -zero, max: steps - zero }, [rounded])?;
        let result = with_number(graph, BinaryOp::Mul, bounded, scale.into())?;
        like(graph, result, x)
    }
}
