//! Layers that rearrange elements by a fixed rule.
//!
//! Broadcasts, slices and most transposes are a *strided copy*: an epilogue that reads the input through an
//! [`AccessPattern`]. A transpose that changes the innermost axis goes through tiles (`transpose.cl`).

use inferrite_core::layer::{SliceAxis, Transpose};
use inferrite_core::{Result, Shape};

use super::ClaimedChain;
use crate::codegen::{AccessPattern, Epilogue, Kernel, KernelSequence, StridedAxis, files};
use crate::driver::WorkSize;

impl ClaimedChain<'_> {
    pub(super) fn broadcast(self) -> Result<KernelSequence> {
        self.strided_copy(&AccessPattern::broadcast(self.input().info.shape(), self.output().shape()))
    }

    pub(super) fn slice(self, axes: &[SliceAxis]) -> Result<KernelSequence> {
        self.strided_copy(&slice_pattern(self.input().info.shape(), axes))
    }

    fn strided_copy(self, pattern: &AccessPattern) -> Result<KernelSequence> {
        let (mut kernel, width) = self.epilogue_only_kernel("strided_copy");
        let mut epilogue = Epilogue::without_result(&mut kernel, width);
        let stored = epilogue.read("x", &self.input_to_copy(), pattern);
        self.finish_with_copy(epilogue, &stored)?;
        Ok(KernelSequence::new("strided copy", self.output().dtype()).then(kernel))
    }

    pub(super) fn transpose(self, transpose: &Transpose) -> Result<KernelSequence> {
        /// With a shorter side, the cache does better than mostly empty tiles.
        const MIN_TILED_SIDE: usize = 12;

        let pattern = transpose_pattern(self.input().info.shape(), transpose);
        // The pattern's axis 0 is contiguous in the output. If a different axis is contiguous in the input, the two
        // span the matrices to transpose. Otherwise whole rows move as they are.
        match pattern.axes.iter().position(|axis| axis.stride == 1) {
            Some(column_axis @ 1..)
                if pattern.axes[0].extent.min(pattern.axes[column_axis].extent) >= MIN_TILED_SIDE =>
            {
                self.tiled_transpose(&pattern.axes, column_axis)
            }
            _ => self.strided_copy(&pattern),
        }
    }

    /// Transposes the input's matrices. `axes[0]` counts their rows, and `axes[column_axis]` their columns.
    ///
    /// The `axes` are the output's, innermost first, with their strides in the input.
    fn tiled_transpose(self, axes: &[StridedAxis], column_axis: usize) -> Result<KernelSequence> {
        let rows = axes[0].extent;
        let columns = axes[column_axis].extent;
        let output_stride = |axis: usize| axes[..axis].iter().map(|inner| inner.extent).product::<usize>();
        let in_output = |axis: usize| StridedAxis { stride: output_stride(axis) as isize, ..axes[axis] };
        let batch_axes = || (1..axes.len()).rev().filter(|&axis| axis != column_axis);

        let tile = self.transpose_tile(rows.min(columns));
        let row_tiles = rows.div_ceil(tile);
        let column_tiles = columns.div_ceil(tile);
        let matrices = self.output().elements() / (rows * columns);
        let work = WorkSize {
            groups: matrices * row_tiles * column_tiles,
            group_size: self.device().default_group_size(),
        };
        let mut kernel = Kernel::new("tiled_transpose", files::TRANSPOSE, work);
        kernel.define("TILE", tile).pass_int("rows", rows).pass_int("columns", columns);
        kernel.pass_divisor("row_tiles", row_tiles).pass_divisor("column_tiles", column_tiles);
        kernel.pass_signed("x_pitch", axes[0].stride).pass_int("y_pitch", output_stride(column_axis));
        kernel.define_access("x_matrix", &AccessPattern::from_axes(batch_axes().map(|axis| axes[axis])));
        kernel.define_access("y_matrix", &AccessPattern::from_axes(batch_axes().map(in_output)));
        self.complete_copying_kernel(kernel, 1)
    }

    /// The side of the square tiles for matrices with this shorter side.
    fn transpose_tile(self, shorter_side: usize) -> usize {
        const SMALL: usize = 32;
        const LARGE: usize = 64;
        const MAX_LOCAL_BYTES: usize = 32 << 10;

        let group_size = self.device().default_group_size();
        // The kernel adds a column to its tile.
        let large_bytes = LARGE * (LARGE + 1) * self.output().dtype().size();
        let large_fits = large_bytes <= self.device().local_memory.min(MAX_LOCAL_BYTES) && group_size == 256;
        if large_fits && shorter_side > SMALL { LARGE } else { SMALL.min(group_size) }
    }
}

/// Where each element of a slice lies in its input, which has this shape.
pub(super) fn slice_pattern(input: &Shape, axes: &[SliceAxis]) -> AccessPattern {
    let strides = input.strides();
    let with_strides = || axes.iter().zip(&strides);
    let start = with_strides().map(|(axis, stride)| axis.start.get() * stride).sum();
    let steps = with_strides()
        .map(|(axis, &stride)| StridedAxis { extent: axis.len.get(), stride: axis.step * stride as isize });
    AccessPattern::from_axes(steps).offset_by(start)
}

/// The same for a transpose.
pub(super) fn transpose_pattern(input: &Shape, transpose: &Transpose) -> AccessPattern {
    let strides = input.strides();
    let strided = |&axis: &usize| StridedAxis { extent: input[axis], stride: strides[axis] as isize };
    AccessPattern::from_axes(transpose.sources.iter().map(strided))
}

/// The size and the name of the widest type in which this many bytes can be copied.
pub(super) fn widest_type_dividing(bytes: usize) -> (usize, &'static str) {
    match bytes.trailing_zeros() {
        0 => (1, "uchar"),
        1 => (2, "ushort"),
        2 => (4, "uint"),
        3 => (8, "uint2"),
        _ => (16, "uint4"),
    }
}
