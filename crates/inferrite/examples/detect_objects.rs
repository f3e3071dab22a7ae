//! Finds objects in a photo, with a quantized TFLite SSD that ends in `TFLite_Detection_PostProcess`.
//!
//! ```sh
//! cargo run --release --example detect_objects ssd_mobilenet_v1_uint8.tflite street.jpg
//! ```

use std::error::Error;

use image::imageops::FilterType;
use inferrite::{Engine, Model, TensorView};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, photo] = &*arguments else { return Err("usage: MODEL PHOTO".into()) };
    let engine = Engine::new(Model::open(model)?)?;
    let [input] = engine.inputs() else { return Err("expected a model with one input".into()) };
    let info = input.fixed_info().ok_or("expected an input of a fixed size")??;
    let [1, height, width, 3] = **info.shape() else { return Err("expected a channels-last image".into()) };

    // The input's quantization is such that it stores the pixels as they are.
    let photo = image::open(photo)?;
    let pixels = photo.resize_exact(width as u32, height as u32, FilterType::Triangle).into_rgb8();
    let outputs = engine.runner().run([(&input.name, TensorView::new(info.shape(), pixels.as_raw())?)])?;

    let [boxes, classes, scores, _count] = &*outputs.into_tensors() else {
        return Err("expected boxes, classes, scores and a count".into());
    };
    let (boxes, _) = boxes.values::<f32>()?.as_chunks();
    let found = boxes.iter().zip(classes.values::<f32>()?).zip(scores.values::<f32>()?);
    for ((&[top, left, bottom, right], class), score) in found.filter(|&(_, &score)| score >= 0.5) {
        let [left, right] = [left, right].map(|x| x.clamp(0.0, 1.0) * photo.width() as f32);
        let [top, bottom] = [top, bottom].map(|y| y.clamp(0.0, 1.0) * photo.height() as f32);
        println!("class {class} ({score:.2}) from ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0})");
    }
    Ok(())
}
