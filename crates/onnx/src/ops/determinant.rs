//! `Det`. No other layers can compute a determinant, so it is a custom layer.

use std::ops::{Div, Mul, Sub};
use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::{
    DataType, Element, Error, Layer, Result, TensorInfo, TensorMut, TensorView, invalid, with_element,
};

use super::common::wrong_operands;
use crate::node::{OnnxNode, Outputs};

pub fn det(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| graph.layer(Layer::Custom(Arc::new(Determinant)), [x]))
}

/// Matrices of up to this many elements are worked on in `f64`, and without allocating.
const SMALL: usize = 16 * 16;

/// A type in which rows are eliminated.
trait Real: Element + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {}
impl Real for f32 {}
impl Real for f64 {}

/// The determinant of each square matrix. Larger ones of up to 32 bits are eliminated in `f32`, which is twice as fast.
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
        let ([Some(x)], [y]) = (inputs, outputs) else { return Err(wrong_operands()) };
        let side = x.info().shape()[x.info().rank() - 1];
        let len = side * side;
        if len <= SMALL {
            return fill_determinants(x, side, &mut [0f64; SMALL][..len], y).map(drop);
        }
        // `f32` is faster, but overflows on rows of very different sizes.
        let is_narrow = matches!(x.info().dtype(), DataType::F32 | DataType::F16 | DataType::BF16);
        if !(is_narrow && fill_determinants::<f32>(x, side, &mut try_zeros(len)?, y)?) {
            fill_determinants::<f64>(x, side, &mut try_zeros(len)?, y)?;
        }
        Ok(())
    }
}

fn try_zeros<R: Real>(len: usize) -> Result<Vec<R>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len.saturating_mul(size_of::<R>())))
}

/// Copies each matrix of `x` to `matrix`, and writes its determinant to `y`. Says whether all stayed finite.
fn fill_determinants<R: Real>(
    x: &TensorView,
    side: usize,
    matrix: &mut [R],
    y: &mut TensorMut,
) -> Result<bool> {
    let mut is_finite = true;
    with_element!(x.info().dtype(), T => {
        let matrices = x.values::<T>()?;
        for (index, result) in y.values_mut::<T>()?.iter_mut().enumerate() {
            for (number, &stored) in matrix.iter_mut().zip(&matrices[index * side * side..]) {
                *number = R::from_f64(Element::to_f64(stored));
            }
            *result = Element::from_f64(determinant(matrix, side));
            is_finite &= matrix.iter().all(|number| number.to_f64().is_finite());
        }
    });
    Ok(is_finite)
}

/// Gaussian elimination. A row's pivot is its largest element, whose column is swapped onto the
/// diagonal. The determinant is the product of the pivots, and each swap negates it.
fn determinant<R: Real>(matrix: &mut [R], side: usize) -> f64 {
    /// This many finished rows are subtracted together from those below, which saves loads and stores.
    const ROWS_PER_PASS: usize = 4;

    let mut product = 1.0;
    for index in 0..side {
        let (above, rest) = matrix.split_at_mut(index * side);
        let pending = index % ROWS_PER_PASS;
        if pending == 0 && index > 0 {
            let first = index - ROWS_PER_PASS;
            rest.chunks_exact_mut(side).for_each(|row| eliminate::<R, ROWS_PER_PASS>(above, first, row));
        }
        let row = &mut rest[..side];
        (index - pending..index).for_each(|first| eliminate::<R, 1>(above, first, row));

        // The bits of a magnitude are in its order, with NaN above all.
        let largest =
            (index..side).max_by_key(|&column| row[column].to_f64().abs().to_bits()).unwrap_or(index);
        let pivot = row[largest].to_f64();
        if pivot == 0.0 {
            return if matrix.iter().any(|value| value.to_f64().is_nan()) { f64::NAN } else { 0.0 };
        }
        product *= if largest == index { pivot } else { -pivot };
        matrix[(index - pending) * side..].chunks_exact_mut(side).for_each(|row| row.swap(index, largest));
    }
    product
}

/// Subtracts from `row` the multiples of `N` rows, from number `first` on, that make it zero under their pivots.
/// Those zeros are not written, since nothing reads them.
fn eliminate<R: Real, const N: usize>(above: &[R], first: usize, row: &mut [R]) {
    let side = row.len();
    let row = &mut row[first..];
    let rows: [&[R]; N] = std::array::from_fn(|index| &above[(first + index) * side + first..][..row.len()]);
    let mut factors = [R::from_f64(0.0); N];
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
            let mut singles: Vec<_> = matrix.iter().map(|&number| number as f32).collect();
            assert!((determinant(&mut singles, side) / expected - 1.0).abs() < 1e-3, "a side of {side}");
            let found = determinant(&mut matrix, side);
            assert!((found / expected - 1.0).abs() < 1e-9, "{found} for a side of {side}, not {expected}");
        }
    }

    #[test]
    fn a_row_of_zeros_does_not_hide_a_nan() {
        assert!(determinant(&mut [0.0, 0.0, f64::NAN, 1.0], 2).is_nan());
    }

    #[test]
    fn equal_rows_give_exactly_zero() {
        let mut matrix: Vec<_> = (0..36).map(|at| f64::from(at % 30).sqrt().sin()).collect();
        assert_eq!(determinant(&mut matrix, 6), 0.0);
    }
}
