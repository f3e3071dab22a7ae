//! Operators around a model's linear maps: a fully connected layer, a transformer's rotation of its queries and
//! keys, and the rounding that stands for quantization during training.

use super::Inputs;
use crate::layer::{Lowering, MatMul, Rotary, UnaryOp};
use crate::{ElementType, Extent, Result, StaticGraph, ValueId, ensure, invalid};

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
        let [outputs, depth] = graph.dim_extents(weights).map_err(|_| misfit())?;
        if !shape.volume().is_multiple_of(depth) {
            return Err(misfit());
        }
        // Rows without elements cannot be counted by a division.
        let rows = if depth == 0 { shape.extents().rev().skip(1).product() } else { shape.volume() / depth };
        let x = graph.reshape(x, &[rows, depth])?;
        let product =
            graph.node(MatMul::FULLY_CONNECTED.into(), vec![Some(x), Some(weights), bias], declared)?;
        if !self.keep_dims {
            return Ok(product);
        }
        ensure!(
            shape.extents().next_back() == Some(depth),
            "the rows of shape {shape} do not have {depth} elements"
        );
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

        let [batch, steps, _, _] = graph.dim_extents(x)?;
        let [shape, cos_shape, sin_shape] = [x, cos, sin].map(|value| graph.shape(value));
        let misfit = || invalid!("tables of shapes {cos_shape} and {sin_shape} do not fit shape {shape}");
        let [table_batch, table_steps, pairs] = graph.dim_extents(cos).map_err(|_| misfit())?;
        let covers_steps = (table_batch == batch || table_batch == 1) && table_steps == steps;
        if cos_shape != sin_shape || !covers_steps || pairs * 2 > shape.extent(3) {
            return Err(misfit());
        }
        let for_all_heads = [table_batch, steps, Extent::ONE, pairs];
        let cos = graph.reshape(cos, &for_all_heads)?;
        let sin = graph.reshape(sin, &for_all_heads)?;
        graph.layer(Rotary { pairs: pairs.get(), interleaved: self.interleaved }, [x, cos, sin])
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
