//! Prepares a quantized fully connected layer once, which packs its weights, and runs it on several inputs.

use inferrite_core::backend::PreparedLayer;
use inferrite_core::layer::MatMul;
use inferrite_core::{DataType, ElementType, Quantization, Result, Tensor, TensorInfo, TensorView};
use inferrite_simd::Simd;

/// `i8` with this scale, and a zero point of 0.
fn int8(scale: f32) -> Result<ElementType> {
    Ok(ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, 0)?))
}

fn main() -> Result<()> {
    // Each row of the weights makes one output: here the sum and the difference of the two inputs.
    let weights = TensorInfo::new(int8(1.0)?, &[2, 2])?;
    let weights = Tensor::from_bytes(weights, &[1, 1, 1, -1].map(i8::cast_unsigned))?;
    let mut layer = PreparedLayer::builder(MatMul::FULLY_CONNECTED)
        .input(TensorInfo::new(int8(0.5)?, &[1, 2])?)
        .constant(weights)
        .output_type(int8(0.25)?)
        .prepare(&Simd::new()?)?;

    for stored in [[3i8, 1], [10, -20], [100, 100]] {
        let outputs = layer.run(&[TensorView::new(&[1, 2], &stored)?])?;
        println!("{stored:?} gives {:?}", outputs[0].values::<i8>()?);
    }
    Ok(())
}
