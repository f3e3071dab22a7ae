//! The methods of [`StaticGraph`](crate::StaticGraph) with which lowerings are written, here, in the front ends and
//! in applications. The parent module lists them and has an example.
//!
//! Each is a few lines on top of [`StaticGraph::layer`](crate::StaticGraph::layer). One that would add a layer
//! without effect, such as a conversion to the type that a value has, returns its operand instead.

mod arithmetic;
mod compact;
mod constants;
mod conversions;
mod movement;
mod queries;

pub use arithmetic::ValueOrNumber;
pub use queries::non_negative;
