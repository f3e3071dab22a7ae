//! Bringing operands that change between runs into the form that the kernels read.

use inferrite_core::layer::Axes;
use inferrite_core::{DataType, Result, Shape};

use super::problem::{Rows, Terms};
use super::{Corrections, Product};
use crate::codegen::{Kernel, Layout, Place, Recipe, Source, stored_type};
use crate::layers::bits_of;
use crate::layers::reduce::{Reduction, Statistic};

impl Product<'_> {
    /// The input, quantized if the weights are, as contiguous rows of whole vectors.
    pub(super) fn input(
        self,
        recipe: &mut Recipe,
        rows: Rows,
        lanes: usize,
        corrections: &mut Corrections,
    ) -> Result<Place> {
        let (x, device) = (Source::from(self.job.x()), self.job.device());
        if self.problem.terms != Terms::Dynamic {
            return Ok(self.in_rows(recipe, x, rows, lanes));
        }
        let (parts, all_rows) = (self.problem.grids.elements(), rows.matrices * rows.rows);
        let shape = match rows.transposed && parts > 1 {
            true => Shape::new(&[rows.matrices, rows.len, rows.rows])?,
            false => Shape::new(&[parts, all_rows / parts * rows.len])?,
        };
        let reduction =
            Reduction { device, statistic: Statistic::Range, x: x.clone(), shape, axes: Axes::new([1])? };
        let ranges = reduction.add_to(recipe).into_scratch(recipe);
        let grids = corrections.grids.insert(recipe.scratch(parts * size_of::<[f32; 2]>()));
        let (mut kernel, packed) = self.packing("quantize", recipe, rows, lanes, DataType::U8);
        kernel.flag("DYNAMIC", true).reads("x", "float", x.place).divisor("rows_per_grid", all_rows / parts);
        kernel.reads("ranges", "float2", ranges).writes("grids", "float2", grids.clone());
        recipe.kernels.push(kernel);
        Ok(packed)
    }

    /// An operand as contiguous rows of whole vectors, which it often is already.
    pub(super) fn in_rows(self, recipe: &mut Recipe, operand: Source, rows: Rows, lanes: usize) -> Place {
        if !rows.transposed && rows.len.is_multiple_of(lanes) {
            return operand.place;
        }
        let bits = bits_of(operand.element.dtype);
        let (mut kernel, packed) = self.packing("pack", recipe, rows, lanes, bits);
        kernel.flag("DYNAMIC", false).reads("x", stored_type(bits), operand.place);
        recipe.kernels.push(kernel);
        packed
    }

    fn packing(
        self,
        name: &'static str,
        recipe: &mut Recipe,
        rows: Rows,
        lanes: usize,
        to: DataType,
    ) -> (Kernel, Place) {
        let Rows { matrices, rows, len, transposed } = rows;
        let vectors = len.div_ceil(lanes);
        let (count, file) = (matrices * rows * vectors, include_str!("../../../kernels/pack.cl"));
        let (mut kernel, packed) =
            (Kernel::over(name, file, self.job.device(), count), recipe.scratch(count * lanes * to.size()));
        let [pitch, step] = if transposed { [1, rows] } else { [len, 1] };
        kernel.flag("ROWS_FIRST", transposed).define("WIDTH", lanes);
        kernel
            .divisor("rows", matrices * rows)
            .divisor("vectors", vectors)
            .int("length", len)
            .int("x_step", step);
        kernel.layout("x_row", &Layout::new(&[matrices, rows], &[rows * len, pitch]));
        kernel.vector_type("y", to, lanes).writes("y", stored_type(to), packed.clone());
        (kernel, packed)
    }
}
