//! Attention over several blocks of keys and tiles of rows, which the property tests are too small for.

use inferrite_core::backend::{Backend, Narrowing};
use inferrite_core::layer::{Attention, KeyWindow};
use inferrite_core::{DataType, ErrorKind, Result, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;

use super::{BACKEND, Case, Forced};

#[derive(Clone, Copy)]
struct Sizes {
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

/// Two sequences of four heads on two key heads, with whatever optional inputs `optional` adds.
fn attention(
    attention: Attention,
    dtype: DataType,
    Sizes { queries, keys, depth, width }: Sizes,
    optional: impl Fn(&mut Case) -> Result<Vec<(usize, ValueId)>>,
) -> Result<Case> {
    let mut case = Case::new();
    let cache =
        |features| if attention.heads_first { [2, 2, keys, features] } else { [2, keys, 2, features] };
    let mut inputs = vec![None; Attention::SINKS + 1];
    for (input, dims) in inputs.iter_mut().zip([[2, queries, 4, depth], cache(depth), cache(width)]) {
        *input = Some(case.input(dtype, &dims)?);
    }
    for (position, value) in optional(&mut case)? {
        inputs[position] = Some(value);
    }
    case.graph.layer(attention, inputs)?;
    Ok(case)
}

/// Values of up to 3 can cancel, so the error is bounded absolutely: by a few roundings of such a value.
#[track_caller]
pub(super) fn check(case: &Case, backend: &dyn Backend) -> Result<()> {
    let found = case.run(backend)?;
    let tolerance = if found.info().dtype() == DataType::F32 { 4e-6 } else { 4e-3 };
    let expected = case.run(&Reference)?.view().to_f64s();
    for (at, (found, expected)) in found.view().to_f64s().into_iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(is_close || found.is_nan() && expected.is_nan(), "element {at} is {found}, not {expected}");
    }
    Ok(())
}

/// A causal attention on a cache that is partly filled, with sinks.
fn on_cache(dtype: DataType, sizes: Sizes, window: KeyWindow, lengths: [i64; 2]) -> Result<Case> {
    let layer = Attention { heads_first: true, window, softcap: Some(8.0), ..Attention::new(0.03) };
    attention(layer, dtype, sizes, |case| {
        let lengths = case.feed(Tensor::from_slice(&[2], &lengths)?);
        Ok(vec![(Attention::LENGTHS, lengths), (Attention::SINKS, case.input(dtype, &[4])?)])
    })
}

/// A mask that hides the first 80 keys from every query, and all keys from every seventh.
fn masked(dtype: DataType, sizes: Sizes) -> Result<Case> {
    attention(Attention::new(0.03), dtype, sizes, |case| {
        let mask = Tensor::from_fn(TensorInfo::new(dtype, &[sizes.queries, sizes.keys])?, |index| {
            let (query, key) = (index / sizes.keys, index % sizes.keys);
            if key < 80 || query % 7 == 1 { f64::NEG_INFINITY } else { (key % 3) as f64 }
        })?;
        let weight = Tensor::from_fn(TensorInfo::new(dtype, &[])?, |_| 0.25)?;
        Ok(vec![(Attention::MASK, case.feed(mask)), (Attention::NAN_WEIGHT, case.feed(weight))])
    })
}

/// A short prompt, for which a tile is worth it.
pub(super) fn prompt() -> Result<Case> {
    on_cache(DataType::F32, Sizes { queries: 9, keys: 35, depth: 4, width: 8 }, KeyWindow::CAUSAL, [34, 3])
}

#[test]
fn tiles_attend_to_many_blocks_of_keys() -> Result<()> {
    for (dtype, depth, width) in [(DataType::F32, 40, 24), (DataType::F16, 64, 64), (DataType::F16, 136, 72)]
    {
        let sizes = Sizes { queries: 75, keys: 210, depth, width };
        check(&on_cache(dtype, sizes, KeyWindow::sliding(100), [201, 60])?, &*BACKEND)?;
        check(&masked(dtype, sizes)?, &*BACKEND)?;
    }
    Ok(())
}

#[test]
fn decoding_attends_alike_in_any_number_of_parts() -> Result<()> {
    for (dtype, width) in [(DataType::F16, 24), (DataType::F32, 301)] {
        let sizes = Sizes { queries: 2, keys: 900, depth: 16, width };
        for case in [on_cache(dtype, sizes, KeyWindow::CAUSAL, [899, 1])?, masked(dtype, sizes)?] {
            [0, 2].into_iter().try_for_each(|variant| check(&case, &Forced(variant)))?;
        }
    }
    Ok(())
}

#[test]
fn a_length_beyond_the_cache_is_an_error() -> Result<()> {
    let sizes = Sizes { queries: 2, keys: 9, depth: 16, width: 24 };
    for length in [10, -1] {
        let outcome = on_cache(DataType::F16, sizes, KeyWindow::CAUSAL, [3, length])?.run(&*BACKEND);
        assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Input));
    }
    Ok(())
}

#[test]
fn only_a_prompt_is_worth_casting_its_cache_for() -> Result<()> {
    let narrowing = |queries| -> Result<Narrowing> {
        let sizes = Sizes { queries, keys: 40, depth: 8, width: 8 };
        let case = on_cache(DataType::F16, sizes, KeyWindow::CAUSAL, [40, 40])?;
        Ok(BACKEND.narrowing(&case.operations()[0]))
    };
    assert_eq!([narrowing(1)?, narrowing(30)?], [Narrowing::FollowsInputs, Narrowing::Gains]);
    Ok(())
}

mod small {
    use super::*;

    #[test]
    fn every_kernel_attends() -> Result<()> {
        check(&prompt()?, &*BACKEND)?;
        let sizes = Sizes { queries: 1, keys: 35, depth: 4, width: 4 };
        let decoding = on_cache(DataType::F32, sizes, KeyWindow::CAUSAL, [34, 3])?;
        (0..2).try_for_each(|variant| check(&decoding, &Forced(variant)))
    }
}
