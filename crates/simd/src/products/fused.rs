//! Validating a product with constant weights, and absorbing the elementwise layers after it into its epilogue.
//!
//! An epilogue has a fixed order, and a layer is absorbed only if it comes after all that has been absorbed so far:
//!
//! ```text
//! floats:  product ─> + residual ─> clamp ─> one other activation
//! bytes:   product ─> clamp ─> + residual ─> clamp ─> any activations, as one lookup table
//! ```

use inferrite_core::backend::{Operand, Operation, Unsupported};
use inferrite_core::layer::{BinaryOp, Conv, DynamicRange, MatMul, UnaryOp};
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{AxisSplit, Constant, Layer, TensorInfo, ValueId};
use inferrite_kernels::product::Clamp;
use inferrite_kernels::unary::Function;

use super::arithmetic::{Arithmetic, QuantizedBytes};
use super::geometry::{Geometry, receptive_field};
use super::weights::Filter;
use crate::window::shorten_idle_steps;

/// Patches are copied to scratch with their padding, which must not dwarf the input. A padded image may have this
/// many times the input's elements, or [`ALWAYS_ALLOWED_PADDED_ELEMENTS`] if that is more.
const MAX_PADDING_FACTOR: usize = 64;
const ALWAYS_ALLOWED_PADDED_ELEMENTS: usize = 1 << 24;

/// The longest sum of a 16-bit product, whose high and low bytes are each summed in `i32`.
const MAX_INT16_SUM_LEN: usize = i32::MAX as usize / (255 * 255);

/// A quantized addition is absorbed only if its operands' scales are less than this many times its output's. It is
/// done in `f32`, which beyond this could be off by more than one stored value.
const MAX_RESIDUAL_SCALE_RATIO: f32 = 1024.0;

/// A product with constant weights, and the elementwise layers after it that its epilogue does.
#[derive(Clone, Debug)]
pub(super) struct FusedProduct<'a> {
    pub geometry: Geometry,
    pub arithmetic: Arithmetic,
    pub input: Operand<'a>,
    pub filter: Filter<'a>,
    pub bias: Option<&'a Constant>,
    /// A tensor of the output's shape that is added to it.
    pub residual: Option<ValueId>,
    /// The bounds of real results: after the residual for floats, and before it for bytes.
    pub clamp: Option<Clamp>,
    /// How the residual is added, if results are bytes.
    pub quantized_add: Option<QuantizedAdd>,
    pub activation: Option<Activation>,
    /// The output of the last absorbed layer.
    pub output: Operand<'a>,
    /// How many layers of the chain this covers.
    pub layer_count: usize,
}

/// The addition of a quantized residual to a requantized product.
#[derive(Clone, Copy, Debug)]
pub(super) struct QuantizedAdd {
    pub residual: QuantizedBytes,
    pub product_scale: f32,
    pub output: QuantParams,
    /// The bounds of the sum's real values.
    pub clamp: Option<Clamp>,
}

/// An activation that is applied last, to results that have been stored but are still in the cache.
#[derive(Clone, Debug)]
pub(super) enum Activation {
    Float(Function),
    /// The result for each stored byte.
    Table(Box<[u8; 256]>),
}

impl<'a> FusedProduct<'a> {
    pub fn conv(conv: &Conv, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let input = operation.input(0).info;
        let filter_shape = operation.input(1).info.shape();
        let axes = conv
            .window_axes(input.shape(), filter_shape)
            .map(shorten_idle_steps)
            .map_err(|_| Unsupported::setting("window", &conv.window))?;
        let channels = input.shape()[input.rank() - 1];
        let geometry = Geometry::conv(input.shape()[0], &axes, channels, filter_shape[0], conv.groups);

        let padded_elements =
            axes.iter().fold(channels, |size, axis| size.saturating_mul(receptive_field(axis, axis.output)));
        let limit = input.elements().saturating_mul(MAX_PADDING_FACTOR).max(ALWAYS_ALLOWED_PADDED_ELEMENTS);
        if padded_elements > limit {
            return Err(Unsupported::Limit {
                what: "the padded image's size",
                value: padded_elements,
                limit,
            });
        }
        let pixels_per_image = geometry.input_pixels() / geometry.batch.max(1);
        Self::new(operation, geometry, Arithmetic::of(operation, pixels_per_image)?)
    }

    /// Whether a matrix product is of contiguous rows and one constant matrix, with any bias constant too.
    pub fn takes_matmul(matmul: &MatMul, operation: &Operation<'_>) -> bool {
        let is_constant = |index| operation.optional(index).is_none_or(|operand| operand.constant.is_some());
        let weights = operation.input(1).info.shape();
        let is_one_matrix =
            weights.elements() > 0 && weights[..weights.rank() - 2].iter().all(|&size| size == 1);
        is_constant(1) && is_constant(2) && is_one_matrix && !matmul.transpose_a
    }

    pub fn matmul(matmul: &MatMul, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let input = operation.input(0).info.shape();
        let output = operation.output().info.shape();
        let AxisSplit { outer: rows, len: depth, .. } = input.around(input.rank() - 1);
        let rows_per_scale = if matmul.dynamic_range == DynamicRange::PerTensor { rows } else { 1 };
        let geometry = Geometry::matrix(rows, depth, output[output.rank() - 1]);
        let mut product = Self::new(operation, geometry, Arithmetic::of(operation, rows_per_scale)?)?;
        product.filter =
            Filter { is_row_major: !matmul.transpose_b, matmul: Some(*matmul), ..product.filter };
        Ok(product)
    }

    /// A product that has absorbed nothing yet, of a filter that stores each output channel in one piece.
    pub fn new(
        operation: &Operation<'a>,
        geometry: Geometry,
        arithmetic: Arithmetic,
    ) -> Result<Self, Unsupported> {
        let input = operation.input(0);
        if input.info.elements() == 0 {
            return Err(Unsupported::shape("input", input.info, "it must not be empty"));
        }
        if arithmetic == Arithmetic::Int16 && geometry.sum_len() > MAX_INT16_SUM_LEN {
            let what = "the length of a 16-bit sum";
            return Err(Unsupported::Limit { what, value: geometry.sum_len(), limit: MAX_INT16_SUM_LEN });
        }
        let weights = operation.input(1).constant.ok_or(Unsupported::NotConstant("the weights"))?;
        let bias = match operation.optional(2) {
            Some(bias) => Some(bias.constant.ok_or(Unsupported::NotConstant("the bias"))?),
            None => None,
        };
        Ok(Self {
            geometry,
            arithmetic,
            input,
            filter: Filter { constant: weights, is_row_major: false, columns_per_channel: 1, matmul: None },
            bias,
            residual: None,
            clamp: None,
            quantized_add: None,
            activation: None,
            output: operation.output(),
            layer_count: 1,
        })
    }

    /// The tensors that a run reads: the input, then any residual.
    pub fn reads(&self) -> Vec<ValueId> {
        [self.input.id].into_iter().chain(self.residual).collect()
    }

    /// Takes on as many of the following layers as fit the epilogue's order.
    pub fn absorb(&mut self, following: &[Operation<'a>]) {
        for operation in following {
            let absorbed = match *operation.layer {
                Layer::Binary(BinaryOp::Add) => self.absorb_residual(operation),
                Layer::Unary(op) => self.absorb_unary(op, operation.output().info),
                _ => false,
            };
            if !absorbed {
                return;
            }
            self.output = operation.output();
            self.layer_count += 1;
        }
    }

    fn has_float_results(&self) -> bool {
        matches!(self.arithmetic, Arithmetic::Float | Arithmetic::Half | Arithmetic::Dynamic { .. })
    }

    fn has_byte_results(&self) -> bool {
        matches!(self.arithmetic, Arithmetic::Requantize { .. })
    }

    fn absorb_residual(&mut self, add: &Operation<'a>) -> bool {
        if self.activation.is_some() || self.residual.is_some() {
            return false;
        }
        let Some(residual) =
            [add.input(0), add.input(1)].into_iter().find(|input| input.id != self.output.id)
        else {
            return false;
        };
        if residual.info.shape() != self.output.info.shape() {
            return false;
        }
        let fits = if self.has_byte_results() {
            self.quantized_add = self.quantized_add(residual.info, add.output().info);
            self.quantized_add.is_some()
        } else {
            // The depthwise kernels add no residual, and only one of `f32` is added after them.
            let is_half_depthwise = self.arithmetic == Arithmetic::Half && self.geometry.is_depthwise();
            self.has_float_results() && self.clamp.is_none() && !is_half_depthwise
        };
        if fits {
            self.residual = Some(residual.id);
        }
        fits
    }

    /// How the epilogue would add this residual to bytes, if it can. The depthwise kernels add no residual.
    fn quantized_add(&self, residual: &TensorInfo, sum: &TensorInfo) -> Option<QuantizedAdd> {
        if self.geometry.is_depthwise() || sum.dtype().size() != 1 {
            return None;
        }
        let residual = QuantizedBytes::of(residual)?;
        let product_scale = QuantParams::of(self.output.info)?.scale;
        let output = QuantParams::of(sum)?;
        let is_accurate = residual.scale.max(product_scale) / output.scale < MAX_RESIDUAL_SCALE_RATIO;
        is_accurate.then_some(QuantizedAdd { residual, product_scale, output, clamp: None })
    }

    fn absorb_unary(&mut self, op: UnaryOp, result: &TensorInfo) -> bool {
        let can_clamp = (self.has_float_results() || self.has_byte_results())
            && self.activation.is_none()
            && result == self.output.info;
        let last_clamp = match &mut self.quantized_add {
            Some(add) => &mut add.clamp,
            None => &mut self.clamp,
        };
        if let UnaryOp::Clamp { min, max } = op
            && can_clamp
            && last_clamp.is_none()
        {
            let is_ordered = min <= max;
            if is_ordered {
                *last_clamp = Some(Clamp { min, max });
            }
            return is_ordered;
        }
        let Some(activation) = self.activation_followed_by(op, result) else { return false };
        self.activation = Some(activation);
        true
    }

    /// The one activation that does the current one, if any, and then `op`.
    fn activation_followed_by(&self, op: UnaryOp, result: &TensorInfo) -> Option<Activation> {
        if self.has_float_results() && self.activation.is_none() {
            return crate::layers::function(op).map(Activation::Float);
        }
        if !self.has_byte_results() || result.dtype().size() != 1 {
            return None;
        }
        let operand = self.output.info;
        let table = unary_table(op, operand.dtype(), &QuantParams::of(operand)?, &QuantParams::of(result)?);
        Some(Activation::Table(Box::new(match &self.activation {
            Some(Activation::Table(earlier)) => earlier.map(|byte| table[usize::from(byte)]),
            _ => table,
        })))
    }

    /// Stores the tensor between this product and `next` as `i8` or as `u8`, with its zero point moved to match.
    /// If that is the type that `next`'s instruction takes, `next` needs no copy. Nothing else may read the tensor.
    pub fn set_intermediate_sign(&mut self, next: &mut Self, signed: bool) {
        let (Arithmetic::Requantize { output, .. }, Arithmetic::Requantize { input, .. }) =
            (&mut self.arithmetic, &mut next.arithmetic)
        else {
            return;
        };
        let shift = input.shift_to(signed);
        *input = QuantizedBytes { signed, zero_point: input.zero_point + shift, ..*input };

        // The last part of the epilogue writes that tensor: the table, or else the addition, or else the product.
        if let Some(Activation::Table(table)) = &mut self.activation {
            table.iter_mut().for_each(|byte| *byte ^= shift as u8);
        } else {
            let stored = self.quantized_add.as_mut().map_or(output, |add| &mut add.output);
            stored.zero_point += shift;
            stored.min += i64::from(shift);
            stored.max += i64::from(shift);
        }
    }
}
