//! Tensors as text: numbers in row-major order, from a file or from the command line.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use inferrite::{DataType, Tensor, TensorInfo};
use inferrite_profiling::printable;

use super::Target;
use super::rows::{Rows, integer, real, words};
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

/// Whether a file holds nothing but numbers as text, which raw values hardly do by chance.
pub fn holds_numbers(contents: &[u8]) -> bool {
    is_text(contents) && {
        let text = decode(contents);
        is_literal(&text) || Rows::of(&text, false).is_ok()
    }
}

/// A file as UTF-8, or as what its byte order mark says.
pub fn decode(contents: &[u8]) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(contents);
    // Excel for the Mac has ended lines with a carriage return alone.
    if text.contains('\n') { text } else { text.replace('\r', "\n").into() }
}

/// Reads values as the type and shape of an input.
///
/// For a quantized input, integers are the stored values. If any number has a point or an exponent, all are real numbers.
pub fn parse(text: &str, is_csv: bool, target: &Target<'_>) -> Result<Tensor> {
    let rows = Rows::of(text, is_csv)?;
    let count: usize = rows.lengths.iter().sum();
    let is_table = rows.lengths.iter().all(|&length| length > 1 && length == rows.lengths[0]);
    let pattern = target.pattern(if is_table { rows.lengths.len() } else { 1 })?;
    let dims = pattern.dims_for(count as u64).with_context(|| {
        format!(
            "it has {count} value{}, and {target} takes {}",
            if count == 1 { "" } else { "s" },
            pattern.describe_size(1)
        )
    })?;
    if is_csv && target.shape.is_none() {
        check_columns(&rows.lengths, &dims, target)?;
    }
    // One number, for an input that declares no shape, is a scalar.
    let dims =
        if count == 1 && target.port.dims.is_none() && target.shape.is_none() { Vec::new() } else { dims };

    let are_integers = rows.words().all(|word| integer(word).is_some());
    let undeclared = if are_integers { DataType::I64 } else { DataType::F32 };
    let element = target.port.element.clone().unwrap_or(undeclared.into());
    let info = target.check_size(TensorInfo::new(element, &dims)?)?;
    if info.dtype().is_float() || (info.is_quantized() && !are_integers) {
        let reals: Vec<_> = rows.words().filter_map(real).collect();
        return convert::from_reals(&reals, info);
    }
    let whole = |word| {
        integer(word)
            .or_else(|| whole_real(word))
            .with_context(|| format!("{target} takes whole numbers, not {word:.30}"))
    };
    convert::from_integers(&rows.words().map(whole).collect::<Result<Vec<_>>>()?, info)
}

/// Fails if a table's rows would be cut up or joined. Each must fill the last axis, or the last few.
fn check_columns(lengths: &[usize], dims: &[usize], target: &Target<'_>) -> Result<()> {
    let (rows, columns) = (lengths.len(), lengths[0]);
    if dims.len() < 2 || rows == 1 || lengths.iter().all(|&length| length == 1) {
        return Ok(());
    }
    for (row, &length) in (1..).zip(lengths) {
        ensure!(
            length == columns,
            "its rows differ in length: row 1 has {columns}, and row {row} has {length}"
        );
    }
    ensure!(
        (1..dims.len()).any(|axis| dims[axis..].iter().product::<usize>() == columns),
        "its {rows} rows of {columns} columns do not fit {target}; --shape takes the values in their order"
    );
    Ok(())
}

/// An integer that is written as a float, which is how `numpy.savetxt` writes all.
fn whole_real(word: &str) -> Option<i128> {
    const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

    real(word).filter(|value| value.fract() == 0.0 && value.abs() < MAX_EXACT).map(|value| value as i128)
}

/// A line of the name and the stored values, each with a space after it, as `ExecuteNetwork` wrote them.
pub fn to_line(name: &str, tensor: &Tensor) -> Result<String> {
    Ok(format!("{}: {} \n", printable(name).replace(": ", ":"), to_words(tensor)?.join(" ")))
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
        parse(&decode(text.as_bytes()), false, &Target { port: &port, shape: None, max_bytes: 1000 })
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
