//! The fused float operators that ONNX Runtime's optimiser writes into models.

use inferrite_core::layer::{Axes, LayerNorm, MatMul, ReduceOp, UnaryOp};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, invalid};

use super::conv::Convolution;
use super::elementwise::swish;
use super::matmul::{as_matrices, gemm};
use super::normalize::layer_norm;
use super::{Operator, vision};
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

/// The optimiser puts this one in the standard domain.
pub const OPERATORS: &[Operator] = &[("SimplifiedLayerNormalization", |n| layer_norm(n, false))];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("BiasGelu", |n| with_bias(n, UnaryOp::Gelu)),
    ("EmbedLayerNormalization", embed_layer_norm),
    ("FastGelu", |n| with_bias(n, UnaryOp::GeluTanh)),
    ("FusedConv", fused_conv),
    ("FusedGemm", fused_gemm),
    ("FusedMatMul", fused_matmul),
    ("Gelu", |n| n.layer(1, UnaryOp::Gelu)),
    ("GridSample", vision::grid_sample),
    ("MatMulNBits", matmul_n_bits),
    ("QuickGelu", |n| n.or("alpha", 1.702).and_then(|alpha| n.lower(move |g, [x], []| swish(g, x, alpha)))),
    ("SkipLayerNormalization", skip_layer_norm),
    ("SkipSimplifiedLayerNormalization", skip_rms_norm),
];

fn with_bias(n: &mut Node, op: UnaryOp) -> Outputs {
    n.lower(move |g, [x], [bias]| g.biased(x, bias).and_then(|x| g.unary(op, x)))
}

fn activation(name: &str, parameters: &[f32]) -> crate::Result<UnaryOp> {
    Ok(match (name, parameters) {
        ("Relu", []) => UnaryOp::RELU,
        ("Sigmoid", []) => UnaryOp::Sigmoid,
        ("Tanh", []) => UnaryOp::Tanh,
        ("HardSwish", []) => UnaryOp::HardSwish,
        ("LeakyRelu", &[alpha]) => UnaryOp::LeakyRelu { alpha },
        ("Clip", &[min, max]) => UnaryOp::Clamp { min, max },
        ("HardSigmoid", &[alpha, beta]) => UnaryOp::HardSigmoid { alpha, beta },
        _ => {
            return Err(
                invalid!("activation {name:?} with parameters {parameters:?} is not supported").into()
            );
        }
    })
}

fn fused_conv(n: &mut Node) -> Outputs {
    let op = activation(n.required("activation")?, &n.or("activation_params", Vec::new())?)?;
    let conv = Convolution::read(n)?;
    n.lower(move |g, [x, filter], [bias, residual]| {
        let y = conv.apply(g, [x, filter], bias, &g.dtype(x).into())?;
        g.biased(y, residual).and_then(|y| g.unary(op, y))
    })
}

fn fused_gemm(n: &mut Node) -> Outputs {
    let parameters: Vec<f32> =
        [n.get("activation_alpha")?, n.get("activation_beta")?].into_iter().flatten().collect();
    let (op, product) = (activation(n.required("activation")?, &parameters)?, gemm(n)?);
    Ok(n.builder.node(op, product))
}

fn fused_matmul(n: &mut Node) -> Outputs {
    let (transposed, alpha) = ([n.or("transA", false)?, n.or("transB", false)?], n.or("alpha", 1.0)?);
    let rotated = [n.or("transBatchA", false)?, n.or("transBatchB", false)?];
    n.lower(move |g, [a, b], []| {
        let mut rotate = |x, wanted| if wanted { g.move_axis(x, 0, g.shape(x).axis(-2)?) } else { Ok(x) };
        let (a, b) = (rotate(a, rotated[0])?, rotate(b, rotated[1])?);
        let (transpose_a, transpose_b) = (transposed[0] && g.rank(a) > 1, transposed[1] && g.rank(b) > 1);
        let product = MatMul { transpose_a, transpose_b, ..MatMul::default() };
        as_matrices(g, a, b, |g, a, b| g.layer(product, [a, b])).and_then(|y| g.scaled(y, alpha))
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
            g.take(fields, 0, bytes)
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
            steps = g.sub(steps, zeros)?;
        }
        let scales = g.reshape(scales, &[outputs, blocks, 1])?;
        let weights = g.mul(steps, scales)?;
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
    let sum = terms.into_iter().try_fold(x, |sum, term| g.biased(sum, term))?;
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

/// BERT's first layer. It also gives the length of each sequence.
fn embed_layer_norm(n: &mut Node) -> Outputs {
    n.irrelevant("mask_index_type");
    let epsilon = n.or("epsilon", 1e-12)?;
    n.lower(move |g, [tokens], [segments, words, places, kinds, scale, shift, mask, positions]| {
        let ([words, places], [batch, steps]) = (g.required(&[words, places])?, g.dims(tokens)?);
        let positions = positions.map_or_else(|| g.iota(steps, 0), Ok)?;
        let (word, place) = (g.take(words, 0, tokens)?, g.take(places, 0, positions)?);
        let kind = kinds.zip(segments).map(|(kinds, segments)| g.take(kinds, 0, segments)).transpose()?;
        let [y, sum] = normalized_sum(g, word, [Some(place), kind], (epsilon, true), [scale, shift])?;
        let mask = mask.map_or_else(|| g.full(DataType::I32, &[batch, 1], 0.0), Ok)?;
        let lengths = g.reduce(ReduceOp::Sum, mask, Axes::new([1])?)?;
        Ok([y, g.reshape(lengths, &[batch])?, sum])
    })
}
