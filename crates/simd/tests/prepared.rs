//! A layer that is prepared once on this backend, and run many times without the runtime.

use inferrite_core::backend::PreparedLayer;
use inferrite_core::layer::{MatMul, Softmax};
use inferrite_core::{
    DataType, ElementType, ErrorKind, Quantization, Result, Tensor, TensorInfo, TensorView,
};
use inferrite_simd::{Isa, Simd};

fn int8(scale: f32, zero_point: i32) -> Result<ElementType> {
    Ok(ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, zero_point)?))
}

/// Gives the sum and the difference of two floats.
fn sum_and_difference(isa: Isa) -> Result<PreparedLayer<'static>> {
    PreparedLayer::builder(MatMul::FULLY_CONNECTED)
        .input(TensorInfo::new(DataType::F32, &[1, 2])?)
        .constant(Tensor::from_slice(&[2, 2], &[1.0f32, 1.0, 1.0, -1.0])?)
        .prepare(&Simd::with_isa(isa))
}

#[test]
fn each_run_gives_the_result_for_its_own_input() -> Result<()> {
    for isa in Isa::available() {
        let mut layer = sum_and_difference(isa)?;
        let mut output = Tensor::zeros(layer.outputs()[0].clone())?;
        for [a, b] in [[3.0f32, 1.0], [-2.0, 0.5], [3.0, 1.0]] {
            layer.run_into(&[TensorView::new(&[1, 2], &[a, b])?], &mut [output.view_mut()])?;
            assert_eq!(output.values::<f32>()?, [a + b, a - b], "{isa}");
        }
    }
    Ok(())
}

#[test]
fn the_output_can_have_its_own_scale_and_zero_point() -> Result<()> {
    for isa in Isa::available() {
        let mut layer = PreparedLayer::builder(Softmax::along(1))
            .input(TensorInfo::new(int8(0.5, 0)?, &[1, 4])?)
            .output_type(int8(1.0 / 256.0, -128)?)
            .prepare(&Simd::with_isa(isa))?;
        assert_eq!(*layer.outputs()[0].element(), int8(1.0 / 256.0, -128)?);
        // Four quarters, and then two halves.
        for (logits, expected) in [([7i8; 4], [-64i8; 4]), ([90, -90, 90, -90], [0, -128, 0, -128])] {
            let outputs = layer.run(&[TensorView::new(&[1, 4], &logits)?])?;
            assert_eq!(outputs[0].values::<i8>()?, expected, "{isa}");
        }
    }
    Ok(())
}

#[test]
fn wrong_inputs_are_the_callers_mistake_and_do_no_harm() -> Result<()> {
    let mut layer = sum_and_difference(Isa::best())?;
    let right = TensorView::new(&[1, 2], &[3.0f32, 1.0])?;
    let wrong_shape = TensorView::new(&[2, 1], &[3.0f32, 1.0])?;
    let wrong_type = TensorView::new(&[1, 2], &[3i32, 1])?;
    for inputs in [&[][..], &[wrong_shape], &[wrong_type], &[right.clone(), right.clone()]] {
        assert_eq!(layer.run(inputs).err().map(|error| error.kind()), Some(ErrorKind::Input));
    }
    assert_eq!(layer.run(&[right])?[0].values::<f32>()?, [4.0, 2.0]);
    Ok(())
}
