//! Worked examples that pin the reference backend and the lowerings.
//!
//! No expected value comes from Inferrite: each was computed with NumPy, ONNX Runtime or LiteRT, or follows
//! directly from the layer's definition.

mod elementwise;
mod extension;
mod hostile;
mod lowerings;
mod messages;
mod movement;
mod notation;
mod prepared;
mod products;
mod recurrent;
mod reductions;
mod sampling;
