//! Made-up values, for when only the time or the structure of a model matters.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use inferrite::{DataType, Port, Tensor, TensorInfo};

/// The rate that models of speech are trained at.
const USUAL_SAMPLE_RATE: usize = 16_000;

/// The sizes of a model's other inputs, which some integers must agree with.
#[derive(Default)]
pub struct Lengths {
    /// The tokens in the KV cache, if the model is a decoder.
    pub past_tokens: Option<usize>,
    /// The length of the model's first input, if that is dynamic.
    pub sequence: Option<usize>,
}

/// A tensor of pseudo-random values, which are the same every time for an input of this name.
pub fn tensor(port: &Port, dims: &[usize], lengths: &Lengths, max_bytes: usize) -> Result<Tensor> {
    let element = port.element.clone().context("the model declares no type: give a file with --input")?;
    let info = TensorInfo::new(element, dims)?;
    ensure!(port.accepts(&info), "expected {port}, but --shape says {dims:?}");
    ensure!(info.byte_len() <= max_bytes, "{info} is above the memory limit");
    let name = port.name.to_lowercase();
    if let Some(past) = lengths.past_tokens
        && name.contains("position")
        && !info.is_real()
    {
        let new_tokens = dims.last().copied().unwrap_or(1);
        return Ok(Tensor::from_fn(info, |index| (past + index % new_tokens) as f64)?);
    }
    let (least, greatest) = plausible_values(&name, &info, lengths).into_inner();
    let mut random = Random::seeded_by(&port.name);
    Ok(Tensor::from_fn(info, |_| least + (greatest - least) * random.next_fraction())?)
}

/// The stored values that are unlikely to make a model fail or skip work.
fn plausible_values(name: &str, info: &TensorInfo, lengths: &Lengths) -> RangeInclusive<f64> {
    let dtype = info.dtype();
    let is_mask = dtype == DataType::Bool || (name.contains("mask") && !info.is_quantized());
    if is_mask {
        return 1.0..=1.0;
    }
    if dtype.is_float() {
        return 0.0..=1.0;
    }
    match dtype.quantized_range() {
        Some((min, max)) if info.is_quantized() || dtype.size() == 1 => min as f64..=max as f64,
        _ => {
            let value = plausible_integer(name, lengths) as f64;
            value..=value
        }
    }
}

/// The value for an input of wide integers.
fn plausible_integer(name: &str, lengths: &Lengths) -> usize {
    let has_word = |words: &[&str]| name.split(['_', '.', '/', ':']).any(|word| words.contains(&word));
    if has_word(&["sr", "rate"]) {
        return USUAL_SAMPLE_RATE;
    }
    if !has_word(&["len", "lens", "length", "lengths"]) {
        // Most are indices, and zero is always in range.
        return 0;
    }
    let (past, new) = (lengths.past_tokens.unwrap_or(0), lengths.sequence.unwrap_or(0));
    if has_word(&["past"]) { past } else { past + new }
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
    fn integers_agree_with_the_other_inputs() -> Result<()> {
        let decoder = Lengths { past_tokens: Some(5), sequence: Some(2) };
        let encoder = Lengths { past_tokens: None, sequence: Some(9) };
        let cases = [
            ("position_ids", &decoder, [5, 6, 5, 6]),
            ("position_ids", &encoder, [0; 4]),
            ("input_ids", &decoder, [0; 4]),
            ("attention_mask", &decoder, [1; 4]),
            ("past_seq_len", &decoder, [5; 4]),
            ("total_seq_len", &decoder, [7; 4]),
            ("input_lengths", &encoder, [9; 4]),
            ("sr", &encoder, [16_000; 4]),
        ];
        for (name, lengths, expected) in cases {
            let port = Port::new(name, ValueId(0), Some(DataType::I64.into()), None);
            assert_eq!(tensor(&port, &[2, 2], lengths, 1000)?.values::<i64>()?, expected, "{name}");
        }
        Ok(())
    }
}
