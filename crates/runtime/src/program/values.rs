//! A program's values as a run has them, which is what segments are looked up by, planned for and run on.

use inferrite_core::{Constant, Tensor, TensorInfo, ValueId};

use super::Form;

/// A value that was given to a program, or computed by an earlier segment.
#[derive(Clone, Copy)]
pub(crate) enum RunValue<'a> {
    /// A constant, which a plan may fold or pack: an optional input's default, or a result of earlier folding.
    Constant(&'a Constant),
    /// A tensor, whose contents may differ in the next run.
    Tensor { info: &'a TensorInfo, bytes: &'a [u8] },
    /// A tensor whose contents are not at hand: a [state](super::states), or any while the engine plans ahead of a run.
    ShapeOnly(&'a TensorInfo),
}

impl<'a> RunValue<'a> {
    pub fn info(self) -> &'a TensorInfo {
        match self {
            Self::Constant(constant) => constant.info(),
            Self::Tensor { info, .. } | Self::ShapeOnly(info) => info,
        }
    }

    /// The contents of a [`Self::Tensor`]. The other variants give an empty slice.
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Tensor { bytes, .. } => bytes,
            Self::Constant(_) | Self::ShapeOnly(_) => &[],
        }
    }
}

impl<'a> From<&'a Tensor> for RunValue<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor { info: tensor.info(), bytes: tensor.bytes() }
    }
}

/// Finds a program's values by their ids. Before the first instruction, only its inputs can be asked for.
///
/// It is a trait so that a run can answer from where the values already lie, without allocating a list of them.
pub(crate) trait ValueLookup {
    fn value(&self, id: ValueId) -> RunValue<'_>;

    /// The form of a tensor for which the program [declares](super::ProgramValue::declared_form) none.
    fn form(&self, _id: ValueId) -> Form {
        Form::default()
    }
}

impl ValueLookup for Vec<RunValue<'_>> {
    fn value(&self, id: ValueId) -> RunValue<'_> {
        self[id.0]
    }
}
