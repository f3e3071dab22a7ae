//! What is known of a tensor beyond its shape: which of its sizes may differ in the next run.
//!
//! Those become the symbols of the segments that read it. A model's ports tell this for its inputs, and each segment
//! for its outputs. So it never depends on earlier runs, and nor does the graph that is made from it.

use inferrite_core::layer::Axes;
use inferrite_core::{Dim, Port, Shape};

/// How a segment takes a tensor that exists before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// As an input, whose sizes along these axes are open.
    Tensor { open: Axes },
    /// As a list of extents, since it was computed from shapes. Bit `i` is set if element `i` is open.
    List { open: u64 },
    /// It is only the new end of a value that a loop carries, and the loop appends it along this axis.
    Tail { axis: usize },
}

impl Default for Form {
    /// A tensor whose shape is fixed.
    fn default() -> Self {
        Self::Tensor { open: Axes::default() }
    }
}

impl Form {
    /// A tensor that is open along the axes that `is_open` picks.
    pub fn open_where(is_open: impl Fn(usize) -> bool) -> Self {
        let axes = (0..Shape::MAX_RANK).filter(|&axis| is_open(axis));
        Self::Tensor { open: Axes::new(axes).expect("these axes are within the greatest rank") }
    }

    /// The form of what is given for a port.
    pub fn of_port(port: &Port) -> Self {
        let Some(dims) = &port.dims else { return Self::open_where(|_| true) };
        Self::open_where(|axis| matches!(dims.get(axis), Some(Dim::Symbolic { .. })))
    }

    /// Whether its size along an axis may differ in the next run.
    pub fn is_open(self, axis: usize) -> bool {
        matches!(self, Self::Tensor { open } if open.contains(axis))
    }
}
