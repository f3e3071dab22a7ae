//! Every family of layers on every backend, against the reference.

/// Makes a module for each backend, with a test for each family.
///
/// A row names the test, its generator and its types. Then come the percentages of its cases that the SIMD and
/// OpenCL backends must accept, so that neither passes by declining. The reference must accept all.
macro_rules! families {
    ($($name:ident: $generator:ident($kind:ident), $simd:literal, $opencl:literal;)*) => {
        families!(@module reference, 16, $($name $generator $kind 100)*);
        #[cfg(feature = "simd")]
        families!(@module simd, 48, $($name $generator $kind $simd)*);
        #[cfg(feature = "opencl")]
        families!(@module opencl, 16, $($name $generator $kind $opencl)*);
    };
    (@module $backend:ident, $cases:literal, $($name:ident $generator:ident $kind:ident $percent:literal)*) => {
        mod $backend {
            use crate::harness::{Case, Kind, agrees_with_reference, for_all};
            $(
                #[test]
                fn $name() {
                    let build = |case: &mut Case| crate::layers::$generator(case, Kind::$kind);
                    for_all($cases, $percent, build, |case| agrees_with_reference(crate::subjects::$backend(), case));
                }
            )*
        }
    };
}

families! {
    conv_f32: conv(F32), 75, 60;
    conv_half: conv(Half), 75, 25;
    conv_lowered: conv(Lowered), 75, 60;
    conv_q8: conv(Q8), 60, 50;
    conv_q16: conv(Q16), 50, 0;
    conv_dynamic: conv(Dynamic), 50, 25;
    winograd_f32: winograd(F32), 75, 75;
    depthwise_f32: depthwise(F32), 75, 60;
    depthwise_half: depthwise(Half), 75, 25;
    depthwise_lowered: depthwise(Lowered), 75, 60;
    depthwise_q8: depthwise(Q8), 60, 50;
    depthwise_q16: depthwise(Q16), 50, 0;
    depthwise_dynamic: depthwise(Dynamic), 50, 25;
    transpose_conv_f32: transpose_conv(F32), 50, 25;
    transpose_conv_half: transpose_conv(Half), 50, 0;
    transpose_conv_q8: transpose_conv(Q8), 0, 0;
    matmul_f32: matmul(F32), 75, 60;
    matmul_half: matmul(Half), 75, 25;
    matmul_lowered: matmul(Lowered), 75, 60;
    matmul_q8: matmul(Q8), 60, 50;
    matmul_q16: matmul(Q16), 50, 0;
    matmul_dynamic: matmul(Dynamic), 50, 25;
    matmul_integer: matmul(Integer), 0, 0;
    attention_f32: attention(F32), 100, 0;
    attention_half: attention(Half), 75, 0;
    attention_lowered: attention(Lowered), 100, 0;
    pool_f32: pool(F32), 90, 60;
    pool_half: pool(Half), 90, 25;
    pool_q8: pool(Q8), 90, 60;
    pool_q16: pool(Q16), 50, 0;
    resize_f32: resize(F32), 60, 40;
    resize_half: resize(Half), 60, 20;
    resize_q8: resize(Q8), 60, 40;
    resize_q16: resize(Q16), 0, 0;
    unary_f32: unary(F32), 90, 60;
    unary_half: unary(Half), 90, 25;
    unary_q8: unary(Q8), 90, 60;
    unary_q16: unary(Q16), 50, 0;
    unary_integer: unary(Integer), 40, 0;
    binary_f32: binary(F32), 90, 60;
    binary_half: binary(Half), 90, 25;
    binary_q8: binary(Q8), 90, 60;
    binary_q16: binary(Q16), 50, 0;
    binary_integer: binary(Integer), 40, 20;
    compare: compare(Any), 50, 40;
    select: select(Any), 50, 40;
    cast: cast(Any), 50, 40;
    quantize_q8: quantize(Q8), 60, 50;
    quantize_q16: quantize(Q16), 50, 0;
    dequantize_q8: dequantize(Q8), 60, 50;
    dequantize_q16: dequantize(Q16), 50, 0;
    reduce_f32: reduce(F32), 90, 60;
    reduce_half: reduce(Half), 90, 25;
    reduce_q8: reduce(Q8), 90, 60;
    reduce_q16: reduce(Q16), 50, 0;
    reduce_integer: reduce(Integer), 40, 0;
    arg_reduce: arg_reduce(Any), 75, 40;
    cumulative: cumulative(Any), 0, 0;
    top_k: top_k(Any), 0, 0;
    softmax_f32: softmax(F32), 90, 60;
    softmax_half: softmax(Half), 90, 25;
    softmax_q8: softmax(Q8), 90, 60;
    softmax_q16: softmax(Q16), 50, 0;
    layer_norm_f32: layer_norm(F32), 60, 50;
    layer_norm_half: layer_norm(Half), 60, 20;
    layer_norm_q8: layer_norm(Q8), 0, 0;
    transpose: transpose(Any), 90, 50;
    broadcast: broadcast(Any), 90, 50;
    slice: slice(Any), 90, 50;
    concat: concat(Any), 90, 50;
    pad: pad(Any), 90, 50;
    gather: gather(Any), 90, 50;
    scatter: scatter(Any), 0, 0;
    non_zero: non_zero(Any), 0, 0;
    conv_chain_f32: conv_chain(F32), 70, 50;
    conv_chain_half: conv_chain(Half), 70, 20;
    conv_chain_lowered: conv_chain(Lowered), 70, 50;
    conv_chain_q8: conv_chain(Q8), 50, 40;
    winograd_chain_f32: winograd_chain(F32), 75, 75;
    matmul_chain_f32: matmul_chain(F32), 70, 50;
    matmul_chain_half: matmul_chain(Half), 70, 20;
    matmul_chain_lowered: matmul_chain(Lowered), 70, 50;
    matmul_chain_q8: matmul_chain(Q8), 50, 40;
    matmul_chain_dynamic: matmul_chain(Dynamic), 50, 25;
    block_f32: block(F32), 70, 50;
    block_half: block(Half), 70, 20;
    block_lowered: block(Lowered), 70, 50;
    block_q8: block(Q8), 50, 40;
    gate_f32: gate(F32), 75, 75;
    gate_q8: gate(Q8), 60, 50;
    elementwise_chain_f32: elementwise_chain(F32), 100, 90;
    elementwise_chain_q8: elementwise_chain(Q8), 100, 90;
}
