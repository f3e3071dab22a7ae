//! The JSON of `inspect --json`, whose description of a tensor `run --dump` uses too.

use inferrite::{
    Description, Dim, ElementType, Engine, Origin, Port, Quantization, Refusal, TensorInfo, ValueInfo,
    WorkloadInfo,
};
use serde_json::{Value, json};

pub fn model(engine: &Engine, description: &Description, metadata: Value) -> Value {
    json!({
        "version": 1,
        "inputs": list(engine.inputs(), port),
        "optional_inputs": list(engine.graph().optional_inputs(), |input| port(&input.port)),
        "outputs": list(engine.outputs(), port),
        "metadata": metadata,
        "weight_bytes": description.weight_bytes,
        "arena_bytes": description.arena_bytes,
        "layers": list(&description.workloads, layer),
    })
}

fn layer(workload: &WorkloadInfo) -> Value {
    let operand = |value: &ValueInfo| tensor(value.name.as_deref(), &value.info);
    json!({
        "name": workload.name(),
        "op": workload.op(),
        "backend": workload.backend,
        "declined": list(&workload.declined, refusal),
        "algorithm": workload.record.algorithm,
        "instruction_set": workload.record.instruction_set,
        "arithmetic": workload.record.arithmetic.to_string(),
        "origins": list(&workload.origins, |layer| origin(layer)),
        "inputs": list(&workload.inputs, operand),
        "outputs": list(&workload.outputs, operand),
        "flops": workload.flops,
        "bytes": workload.bytes,
    })
}

fn refusal(refusal: &Refusal) -> Value {
    json!({ "backend": refusal.backend, "reason": refusal.reason.to_string() })
}

fn origin(origin: &Origin) -> Value {
    json!({ "index": origin.index, "name": origin.name, "op": origin.op })
}

/// An input or output as the model declares it. A dynamic dimension is a string, and what is left open is null.
fn port(port: &Port) -> Value {
    let dimension = |dim: &Dim| if let Dim::Fixed(size) = dim { json!(size) } else { json!(dim.to_string()) };
    let shape = port.dims.as_ref().map(|dims| list(dims, dimension));
    tensor_fields(Some(&port.name), port.element.as_ref(), json!(shape))
}

/// A tensor whose type and shape are known.
pub fn tensor(name: Option<&str>, info: &TensorInfo) -> Value {
    tensor_fields(name, Some(info.element()), json!(**info.shape()))
}

fn tensor_fields(name: Option<&str>, element: Option<&ElementType>, shape: Value) -> Value {
    json!({
        "name": name,
        "type": element.map(|element| element.dtype.to_string()),
        "shape": shape,
        "quantization": element.and_then(|element| element.quantization.as_ref()).map(quantization),
    })
}

fn quantization(quantization: &Quantization) -> Value {
    json!({
        "scales": quantization.scales(),
        "zero_points": quantization.zero_points(),
        "axis": quantization.axis(),
    })
}

fn list<T>(items: &[T], to_json: impl Fn(&T) -> Value) -> Value {
    items.iter().map(to_json).collect()
}
