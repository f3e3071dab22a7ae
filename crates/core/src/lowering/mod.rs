//! Operators that are written in terms of [layers](crate::layer), and are added to a graph as those are.
//!
//! ```
//! use inferrite_core::lowering::{DepthOrder, Parts, SpaceToDepth, Split};
//! use inferrite_core::{DataType, GraphBuilder};
//!
//! let mut builder = GraphBuilder::new();
//! let image = builder.input("image", DataType::F32, [1, 8, 8, 3]);
//! let packed = builder.layer(SpaceToDepth { block: 2, order: DepthOrder::BlocksFirst }, [image]);
//! let halves = builder.node(Split { axis: -1, parts: Parts::Equal(2) }, [packed]);
//! assert_eq!(halves.len(), 2);
//! ```
//!
//! Inputs are listed as `(required, optional?)`, and an operator that lists none takes `(x)`. Images are
//! channels-last, and an `i64` axis may count from the end. An operator that only moves elements keeps their
//! type. One that computes dequantizes its inputs and gives `f32`, unless the graph
//! [declares](crate::GraphBuilder::layer_as) another type. On `f16` and `bf16`, an operator computes in `f32`
//! and rounds each result once.

/// Makes a [`Lowering`](crate::layer::Lowering) of each descriptor's `expand` method, which gives one value.
macro_rules! lowerings {
    ($($descriptor:ident),*) => {$(
        impl $crate::layer::Lowering for $descriptor {
            fn name(&self) -> &str {
                stringify!($descriptor)
            }

            fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
                Ok(vec![self.expand(graph, inputs)?])
            }
        }
    )*};
}

mod blocks;
mod einsum;
mod emit;
mod generate;
mod linear;
mod normalize;
mod recurrent;
mod rounding;
mod shape;
mod signal;
mod slicing;

pub use blocks::{BatchToSpace, ChannelShuffle, DepthOrder, DepthToSpace, SpaceToBatch, SpaceToDepth};
pub use einsum::Einsum;
pub use generate::{Fill, OneHot, Range, Tile, Trilu};
pub use linear::{FakeQuantize, FullyConnected, RotaryEmbedding};
pub use normalize::{BatchNorm, GroupNorm, InstanceNorm, L2Norm, LocalResponseNorm};
pub use recurrent::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence};
pub(crate) use rounding::Roundings;
pub use shape::{ExpandDims, Flatten, Rank, ShapeOf, Squeeze};
pub use signal::{Rfft2d, Stft};
pub use slicing::{Parts, Reverse, ReverseSequence, Split, Stack, StridedSlice, Unstack};
