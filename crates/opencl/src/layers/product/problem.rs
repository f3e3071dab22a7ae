//! Convolutions and matrix products in one form, and which of them are supported.
//!
//! Each is a batch of products `y[row][column] = Σ x[row][k] · w[column][k]`, where `k` runs along the *depth*.
//!
//! | | Matrix product | Convolution |
//! |---|---|---|
//! | A row | A row of `a` | An output pixel |
//! | A column | A column of `b` | An output channel of one group |
//! | The depth | The shared dimension | The group's input channels, for each tap of the window |
//! | The batch | The leading axes, broadcast | The groups |
//!
//! A *term* is an element of `x` or `w`, in the type in which it is multiplied. Kernels count the depth in *chunks*
//! of 16 bytes, which hold 4, 8 or 16 terms. Each tap starts a new chunk, so its channels are padded.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{DynamicRange, MatMul, MatMulDims, TransposeConv, WindowAxis};
use inferrite_core::{DataType, Layer, Shape, TensorInfo};

use crate::layers::limits::{MAX_ELEMENTS, MAX_PADDED_EXTENT, at_most};
use crate::layers::window::ImageWindow;

/// Kernels load the operands in chunks of this many bytes: one `uint4`.
pub(super) const CHUNK_BYTES: usize = 16;

/// The types that a product multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProductKind {
    /// `f32`, `f16` or `bf16`, with sums in `f32`.
    Float,
    /// Bytes on both sides, with exact sums in 32 bits.
    Quantized,
    /// The same, after an `f32` input has been quantized to the range that it has in this run.
    DynamicallyQuantized,
}

/// An operand as `[matrices, rows, len]`, where the sum runs along `len`.
///
/// For a convolution, a row is one group's channels of an input pixel, or one tap of an output channel's filter.
#[derive(Clone, Copy, Debug)]
pub(super) struct OperandRows {
    pub matrices: usize,
    pub rows: usize,
    pub len: usize,
    /// Whether it is stored as `[matrices, len, rows]`.
    pub transposed: bool,
}

/// How `gemm.cl` gathers each row of a convolution from several pixels: an im2col that never reaches memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct ImplicitIm2col {
    pub window: ImageWindow,
    /// Present for a transposed convolution.
    pub crop: Option<Crop>,
}

/// What a transposed convolution cuts from the top and the left of its full output. A negative amount adds to it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Crop {
    pub top: isize,
    pub left: isize,
}

/// The leading axes of a matrix product's operands, which broadcast to the output's.
#[derive(Clone, Debug)]
pub(super) struct BatchShapes {
    pub input: Shape,
    pub weights: Shape,
    pub output: Shape,
}

impl BatchShapes {
    const SINGLE: Self = Self { input: Shape::SCALAR, weights: Shape::SCALAR, output: Shape::SCALAR };
}

/// The sizes of a product. Its `Debug` text is part of the key under which the tuner's choice is kept.
#[derive(Clone, Debug)]
pub(in crate::layers) struct GemmProblem {
    pub(super) kind: ProductKind,
    input_type: DataType,
    pub(super) input: OperandRows,
    pub(super) weights: OperandRows,
    /// The rows of each product.
    pub(super) rows: usize,
    /// The columns of each product.
    pub(super) columns: usize,
    pub(super) taps: usize,
    /// `None` if the input's rows are the product's, as for a matrix product or a pointwise convolution.
    pub(super) im2col: Option<ImplicitIm2col>,
    /// The products that lie side by side in each pixel.
    pub(super) groups: usize,
    /// The products that lie one after another. There are never several of these and several groups.
    pub(super) batch: BatchShapes,
    /// A shape with an element for each output channel of each matrix of weights. It broadcasts to the output.
    pub(super) weight_channels: Shape,
    /// A shape with an element for each part of the input that dynamic quantization gives a scale of its own: an
    /// image, a row or the whole. It broadcasts to the output.
    pub(super) dynamic_ranges: Shape,
}

impl ProductKind {
    fn of(input: &TensorInfo, weights: &TensorInfo) -> Result<Self, Unsupported> {
        match input.dtype() {
            DataType::F32 | DataType::F16 | DataType::BF16 if !weights.is_quantized() => Ok(Self::Float),
            DataType::F32 => Ok(Self::DynamicallyQuantized),
            DataType::U8 | DataType::I8 if input.is_quantized() => match weights.dtype().size() {
                1 => Ok(Self::Quantized),
                _ => Err(Unsupported::element("weights", weights)),
            },
            _ => Err(Unsupported::element("input", input)),
        }
    }
}

impl GemmProblem {
    /// Describes a product, or says why the backend declines it.
    pub fn new(operation: &Operation<'_>) -> Result<Self, Unsupported> {
        let input = operation.input(0).info;
        let weights = operation.input(1).info;
        let kind = ProductKind::of(input, weights)?;
        if kind != ProductKind::Float && operation.input(1).constant.is_none() {
            return Err(Unsupported::NotConstant("quantized weights"));
        }
        let problem = match operation.layer {
            Layer::Conv(conv) => {
                let window = ImageWindow::new(input, conv.window_axes(input.shape(), weights.shape()))?;
                Self::convolution(kind, operation, conv.groups, ImplicitIm2col { window, crop: None })
            }
            Layer::TransposeConv(conv) => {
                let im2col = ImplicitIm2col::transposed(conv, input, weights)?;
                Self::convolution(kind, operation, conv.groups, im2col)
            }
            Layer::MatMul(matmul) => Self::matrix_product(kind, matmul, input, weights),
            layer => return Err(Unsupported::Operator(layer.name().to_owned())),
        };
        let problem = problem.map_err(|_| Unsupported::shape("input", input, "it must fit the weights"))?;
        for OperandRows { matrices, rows, len, .. } in [problem.input, problem.weights] {
            let padded = (matrices * rows).saturating_mul(len.next_multiple_of(problem.terms_per_chunk()));
            at_most("the number of elements in a padded operand", padded, MAX_ELEMENTS)?;
        }
        Ok(problem)
    }

    fn convolution(
        kind: ProductKind,
        operation: &Operation<'_>,
        groups: usize,
        im2col: ImplicitIm2col,
    ) -> inferrite_core::Result<Self> {
        let input = operation.input(0).info;
        let filter = operation.input(1).info.shape();
        let output_channels = filter[0];
        let len = filter[filter.rank() - 1];
        let taps = im2col.window.taps();
        let pixels = |image: &TensorInfo| image.shape().around(image.rank() - 1).outer;
        let one_per_image = (0..input.rank()).map(|axis| if axis == 0 { input.shape()[0] } else { 1 });
        Ok(Self {
            kind,
            input_type: input.dtype(),
            input: OperandRows {
                matrices: 1,
                rows: pixels(input).saturating_mul(groups),
                len,
                transposed: false,
            },
            weights: OperandRows { matrices: 1, rows: output_channels * taps, len, transposed: false },
            rows: pixels(operation.output().info),
            columns: output_channels / groups,
            taps,
            im2col: if im2col.is_identity() { None } else { Some(im2col) },
            groups,
            batch: BatchShapes::SINGLE,
            weight_channels: Shape::new(&[output_channels])?,
            dynamic_ranges: Shape::collect(one_per_image)?,
        })
    }

    fn matrix_product(
        kind: ProductKind,
        matmul: &MatMul,
        a: &TensorInfo,
        b: &TensorInfo,
    ) -> inferrite_core::Result<Self> {
        let MatMulDims { batch, m, k, n } = matmul.dims(a.shape(), b.shape())?;
        let leading_axes = |matrix: &TensorInfo| Shape::new(&matrix.shape()[..matrix.rank() - 2]);
        let a_batch = leading_axes(a)?;
        let b_batch = leading_axes(b)?;
        // With one matrix of weights, the input's matrices are one tall one.
        let (rows, batch) = if b_batch.elements() == 1 {
            (a_batch.elements() * m, BatchShapes::SINGLE)
        } else {
            (m, BatchShapes { input: a_batch, weights: b_batch, output: batch })
        };
        Ok(Self {
            kind,
            input_type: a.dtype(),
            // A single row or column is the same whether it is transposed or not.
            input: OperandRows {
                matrices: a_batch.elements(),
                rows: m,
                len: k,
                transposed: matmul.transpose_a && m > 1,
            },
            weights: OperandRows {
                matrices: b_batch.elements(),
                rows: n,
                len: k,
                transposed: !matmul.transpose_b && n > 1,
            },
            rows,
            columns: n,
            taps: 1,
            im2col: None,
            groups: 1,
            batch,
            weight_channels: Shape::collect(b_batch.iter().copied().chain([1, n]))?,
            dynamic_ranges: match matmul.dynamic_range {
                DynamicRange::PerRow | DynamicRange::PerBlock => {
                    Shape::collect(a_batch.iter().copied().chain([m, 1]))?
                }
                DynamicRange::PerTensor => Shape::SCALAR,
            },
        })
    }

    /// The type of the input's elements when they are multiplied.
    pub(super) fn term_type(&self) -> DataType {
        if self.kind == ProductKind::DynamicallyQuantized { DataType::U8 } else { self.input_type }
    }

    pub(super) fn terms_per_chunk(&self) -> usize {
        CHUNK_BYTES / self.term_type().size()
    }

    pub(super) fn chunks_per_tap(&self) -> usize {
        self.input.len.div_ceil(self.terms_per_chunk())
    }

    /// The chunks of one sum.
    pub(super) fn depth(&self) -> usize {
        self.taps * self.chunks_per_tap()
    }

    /// How many products of `rows` by `columns` there are.
    pub(super) fn product_count(&self) -> usize {
        self.groups * self.batch.output.elements()
    }
}

impl ImplicitIm2col {
    fn transposed(
        conv: &TransposeConv,
        input: &TensorInfo,
        filter: &TensorInfo,
    ) -> Result<Self, Unsupported> {
        let window_axis = |axis: usize| WindowAxis {
            input: input.shape()[axis + 1],
            output: conv.output[axis].get(),
            kernel: filter.shape()[axis + 1],
            stride: conv.strides[axis],
            dilation: conv.dilations[axis],
            ..WindowAxis::UNIT
        };
        let window = ImageWindow::new(input, Ok((0..conv.output.len()).map(window_axis).collect()))?;
        let crop = match conv.crop[..] {
            [.., top, left] => Crop { top, left },
            [left] => Crop { top: 0, left },
            [] => Crop::default(),
        };
        at_most("the crop", crop.top.unsigned_abs(), MAX_PADDED_EXTENT)?;
        at_most("the crop", crop.left.unsigned_abs(), MAX_PADDED_EXTENT)?;
        Ok(Self { window, crop: Some(crop) })
    }

    /// Whether each output pixel reads just the input pixel at its own position.
    fn is_identity(&self) -> bool {
        let is_pointwise = |axis: &WindowAxis| {
            axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.output == axis.input
        };
        self.crop.is_none() && self.window.both_axes(is_pointwise)
    }
}
