//! The operators of quantized models.
//!
//! ONNX's tensors are plain integers, whose scales and zero points travel beside them as further inputs. In a
//! graph, those are a part of a tensor's type. So an operator here gives each operand the quantized type that it
//! stands for, adds an ordinary layer, and turns the result into plain integers again:
//!
//! ```text
//! x: u8 ── Reinterpret ── u8 with x_scale, x_zero ── Conv ── u8 with y_scale, y_zero ── Reinterpret ── y: u8
//! ```
//!
//! A reinterpretation moves no data, and a `Conv` on quantized types computes in integers. A float operator between
//! `DequantizeLinear` and `QuantizeLinear` (QDQ) ends up the same: the crate's documentation follows one.
//!
//! In these files, `steps` are real numbers in units of their scale: `real / scale`, or `stored - zero_point`.
//!
//! | File | Holds |
//! |---|---|
//! | `params.rs` | A scale and zero point among a node's inputs, and the two reinterpretations above |
//! | `linear.rs` | `QuantizeLinear`, `DequantizeLinear` and `DynamicQuantizeLinear` |
//! | `qlinear.rs` | The `QLinear` operators, which take and give quantized tensors |
//! | `qgemm.rs` | `QGemm` |
//! | `integer.rs` | Products of 8-bit integers that give their `i32` sums, or floats |
//! | `n_bits.rs` | `MatMulNBits`, whose weights have 2, 4 or 8 bits |
//! | `bnb4.rs` | `MatMulBnb4`, whose weights are 4-bit floats |
//! | `gather.rs` | `GatherBlockQuantized`, which picks from a table of 2, 4 or 8 bits |

mod bnb4;
mod gather;
pub mod integer;
mod linear;
mod n_bits;
mod params;
mod qgemm;
mod qlinear;

use inferrite_core::layer::BinaryOp;

use super::Operator;

pub const OPERATORS: &[Operator] = &[
    ("ConvInteger", integer::conv_integer),
    ("DequantizeLinear", linear::dequantize_linear),
    ("DynamicQuantizeLinear", linear::dynamic_quantize_linear),
    ("MatMulInteger", integer::matmul_integer),
    ("QLinearConv", qlinear::conv),
    ("QLinearMatMul", qlinear::matmul),
    ("QuantizeLinear", linear::quantize_linear),
];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("DequantizeLinear", linear::dequantize_linear),
    ("DynamicQuantizeMatMul", integer::dynamic_quantize_matmul),
    ("GatherBlockQuantized", gather::gather_block_quantized),
    ("MatMulBnb4", bnb4::matmul_bnb4),
    ("MatMulIntegerToFloat", integer::matmul_integer_to_float),
    ("MatMulNBits", n_bits::matmul_n_bits),
    ("QGemm", qgemm::qgemm),
    ("QLinearAdd", |node| qlinear::binary(node, BinaryOp::Add)),
    ("QLinearAveragePool", qlinear::average_pool),
    ("QLinearConcat", qlinear::concat),
    ("QLinearConv", qlinear::microsoft_conv),
    ("QLinearGlobalAveragePool", qlinear::global_average_pool),
    ("QLinearLeakyRelu", qlinear::leaky_relu),
    ("QLinearMul", |node| qlinear::binary(node, BinaryOp::Mul)),
    ("QLinearSigmoid", qlinear::sigmoid),
    ("QLinearSoftmax", qlinear::softmax),
    ("QLinearWhere", qlinear::select),
    ("QuantizeLinear", linear::quantize_linear),
];
