//! The contents of constant tensors.
//!
//! A plain constant points into the file. One that has [fewer than 8 bits](narrow) or is
//! [quantized in blocks](blockwise) does too, and keeps that form for the backends that compute on it. One that is
//! [sparse] is added as its stored values, followed by layers that the graph folds lazily. So expanded weights exist
//! only while a backend packs them.

mod blockwise;
mod narrow;
mod sparse;

use inferrite_core::{
    BitPacking, Constant, DataType, GraphBuilder, Tensor, TensorInfo, ValueId, ensure_supported,
};
pub use narrow::keep_packed;
pub use sparse::read_indices;

use crate::Result;
use crate::file::ModelFile;
use crate::schema::{QuantizationDetailsRef, SubgraphRef, TensorType};
use crate::tensor::FileTensor;

/// Adds a tensor's contents to the graph, or gives `None` if the file has none for it.
pub fn load<'a>(
    file: &ModelFile<'a>,
    subgraph: SubgraphRef<'a>,
    tensor: &FileTensor<'a>,
    builder: &mut GraphBuilder,
) -> Result<Option<ValueId>> {
    let FileTensor { raw, info, .. } = tensor;
    ensure_supported!(raw.external_buffer()? == 0, "weights in other files are not supported");
    let bytes = file.buffer(raw.buffer()?)?;

    if let Some(sparsity) = raw.sparsity()? {
        let positions = sparse::dense_positions(file, sparsity, info.shape())?;
        let stored_info = TensorInfo::new(info.dtype(), &[positions.len()])?;
        let values = add_stored_values(tensor, bytes, &stored_info, builder)?;
        return Ok(Some(sparse::densify(values, &positions, info, builder)?));
    }
    if bytes.is_none() && info.elements() > 0 {
        return Ok(None);
    }
    let values = add_stored_values(tensor, bytes, info, builder)?;
    if let Some(quantization) = raw.quantization()?
        && let Some(QuantizationDetailsRef::Blockwise(blocks)) = quantization.details()?
    {
        return Ok(Some(blockwise::dequantize(file, subgraph, blocks, values, info, builder)?));
    }
    Ok(Some(values))
}

/// Adds the elements in a tensor's buffer as a value of the type and shape `info`.
fn add_stored_values(
    tensor: &FileTensor,
    bytes: Option<Constant>,
    info: &TensorInfo,
    builder: &mut GraphBuilder,
) -> Result<ValueId> {
    let bits = match tensor.raw.element()? {
        TensorType::Int4 | TensorType::Uint4 => 4,
        TensorType::Int2 => 2,
        _ => return Ok(builder.constant(typed_constant(bytes, info)?)),
    };
    let packed_info = TensorInfo::new(DataType::U8, &[info.elements().div_ceil(8 / bits)])?;
    let bytes = typed_constant(bytes, &packed_info)?;
    // The scales are attached afterwards, so that tensors which share a buffer share these integers too.
    let integers =
        Constant::packed(TensorInfo::new(info.dtype(), info.shape())?, &bytes, BitPacking::dense(bits))?;
    Ok(builder.constant(integers.reinterpreted(info.clone())?))
}

/// A buffer's bytes as a constant of this type and shape, which they must fill exactly.
fn typed_constant(bytes: Option<Constant>, info: &TensorInfo) -> Result<Constant> {
    let found = bytes.as_ref().map_or(0, |bytes| bytes.info().byte_len());
    if found != info.byte_len() {
        return Err(inferrite_core::Error::ByteLength { info: info.clone().into(), found }.into());
    }
    Ok(match bytes {
        Some(bytes) => bytes.reinterpreted(info.clone())?,
        // The tensor is empty.
        None => Tensor::zeros(info.clone())?.into(),
    })
}
