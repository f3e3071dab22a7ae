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

/// An output channel *ignores* an input channel if its weights for it are this many times below another's.
const IGNORED: f32 = 65536.0;

/// An output channel whose weights are all below this is dead, and has nothing to lose.
const MIN_LIVE_WEIGHT: f32 = 1e-10;

/// What the [screen](super::screen) needs to know of a filter.
pub(super) struct Survey {
    /// How much each input channel's square counts in a pixel's energy: the square of its largest weight, where
    /// each output channel's weights are scaled so that their largest is 1. A channel in large units and with
    /// weights to match then does not hide the outliers of the others.
    pub channel_factors: Vec<f32>,
    /// Whether an output channel ignores an input channel that others use. If that one is large everywhere,
    /// all pixels look alike, while an outlier in another channel still stands out for this output.
    pub has_blind_outputs: bool,
}

/// There is none for a filter that the transforms cannot be trusted with, whatever the input.
pub(super) fn survey(plain: &Panels, channels: usize) -> Option<Survey> {
    let layout = &plain.layout;
    let mut factors = vec![MIN_FACTOR; channels];
    // For each input channel, its largest scaled weight in the live output channel that makes the least of it.
    let mut least_uses = vec![1f32; channels];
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
        let mut uses = vec![0; width];
        for channel in 0..channels {
            uses.fill(0);
            for row in rows().skip(channel).step_by(channels) {
                let counts = nonzero.iter_mut().zip(&mut large);
                for (((&weight, scale), (nonzero, large)), used) in
                    row.iter().zip(&scales).zip(counts).zip(&mut uses)
                {
                    let scaled = (weight * scale).abs();
                    *nonzero += u32::from(weight.is_normal());
                    *large += u32::from(scaled >= 1.0 / SMALL);
                    *used = magnitude_bits(scaled).max(*used);
                }
            }
            let greatest = uses.iter().copied().fold(0, i32::max);
            factors[channel] = factors[channel].max(from_bits(greatest).powi(2));
            let if_live = |(&used, &largest): (&i32, &i32)| {
                if largest >= magnitude_bits(MIN_LIVE_WEIGHT) { used } else { magnitude_bits(1.0) }
            };
            let least = uses.iter().zip(&largest).map(if_live).fold(magnitude_bits(1.0), i32::min);
            least_uses[channel] = least_uses[channel].min(from_bits(least));
        }
        if nonzero.iter().zip(&large).any(|(nonzero, large)| nonzero / MAX_WEIGHTS_PER_LARGE_ONE > *large) {
            return None;
        }
    }
    // A channel that no output uses adds nothing to the energy, and so hides nothing.
    let is_ignored = |(least, &factor): (&f32, &f32)| factor > MIN_FACTOR && least * IGNORED < factor.sqrt();
    let has_blind_outputs = least_uses.iter().zip(&factors).any(is_ignored);
    Some(Survey { channel_factors: factors, has_blind_outputs })
}

/// An integer that orders floats by magnitude, with NaN above infinity. The compiler vectorises maxima of these.
fn magnitude_bits(value: f32) -> i32 {
    value.abs().to_bits().cast_signed()
}

fn from_bits(bits: i32) -> f32 {
    f32::from_bits(bits.cast_unsigned())
}
