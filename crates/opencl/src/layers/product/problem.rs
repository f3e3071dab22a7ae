//! Convolutions and matrix products in one form, and which of them are supported.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{DynamicRange, MatMul, MatMulDims, TransposeConv, WindowAxis};
use inferrite_core::{DataType, Layer, Shape, TensorInfo};

use crate::layers::support::{MAX_ELEMENTS, MAX_EXTENT, at_most};
use crate::layers::window::Sweeps;

/// Kernels load the operands in chunks of this many bytes.
pub(super) const CHUNK: usize = 16;

/// What is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Terms {
    Floats,
    /// Bytes on both sides.
    Quantized,
    /// Bytes, to which the input is quantized first.
    Dynamic,
}

/// An operand as `[matrices, rows, len]`, where the sum runs along `len`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows {
    pub matrices: usize,
    pub rows: usize,
    pub len: usize,
    /// Whether it is stored as `[matrices, len, rows]`.
    pub transposed: bool,
}

/// A window that gathers each row from several pixels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gathering {
    pub sweeps: Sweeps,
    /// What a transposed convolution cuts from the start of each axis.
    pub crop: Option<[isize; 2]>,
}

/// `groups` or `batch` products of `rows` by `taps * x.len` by `columns`.
#[derive(Clone, Debug)]
pub(in crate::layers) struct Problem {
    pub(super) terms: Terms,
    input_type: DataType,
    pub(super) x: Rows,
    pub(super) w: Rows,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) taps: usize,
    pub(super) gathering: Option<Gathering>,
    /// The products that lie side by side in each pixel.
    pub(super) groups: usize,
    /// The leading axes of the input, the weights and the output, for products that lie one after another.
    pub(super) batch: [Shape; 3],
    /// A shape with an element for each output channel of each matrix of weights, which broadcasts to the output.
    pub(super) weight_rows: Shape,
    /// A shape with an element for each dynamic grid, which broadcasts to the output.
    pub(super) grids: Shape,
}

impl Problem {
    pub fn new(operation: &Operation<'_>) -> Result<Self, Unsupported> {
        let (x, w) = (operation.input(0).info, operation.input(1).info);
        let terms = match (x.dtype(), x.is_quantized(), w.is_quantized()) {
            (DataType::F32 | DataType::F16 | DataType::BF16, _, false) => Terms::Floats,
            (DataType::F32, _, true) => Terms::Dynamic,
            (DataType::U8 | DataType::I8, true, _) if w.dtype().size() == 1 => Terms::Quantized,
            (DataType::U8 | DataType::I8, true, _) => return Err(Unsupported::element("weights", w)),
            _ => return Err(Unsupported::element("input", x)),
        };
        if terms != Terms::Floats && operation.input(1).constant.is_none() {
            return Err(Unsupported::NotConstant("quantized weights"));
        }
        let y = operation.output().info;
        let problem = match operation.layer {
            Layer::Conv(conv) => {
                let sweeps = Sweeps::new(x, conv.window_axes(x.shape(), w.shape()))?;
                Self::convolution(terms, [x, w, y], conv.groups, Gathering { sweeps, crop: None })
            }
            Layer::TransposeConv(conv) => {
                Self::convolution(terms, [x, w, y], conv.groups, scattering(conv, x, w)?)
            }
            Layer::MatMul(matmul) => Self::matrices(terms, matmul, x, w),
            layer => return Err(Unsupported::Operator(layer.name().to_owned())),
        };
        let problem = problem.map_err(|_| Unsupported::shape("input", x, "it must fit the weights"))?;
        for Rows { matrices, rows, len, .. } in [problem.x, problem.w] {
            let padded = (matrices * rows).saturating_mul(len.next_multiple_of(problem.lanes()));
            at_most("the number of elements in a padded operand", padded, MAX_ELEMENTS)?;
        }
        Ok(problem)
    }

    fn convolution(
        terms: Terms,
        [x, w, y]: [&TensorInfo; 3],
        groups: usize,
        gathering: Gathering,
    ) -> inferrite_core::Result<Self> {
        let pixels = |image: &TensorInfo| image.shape().around(image.rank() - 1).outer;
        let (outputs, len) = (w.shape()[0], w.shape()[w.rank() - 1]);
        let taps = gathering.sweeps.area(|sweep| sweep.kernel);
        let pointwise = |sweep: &WindowAxis| {
            (sweep.kernel, sweep.stride, sweep.pad_before, sweep.output) == (1, 1, 0, sweep.input)
        };
        Ok(Self {
            terms,
            input_type: x.dtype(),
            x: Rows { matrices: 1, rows: pixels(x).saturating_mul(groups), len, transposed: false },
            w: Rows { matrices: 1, rows: outputs * taps, len, transposed: false },
            rows: pixels(y),
            columns: outputs / groups,
            taps,
            gathering: Some(gathering).filter(|it| it.crop.is_some() || !it.sweeps.0.iter().all(pointwise)),
            groups,
            batch: [Shape::SCALAR; 3],
            weight_rows: Shape::new(&[outputs])?,
            grids: Shape::collect((0..x.rank()).map(|axis| if axis == 0 { x.shape()[0] } else { 1 }))?,
        })
    }

    fn matrices(
        terms: Terms,
        matmul: &MatMul,
        a: &TensorInfo,
        b: &TensorInfo,
    ) -> inferrite_core::Result<Self> {
        let MatMulDims { batch, m, k, n } = matmul.dims(a.shape(), b.shape())?;
        let leading = |matrix: &TensorInfo| Shape::new(&matrix.shape()[..matrix.rank() - 2]);
        let (of_a, of_b) = (leading(a)?, leading(b)?);
        // With one matrix of weights, the input's matrices are one tall one.
        let (rows, batch) = if of_b.elements() == 1 {
            (of_a.elements() * m, [Shape::SCALAR; 3])
        } else {
            (m, [of_a, of_b, batch])
        };
        let per_row = matmul.dynamic_range == DynamicRange::PerRow;
        Ok(Self {
            terms,
            input_type: a.dtype(),
            x: Rows { matrices: of_a.elements(), rows: m, len: k, transposed: matmul.transpose_a && m > 1 },
            w: Rows { matrices: of_b.elements(), rows: n, len: k, transposed: !matmul.transpose_b && n > 1 },
            rows,
            columns: n,
            taps: 1,
            gathering: None,
            groups: 1,
            batch,
            weight_rows: Shape::collect(of_b.iter().copied().chain([1, n]))?,
            grids: if per_row { Shape::collect(of_a.iter().copied().chain([m, 1]))? } else { Shape::SCALAR },
        })
    }

    /// The type of the input's terms.
    pub(super) fn arithmetic(&self) -> DataType {
        if self.terms == Terms::Dynamic { DataType::U8 } else { self.input_type }
    }

    /// The terms in a chunk.
    pub(super) fn lanes(&self) -> usize {
        CHUNK / self.arithmetic().size()
    }

    /// The chunks of one tap.
    pub(super) fn chunks(&self) -> usize {
        self.x.len.div_ceil(self.lanes())
    }

    /// The chunks of one sum.
    pub(super) fn depth(&self) -> usize {
        self.taps * self.chunks()
    }

    pub(super) fn products(&self) -> usize {
        self.groups * self.batch[2].elements()
    }
}

fn scattering(conv: &TransposeConv, x: &TensorInfo, w: &TensorInfo) -> Result<Gathering, Unsupported> {
    let sweep = |axis: usize| WindowAxis {
        input: x.shape()[axis + 1],
        output: conv.output[axis],
        kernel: w.shape()[axis + 1],
        stride: conv.strides[axis],
        dilation: conv.dilations[axis],
        ..WindowAxis::UNIT
    };
    let sweeps = Sweeps::new(x, Ok((0..conv.output.len()).map(sweep).collect()))?;
    let crop = [2, 1].map(|from_end| conv.crop.len().checked_sub(from_end).map_or(0, |axis| conv.crop[axis]));
    crop.iter().try_for_each(|crop| at_most("the crop", crop.unsigned_abs(), MAX_EXTENT))?;
    Ok(Gathering { sweeps, crop: Some(crop) })
}
