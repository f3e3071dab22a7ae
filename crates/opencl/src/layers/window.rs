//! The sliding window that convolution and pooling share. Kernels always see two spatial axes.

use inferrite_core::TensorInfo;
use inferrite_core::backend::Unsupported;
use inferrite_core::layer::WindowAxis;

use super::limits::{MAX_PADDED_EXTENT, at_most};

/// A window's path over an image. A signal with one spatial axis is an image that is one pixel high.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ImageWindow {
    pub vertical: WindowAxis,
    pub horizontal: WindowAxis,
}

impl ImageWindow {
    /// Checks the axes that a layer's descriptor gave for its `input`.
    pub fn new(
        input: &TensorInfo,
        axes: inferrite_core::Result<Vec<WindowAxis>>,
    ) -> Result<Self, Unsupported> {
        let window = match axes.as_deref() {
            Ok(&[horizontal]) => Self { vertical: WindowAxis::UNIT, horizontal },
            Ok(&[vertical, horizontal]) => Self { vertical, horizontal },
            _ => return Err(Unsupported::shape("input", input, "at most two spatial axes are supported")),
        };
        at_most("a window's reach", reach(&window.vertical), MAX_PADDED_EXTENT)?;
        at_most("a window's reach", reach(&window.horizontal), MAX_PADDED_EXTENT)?;
        Ok(window)
    }

    pub fn taps(&self) -> usize {
        self.vertical.kernel * self.horizontal.kernel
    }

    /// Whether something is true of both axes.
    pub fn both_axes(&self, holds: impl Fn(&WindowAxis) -> bool) -> bool {
        holds(&self.vertical) && holds(&self.horizontal)
    }

    /// Each axis with the letter that ends its arguments' names in a kernel, as in `stride_y` and `stride_x`.
    pub fn lettered(&self) -> [(char, &WindowAxis); 2] {
        [('y', &self.vertical), ('x', &self.horizontal)]
    }
}

/// A bound on the positions that a kernel computes along an axis, for a convolution or a transposed one.
fn reach(axis: &WindowAxis) -> usize {
    let travel = axis.input.max(axis.output).saturating_mul(axis.stride);
    let span = axis.kernel.saturating_mul(axis.dilation);
    travel.saturating_add(span).saturating_add(axis.pad_before + axis.pad_after)
}
