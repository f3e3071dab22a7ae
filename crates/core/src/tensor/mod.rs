//! Element types, shapes and the memory behind them.

mod bytes;
mod constant;
mod dense;
mod dtype;
mod in_file;
mod info;
mod quantization;
mod shape;
mod stated;

pub use bytes::{AlignedBytes, Backing, SharedBytes};
pub(crate) use constant::SMALL_BYTES;
pub use constant::{Constant, ConstantData, ConstantId};
pub use dense::{Tensor, TensorMut, TensorView};
pub use dtype::{DataType, Element};
pub use in_file::WeightFile;
pub use info::{ElementType, TensorInfo};
pub use quantization::Quantization;
pub use shape::Shape;
pub use stated::StatedQuantization;
