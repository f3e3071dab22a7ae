//! Attention itself: `softmax(softcap(scale * query x key) + mask) x value`.
//!
//! That is one [`Attention`] layer, for which backends have kernels. For an operator that also gives its scores, it
//! is spelled out in stages.

use inferrite_core::layer::Attention;
use inferrite_core::lowering::AttentionStages;
use inferrite_core::{DataType, StaticGraph, ValueId};

use super::heads::Qkv;
use super::mask::Mask;
use crate::Result;
use crate::node::{Lowered, OnnxNode};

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

    /// The result, as heads. Keys and values are heads first, and may have fewer heads than the queries.
    pub fn attend(&self, graph: &mut StaticGraph, operands: Qkv, mask: &Mask) -> Lowered {
        let dtype = graph.dtype(operands.query);
        let needs_f64 = self.precision == Some(DataType::F64);
        let mixes_types = dtype != graph.dtype(operands.value);
        let computed_type = if needs_f64 || mixes_types { self.wide_type(dtype) } else { dtype };
        let (layer, inputs) = self.layer(graph, operands, mask, computed_type)?;
        let y = graph.layer(layer, inputs)?;
        graph.cast(y, dtype)
    }

    /// The stages of [`Self::attend`], in at least `f32`.
    pub fn stages(&self, graph: &mut StaticGraph, operands: Qkv, mask: &Mask) -> Lowered<AttentionStages> {
        let (layer, inputs) =
            self.layer(graph, operands, mask, self.wide_type(graph.dtype(operands.query)))?;
        layer.stages(graph, &inputs)
    }

    /// The type in which scores are spelled out, for queries of this type.
    pub fn wide_type(&self, dtype: DataType) -> DataType {
        let is_f64 = dtype == DataType::F64 || self.precision == Some(DataType::F64);
        if is_f64 { DataType::F64 } else { DataType::F32 }
    }

    /// The factor on the products, for these heads of queries.
    pub fn scale(&self, graph: &StaticGraph, query: ValueId) -> Lowered<f32> {
        let [_, _, _, depth] = graph.dim_extents(query)?;
        Ok(self.scale.unwrap_or_else(|| (depth.get() as f32).sqrt().recip()))
    }

    /// The layer, and its inputs with their floats in this type.
    fn layer(
        &self,
        graph: &mut StaticGraph,
        Qkv { query, key, value }: Qkv,
        mask: &Mask,
        dtype: DataType,
    ) -> Lowered<(Attention, Vec<Option<ValueId>>)> {
        let layer = Attention {
            scale: self.scale(graph, query)?,
            softcap: self.softcap,
            heads_first: true,
            window: mask.window,
            zero_if_masked: mask.may_hide_all_keys && mask.bias.is_some(),
        };
        let mut inputs = vec![Some(query), Some(key), Some(value)];
        inputs.resize(Attention::SINKS + 1, None);
        inputs[Attention::MASK] = mask.bias;
        inputs[Attention::SINKS] = mask.sinks;
        for input in inputs.iter_mut().flatten() {
            // Anything else is left for the layer to refuse.
            if graph.dtype(*input).is_float() {
                *input = graph.cast(*input, dtype)?;
            }
        }
        inputs[Attention::LENGTHS] = mask.lengths;
        inputs[Attention::STARTS] = mask.starts;
        Ok((layer, inputs))
    }
}
