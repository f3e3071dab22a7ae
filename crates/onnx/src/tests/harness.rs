//! Writing and running models in a few lines.
//!
//! A node is written as text, such as `y = Clip x _ max`. Lists of names are split at spaces, and `_` is an input
//! or an output that is left out.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use inferrite_core::{DataType, Element, ErrorKind, Graph, SharedBytes, Tensor, TensorInfo};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Settings};
use prost::Message;

use crate::attributes::kind;
use crate::{Options, proto};

pub fn tensor<T: Element>(dims: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

pub fn floats(dims: &[usize], values: &[f32]) -> Tensor {
    tensor(dims, values)
}

pub fn ints(values: &[i64]) -> Tensor {
    tensor(&[values.len()], values)
}

pub fn boolean(value: bool) -> Tensor {
    Tensor::from_bools(&[], &[value]).unwrap()
}

/// 1, 2, 3, ...
pub fn counting(dims: &[usize]) -> Tensor {
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims).unwrap(), |index| index as f64 + 1.0).unwrap()
}

/// Floats between -1 and 1 without a pattern.
pub fn noise(dims: &[usize], seed: usize) -> Tensor {
    let value = |index: usize| ((index + 7 * seed).pow(2) as f64).sin();
    Tensor::from_fn(TensorInfo::new(DataType::F32, dims).unwrap(), value).unwrap()
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.info(), expected.info());
    let found = found.view().to_f64s();
    let expected = expected.view().to_f64s();
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?} is not {expected:?}");
}

/// Asserts that the two outputs of some nodes, `y` and `expected`, are close.
#[track_caller]
pub fn assert_same<const N: usize>(nodes: impl Into<Vec<proto::Node>>, inputs: [(&str, Tensor); N]) {
    let names = inputs.each_ref().map(|(name, _)| *name).join(" ");
    let outputs = graph(&names, nodes, "y expected").into_model(24).run(&inputs.map(|(_, tensor)| tensor));
    assert_close(&outputs[0], &outputs[1]);
}

/// An error of the parser or of the runtime.
#[derive(Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self { kind: error.kind(), message: error.to_string() }
    }
}

impl From<inferrite_runtime::Error> for Failure {
    fn from(error: inferrite_runtime::Error) -> Self {
        Self { kind: error.kind(), message: error.to_string() }
    }
}

/// Asserts that there is an error of this kind, whose message includes `reason`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Failure>, kind: ErrorKind, reason: &str) {
    let Err(failure) = result else { panic!("expected an error that mentions {reason:?}") };
    assert!(failure.message.contains(reason), "{:?} does not mention {reason:?}", failure.message);
    assert_eq!(failure.kind, kind, "{}", failure.message);
}

pub fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name }.to_owned()).collect()
}

/// A tensor as the file holds it.
pub fn stored(name: &str, tensor: &Tensor) -> proto::Tensor {
    let code = (1..=16).find(|&code| crate::tensor::data_type(code).ok() == Some(tensor.info().dtype()));
    proto::Tensor {
        name: name.into(),
        dims: tensor.info().shape().iter().map(|&dim| dim as i64).collect(),
        data_type: code.unwrap() as i32,
        raw_data: Some(tensor.bytes().to_vec().into()),
        ..Default::default()
    }
}

/// Each row has a type, the kind of attribute that it becomes, the field that holds that, and a conversion.
macro_rules! attribute_from {
    ($($ty:ty, $kind:ident, $field:ident, $convert:expr;)*) => {$(
        impl From<$ty> for proto::Attribute {
            fn from(value: $ty) -> Self {
                Self { kind: kind::$kind, $field: $convert(value), ..Self::default() }
            }
        }
    )*};
}

attribute_from! {
    i64, INT, i, i64::from;
    f32, FLOAT, f, f32::from;
    &str, STRING, s, Vec::from;
    Vec<f32>, FLOATS, floats, Vec::from;
    Vec<&str>, STRINGS, strings, |texts: Vec<&str>| texts.into_iter().map(Vec::from).collect();
    proto::Graph, GRAPH, g, |graph| Some(Box::new(graph));
}

impl<const N: usize> From<[i64; N]> for proto::Attribute {
    fn from(values: [i64; N]) -> Self {
        Self { kind: kind::INTS, ints: values.into(), ..Self::default() }
    }
}

/// A node, from text such as `y = Add x w` or `y = com.microsoft.Gelu x`.
pub fn node(text: &str) -> proto::Node {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (op, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    proto::Node {
        input: names(inputs),
        output: names(outputs),
        op_type: op.into(),
        domain: domain.into(),
        ..Default::default()
    }
}

impl proto::Node {
    /// Adds an attribute.
    pub fn with(mut self, name: &str, value: impl Into<proto::Attribute>) -> Self {
        self.attribute.push(proto::Attribute { name: name.into(), ..value.into() });
        self
    }
}

/// A graph whose inputs and outputs declare no types.
pub fn graph(inputs: &str, nodes: impl Into<Vec<proto::Node>>, outputs: &str) -> proto::Graph {
    let ports = |list| names(list).into_iter().map(|name| proto::ValueInfo { name, r#type: None }).collect();
    proto::Graph { input: ports(inputs), node: nodes.into(), output: ports(outputs), ..Default::default() }
}

impl proto::Graph {
    /// Adds an initializer.
    pub fn store(mut self, name: &str, tensor: Tensor) -> Self {
        self.initializer.push(stored(name, &tensor));
        self
    }

    pub fn into_model(self, opset: i64) -> proto::Model {
        let opset_import = vec![proto::OperatorSet { domain: String::new(), version: opset }];
        proto::Model { ir_version: 10, graph: Some(self), opset_import, functions: Vec::new() }
    }
}

/// A model of one node, whose first input is given to the run and whose others are stored.
pub fn one_node_model(
    opset: i64,
    node: proto::Node,
    stored: impl IntoIterator<Item = Tensor>,
) -> proto::Model {
    let named = |names: &[String]| names.iter().filter(|name| !name.is_empty()).cloned().collect::<Vec<_>>();
    let inputs = named(&node.input);
    let outputs = named(&node.output).join(" ");
    let graph = graph(&inputs[0], [node], &outputs);
    inputs[1..]
        .iter()
        .zip(stored)
        .fold(graph, |graph, (name, tensor)| graph.store(name, tensor))
        .into_model(opset)
}

/// Runs a [`one_node_model`] on its inputs, and gives the first output.
#[track_caller]
pub fn run_node<const N: usize>(opset: i64, node: proto::Node, inputs: [Tensor; N]) -> Tensor {
    one_node_model(opset, node, inputs[1..].to_vec()).run(&inputs[..1]).swap_remove(0)
}

/// Runs a graph once, on the reference backend.
pub fn execute(graph: Graph, inputs: &[Tensor], limits: Limits) -> Result<Vec<Tensor>, Failure> {
    let names: Vec<_> = graph.inputs().iter().map(|port| port.name.clone()).collect();
    let settings = Settings::default().with_threads(1).with_limits(limits);
    let engine = Engine::new(graph, vec![Arc::new(Reference)], settings)?;
    let outputs = engine.runner().run(names.iter().zip(inputs))?;
    Ok(outputs.into_tensors())
}

impl proto::Model {
    /// Declares the type and shape of the first input to be those of a tensor. While they are open, the runtime
    /// blames the caller's input for layers that do not fit it.
    pub fn fix_input_like(mut self, tensor: &Tensor) -> Self {
        let proto::Tensor { data_type, dims, .. } = stored("", tensor);
        let dim =
            dims.into_iter().map(|size| proto::Dimension { dim_value: Some(size), ..Default::default() });
        let tensor_type =
            proto::TensorType { elem_type: data_type, shape: Some(proto::Shape { dim: dim.collect() }) };
        self.graph.as_mut().unwrap().input[0].r#type =
            Some(proto::Type { tensor_type: Some(tensor_type), ..Default::default() });
        self
    }

    pub fn parse_with(&self, options: &Options) -> Result<Graph, Failure> {
        Ok(crate::parse(SharedBytes::new(self.encode_to_vec()), options)?)
    }

    pub fn parse(&self) -> Result<Graph, Failure> {
        self.parse_with(&Options::default())
    }

    pub fn try_run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Failure> {
        self.keep_as_seed(inputs);
        execute(self.parse()?, inputs, Limits::default())
    }

    /// If `INFERRITE_SEEDS` names a folder, writes a case there as ONNX's node tests are, for the fuzzer.
    fn keep_as_seed(&self, inputs: &[Tensor]) {
        let Some(folder) = std::env::var_os("INFERRITE_SEEDS") else { return };
        let file = self.encode_to_vec();
        let case =
            Path::new(&folder).join(BuildHasherDefault::<DefaultHasher>::new().hash_one(&file).to_string());
        fs::create_dir_all(case.join("test_data_set_0")).unwrap();
        fs::write(case.join("model.onnx"), file).unwrap();
        for (index, input) in inputs.iter().enumerate() {
            let path = case.join(format!("test_data_set_0/input_{index}.pb"));
            fs::write(path, stored("", input).encode_to_vec()).unwrap();
        }
    }

    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.try_run(inputs).unwrap()
    }
}

/// A model whose output is one stored tensor, `w`.
pub fn model_holding(tensor: proto::Tensor) -> proto::Model {
    let initializer = vec![proto::Tensor { name: "w".into(), ..tensor }];
    proto::Graph { initializer, ..graph("", [], "w") }.into_model(21)
}

/// A function of the domain `local`.
pub fn function(name: &str, body: proto::Graph) -> proto::Function {
    let names = |ports: Vec<proto::ValueInfo>| ports.into_iter().map(|port| port.name).collect();
    proto::Function {
        name: name.into(),
        domain: "local".into(),
        input: names(body.input),
        output: names(body.output),
        node: body.node,
        ..Default::default()
    }
}
