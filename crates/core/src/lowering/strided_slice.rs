//! NumPy's basic indexing, such as `x[1:, ..., None, 0]`, as one slice and one reshape.

use super::Inputs;
use crate::layer::SliceAxis;
use crate::{Extent, Result, Shape, StaticGraph, ValueId, ensure};

impl_lowering!(StridedSlice);

/// NumPy's basic indexing, in TensorFlow's encoding: entry `i` is `begin[i]:end[i]:strides[i]`, unless bit `i`
/// of a mask says otherwise. Axes that no entry reaches are kept whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StridedSlice {
    /// Where each entry starts.
    pub begin: Vec<Extent>,
    /// What each entry stops before.
    pub end: Vec<Extent>,
    /// Each entry's step.
    pub strides: Vec<i64>,
    /// Entries that leave their beginning open.
    pub begin_mask: u32,
    /// Entries that leave their end open.
    pub end_mask: u32,
    /// The entry, if any, that is `...`.
    pub ellipsis_mask: u32,
    /// Entries that insert an axis of size 1.
    pub new_axis_mask: u32,
    /// Entries that take the one index `begin[i]`, and drop the axis.
    pub shrink_mask: u32,
    /// Whether `end` counts from `begin`.
    pub end_is_offset: bool,
}

impl StridedSlice {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let skipped_axes = self.skipped_axes(&shape)?;

        let mut slices = SliceAxis::all_of(&shape);
        let mut result_dims = Vec::new();
        // The axis of the input that the next entry applies to.
        let mut axis = 0;
        for entry in 0..self.begin.len() {
            if is_set(self.ellipsis_mask, entry) {
                result_dims.extend(shape.extents().skip(axis).take(skipped_axes));
                axis += skipped_axes;
            } else if is_set(self.new_axis_mask, entry) {
                result_dims.push(Extent::ONE);
            } else if is_set(self.shrink_mask, entry) {
                let index = self.first_index(entry, shape.extent(axis));
                let is_inside = index >= 0 && index < shape.extent(axis);
                ensure!(is_inside, "index {} is outside shape {shape}", self.begin[entry]);
                slices[axis] = SliceAxis::range(index..index + 1);
                axis += 1;
            } else {
                slices[axis] = self.range(entry, shape.extent(axis))?;
                result_dims.push(slices[axis].len);
                axis += 1;
            }
        }
        result_dims.extend(shape.extents().skip(axis));
        let sliced = graph.slice_axes(x, slices)?;
        graph.reshape(sliced, &result_dims)
    }

    /// Validates the entries, and gives the number of axes that none names: those that `...` stands for.
    fn skipped_axes(&self, shape: &Shape) -> Result<usize> {
        let Self { begin, end, strides, ellipsis_mask, new_axis_mask, .. } = self;
        let entries = begin.len();
        ensure!(entries <= u32::BITS as usize, "{entries} entries are more than the masks have bits for");
        ensure!(
            end.len() == entries && strides.len() == entries,
            "begin has {entries} entries, but end has {} and strides {}",
            end.len(),
            strides.len()
        );
        let count_set = |mask| (0..entries).filter(|&entry| is_set(mask, entry)).count();
        ensure!(
            count_set(*ellipsis_mask) <= 1,
            "the ellipsis mask {ellipsis_mask:#b} has more than one bit set"
        );
        let named_axes = entries - count_set(ellipsis_mask | new_axis_mask);
        ensure!(named_axes <= shape.rank(), "a slice of {named_axes} axes does not fit shape {shape}");
        Ok(shape.rank() - named_axes)
    }

    /// An entry's beginning, counted from the start of an axis of this size.
    fn first_index(&self, entry: usize, size: Extent) -> Extent {
        let begin = self.begin[entry];
        if begin < 0 { begin + size } else { begin }
    }

    /// The elements that an entry `begin:end:stride` takes from an axis of this size.
    fn range(&self, entry: usize, size: Extent) -> Result<SliceAxis> {
        let mut end = self.end[entry];
        if self.end_is_offset {
            end = end + self.first_index(entry, size);
        }
        let begin = if is_set(self.begin_mask, entry) { None } else { Some(self.begin[entry]) };
        let end = if is_set(self.end_mask, entry) { None } else { Some(end) };
        SliceAxis::clamped(size, begin, end, self.strides[entry])
    }
}

fn is_set(mask: u32, entry: usize) -> bool {
    (mask >> entry) & 1 == 1
}
