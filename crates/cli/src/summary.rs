//! The table that shows a model's outputs as numbers. Quantized values are shown as the real numbers that they stand for.

use inferrite::{Outputs, Tensor};
use inferrite_profiling::{Table, real_values};

const SHOWN_VALUES: usize = 6;

pub fn summary(outputs: &Outputs) -> String {
    let mut table = Table::new(&["output", "type", ">min", ">max", ">argmax", "values"]);
    for (name, tensor) in outputs.iter() {
        let values = real_values(&tensor.view());
        let least = values.clone().min_by(f64::total_cmp);
        // Of equal values an argmax is the first, which `min_by` gives and `max_by` does not.
        let greatest = values.enumerate().min_by(|(_, a), (_, b)| b.total_cmp(a));
        table.row([
            name.into(),
            tensor.info().to_string(),
            least.map(|value| show(value, tensor)).unwrap_or_default(),
            greatest.map(|(_, value)| show(value, tensor)).unwrap_or_default(),
            greatest.map(|(index, _)| index.to_string()).unwrap_or_default(),
            first_values(tensor),
        ]);
    }
    table.to_string()
}

pub fn first_values(tensor: &Tensor) -> String {
    let shown = real_values(&tensor.view()).take(SHOWN_VALUES).map(|value| show(value, tensor));
    let more = (tensor.info().elements() > SHOWN_VALUES).then(|| "...".into());
    shown.chain(more).collect::<Vec<_>>().join(" ")
}

/// One of a tensor's values.
fn show(value: f64, tensor: &Tensor) -> String {
    match value.abs() {
        _ if !tensor.info().is_real() => value.to_string(),
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}
