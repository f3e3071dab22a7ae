//! Finding a head's queries, keys, values and masks in the workload's inputs.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use inferrite_core::backend::Operation;
use inferrite_core::layer::{Attention, AttentionDims, KeyWindow};
use inferrite_core::{DataType, Result, Shape};
use inferrite_kernels::attention::Rows;
use inferrite_kernels::product::ProductFormat;

/// What is known of the inputs before a run. Each `input` is a position among those of the workload, which is given
/// only the layer's inputs that are present.
pub(super) struct Layout {
    pub attention: Attention,
    pub dims: AttentionDims,
    pub format: ProductFormat,
    pub queries: HeadTensor,
    pub keys: HeadTensor,
    pub values: HeadTensor,
    /// What is added to the scores.
    pub mask: Option<ScoreInput>,
    /// Flags for the scores that are set to zero before the mask is added.
    pub hidden: Option<ScoreInput>,
    pub nan_weight_input: Option<usize>,
    pub sinks_input: Option<usize>,
    lengths: Option<PerItem>,
    starts: Option<PerItem>,
}

/// The queries, the keys or the values. Distances are in elements.
#[derive(Clone, Copy)]
pub(super) struct HeadTensor {
    input: usize,
    item_stride: usize,
    head_stride: usize,
    token_stride: usize,
    /// The elements of one token for one head.
    head_size: usize,
}

/// An input that broadcasts to the scores, `[batch, heads, queries, keys]`.
pub(super) struct ScoreInput {
    input: usize,
    item_stride: usize,
    head_stride: usize,
    pub query_stride: usize,
    /// Whether a query has one value for all keys.
    pub is_uniform: bool,
}

/// An input with an integer for each item of the batch, or one for all.
#[derive(Clone, Copy)]
struct PerItem {
    input: usize,
    dtype: DataType,
    item_stride: usize,
}

/// One query of one head.
#[derive(Clone, Copy)]
pub(super) struct Query {
    pub item: usize,
    pub head: usize,
    pub index: usize,
}

/// One item of the batch, in one run.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub item: usize,
    /// How many keys count.
    pub length: usize,
    /// The position of the first query.
    start: i64,
    window: KeyWindow,
}

impl Layout {
    pub fn new(attention: Attention, operation: &Operation<'_>, format: ProductFormat) -> Result<Self> {
        let dims = attention.dims(|input| operation.optional(input).map(|input| input.info.shape()));
        let position_of =
            |index| operation.optional(index).map(|_| operation.inputs[..index].iter().flatten().count());
        let head_tensor =
            |input, tokens: usize, heads: usize, head_size: usize, heads_first: bool| HeadTensor {
                input,
                item_stride: tokens * heads * head_size,
                head_stride: if heads_first { tokens * head_size } else { head_size },
                token_stride: if heads_first { head_size } else { heads * head_size },
                head_size,
            };
        let score_input = |index| -> Result<_> {
            let Some(input) = position_of(index) else { return Ok(None) };
            let shape = operation.input(index).info.shape();
            let covered = shape.last().copied().unwrap_or(1);
            let strides =
                shape.broadcast_strides(&Shape::new(&[dims.batch, dims.heads, dims.queries, covered])?);
            Ok(Some(ScoreInput {
                input,
                item_stride: strides[0],
                head_stride: strides[1],
                query_stride: strides[2],
                is_uniform: covered == 1,
            }))
        };
        let per_item = |index| {
            let info = operation.optional(index)?.info;
            Some(PerItem {
                input: position_of(index)?,
                dtype: info.dtype(),
                item_stride: usize::from(info.elements() > 1),
            })
        };
        Ok(Self {
            attention,
            dims,
            format,
            queries: head_tensor(0, dims.queries, dims.heads, dims.depth, false),
            keys: head_tensor(1, dims.keys, dims.key_heads, dims.depth, attention.heads_first),
            values: head_tensor(2, dims.keys, dims.key_heads, dims.width, attention.heads_first),
            mask: score_input(Attention::MASK)?,
            hidden: score_input(Attention::HIDDEN)?,
            nan_weight_input: position_of(Attention::NAN_WEIGHT),
            sinks_input: position_of(Attention::SINKS),
            lengths: per_item(Attention::LENGTHS),
            starts: per_item(Attention::STARTS),
        })
    }

    /// The length of a row of scores for this many keys. A sink takes the place after the last that a query sees.
    pub fn row_len(&self, keys: usize) -> usize {
        keys + usize::from(self.sinks_input.is_some())
    }
}

/// The inputs of one run.
pub(super) struct Operands<'a> {
    pub layout: &'a Layout,
    inputs: &'a [&'a [u8]],
}

impl<'a> Operands<'a> {
    /// Checks the lengths, since tasks cannot fail.
    pub fn new(layout: &'a Layout, inputs: &'a [&'a [u8]]) -> Result<Self> {
        let operands = Self { layout, inputs };
        if let Some(lengths) = layout.lengths {
            for item in 0..layout.dims.batch {
                layout.dims.length(operands.integer(lengths, item))?;
            }
        }
        Ok(operands)
    }

    pub fn sequence(&self, item: usize) -> Sequence {
        let Layout { attention, dims, lengths, starts, .. } = self.layout;
        let length = lengths.map_or(dims.keys, |lengths| self.integer(lengths, item) as usize);
        let start = starts.map_or(length as i64 - dims.queries as i64, |starts| self.integer(starts, item));
        Sequence { item, length, start, window: attention.window }
    }

    /// Some tokens' rows for one head.
    pub fn rows(&self, tensor: HeadTensor, item: usize, head: usize, tokens: Range<usize>) -> Rows<'a> {
        let start =
            item * tensor.item_stride + head * tensor.head_stride + tokens.start * tensor.token_stride;
        // Without rows, the start may lie beyond the tensor.
        let data = if tokens.is_empty() { &[] } else { &self.floats(tensor.input)[start..] };
        Rows { data, count: tokens.len(), len: tensor.head_size, stride: tensor.token_stride }
    }

    /// The elements of a mask, from that for a query and a key on.
    pub fn mask_from<T: Pod>(&self, mask: &ScoreInput, query: Query, key: usize) -> &'a [T] {
        let row =
            query.item * mask.item_stride + query.head * mask.head_stride + query.index * mask.query_stride;
        &cast_slice(self.inputs[mask.input])[row + if mask.is_uniform { 0 } else { key }..]
    }

    pub fn floats(&self, input: usize) -> &'a [f32] {
        cast_slice(self.inputs[input])
    }

    fn integer(&self, numbers: PerItem, item: usize) -> i64 {
        let bytes = self.inputs[numbers.input];
        match numbers.dtype {
            DataType::I32 => cast_slice::<_, i32>(bytes)[item * numbers.item_stride].into(),
            _ => cast_slice::<_, i64>(bytes)[item * numbers.item_stride],
        }
    }
}

impl Sequence {
    pub fn keys_seen(&self, query: usize) -> Range<usize> {
        self.window.keys_seen(self.start.saturating_add(query as i64), self.length)
    }

    /// The keys from the first to the last that any of some queries sees. There must be a query.
    pub fn keys_seen_by_any(&self, queries: Range<usize>) -> Range<usize> {
        self.keys_seen(queries.start).start..self.keys_seen(queries.end - 1).end
    }
}
