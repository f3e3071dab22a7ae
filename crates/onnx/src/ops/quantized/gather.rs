//! ONNX Runtime's `GatherBlockQuantized`: a `Gather` from a table that is quantized in blocks.
//!
//! A model with tied embeddings gives it the bytes, scales and zero points of its last `MatMulNBits`. Both operators
//! describe them in the same way, so that a backend sees [the same blocks](inferrite_core::Blocks::id) and holds
//! them once.

use inferrite_core::layer::{BinaryOp, CompareOp};
use inferrite_core::{
    BitPacking, BlockQuantization, DataType, Extent, Shape, StaticGraph, TensorInfo, ValueId, ensure,
};

use super::n_bits::{read_bits, zero_points_of_bytes};
use crate::node::{Lowered, OnnxNode, Outputs};

pub fn gather_block_quantized(node: &mut OnnxNode) -> Outputs {
    let bits = read_bits(node)?;
    let block_size = node.attr_or("block_size", 128)?;
    let gather_axis = node.attr_or("gather_axis", 0)?;
    let quantize_axis = node.attr_or("quantize_axis", 1)?;
    // A table of `int4` or `uint4` has its true shape, and its zero points are 0 by default.
    let is_bytes = node.input_bits(0).is_none();
    node.lower(move |graph, [mut integers, indices, scales], [mut zero_points]| {
        let shape = graph.shape(integers);
        let dtype = graph.dtype(scales);
        ensure!(dtype.is_float(), "scales must be floats, not {}", graph.info(scales));
        if is_bytes {
            let last = shape.axis(-1)?;
            let unpacked = shape.with(last, shape[last].saturating_mul(8 / bits))?;
            let info = TensorInfo::new(DataType::U8, &unpacked)?;
            integers = graph.unpack_integers(integers, info, BitPacking::dense(bits))?;
            zero_points = Some(zero_points_of_bytes(graph, zero_points, &graph.shape(scales), bits)?);
        }
        let axis = shape.axis(quantize_axis)?;
        let blocks = BlockQuantization { integers, scales, zero_points, codebook: None, axis, block_size };
        let table = graph.dequantize_blocks(blocks, dtype)?;
        gather_or_zeros(graph, table, shape.axis(gather_axis)?, indices)
    })
}

/// Unlike `Gather`, this operator gives zeros for an index that is out of range.
fn gather_or_zeros(graph: &mut StaticGraph, table: ValueId, axis: usize, indices: ValueId) -> Lowered {
    let shape = graph.shape(table);
    let len = shape[axis] as f64;
    let nearest = graph.binary(BinaryOp::Min, indices, len - 1.0)?;
    let nearest = graph.binary(BinaryOp::Max, nearest, -len)?;
    let slices = graph.gather(table, axis, nearest)?;

    let is_in_range = graph.compare(CompareOp::Equal, nearest, indices)?;
    let later_axes = std::iter::repeat_n(Extent::ONE, shape.rank() - axis - 1);
    let for_each_slice = Shape::collect(graph.shape(indices).extents().chain(later_axes))?;
    let is_in_range = graph.reshape(is_in_range, &for_each_slice)?;
    graph.select(is_in_range, slices, 0.0)
}
