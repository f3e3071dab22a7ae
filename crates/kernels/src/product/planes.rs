//! Convolutions of planes, which each hold one channel.
//!
//! The lanes are neighbouring positions, so the vectors are full however few channels a group has.

use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The vectors of positions that share each weight.
const VECTORS: usize = 4;

/// One term of a sum: a tap and an input channel.
#[derive(Clone, Copy, Debug)]
pub struct PlaneTerm {
    /// Where its input lies for the first position.
    pub input: usize,
    /// Its place among an output channel's weights.
    pub weight: usize,
}

/// The sums of some output channels that read the same inputs.
#[derive(Clone, Copy, Debug)]
pub struct PlaneSums<'a> {
    /// The input planes. Each position's inputs lie one element after those of the position before.
    pub input: &'a [f32],
    /// The terms, in the order in which they are added to the bias.
    pub terms: &'a [PlaneTerm],
    /// The weights, channel after channel.
    pub weights: &'a [f32],
    /// How many weights each output channel has.
    pub channel_weights: usize,
    /// The bias of each output channel, if there is one.
    pub bias: Option<&'a [f32]>,
}

impl PlaneSums<'_> {
    /// The most output channels that share each load of the input.
    pub const TILE_CHANNELS: usize = 3;

    /// Writes each channel's sums to a row of `output`, which must be whole vectors.
    pub fn write(&self, isa: Isa, mut output: MatMut<'_, f32>) {
        let channels = output.rows();
        dispatch!(isa, move s => {
            let mut channel = 0;
            while channel < channels {
                channel += match channels - channel {
                    1 => self.rows::<_, 1>(s, channel, &mut output),
                    2 | 4 => self.rows::<_, 2>(s, channel, &mut output),
                    _ => self.rows::<_, { PlaneSums::TILE_CHANNELS }>(s, channel, &mut output),
                };
            }
        });
    }

    /// Writes the rows from `channel` on, and gives their number.
    #[inline(always)]
    fn rows<S: SimdToken, const CHANNELS: usize>(
        &self,
        s: S,
        channel: usize,
        output: &mut MatMut<'_, f32>,
    ) -> usize {
        let (len, wide) = (output.columns(), VECTORS * S::LANES);
        if len >= wide {
            // The last tile overlaps the one before.
            for tile in 0..len.div_ceil(wide) {
                self.tile::<S, CHANNELS, VECTORS>(s, channel, (tile * wide).min(len - wide), output);
            }
        } else {
            for vector in 0..len / S::LANES {
                self.tile::<S, CHANNELS, 1>(s, channel, vector * S::LANES, output);
            }
        }
        CHANNELS
    }

    #[inline(always)]
    fn tile<S: SimdToken, const CHANNELS: usize, const WIDTH: usize>(
        &self,
        s: S,
        channel: usize,
        position: usize,
        output: &mut MatMut<'_, f32>,
    ) {
        let mut sums = [[s.splat(0.0); WIDTH]; CHANNELS];
        let mut weights = [self.weights; CHANNELS];
        for c in 0..CHANNELS {
            weights[c] = &self.weights[(channel + c) * self.channel_weights..][..self.channel_weights];
            if let Some(bias) = self.bias {
                sums[c] = [s.splat(bias[channel + c]); WIDTH];
            }
        }
        let input = &self.input[position..];
        for term in self.terms {
            let inputs = &input[term.input..][..WIDTH * S::LANES];
            let mut factors = [s.splat(0.0); CHANNELS];
            for c in 0..CHANNELS {
                factors[c] = s.splat(weights[c][term.weight]);
            }
            for v in 0..WIDTH {
                let vector = s.load(&inputs[v * S::LANES..]);
                for c in 0..CHANNELS {
                    sums[c][v] = vector.mul_add(factors[c], sums[c][v]);
                }
            }
        }
        for (c, sums) in sums.into_iter().enumerate() {
            let results = &mut output.row(channel + c)[position..][..WIDTH * S::LANES];
            for (v, sum) in sums.into_iter().enumerate() {
                sum.store(&mut results[v * S::LANES..]);
            }
        }
    }
}

/// Fills each row of `to` with the elements that lie `step` apart in a line of `from`. Lines start `pitch` apart.
pub fn copy_spaced(isa: Isa, from: &[f32], pitch: usize, step: usize, mut to: MatMut<'_, f32>) {
    if step == 1
        && pitch == to.columns()
        && let Some(to) = to.reborrow().into_dense()
    {
        return to.copy_from_slice(&from[..to.len()]);
    }
    dispatch!(isa, move s => for row in 0..to.rows() {
        let (from, to) = (&from[row * pitch..], to.row(row));
        match step {
            1 => copy_line(s, &from[..to.len()], to),
            2 => copy_every::<2>(from, to),
            3 => copy_every::<3>(from, to),
            4 => copy_every::<4>(from, to),
            _ => to.iter_mut().enumerate().for_each(|(index, to)| *to = from[index * step]),
        }
    });
}

#[inline(always)]
fn copy_line<S: SimdToken>(s: S, from: &[f32], to: &mut [f32]) {
    let Some(last) = to.len().checked_sub(S::LANES) else { return s.load_partial(from).store_partial(to) };
    for (to, from) in to.chunks_exact_mut(S::LANES).zip(from.chunks_exact(S::LANES)) {
        s.load(from).store(to);
    }
    s.load(&from[last..]).store(&mut to[last..]);
}

/// With a constant step, the compiler vectorises this with shuffles.
#[inline(always)]
fn copy_every<const STEP: usize>(from: &[f32], to: &mut [f32]) {
    // A whole step from the last element on might pass the end, so that goes alone.
    let Some((last, others)) = to.split_last_mut() else { return };
    *last = from[others.len() * STEP];
    for (to, step) in others.iter_mut().zip(from.as_chunks::<STEP>().0) {
        *to = step[0];
    }
}
