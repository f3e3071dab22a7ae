//! Gives a list of values the shape of the input that it is for.

use std::fmt;

use anyhow::{Result, bail, ensure};
use inferrite::{Dim, Port, TensorInfo};

use crate::output::note;

/// The input that a file without a type and a shape is for.
pub struct Target<'a> {
    pub port: &'a Port,
    /// What `--shape` says.
    pub shape: Option<&'a [usize]>,
    /// The memory limit.
    pub max_bytes: usize,
}

/// A shape in which at most one size is open.
pub(super) struct Pattern {
    /// The open size stands as 1.
    dims: Vec<usize>,
    open_axis: Option<usize>,
}

impl Target<'_> {
    /// Of two open sizes, the first is taken to be a batch of `rows`.
    pub(super) fn pattern(&self, rows: usize) -> Result<Pattern> {
        let declared = match (self.shape, &self.port.dims) {
            (Some(dims), _) => return Ok(Pattern { dims: dims.into(), open_axis: None }),
            (None, Some(declared)) => declared,
            (None, None) => return Ok(Pattern { dims: vec![1], open_axis: Some(0) }),
        };
        let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { Some(size) } else { None };
        let mut dims: Vec<_> = declared.iter().map(|dim| size(dim).unwrap_or(1)).collect();
        let open_axes: Vec<_> = (0..dims.len()).filter(|&axis| size(&declared[axis]).is_none()).collect();
        match open_axes[..] {
            [] | [_] => {}
            [0, _] if dims.len() == 2 => dims[0] = rows,
            [0, _] => {}
            _ => {
                bail!("the shape of {self} is open, and values alone do not settle it: give it with --shape")
            }
        }
        Ok(Pattern { dims, open_axis: open_axes.last().copied() })
    }

    /// How many values it takes, unless a size is open.
    pub(super) fn fixed_values(&self) -> Option<u64> {
        self.pattern(1).ok().filter(|pattern| pattern.open_axis.is_none()).map(|pattern| pattern.step())
    }

    /// The size above which a file cannot be meant for this input, in any format.
    pub(super) fn max_file_bytes(&self) -> u64 {
        const TEXT_BYTES_PER_VALUE: u64 = 64;
        const COMMENT_BYTES: u64 = 1 << 20;

        let values = self.fixed_values().unwrap_or(u64::MAX);
        values.saturating_mul(TEXT_BYTES_PER_VALUE).saturating_add(COMMENT_BYTES).min(self.max_bytes as u64)
    }

    /// Fails if a tensor would be above the memory limit.
    pub(super) fn check_size(&self, info: TensorInfo) -> Result<TensorInfo> {
        ensure!(info.byte_len() <= self.max_bytes, "{info} is above the memory limit");
        Ok(info)
    }

    /// Tells the user of a size that was inferred, since a file of the wrong type would only make it another.
    pub(super) fn note_shape(&self, info: &TensorInfo) {
        let open_axis = self.pattern(1).ok().and_then(|pattern| pattern.open_axis);
        if open_axis.is_some_and(|axis| info.shape().get(axis).is_some_and(|&size| size != 1)) {
            note(&format!("note: taking input {:?} to be {info}; --shape changes that", self.port.name));
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape {
            Some(dims) => write!(f, "input {:?} ({}, as {dims:?})", self.port.name, self.port),
            None => write!(f, "input {:?} ({})", self.port.name, self.port),
        }
    }
}

impl Pattern {
    /// The shape that holds this many values, if there is one.
    pub fn dims_for(&self, values: u64) -> Option<Vec<usize>> {
        let mut dims = self.dims.clone();
        match self.open_axis {
            Some(axis) if values.is_multiple_of(self.step()) => {
                dims[axis] = (values / self.step().max(1)).try_into().ok()?
            }
            None if values == self.step() => {}
            _ => return None,
        }
        Some(dims)
    }

    /// How much it takes, in a unit of which each value has `per_value`: `12`, or `a multiple of 12`.
    pub fn describe_size(&self, per_value: usize) -> String {
        let prefix = if self.open_axis.is_some() { "a multiple of " } else { "" };
        format!("{prefix}{}", self.step().saturating_mul(per_value as u64))
    }

    /// The values that it holds if the open size is 1.
    pub fn step(&self) -> u64 {
        self.dims.iter().fold(1, |product, &size| product.saturating_mul(size as u64))
    }
}
