use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Interpolation, Resize, ResizeAxis, Tap};
use inferrite_core::{DataType, Result};

use super::Job;
use super::support::at_most;
use crate::codegen::{Epilogue, Kernel, Place, Recipe, stored_type};

/// Each resized axis has a table with several entries for each element along it.
const MAX_EXTENT: usize = 1 << 20;

/// The axes that change, in order.
pub(super) fn check<'a>(
    resize: &'a Resize,
    operation: &Operation<'_>,
) -> Result<Vec<&'a ResizeAxis>, Unsupported> {
    let (shape, mut axes) = (operation.input(0).info.shape(), Vec::new());
    for axis in &resize.axes {
        let extent = shape[axis.axis];
        at_most("a resized axis", extent.max(axis.len), MAX_EXTENT)?;
        let widest =
            if resize.antialias { axis.scale.map_or(0.0, f32::recip).min(extent as f32) } else { 0.0 };
        at_most("an antialiasing table", axis.len.saturating_mul(widest as usize), 4 * MAX_EXTENT)?;
        let stays = |index| resize.taps(axis, extent, index) == [Tap { index, weight: 1.0 }];
        if resize.axes.len() <= 2 || axis.len != extent || !(0..extent).all(stays) {
            axes.push(axis);
        }
    }
    at_most("the number of resized axes", axes.len(), 2)?;
    axes.sort_by_key(|axis| axis.axis);
    Ok(axes)
}

/// Whether the output's elements are the input's, bit for bit.
pub(super) fn copies(resize: &Resize, operation: &Operation<'_>) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
        && operation.input(0).info.element() == operation.output().info.element()
}

impl Job<'_> {
    pub(super) fn resize(self, resize: &Resize) -> Result<Recipe> {
        let (axes, shape) = (check(resize, self.head)?, self.x().info.shape());
        // An axis that is missing is one of extent 1 before all others.
        let [a, b] = [2, 1].map(|from_end| axes.len().checked_sub(from_end).map(|index| axes[index]));
        let after = |axis: Option<&ResizeAxis>| axis.map_or(0, |axis| axis.axis + 1);
        let between = b.map_or(1, |b| shape[after(a)..b.axis].iter().product());
        let inner: usize = shape[after(b)..].iter().product();

        let (width, file) = (self.width(inner), include_str!("../../kernels/resize.cl"));
        let mut kernel = Kernel::over("resize", file, self.device(), self.y().elements() / width);
        kernel.divisor("between", between).divisor("inner", inner / width);
        for (axis, letter) in [(a, 'a'), (b, 'b')] {
            let extent = axis.map_or(1, |axis| shape[axis.axis]);
            let entries = axis.map_or(1, |axis| axis.len.saturating_mul(resize.max_taps(axis, extent)));
            self.tables.reserve::<Tap>(entries)?;
            let rows: Vec<_> = match axis {
                Some(axis) => (0..axis.len).map(|index| resize.taps(axis, extent, index)).collect(),
                None => vec![vec![Tap { index: 0, weight: 1.0 }]],
            };
            let taps = rows.iter().map(Vec::len).fold(1, usize::max);
            let entry = |tap: Option<&Tap>| {
                tap.map_or([u32::MAX, 0], |tap| [tap.index as u32, (tap.weight as f32).to_bits()])
            };
            let table: Vec<_> =
                rows.iter().flat_map(|row| (0..taps).map(|tap| entry(row.get(tap)))).collect();
            let name = |stem| format!("{stem}_{letter}");
            kernel.reads(&name("table"), "int2", Place::table(&table)).int(&name("taps"), taps);
            kernel.int(&name("inputs"), extent).divisor(&name("outputs"), rows.len());
        }

        if copies(resize, self.head) {
            let stored = stored_type(self.moved(self.x()).element.dtype);
            kernel.flag("NEAREST", true).reads("fill", stored, self.stored_real(resize.fill)?);
            return self.moving(kernel, width);
        }
        kernel.flag("NEAREST", false).float("fill", resize.fill).numbers("x", &self.x().into(), width);
        self.store_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(Recipe::new("tables of taps", DataType::F32).with(kernel))
    }
}
