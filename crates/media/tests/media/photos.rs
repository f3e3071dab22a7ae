//! Photos' files, whole and damaged.

use std::io::Cursor;

use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, Rgb, RgbImage};
use inferrite_media::frame::{Filter, Options};
use inferrite_media::photo::{Error, Photo, is_photo};

use crate::frames::converter;

const FORMATS: [&str; 9] = ["png", "jpg", "webp", "bmp", "gif", "tiff", "ppm", "qoi", "tga"];

fn encoded(picture: impl Into<DynamicImage>, extension: &str) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, ImageFormat::from_extension(extension).unwrap()).unwrap();
    file.into_inner()
}

fn shades() -> RgbImage {
    RgbImage::from_fn(16, 12, |x, y| Rgb([x as u8 * 3, y as u8 * 3, 200]))
}

fn pixels(photo: &Photo, width: usize, height: usize, filter: Option<Filter>) -> Vec<u8> {
    let mut converter = converter(width, height, &Options { filter, ..Options::default() });
    let mut input = vec![0; width * height * 3];
    converter.convert_to_bytes(&photo.frame(), &mut input).unwrap();
    input
}

#[test]
fn every_format_is_read_whole_and_refused_when_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    for extension in FORMATS {
        let (path, file) =
            (folder.path().join("photo").with_extension(extension), encoded(shades(), extension));
        std::fs::write(&path, &file).unwrap();
        assert!(is_photo(&path));
        let found = pixels(&Photo::open(&path).unwrap(), 16, 12, None);
        let difference = found.iter().zip(shades().iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
        assert!(difference <= if extension == "jpg" { 4 } else { 0 }, "{extension}: {difference}");

        // A file that lacks only what follows its pixels may be read, but never as another picture.
        for length in 0..file.len() {
            std::fs::write(&path, &file[..length]).unwrap();
            if let Ok(photo) = Photo::open(&path) {
                assert!(pixels(&photo, 16, 12, None) == found, "{extension} of {length} bytes");
            }
        }
    }
}

#[test]
fn grey_of_16_bits_is_scaled_to_bytes() {
    for extension in ["png", "tiff"] {
        let photo = Photo::from_bytes(&encoded(ImageBuffer::from_pixel(2, 2, Luma([0x6464_u16])), extension));
        assert_eq!(pixels(&photo.unwrap(), 1, 1, None), [0x64; 3]);
    }
}

#[test]
fn a_photo_is_antialiased_unless_another_filter_is_chosen() {
    let stripes = RgbImage::from_fn(3, 1, |x, _| Rgb([if x == 1 { 70 } else { 0 }; 3]));
    let photo = Photo::from_bytes(&encoded(stripes, "png")).unwrap();
    assert_eq!(pixels(&photo, 1, 1, None), [30; 3]);
    assert_eq!(pixels(&photo, 1, 1, Some(Filter::Bilinear)), [70; 3]);
}

#[test]
fn sizes_that_a_file_only_declares_are_refused() {
    let error = |bytes: &[u8]| Photo::from_bytes(bytes).unwrap_err().to_string();
    assert!(error(b"P5 20000 20000 255 ").starts_with("a picture of 20000x20000 takes more"));
    assert!(Photo::from_bytes(b"P5 0 0 255 ").is_err());

    let mut jpeg = encoded(shades(), "jpg");
    let header = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[header + 5..][..4].fill(0x20);
    assert_eq!(error(&jpeg), "the JPEG file is cut short");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, jpeg).unwrap();
    file.as_file().set_len(1 << 30).unwrap();
    assert!(matches!(Photo::open(&file), Err(Error::LargeFile)));
}

#[test]
fn formats_without_a_decoder_say_what_to_do() {
    for (start, format) in [(b"\0\0\0\x18ftypheic", "HEIC"), (b"\0\0\0\x1cftypavif", "AVIF")] {
        let error = Photo::from_bytes(start).unwrap_err().to_string();
        assert_eq!(error, format!("{format} files cannot be read: convert it to JPEG or PNG"));
    }
}

/// A BigTIFF file of one grey pixel of 100.
fn big_tiff(compression: u64) -> Vec<u8> {
    const SHORT: u16 = 3;
    const PIXEL_OFFSET: u64 = 16;
    // The width, the height, the bits, the compression, that 0 is black, and the strip's offset, rows and bytes.
    let tags =
        [(256, 1), (257, 1), (258, 8), (259, compression), (262, 1), (273, PIXEL_OFFSET), (278, 1), (279, 1)];
    let mut file = b"II+\0\x08\0\0\0".to_vec();
    // The directory's offset, the pixel, and then the directory.
    file.extend([PIXEL_OFFSET + 8, 100, tags.len() as u64].into_iter().flat_map(u64::to_le_bytes));
    for (tag, value) in tags {
        file.extend([tag, SHORT].into_iter().flat_map(u16::to_le_bytes));
        file.extend([1, value].into_iter().flat_map(u64::to_le_bytes));
    }
    file.extend([0; 8]);
    file
}

#[test]
fn big_tiff_is_read_and_rare_kinds_of_a_format_say_what_to_do() {
    const UNCOMPRESSED: u64 = 1;
    const JPEG_2000: u64 = 34712;
    assert_eq!(pixels(&Photo::from_bytes(&big_tiff(UNCOMPRESSED)).unwrap(), 1, 1, None), [100; 3]);
    let error = Photo::from_bytes(&big_tiff(JPEG_2000)).unwrap_err().to_string();
    assert_eq!(error, "this kind of TIFF file cannot be read: convert it to JPEG or PNG");
}

#[test]
fn other_files_that_start_like_a_picture_are_not_photos() {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents, expected) in [
        ("cars.txt", &b"BMW\nFiat\nVolvo\nSaab\n"[..], false),
        ("zeros", &[0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], false),
        ("download.1", &encoded(shades(), "png"), true),
        ("unnamed", &encoded(shades(), "bmp"), true),
    ] {
        std::fs::write(folder.path().join(name), contents).unwrap();
        assert_eq!(is_photo(&folder.path().join(name)), expected, "{name}");
    }
}
