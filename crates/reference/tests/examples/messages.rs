//! A descriptor that is refused names the offending setting and its value.

use inferrite_core::Layer;
use inferrite_core::layer::*;
use inferrite_core::lowering::{FakeQuantize, Parts, Split, Stft, StridedSlice};

use crate::notation::refuse;

#[test]
fn windows() {
    let operands = ["f32[1,4,1] ..", "f32[1,2,1] .."];
    let conv = |strides: &[usize]| Conv { window: Window::new(strides, Padding::Valid), groups: 1 };
    let greatest = if usize::BITS < 64 { 268_435_455 } else { i32::MAX };
    refuse(conv(&[0]), &operands, &format!("stride 0 must be from 1 to {greatest}"));
    refuse(conv(&[1, 1]), &operands, "strides [1, 1] must have one entry for each of 1 spatial axes");

    let spread = |dilations, crop| TransposeConv {
        strides: vec![1],
        dilations,
        crop,
        output: vec![5.into()],
        groups: 1,
    };
    refuse(spread(vec![0], vec![0]), &operands, "dilation 0 must be from 1");
    refuse(spread(vec![1], vec![]), &operands, "crop [] must have one entry");
}

#[test]
fn slices_and_indices() {
    let slice = Layer::Slice(vec![SliceAxis { start: 1.into(), len: 2.into(), step: 2 }]);
    refuse(slice, &["f32[3] .."], "a slice of 2 elements from 1 in steps of 2 does not fit axis 0 of f32[3]");
    let uneven = StridedSlice { begin: vec![0.into()], strides: vec![1], ..StridedSlice::default() };
    refuse(uneven, &["f32[3] .."], "begin has 1 entries, but end has 0 and strides 1");
    refuse(Split { axis: 0, parts: Parts::Equal(2) }, &["f32[3] .."], "cannot be split into 2 equal parts");

    let operands = ["f32[2,2] ..", "i64[3,3] .."];
    refuse(Gather::Slices { axis: 2, batch_dims: 0 }, &operands, "axis 2 does not exist");
    refuse(Gather::Slices { axis: 1, batch_dims: 1 }, &operands, "do not share 1 batch dimensions");
    refuse(Gather::Elements { axis: 0 }, &operands, "along axis 0 do not fit shape [2, 2]");
    refuse(Gather::Nd { batch_dims: 0 }, &operands, "have 3 coordinates, but shape [2, 2] has 2 axes");
}

#[test]
fn images_and_boxes() {
    let mut resize = Resize::image([2, 2], Interpolation::Linear, Coordinates::HalfPixel);
    resize.axes[1].scale = Some(-1.0);
    refuse(resize, &["f32[1,1,1,1] 0"], "scale -1 of axis 2 must be positive and finite");

    let align =
        RoiAlign { output: [1, 1], sampling_ratio: 5000, spatial_scale: 1.0, half_pixel: true, max: false };
    refuse(align, &["f32[1,1,1,1] 0", "f32[1,4] ..", "i64[1] 0"], "sampling ratio 5000 must not exceed 4096");

    let suppression = NonMaxSuppression {
        max_per_class: 1,
        iou_threshold: 0.5,
        score_threshold: 0.0,
        soft_sigma: -1.0,
        centered: false,
    };
    refuse(suppression, &["f32[1,1,4] ..", "f32[1,1,1] 1"], "sigma -1 must be zero or more");
}

#[test]
fn signals_and_ranges() {
    let dft = Dft { axis: 1, len: 2, inverse: false, onesided: false };
    refuse(dft, &["f32[2,1] .."], "axis 1 must come before the last axis of f32[2, 1]");
    let stft = Stft { frame_len: 9, step: 1, onesided: true };
    refuse(stft, &["f32[1,4,1] .."], "the frame length 9 exceeds the signal's 4 samples");
    let fake = FakeQuantize { min: 0.0, max: 1.0, bits: 17, narrow_range: false };
    refuse(fake, &["f32[1] 0"], "the number of bits 17 must be from 2 to 16");
}
