//! The discrete Fourier transform, `X[k] = sum(x[j] * exp(-2πi * j * k / len))`, in `O(len log len)`.
//!
//! The plain sum would be too slow for checking audio models against. A power of two takes the radix-2 FFT,
//! and any other length Bluestein's algorithm, which is built on that.

use std::f64::consts::PI;

use inferrite_core::Result;
use inferrite_core::layer::Dft;

use crate::memory::try_zeros;
use crate::tensor::{InputTensor, OutputTensor};

/// `[real, imaginary]`, as the last axis of the layer's tensors has them.
type Complex = [f64; 2];

const ZERO: Complex = [0.0, 0.0];

pub fn dft(dft: &Dft, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let len = dft.len;
    let mut fft = Fft::new(len)?;
    let input = Signals::new(x.shape(), dft.axis);
    let output = Signals::new(y.shape(), dft.axis);
    let reals = x.read_all::<f64>()?;
    let mut data = try_zeros::<Complex>(len)?;
    let mut results = try_zeros::<f64>(y.info.elements())?;
    for signal in 0..output.count {
        // The input is cut, or extended with zeros, to the transform's length.
        data.fill(ZERO);
        for (k, number) in data.iter_mut().enumerate().take(input.len) {
            (0..input.parts).for_each(|part| number[part] = reals[input.offset(signal, k) + part]);
        }
        if dft.inverse && dft.onesided {
            // The upper half of a real signal's spectrum mirrors the lower.
            (len / 2 + 1..len).for_each(|k| data[k] = conjugate(data[len - k]));
        }
        fft.transform(&mut data);
        if input.parts == 1 {
            // Bins 0 and `len / 2` of a real signal are real. Rounding noise there could turn a phase
            // from π to -π.
            (0..len).filter(|k| (2 * k).is_multiple_of(len)).for_each(|k| data[k] = [data[k][0], 0.0]);
        }
        if dft.inverse {
            // The inverse transform is the forward one, read backwards and divided by the length.
            data[1..].reverse();
            data.as_flattened_mut().iter_mut().for_each(|part| *part /= len as f64);
        }
        for (k, number) in data.iter().enumerate().take(output.len) {
            (0..output.parts).for_each(|part| results[output.offset(signal, k) + part] = number[part]);
        }
    }
    y.write(0, &results);
    Ok(())
}

/// A tensor seen as `[outer, len, inner, parts]`: one signal of `len` numbers for each outer and inner index.
struct Signals {
    /// `outer * inner`
    count: usize,
    len: usize,
    inner: usize,
    /// 1 for real numbers, and 2 for complex ones.
    parts: usize,
}

impl Signals {
    fn new(shape: &[usize], axis: usize) -> Self {
        let last = shape.len() - 1;
        let outer: usize = shape[..axis].iter().product();
        let inner: usize = shape[axis + 1..last].iter().product();
        Self { count: outer * inner, len: shape[axis], inner, parts: shape[last] }
    }

    /// The offset of the real part of a signal's number `k`.
    fn offset(&self, signal: usize, k: usize) -> usize {
        let outer_index = signal / self.inner;
        let inner_index = signal % self.inner;
        ((outer_index * self.len + k) * self.inner + inner_index) * self.parts
    }
}

/// The forward transform for one length, with its tables.
enum Fft {
    Radix2(Radix2),
    Bluestein(Bluestein),
}

impl Fft {
    fn new(len: usize) -> Result<Self> {
        Ok(if len.is_power_of_two() {
            Self::Radix2(Radix2::new(len)?)
        } else {
            Self::Bluestein(Bluestein::new(len)?)
        })
    }

    fn transform(&mut self, data: &mut [Complex]) {
        match self {
            Self::Radix2(fft) => fft.transform(data),
            Self::Bluestein(fft) => fft.transform(data),
        }
    }
}

/// Cooley and Tukey's FFT for a power of two: in place, by decimation in time.
struct Radix2 {
    /// `exp(-2πi * k / len)` for each `k` below `len / 2`.
    twiddles: Vec<Complex>,
}

impl Radix2 {
    fn new(len: usize) -> Result<Self> {
        Ok(Self { twiddles: unit_roots(len / 2, |k| 2.0 * k as f64 / len as f64)? })
    }

    fn transform(&self, data: &mut [Complex]) {
        let bits = data.len().ilog2();
        // In bit-reversed order, the even and the odd inputs of each smaller transform lie side by side.
        for index in 1..data.len() {
            let reversed = index.reverse_bits() >> (usize::BITS - bits);
            if index < reversed {
                data.swap(index, reversed);
            }
        }
        // Each level joins pairs of transforms of length `half` into transforms of twice that length.
        for level in 0..bits {
            let half = 1 << level;
            let twiddle_step = self.twiddles.len() / half;
            for block in data.chunks_exact_mut(2 * half) {
                let (evens, odds) = block.split_at_mut(half);
                for (k, (even, odd)) in evens.iter_mut().zip(odds).enumerate() {
                    let rotated = multiply(*odd, self.twiddles[k * twiddle_step]);
                    *odd = subtract(*even, rotated);
                    *even = add(*even, rotated);
                }
            }
        }
    }
}

/// Bluestein's algorithm, for any length.
///
/// As `2jk = j² + k² - (k - j)²`, the transform is `chirp * convolve(x * chirp, conjugate(chirp))`. That
/// convolution may be padded to a power of two, where it is a product of spectra.
struct Bluestein {
    padded_fft: Radix2,
    /// `exp(-πi * k² / len)` for each `k` below `len`.
    chirp: Vec<Complex>,
    /// The spectrum of the chirp's conjugate, divided by the padded length as the inverse FFT needs.
    filter: Vec<Complex>,
    /// Scratch of the padded length.
    padded: Vec<Complex>,
}

impl Bluestein {
    fn new(len: usize) -> Result<Self> {
        let padded_len = (2 * len - 1).next_power_of_two();
        let mut filter = try_zeros::<Complex>(padded_len)?;
        let padded = try_zeros(padded_len)?;
        // Whole turns are taken off `k²` in integers, since `f64` would lose the fraction of a large angle.
        let chirp = unit_roots(len, |k| ((k as u128).pow(2) % (2 * len as u128)) as f64 / len as f64)?;
        for (k, &root) in chirp.iter().enumerate() {
            filter[k] = conjugate(root).map(|part| part / padded_len as f64);
            // The convolution is circular, so the filter's value at `-k` lies at its end.
            filter[(padded_len - k) % padded_len] = filter[k];
        }
        let padded_fft = Radix2::new(padded_len)?;
        padded_fft.transform(&mut filter);
        Ok(Self { padded_fft, chirp, filter, padded })
    }

    fn transform(&mut self, data: &mut [Complex]) {
        self.padded.fill(ZERO);
        (0..data.len()).for_each(|k| self.padded[k] = multiply(data[k], self.chirp[k]));
        self.padded_fft.transform(&mut self.padded);
        // The inverse FFT is the forward one between two conjugations.
        for (bin, &gain) in self.padded.iter_mut().zip(&self.filter) {
            *bin = conjugate(multiply(*bin, gain));
        }
        self.padded_fft.transform(&mut self.padded);
        (0..data.len()).for_each(|k| data[k] = multiply(conjugate(self.padded[k]), self.chirp[k]));
    }
}

/// `exp(-πi * half_turns(k))` for each `k` below `count`.
fn unit_roots(count: usize, half_turns: impl Fn(usize) -> f64) -> Result<Vec<Complex>> {
    let mut roots = try_zeros::<Complex>(count)?;
    for (k, root) in roots.iter_mut().enumerate() {
        let (sin, cos) = (PI * half_turns(k)).sin_cos();
        *root = [cos, -sin];
    }
    Ok(roots)
}

fn add([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a + c, b + d]
}

fn subtract([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a - c, b - d]
}

fn multiply([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}
