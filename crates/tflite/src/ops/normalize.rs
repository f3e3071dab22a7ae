//! Normalisations, and the simulated quantization that training leaves in some float models.

use inferrite_core::ValueId;
use inferrite_core::lowering::{FakeQuantize, L2Norm, LocalResponseNorm, non_negative};

use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("FAKE_QUANT", 1..=1, fake_quant),
    def("L2_NORMALIZATION", 1..=1, l2_normalization),
    def("LOCAL_RESPONSE_NORMALIZATION", 1..=1, local_response_normalization),
];

/// The operator has no option for this. It is the constant in LiteRT's kernel.
const L2_EPSILON: f32 = 1e-6;

fn fake_quant(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, FakeQuant);
    op.layer(FakeQuantize {
        min: options.min()?,
        max: options.max()?,
        bits: options.bits()? as u32,
        narrow_range: options.narrow_range()?,
    })
}

fn l2_normalization(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let y = op.layer(L2Norm { axis: -1, epsilon: L2_EPSILON })?;
    op.activate(y, builtin_options!(op, L2Norm).activation()?)
}

fn local_response_normalization(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, LocalResponseNormalization);
    op.layer(LocalResponseNorm {
        size: 2 * non_negative(options.radius()?, "the radius")? + 1,
        alpha: options.alpha()?,
        beta: options.beta()?,
        bias: options.bias()?,
        across_channels: true,
    })
}
