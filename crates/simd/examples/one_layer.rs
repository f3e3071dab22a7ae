//! Runs one layer with only `inferrite-core` and this backend: no graph, runtime or file format.

use inferrite_core::TensorView;
use inferrite_core::backend::run_layer;
use inferrite_core::layer::Softmax;
use inferrite_simd::Simd;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let logits = TensorView::new(&[1, 3], &[1.0f32, 2.0, 3.0])?;
    let scores = run_layer(&Simd::new()?, Softmax::along(1), &[logits])?;
    println!("{:.3?}", scores[0].values::<f32>()?);
    Ok(())
}
