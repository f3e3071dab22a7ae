//! The sliding window of convolutions and pools.

use inferrite_core::layer::{self, Window};
use inferrite_core::{Extent, Shape, ensure};

use crate::Result;
use crate::schema::Padding;

/// A window from an operator's options. Strides and dilations are in the order of the image's axes.
pub fn window(padding: Padding, strides: &[i32], dilations: &[i32]) -> Result<Window> {
    let are_positive = strides.iter().chain(dilations).all(|&step| step > 0);
    ensure!(are_positive, "strides {strides:?} and dilations {dilations:?} must be positive");
    let unsigned = |steps: &[i32]| steps.iter().map(|&step| step as usize).collect();
    let padding = match padding {
        // If the total is odd, TensorFlow puts the extra row or column at the end.
        Padding::Same => layer::Padding::SameUpper,
        Padding::Valid => layer::Padding::Valid,
    };
    Ok(Window { strides: unsigned(strides), dilations: unsigned(dilations), padding })
}

/// The shape of the output, if that is empty because a window without padding is larger than the image.
///
/// Layers refuse such an image. LiteRT gives an empty output as long as the window is too large by less than two
/// strides, and refuses the image only beyond that.
pub fn empty_output_dims(
    window: &Window,
    image: &Shape,
    kernel: &[usize],
    output_channels: usize,
) -> Option<Vec<Extent>> {
    let [batch, ref spatial @ .., _channels] = Vec::from_iter(image.extents())[..] else { return None };
    let ranks_agree = spatial.len() == window.strides.len() && kernel.len() == window.strides.len();
    if window.padding != layer::Padding::Valid || !ranks_agree {
        return None;
    }
    let mut dims = vec![batch];
    let mut is_too_large = false;
    for (axis, &extent) in spatial.iter().enumerate() {
        let stride = window.strides[axis];
        let span = kernel[axis].checked_sub(1)?.checked_mul(window.dilations[axis])?.checked_add(1)?;
        if extent >= span {
            dims.push((extent - span) / stride + 1);
        } else if (-extent + span) / stride < 2 {
            dims.push(Extent::ZERO);
            is_too_large = true;
        } else {
            return None;
        }
    }
    dims.push(output_channels.into());
    is_too_large.then_some(dims)
}
