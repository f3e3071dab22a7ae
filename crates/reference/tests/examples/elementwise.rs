//! Worked examples of elementwise layers and conversions.

use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::{DataType, Layer};

use crate::notation::{check, check_as, element, refuse};

#[test]
fn unary_functions() {
    use UnaryOp::*;
    let cases = [
        (Abs, "2.5 0.5 0 0.75 3.5"),
        (Neg, "2.5 0.5 0 -0.75 -3.5"),
        (Sign, "-1 -1 0 1 1"),
        (Floor, "-3 -1 0 0 3"),
        (Ceil, "-2 0 0 1 4"),
        (Round, "-2 0 0 1 4"),
        (Sqrt, "NaN NaN 0 0.866025 1.87083"),
        (Reciprocal, "-0.4 -2 inf 1.33333 0.285714"),
        (Exp, "0.082085 0.606531 1 2.117 33.1155"),
        (Log, "NaN NaN -inf -0.287682 1.25276"),
        (Sin, "-0.598472 -0.479426 0 0.681639 -0.350783"),
        (Cos, "-0.801144 0.877583 1 0.731689 -0.936457"),
        (Tan, "0.747022 -0.546302 0 0.931596 0.374586"),
        (Asin, "NaN -0.523599 0 0.848062 NaN"),
        (Acos, "NaN 2.0944 1.5708 0.722734 NaN"),
        (Atan, "-1.19029 -0.463648 0 0.643501 1.2925"),
        (Sinh, "-6.0502 -0.521095 0 0.822317 16.5426"),
        (Cosh, "6.13229 1.12763 1 1.29468 16.5728"),
        (Tanh, "-0.986614 -0.462117 0 0.635149 0.998178"),
        (Asinh, "-1.64723 -0.481212 0 0.693147 1.96572"),
        (Acosh, "NaN NaN NaN NaN 1.92485"),
        (Atanh, "NaN -0.549306 0 0.972955 NaN"),
        (Erf, "-0.999593 -0.5205 0 0.711156 0.999999"),
        (Softplus, "0.0788897 0.474077 0.693147 1.13687 3.52975"),
        (HardSwish, "-0.208333 -0.208333 0 0.46875 3.5"),
        (Sigmoid, "0.0758582 0.377541 0.5 0.679179 0.970688"),
        (Square, "6.25 0.25 0 0.5625 12.25"),
        (Rsqrt, "NaN NaN inf 1.1547 0.534522"),
        (Silu, "-0.189645 -0.18877 0 0.509384 3.39741"),
        (Gelu, "-0.0155242 -0.154269 0 0.580029 3.49919"),
        (GeluTanh, "-0.0150843 -0.154286 0 0.579961 3.49938"),
        (HardSigmoid { alpha: 0.2, beta: 0.4 }, "0 0.3 0.4 0.55 1"),
        (LeakyRelu { alpha: 0.1 }, "-0.25 -0.05 0 0.75 3.5"),
        (Elu { alpha: 2.0 }, "-1.83583 -0.786939 0 0.75 3.5"),
        (Linear { scale: 2.0, offset: 1.0 }, "-4 0 1 2.5 8"),
        (Clamp { min: -1.0, max: 1.0 }, "-1 -0.5 0 0.75 1"),
    ];
    for (op, expected) in cases {
        check(op, &["f32[5] -2.5 -0.5 0 0.75 3.5"], &format!("f32[5] {expected}"));
    }
    check(UnaryOp::RELU6, &["f32[3] NaN -inf inf"], "f32[3] NaN 0 6");
    check(Softplus, &["f32[2] -1000 1000"], "f32[2] 0 1000");
}

#[test]
fn binary_functions() {
    use BinaryOp::*;
    let cases = [
        (Add, "9 -5 5 -9 NaN", "9 -5 5 -9"),
        (Sub, "5 -9 9 -5 NaN", "5 -9 9 -5"),
        (Mul, "14 -14 -14 14 NaN", "14 -14 -14 14"),
        (Div, "3.5 -3.5 -3.5 3.5 NaN", "3 -3 -3 3"),
        (FloorDiv, "3 -4 -4 3 NaN", "3 -4 -4 3"),
        (Mod, "1 1 -1 -1 NaN", "1 1 -1 -1"),
        (Rem, "1 -1 1 -1 NaN", "1 -1 1 -1"),
        (Pow, "49 49 0.0204082 0.0204082 NaN", "49 49 0 0"),
        (Min, "2 -7 -2 -7 NaN", "2 -7 -2 -7"),
        (Max, "7 2 7 -2 NaN", "7 2 7 -2"),
        (SquaredDifference, "25 81 81 25 NaN", "25 81 81 25"),
        (Prelu, "7 -14 7 14 NaN", "7 -14 7 14"),
    ];
    for (op, reals, integers) in cases {
        check(op, &["f32[5] 7 -7 7 -7 NaN", "f32[5] 2 2 -2 -2 1"], &format!("f32[5] {reals}"));
        check(op, &["i32[4] 7 -7 7 -7", "i32[4] 2 2 -2 -2"], &format!("i32[4] {integers}"));
    }
    check(Atan2, &["f32[3] 1 -1 0", "f32[] -1"], "f32[3] 2.35619 -2.35619 3.14159");
}

#[test]
fn integers_are_exact_and_wrap() {
    check(
        BinaryOp::Add,
        &["i64[2] 9007199254740993 9223372036854775807", "i64[] 2"],
        "i64[2] 9007199254740995 -9223372036854775807",
    );
    check(BinaryOp::Mul, &["u64[1] 18446744073709551615", "u64[1] 18446744073709551613"], "u64[1] 3");
    check(
        BinaryOp::Pow,
        &["i64[3] 3 3 -1", "i64[3] 39 41 9223372036854775807"],
        "i64[3] 4052555153018976267 -420491770248316829 -1",
    );
    check(BinaryOp::Pow, &["i8[4] -1 1 0 2", "i8[] -3"], "i8[4] -1 1 0 0");
    check(BinaryOp::Div, &["i8[2] -128 5", "i8[2] -1 0"], "i8[2] -128 0");
    check(BinaryOp::Mod, &["u8[] 5", "u8[] 0"], "u8[] 0");
    check(BinaryOp::ShiftLeft, &["i8[] 3", "i8[4] 1 7 8 -1"], "i8[4] 6 -128 0 0");
    check(BinaryOp::ShiftRight, &["i64[] -8", "i64[3] 1 64 -1"], "i64[3] -4 -1 -1");
    check(BinaryOp::Xor, &["i16[2] -1 12", "i16[] 10"], "i16[2] -11 6");
    check(BinaryOp::And, &["bool[3] 2 1 0", "bool[] 1"], "bool[3] 1 1 0");
    check(BinaryOp::Or, &["u8[] 12", "u8[] 10"], "u8[] 14");
    check(UnaryOp::Not, &["u8[2] 0 5"], "u8[2] 255 250");
    check(UnaryOp::Not, &["bool[2] 0 2"], "bool[2] 1 0");
    check(UnaryOp::Abs, &["i8[2] -128 -3"], "i8[2] -128 3");
    check(UnaryOp::RELU, &["i64[2] -1 9007199254740993"], "i64[2] 0 9007199254740993");
    check(CompareOp::Less, &["i64[] 9007199254740992", "i64[] 9007199254740993"], "bool[] 1");
}

#[test]
fn broadcasting_keeps_the_operands_in_order() {
    check(BinaryOp::Sub, &["f32[1,2] 3 5", "f32[1] 1"], "f32[1,2] 2 4");
    check(
        BinaryOp::Sub,
        &["i32[2,1,2] ..", "i32[3,1] 10 20 30"],
        "i32[2,3,2] -10 -9 -20 -19 -30 -29 -8 -7 -18 -17 -28 -27",
    );
    check(
        BinaryOp::Sub,
        &["u8[2,1,1,1,1,1,1,2] ..", "u8[2,1,1,1] .."],
        "u8[2,1,1,1,2,1,1,2] 0 1 255 0 2 3 1 2",
    );
    check(BinaryOp::Add, &["f32[2,0]", "f32[2,1] .."], "f32[2,0]");
    check(BinaryOp::Sub, &["i16[2,300] ..", "i16[] 0"], "i16[2,300] ..");
    check(Layer::Select, &["bool[2,1] 1 0", "i64[2] 1 2", "i64[] 9"], "i64[2,2] 1 2 9 9");
    check(CompareOp::NotEqual, &["f32[2] NaN 1", "f32[2] NaN 1"], "bool[2] 1 0");
    check(CompareOp::GreaterOrEqual, &["f32[3] NaN 1 0", "f32[] 1"], "bool[3] 0 1 0");
    refuse(BinaryOp::Add, &["f32[2] ..", "f32[3] .."], "do not broadcast");
    refuse(BinaryOp::Add, &["f32[] 1", "i32[] 1"], "differ in type");
}

#[test]
fn casts() {
    check(Layer::Cast(DataType::I8), &["f32[5] -1.9 1.9 300 -inf NaN"], "i8[5] -1 1 127 -128 0");
    check(Layer::Cast(DataType::U8), &["i32[2] -1 300"], "u8[2] 255 44");
    check(Layer::Cast(DataType::Bool), &["f32[3] NaN -0 0.1"], "bool[3] 1 0 1");
    check(Layer::Cast(DataType::F32), &["bool[2] 0 7"], "f32[2] 0 1");
    check(Layer::Cast(DataType::F16), &["f32[3] 2049 2051 70000"], "f16[3] 2048 2052 inf");
    check(Layer::Cast(DataType::BF16), &["i64[2] 257 259"], "bf16[2] 256 260");
    check(Layer::Cast(DataType::F32), &["f16[2] 0.5 -inf"], "f32[2] 0.5 -inf");
    check(Layer::Cast(DataType::U64), &["i64[] -1"], "u64[] 18446744073709551615");
    check(Layer::Reinterpret(DataType::U32.into()), &["f32[] 1"], "u32[] 1065353216");
}

#[test]
fn quantization() {
    check(
        Layer::Quantize(element("i8:0.5:3")),
        &["f32[5] 0.25 0.75 -0.75 100 -inf"],
        "i8:0.5:3[5] 3 5 1 127 -128",
    );
    check(
        Layer::Quantize(element("u8:0.5,2:10,20:1")),
        &["f16[2,2] 1 3 -7 5"],
        "u8:0.5,2:10,20:1[2,2] 12 22 0 22",
    );
    check(
        Layer::Quantize(element("i16:0.1,4:0,1:0")),
        &["i8:0.5,2:1,-1:1[2,2] 5 6 7 8"],
        "i16:0.1,4:0,1:0[2,2] 20 140 2 5",
    );
    check(
        Layer::Dequantize(DataType::F32),
        &["i8:0.5,2,3:1,0,-1:1[2,3,2] ~1"],
        "f32[2,3,2] -1.5 2 2 -6 15 3 -2.5 1 -2 -10 9 -3",
    );
    check_as(BinaryOp::Add, &["u8:0.5:128[3] 0 131 255", "i8:0.25:-3[] 4"], "i8:0.4:5[3] -128 13 127");
    check_as(UnaryOp::Tanh, &["i16:0.001:0[3] -32768 500 0"], "i16:0.0001:0[3] -10000 4621 0");
    check(CompareOp::Equal, &["u8:0.5:128[2] 130 131", "i8:0.25:0[] 4"], "bool[2] 1 0");
}
