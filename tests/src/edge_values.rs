//! What random elementwise layers seldom reach on the SIMD backend: every integer operator and cast at the ends of
//! each type's range, and the forms that have a kernel of their own.

use inferrite_core::backend::run_layer;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result, Tensor, TensorInfo};
use inferrite_reference::Reference;

use crate::harness::{Case, Coverage, Kind, Tolerance, Values, agrees_with_reference, for_all_covering};
use crate::subjects;

/// Zero, and the numbers around powers of two with either sign. Integer types keep their low bits.
fn edges(dtype: DataType, dims: impl Fn(usize) -> [usize; 2]) -> Result<Tensor> {
    let powers = [1, 3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 63, 64].map(|bits| 1i128 << bits);
    let around = powers.into_iter().flat_map(|power| [power - 1, power, power + 1]);
    let numbers: Vec<_> = around.flat_map(|number| [number, -number]).chain([0]).collect();
    if dtype.is_float() {
        let reals = numbers.iter().flat_map(|&number| [-0.75, 0.0, 0.5].map(|offset| number as f64 + offset));
        let reals: Vec<_> = reals.chain(Values::NOT_FINITE.iter().copied()).collect();
        return Tensor::from_fn(TensorInfo::new(dtype, &dims(reals.len()))?, |at| reals[at]);
    }
    let bytes: Vec<_> =
        numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(dtype.size())).collect();
    Tensor::from_bytes(TensorInfo::new(dtype, &dims(numbers.len()))?, &bytes)
}

fn assert_exact(layer: impl Into<Layer>, inputs: &[&Tensor]) -> Result<()> {
    let layer = layer.into();
    let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
    let expected = run_layer(&Reference, layer.clone(), &views)?;
    for subject in subjects::simd() {
        let found = run_layer(&*subject.backend, layer.clone(), &views)?;
        assert!(
            found[0].bytes() == expected[0].bytes(),
            "{layer:?} of {}, {}",
            inputs[0].info(),
            subject.name
        );
    }
    Ok(())
}

#[test]
fn integer_operators_are_exact_on_every_pair_of_edges() -> Result<()> {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    let arithmetic = [
        Add,
        Sub,
        Mul,
        Div,
        FloorDiv,
        Mod,
        Rem,
        Pow,
        Min,
        Max,
        SquaredDifference,
        Prelu,
        ShiftLeft,
        ShiftRight,
    ];
    let clamps =
        [(-3.0, 7.0), (1e30, 1e31), (-1e31, -1e30), (-1e30, 1e30)].map(|(min, max)| Clamp { min, max });
    for dtype in DataType::ALL.into_iter().filter(|dtype| !dtype.is_float()) {
        let (column, row) = (edges(dtype, |len| [len, 1])?, edges(dtype, |len| [1, len])?);
        assert_exact(Not, &[&row])?;
        [And, Or, Xor].into_iter().try_for_each(|op| assert_exact(op, &[&column, &row]))?;
        for op in [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] {
            assert_exact(op, &[&column, &row])?;
        }
        if dtype.is_integer() {
            arithmetic.into_iter().try_for_each(|op| assert_exact(op, &[&column, &row]))?;
            [Abs, Neg, Sign, Square]
                .into_iter()
                .chain(clamps)
                .try_for_each(|op| assert_exact(op, &[&row]))?;
        }
    }
    Ok(())
}

#[test]
fn casts_to_and_from_integers_are_exact_at_the_edges() -> Result<()> {
    for from in DataType::ALL {
        let x = edges(from, |len| [1, len])?;
        // Wide integers reach a 16-bit float through `f32`, and so may be rounded twice.
        let is_exact = |to: &DataType| !to.is_float() || (!from.is_float() && to.size() >= 4);
        DataType::ALL.into_iter().filter(is_exact).try_for_each(|to| assert_exact(Layer::Cast(to), &[&x]))?;
    }
    Ok(())
}

#[test]
fn dequantizing_wide_integers_does_not_overflow() -> Result<()> {
    for (dtype, zero_point) in
        [(DataType::I32, 0), (DataType::I32, -5), (DataType::I64, 5), (DataType::I64, -5)]
    {
        let stored = edges(dtype, |len| [1, len])?;
        let element = ElementType::quantized(dtype, Quantization::per_tensor(0.5, zero_point)?);
        let x = Tensor::from_bytes(TensorInfo::new(element, stored.info().shape())?, stored.bytes())?;
        assert_exact(Layer::Dequantize(DataType::F32), &[&x])?;
    }
    Ok(())
}

fn check(generate: impl Fn(&mut Case) -> Result<()>) {
    for_all_covering(48, Coverage::Percent(100), generate, |case| {
        agrees_with_reference(subjects::simd(), case)
    });
}

#[test]
fn powers_with_a_constant_exponent() {
    check(|case| {
        let (dtype, exponent) = match case.one_in(4) {
            true => (case.pick(&[DataType::I8, DataType::I64]), case.pick(&[2.0, 3.0, 4.0])),
            false => {
                (DataType::F32, case.pick(&[-15.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 3.0, 6.0, 16.0]))
            }
        };
        let x = case.input(&dtype.into(), &[200], Values::Hostile(9.0, Values::NOT_FINITE))?;
        let exponent = case.graph.constant(Tensor::from_fn(TensorInfo::new(dtype, &[])?, |_| exponent)?);
        case.graph.layer(BinaryOp::Pow, [x, exponent])?;
        case.finish(Tolerance::ROUNDING)
    });
}

/// `x / (|x| + 1)` is one kernel, and formulas that only look like it are not.
#[test]
fn softsign_and_its_lookalikes() {
    check(|case| {
        let x = case.input(&DataType::F32.into(), &[200], Values::Hostile(9.0, Values::NOT_FINITE))?;
        let other = case.input(&DataType::F32.into(), &[200], Values::UNIT)?;
        let (function, dividend) = (case.pick(&[UnaryOp::Abs, UnaryOp::Square]), case.pick(&[x, x, other]));
        let offset = Tensor::scalar(case.pick(&[1.0f32, 1.0, 2.0]));
        let (magnitude, offset) = (case.graph.layer(function, [x])?, case.graph.constant(offset));
        let divisor = case.graph.layer(BinaryOp::Add, [magnitude, offset])?;
        case.graph.layer(BinaryOp::Div, [dividend, divisor])?;
        case.finish(Tolerance::ROUNDING)
    });
}

#[test]
fn extremes_of_tensors_with_one_scale() {
    check(|case| {
        let (kind, op) = (case.pick(&[Kind::Q8, Kind::Q16]), case.pick(&[BinaryOp::Min, BinaryOp::Max]));
        let element = case.element(kind, 2.0)?;
        let a = case.input(&element, &[3, 70], Values::UNIT)?;
        let b = case.input(&element, &[70], Values::UNIT)?;
        case.compute(op, [a, b], 2.0)?;
        case.finish(Tolerance::ROUNDING)
    });
}

#[test]
fn long_runs_with_a_scale_each() {
    check(|case| {
        let dims = [case.range(1..=3), 5, case.pick(&[96, 101, 3000])];
        let dtype = case.pick(&[DataType::I8, DataType::U8, DataType::I16]);
        let quantization = Quantization::per_axis(1, &[0.01, 0.02, 0.005, 0.3, 0.04], &[0, 7, 100, 3, 50])?;
        let element = ElementType::quantized(dtype, quantization);
        if case.flag() {
            let x = case.input(&element, &dims, Values::UNIT)?;
            case.graph.layer(Layer::Dequantize(DataType::F32), [x])?;
        } else {
            let x = case.input(&DataType::F32.into(), &dims, Values::Hostile(3.0, Values::NOT_FINITE))?;
            case.graph.layer(Layer::Quantize(element), [x])?;
        }
        case.finish(Tolerance::EXACT)
    });
}
