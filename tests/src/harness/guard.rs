//! Guard pages: memory between pages that fault, so that a kernel which strays from its buffer ends the tests.
//!
//! ```text
//! GuardSide::Start    │ guard │ buffer ........ unused │ guard │
//! GuardSide::End      │ guard │ unused ........ buffer │ guard │
//! ```
//!
//! A buffer can touch only one of its guards, so each case runs once for each side. [`run`] moves a workload's
//! operands and scratch to such memory. What the workload allocates as it is created, such as packed weights,
//! gets there through this module's global allocator: see [`with_guarded_allocations`].

#![allow(unsafe_code, reason = "it maps pages")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use inferrite_core::backend::{Buffers, Executor, Workload};
use inferrite_core::{AlignedBytes, Result};

use super::GuardSide;

/// The bytes of a guard: a multiple of every page size, and further than a kernel's stride is likely to jump.
const GUARD: usize = 64 << 10;

/// Maps `len` zeros that touch a guard on one side, as closely as `alignment` lets them. Null if there
/// is no memory.
fn map(len: usize, alignment: usize, side: GuardSide) -> *mut u8 {
    let open = usable(len);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the mapping is a new one, and the part that is opened and the address that is given lie within it.
    unsafe {
        let mapping = libc::mmap(ptr::null_mut(), open + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
        let first = mapping.wrapping_byte_add(GUARD);
        if mapping == libc::MAP_FAILED || libc::mprotect(first, open, libc::PROT_READ | libc::PROT_WRITE) != 0
        {
            return ptr::null_mut();
        }
        first.byte_add(offset(len, alignment, side)).cast()
    }
}

/// # Safety
///
/// [`map`] gave `start` for the same arguments, and nothing uses its memory any more.
unsafe fn unmap(start: *mut u8, len: usize, alignment: usize, side: GuardSide) {
    // SAFETY: this is the whole mapping that `map` made.
    unsafe {
        let mapping = start.sub(GUARD + offset(len, alignment, side));
        libc::munmap(mapping.cast(), usable(len) + 2 * GUARD);
    }
}

/// The bytes between the guards. There are always some, because QEMU fails an `mprotect` of none.
fn usable(len: usize) -> usize {
    len.max(1).next_multiple_of(GUARD)
}

/// How far after the first guard a buffer starts.
fn offset(len: usize, alignment: usize, side: GuardSide) -> usize {
    match side {
        GuardSide::Start => 0,
        GuardSide::End => usable(len) - len.next_multiple_of(alignment),
    }
}

thread_local! {
    /// Whether this thread is inside [`with_guarded_allocations`].
    static GUARDING: Cell<bool> = const { Cell::new(false) };
}

/// Calls `make`, and ends each array of numbers that it allocates at a guard page.
pub fn with_guarded_allocations<T>(make: impl FnOnce() -> T) -> T {
    GUARDING.set(true);
    let made = make();
    GUARDING.set(false);
    made
}

/// The system's allocator, but for the arrays of numbers that [`with_guarded_allocations`] maps.
///
/// Each array of numbers has a tag before it, from which `dealloc` learns whether it is a mapping (1) or not (0).
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

impl Allocator {
    /// The bytes of a tag. An allocation with a greater alignment is taken to hold pointers, and is never guarded.
    const TAG: usize = 4;

    /// The layout with room for a tag, if it is that of an array of numbers.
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
            let tag = if guarded {
                map(tagged.size(), tagged.align(), GuardSide::End)
            } else {
                System.alloc(tagged)
            };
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
                Some(tagged) => unmap(tag, tagged.size(), tagged.align(), GuardSide::End),
            }
        }
    }
}

/// A copy of a buffer, beside a guard page.
struct Guarded {
    start: *mut u8,
    len: usize,
    alignment: usize,
    side: GuardSide,
}

impl Guarded {
    fn new(contents: &[u8], alignment: usize, side: GuardSide) -> Self {
        let start = map(contents.len(), alignment, side);
        let len = contents.len();
        assert!(!start.is_null(), "cannot map {len} bytes");
        let mut copy = Self { start, len, alignment, side };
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
        unsafe { unmap(self.start, self.len, self.alignment, self.side) }
    }
}

/// Runs a workload on guarded copies of its buffers.
pub fn run(
    workload: &dyn Workload,
    buffers: Buffers<'_, '_>,
    executor: &dyn Executor,
    side: GuardSide,
) -> Result<()> {
    // A whole number of elements that ends at a page is aligned for them.
    let inputs: Vec<_> = buffers.inputs.iter().map(|input| Guarded::new(input, 1, side)).collect();
    let mut outputs: Vec<_> = buffers.outputs.iter().map(|output| Guarded::new(output, 1, side)).collect();
    let guarded = Buffers {
        inputs: &inputs.iter().map(Deref::deref).collect::<Vec<_>>(),
        outputs: &mut outputs.iter_mut().map(DerefMut::deref_mut).collect::<Vec<_>>(),
        scratch: &mut Guarded::new(buffers.scratch, AlignedBytes::ALIGNMENT, side),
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
    let (packed, biases) = with_guarded_allocations(|| (AlignedBytes::zeroed(192), vec![0f32; 3]));
    let packed = packed?;
    let operand = Guarded::new(&[1; 7], 1, GuardSide::End);
    for end in [operand.as_ptr_range().end, packed.as_ptr_range().end, biases.as_ptr_range().end.cast()] {
        assert!(readable(end.wrapping_sub(1)) && !readable(end));
    }
    let operand = Guarded::new(&[1; 7], 1, GuardSide::Start);
    assert!(readable(operand.as_ptr()) && !readable(operand.as_ptr().wrapping_sub(1)));
    Ok(())
}
