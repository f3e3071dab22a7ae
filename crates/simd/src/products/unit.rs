//! Products with constant weights: validation, and the layers that fuse with them.

use inferrite_core::backend::{Operand, Operation, Unsupported};
use inferrite_core::layer::{BinaryOp, Conv, DynamicRange, MatMul, UnaryOp};
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{AxisSplit, Constant, DataType, Layer, TensorInfo, ValueId};
use inferrite_kernels::unary::Function;

use super::filter::Filter;
use super::geometry::{Geometry, reach};

/// How a product computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Float,
    /// From bytes to exact sums in `i32`.
    Sums(ByteInput),
    /// From bytes to bytes on this grid.
    Requantize(ByteInput, QuantParams),
    /// From floats to floats, through bytes: this many input pixels share a grid.
    Dynamic(usize),
    /// From 16-bit integers, with sums in `i64`.
    Wide,
}

/// What 8-bit activations stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ByteInput {
    pub signed: bool,
    pub zero_point: i32,
    pub scale: f32,
}

impl ByteInput {
    pub fn of(info: &TensorInfo) -> Option<Self> {
        let QuantParams { scale, zero_point, .. } =
            QuantParams::of(info).filter(|_| info.dtype().size() == 1)?;
        Some(Self { signed: info.dtype() == DataType::I8, zero_point, scale })
    }
}

impl Arithmetic {
    /// `shared` is the number of pixels that would share a dynamic grid.
    pub fn of(operation: &Operation<'_>, shared: usize) -> Result<Self, Unsupported> {
        let (input, weights, output) =
            (operation.input(0).info, operation.input(1).info, operation.output().info);
        if weights.is_quantized() && weights.dtype().size() > 1 {
            return Err(Unsupported::element("weights", weights));
        }
        match (input.dtype(), ByteInput::of(input), QuantParams::of(output)) {
            (DataType::F32, ..) if weights.is_quantized() => Ok(Self::Dynamic(shared)),
            (DataType::F32, ..) => Ok(Self::Float),
            (_, Some(bytes), None) => Ok(Self::Sums(bytes)),
            (_, Some(bytes), Some(grid)) if output.dtype().size() == 1 => Ok(Self::Requantize(bytes, grid)),
            (_, Some(_), Some(_)) => Ok(Self::Wide),
            (DataType::I16, ..) if input.is_quantized() => Ok(Self::Wide),
            _ => Err(Unsupported::element("input", input)),
        }
    }

    /// The bytes of one element of a stage's input and of its output.
    pub fn sizes(&self) -> [usize; 2] {
        match self {
            Self::Float => [4, 4],
            Self::Requantize(..) => [1, 1],
            Self::Sums(_) | Self::Dynamic(_) | Self::Wide => [1, 4],
        }
    }
}

/// The addition of a quantized residual to requantized results.
#[derive(Clone, Copy, Debug)]
pub(super) struct QuantizedSum {
    pub addend: ByteInput,
    pub own_scale: f32,
    pub grid: QuantParams,
    pub clamp: Option<[f32; 2]>,
}

/// A product with constant weights, and the elementwise layers after it that it does on the way out.
#[derive(Clone, Debug)]
pub(super) struct Unit<'a> {
    pub geometry: Geometry,
    pub arithmetic: Arithmetic,
    pub input: Operand<'a>,
    pub filter: Filter<'a>,
    pub bias: Option<&'a Constant>,
    /// Added to the results.
    pub residual: Option<ValueId>,
    /// The bounds of real results: after the residual for floats, and before it for bytes.
    pub clamp: Option<[f32; 2]>,
    pub sum: Option<QuantizedSum>,
    /// Applied last, to float results.
    pub function: Option<Function>,
    /// Applied last, to bytes.
    pub table: Option<Box<[u8; 256]>>,
    pub output: Operand<'a>,
    /// How many layers of the chain this covers.
    pub layers: usize,
}

impl<'a> Unit<'a> {
    pub fn conv(conv: &Conv, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let (input, filter) = (operation.input(0).info, operation.input(1).info.shape());
        let sweeps = conv
            .window_axes(input.shape(), filter)
            .map_err(|_| Unsupported::setting("window", &conv.window))?;
        let channels = input.shape()[input.rank() - 1];
        let geometry = Geometry::conv(input.shape()[0], &sweeps, channels, filter[0], conv.groups);
        // Windows are staged with their padding, which must not dwarf the image.
        let padded =
            sweeps.iter().fold(channels, |size, sweep| size.saturating_mul(reach(sweep, sweep.output)));
        let limit = input.elements().saturating_mul(64).max(1 << 24);
        if padded > limit {
            return Err(Unsupported::Limit { what: "the padded image's size", value: padded, limit });
        }
        let arithmetic = Arithmetic::of(operation, geometry.input_pixels() / geometry.batch.max(1))?;
        Self::new(operation, geometry, arithmetic, false)
    }

    /// Whether a matrix product is of plain rows and one matrix of weights.
    pub fn fits(matmul: &MatMul, operation: &Operation<'_>) -> bool {
        let weights = operation.input(1).info.shape();
        !matmul.transpose_a
            && weights.elements() > 0
            && weights[..weights.rank() - 2].iter().all(|&extent| extent == 1)
    }

    pub fn matmul(matmul: &MatMul, operation: &Operation<'a>) -> Result<Self, Unsupported> {
        let (input, output) = (operation.input(0).info.shape(), operation.output().info.shape());
        let AxisSplit { outer: rows, len: depth, .. } = input.around(input.rank() - 1);
        let shared = if matmul.dynamic_range == DynamicRange::PerRow { 1 } else { rows };
        let geometry = Geometry::matrix(rows, depth, output[output.rank() - 1]);
        Self::new(operation, geometry, Arithmetic::of(operation, shared)?, !matmul.transpose_b)
    }

    pub fn new(
        operation: &Operation<'a>,
        geometry: Geometry,
        arithmetic: Arithmetic,
        transposed: bool,
    ) -> Result<Self, Unsupported> {
        let input = operation.input(0);
        if input.info.elements() == 0 {
            return Err(Unsupported::shape("input", input.info, "it must not be empty"));
        }
        // Each half of a wide product is summed in `i32`.
        let (length, limit) = (geometry.taps() * geometry.depth(), i32::MAX as usize / (255 * 255));
        if arithmetic == Arithmetic::Wide && length > limit {
            return Err(Unsupported::Limit { what: "the length of a 16-bit sum", value: length, limit });
        }
        let constant = operation.input(1).constant.ok_or(Unsupported::NotConstant("the weights"))?;
        let bias =
            operation.optional(2).map(|bias| bias.constant.ok_or(Unsupported::NotConstant("the bias")));
        Ok(Self {
            geometry,
            arithmetic,
            input,
            filter: Filter { constant, transposed, spread: 1 },
            bias: bias.transpose()?,
            residual: None,
            clamp: None,
            sum: None,
            function: None,
            table: None,
            output: operation.output(),
            layers: 1,
        })
    }

    /// Takes on as many of the following layers as fit the order: residual, bounds, function.
    pub fn absorb(&mut self, following: &[Operation<'a>]) {
        for operation in following {
            if operation.outputs.len() != 1 || self.absorb_one(operation).is_none() {
                return;
            }
            (self.output, self.layers) = (operation.output(), self.layers + 1);
        }
    }

    fn absorb_one(&mut self, operation: &Operation<'a>) -> Option<()> {
        let (before, after) = (self.output.info, operation.output().info);
        let float = matches!(self.arithmetic, Arithmetic::Float | Arithmetic::Dynamic(_));
        let bytes = matches!(self.arithmetic, Arithmetic::Requantize(..));
        let activated = self.function.is_some() || self.table.is_some();
        let clamp = self.sum.as_mut().map_or(&mut self.clamp, |sum| &mut sum.clamp);
        match *operation.layer {
            Layer::Binary(BinaryOp::Add) if !activated && self.residual.is_none() => {
                let other = [0, 1]
                    .map(|index| operation.input(index))
                    .into_iter()
                    .find(|x| x.id != self.output.id)?;
                if other.info.shape() != before.shape() {
                    return None;
                }
                if bytes && !self.geometry.is_depthwise() && after.dtype().size() == 1 {
                    let (addend, own_scale, grid) =
                        (ByteInput::of(other.info)?, QuantParams::of(before)?.scale, QuantParams::of(after)?);
                    // With a much finer grid for the sum, `f32` would not get within a step of it.
                    (addend.scale.max(own_scale) / grid.scale < 1024.0).then_some(())?;
                    self.sum = Some(QuantizedSum { addend, own_scale, grid, clamp: None });
                } else if !float || clamp.is_some() {
                    return None;
                }
                self.residual = Some(other.id);
                Some(())
            }
            Layer::Unary(UnaryOp::Clamp { min, max })
                if (float || bytes) && !activated && clamp.is_none() && after == before =>
            {
                (min <= max).then(|| *clamp = Some([min, max]))
            }
            Layer::Unary(op) if float && self.function.is_none() => {
                crate::layers::function(op).map(|function| self.function = Some(function))
            }
            Layer::Unary(op) if bytes && after.dtype().size() == 1 => {
                let step =
                    unary_table(op, before.dtype(), &QuantParams::of(before)?, &QuantParams::of(after)?);
                let table =
                    self.table.as_ref().map_or(step, |earlier| earlier.map(|byte| step[usize::from(byte)]));
                self.table = Some(Box::new(table));
                Some(())
            }
            _ => None,
        }
    }

    /// Has this unit write, and the `next` one read, bytes of the given sign that stand for the same values.
    pub fn hand_over(&mut self, next: &mut Self, signed: bool) {
        let (Arithmetic::Requantize(_, grid), Arithmetic::Requantize(input, _)) =
            (&mut self.arithmetic, &mut next.arithmetic)
        else {
            return;
        };
        let shift = 128 * (i32::from(input.signed) - i32::from(signed));
        *input = ByteInput { signed, zero_point: input.zero_point + shift, ..*input };
        if let Some(table) = &mut self.table {
            table.iter_mut().for_each(|byte| *byte ^= shift as u8);
        } else {
            let grid = self.sum.as_mut().map_or(grid, |sum| &mut sum.grid);
            *grid = QuantParams {
                zero_point: grid.zero_point + shift,
                min: grid.min + i64::from(shift),
                max: grid.max + i64::from(shift),
                ..*grid
            };
        }
    }

    /// The operands that a run reads: the input, then any residual.
    pub fn reads(&self) -> Vec<ValueId> {
        [self.input.id].into_iter().chain(self.residual).collect()
    }
}
