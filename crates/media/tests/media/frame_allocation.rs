//! Frames after the first allocate nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use inferrite::Tensor;
use inferrite_media::frame::{Filter, Frame, Options, PixelFormat, Region, Resize};

use crate::frames::{FORMATS, converter, noise};

thread_local! {
    /// For each thread, since other tests run meanwhile.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// The system's allocator, with a count of its allocations.
struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn only_the_first_frame_of_a_size_allocates() {
    let bytes = noise(64 * 48 * 4);
    for filter in [Filter::Bilinear, Filter::Antialiased] {
        for resize in [Resize::Stretch, Resize::Crop, Resize::Letterbox] {
            let options = Options { filter: Some(filter), resize: Some(resize), ..Options::default() };
            let mut converter = converter(20, 20, &options);
            let mut input = Tensor::zeros(converter.info().clone()).unwrap();
            let mut convert = |format| {
                converter.convert(&Frame::new(format, 64, 48, &bytes).unwrap(), &mut input).unwrap();
            };
            assert!(allocations(|| convert(PixelFormat::Nv12)) > 0);
            assert_eq!(allocations(|| FORMATS.into_iter().for_each(convert)), 0, "{filter} {resize}");
        }
    }
}

#[test]
fn a_region_may_change_with_every_frame() {
    let bytes = noise(64 * 48 * 2);
    let frame = Frame::new(PixelFormat::Yuyv, 64, 48, &bytes).unwrap();
    let mut converter = converter(20, 20, &Options { resize: Some(Resize::Letterbox), ..Options::default() });
    let mut input = Tensor::zeros(converter.info().clone()).unwrap();
    let mut convert = |width| {
        let region = Region { left: width / 3, top: 1, width, height: 20 };
        converter.convert(&frame.with_region(region).unwrap(), &mut input).unwrap();
    };
    convert(1);
    assert_eq!(allocations(|| (2..48).for_each(convert)), 0);
}
