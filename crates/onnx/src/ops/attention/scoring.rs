//! Attention itself: `softmax(softcap(scale * query x key) + mask) x value`.
//!
//! That is one [`Attention`] layer, for which backends have kernels, unless an operator needs more than the layer
//! can do or reads the scores. Then it is spelled out in [stages](ScoreStages).

use inferrite_core::layer::{Attention, MatMul, Softmax, UnaryOp};
use inferrite_core::{DataType, StaticGraph, ValueId};

use super::heads::{Qkv, repeat_heads, swap_heads_and_steps};
use super::mask::Mask;
use crate::Result;
use crate::node::{Lowered, OnnxNode};

/// The softmax of scores runs along the keys.
pub const SOFTMAX_OVER_KEYS: Softmax = Softmax { axis: 3, beta: 1.0, log: false };

/// How the products of queries and keys become weights.
#[derive(Clone, Copy)]
pub struct Scoring {
    /// The factor on the products; `1 / sqrt(depth)` by default.
    scale: Option<f32>,
    /// Scores become `softcap * tanh(score / softcap)`, which bounds their magnitude.
    softcap: Option<f32>,
    /// The least precise type that the softmax may use.
    pub precision: Option<DataType>,
}

/// The scores at each stage, as `[batch, heads, queries, keys]` in at least `f32`.
pub struct ScoreStages {
    /// The scaled products of queries and keys.
    pub products: ValueId,
    pub capped: ValueId,
    pub masked: ValueId,
    /// After the softmax.
    pub weights: ValueId,
}

impl Scoring {
    /// Reads `scale`, which every operator has, and in which 0 means the default.
    pub fn read(node: &mut OnnxNode) -> Result<Self> {
        let scale = node.attr::<f32>("scale")?.filter(|&scale| scale != 0.0);
        Ok(Self { scale, softcap: None, precision: None })
    }

    /// Also reads `softcap`, in which 0 means none.
    pub fn with_softcap(self, node: &mut OnnxNode) -> Result<Self> {
        Ok(Self { softcap: node.attr::<f32>("softcap")?.filter(|&cap| cap > 0.0), ..self })
    }

    /// Also reads `softmax_precision`.
    pub fn with_precision(self, node: &mut OnnxNode) -> Result<Self> {
        Ok(Self { precision: node.attr("softmax_precision")?, ..self })
    }

    /// The factor on the products, for these heads of queries.
    pub fn scale(&self, graph: &StaticGraph, query: ValueId) -> Lowered<f32> {
        let [_, _, _, depth] = graph.dims(query)?;
        Ok(self.scale.unwrap_or((depth as f32).sqrt().recip()))
    }

    /// The result, as heads. Keys and values may have fewer heads than the queries.
    pub fn attend(&self, graph: &mut StaticGraph, Qkv { query, key, value }: Qkv, mask: &Mask) -> Lowered {
        let needs_f64 = self.precision == Some(DataType::F64);
        let mixes_types = graph.dtype(query) != graph.dtype(value);
        if self.softcap.is_some() || needs_f64 || mixes_types {
            let ScoreStages { weights, .. } = self.stages(graph, query, key, mask)?;
            return weighted_sum(graph, weights, value, graph.dtype(query));
        }
        let [_, _, heads, _] = graph.dims(query)?;
        let key = repeat_heads(graph, key, heads)?;
        let value = repeat_heads(graph, value, heads)?;
        let layer = Attention::new(self.scale(graph, query)?);
        let y = graph.layer(layer, [Some(query), Some(key), Some(value), mask.bias, mask.excluded])?;
        let Some(sees_any_key) = mask.sees_any_key(graph)? else { return Ok(y) };
        let sees_any_key = swap_heads_and_steps(graph, sees_any_key)?;
        graph.select(sees_any_key, y, 0.0)
    }

    pub fn stages(
        &self,
        graph: &mut StaticGraph,
        query: ValueId,
        key: ValueId,
        mask: &Mask,
    ) -> Lowered<ScoreStages> {
        let products = self.products(graph, query, key)?;
        let mut capped = products;
        if let Some(softcap) = self.softcap {
            capped = graph.div(capped, softcap)?;
            capped = graph.unary(UnaryOp::Tanh, capped)?;
            capped = graph.mul(capped, softcap)?;
        }
        let mut masked = capped;
        if let Some(bias) = mask.bias {
            let bias = graph.cast(bias, graph.dtype(capped))?;
            masked = graph.add(capped, bias)?;
            if let Some(is_excluded) = mask.excluded {
                masked = graph.select(is_excluded, bias, masked)?;
            }
        }
        let mut weights = graph.layer(SOFTMAX_OVER_KEYS, [masked])?;
        if let Some(sees_any_key) = mask.sees_any_key(graph)? {
            weights = graph.select(sees_any_key, weights, 0.0)?;
        }
        Ok(ScoreStages { products, capped, masked, weights })
    }

    /// The first of the [stages](ScoreStages).
    pub fn products(&self, graph: &mut StaticGraph, query: ValueId, key: ValueId) -> Lowered {
        let is_f64 = graph.dtype(query) == DataType::F64 || self.precision == Some(DataType::F64);
        let wide_type = if is_f64 { DataType::F64 } else { DataType::F32 };
        let [_, _, heads, _] = graph.dims(query)?;
        let mut operands = [query, repeat_heads(graph, key, heads)?];
        for operand in &mut operands {
            let wide = graph.cast(*operand, wide_type)?;
            *operand = swap_heads_and_steps(graph, wide)?;
        }
        let products = graph.layer(MatMul::FULLY_CONNECTED, operands)?;
        graph.scale(products, self.scale(graph, query)?)
    }
}

/// `weights x value`, as heads of this type.
pub fn weighted_sum(graph: &mut StaticGraph, weights: ValueId, value: ValueId, dtype: DataType) -> Lowered {
    let [_, heads, _, _] = graph.dims(weights)?;
    let value = repeat_heads(graph, value, heads)?;
    let value = graph.cast(value, graph.dtype(weights))?;
    let value = swap_heads_and_steps(graph, value)?;
    let y = graph.layer(MatMul::default(), [weights, value])?;
    let y = graph.cast(y, dtype)?;
    swap_heads_and_steps(graph, y)
}
