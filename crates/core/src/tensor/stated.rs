//! Quantization as a model's file states it, where a scale may be zero or negative.
//!
//! A [`Quantization`] has only positive scales. The front ends convert to one with [`StatedQuantization`].

use std::cmp::Ordering;
use std::sync::Arc;

use crate::layer::BinaryOp;
use crate::{
    BlockQuantization, Constant, DataType, ElementType, Error, Layer, Quantization, Result, StaticGraph,
    Tensor, TensorInfo, ValueId, ensure,
};

/// Stands in where every scale is zero. It is small, so that such a tensor's zero point cannot swamp the other
/// operand of a sum, and yet its products with other scales are normal numbers.
const STAND_IN_SCALE: f32 = f32::EPSILON;

/// Scales and zero points as a model file states them: a scale may be any finite number.
///
/// Layers rely on positive scales, under which stored values have the order of the real ones. So a front end
/// restates the same real numbers with positive scales, which is exact:
///
/// | Stated scale | Positive scale | Stored values and zero point |
/// |---|---|---|
/// | Positive | The same | The same |
/// | Negative | Its magnitude | All bits flipped, which negates their difference |
/// | Zero | The greatest of the others | Each value becomes the zero point |
#[derive(Clone, Debug, PartialEq)]
pub struct StatedQuantization {
    /// The positive scales, with the stated zero points.
    magnitudes: Quantization,
    /// How each stated scale compares with zero, unless all are positive.
    signs: Option<Arc<[Ordering]>>,
}

impl From<Quantization> for StatedQuantization {
    fn from(magnitudes: Quantization) -> Self {
        Self { magnitudes, signs: None }
    }
}

impl StatedQuantization {
    /// A scale and zero point for each index along `axis`. A single pair counts as per-tensor.
    pub fn per_axis(axis: usize, scales: &[f32], zero_points: &[i32]) -> Result<Self> {
        if let Some(scale) = scales.iter().find(|scale| !scale.is_finite()) {
            return Err(Error::Quantization(format!("scale {scale} is not finite")));
        }
        let greatest = scales.iter().map(|scale| scale.abs()).fold(0.0, f32::max);
        let for_zero = if greatest > 0.0 { greatest } else { STAND_IN_SCALE };
        let positive: Vec<_> =
            scales.iter().map(|&scale| if scale == 0.0 { for_zero } else { scale.abs() }).collect();
        let sign = |&scale: &f32| if scale == 0.0 { Ordering::Equal } else { scale.total_cmp(&0.0) };
        let signs = scales.iter().any(|&scale| scale <= 0.0).then(|| scales.iter().map(sign).collect());
        Ok(Self { magnitudes: Quantization::per_axis(axis, &positive, zero_points)?, signs })
    }

    /// The same scales along another axis.
    pub fn along(&self, axis: usize) -> Self {
        Self { magnitudes: self.magnitudes.along(axis), signs: self.signs.clone() }
    }

    /// The axis that the scales run along, if there are several.
    pub fn axis(&self) -> Option<usize> {
        self.magnitudes.axis()
    }

    /// The quantization itself, if every scale is positive and so nothing needs restating.
    pub fn as_positive(&self) -> Option<&Quantization> {
        self.signs.is_none().then_some(&self.magnitudes)
    }

    /// The stated zero points. There are as many as scales.
    pub fn zero_points(&self) -> &[i32] {
        self.magnitudes.zero_points()
    }

    /// The type with positive scales, for values of this stored type.
    pub fn restated_type(&self, dtype: DataType) -> Result<ElementType> {
        let Some(signs) = &self.signs else {
            return Ok(ElementType::quantized(dtype, self.magnitudes.clone()));
        };
        let all_bits = all_bits(dtype)?;
        let restated = |(&zero, sign): (&i32, &Ordering)| if sign.is_lt() { zero ^ all_bits } else { zero };
        let zero_points: Vec<_> = self.zero_points().iter().zip(signs.iter()).map(restated).collect();
        let axis = self.magnitudes.axis().unwrap_or(0);
        Ok(ElementType::quantized(
            dtype,
            Quantization::per_axis(axis, self.magnitudes.scales(), &zero_points)?,
        ))
    }

    /// Adds layers that give the real numbers which `stored` stands for, in the [restated type](Self::restated_type).
    pub fn restate(&self, graph: &mut StaticGraph, stored: ValueId) -> Result<ValueId> {
        let element = self.restated_type(graph.info(stored).dtype())?;
        let restated = self.convert_integers(graph, stored)?;
        graph.layer(Layer::Reinterpret(element), [restated])
    }

    /// The floats of type `to` that `stored` stands for, [in blocks](StaticGraph::dequantize_blocks) that are whole
    /// lines along `axis`, so that a packed constant stays packed. The scales must not run along that axis.
    pub fn dequantize_lines(
        &self,
        graph: &mut StaticGraph,
        stored: ValueId,
        axis: usize,
        to: DataType,
    ) -> Result<ValueId> {
        let shape = graph.shape(stored);
        shape.check_axis(axis)?;
        self.magnitudes.check(graph.dtype(stored), &shape)?;
        ensure!(self.axis() != Some(axis), "a line along axis {axis} has more than one scale");
        let mut for_each_line = |values: Tensor| {
            let values = graph.constant(values);
            let Some(channels) = self.axis() else { return Ok(values) };
            let values = graph.along_axis(values, channels, shape.rank())?;
            graph.broadcast(values, &shape.with(axis, 1)?)
        };
        let mut scales = self.magnitudes.scales().to_vec();
        for (scale, &sign) in scales.iter_mut().zip(self.signs.as_deref().unwrap_or_default()) {
            *scale *= f32::from(sign as i8);
        }
        let scales = for_each_line(Tensor::from_slice(&[scales.len()], &scales)?)?;
        let zero_points = match self.zero_points() {
            points if points.iter().all(|&point| point == 0) => None,
            points => Some(for_each_line(Tensor::from_slice(&[points.len()], points)?)?),
        };
        let integers = graph.strip_quantization(stored)?;
        let block_size = shape[axis].max(1);
        graph.dequantize_blocks(
            BlockQuantization { integers, scales, zero_points, codebook: None, axis, block_size },
            to,
        )
    }

    /// The inverse of [`Self::restate`]: the plain integers that the file means. A scale of zero holds only
    /// the number zero, so it gets its zero point.
    pub fn store(&self, graph: &mut StaticGraph, restated: ValueId) -> Result<ValueId> {
        let plain = graph.layer(Layer::Reinterpret(graph.info(restated).dtype().into()), [restated])?;
        self.convert_integers(graph, plain)
    }

    /// Restates the plain integer bias of a product that has an operand with these scales.
    ///
    /// A bias counts in units of the product of the operands' scales. So it is negated where a negative scale has
    /// become positive, and cleared where the scale was zero. The scales run along its last axis.
    pub fn restate_bias(&self, graph: &mut StaticGraph, bias: ValueId) -> Result<ValueId> {
        let Some(signs) = &self.signs else { return Ok(bias) };
        let info = graph.info(bias).clone();
        let fits = signs.len() == 1 || info.shape().last() == Some(&signs.len());
        ensure!(fits, "the bias {info} does not fit {} scales", signs.len());
        let factors = signs.iter().map(|&sign| sign as i32).collect();
        let factors = table(graph, TensorInfo::new(info.dtype(), &[signs.len()])?, factors)?;
        graph.layer(BinaryOp::Mul, [bias, factors])
    }

    /// Turns stated integers into restated ones, or back: the operation is the same.
    ///
    /// It is `(x & and_mask) ^ xor_mask`, with a pair of masks for each scale:
    ///
    /// | Stated scale | `and_mask` | `xor_mask` | Result |
    /// |---|---|---|---|
    /// | Positive | All bits | 0 | `x` |
    /// | Negative | All bits | All bits | `!x` |
    /// | Zero | 0 | The zero point | The zero point |
    fn convert_integers(&self, graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
        let Some(signs) = &self.signs else { return Ok(x) };
        let info = graph.info(x).clone();
        self.magnitudes.check(info.dtype(), info.shape())?;
        let all_bits = all_bits(info.dtype())?;
        let and_masks = signs.iter().map(|sign| if sign.is_eq() { 0 } else { all_bits });
        let xor_masks = signs.iter().zip(self.zero_points()).map(|(sign, &zero_point)| match sign {
            Ordering::Less => all_bits,
            Ordering::Equal => zero_point,
            Ordering::Greater => 0,
        });
        let extent = |axis| if Some(axis) == self.magnitudes.axis() { signs.len() } else { 1 };
        let mask_info = info.with_shape(&(0..info.rank()).map(extent).collect::<Vec<_>>())?;
        let and_masks = table(graph, mask_info.clone(), and_masks.collect())?;
        let xor_masks = table(graph, mask_info, xor_masks.collect())?;
        let x = graph.layer(BinaryOp::And, [x, and_masks])?;
        graph.layer(BinaryOp::Xor, [x, xor_masks])
    }
}

/// The value of a stored type that has every bit set: -1 if it is signed, and its greatest value if not.
fn all_bits(dtype: DataType) -> Result<i32> {
    let (min, max) =
        dtype.quantized_range().ok_or_else(|| Error::Quantization(format!("{dtype} cannot be quantized")))?;
    Ok((min + max) as i32)
}

/// Adds a constant whose id is a hash of these values, and so is the same in every plan.
fn table(graph: &mut StaticGraph, info: TensorInfo, values: Vec<i32>) -> Result<ValueId> {
    let recipe = values.clone();
    let own_info = info.clone();
    let compute = move || Tensor::from_fn(own_info.clone(), |index| values[index].into());
    Ok(graph.constant(Constant::derived(info, recipe, &[], compute)?))
}
