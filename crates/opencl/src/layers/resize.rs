//! Resizing of up to two axes, with `resize.cl`.
//!
//! The host works out which inputs each output position reads, and with what weights ([`Resize::taps`]). So one
//! kernel serves every interpolation and coordinate mode, and they round as on the other backends.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Interpolation, Resize, ResizeAxis, Tap};
use inferrite_core::{DataType, Result};

use super::ClaimedChain;
use super::limits::at_most;
use crate::codegen::{BufferRef, Epilogue, Kernel, KernelSequence, TypedBuffer, files, stored_type};

/// The longest axis that is resized. It bounds the table, which has several taps for each output position.
const MAX_RESIZED_EXTENT: usize = 1 << 20;
/// The kernel's axes, which it calls `a` and `b`.
const KERNEL_AXES: usize = 2;

/// The axes that the kernel must resample, in order, if they are supported.
pub(super) fn checked_axes<'a>(
    resize: &'a Resize,
    operation: &Operation<'_>,
) -> Result<Vec<&'a ResizeAxis>, Unsupported> {
    let shape = operation.input(0).info.shape();
    let mut axes = Vec::new();
    for axis in &resize.axes {
        let extent = shape[axis.axis];
        at_most("a resized axis", extent.max(axis.len.get()), MAX_RESIZED_EXTENT)?;
        if resize.antialias {
            // Antialiasing widens the filter by the factor by which the axis shrinks.
            let widening = axis.scale.map_or(0.0, f32::recip).min(extent as f32) as usize;
            at_most(
                "an antialiasing table",
                axis.len.get().saturating_mul(widening),
                4 * MAX_RESIZED_EXTENT,
            )?;
        }
        // A layer may list axes that do not change. Finding them takes time, so it is done only if there are too
        // many.
        if resize.axes.len() <= KERNEL_AXES || !is_identity(resize, axis, extent) {
            axes.push(axis);
        }
    }
    at_most("the number of resized axes", axes.len(), KERNEL_AXES)?;
    axes.sort_by_key(|axis| axis.axis);
    Ok(axes)
}

/// Whether resampling an axis leaves each element where it is.
fn is_identity(resize: &Resize, axis: &ResizeAxis, extent: usize) -> bool {
    let stays = |index| resize.taps(axis, extent, index) == [Tap { index, weight: 1.0 }];
    axis.len.get() == extent && (0..extent).all(stays)
}

/// Whether the output's elements are the input's, bit for bit.
pub(super) fn only_copies(resize: &Resize, operation: &Operation<'_>) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
        && operation.input(0).info.element() == operation.output().info.element()
}

/// A tap as the `int2` that the kernel reads: the input position, or -1 for no tap, and the weight's bits.
fn table_entry(tap: Option<&Tap>) -> [u32; 2] {
    match tap {
        Some(tap) => [tap.index as u32, (tap.weight as f32).to_bits()],
        None => [u32::MAX, 0],
    }
}

impl ClaimedChain<'_> {
    pub(super) fn resize(self, resize: &Resize) -> Result<KernelSequence> {
        // The kernel sees [outer, a, between, b, inner]. An axis that is missing has extent 1, and comes before
        // all others.
        let mut axes = checked_axes(resize, self.head)?;
        let b = axes.pop();
        let a = axes.pop();
        let shape = self.input().info.shape();
        let after = |axis: Option<&ResizeAxis>| axis.map_or(0, |axis| axis.axis + 1);
        let between = b.map_or(1, |b| shape[after(a)..b.axis].iter().product());
        let inner: usize = shape[after(b)..].iter().product();

        let width = self.vector_width(inner);
        let mut kernel = self.kernel_over_output("resize", files::RESIZE, width);
        kernel.pass_divisor("between", between).pass_divisor("inner", inner / width);
        self.pass_taps(&mut kernel, 'a', resize, a)?;
        self.pass_taps(&mut kernel, 'b', resize, b)?;

        if only_copies(resize, self.head) {
            let stored = stored_type(self.input_to_copy().element.dtype);
            kernel.define_flag("NEAREST", true).pass_input("fill", stored, self.fill_value(resize.fill)?);
            return self.complete_copying_kernel(kernel, width);
        }
        kernel.define_flag("NEAREST", false).pass_float("fill", resize.fill);
        kernel.pass_numbers("x", &TypedBuffer::input(self.input()), width);
        self.finish_with_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(KernelSequence::new("tables of taps", DataType::F32).then(kernel))
    }

    /// Passes the table and the sizes of the axis that the kernel knows by this `letter`.
    fn pass_taps(
        self,
        kernel: &mut Kernel,
        letter: char,
        resize: &Resize,
        axis: Option<&ResizeAxis>,
    ) -> Result<()> {
        let extent = axis.map_or(1, |axis| self.input().info.shape()[axis.axis]);
        let max_entries = axis.map_or(1, |axis| axis.len.get().saturating_mul(resize.max_taps(axis, extent)));
        self.tables.reserve::<Tap>(max_entries)?;
        let taps_by_output: Vec<Vec<Tap>> = match axis {
            Some(axis) => (0..axis.len.get()).map(|index| resize.taps(axis, extent, index)).collect(),
            None => vec![vec![Tap { index: 0, weight: 1.0 }]],
        };
        // Every row of the table is as long as the longest.
        let row_len = taps_by_output.iter().map(Vec::len).fold(1, usize::max);
        let table: Vec<_> = taps_by_output
            .iter()
            .flat_map(|taps| (0..row_len).map(|tap| table_entry(taps.get(tap))))
            .collect();
        kernel.pass_input(&format!("table_{letter}"), "int2", BufferRef::table(&table));
        kernel.pass_int(&format!("taps_{letter}"), row_len);
        kernel.pass_int(&format!("inputs_{letter}"), extent);
        kernel.pass_divisor(&format!("outputs_{letter}"), taps_by_output.len());
        Ok(())
    }
}
