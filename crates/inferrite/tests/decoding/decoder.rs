//! A small decoder with grouped heads and rotary positions, in the primitive layers that exporters write.

use inferrite::layer::{Axes, BinaryOp, CompareOp, Gather, LayerNorm, MatMul, Softmax, Transpose, UnaryOp};
use inferrite::{DataType, Dim, Graph, GraphBuilder, Layer, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_core::{Extent, Result};

pub const LAYERS: usize = 2;
pub const VOCABULARY: usize = 40;
pub const KEY_HEADS: usize = 2;
pub const DEPTH: usize = 8;
const HEADS: usize = 4;
const WIDTH: usize = HEADS * DEPTH;

/// How a decoder hides keys from queries.
#[derive(Clone, Copy, PartialEq)]
pub enum Masking {
    /// With a causal mask, which a single query does without.
    Causal,
    /// Always with a causal mask, and with the input `attention_mask`, which has a 0 for each token to ignore.
    FromInput,
}

/// From `input_ids`, `position_ids` and the `past_key_values.*` to `logits` and the `present.*`.
pub fn decoder(masking: Masking) -> Result<Graph> {
    let mut decoder = Decoder { b: GraphBuilder::new(), weights: 0 };
    let b = &mut decoder.b;
    let [batch, tokens] = ["batch", "tokens"].map(Dim::symbol);
    let [ids, positions] = ["input_ids", "position_ids"]
        .map(|name| b.input(name, DataType::I64, [batch.clone(), tokens.clone()]));
    let attention_mask = (masking == Masking::FromInput)
        .then(|| b.input("attention_mask", DataType::I64, [batch.clone(), Dim::symbol("total")]));
    let frequencies = TensorInfo::new(DataType::F32, &[DEPTH])?;
    let frequencies = b.constant(Tensor::from_fn(frequencies, |i| 0.1f64.powi((i % (DEPTH / 2)) as i32))?);
    let angles = decoder.lower([positions, frequencies], |graph, [positions, frequencies]| {
        let [batch, tokens] = graph.dim_extents(positions)?;
        let positions = graph.reshape(positions, &[batch, Extent::ONE, tokens, Extent::ONE])?;
        let positions = graph.cast(positions, DataType::F32)?;
        graph.mul(positions, frequencies)
    });
    let rotation = [UnaryOp::Cos, UnaryOp::Sin].map(|op| decoder.b.layer(op, [angles]));

    let table = decoder.weights(&[VOCABULARY, WIDTH])?;
    let mut x = decoder.b.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, ids]);
    for layer in 0..LAYERS {
        let normalized =
            decoder.b.layer(LayerNorm { axes: Axes::new([2])?, epsilon: 1e-5, center: false }, [x]);
        let attended = decoder.attend(layer, normalized, rotation, attention_mask)?;
        let projected = decoder.project(attended, WIDTH)?;
        let activated = decoder.b.layer(UnaryOp::Silu, [projected]);
        x = decoder.b.layer(BinaryOp::Add, [x, activated]);
    }
    let logits = decoder.project(x, VOCABULARY)?;
    decoder.b.output("logits", logits);
    decoder.b.finish()
}

struct Decoder {
    b: GraphBuilder,
    /// How many tensors of weights it has, so that each gets other numbers.
    weights: usize,
}

impl Decoder {
    fn attend(
        &mut self,
        layer: usize,
        x: ValueId,
        rotation: [ValueId; 2],
        mask: Option<ValueId>,
    ) -> Result<ValueId> {
        let [query, key, value] =
            [self.heads(x, HEADS)?, self.heads(x, KEY_HEADS)?, self.heads(x, KEY_HEADS)?];
        let [query, key] = [query, key].map(|heads| self.lower([heads, rotation[0], rotation[1]], rotate));
        let [key, value] = [("key", key), ("value", value)].map(|(kind, new)| {
            let dims = [Dim::symbol("batch"), KEY_HEADS.into(), Dim::symbol("length"), DEPTH.into()];
            let past = self.b.input(format!("past_key_values.{layer}.{kind}"), DataType::F32, dims);
            let present = self.b.layer(Layer::Concat(2), [past, new]);
            self.b.output(format!("present.{layer}.{kind}"), present);
            self.lower([present], repeat_heads)
        });

        let key = self.b.layer(Transpose::from_sources(&[0, 1, 3, 2]), [key]);
        let scores = self.b.layer(MatMul::default(), [query, key]);
        let scale = self.b.constant(Tensor::scalar((DEPTH as f32).sqrt().recip()));
        let scores = self.b.layer(BinaryOp::Mul, [scores, scale]);
        let scores = match mask {
            None => self.lower([scores], |graph, [scores]| {
                if graph.shape(scores).extent(2) == 1 { Ok(scores) } else { add_mask(graph, scores, None) }
            }),
            Some(mask) => {
                self.lower([scores, mask], |graph, [scores, mask]| add_mask(graph, scores, Some(mask)))
            }
        };
        let weights = self.b.layer(Softmax::along(3), [scores]);
        let heads = self.b.layer(MatMul::default(), [weights, value]);
        Ok(self.lower([heads], |graph, [heads]| {
            let [batch, _, tokens, _] = graph.dim_extents(heads)?;
            let heads = graph.transpose(heads, &[0, 2, 1, 3])?;
            graph.reshape(heads, &[batch, tokens, WIDTH.into()])
        }))
    }

    /// A projection of `x`, as `[batch, heads, tokens, depth]`.
    fn heads(&mut self, x: ValueId, heads: usize) -> Result<ValueId> {
        let projected = self.project(x, heads * DEPTH)?;
        Ok(self.lower([projected], move |graph, [x]| {
            let [batch, tokens, _] = graph.dim_extents(x)?;
            let x = graph.reshape(x, &[batch, tokens, heads.into(), DEPTH.into()])?;
            graph.transpose(x, &[0, 2, 1, 3])
        }))
    }

    fn project(&mut self, x: ValueId, width: usize) -> Result<ValueId> {
        let weights = self.weights(&[WIDTH, width])?;
        Ok(self.b.layer(MatMul::default(), [x, weights]))
    }

    fn weights(&mut self, dims: &[usize]) -> Result<ValueId> {
        self.weights += 1;
        let number = |index: usize| ((index * index + 977 * self.weights) as f64).sin() / 2.0;
        Ok(self.b.constant(Tensor::from_fn(TensorInfo::new(DataType::F32, dims)?, number)?))
    }

    /// Adds layers that need the shapes of their inputs.
    fn lower<const N: usize>(
        &mut self,
        inputs: [ValueId; N],
        lower: impl Fn(&mut StaticGraph, [ValueId; N]) -> Result<ValueId> + Send + Sync + 'static,
    ) -> ValueId {
        let layer = Layer::lowering("Block", 1, move |graph, inputs| {
            let inputs = graph.required(inputs)?;
            Ok(vec![lower(graph, inputs)?])
        });
        self.b.layer(layer, inputs)
    }
}

fn rotate(graph: &mut StaticGraph, [x, cos, sin]: [ValueId; 3]) -> Result<ValueId> {
    let [first, second] = [graph.slice(x, 3, 0..DEPTH / 2)?, graph.slice(x, 3, DEPTH / 2..DEPTH)?];
    let negated = graph.unary(UnaryOp::Neg, second)?;
    let turned = graph.concat(&[negated, first], 3)?;
    let [along, across] = [graph.mul(x, cos)?, graph.mul(turned, sin)?];
    graph.add(along, across)
}

/// Gives each head of the queries a copy of its group's keys or values.
fn repeat_heads(graph: &mut StaticGraph, [x]: [ValueId; 1]) -> Result<ValueId> {
    let [batch, key_heads, length, depth] = graph.dim_extents(x)?;
    let x = graph.reshape(x, &[batch, key_heads, Extent::ONE, length, depth])?;
    let x = graph.broadcast(x, &[batch, key_heads, (HEADS / KEY_HEADS).into(), length, depth])?;
    graph.reshape(x, &[batch, HEADS.into(), length, depth])
}

/// Hides each query's later keys, and those that `attention_mask` marks. Like the `transformers` library, it looks the
/// marks up by their positions in the flattened input.
fn add_mask(graph: &mut StaticGraph, scores: ValueId, attention_mask: Option<ValueId>) -> Result<ValueId> {
    let [batch, _, tokens, total] = graph.dim_extents(scores)?;
    let keys = graph.iota(total, 0)?;
    let first_query = graph.extent_list(DataType::I64, &[1], &[total - tokens])?;
    let queries = graph.iota(tokens, 1)?;
    let queries = graph.add(queries, first_query)?;
    let mut is_seen = graph.compare(CompareOp::LessOrEqual, keys, queries)?;
    if let Some(attention_mask) = attention_mask {
        let marks = graph.cast(attention_mask, DataType::Bool)?;
        let marks = graph.flatten(marks)?;
        let row_len = graph.extent_list(DataType::I64, &[1], &[graph.shape(attention_mask).extent(1)])?;
        let rows = graph.iota(batch, 3)?;
        let row_starts = graph.mul(rows, row_len)?;
        let places = graph.add(keys, row_starts)?;
        let counts = graph.gather(marks, 0, places)?;
        is_seen = graph.binary(BinaryOp::And, is_seen, counts)?;
    }
    let zero = graph.scalar(DataType::F32, 0.0)?;
    let mask = graph.select(is_seen, zero, f64::from(f32::MIN))?;
    graph.add(scores, mask)
}
