//! Weighted sums of pixels and of rows, for resizing.

use crate::Isa;
use crate::vector::{Floats, Simd, dispatch, lanes};

/// One input's share in an output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap {
    /// Which input.
    pub index: u32,
    /// Its weight.
    pub weight: f32,
}

/// The taps of each output along an axis.
#[derive(Clone, Debug)]
pub struct Taps {
    taps: Vec<Tap>,
    /// Where each output's taps start, and where the last one's end.
    bounds: Vec<usize>,
}

impl Taps {
    /// Takes the taps of each output in turn.
    pub fn new(outputs: impl Iterator<Item: IntoIterator<Item = Tap>>) -> Self {
        let (mut taps, mut bounds) = (Vec::new(), vec![0]);
        for output in outputs {
            taps.extend(output);
            bounds.push(taps.len());
        }
        Self { taps, bounds }
    }

    /// The taps of an output.
    #[inline]
    pub fn of(&self, output: usize) -> &[Tap] {
        &self.taps[self.bounds[output]..self.bounds[output + 1]]
    }
}

/// Makes each pixel of `to` from those of `from` that its taps name. Without taps it becomes `fill`.
pub fn pixels(isa: Isa, taps: &Taps, channels: usize, fill: f32, from: &[f32], to: &mut [f32]) {
    if channels == 1 {
        for (output, to) in to.iter_mut().enumerate() {
            *to = match taps.of(output) {
                [] => fill,
                [a, b] => a.weight * from[a.index as usize] + b.weight * from[b.index as usize],
                taps => taps.iter().map(|tap| tap.weight * from[tap.index as usize]).sum(),
            };
        }
        return;
    }
    let pixel = move |tap: &Tap| &from[tap.index as usize * channels..][..channels];
    dispatch!(isa, move s => for (output, to) in to.chunks_exact_mut(channels).enumerate() {
        match taps.of(output) {
            [] => to.fill(fill),
            [a, b] => lanes!(s, channels, at => {
                let first = at.load(pixel(a)) * s.splat(a.weight);
                at.store(Floats::mul_add(at.load(pixel(b)), s.splat(b.weight), first), to);
            }),
            taps => lanes!(s, channels, at => {
                let mut sum = s.splat(0.0);
                for tap in taps {
                    sum = Floats::mul_add(at.load(pixel(tap)), s.splat(tap.weight), sum);
                }
                at.store(sum, to);
            }),
        }
    });
}

/// Writes the weighted sum of two rows or, with `resume`, adds it to `to`.
pub fn rows(isa: Isa, [a, b]: [&[f32]; 2], weights: [f32; 2], resume: bool, to: &mut [f32]) {
    // Rows are often long and start anywhere, and a store that straddles two cache lines costs double.
    let aligned = to.as_ptr().align_offset(64).min(to.len());
    dispatch!(isa, move s => for part in [0..aligned, aligned..to.len()] {
        let (a, b, to) = (&a[part.clone()], &b[part.clone()], &mut to[part]);
        lanes!(s, to.len(), at => {
            let sum = Floats::mul_add(at.load(b), s.splat(weights[1]), at.load(a) * s.splat(weights[0]));
            at.store(if resume { sum + at.load(to) } else { sum }, to);
        });
    });
}
