//! BERT's first layer, as ONNX Runtime's optimiser fuses it and as its quantizer then rewrites it:
//!
//! ```text
//! y = layer_norm(word_table[token_ids] + position_table[position_ids] + segment_table[segment_ids])
//! ```

use inferrite_core::layer::{Axes, LayerNorm, ReduceOp};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure, invalid};

use super::Operator;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("EmbedLayerNormalization", embed_layer_norm),
    ("QEmbedLayerNormalization", quantized_embed_layer_norm),
];

fn embed_layer_norm(node: &mut OnnxNode) -> Outputs {
    let epsilon = read_epsilon(node)?;
    node.lower(move |graph, [token_ids], optional: [_; 8]| {
        let [segment_ids, word_table, position_table, segment_table, gamma, beta, mask, position_ids] =
            optional;
        // They come after an optional input, but are required.
        let [word_table, position_table] = graph.required(&[word_table, position_table])?;
        let inputs = EmbeddingInputs {
            token_ids,
            word_table: EmbeddingWeights::floats(word_table),
            position_ids,
            position_table: EmbeddingWeights::floats(position_table),
            segment_ids,
            segment_table: segment_table.map(EmbeddingWeights::floats),
            gamma: gamma.map(EmbeddingWeights::floats),
            beta: beta.map(EmbeddingWeights::floats),
            mask,
        };
        let Embedded { normalized, lengths, sum } = inputs.embed(graph, epsilon)?;
        Ok([normalized, lengths, sum])
    })
}

fn quantized_embed_layer_norm(node: &mut OnnxNode) -> Outputs {
    let epsilon = read_epsilon(node)?;
    node.expect_inputs(1, 17)?;
    // A missing input is an error of loading, and not only of the first run.
    EmbeddingInputs::quantized(&node.inputs)?;
    node.add_layer(Layer::lowering(node.op_type, 2, move |graph, inputs| {
        let Embedded { normalized, lengths, .. } =
            EmbeddingInputs::quantized(inputs)?.embed(graph, epsilon)?;
        Ok(vec![normalized, lengths])
    }))
}

fn read_epsilon(node: &mut OnnxNode) -> Result<f32> {
    // This only guides shape inference.
    node.ignore_attr("mask_index_type");
    node.attr_or("epsilon", 1e-12)
}

/// Floats, or 8-bit integers that stand for them.
#[derive(Clone, Copy)]
struct EmbeddingWeights {
    stored: ValueId,
    scale: Option<ValueId>,
    zero_point: Option<ValueId>,
}

impl EmbeddingWeights {
    fn floats(stored: ValueId) -> Self {
        Self { stored, scale: None, zero_point: None }
    }

    /// `(stored - zero_point) * scale`, or the floats themselves.
    fn dequantize(self, graph: &mut StaticGraph) -> Lowered {
        let Some(scale) = self.scale else { return Ok(self.stored) };
        let mut steps = graph.cast(self.stored, graph.dtype(scale))?;
        if let Some(zero_point) = self.zero_point {
            let zero_point = graph.reshape(zero_point, &[])?;
            let zero_point = graph.cast(zero_point, graph.dtype(scale))?;
            steps = graph.sub(steps, zero_point)?;
        }
        let scale = graph.reshape(scale, &[])?;
        graph.mul(steps, scale)
    }

    /// Looks up rows, and dequantizes only those.
    fn look_up(self, graph: &mut StaticGraph, ids: ValueId) -> Lowered {
        let rows = graph.gather(self.stored, 0, ids)?;
        Self { stored: rows, ..self }.dequantize(graph)
    }
}

struct EmbeddingInputs {
    /// `[batch, steps]`
    token_ids: ValueId,
    word_table: EmbeddingWeights,
    /// By default, each sequence counts from zero.
    position_ids: Option<ValueId>,
    position_table: EmbeddingWeights,
    segment_ids: Option<ValueId>,
    segment_table: Option<EmbeddingWeights>,
    /// The normalisation's scale.
    gamma: Option<EmbeddingWeights>,
    /// The normalisation's bias.
    beta: Option<EmbeddingWeights>,
    /// 1 for each token, and 0 for each step of padding.
    mask: Option<ValueId>,
}

struct Embedded {
    normalized: ValueId,
    /// The length of each sequence by the mask, or zeros without one.
    lengths: ValueId,
    /// The embeddings before normalisation.
    sum: ValueId,
}

impl EmbeddingInputs {
    /// The inputs of `QEmbedLayerNormalization`.
    fn quantized(inputs: &[Option<ValueId>]) -> Lowered<Self> {
        // Inputs 2 to 6 are the weights. After the mask come their five scales, and then their five zero points.
        const WEIGHTS_TO_SCALE: usize = 6;
        const WEIGHTS_TO_ZERO_POINT: usize = 11;

        let input = |index: usize| inputs.get(index).copied().flatten();
        let missing = |index| invalid!("input {index} is missing");
        let optional_weights = |index| -> Lowered<_> {
            let scale = input(index + WEIGHTS_TO_SCALE);
            let zero_point = input(index + WEIGHTS_TO_ZERO_POINT);
            ensure!(
                input(index).is_some() == scale.is_some(),
                "input {index} and its scale must be given together"
            );
            Ok(input(index).map(|stored| EmbeddingWeights { stored, scale, zero_point }))
        };
        let weights = |index| optional_weights(index)?.ok_or_else(|| missing(index));
        Ok(Self {
            token_ids: input(0).ok_or_else(|| missing(0))?,
            segment_ids: input(1),
            word_table: weights(2)?,
            position_table: weights(3)?,
            segment_table: optional_weights(4)?,
            gamma: Some(weights(5)?),
            beta: Some(weights(6)?),
            mask: input(7),
            position_ids: None,
        })
    }

    fn embed(self, graph: &mut StaticGraph, epsilon: f32) -> Lowered<Embedded> {
        let [batch, steps] = graph.dim_extents(self.token_ids)?;
        let position_ids = match self.position_ids {
            Some(ids) => ids,
            None => graph.iota(steps, 0)?,
        };
        let words = self.word_table.look_up(graph, self.token_ids)?;
        let positions = self.position_table.look_up(graph, position_ids)?;
        let mut sum = graph.add(words, positions)?;
        if let (Some(table), Some(ids)) = (self.segment_table, self.segment_ids) {
            let segments = table.look_up(graph, ids)?;
            sum = graph.add(sum, segments)?;
        }

        let gamma = self.gamma.map(|gamma| gamma.dequantize(graph)).transpose()?;
        let beta = self.beta.map(|beta| beta.dequantize(graph)).transpose()?;
        let norm = LayerNorm { axes: Axes::resolve(&[-1], &graph.shape(sum))?, epsilon, center: true };
        let normalized = graph.layer(norm, [Some(sum), gamma, beta])?;

        let mask = match self.mask {
            Some(mask) => mask,
            None => graph.zeros(DataType::I32, &[batch, 1.into()])?,
        };
        let lengths = graph.reduce(ReduceOp::Sum, mask, Axes::new([1])?)?;
        Ok(Embedded { normalized, lengths: graph.reshape(lengths, &[batch])?, sum })
    }
}
