//! Determinants, which no other layers can compute.

use inferrite_core::layer::CustomLayer;
use inferrite_core::{DataType, Layer, Result, TensorInfo, TensorMut, TensorView, invalid};

use crate::node::{Node, Outputs};

pub fn det(n: &mut Node) -> Outputs {
    n.lower(|g, [x], []| {
        let wide = g.cast(x, DataType::F64)?;
        let y = g.layer(Layer::Custom(std::sync::Arc::new(Determinant)), [wide])?;
        g.cast(y, g.dtype(x))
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
        let [Some(x)] = inputs else { return Err(invalid!("takes one input")) };
        match &**x.shape() {
            [batch @ .., rows, columns] if rows == columns => Ok(vec![x.with_shape(batch)?]),
            _ => Err(invalid!("{x} does not hold square matrices")),
        }
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Result<()> {
        let ([Some(x)], [y]) = (inputs, outputs) else { return Err(invalid!("takes one input")) };
        let (side, values) = (x.info().shape()[x.info().rank() - 1], x.values::<f64>()?);
        for (index, y) in y.values_mut::<f64>()?.iter_mut().enumerate() {
            let matrix = &values[index * side * side..][..side * side];
            *y = eliminate(matrix.chunks(side.max(1)).map(<[f64]>::to_vec).collect());
        }
        Ok(())
    }
}

/// Gaussian elimination with partial pivoting.
fn eliminate(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut determinant = 1.0;
    for column in 0..rows.len() {
        let magnitude = |row: usize| rows[row][column].abs();
        let best =
            (column..rows.len()).max_by(|&a, &b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
        rows.swap(column, best);
        let pivot = std::mem::take(&mut rows[column]);
        if pivot[column] == 0.0 {
            return 0.0;
        }
        determinant *= if best == column { pivot[column] } else { -pivot[column] };
        for row in &mut rows[column + 1..] {
            let factor = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).skip(column).for_each(|(value, above)| *value -= factor * above);
        }
    }
    determinant
}
