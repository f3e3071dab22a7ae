use std::collections::HashMap;
use std::fmt;

use inferrite_core::{AxisSplit, DataType, Element, Tensor, TensorInfo, TensorView, with_element};
use inferrite_runtime::{Engine, Observed, Result};
use serde::Serialize;

use crate::printable;

const F32_TOLERANCE: f64 = 1e-3;
const COARSE_TOLERANCE: f64 = 0.1;

/// How far the tensors of two engines lie apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// Each tensor that both engines compute, in order, and then the model's outputs.
    pub tensors: Vec<Difference>,
}

/// How far one tensor lies from the trusted one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The name of the workload that wrote it, or of the output.
    pub layer: String,
    /// That workload's operators, or `output`.
    pub op: String,
    /// The backend that ran it; empty for an output.
    pub backend: String,
    /// The tensor's type and shape.
    pub output: String,
    /// The length of the difference over that of the trusted tensor; infinite if only one has some NaN.
    pub error: f64,
    /// The largest difference between two elements.
    pub largest: f64,
    /// The error that is allowed here.
    pub tolerance: f64,
}

impl Comparison {
    /// Where the engines part. Later tensors inherit that error.
    pub fn first_beyond_tolerance(&self) -> Option<&Difference> {
        self.tensors.iter().find(|tensor| tensor.is_beyond_tolerance())
    }

    /// The earliest tensor with the greatest error.
    pub fn worst(&self) -> Option<&Difference> {
        self.tensors.iter().rev().max_by(|a, b| a.error.total_cmp(&b.error))
    }
}

impl Difference {
    /// Whether the error is more than is allowed.
    pub fn is_beyond_tolerance(&self) -> bool {
        self.error > self.tolerance
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layer, op, backend, error, tolerance, .. } = self;
        let place = if backend.is_empty() { op.clone() } else { format!("{op} on {backend}") };
        write!(f, "{layer:?} ({}): error {error:.2e}, allowed {tolerance:.2e}", printable(&place))
    }
}

/// Runs two engines of one model, and compares every tensor that both compute.
///
/// Both must have the graph passes on, or both off. With fusion off, `trusted` has every tensor that `tested`
/// can have. The default `tolerance` is 0.001, and 0.1 from the first 16-bit or quantized operand on.
pub fn compare(
    tested: &Engine,
    trusted: &Engine,
    inputs: &[(&str, TensorView<'_>)],
    tolerance: Option<f64>,
) -> Result<Comparison> {
    // An id is unique only within a segment of the model, and a loop writes it once in each iteration.
    let mut expected = HashMap::<_, Vec<(Tensor, bool)>>::new();
    let trusted_outputs = trusted.runner().observe(inputs.iter().cloned(), |observed| {
        let Observed { workload, value, tensor, .. } = &observed;
        let key = (value.id, *tensor.info().shape(), workload.origins.first().cloned());
        if value.id.is_some() {
            expected.entry(key).or_default().push((tensor.to_tensor(), is_coarse(&observed)));
        }
    })?;

    let (mut tensors, mut coarse, mut visits) = (Vec::new(), false, HashMap::new());
    let allowed = |coarse| tolerance.unwrap_or(if coarse { COARSE_TOLERANCE } else { F32_TOLERANCE });
    let outputs = tested.runner().observe(inputs.iter().cloned(), |observed| {
        let Observed { workload, value, tensor, .. } = &observed;
        coarse |= is_coarse(&observed);
        let origins = workload.origins.iter().rev().cloned().map(Some).chain([None]);
        let mut keys = origins.map(|origin| (value.id, *tensor.info().shape(), origin));
        let Some((key, iterations)) = keys.find_map(|key| expected.get_key_value(&key)) else { return };
        let visit = visits.entry((key, tensor.info().dtype())).and_modify(|visit| *visit += 1).or_insert(0);
        let Some((trusted, trusted_is_coarse)) = iterations.get(*visit) else { return };
        coarse |= trusted_is_coarse;
        let place = [workload.name(), &workload.op(), &workload.backend];
        tensors.push(difference(place, tensor, &trusted.view(), allowed(coarse)));
    })?;
    for ((name, tensor), (_, trusted)) in outputs.iter().zip(trusted_outputs.iter()) {
        tensors.push(difference([name, "output", ""], &tensor.view(), &trusted.view(), allowed(coarse)));
    }
    Ok(Comparison { tensors })
}

fn is_coarse(Observed { workload, .. }: &Observed<'_>) -> bool {
    let short = |dtype| matches!(dtype, DataType::F16 | DataType::BF16);
    let coarse = |info: &TensorInfo| info.is_quantized() || short(info.dtype());
    short(workload.record.arithmetic)
        || workload.inputs.iter().chain(&workload.outputs).any(|value| coarse(&value.info))
}

fn difference(
    place: [&str; 3],
    found: &TensorView<'_>,
    trusted: &TensorView<'_>,
    tolerance: f64,
) -> Difference {
    let (mut squares, mut size, mut largest) = (0.0, 0.0, 0.0f64);
    for (a, b) in real_values(found).zip(real_values(trusted)) {
        let gap = if a == b || (a.is_nan() && b.is_nan()) { 0.0 } else { (a - b).abs().min(f64::INFINITY) };
        squares += gap * gap;
        size += if b.is_finite() { b * b } else { 0.0 };
        largest = largest.max(gap);
    }
    if found.info().shape() != trusted.info().shape() {
        (squares, largest) = (f64::INFINITY, f64::INFINITY);
    }
    // A tensor that is all but zero would make any rounding look large.
    let least_size = trusted.info().quantization().map_or(1e-6, |grid| 10.0 * f64::from(grid.scale(0)));
    let error = (squares.sqrt() / size.sqrt().max(least_size)).min(f64::INFINITY);
    let [layer, op, backend] = place.map(Into::into);
    Difference { layer, op, backend, output: found.info().to_string(), error, largest, tolerance }
}

/// The numbers that a tensor's elements stand for, with any quantization undone.
pub fn real_values<'a>(tensor: &TensorView<'a>) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let (tensor, info) = (tensor.clone(), tensor.info());
    let AxisSplit { len: extent, inner, .. } = info
        .quantization()
        .and_then(|grid| grid.axis())
        .map_or(AxisSplit::UNIT, |axis| info.shape().around(axis));
    (0..info.elements()).map(move |index| {
        let stored = with_element!(tensor.info().dtype(), T => {
            tensor.values::<T>().map_or(f64::NAN, |values| Element::to_f64(values[index]))
        });
        tensor.info().quantization().map_or(stored, |grid| {
            let channel = index / inner % extent;
            (stored - f64::from(grid.zero_point(channel))) * f64::from(grid.scale(channel))
        })
    })
}
