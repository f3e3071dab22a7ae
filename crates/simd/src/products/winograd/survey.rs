//! What a float filter means for the accuracy of Winograd's algorithm.

use bytemuck::cast_slice;

use crate::products::weights::Panels;

/// The most that a weight times the number of channels may be. Screened inputs are below 2e19, since their
/// squares are finite, and the transforms magnify by less than 40,000, so nothing overflows.
const MAX_GAIN: f32 = 1e14;

/// A weight is *small* if the largest of its output channel is this many times greater.
const SMALL: f32 = 1024.0;

/// At least one in this many of an output channel's weights, other than zeros, must not be small. Otherwise
/// the rounding errors of a few would drown the rest wherever those few meet zeros, such as padding.
const MAX_WEIGHTS_PER_LARGE_ONE: u32 = 8;

/// The least factor of a channel, which keeps subnormal numbers, and their cost, out of the screen's sums.
const MIN_FACTOR: f32 = 1e-12;

/// How much each input channel's square counts in a pixel's [energy](super::screen): the square of its largest
/// weight, where each output channel's weights are scaled so that their largest is 1. A channel in large units
/// and with weights to match then does not hide the outliers of the others.
///
/// There are none for a filter that the transforms cannot be trusted with, whatever the input.
pub(super) fn channel_factors(plain: &Panels, channels: usize) -> Option<Vec<f32>> {
    let layout = &plain.layout;
    let mut factors = vec![MIN_FACTOR; channels];
    for (index, panel) in plain.bytes.chunks(layout.panel_bytes()).enumerate() {
        // A panel has a row for each tap and input channel, and a column for each output channel.
        let width = layout.columns_of(index).next_multiple_of(layout.format.isa().lanes());
        let rows = || cast_slice::<_, f32>(panel).chunks_exact(width).take(9 * channels);

        let mut largest = vec![0; width];
        for row in rows() {
            for (largest, &weight) in largest.iter_mut().zip(row) {
                *largest = magnitude_bits(weight).max(*largest);
            }
        }
        if largest.iter().any(|&bits| bits > magnitude_bits(MAX_GAIN / channels as f32)) {
            return None;
        }
        let scales: Vec<_> =
            largest.iter().map(|&bits| 1.0 / from_bits(bits).max(f32::MIN_POSITIVE)).collect();

        let (mut nonzero, mut large) = (vec![0u32; width], vec![0u32; width]);
        for (row, channel) in rows().zip((0..channels).cycle()) {
            let mut row_largest = 0;
            for (((&weight, scale), nonzero), large) in
                row.iter().zip(&scales).zip(&mut nonzero).zip(&mut large)
            {
                let scaled = (weight * scale).abs();
                *nonzero += u32::from(weight.is_normal());
                *large += u32::from(scaled >= 1.0 / SMALL);
                row_largest = magnitude_bits(scaled).max(row_largest);
            }
            factors[channel] = factors[channel].max(from_bits(row_largest).powi(2));
        }
        if nonzero.iter().zip(&large).any(|(nonzero, large)| nonzero / MAX_WEIGHTS_PER_LARGE_ONE > *large) {
            return None;
        }
    }
    Some(factors)
}

/// An integer that orders floats by magnitude, with NaN above infinity. The compiler vectorises maxima of these.
fn magnitude_bits(value: f32) -> i32 {
    value.abs().to_bits().cast_signed()
}

fn from_bits(bits: i32) -> f32 {
    f32::from_bits(bits.cast_unsigned())
}
