//! Objects, masks and classes, as tables, as JSON and drawn on the photo.

use image::{Rgb, RgbImage};
use serde_json::json;

use crate::fixture::{Folder, npy};
use crate::onnx_file::{
    FLOAT, dense_model_with_external_data, input, model_file, node, output, weights, with_properties,
};

const GREY: Rgb<u8> = Rgb([100; 3]);
const ULTRALYTICS: [(&str, &str); 2] = [("author", "Ultralytics"), ("names", "{0: 'dog', 1: 'cat\x1b'}")];

/// A detector that ignores its picture of 64 by 64 pixels, and gives the rows of `rows.npy` as its objects.
fn detector() -> Folder {
    let folder = Folder::new();
    let graph = [
        node("Identity", &["rows"], "output0", &[]),
        input("images", FLOAT, "1x3x64x64"),
        input("rows", FLOAT, "1x2x6"),
        output("output0"),
    ];
    folder.write("yolo.onnx", &with_properties(&model_file(&graph), &ULTRALYTICS));
    let rows = [[8.0f32, 32.0, 56.0, 48.0, 0.75, 0.0], [0.0, 16.0, 8.0, 24.0, 0.125, 1.0]];
    folder.write("rows.npy", &npy(&[1, 2, 6], rows.as_flattened()));
    RgbImage::from_pixel(256, 128, GREY).save(folder.path("photo.png")).unwrap();
    folder
}

fn picture(folder: &Folder, name: &str) -> RgbImage {
    image::load_from_memory(&folder.read(name)).unwrap().into_rgb8()
}

#[test]
fn objects_are_given_in_the_photos_own_pixels() {
    let folder = detector();
    let line = "run yolo.onnx -i images=photo.png -i rows=rows.npy";
    let table =
        "class   score  left  top  right  bottom  label\n    0  0.7500    32   64    224     128  dog\n";
    assert_eq!(folder.succeed(line), table);
    assert!(folder.succeed(&format!("{line} --threshold 0.1")).ends_with("  cat\\u{1b}\n"));
    assert_eq!(folder.succeed(&format!("{line} --threshold 0.8")), "no object reaches the threshold\n");
    assert!(folder.succeed(&format!("{line} --raw")).contains("f32[1, 2, 6]"));

    let bounds = json!({ "left": 32.0, "top": 64.0, "right": 224.0, "bottom": 128.0 });
    let objects = json!([{ "class": 0, "label": "dog", "score": 0.75, "box": bounds }]);
    assert_eq!(folder.json(line), json!({ "photo": "photo.png", "objects": objects }));
    assert_eq!(folder.succeed(&format!("{line} images=photo.png")).matches(r#""label":"dog""#).count(), 2);
}

#[test]
fn a_box_is_drawn_around_its_object_and_never_over_the_photos_file() {
    let folder = detector();
    let line = "run yolo.onnx -i images=photo.png -i rows=rows.npy --draw";
    folder.succeed(&format!("{line} out.png"));
    let drawn = picture(&folder, "out.png");
    assert_eq!(drawn.dimensions(), (256, 128));
    let changed_columns: Vec<_> = (0..256).filter(|&x| drawn[(x, 100)] != GREY).collect();
    assert_eq!(changed_columns, [32, 33, 222, 223]);
    let has_lettering = (48..64).any(|y| (32..100).any(|x| drawn[(x, y)] != drawn[(32, 100)]));
    assert!(has_lettering && drawn[(32, 48)] != GREY && drawn[(32, 47)] == GREY);

    assert!(folder.fail(&format!("{line} photo.png")).contains("this command also reads it"));
    assert_eq!(folder.call(&format!("{line} out.png images=photo.png")).status, 2);
    assert_eq!(folder.call("run model.onnx -i x.npy --draw out.png").status, 2);
}

#[test]
fn a_mask_is_listed_and_drawn_with_its_legend() {
    let folder = Folder::new();
    // The strongest colour of a pixel is its class.
    let graph = [node("Identity", &["x"], "y", &[]), input("x", FLOAT, "1x3x8x8"), output("y")];
    folder.write("colours.onnx", &model_file(&graph));
    folder.write("labels.txt", b"red\ngreen\nblue\n");
    let photo = RgbImage::from_fn(400, 100, |x, _| Rgb(if x < 300 { [0, 0, 90] } else { [0, 90, 0] }));
    photo.save(folder.path("photo.png")).unwrap();

    let line = "run colours.onnx photo.png --normalize unit";
    let table = folder.succeed(&format!("{line} --labels labels.txt --draw out.png"));
    assert_eq!(table, "class  share  label\n    2  75.0%  blue\n    1  25.0%  green\n");
    let drawn = picture(&folder, "out.png");
    assert!(drawn[(10, 90)] == drawn[(299, 90)] && drawn[(299, 90)] != photo[(299, 90)]);
    assert!(drawn[(300, 90)] == drawn[(399, 0)] && drawn[(399, 0)] != photo[(399, 0)]);
    let legend = [0, 16, 32].map(|y| drawn[(0, y)]);
    assert!(legend[0] != legend[1] && legend[1] != legend[2] && legend[2] == drawn[(10, 90)]);

    // Without labels, three channels could as well be a picture.
    assert!(folder.succeed(line).contains("f32[1, 3, 8, 8]"));
    assert!(folder.fail(&format!("{line} --top 3")).contains("not understood"));
}

#[test]
fn a_models_own_labels_name_its_classes_unless_others_are_given() {
    let folder = Folder::new();
    let graph = [node("Identity", &["x"], "y", &[]), input("x", FLOAT, "1x2"), output("y")];
    folder.write("pets.onnx", &with_properties(&model_file(&graph), &ULTRALYTICS));
    folder.write("labels.txt", b"hound\nlion\n");
    let line = "run pets.onnx -i x=0.75,0.25";
    assert!(folder.succeed(line).contains("0  0.7500  dog"));
    assert!(folder.succeed(&format!("{line} --labels labels.txt")).contains("0  0.7500  hound"));
    assert!(folder.succeed(&format!("{line} --no-metadata")).contains("f32[1, 2]"));
    assert_eq!(folder.succeed(&format!("{line} -o y.npy")), "");
}

#[test]
fn no_output_replaces_the_labels_or_a_models_weights() {
    let folder = Folder::new();
    folder.write("split.onnx", &dense_model_with_external_data("weights.bin"));
    folder.write("weights.bin", &weights());
    folder.write("labels.txt", b"a\nb\n");
    for name in ["weights.bin", "labels.txt"] {
        let stderr = folder.fail(&format!("run split.onnx -i x.npy --labels labels.txt -o {name}"));
        assert!(stderr.contains("this command also reads it"), "{stderr}");
    }
    assert_eq!(folder.read("weights.bin"), weights());
}
