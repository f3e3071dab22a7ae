//! The product of one row of `f32` and packed panels, for a caller that repeats it with the same weights.
//!
//! It differs from [`multiply_floats`] in two ways, and gives the same bits:
//!
//! - One panel has too few sums to hide the latency of a multiply-add. So this takes several panels at once.
//! - It can take the panels from the last to the first. If the weights are larger than a cache, going back and forth
//!   starts each product with those that the cache still holds. Always going forth would find none of them there.

#![allow(unsafe_code, reason = "the innermost loop reads panels whose lengths have been checked")]

use bytemuck::cast_slice;

use crate::product::{FloatEpilogue, Lhs, Panels, ProductFormat, multiply_floats};
use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The vectors of sums that [`multiply_row`] keeps in registers.
pub const ROW_PRODUCT_VECTORS: usize = 8;

/// Writes `row * panels + bias`, for `panels` in [`ProductFormat::f32`] that are as wide as `output`.
pub fn multiply_row(
    isa: Isa,
    row: &[f32],
    panels: Panels<'_>,
    bias: Option<&[f32]>,
    last_panel_first: bool,
    output: &mut [f32],
) {
    let lanes = isa.lanes();
    let is_grouped = panels.width == 2 * lanes || panels.width == 4 * lanes;
    // Both factors are powers of two.
    let grouped = if is_grouped { output.len() & !(ROW_PRODUCT_VECTORS * lanes - 1) } else { 0 };
    let (output, rest) = output.split_at_mut(grouped);
    if grouped > 0 {
        let product = RowProduct { row, panels, bias, last_panel_first };
        dispatch!(isa, move s => if panels.width == 4 * lanes {
            product.write::<_, 2, 4>(s, output);
        } else {
            product.write::<_, 4, 2>(s, output);
        });
    }
    if !rest.is_empty() {
        let lhs = Lhs::matrix(cast_slice(row), size_of_val(row), row.len());
        let panels = if grouped > 0 { panels.skip(grouped / panels.width) } else { panels };
        let epilogue = FloatEpilogue { bias: bias.map(|bias| &bias[grouped..]), ..FloatEpilogue::default() };
        let columns = rest.len();
        multiply_floats(ProductFormat::f32(isa), &lhs, panels, &epilogue, MatMut::new(rest, 1, columns));
    }
}

#[derive(Clone, Copy)]
struct RowProduct<'a> {
    row: &'a [f32],
    panels: Panels<'a>,
    bias: Option<&'a [f32]>,
    last_panel_first: bool,
}

impl RowProduct<'_> {
    /// Fills an output of whole groups, each of `PANELS` panels that are `VECTORS` wide.
    #[inline(always)]
    fn write<S: SimdToken, const PANELS: usize, const VECTORS: usize>(self, s: S, output: &mut [f32]) {
        let panel_width = VECTORS * S::LANES;
        let groups = output.len() / (PANELS * panel_width);
        for index in 0..groups {
            let group = if self.last_panel_first { groups - 1 - index } else { index };
            let first_column = |panel: usize| (group * PANELS + panel) * panel_width;
            let mut weights = [std::ptr::null::<f32>(); PANELS];
            let mut sums = [[s.splat(0.0); VECTORS]; PANELS];
            for panel in 0..PANELS {
                let packed = &self.panels.packed[(group * PANELS + panel) * self.panels.pitch..];
                weights[panel] = packed[..size_of_val(self.row) * panel_width].as_ptr().cast();
                if let Some(bias) = self.bias {
                    for (vector, sum) in sums[panel].iter_mut().enumerate() {
                        *sum = s.load(&bias[first_column(panel) + vector * S::LANES..]);
                    }
                }
            }
            for (step, &x) in self.row.iter().enumerate() {
                let x = s.splat(x);
                for (sums, weights) in sums.iter_mut().zip(weights) {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: slicing has checked that the panel has `panel_width` weights for each step.
                        let weight = unsafe { s.read(weights.add(step * panel_width + vector * S::LANES)) };
                        *sum = x.mul_add(weight, *sum);
                    }
                }
            }
            for (panel, sums) in sums.iter().enumerate() {
                for (vector, sum) in sums.iter().enumerate() {
                    sum.store(&mut output[first_column(panel) + vector * S::LANES..]);
                }
            }
        }
    }
}
