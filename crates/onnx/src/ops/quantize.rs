//! Quantizing and dequantizing.
//!
//! ONNX's tensors are plain integers whose scales travel beside them. Where the model stores the scales, the
//! integers are reinterpreted as a quantized type, from which the runtime makes integer layers. Scales that a
//! run computes, and scales for blocks, are applied by plain arithmetic.

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, ReduceOp, UnaryOp};
use inferrite_core::{
    Constant, DataType, ElementType, Layer, StatedQuantization, StaticGraph, TensorInfo, ValueId, ensure,
    invalid,
};

use super::Operator;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};
use crate::tensor::data_type;

pub const OPERATORS: &[Operator] = &[
    ("DequantizeLinear", dequantize_linear),
    ("DynamicQuantizeLinear", |n| n.lower(|g, [x], []| dynamic_quantize(g, x))),
    ("QuantizeLinear", quantize_linear),
];

/// Joins scales and zero points, of which one may stand for all. Their axis is left to the caller.
fn quantization(scale: &Constant, zero: Option<&Constant>) -> Lowered<StatedQuantization> {
    ensure!(scale.info().dtype().is_float(), "scales must be floats, not {}", scale.info());
    let mut scales: Vec<_> = scale.read()?.view().to_f64s().into_iter().map(|scale| scale as f32).collect();
    let zeros = zero.map_or(Ok(vec![0]), |zero| zero.read()?.view().to_i64s())?;
    let zeros =
        zeros.into_iter().map(|zero| i32::try_from(zero).map_err(|_| invalid!("{zero} is no zero point")));
    let mut zeros: Vec<_> = zeros.collect::<Lowered<_>>()?;
    match (&scales[..], &zeros[..]) {
        (_, &[zero]) => zeros.resize(scales.len(), zero),
        (&[scale], _) => scales.resize(zeros.len(), scale),
        _ => {}
    }
    StatedQuantization::per_axis(0, &scales, &zeros)
}

/// A scale and a zero point among a node's inputs. If the model stores both, they are checked and read once.
pub struct Scales(Option<StatedQuantization>);

impl Scales {
    /// Reads the inputs at `scale` and after it, which belong to the tensor called `name`.
    pub fn read(n: &Node, name: Option<&String>, scale: usize) -> Result<Self> {
        let zero = scale + 1;
        let stored = n.stored(scale).filter(|_| n.input(zero).is_none() || n.stored(zero).is_some());
        let sizes = stored.into_iter().chain(n.stored(zero)).map(|constant| constant.info().elements());
        n.importer.count_copy(sizes.max().unwrap_or(0) * size_of::<f32>())?;
        let read = stored.map(|scale| quantization(scale, n.stored(zero))).transpose();
        Ok(Self(read.map_err(|error| about(name, error))?))
    }

    /// The quantization along `axis`. Asking for scales that only a run can tell cuts the plan.
    pub fn get(
        &self,
        g: &StaticGraph,
        scale: ValueId,
        zero: Option<ValueId>,
        axis: usize,
    ) -> Lowered<StatedQuantization> {
        if let Some(quantization) = &self.0 {
            return Ok(quantization.along(axis));
        }
        let known = |value| g.known(value).ok_or(inferrite_core::Error::NotKnown(value));
        Ok(quantization(known(scale)?, zero.map(known).transpose()?)?.along(axis))
    }

    /// Plain integers as the quantized type that they stand for.
    pub fn attach(
        &self,
        g: &mut StaticGraph,
        x: ValueId,
        scale: ValueId,
        zero: Option<ValueId>,
        axis: usize,
    ) -> Lowered {
        self.get(g, scale, zero, axis)?.restate(g, x)
    }

    /// The type of a result with one scale, which is stored as its zero point is, or else as `default`.
    /// [`Self::store`] then gives the node's output.
    pub fn element(
        &self,
        g: &StaticGraph,
        scale: ValueId,
        zero: Option<ValueId>,
        default: DataType,
    ) -> Lowered<ElementType> {
        self.get(g, scale, zero, 0)?.restated_type(zero.map_or(default, |zero| g.dtype(zero)))
    }

    /// A result of the type that [`Self::element`] gave, as plain integers.
    pub fn store(&self, g: &mut StaticGraph, y: ValueId, scale: ValueId, zero: Option<ValueId>) -> Lowered {
        self.get(g, scale, zero, 0)?.store(g, y)
    }
}

fn about(name: Option<&String>, error: inferrite_core::Error) -> crate::Error {
    crate::Error::from(error).within(format!("tensor {:?}", name.map_or("", String::as_str)))
}

/// What `QuantizeLinear` and `DequantizeLinear` share.
struct Linear {
    scales: Scales,
    axis: i64,
    block: usize,
    output_type: Option<DataType>,
}

impl Linear {
    fn read(n: &mut Node, name: Option<&String>) -> Result<Self> {
        let (axis, block) = (n.or("axis", 1)?, n.or("block_size", 0)?);
        let scales = if block == 0 { Scales::read(n, name, 1)? } else { Scales(None) };
        let linear = Self { scales, axis, block, output_type: optional_type(n, "output_dtype")? };
        if let (Some(quantization), Some(x)) = (&linear.scales.0, n.stored(0)) {
            let axis = linear
                .axis(x.info(), quantization.zero_points().len())
                .map_err(|error| about(name, error))?;
            let element = quantization.along(axis).restated_type(DataType::I64)?;
            TensorInfo::new(element, x.info().shape()).map_err(|error| about(name, error))?;
        }
        Ok(linear)
    }

    /// The axis that so many scales run along.
    fn axis(&self, x: &TensorInfo, count: usize) -> Lowered<usize> {
        match (count, x.rank()) {
            (1, _) => Ok(0),
            // Exporters leave the default axis on the biases that they quantize.
            (_, 1) if self.axis == 1 => Ok(0),
            _ => x.shape().axis(self.axis),
        }
    }

    /// The quantization of `x`, if no run is needed to know it and a type can hold it.
    fn known(
        &self,
        g: &StaticGraph,
        x: ValueId,
        scale: ValueId,
        zero: Option<ValueId>,
    ) -> Lowered<Option<StatedQuantization>> {
        if self.block > 0 || [scale].into_iter().chain(zero).any(|value| g.known(value).is_none()) {
            return Ok(None);
        }
        let quantization = self.scales.get(g, scale, zero, 0)?;
        Ok(Some(quantization.along(self.axis(g.info(x), quantization.zero_points().len())?)))
    }

    /// Shapes scales or zero points to broadcast to `x`, as this type.
    fn spread(&self, g: &mut StaticGraph, x: ValueId, factors: ValueId, dtype: DataType) -> Lowered {
        let (factors, shape, count) = (g.cast(factors, dtype)?, g.shape(x), g.info(factors).elements());
        let axis = self.axis(g.info(x), count)?;
        if count == 1 {
            return g.reshape(factors, &[]);
        }
        if self.block == 0 {
            ensure!(count == shape[axis], "{count} scales do not match axis {axis} of shape {shape}");
            return g.along_axis(factors, axis, shape.rank());
        }
        let blocks = shape.with(axis, shape[axis].div_ceil(self.block))?;
        ensure!(g.shape(factors) == blocks, "scales and zero points for blocks must have shape {blocks}");
        let positions = g.iota(shape[axis], 0)?;
        let block = g.div(positions, self.block as f64)?;
        g.gather(factors, axis, block)
    }
}

/// A type attribute in which 0 means none.
fn optional_type(n: &mut Node, name: &str) -> Result<Option<DataType>> {
    n.get(name)?.filter(|&code| code != 0).map(data_type).transpose()
}

pub fn quantize_linear(n: &mut Node) -> Outputs {
    // This only applies to 8-bit floats, which are refused as types.
    n.irrelevant("saturate");
    let (linear, precision) = (Linear::read(n, n.proto.output.first())?, optional_type(n, "precision")?);
    n.lower(move |g, [x, scale], [zero]| {
        let stored = zero.map(|zero| g.dtype(zero)).or(linear.output_type).unwrap_or(DataType::U8);
        ensure!(
            stored.is_integer() && linear.output_type.is_none_or(|stated| stated == stored),
            "cannot quantize to {stored}"
        );
        // A precision that the file states is meant to round the input.
        let x = precision.map_or(Ok(x), |stated| g.cast(x, stated).map(|x| g.as_stored(x)))?;
        let precision = precision.unwrap_or(g.dtype(scale));
        let x = g.cast(x, precision)?;
        // A division by a scale of zero saturates, which only the arithmetic below reproduces.
        if let Some(stated) = linear.known(g, x, scale, zero)?.filter(|stated| stated.as_positive().is_some())
        {
            let y = g.layer(Layer::Quantize(stated.restated_type(stored)?), [x])?;
            return stated.store(g, y);
        }
        let scale = linear.spread(g, x, scale, precision)?;
        let zero = zero.map(|zero| linear.spread(g, x, zero, DataType::F32)).transpose()?;
        quantize(g, x, scale, zero, stored)
    })
}

/// Quantizes by arithmetic, with a zero point that is an `f32`.
fn quantize(g: &mut StaticGraph, x: ValueId, scale: ValueId, zero: Option<ValueId>, to: DataType) -> Lowered {
    let steps = g.div(x, scale)?;
    round_steps(g, steps, zero, to)
}

/// Rounds a real number of steps, adds a zero point that is an `f32`, and saturates.
pub fn round_steps(g: &mut StaticGraph, steps: ValueId, zero: Option<ValueId>, to: DataType) -> Lowered {
    let steps = g.unary(UnaryOp::Round, steps)?;
    let mut steps = g.cast(steps, DataType::F32)?;
    // NaN, such as zero over a scale of zero, becomes the least stored value. The cast would make it 0.
    if to.quantized_range().is_some_and(|(least, _)| least < 0) {
        let is_number = g.compare(CompareOp::Equal, steps, steps)?;
        steps = g.select(is_number, steps, f64::NEG_INFINITY)?;
    }
    let shifted = g.add_bias(steps, zero)?;
    g.cast(shifted, to)
}

pub fn dequantize_linear(n: &mut Node) -> Outputs {
    let linear = Linear::read(n, n.proto.input.first())?;
    n.lower(move |g, [x, scale], [zero]| {
        let output = linear.output_type.unwrap_or(g.dtype(scale));
        if let Some(quantization) = linear.known(g, x, scale, zero)? {
            let x = quantization.restate(g, x)?;
            return g.layer(Layer::Dequantize(output), [x]);
        }
        let mut steps = g.cast(x, DataType::F32)?;
        if let Some(zero) = zero {
            let zero = linear.spread(g, x, zero, DataType::F32)?;
            steps = g.sub(steps, zero)?;
        }
        let scale = linear.spread(g, x, scale, DataType::F32)?;
        let y = g.mul(steps, scale)?;
        g.cast(y, output)
    })
}

/// The values, scale and zero point on the grid of `QuantParams::covering`.
fn dynamic_quantize(g: &mut StaticGraph, x: ValueId) -> Lowered<[ValueId; 3]> {
    let mut bound = |reduce, widen| {
        let extreme = g.reduce(reduce, x, Axes::all(&g.shape(x)))?;
        let extreme = g.reshape(extreme, &[])?;
        g.binary(widen, extreme, 0.0)
    };
    let (least, greatest) = (bound(ReduceOp::Min, BinaryOp::Min)?, bound(ReduceOp::Max, BinaryOp::Max)?);
    let range = g.sub(greatest, least)?;
    let step = g.div(range, 255.0)?;
    let usable = g.compare(CompareOp::GreaterOrEqual, step, f32::MIN_POSITIVE)?;
    let scale = g.select(usable, step, 1.0)?;
    let depth = g.unary(UnaryOp::Neg, least)?;
    let zero = quantize(g, depth, scale, None, DataType::U8)?;
    let offset = g.cast(zero, DataType::F32)?;
    Ok([quantize(g, x, scale, Some(offset), DataType::U8)?, scale, zero])
}
