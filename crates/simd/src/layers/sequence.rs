//! One workload made of several in a row, for a type or an axis that has no loop of its own.
//!
//! A softmax on `f16`, for example, is a cast, the softmax on `f32`, and a cast back:
//!
//! ```text
//!   input ──Cast──▶ ┌ buffer 1 ┐ ──Softmax──▶ ┌ buffer 2 ┐ ──Cast──▶ output
//!
//!   scratch:  │ buffer 1 │ buffer 2 │ the scratch of whichever part is running │
//! ```
//!
//! The runtime's substitutes cannot do this job. They apply only to layers that a backend declines, so the backend
//! would no longer run these without the runtime; and most sequences are a choice of algorithm, such as moving a
//! short axis outwards, which the runtime knows nothing of.
//!
//! Nothing is planned here. The caller lists the layers in order, and says which are fused. Every buffer has a
//! place of its own, after those before it.

use std::collections::HashMap;
use std::ops::Range;

use inferrite_core::backend::{Buffers, Executor, Operand, Operation, Workload};
use inferrite_core::layer::Transpose;
use inferrite_core::{ElementType, Layer, Result, TensorInfo, ValueId};

use super::encoding::compute_type;
use super::workload::{LayerContext, LayerWorkload};
use crate::parallel::padded;

/// The most buffers that a part reads: a layer normalisation's last part has four.
const MAX_READS: usize = 8;

/// A tensor of a sequence: one of its inputs, or a layer's result.
#[derive(Clone)]
pub(super) struct Buffer {
    id: ValueId,
    info: TensorInfo,
}

impl Buffer {
    /// The same bytes as a tensor of another type or shape, of the same size.
    pub fn viewed_as(&self, info: TensorInfo) -> Self {
        Self { id: self.id, info }
    }

    fn operand(&self) -> Operand<'_> {
        Operand { id: self.id, info: &self.info, constant: None }
    }
}

/// Where a buffer lies during a run.
#[derive(Clone)]
enum Location {
    /// The workload's input at this position.
    Input(usize),
    /// These bytes of the scratch.
    Scratch(Range<usize>),
}

/// A layer that has been added, but has no workload yet.
struct QueuedLayer {
    layer: Layer,
    inputs: Vec<Option<Buffer>>,
    output: Buffer,
}

impl QueuedLayer {
    fn operation(&self) -> Operation<'_> {
        let inputs = self.inputs.iter().map(|input| input.as_ref().map(Buffer::operand)).collect();
        Operation { layer: &self.layer, inputs, outputs: vec![self.output.operand()] }
    }
}

/// One workload of a sequence.
struct Part {
    workload: Box<dyn Workload>,
    reads: Vec<Location>,
    /// Its result's bytes in the scratch. The last part writes to the sequence's output instead.
    writes: Range<usize>,
}

/// Collects the layers that compute one operation.
pub(super) struct Sequence<'a> {
    context: LayerContext<'a>,
    operation: &'a Operation<'a>,
    parts: Vec<Part>,
    /// The layers of the part that is being collected.
    queued: Vec<QueuedLayer>,
    locations: HashMap<ValueId, Location>,
    next_id: usize,
    /// The most scratch that any part needs for itself.
    part_scratch_bytes: usize,
}

impl<'a> Sequence<'a> {
    pub fn new(context: LayerContext<'a>, operation: &'a Operation<'a>) -> Self {
        // An input's id is its index among the operation's inputs. A run gets only those that are present.
        let present = (0..operation.inputs.len()).filter(|&index| operation.optional(index).is_some());
        let locations =
            present.enumerate().map(|(position, index)| (ValueId(index), Location::Input(position)));
        Self {
            context,
            operation,
            parts: Vec::new(),
            queued: Vec::new(),
            locations: locations.collect(),
            next_id: operation.inputs.len(),
            part_scratch_bytes: 0,
        }
    }

    /// The operation's first input.
    pub fn input(&self) -> Buffer {
        Buffer { id: ValueId(0), info: self.operation.input(0).info.clone() }
    }

    /// Any input of the operation, if it is present.
    pub fn optional_input(&self, index: usize) -> Option<Buffer> {
        self.operation.optional(index).map(|input| Buffer { id: ValueId(index), info: input.info.clone() })
    }

    /// Adds a layer, and gives its result.
    pub fn add<'b>(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<&'b Buffer>>>,
    ) -> Result<Buffer> {
        let result = self.add_fused(layer, inputs)?;
        self.end_part()?;
        Ok(result)
    }

    /// Adds a layer that runs in one workload with the next, which must be the only reader of its result. The two
    /// must be a chain that the backend [claims](super::claim), such as elementwise layers of one shape.
    pub fn add_fused<'b>(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<&'b Buffer>>>,
    ) -> Result<Buffer> {
        let layer = layer.into();
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.into().cloned()).collect();
        let infos: Vec<_> = inputs.iter().map(|input| input.as_ref().map(|buffer| &buffer.info)).collect();
        let output = Buffer { id: ValueId(self.next_id), info: layer.infer(&infos)?.remove(0) };
        self.next_id += 1;
        self.queued.push(QueuedLayer { layer, inputs, output: output.clone() });
        Ok(output)
    }

    /// Adds a transpose, whose output axis `i` is the input's axis `sources[i]`.
    pub fn transpose(&mut self, x: &Buffer, sources: &[usize]) -> Result<Buffer> {
        self.add(Transpose::from_sources(sources), [x])
    }

    /// Adds a conversion, unless `x` has this type.
    pub fn convert(&mut self, x: &Buffer, to: &ElementType) -> Result<Buffer> {
        conversion(x.info.element(), to).map_or_else(|| Ok(x.clone()), |layer| self.add(layer, [x]))
    }

    /// Makes one workload of the queued layers, if there are any, and gives its result a place.
    fn end_part(&mut self) -> Result<()> {
        let queued = std::mem::take(&mut self.queued);
        let Some(QueuedLayer { output, .. }) = queued.last() else { return Ok(()) };
        let chain: Vec<_> = queued.iter().map(QueuedLayer::operation).collect();
        let LayerWorkload { workload, reads, scratch_bytes, .. } = super::workload_for(self.context, &chain)?;

        let reads = reads.iter().map(|id| self.locations[id].clone()).collect();
        let start = self.parts.last().map_or(0, |previous| padded(previous.writes.end));
        let writes = start..start + output.info.byte_len();
        self.locations.insert(output.id, Location::Scratch(writes.clone()));
        self.parts.push(Part { workload, reads, writes });
        self.part_scratch_bytes = self.part_scratch_bytes.max(scratch_bytes);
        Ok(())
    }

    /// Converts `result`, which the last layer made, to the operation's output type, and gives the workload.
    pub fn finish(mut self, algorithm: &'static str, result: &Buffer) -> Result<LayerWorkload> {
        self.convert(result, self.operation.output().info.element())?;
        self.end_part()?;
        let Self { operation, parts, part_scratch_bytes, .. } = self;
        let buffer_bytes = parts.last().map_or(0, |last| last.writes.start);
        let run = move |buffers: Buffers<'_, '_>, executor: &dyn Executor| {
            run_parts(&parts, buffer_bytes, buffers, executor)
        };
        let workload = LayerWorkload::new(algorithm, operation, buffer_bytes + part_scratch_bytes, run);
        Ok(LayerWorkload { arithmetic: compute_type(operation.input(0).info), ..workload })
    }
}

/// The layer that converts between two types, if they differ.
pub(super) fn conversion(from: &ElementType, to: &ElementType) -> Option<Layer> {
    match (&from.quantization, &to.quantization) {
        _ if from == to => None,
        (_, Some(_)) => Some(Layer::Quantize(to.clone())),
        (Some(_), None) => Some(Layer::Dequantize(to.dtype)),
        (None, None) => Some(Layer::Cast(to.dtype)),
    }
}

/// The first `buffer_bytes` of the scratch hold the results of all parts but the last.
fn run_parts(
    parts: &[Part],
    buffer_bytes: usize,
    Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
    executor: &dyn Executor,
) -> Result<()> {
    let (buffers, scratch) = scratch.split_at_mut(buffer_bytes);
    for (index, part) in parts.iter().enumerate() {
        let (earlier, later) = buffers.split_at_mut(part.writes.start);
        let output =
            if index + 1 == parts.len() { &mut *outputs[0] } else { &mut later[..part.writes.len()] };
        let mut reads = [&[][..]; MAX_READS];
        for (read, location) in reads.iter_mut().zip(&part.reads) {
            *read = match location {
                Location::Input(position) => inputs[*position],
                Location::Scratch(range) => &earlier[range.clone()],
            };
        }
        let inputs = &reads[..part.reads.len()];
        part.workload.run(Buffers { inputs, outputs: &mut [output], scratch }, executor)?;
    }
    Ok(())
}

/// Converts a layer's inputs to their [`compute_type`], runs it on that, and converts its result back. Integers
/// among the inputs of a layer on real numbers are indices, and stay as they are.
pub(super) fn widened(context: LayerContext, operation: &Operation<'_>) -> Result<LayerWorkload> {
    let is_real = operation.input(0).info.is_real();
    let wide = compute_type(operation.input(0).info).into();
    let mut sequence = Sequence::new(context, operation);
    let mut inputs = Vec::new();
    for index in 0..operation.inputs.len() {
        let input = sequence.optional_input(index);
        let widen = |input: Buffer| match is_real && !input.info.is_real() {
            true => Ok(input),
            false => sequence.convert(&input, &wide),
        };
        inputs.push(input.map(widen).transpose()?);
    }
    let result = sequence.add(operation.layer.clone(), &inputs)?;
    sequence.finish("widened", &result)
}
