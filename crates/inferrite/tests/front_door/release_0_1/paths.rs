//! Release 0.1's manual says that `inferrite` re-exports the inner crates. These are its less obvious paths.

#![expect(unused_imports, reason = "that they resolve is the test")]

use std::sync::Arc;

use inferrite::backend::{evaluate, evaluate_chain, trace};
use inferrite::core::backend::Backend;
use inferrite::core::layer::{Conv, Padding, Pool, PoolKind, UnaryOp, Window};
use inferrite::core::{DataType, GraphBuilder, Shape, Tensor, ensure, invalid, lowering, quantized};
#[cfg(feature = "opencl")]
use inferrite::opencl::is_supported;
use inferrite::registry::{Choice, Declined, Refusal, Registry};
use inferrite::runtime::{Engine, Limits, Runner, Settings, passes};
#[cfg(feature = "tflite")]
use inferrite::tflite::is_tflite;
use inferrite::{AlignedBytes, ConstantData, ConstantId, Result};

#[test]
fn the_runtime_takes_a_literal_of_its_settings() -> Result<()> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [1]);
    let y = builder.layer(UnaryOp::Abs, [x]);
    builder.output("y", y);

    let backends: Vec<Arc<dyn Backend>> = vec![Arc::new(inferrite::reference::Reference)];
    let settings = Settings { threads: Some(1), ..Settings::default() };
    let mut runner: Runner = Engine::new(builder.finish()?, backends, settings)?.runner();
    let outputs = runner.run([("x", &Tensor::from_slice(&[1], &[-2f32])?)])?;
    assert_eq!(outputs["y"].values::<f32>()?, [2.0]);
    Ok(())
}

#[test]
#[expect(deprecated, reason = "the old names are what is tested")]
fn renamed_items_keep_their_old_names() -> Result<()> {
    assert_eq!(quantized::Grid { scale: 0.5, zero_point: 1, min: 0, max: 255 }.quantize(2.0), 5);

    let image = Shape::new(&[1, 8, 6, 1])?;
    let window = Window::new(&[2, 2], Padding::Valid);
    let output_sizes =
        |axes: Vec<inferrite::layer::Sweep>| Vec::from_iter(axes.iter().map(|axis| axis.output));
    let pool = Pool::new(PoolKind::Max, &[2, 2], window.clone());
    assert_eq!(output_sizes(pool.sweeps(&image)?), [4, 3]);
    let conv = Conv { window, groups: 1 };
    assert_eq!(output_sizes(conv.sweeps(&image, &Shape::new(&[1, 3, 3, 1])?)?), [3, 2]);
    Ok(())
}
