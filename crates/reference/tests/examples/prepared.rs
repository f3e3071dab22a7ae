//! A `PreparedLayer` on awkward operands, and on mistaken ones.

use std::sync::Arc;

use inferrite_core::backend::PreparedLayer;
use inferrite_core::layer::{CustomLayer, UnaryOp};
use inferrite_core::lowering::Flatten;
use inferrite_core::{ErrorKind, Layer, Result, TensorInfo, TensorMut, TensorView};
use inferrite_reference::Reference;

use crate::notation::{assert_same, element, tensor};

#[test]
fn views_empty_tensors_and_skipped_inputs_run() -> Result<()> {
    let cases = [
        (Layer::Reshape(vec![-1]), "f32[1,2] 3 4", "f32[2] 3 4"),
        (UnaryOp::Neg.into(), "f32[0,2]", "f32[0,2]"),
        (UnaryOp::Neg.into(), "f32[2] 3 4", "f32[2] -3 -4"),
    ];
    for (layer, input, expected) in cases {
        let x = tensor(input);
        let mut layer =
            PreparedLayer::builder(layer).input(x.info().clone()).skip_input().prepare(&Reference)?;
        assert_same(&layer.run(&[x.view()])?, expected);
    }
    Ok(())
}

/// Says that it has two outputs, but its shape rule gives one.
#[derive(Debug)]
struct Miscounted;

impl CustomLayer for Miscounted {
    fn name(&self) -> &str {
        "Miscounted"
    }

    fn output_count(&self) -> usize {
        2
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        Ok(inputs.iter().flatten().copied().cloned().collect())
    }

    fn run(&self, _inputs: &[Option<TensorView<'_>>], _outputs: &mut [TensorMut<'_>]) -> Result<()> {
        unreachable!("the layer is refused before it runs")
    }
}

#[test]
fn mistakes_are_errors_of_the_right_kind() {
    let on_bytes = |layer: Layer| PreparedLayer::builder(layer).constant(tensor("i8:1:0[2] 1 2"));
    let cases = [
        (PreparedLayer::builder(UnaryOp::Abs), ErrorKind::Input, "input 0 is missing"),
        (on_bytes(UnaryOp::Abs.into()).output_type(element("f32")), ErrorKind::Input, "cannot give f32"),
        (on_bytes(UnaryOp::Abs.into()).output_type(element("i8:1:300")), ErrorKind::Input, "zero point 300"),
        (on_bytes(Layer::Custom(Arc::new(Miscounted))), ErrorKind::Input, "its shape rule gave 1"),
        (on_bytes(Flatten { axis: 0 }.into()), ErrorKind::Unsupported, "needs the runtime"),
    ];
    for (builder, kind, cause) in cases {
        let error = builder.prepare(&Reference).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.kind(), kind, "{error}");
    }
}
