//! Inputs for when only the time or the structure of a model matters.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use inferrite::{DataType, Dim, Port, Tensor, TensorInfo};

/// Chooses symbolic extents, giving one name the same extent in every input.
#[derive(Default)]
pub struct Shapes {
    symbols: HashMap<String, usize>,
}

impl Shapes {
    pub fn learn(&mut self, port: &Port, extents: &[usize]) {
        for (dim, &extent) in port.dims.iter().flatten().zip(extents) {
            if let Dim::Symbolic { name, .. } = dim
                && !name.is_empty()
            {
                self.symbols.entry(name.clone()).or_insert(extent);
            }
        }
    }

    /// An input's extents, and whether more than the batch size is a guess.
    pub fn choose(&mut self, port: &Port) -> Result<(Vec<usize>, bool)> {
        let dims = port.dims.as_ref().context("the model declares no shape: give one with --shape")?;
        let mut guessed = false;
        let extent = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(extent) => *extent,
            Dim::Symbolic { name, default } => {
                self.symbols.get(name).copied().or(*default).unwrap_or_else(|| {
                    let extent = usual_extent(&name.to_lowercase(), axis, dims);
                    guessed |= extent != 1;
                    extent
                })
            }
        };
        let extents: Vec<_> = dims.iter().enumerate().map(extent).collect();
        self.learn(port, &extents);
        Ok((extents, guessed))
    }
}

fn usual_extent(name: &str, axis: usize, dims: &[Dim]) -> usize {
    match axis {
        _ if name.contains("batch") => 1,
        _ if name.contains("channel") => 3,
        _ if name.contains("seq") => 128,
        0 => 1,
        // A recurrent state is `[layers, batch, units]`.
        1 if matches!(dims, [Dim::Fixed(2..), _, _]) => 1,
        _ if dims.len() >= 4 => 224,
        _ => 128,
    }
}

/// The same values every time: floats from 0 to 1, any byte, ones for a mask, and zeros for other integers,
/// which are usually indices.
pub fn tensor(port: &Port, dims: &[usize], memory: usize) -> Result<Tensor> {
    let element = port.element.clone().context("the model declares no type: give a file with --input")?;
    let info = TensorInfo::new(element, dims)?;
    ensure!(port.accepts(&info), "expected {port}, but --shape says {dims:?}");
    ensure!(info.byte_len() <= memory, "{info} is above the memory limit");
    let (least, spread) = match (info.dtype(), info.dtype().quantized_range()) {
        _ if port.name.to_lowercase().contains("mask") && !info.is_quantized() => (1.0, 0.0),
        (DataType::Bool, _) => (1.0, 0.0),
        (dtype, _) if dtype.is_float() => (0.0, 1.0),
        (dtype, Some((min, max))) if info.is_quantized() || dtype.size() == 1 => {
            (min as f64, max as f64 - min as f64)
        }
        _ => (0.0, 0.0),
    };
    let mut hasher = DefaultHasher::new();
    port.name.hash(&mut hasher);
    let mut state = hasher.finish();
    Ok(Tensor::from_fn(info, |_| {
        // Knuth's linear congruential generator, whose high bits are good.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        least + spread * (state >> 40) as f64 / f64::from(1 << 24)
    })?)
}

#[cfg(test)]
mod tests {
    use inferrite::ValueId;

    use super::*;

    #[test]
    fn open_extents_follow_other_inputs_then_the_file_then_custom() -> Result<()> {
        let port = |dims: &[Dim]| Port::new("x", ValueId(0), None, Some(dims.into()));
        let (open, suggested) = (Dim::symbol(""), Dim::Symbolic { name: String::new(), default: Some(5) });
        let mut shapes = Shapes::default();
        shapes.learn(&port(&[Dim::symbol("n"), open.clone()]), &[7, 9]);
        let cases: [(&[Dim], &[usize], bool); 4] = [
            (&[Dim::symbol("n"), suggested], &[7, 5], false),
            (&[open.clone(), 3.into(), open.clone(), open.clone()], &[1, 3, 224, 224], true),
            (&[Dim::symbol("sequence"), Dim::symbol("batch_size")], &[128, 1], true),
            (&[2.into(), open, 64.into()], &[2, 1, 64], false),
        ];
        for (dims, extents, guessed) in cases {
            assert_eq!(shapes.choose(&port(dims))?, (extents.into(), guessed));
        }
        Ok(())
    }
}
