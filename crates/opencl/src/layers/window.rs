//! What convolution and pooling share.

use inferrite_core::TensorInfo;
use inferrite_core::backend::Unsupported;
use inferrite_core::layer::WindowAxis;

use super::support::{MAX_EXTENT, at_most};

/// A window's path down and across an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sweeps(pub [WindowAxis; 2]);

impl Sweeps {
    pub fn new(x: &TensorInfo, sweeps: inferrite_core::Result<Vec<WindowAxis>>) -> Result<Self, Unsupported> {
        let sweeps = match sweeps.as_deref() {
            Ok(&[across]) => [WindowAxis::UNIT, across],
            Ok(&[down, across]) => [down, across],
            _ => return Err(Unsupported::shape("input", x, "at most two spatial axes are supported")),
        };
        for WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after } in sweeps {
            let reach =
                input.max(output).saturating_mul(stride).saturating_add(kernel.saturating_mul(dilation));
            at_most("a window's reach", reach.saturating_add(pad_before + pad_after), MAX_EXTENT)?;
        }
        Ok(Self(sweeps))
    }

    /// The product of a field along both axes.
    pub fn area(&self, field: fn(&WindowAxis) -> usize) -> usize {
        self.0.iter().map(field).product()
    }

    /// Each axis with the end of its arguments' names.
    pub fn named(&self) -> impl Iterator<Item = (&WindowAxis, char)> {
        self.0.iter().zip(['y', 'x'])
    }
}
