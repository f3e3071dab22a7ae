//! Frames after the first allocate nothing.

#[path = "../../../inferrite/tests/decoding/counting.rs"]
mod counting;

use counting::ALLOCATIONS;
use inferrite::Tensor;
use inferrite_media::frame::{Filter, Frame, Options, PixelFormat, Region, Resize};

use crate::frames::{FORMATS, converter, noise};

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn only_the_first_frame_of_a_size_allocates() {
    let bytes = noise(64 * 48 * 4 * 2);
    for filter in [Filter::Bilinear, Filter::Antialiased] {
        for resize in [Resize::Stretch, Resize::Crop, Resize::Letterbox] {
            let options = Options { filter: Some(filter), resize: Some(resize), ..Options::default() };
            let mut converter = converter(20, 20, &options);
            let mut input = Tensor::zeros(converter.info().clone()).unwrap();
            let mut convert = |format| {
                converter
                    .convert(&Frame::with_stride(format, 64, 48, 64 * 4, &bytes).unwrap(), &mut input)
                    .unwrap();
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
