//! Fills tensors with random numbers.

use inferrite_core::{DataType, ElementType, Result, Tensor, TensorInfo};

use super::Case;

/// The numbers that a generator wants in a tensor of floats or plain integers.
///
/// Booleans and quantized tensors ignore it. A quantized one covers its type's whole range, only the two ends of
/// that, or mostly its middle, as trained weights do.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Anything between two numbers.
    Between(f64, f64),
    /// Multiples of a quarter up to this magnitude. They often tie, and their sums and remainders are exact.
    Coarse(f64),
    /// Numbers up to this magnitude. In a quarter of the tensors, some floats are replaced by zeros or by the
    /// listed special values, and integers take their type's whole range.
    Hostile(f64, &'static [f64]),
    /// As `Hostile`, but the ordinary floats are those of `Coarse`.
    HostileCoarse(f64, &'static [f64]),
}

impl Values {
    /// Anything between -1 and 1.
    pub const UNIT: Self = Self::within(1.0);
    /// The usual special values for [`Self::Hostile`].
    pub const NOT_FINITE: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

    /// Anything between `-magnitude` and `magnitude`.
    pub const fn within(magnitude: f64) -> Self {
        Self::Between(-magnitude, magnitude)
    }
}

impl Case {
    /// A tensor of random numbers, which is not yet a part of the graph.
    pub fn tensor(&mut self, element: &ElementType, dims: &[usize], values: Values) -> Result<Tensor> {
        let info = TensorInfo::new(element.clone(), dims)?;
        let about_two_elements = 2.0 / info.elements().max(1) as f64;
        let mut sampler = Sampler {
            noise: self.noise(),
            is_extreme: self.one_in(4),
            is_peaked: self.one_in(3),
            special_share: self.pick(&[0.02, 0.3, about_two_elements]),
        };
        Tensor::from_fn(info, |_| sampler.next(element, values))
    }
}

/// The distribution of one tensor's elements.
struct Sampler<N> {
    /// Gives numbers in `[0, 1)`.
    noise: N,
    /// Whether the tensor has special floats, or integers from the ends of their range.
    is_extreme: bool,
    /// Whether nearly all of a quantized tensor's values lie near the middle of their range.
    is_peaked: bool,
    /// The share of special values among the floats of an extreme tensor.
    special_share: f64,
}

impl<N: FnMut() -> f64> Sampler<N> {
    /// The next element, as it is stored.
    fn next(&mut self, element: &ElementType, values: Values) -> f64 {
        let unit = (self.noise)();
        let between = |low: f64, high: f64| low + unit * (high - low);
        let (least, greatest) = integer_range(element.dtype);
        if element.dtype == DataType::Bool {
            return unit.round();
        }
        if element.quantization.is_some() {
            return if self.is_extreme {
                least + unit.round() * (greatest - least)
            } else if self.is_peaked && (self.noise)() > 0.01 {
                ((least + greatest) / 2.0 + between(least - greatest, greatest - least) / 5.0).round()
            } else {
                between(least, greatest).round()
            };
        }
        let coarse = |magnitude: f64| (between(-magnitude, magnitude) * 4.0).round() / 4.0;
        match values {
            Values::Between(low, high) => between(low, high),
            Values::Coarse(magnitude) => coarse(magnitude),
            Values::Hostile(magnitude, _) | Values::HostileCoarse(magnitude, _)
                if element.dtype.is_integer() =>
            {
                let is_corner_case = (self.noise)() < 0.3;
                if !self.is_extreme {
                    between(-magnitude, magnitude)
                } else if is_corner_case {
                    [least, greatest, 0.0, -1.0][(unit * 4.0) as usize]
                } else {
                    between(least, greatest)
                }
            }
            Values::Hostile(_, specials) | Values::HostileCoarse(_, specials)
                if self.is_extreme && (self.noise)() < self.special_share =>
            {
                // The index after the last stands for zero.
                specials.get((unit * (specials.len() + 1) as f64) as usize).copied().unwrap_or(0.0)
            }
            Values::Hostile(magnitude, _) => between(-magnitude, magnitude),
            Values::HostileCoarse(magnitude, _) => coarse(magnitude),
        }
    }
}

/// The least and the greatest value of an integer type.
fn integer_range(dtype: DataType) -> (f64, f64) {
    let count = 256f64.powi(dtype.size() as i32);
    match dtype {
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => (0.0, count - 1.0),
        _ => (-count / 2.0, count / 2.0 - 1.0),
    }
}
