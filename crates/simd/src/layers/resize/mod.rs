//! Resizing.
//!
//! The taps of every output position (which inputs it takes, with what weights) are worked out ahead, for each
//! axis. Then one of three algorithms applies:
//!
//! | Case | Algorithm |
//! |---|---|
//! | Each output element is one of the input's | [`nearest`] copies them, whatever their type |
//! | One axis changes, or two neighbouring ones | [`separable`] interpolates in `f32` |
//! | Any other | A [`Sequence`] of resizes along one axis each |

mod nearest;
mod separable;

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Coordinates, Interpolation, Resize, ResizeAxis};
use inferrite_core::{DataType, Result};
use inferrite_kernels::resample::{Tap, Taps};

use super::encoding;
use super::sequence::Sequence;
use super::workload::{LayerContext, LayerWorkload};

pub(crate) fn check(resize: &Resize, operation: &Operation<'_>) -> Result<(), Unsupported> {
    /// Bounds the table of an axis's taps, and keeps their indices within `u32`.
    const LIMIT: usize = 1 << 22;

    let x = operation.input(0).info;
    let value = resize.axes.iter().map(|axis| axis.len.get().max(x.shape()[axis.axis])).max().unwrap_or(0);
    if value > LIMIT {
        Err(Unsupported::Limit { what: "the size of a resized dimension", value, limit: LIMIT })
    } else if only_copies(resize, operation) {
        Ok(())
    } else if x.is_real() {
        encoding::check_arithmetic(operation)
    } else {
        // Integers are only ever resized by nearest neighbours, which is a plain copy unless the layer also crops.
        Err(Unsupported::element("cropped input", x))
    }
}

/// Whether each output element is one of the input's, bit for bit. A crop may also give the fill value.
fn only_copies(resize: &Resize, operation: &Operation<'_>) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
        && operation.input(0).info.element() == operation.output().info.element()
        && !resize.axes.iter().any(|axis| matches!(axis.coordinates, Coordinates::Crop(..)))
}

pub(super) fn create(
    context: LayerContext,
    resize: &Resize,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let mut changed = Vec::new();
    for axis in &resize.axes {
        let axis = AxisTaps::new(context, resize, *axis, operation.input(0).info.shape()[axis.axis])?;
        if !axis.is_identity() {
            changed.push(axis);
        }
    }
    changed.sort_by_key(AxisTaps::index);

    if only_copies(resize, operation) {
        return Ok(nearest::create(context, &changed, operation));
    }
    let is_separable = match &changed[..] {
        [] | [_] => true,
        [outer, inner] => outer.index() + 1 == inner.index(),
        _ => false,
    };
    if is_separable {
        separable::create(context, changed, resize.fill, operation)
    } else {
        axis_by_axis(context, resize, changed, operation)
    }
}

fn axis_by_axis(
    context: LayerContext,
    resize: &Resize,
    mut changed: Vec<AxisTaps>,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    // With the axes that shrink first, no buffer is larger than both the input and the output.
    changed.sort_by_key(|axis| axis.output_len() > axis.input_len);
    let mut sequence = Sequence::new(context, operation);
    let mut x = sequence.convert(&sequence.input(), &DataType::F32.into())?;
    for axis in changed {
        x = sequence.add(Resize { axes: vec![axis.settings], ..resize.clone() }, [&x])?;
    }
    sequence.finish("axis by axis", &x)
}

/// One resized axis, with the taps of each of its output positions.
struct AxisTaps {
    settings: ResizeAxis,
    input_len: usize,
    taps: Taps,
}

impl AxisTaps {
    fn new(context: LayerContext, resize: &Resize, settings: ResizeAxis, input_len: usize) -> Result<Self> {
        // Recording where an output's taps start takes as much room as one more tap.
        let entries_per_output = resize.max_taps(&settings, input_len) + 1;
        context.tables.reserve::<Tap>(settings.len.get().saturating_mul(entries_per_output))?;
        let taps_of = |output| {
            let taps = resize.taps(&settings, input_len, output).into_iter();
            taps.map(|tap| Tap { index: tap.index as u32, weight: tap.weight as f32 })
        };
        Ok(Self { settings, input_len, taps: Taps::new((0..settings.len.get()).map(taps_of)) })
    }

    /// Which of the tensor's axes this is.
    fn index(&self) -> usize {
        self.settings.axis
    }

    fn output_len(&self) -> usize {
        self.settings.len.get()
    }

    fn is_identity(&self) -> bool {
        let keeps = |position: usize| self.taps.of(position) == [Tap { index: position as u32, weight: 1.0 }];
        self.output_len() == self.input_len && (0..self.input_len).all(keeps)
    }
}
