//! Operators that change a tensor's type.

use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::{
    DataType, Error, ErrorKind, Layer, Shape, TensorInfo, TensorMut, TensorView, ValueId, ensure, invalid,
};

use super::{OperatorDef, def};
use crate::operator::FileOperator;
use crate::quantization::clamp_stored_values;
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("BITCAST", 1..=1, bitcast),
    def("CAST", 1..=1, cast),
    // Its input is a sparse constant, which `weights::load` has made dense already.
    def("DENSIFY", 1..=1, |op| op.lower(|_, [dense]| Ok(dense))),
    def("DEQUANTIZE", 1..=1, dequantize),
    def("QUANTIZE", 1..=1, |op| op.layer(Layer::Quantize(op.output_type()?))),
];

/// Converts stored values, whatever their scales and zero points.
fn cast(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let output = op.output()?;
    let to = output.info.dtype();
    let sub_byte_range = output.sub_byte_range()?;
    op.lower(move |graph, [x]| {
        let mut x = graph.strip_quantization(x)?;
        if let Some(range) = &sub_byte_range
            && graph.dtype(x) != DataType::Bool
        {
            x = clamp_stored_values(graph, x, range)?;
        }
        graph.cast(x, to)
    })
}

/// Takes quantized values, or `f16` weights.
fn dequantize(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x]| {
        ensure!(graph.info(x).is_real(), "{} has no scale", graph.info(x));
        // `lower` converts its result to the output's type, which is all that is needed.
        Ok(x)
    })
}

fn bitcast(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let to = op.output_type()?.dtype;
    op.lower(move |graph, [x]| {
        let is_same_size = graph.dtype(x).size() == to.size();
        let layer = if is_same_size {
            Layer::Reinterpret(to.into())
        } else {
            Layer::Custom(Arc::new(Bitcast { to }))
        };
        graph.layer(layer, [x])
    })
}

/// The same bytes as a type of another size: `i32[n]` becomes `u8[n, 4]`, and the other way round.
#[derive(Debug)]
struct Bitcast {
    to: DataType,
}

impl CustomLayer for Bitcast {
    fn name(&self) -> &str {
        "Bitcast"
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> CoreResult<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(invalid!("takes one input")) };
        let from_size = x.dtype().size();
        let to_size = self.to.size();
        let shape = if from_size > to_size {
            Shape::collect(x.shape().iter().copied().chain([from_size / to_size]))?
        } else {
            let parts = to_size / from_size;
            ensure!(x.shape().last() == Some(&parts), "the last axis of {x} does not make one {}", self.to);
            Shape::new(&x.shape()[..x.rank() - 1])?
        };
        Ok(vec![TensorInfo::plain(self.to, shape)])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> CoreResult<()> {
        let ([Some(x)], [y]) = (inputs, outputs) else {
            return Err(Error::new(ErrorKind::Internal, "Bitcast was given other operands than it inferred"));
        };
        y.bytes_mut().copy_from_slice(x.bytes());
        Ok(())
    }
}
