//! Which layers share a workload.
//!
//! The runtime offers a chain in which each layer's output is read by the next one alone. The backend takes the
//! first layer, the head, and as many of the following elementwise layers as the head's epilogue can hold.

use inferrite_core::Layer;
use inferrite_core::backend::Operation;

use super::support::tensors;

/// The most layers in a workload. With [`MAX_INDEXED_AXES`], it keeps a kernel's arguments within the 1,024 bytes
/// that every device allows.
const MAX_LAYERS: usize = 8;
/// The most that [`indexed_axes`] may add up to in a tail.
const MAX_INDEXED_AXES: usize = 20;
/// What a tensor that is quantized per axis counts for. It needs two tables, each with an access pattern.
const AXES_FOR_QUANTIZATION_TABLES: usize = 8;

/// How many leading operations of a chain form one workload.
pub(crate) fn claim(chain: &[Operation<'_>]) -> usize {
    let Some((head, followers)) = chain.split_first() else { return 0 };
    // The kernels of these only copy elements into place, and have no epilogue.
    if matches!(head.layer, Layer::Concat(_) | Layer::Update(_) | Layer::TopK(_)) {
        return 1;
    }
    let mut claimed = 1;
    let mut axes = 0;
    for operation in followers {
        axes += indexed_axes(operation);
        // An epilogue makes one element from each result, so a layer that broadcasts the results cannot be in it.
        let keeps_size = operation.output().info.elements() == head.output().info.elements();
        let has_room = claimed < MAX_LAYERS && axes <= MAX_INDEXED_AXES;
        if !(operation.layer.is_elementwise() && keeps_size && has_room) {
            break;
        }
        claimed += 1;
    }
    claimed
}

/// A bound on the axes in the access patterns of a layer's operands. Each such axis adds an argument of 16 bytes.
///
/// Scalars and operands as large as the output need none.
fn indexed_axes(operation: &Operation<'_>) -> usize {
    let output = operation.output().info;
    let mut axes = 0;
    for tensor in tensors(operation) {
        let is_broadcast = 1 < tensor.elements() && tensor.elements() < output.elements();
        if is_broadcast {
            axes += output.rank();
        }
        if tensor.quantization().is_some_and(|quantization| quantization.axis().is_some()) {
            axes += AXES_FOR_QUANTIZATION_TABLES;
        }
    }
    axes
}
