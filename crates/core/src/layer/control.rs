//! Control flow: layers that run subgraphs. The runtime carries them out, so backends never see one.

use std::sync::Arc;

use crate::Graph;

/// Runs one of two subgraphs, as a single `bool` says. Each takes the captures as its inputs, in order.
///
/// A subgraph cannot name values outside it. The *captures* are those that it needs, which the layer passes in.
#[derive(Clone, Debug)]
pub struct If {
    /// Runs if the condition holds.
    pub then: Arc<Graph>,
    /// Runs if it does not. It has as many outputs, of any shapes.
    pub otherwise: Arc<Graph>,
}

/// Repeats a subgraph while its condition holds, and at most `trip_count` times.
///
/// The body takes `(iteration: i64, condition: bool, carried..., captures...)` and gives
/// `(condition, carried..., scanned...)`. The layer's outputs are the last carried values, whose shapes may
/// change between iterations, then each scanned value of every iteration, stacked along a new first axis.
/// Without a `condition` input the body's own is ignored.
#[derive(Clone, Debug)]
pub struct Loop {
    /// One iteration.
    pub body: Arc<Graph>,
    /// How many values pass from one iteration to the next.
    pub carried: usize,
}
