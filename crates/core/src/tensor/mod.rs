//! Element types, shapes and the memory behind them.
//!
//! | Type | Holds |
//! |---|---|
//! | [`TensorInfo`] | An element type and a shape, and no contents |
//! | [`Tensor`], [`TensorView`], [`TensorMut`] | Contents that are owned, borrowed, or borrowed for writing |
//! | [`Constant`] | Contents that are shared, and may still lie in a file or be waiting to be computed |
//! | [`BitPacking`], [`BlockQuantization`] | The compact forms in which a constant may be stored |

mod blocks;
mod bytes;
mod constant;
mod dense;
mod dtype;
mod in_file;
mod info;
mod packed;
mod quantization;
mod shape;
mod stated;

pub use blocks::{BlockData, BlockQuantization, Blocks};
pub use bytes::{AlignedBytes, Backing, SharedBytes};
pub(crate) use constant::SMALL_BYTES;
pub use constant::{Constant, ConstantData, ConstantId};
pub use dense::{Tensor, TensorMut, TensorView};
pub use dtype::{DataType, Element};
pub use in_file::WeightFile;
pub use info::{ElementType, TensorInfo};
pub use packed::BitPacking;
pub use quantization::Quantization;
pub use shape::{AxisSplit, Shape, ToShape};
pub use stated::StatedQuantization;
