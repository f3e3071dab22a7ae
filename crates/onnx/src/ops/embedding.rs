//! BERT's first layer, as ONNX Runtime's optimiser fuses it and as its quantizer then rewrites it.

use inferrite_core::layer::{Axes, LayerNorm, ReduceOp};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure};

use super::Operator;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("EmbedLayerNormalization", embed_layer_norm),
    ("QEmbedLayerNormalization", quantized_embed_layer_norm),
];

/// Floats, or 8-bit integers that stand for them.
#[derive(Clone, Copy)]
struct Weights {
    stored: ValueId,
    scale: Option<ValueId>,
    zero_point: Option<ValueId>,
}

impl Weights {
    fn floats(stored: ValueId) -> Self {
        Self { stored, scale: None, zero_point: None }
    }

    fn all(self, g: &mut StaticGraph) -> Lowered {
        let Some(scale) = self.scale else { return Ok(self.stored) };
        let mut steps = g.cast(self.stored, g.dtype(scale))?;
        if let Some(zero_point) = self.zero_point {
            let zero_point = g.reshape(zero_point, &[])?;
            let zero_point = g.cast(zero_point, g.dtype(scale))?;
            steps = g.sub(steps, zero_point)?;
        }
        let scale = g.reshape(scale, &[])?;
        g.mul(steps, scale)
    }

    /// Only the rows that are looked up are dequantized.
    fn rows(self, g: &mut StaticGraph, indices: ValueId) -> Lowered {
        Self { stored: g.gather(self.stored, 0, indices)?, ..self }.all(g)
    }
}

struct Operands {
    tokens: ValueId,
    word_table: Weights,
    /// By default, each sequence counts from zero.
    positions: Option<ValueId>,
    position_table: Weights,
    segments: Option<ValueId>,
    segment_table: Option<Weights>,
    gain: Option<Weights>,
    shift: Option<Weights>,
    mask: Option<ValueId>,
}

impl Operands {
    /// The normalised embeddings, the length of each sequence, and the embeddings before normalisation.
    fn embed(self, g: &mut StaticGraph, epsilon: f32) -> Lowered<[ValueId; 3]> {
        let [batch, steps] = g.dims(self.tokens)?;
        let positions = self.positions.map_or_else(|| g.iota(steps, 0), Ok)?;
        let words = self.word_table.rows(g, self.tokens)?;
        let places = self.position_table.rows(g, positions)?;
        let mut sum = g.add(words, places)?;
        if let Some((table, segments)) = self.segment_table.zip(self.segments) {
            let segments = table.rows(g, segments)?;
            sum = g.add(sum, segments)?;
        }
        let gain = self.gain.map(|gain| gain.all(g)).transpose()?;
        let shift = self.shift.map(|shift| shift.all(g)).transpose()?;
        let norm = LayerNorm { axes: Axes::resolve(&[-1], &g.shape(sum))?, epsilon, center: true };
        let y = g.layer(norm, [Some(sum), gain, shift])?;

        let mask = self.mask.map_or_else(|| g.full(DataType::I32, &[batch, 1], 0.0), Ok)?;
        let lengths = g.reduce(ReduceOp::Sum, mask, Axes::new([1])?)?;
        Ok([y, g.reshape(lengths, &[batch])?, sum])
    }
}

fn read_epsilon(n: &mut Node) -> Result<f32> {
    // This only guides shape inference.
    n.irrelevant("mask_index_type");
    n.or("epsilon", 1e-12)
}

fn embed_layer_norm(n: &mut Node) -> Outputs {
    let epsilon = read_epsilon(n)?;
    n.lower(move |g, [tokens], [segments, words, places, segment_table, gain, shift, mask, positions]| {
        let [words, places] = g.required(&[words, places])?;
        let operands = Operands {
            tokens,
            word_table: Weights::floats(words),
            positions,
            position_table: Weights::floats(places),
            segments,
            segment_table: segment_table.map(Weights::floats),
            gain: gain.map(Weights::floats),
            shift: shift.map(Weights::floats),
            mask,
        };
        operands.embed(g, epsilon)
    })
}

fn quantized_embed_layer_norm(n: &mut Node) -> Outputs {
    // Inputs 2 to 6 are the weights. After the mask come their five scales, and then their five zero points.
    const TO_SCALE: usize = 6;
    const TO_ZERO_POINT: usize = 11;

    let epsilon = read_epsilon(n)?;
    n.expect_inputs(1, 17)?;
    for index in 2..=6 {
        ensure!(n.input(index).is_some() || index == 4, "input {index} is missing");
        ensure!(
            n.input(index).is_some() == n.input(index + TO_SCALE).is_some(),
            "input {index} needs a scale"
        );
    }
    n.add(Layer::lowering(n.op, 2, move |g, inputs| {
        let input = |index: usize| inputs.get(index).copied().flatten();
        let weights = |stored, index| Weights {
            stored,
            scale: input(index + TO_SCALE),
            zero_point: input(index + TO_ZERO_POINT),
        };
        let optional = |index| input(index).map(|stored| weights(stored, index));
        let [tokens, words, places] = g.required(&[input(0), input(2), input(3)])?;
        let operands = Operands {
            tokens,
            word_table: weights(words, 2),
            positions: None,
            position_table: weights(places, 3),
            segments: input(1),
            segment_table: optional(4),
            gain: optional(5),
            shift: optional(6),
            mask: input(7),
        };
        let [y, lengths, _] = operands.embed(g, epsilon)?;
        Ok(vec![y, lengths])
    }))
}
