//! The errors that `docs/numerics.md` states for the elementary functions, on every vector width.

use std::f64::consts::FRAC_PI_2;

use inferrite_core::layer::UnaryOp;
use inferrite_kernels::Isa;
use inferrite_kernels::binary::{self, Operator, WholeExponent};
use inferrite_kernels::unary::{self, Function};

/// A function's kernel, and the error that it may have.
struct Claim {
    op: UnaryOp,
    function: Function,
    ulps: f64,
    /// An error up to this size does not count.
    absolute: f64,
}

fn claims() -> Vec<Claim> {
    macro_rules! claims {
        ($($name:ident $({ $($field:tt)* })? within $ulps:literal $(or $absolute:literal)?),*) => {
            vec![$(Claim {
                op: UnaryOp::$name $({ $($field)* })?,
                function: Function::$name $({ $($field)* })?,
                ulps: $ulps,
                absolute: 0.0 $(+ $absolute)?,
            }),*]
        };
    }
    claims![
        Sqrt within 0.5, Reciprocal within 0.5, Rsqrt within 1.5, Exp within 3.0, Log within 1.5,
        Sin within 3.0, Cos within 3.0, Tan within 4.5, Asin within 2.5, Acos within 1.5, Atan within 2.5,
        Sinh within 3.5, Cosh within 3.0, Tanh within 7.0, Asinh within 2.5, Acosh within 2.5, Atanh within 2.5,
        Erf within 7.0, Sigmoid within 6.0 or 2e-38, Silu within 7.0 or 2e-36, Softplus within 6.0 or 2e-38,
        Elu { alpha: 1.0 } within 2.0, Gelu within 4.0 or 1e-7, GeluTanh within 4.0 or 1e-7
    ]
}

/// One tier for each vector width.
fn tiers() -> Vec<Isa> {
    let mut tiers = Isa::available();
    tiers.dedup_by_key(|isa| isa.lanes());
    tiers
}

/// Where functions have their special cases, or change from one formula to another.
fn edges() -> Vec<f32> {
    let exact =
        [0.0, f32::MIN_POSITIVE, 0.5, 1.0, 2.0, 3.0, 6400.0, 1_048_576.0, 8_388_608.0, 1e12, f32::MAX];
    let exponential = [87.0, 87.33655, 88.72284, 89.41599, 103.97208];
    let around = exact.into_iter().chain(exponential).flat_map(|x: f32| [x.next_down(), x, x.next_up()]);
    around.chain([f32::NAN]).flat_map(|x| [x, -x]).collect()
}

/// The error in units in the last place of the exact result. It is infinite for a wrong infinity or NaN.
fn ulps(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if !rounded.is_finite() || !found.is_finite() {
        return if found == rounded || (found.is_nan() && rounded.is_nan()) { 0.0 } else { f64::INFINITY };
    }
    let power_of_two = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits());
    (f64::from(found) - exact).abs() / (power_of_two.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON))
}

/// The greatest error so far, and the arguments that have it.
#[derive(Clone, Copy, Debug, Default)]
struct Worst {
    ulps: f64,
    arguments: [f32; 2],
}

impl Worst {
    fn include(&mut self, ulps: f64, arguments: [f32; 2]) {
        if ulps > self.ulps {
            *self = Self { ulps, arguments };
        }
    }
}

/// Checks the claims on every `stride`-th bit pattern, and prints the greatest errors.
fn check_functions(stride: usize) {
    // Reducing an angle is hardest where it is near a multiple of π/2.
    let right_angles = (1..700_000).step_by(stride.div_ceil(1000)).map(|n| (f64::from(n) * FRAC_PI_2) as f32);
    let x: Vec<f32> =
        (0..u32::MAX).step_by(stride).map(f32::from_bits).chain(right_angles).chain(edges()).collect();
    let tiers = tiers();
    let mut faults = Vec::new();
    for claim in claims() {
        let mut worst = vec![Worst::default(); tiers.len()];
        for x in x.chunks(4096) {
            let exact: Vec<_> = x.iter().map(|&x| claim.op.apply(x.into())).collect();
            let mut y = x.to_vec();
            for (&isa, worst) in tiers.iter().zip(&mut worst) {
                unary::map(isa, claim.function, x, &mut y);
                for ((&x, &y), &exact) in x.iter().zip(&y).zip(&exact) {
                    let is_excused = (f64::from(y) - exact).abs() <= claim.absolute;
                    worst.include(if is_excused { 0.0 } else { ulps(y, exact) }, [x, 0.0]);
                }
            }
        }
        for (isa, Worst { ulps, arguments: [x, _] }) in tiers.iter().zip(worst) {
            let line = format!("{:10} {isa:8} {ulps:.2} ULP at {x:e}", claim.op.name());
            println!("{line}");
            faults.extend((ulps > claim.ulps).then_some(line));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Checks the operators on all pairs of edges, and on `count` pairs of each of three kinds.
fn check_operators(count: u32) {
    let scattered = |index: u32, factor: u32| index.wrapping_mul(factor).rotate_left(7).wrapping_mul(factor);
    let mut pairs: Vec<_> =
        edges().into_iter().flat_map(|a| edges().into_iter().map(move |b| (a, b))).collect();
    for index in 0..count {
        let [a, b] = [0x9e37_79b1, 0x85eb_ca6b].map(|factor| scattered(index, factor));
        let [any, other] = [a, b].map(f32::from_bits);
        let [small, other_small] = [a, b].map(|bits| bits as i32 as f32 / 3e8);
        // The last exponent gives a power of any size, whatever the base.
        pairs.extend([(any, other), (small, other_small), (any, 21.0 * other_small / any.abs().log2())]);
    }
    let (a, b): (Vec<f32>, Vec<f32>) = pairs.into_iter().unzip();

    type Exact = fn(f64, f64) -> f64;
    let modulo: Exact =
        |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { (a % b).copysign(b) };
    let operators: [(Operator, Exact, f64); 5] = [
        (Operator::Pow, f64::powf, 0.6),
        (Operator::Atan2, f64::atan2, 2.5),
        (Operator::FloorDiv, |a, b| (a / b).floor(), 0.5),
        (Operator::Rem, |a, b| a % b, 0.0),
        (Operator::Mod, modulo, 0.5),
    ];
    for (operator, exact, bound) in operators {
        let exact: Vec<_> = a.iter().zip(&b).map(|(&a, &b)| exact(a.into(), b.into())).collect();
        for isa in tiers() {
            let mut y = vec![0.0; a.len()];
            binary::floats(isa, operator, &a, &b, &mut y, None);
            let mut worst = Worst::default();
            for (at, (&y, &exact)) in y.iter().zip(&exact).enumerate() {
                let has_sign = exact.is_nan() || y.is_sign_negative() == exact.is_sign_negative();
                worst.include(if has_sign { ulps(y, exact) } else { f64::INFINITY }, [a[at], b[at]]);
            }
            let line = format!("{operator:?} {isa:8} {:.2} ULP at {:?}", worst.ulps, worst.arguments);
            println!("{line}");
            assert!(worst.ulps <= bound, "{line}");
        }
    }
}

#[test]
fn functions_keep_their_stated_errors() {
    check_functions(100_003);
}

#[test]
fn operators_keep_their_stated_errors() {
    check_operators(5000);
}

#[test]
fn whole_powers_are_as_accurate_as_any() {
    let x: Vec<f32> = (0..u32::MAX).step_by(1_000_003).map(f32::from_bits).chain(edges()).collect();
    for (isa, exponent) in
        tiers().into_iter().flat_map(|isa| (-15..=15).map(move |whole| (isa, whole as f32)))
    {
        let mut y = x.clone();
        WholeExponent::new(exponent).unwrap().apply(isa, &x, &mut y);
        for (&x, y) in x.iter().zip(y) {
            assert!(
                ulps(y, f64::from(x).powf(exponent.into())) <= 0.6,
                "{x} to the {exponent} on {isa}: {y}"
            );
        }
    }
}

#[test]
#[ignore = "it takes minutes, and gives the figures in docs/numerics.md"]
fn stated_errors_hold_densely() {
    check_operators(3_000_000);
    check_functions(127);
}

#[test]
fn odd_functions_keep_the_sign_of_zero_and_even_ones_start_at_one() {
    use Function::*;
    let odd = [Sin, Tan, Asin, Atan, Sinh, Tanh, Asinh, Atanh, Erf, Softsign].map(|odd| (odd, [0.0, -0.0]));
    for (function, expected) in odd.into_iter().chain([Cos, Cosh, Exp].map(|other| (other, [1.0; 2]))) {
        for isa in tiers() {
            let mut y = [0.0, -0.0];
            unary::map_in_place(isa, function, &mut y);
            assert_eq!(y.map(f32::to_bits), expected.map(f32::to_bits), "{function:?} on {isa}");
        }
    }
}

/// Threads cut a tensor in different places, so a rare argument must not change the results beside it.
#[test]
fn results_do_not_depend_on_their_neighbours() {
    let ordinary: Vec<f32> = (-300..300).map(|step| step as f32 * 0.29).collect();
    for (Claim { function, .. }, isa) in
        claims().iter().flat_map(|claim| tiers().into_iter().map(move |isa| (claim, isa)))
    {
        let mut alone = ordinary.clone();
        unary::map_in_place(isa, *function, &mut alone);
        for rare in [-95.0, 3e30, f32::NAN] {
            let mut mixed: Vec<f32> = ordinary.iter().flat_map(|&x| [x, rare]).collect();
            unary::map_in_place(isa, *function, &mut mixed);
            let same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
            assert!(
                alone.iter().zip(mixed.iter().step_by(2)).all(same),
                "{function:?} beside {rare} on {isa}"
            );
        }
    }
}

/// Subnormal results would slow Intel's cores, in these layers and in those that follow.
#[test]
fn saturating_activations_pass_from_normal_numbers_to_zero() {
    let x: Vec<f32> = (800..12_000).map(|step| step as f32 / -100.0).collect();
    for function in
        [Function::Sigmoid, Function::Silu, Function::Softplus, Function::Gelu, Function::GeluTanh]
    {
        for isa in tiers() {
            let mut y = x.clone();
            unary::map_in_place(isa, function, &mut y);
            assert!(y.iter().all(|&y| y == 0.0 || y.is_normal()), "{function:?} on {isa}");
        }
    }
}
