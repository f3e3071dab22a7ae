//! A product with constant weights, and absorbing the elementwise layers after it into its epilogue.
//!
//! An epilogue has a fixed order, and a layer is absorbed only if it comes after all that has been absorbed so far:
//!
//! ```text
//! floats:  product ─> + residual ─> clamp ─> any activations, and arithmetic with a constant for each channel
//! bytes:   product ─> clamp ─> + residual ─> clamp ─> any activations, as one lookup table
//! ```

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{Constant, Layer, TensorInfo, ValueId};
use inferrite_kernels::product::Clamp;

use super::arithmetic::{Arithmetic, QuantizedBytes};
use super::geometry::Geometry;
use super::product::Product;
use super::steps::Step;
use super::weights::Filter;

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

/// What is applied last, to results that have been stored but are still in the cache.
#[derive(Clone, Debug)]
pub(super) enum Activation {
    Float(Vec<Step>),
    /// The result for each stored byte.
    Table(Box<[u8; 256]>),
}

impl<'a> FusedProduct<'a> {
    /// A product that has absorbed nothing yet. `None` unless the weights are one constant filter, any bias is
    /// constant too, and there is something to sum.
    pub fn new(product: &Product<'a>) -> Option<Self> {
        let Product { geometry, arithmetic, input, output, columns_per_channel, .. } = *product;
        if input.info.elements() == 0 || product.has_batch_of_weights() {
            return None;
        }
        let filter = Filter {
            constant: product.weights.constant?,
            is_row_major: product.is_row_major(),
            columns_per_channel,
            matmul: product.matmul.map(|(matmul, _)| matmul),
        };
        let bias = match product.bias {
            Some(bias) => Some(bias.constant?),
            None => None,
        };
        Some(Self {
            geometry,
            arithmetic,
            input,
            filter,
            bias,
            residual: None,
            clamp: None,
            quantized_add: None,
            activation: None,
            output,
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
            if !(absorbed || self.absorb_step(operation)) {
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
        let Some(table) = self.table_followed_by(op, result) else { return false };
        self.activation = Some(table);
        true
    }

    fn absorb_step(&mut self, operation: &Operation<'a>) -> bool {
        let Some(step) = Step::of(operation, self.output.id).filter(|_| self.has_float_results()) else {
            return false;
        };
        match &mut self.activation {
            Some(Activation::Float(steps)) => steps.push(step),
            _ => self.activation = Some(Activation::Float(vec![step])),
        }
        true
    }

    /// The one table that does the current one, if any, and then `op`.
    fn table_followed_by(&self, op: UnaryOp, result: &TensorInfo) -> Option<Activation> {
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
