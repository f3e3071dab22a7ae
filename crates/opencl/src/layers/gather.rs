//! The three kinds of gather, with `gather.cl`, and the [`Places`] that they share with scatters.
//!
//! For each, an output element's position in the data is the sum of two parts: one that follows from its position
//! in the output, and one from the indices that it reads. Only the strides differ between the kinds.

use std::ops::Range;

use inferrite_core::backend::Operand;
use inferrite_core::layer::Gather;
use inferrite_core::{Result, Shape};

use super::ClaimedChain;
use crate::codegen::{AccessPattern, Kernel, KernelSequence, TypedBuffer, files};

/// How a gather's output axes relate to its two inputs.
struct GatherStrides {
    /// The axes of the data along which the indices choose.
    indexed_axes: Range<usize>,
    /// For each output axis, its stride in the data. It is zero for the axes that come from the indices.
    in_data: Vec<usize>,
    /// For each output axis, its stride in the indices. It is zero for the axes that come from the data.
    in_indices: Vec<usize>,
}

impl GatherStrides {
    fn new(gather: Gather, data: &Shape, indices: &Shape, output_rank: usize) -> Self {
        let data_strides = data.strides();
        let index_strides = indices.strides();
        let zeros = |count: usize| vec![0; count];
        // The data's strides, with the indexed axes replaced by so many axes of the indices.
        let replacing = |indexed: &Range<usize>, count: usize| {
            [&data_strides[..indexed.start], &zeros(count), &data_strides[indexed.end..]].concat()
        };
        let mut strides = match gather {
            Gather::Slices { axis, batch_dims } => {
                let indexed_axes = axis..axis + 1;
                let (batch, rest) = index_strides.split_at(batch_dims);
                let in_indices = [batch, &zeros(axis - batch_dims), rest].concat();
                Self { in_data: replacing(&indexed_axes, rest.len()), in_indices, indexed_axes }
            }
            Gather::Elements { axis } => {
                let indexed_axes = axis..axis + 1;
                Self { in_data: replacing(&indexed_axes, 1), in_indices: index_strides, indexed_axes }
            }
            Gather::Nd { batch_dims } => {
                // The last axis of the indices holds one coordinate for each indexed axis.
                let last = indices.rank() - 1;
                let indexed_axes = batch_dims..batch_dims + indices[last];
                let in_indices = index_strides[..last].to_vec();
                Self { in_data: replacing(&indexed_axes, last - batch_dims), in_indices, indexed_axes }
            }
        };
        strides.in_indices.resize(output_rank, 0);
        strides
    }
}

/// The places in a tensor that some indices name.
pub(super) struct Places<'a> {
    gather: Gather,
    data: &'a Shape,
    indices: Operand<'a>,
    /// The shape of a gather's output, or of a scatter's updates.
    picked: &'a Shape,
    strides: GatherStrides,
}

impl Places<'_> {
    /// The neighbouring elements that one index picks.
    pub fn slice_len(&self) -> usize {
        match self.gather {
            Gather::Elements { .. } => 1,
            Gather::Slices { .. } | Gather::Nd { .. } => {
                self.data[self.strides.indexed_axes.end..].iter().product()
            }
        }
    }

    /// Includes `places.cl` in a kernel, with all that it needs.
    pub fn pass_to(&self, kernel: &mut Kernel) {
        let GatherStrides { indexed_axes, in_data, in_indices } = &self.strides;
        kernel.define("INDEXED_AXES", indexed_axes.len());
        kernel.include(files::FAULT).include(files::PLACES).pass_fault_record();
        kernel.pass_vectors("indices", &TypedBuffer::input(self.indices), 1);
        kernel.pass_int_array("extents", self.data[indexed_axes.clone()].iter().copied());
        kernel.pass_int_array("strides", self.data.strides()[indexed_axes.clone()].iter().copied());
        kernel.define_access("x_at", &AccessPattern::new(self.picked, in_data));
        kernel.define_access("indices_at", &AccessPattern::new(self.picked, in_indices));
    }
}

impl<'a> ClaimedChain<'a> {
    pub(super) fn gather(self, gather: Gather) -> Result<KernelSequence> {
        let (mut kernel, width) = self.gather_kernel("gather", gather);
        kernel.define_flag("IN_BLOCKS", false);
        self.complete_copying_kernel(kernel, width)
    }

    /// A kernel of `gather.cl` that lacks its data and its epilogue, and the width that the epilogue must have.
    pub(super) fn gather_kernel(self, name: &'static str, gather: Gather) -> (Kernel, usize) {
        let places = self.places(gather, self.output().shape());
        let width = self.vector_width(places.slice_len());
        let mut kernel = self.kernel_over_output(name, files::GATHER, width);
        places.pass_to(&mut kernel);
        (kernel, width)
    }

    /// The places in the head's first input that its second names, for elements in the shape `picked`.
    pub(super) fn places(self, gather: Gather, picked: &'a Shape) -> Places<'a> {
        let (data, indices) = (self.input().info.shape(), self.head.input(1));
        let strides = GatherStrides::new(gather, data, indices.info.shape(), picked.rank());
        Places { gather, data, indices, picked, strides }
    }
}
