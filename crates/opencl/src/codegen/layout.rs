use inferrite_core::Shape;

/// Where the elements of a row-major walk lie in a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub offset: usize,
    /// Extents and strides, innermost first. Axes that can be walked as one are merged.
    pub axes: Vec<(usize, isize)>,
}

impl Layout {
    /// From extents and strides, outermost first.
    pub fn signed(offset: usize, axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for (extent, stride) in axes.rev().filter(|&(extent, _)| extent != 1) {
            match merged.last_mut() {
                Some((inner, step)) if *inner as isize * *step == stride => *inner *= extent,
                _ => merged.push((extent, stride)),
            }
        }
        Self { offset, axes: merged }
    }

    pub fn new(extents: &[usize], strides: &[usize]) -> Self {
        Self::signed(0, extents.iter().zip(strides).map(|(&extent, &stride)| (extent, stride as isize)))
    }

    /// Reads `shape` as the `target` that it broadcasts to.
    pub fn broadcast(shape: &Shape, target: &Shape) -> Self {
        Self::new(target, &shape.broadcast_strides(target))
    }

    /// Reads one element for each index along an axis of `shape`.
    pub fn along(axis: usize, shape: &Shape) -> Self {
        let inferrite_core::AxisSplit { outer, len, inner } = shape.around(axis);
        Self::new(&[outer, len, inner], &[0, 1, 0])
    }

    /// Reads one field of records that are `fields` elements long.
    pub fn field(&self, field: usize, fields: usize) -> Self {
        let axes = self.axes.iter().map(|&(extent, stride)| (extent, stride * fields as isize)).collect();
        Self { offset: self.offset * fields + field, axes }
    }

    /// Whether each run of `width` elements is a single one, repeated.
    pub fn repeats(&self, width: usize) -> bool {
        self.axes.first().is_none_or(|&(extent, stride)| stride == 0 && extent.is_multiple_of(width))
    }

    /// Whether each run of `width` elements is an aligned vector.
    pub fn is_vectorised(&self, width: usize) -> bool {
        let aligned = |&(_, stride): &(usize, isize)| stride.unsigned_abs().is_multiple_of(width);
        matches!(&self.axes[..], [(extent, 1), outer @ ..] if extent.is_multiple_of(width) && outer.iter().all(aligned))
            && self.offset.is_multiple_of(width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_merge_where_one_step_walks_both() -> inferrite_core::Result<()> {
        let bias = Layout::broadcast(&Shape::new(&[8])?, &Shape::new(&[2, 1, 3, 8])?);
        assert_eq!(bias.axes, [(8, 1), (6, 0)]);
        assert!(bias.is_vectorised(4) && !bias.repeats(4) && !bias.field(0, 2).is_vectorised(4));
        let reversed = Layout::signed(5, [(2, -3), (3, -1)].into_iter());
        assert_eq!(reversed.axes, [(6, -1)]);
        Ok(())
    }
}
