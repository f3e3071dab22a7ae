//! The kinds of arithmetic that a product's types call for, and how stored bytes become an instruction's operands.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, TensorInfo};
use inferrite_kernels::product::OperandType;

/// How a product computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Float,
    /// From `f16` to `f16`, with sums in `f16` too. It needs the permission of `Precision::F16`.
    Half,
    /// From bytes to exact sums in `i32`, which are the results.
    IntegerSums {
        input: QuantizedBytes,
    },
    /// From bytes to bytes.
    Requantize {
        input: QuantizedBytes,
        output: QuantParams,
    },
    /// From floats to floats, with 8-bit weights: see [`dynamic`](super::dynamic).
    Dynamic {
        /// How many neighbouring input pixels are quantized with one scale and zero point.
        pixels_per_scale: usize,
    },
    /// From 16-bit activations, or to quantized results wider than a byte: see [`int16`](super::int16).
    Int16,
}

/// The type, scale and zero point of an 8-bit tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct QuantizedBytes {
    pub signed: bool,
    pub zero_point: i32,
    pub scale: f32,
}

impl QuantizedBytes {
    /// `None` for any other tensor.
    pub fn of(info: &TensorInfo) -> Option<Self> {
        if info.dtype().size() != 1 {
            return None;
        }
        let QuantParams { scale, zero_point, .. } = QuantParams::of(info)?;
        Some(Self { signed: info.dtype() == DataType::I8, zero_point, scale })
    }

    /// What flipping the top bit adds to a stored value, if that is needed to make it `signed` or unsigned.
    pub fn shift_to(&self, signed: bool) -> i32 {
        match (self.signed, signed) {
            (true, false) => 128,
            (false, true) => -128,
            _ => 0,
        }
    }
}

impl Arithmetic {
    /// The arithmetic for a layer's types. `pixels_per_scale` is used only if that is [`Self::Dynamic`].
    pub fn of(operation: &Operation<'_>, pixels_per_scale: usize) -> Result<Self, Unsupported> {
        let input = operation.input(0).info;
        let weights = operation.input(1).info;
        let output = operation.output().info;
        if weights.is_quantized() && weights.dtype().size() > 1 {
            return Err(Unsupported::element("weights", weights));
        }
        if let Some(input) = QuantizedBytes::of(input) {
            return Ok(match QuantParams::of(output) {
                None => Self::IntegerSums { input },
                Some(params) if output.dtype().size() == 1 => Self::Requantize { input, output: params },
                Some(_) => Self::Int16,
            });
        }
        match input.dtype() {
            DataType::F32 if weights.is_quantized() => Ok(Self::Dynamic { pixels_per_scale }),
            DataType::F32 => Ok(Self::Float),
            DataType::F16 if weights.dtype() == DataType::F16 => Ok(Self::Half),
            DataType::I16 if input.is_quantized() => Ok(Self::Int16),
            _ => Err(Unsupported::element("input", input)),
        }
    }

    /// The bytes of an element that the product's stage reads. The workloads of `Dynamic` and `Int16` turn
    /// their input into bytes first.
    pub fn input_size(&self) -> usize {
        match self {
            Self::Float => 4,
            Self::Half => 2,
            _ => 1,
        }
    }

    /// The bytes of an element that the product's stage writes: a byte, an `f16`, or else an `f32` or an `i32`.
    pub fn output_size(&self) -> usize {
        match self {
            Self::Requantize { .. } => 1,
            Self::Half => 2,
            _ => 4,
        }
    }
}

/// How a stage's input bytes become an instruction's operands. Those are signed for [`OperandType::I8`], and
/// unsigned otherwise, even where they are then widened to 16 bits.
///
/// The zero point is not subtracted from them. It is taken out of the bias instead: see
/// [`epilogue`](super::epilogue).
#[derive(Clone, Copy, Debug)]
pub(super) struct InputEncoding {
    /// XORed with each stored byte: `0x80` where its sign differs from the operands', and else 0.
    pub sign_flip: u8,
    /// The operand that stands for zero, unless the input is quantized dynamically.
    pub zero_point: i32,
}

impl InputEncoding {
    pub fn new(arithmetic: &Arithmetic, operand: OperandType) -> Self {
        match arithmetic {
            Arithmetic::IntegerSums { input } | Arithmetic::Requantize { input, .. } => {
                let shift = input.shift_to(operand == OperandType::I8);
                Self { sign_flip: if shift == 0 { 0 } else { 0x80 }, zero_point: input.zero_point + shift }
            }
            // Dynamic quantization writes the operands' type in the first place.
            Arithmetic::Float | Arithmetic::Half | Arithmetic::Dynamic { .. } | Arithmetic::Int16 => {
                Self { sign_flip: 0, zero_point: 0 }
            }
        }
    }
}
