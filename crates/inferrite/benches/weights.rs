//! Times matrix products whose weights are exact in 16 bits, beside the same ones with weights that need all 32.
//!
//! Run it with `cargo bench -p inferrite --bench weights`. Each figure compares the shortest of several runs.

use std::time::Instant;

use inferrite::layer::MatMul;
use inferrite::{DataType, Dim, Engine, GraphBuilder, Result, Runner, Tensor, TensorInfo};

const WIDTH: usize = 1024;

/// Noise whose elements keep only the bits of `mask`.
fn noise(rows: usize, seed: usize, mask: u32) -> Result<Tensor> {
    Ok(Tensor::from_fn(TensorInfo::new(DataType::F32, &[rows, WIDTH])?, |index| {
        let value = ((index + seed) as f64).powi(2).sin() as f32 / 23.0;
        f32::from_bits(value.to_bits() & mask).into()
    })?)
}

/// A chain of products, with 4 MiB of weights in each.
fn chain(layers: usize, mask: u32) -> Result<Runner> {
    let mut builder = GraphBuilder::new();
    let mut x = builder.input("x", DataType::F32, [Dim::symbol("rows"), WIDTH.into()]);
    for layer in 0..layers {
        let weights = builder.constant(noise(WIDTH, layer, mask)?);
        x = builder.layer(MatMul::FULLY_CONNECTED, [x, weights]);
    }
    builder.output("y", x);
    Ok(Engine::builder().backends(["simd"]).threads(1).build(builder.finish()?)?.runner())
}

fn main() -> Result<()> {
    const ALL_BITS: u32 = u32::MAX;
    const BF16_BITS: u32 = 0xffff_0000;
    const ROWS: [usize; 7] = [1, 4, 8, 16, 32, 64, 448];

    println!("the speed with weights that are exact in bf16, for {ROWS:?} rows");
    for layers in [3, 32] {
        let mut runners = [chain(layers, ALL_BITS)?, chain(layers, BF16_BITS)?];
        print!("{:3} MiB:", 4 * layers);
        for rows in ROWS {
            let x = noise(rows, 0, ALL_BITS)?;
            let mut outputs = Vec::new();
            let mut shortest = [f64::INFINITY; 2];
            for _ in 0..5 {
                for (runner, shortest) in runners.iter_mut().zip(&mut shortest) {
                    // The first of these runs brings the weights into whichever cache holds them.
                    for _ in 0..3 {
                        let start = Instant::now();
                        runner.run_reusing(&[x.view()], &mut outputs)?;
                        *shortest = shortest.min(start.elapsed().as_secs_f64());
                    }
                }
            }
            print!(" {:.2}x", shortest[0] / shortest[1]);
        }
        println!();
    }
    Ok(())
}
