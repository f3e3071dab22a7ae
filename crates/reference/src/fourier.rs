//! The discrete Fourier transform: by halving for powers of two, and as a convolution for other lengths.

use std::f64::consts::PI;

use inferrite_core::AxisSplit;
use inferrite_core::Result;
use inferrite_core::layer::Dft;

use crate::operand::{Input, Output, zeros};

/// The real and the imaginary part.
type Complex = [f64; 2];

type Transform = Box<dyn FnMut(&mut [Complex])>;

fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}

/// `exp(-i * pi * half_turns(k))` for each `k` below `len`.
fn phases(len: usize, half_turns: impl Fn(usize) -> f64) -> Result<Vec<Complex>> {
    let mut phases = zeros::<Complex>(len)?;
    for (k, phase) in phases.iter_mut().enumerate() {
        let (sin, cos) = (PI * half_turns(k)).sin_cos();
        *phase = [cos, -sin];
    }
    Ok(phases)
}

/// Cooley and Tukey's transform, for one power of two.
struct Halving {
    twiddles: Vec<Complex>,
}

impl Halving {
    fn new(len: usize) -> Result<Self> {
        Ok(Self { twiddles: phases(len / 2, |k| 2.0 * k as f64 / len as f64)? })
    }

    fn transform(&self, data: &mut [Complex]) {
        let bits = data.len().ilog2();
        for index in 1..data.len() {
            let reversed = index.reverse_bits() >> (usize::BITS - bits);
            if index < reversed {
                data.swap(index, reversed);
            }
        }
        for level in 0..bits {
            for block in data.chunks_exact_mut(2 << level) {
                let (evens, odds) = block.split_at_mut(1 << level);
                for (k, (even, odd)) in evens.iter_mut().zip(odds).enumerate() {
                    let turned = times(*odd, self.twiddles[k << (bits - 1 - level)]);
                    *odd = [even[0] - turned[0], even[1] - turned[1]];
                    *even = [even[0] + turned[0], even[1] + turned[1]];
                }
            }
        }
    }
}

/// Bluestein's transform. As `2jk = j² + k² - (k - j)²`, the sum for each bin is a convolution with a chirp.
struct Chirp {
    halving: Halving,
    chirp: Vec<Complex>,
    /// The spectrum of the chirp's conjugate, wrapped around a power of two.
    filter: Vec<Complex>,
    work: Vec<Complex>,
}

impl Chirp {
    fn new(len: usize) -> Result<Self> {
        let padded = (2 * len - 1).next_power_of_two();
        let (mut filter, work) = (zeros::<Complex>(padded)?, zeros(padded)?);
        let chirp = phases(len, |k| ((k as u128).pow(2) % (2 * len as u128)) as f64 / len as f64)?;
        for (k, &phase) in chirp.iter().enumerate() {
            filter[k] = conjugate(phase).map(|part| part / padded as f64);
            filter[(padded - k) % padded] = filter[k];
        }
        let halving = Halving::new(padded)?;
        halving.transform(&mut filter);
        Ok(Self { halving, chirp, filter, work })
    }

    fn transform(&mut self, data: &mut [Complex]) {
        self.work.fill([0.0; 2]);
        (0..data.len()).for_each(|k| self.work[k] = times(data[k], self.chirp[k]));
        self.halving.transform(&mut self.work);
        self.work.iter_mut().zip(&self.filter).for_each(|(bin, &gain)| *bin = conjugate(times(*bin, gain)));
        self.halving.transform(&mut self.work);
        (0..data.len()).for_each(|k| data[k] = times(conjugate(self.work[k]), self.chirp[k]));
    }
}

pub fn dft(dft: &Dft, x: Input, y: &mut Output) -> Result<()> {
    let (len, last) = (dft.len, x.info.rank() - 1);
    let mut transform: Transform = if len.is_power_of_two() {
        let halving = Halving::new(len)?;
        Box::new(move |data| halving.transform(data))
    } else {
        let mut chirp = Chirp::new(len)?;
        Box::new(move |data| chirp.transform(data))
    };
    let (given, given_parts) = (x.shape()[dft.axis], x.shape()[last]);
    let (AxisSplit { outer, len: wanted, .. }, wanted_parts) = (y.shape().around(dft.axis), y.shape()[last]);
    let inner: usize = x.shape()[dft.axis + 1..last].iter().product();

    let (reals, mut data) = (x.numbers::<f64>()?, zeros::<Complex>(len)?);
    let mut results = zeros::<f64>(y.info.elements())?;
    for signal in 0..outer * inner {
        let at = |extent: usize, k: usize| (signal / inner * extent + k) * inner + signal % inner;
        data.fill([0.0; 2]);
        for (k, number) in data.iter_mut().enumerate().take(given) {
            (0..given_parts).for_each(|part| number[part] = reals[at(given, k) * given_parts + part]);
        }
        if dft.inverse && dft.onesided {
            (len / 2 + 1..len).for_each(|k| data[k] = conjugate(data[len - k]));
        }
        transform(&mut data);
        if given_parts == 1 {
            // These bins of a real signal are real. A trace of either sign would turn a phase from π to -π.
            (0..len).filter(|k| (2 * k).is_multiple_of(len)).for_each(|k| data[k][1] = 0.0);
        }
        if dft.inverse {
            // The inverse transform is the forward one, read backwards.
            data[1..].reverse();
            data.as_flattened_mut().iter_mut().for_each(|part| *part /= len as f64);
        }
        for (k, number) in data.iter().enumerate().take(wanted) {
            (0..wanted_parts).for_each(|part| results[at(wanted, k) * wanted_parts + part] = number[part]);
        }
    }
    y.write(0, &results);
    Ok(())
}
