//! Backends keep block-quantized weights packed, and round activations only where that is permitted.

use std::sync::Arc;

use inferrite_core::backend::{Backend, Precision};
use inferrite_core::layer::{BinaryOp, DynamicRange, Gather, MatMul, Transpose};
use inferrite_core::{
    BitPacking, BlockQuantization, Constant, DataType, Dim, GraphBuilder, Tensor, TensorInfo,
};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Result, Settings};
use inferrite_simd::{Isa, Simd};

use crate::harness::{Case, Coverage, Kind, agrees_with_reference, for_all_covering};

const WORDS: usize = 256;
const DEPTH: usize = 96;

#[test]
fn simd_rounds_activations_as_the_reference_does() {
    let generate = |case: &mut Case| crate::layers::block_matmul(case, Kind::Dynamic);
    let agrees = |case: &Case| agrees_with_reference(crate::subjects::simd(), case);
    for_all_covering(96, Coverage::Percent(100), generate, agrees);
}

/// Embeddings of 4 bits, in blocks of 32. Their scales are powers of two, so that any type holds them exactly.
fn embeddings(dtype: DataType) -> Result<Constant> {
    let bytes =
        Tensor::from_fn(TensorInfo::new(DataType::U8, &[WORDS * DEPTH / 2])?, |at| (at * 7919 % 251) as f64)?;
    let scales =
        Tensor::from_fn(TensorInfo::new(dtype, &[WORDS, DEPTH / 32])?, |at| 0.5f64.powi(3 + at as i32 % 4))?;
    let integers = TensorInfo::new(DataType::I8, &[WORDS, DEPTH])?;
    let parts = BlockQuantization {
        integers: Constant::packed(integers, &bytes.into(), BitPacking::dense(4))?,
        scales: scales.into(),
        zero_points: None,
        codebook: None,
        axis: 1,
        block_size: 32,
    };
    Ok(Constant::block_quantized(dtype, parts)?)
}

/// The two ends of a language model with tied embeddings: `table[ids] x transpose(table) * factor`.
fn tied_model(
    table: Constant,
    range: DynamicRange,
    backend: Arc<dyn Backend>,
    precision: Precision,
) -> Result<Engine> {
    let mut builder = GraphBuilder::new();
    let ids = builder.input("ids", DataType::I32, [Dim::symbol("tokens")]);
    let factor = builder.constant(Tensor::from_fn(table.info().with_shape(&[])?, |_| 0.25)?);
    let table = builder.constant(table);
    let embedded = builder.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, ids]);
    let transposed = builder.layer(Transpose::from_sources(&[1, 0]), [table]);
    let product = builder.layer(MatMul { dynamic_range: range, ..MatMul::default() }, [embedded, transposed]);
    let logits = builder.layer(BinaryOp::Mul, [product, factor]);
    builder.output("logits", logits);
    Engine::new(builder.finish()?, vec![backend], Settings::default().with_precision(precision))
}

fn ids(count: usize) -> Result<Tensor> {
    Ok(Tensor::from_fn(TensorInfo::new(DataType::I32, &[count])?, |at| (at * 37 % WORDS) as f64)?)
}

fn logits(engine: &Engine, tokens: usize) -> Result<Vec<f64>> {
    Ok(engine.runner().run([("ids", &ids(tokens)?)])?[0].view().to_f64s())
}

#[test]
fn tied_embeddings_are_held_once_and_packed() -> Result<()> {
    let in_4_bits_with_scales_in_16 = WORDS * DEPTH / 2 + WORDS * DEPTH / 32 * 2;
    for isa in Isa::available() {
        for dtype in [DataType::F32, DataType::F16] {
            for precision in [Precision::F32, Precision::F16] {
                let simd = Arc::new(Simd::with_isa(isa));
                let engine = tied_model(embeddings(dtype)?, DynamicRange::PerRow, simd, precision)?;
                logits(&engine, 7)?;
                let held = engine.runner().describe([("ids", &ids(1)?)])?.weight_bytes;
                // What is left is the product's bias of zeros, and the factor.
                let rest = held.checked_sub(in_4_bits_with_scales_in_16);
                assert!(rest.is_some_and(|rest| rest <= 4 * WORDS + 64), "{isa}, {dtype}: {held} bytes");
            }
        }
    }
    Ok(())
}

#[cfg(feature = "opencl")]
#[test]
fn opencl_holds_tied_embeddings_once_and_never_rounds_activations() -> Result<()> {
    let in_4_bits_with_scales_in_16 = WORDS * DEPTH / 2 + WORDS * DEPTH / 32 * 2;
    let table = embeddings(DataType::F32)?;
    let exact = tied_model(table.clone(), DynamicRange::PerRow, Arc::new(Reference), Precision::F32)?;
    for precision in [Precision::F32, Precision::F16] {
        let opencl = crate::subjects::opencl()[0].backend.clone();
        let engine = tied_model(table.clone(), DynamicRange::PerBlock, opencl, precision)?;
        let found = logits(&engine, 7)?;
        if precision == Precision::F32 {
            assert_eq!(found, logits(&exact, 7)?);
        }
        let held = engine.runner().describe([("ids", &ids(1)?)])?.weight_bytes;
        // What is left is the zero point, and the factor.
        let rest = held.checked_sub(in_4_bits_with_scales_in_16);
        assert!(rest.is_some_and(|rest| rest <= 64), "{precision:?}: {held} bytes");
    }
    Ok(())
}

#[test]
fn a_transposed_input_leaves_the_weights_packed() -> Result<()> {
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [DEPTH, 5]);
    let rows = builder.layer(Transpose::from_sources(&[1, 0]), [x]);
    let weights = builder.constant(embeddings(DataType::F32)?);
    let y = builder.layer(MatMul::FULLY_CONNECTED, [rows, weights]);
    builder.output("y", y);
    let engine = Engine::new(builder.finish()?, vec![Arc::new(Simd::new()?)], Settings::default())?;
    let x = Tensor::zeros(TensorInfo::new(DataType::F32, &[DEPTH, 5])?)?;
    assert!(engine.runner().describe([("x", &x)])?.weight_bytes < WORDS * DEPTH);
    Ok(())
}

#[test]
fn activations_are_rounded_only_where_the_file_or_the_user_permits() -> Result<()> {
    let packed = embeddings(DataType::F32)?;
    let dense = Constant::from(packed.read()?.view().to_tensor());
    for isa in Isa::available() {
        for tokens in [1, 9] {
            let on = |backend: Arc<dyn Backend>, table: &Constant, range, precision| {
                logits(&tied_model(table.clone(), range, backend, precision)?, tokens)
            };
            let simd = |table, range, precision| on(Arc::new(Simd::with_isa(isa)), table, range, precision);
            let exact = simd(&dense, DynamicRange::PerRow, Precision::F32)?;
            assert_eq!(simd(&packed, DynamicRange::PerRow, Precision::F32)?, exact);
            assert_eq!(simd(&dense, DynamicRange::PerBlock, Precision::Int8)?, exact);

            let rounded = simd(&packed, DynamicRange::PerBlock, Precision::F32)?;
            assert_ne!(rounded, exact);
            assert_eq!(simd(&packed, DynamicRange::PerRow, Precision::Int8)?, rounded);
            let defined = on(Arc::new(Reference), &packed, DynamicRange::PerRow, Precision::Int8)?;
            assert!(rounded.iter().zip(defined).all(|(found, defined)| (found - defined).abs() < 1e-5));
        }
    }
    Ok(())
}
