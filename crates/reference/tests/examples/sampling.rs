//! Worked examples of resizing, sampling, Fourier transforms and the picking of boxes.

use inferrite_core::layer::{
    Coordinates, DetectionPostProcess, Dft, GridSample, Interpolation, NonMaxSuppression, Outside, Resize,
    ResizeAxis, RoiAlign, Rounding, Sampling,
};

use crate::notation::{check, check_as, refuse_values};

#[test]
fn resizing() {
    use {Coordinates::*, Interpolation::*};
    let row = |len: usize, scale, interpolation, coordinates| Resize {
        axes: vec![ResizeAxis { axis: 1, len: len.into(), scale, coordinates }],
        fill: 9.0,
        ..Resize::image([0, 0], interpolation, coordinates)
    };
    check(
        row(7, None, Linear, HalfPixel),
        &["f32[1,3] 5 1 2"],
        "f32[1,7] 5 4.42857 2.71429 1 1.42857 1.85714 2",
    );
    check(
        row(7, None, Linear, Asymmetric),
        &["f32[1,3] 5 1 2"],
        "f32[1,7] 5 3.28571 1.57143 1.28571 1.71429 2 2",
    );
    check(
        row(7, None, Linear, AlignCorners),
        &["f32[1,3] 5 1 2"],
        "f32[1,7] 5 3.66667 2.33333 1 1.33333 1.66667 2",
    );
    check(
        row(4, Some(1.6), Linear, HalfPixelSymmetric),
        &["f32[1,3] 5 1 2"],
        "f32[1,4] 4.75 2.25 1.3125 1.9375",
    );
    check(row(1, None, Linear, PytorchHalfPixel), &["f32[1,3] 5 1 2"], "f32[1,1] 5");
    check(row(3, None, Linear, Crop(0.25, 1.5)), &["f32[1,3] 5 1 2"], "f32[1,3] 3 1.75 9");
    check(row(5, None, Cubic(-0.75), HalfPixel), &["f32[1,3] 5 1 2"], "f32[1,5] 5.384 3.376 1 1.324 2.096");
    check(
        Resize { exclude_outside: true, ..row(5, None, Cubic(-0.5), HalfPixel) },
        &["f32[1,3] 5 1 2"],
        "f32[1,5] 5.30189 3.55224 1 1.47015 2.07547",
    );
    check(
        Resize { antialias: true, ..row(2, None, Linear, HalfPixel) },
        &["f32[1,7] ~0"],
        "f32[1,2] -0.168367 0.311224",
    );
    check(row(8, None, Nearest(Rounding::Floor), Asymmetric), &["i64[1,2] 1 2"], "i64[1,8] 1 1 1 1 2 2 2 2");
    check(row(8, None, Nearest(Rounding::Ceil), Asymmetric), &["i64[1,2] 1 2"], "i64[1,8] 1 2 2 2 2 2 2 2");
    check(
        row(8, None, Nearest(Rounding::HalfDown), Asymmetric),
        &["i64[1,2] 1 2"],
        "i64[1,8] 1 1 1 2 2 2 2 2",
    );
    check(row(8, None, Nearest(Rounding::HalfUp), Asymmetric), &["i64[1,2] 1 2"], "i64[1,8] 1 1 2 2 2 2 2 2");
    check(row(3, None, Nearest(Rounding::Floor), Crop(0.25, 1.5)), &["i32[1,3] 5 1 2"], "i32[1,3] 5 1 9");
    check_as(
        Resize::image([3, 2], Linear, HalfPixel),
        &["u8:0.5:9[1,2,3,1] 0 255 7 30 90 200"],
        "i8:0.7:-50[1,3,2,1] -11 -7 -18 30 -24 67",
    );
}

#[test]
fn grid_sampling() {
    let sample = |interpolation, outside, align_corners| GridSample { interpolation, outside, align_corners };
    let inputs = ["f32[1,2,3,1] 1 2 4 8 16 32", "f32[1,1,4,2] -1 -1 0.3 0.2 1.25 -0.5 -2.6 1.7"];
    check(sample(Sampling::Nearest, Outside::Zeros, false), &inputs, "f32[1,1,4,1] 1 16 0 0");
    check(sample(Sampling::Nearest, Outside::Reflection, true), &inputs, "f32[1,1,4,1] 1 16 4 32");
    check(sample(Sampling::Linear, Outside::Zeros, false), &inputs, "f32[1,1,4,1] 0.25 17.11 0.5 0");
    check(sample(Sampling::Linear, Outside::Border, true), &inputs, "f32[1,1,4,1] 1 13.52 11 8");
    check(sample(Sampling::Linear, Outside::Reflection, false), &inputs, "f32[1,1,4,1] 1 17.11 4 25.08");
    check(sample(Sampling::Cubic, Outside::Zeros, true), &inputs, "f32[1,1,4,1] 1 17.7721 9.8237 -0.440125");
    check(
        sample(Sampling::Cubic, Outside::Reflection, false),
        &inputs,
        "f32[1,1,4,1] -0.253906 18.0788 4.16406 26.0077",
    );
    check(
        sample(Sampling::Cubic, Outside::Border, false),
        &inputs,
        "f32[1,1,4,1] 0.311523 18.0788 4.02051 8",
    );
    check(
        sample(Sampling::Linear, Outside::Zeros, false),
        &["f32[2,2,3,2,2] ..", "f32[2,1,1,1,3] 0.1 -0.4 0.3 0.9 0 -0.2"],
        "f32[2,1,1,1,2] 12.4 13.4 20.16 20.76",
    );
}

#[test]
fn region_pooling() {
    let align =
        RoiAlign { output: [1, 2], sampling_ratio: 0, spatial_scale: 0.5, half_pixel: true, max: false };
    check(
        align,
        &["f32[2,4,5,2] ~0", "f32[2,4] 0.5 1 9 6 7 -4 7.5 2", "i64[2] 1 0"],
        "f32[2,1,2,2] -0.0758102 -0.0859375 -0.14564 0.0675637 0.583333 0.03125 0.416667 0.09375",
    );
    check(
        RoiAlign { sampling_ratio: 2, half_pixel: false, max: true, ..align },
        &["f32[2,4,5,2] ~0", "f32[2,4] 0.5 1 9 6 7 -4 7.5 2", "i64[2] 1 0"],
        "f32[2,1,2,2] 0.395508 0.512695 1.05957 0.756836 0.28125 0.492188 0 0.5625",
    );
    refuse_values(align, &["f32[1,1,1,1] 0", "f32[1,4] 0 0 1 1", "i32[1] 1"], "index 1 is out of range");
    refuse_values(align, &["f32[1,1,1,1] 0", "f32[1,4] 0 0 inf 1", "i32[1] 0"], "too large");
}

#[test]
fn fourier_transforms() {
    let dft = |len, inverse, onesided| Dft { axis: 0, len, inverse, onesided };
    check(
        dft(8, false, false),
        &["f32[7,2] ~0"],
        "f32[8,2] -1.25 0 0.383883 1.23744 -3 4.25 2.65165 -2.7981 -1.75 0 -1.38388 -1.23744 -3 0.75
             -2.65165 1.7981",
    );
    check(
        dft(5, false, true),
        &["f32[6,2,1] ~0"],
        "f32[3,2,2] -1.5 0 1.75 0 -2.7248 -0.0346893 1.7248 -0.0346893 0.349797 -1.00718 -1.3498
             -1.00718",
    );
    check(dft(3, true, false), &["f32[3,2] ~0"], "f32[3,2] -0.5 0.333333 -0.95235 -0.133173 0.20235 0.29984");
    check(
        dft(6, true, true),
        &["f32[4,2] ~0"],
        "f32[6,1] -0.125 -0.644338 -0.57735 -0.125 0.57735 -0.355662",
    );
    check(dft(1, false, false), &["f32[1,1] 3"], "f32[1,2] 3 0");
}

#[test]
fn the_first_and_middle_bins_of_a_real_signal_are_exactly_real() -> inferrite_core::Result<()> {
    let signal: Vec<f32> = (0..20).map(|t| (t * t % 7) as f32 - 3.3).collect();
    let dft = Dft { axis: 0, len: 20, inverse: false, onesided: true };
    let input = inferrite_core::TensorView::new(&[20, 1], &signal)?;
    let bins = inferrite_core::backend::run_layer(&inferrite_reference::Reference, dft, &[input])?;
    let parts = bins[0].values::<f32>()?;
    assert_eq!([parts[1], parts[21]].map(f32::to_bits), [0, 0]);
    Ok(())
}

#[test]
fn non_max_suppression() {
    let rule = NonMaxSuppression {
        max_per_class: 3,
        iou_threshold: 0.5,
        score_threshold: 0.1,
        soft_sigma: 0.0,
        centered: false,
    };
    // The second box overlaps the first by 3/4 and the third by exactly 1/2.
    let boxes = "f32[1,3,4] 0 0 1 4 1 3 0 0 0 0 1 1.5";
    check(
        rule,
        &[boxes, "f32[1,2,3] 0.9 0.8 0.1 0.3 0.4 0.4"],
        "i64[6,3] 0 0 0 0 1 1 0 1 2 0 0 0 0 0 0 0 0 0; f32[6] 0.9 0.4 0.4 0 0 0; i64[] 3",
    );
    check(
        NonMaxSuppression { iou_threshold: 1.0, soft_sigma: 0.5, ..rule },
        &[boxes, "f32[1,1,3] 0.9 0.8 0.7"],
        "i64[3,3] 0 0 0 0 0 2 0 0 1; f32[3] 0.9 0.608171 0.354998; i64[] 3",
    );
    check(
        NonMaxSuppression { centered: true, ..rule },
        &["f32[1,2,4] 5 5 2 2 5 5.2 2 2", "f32[1,1,2] 0.5 0.6"],
        "i64[2,3] 0 0 1 0 0 0; f32[2] 0.6 0; i64[] 1",
    );
    check(rule, &["f32[1,0,4]", "f32[1,1,0]"], "i64[0,3]; f32[0]; i64[] 0");
    check(
        NonMaxSuppression { score_threshold: f32::NEG_INFINITY, ..rule },
        &["f32[1,3,4] ..", "f32[1,1,3] -2 -1 0.5"],
        "i64[3,3] 0 0 2 0 0 1 0 0 0; f32[3] 0.5 -1 -2; i64[] 3",
    );
}

#[test]
fn detection_post_processing() {
    let fast = DetectionPostProcess {
        max_detections: 2,
        classes_per_detection: 1,
        detections_per_class: 1,
        classes: 2,
        score_threshold: 0.25,
        iou_threshold: 0.5,
        scales: [10.0, 8.0, 5.0, 4.0],
        regular: false,
    };
    let inputs =
        &["f32[1,3,4] ~0", "u8:0.125:1[1,3,3] 9 7 2 9 8 6 9 1 3", "f32[3,4] 0.5 0.5 1 1 0.5 0.5 1 1 5 5 1 2"];
    check(
        fast,
        inputs,
        "f32[1,2,4] -0.0857014 -0.09375 1.1357 0.90625 4.42439 4.45588 5.37561 5.91912; f32[1,2] 0 1;
             f32[1,2] 0.875 0.25; f32[1] 2",
    );
    check(
        DetectionPostProcess { regular: true, ..fast },
        inputs,
        "f32[1,2,4] -0.0857014 -0.09375 1.1357 0.90625 -0.0857014 -0.09375 1.1357 0.90625; f32[1,2] 0
             1; f32[1,2] 0.875 0.625; f32[1] 2",
    );
    check(
        DetectionPostProcess { classes_per_detection: 2, ..fast },
        inputs,
        "f32[1,4,4] -0.0857014 -0.09375 1.1357 0.90625 -0.0857014 -0.09375 1.1357 0.90625 4.42439
             4.45588 5.37561 5.91912 4.42439 4.45588 5.37561 5.91912; f32[1,4] 0 1 1 0; f32[1,4] 0.875
             0.625 0.25 0; f32[1] 2",
    );
    // With more classes than are searched at once, the best may lie in any part of the row.
    check(
        DetectionPostProcess { classes: 19, ..fast },
        &[
            "f32[1,2,4] ~0",
            "i8:1:0[1,2,20] 9 0 3 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
             5",
            "f32[2,4] 0 0 1 1 5 5 1 1",
        ],
        "f32[1,2,4] 4.4143 4.40625 5.6357 5.40625 -0.577419 -0.620919 0.327419 0.745919; f32[1,2] 18
             1; f32[1,2] 5 3; f32[1] 2",
    );
}
