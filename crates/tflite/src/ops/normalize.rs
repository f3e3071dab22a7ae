//! Normalisations, and simulated quantization.

use inferrite_core::lowering::{FakeQuantize, L2Norm, LocalResponseNorm};

use super::{Entry, count};
use crate::op::{Op, Outputs, options};

pub const OPERATORS: &[Entry] = &[
    ("FAKE_QUANT", 1..=1, fake_quant),
    ("L2_NORMALIZATION", 1..=1, l2_normalization),
    ("LOCAL_RESPONSE_NORMALIZATION", 1..=1, local_response_normalization),
];

fn fake_quant(op: &mut Op) -> Outputs {
    let o = options!(op, FakeQuant);
    op.layer(FakeQuantize {
        min: o.min()?,
        max: o.max()?,
        bits: o.bits()? as u32,
        narrow_range: o.narrow_range()?,
    })
}

fn l2_normalization(op: &mut Op) -> Outputs {
    let y = op.layer(L2Norm { axis: -1, epsilon: 1e-6 })?;
    op.activate(y, options!(op, L2Norm).activation()?)
}

fn local_response_normalization(op: &mut Op) -> Outputs {
    let o = options!(op, LocalResponseNormalization);
    let size = 2 * count(o.radius()?, "the radius")? + 1;
    op.layer(LocalResponseNorm {
        size,
        alpha: o.alpha()?,
        beta: o.beta()?,
        bias: o.bias()?,
        across_channels: true,
    })
}
