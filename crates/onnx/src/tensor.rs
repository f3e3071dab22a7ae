//! The types that a file declares, and the tensors that it stores.
//!
//! A tensor's contents are in one of three places:
//!
//! | Place | Becomes |
//! |---|---|
//! | Raw bytes in the model | A constant that shares the model's bytes |
//! | Raw bytes in a file of external data | A constant that shares that file's bytes |
//! | A list of numbers in the model | A copy |
//!
//! Integers of 2 or 4 bits [stay packed](Constant::packed) in any of them.
//!
//! A sparse tensor is two such tensors, and a layer that scatters the values to their indices.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::lowering::non_negative;
use inferrite_core::{
    BitPacking, Constant, DataType, Dim, ElementType, GraphBuilder, Layer, SharedBytes, Tensor, TensorInfo,
    ValueId, ensure, ensure_supported, invalid, unsupported,
};

use crate::{Error, ExternalData, Result, proto};

/// The type with this number in ONNX's `TensorProto.DataType`.
pub fn data_type(code: i64) -> Result<DataType> {
    use DataType::*;

    let refuse = |description| Err(unsupported!("data type {code} ({description}) is not supported").into());
    Ok(match code {
        ..=0 => return Err(invalid!("{code} is not a data type").into()),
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
        8 => return refuse("string"),
        14 | 15 => return refuse("complex"),
        17..=20 | 24 => return refuse("8-bit float"),
        21 | 22 | 25 | 26 => {
            let reason = "is supported only in constants and between QuantizeLinear and DequantizeLinear";
            return Err(unsupported!("data type {code} (sub-byte integer) {reason}").into());
        }
        23 | 27 | 28 => return refuse("sub-byte float"),
        _ => return refuse("unknown"),
    })
}

/// For ONNX's integers that are narrower than a byte: the type that holds one, and their width in bits.
pub fn narrow_type(code: i64) -> Option<(DataType, usize)> {
    match code {
        21 => Some((DataType::U8, 4)),
        22 => Some((DataType::I8, 4)),
        25 => Some((DataType::U8, 2)),
        26 => Some((DataType::I8, 2)),
        _ => None,
    }
}

/// Like [`data_type`], where 0 means that the type is left open.
pub fn optional_data_type(code: i64) -> Result<Option<DataType>> {
    if code == 0 { Ok(None) } else { data_type(code).map(Some) }
}

/// As much of an input's or an output's type and shape as the file declares.
#[derive(Default)]
pub struct DeclaredType {
    pub element: Option<ElementType>,
    pub dims: Option<Vec<Dim>>,
}

impl DeclaredType {
    pub fn of(value: &proto::ValueInfo) -> Result<Self> {
        let Some(declared) = &value.r#type else { return Ok(Self::default()) };
        let other_kinds = [
            (declared.sequence_type, "a sequence"),
            (declared.map_type, "a map"),
            (declared.opaque_type, "an opaque value"),
            (declared.sparse_tensor_type, "a sparse tensor"),
            (declared.optional_type, "an optional value"),
        ];
        for (field, description) in other_kinds {
            ensure_supported!(field.is_none(), "it is {description}, and only dense tensors are supported");
        }
        // Exporters leave the type empty where they could not infer it.
        let Some(tensor) = &declared.tensor_type else { return Ok(Self::default()) };
        Ok(Self {
            element: optional_data_type(tensor.elem_type.into())?.map(ElementType::from),
            dims: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(declared_dim).collect()),
        })
    }
}

/// Exporters write an unknown size as nothing, as -1 or as "?". Each becomes the symbol without a name, which ties
/// no two dimensions together.
fn declared_dim(dim: &proto::Dimension) -> Dim {
    match dim.dim_value.map(|size| non_negative(size, "dimension")) {
        Some(Ok(size)) => Dim::Fixed(size),
        _ if dim.dim_param == "?" => Dim::symbol(""),
        _ => Dim::symbol(&dim.dim_param),
    }
}

/// Makes constants of a model's tensors.
pub struct TensorReader<'a> {
    model_file: SharedBytes,
    loader: Option<&'a ExternalData>,
    /// The files of external data that the loader has given, by location.
    external_files: RefCell<HashMap<String, SharedBytes>>,
}

impl<'a> TensorReader<'a> {
    pub fn new(model_file: SharedBytes, loader: Option<&'a ExternalData>) -> Self {
        Self { model_file, loader, external_files: RefCell::default() }
    }

    /// A dense tensor. An error names it.
    pub fn read(&self, tensor: &proto::Tensor) -> Result<Constant> {
        let contents =
            tensor_info(tensor.data_type, &tensor.dims).and_then(|info| self.contents(tensor, info));
        contents.map_err(|error| in_tensor(tensor, error))
    }

    /// Like [`Self::read`], but it also takes integers that are narrower than a byte, and then gives their width.
    pub fn read_with_bits(&self, tensor: &proto::Tensor) -> Result<(Constant, Option<usize>)> {
        let Some((dtype, bits)) = narrow_type(tensor.data_type.into()) else {
            return Ok((self.read(tensor)?, None));
        };
        let integers = self.packed_contents(tensor, dtype, bits).map_err(|error| in_tensor(tensor, error))?;
        Ok((integers, Some(bits)))
    }

    /// Adds a sparse tensor to a graph, as a dense one.
    pub fn add_sparse(&self, tensor: &proto::SparseTensor, builder: &mut GraphBuilder) -> Result<ValueId> {
        let (Some(indices), Some(values)) = (&tensor.indices, &tensor.values) else {
            return Err(invalid!("a sparse tensor lacks indices or values").into());
        };
        let shape = *tensor_info(values.data_type, &tensor.dims)?.shape();
        let densify = Layer::lowering("Densify", 1, move |graph, inputs| {
            let [indices, values] = graph.required(inputs)?;
            // The indices are a list of row-major positions, or a matrix with a row of coordinates for each value.
            let (places, dims) = match graph.rank(indices) {
                1 => (Gather::Elements { axis: 0 }, &[shape.elements()][..]),
                _ => (Gather::Nd { batch_dims: 0 }, &*shape),
            };
            let zeros = graph.zeros(graph.dtype(values), dims)?;
            let dense = graph.layer(Scatter { places, op: ScatterOp::Replace }, [zeros, indices, values])?;
            Ok(vec![graph.reshape(dense, &shape)?])
        });
        let indices = builder.constant(self.read(indices)?);
        let values = builder.constant(self.read(values)?);
        Ok(builder.layer(densify, [indices, values]))
    }

    /// Narrow integers are stored as a tensor of their bytes would be, in a list too.
    fn packed_contents(&self, tensor: &proto::Tensor, dtype: DataType, bits: usize) -> Result<Constant> {
        let info = TensorInfo::new(dtype, &sizes(&tensor.dims)?)?;
        let bytes =
            self.contents(tensor, TensorInfo::new(DataType::U8, &[info.elements().div_ceil(8 / bits)])?)?;
        Ok(Constant::packed(info, &bytes, BitPacking::dense(bits))?)
    }

    fn contents(&self, tensor: &proto::Tensor, info: TensorInfo) -> Result<Constant> {
        /// ONNX's `DataLocation::EXTERNAL`.
        const EXTERNAL: i32 = 1;

        let bytes = match &tensor.raw_data {
            _ if tensor.data_location == EXTERNAL => self.external_bytes(&tensor.external_data, &info)?,
            Some(raw) if !raw.is_empty() => self.model_file.share(raw),
            _ => return Ok(listed_tensor(tensor, info)?.into()),
        };
        Ok(Constant::new(info, bytes)?)
    }

    /// The bytes that a tensor's entries `location`, `offset` and `length` point to.
    fn external_bytes(&self, entries: &[proto::Entry], info: &TensorInfo) -> Result<SharedBytes> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let size_or = |key, default: usize| match entry(key) {
            Some(text) => match text.parse::<u64>() {
                Ok(size) => Ok(usize::try_from(size).unwrap_or(usize::MAX)),
                Err(_) => Err(invalid!("{key} {text:?} is not a size")),
            },
            None => Ok(default),
        };
        let location = entry("location").ok_or_else(|| invalid!("its external data has no location"))?;
        let offset = size_or("offset", 0)?;
        let len = size_or("length", info.byte_len())?;

        let file = self.external_file(location)?;
        let bytes = offset.checked_add(len).and_then(|end| file.slice(offset..end));
        Ok(bytes.ok_or_else(|| {
            invalid!("{location:?} has {} bytes, too few for {len} at {offset}", file.len())
        })?)
    }

    fn external_file(&self, location: &str) -> Result<SharedBytes> {
        if let Some(file) = self.external_files.borrow().get(location) {
            return Ok(file.clone());
        }
        let loaded = match self.loader {
            Some(load) => load(location),
            None => Err(io::Error::other("the model was not opened from a folder")),
        };
        let file = loaded.map_err(|cause| Error::ExternalData { location: location.into(), cause })?;
        self.external_files.borrow_mut().insert(location.into(), file.clone());
        Ok(file)
    }
}

fn in_tensor(tensor: &proto::Tensor, error: Error) -> Error {
    error.within(format!("tensor {:?}", tensor.name))
}

fn tensor_info(type_code: i32, dims: &[i64]) -> Result<TensorInfo> {
    let sizes = sizes(dims)?;
    Ok(TensorInfo::new(data_type(type_code.into())?, &sizes)?)
}

fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    let sizes: Result<_, _> = dims.iter().map(|&dim| non_negative(dim, "dimension")).collect();
    Ok(sizes.map_err(|_| invalid!("shape {dims:?} has a negative dimension"))?)
}

/// A tensor that is stored as a list of numbers. Its type says which of the lists that is.
fn listed_tensor(tensor: &proto::Tensor, info: TensorInfo) -> Result<Tensor> {
    match info.dtype() {
        DataType::F32 => from_list(&tensor.float_data, info),
        DataType::F64 => from_list(&tensor.double_data, info),
        DataType::I64 => from_list(&tensor.int64_data, info),
        DataType::U32 | DataType::U64 => from_list(&tensor.uint64_data, info),
        _ => from_list(&tensor.int32_data, info),
    }
}

fn from_list<T: bytemuck::Pod>(list: &[T], info: TensorInfo) -> Result<Tensor> {
    let elements = info.elements();
    ensure!(list.len() == elements, "{info} has {elements} elements, but {} are stored", list.len());
    let element_size = info.dtype().size();
    if element_size == size_of::<T>() {
        return Ok(Tensor::from_bytes(info, bytemuck::cast_slice(list))?);
    }
    // Narrow types, 16-bit floats included, keep their bits at the low end of a wider integer.
    let bytes: Vec<u8> =
        list.iter().flat_map(|entry| &bytemuck::bytes_of(entry)[..element_size]).copied().collect();
    Ok(Tensor::from_bytes(info, &bytes)?)
}
