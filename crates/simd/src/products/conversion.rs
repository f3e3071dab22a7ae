//! Turning integer sums into results, for the products that have no [`Epilogue`](super::epilogue::Epilogue) because
//! their weights or their bias are known only in a run.

use bytemuck::cast_slice;
use inferrite_core::quantized::product_multiplier;
use inferrite_core::{DataType, TensorInfo};
use inferrite_kernels::product::{self, ByteEpilogue, ByteRange, Requantize, StridedRows};
use inferrite_kernels::{Isa, MatMut};

use super::arithmetic::Arithmetic;
use super::epilogue::byte_range;
use super::product::Product;
use crate::ranges::cut_into;

/// The vectors of columns that the requantizing kernel takes at once.
const REQUANTIZED_VECTORS: usize = 4;

/// The scales of a product's output channels, and the type of its bias.
pub(super) struct Conversion {
    isa: Isa,
    /// The factors on integer sums: all the scales if results are bytes, and the weights' if they are floats.
    pub multipliers: Vec<f32>,
    /// `None` unless results are bytes.
    range: Option<ByteRange>,
    has_wide_bias: bool,
}

impl Conversion {
    pub fn new(isa: Isa, product: &Product<'_>) -> Self {
        let channels = product.geometry.output_channels / product.columns_per_channel;
        let weights = product.weights.info.quantization();
        let scales = (0..channels).filter_map(|channel| Some(weights?.scale(channel)));
        let (multipliers, range) = match &product.arithmetic {
            Arithmetic::Requantize { input, output } => (
                scales.map(|scale| product_multiplier(input.scale, scale, output.scale)).collect(),
                Some(byte_range(output, None)),
            ),
            Arithmetic::Dynamic { .. } => (scales.collect(), None),
            _ => (Vec::new(), None),
        };
        let has_wide_bias = product.bias.is_some_and(|bias| bias.info.dtype() == DataType::I64);
        Self { isa, multipliers, range, has_wide_bias }
    }

    /// A channel's integer bias. Sums of bytes wrap around in `i32`, so only that many of its bits count.
    #[inline]
    pub fn integer_bias(&self, bias: Option<&[u8]>, channel: usize) -> i32 {
        match bias {
            None => 0,
            Some(bias) if self.has_wide_bias => cast_slice::<_, i64>(bias)[channel] as i32,
            Some(bias) => cast_slice(bias)[channel],
        }
    }

    /// Fills `target` with the integer bias of the channels from `first_channel` on.
    pub fn copy_integer_bias(&self, bias: Option<&[u8]>, first_channel: usize, target: &mut [i32]) {
        for (channel, sum) in (first_channel..).zip(target) {
            *sum = self.integer_bias(bias, channel);
        }
    }

    /// The requantization of the channels from `first_channel` on, if results are bytes.
    pub fn requantize(&self, first_channel: usize) -> Option<Requantize<'_>> {
        let range = self.range?;
        Some(Requantize {
            multipliers: &self.multipliers[first_channel..],
            range,
            scaled_sums_are_small: false,
        })
    }

    /// Stores sums that hold their bias, as bytes or as they are. They need [`sums_bytes`] of room.
    pub fn store(&self, sums: StridedRows<'_, i32>, first_channel: usize, output: MatMut<'_, u8>) {
        if let Some(requantize) = self.requantize(first_channel) {
            return requantize_rows(self.isa, sums, requantize, output);
        }
        let mut output = output.cast::<i32>();
        for index in 0..output.rows() {
            let row = output.row(index);
            row.copy_from_slice(&sums.data[index * sums.stride..][..row.len()]);
        }
    }
}

/// The room for this many sums that will be requantized. The kernel reads a whole vector even at their end.
pub(super) fn sums_bytes(isa: Isa, sums: usize) -> usize {
    (sums + isa.lanes()) * size_of::<i32>()
}

/// Requantizes rows of any width.
pub(super) fn requantize_rows(
    isa: Isa,
    sums: StridedRows<'_, i32>,
    requantize: Requantize<'_>,
    mut output: MatMut<'_, u8>,
) {
    for columns in cut_into(output.columns(), REQUANTIZED_VECTORS * isa.lanes()) {
        let requantize = Requantize { multipliers: &requantize.multipliers[columns.start..], ..requantize };
        product::requantize(
            isa,
            StridedRows { data: &sums.data[columns.start..], ..sums },
            &ByteEpilogue { correction: None, requantize, residual: None },
            output.block(0..output.rows(), columns),
        );
    }
}

/// The function from a stored byte of a filter's channel to its value less the zero point.
pub(super) fn centering(weights: &TensorInfo, channel: usize) -> impl Fn(u8) -> i32 + use<> {
    // Flipping the top bit of an `i8` adds 128, and makes it unsigned.
    let sign_flip: u8 = if weights.dtype() == DataType::I8 { 0x80 } else { 0 };
    let zero_point = weights.quantization().map_or(0, |quantization| quantization.zero_point(channel));
    move |byte| i32::from(byte ^ sign_flip) - i32::from(sign_flip) - zero_point
}
