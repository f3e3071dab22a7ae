//! What a file says about a tensor.

use inferrite_core::{DataType, Dim, ElementType, Quantization, Shape, TensorInfo, ensure, invalid};

use crate::Result;
use crate::file::{File, entry};
use crate::schema::{QuantizationDetailsRef, QuantizationRef, SubgraphRef, TensorRef, TensorType};

pub struct Declaration<'a> {
    pub raw: TensorRef<'a>,
    pub name: String,
    /// Complex numbers are a last axis of two floats, and integers below 8 bits are widened.
    pub info: TensorInfo,
    pub complex: bool,
}

impl<'a> Declaration<'a> {
    pub fn read(file: &File<'a>, subgraph: SubgraphRef<'a>, index: i32) -> Result<Self> {
        let raw = entry(subgraph.tensors(), index.into(), "tensor")?;
        let mut name = file.text(raw.name())?;
        if name.is_empty() {
            name = format!("tensor_{index}");
        }
        let (info, complex) = describe(file, raw).map_err(|error| error.in_tensor(&name))?;
        Ok(Self { raw, name, info, complex })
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
}

fn describe<'a>(file: &File<'a>, raw: TensorRef<'a>) -> Result<(TensorInfo, bool)> {
    let complex = matches!(raw.element()?, TensorType::Complex64 | TensorType::Complex128);
    let dims = file.list(raw.shape())?;
    let extent = |&dim: &i32| usize::try_from(dim).map_err(|_| invalid!("extent {dim} is negative"));
    let dims: Vec<_> = dims.iter().map(extent).collect::<Result<_, _>>()?;
    let shape = Shape::collect(dims.into_iter().chain(complex.then_some(2)))?;
    let dtype = data_type(raw.element()?)?;
    // Floats may carry the ranges that they were trained with, which mean nothing to inference.
    let quantization = match raw.quantization()? {
        Some(parameters) if dtype.quantized_range().is_some() => quantization(file, parameters, &shape)?,
        _ => None,
    };
    Ok((TensorInfo::new(ElementType { dtype, quantization }, &shape)?, complex))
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
        String | Variant | Float8E4m3 | Float8E5m2 => Err(invalid!("the type {element:?} is not supported"))?,
    })
}

fn quantization<'a>(
    file: &File<'a>,
    raw: QuantizationRef<'a>,
    shape: &Shape,
) -> Result<Option<Quantization>> {
    match raw.details()? {
        None => {}
        Some(QuantizationDetailsRef::Blockwise(_)) => return Ok(None),
        Some(_) => Err(invalid!("custom and multi-axis quantization are not supported"))?,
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
    Ok(Some(Quantization::per_axis(axis as usize, &scales, &zero_points)?))
}
