//! Guard pages: memory between pages that fault, so that a kernel which strays from its buffer ends the tests.
//!
//! A workload's operands and scratch are moved to such memory for each run. What it has packed or worked out
//! ahead is [allocated](allocating) there.

#![allow(unsafe_code, reason = "it maps pages")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use inferrite_core::backend::{Buffers, Executor, Workload};
use inferrite_core::{AlignedBytes, Result};

/// A multiple of every page size, and further than a kernel's stride is likely to jump.
const GUARD: usize = 64 << 10;

/// Zeros that start after a guard, or end before one as closely as `alignment` lets them. Null if there is no
/// memory.
fn map(len: usize, alignment: usize, at_end: bool) -> *mut u8 {
    let (open, flags) = (usable(len), libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is a new one, and the part that is opened and the address that is given lie within it.
    unsafe {
        let mapping = libc::mmap(ptr::null_mut(), open + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
        let first = mapping.wrapping_byte_add(GUARD);
        if mapping == libc::MAP_FAILED || libc::mprotect(first, open, libc::PROT_READ | libc::PROT_WRITE) != 0
        {
            return ptr::null_mut();
        }
        first.byte_add(offset(len, alignment, at_end)).cast()
    }
}

/// # Safety
///
/// [`map`] gave `start` for the same arguments, and nothing uses its memory any more.
unsafe fn unmap(start: *mut u8, len: usize, alignment: usize, at_end: bool) {
    // SAFETY: this is the whole mapping that `map` made.
    unsafe {
        let mapping = start.sub(GUARD + offset(len, alignment, at_end));
        libc::munmap(mapping.cast(), usable(len) + 2 * GUARD);
    }
}

/// The bytes between the guards. QEMU refuses to protect none.
fn usable(len: usize) -> usize {
    len.max(1).next_multiple_of(GUARD)
}

fn offset(len: usize, alignment: usize, at_end: bool) -> usize {
    if at_end { usable(len) - len.next_multiple_of(alignment) } else { 0 }
}

thread_local!(static GUARDING: Cell<bool> = const { Cell::new(false) });

/// Calls `make`, and ends each array of numbers that it allocates at a guard page.
pub fn allocating<T>(make: impl FnOnce() -> T) -> T {
    GUARDING.set(true);
    let made = make();
    GUARDING.set(false);
    made
}

/// Puts a tag before each array of numbers, which says whether it is the system's memory or a mapping.
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

impl Allocator {
    /// The bytes of a tag. Whatever is aligned to more holds pointers, and gets none.
    const TAG: usize = 4;

    fn tagged(layout: Layout) -> Option<Layout> {
        let tagged = Layout::from_size_align(layout.size() + Self::TAG, layout.align());
        tagged.ok().filter(|_| layout.align() <= Self::TAG)
    }
}

// SAFETY: memory goes back to where it came from, with the layout that it had there, and a tag keeps it aligned.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no size is zero, and the tag lies within the memory.
        unsafe {
            let Some(tagged) = Self::tagged(layout) else { return System.alloc(layout) };
            let guarded = GUARDING.get();
            let tag = if guarded { map(tagged.size(), tagged.align(), true) } else { System.alloc(tagged) };
            if tag.is_null() {
                return tag;
            }
            tag.write(guarded.into());
            tag.add(Self::TAG)
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let tag = start.wrapping_sub(Self::TAG);
        // SAFETY: `alloc` gave this memory for this layout.
        unsafe {
            match Self::tagged(layout) {
                None => System.dealloc(start, layout),
                Some(tagged) if tag.read() == 0 => System.dealloc(tag, tagged),
                Some(tagged) => unmap(tag, tagged.size(), tagged.align(), true),
            }
        }
    }
}

/// A copy of a buffer, beside a guard page.
struct Guarded {
    start: *mut u8,
    len: usize,
    alignment: usize,
    at_end: bool,
}

impl Guarded {
    fn new(contents: &[u8], alignment: usize, at_end: bool) -> Self {
        let (start, len) = (map(contents.len(), alignment, at_end), contents.len());
        assert!(!start.is_null(), "cannot map {len} bytes");
        let mut copy = Self { start, len, alignment, at_end };
        copy.copy_from_slice(contents);
        copy
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: these bytes are mapped, and this value owns them.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it with these arguments.
        unsafe { unmap(self.start, self.len, self.alignment, self.at_end) }
    }
}

/// Runs a workload on guarded copies of its buffers.
pub fn run(
    workload: &dyn Workload,
    buffers: Buffers<'_, '_>,
    executor: &dyn Executor,
    at_end: bool,
) -> Result<()> {
    // A whole number of elements that ends at a page is aligned for them.
    let inputs: Vec<_> = buffers.inputs.iter().map(|input| Guarded::new(input, 1, at_end)).collect();
    let mut outputs: Vec<_> = buffers.outputs.iter().map(|output| Guarded::new(output, 1, at_end)).collect();
    let guarded = Buffers {
        inputs: &inputs.iter().map(Deref::deref).collect::<Vec<_>>(),
        outputs: &mut outputs.iter_mut().map(DerefMut::deref_mut).collect::<Vec<_>>(),
        scratch: &mut Guarded::new(buffers.scratch, AlignedBytes::ALIGNMENT, at_end),
    };
    workload.run(guarded, executor)?;
    buffers.outputs.iter_mut().zip(&outputs).for_each(|(output, written)| output.copy_from_slice(written));
    Ok(())
}

#[test]
fn the_byte_beside_a_buffer_cannot_be_read() -> Result<(), Box<dyn std::error::Error>> {
    use std::os::fd::AsRawFd;

    let (_reader, writer) = std::io::pipe()?;
    // SAFETY: the system checks the address, and reports a bad one as an error.
    let readable = |at: *const u8| unsafe { libc::write(writer.as_raw_fd(), at.cast(), 1) == 1 };
    let (packed, biases) = allocating(|| (AlignedBytes::zeroed(192), vec![0f32; 3]));
    let (operand, packed) = (Guarded::new(&[1; 7], 1, true), packed?);
    for end in [operand.as_ptr_range().end, packed.as_ptr_range().end, biases.as_ptr_range().end.cast()] {
        assert!(readable(end.wrapping_sub(1)) && !readable(end));
    }
    let operand = Guarded::new(&[1; 7], 1, false);
    assert!(readable(operand.as_ptr()) && !readable(operand.as_ptr().wrapping_sub(1)));
    Ok(())
}
