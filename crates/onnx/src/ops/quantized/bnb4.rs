//! ONNX Runtime's `MatMulBnb4`: a product of floats and weights in one of the 4-bit formats of bitsandbytes.
//!
//! Each weight picks one of 16 levels between -1 and 1, which its block's greatest magnitude scales. The first of a
//! byte's two weights is in its high bits. Blocks divide the flattened `[N, K]` matrix, so they may straddle rows.

use inferrite_core::layer::MatMul;
use inferrite_core::{
    BitPacking, BlockQuantization, DataType, StaticGraph, TensorInfo, ValueId, ensure, unsupported,
};

use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::matmul::multiply;

/// The magnitudes of FP4, in twelfths. The highest bit of a weight is its sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// NF4, the "normal float" of the QLoRA paper: quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

pub fn matmul_bnb4(node: &mut OnnxNode) -> Outputs {
    // This only says whether the weights may change between runs.
    node.ignore_attr("training_mode");
    let layer = MatMul { transpose_b: node.attr_or("transB", true)?, ..MatMul::default() };
    let dims: [usize; 2] = [node.required_attr("N")?, node.required_attr("K")?];
    let block_size: usize = node.required_attr("block_size")?;
    ensure!(block_size > 0, "block_size must not be zero");
    let levels = match node.required_attr::<i64>("quant_type")? {
        0 => std::array::from_fn(|code| FP4_TWELFTHS[code % 8] / if code < 8 { 12.0 } else { -12.0 }),
        1 => NF4,
        other => return Err(unsupported!("quant_type {other} is neither FP4 (0) nor NF4 (1)").into()),
    };
    node.lower(move |graph, [a, packed, scales], []| {
        let packing = BitPacking { high_first: true, ..BitPacking::dense(4) };
        let integers = graph.unpack_integers(packed, TensorInfo::new(DataType::U8, &dims)?, packing)?;
        let (scales, block_size) = blocks_within_rows(graph, scales, dims, block_size)?;
        let blocks = BlockQuantization {
            integers,
            scales,
            zero_points: None,
            codebook: Some(levels),
            axis: 1,
            block_size,
        };
        let weights = graph.dequantize_blocks(blocks, graph.dtype(a))?;
        multiply(graph, layer, a, weights, None)
    })
}

/// The scales `[rows, blocks]` and the size of the largest blocks that straddle neither a row nor a file's block.
fn blocks_within_rows(
    graph: &mut StaticGraph,
    scales: ValueId,
    [rows, depth]: [usize; 2],
    stored_size: usize,
) -> Lowered<(ValueId, usize)> {
    let (needed, found) = ((rows * depth).div_ceil(stored_size), graph.info(scales));
    ensure!(
        found.dtype().is_float() && found.elements() == needed,
        "expected {needed} scales, found {found}"
    );
    let size = greatest_common_divisor(depth, stored_size);
    let mut scales = graph.flatten(scales)?;
    if size < stored_size {
        let blocks = graph.iota(rows * depth / size, 0)?;
        let stored_blocks = graph.div(blocks, (stored_size / size) as f64)?;
        scales = graph.gather(scales, 0, stored_blocks)?;
    }
    Ok((graph.reshape(scales, &[rows, depth / size])?, size))
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
