//! ONNX Runtime's `MatMulNBits`: a product of floats and weights of 2, 4 or 8 bits.
//!
//! Each output's weights are in blocks, and each block has a scale and a zero point:
//!
//! ```text
//! weights[output, block, i] = (fields[output, block, i] - zero_point[output, block]) * scale[output, block]
//! ```
//!
//! The fields are packed into bytes, the first in the lowest bits. They become a constant that
//! [stays in those blocks](BlockQuantization), and the operator a plain `MatMul`.

use inferrite_core::layer::{DynamicRange, MatMul};
use inferrite_core::{
    BitPacking, BlockQuantization, DataType, Shape, StaticGraph, TensorInfo, ValueId, ensure,
    ensure_supported,
};

use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::matmul::multiply;

pub fn matmul_n_bits(node: &mut OnnxNode) -> Outputs {
    /// The `accuracy_level` that permits rounding the activations to 8 bits. The others permit 16-bit floats at most.
    const INT8_ACCURACY: i64 = 4;

    let mut layer = MatMul::FULLY_CONNECTED;
    if node.attr("accuracy_level")? == Some(INT8_ACCURACY) {
        layer.dynamic_range = DynamicRange::PerBlock;
    }
    // The other layouts are those of particular GPUs.
    node.supports_only("weight_prepacked", 0i64)?;
    let layout = Layout {
        depth: node.required_attr("K")?,
        outputs: node.required_attr("N")?,
        bits: read_bits(node)?,
        block_size: node.required_attr("block_size")?,
    };
    let Layout { depth, outputs, bits, block_size } = layout;
    ensure!(block_size > 0, "block_size must not be zero");
    ensure!(
        block_size.is_multiple_of(8 / bits),
        "blocks of {block_size} in {bits} bits do not fill whole bytes"
    );
    node.lower(move |graph, [a, packed, scales], [zero_points, group_indices, bias]| {
        if layout.is_left_out(&graph.shape(packed)) {
            return bias_alone(graph, a, [outputs, depth], bias);
        }
        let mut blocks = layout.blocks(graph, packed, scales, zero_points)?;
        if let Some(group_indices) = group_indices {
            regroup(graph, &mut blocks, group_indices)?;
        }
        let weights = graph.dequantize_blocks(blocks, graph.dtype(a))?;
        multiply(graph, layer, a, weights, bias)
    })
}

/// The attribute `bits`.
pub fn read_bits(node: &mut OnnxNode) -> Result<usize> {
    let bits = node.attr_or("bits", 4)?;
    ensure_supported!(matches!(bits, 2 | 4 | 8), "weights of {bits} bits are not supported");
    Ok(bits)
}

/// The zero points of blocks in this `shape`, for weights that are packed into `u8`.
///
/// Those `given` are floats, or are packed as the weights are, with whole bytes for each row. The default is the
/// middle of the range.
pub fn zero_points_of_bytes(
    graph: &mut StaticGraph,
    given: Option<ValueId>,
    shape: &Shape,
    bits: usize,
) -> Lowered {
    let Some(given) = given else { return graph.scalar(DataType::U8, f64::from(1 << (bits - 1))) };
    if graph.dtype(given).is_float() {
        return graph.reshape(given, shape);
    }
    let row_len = shape.last().copied().unwrap_or(1);
    let packing =
        BitPacking { row_padding: row_len.next_multiple_of(8 / bits) - row_len, ..BitPacking::dense(bits) };
    graph.unpack_integers(given, TensorInfo::new(DataType::U8, shape)?, packing)
}

#[derive(Clone, Copy)]
struct Layout {
    /// The number of weights for each output. The last block is padded.
    depth: usize,
    outputs: usize,
    bits: usize,
    block_size: usize,
}

impl Layout {
    /// Whether packed weights of this shape stand for a projection that is left out, such as an adapter that is not
    /// loaded. Those have a zero in the place of one or more of their dimensions.
    fn is_left_out(self, packed: &Shape) -> bool {
        let whole = [self.outputs, self.depth.div_ceil(self.block_size), self.block_size / (8 / self.bits)];
        let is_zero_or_whole = |(&dim, whole)| dim == 0 || dim == whole;
        packed.rank() == whole.len() && packed.contains(&0) && packed.iter().zip(whole).all(is_zero_or_whole)
    }

    /// The weights as `[outputs, depth]`.
    fn blocks(
        self,
        graph: &mut StaticGraph,
        packed: ValueId,
        scales: ValueId,
        zero_points: Option<ValueId>,
    ) -> Lowered<BlockQuantization<ValueId>> {
        let Self { depth, outputs, bits, block_size } = self;
        let packing =
            BitPacking { row_padding: depth.next_multiple_of(block_size) - depth, ..BitPacking::dense(bits) };
        let integers =
            graph.unpack_integers(packed, TensorInfo::new(DataType::U8, &[outputs, depth])?, packing)?;
        let shape = Shape::new(&[outputs, depth.div_ceil(block_size)])?;
        let found = graph.info(scales);
        ensure!(
            found.dtype().is_float() && found.elements() == shape.elements(),
            "expected scales for {shape} blocks, found {found}"
        );
        Ok(BlockQuantization {
            integers,
            scales: graph.reshape(scales, &shape)?,
            zero_points: Some(zero_points_of_bytes(graph, zero_points, &shape, bits)?),
            codebook: None,
            axis: 1,
            block_size,
        })
    }
}

/// Applies `g_idx`, which names the block whose scale and zero point each position along the depth takes. GPTQ writes
/// it when it quantizes the positions in another order.
fn regroup(
    graph: &mut StaticGraph,
    blocks: &mut BlockQuantization<ValueId>,
    group_indices: ValueId,
) -> Lowered<()> {
    let [_, depth] = graph.dims(blocks.integers)?;
    let [count] = graph.dims(group_indices)?;
    let is_padded = count == depth.next_multiple_of(blocks.block_size);
    ensure!(count == depth || is_padded, "g_idx has {count} entries, but K is {depth}");
    let group_indices = graph.slice(group_indices, 0, 0..depth)?;
    if graph.has_contents(group_indices) {
        let in_order = (0..depth).map(|position| (position / blocks.block_size) as i64);
        if graph.ints(group_indices)?.into_iter().eq(in_order) {
            return Ok(());
        }
    }
    // Neighbours no longer share a scale, so each weight is a block of its own.
    for part in [&mut blocks.scales].into_iter().chain(&mut blocks.zero_points) {
        if graph.rank(*part) > 0 {
            *part = graph.gather(*part, 1, group_indices)?;
        }
    }
    blocks.block_size = 1;
    Ok(())
}

/// The result of a product with weights that are all zero.
fn bias_alone(
    graph: &mut StaticGraph,
    a: ValueId,
    [outputs, depth]: [usize; 2],
    bias: Option<ValueId>,
) -> Lowered {
    let shape = graph.shape(a);
    let last = shape.axis(-1)?;
    ensure!(shape.extent(last) == depth, "the rows of shape {shape} do not have {depth} elements");
    let zeros = graph.zeros(graph.dtype(a), &shape.with(last, outputs)?)?;
    graph.add_bias(zeros, bias)
}
