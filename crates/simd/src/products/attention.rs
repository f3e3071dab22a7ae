//! Attention, a head at a time: a block of scores is made, normalised and used while it is in cache.

use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Workload};
use inferrite_core::{Layer, Result, Shape, invalid, layer};
use inferrite_kernels::product::{Epilogue, Format, Lhs, multiply, pack_columns, pack_rows, prefetch};
use inferrite_kernels::{MatMut, TileOrigin, TileSize, softmax};

use super::{stage, take};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

/// The queries whose scores are held at once.
const BLOCK: usize = 24;

struct Attention {
    format: Format,
    scale: f32,
    batch: usize,
    queries: usize,
    keys: usize,
    heads: usize,
    depth: usize,
    width: usize,
    mask: Option<PerScore>,
    hidden: Option<PerScore>,
    /// Which of the workload's inputs replaces NaN weights.
    nan_weight: Option<usize>,
    split: Split,
}

/// An input that broadcasts to the scores.
struct PerScore {
    /// Which of the workload's inputs it is.
    input: usize,
    /// Its strides along batch, heads, queries and keys.
    strides: Vec<usize>,
}

/// The part of a [`PerScore`] for a block of queries.
struct Rows<'a, T> {
    values: &'a [T],
    /// The distance from one query's values to the next one's.
    pitch: usize,
    /// Whether a query has one value for all keys.
    is_uniform: bool,
}

impl PerScore {
    fn rows<'a, T: bytemuck::Pod>(
        &self,
        inputs: &[&'a [u8]],
        [image, head, query]: [usize; 3],
    ) -> Rows<'a, T> {
        let first = image * self.strides[0] + head * self.strides[1] + query * self.strides[2];
        let values = &bytemuck::cast_slice(inputs[self.input])[first..];
        Rows { values, pitch: self.strides[2], is_uniform: self.strides[3] == 0 }
    }
}

pub(super) fn create(cpu: &CpuModel, operation: &Operation<'_>, context: &Context<'_>) -> Result<Prepared> {
    let shapes = [0, 2].map(|input| &**operation.input(input).info.shape());
    let (Layer::Attention(attention), [&[batch, queries, heads, depth], &[_, keys, _, width]]) =
        (operation.layer, shapes)
    else {
        return Err(invalid!("{operation} is not attention"));
    };
    let (format, scores) = (Format::f32(cpu.isa), Shape::new(&[batch, heads, queries, keys])?);
    // The workload is given only the inputs that are present.
    let place = |index| operation.optional(index).map(|_| operation.inputs[..index].iter().flatten().count());
    let per_score = |index| {
        let strides = operation.optional(index)?.info.shape().broadcast_strides(&scores);
        Some(PerScore { input: place(index)?, strides })
    };
    let threads = cpu
        .threads_for((operation.flops() / 2) as usize / format.rate() + scores.elements(), context.executor);
    // Heads are split only as far as it takes to give every thread the same number of tasks.
    let parts = (1..=threads).find(|parts| (batch * heads * parts).is_multiple_of(threads)).unwrap_or(1);
    let split =
        Split { tile: TileSize { rows: queries.div_ceil(parts), columns: width }, threads, scratch: 0 };
    let mut workload = Attention {
        format,
        scale: attention.scale,
        batch,
        queries,
        keys,
        heads,
        depth,
        width,
        mask: per_score(layer::Attention::MASK),
        hidden: per_score(layer::Attention::HIDDEN),
        nan_weight: place(layer::Attention::NAN_WEIGHT),
        split,
    };
    workload.split.scratch = workload.scratch_parts().map(padded).iter().sum();
    let (reads, scratch_bytes) =
        (operation.inputs.iter().flatten().map(|input| input.id).collect(), workload.split.scratch_bytes());
    Ok(super::prepared(
        workload,
        reads,
        scratch_bytes,
        stage::record(format!("blocks of {BLOCK} queries"), format),
    ))
}

impl Attention {
    /// The bytes of the packed keys, the packed values and a block of scores.
    fn scratch_parts(&self) -> [usize; 3] {
        [
            self.format.packed_bytes(self.keys, self.depth),
            self.format.packed_bytes(self.width, self.keys),
            BLOCK * self.keys * 4,
        ]
    }

    /// The panels of a matrix of `columns` columns of length `len`: their columns, and where they start.
    fn panels(&self, columns: usize, len: usize) -> impl Iterator<Item = (std::ops::Range<usize>, usize)> {
        let width = self.format.panel_width(columns);
        (0..columns).step_by(width).map(move |first| (first..columns.min(first + width), first * len * 4))
    }

    /// Fetches some of a head's queries, and a like share of its keys and values. They lie too far apart for
    /// the CPU to foresee.
    fn prefetch_head(&self, inputs: &[&[u8]], [image, head]: [usize; 2], queries: std::ops::Range<usize>) {
        for (input, tokens, len) in
            [(0, self.queries, self.depth), (1, self.keys, self.depth), (2, self.keys, self.width)]
        {
            for token in queries.start * tokens / self.queries..queries.end * tokens / self.queries {
                prefetch(
                    &inputs[input][((image * tokens + token) * self.heads + head) * len * 4..][..len * 4],
                );
            }
        }
    }

    /// Turns the products of a block of queries, which starts at `first`, into their weights.
    fn to_weights(&self, inputs: &[&[u8]], first: [usize; 3], scores: &mut [f32]) {
        let (isa, keys) = (self.format.isa(), self.keys);
        if let Some(hidden) = self.hidden.as_ref().map(|hidden| hidden.rows::<u8>(inputs, first)) {
            for (row, scores) in scores.chunks_exact_mut(keys).enumerate() {
                let flags = &hidden.values[row * hidden.pitch..];
                if !hidden.is_uniform {
                    softmax::clear_flagged(isa, scores, flags);
                } else if flags[0] != 0 {
                    scores.fill(0.0);
                }
            }
        }
        match self.mask.as_ref().map(|mask| mask.rows::<f32>(inputs, first)) {
            Some(mask) if mask.is_uniform => {
                for (row, scores) in scores.chunks_exact_mut(keys).enumerate() {
                    let term = mask.values[row * mask.pitch];
                    scores.iter_mut().for_each(|score| *score = *score * self.scale + term);
                }
                softmax::rows_in_place(isa, scores, keys, 1.0, None);
            }
            mask => softmax::rows_in_place(
                isa,
                scores,
                keys,
                self.scale,
                mask.map(|mask| softmax::Mask { values: mask.values, stride: mask.pitch }),
            ),
        }
        if let Some(input) = self.nan_weight {
            let replacement = bytemuck::cast_slice::<_, f32>(inputs[input])[0];
            // A row's weights are divided by one sum, so all of them are NaN or none is.
            for weights in scores.chunks_exact_mut(keys).filter(|weights| weights[0].is_nan()) {
                weights.fill(replacement);
            }
        }
    }

    fn run_head(
        &self,
        inputs: &[&[u8]],
        [image, head, query]: [usize; 3],
        mut output: MatMut<'_, f32>,
        mut scratch: &mut [u8],
    ) {
        let Self { format, keys, heads, depth, width, .. } = *self;
        let [packed_keys, packed_values, scores] =
            self.scratch_parts().map(|bytes| take::<u8>(&mut scratch, bytes));
        // The start of a token's part for this head, in bytes.
        let start = |token: usize, len: usize| (token * heads + head) * len * 4;
        for (part, at) in self.panels(keys, depth) {
            let source = &inputs[1][start(image * keys + part.start, depth)..];
            pack_columns(format, source, heads * depth * 4, part.len(), depth, &mut packed_keys[at..]);
        }
        for (part, at) in self.panels(width, keys) {
            let source = bytemuck::cast_slice(&inputs[2][start(image * keys, width) + part.start * 4..]);
            pack_rows(format, source, heads * width, part.len(), keys, &mut packed_values[at..]);
        }
        for first in (0..output.rows()).step_by(BLOCK) {
            let rows = BLOCK.min(output.rows() - first);
            let scores: &mut [f32] = bytemuck::cast_slice_mut(&mut scores[..rows * keys * 4]);
            if head + 1 < heads {
                self.prefetch_head(inputs, [image, head + 1], query + first..query + first + rows);
            }
            let queries = Lhs::matrix(
                &inputs[0][start(image * self.queries + query + first, depth)..],
                heads * depth * 4,
                depth,
            );
            for (part, at) in self.panels(keys, depth) {
                multiply(
                    format,
                    &queries,
                    &packed_keys[at..],
                    &Epilogue::default(),
                    MatMut::new(scores, rows, keys).block(0..rows, part),
                );
            }
            self.to_weights(inputs, [image, head, query + first], scores);
            let weights = Lhs::matrix(bytemuck::cast_slice(scores), keys * 4, keys);
            for (part, at) in self.panels(width, keys) {
                multiply(
                    format,
                    &weights,
                    &packed_values[at..],
                    &Epilogue::default(),
                    output.block(first..first + rows, part),
                );
            }
        }
    }
}

impl Workload for Attention {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let output = MatMut::new(
            bytemuck::cast_slice_mut(outputs[0]),
            self.batch * self.queries,
            self.heads * self.width,
        );
        self.split.run(executor, output, scratch, &|TileOrigin { row: first, column }, mut tile, scratch| {
            for rows in super::pieces(first, tile.rows(), self.queries) {
                let (row, head) = (first + rows.start, column / self.width);
                self.run_head(
                    inputs,
                    [row / self.queries, head, row % self.queries],
                    tile.block(rows, 0..self.width),
                    scratch,
                );
            }
        });
        Ok(())
    }
}
