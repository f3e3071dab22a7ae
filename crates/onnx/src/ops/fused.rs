//! The fused float operators that ONNX Runtime's optimiser writes into models.

use inferrite_core::layer::{Axes, LayerNorm, MatMul, UnaryOp};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure};

use super::activation::{self, Parameter};
use super::conv::Convolution;
use super::elementwise::swish;
use super::matmul::{Gemm, as_matrices};
use super::normalize::layer_norm;
use super::{Operator, vision};
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

/// The optimiser puts this one in the standard domain.
pub const OPERATORS: &[Operator] = &[("SimplifiedLayerNormalization", |n| layer_norm(n, false))];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("BiasAdd", |n| n.lower(|g, [x, bias, skip], []| g.add(x, bias).and_then(|y| g.add(y, skip)))),
    ("BiasGelu", |n| with_bias(n, UnaryOp::Gelu)),
    ("BiasSplitGelu", bias_split_gelu),
    ("FastGelu", |n| with_bias(n, UnaryOp::GeluTanh)),
    ("FusedConv", fused_conv),
    ("FusedGemm", fused_gemm),
    ("FusedMatMul", fused_matmul),
    ("Gelu", |n| n.layer(1, UnaryOp::Gelu)),
    ("GemmFastGelu", gemm_fast_gelu),
    ("GridSample", vision::grid_sample),
    ("MatMulNBits", matmul_n_bits),
    ("QuickGelu", |n| n.or("alpha", 1.702).and_then(|alpha| n.lower(move |g, [x], []| swish(g, x, alpha)))),
    ("SkipLayerNormalization", skip_layer_norm),
    ("SkipSimplifiedLayerNormalization", skip_rms_norm),
    ("TransposeMatMul", fused_matmul),
];

fn with_bias(n: &mut Node, op: UnaryOp) -> Outputs {
    n.lower(move |g, [x], [bias]| g.add_bias(x, bias).and_then(|x| g.unary(op, x)))
}

/// The first half of the last axis, times the GELU of the second.
fn bias_split_gelu(n: &mut Node) -> Outputs {
    n.lower(|g, [x, bias], []| {
        let x = g.add(x, bias)?;
        let axis = g.shape(x).axis(-1)?;
        let width = g.shape(x)[axis];
        ensure!(width.is_multiple_of(2), "the last axis of {} has no halves", g.info(x));
        let (values, gates) = (g.slice(x, axis, 0..width / 2)?, g.slice(x, axis, width / 2..width)?);
        let gates = g.unary(UnaryOp::Gelu, gates)?;
        g.mul(values, gates)
    })
}

fn gemm_fast_gelu(n: &mut Node) -> Outputs {
    n.lower(|g, [x, weights], [bias]| {
        let y = as_matrices(g, x, weights, |g, x, weights| {
            g.layer(MatMul::default(), [Some(x), Some(weights), bias])
        })?;
        g.unary(UnaryOp::GeluTanh, y)
    })
}

/// The activation of a fused convolution, if it has one. Its parameters are a list.
pub fn conv_activation(n: &mut Node) -> crate::Result<Option<Layer>> {
    let mut parameters = n.or::<Vec<f32>>("activation_params", Vec::new())?.into_iter();
    n.get("activation")?.map(|name| activation::by_name(name, |_| parameters.next())).transpose()
}

fn fused_conv(n: &mut Node) -> Outputs {
    let (conv, activation) = (Convolution::read(n)?, conv_activation(n)?);
    n.lower(move |g, [x, filter], [bias, residual]| {
        let y = conv.apply(g, [x, filter], bias, &g.dtype(x).into())?;
        let y = g.add_bias(y, residual)?;
        activation.clone().map_or(Ok(y), |activation| g.layer(activation, [y]))
    })
}

fn fused_gemm(n: &mut Node) -> Outputs {
    let (alpha, beta, gamma) =
        (n.get("activation_alpha")?, n.get("activation_beta")?, n.get("activation_gamma")?);
    let given = |parameter| match parameter {
        Parameter::Alpha => alpha,
        Parameter::Beta => beta,
        Parameter::Gamma => gamma,
    };
    let activation = n.get("activation")?.map(|name| activation::by_name(name, given)).transpose()?;
    let gemm = Gemm::read(n)?;
    n.lower(move |g, [a, b], [c]| {
        let y = gemm.apply(g, a, b, c)?;
        activation.clone().map_or(Ok(y), |activation| g.layer(activation, [y]))
    })
}

fn fused_matmul(n: &mut Node) -> Outputs {
    let (transposed, alpha) = ([n.or("transA", false)?, n.or("transB", false)?], n.or("alpha", 1.0)?);
    let rotated = [n.or("transBatchA", false)?, n.or("transBatchB", false)?];
    n.lower(move |g, [a, b], []| {
        let mut rotate = |x, wanted| if wanted { g.move_axis(x, 0, g.shape(x).axis(-2)?) } else { Ok(x) };
        let (a, b) = (rotate(a, rotated[0])?, rotate(b, rotated[1])?);
        let (transpose_a, transpose_b) = (transposed[0] && g.rank(a) > 1, transposed[1] && g.rank(b) > 1);
        let product = MatMul { transpose_a, transpose_b, ..MatMul::default() };
        as_matrices(g, a, b, |g, a, b| g.layer(product, [a, b])).and_then(|y| g.scale(y, alpha))
    })
}

/// A product with weights of a few bits, in blocks that each have a scale. They are widened when packed.
fn matmul_n_bits(n: &mut Node) -> Outputs {
    // This permits less precise arithmetic.
    n.irrelevant("accuracy_level");
    let (depth, outputs): (usize, usize) = (n.required("K")?, n.required("N")?);
    let (bits, block): (usize, usize) = (n.or("bits", 4)?, n.required("block_size")?);
    ensure!([2, 4, 8].contains(&bits) && block > 0, "{bits} bits in blocks of {block} are not supported");
    ensure!(n.input(4).is_none(), "g_idx is not supported");
    let (per_byte, blocks) = (8 / bits, depth.div_ceil(block));
    n.lower(move |g, [a, packed, scales], [zeros, _, bias]| {
        let dtype = g.dtype(scales);
        let unpack = |g: &mut StaticGraph, bytes: ValueId, less: f64| -> Lowered {
            ensure!(g.dtype(bytes) == DataType::U8, "expected packed bytes, found {}", g.info(bytes));
            let field = |at: usize| ((at / per_byte) >> (at % per_byte * bits)) % (1 << bits);
            let fields = g.table(dtype, &[256, per_byte], |at| field(at) as f64 - less)?;
            let bytes = g.cast(bytes, DataType::I32)?;
            g.gather(fields, 0, bytes)
        };
        let steps = unpack(g, packed, if zeros.is_some() { 0.0 } else { f64::from(1 << (bits - 1)) })?;
        let mut steps = g.reshape(steps, &[outputs, blocks, block])?;
        if let Some(mut zeros) = zeros {
            if g.dtype(zeros) != dtype {
                zeros = unpack(g, zeros, 0.0)?;
                zeros = g.reshape(zeros, &[outputs, blocks.next_multiple_of(per_byte)])?;
                zeros = g.slice(zeros, 1, 0..blocks)?;
            }
            let zeros = g.reshape(zeros, &[outputs, blocks, 1])?;
            steps = g.sub(steps, zeros).map(|steps| g.as_stored(steps))?;
        }
        let scales = g.reshape(scales, &[outputs, blocks, 1])?;
        // Weights keep the type of their scales, which may take half the memory of `f32`.
        let weights = g.mul(steps, scales).map(|weights| g.as_stored(weights))?;
        let weights = g.reshape(weights, &[outputs, blocks * block])?;
        let weights = if depth < blocks * block { g.slice(weights, 1, 0..depth)? } else { weights };
        as_matrices(g, a, weights, |g, a, weights| {
            g.layer(MatMul::FULLY_CONNECTED, [Some(a), Some(weights), bias])
        })
    })
}

/// Normalises the last axis of the sum of `terms`. Gives the result, and the sum.
fn normalized_sum(
    g: &mut StaticGraph,
    x: ValueId,
    terms: [Option<ValueId>; 2],
    (epsilon, center): (f32, bool),
    [scale, shift]: [Option<ValueId>; 2],
) -> Lowered<[ValueId; 2]> {
    let sum = terms.into_iter().try_fold(x, |sum, term| g.add_bias(sum, term))?;
    let axes = Axes::resolve(&[-1], &g.shape(sum))?;
    Ok([g.layer(LayerNorm { axes, epsilon, center }, [Some(sum), scale, shift])?, sum])
}

fn skip_epsilon(n: &mut Node) -> crate::Result<f32> {
    ensure!(!n.wants(1) && !n.wants(2), "the mean and variance, which only training uses, are not supported");
    n.or("epsilon", 1e-12)
}

fn skip_layer_norm(n: &mut Node) -> Outputs {
    let epsilon = skip_epsilon(n)?;
    n.lower(move |g, [x, skip, scale], [shift, bias]| {
        let [y, sum] = normalized_sum(g, x, [bias, Some(skip)], (epsilon, true), [Some(scale), shift])?;
        Ok([y, y, y, sum])
    })
}

fn skip_rms_norm(n: &mut Node) -> Outputs {
    let epsilon = skip_epsilon(n)?;
    n.lower(move |g, [x, skip, scale], [bias]| {
        let [y, sum] = normalized_sum(g, x, [bias, Some(skip)], (epsilon, false), [Some(scale), None])?;
        Ok([y, y, y, sum])
    })
}
