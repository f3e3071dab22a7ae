//! Attention over a KV cache that is passed whole, at its capacity.

use std::sync::Arc;

use inferrite_core::backend::{Sequential, evaluate};
use inferrite_core::layer::{Attention, KeyWindow};
use inferrite_core::{DataType, ErrorKind, Result, StaticGraph, Tensor, TensorInfo};
use inferrite_simd::{Isa, Simd};

const KEY_HEADS: usize = 2;
const DEPTH: usize = 20;
const LENGTH: usize = 75;

/// Floats whose sums round differently in different orders.
fn number(index: usize) -> f64 {
    (index * 7919 % 1009) as f64 / 333.0 - 1.5
}

/// Attention with a mask, on a cache that holds [`LENGTH`] keys and then NaN.
fn attend(
    isa: Isa,
    window: KeyWindow,
    queries: usize,
    capacity: usize,
    length: Option<i32>,
) -> Result<Tensor> {
    let floats = |dims: &[usize]| TensorInfo::new(DataType::F32, dims);
    let cache = |seed: usize| {
        Tensor::from_fn(floats(&[1, KEY_HEADS, capacity, DEPTH])?, |offset| {
            let (head, within_head) = (offset / (capacity * DEPTH), offset % (capacity * DEPTH));
            if within_head < LENGTH * DEPTH { number(seed + 31 * head + within_head) } else { f64::NAN }
        })
    };
    let mut tensors = vec![None; Attention::LENGTHS + 1];
    tensors[0] = Some(Tensor::from_fn(floats(&[1, queries, 2 * KEY_HEADS, DEPTH])?, number)?);
    tensors[1] = Some(cache(5)?);
    tensors[2] = Some(cache(400)?);
    tensors[Attention::MASK] = Some(Tensor::from_fn(floats(&[queries, LENGTH])?, number)?);
    tensors[Attention::LENGTHS] = length.map(|length| Tensor::from_slice(&[], &[length])).transpose()?;

    let backend = Arc::new(Simd::with_isa(isa));
    let mut graph = StaticGraph::new(backend.clone());
    let inputs: Vec<_> =
        tensors.iter().map(|tensor| Some(graph.input(tensor.as_ref()?.info().clone()))).collect();
    let feeds: Vec<_> =
        inputs.iter().flatten().copied().zip(tensors.iter().flatten().map(Tensor::view)).collect();
    graph.layer(Attention { heads_first: true, window, ..Attention::new(0.25) }, inputs)?;
    Ok(evaluate(&*backend, &graph.operation(&graph.nodes[0]), &feeds, &Sequential)?.remove(0))
}

#[test]
fn the_capacity_changes_no_bit() -> Result<()> {
    for isa in Isa::available() {
        for window in [KeyWindow::ALL, KeyWindow::CAUSAL, KeyWindow::sliding(19)] {
            for queries in [1, 3, 50] {
                let exact = attend(isa, window, queries, LENGTH, None)?;
                assert!(exact.values::<f32>()?.iter().all(|x| x.is_finite()));
                for capacity in [LENGTH, 200] {
                    let roomy = attend(isa, window, queries, capacity, Some(LENGTH as i32))?;
                    assert_eq!(roomy.bytes(), exact.bytes(), "{isa}, {window:?}, {queries} queries");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_length_beyond_the_mask_is_the_callers_mistake() {
    for length in [-1, LENGTH as i32 + 1, 201] {
        let error = attend(Isa::best(), KeyWindow::ALL, 1, 200, Some(length)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    }
}
