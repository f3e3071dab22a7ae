//! The contents of constant tensors.
//!
//! Sparse and bit-packed weights are expanded by layers, so that this happens only when a backend packs them.

use inferrite_core::layer::Gather;
use inferrite_core::{Constant, DataType, GraphBuilder, Layer, Tensor, TensorInfo, ValueId};

use crate::declaration::Declaration;
use crate::file::File;
use crate::schema::{QuantizationDetailsRef, SubgraphRef, TensorType};
use crate::{Result, blockwise, sparse};

/// Adds a tensor's contents to the graph, if the file has them.
pub fn load<'a>(
    file: &File<'a>,
    subgraph: SubgraphRef<'a>,
    tensor: &Declaration<'a>,
    builder: &mut GraphBuilder,
) -> Result<Option<ValueId>> {
    let (raw, info) = (tensor.raw, &tensor.info);
    inferrite_core::ensure_supported!(
        raw.external_buffer()? == 0,
        "weights in other files are not supported"
    );
    let bytes = file.buffer(raw.buffer()?)?;
    if let Some(sparsity) = raw.sparsity()? {
        let places = sparse::places(file, sparsity, info.shape())?;
        let values = unpack(tensor, bytes, &TensorInfo::new(info.dtype(), &[places.len()])?, builder)?;
        return Ok(Some(sparse::densify(values, &places, info, builder)?));
    }
    if bytes.is_none() && info.elements() > 0 {
        return Ok(None);
    }
    let values = unpack(tensor, bytes, info, builder)?;
    Ok(Some(match raw.quantization()?.map(|quantization| quantization.details()).transpose()?.flatten() {
        Some(QuantizationDetailsRef::Blockwise(blocks)) => {
            blockwise::dequantize(file, subgraph, blocks, values, info, builder)?
        }
        _ => values,
    }))
}

/// `bytes` as a constant of this type and shape.
pub fn described(bytes: Option<Constant>, info: &TensorInfo) -> Result<Constant> {
    let found = bytes.as_ref().map_or(0, |bytes| bytes.info().byte_len());
    if found != info.byte_len() {
        Err(inferrite_core::Error::ByteLength { info: info.clone().into(), found })?;
    }
    Ok(match bytes {
        Some(bytes) => bytes.reinterpreted(info.clone())?,
        None => Tensor::zeros(info.clone())?.into(),
    })
}

/// Like [`described`], for a tensor whose type may have fewer than 8 bits.
pub fn unpack(
    tensor: &Declaration,
    bytes: Option<Constant>,
    info: &TensorInfo,
    builder: &mut GraphBuilder,
) -> Result<ValueId> {
    let bits = match tensor.raw.element()? {
        TensorType::Int4 | TensorType::Uint4 => 4,
        TensorType::Int2 => 2,
        _ => return Ok(builder.constant(described(bytes, info)?)),
    };
    let (per_byte, info) = (8 / bits, info.clone());
    let bytes = described(bytes, &TensorInfo::new(DataType::U8, &[info.elements().div_ceil(per_byte)])?)?;
    let widen = Layer::lowering("Unpack", 1, move |graph, inputs| {
        // The fields of every byte, lowest first.
        let fields = Tensor::from_fn(TensorInfo::new(info.dtype(), &[256, per_byte])?, |at| {
            let top = ((at / per_byte) << (8 - bits - at % per_byte * bits)) as u8;
            if info.dtype() == DataType::I8 {
                (top as i8 >> (8 - bits)).into()
            } else {
                (top >> (8 - bits)).into()
            }
        })?;
        let (fields, bytes) = (graph.constant(fields), graph.layer(Layer::Cast(DataType::I32), [inputs[0]])?);
        let values = graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [fields, bytes])?;
        let mut values = graph.layer(Layer::Reshape(vec![-1]), [values])?;
        if graph.info(values).elements() > info.elements() {
            values = graph.slice(values, 0, 0..info.elements())?;
        }
        let values = graph.reshape(values, info.shape())?;
        Ok(vec![graph.layer(Layer::Reinterpret(info.element().clone()), [values])?])
    });
    let bytes = builder.constant(bytes);
    Ok(builder.layer(widen, [bytes]))
}
