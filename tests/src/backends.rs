//! Every family of layers on every backend, against the reference. The table is at the end of the file.

/// Makes a module for each backend, with a test for each family: `simd::conv_f32`, `opencl::conv_f32` and so on.
///
/// A row is `test name: generator(kind of types), simd, opencl;`. The last two are the percentages of the cases
/// that those backends must accept, so that neither passes by declining, or `declines` for a backend that must
/// accept none. The reference must accept all.
macro_rules! families {
    ($($name:ident: $generator:ident($kind:ident), $simd:tt, $opencl:tt;)*) => {
        families!(@module reference, cases: 16, $($name $generator $kind 100)*);
        #[cfg(feature = "simd")]
        families!(@module simd, cases: 48, $($name $generator $kind $simd)*);
        #[cfg(feature = "opencl")]
        families!(@module opencl, cases: 8, $($name $generator $kind $opencl)*);
    };
    (@module $backend:ident, cases: $cases:literal, $($name:ident $generator:ident $kind:ident $coverage:tt)*) => {
        mod $backend {
            use crate::harness::{Case, Coverage, Kind, agrees_with_reference, for_all_covering};
            $(
                #[test]
                fn $name() {
                    let generate = |case: &mut Case| crate::layers::$generator(case, Kind::$kind);
                    let agrees = |case: &Case| agrees_with_reference(crate::subjects::$backend(), case);
                    for_all_covering($cases, families!(@coverage $coverage), generate, agrees);
                }
            )*
        }
    };
    (@coverage declines) => { Coverage::Declined };
    (@coverage $percent:literal) => { Coverage::Percent($percent) };
}

families! {
    conv_f32: conv(F32), 100, 60;
    conv_half: conv(Half), 100, 25;
    conv_lowered: conv(Lowered), 100, 60;
    conv_narrowed: conv(Narrowed), 100, 25;
    conv_q8: conv(Q8), 100, 50;
    conv_q16: conv(Q16), 75, declines;
    conv_dynamic: conv(Dynamic), 100, 25;
    winograd_f32: winograd(F32), 100, 75;
    winograd_q8: winograd(Q8), 100, 50;
    depthwise_f32: depthwise(F32), 100, 60;
    depthwise_half: depthwise(Half), 100, 25;
    depthwise_lowered: depthwise(Lowered), 100, 60;
    depthwise_narrowed: depthwise(Narrowed), 100, 25;
    depthwise_q8: depthwise(Q8), 100, 50;
    depthwise_q16: depthwise(Q16), 75, declines;
    depthwise_dynamic: depthwise(Dynamic), 100, 25;
    transpose_conv_f32: transpose_conv(F32), 100, 25;
    transpose_conv_half: transpose_conv(Half), 100, 75;
    transpose_conv_q8: transpose_conv(Q8), 100, 75;
    matmul_f32: matmul(F32), 100, 60;
    matmul_half: matmul(Half), 100, 25;
    matmul_lowered: matmul(Lowered), 100, 60;
    matmul_narrowed: matmul(Narrowed), 100, 25;
    matmul_q8: matmul(Q8), 100, 50;
    matmul_q16: matmul(Q16), 40, declines;
    matmul_dynamic: matmul(Dynamic), 100, 25;
    matmul_integer: matmul(Integer), 25, declines;
    block_matmul_f32: block_matmul(F32), 100, 100;
    block_matmul_half: block_matmul(Half), 100, 100;
    attention_f32: attention(F32), 100, 75;
    attention_half: attention(Half), 100, 75;
    attention_lowered: attention(Lowered), 100, 75;
    recurrence_f32: recurrence(F32), 100, 100;
    recurrence_half: recurrence(Half), 100, 100;
    integer_lstm: integer_lstm(Integer), 100, 100;
    rotary_f32: rotary(F32), 100, 100;
    rotary_half: rotary(Half), 100, 100;
    growing_cache_f32: growing_cache(F32), 100, 100;
    pool_f32: pool(F32), 100, 60;
    pool_half: pool(Half), 100, 25;
    pool_q8: pool(Q8), 100, 60;
    pool_q16: pool(Q16), 100, 75;
    resize_f32: resize(F32), 100, 40;
    resize_half: resize(Half), 100, 20;
    resize_q8: resize(Q8), 100, 40;
    resize_q16: resize(Q16), 100, 75;
    picture_resize_f32: picture_resize(F32), 100, 40;
    picture_resize_q8: picture_resize(Q8), 100, 40;
    picture_resize_integer: picture_resize(Integer), 100, 40;
    unary_f32: unary(F32), 100, 60;
    unary_half: unary(Half), 100, 25;
    unary_q8: unary(Q8), 100, 60;
    unary_q16: unary(Q16), 100, 75;
    unary_integer: unary(Integer), 100, 75;
    binary_f32: binary(F32), 100, 60;
    binary_half: binary(Half), 100, 25;
    binary_q8: binary(Q8), 100, 60;
    binary_q16: binary(Q16), 100, 75;
    binary_integer: binary(Integer), 100, 20;
    compare: compare(Any), 75, 40;
    select: select(Any), 100, 40;
    cast: cast(Any), 100, 40;
    quantize_q8: quantize(Q8), 100, 50;
    quantize_q16: quantize(Q16), 100, 75;
    dequantize_q8: dequantize(Q8), 100, 50;
    dequantize_q16: dequantize(Q16), 100, 75;
    reduce_f32: reduce(F32), 100, 60;
    reduce_half: reduce(Half), 100, 25;
    reduce_q8: reduce(Q8), 100, 60;
    reduce_q16: reduce(Q16), 100, 75;
    reduce_integer: reduce(Integer), 75, 75;
    arg_reduce: arg_reduce(Any), 75, 40;
    cumulative: cumulative(Any), 75, 75;
    top_k: top_k(Any), 100, 100;
    softmax_f32: softmax(F32), 100, 60;
    softmax_half: softmax(Half), 100, 25;
    softmax_q8: softmax(Q8), 100, 60;
    softmax_q16: softmax(Q16), 100, 75;
    layer_norm_f32: layer_norm(F32), 100, 50;
    layer_norm_half: layer_norm(Half), 100, 20;
    layer_norm_q8: layer_norm(Q8), 100, 75;
    transpose: transpose(Any), 100, 50;
    broadcast: broadcast(Any), 100, 50;
    slice: slice(Any), 100, 50;
    concat: concat(Any), 100, 50;
    pad: pad(Any), 100, 50;
    gather: gather(Any), 100, 50;
    block_gather_f32: block_gather(F32), 100, 100;
    block_gather_half: block_gather(Half), 100, 100;
    scatter: scatter(Any), 75, 75;
    update: update(Any), 100, 50;
    non_zero: non_zero(Any), 100, declines;
    large_non_zero: large_non_zero(Any), 100, declines;
    grid_sample_f32: grid_sample(F32), 100, declines;
    grid_sample_half: grid_sample(Half), 100, declines;
    grid_sample_q8: grid_sample(Q8), 100, declines;
    planar_grid_sample: planar_grid_sample(F32), 100, declines;
    roi_align_f32: roi_align(F32), 100, declines;
    roi_align_half: roi_align(Half), 100, declines;
    roi_align_q8: roi_align(Q8), 100, declines;
    planar_roi_align: planar_roi_align(F32), 100, declines;
    dft_f32: dft(F32), 100, declines;
    dft_half: dft(Half), 100, declines;
    large_dft: large_dft(F32), 100, declines;
    non_max_suppression_f32: non_max_suppression(F32), 100, declines;
    non_max_suppression_half: non_max_suppression(Half), 100, declines;
    non_max_suppression_q8: non_max_suppression(Q8), 100, declines;
    detection_f32: detection(F32), 100, declines;
    detection_q8: detection(Q8), 100, declines;
    empty_input_f32: empty_input(F32), 100, declines;
    empty_input_half: empty_input(Half), 100, declines;
    conv_chain_f32: conv_chain(F32), 100, 50;
    conv_chain_half: conv_chain(Half), 100, 20;
    conv_chain_lowered: conv_chain(Lowered), 100, 50;
    conv_chain_narrowed: conv_chain(Narrowed), 100, 20;
    conv_chain_q8: conv_chain(Q8), 100, 40;
    winograd_chain_f32: winograd_chain(F32), 100, 75;
    winograd_chain_q8: winograd_chain(Q8), 100, 25;
    matmul_chain_f32: matmul_chain(F32), 100, 50;
    matmul_chain_half: matmul_chain(Half), 100, 20;
    matmul_chain_lowered: matmul_chain(Lowered), 100, 50;
    matmul_chain_q8: matmul_chain(Q8), 100, 40;
    matmul_chain_dynamic: matmul_chain(Dynamic), 100, 25;
    block_f32: block(F32), 100, 50;
    block_half: block(Half), 100, 20;
    block_lowered: block(Lowered), 100, 50;
    block_narrowed: block(Narrowed), 100, 20;
    block_q8: block(Q8), 100, 40;
    gate_f32: gate(F32), 100, 75;
    gate_q8: gate(Q8), 100, 50;
    elementwise_chain_f32: elementwise_chain(F32), 100, 90;
    elementwise_chain_q8: elementwise_chain(Q8), 100, 90;
}
