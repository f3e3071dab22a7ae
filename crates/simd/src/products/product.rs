//! Validating a convolution or a matrix product, and making its stage, whichever of its operands are constants.
//!
//! | Weights | Bias | Stage |
//! |---|---|---|
//! | One constant filter | Constant, or none | That of a [`FusedProduct`] |
//! | One constant filter | Computed | The same without a bias, inside a [`LateBias`] |
//! | Computed, or a batch of matrices | Any | One of [`computed`] |

use inferrite_core::backend::{Context, Operand, Operation, Unsupported};
use inferrite_core::layer::{Conv, DynamicRange, MatMul, MatMulDims};
use inferrite_core::{Result, ValueId};

use super::algorithm::create_stage;
use super::arithmetic::Arithmetic;
use super::fused::FusedProduct;
use super::geometry::{Geometry, receptive_field};
use super::late_bias::LateBias;
use super::single::{OperandPlaces, SingleStage};
use super::{computed, transposed_input};
use crate::cpu::CpuModel;
use crate::window::shorten_idle_steps;

/// Patches are copied to scratch with their padding, which must not dwarf the input. A padded image may have this
/// many times the input's elements, or [`ALWAYS_ALLOWED_PADDED_ELEMENTS`] if that is more.
const MAX_PADDING_FACTOR: usize = 64;
const ALWAYS_ALLOWED_PADDED_ELEMENTS: usize = 1 << 24;

/// The longest sum of a 16-bit product, whose high and low bytes are each summed in `i32`.
const MAX_INT16_SUM_LEN: usize = i32::MAX as usize / (255 * 255);

/// A validated product of an input and weights, by itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Product<'a> {
    /// For a matrix product, the pixels are the rows of all the output's matrices.
    pub geometry: Geometry,
    pub arithmetic: Arithmetic,
    pub input: Operand<'a>,
    pub weights: Operand<'a>,
    pub bias: Option<Operand<'a>>,
    pub output: Operand<'a>,
    /// See [`Filter::columns_per_channel`](super::weights::Filter::columns_per_channel).
    pub columns_per_channel: usize,
    /// Whether a computed filter of floats is stored `[outputs, inputs, kernel...]`.
    pub has_channels_first_filter: bool,
    /// The layer and its sizes, if it is a matrix product. A stage reads rows, so any `transpose_a` comes before it.
    pub matmul: Option<(MatMul, MatMulDims)>,
}

impl<'a> Product<'a> {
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

    pub fn matmul(matmul: &MatMul, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let (a, b) = (operation.input(0).info, operation.input(1).info);
        let dims = matmul.dims(a.shape(), b.shape()).map_err(|_| Unsupported::setting("product", matmul))?;
        let is_per_tensor = matmul.dynamic_range == DynamicRange::PerTensor;
        let rows_per_scale = if is_per_tensor { a.elements() / dims.k.max(1) } else { 1 };
        let geometry = Geometry::matrix(dims.batch.elements() * dims.m, dims.k, dims.n);
        let product = Self::new(operation, geometry, Arithmetic::of(operation, rows_per_scale)?)?;
        Ok(Self { matmul: Some((*matmul, dims)), ..product })
    }

    /// A product of a filter that stores each output channel in one piece.
    pub fn new(
        operation: &Operation<'a>,
        geometry: Geometry,
        mut arithmetic: Arithmetic,
    ) -> Result<Self, Unsupported> {
        let input = operation.input(0);
        if input.info.dtype().size() == 2
            && input.info.is_quantized()
            && geometry.sum_len() > MAX_INT16_SUM_LEN
        {
            let what = "the length of a 16-bit sum";
            return Err(Unsupported::Limit { what, value: geometry.sum_len(), limit: MAX_INT16_SUM_LEN });
        }
        // An empty input has no range to quantize it by.
        if input.info.elements() == 0 && matches!(arithmetic, Arithmetic::Dynamic { .. }) {
            arithmetic = Arithmetic::Float;
        }
        Ok(Self {
            geometry,
            arithmetic,
            input,
            weights: operation.input(1),
            bias: operation.optional(2),
            output: operation.output(),
            columns_per_channel: 1,
            has_channels_first_filter: false,
            matmul: None,
        })
    }

    /// Whether the weights are stored as `[depth, columns]`.
    pub fn is_row_major(&self) -> bool {
        self.matmul.is_some_and(|(matmul, _)| !matmul.transpose_b)
    }

    /// Whether the input is stored as columns, and so must be transposed before a stage reads it.
    pub fn has_transposed_input(&self) -> bool {
        self.matmul.is_some_and(|(matmul, dims)| transposed_input::is_needed(&matmul, &dims))
    }

    /// Whether the weights are several matrices.
    pub fn has_batch_of_weights(&self) -> bool {
        self.matmul.is_some_and(|(_, dims)| self.weights.info.elements() > dims.k * dims.n)
    }

    /// The product that a [`LateBias`] would run: with no bias, and with integer sums as its results.
    pub fn before_bias(&self) -> Option<FusedProduct<'a>> {
        let arithmetic = match self.arithmetic {
            Arithmetic::Requantize { input, .. } => Arithmetic::IntegerSums { input },
            other => other,
        };
        FusedProduct::new(&Self { arithmetic, bias: None, ..*self })
    }

    /// The stage over the whole output, and the tensors that it reads, of which the input is the first.
    pub fn stage(&self, cpu: &CpuModel, context: &Context<'_>) -> Result<(SingleStage, Vec<ValueId>)> {
        if let Some(fused) = FusedProduct::new(self) {
            return Ok((SingleStage::new(cpu, &fused, context)?, fused.reads()));
        }
        let mut reads = vec![self.input.id];
        let mut read = |operand: Operand<'_>| {
            reads.push(operand.id);
            reads.len() - 1
        };
        let mut places = OperandPlaces::default();
        let stage = if let Some(fused) = self.before_bias() {
            Box::new(LateBias::new(cpu, self, Some(create_stage(cpu, &fused, context)?)))
        } else if self.input.info.elements() == 0 {
            Box::new(LateBias::new(cpu, self, None))
        } else {
            places.weights = Some(read(self.weights));
            computed::create_stage(cpu, self)?
        };
        places.bias = self.bias.map(read);
        Ok((SingleStage::of(cpu, stage, &self.geometry, &self.arithmetic, places, context.executor), reads))
    }
}
