//! What a file says about a tensor.

use std::ops::RangeInclusive;

use inferrite_core::{
    DataType, Dim, ElementType, Resizable, Shape, StatedQuantization, TensorInfo, ensure, invalid,
};

use crate::file::{File, entry};
use crate::schema::{QuantizationDetailsRef, QuantizationRef, SubgraphRef, TensorRef, TensorType};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Declaration<'a> {
    pub raw: TensorRef<'a>,
    pub name: String,
    /// Complex numbers are a last axis of two floats, and integers below 8 bits are widened.
    pub info: TensorInfo,
    pub complex: bool,
    /// The quantization, if one of its scales is zero or negative. `info` then has plain integers.
    pub irregular: Option<StatedQuantization>,
}

impl<'a> Declaration<'a> {
    pub fn read(file: &File<'a>, subgraph: SubgraphRef<'a>, index: i32) -> Result<Self> {
        let raw = entry(subgraph.tensors(), index.into(), "tensor")?;
        let mut name = file.text(raw.name())?;
        if name.is_empty() {
            name = format!("tensor_{index}");
        }
        describe(file, raw, &name).map_err(|error| error.in_tensor(&name))
    }

    pub fn element(&self) -> ElementType {
        self.info.element().clone()
    }

    /// The extents, of which those that the shape signature leaves open are symbolic.
    pub fn dims(&self, file: &File<'a>) -> Result<Vec<Dim>> {
        let signature = file.list(self.raw.shape_signature())?;
        let dim = |(axis, &extent): (usize, &usize)| match signature.get(axis) {
            Some(-1) => Dim::Symbolic { name: String::new(), default: Some(extent) },
            _ => Dim::Fixed(extent),
        };
        Ok(self.info.shape().iter().enumerate().map(dim).collect())
    }

    /// Whether the shape is known to have its rank. An empty one is a scalar's, or stands for any.
    pub fn is_ranked(&self) -> Result<bool> {
        Ok(self.raw.shape()?.is_some_and(|shape| !shape.is_empty()) || self.raw.has_rank()?)
    }

    /// Which other shapes the tensor may have as an input. Without a shape signature to say which extents are
    /// open, applications resize the batch.
    pub fn resizable(&self, file: &File<'a>) -> Result<Resizable> {
        let is_scalar = self.info.rank() == usize::from(self.complex);
        Ok(if !self.is_ranked()? {
            Resizable::Shape
        } else if is_scalar || !file.list(self.raw.shape_signature())?.is_empty() {
            Resizable::No
        } else {
            Resizable::Batch
        })
    }

    /// The stored values of a type of fewer than 8 bits.
    pub fn narrow_range(&self) -> Result<Option<RangeInclusive<i8>>> {
        Ok(match self.raw.element()? {
            TensorType::Int2 => Some(-2..=1),
            TensorType::Int4 => Some(-8..=7),
            TensorType::Uint4 => Some(0..=15),
            _ => None,
        })
    }

    /// The same tensor with another type, whose scales are positive if it has any.
    pub fn with_element(&self, element: ElementType) -> Result<Self> {
        let info = TensorInfo::new(element, self.info.shape())
            .map_err(|error| Error::from(error).in_tensor(&self.name))?;
        Ok(Self { info, irregular: None, ..self.clone() })
    }
}

fn describe<'a>(file: &File<'a>, raw: TensorRef<'a>, name: &str) -> Result<Declaration<'a>> {
    let complex = matches!(raw.element()?, TensorType::Complex64 | TensorType::Complex128);
    let dims = file.list(raw.shape())?;
    let extent = |&dim: &i32| usize::try_from(dim).map_err(|_| invalid!("extent {dim} is negative"));
    let dims: Vec<_> = dims.iter().map(extent).collect::<Result<_, _>>()?;
    let shape = Shape::collect(dims.into_iter().chain(complex.then_some(2)))?;
    let dtype = data_type(raw.element()?)?;
    // Floats may carry the ranges that they were trained with, which mean nothing to inference.
    let stated = match raw.quantization()? {
        Some(parameters) if dtype.quantized_range().is_some() => quantization(file, parameters, &shape)?,
        _ => None,
    };
    let quantization = stated.as_ref().and_then(StatedQuantization::as_positive).cloned();
    let info = TensorInfo::new(ElementType { dtype, quantization }, &shape)?;
    let irregular = stated.filter(|_| !info.is_quantized());
    if let Some(irregular) = &irregular {
        // Its zero points and its axis must fit like any other's.
        TensorInfo::new(irregular.restated_type(dtype)?, &shape)?;
    }
    Ok(Declaration { raw, name: name.into(), info, complex, irregular })
}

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
        Int32 | Resource => DataType::I32,
        Uint32 => DataType::U32,
        Int64 => DataType::I64,
        Uint64 => DataType::U64,
        Bool => DataType::Bool,
        String | Variant | Float8E4m3 | Float8E5m2 => {
            Err(inferrite_core::unsupported!("the type {element:?} is not supported"))?
        }
    })
}

fn quantization<'a>(
    file: &File<'a>,
    raw: QuantizationRef<'a>,
    shape: &Shape,
) -> Result<Option<StatedQuantization>> {
    match raw.details()? {
        None => {}
        Some(QuantizationDetailsRef::Blockwise(_)) => return Ok(None),
        Some(_) => Err(inferrite_core::unsupported!("custom and multi-axis quantization are not supported"))?,
    }
    let scales = file.list(raw.scales())?;
    if scales.is_empty() {
        return Ok(None);
    }
    let narrow = |zero: i64| i32::try_from(zero).map_err(|_| invalid!("zero point {zero} is out of range"));
    let mut zero_points: Vec<_> = file.tables(raw.zero_points())?.map(narrow).collect::<Result<_, _>>()?;
    if zero_points.len() <= 1 {
        zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
    }
    // Some converters gave a depthwise bias its filter's axis.
    let axis = if shape.rank() == 1 { 0 } else { raw.axis()? };
    ensure!(axis >= 0, "the quantized axis {axis} is negative");
    Ok(Some(StatedQuantization::per_axis(axis as usize, &scales, &zero_points)?))
}
