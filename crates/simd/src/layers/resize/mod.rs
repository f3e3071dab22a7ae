//! Resizing.
//!
//! The taps of every output position (which inputs it takes, with what weights) are worked out ahead, for each
//! axis. Then one of three algorithms applies:
//!
//! | Case | Algorithm |
//! |---|---|
//! | Each output element is one of the input's | [`nearest`] copies them, whatever their type |
//! | One axis changes, or two neighbouring ones | [`separable`] interpolates in `f32` |
//! | Any other | A [`Sequence`] of resizes along one or two axes each |
//!
//! Interpolation converts only the rows that it reads, so it takes in a conversion to `f32` before it.

mod corners;
mod lines;
mod nearest;
mod separable;
mod strips;

use std::ops::Range;

use inferrite_core::backend::{Buffers, Operation, Unsupported};
use inferrite_core::layer::{Coordinates, Interpolation, Resize, ResizeAxis};
use inferrite_core::{DataType, Layer, Result, TensorInfo};
use inferrite_kernels::Isa;
use inferrite_kernels::resample::{Tap, Taps};

use super::encoding::{self, EncodedElement};
use super::sequence::{self, Sequence};
use super::workload::{LayerContext, LayerWorkload, fill_with};
use crate::ranges::divide;

pub(crate) fn check(resize: &Resize, operation: &Operation<'_>) -> Result<(), Unsupported> {
    /// Bounds the table of an axis's taps, and keeps their indices within `u32`.
    const LIMIT: usize = 1 << 22;

    let x = operation.input(0).info;
    let value = resize.axes.iter().map(|axis| axis.len.get().max(x.shape()[axis.axis])).max().unwrap_or(0);
    if value > LIMIT {
        Err(Unsupported::Limit { what: "the size of a resized dimension", value, limit: LIMIT })
    } else if !only_copies(resize, operation) {
        encoding::check_arithmetic(operation)
    } else if crops(resize) {
        // The fill value must be encoded.
        encoding::of(x).map(drop)
    } else {
        Ok(())
    }
}

/// Whether each output element is one of the input's, bit for bit, or else the fill value.
fn only_copies(resize: &Resize, operation: &Operation<'_>) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
        && operation.input(0).info.element() == operation.output().info.element()
}

fn crops(resize: &Resize) -> bool {
    resize.axes.iter().any(|axis| matches!(axis.coordinates, Coordinates::Crop(..)))
}

/// Whether a chain starts with a conversion to `f32`, and a resize that interpolates its result.
pub(super) fn fuses_conversion(chain: &[Operation<'_>]) -> bool {
    let [conversion, Operation { layer: Layer::Resize(resize), .. }, ..] = chain else { return false };
    matches!(conversion.layer, Layer::Cast(DataType::F32) | Layer::Dequantize(DataType::F32))
        && encoding::of(conversion.input(0).info).is_ok()
        && !matches!(resize.interpolation, Interpolation::Nearest(_))
}

/// `chain` is the resize, after any conversion that it takes in.
pub(super) fn create(
    context: LayerContext,
    resize: &Resize,
    chain: &[Operation<'_>],
) -> Result<LayerWorkload> {
    let operation = &Operation { inputs: chain[0].inputs.clone(), ..chain[chain.len() - 1].clone() };
    let mut changed = Vec::new();
    for axis in &resize.axes {
        let axis = AxisTaps::new(context, resize, *axis, operation.input(0).info.shape()[axis.axis])?;
        if !axis.is_identity() {
            changed.push(axis);
        }
    }
    changed.sort_by_key(AxisTaps::index);

    if only_copies(resize, operation) {
        let fill = match crops(resize) {
            true => Some(EncodedElement::new(resize.fill, encoding::of(operation.output().info)?)),
            false => None,
        };
        return Ok(nearest::create(context, &changed, fill, operation));
    }
    let is_separable = match &changed[..] {
        [] | [_] => true,
        [outer, inner] => outer.index() + 1 == inner.index(),
        _ => false,
    };
    // Along one axis, nothing comes after the fill value that could blend it.
    let outside =
        if changed.len() > 1 { outside_positions(&changed, operation.output().info) } else { Vec::new() };
    let workload = if is_separable {
        separable::create(context, changed, resize.fill, operation)?
    } else {
        axis_by_axis(context, resize, changed, operation)?
    };
    if outside.is_empty() {
        return Ok(workload);
    }
    let fill = EncodedElement::new(resize.fill, encoding::of(operation.output().info)?);
    Ok(then_fill(context.cpu.isa, workload, outside, fill, operation))
}

/// The outputs at one position along an axis, where a crop lies outside the input.
struct Outside {
    /// Their bytes in each `period` bytes of the output.
    bytes: Range<usize>,
    period: usize,
}

fn outside_positions(axes: &[AxisTaps], output: &TensorInfo) -> Vec<Outside> {
    let of_axis = |axis: &AxisTaps| {
        let step = output.shape().around(axis.index()).inner * output.dtype().size();
        let outside = (0..axis.output_len).filter(|&position| axis.taps.of(position).is_empty());
        Vec::from_iter(
            outside.map(|at| Outside { bytes: at * step..(at + 1) * step, period: axis.output_len * step }),
        )
    };
    axes.iter().flat_map(of_axis).collect()
}

/// Writes the fill value again at the end. The later axis has blended it, which rounds it, and makes NaN of an infinity.
fn then_fill(
    isa: Isa,
    resize: LayerWorkload,
    outside: Vec<Outside>,
    fill: EncodedElement,
    operation: &Operation<'_>,
) -> LayerWorkload {
    let LayerWorkload { algorithm, arithmetic, scratch_bytes, workload, .. } = resize;
    let filling = LayerWorkload::new(algorithm, operation, scratch_bytes, move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        workload.run(Buffers { inputs, outputs, scratch }, executor)?;
        for Outside { bytes, period } in outside.iter().filter(|outside| outside.period > 0) {
            outputs[0]
                .chunks_exact_mut(*period)
                .for_each(|part| fill_with(isa, fill, &mut part[bytes.clone()]));
        }
        Ok(())
    });
    LayerWorkload { arithmetic, ..filling }
}

fn axis_by_axis(
    context: LayerContext,
    resize: &Resize,
    mut changed: Vec<AxisTaps>,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    // With the axes that shrink first, no buffer is larger than both the input and the output. Inner axes cost the
    // most, so they come where the tensor is smallest.
    let grows = |axis: &AxisTaps| axis.output_len > axis.input_len;
    changed.sort_by_key(|axis| (grows(axis), if grows(axis) { !axis.index() } else { axis.index() }));
    let mut sequence = Sequence::new(context, operation);
    let mut x = sequence.input();
    if let Some(conversion) = sequence::conversion(operation.input(0).info.element(), &DataType::F32.into()) {
        x = sequence.add_fused(conversion, [&x])?;
    }
    let mut rest = &changed[..];
    while !rest.is_empty() {
        let is_pair = matches!(rest, [first, second, ..] if first.index().abs_diff(second.index()) == 1);
        let (axes, later) = rest.split_at(if is_pair { 2 } else { 1 });
        x = sequence
            .add(Resize { axes: axes.iter().map(|axis| axis.settings).collect(), ..resize.clone() }, [&x])?;
        rest = later;
    }
    Ok(LayerWorkload { arithmetic: DataType::F32, ..sequence.finish("axis by axis", &x)? })
}

/// One resized axis, with the taps of each of its output positions.
struct AxisTaps {
    settings: ResizeAxis,
    input_len: usize,
    output_len: usize,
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
        let output_len = settings.len.get();
        Ok(Self { settings, input_len, output_len, taps: Taps::new((0..output_len).map(taps_of)) })
    }

    /// Which of the tensor's axes this is.
    fn index(&self) -> usize {
        self.settings.axis
    }

    /// How many taps all outputs have together.
    fn tap_count(&self) -> usize {
        (0..self.output_len).map(|output| self.taps.of(output).len()).sum()
    }

    /// For an output row of a batch of images of this height: its image's first input row, and its taps.
    fn taps_in_batch(&self, row: usize) -> (usize, &[Tap]) {
        let (image, row) = divide(row, self.output_len);
        (image * self.input_len, self.taps.of(row))
    }

    fn is_identity(&self) -> bool {
        let keeps = |position: usize| self.taps.of(position) == [Tap { index: position as u32, weight: 1.0 }];
        self.output_len == self.input_len && (0..self.input_len).all(keeps)
    }
}
