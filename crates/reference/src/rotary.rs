//! Rotary position embedding.

use inferrite_core::Result;
use inferrite_core::layer::Rotary;

use crate::tensor::{InputTensor, OutputTensor};

pub fn rotary(rotary: &Rotary, [x, cos, sin]: [InputTensor; 3], y: &mut OutputTensor) -> Result<()> {
    let Rotary { pairs, interleaved } = *rotary;
    let shape = x.shape();
    let last_axis = shape.rank() - 1;
    let table_width = cos.shape()[cos.shape().rank() - 1];
    let table_strides = cos.shape().broadcast_strides(&shape.with(last_axis, table_width)?);
    let (cos, sin) = (cos.read_all::<f64>()?, sin.read_all::<f64>()?);

    let mut features = x.read_all::<f64>()?;
    for (row, features) in features.chunks_exact_mut(shape[last_axis]).enumerate() {
        let index_along = |axis: usize| row * shape[last_axis] / shape.around(axis).inner % shape[axis];
        let table_row: usize = (0..last_axis).map(|axis| index_along(axis) * table_strides[axis]).sum();
        for pair in 0..pairs {
            let (first, second) = if interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + pairs) };
            let (a, b) = (features[first], features[second]);
            let first_angle = table_row + pair;
            let second_angle = first_angle + table_width - pairs;
            features[first] = a * cos[first_angle] - b * sin[first_angle];
            features[second] = b * cos[second_angle] + a * sin[second_angle];
        }
    }
    y.write(0, &features);
    Ok(())
}
