//! `Det`. No other layers can compute a determinant, so it is a custom layer, which the reference backend runs.

use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::{DataType, Layer, Result, TensorInfo, TensorMut, TensorView, invalid};

use super::common::wrong_operands;
use crate::node::{OnnxNode, Outputs};

pub fn det(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [x], []| {
        let wide = graph.cast(x, DataType::F64)?;
        let y = graph.layer(Layer::Custom(Arc::new(Determinant)), [wide])?;
        graph.cast(y, graph.dtype(x))
    })
}

/// The determinant of each square `f64` matrix.
#[derive(Debug)]
struct Determinant;

impl CustomLayer for Determinant {
    fn name(&self) -> &str {
        "Det"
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
        let matrices = x.values::<f64>()?;
        for (index, result) in y.values_mut::<f64>()?.iter_mut().enumerate() {
            let matrix = &matrices[index * side * side..][..side * side];
            *result = determinant(matrix.chunks(side.max(1)).map(<[f64]>::to_vec).collect());
        }
        Ok(())
    }
}

/// Gaussian elimination with partial pivoting. The determinant is the product of the pivots, and each swap of two
/// rows negates it.
fn determinant(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut product = 1.0;
    for column in 0..rows.len() {
        let magnitude = |row: usize| rows[row][column].abs();
        let largest =
            (column..rows.len()).max_by(|&a, &b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
        rows.swap(column, largest);
        let pivot_row = std::mem::take(&mut rows[column]);
        let pivot = pivot_row[column];
        if pivot == 0.0 {
            return 0.0;
        }
        product *= if largest == column { pivot } else { -pivot };
        for row in &mut rows[column + 1..] {
            let factor = row[column] / pivot;
            for (value, above) in row[column..].iter_mut().zip(&pivot_row[column..]) {
                *value -= factor * above;
            }
        }
    }
    product
}
