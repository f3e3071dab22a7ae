//! What the last layers of a model tell about its outputs.

use std::collections::HashMap;

use inferrite::layer::DetectionPostProcess;
use inferrite::{Graph, Layer, Node, Port, ValueId};

/// Operators that change a tensor's shape or type, and not what its numbers mean.
const PASSING: [&str; 10] = [
    "cast",
    "dequantize",
    "dequantizelinear",
    "flatten",
    "identity",
    "quantize",
    "quantizelinear",
    "reinterpret",
    "reshape",
    "squeeze",
];
/// Operators that turn scores for classes into probabilities.
const NORMALIZING: [&str; 5] = ["logistic", "logsoftmax", "qlinearsoftmax", "sigmoid", "softmax"];

/// Operators that end embeddings and tables of boxes, and no classifier.
const NOT_SCORING: [&str; 9] = [
    "concat",
    "concatenation",
    "div",
    "gather",
    "gathernd",
    "l2normalization",
    "layernormalization",
    "lpnormalization",
    "tanh",
];

/// The layer that an output comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// One of [`NORMALIZING`], or a softmax that is written out.
    Probabilities,
    /// TFLite's detection operator, of whose outputs this is the one at `position`.
    Detection {
        position: usize,
    },
    /// One of [`NOT_SCORING`], or any other that gives the shape of an input back, as an autoencoder's does.
    NoScores,
    Other,
}

#[derive(Clone, Debug)]
pub struct Endings {
    /// One for each output.
    endings: Vec<Ending>,
    /// The settings of TFLite's detection operator, if the model has it.
    pub detection: Option<DetectionPostProcess>,
    /// Whether the model drops overlapping boxes, by any operator. Such a model is a detector.
    pub suppresses_boxes: bool,
}

impl Endings {
    pub fn of(graph: &Graph) -> Self {
        let nodes = graph.nodes();
        let producers: HashMap<_, _> =
            nodes.iter().flat_map(|node| node.outputs.iter().map(move |&value| (value, node))).collect();
        let detection = nodes.iter().find_map(|node| match node.layer {
            Layer::DetectionPostProcess(settings) => Some(settings),
            _ => None,
        });
        let is_suppression = |node| operator(node).starts_with("nonmaxsuppression");
        Self {
            endings: graph.outputs().iter().map(|port| ending(port, graph, &producers)).collect(),
            detection,
            suppresses_boxes: detection.is_some() || nodes.iter().any(is_suppression),
        }
    }

    pub fn output_count(&self) -> usize {
        self.endings.len()
    }

    /// Whether an output comes from a softmax or a sigmoid.
    pub fn gives_probabilities(&self, output: usize) -> bool {
        self.endings[output] == Ending::Probabilities
    }

    /// Whether an output's last layer could be a classifier's.
    pub fn may_give_scores(&self, output: usize) -> bool {
        self.endings[output] != Ending::NoScores
    }

    /// The model's output that is the detection operator's at `position`. Converters put them in different orders.
    pub fn detection_output(&self, position: usize) -> Option<usize> {
        self.endings.iter().position(|&ending| ending == Ending::Detection { position })
    }
}

fn ending(output: &Port, graph: &Graph, producers: &HashMap<ValueId, &Node>) -> Ending {
    let is_shaped_like_input =
        output.dims.is_some() && graph.inputs().iter().any(|input| input.dims == output.dims);
    let is_exponential = |value| producers.get(value).is_some_and(|node| operator(node) == "exp");
    let mut value = output.value;
    while let Some(node) = producers.get(&value) {
        if let Layer::DetectionPostProcess(_) = node.layer {
            let position = node.outputs.iter().position(|&output| output == value);
            return position.map_or(Ending::Other, |position| Ending::Detection { position });
        }
        let operator = operator(node);
        match node.inputs.first() {
            _ if NORMALIZING.contains(&&*operator) => return Ending::Probabilities,
            // Some converters write a softmax out, as exponentials over their sum.
            Some(Some(input)) if operator == "div" && is_exponential(input) => return Ending::Probabilities,
            Some(&Some(input)) if PASSING.contains(&&*operator) => value = input,
            _ if is_shaped_like_input || NOT_SCORING.contains(&&*operator) => return Ending::NoScores,
            _ => break,
        }
    }
    Ending::Other
}

/// A node's operator in its file, in a spelling that both formats share: `LOG_SOFTMAX` and `LogSoftmax` are `logsoftmax`.
fn operator(node: &Node) -> String {
    let name = node.origins.first().map_or(node.layer.name(), |origin| &origin.op);
    // An ONNX operator may have its domain in front.
    name.rsplit(['.', ':']).next().unwrap_or_default().replace('_', "").to_lowercase()
}
