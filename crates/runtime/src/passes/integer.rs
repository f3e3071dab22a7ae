//! Float layers between `Dequantize` and `Quantize` become the integer layers that they stand for.

use inferrite_core::layer::{BinaryOp, ReduceOp, UnaryOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, Layer, Quantization, Tensor, ValueId, f16};

use super::Editor;
use super::dequantize::{fold, only_picks};
use super::matching::{REACH, channel_axis};

/// Products may fill half of an `i32`, which leaves the rest to the bias.
const MAX_SUM: usize = 1 << 30;

/// The layers between `Dequantize`s and a `Quantize` compute on the stored values.
///
/// What must hold:
/// - The result has one grid of at most 16 bits, and the floats on the way [can hold](holds) each grid.
/// - One layer at most does arithmetic. Those after it only pick or clamp, which commutes with rounding.
/// - No NaN reaches a clamp or a maximum: they keep NaN, but not the least stored value that it becomes.
/// - A product's sums, with their bias, fit the integers that they wrap in.
pub fn absorb_quantize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Quantize(to), x) = editor.source(y)? else { return None };
    let fits = to.dtype.size() <= 2 && to.quantization.as_ref()?.axis().is_none() && holds(editor, x, to);
    let to = fits.then(|| to.clone())?;
    integer(editor, x, &to, REACH)
}

/// Whether the float type of `reals` has a finite value well within a step of each one of a quantized type.
fn holds(editor: &Editor, reals: ValueId, quantized: &ElementType) -> bool {
    let largest = match editor.info(reals).dtype() {
        DataType::F32 => f32::MAX,
        DataType::F16 if quantized.dtype.size() == 1 => f16::MAX.to_f32(),
        _ => return false,
    };
    let is_finite =
        |grid: QuantParams| [grid.min, grid.max].iter().all(|&end| grid.dequantize(end).abs() <= largest);
    let count = quantized.quantization.as_ref().map_or(0, |quantization| quantization.scales().len());
    (0..count).all(|index| QuantParams::at(quantized, index).is_some_and(is_finite))
}

/// The quantized value that `reals` are the real numbers of, if none of them overflowed or was rounded coarsely.
fn faithfully_stored(editor: &Editor, reals: ValueId) -> Option<ValueId> {
    editor.stored(reals).filter(|&stored| holds(editor, reals, editor.info(stored).element()))
}

/// Whether a float value, which the last `depth` layers compute from quantized ones, could be NaN.
fn may_be_nan(editor: &Editor, value: ValueId, depth: usize) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    if editor.known(value).is_some() {
        return !editor.floats(value).is_ok_and(|numbers| numbers.iter().all(|number| !number.is_nan()));
    }
    let Some(node) = editor.producer(value).filter(|_| depth > 0) else { return true };
    match &node.layer {
        Layer::Dequantize(_) => false,
        Layer::Unary(Sqrt | Rsqrt | Log | Asin | Acos | Acosh | Atanh) => true,
        Layer::Binary(Div | FloorDiv | Mod | Rem | Pow) => true,
        Layer::Reduce(reduce) if reduce.op == ReduceOp::Product => true,
        _ => {
            // Beyond a value that others read, the search could branch without bound.
            let follows = |x: ValueId| editor.is_fixed(x) || editor.stored(x).or(editor.sole(x)).is_some();
            let mut floats = node.inputs.iter().flatten().filter(|&&x| editor.is_float(x));
            floats.any(|&x| !follows(x) || may_be_nan(editor, x, depth - 1))
        }
    }
}

/// Adds integer layers that give the float value `x` on the grid `to`, looking `depth` layers back at most.
fn integer(editor: &mut Editor, x: ValueId, to: &ElementType, depth: usize) -> Option<ValueId> {
    if let Some(stored) = faithfully_stored(editor, x).or(editor.known(x).map(|_| x)) {
        return editor.build(|graph| graph.convert(stored, to));
    }
    let ((layer, mut inputs), depth) = (editor.parts(editor.sole(x)?)?, depth.checked_sub(1)?);
    if let Some(product) = Product::giving(editor, x) {
        return product.requantized(editor, to);
    }
    let alike = |&input: &ValueId| {
        faithfully_stored(editor, input).filter(|&stored| editor.info(stored).dtype() == to.dtype)
    };
    let stored: Option<Vec<_>> = inputs.iter().flatten().map(alike).collect();
    let carried = match (&layer, stored) {
        (Layer::Cumulative(_) | Layer::LayerNorm(_), _) => return None,
        (_, Some(stored)) if layer.requantizes() && !layer.is_product() => {
            return editor.add_as(layer, stored, to);
        }
        (Layer::Unary(UnaryOp::Clamp { .. }) | Layer::Pool(_), _) if may_be_nan(editor, x, REACH) => {
            return None;
        }
        // Rounding keeps order, so it can come before these as well as after.
        (Layer::Concat(_) | Layer::Pad(_), _) => inputs.len(),
        (Layer::Unary(UnaryOp::Clamp { .. }), _) => 1,
        _ if only_picks(&layer) => 1,
        _ => return None,
    };
    for input in inputs[..carried].iter_mut().flatten() {
        *input = integer(editor, *input, to, depth)?;
    }
    editor.add(layer, inputs)
}

/// A product of quantized operands whose result stays a float is still summed in integers, and scaled then.
///
/// Its operands must have 8 bits, its sums must fit `i32`, and their scale must be a normal `f32`. The bias stays
/// a float, so it may have any value.
pub fn exact_sums(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    editor.source(y).filter(|(layer, _)| layer.is_product() && editor.info(y).dtype() == DataType::F32)?;
    let product = Product::giving(editor, y).filter(|product| product.is_narrow)?;
    let sums = editor.add_as(product.layer, [product.x, product.weights], &DataType::I32.into())?;
    let steps = Tensor::from_slice(&[product.steps.len()], &product.steps);
    let operands =
        [editor.add(Layer::Cast(DataType::F32), [sums])?, editor.build(|graph| Ok(graph.constant(steps?)))?];
    let reals = editor.add(BinaryOp::Mul, operands)?;
    product.bias.map_or(Some(reals), |bias| editor.add(BinaryOp::Add, [reals, bias]))
}

/// A float product of dequantized operands.
struct Product {
    layer: Layer,
    x: ValueId,
    weights: ValueId,
    /// In floats.
    bias: Option<ValueId>,
    channels: usize,
    /// What a unit of the integer sums stands for, in each channel or in all.
    steps: Vec<f32>,
    /// Whether it sums in `i32`.
    is_narrow: bool,
    /// The greatest magnitude of an `i32` sum, without the bias.
    max_sum: usize,
}

impl Product {
    /// The product that computes `y`, itself or with a separate bias.
    fn giving(editor: &Editor, y: ValueId) -> Option<Self> {
        Self::direct(editor, y).or_else(|| {
            editor.either_way(BinaryOp::Add, y).find_map(|[sums, bias]| {
                let product =
                    Self::direct(editor, editor.sole(sums)?).filter(|product| product.bias.is_none())?;
                let fits = editor.is_fixed(bias) && editor.is_per_channel(bias, sums);
                (fits && editor.info(bias).elements() == product.channels)
                    .then_some(Self { bias: Some(bias), ..product })
            })
        })
    }

    fn direct(editor: &Editor, y: ValueId) -> Option<Self> {
        let (layer, x) = editor.source(y).filter(|(layer, _)| layer.is_product())?;
        let (x, weights) = (faithfully_stored(editor, x)?, faithfully_stored(editor, editor.operand(y, 1)?)?);
        let (input, stored) = (editor.info(x), editor.info(weights));
        let channels = stored.shape()[channel_axis(layer, stored.shape())];
        let scale = input.quantization()?.scale(0);
        let steps: Vec<_> = stored.quantization()?.scales().iter().map(|own| scale * own).collect();
        let depth = match layer {
            Layer::MatMul(matmul) => matmul.dims(input.shape(), stored.shape()).ok()?.k,
            _ => stored.elements().checked_div(channels)?,
        };
        let is_narrow = input.dtype().size() == 1 && stored.dtype().size() == 1;
        let centered =
            stored.dtype() == DataType::I8 && stored.quantization()?.zero_points().iter().all(|&z| z == 0);
        let max_sum = depth.saturating_mul(255 * if centered { 128 } else { 255 });
        let fits = (!is_narrow || max_sum <= MAX_SUM) && steps.iter().all(|step| step.is_normal());
        let bias = editor.operand(y, 2);
        fits.then(|| Self { layer: layer.clone(), x, weights, bias, channels, steps, is_narrow, max_sum })
    }

    fn requantized(self, editor: &mut Editor, to: &ElementType) -> Option<ValueId> {
        let bias = match self.bias {
            Some(bias) => Some(self.bias_in_steps(editor, bias, to)?),
            None => None,
        };
        // Backends keep the stored type through a product. Another signedness is the same grid, shifted.
        let (own, grid) = (editor.info(self.x).dtype(), to.quantization.as_ref()?);
        let shift = own.quantized_range()?.0 - to.dtype.quantized_range()?.0;
        let shifted = Quantization::per_tensor(grid.scale(0), grid.zero_point(0) + shift as i32).ok()?;
        let element = (own.size() == to.dtype.size()).then(|| ElementType::quantized(own, shifted))?;
        let y = editor.add_as(self.layer, [Some(self.x), Some(self.weights), bias], &element)?;
        editor.build(|graph| graph.convert(y, to))
    }

    /// The bias as the integers that are added to the sums: those that the model stores, as a rule.
    fn bias_in_steps(&self, editor: &mut Editor, bias: ValueId, to: &ElementType) -> Option<ValueId> {
        let step = |channel: usize| self.steps[channel % self.steps.len()];
        // A change of the bias up to this does not show in the result.
        let negligible = to.quantization.as_ref()?.scale(0) / 4.0;
        let ready = editor.stored(bias).filter(|&stored| {
            let info = editor.info(stored);
            let agrees = |own: &Quantization| {
                let same = |at| own.zero_point(at) == 0 && (own.scale(at) / step(at) - 1.0).abs() < 1e-6;
                (0..self.channels).all(same)
            };
            info.dtype() == DataType::I32 && info.quantization().is_some_and(agrees)
        });
        if let Some(stored) = ready {
            let stored = editor.reshape(stored, &[self.channels])?;
            return if self.is_narrow {
                self.with_headroom(editor, stored, negligible)
            } else {
                Some(stored)
            };
        }
        let reals = if editor.known(bias).is_some() { bias } else { fold(editor, bias)? };
        // Rounding it must not show in the result, and adding it must not overflow.
        let limit = if self.is_narrow { 1e9 } else { 1e18 };
        let fits = |(channel, real): (usize, f64)| {
            step(channel) <= negligible && real.abs() < limit * f64::from(step(channel))
        };
        editor.floats(reals).ok()?.into_iter().enumerate().all(fits).then_some(())?;
        let grid = Quantization::per_axis(0, &self.steps, &vec![0; self.steps.len()]).ok()?;
        let dtype = if self.is_narrow { DataType::I32 } else { DataType::I64 };
        let reals = editor.reshape(reals, &[self.channels])?;
        editor.add(Layer::Quantize(ElementType::quantized(dtype, grid)), [reals])
    }

    /// A stored `i32` bias to which any sum can be added without wrapping.
    ///
    /// Quantizers clip the bias of a nearly dead channel to the type's range. Such a channel's steps are tiny,
    /// so lowering its bias by the greatest sum is `negligible` as a rule, and the layer stays in integers.
    fn with_headroom(&self, editor: &mut Editor, bias: ValueId, negligible: f32) -> Option<ValueId> {
        let limit = f64::from(i32::MAX) - self.max_sum as f64;
        let stored = editor.floats(bias).ok()?;
        if stored.iter().all(|term| term.abs() <= limit) {
            return Some(bias);
        }
        let is_close =
            |(term, &step): (&f64, &f32)| (term.abs() - limit) * f64::from(step) <= negligible.into();
        stored.iter().zip(self.steps.iter().cycle()).all(is_close).then_some(())?;
        let lowered =
            Tensor::from_fn(editor.info(bias).clone(), |channel| stored[channel].clamp(-limit, limit));
        editor.build(|graph| Ok(graph.constant(lowered?)))
    }
}
