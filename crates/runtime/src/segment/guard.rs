//! Guards: the conditions under which a segment that was planned for one run serves another.

use inferrite_core::{ConstantData, ConstantId, TensorInfo, ValueId};

use crate::program::{RunValue, ValueLookup};

/// What a segment assumes of one value that exists before it starts.
pub(super) struct Guard {
    /// The value's id in the program.
    pub value: ValueId,
    pub expected: Expected,
}

/// What a guarded value must be.
pub(super) enum Expected {
    /// A tensor of this type and shape.
    Info(TensorInfo),
    /// This very constant, which the plan may have folded or packed.
    Constant(ConstantId),
    /// A tensor with these contents. An earlier guard has checked its type and shape.
    Contents(ConstantData),
}

impl Guard {
    pub fn holds(&self, values: &dyn ValueLookup) -> bool {
        match (&self.expected, values.value(self.value)) {
            (Expected::Info(expected), RunValue::Tensor { info, .. } | RunValue::ShapeOnly(info)) => {
                expected == info
            }
            (Expected::Constant(id), RunValue::Constant(constant)) => *id == constant.id(),
            (Expected::Contents(expected), RunValue::Tensor { bytes, .. }) => expected.bytes() == bytes,
            _ => false,
        }
    }

    /// Roughly the memory that it takes.
    pub fn held_bytes(&self) -> usize {
        let contents = match &self.expected {
            Expected::Contents(contents) => contents.bytes().len(),
            Expected::Info(_) | Expected::Constant(_) => 0,
        };
        size_of::<Expected>() + contents
    }
}
