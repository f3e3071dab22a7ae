//! Keeping a [saturating](Format::saturating) instruction exact.
//!
//! It adds two neighbouring products in 16 bits. Rows are at most 255, so that is safe unless the two weights
//! have one sign and add up to more than 128. Trained weights seldom do. Where they do, the second is taken out of
//! the panel, and gets a step of its own.

use super::Format;

/// The bytes in a vector of the only such instruction.
const VECTOR: usize = 32;

/// Weights that were taken out of one vector of a panel.
#[derive(Clone, Copy, Debug)]
pub struct Remainder {
    pub(super) weights: [u8; VECTOR],
    pub(super) vector: u32,
    pub(super) segment: u32,
    pub(super) step: u32,
}

/// Makes a packed panel of this many columns safe, and returns what must be added to its products. `steps` is
/// the length of a segment.
pub fn take_remainders(format: Format, panel: &mut [u8], columns: usize, steps: usize) -> Vec<Remainder> {
    let vectors = columns.div_ceil(format.isa().lanes());
    let mut remainders = Vec::new();
    for (index, weights) in panel.as_chunks_mut::<VECTOR>().0.iter_mut().enumerate() {
        let mut pairs: [i16; VECTOR / 2] = bytemuck::cast(*weights);
        let taken =
            pairs.map(|pair| if ((pair << 8 >> 8) + (pair >> 8)).abs() > 128 { pair & !0xff } else { 0 });
        if taken.iter().fold(0, |any, pair| any | pair) != 0 {
            pairs.iter_mut().zip(taken).for_each(|(pair, taken)| *pair ^= taken);
            *weights = bytemuck::cast(pairs);
            let [vector, segment, step] =
                [index % vectors, index / vectors / steps, index / vectors % steps].map(|n| n as u32);
            remainders.push(Remainder { weights: bytemuck::cast(taken), vector, segment, step });
        }
    }
    remainders.sort_by_key(|remainder| remainder.vector);
    remainders
}
