//! Worked examples of the lowerings, other than the recurrent ones.

use inferrite_core::DataType;
use inferrite_core::lowering::*;

use crate::notation::{check, check_as, extents, refuse};

#[test]
fn shapes() {
    check(Squeeze { axes: None }, &["f32[1,2,1] .."], "f32[2] ..");
    check(Squeeze { axes: Some(vec![-1]) }, &["f32[1,2,1] .."], "f32[1,2] ..");
    refuse(Squeeze { axes: Some(vec![1]) }, &["f32[1,2,1] .."], "size 1");
    check(ExpandDims { axes: vec![-1, 1] }, &["f32[2,3] .."], "f32[2,1,3,1] ..");
    refuse(ExpandDims { axes: vec![0, -3] }, &["f32[2] .."], "twice");
    check(Flatten { axis: -1 }, &["f32[2,3,4] .."], "f32[6,4] ..");
    check(Flatten { axis: 1 }, &["f32[2] .."], "f32[2,1] ..");
    check(ShapeOf { dtype: DataType::I32 }, &["f32[2,0,3]"], "i32[3] 2 0 3");
    check(Rank { dtype: DataType::I64 }, &["f32[2,0,3]"], "i64[] 3");
}

#[test]
fn generated_tensors() {
    check(Fill, &["i32[2] 1 2", "u8:0.5:3[1] 7"], "u8:0.5:3[1,2] 7 7");
    refuse(Fill, &["i32[1] -1", "f32[] 7"], "negative");
    check(Range, &["i32[] 10", "i32[] 3", "i32[] -3"], "i32[3] 10 7 4");
    check(Range, &["i64[] 0", "i64[] 200", "i64[] 1"], "i64[200] ..");
    check(Range, &["f32[] 1", "f32[] 2", "f32[] 0.4"], "f32[3] 1 1.4 1.8");
    check(Range, &["i32[] 5", "i32[] 3", "i32[] 1"], "i32[0]");
    refuse(Range, &["f32[] 0", "f32[] 1", "f32[] 0"], "do not lead");
    check(
        Tile { repeats: extents(&[2, 1, 2]) },
        &["u8[2,1,2] .."],
        "u8[4,1,4] 0 1 0 1 2 3 2 3 0 1 0 1 2 3 2 3",
    );
    check(Tile { repeats: vec![0.into()] }, &["u8[2] .."], "u8[0]");
    check(
        OneHot { axis: 0, depth: 3, wrap_negative: true },
        &["i64[3] 1 -1 3", "f32[] 5", "f32[] 2"],
        "f32[3,3] 2 2 2 5 2 2 2 5 2",
    );
    check(
        OneHot { axis: -1, depth: 2, wrap_negative: false },
        &["i32[2] 1 -1", "bool[] 1", "bool[] 0"],
        "bool[2,2] 0 1 0 0",
    );
    check(
        Trilu { upper: true, diagonal: 1.into() },
        &["i32[2,2,3] .."],
        "i32[2,2,3] 0 1 2 0 0 5 0 7 8 0 0 11",
    );
    check(Trilu { upper: false, diagonal: (-1).into() }, &["u8:1:9[2,2] .."], "u8:1:9[2,2] 9 9 2 9");
}

#[test]
fn splitting_and_stacking() {
    check(Split { axis: -1, parts: Parts::Equal(2) }, &["i32[2,2] .."], "i32[2,1] 0 2; i32[2,1] 1 3");
    check(Split { axis: 0, parts: Parts::Chunks(3) }, &["i32[5] .."], "i32[2] 0 1; i32[2] 2 3; i32[1] 4");
    check(
        Split { axis: 0, parts: Parts::Sizes(extents(&[1, -1, 0])) },
        &["i32[3] .."],
        "i32[1] 0; i32[2] 1 2; i32[0]",
    );
    refuse(Split { axis: 0, parts: Parts::Sizes(extents(&[1, 1])) }, &["i32[3] .."], "cannot be split");
    check(Stack { axis: -1 }, &["u8[2] 1 2", "u8[2] 3 4"], "u8[2,2] 1 3 2 4");
    check(Unstack { axis: 1, count: 2 }, &["u8[2,2] .."], "u8[2] 0 2; u8[2] 1 3");
    check(Reverse { axes: vec![-1, 0] }, &["u8[2,2,2] .."], "u8[2,2,2] 5 4 7 6 1 0 3 2");
    check(
        ReverseSequence { batch_axis: 1, time_axis: 0 },
        &["f32[3,2,2] ..", "i64[2] 3 2"],
        "f32[3,2,2] 8 9 6 7 4 5 2 3 0 1 10 11",
    );
    check(
        ReverseSequence { batch_axis: 0, time_axis: 1 },
        &["i32[2,3] ..", "i64[2] 2 3"],
        "i32[2,3] 1 0 2 5 4 3",
    );
    check(
        ReverseSequence { batch_axis: 1, time_axis: 3 },
        &["i32[2,2,2,3] ..", "i64[2] 3 2"],
        "i32[2,2,2,3] 2 1 0 5 4 3 7 6 8 10 9 11 14 13 12 17 16 15 19 18 20 22 21 23",
    );
    check(
        ReverseSequence { batch_axis: 2, time_axis: 0 },
        &["i32[2,2,2,2] ..", "i64[2] 1 2"],
        "i32[2,2,2,2] 0 1 10 11 4 5 14 15 8 9 2 3 12 13 6 7",
    );
}

#[test]
fn strided_slices() {
    let slice = |begin: &[i64], end: &[i64], strides: &[i64]| StridedSlice {
        begin: extents(begin),
        end: extents(end),
        strides: strides.into(),
        ..StridedSlice::default()
    };
    check(StridedSlice { shrink_mask: 1, ..slice(&[-1], &[0], &[1]) }, &["f32[4] .."], "f32[] 3");
    check(StridedSlice { end_mask: 1, ..slice(&[3], &[0], &[-1]) }, &["f32[5] .."], "f32[4] 3 2 1 0");
    check(
        StridedSlice {
            ellipsis_mask: 1,
            begin_mask: 2,
            end_mask: 4,
            ..slice(&[0, 1, 2], &[0, 1, 0], &[1; 3])
        },
        &["f32[2,2,2,4] .."],
        "f32[2,2,1,2] 2 3 10 11 18 19 26 27",
    );
    check(slice(&[0], &[1], &[1]), &["f32[3,2,2] .."], "f32[1,2,2] 0 1 2 3");
    check(
        StridedSlice { new_axis_mask: 5, ellipsis_mask: 2, ..slice(&[0; 4], &[9; 4], &[2; 4]) },
        &["f32[2,3] .."],
        "f32[1,2,1,2] 0 2 3 5",
    );
    check(StridedSlice { end_is_offset: true, ..slice(&[-2], &[2], &[1]) }, &["f32[5] .."], "f32[2] 3 4");
    refuse(slice(&[0, 0], &[1, 1], &[1, 1]), &["f32[2] .."], "does not fit");
}

#[test]
fn blocks() {
    check(ChannelShuffle { axis: -1, groups: 2 }, &["u8[1,6] .."], "u8[1,6] 0 3 1 4 2 5");
    let order = DepthOrder::BlocksFirst;
    let spread = "f32[1,2,4,2] 0 1 2 3 8 9 10 11 4 5 6 7 12 13 14 15";
    check(DepthToSpace { block: 2, order }, &["f32[1,1,2,8] .."], spread);
    check(SpaceToDepth { block: 2, order }, &[spread], "f32[1,1,2,8] ..");
    let order = DepthOrder::ChannelsFirst;
    let spread = "f32[1,2,4,2] 0 4 1 5 8 12 9 13 2 6 3 7 10 14 11 15";
    check(DepthToSpace { block: 2, order }, &["f32[1,1,2,8] .."], spread);
    check(SpaceToDepth { block: 2, order }, &[spread], "f32[1,1,2,8] ..");
    let block = vec![2, 3];
    let margins = vec![[0, 0], [1, 0]];
    let batched = "i32[12,1,1,1] 0 0 0 4 1 5 0 0 2 6 3 7";
    check(SpaceToBatch { block: block.clone(), padding: margins.clone() }, &["i32[2,2,2,1] .."], batched);
    check(BatchToSpace { block, crops: margins }, &[batched], "i32[2,2,2,1] ..");
    refuse(SpaceToDepth { block: 2, order }, &["f32[1,3,2,1] .."], "not a multiple of 2");
}

#[test]
fn normalisations() {
    check(
        BatchNorm { epsilon: 0.01 },
        &["f32[2,2] ~0", "f32[2] 1 -2", "f32[2] 4 0.5", "f32[2] 3 5", "f32[2] 7 9"],
        "f32[2,2] 3.62921 26.5035 4.75281 31.7546",
    );
    check(
        InstanceNorm { epsilon: 0.01 },
        &["f32[1,2,2,2] ~0", "f32[2] 3 5", "f32[2] 7 9"],
        "f32[1,2,2,2] 3.0034 10.6991 5.6678 15.7963 8.3322 2.20372 10.9966 7.30093",
    );
    check(
        GroupNorm { groups: 2, epsilon: 0.01 },
        &["f32[1,2,4] ~0", "f32[4] 1 2 3 4", "f32[4] .."],
        "f32[1,2,4] -1.29794 3.24975 -1.89381 7.49951 0.778761 -0.211406 4.33628 0.577187",
    );
    check(L2Norm { axis: 0, epsilon: 1e-6 }, &["f16[2,2] 3000 0 4000 0"], "f16[2,2] 0.6 0 0.8 0");
    check_as(L2Norm { axis: -1, epsilon: 1e-6 }, &["u8:2:10[2] 7 14"], "i8:0.0078125:0[2] -77 102");
    let local = |size, across_channels| LocalResponseNorm {
        size,
        alpha: 0.5,
        beta: 0.75,
        bias: 2.0,
        across_channels,
    };
    check(
        local(3, true),
        &["f32[1,1,2,4] ~0"],
        "f32[1,1,2,4] -0.561578 0.217647 -0.217647 0.561578 0.133315 -0.345336 0.464323 0",
    );
    check(local(2, false), &["f32[1,2,2,1] 1 2 3 4"], "f32[1,2,2,1] 0.119444 0.310202 0.403734 0.711312");
}

#[test]
fn linear_layers() {
    check(
        FullyConnected { keep_dims: false },
        &["f32[1,2,2] ~0", "f32[2,4] ~1", "f32[2] 1 2"],
        "f32[1,2] 1.1875 2.1875",
    );
    // The result is beyond the input's range, so it must not pass through the input's quantized type.
    check_as(
        FullyConnected { keep_dims: true },
        &["i8:0.1:0[1,1,2] 100 90", "i8:1:0[1,2] 50 7"],
        "i8:5:0[1,1,1] 113",
    );
    check(
        FakeQuantize { min: -0.1, max: 63.65, bits: 8, narrow_range: false },
        &["f32[5] -0.1 0.1 0.125 0.4 70"],
        "f32[5] 0 0 0.25 0.5 63.75",
    );
    check(
        FakeQuantize { min: -1.0, max: 1.0, bits: 2, narrow_range: true },
        &["f32[3] -3 -0.5 0.6"],
        "f32[3] -1 0 1",
    );
    check(
        RotaryEmbedding { interleaved: false },
        &["f32[1,2,2,4] ..", "f32[1,2,2] ~1", "f32[1,2,2] ~2"],
        "f32[1,2,2,4] -0.5 3.5 -1 3 -3.5 11.5 -2 5 -8 -6.75 10.5 -8.25 -11 -9.75 15.5 -11.25",
    );
    check(
        RotaryEmbedding { interleaved: true },
        &["f32[1,2,1,6] ..", "f32[3,2] ~1", "f32[3,2] ~2", "i64[1,2] 2 0"],
        "f32[1,2,1,6] 1 1 -2.25 1.5 4 5 -4.75 -2 16.75 5.25 10 11",
    );
}

#[test]
fn einsum() {
    let einsum = |equation: &str| Einsum { equation: equation.into() };
    check(einsum("ba"), &["i32[2,3] ~0"], "i32[3,2] -5 5 2 1 -2 -3");
    check(einsum("nd,dn->n"), &["i32[2,3] ..", "i32[3,2] .."], "i32[2] 10 40");
    check(einsum("bji,bj->bi"), &["i32[2,3,2] ..", "i32[2,3] .."], "i32[2,2] 10 13 100 112");
    check(einsum("jb,bij->ib"), &["i32[3,2] ..", "i32[2,2,3] .."], "i32[2,2] 10 67 28 94");
    check(einsum("bji,bj->bi"), &["i32[2,40,2] ..", "i32[2,40] .."], "i32[2,2] 41080 41860 293880 296260");
    check(einsum("ii"), &["i32[3,3] ~0"], "i32[] -8");
    check(einsum("iji->ji"), &["i32[2,3,2] ~0"], "i32[3,2] -5 0 -2 3 1 -5");
    check(
        einsum("...ij, ...jk -> ...ki"),
        &["i32[2,1,1,3] ~0", "i32[2,3,2] ~1"],
        "i32[2,2,2,1] 4 -31 14 -21 -21 22 -27 16",
    );
    check(einsum("ki,jk"), &["i32[3,2] ~0", "i32[2,3] ~1"], "i32[2,2] 1 7 18 14");
    check(einsum("i,j"), &["i32[2] ~0", "i32[3] ~1"], "i32[2,3] 10 -25 -5 -4 10 2");
    check(einsum("ij,ij->i"), &["i32[2,1] ~0", "i32[2,3] ~1"], "i32[2] -20 2");
    check(
        einsum("ab,bc,cd,e->da"),
        &["i32[2,3] ~0", "i32[3,2] ~1", "i32[2,2] ~2", "i32[2] ~3"],
        "i32[2,2] -480 268 -48 252",
    );
    check(
        einsum("bqhd,bkhd->bhqk"),
        &["i32[1,2,2,3] ~0", "i32[1,2,2,3] ~1"],
        "i32[1,2,2,2] 18 28 -12 -12 -11 -17 -13 -7",
    );
    check(einsum(",i->"), &["i32[] ~0", "i32[3] ~1"], "i32[] -20");
    check(einsum("ik,kj"), &["i32[2,0] ~0", "i32[0,1] ~1"], "i32[2,1] 0 0");
    refuse(einsum("ij->ik"), &["f32[2,3] .."], "does not fit");
    refuse(einsum("ij,j"), &["f32[2,3] .."], "does not fit");
    refuse(einsum("i"), &["f32[2,3] .."], "does not fit");
    refuse(einsum("ii"), &["f32[2,3] .."], "does not fit");
    refuse(einsum("i.j"), &["f32[2,3] .."], "does not fit");
}

#[test]
fn spectra() {
    check(
        Stft { frame_len: 4, step: 3, onesided: true },
        &["f32[1,8,1] ~0", "f32[4] 1 2 3 4"],
        "f32[1,2,3,2] 3.25 0 0.25 4 -8.75 0 3.5 0 3.5 3.5 -5.5 0",
    );
    // Frames with gaps between them, and a step that is never taken.
    let signal = "f32[1,7,1] 1 2 3 4 5 6 8";
    check(Stft { frame_len: 2, step: 5, onesided: true }, &[signal], "f32[1,2,2,2] 3 0 -1 0 14 0 -2 0");
    check(Stft { frame_len: 2, step: usize::MAX / 4, onesided: true }, &[signal], "f32[1,1,2,2] 3 0 -1 0");
    check(
        Rfft2d { lengths: [2, 4] },
        &["f32[1,3,3] ~0"],
        "f32[1,2,3,2] -0.5 0 1.25 -0.75 -2 0 -2 0 -2.75 -0.25 -2.5 0",
    );
    check(
        Rfft2d { lengths: [1, 4] },
        &["f32[2,1,4] ~0"],
        "f32[2,1,3,2] 0 0 -0.75 0.75 -3.5 0 0.5 0 -0.75 0.75 2 0",
    );
}
