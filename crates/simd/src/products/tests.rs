//! The kinds of this module's errors. The `inferrite-tests` crate checks its results against the reference backend.

use std::sync::Arc;

use inferrite_core::backend::{Backend, PlanResources, Precision, Sequential};
use inferrite_core::layer::MatMul;
use inferrite_core::{ErrorKind, Result, StaticGraph, Tensor, TensorInfo};

use crate::{Isa, Simd};

/// The kind of error from asking for one workload that multiplies by the same 2x2 matrix this many times.
fn error_kind(weights: Tensor, products: usize) -> Result<Option<ErrorKind>> {
    let simd = Simd::with_isa(Isa::best());
    let mut graph = StaticGraph::new(Arc::new(simd));
    let mut x = graph.input(TensorInfo::new(weights.info().dtype(), &[1, 2])?);
    let weights = graph.constant(weights);
    for _ in 0..products {
        x = graph.layer(MatMul::default(), [x, weights])?;
    }
    let chain: Vec<_> = graph.nodes.iter().map(|node| graph.operation(node)).collect();
    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, &Sequential);
    Ok(simd.create_workload(&chain, &context).err().map(|error| error.kind()))
}

#[test]
fn a_chain_that_was_not_claimed_is_an_internal_error() -> Result<()> {
    let weights = Tensor::from_slice(&[2, 2], &[1f32; 4])?;
    assert_eq!(error_kind(weights.clone(), 1)?, None);
    assert_eq!(error_kind(weights, 2)?, Some(ErrorKind::Internal));
    Ok(())
}

#[test]
fn a_declined_type_is_unsupported() -> Result<()> {
    assert_eq!(error_kind(Tensor::from_slice(&[2, 2], &[1i16; 4])?, 1)?, Some(ErrorKind::Unsupported));
    Ok(())
}
