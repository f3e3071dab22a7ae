//! Reading a tensor that may be broadcast, as dense slices.

use inferrite_core::Tensor;

use crate::Isa;
use crate::layers::layout::{Axis, Layout};

/// The longest pattern that is repeated in a buffer, in bytes.
pub(super) const LONGEST_PERIOD: usize = 4096;

pub(super) enum Contents {
    /// One of the workload's inputs.
    Read(usize),
    Own(Tensor),
}

/// How the elements for a block are found.
#[derive(Clone, Copy)]
enum Access {
    /// They lie in the tensor, in runs of this length.
    Direct(usize),
    /// A pattern repeats throughout each region. It is spread over a buffer once, for all the region's blocks.
    Periodic { period: usize, region: usize },
    /// They are copied to a buffer.
    Gathered,
}

pub(super) struct Operand {
    contents: Contents,
    pub size: usize,
    layout: Layout,
    access: Access,
}

impl Operand {
    /// Elements of `size` bytes, which `layout` spreads over the output.
    pub fn new(contents: Contents, size: usize, layout: Layout) -> Self {
        // Shorter runs and regions would cut blocks so small that stepping through the program would dominate.
        let (long_run, large_region) = (1024 / size, 4096 / size);
        let access = match *layout.axes() {
            [] => Access::Direct(1),
            [Axis { extent, stride: 1 }] => Access::Direct(extent),
            [Axis { extent, stride: 0 }, ref outer @ ..] if outer.is_empty() || extent >= large_region => {
                Access::Periodic { period: 1, region: extent }
            }
            [Axis { extent: period, stride: 1 }, Axis { extent, stride: 0 }, ..]
                if period * size <= LONGEST_PERIOD && period * extent >= 4 * large_region =>
            {
                Access::Periodic { period, region: period * extent }
            }
            [Axis { extent, stride: 1 }, ..] if extent >= long_run => Access::Direct(extent),
            _ => Access::Gathered,
        };
        Self { contents, size, layout, access }
    }

    pub fn needs_buffer(&self) -> bool {
        !matches!(self.access, Access::Direct(_))
    }

    /// The most elements that a block which starts at this position may have.
    pub fn reach(&self, position: usize) -> usize {
        match self.access {
            Access::Direct(run) | Access::Periodic { region: run, .. } => run - position % run,
            Access::Gathered => usize::MAX,
        }
    }

    /// The elements for a block. The buffer must have room for them, and for [`LONGEST_PERIOD`] bytes more.
    pub fn block<'a>(
        &'a self,
        isa: Isa,
        inputs: &[&'a [u8]],
        position: usize,
        len: usize,
        buffer: &'a mut Buffer,
    ) -> &'a [u8] {
        let Self { size, layout, .. } = self;
        let from = match &self.contents {
            Contents::Read(index) => inputs[*index],
            Contents::Own(tensor) => tensor.bytes(),
        };
        let elements = match self.access {
            Access::Direct(_) => &from[layout.offset(position) * size..],
            Access::Periodic { period, region } => {
                let (phase, start) = (position % period, position - position % region);
                let source = layout.offset(start);
                if buffer.source != source || buffer.len < phase + len {
                    (buffer.source, buffer.len) = (source, region.min(len + period - 1));
                    layout.read(isa, *size, from, start, &mut buffer.bytes[..buffer.len * size]);
                }
                &buffer.bytes[phase * size..]
            }
            Access::Gathered => {
                layout.read(isa, *size, from, position, &mut buffer.bytes[..len * size]);
                &*buffer.bytes
            }
        };
        &elements[..len * size]
    }
}

/// An operand's working memory, and which pattern it holds.
#[derive(Default)]
pub(super) struct Buffer<'a> {
    pub bytes: &'a mut [u8],
    source: usize,
    len: usize,
}
