//! Made-up inputs, for when only the time or the structure of a model matters.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use inferrite::{DataType, Dim, Port, Tensor, TensorInfo};

use crate::photo::{USUAL_CHANNELS, USUAL_SIDE};

const USUAL_BATCH_SIZE: usize = 1;
const USUAL_SEQUENCE_LENGTH: usize = 128;

/// Chooses the sizes of dynamic dimensions. Those that have the same name get the same size in every input.
#[derive(Default)]
pub struct ShapeChooser {
    sizes_by_name: HashMap<String, usize>,
}

#[derive(Debug, PartialEq)]
pub struct ChosenShape {
    pub dims: Vec<usize>,
    /// Whether a size other than the batch size is a guess, which the user should be told of.
    pub is_guessed: bool,
}

impl ShapeChooser {
    /// Notes the sizes that an input's named dimensions have. The first size for each name stands.
    pub fn learn(&mut self, port: &Port, sizes: &[usize]) {
        for (dim, &size) in port.dims.iter().flatten().zip(sizes) {
            if let Dim::Symbolic { name, .. } = dim
                && !name.is_empty()
            {
                self.sizes_by_name.entry(name.clone()).or_insert(size);
            }
        }
    }

    /// Takes each dynamic size from another input, or else from the file's suggestion, or else from what is usual.
    pub fn choose(&mut self, port: &Port) -> Result<ChosenShape> {
        let declared = port.dims.as_ref().context("the model declares no shape: give one with --shape")?;
        let mut shape = ChosenShape { dims: Vec::new(), is_guessed: false };
        for (axis, dim) in declared.iter().enumerate() {
            let size = match dim {
                Dim::Fixed(size) => *size,
                Dim::Symbolic { name, default } => match self.sizes_by_name.get(name).copied().or(*default) {
                    Some(size) => size,
                    None => {
                        let guess = usual_size(&name.to_lowercase(), axis, declared);
                        shape.is_guessed |= guess != USUAL_BATCH_SIZE;
                        guess
                    }
                },
            };
            shape.dims.push(size);
        }
        self.learn(port, &shape.dims);
        Ok(shape)
    }
}

/// Guesses what a dynamic dimension is for, from its name or else from its place in the shape.
fn usual_size(name: &str, axis: usize, dims: &[Dim]) -> usize {
    // A recurrent state is `[layers, batch, units]`.
    let is_recurrent_state = matches!(dims, [Dim::Fixed(2..), _, _]);
    let is_image = dims.len() >= 4;
    match axis {
        _ if name.contains("batch") => USUAL_BATCH_SIZE,
        _ if name.contains("channel") => USUAL_CHANNELS,
        _ if name.contains("seq") => USUAL_SEQUENCE_LENGTH,
        0 => USUAL_BATCH_SIZE,
        1 if is_recurrent_state => USUAL_BATCH_SIZE,
        _ if is_image => USUAL_SIDE,
        _ => USUAL_SEQUENCE_LENGTH,
    }
}

/// A tensor of pseudo-random values, which are the same every time for an input of this name.
pub fn tensor(port: &Port, dims: &[usize], max_bytes: usize) -> Result<Tensor> {
    let element = port.element.clone().context("the model declares no type: give a file with --input")?;
    let info = TensorInfo::new(element, dims)?;
    ensure!(port.accepts(&info), "expected {port}, but --shape says {dims:?}");
    ensure!(info.byte_len() <= max_bytes, "{info} is above the memory limit");
    let (least, greatest) = plausible_values(&port.name, &info).into_inner();
    let mut random = Random::seeded_by(&port.name);
    Ok(Tensor::from_fn(info, |_| least + (greatest - least) * random.next_fraction())?)
}

/// The stored values that are unlikely to make a model fail or skip work.
fn plausible_values(name: &str, info: &TensorInfo) -> RangeInclusive<f64> {
    let dtype = info.dtype();
    let is_mask = dtype == DataType::Bool || (name.to_lowercase().contains("mask") && !info.is_quantized());
    if is_mask {
        return 1.0..=1.0;
    }
    if dtype.is_float() {
        return 0.0..=1.0;
    }
    match dtype.quantized_range() {
        Some((min, max)) if info.is_quantized() || dtype.size() == 1 => min as f64..=max as f64,
        // Wider integers are usually indices, and zero is always in range.
        _ => 0.0..=0.0,
    }
}

/// Knuth's linear congruential generator, from MMIX.
struct Random {
    state: u64,
}

impl Random {
    fn seeded_by(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self { state: hasher.finish() }
    }

    /// A number from 0 up to 1. It is made of the state's high bits, which are the good ones.
    fn next_fraction(&mut self) -> f64 {
        const BITS: u32 = 24;

        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> (u64::BITS - BITS)) as f64 / f64::from(1 << BITS)
    }
}

#[cfg(test)]
mod tests {
    use inferrite::ValueId;

    use super::*;

    #[test]
    fn dynamic_sizes_follow_other_inputs_then_the_file_then_what_is_usual() -> Result<()> {
        let port = |dims: &[Dim]| Port::new("x", ValueId(0), None, Some(dims.into()));
        let unnamed = Dim::symbol("");
        let suggested = Dim::Symbolic { name: String::new(), default: Some(5) };
        let mut chooser = ShapeChooser::default();
        chooser.learn(&port(&[Dim::symbol("n"), unnamed.clone()]), &[7, 9]);

        let known = |dims: &[usize]| ChosenShape { dims: dims.into(), is_guessed: false };
        let guessed = |dims: &[usize]| ChosenShape { dims: dims.into(), is_guessed: true };
        let cases: [(&[Dim], _); 4] = [
            (&[Dim::symbol("n"), suggested], known(&[7, 5])),
            (&[unnamed.clone(), 3.into(), unnamed.clone(), unnamed.clone()], guessed(&[1, 3, 224, 224])),
            (&[Dim::symbol("sequence"), Dim::symbol("batch_size")], guessed(&[128, 1])),
            (&[2.into(), unnamed, 64.into()], known(&[2, 1, 64])),
        ];
        for (dims, expected) in cases {
            assert_eq!(chooser.choose(&port(dims))?, expected);
        }
        Ok(())
    }
}
