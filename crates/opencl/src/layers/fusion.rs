//! Which layers share a workload.
//!
//! The runtime offers a chain in which each layer's output is read by the next one alone. The backend takes the
//! first layer, the head, and as many of the following elementwise layers as the head's epilogue can hold.
//!
//! Then the chains that compute a head's inputs, its *producers*, may join its workload, to save a copy.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::{Layer, ValueId};

use super::support::tensors;
use super::{attention, rotary};

/// The most layers in a workload. With [`MAX_INDEXED_AXES`], it keeps a kernel's arguments within the 1,024 bytes
/// that every device allows.
const MAX_LAYERS: usize = 8;
/// The most that [`indexed_axes`] may add up to in a tail.
const MAX_INDEXED_AXES: usize = 20;
/// What a tensor that is quantized per axis counts for. It needs two tables, each with an access pattern.
const AXES_FOR_QUANTIZATION_TABLES: usize = 8;

/// A concatenation of more parts than this is copied, since finding each one's producer takes quadratic time.
const MAX_JOINED_PARTS: usize = 64;

/// How many leading operations of a chain form one workload.
pub(crate) fn claim(chain: &[Operation<'_>]) -> usize {
    let Some((head, followers)) = chain.split_first() else { return 0 };
    // Their kernels have no epilogue.
    if matches!(head.layer, Layer::Update(_) | Layer::TopK(_)) {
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

/// Whether a chain becomes a part of the workload that reads its result: a concatenation that it can write in place,
/// or an attention or a rotary embedding that can read its input instead.
pub(crate) fn joins(producer: &[Operation<'_>], reader: &[Operation<'_>]) -> bool {
    let ([first, ..], Some(last), [head, tail @ ..]) = (producer, producer.last(), reader) else {
        return false;
    };
    match head.layer {
        Layer::Attention(_) => attention::can_read_through(producer, head),
        Layer::Rotary(_) => rotary::can_read_through(producer, head),
        Layer::Concat(_) => {
            // A gather stays apart, so that an index that is out of range is blamed on it.
            use Layer::{Broadcast, Pad, Pool, Resize, Slice, Transpose};
            let ends_in_epilogue = first.layer.is_elementwise()
                || first.layer.is_product()
                || matches!(
                    first.layer,
                    Pool(_) | Resize(_) | Slice(_) | Transpose(_) | Broadcast(_) | Pad(_)
                );
            let uses = head.inputs.iter().flatten().filter(|input| input.id == last.output().id).count();
            ends_in_epilogue && uses == 1 && tail.is_empty() && head.inputs.len() <= MAX_JOINED_PARTS
        }
        _ => false,
    }
}

/// The chains that have [joined](joins) a workload, one after another.
#[derive(Clone, Copy)]
pub(crate) struct Producers<'a> {
    operations: &'a [Operation<'a>],
    /// The inputs of the workload's head. Each chain ends in one.
    inputs: &'a [Option<Operand<'a>>],
}

impl<'a> Producers<'a> {
    pub const NONE: Self = Self { operations: &[], inputs: &[] };

    /// Splits the operations of a workload into the producers, and the chain that they have joined.
    ///
    /// That chain's tail is elementwise, and nothing joins an elementwise head. So its head is the last layer of any
    /// other kind, or else the first.
    pub fn split(operations: &'a [Operation<'a>]) -> (Self, &'a [Operation<'a>]) {
        let head = operations.iter().rposition(|operation| !operation.layer.is_elementwise()).unwrap_or(0);
        let (operations, chain) = operations.split_at(head);
        (Self { operations, inputs: chain.first().map_or(&[], |head| &head.inputs) }, chain)
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [Operation<'a>]> {
        let is_input = move |id: ValueId| self.inputs.iter().flatten().any(|input| input.id == id);
        self.operations.split_inclusive(move |operation| is_input(operation.output().id))
    }

    /// The chain that computes one of the head's inputs.
    pub fn of(self, input: ValueId) -> Option<&'a [Operation<'a>]> {
        self.iter().find(|chain| chain[chain.len() - 1].output().id == input)
    }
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
