//! The [`Extent`]s that descriptors hold. Like those of shapes, they are worked out for each member of a family.
//!
//! A `Reshape` holds plain numbers instead, which only say what its output's shape was when it was added. That
//! shape is what counts.

use super::Layer;
use crate::{Extent, Result};

impl Layer {
    /// All that the descriptor holds.
    pub(crate) fn extents(&self) -> Vec<Extent> {
        match self {
            Self::Broadcast(shape) => shape.extents().collect(),
            Self::Slice(axes) => axes.iter().flat_map(|axis| [axis.start, axis.len]).collect(),
            Self::TransposeConv(conv) => conv.output.clone(),
            Self::Resize(resize) => resize.axes.iter().map(|axis| axis.len).collect(),
            _ => Vec::new(),
        }
    }

    /// Replaces each of [`Self::extents`].
    pub(crate) fn map_extents(&mut self, replace: impl Fn(Extent) -> Extent) -> Result<()> {
        let update = |extent: &mut Extent| *extent = replace(*extent);
        match self {
            Self::Broadcast(shape) => *shape = shape.map_symbolic(&replace)?,
            Self::Slice(axes) => {
                axes.iter_mut().flat_map(|axis| [&mut axis.start, &mut axis.len]).for_each(update)
            }
            Self::TransposeConv(conv) => conv.output.iter_mut().for_each(update),
            Self::Resize(resize) => resize.axes.iter_mut().map(|axis| &mut axis.len).for_each(update),
            _ => {}
        }
        Ok(())
    }

    /// Whether the descriptor is the same for all shapes of the family.
    pub(crate) fn is_fixed(&self) -> bool {
        self.extents().into_iter().all(Extent::is_fixed)
    }

    /// Whether a graph folds the layer as soon as its inputs are constants.
    ///
    /// Dequantized weights wait: rewrites look for them, to multiply by them in integers.
    pub(crate) fn folds_at_once(&self) -> bool {
        !matches!(self, Self::Dequantize(_))
    }
}
