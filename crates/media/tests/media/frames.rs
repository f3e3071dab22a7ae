//! Frames' pixels, against the same steps in floating point.

use inferrite::{DataType, Dim, ErrorKind, Port, Tensor, ValueId};
use inferrite_media::frame::PixelFormat::{self, *};
use inferrite_media::frame::{
    Converter, Error, Filter, Frame, Options, Plane, Region, Resize, Size, YuvMatrix, YuvRange,
};

pub const FORMATS: [PixelFormat; 9] = [Rgb, Bgr, Rgba, Bgra, Grey, Nv12, Nv21, I420, Yuyv];

pub fn converter(width: usize, height: usize, options: &Options) -> Converter {
    let dims = [1, height, width, 3].map(Dim::Fixed);
    Converter::new(&Port::new("x", ValueId(0), Some(DataType::U8.into()), Some(dims.into())), options)
        .unwrap()
}

pub fn noise(length: usize) -> Vec<u8> {
    let states =
        std::iter::successors(Some(1_u32), |state| Some(state.wrapping_mul(1_664_525) ^ 0x9e37_79b9));
    states.map(|state| (state >> 24) as u8).take(length).collect()
}

fn convert(converter: &mut Converter, frame: &Frame<'_>) -> Vec<u8> {
    let mut input = vec![77; converter.info().byte_len()];
    converter.convert_to_bytes(frame, &mut input).unwrap();
    input
}

const WIDTH: usize = 37;
const HEIGHT: usize = 23;
const STRIDE: usize = 160;

/// A pixel of a frame in one buffer, with YUV in BT.601's limited range.
fn exact_pixel(format: PixelFormat, bytes: &[u8], x: usize, y: usize) -> [f64; 3] {
    let (row, chroma) = (y * STRIDE, HEIGHT * STRIDE);
    let pair = chroma + y / 2 * STRIDE + x / 2 * 2;
    let planar = chroma + y / 2 * (STRIDE / 2) + x / 2;
    let samples = match format {
        Rgb => [0, 1, 2].map(|channel| row + 3 * x + channel),
        Bgr => [2, 1, 0].map(|channel| row + 3 * x + channel),
        Rgba => [0, 1, 2].map(|channel| row + 4 * x + channel),
        Bgra => [2, 1, 0].map(|channel| row + 4 * x + channel),
        Nv12 => [row + x, pair, pair + 1],
        Nv21 => [row + x, pair + 1, pair],
        I420 => [row + x, planar, planar + HEIGHT.div_ceil(2) * (STRIDE / 2)],
        Yuyv => [row + 2 * x, row + x / 2 * 4 + 1, row + x / 2 * 4 + 3],
        _ => [row + x; 3],
    }
    .map(|index| f64::from(bytes[index]));
    if !matches!(format, Nv12 | Nv21 | I420 | Yuyv) {
        return samples;
    }
    let (luma, u, v) = (1.16438 * (samples[0] - 16.0).max(0.0), samples[1] - 128.0, samples[2] - 128.0);
    [luma + 1.59603 * v, luma - 0.39176 * u - 0.81297 * v, luma + 2.01723 * u]
        .map(|level| level.clamp(0.0, 255.0))
}

/// The weight of each old pixel in a new one, along one axis.
fn triangle(index: usize, old: usize, new: usize, filter: Filter) -> Vec<f64> {
    let ratio = old as f64 / new as f64;
    let radius = if filter == Filter::Antialiased { ratio.max(1.0) } else { 1.0 };
    let weight = |at: usize| (1.0 - (at as f64 + 0.5 - (index as f64 + 0.5) * ratio).abs() / radius).max(0.0);
    let total: f64 = (0..old).map(weight).sum();
    (0..old).map(|at| weight(at) / total).collect()
}

#[test]
fn every_format_region_and_filter_is_within_a_level_of_exact() {
    let bytes = noise(2 * HEIGHT * STRIDE);
    let regions = [(0, 0, WIDTH, HEIGHT), (5, 3, 12, 9), (WIDTH - 1, HEIGHT - 1, 1, 1)];
    for filter in [Filter::Bilinear, Filter::Antialiased] {
        for (new_width, new_height) in [(12, 9), (5, 31), (41, 2), (1, 1)] {
            // One converter takes them all, so nothing may be left over from the frame before.
            let mut converter =
                converter(new_width, new_height, &Options { filter: Some(filter), ..Options::default() });
            for (format, (left, top, width, height)) in
                FORMATS.into_iter().flat_map(|f| regions.map(|r| (f, r)))
            {
                let region = Region { left, top, width, height };
                let frame = Frame::with_stride(format, WIDTH, HEIGHT, STRIDE, &bytes).unwrap();
                let found = convert(&mut converter, &frame.with_region(region).unwrap());
                for (index, found) in found.chunks(3).enumerate() {
                    let across = triangle(index % new_width, width, new_width, filter);
                    let down = triangle(index / new_width, height, new_height, filter);
                    let mut exact = [0.0; 3];
                    for (y, down) in down.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                        for (x, across) in across.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                            let pixel = exact_pixel(format, &bytes, left + x, top + y);
                            exact = [0, 1, 2].map(|channel| exact[channel] + down * across * pixel[channel]);
                        }
                    }
                    let is_near = found
                        .iter()
                        .zip(exact)
                        .all(|(&found, exact)| (f64::from(found) - exact).abs() <= 1.0);
                    assert!(
                        is_near,
                        "{format}, {region}, {converter}, pixel {index}: {found:?} for {exact:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn each_matrix_and_range_gives_its_own_orange() {
    for (matrix, range, [y, u, v]) in [
        (YuvMatrix::Bt601, YuvRange::Limited, [123, 91, 175]),
        (YuvMatrix::Bt601, YuvRange::Full, [124, 86, 182]),
        (YuvMatrix::Bt709, YuvRange::Limited, [117, 96, 174]),
        (YuvMatrix::Bt709, YuvRange::Full, [118, 92, 180]),
    ] {
        let bytes = [y, u, y, v];
        let frame = Frame::new(Yuyv, 2, 1, &bytes).unwrap().with_yuv(matrix, range);
        let found = convert(&mut converter(1, 1, &Options::default()), &frame);
        let is_near = found.iter().zip([200, 100, 50]).all(|(found, orange)| found.abs_diff(orange) <= 1);
        assert!(is_near, "{matrix} {range}: {found:?}");
    }
}

#[test]
fn planes_may_lie_apart_with_strides_of_their_own() {
    let (y, u, v) = ([10, 60, 110, 0, 160, 210, 250], [90, 200], [240, 30]);
    let planes = [(&y[..], 4), (&u, 64), (&v, 2)].map(|(bytes, stride)| Plane { bytes, stride });
    let together = [10, 60, 110, 160, 210, 250, 90, 240, 200, 30];
    let mut converter = converter(5, 2, &Options::default());
    assert_eq!(
        convert(&mut converter, &Frame::from_planes(I420, 3, 2, &planes).unwrap()),
        convert(&mut converter, &Frame::new(Nv12, 3, 2, &together).unwrap())
    );
}

#[test]
fn a_letterbox_has_its_bars_and_leads_back_to_the_frame() {
    let options =
        Options { resize: Some(Resize::Letterbox), bar_colour: Some([1, 2, 3]), ..Options::default() };
    let mut converter = converter(5, 5, &options);
    let mut input = Tensor::zeros(converter.info().clone()).unwrap();
    let frame = Frame::new(Grey, 100, 100, &[200; 10_000]).unwrap();
    for (width, height, target) in [(50, 20, (0, 1, 5, 2)), (20, 50, (1, 0, 2, 5))] {
        let region = Region { left: 30, top: 40, width, height };
        let placement = converter.convert(&frame.with_region(region).unwrap(), &mut input).unwrap();
        let (left, top, columns, rows) = target;
        for (index, pixel) in input.bytes().chunks(3).enumerate() {
            let is_inside =
                (left..left + columns).contains(&(index % 5)) && (top..top + rows).contains(&(index / 5));
            assert_eq!(pixel, if is_inside { [200; 3] } else { [1, 2, 3] }, "{index}");
        }
        assert_eq!(placement.to_frame([left as f32, top as f32]), [30.0, 40.0]);
        assert_eq!(
            placement.to_input([30.0 + width as f32, 45.0]),
            [(left + columns) as f32, top as f32 + 0.5]
        );
        assert_eq!(placement.frame_size(), Size { width: 100, height: 100 });
    }
}

#[test]
fn a_buffer_must_reach_the_last_pixel_and_no_further() {
    for (format, needed) in [(Rgb, 49), (Bgra, 52), (Grey, 43), (Nv21, 84), (I420, 92), (Yuyv, 48)] {
        let bytes = noise(needed);
        convert(
            &mut converter(7, 7, &Options::default()),
            &Frame::with_stride(format, 3, 3, 20, &bytes).unwrap(),
        );
        let error = Frame::with_stride(format, 3, 3, 20, &bytes[1..]).unwrap_err().to_string();
        assert!(error.contains(&format!("takes {needed} bytes, but there are {}", needed - 1)), "{error}");
    }
}

#[test]
fn a_buffer_that_is_much_too_long_needs_a_stride() {
    let bytes = [0; 20_000];
    for (format, width, height, needed, spare) in
        [(Rgb, 5, 3, 45, 4096), (Nv12, 5, 3, 27, 4096), (I420, 5, 3, 27, 4096), (Rgba, 1500, 2, 12_000, 6000)]
    {
        let found = needed + spare + 1;
        Frame::new(format, width, height, &bytes[..found - 1]).unwrap();
        let error = Frame::new(format, width, height, &bytes[..found]).unwrap_err();
        assert!(
            error.to_string().contains(&format!("takes {needed} bytes, but there are {found}")),
            "{error}"
        );
        assert_eq!(error.kind(), ErrorKind::Input);
    }
    Frame::with_stride(Rgb, 5, 3, 15, &bytes).unwrap();
}

#[test]
fn impossible_frames_are_errors() {
    let bytes = [0; 64];
    for format in FORMATS {
        assert!(matches!(Frame::new(format, 0, 2, &bytes), Err(Error::Size(_))));
        assert!(matches!(Frame::new(format, usize::MAX, usize::MAX, &bytes), Err(Error::Size(_))));
        assert!(matches!(Frame::with_stride(format, 4, 2, 3, &bytes), Err(Error::Stride { .. })));
        assert!(matches!(
            Frame::with_stride(format, 2, 4, usize::MAX, &bytes),
            Err(Error::ShortBuffer { .. })
        ));
    }
    let plane = Plane { bytes: &bytes, stride: 8 };
    assert!(matches!(Frame::from_planes(Nv12, 8, 8, &[plane]), Err(Error::PlaneCount { .. })));
    let short = Plane { bytes: &bytes[..31], stride: 8 };
    assert!(matches!(
        Frame::from_planes(Nv12, 8, 8, &[plane, short]),
        Err(Error::ShortPlane { plane: 1, .. })
    ));

    let frame = Frame::new(Grey, 8, 8, &bytes).unwrap();
    for (left, width) in [(0, 0), (1, 8), (8, 1), (1, usize::MAX)] {
        assert!(frame.with_region(Region { left, top: 0, width, height: 8 }).is_err());
    }
    let mut converter = converter(2, 2, &Options::default());
    assert!(converter.convert_to_bytes(&frame, &mut [0; 13]).is_err());
    assert!(converter.convert(&frame, &mut Tensor::from_slice(&[1, 3, 2, 2], &[0_u8; 12]).unwrap()).is_err());
}
