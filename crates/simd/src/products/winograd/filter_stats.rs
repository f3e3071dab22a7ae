//! What a float filter means for the accuracy of Winograd's algorithm.
//!
//! A filter is examined once, or in each run if it is computed. Either it is refused, or the result tells the [screen](super::screen) how to weigh
//! the input's channels. Throughout, a *scaled* weight is a weight's magnitude over the largest of its
//! output channel.

use bytemuck::cast_slice;
use inferrite_kernels::product::winograd::FILTER_TAPS;

use crate::products::weights::PackedWeights;

/// The most that a weight times the number of channels may be. Screened inputs are below 2e19, since their
/// squares are finite, and the transforms magnify by less than 40,000, so nothing overflows.
const MAX_GAIN: f32 = 1e14;

/// A weight is *small* if the largest of its output channel is this many times greater.
const SMALL_RATIO: f32 = 1024.0;

/// At least one in this many of an output channel's weights, other than zeros, must not be small. Otherwise
/// the rounding errors of a few would drown the rest wherever those few meet zeros, such as padding.
const MAX_WEIGHTS_PER_LARGE_ONE: u32 = 8;

/// The least factor of a channel, which keeps subnormal numbers, and their cost, out of the screen's sums.
const MIN_FACTOR: f32 = 1e-12;

/// An output channel *ignores* an input channel if its weights for it are this many times below another's.
const IGNORED_RATIO: f32 = 65536.0;

/// An output channel whose weights are all below this is dead, and has nothing to lose.
const MIN_LIVE_WEIGHT: f32 = 1e-10;

/// The output channels in the widest panel of any tier.
const MAX_PANEL_WIDTH: usize = 64;

/// What the [screen](super::screen) needs to know of a filter.
#[derive(Clone, Copy)]
pub(super) struct FilterStats<Factors> {
    /// How much each input channel's square counts in a pixel's energy: the square of its largest scaled weight.
    /// A channel in large units and with weights to match then does not hide the outliers of the others.
    pub channel_factors: Factors,
    /// Whether an output channel ignores an input channel that others use. If that one is large everywhere,
    /// all pixels look alike, while an outlier in another channel still stands out for this output.
    pub has_ignored_channels: bool,
}

impl FilterStats<Vec<f32>> {
    /// `None` for a filter that the transforms cannot be trusted with, whatever the input.
    pub fn of(plain: &PackedWeights, input_channels: usize) -> Option<Self> {
        let layout = &plain.layout;
        let mut usage = vec![ChannelUsage::UNUSED; input_channels];
        for index in 0..layout.total_panels() {
            if !examine_panel(
                cast_slice(&plain.panels_from(index).packed[..layout.used_bytes(index)]),
                &mut usage,
            ) {
                return None;
            }
        }
        Some(Self {
            channel_factors: usage.iter().map(|usage| usage.factor).collect(),
            has_ignored_channels: usage.iter().any(ChannelUsage::is_ignored_by_some),
        })
    }

    pub fn borrowed(&self) -> FilterStats<&[f32]> {
        FilterStats {
            channel_factors: &self.channel_factors,
            has_ignored_channels: self.has_ignored_channels,
        }
    }
}

/// How much the output channels make of one input channel. Each is judged by its largest scaled weight for it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct ChannelUsage {
    /// The square of the most that any makes of it.
    pub factor: f32,
    /// The least that a live one makes of it.
    least: f32,
}

impl ChannelUsage {
    /// Before any output channel has been examined.
    pub const UNUSED: Self = Self { factor: MIN_FACTOR, least: 1.0 };

    /// The usage by two sets of output channels together.
    pub fn with(self, other: Self) -> Self {
        Self { factor: self.factor.max(other.factor), least: self.least.min(other.least) }
    }

    pub fn is_ignored_by_some(&self) -> bool {
        // A channel that no output uses adds nothing to the energy, and so hides nothing.
        let is_used = self.factor > MIN_FACTOR;
        is_used && self.least * IGNORED_RATIO < self.factor.sqrt()
    }
}

/// Adds a panel to the `usage` of each input channel, and tells whether the transforms can be trusted with it.
///
/// It has a row of output channels for each tap and input channel. The loops run along those rows, so that
/// the compiler vectorises them.
pub(super) fn examine_panel(weights: &[f32], usage: &mut [ChannelUsage]) -> bool {
    let input_channels = usage.len();
    let width = weights.len() / (FILTER_TAPS * input_channels);
    let largest = &mut [0; MAX_PANEL_WIDTH][..width];
    for row in weights.chunks_exact(width) {
        for (largest, &weight) in largest.iter_mut().zip(row) {
            *largest = magnitude_bits(weight).max(*largest);
        }
    }
    if largest.iter().any(|&bits| bits > magnitude_bits(MAX_GAIN / input_channels as f32)) {
        return false;
    }
    let scales = &mut [0.0; MAX_PANEL_WIDTH][..width];
    for (scale, &bits) in scales.iter_mut().zip(&*largest) {
        *scale = 1.0 / from_bits(bits).max(f32::MIN_POSITIVE);
    }

    // For each output channel: how many of its weights are not zero, how many are not small, and its largest scaled
    // one for the current input channel.
    let nonzero = &mut [0u32; MAX_PANEL_WIDTH][..width];
    let large = &mut [0u32; MAX_PANEL_WIDTH][..width];
    let uses = &mut [0; MAX_PANEL_WIDTH][..width];
    for (channel, usage) in usage.iter_mut().enumerate() {
        uses.fill(0);
        for row in weights.chunks_exact(width).skip(channel).step_by(input_channels) {
            for output in 0..width {
                let scaled = (row[output] * scales[output]).abs();
                nonzero[output] += u32::from(row[output].is_normal());
                large[output] += u32::from(scaled >= 1.0 / SMALL_RATIO);
                uses[output] = magnitude_bits(scaled).max(uses[output]);
            }
        }
        let most = uses.iter().copied().fold(0, i32::max);
        usage.factor = usage.factor.max(from_bits(most).powi(2));
        let full_use = magnitude_bits(1.0);
        let use_if_live = |(&used, &largest): (&i32, &i32)| {
            if largest >= magnitude_bits(MIN_LIVE_WEIGHT) { used } else { full_use }
        };
        let least = uses.iter().zip(&*largest).map(use_if_live).fold(full_use, i32::min);
        usage.least = usage.least.min(from_bits(least));
    }
    nonzero.iter().zip(&*large).all(|(nonzero, large)| nonzero / MAX_WEIGHTS_PER_LARGE_ONE <= *large)
}

/// An integer that orders floats by magnitude, with NaN above infinity. The compiler vectorises maxima of these.
fn magnitude_bits(value: f32) -> i32 {
    value.abs().to_bits().cast_signed()
}

fn from_bits(bits: i32) -> f32 {
    f32::from_bits(bits.cast_unsigned())
}
