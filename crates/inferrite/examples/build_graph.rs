//! Builds a small classifier in code, and runs it on two batch sizes.

use inferrite::layer::{MatMul, Softmax, UnaryOp};
use inferrite::{DataType, Dim, Engine, GraphBuilder, Result, Tensor, TensorView};

pub(crate) fn main() -> Result<()> {
    let mut builder = GraphBuilder::new();
    let points = builder.input("points", DataType::F32, [Dim::symbol("batch"), Dim::Fixed(2)]);
    let weights = builder.constant(Tensor::from_slice(&[2, 2], &[1.0f32, -1.0, -1.0, 1.0])?);
    let bias = builder.constant(Tensor::from_slice(&[2], &[0.5f32, 0.5])?);
    let hidden = builder.layer(MatMul::FULLY_CONNECTED, [points, weights, bias]);
    let active = builder.layer(UnaryOp::RELU, [hidden]);
    let scores = builder.layer(Softmax::along(1), [active]);
    builder.output("scores", scores);

    let engine = Engine::new(builder.finish()?)?;
    let mut runner = engine.runner();
    for points in [&[1.0f32, 1.0][..], &[1.0, 1.0, 4.0, 0.0, 0.0, 4.0]] {
        let outputs = runner.run([("points", TensorView::new(&[points.len() / 2, 2], points)?)])?;
        let scores = outputs["scores"].values::<f32>()?;
        println!("{}: {scores:.3?}", outputs["scores"].info());
        assert!((scores[0] - 0.5).abs() < 1e-6);
    }
    Ok(())
}
