//! The kernels that stand for functions of `inferrite-core`, against those functions, on every tier.

use inferrite_core::layer::UnaryOp;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{bf16, f16};
use inferrite_kernels::quantize::{self, ByteQuantization};
use inferrite_kernels::unary::{self, Function};
use inferrite_kernels::{Isa, convert, softmax, table};

/// Closely spaced ordinary numbers, then numbers of every size and the special ones.
fn numbers() -> Vec<f32> {
    let ordinary = (-4000..4000).map(|step| step as f32 / 256.0);
    let any = (0..u32::MAX).step_by(999_983).map(f32::from_bits);
    ordinary
        .chain(any)
        .chain([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, -0.0, 88.7])
        .collect()
}

#[test]
fn functions_are_accurate_everywhere() {
    macro_rules! both {
        ($($name:ident $({ $($field:tt)* })? within $absolute:literal),*) => {
            [$((UnaryOp::$name $({ $($field)* })?, Function::$name $({ $($field)* })?, $absolute)),*]
        };
    }
    let cases = both![
        Sign within 0.0, Floor within 0.0, Ceil within 0.0, Round within 0.0, Rsqrt within 0.0, Exp within 1e-44,
        Log within 0.0, Tanh within 0.0, Erf within 1e-44, Sigmoid within 1e-37, Silu within 1e-35,
        Softplus within 1e-37, Gelu within 3e-8, GeluTanh within 1e-7, HardSwish within 1e-44,
        Elu { alpha: 1.0 } within 0.0
    ];
    let x = numbers();
    for (op, function, absolute) in cases {
        let exact: Vec<_> = x.iter().map(|&x| op.apply(x.into()) as f32).collect();
        for isa in Isa::available() {
            let mut y = x.clone();
            unary::map_in_place(isa, function, &mut y);
            for ((x, y), exact) in x.iter().zip(y).zip(&exact) {
                let close = exact.is_finite() && (y - exact).abs() <= 5e-7 * exact.abs() + absolute;
                assert!(
                    close || y == *exact || (y.is_nan() && exact.is_nan()),
                    "{op:?}({x}) on {isa}: {y}, not {exact}"
                );
            }
        }
    }
}

#[test]
fn masked_softmax_on_rows_of_any_length() {
    for (isa, len) in
        Isa::available().into_iter().flat_map(|isa| [1, 3, 19, 64, 197, 2100].map(|len| (isa, len)))
    {
        let x: Vec<f32> = (0..11 * len).map(|at| (at * 37 % 101) as f32 / 8.0).collect();
        let mask: Vec<f32> =
            (0..11 * len).map(|at| if at % len % 3 == 1 { f32::MIN } else { (at % 5) as f32 }).collect();
        for stride in [0, len] {
            let mut y = x.clone();
            softmax::rows_in_place(isa, &mut y, len, 0.25, Some(softmax::Mask { values: &mask, stride }));
            for (row, y) in y.chunks(len).enumerate() {
                let power = |at| f64::from(0.25 * x[row * len + at] + mask[row * stride + at]).exp();
                let sum: f64 = (0..len).map(power).sum();
                assert!(
                    (0..len).all(|at| (f64::from(y[at]) - power(at) / sum).abs() <= 2e-6 * power(at) / sum)
                );
            }
        }
    }
}

#[test]
fn tables_reach_every_entry() {
    let entries = std::array::from_fn(|byte| (byte * 73 + 11) as u8);
    let x: Vec<u8> = (0..600).map(|at| (at + at / 256) as u8).collect();
    for isa in Isa::available() {
        let mut y = x.clone();
        table::lookup_in_place(isa, &entries, &mut y);
        assert!(x.iter().zip(y).all(|(&x, y)| entries[usize::from(x)] == y), "{isa}");
    }
}

#[test]
fn quantizing_follows_the_rounding_rule() {
    let x = numbers();
    for isa in Isa::available() {
        for (scale, zero_point, signed, min) in [(0.125, 3, false, 0), (0.07, -128, true, -128)] {
            let params = QuantParams { scale, zero_point, min, max: min + 255 };
            let mut y = vec![0; x.len()];
            quantize::quantize(isa, &x, ByteQuantization { scale, zero_point, signed }, &mut y);
            assert!(x.iter().zip(y).all(|(&x, y)| params.quantize(x) as u8 == y), "{isa}");
        }
        assert_eq!(
            quantize::range(isa, &[&x[4256..4513], &[f32::NAN]].concat()),
            quantize::Extremes { min: 1.0, max: 2.0 }
        );
    }
}

#[test]
fn halves_round_to_nearest_even() {
    let x = numbers();
    for isa in Isa::available() {
        let mut halves = vec![0; x.len()];
        let mut y = x.clone();
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        convert::f32_to_f16(isa, &x, &mut halves);
        convert::f16_to_f32(isa, &halves, &mut y);
        assert!(x.iter().zip(&y).all(|(&x, &y)| same(f16::from_f32(x).into(), y)), "{isa}");
        convert::f32_to_bf16(isa, &x, &mut halves);
        convert::bf16_to_f32(isa, &halves, &mut y);
        assert!(x.iter().zip(&y).all(|(&x, &y)| same(bf16::from_f32(x).into(), y)), "{isa}");
    }
}
