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
//!
//! # Writing a lowering
//!
//! A [`Lowering`](crate::layer::Lowering) is given a [`StaticGraph`](crate::StaticGraph), in which every type and
//! shape is known, and adds layers to it. The operators here and those of both front ends are written with these
//! methods of the graph, and an application's own can be too:
//!
//! | To | Use |
//! |---|---|
//! | Take the inputs apart | `unpack_inputs`, `exact_inputs`, `required` |
//! | Ask about a value | `shape`, `rank`, `dim_extents`, `dims`, `dtype`, `element_type`, `info` |
//! | Read a setting that is a tensor | `extent`, `extents`, `shape_from`, `int`, `ints`, `size`, `sizes`, `float`, `floats`, `contents` |
//! | Make a constant | `scalar`, `full`, `zeros`, `iota`, `positions`, `multiples`, `extent_list`, `computed`, `constant` |
//! | Convert numbers | `cast`, `convert`, `convert_like`, `dequantize`, `to_float`, `widen` |
//! | Keep bits, and change their type | `reinterpret`, `strip_quantization`, `unpack_bits` |
//! | Read weights of a few bits | `unpack_integers`, `dequantize_blocks` |
//! | Compute | `add`, `sub`, `mul`, `div`, `unary`, `binary`, `clamp`, `compare`, `select`, `reduce`, `sum_over` |
//! | Apply an optional parameter | `scale`, `add_bias`, `apply_parameter` |
//! | Change a shape | `reshape`, `flatten`, `broadcast`, `along_axis` |
//! | Move elements | `transpose`, `move_axis`, `rearrange`, `slice`, `slice_axes`, `concat`, `pad`, `pad_end_to`, `gather` |
//! | Add any other layer or lowering | `layer`, `layer_as`, `node` |
//!
//! Compute with [`Extent`](crate::Extent)s where a size may be a batch size or a length. Reading one as `usize` is
//! correct too, but each new value of it is then lowered and rewritten afresh: see [`symbolic`](crate::symbolic).
//!
//! This teaches the front ends an operator that centres each row, and then adds a bias if there is one:
//!
//! ```
//! use inferrite_core::layer::{Axes, ReduceOp};
//! use inferrite_core::{CustomOperators, Layer, Result, StaticGraph, ValueId};
//!
//! /// `y = (x - mean(x)) / 2 + bias`, with the mean over the last axis.
//! fn center(graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> Result<Vec<ValueId>> {
//!     let ([x], [bias]) = graph.unpack_inputs(inputs)?;
//!     let x = graph.to_float(x)?;
//!     let last_axis = Axes::resolve(&[-1], &graph.shape(x))?;
//!     let mean = graph.reduce(ReduceOp::Mean, x, last_axis)?;
//!     let centered = graph.sub(x, mean)?;
//!     let halved = graph.div(centered, 2.0)?;
//!     Ok(vec![graph.add_bias(halved, bias)?])
//! }
//!
//! let mut operators = CustomOperators::default();
//! operators.register("Center", |_attributes| Ok(Layer::lowering("Center", 1, center)));
//! assert!(operators.get("Center").is_some());
//! ```

/// Implements [`Lowering`](crate::layer::Lowering) for operators with one output, through their `expand` methods.
macro_rules! impl_lowering {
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

mod attention;
mod blocks;
mod einsum;
mod generate;
mod helpers;
mod linear;
mod normalize;
mod recurrent;
mod rounding;
mod shape;
mod signal;
mod slicing;
mod strided_slice;

pub use attention::AttentionStages;
pub use blocks::{BatchToSpace, ChannelShuffle, DepthOrder, DepthToSpace, SpaceToBatch, SpaceToDepth};
pub use einsum::Einsum;
pub use generate::{Fill, OneHot, Range, Tile, Trilu};
pub use helpers::{ValueOrNumber, non_negative};
pub use linear::{FakeQuantize, FullyConnected, RotaryEmbedding};
pub use normalize::{BatchNorm, GroupNorm, InstanceNorm, L2Norm, LocalResponseNorm};
pub use recurrent::{Gate, Gru, Lstm, RecurrentInputs, Rnn, Sequence};
pub(crate) use rounding::Roundings;
pub use shape::{ExpandDims, Flatten, Rank, ShapeOf, Squeeze};
pub use signal::{Rfft2d, Stft};
pub use slicing::{Parts, Reverse, ReverseSequence, Split, Stack, Unstack};
pub use strided_slice::StridedSlice;

/// A lowering's inputs, in which `None` is an optional one that was left out.
type Inputs<'a> = &'a [Option<crate::ValueId>];
