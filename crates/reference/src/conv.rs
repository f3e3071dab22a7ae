//! Convolution and transposed convolution, as direct sums over each output pixel's window.
//!
//! The two differ only in which input lies under each tap. `window.rs` lists the taps, and `product.rs` has the
//! arithmetic. The filter is `[output channels, kernel.., input channels / groups]`.

use inferrite_core::Result;
use inferrite_core::layer::{Conv, TransposeConv};

use crate::memory::try_collect;
use crate::product::{Product, ProductGeometry, ProductInputs, Term, dot};
use crate::tensor::OutputTensor;
use crate::window::{WindowTap, Windows, sliding_taps};

pub fn conv(conv: &Conv, inputs: ProductInputs, y: &mut OutputTensor) -> Result<()> {
    let axes = conv.window_axes(inputs.x.shape(), inputs.weights.shape())?;
    let taps_along = |axis: usize, output: usize| sliding_taps(&axes[axis], output);
    convolve(inputs, conv.groups, MissedTaps::MultiplyZero, &taps_along, y)
}

pub fn transpose_conv(conv: &TransposeConv, inputs: ProductInputs, y: &mut OutputTensor) -> Result<()> {
    let taps_along = |axis: usize, output: usize| {
        // Solves `output = input * stride + kernel * dilation - crop` for `input`.
        let tap = |kernel: usize| {
            let uncropped = output.checked_add_signed(conv.crop[axis])?;
            let strided = uncropped.checked_sub(kernel * conv.dilations[axis])?;
            let input = strided / conv.strides[axis];
            let exists = strided.is_multiple_of(conv.strides[axis]) && input < inputs.x.shape()[axis + 1];
            exists.then_some(WindowTap { kernel, input })
        };
        try_collect((0..inputs.weights.shape()[axis + 1]).filter_map(tap))
    };
    convolve(inputs, conv.groups, MissedTaps::Skip, &taps_along, y)
}

/// What becomes of the weights whose taps miss the input. It matters only if they are NaN or infinite.
#[derive(Clone, Copy, PartialEq)]
enum MissedTaps {
    /// They meet the zeros of the padding, which gives NaN.
    MultiplyZero,
    /// They take no part in the sum.
    Skip,
}

/// Runs either kind of convolution, given its [`Windows::taps_along`].
fn convolve(
    inputs: ProductInputs,
    groups: usize,
    missed_taps: MissedTaps,
    taps_along: &dyn Fn(usize, usize) -> Result<Vec<WindowTap>>,
    y: &mut OutputTensor,
) -> Result<()> {
    let filter = inputs.weights.shape();
    let kernel = &filter[1..filter.rank() - 1];
    let windows = Windows { input: inputs.x.shape(), output: y.shape(), kernel, taps_along };
    let product = Product {
        inputs,
        geometry: ConvGeometry { windows, groups, missed_taps },
        weights_per_channel: filter[1..].iter().product(),
        // One for each image.
        dynamic_range_parts: inputs.x.shape()[0],
    };
    product.compute(y)
}

struct ConvGeometry<'a> {
    windows: Windows<'a>,
    groups: usize,
    missed_taps: MissedTaps,
}

impl ProductGeometry for ConvGeometry<'_> {
    fn accumulate<T: Term>(&self, x: &[T], filter: &[T], sums: &mut [T]) -> Result<()> {
        let [input_channels, output_channels] =
            [self.windows.input, self.windows.output].map(|shape| shape[shape.rank() - 1]);
        let inputs_per_group = input_channels / self.groups;
        let outputs_per_group = output_channels / self.groups;
        let weights_per_channel = filter.len() / output_channels;
        let non_finite_weights = match self.missed_taps {
            MissedTaps::MultiplyZero => {
                try_collect((0..filter.len()).filter(|&index| !filter[index].is_finite()))?
            }
            MissedTaps::Skip => Vec::new(),
        };

        for (pixel, sums) in sums.chunks_exact_mut(output_channels).enumerate() {
            let taps = self.windows.taps(pixel)?;
            for (channel, sum) in sums.iter_mut().enumerate() {
                let first_input_channel = channel / outputs_per_group * inputs_per_group;
                for tap in &taps {
                    let inputs = &x[tap.input * input_channels + first_input_channel..];
                    let weights = &filter[channel * weights_per_channel + tap.kernel * inputs_per_group..];
                    *sum = sum.plus(dot(&inputs[..inputs_per_group], &weights[..inputs_per_group]));
                }
            }
            // Padding adds nothing to a sum, and so has no taps, unless it meets one of these weights.
            for &index in &non_finite_weights {
                let channel = index / weights_per_channel;
                let kernel_position = index % weights_per_channel / inputs_per_group;
                let is_over_padding = taps.binary_search_by_key(&kernel_position, |tap| tap.kernel).is_err();
                if is_over_padding {
                    sums[channel] = sums[channel].plus(T::zeroed().times(filter[index]));
                }
            }
        }
        Ok(())
    }
}
