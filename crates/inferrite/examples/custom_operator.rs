//! Adds two operators: one with arithmetic of its own, and one written in terms of other layers.

use std::sync::Arc;

use inferrite::layer::{BinaryOp, CustomLayer, UnaryOp};
use inferrite::{
    Attribute, DataType, Engine, GraphBuilder, Layer, LoadOptions, Tensor, TensorInfo, TensorMut, TensorView,
    core, ensure, invalid,
};

/// Zeroes the elements whose magnitude is at most a threshold.
#[derive(Debug)]
struct HardShrink {
    threshold: f32,
}

impl CustomLayer for HardShrink {
    fn name(&self) -> &str {
        "HardShrink"
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> core::Result<Vec<TensorInfo>> {
        let &[Some(x)] = inputs else { return Err(invalid!("takes one input")) };
        ensure!(x.dtype() == DataType::F32, "needs f32, not {x}");
        Ok(vec![x.clone()])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> core::Result<()> {
        let [Some(input)] = inputs else { return Err(invalid!("takes one input")) };
        for (y, &x) in outputs[0].values_mut::<f32>()?.iter_mut().zip(input.values::<f32>()?) {
            *y = if x.abs() > self.threshold { x } else { 0.0 };
        }
        Ok(())
    }
}

/// `x - tanh(x)`. It runs on every backend that has those two layers.
fn tanh_shrink() -> Layer {
    Layer::lowering("TanhShrink", 1, |graph, inputs| {
        let [x] = graph.required(inputs)?;
        let tanh = graph.layer(UnaryOp::Tanh, [x])?;
        Ok(vec![graph.layer(BinaryOp::Sub, [x, tanh])?])
    })
}

pub(crate) fn main() -> inferrite::Result<()> {
    // With these options, `Model::open_with` reads files that hold the two operators.
    let mut options = LoadOptions::default();
    options.custom.register("TanhShrink", |_| Ok(tanh_shrink()));
    options.custom.register("HardShrink", |attributes| match attributes.get("threshold") {
        Some(&Attribute::Float(threshold)) => Ok(Layer::Custom(Arc::new(HardShrink { threshold }))),
        other => Err(invalid!("the threshold must be a float, not {other:?}")),
    });

    // In code, they are layers like any other.
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [3]);
    let soft = builder.layer(tanh_shrink(), [x]);
    let hard = builder.layer(Layer::Custom(Arc::new(HardShrink { threshold: 0.5 })), [soft]);
    builder.output("y", hard);

    let x = Tensor::from_slice(&[3], &[-21.0f32, 1.0, 31.0])?;
    let outputs = Engine::new(builder.finish()?)?.runner().run([("x", &x)])?;
    let y = outputs["y"].values::<f32>()?;
    println!("{y:?}");
    assert!(y.iter().zip([-20.0, 0.0, 30.0]).all(|(y, expected)| (y - expected).abs() < 1e-5));
    Ok(())
}
