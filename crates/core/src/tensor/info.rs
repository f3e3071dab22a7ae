//! The description of a tensor: its element type and its shape. Planning works on these alone.

use std::fmt;

use crate::{DataType, Extent, Quantization, Result, Shape, ToShape};

/// How elements are stored and, if they are quantized, what they stand for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ElementType {
    /// The stored type.
    pub dtype: DataType,
    /// Present if the stored integers stand for real numbers.
    pub quantization: Option<Quantization>,
}

impl ElementType {
    /// A quantized type.
    pub fn quantized(dtype: DataType, quantization: Quantization) -> Self {
        Self { dtype, quantization: Some(quantization) }
    }
}

impl From<DataType> for ElementType {
    fn from(dtype: DataType) -> Self {
        Self { dtype, quantization: None }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.quantization {
            None => write!(f, "{}", self.dtype),
            Some(quantization) => write!(f, "{}({quantization})", self.dtype),
        }
    }
}

/// Everything about a tensor but its contents. Elements are dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorInfo {
    element: ElementType,
    shape: Shape,
}

impl TensorInfo {
    /// Checks the shape, and that any quantization fits it and the stored type.
    pub fn new(element: impl Into<ElementType>, dims: &(impl ToShape + ?Sized)) -> Result<Self> {
        Self::checked(element.into(), dims.to_shape()?)
    }

    fn checked(element: ElementType, shape: Shape) -> Result<Self> {
        if let Some(quantization) = &element.quantization {
            quantization.check(element.dtype, &shape)?;
        }
        Ok(Self { element, shape })
    }

    /// A tensor that is not quantized.
    pub fn plain(dtype: DataType, shape: Shape) -> Self {
        Self { element: dtype.into(), shape }
    }

    /// The same elements in another shape.
    pub fn with_shape(&self, dims: &(impl ToShape + ?Sized)) -> Result<Self> {
        Self::new(self.element.clone(), dims)
    }

    /// The stored type and its quantization.
    pub fn element(&self) -> &ElementType {
        &self.element
    }

    /// The stored type.
    pub fn dtype(&self) -> DataType {
        self.element.dtype
    }

    /// The quantization, if any.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.element.quantization.as_ref()
    }

    /// Whether the stored integers stand for real numbers.
    pub fn is_quantized(&self) -> bool {
        self.element.quantization.is_some()
    }

    /// Whether the elements stand for real numbers: floats, or quantized integers.
    pub fn is_real(&self) -> bool {
        self.dtype().is_float() || self.is_quantized()
    }

    /// The extents.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.rank()
    }

    /// The number of elements.
    #[track_caller]
    pub fn elements(&self) -> usize {
        self.shape.elements()
    }

    /// The number of elements, which [pins](crate::symbolic) nothing.
    pub fn volume(&self) -> Extent {
        self.shape.volume()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.extents().any(|extent| extent == 0)
    }

    /// Whether there is exactly one element.
    pub fn is_single(&self) -> bool {
        self.shape.extents().all(|extent| extent == 1)
    }

    /// The same with each symbolic extent replaced. Scales run along a fixed axis, so they still fit.
    pub(crate) fn map_symbolic(&self, replace: impl FnMut(Extent) -> Extent) -> Result<Self> {
        Ok(Self { element: self.element.clone(), shape: self.shape.map_symbolic(replace)? })
    }

    /// The same with plain sizes, which pins them.
    #[track_caller]
    pub(crate) fn pinned(self) -> Self {
        Self { shape: self.shape.pinned(), ..self }
    }

    /// The size of the contents.
    #[track_caller]
    pub fn byte_len(&self) -> usize {
        self.elements() * self.dtype().size()
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.element, self.shape)
    }
}
