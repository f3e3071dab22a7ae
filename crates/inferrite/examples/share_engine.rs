//! Serves requests on four threads from one engine, and so from one copy of the weights.

use inferrite::layer::MatMul;
use inferrite::{DataType, Engine, GraphBuilder, Result, Tensor, TensorMut, TensorView};

pub(crate) fn main() -> Result<()> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [1, 64]);
    let weights = builder.constant(Tensor::from_slice(&[8, 64], &[0.25f32; 8 * 64])?);
    let y = builder.layer(MatMul::FULLY_CONNECTED, [x, weights]);
    builder.output("y", y);

    // The requests keep the cores busy, so each run stays on its caller's thread.
    let engine = Engine::builder().threads(1).build(builder.finish()?)?;
    std::thread::scope(|scope| {
        let engine = &engine;
        let servers: Vec<_> = (0..4).map(|server| scope.spawn(move || serve(engine, server))).collect();
        servers.into_iter().try_for_each(|server| server.join().expect("a server panicked"))
    })
}

fn serve(engine: &Engine, server: u8) -> Result<()> {
    let mut runner = engine.runner();
    let mut answer = [0.0f32; 8];
    for request in 0..100u8 {
        let x = [f32::from(server + request); 64];
        // After the first request, this allocates nothing.
        runner.run_into(&[TensorView::new(&[1, 64], &x)?], &mut [TensorMut::new(&[1, 8], &mut answer)?])?;
        assert_eq!(answer, [16.0 * x[0]; 8]);
    }
    println!("server {server} last answered {answer:?}");
    Ok(())
}
