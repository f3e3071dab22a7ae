//! `Det`. No other layers can compute a determinant, so it is a custom layer.

use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::{
    Element, Error, Layer, Result, TensorInfo, TensorMut, TensorView, invalid, with_element,
};

use super::common::wrong_operands;
use crate::node::{OnnxNode, Outputs};

pub fn det(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| graph.layer(Layer::Custom(Arc::new(Determinant)), [x]))
}

/// The determinant of each square matrix, which is computed in `f64`.
#[derive(Debug)]
struct Determinant;

impl CustomLayer for Determinant {
    fn name(&self) -> &str {
        "Det"
    }

    fn holds_no_shape(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(wrong_operands()) };
        match &**x.shape() {
            [batch @ .., rows, columns] if rows == columns => Ok(vec![x.with_shape(batch)?]),
            _ => Err(invalid!("{x} does not hold square matrices")),
        }
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Result<()> {
        /// Matrices of up to this many elements are worked on without allocating.
        const SMALL: usize = 16 * 16;

        let ([Some(x)], [y]) = (inputs, outputs) else { return Err(wrong_operands()) };
        let side = x.info().shape()[x.info().rank() - 1];
        let len = side * side;
        let (mut small, mut large);
        let matrix = if len <= SMALL {
            small = [0.0; SMALL];
            &mut small[..len]
        } else {
            large = bytemuck::try_zeroed_vec(len)
                .map_err(|()| Error::OutOfMemory(len.saturating_mul(size_of::<f64>())))?;
            &mut large[..]
        };
        with_element!(x.info().dtype(), T => {
            let matrices = x.values::<T>()?;
            for (index, result) in y.values_mut::<T>()?.iter_mut().enumerate() {
                for (wide, &stored) in matrix.iter_mut().zip(&matrices[index * len..]) {
                    *wide = Element::to_f64(stored);
                }
                *result = Element::from_f64(determinant(matrix, side));
            }
        });
        Ok(())
    }
}

/// Gaussian elimination. A row's pivot is its largest element, whose column is swapped onto the
/// diagonal. The determinant is the product of the pivots, and each swap negates it.
fn determinant(matrix: &mut [f64], side: usize) -> f64 {
    /// This many finished rows are subtracted together from those below, which saves loads and stores.
    const ROWS_PER_PASS: usize = 4;

    let mut product = 1.0;
    for index in 0..side {
        let (above, rest) = matrix.split_at_mut(index * side);
        let pending = index % ROWS_PER_PASS;
        if pending == 0 && index > 0 {
            let first = index - ROWS_PER_PASS;
            rest.chunks_exact_mut(side).for_each(|row| eliminate::<ROWS_PER_PASS>(above, first, row));
        }
        let row = &mut rest[..side];
        (index - pending..index).for_each(|first| eliminate::<1>(above, first, row));

        // The bits of a magnitude are in its order, with NaN above all.
        let largest = (index..side).max_by_key(|&column| row[column].abs().to_bits()).unwrap_or(index);
        let pivot = row[largest];
        if pivot == 0.0 {
            return 0.0;
        }
        product *= if largest == index { pivot } else { -pivot };
        matrix[(index - pending) * side..].chunks_exact_mut(side).for_each(|row| row.swap(index, largest));
    }
    product
}

/// Subtracts from `row` the multiples of `N` rows, from number `first` on, that make it zero under their pivots.
/// Those zeros are not written, since nothing reads them.
fn eliminate<const N: usize>(above: &[f64], first: usize, row: &mut [f64]) {
    let side = row.len();
    let row = &mut row[first..];
    let rows: [&[f64]; N] =
        std::array::from_fn(|index| &above[(first + index) * side + first..][..row.len()]);
    let mut factors = [0.0; N];
    for column in 0..N {
        let left = (0..column).fold(row[column], |left, index| left - factors[index] * rows[index][column]);
        factors[column] = left / rows[column][column];
    }
    for (column, value) in row.iter_mut().enumerate().skip(N) {
        *value = (0..N).fold(*value, |left, index| left - factors[index] * rows[index][column]);
    }
}

#[cfg(test)]
mod tests {
    use super::determinant;

    #[test]
    fn a_product_of_triangles_has_the_product_of_their_diagonals() {
        for side in 0..=18 {
            let entry = |row: usize, column: usize| ((3 * row + 5 * column) % 7) as f64 / 8.0 - 0.4;
            let lower = |row, column| if row == column { 1.0 } else { entry(row, column) };
            let upper =
                |row, column| if row == column { 0.25 * (row % 3 + 1) as f64 } else { entry(row, column) };
            let product = |row: usize, column: usize| -> f64 {
                (0..=row.min(column)).map(|inner| lower(row, inner) * upper(inner, column)).sum()
            };
            let mut matrix: Vec<_> = (0..side * side).map(|at| product(at / side, at % side)).collect();
            let expected: f64 = (0..side).map(|row| upper(row, row)).product();
            let found = determinant(&mut matrix, side);
            assert!((found / expected - 1.0).abs() < 1e-9, "{found} for a side of {side}, not {expected}");
        }
    }

    #[test]
    fn equal_rows_give_exactly_zero() {
        let mut matrix: Vec<_> = (0..36).map(|at| f64::from(at % 30).sqrt().sin()).collect();
        assert_eq!(determinant(&mut matrix, 6), 0.0);
    }
}
