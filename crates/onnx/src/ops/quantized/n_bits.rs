//! ONNX Runtime's `MatMulNBits`: a product of floats and weights of 2, 4 or 8 bits.
//!
//! Each output's weights are in blocks, and each block has a scale and a zero point:
//!
//! ```text
//! weights[output, block, i] = (fields[output, block, i] - zero_point[output, block]) * scale[output, block]
//! ```
//!
//! The fields are packed into bytes, the first in the lowest bits. No layer multiplies by them as they are. The
//! layers that unpack them read only constants, so they run once, when a backend packs the weights.

use inferrite_core::layer::MatMul;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, ensure_supported};

use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::matmul::multiply;

pub fn matmul_n_bits(node: &mut OnnxNode) -> Outputs {
    const GROUP_INDICES: usize = 4;

    // This only permits less precise arithmetic.
    node.ignore_attr("accuracy_level");
    let weights = BlockWeights {
        depth: node.required_attr("K")?,
        outputs: node.required_attr("N")?,
        bits: node.attr_or("bits", 4)?,
        block_size: node.required_attr("block_size")?,
    };
    ensure!(weights.block_size > 0, "block_size must not be zero");
    ensure_supported!(
        matches!(weights.bits, 2 | 4 | 8),
        "weights of {} bits are not supported",
        weights.bits
    );
    ensure_supported!(!node.has_input(GROUP_INDICES), "g_idx is not supported");
    node.lower(move |graph, [a, packed, scales], [zero_points, _group_indices, bias]| {
        let matrix = weights.dequantize(graph, packed, scales, zero_points)?;
        multiply(graph, MatMul::FULLY_CONNECTED, a, matrix, bias)
    })
}

#[derive(Clone, Copy)]
struct BlockWeights {
    /// The number of weights for each output. The last block is padded.
    depth: usize,
    outputs: usize,
    bits: usize,
    block_size: usize,
}

impl BlockWeights {
    fn fields_per_byte(self) -> usize {
        8 / self.bits
    }

    /// `[outputs, depth]`. The weights are rounded to the type of their scales, which may take half the memory of
    /// `f32`.
    fn dequantize(
        self,
        graph: &mut StaticGraph,
        packed: ValueId,
        scales: ValueId,
        zero_points: Option<ValueId>,
    ) -> Lowered {
        let Self { depth, outputs, bits, block_size } = self;
        let blocks = depth.div_ceil(block_size);
        let dtype = graph.dtype(scales);

        // The default zero point is the middle of the range, and is subtracted while unpacking.
        let default_zero_point = if zero_points.is_some() { 0 } else { 1 << (bits - 1) };
        let steps = self.unpack(graph, packed, dtype, default_zero_point)?;
        let mut steps = graph.reshape(steps, &[outputs, blocks, block_size])?;
        if let Some(mut zero_points) = zero_points {
            // They are floats, or packed as the weights are, with whole bytes for each output.
            if graph.dtype(zero_points) != dtype {
                zero_points = self.unpack(graph, zero_points, dtype, 0)?;
                zero_points = graph
                    .reshape(zero_points, &[outputs, blocks.next_multiple_of(self.fields_per_byte())])?;
                zero_points = graph.slice(zero_points, 1, 0..blocks)?;
            }
            let zero_points = graph.reshape(zero_points, &[outputs, blocks, 1])?;
            steps = graph.sub(steps, zero_points)?;
            steps = graph.as_stored(steps);
        }

        let scales = graph.reshape(scales, &[outputs, blocks, 1])?;
        let weights = graph.mul(steps, scales)?;
        let weights = graph.as_stored(weights);
        let padded_depth = blocks * block_size;
        let weights = graph.reshape(weights, &[outputs, padded_depth])?;
        if depth < padded_depth { graph.slice(weights, 1, 0..depth) } else { Ok(weights) }
    }

    /// Each byte's fields less `zero_point`, along a new last axis.
    fn unpack(self, graph: &mut StaticGraph, bytes: ValueId, dtype: DataType, zero_point: u8) -> Lowered {
        graph.unpack_bits(bytes, self.bits, dtype, |field| f64::from(field) - f64::from(zero_point))
    }
}
