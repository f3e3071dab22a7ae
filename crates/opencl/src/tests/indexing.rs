//! TopK, Scatter and running sums that are large enough for several stages or parts, and Rotary.

use inferrite_core::backend::{Backend, PlanResources, Precision, Sequential, evaluate_chain, run_layer};
use inferrite_core::layer::{Cumulative, Extreme, Gather, Rotary, Scatter, ScatterOp, TopK, UnaryOp};
use inferrite_core::{
    DataType, ElementType, Error, Layer, Quantization, Result, Tensor, TensorInfo, TensorView,
};
use inferrite_reference::Reference;

use super::{BACKEND, Case};

fn tensor(element: impl Into<ElementType>, dims: &[usize], value: impl Fn(usize) -> f64) -> Result<Tensor> {
    Tensor::from_fn(TensorInfo::new(element, dims)?, value)
}

/// A whole number below `limit`, in no order.
fn scrambled(at: usize, limit: usize) -> f64 {
    ((at as u64 * 2_654_435_761 % 1_000_003) % limit as u64) as f64
}

/// Checks that all outputs have the bits of the reference's.
#[track_caller]
fn check_bits(layer: impl Into<Layer>, inputs: &[Tensor]) -> Result<()> {
    let layer = layer.into();
    let views = Vec::from_iter(inputs.iter().map(Tensor::view));
    let on = |backend: &dyn Backend| run_layer(backend, layer.clone(), &views);
    for (found, expected) in on(&*BACKEND)?.iter().zip(on(&Reference)?) {
        assert!(found.bytes() == expected.bytes(), "{layer:?} of {}", inputs[0].info());
    }
    Ok(())
}

/// Numbers with many ties, and every kind of special value.
fn scores(dtype: DataType, dims: &[usize]) -> Result<Tensor> {
    const SPECIAL: [f64; 7] = [f64::NAN, -0.0, f64::INFINITY, 0.0, -f64::NAN, f64::NEG_INFINITY, 1e-40];

    tensor(dtype, dims, |at| if at % 331 == 5 { SPECIAL[at / 331 % 7] } else { scrambled(at, 2001) - 1000.0 })
}

/// Scatters into rows of `width` elements. The updates have fractions, so that the order of a sum shows.
fn check_scatter(
    element: impl Into<ElementType>,
    op: ScatterOp,
    [rows, width, count]: [usize; 3],
) -> Result<()> {
    let element = element.into();
    let inputs = [
        tensor(element.clone(), &[rows, width], |at| scrambled(at, 9))?,
        // Every other row gets no update.
        tensor(DataType::I64, &[count], |at| scrambled(at, rows) * 2.0 - rows as f64)?,
        tensor(element, &[count, width], |at| scrambled(at, 1000) / 330.0 - 1.3)?,
    ];
    check_bits(Scatter { places: Gather::Slices { axis: 0, batch_dims: 0 }, op }, &inputs)
}

#[test]
fn top_k_keeps_the_order_of_ties_through_all_stages() -> Result<()> {
    for (dims, k) in [([1, 70_001, 1], 50), ([2, 9000, 3], 2500), ([1, 1025, 1], 1025), ([300, 6, 1], 2)] {
        for extreme in [Extreme::Max, Extreme::Min] {
            check_bits(TopK { axis: 1, k, extreme }, &[scores(DataType::F32, &dims)?])?;
        }
    }
    check_bits(TopK { axis: 0, k: 1100, extreme: Extreme::Min }, &[scores(DataType::F64, &[2500])?])
}

#[test]
fn updates_of_one_place_are_applied_in_order() -> Result<()> {
    check_scatter(DataType::F32, ScatterOp::Replace, [700, 4, 9000])?;
    check_scatter(DataType::F32, ScatterOp::Add, [700, 4, 9000])?;
    check_scatter(DataType::F32, ScatterOp::Add, [6, 4, 0])?;
    check_scatter(DataType::F16, ScatterOp::Add, [6, 3, 100])?;
    let quantized = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.75, 1)?);
    check_scatter(quantized, ScatterOp::Mul, [20, 3, 30])
}

#[test]
fn a_scatter_reports_an_index_that_is_out_of_range() -> Result<()> {
    let (x, updates) = (tensor(DataType::F32, &[3, 4], |_| 0.0)?, tensor(DataType::F32, &[2, 4], |_| 1.0)?);
    let scatter = Scatter { places: Gather::Slices { axis: 0, batch_dims: 0 }, op: ScatterOp::Replace };
    let indices = Tensor::from_slice(&[2], &[1i64, -4])?;
    let error = run_layer(&*BACKEND, scatter, &[x.view(), indices.view(), updates.view()]).unwrap_err();
    assert!(matches!(error.root_cause(), Error::IndexOutOfRange { index: -4, len: 3 }), "{error}");
    Ok(())
}

#[test]
fn running_sums_carry_over_rounds_and_parts() -> Result<()> {
    for (dims, exclusive, reverse) in
        [([1, 300_001, 1], false, false), ([2, 5003, 3], true, true), ([3, 700, 70], true, false)]
    {
        let x = tensor(DataType::F32, &dims, |at| scrambled(at, 7) - 2.0)?;
        check_bits(Cumulative { axis: 1, product: false, exclusive, reverse }, &[x])?;
    }
    Ok(())
}

#[test]
fn a_running_product_does_not_overflow_in_a_later_part_alone() -> Result<()> {
    let product = Cumulative { axis: 0, product: true, exclusive: false, reverse: false };
    let after_zero = tensor(DataType::F32, &[20_000], |at| if at == 2 { 0.0 } else { 1024.0 })?;
    check_bits(product, &[after_zero])?;
    let down_and_up = tensor(DataType::F32, &[30], |at| if at < 10 { 1.0 / 4096.0 } else { 4096.0 })?;
    check_bits(product, &[down_and_up])
}

/// At sizes that Oclgrind can simulate.
mod small {
    use super::*;

    #[test]
    fn top_k_of_short_lines_and_of_two_runs() -> Result<()> {
        check_bits(TopK { axis: 1, k: 3, extreme: Extreme::Min }, &[scores(DataType::F32, &[2, 5, 3])?])?;
        check_bits(TopK { axis: 0, k: 9, extreme: Extreme::Max }, &[scores(DataType::F32, &[1030])?])
    }

    #[test]
    fn scatters() -> Result<()> {
        check_scatter(DataType::F32, ScatterOp::Replace, [6, 4, 9])?;
        check_scatter(DataType::F32, ScatterOp::Add, [6, 4, 9])
    }

    #[test]
    fn running_sums_in_parts() -> Result<()> {
        let x = tensor(DataType::F32, &[135, 17], |at| scrambled(at, 7))?;
        check_bits(Cumulative { axis: 0, product: false, exclusive: false, reverse: true }, &[x])
    }

    #[test]
    fn a_rotation_reads_a_slice_where_it_lies() -> Result<()> {
        // The second start is not that of a vector.
        for start in [8, 3] {
            let mut case = Case::new();
            let joint = case.input(DataType::F32, &[3, 28])?;
            let cosines = case.input(DataType::F32, &[3, 1, 4])?;
            let sines = case.input(DataType::F32, &[3, 1, 4])?;
            let keys = case.graph.slice(joint, 1, start..start + 16)?;
            let heads = case.graph.reshape(keys, &[3, 2, 8])?;
            case.graph.layer(Rotary { pairs: 4, interleaved: false }, [heads, cosines, sines])?;

            let resources = PlanResources::default();
            let context = resources.context(Precision::F32, &Sequential);
            let operations = case.operations();
            let mut feeds = Vec::from_iter(case.feeds.iter().map(|(id, tensor)| (*id, tensor.view())));
            let found = evaluate_chain(&*BACKEND, &operations, &feeds, &context)?;
            let copy = evaluate_chain(&Reference, &operations[..1], &feeds, &context)?.swap_remove(0);
            feeds.push((heads, TensorView::from_bytes(case.graph.info(heads).clone(), copy.bytes())?));
            let expected = evaluate_chain(&Reference, &operations[2..], &feeds, &context)?;
            assert_eq!(found[0].view().to_f64s(), expected[0].view().to_f64s());
        }
        Ok(())
    }

    #[test]
    fn rotations() -> Result<()> {
        for (interleaved, pairs, table_width) in [(false, 4, 8), (true, 4, 4), (true, 3, 3)] {
            let mut case = Case::new();
            let x = case.input(DataType::F32, &[3, 2, 12])?;
            let cosines = case.input(DataType::F32, &[3, 1, table_width])?;
            let sines = case.input(DataType::F32, &[3, 1, table_width])?;
            let y = case.graph.layer(Rotary { pairs, interleaved }, [x, cosines, sines])?;
            case.graph.layer(UnaryOp::Neg, [y])?;
            case.check(&*BACKEND, 0.0)?;
        }
        Ok(())
    }
}
