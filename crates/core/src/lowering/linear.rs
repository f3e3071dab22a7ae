//! Operators around a model's linear maps: a fully connected layer, a transformer's rotation of its queries and
//! keys, and the rounding that stands for quantization during training.

use super::Inputs;
use crate::layer::{Lowering, MatMul, SliceAxis, UnaryOp};
use crate::{ElementType, Layer, Result, StaticGraph, ValueId, ensure, invalid};

impl_lowering!(RotaryEmbedding, FakeQuantize);

/// `(x, weights, bias?)`: multiplies `x`, read as rows, by weights of shape `[outputs, inputs]`.
///
/// Types are as for [`MatMul`], so quantized operands are multiplied as integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FullyConnected {
    /// Whether the result has the leading axes of `x`. Otherwise it is a matrix.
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
        let ([x, weights], [bias]) = graph.unpack_inputs(inputs)?;
        let shape = graph.shape(x);
        let weights_shape = graph.shape(weights);
        let misfit = || invalid!("weights of shape {weights_shape} do not fit shape {shape}");
        let [outputs, depth] = *weights_shape else { return Err(misfit()) };
        if !shape.elements().is_multiple_of(depth) {
            return Err(misfit());
        }
        let rows = match depth {
            // Rows without elements cannot be counted by a division.
            0 => shape[..shape.rank() - 1].iter().product(),
            _ => shape.elements() / depth,
        };
        let x = graph.reshape(x, &[rows, depth])?;
        let product =
            graph.node(MatMul::FULLY_CONNECTED.into(), vec![Some(x), Some(weights), bias], declared)?;
        if !self.keep_dims {
            return Ok(product);
        }
        ensure!(shape.last() == Some(&depth), "the rows of shape {shape} do not have {depth} elements");
        Ok(vec![graph.reshape(product[0], &shape.with(shape.rank() - 1, outputs)?)?])
    }
}

/// `(x, cos, sin, positions?)`: rotates pairs of features by angles that depend on the position.
///
/// `x` is `[batch, steps, heads, depth]`. The tables are `[batch or 1, steps, pairs]`, or else `[any, pairs]` with
/// `[batch or 1, steps]` positions to pick their rows. Features beyond the first `2 * pairs` stay as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RotaryEmbedding {
    /// Whether a pair is two neighbours. Otherwise it is features `i` and `i + pairs`.
    pub interleaved: bool,
}

impl RotaryEmbedding {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x, cos, sin], [positions]) = graph.unpack_inputs(inputs)?;
        let x = graph.to_float(x)?;
        let cos = table_rows(graph, cos, positions, x)?;
        let sin = table_rows(graph, sin, positions, x)?;

        let [shape, cos_shape, sin_shape] = [x, cos, sin].map(|value| graph.shape(value));
        let misfit = || invalid!("tables of shapes {cos_shape} and {sin_shape} do not fit shape {shape}");
        let [batch, steps, _, depth] = *shape else { return Err(misfit()) };
        let [table_batch, table_steps, pairs] = *cos_shape else { return Err(misfit()) };
        let covers_steps = (table_batch == batch || table_batch == 1) && table_steps == steps;
        if cos_shape != sin_shape || !covers_steps || 2 * pairs > depth {
            return Err(misfit());
        }

        if 2 * pairs == depth {
            return self.rotate(graph, x, cos, sin);
        }
        let leading = graph.slice(x, 3, 0..2 * pairs)?;
        let rotated = self.rotate(graph, leading, cos, sin)?;
        let rest = graph.slice(x, 3, 2 * pairs..depth)?;
        graph.concat(&[rotated, rest], 3)
    }

    /// Rotates all the features of `x`: a pair `(a, b)` becomes `(a, b) * cos + (b, a) * (-sin, sin)`.
    fn rotate(&self, graph: &mut StaticGraph, x: ValueId, cos: ValueId, sin: ValueId) -> Result<ValueId> {
        let [batch, steps, heads, depth] = graph.dims(x)?;
        let [table_batch, _, pairs] = graph.dims(cos)?;
        // The two members of each pair get an axis of their own, along which the tables broadcast.
        let member_axis = if self.interleaved { 4 } else { 3 };
        let mut dims = [batch, steps, heads, pairs, pairs];
        dims[member_axis] = 2;
        let mut table_dims = [table_batch, steps, 1, pairs, pairs];
        table_dims[member_axis] = 1;

        let x = graph.reshape(x, &dims)?;
        let mut swap_members = dims.map(|size| SliceAxis::range(0..size));
        swap_members[member_axis] = SliceAxis { start: 1.into(), len: 2.into(), step: -1 };
        let swapped = graph.layer(Layer::Slice(swap_members.into()), [x])?;
        let cos = graph.reshape(cos, &table_dims)?;
        let sin = graph.reshape(sin, &table_dims)?;
        let negated_sin = graph.unary(UnaryOp::Neg, sin)?;
        let signed_sin = graph.concat(&[negated_sin, sin], member_axis)?;

        let cos_term = graph.mul(x, cos)?;
        let sin_term = graph.mul(swapped, signed_sin)?;
        let rotated = graph.add(cos_term, sin_term)?;
        graph.reshape(rotated, &[batch, steps, heads, depth])
    }
}

/// The rows of a table of cosines or sines that `positions` picks, or else all of them, in the type of `x`.
fn table_rows(
    graph: &mut StaticGraph,
    table: ValueId,
    positions: Option<ValueId>,
    x: ValueId,
) -> Result<ValueId> {
    let rows = match positions {
        Some(positions) => graph.gather(table, 0, positions)?,
        None => table,
    };
    graph.convert_like(rows, x)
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
    /// `clamp(floor(x / scale + 0.5), -zero_point, steps - zero_point) * scale`
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let Self { min, max, bits, .. } = *self;
        let range = max - min;
        ensure!((2..=16).contains(&bits), "the number of bits {bits} must be from 2 to 16");
        ensure!(min < max && range.is_finite(), "the range from {min} to {max} must be finite and not empty");
        let levels: u32 = if self.narrow_range { (1 << bits) - 1 } else { 1 << bits };
        let steps = (levels - 1) as f32;
        let scale = range / steps;
        let zero_point = (-min / scale).clamp(0.0, steps).round();

        let [x] = graph.exact_inputs(inputs)?;
        let x = graph.to_float(x)?;
        let wide = graph.widen(x)?;
        let scaled = graph.div(wide, scale)?;
        let raised = graph.add(scaled, 0.5)?;
        let rounded = graph.unary(UnaryOp::Floor, raised)?;
        let clamped = graph.clamp(rounded, -zero_point, steps - zero_point)?;
        let result = graph.mul(clamped, scale)?;
        graph.convert_like(result, x)
    }
}
