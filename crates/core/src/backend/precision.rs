//! How far a user lets backends lower the precision of `f32` layers.

use crate::{Error, ErrorKind, Result};

/// The lowest precision that a backend may compute a model's `f32` layers in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Everything stays in `f32`.
    #[default]
    F32,
    /// Operands may be `f16`, and so may the partial sum of a few products.
    F16,
    /// Operands may be `bf16`.
    BF16,
    /// Activations may be [rounded to 8 bits](crate::layer::DynamicRange::PerBlock) where they multiply weights that
    /// are quantized in blocks. Everything else stays in `f32`.
    Int8,
}

impl std::str::FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "f16" => Ok(Self::F16),
            "bf16" => Ok(Self::BF16),
            "int8" => Ok(Self::Int8),
            _ => Err(Error::new(
                ErrorKind::Settings,
                format!("precision {name:?} is not f32, f16, bf16 or int8"),
            )),
        }
    }
}
