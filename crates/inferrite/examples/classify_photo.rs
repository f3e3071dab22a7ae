//! Names what a photo shows, with a float ImageNet classifier from torchvision or timm.
//!
//! ```sh
//! cargo run --release --features ndarray --example classify_photo mobilenet_v2.onnx cat.jpg labels.txt
//! ```

use std::error::Error;

use image::imageops::FilterType;
use inferrite::{AsArray, AsTensor, Dim, Engine, Model};
use ndarray::{Array4, array};

const SIDE: usize = 224;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, photo, labels] = &*arguments else { return Err("usage: MODEL PHOTO LABELS".into()) };
    let engine = Engine::new(Model::open(model)?)?;
    let [input] = engine.inputs() else { return Err("expected a model with one input".into()) };

    let photo = image::open(photo)?.resize_to_fill(SIDE as u32, SIDE as u32, FilterType::Triangle);
    let pixels = Array4::from_shape_vec((1, SIDE, SIDE, 3), photo.into_rgb32f().into_raw())?;
    let mut pixels = (pixels - array![0.485, 0.456, 0.406]) / array![0.229, 0.224, 0.225];
    if input.dims.as_ref().is_some_and(|dims| dims.get(1) == Some(&Dim::Fixed(3))) {
        pixels = pixels.permuted_axes([0, 3, 1, 2]);
    }

    let outputs = engine.runner().run([(&input.name, &pixels.to_tensor()?)])?;

    let labels = std::fs::read_to_string(labels)?;
    let mut ranking: Vec<_> = outputs[0].as_array::<f32>()?.into_iter().zip(labels.lines()).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(a.0));
    for (score, label) in ranking.iter().take(5) {
        println!("{score:8.3}  {label}");
    }
    Ok(())
}
