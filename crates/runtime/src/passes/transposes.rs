//! Merges transposes with each other, with or without a reshape between them.
//!
//! A transpose is given by its `sources`, as in NumPy: axis `a` of the result is axis `sources[a]` of the input.
//!
//! # Across a reshape
//!
//! `reshape(transpose(x))` is treated as a strided view of `x`. Each of its axes steps through the elements of `x`
//! by one or more nested [`StridedDim`]s, written here as `size:stride`:
//!
//! ```text
//! x                      [6, 4]       6:4           4:1
//! transposed by [1, 0]   [4, 6]       4:1           6:4
//! reshaped to            [4, 2, 3]    4:1           2:12   3:4      a reshape splits dimensions...
//! or to                  [8, 3]       (4:1, 2:12)   3:4             ...and may put several in one axis
//! ```
//!
//! A further transpose only reorders those dimensions. Sorted by stride they are a plain reshape of `x`, so the
//! whole chain is one reshape, one transpose and one more reshape. This fails only where a reshape cuts a
//! dimension unevenly, as `[4, 6]` to `[6, 4]` does.

use std::cmp::Reverse;
use std::collections::VecDeque;

use inferrite_core::layer::Transpose;
use inferrite_core::{Extent, Layer, Shape, ValueId};

use super::editor::Editor;

impl Editor<'_> {
    /// Matches `transpose(x, sources)`, and returns `sources` and `x`.
    pub fn transposed(&self, value: ValueId) -> Option<(&[usize], ValueId)> {
        let (Layer::Transpose(Transpose { sources }), x) = self.layer_and_input(value)? else { return None };
        Some((sources, x))
    }

    /// The sources and the input of a single transpose that equals `transpose(value, sources)`, and that includes
    /// the transpose which computes `value`, if there is one.
    pub fn compose_transposes(&self, value: ValueId, sources: &[usize]) -> (Vec<usize>, ValueId) {
        match self.transposed(value) {
            Some((first, x)) => (sources.iter().map(|&axis| first[axis]).collect(), x),
            None => (sources.to_vec(), value),
        }
    }

    /// Adds `transpose(x, sources)`, merged with any transpose that `x` comes from.
    pub fn transpose(&mut self, x: ValueId, sources: &[usize]) -> Option<ValueId> {
        if let Some(merged) = merge_across_reshape(self, x, sources) {
            return Some(merged);
        }
        let (sources, x) = self.compose_transposes(x, sources);
        let shape = self.shape(x);
        // A reshaped constant shares its bytes. A variable keeps its transpose, which may yet cancel another.
        if self.folds_to_constant(x) && keeps_element_order(&shape, &sources) {
            return self.reshape(x, &shape.permuted(&sources).ok()?);
        }
        self.build(|graph| graph.transpose(x, &sources))
    }
}

/// Whether a transpose leaves every element at its place in memory, because it moves only axes of size 1.
pub fn keeps_element_order(shape: &Shape, sources: &[usize]) -> bool {
    sources.iter().filter(|&&axis| shape.extent(axis) != 1).is_sorted()
}

/// ```text
/// transpose(x) that moves no axis      =>  x
/// transpose(transpose(x))              =>  transpose(x), or x
/// transpose(reshape(transpose(x)))     =>  reshape(transpose(reshape(x)))
/// ```
///
/// The reshape must split and join axes evenly. No number is computed, so this holds for any type and value.
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(y)?;
    let sources = sources.to_vec();
    if editor.transposed(x).is_some() || sources.is_sorted() {
        editor.transpose(x, &sources)
    } else {
        merge_across_reshape(editor, x, &sources)
    }
}

/// `transpose(x)  =>  reshape(x)`, if the axes that are longer than 1 keep their order.
pub fn to_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(y)?;
    if !keeps_element_order(editor.info(x).shape(), sources) {
        return None;
    }
    editor.reshape(x, &editor.shape(y))
}

/// `reshape(transpose(x))  =>  transpose(reshape(x))`, if each axis of the result has a single stride in `x`.
pub fn swap_with_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let view = StridedView::of_reshaped_transpose(editor, y)?;
    add_view(editor, view.base, &one_dim_per_axis(&view.axes)?)
}

/// `matmul(transpose(x), w)  =>  transpose(matmul(x, w))`, with or without a reshape after the transpose.
///
/// The transpose must only reorder whole rows, and `w` be one matrix. PyTorch's
/// `MultiheadAttention` puts the sequence first for its projections, and back again after them.
pub fn swap_with_product(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (&Layer::MatMul(matmul), rows) = editor.layer_and_input(y)? else { return None };
    let (weights, bias) = (editor.operand(y, 1)?, editor.operand(y, 2));
    if matmul.transpose_a || editor.info(weights).rank() != 2 || !editor.is_single_use(rows) {
        return None;
    }
    let StridedView { base, mut axes } = StridedView::of_transpose(editor, rows)?;
    let [depth] = axes.pop()?[..] else { return None };
    let row_dims = coalesce(axes.into_iter().flatten());
    if depth.stride != 1 || row_dims.len() < 2 {
        return None;
    }
    let transposed = add_view(editor, base, &[&row_dims[..], &[depth]].concat())?;
    let (sources, in_order) = editor.transposed(transposed)?;
    let sources = sources.to_vec();
    let product = editor.add_like(y, matmul, [Some(in_order), Some(weights), bias])?;
    let reordered = editor.build(|graph| graph.transpose(product, &sources))?;
    editor.reshape(reordered, &editor.shape(y))
}

/// `y  =>  to_channels_first(to_channels_last(y))`, where `y` is a reshape of a transpose, as in a
/// channel shuffle.
///
/// The inner transpose merges with the shuffle's own, and the outer one can sink on until it cancels.
pub fn shuffle_channels_last(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let to_channels_last = Transpose::to_channels_last(editor.info(y).rank());
    let shuffled = merge_across_reshape(editor, y, &to_channels_last.sources)?;
    editor.add(to_channels_last.inverse(), [shuffled])
}

/// `size` elements of a tensor that lie `stride` apart in row-major order.
#[derive(Clone, Copy)]
struct StridedDim {
    size: Extent,
    stride: Extent,
}

/// A tensor as a rearrangement of the elements of `base`.
struct StridedView {
    base: ValueId,
    /// The nested dimensions that make up each axis, outermost first. An axis of size 1 has none.
    axes: Vec<Vec<StridedDim>>,
}

impl StridedView {
    /// Matches `reshape(transpose(base))`, with one reshape or two.
    fn of_reshaped_transpose(editor: &Editor, value: ValueId) -> Option<Self> {
        let (Layer::Reshape(_), _) = editor.layer_and_input(value)? else { return None };
        Self::of_transpose(editor, value)
    }

    /// The same, with no reshape too.
    fn of_transpose(editor: &Editor, value: ValueId) -> Option<Self> {
        let (sources, base) = editor.transposed(editor.skip_reshape(editor.skip_reshape(value)))?;
        let shape = editor.info(base).shape();
        if editor.info(base).is_empty() {
            return None;
        }
        let dim = |&axis: &usize| StridedDim {
            size: shape.extent(axis),
            stride: shape.extents().skip(axis + 1).product(),
        };
        let axes = split_into_axes(coalesce(sources.iter().map(dim)), editor.info(value).shape())?;
        Some(Self { base, axes })
    }
}

/// Adds `transpose(reshaped, sources)` with a single transpose in all, where `reshaped` is a reshape of another.
fn merge_across_reshape(editor: &mut Editor, reshaped: ValueId, sources: &[usize]) -> Option<ValueId> {
    let view = StridedView::of_reshaped_transpose(editor, reshaped)?;
    let dims = coalesce(sources.iter().flat_map(|&axis| view.axes[axis].iter().copied()));
    let shape = editor.shape(reshaped).permuted(sources).ok()?;
    // A transpose that gives the result's own shape needs no reshape after it, and can go on to merge with others.
    let result_dims = split_into_axes(dims.clone(), &shape).and_then(|axes| one_dim_per_axis(&axes));
    let transposed = add_view(editor, view.base, &result_dims.unwrap_or(dims))?;
    editor.reshape(transposed, &shape)
}

/// The one dimension of each axis, or `None` if an axis is made of several.
fn one_dim_per_axis(axes: &[Vec<StridedDim>]) -> Option<Vec<StridedDim>> {
    let only_dim = |dims: &Vec<StridedDim>| match dims[..] {
        [] => Some(StridedDim { size: Extent::ONE, stride: Extent::ZERO }),
        [dim] => Some(dim),
        _ => None,
    };
    axes.iter().map(only_dim).collect()
}

/// Drops the dimensions of size 1, and joins neighbours that are contiguous: `2:12, 3:4` becomes `6:4`.
fn coalesce(dims: impl Iterator<Item = StridedDim>) -> Vec<StridedDim> {
    let mut coalesced: Vec<StridedDim> = Vec::new();
    for dim in dims.filter(|dim| dim.size > 1) {
        match coalesced.last_mut() {
            Some(outer) if outer.stride == dim.size * dim.stride => {
                *outer = StridedDim { size: outer.size * dim.size, stride: dim.stride };
            }
            _ => coalesced.push(dim),
        }
    }
    coalesced
}

/// Distributes nested dimensions over the axes of `shape`, as a reshape does. `None` if one would be cut unevenly.
fn split_into_axes(dims: Vec<StridedDim>, shape: &Shape) -> Option<Vec<Vec<StridedDim>>> {
    let mut dims = VecDeque::from(dims);
    shape.extents().map(|size| take_axis(&mut dims, size)).collect()
}

/// Takes dimensions from the front of `dims` until their sizes multiply to `size`. The last one may be split.
fn take_axis(dims: &mut VecDeque<StridedDim>, size: Extent) -> Option<Vec<StridedDim>> {
    let mut taken = Vec::new();
    let mut missing = size;
    while missing > 1 {
        let mut dim = dims.pop_front()?;
        if dim.size > missing && dim.size.is_multiple_of(missing) {
            let inner = StridedDim { size: dim.size / missing, stride: dim.stride };
            dims.push_front(inner);
            dim = StridedDim { size: missing, stride: inner.size * inner.stride };
        }
        if !missing.is_multiple_of(dim.size) {
            return None;
        }
        missing = missing / dim.size;
        taken.push(dim);
    }
    Some(taken)
}

/// Adds a reshape and a transpose of `base` whose result has `dims` as its axes. Those of size 1 are not moved.
fn add_view(editor: &mut Editor, base: ValueId, dims: &[StridedDim]) -> Option<ValueId> {
    let long_axes: Vec<_> = (0..dims.len()).filter(|&axis| dims[axis].size > 1).collect();
    let mut in_memory_order = long_axes.clone();
    in_memory_order.sort_by_key(|&axis| Reverse(dims[axis].stride));

    let mut stored_shape = vec![Extent::ONE; dims.len()];
    let mut sources = Vec::from_iter(0..dims.len());
    for (stored_axis, result_axis) in long_axes.into_iter().zip(in_memory_order) {
        stored_shape[stored_axis] = dims[result_axis].size;
        sources[result_axis] = stored_axis;
    }
    let reshaped = editor.reshape(base, &stored_shape)?;
    editor.build(|graph| graph.transpose(reshaped, &sources))
}
