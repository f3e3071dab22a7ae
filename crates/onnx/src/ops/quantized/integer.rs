//! Products of 8-bit integers that give their exact `i32` sums, or those sums as floats.
//!
//! The sums are those of `(x - x_zero) * (w - w_zero)`. One layer on bytes gives them, or the most of them:
//!
//! - A zero point that is known becomes a part of its operand's quantized type, whose scale is 1.
//! - If that of `x` is computed by the run, as in a dynamically quantized model, or differs between rows, the layer
//!   takes `x` as it is, and `x_zero * sum(w - w_zero)` is subtracted afterwards.
//! - If no type can hold that of `w`, the layer takes `w` as it is, and `w_zero * sum(x - x_zero)` is subtracted.

use inferrite_core::layer::{Axes, Conv, DynamicRange, MatMul, Pad, PadMode, Padding, ReduceOp};
use inferrite_core::{DataType, ElementType, Quantization, StaticGraph, ValueId, ensure};

use super::params::ImportedParams;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::common::{to_channels_first, to_channels_last};
use crate::ops::conv::ConvAttributes;
use crate::ops::matmul::with_vectors_as_matrices;

/// Declared as a quantized product's type, it asks for the sums themselves.
pub(super) const INTEGER_SUMS: ElementType = ElementType { dtype: DataType::I32, quantization: None };

pub fn matmul_integer(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [a, b], [a_zero, b_zero]| matmul_sums(graph, a, a_zero, b, b_zero))
}

/// `a` may have a zero point for each row, and `b` one for each column.
fn matmul_sums(
    graph: &mut StaticGraph,
    a: ValueId,
    a_zero: Option<ValueId>,
    b: ValueId,
    b_zero: Option<ValueId>,
) -> Lowered {
    with_vectors_as_matrices(graph, a, b, |graph, a, b| {
        let a = Factor { integers: a, zero_point: a_zero, axis: graph.shape(a).axis(-2)? };
        let b = Factor { integers: b, zero_point: b_zero, axis: graph.shape(b).axis(-1)? };
        IntegerProduct::MatMul.sums(graph, a, b)
    })
}

/// The filter may have a zero point for each output channel.
pub fn conv_integer(node: &mut OnnxNode) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    node.lower(move |graph, [x, filter], [x_zero, filter_zero]| {
        let x_zero = x_zero.map(|zero| graph.reshape(zero, &[])).transpose()?;
        let mut x = to_channels_last(graph, x)?;
        let mut conv = attributes.layer(&graph.shape(filter))?;
        let filter = to_channels_last(graph, filter)?;

        // Padding stands for the real number 0. Where only a run tells the zero point, the padding is written out
        // with it, so that the same correction holds at every position.
        if let Some(zero) = x_zero
            && graph.known(zero).is_none()
        {
            let mut amounts = vec![[0, 0]; graph.rank(x)];
            for (spatial_axis, window) in (1..).zip(conv.window_axes(&graph.shape(x), &graph.shape(filter))?)
            {
                amounts[spatial_axis] = [window.pad_before, window.pad_after];
            }
            if amounts.iter().any(|&amount| amount != [0, 0]) {
                x = graph.layer(Pad { amounts, mode: PadMode::Constant }, [x, zero])?;
            }
            conv.window.padding = Padding::Valid;
        }

        let x = Factor { integers: x, zero_point: x_zero, axis: graph.rank(x) - 1 };
        let filter = Factor { integers: filter, zero_point: filter_zero, axis: 0 };
        let sums = IntegerProduct::Conv(conv).sums(graph, x, filter)?;
        to_channels_first(graph, sums)
    })
}

/// A product of floats and 8-bit weights, whose layer quantizes the floats as it goes.
pub fn dynamic_quantize_matmul(node: &mut OnnxNode) -> Outputs {
    let b_params = ImportedParams::of_input(node, 1)?;
    let layer = MatMul { dynamic_range: DynamicRange::PerTensor, ..MatMul::default() };
    node.lower(move |graph, [a, b, b_scale], [b_zero, bias]| {
        with_vectors_as_matrices(graph, a, b, |graph, a, b| {
            let b = b_params.bind(b_scale, b_zero).attach(graph, b, graph.rank(b).saturating_sub(1))?;
            graph.layer(layer, [Some(a), Some(b), bias])
        })
    })
}

/// `sums * (a_scale * b_scale) + bias`
pub fn matmul_integer_to_float(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [a, b, a_scale, b_scale], [a_zero, b_zero, bias]| {
        let a = ScaledIntegers { integers: a, scale: a_scale, zero_point: a_zero };
        let b = ScaledIntegers { integers: b, scale: b_scale, zero_point: b_zero };
        let y = a.matmul(graph, b)?;
        graph.add_bias(y, bias)
    })
}

/// Matrices of 8-bit integers, with a scale and a zero point that a run may compute.
#[derive(Clone, Copy)]
pub struct ScaledIntegers {
    pub integers: ValueId,
    pub scale: ValueId,
    pub zero_point: Option<ValueId>,
}

impl ScaledIntegers {
    /// The product of the real numbers, in the type of the scales.
    pub fn matmul(self, graph: &mut StaticGraph, other: Self) -> Lowered {
        let sums = matmul_sums(graph, self.integers, self.zero_point, other.integers, other.zero_point)?;
        let sums = graph.cast(sums, graph.dtype(self.scale))?;
        let scale = graph.mul(self.scale, other.scale)?;
        graph.mul(sums, scale)
    }
}

enum IntegerProduct {
    MatMul,
    /// On a channels-last image and filter.
    Conv(Conv),
}

impl IntegerProduct {
    /// The exact sums.
    fn sums(&self, graph: &mut StaticGraph, x: Factor, weights: Factor) -> Lowered {
        if let Some(zero) = weights.zero_point
            && (graph.known(zero).is_none() || graph.rank(zero) > 1)
        {
            let sums = self.sums(graph, x, Factor { zero_point: None, ..weights })?;
            let correction = self.weight_zero_terms(graph, x, weights, zero)?;
            return graph.sub(sums, correction);
        }
        let fits_a_type = |zero| graph.known(zero).is_some() && matches!(*graph.shape(zero), [] | [1]);
        let subtracted_later = x.zero_point.filter(|&zero| !fits_a_type(zero));
        let x_for_layer = if subtracted_later.is_some() { Factor { zero_point: None, ..x } } else { x };

        let (typed_x, typed_weights) = (x_for_layer.typed(graph)?, weights.typed(graph)?);
        let sums = self.multiply(graph, typed_x, typed_weights)?;
        let Some(x_zero) = subtracted_later else { return Ok(sums) };
        let x_zero = x.wide_zero_point(graph, x_zero)?;
        let weights = weights.centered(graph)?;
        let weight_sums = self.sum_for_each_output(graph, weights)?;
        let correction = graph.mul(weight_sums, x_zero)?;
        graph.sub(sums, correction)
    }

    fn multiply(&self, graph: &mut StaticGraph, x: ValueId, weights: ValueId) -> Lowered {
        match self {
            Self::MatMul => graph.layer_as(MatMul::default(), [x, weights], &INTEGER_SUMS),
            Self::Conv(conv) => graph.layer_as(conv.clone(), [x, weights], &INTEGER_SUMS),
        }
    }

    /// `w_zero * sum(x - x_zero)`, over the inputs of each result, in a shape that broadcasts to the product.
    fn weight_zero_terms(
        &self,
        graph: &mut StaticGraph,
        x: Factor,
        weights: Factor,
        zero: ValueId,
    ) -> Lowered {
        let zero = weights.wide_zero_point(graph, zero)?;
        match self {
            Self::MatMul => {
                let x = x.centered(graph)?;
                let row_sums = graph.reduce(ReduceOp::Sum, x, Axes::resolve(&[-1], &graph.shape(x))?)?;
                graph.mul(row_sums, zero)
            }
            Self::Conv(_) => {
                let ones = graph.full(graph.dtype(weights.integers), &graph.shape(weights.integers), 1.0)?;
                let window_sums =
                    self.sums(graph, x, Factor { integers: ones, zero_point: None, ..weights })?;
                let zero = graph.flatten(zero)?;
                graph.mul(window_sums, zero)
            }
        }
    }

    /// The sum of the weights of each column or output channel, in a shape that broadcasts to the product.
    fn sum_for_each_output(&self, graph: &mut StaticGraph, weights: ValueId) -> Lowered {
        let shape = graph.shape(weights);
        match self {
            Self::MatMul => graph.reduce(ReduceOp::Sum, weights, Axes::resolve(&[-2], &shape)?),
            Self::Conv(_) => {
                let sums = graph.reduce(ReduceOp::Sum, weights, Axes::new(1..shape.rank())?)?;
                graph.reshape(sums, &[shape[0]])
            }
        }
    }
}

/// One operand of an integer product.
#[derive(Clone, Copy)]
struct Factor {
    integers: ValueId,
    zero_point: Option<ValueId>,
    /// The axis that a vector of zero points runs along.
    axis: usize,
}

impl Factor {
    /// The integers with their zero points in their type. Those must be known, and one number or a vector.
    fn typed(self, graph: &mut StaticGraph) -> Lowered {
        let info = graph.info(self.integers);
        ensure!(info.dtype().is_integer() && info.dtype().size() == 1, "needs 8-bit integers, not {info}");
        let zero_points = match self.zero_point {
            None => vec![0],
            Some(zero) => {
                ensure!(
                    graph.dtype(zero) == info.dtype(),
                    "{} cannot be the zero point of {info}",
                    graph.info(zero)
                );
                graph.ints(zero)?.into_iter().map(|zero| zero as i32).collect()
            }
        };
        with_zero_points(graph, self.integers, self.axis, &zero_points)
    }

    /// The integers less their zero points, as `i32`.
    fn centered(self, graph: &mut StaticGraph) -> Lowered {
        let wide = graph.cast(self.integers, DataType::I32)?;
        let Some(zero_point) = self.zero_point else { return Ok(wide) };
        let zero_point = self.wide_zero_point(graph, zero_point)?;
        graph.sub(wide, zero_point)
    }

    /// This operand's zero points as `i32`, in a shape that broadcasts to it.
    fn wide_zero_point(self, graph: &mut StaticGraph, zero_point: ValueId) -> Lowered {
        let wide = graph.cast(zero_point, DataType::I32)?;
        if graph.rank(wide) == 1 {
            graph.along_axis(wide, self.axis, graph.rank(self.integers))
        } else {
            Ok(wide)
        }
    }
}

/// Gives plain integers a quantized type of scale 1, so that a product only subtracts the zero points.
pub(super) fn with_zero_points(
    graph: &mut StaticGraph,
    integers: ValueId,
    axis: usize,
    zero_points: &[i32],
) -> Lowered {
    let quantization = Quantization::per_axis(axis, &vec![1.0; zero_points.len()], zero_points)?;
    graph.reinterpret(integers, &ElementType::quantized(graph.dtype(integers), quantization))
}
