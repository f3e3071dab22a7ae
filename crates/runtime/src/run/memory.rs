//! Splits host memory into the slices that a workload reads and writes.
//!
//! Two checks make this sound, whatever a plan holds: [`Access::new`] proves that nothing written overlaps
//! anything else, and [`Blocks::with`] that every span lies in its block, and is written only if that may be.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use inferrite_core::backend::Buffers;
use inferrite_core::{Result, ensure};

/// A range of bytes in one of a plan's blocks of memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub block: usize,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    pub fn overlaps(&self, other: &Self) -> bool {
        let (first, second) = if self.offset <= other.offset { (self, other) } else { (other, self) };
        first.block == second.block && second.len > 0 && second.offset - first.offset < first.len
    }
}

/// The spans of one step. Those that it writes overlap no other.
pub(crate) struct Access {
    reads: Vec<Span>,
    writes: Vec<Span>,
    scratch: Span,
}

impl Access {
    pub fn new(reads: Vec<Span>, writes: Vec<Span>, scratch: Span) -> Result<Self> {
        let mut written: Vec<_> = writes.iter().chain([&scratch]).filter(|span| span.len > 0).collect();
        let start = |span: &Span| (span.block, span.offset);
        written.sort_unstable_by_key(|span| start(span));
        let clear = |read: &Span| {
            let after = written.partition_point(|span| start(span) < start(read));
            written.iter().skip(after.saturating_sub(1)).take(2).all(|span| !span.overlaps(read))
        };
        let disjoint = written.windows(2).all(|pair| !pair[0].overlaps(pair[1]));
        ensure!(disjoint && reads.iter().all(clear), "a step would write memory that it also uses");
        Ok(Self { reads, writes, scratch })
    }
}

/// Room for lists of pointers, kept between runs so that none allocates. None is followed outside a [`Blocks`].
#[derive(Default)]
pub(super) struct Table {
    blocks: Vec<Block>,
    inputs: Vec<*const [u8]>,
    outputs: Vec<*mut [u8]>,
}

// SAFETY: the pointers are only followed while a `Blocks` borrows the table, and that empties it first.
unsafe impl Send for Table {}

struct Block {
    start: *mut u8,
    len: usize,
    writable: bool,
}

/// The blocks that a plan runs on, each borrowed for `'a`.
pub(super) struct Blocks<'a> {
    table: &'a mut Table,
    borrowed: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Blocks<'a> {
    pub fn new(table: &'a mut Table) -> Self {
        table.blocks.clear();
        Self { table, borrowed: PhantomData }
    }

    pub fn push(&mut self, bytes: &'a [u8]) {
        self.table.blocks.push(Block { start: bytes.as_ptr().cast_mut(), len: bytes.len(), writable: false });
    }

    pub fn push_mut(&mut self, bytes: &'a mut [u8]) {
        self.table.blocks.push(Block { len: bytes.len(), start: bytes.as_mut_ptr(), writable: true });
    }

    /// Lends `step` its memory. Panics if a span is not in its block, which would be a fault of the plan's.
    #[inline]
    pub fn with<T>(&mut self, access: &Access, step: impl FnOnce(Buffers<'_, '_>) -> T) -> T {
        let Table { blocks, inputs, outputs } = &mut *self.table;
        let locate = |span: &Span, write: bool| {
            if span.len == 0 {
                return ptr::slice_from_raw_parts_mut(NonNull::<CacheLine>::dangling().as_ptr().cast(), 0);
            }
            let block = &blocks[span.block];
            let inside = span.offset <= block.len && span.len <= block.len - span.offset;
            assert!(inside && (block.writable || !write), "{span:?} is outside the memory it may use");
            ptr::slice_from_raw_parts_mut(block.start.wrapping_add(span.offset), span.len)
        };
        inputs.clear();
        inputs.extend(access.reads.iter().map(|span| locate(span, false).cast_const()));
        outputs.clear();
        outputs.extend(access.writes.iter().map(|span| locate(span, true)));
        let scratch = locate(&access.scratch, true);

        // SAFETY: a reference has the layout of a pointer. Each of these is empty or lies in a block that is
        // borrowed for `'a`, exclusively if it is written; so distinct blocks do not overlap where it matters,
        // and `Access::new` has ruled out overlap within one. The references end with this call, during which
        // `self` is borrowed exclusively.
        let buffers = unsafe {
            Buffers {
                inputs: &*(ptr::from_ref(inputs.as_slice()) as *const [&[u8]]),
                outputs: &mut *(ptr::from_mut(outputs.as_mut_slice()) as *mut [&mut [u8]]),
                scratch: &mut *scratch,
            }
        };
        step(buffers)
    }
}

/// Empty buffers are aligned like this.
#[repr(align(64))]
struct CacheLine;

#[cfg(test)]
mod tests {
    use super::*;

    fn span(block: usize, offset: usize, len: usize) -> Span {
        Span { block, offset, len }
    }

    #[test]
    fn overlap_with_anything_written_is_refused() {
        let check = |read, write, scratch| Access::new(vec![read, read], vec![write], scratch).is_ok();
        assert!(check(span(0, 0, 8), span(0, 8, 8), span(0, 16, 8)));
        assert!(check(span(0, 0, 8), span(1, 0, 8), span(0, 4, 0)));
        assert!(!check(span(0, 0, 9), span(0, 8, 8), span(0, 16, 8)));
        assert!(!check(span(0, 23, 1), span(0, 8, 8), span(0, 16, 8)));
        assert!(!check(span(0, 8, 1), span(0, 8, 8), span(0, 16, 8)));
        assert!(!check(span(0, 0, 8), span(0, 8, 9), span(0, 16, 8)));
    }

    fn copy(from: Span, to: Span) -> [u8; 4] {
        let (shared, mut own, mut table) = ([1, 2], [3, 4, 5, 6], Table::default());
        let mut blocks = Blocks::new(&mut table);
        blocks.push(&shared);
        blocks.push_mut(&mut own);
        let access = Access::new(vec![from], vec![to], Span::default()).unwrap();
        blocks.with(&access, |buffers| buffers.outputs[0].copy_from_slice(buffers.inputs[0]));
        own
    }

    #[test]
    fn spans_become_slices() {
        assert_eq!(copy(span(0, 0, 2), span(1, 1, 2)), [3, 1, 2, 6]);
        assert_eq!(copy(span(1, 2, 2), span(1, 0, 2)), [5, 6, 5, 6]);
    }

    #[test]
    #[should_panic(expected = "outside the memory")]
    fn a_span_cannot_pass_its_block() {
        copy(span(0, 1, 2), span(1, 0, 2));
    }

    #[test]
    #[should_panic(expected = "outside the memory")]
    fn a_shared_block_cannot_be_written() {
        copy(span(1, 0, 2), span(0, 0, 2));
    }
}
