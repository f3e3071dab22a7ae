//! Where an attention's kernels find its inputs, and the arguments that `attention.cl` expects for them.
//!
//! Queries, keys and values are read by strides. So where one is a slice of a joint projection, or a transpose,
//! that layer [joins](crate::layers::fusion::joins) the attention's workload, and copies nothing.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::layer::{Attention, AttentionDims};
use inferrite_core::{Layer, Result, Shape};

use crate::codegen::{BufferRef, Kernel, TypedBuffer, files, stored_type};
use crate::error::broken_contract;
use crate::layers::fusion::Producers;
use crate::layers::movement::{slice_pattern, transpose_pattern};

/// The most features that a kernel loads at once.
const MAX_LANES: usize = 8;

/// The inputs of an attention.
pub(super) struct AttentionOperands<'a> {
    attention: Attention,
    operation: &'a Operation<'a>,
    pub dims: AttentionDims,
    /// The queries, the keys and the values.
    heads: [StridedHeads<'a>; 3],
}

/// A tensor of rank 4 whose last axis is contiguous, as it lies in another.
struct StridedHeads<'a> {
    source: Operand<'a>,
    start: usize,
    /// Those of the other three axes.
    strides: [usize; 3],
}

impl<'a> StridedHeads<'a> {
    fn whole(source: Operand<'a>) -> Self {
        let strides = source.info.shape().strides();
        Self { source, start: 0, strides: [strides[0], strides[1], strides[2]] }
    }

    /// The result of a slice or a transpose and of any reshapes after it, if strides can describe that.
    fn moved_by(producer: &[Operation<'a>]) -> Option<Self> {
        let (movement, reshapes) = producer.split_first()?;
        let source = movement.input(0);
        let pattern = match movement.layer {
            Layer::Slice(axes) => slice_pattern(source.info.shape(), axes),
            Layer::Transpose(transpose) => transpose_pattern(source.info.shape(), transpose),
            _ => return None,
        };
        let strides = pattern.strides_as(producer.last()?.output().info.shape())?;
        match strides[..] {
            [a, b, c, 1] if reshapes.iter().all(|reshape| reshape.layer.is_view()) => {
                Some(Self { source, start: pattern.offset, strides: [a, b, c] })
            }
            _ => None,
        }
    }
}

/// Whether an attention can read the result of these layers from their input, in vectors as wide as ever.
pub(in crate::layers) fn can_read_through(producer: &[Operation<'_>], attention: &Operation<'_>) -> bool {
    let Some(result) = producer.last().map(Operation::output) else { return false };
    let is_other_input =
        attention.inputs[Attention::MASK..].iter().flatten().any(|input| input.id == result.id);
    !is_other_input
        && StridedHeads::moved_by(producer).is_some_and(|StridedHeads { start, strides, .. }| {
            // The widest vectors that divide a head must stay aligned, which `are_vectors_of` counts on.
            let features = result.info.shape()[3];
            let alignment =
                [MAX_LANES, 4, 2].into_iter().find(|&lanes| features.is_multiple_of(lanes)).unwrap_or(1);
            strides.iter().chain([&start]).all(|offset| offset.is_multiple_of(alignment))
        })
}

impl<'a> AttentionOperands<'a> {
    pub fn new(
        attention: &Attention,
        operation: &'a Operation<'a>,
        producers: Producers<'a>,
    ) -> Result<Self> {
        let heads = |position: usize| {
            let input = operation.input(position);
            let Some(producer) = producers.of(input.id) else { return Ok(StridedHeads::whole(input)) };
            StridedHeads::moved_by(producer)
                .ok_or_else(|| broken_contract("an attention's input has no strides"))
        };
        let dims = attention.dims(|position| operation.optional(position).map(|input| input.info.shape()));
        Ok(Self { attention: *attention, operation, dims, heads: [heads(0)?, heads(1)?, heads(2)?] })
    }

    /// Whether each head of the queries, keys and values is made of aligned vectors of so many features.
    pub fn are_vectors_of(&self, lanes: usize) -> bool {
        self.dims.depth.is_multiple_of(lanes) && self.dims.width.is_multiple_of(lanes)
    }

    /// Includes `attention.cl` in a kernel, with all that it expects. Its vectors have so many `lanes`.
    pub fn pass_to(&self, kernel: &mut Kernel, lanes: usize) {
        let AttentionDims { queries, max_length, key_heads, depth, width, .. } = self.dims;
        kernel.pass_int("queries", queries).pass_int("rows", queries * self.dims.group());
        kernel.pass_int("max_length", max_length).pass_int("depth", depth).pass_int("width", width);
        kernel.pass_divisor("key_heads", key_heads).pass_divisor("group", self.dims.group());

        for (name, heads) in ["q", "k", "v"].into_iter().zip(&self.heads) {
            let [item, mut position, mut head] = heads.strides;
            if name != "q" && self.attention.heads_first {
                (position, head) = (head, position);
            }
            kernel.pass_numbers(name, &TypedBuffer::input(heads.source), lanes);
            for (part, value) in
                [("start", heads.start), ("item", item), ("position", position), ("head", head)]
            {
                kernel.pass_int(&format!("{name}_{part}"), value);
            }
        }
        self.pass_settings(kernel);
        self.pass_optional_inputs(kernel);
        kernel.include(files::ATTENTION);
    }

    fn pass_settings(&self, kernel: &mut Kernel) {
        let Attention { scale, softcap, window, zero_if_masked, .. } = self.attention;
        kernel.pass_float("scale", scale).define_flag("ZERO_IF_MASKED", zero_if_masked);
        if let Some(softcap) = softcap {
            kernel.define_flag("HAS_SOFTCAP", true).pass_float("softcap", softcap);
        }
        for (name, reach) in [("before", window.before), ("after", window.after)] {
            if let Some(reach) = reach {
                kernel.define_flag(&has(name), true).pass_long(name, reach.try_into().unwrap_or(i64::MAX));
            }
        }
    }

    fn pass_optional_inputs(&self, kernel: &mut Kernel) {
        let present = |inputs: [(&'static str, usize); 2]| {
            inputs.into_iter().filter_map(|(name, position)| Some((name, self.operation.optional(position)?)))
        };
        for (name, input) in present([("mask", Attention::MASK), ("hidden", Attention::HIDDEN)]) {
            kernel.define_flag(&has(name), true).pass_numbers(name, &TypedBuffer::input(input), 1);
            for (axis, stride) in
                ["key", "query", "head", "item"].into_iter().zip(score_strides(input.info.shape()))
            {
                kernel.pass_int(&format!("{name}_{axis}"), stride);
            }
        }
        for (name, input) in present([("nan_weight", Attention::NAN_WEIGHT), ("sinks", Attention::SINKS)]) {
            kernel.define_flag(&has(name), true).pass_numbers(name, &TypedBuffer::input(input), 1);
        }
        for (name, input) in present([("lengths", Attention::LENGTHS), ("starts", Attention::STARTS)]) {
            kernel.define_flag(&has(name), true);
            kernel.pass_input(name, stored_type(input.info.dtype()), BufferRef::input(input));
            kernel.pass_int(&format!("{name}_item"), usize::from(input.info.elements() > 1));
        }
        if self.operation.optional(Attention::LENGTHS).is_some() {
            kernel.include(files::FAULT).pass_fault_record();
        }
    }
}

/// The macro that says that a kernel has an argument.
fn has(argument: &str) -> String {
    format!("HAS_{}", argument.to_uppercase())
}

/// The strides of a tensor that broadcasts to the scores, innermost first, and then zeros without end.
fn score_strides(shape: &Shape) -> impl Iterator<Item = usize> {
    let axes = shape.iter().copied().zip(shape.strides()).rev();
    axes.map(|(extent, stride)| if extent == 1 { 0 } else { stride }).chain(std::iter::repeat(0))
}
