//! Finds the first layer at which two engines' results differ.
//!
//! The trusted engine runs first, and a copy of each tensor that it writes is kept. Then the tested one runs, and
//! each of its tensors is compared with the trusted copy, if there is one. A tensor between two fused layers is
//! never written, so it is not compared.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use inferrite_core::{
    AxisSplit, DataType, Element, Origin, Shape, Tensor, TensorInfo, TensorView, ValueId, with_element,
};
use inferrite_runtime::{Engine, Observed, Result, WorkloadInfo};
use serde::Serialize;

use crate::printable;

/// The default tolerance while everything has been computed in `f32`.
const F32_TOLERANCE: f64 = 1e-3;
/// The default tolerance from the first 16-bit or quantized operand on.
const LOW_PRECISION_TOLERANCE: f64 = 0.1;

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
    /// The L2 norm of the difference over that of the trusted tensor. It is infinite if an element is NaN in only
    /// one of the two, or if their shapes differ.
    pub error: f64,
    /// The largest difference between two elements.
    pub largest: f64,
    /// The error that is allowed here.
    pub tolerance: f64,
}

impl Comparison {
    /// The first tensor whose error is more than is allowed. Later tensors inherit that error.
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
    let mut trusted_tensors = TrustedTensors::default();
    let trusted_outputs =
        trusted.runner().observe(inputs.iter().cloned(), |observed| trusted_tensors.add(&observed))?;

    let mut tensors = Vec::new();
    // Errors carry forward, so once this is set it stays set.
    let mut has_low_precision = false;
    let allowed = |has_low_precision| {
        tolerance.unwrap_or(if has_low_precision { LOW_PRECISION_TOLERANCE } else { F32_TOLERANCE })
    };
    let outputs = tested.runner().observe(inputs.iter().cloned(), |observed| {
        let Observed { workload, tensor, .. } = &observed;
        has_low_precision |= is_low_precision(workload);
        let Some(trusted) = trusted_tensors.next_match(&observed) else { return };
        has_low_precision |= trusted.is_low_precision;
        let writer = Writer { layer: workload.name(), op: &workload.op(), backend: &workload.backend };
        tensors.push(difference(writer, tensor, &trusted.tensor.view(), allowed(has_low_precision)));
    })?;
    for ((name, tensor), (_, trusted)) in outputs.iter().zip(trusted_outputs.iter()) {
        let writer = Writer { layer: name, op: "output", backend: "" };
        tensors.push(difference(writer, &tensor.view(), &trusted.view(), allowed(has_low_precision)));
    }
    Ok(Comparison { tensors })
}

/// What tells a tensor from all others in both engines. The id alone is unique only within one segment.
#[derive(Clone, PartialEq, Eq, Hash)]
struct TensorKey {
    id: ValueId,
    shape: Shape,
    /// The layer of the model's file that writes it.
    origin: Option<Arc<Origin>>,
}

/// A copy of what the trusted engine wrote.
struct TrustedTensor {
    tensor: Tensor,
    is_low_precision: bool,
}

/// Everything that the trusted engine wrote.
#[derive(Default)]
struct TrustedTensors {
    /// A loop writes the same tensor once in each iteration, so each key has a list.
    written: HashMap<TensorKey, Vec<TrustedTensor>>,
    /// How much of each list has been matched. The tested engine may write a tensor both in 16 bits and in `f32`,
    /// so each type is counted apart.
    matched: HashMap<(TensorKey, DataType), usize>,
}

impl TrustedTensors {
    fn add(&mut self, Observed { workload, value, tensor, .. }: &Observed<'_>) {
        // A tensor without an id was added for a backend's sake, so the other engine has none like it.
        let Some(id) = value.id else { return };
        let key = TensorKey { id, shape: *tensor.info().shape(), origin: workload.origins.first().cloned() };
        let copy = TrustedTensor { tensor: tensor.to_tensor(), is_low_precision: is_low_precision(workload) };
        self.written.entry(key).or_default().push(copy);
    }

    /// The trusted counterpart of a tensor that the tested engine has just written.
    fn next_match(
        &mut self,
        Observed { workload, value, tensor, .. }: &Observed<'_>,
    ) -> Option<&TrustedTensor> {
        let id = value.id?;
        // A fused workload has several origins, of which the last is the likeliest to have written its output.
        let origins = workload.origins.iter().rev().cloned().map(Some).chain([None]);
        let mut keys = origins.map(|origin| TensorKey { id, shape: *tensor.info().shape(), origin });
        let (key, iterations) = keys.find_map(|key| self.written.get_key_value(&key))?;
        let matched = self.matched.entry((key.clone(), tensor.info().dtype())).or_default();
        let counterpart = iterations.get(*matched);
        *matched += 1;
        counterpart
    }
}

/// Whether a workload computes in 16 bits, or has a 16-bit float or a quantized tensor among its operands.
fn is_low_precision(workload: &WorkloadInfo) -> bool {
    let is_16_bit_float = |dtype| matches!(dtype, DataType::F16 | DataType::BF16);
    let is_rounded = |info: &TensorInfo| info.is_quantized() || is_16_bit_float(info.dtype());
    is_16_bit_float(workload.record.arithmetic)
        || workload.inputs.iter().chain(&workload.outputs).any(|value| is_rounded(&value.info))
}

/// What wrote a tensor, as a [`Difference`] names it.
struct Writer<'a> {
    layer: &'a str,
    op: &'a str,
    backend: &'a str,
}

fn difference(
    writer: Writer<'_>,
    found: &TensorView<'_>,
    trusted: &TensorView<'_>,
    tolerance: f64,
) -> Difference {
    let mut distance_squares = 0.0;
    let mut trusted_squares = 0.0;
    let mut largest = 0.0f64;
    for (found, trusted) in real_values(found).zip(real_values(trusted)) {
        let distance = distance(found, trusted);
        distance_squares += distance * distance;
        largest = largest.max(distance);
        if trusted.is_finite() {
            trusted_squares += trusted * trusted;
        }
    }
    if found.info().shape() != trusted.info().shape() {
        distance_squares = f64::INFINITY;
        largest = f64::INFINITY;
    }
    let trusted_norm = f64::sqrt(trusted_squares).max(least_norm(trusted.info()));
    Difference {
        layer: writer.layer.into(),
        op: writer.op.into(),
        backend: writer.backend.into(),
        output: found.info().to_string(),
        error: nan_to_infinity(distance_squares.sqrt() / trusted_norm),
        largest,
        tolerance,
    }
}

/// How far apart two elements are. Equal infinities are not apart at all, and neither are two NaNs.
fn distance(a: f64, b: f64) -> f64 {
    if a == b || (a.is_nan() && b.is_nan()) { 0.0 } else { nan_to_infinity((a - b).abs()) }
}

fn nan_to_infinity(x: f64) -> f64 {
    if x.is_nan() { f64::INFINITY } else { x }
}

/// The least norm that an error is taken relative to. A tensor that is all but zero would make any rounding look
/// large.
fn least_norm(info: &TensorInfo) -> f64 {
    const FOR_FLOATS: f64 = 1e-6;
    const IN_QUANTIZATION_STEPS: f64 = 10.0;

    info.quantization()
        .map_or(FOR_FLOATS, |quantization| IN_QUANTIZATION_STEPS * f64::from(quantization.scale(0)))
}

/// The numbers that a tensor's elements stand for, with any quantization undone.
pub fn real_values<'a>(tensor: &TensorView<'a>) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let info = tensor.info();
    let channels = match info.quantization().and_then(|quantization| quantization.axis()) {
        Some(axis) => info.shape().around(axis),
        None => AxisSplit::UNIT,
    };
    let tensor = tensor.clone();
    (0..info.elements()).map(move |index| {
        let stored = with_element!(tensor.info().dtype(), T => {
            tensor.values::<T>().map_or(f64::NAN, |values| Element::to_f64(values[index]))
        });
        let Some(quantization) = tensor.info().quantization() else { return stored };
        let channel = index / channels.inner % channels.len;
        (stored - f64::from(quantization.zero_point(channel))) * f64::from(quantization.scale(channel))
    })
}
