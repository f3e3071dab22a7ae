//! Tensors as text: numbers in row-major order, from a file or from the command line.
//!
//! Arm NN's `ExecuteNetwork` split them at spaces, tabs, commas and colons, and wrote `NAME: ` in front of an output's.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use inferrite::{DataType, Tensor, TensorInfo};
use inferrite_profiling::printable;

use super::Target;
use crate::inputs::convert;

/// Whether a file's first bytes could be those of text.
pub fn is_text(start: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(start).is_some()
        || start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// Whether an argument is a list of values, such as `16000`, `true` or `1.5,-2`.
pub fn is_literal(argument: &str) -> bool {
    words(argument).next().is_some() && words(argument).all(|word| real(word).is_some())
}

/// A file as UTF-8, or as what its byte order mark says, and without the name in front of its values.
pub fn decode(contents: &[u8]) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(contents);
    // A name can be a number too. If more colons follow, they are all separators.
    match text.lines().next().and_then(|line| line.split_once(": ")) {
        Some((name, values)) if !name.starts_with('#') && !values.contains(':') => {
            text[name.len() + 1..].to_owned().into()
        }
        _ => text,
    }
}

/// Reads values as the type and shape of an input.
///
/// For a quantized input, integers are the stored values. If any number has a point or an exponent, all are real numbers.
pub fn parse(text: &str, target: &Target<'_>) -> Result<Tensor> {
    let lines = || text.lines().enumerate().filter(|(_, line)| !line.starts_with('#'));
    let all_words = || lines().flat_map(|(_, line)| words(line));
    for (index, line) in lines() {
        if let Some(word) = words(line).find(|word| real(word).is_none()) {
            bail!("line {}: {:?} is not a number", index + 1, format!("{word:.30}"));
        }
    }
    let line_lengths: Vec<_> =
        lines().map(|(_, line)| words(line).count()).filter(|&length| length > 0).collect();
    let count: usize = line_lengths.iter().sum();
    ensure!(count > 0, "it has no values");
    let is_table = line_lengths.iter().all(|&length| length > 1 && length == line_lengths[0]);
    let pattern = target.pattern(if is_table { line_lengths.len() } else { 1 })?;
    let dims = pattern.dims_for(count as u64).with_context(|| {
        format!(
            "it has {count} value{}, and {target} takes {}",
            if count == 1 { "" } else { "s" },
            pattern.describe_size(1)
        )
    })?;
    // One number, for an input that declares no shape, is a scalar.
    let dims =
        if count == 1 && target.port.dims.is_none() && target.shape.is_none() { Vec::new() } else { dims };

    let are_integers = all_words().all(|word| integer(word).is_some());
    let undeclared = if are_integers { DataType::I64 } else { DataType::F32 };
    let element = target.port.element.clone().unwrap_or(undeclared.into());
    let info = target.check_size(TensorInfo::new(element, &dims)?)?;
    if info.dtype().is_float() || (info.is_quantized() && !are_integers) {
        let reals: Vec<_> = all_words().filter_map(real).collect();
        return convert::from_reals(&reals, info);
    }
    let whole = |word| {
        integer(word)
            .or_else(|| whole_real(word))
            .with_context(|| format!("{target} takes whole numbers, not {word:.30}"))
    };
    convert::from_integers(&all_words().map(whole).collect::<Result<Vec<_>>>()?, info)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || ",:[]".contains(letter))
        .filter(|word| !word.is_empty())
}

fn integer(word: &str) -> Option<i128> {
    let truth = || ["false", "true"].iter().position(|name| word.eq_ignore_ascii_case(name));
    word.parse().ok().or_else(|| Some(truth()? as i128))
}

fn real(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| Some(integer(word)? as f64))
}

/// An integer that is written as a float, which is how `numpy.savetxt` writes all.
fn whole_real(word: &str) -> Option<i128> {
    const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

    real(word).filter(|value| value.fract() == 0.0 && value.abs() < MAX_EXACT).map(|value| value as i128)
}

/// A line of the name and the stored values.
pub fn to_line(name: &str, tensor: &Tensor) -> Result<String> {
    Ok(format!("{}: {}\n", printable(name).replace(": ", ":"), to_words(tensor)?.join(" ")))
}

/// The stored values with commas between them, and a line for each run along the last axis.
pub fn to_csv(tensor: &Tensor) -> Result<String> {
    let columns = tensor.info().shape().last().map_or(1, |&size| size.max(1));
    Ok(to_words(tensor)?.chunks(columns).map(|row| row.join(",") + "\n").collect())
}

/// Each value in the fewest digits that read back as the same. Floats always have a point or an exponent.
fn to_words(tensor: &Tensor) -> Result<Vec<String>> {
    let view = tensor.view();
    Ok(match tensor.info().dtype() {
        DataType::F64 => view.to_f64s().iter().map(|value| format!("{value:?}")).collect(),
        float if float.is_float() => {
            view.to_f64s().iter().map(|&value| format!("{:?}", value as f32)).collect()
        }
        DataType::U64 => view.values::<u64>()?.iter().map(u64::to_string).collect(),
        _ => view.to_i64s()?.iter().map(i64::to_string).collect(),
    })
}

#[cfg(test)]
mod tests {
    use inferrite::{ElementType, Port, Quantization, ValueId};

    use super::*;

    fn read(text: &str, element: impl Into<ElementType>) -> Result<Tensor> {
        let port = Port::new("x", ValueId(0), Some(element.into()), None);
        parse(&decode(text.as_bytes()), &Target { port: &port, shape: None, max_bytes: 1000 })
    }

    #[test]
    fn a_quantized_input_takes_integers_as_stored_and_quantizes_other_numbers() -> Result<()> {
        let element = ElementType::quantized(DataType::U8, Quantization::per_tensor(0.5, 10)?);
        assert_eq!(read("1 2", element.clone())?.bytes(), [1, 2]);
        assert_eq!(read("1 2.0", element)?.bytes(), [12, 14]);
        Ok(())
    }

    #[test]
    fn every_type_is_read_as_it_was_written() -> Result<()> {
        for dtype in DataType::ALL {
            let extremes = if dtype == DataType::Bool { [0.0, 1.0, 1.0] } else { [-1e300, 1.0 / 3.0, 1e300] };
            let tensor = Tensor::from_fn(TensorInfo::new(dtype, &[3])?, |index| extremes[index])?;
            assert_eq!(read(&to_line("a: b\n7:0", &tensor)?, dtype)?, tensor);
            assert_eq!(read(&to_csv(&tensor)?, dtype)?, tensor);
        }
        Ok(())
    }

    #[test]
    fn no_short_text_causes_a_panic() {
        const PIECES: [&str; 10] = ["1", "-", ".", "e9", ":", " ", "\n", "#", "\u{feff}", "é"];

        for number in 0..PIECES.len().pow(4) {
            let text: String =
                (0..4).map(|place| PIECES[number / PIECES.len().pow(place) % PIECES.len()]).collect();
            assert!(read(&text, DataType::I8).is_err() || text.contains('1'), "{text:?}");
        }
    }
}
