//! Float layers between `Dequantize` and `Quantize` become the integer layers that they stand for.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Tensor, ValueId};

use super::Editor;
use super::dequantize::{fold, only_picks};
use super::matching::{REACH, channel_axis, is_product};

/// Products may fill half of an `i32`, which leaves the rest to the bias.
const MAX_SUM: usize = 1 << 30;

pub fn absorb_quantize(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Quantize(to), x) = editor.source(y)? else { return None };
    let fits = to.dtype.size() <= 2 && to.quantization.as_ref()?.axis().is_none() && editor.is_float(x);
    let to = fits.then(|| to.clone())?;
    integer(editor, x, &to, REACH)
}

/// Adds integer layers that give the float value `x` on the grid `to`, looking `depth` layers back at most.
fn integer(editor: &mut Editor, x: ValueId, to: &ElementType, depth: usize) -> Option<ValueId> {
    if let Some(stored) = editor.stored(x).or(editor.known(x).map(|_| x)) {
        return editor.build(|graph| graph.convert(stored, to));
    }
    let ((layer, mut inputs), depth) = (editor.parts(editor.sole(x)?)?, depth.checked_sub(1)?);
    if let Some(product) = Product::giving(editor, x) {
        return product.requantized(editor, to);
    }
    let alike =
        |&input: &ValueId| editor.stored(input).filter(|&stored| editor.info(stored).dtype() == to.dtype);
    let stored: Option<Vec<_>> = inputs.iter().flatten().map(alike).collect();
    let carried = match (&layer, stored) {
        (Layer::Cumulative(_) | Layer::LayerNorm(_), _) => return None,
        (_, Some(stored)) if layer.requantizes() && !is_product(&layer) => {
            return editor.add_as(layer, stored, to);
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
pub fn exact_sums(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    editor.source(y).filter(|(layer, _)| is_product(layer) && editor.info(y).dtype() == DataType::F32)?;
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
        let (layer, x) = editor.source(y).filter(|(layer, _)| is_product(layer))?;
        let (x, weights) = (editor.stored(x)?, editor.stored(editor.operand(y, 1)?)?);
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
        let max_depth = MAX_SUM / 255 / if centered { 128 } else { 255 };
        let fits = (!is_narrow || depth <= max_depth) && steps.iter().all(|step| step.is_normal());
        let bias = editor.operand(y, 2);
        fits.then(|| Self { layer: layer.clone(), x, weights, bias, channels, steps, is_narrow })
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
        let ready = editor.stored(bias).filter(|&stored| {
            let info = editor.info(stored);
            let agrees = |own: &Quantization| {
                let same = |at| own.zero_point(at) == 0 && (own.scale(at) / step(at) - 1.0).abs() < 1e-6;
                (0..self.channels).all(same)
            };
            info.dtype() == DataType::I32 && info.quantization().is_some_and(agrees)
        });
        if let Some(stored) = ready {
            return editor.reshape(stored, &[self.channels]);
        }
        let reals = if editor.known(bias).is_some() { bias } else { fold(editor, bias)? };
        // Rounding it must not show in the result, and adding it must not overflow.
        let (coarsest, limit) =
            (to.quantization.as_ref()?.scale(0) / 4.0, if self.is_narrow { 1e9 } else { 1e18 });
        let fits = |(channel, real): (usize, f64)| {
            step(channel) <= coarsest && real.abs() < limit * f64::from(step(channel))
        };
        editor.floats(reals).ok()?.into_iter().enumerate().all(fits).then_some(())?;
        let grid = Quantization::per_axis(0, &self.steps, &vec![0; self.steps.len()]).ok()?;
        let dtype = if self.is_narrow { DataType::I32 } else { DataType::I64 };
        let reals = editor.reshape(reals, &[self.channels])?;
        editor.add(Layer::Quantize(ElementType::quantized(dtype, grid)), [reals])
    }
}
