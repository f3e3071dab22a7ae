//! What a file says about a tensor: its type, shape and quantization. `weights` reads a constant's contents.

use std::ops::RangeInclusive;

use inferrite_core::lowering::non_negative;
use inferrite_core::{
    DataType, Dim, ElementType, Resizable, Shape, StatedQuantization, TensorInfo, invalid, unsupported,
};

use crate::file::{ModelFile, table_at};
use crate::schema::{QuantizationDetailsRef, QuantizationRef, SubgraphRef, TensorRef, TensorType};
use crate::{Error, Result};

/// What a shape signature has for a dimension that may have any extent.
const ANY_EXTENT: i32 = -1;

/// A tensor as the file declares it.
#[derive(Clone)]
pub struct FileTensor<'a> {
    /// Its table in the file, for the fields that are seldom needed.
    pub raw: TensorRef<'a>,
    pub name: String,
    /// Its type, with scales and zero points, and its shape.
    ///
    /// A complex tensor has an added last axis of two floats, and integers of fewer than 8 bits are `i8` or `u8`.
    /// The shape is the one that the model was converted with: a plan may have another.
    pub info: TensorInfo,
    pub is_complex: bool,
    /// Its quantization, if that has a scale of zero or below. No layer takes those, so `info` then has plain
    /// integers, and `quantization.rs` converts them around each operator.
    pub nonpositive_scales: Option<StatedQuantization>,
}

impl<'a> FileTensor<'a> {
    /// Reads and checks one of a subgraph's tensors.
    pub fn read(file: &ModelFile<'a>, subgraph: SubgraphRef<'a>, index: i32) -> Result<Self> {
        let raw = table_at(subgraph.tensors(), index.into(), "tensor")?;
        let name = name_or_default(file.text(raw.name())?, index);
        Self::from_table(file, raw, &name).map_err(|error| error.in_tensor(&name))
    }

    fn from_table(file: &ModelFile<'a>, raw: TensorRef<'a>, name: &str) -> Result<Self> {
        let is_complex = matches!(raw.element()?, TensorType::Complex64 | TensorType::Complex128);
        let mut dims = Vec::new();
        for dim in file.iter(raw.shape())? {
            dims.push(non_negative(dim, "dimension")?);
        }
        if is_complex {
            dims.push(2);
        }
        let shape = Shape::new(&dims)?;
        let dtype = data_type(raw.element()?)?;

        // Floats may carry the ranges that they were trained with, which mean nothing to inference.
        let stated = match raw.quantization()? {
            Some(table) if dtype.quantized_range().is_some() => read_quantization(file, table, &shape)?,
            _ => None,
        };
        let quantization = stated.as_ref().and_then(StatedQuantization::as_positive).cloned();
        let nonpositive_scales = if quantization.is_some() { None } else { stated };
        let info = TensorInfo::new(ElementType { dtype, quantization }, &shape)?;
        if let Some(stated) = &nonpositive_scales {
            // Only a check: its zero points and its axis must fit the tensor, as any other's must.
            TensorInfo::new(stated.restated_type(dtype)?, &shape)?;
        }
        Ok(Self { raw, name: name.into(), info, is_complex, nonpositive_scales })
    }

    /// Its type, with scales and zero points.
    pub fn element(&self) -> ElementType {
        self.info.element().clone()
    }

    /// Its type, without scales and zero points.
    pub fn stored_type(&self) -> ElementType {
        self.info.dtype().into()
    }

    /// Its dimensions as an input or output of the model. Those that the shape signature leaves open are symbolic.
    pub fn dims(&self, file: &ModelFile<'a>) -> Result<Vec<Dim>> {
        let signature = file.list(self.raw.shape_signature())?;
        let dim = |(axis, &extent): (usize, &usize)| match signature.get(axis) {
            Some(&ANY_EXTENT) => Dim::Symbolic { name: String::new(), default: Some(extent) },
            _ => Dim::Fixed(extent),
        };
        Ok(self.info.shape().iter().enumerate().map(dim).collect())
    }

    /// Whether its rank is certain. An empty shape means a scalar if `has_rank` is set, and may mean any rank
    /// if not.
    pub fn has_known_rank(&self) -> Result<bool> {
        Ok(self.raw.shape()?.is_some_and(|shape| !shape.is_empty()) || self.raw.has_rank()?)
    }

    /// Which other shapes than its own a caller may give it, as an input of the model.
    pub fn resizable(&self, file: &ModelFile<'a>) -> Result<Resizable> {
        if !self.has_known_rank()? {
            return Ok(Resizable::Shape);
        }
        let scalar_rank = if self.is_complex { 1 } else { 0 };
        if self.info.rank() == scalar_rank {
            return Ok(Resizable::No);
        }
        // A shape signature says which dimensions are open. Without one, applications change the batch size.
        let has_signature = !file.list(self.raw.shape_signature())?.is_empty();
        Ok(if has_signature { Resizable::No } else { Resizable::Batch })
    }

    /// The values that it can store, if its type has fewer than 8 bits.
    pub fn sub_byte_range(&self) -> Result<Option<RangeInclusive<i8>>> {
        Ok(match self.raw.element()? {
            TensorType::Int2 => Some(-2..=1),
            TensorType::Int4 => Some(-8..=7),
            TensorType::Uint4 => Some(0..=15),
            _ => None,
        })
    }

    /// The same tensor with another type, which replaces any [`Self::nonpositive_scales`] too.
    pub fn with_element(&self, element: ElementType) -> Result<Self> {
        let info = TensorInfo::new(element, self.info.shape())
            .map_err(|error| Error::from(error).in_tensor(&self.name))?;
        Ok(Self { info, nonpositive_scales: None, ..self.clone() })
    }
}

/// A tensor's name, or `tensor_INDEX` if the file gives it none.
pub fn name_or_default(name: String, index: i32) -> String {
    if name.is_empty() { format!("tensor_{index}") } else { name }
}

/// A shape as a [`Layer::Reshape`](inferrite_core::Layer::Reshape) takes it.
pub fn signed_dims(shape: &Shape) -> Vec<i64> {
    shape.iter().map(|&extent| extent as i64).collect()
}

/// The type in which the graph holds a tensor's elements.
fn data_type(element: TensorType) -> Result<DataType> {
    use TensorType::*;
    Ok(match element {
        Float32 | Complex64 => DataType::F32,
        Float64 | Complex128 => DataType::F64,
        Float16 => DataType::F16,
        Bfloat16 => DataType::BF16,
        Int8 | Int4 | Int2 => DataType::I8,
        Uint8 | Uint4 => DataType::U8,
        Int16 => DataType::I16,
        Uint16 => DataType::U16,
        // A resource is a variable's handle, for which `variables.rs` puts a dummy integer into the graph.
        Int32 | Resource => DataType::I32,
        Uint32 => DataType::U32,
        Int64 => DataType::I64,
        Uint64 => DataType::U64,
        Bool => DataType::Bool,
        String | Variant | Float8E4m3 | Float8E5m2 => {
            return Err(unsupported!("the type {element:?} is not supported").into());
        }
    })
}

/// The scales and zero points of a tensor of this shape, if it has them for the whole or along one axis.
fn read_quantization<'a>(
    file: &ModelFile<'a>,
    table: QuantizationRef<'a>,
    shape: &Shape,
) -> Result<Option<StatedQuantization>> {
    match table.details()? {
        None => {}
        // `weights::load` makes floats of these.
        Some(QuantizationDetailsRef::Blockwise(_)) => return Ok(None),
        Some(_) => return Err(unsupported!("custom and multi-axis quantization are not supported").into()),
    }
    let scales = file.list(table.scales())?;
    if scales.is_empty() {
        return Ok(None);
    }
    let mut zero_points = Vec::new();
    for wide in file.iter(table.zero_points())? {
        zero_points.push(i32::try_from(wide).map_err(|_| invalid!("zero point {wide} is out of range"))?);
    }
    // A single zero point serves every scale, and without one it is zero.
    if zero_points.len() <= 1 {
        zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
    }
    // Some converters gave a depthwise convolution's bias the axis of its filter's scales, which is 3.
    let axis = if shape.rank() == 1 { 0 } else { table.axis()? };
    Ok(Some(StatedQuantization::per_axis(non_negative(axis, "the quantized axis")?, &scales, &zero_points)?))
}
