//! Writing and running models in a few lines. Lists of names are split at spaces, and `_` is an absent one.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use inferrite_core::{DataType, Element, Graph, SharedBytes, Tensor, TensorInfo};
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

pub fn flag(value: bool) -> Tensor {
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
    let (found, expected) = (found.view().to_f64s(), expected.view().to_f64s());
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?} is not {expected:?}");
}

#[track_caller]
pub fn assert_mentions(error: &str, expected: &str) {
    assert!(error.contains(expected), "{error:?} does not mention {expected:?}");
}

pub fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name }.to_owned()).collect()
}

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
    let (input, output) = (names(inputs), names(outputs));
    proto::Node { input, output, op_type: op.into(), domain: domain.into(), ..Default::default() }
}

impl proto::Node {
    pub fn with(mut self, name: &str, value: impl Into<proto::Attribute>) -> Self {
        self.attribute.push(proto::Attribute { name: name.into(), ..value.into() });
        self
    }
}

pub fn graph(inputs: &str, nodes: impl Into<Vec<proto::Node>>, outputs: &str) -> proto::Graph {
    let ports = |list| names(list).into_iter().map(|name| proto::ValueInfo { name, r#type: None }).collect();
    proto::Graph { input: ports(inputs), node: nodes.into(), output: ports(outputs), ..Default::default() }
}

impl proto::Graph {
    pub fn store(mut self, name: &str, tensor: Tensor) -> Self {
        self.initializer.push(stored(name, &tensor));
        self
    }

    pub fn opset(self, version: i64) -> proto::Model {
        let opset_import = vec![proto::OperatorSet { domain: String::new(), version }];
        proto::Model { ir_version: 10, graph: Some(self), opset_import, functions: Vec::new() }
    }
}

/// A model of one node, whose first input is given to the run and whose others are stored.
pub fn single(opset: i64, node: proto::Node, stored: impl IntoIterator<Item = Tensor>) -> proto::Model {
    let named = |names: &[String]| names.iter().filter(|name| !name.is_empty()).cloned().collect::<Vec<_>>();
    let (inputs, outputs) = (named(&node.input), named(&node.output).join(" "));
    let graph = graph(&inputs[0], [node], &outputs);
    inputs[1..].iter().zip(stored).fold(graph, |graph, (name, tensor)| graph.store(name, tensor)).opset(opset)
}

/// The first output of a [`single`] node.
#[track_caller]
pub fn apply<const N: usize>(opset: i64, node: proto::Node, inputs: [Tensor; N]) -> Tensor {
    single(opset, node, inputs[1..].to_vec()).run(&inputs[..1]).swap_remove(0)
}

pub fn execute(graph: Graph, inputs: &[Tensor], limits: Limits) -> Result<Vec<Tensor>, String> {
    let names: Vec<_> = graph.inputs().iter().map(|port| port.name.clone()).collect();
    let settings = Settings::default().with_threads(1).with_limits(limits);
    let engine =
        Engine::new(graph, vec![Arc::new(Reference)], settings).map_err(|error| error.to_string())?;
    let outputs = engine.runner().run(names.iter().zip(inputs)).map_err(|error| error.to_string())?;
    Ok(outputs.into_tensors())
}

impl proto::Model {
    pub fn parse_with(&self, options: &Options) -> Result<Graph, String> {
        crate::parse(SharedBytes::new(self.encode_to_vec()), options).map_err(|error| error.to_string())
    }

    pub fn parse(&self) -> Result<Graph, String> {
        self.parse_with(&Options::default())
    }

    pub fn try_run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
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
            fs::write(
                case.join(format!("test_data_set_0/input_{index}.pb")),
                stored("", input).encode_to_vec(),
            )
            .unwrap();
        }
    }

    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.try_run(inputs).unwrap()
    }

    /// Asserts that loading fails, and says why.
    #[track_caller]
    pub fn is_refused(&self, reason: &str) {
        assert_mentions(&self.parse().unwrap_err(), reason);
    }
}
