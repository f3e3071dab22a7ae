//! The SIMD backend keeps weights of `f32` in 16 bits if those hold them exactly, which changes no result.

use std::sync::Arc;

use inferrite_core::layer::{Gather, MatMul, Transpose};
use inferrite_core::{DataType, Dim, GraphBuilder, Layer, Tensor, TensorInfo, f16};
use inferrite_runtime::{Engine, Result, Settings};
use inferrite_simd::{Isa, Simd};

const DEPTH: usize = 261;
const COLUMNS: usize = 267;

/// Floats whose sums round differently in different orders.
fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at * 7919 % 1009) as f32 / 333.0 - 1.5).collect()
}

fn product(isa: Isa, weights: &[f32], transpose_b: bool, threads: usize) -> Result<Engine> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [Dim::symbol("rows"), DEPTH.into()]);
    let dims = if transpose_b { [COLUMNS, DEPTH] } else { [DEPTH, COLUMNS] };
    let weights = builder.constant(Tensor::from_slice(&dims, weights)?);
    let bias = builder.constant(Tensor::from_slice(&[COLUMNS], &numbers(COLUMNS))?);
    let y = builder.layer(MatMul { transpose_b, ..MatMul::default() }, [x, weights, bias]);
    builder.output("y", y);
    let settings = Settings::default().with_threads(threads);
    Engine::new(builder.finish()?, vec![Arc::new(Simd::with_isa(isa))], settings)
}

/// The product's algorithm, and the bits of all its columns but the last.
fn run(engine: &Engine, rows: usize) -> Result<(String, Vec<u32>)> {
    let x = Tensor::from_slice(&[rows, DEPTH], &numbers(rows * DEPTH))?;
    let mut runner = engine.runner();
    let algorithm = runner.describe([("x", &x)])?.workloads[0].record.algorithm.to_string();
    let outputs = runner.run([("x", &x)])?;
    let results = outputs[0].values::<f32>()?.chunks(COLUMNS).flat_map(|row| &row[..COLUMNS - 1]);
    Ok((algorithm, results.map(|result| result.to_bits()).collect()))
}

/// Compares weights that `round` has made exact in a type with the same ones, of which the last is not.
fn check(isa: Isa, type_name: &str, round: fn(f32) -> f32) -> Result<()> {
    let exact: Vec<_> = numbers(DEPTH * COLUMNS).into_iter().map(round).collect();
    let inexact = [&exact[..exact.len() - 1], &[0.1]].concat();
    for transpose_b in [false, true] {
        let compact = product(isa, &exact, transpose_b, 3)?;
        let plain = product(isa, &inexact, transpose_b, 1)?;
        for rows in [1, 5, 17, 131] {
            let (algorithm, found) = run(&compact, rows)?;
            assert!(algorithm.ends_with(&format!("exact in {type_name}")), "{algorithm}");
            let (algorithm, expected) = run(&plain, rows)?;
            assert!(!algorithm.contains("exact"), "{algorithm}");
            assert!(found == expected, "{isa}, {rows} rows");
        }
    }
    Ok(())
}

#[test]
fn weights_from_bf16_are_kept_in_bf16() -> Result<()> {
    for isa in Isa::available() {
        check(isa, "bf16", |x| f32::from_bits(x.to_bits() & 0xffff_0000))?;
    }
    Ok(())
}

#[test]
fn weights_from_f16_are_kept_in_f16_where_the_cpu_widens_it() -> Result<()> {
    for isa in Isa::available() {
        if cfg!(target_arch = "aarch64") || isa != Isa::BASELINE {
            check(isa, "f16", |x| (x * 1024.0).round() / 1024.0)?;
        }
    }
    Ok(())
}

/// Every finite `f16`, and as many numbers of `bf16`, goes through a lookup and through a product by the identity.
#[test]
fn weights_that_are_stored_in_16_bits_stay_so() -> Result<()> {
    const SIDE: usize = 256;

    let number = |at: usize| Some(f16::from_bits(at as u16)).filter(|x| x.is_finite()).map_or(1.0, f64::from);
    let identity =
        Tensor::from_fn(TensorInfo::new(DataType::F32, &[SIDE, SIDE])?, |at| (at % (SIDE + 1) == 0).into())?;
    let ids = Tensor::from_fn(TensorInfo::new(DataType::I32, &[SIDE])?, |at| at as f64)?;
    for dtype in [DataType::F16, DataType::BF16] {
        let stored = Tensor::from_fn(TensorInfo::new(dtype, &[SIDE, SIDE])?, number)?;
        for (isa, transpose_b) in Isa::available().into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
            let mut builder = GraphBuilder::new();
            let x = builder.input("x", DataType::F32, [SIDE, SIDE]);
            let rows = builder.input("ids", DataType::I32, [SIDE]);
            let halves = builder.constant(stored.clone());
            let wide = builder.layer(Layer::Cast(DataType::F32), [halves]);
            let b = if transpose_b { builder.layer(Transpose::from_sources(&[1, 0]), [wide]) } else { wide };
            let product = builder.layer(MatMul { transpose_b, ..MatMul::default() }, [x, b]);
            let looked_up = builder.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [wide, rows]);
            builder.output("product", product);
            builder.output("looked up", looked_up);
            let engine =
                Engine::new(builder.finish()?, vec![Arc::new(Simd::with_isa(isa))], Settings::default())?;

            let inputs = [("x", &identity), ("ids", &ids)];
            let outputs = engine.runner().run(inputs)?;
            assert!(
                (0..2).all(|index| outputs[index].view().to_f64s() == stored.view().to_f64s()),
                "{isa}, {dtype}"
            );
            // The product and the lookup each hold the weights, and there is a bias of zeros.
            let held = engine.runner().describe(inputs)?.weight_bytes;
            assert!(held <= 2 * stored.bytes().len() + 4 * SIDE, "{isa}, {dtype}: {held} bytes");
        }
    }
    Ok(())
}

#[test]
fn tied_embeddings_are_held_once() -> Result<()> {
    const WORDS: usize = 2051;

    let ids = Tensor::from_slice(&[1, 3], &[5i64, -1, 2040])?;
    for (dtype, first) in
        [(DataType::F32, 0.1), (DataType::BF16, 0.1), (DataType::F16, 0.1), (DataType::F16, f64::INFINITY)]
    {
        let number = |at: usize| if at == 0 { first } else { (at * 7919 % 1009) as f64 / 3333.0 - 0.15 };
        // The model stores the table or its transpose, and the product reads either.
        let forms = [(false, false), (false, true), (true, false), (true, true)];
        for (isa, (stores_table, transpose_b)) in
            Isa::available().into_iter().flat_map(|isa| forms.map(|form| (isa, form)))
        {
            let dims = if stores_table { [WORDS, DEPTH] } else { [DEPTH, WORDS] };
            let weights = Tensor::from_fn(TensorInfo::new(dtype, &dims)?, number)?;
            let engine = |optimize: bool| {
                let mut builder = GraphBuilder::new();
                let ids = builder.input("ids", DataType::I64, [1.into(), Dim::symbol("tokens")]);
                let stored = builder.constant(weights.clone());
                let transposed = builder.layer(Transpose::from_sources(&[1, 0]), [stored]);
                let (table, columns) = if stores_table { (stored, transposed) } else { (transposed, stored) };
                let embedded = builder.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, ids]);
                let b = if transpose_b { table } else { columns };
                let logits = builder.layer(MatMul { transpose_b, ..MatMul::default() }, [embedded, b]);
                builder.output("embedded", embedded);
                builder.output("logits", logits);
                let settings = Settings::default().with_passes(optimize);
                Engine::new(builder.finish()?, vec![Arc::new(Simd::with_isa(isa))], settings)
            };
            let (mut once, mut twice) = (engine(true)?.runner(), engine(false)?.runner());
            let (found, expected) = (once.run([("ids", &ids)])?, twice.run([("ids", &ids)])?);
            assert!((0..2).all(|index| found[index].bytes() == expected[index].bytes()), "{isa}, {dtype}");
            let saved =
                twice.describe([("ids", &ids)])?.weight_bytes - once.describe([("ids", &ids)])?.weight_bytes;
            assert_eq!(saved, weights.bytes().len(), "{isa}, {dtype}");
            assert!(once.run([("ids", &Tensor::from_slice(&[1, 1], &[WORDS as i64])?)]).is_err());
        }
    }
    Ok(())
}
