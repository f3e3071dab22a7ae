//! Stored tensors and declared types.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::{
    Constant, DataType, Dim, ElementType, Layer, SharedBytes, Tensor, TensorInfo, ensure, invalid,
};

use crate::{Error, ExternalData, Result, proto};

/// The type with this number in the file.
pub fn data_type(code: i64) -> Result<DataType> {
    use DataType::*;
    let unsupported = |kind| Err(invalid!("data type {code} ({kind}) is not supported").into());
    Ok(match code {
        1 => F32,
        2 => U8,
        3 => I8,
        4 => U16,
        5 => I16,
        6 => I32,
        7 => I64,
        9 => Bool,
        10 => F16,
        11 => F64,
        12 => U32,
        13 => U64,
        16 => BF16,
        8 => return unsupported("string"),
        14 | 15 => return unsupported("complex"),
        17..=20 | 24 => return unsupported("8-bit float"),
        21..=23 | 25 | 26 => return unsupported("sub-byte"),
        _ => return unsupported("unknown"),
    })
}

/// As much of a tensor's type and shape as the file declares.
pub fn declaration(value: &proto::ValueInfo) -> Result<(Option<ElementType>, Option<Vec<Dim>>)> {
    let Some(declared) = &value.r#type else { return Ok((None, None)) };
    let other_kinds = [
        (declared.sequence_type, "a sequence"),
        (declared.map_type, "a map"),
        (declared.opaque_type, "an opaque value"),
        (declared.sparse_tensor_type, "a sparse tensor"),
        (declared.optional_type, "an optional value"),
    ];
    for (present, kind) in other_kinds {
        ensure!(present.is_none(), "it is {kind}, and only dense tensors are supported");
    }
    // Exporters leave the type empty where they could not infer it.
    let Some(tensor) = &declared.tensor_type else { return Ok((None, None)) };
    let dim = |dim: &proto::Dimension| match dim.dim_value.map(usize::try_from) {
        Some(Ok(extent)) => Dim::Fixed(extent),
        _ if dim.dim_param == "?" => Dim::symbol(""),
        _ => Dim::symbol(&dim.dim_param),
    };
    let element = (tensor.elem_type != 0).then(|| data_type(tensor.elem_type.into())).transpose()?;
    Ok((element.map(Into::into), tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect())))
}

/// Where the contents of a model's tensors lie.
pub struct Storage<'a> {
    file: SharedBytes,
    loader: Option<&'a ExternalData>,
    opened: RefCell<HashMap<String, SharedBytes>>,
}

impl<'a> Storage<'a> {
    pub fn new(file: SharedBytes, loader: Option<&'a ExternalData>) -> Self {
        Self { file, loader, opened: RefCell::default() }
    }

    pub fn constant(&self, tensor: &proto::Tensor) -> Result<Constant> {
        self.read(tensor).map_err(|error| error.within(format!("tensor {:?}", tensor.name)))
    }

    /// The layer that makes a sparse tensor dense, and its inputs.
    pub fn sparse(&self, tensor: &proto::SparseTensor) -> Result<(Layer, [Constant; 2])> {
        let parts = tensor.indices.as_ref().zip(tensor.values.as_ref());
        let (indices, values) = parts.ok_or_else(|| invalid!("a sparse tensor lacks indices or values"))?;
        let shape = *info(values.data_type, &tensor.dims)?.shape();
        let densify = Layer::lowering("Densify", 1, move |g, inputs| {
            let [indices, values] = g.required(inputs)?;
            let (places, dims) = match g.rank(indices) {
                1 => (Gather::Elements { axis: 0 }, &[shape.elements()][..]),
                _ => (Gather::Nd { batch_dims: 0 }, &*shape),
            };
            let zeros = g.full(g.dtype(values), dims, 0.0)?;
            let dense = g.layer(Scatter { places, op: ScatterOp::Replace }, [zeros, indices, values])?;
            Ok(vec![g.reshape(dense, &shape)?])
        });
        Ok((densify, [self.constant(indices)?, self.constant(values)?]))
    }

    fn read(&self, tensor: &proto::Tensor) -> Result<Constant> {
        const EXTERNAL: i32 = 1;

        let info = info(tensor.data_type, &tensor.dims)?;
        let bytes = match &tensor.raw_data {
            _ if tensor.data_location == EXTERNAL => self.external(&tensor.external_data, &info)?,
            Some(raw) if !raw.is_empty() => self.file.share(raw),
            _ => return Ok(listed(tensor, info)?.into()),
        };
        Ok(Constant::new(info, bytes)?)
    }

    fn external(&self, entries: &[proto::Entry], info: &TensorInfo) -> Result<SharedBytes> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key, default: usize| {
            let parse = |text: &str| text.parse().map_err(|_| invalid!("{key} {text:?} is not a size"));
            entry(key).map_or(Ok(default), parse)
        };
        let location = entry("location").ok_or_else(|| invalid!("its external data has no location"))?;
        let (offset, len) = (number("offset", 0)?, number("length", info.byte_len())?);
        let file = self.open(location)?;
        let part = offset.checked_add(len).and_then(|end| file.slice(offset..end));
        let size = file.len();
        Ok(part.ok_or_else(|| invalid!("{location:?} has {size} bytes, too few for {len} at {offset}"))?)
    }

    fn open(&self, location: &str) -> Result<SharedBytes> {
        if let Some(file) = self.opened.borrow().get(location) {
            return Ok(file.clone());
        }
        let loader = self.loader.ok_or_else(|| io::Error::other("the model was not opened from a folder"));
        let file = loader.and_then(|load| load(location));
        let file = file.map_err(|cause| Error::ExternalData { location: location.into(), cause })?;
        self.opened.borrow_mut().insert(location.into(), file.clone());
        Ok(file)
    }
}

fn info(code: i32, dims: &[i64]) -> Result<TensorInfo> {
    let extents: Result<Vec<usize>, _> = dims.iter().map(|&dim| dim.try_into()).collect();
    let extents = extents.map_err(|_| invalid!("shape {dims:?} has a negative extent"))?;
    Ok(TensorInfo::new(data_type(code.into())?, &extents)?)
}

/// A tensor that is stored as a list of numbers, and not as bytes.
fn listed(tensor: &proto::Tensor, info: TensorInfo) -> Result<Tensor> {
    fn flat<T: bytemuck::Pod>(values: &[T]) -> (&[u8], usize) {
        (bytemuck::cast_slice(values), size_of::<T>())
    }
    let (bytes, width) = match info.dtype() {
        DataType::F32 => flat(&tensor.float_data),
        DataType::F64 => flat(&tensor.double_data),
        DataType::I64 => flat(&tensor.int64_data),
        DataType::U32 | DataType::U64 => flat(&tensor.uint64_data),
        _ => flat(&tensor.int32_data),
    };
    let (count, size) = (bytes.len() / width, info.dtype().size());
    ensure!(count == info.elements(), "{info} has {} elements, but {count} are stored", info.elements());
    if size == width {
        return Ok(Tensor::from_bytes(info, bytes)?);
    }
    // Narrow types, 16-bit floats included, keep their bits at the low end of a wider integer.
    let narrowed: Vec<u8> = bytes.chunks(width).flat_map(|wide| &wide[..size]).copied().collect();
    Ok(Tensor::from_bytes(info, &narrowed)?)
}
