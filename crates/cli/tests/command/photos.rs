//! Photos in, classes out.

use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use serde_json::{Value, json};

use crate::fixture::{Folder, Outcome, floats};
use crate::onnx_file::{FLOAT, input, model_file, node, output};

/// A model that passes a float input of this shape through one operator.
fn model(op: &str, shape: &str) -> Vec<u8> {
    model_file(&[node(op, &["x"], "y", &[]), input("x", FLOAT, shape), output("y")])
}

/// What a model with an input of this shape is given.
fn seen(folder: &Folder, shape: &str, arguments: &str) -> Vec<f32> {
    folder.write("same.onnx", &model("Identity", shape));
    folder.succeed(&format!("run same.onnx -o y.npy --normalize pixels --input {arguments}"));
    floats(&*folder.read("y.npy"))
}

#[test]
fn pixels_arrive_in_the_order_and_size_of_the_input() {
    let folder = Folder::new();
    let pixel = |x: u32, y: u32| Rgb([x, y, 9].map(|value| 10 * value as u8));
    RgbImage::from_fn(2, 1, pixel).save(folder.path("two.png")).unwrap();
    assert_eq!(seen(&folder, "1x1x2x3", "two.png"), [0., 0., 90., 10., 0., 90.]);
    assert_eq!(seen(&folder, "1x3x1x2", "x=two.png --bgr"), [90., 90., 0., 0., 0., 10.]);
    assert_eq!(seen(&folder, "1x1x1x2", "two.png"), [10., 13.]);

    GrayImage::from_fn(6, 2, |x, _| Luma([10 * x as u8 + 10])).save(folder.path("wide.png")).unwrap();
    assert_eq!(seen(&folder, "1x2x2x1", "wide.png --resize crop"), [30., 40., 30., 40.]);
    let padded = seen(&folder, "1x6x6x1", "wide.png --resize pad");
    assert_eq!(padded.iter().step_by(6).copied().collect::<Vec<_>>(), [0., 0., 10., 10., 0., 0.]);
    assert_eq!(seen(&folder, "1x6x6x1", "wide.png --resize letterbox"), padded);

    GrayImage::from_fn(3, 1, |x, _| Luma([if x == 1 { 70 } else { 0 }]))
        .save(folder.path("line.bmp"))
        .unwrap();
    assert_eq!(seen(&folder, "1x1x1x1", "line.bmp"), [30.]);
    assert_eq!(seen(&folder, "1x1x1x1", "line.bmp --filter bilinear"), [70.]);

    RgbaImage::from_pixel(5, 5, Rgba([0, 255, 55, 51])).save(folder.path("clear.png")).unwrap();
    folder.write("unnamed", &folder.read("clear.png"));
    assert_eq!(seen(&folder, "1x1x1x3", "unnamed"), [204., 255., 215.]);
}

#[test]
fn a_photo_is_turned_as_its_exif_data_says() {
    let folder = Folder::new();
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, 100);
    let turn_clockwise = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    encoder.set_exif_metadata(turn_clockwise.into()).unwrap();
    let white_on_the_left = GrayImage::from_fn(16, 16, |x, _| Luma([if x < 8 { 255 } else { 0 }]));
    encoder.encode_image(&white_on_the_left).unwrap();
    folder.write("phone.JPG", &jpeg);
    let bright: Vec<_> = seen(&folder, "1x2x2x1", "phone.JPG").iter().map(|&value| value > 128.0).collect();
    assert_eq!(bright, [true, true, false, false]);
}

#[test]
fn a_jpeg_file_may_go_on_after_its_picture_but_not_stop_within_it() {
    let folder = colours();
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    encoder.set_exif_metadata(b"a thumbnail's end: \xff\xd9".into()).unwrap();
    encoder.encode_image(&GrayImage::from_fn(64, 64, |x, y| Luma([(x * y) as u8]))).unwrap();
    folder.write("long.jpg", &[&jpeg[..], b"a video"].concat());
    folder.write("cut.jpg", &jpeg[..jpeg.len() - 100]);
    folder.succeed("run colours.onnx long.jpg --normalize unit");
    let error = folder.fail("run colours.onnx cut.jpg --normalize unit");
    assert!(error.contains("cut short"), "{error}");
}

/// A classifier whose classes are the colours, and photos for it.
fn colours() -> Folder {
    let folder = Folder::new();
    folder.write("colours.onnx", &model("GlobalAveragePool", "1x3x2x2"));
    folder.write("labels.txt", b"red\ngreen\nblue\n");
    std::fs::create_dir_all(folder.path("album/more")).unwrap();
    for (name, colour) in [("album/a.png", [0, 255, 51]), ("album/more/b.png", [0, 0, 255])] {
        RgbImage::from_pixel(3, 3, Rgb(colour)).save(folder.path(name)).unwrap();
    }
    folder
}

#[test]
fn the_best_classes_are_named_and_the_scaling_is_never_guessed() {
    let folder = colours();
    let line = "run colours.onnx --input album/a.png --labels labels.txt --top 2";
    let Outcome { status, stdout, stderr } = folder.call(&format!("{line} --normalize unit"));
    assert_eq!((status, &*stdout), (0, "class   score  label\n    1  1.0000  green\n    2  0.2000  blue\n"));
    assert_eq!(stderr, "input \"x\": stretched to 2x2, RGB in NCHW, pixel / 255, as f32\n");
    assert!(folder.succeed(&format!("{line} --normalize signed")).contains("1   1.0000    74.8%  green"));

    let stderr = folder.fail(line);
    assert!(stderr.contains("--normalize imagenet"), "{stderr}");
    folder.write("labels.txt", b"red\ngreen\n");
    let stderr = folder.fail(&format!("{line} --normalize unit"));
    assert!(stderr.contains("2 labels, but the model has 3 classes"), "{stderr}");
}

#[test]
fn many_photos_get_a_line_each_and_a_broken_one_stops_none() {
    let folder = colours();
    for name in ["album/broken.jpg", "album/.hidden.jpg", "album/notes.txt"] {
        folder.write(name, b"no photo");
    }
    let lines = |text: &str| text.lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    let Outcome { status, stdout, stderr } =
        folder.call("run colours.onnx -i album --normalize unit --labels labels.txt");
    assert!(status == 1 && stderr.contains("1 of 3 photos cannot be read"), "{stderr}");
    let [a, broken, b] = &*lines(&stdout) else { panic!("{stdout}") };
    assert_eq!([&a["top"][0]["label"], &b["top"][0]["label"]], ["green", "blue"]);
    assert_eq!(broken["error"], "this is not a JPEG, PNG, WebP, BMP, GIF, TIFF, PNM, QOI or TGA file");

    let both = lines(&folder.succeed("run colours.onnx -i album/a.png album/more/b.png --normalize unit"));
    assert_eq!(both[1]["outputs"], json!({ "y": { "shape": [1, 3, 1, 1], "values": [0.0, 0.0, 1.0] } }));
    assert_eq!(folder.json("run colours.onnx album/a.png --normalize unit --top 1")["top"][0]["class"], 1);
    assert_eq!(folder.call("run colours.onnx album --normalize unit -o y.npz").status, 2);
}

#[test]
fn completions_know_the_options() {
    assert!(Folder::new().succeed("completions bash").contains("imagenet signed unit pixels clip"));
}
