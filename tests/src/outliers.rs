//! Convolutions keep NaNs, infinities and no-data values out of the results whose windows do not hold them.
//!
//! Weights are positive and a case has one kind of outlier, so large terms never cancel, and every result can be
//! held to the tolerance of ordinary data.

use inferrite_core::backend::Precision;
use inferrite_core::layer::{BinaryOp, Conv, Padding, UnaryOp, Window};
use inferrite_core::{DataType, Result, Tensor, TensorInfo, ValueId};

use crate::harness::{Case, Tolerance, Values};
use crate::layers::WINOGRAD_ERROR_FACTOR;

/// What is not finite, the no-data values of rasters, and numbers whose sums or squares overflow.
const OUTLIERS: [f64; 8] =
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -9999.0, -32768.0, 1e12, -1e20, -3e38];

/// A tensor whose values follow from their four coordinates.
fn tensor(dims: [usize; 4], mut value: impl FnMut([usize; 4]) -> f64) -> Result<Tensor> {
    let [_, height, width, channels] = dims;
    Tensor::from_fn(TensorInfo::new(DataType::F32, &dims)?, |at| {
        let pixel = at / channels;
        value([pixel / width / height, pixel / width % height, pixel % width, at % channels])
    })
}

/// Which pixels of an image hold an outlier.
#[derive(Clone, Copy)]
enum Pattern {
    Pixel,
    Corner,
    Border,
    Stripes,
}

/// Adds an input: noise, sparse noise or zeros, with an outlier in one channel or all of some pixels.
fn spoiled_image(case: &mut Case, channels: usize, outliers: &[f64]) -> Result<ValueId> {
    let batch = case.range(1..=2);
    let height = case.range(9..=22);
    let width = case.range(9..=26);
    let row = case.range(0..=height - 1);
    let column = case.range(0..=width - 1);
    let outlier = case.pick(outliers);
    let only_channel = case.flag().then(|| case.range(0..=channels - 1));
    let pattern = case.pick(&[Pattern::Pixel, Pattern::Corner, Pattern::Border, Pattern::Stripes]);
    let density = case.pick(&[1.0, 0.1, 0.0]);
    let mut noise = case.noise();
    let image = tensor([batch, height, width, channels], |[_, y, x, channel]| {
        let spoiled = match pattern {
            Pattern::Pixel => (y, x) == (row, column),
            Pattern::Corner => y <= row && x <= column,
            Pattern::Border => y.min(x).min(height - 1 - y).min(width - 1 - x) < 2,
            Pattern::Stripes => x % 3 == column % 3,
        };
        if spoiled && only_channel.is_none_or(|only| only == channel) {
            outlier
        } else if noise() < density {
            2.0 * noise() - 1.0
        } else {
            0.0
        }
    })?;
    Ok(case.feed(image))
}

/// Adds a convolution with this filter, a stride of 1 and a random bias. Some filters are inputs of the run.
fn convolve(
    case: &mut Case,
    image: ValueId,
    filter: Tensor,
    padding: Padding,
    groups: usize,
) -> Result<ValueId> {
    let bias = case.constant(&DataType::F32.into(), &filter.info().shape()[..1], Values::UNIT)?;
    let filter = if case.one_in(3) { case.feed(filter) } else { case.graph.constant(filter) };
    case.graph.layer(Conv { window: Window::new(&[1, 1], padding), groups }, [image, filter, bias])
}

fn winograd_tolerance() -> Tolerance {
    Tolerance::products(WINOGRAD_ERROR_FACTOR, DataType::F32, Precision::F32)
}

/// A layer for Winograd's algorithm, with the layers that it absorbs.
fn outliers_in_the_input(case: &mut Case) -> Result<()> {
    let channels = case.pick(&[32, 17, 64, 120]);
    let outputs = case.pick(&[32, 47, 80]);
    let image = spoiled_image(case, channels, &OUTLIERS)?;
    // A window may hold an outlier under a weight of zero.
    let zero_corners = case.one_in(3);
    let mut noise = case.noise();
    let filter = tensor([outputs, 3, 3, channels], |[_, y, x, _]| {
        if zero_corners && y != 1 && x != 1 { 0.0 } else { (1.0 + noise()) / (9 * channels) as f64 }
    })?;
    let margin = if zero_corners { case.range(0..=1) } else { case.range(0..=3) };
    let mut y = convolve(case, image, filter, Padding::Explicit(vec![[margin; 2]; 2]), 1)?;
    if case.flag() {
        let residual = case.input(&DataType::F32.into(), &case.dims_of(y), Values::UNIT)?;
        y = case.graph.layer(BinaryOp::Add, [y, residual])?;
    }
    if let Some(activation) =
        case.pick(&[None, Some(UnaryOp::Clamp { min: -6.0, max: 6.0 }), Some(UnaryOp::Tanh)])
    {
        case.graph.layer(activation, [y])?;
    }
    case.finish(winograd_tolerance())
}

/// One channel is in large units, with small weights to match, and another has a no-data value.
fn channels_in_different_units(case: &mut Case) -> Result<()> {
    let unit = |channel: usize| if channel == 0 { 1e8 } else { 1.0 };
    let place = [0, case.range(0..=15), case.range(0..=15), 1];
    let mut noise = case.noise();
    let image = tensor([1, 16, 16, 32], |at| if at == place { -1e7 } else { unit(at[3]) * (1.0 + noise()) })?;
    let filter = tensor([32, 3, 3, 32], |[.., channel]| (1.0 + noise()) / 288.0 / unit(channel))?;
    let image = case.feed(image);
    convolve(case, image, filter, Padding::SameUpper, 1)?;
    case.finish(winograd_tolerance())
}

/// One channel is no-data everywhere, and half the outputs ignore it. Another has one no-data value.
fn an_ignored_channel_hides_no_outlier(case: &mut Case) -> Result<()> {
    let place = [0, case.range(0..=15), case.range(0..=15), 1];
    let mut noise = case.noise();
    let image = tensor([1, 16, 16, 32], |at| if at == place || at[3] == 0 { -1e10 } else { noise() })?;
    let filter =
        tensor(
            [32, 3, 3, 32],
            |[output, .., channel]| {
                if output % 2 == 0 && channel == 0 { 0.0 } else { (1.0 + noise()) / 288.0 }
            },
        )?;
    let image = case.feed(image);
    convolve(case, image, filter, Padding::Valid, 1)?;
    case.finish(winograd_tolerance())
}

/// An extreme weight meets zeros, in the padding and in the image, in dense, grouped and depthwise layers.
fn outliers_in_the_weights(case: &mut Case) -> Result<()> {
    let channels = case.pick(&[32, 48, 6]);
    let size = case.range(9..=18);
    let groups = case.pick(&[1, 1, 2, channels]);
    let outlier = case.pick(&OUTLIERS);
    let depth = channels / groups;
    let place = [channels, 3, 3, depth].map(|extent| case.range(0..=extent - 1));
    let density = case.pick(&[1.0, 0.5]);
    let mut noise = case.noise();
    let image =
        tensor([1, size, size, channels], |_| if noise() < density { 0.5 + noise() / 2.0 } else { 0.0 })?;
    let filter =
        tensor([channels, 3, 3, depth], |at| if at == place { outlier } else { noise() / depth as f64 })?;
    let image = case.feed(image);
    convolve(case, image, filter, Padding::SameUpper, groups)?;
    case.finish(winograd_tolerance())
}

/// An instruction for 16-bit operands takes two or four terms, and these sums end part of the way through one.
/// What it reads beyond their end belongs to another pixel, and must not reach the result.
fn sums_that_end_within_an_instruction(case: &mut Case) -> Result<()> {
    case.precision = case.pick(&[Precision::BF16, Precision::F16]);
    let (kernel, depth) = case.pick(&[(5, 3), (3, 5), (1, 33), (2, 9)]);
    let groups = case.pick(&[1, 1, 2]);
    let dilation = case.pick(&[1, 1, 2]);
    let image = spoiled_image(case, groups * depth, Values::NOT_FINITE)?;
    let mut noise = case.noise();
    let filter = tensor([16 * groups, kernel, kernel, depth], |_| (1.0 + noise()) / 128.0)?;
    let filter = case.graph.constant(filter);
    let window = Window { dilations: vec![dilation; 2], ..Window::new(&[1, 1], Padding::SameUpper) };
    case.graph.layer(Conv { window, groups }, [image, filter])?;
    case.finish(Tolerance::products(1, DataType::F32, case.precision))
}

mod simd {
    use crate::harness::{Coverage, agrees_with_reference, for_all_covering};
    use crate::subjects;

    /// Makes a test of each generator, with this number of cases.
    macro_rules! properties {
        ($($family:ident: $cases:literal),*) => {$(
            #[test]
            fn $family() {
                let agrees = |case: &_| agrees_with_reference(subjects::simd(), case);
                for_all_covering($cases, Coverage::Percent(100), super::$family, agrees);
            }
        )*};
    }

    properties!(
        outliers_in_the_input: 48,
        channels_in_different_units: 4,
        an_ignored_channel_hides_no_outlier: 4,
        outliers_in_the_weights: 48,
        sums_that_end_within_an_instruction: 32
    );
}
