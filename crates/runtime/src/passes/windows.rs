//! Padding that a convolution or a pool can do itself, and pools that are reductions.

use inferrite_core::layer::{Axes, Pad, PadMode, Padding, PoolKind, Reduce, ReduceOp, UnaryOp, WindowAxis};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{Layer, ValueId};

use super::Editor;

/// A constant border around images.
struct Border {
    /// What is padded.
    x: ValueId,
    /// The transpose between the padding and its reader, if any.
    sources: Option<Vec<usize>>,
    /// The amounts along each spatial axis.
    amounts: Vec<[usize; 2]>,
    /// The real number that fills it.
    fill: f64,
}

fn border(editor: &Editor, images: ValueId) -> Option<Border> {
    let (sources, padded) = editor.transposed(images).map_or((None, images), |(order, x)| (Some(order), x));
    let (Layer::Pad(Pad { amounts, mode: PadMode::Constant }), x) = editor.source(padded)? else {
        return None;
    };
    let amounts: Vec<_> =
        (0..amounts.len()).map(|axis| amounts[sources.map_or(axis, |order| order[axis])]).collect();
    let [[0, 0], ref spatial @ .., [0, 0]] = amounts[..] else { return None };
    let fill = match editor.operand(padded, 1) {
        None => 0.0,
        Some(value) => {
            let stored = editor.floats(value).ok()?[0];
            QuantParams::of(editor.info(x)).map_or(stored, |grid| grid.dequantize(stored as i64).into())
        }
    };
    let border = Border { x, sources: sources.map(<[usize]>::to_vec), amounts: spatial.to_vec(), fill };
    (editor.info(x).elements() > 0).then_some(border)
}

/// The least real number that a value can hold, as far as its type and its layer tell.
fn floor(editor: &Editor, x: ValueId) -> f64 {
    let grid = QuantParams::of(editor.info(x));
    let of_type = grid.map_or(f32::NEG_INFINITY, |grid| grid.dequantize(grid.min));
    let rectified = matches!(editor.unary(x), Some((UnaryOp::Clamp { min, max }, _)) if min.min(max) >= 0.0);
    (if rectified { 0.0 } else { of_type }).into()
}

/// A constant border becomes the padding of the convolution or pool that reads it.
///
/// What must hold:
/// - The border lies along spatial axes only, and every window reaches the image.
/// - For a convolution it is the real number zero. So it is for an average, which must count all its padding.
/// - A convolution's weights are finite, since it may skip its own padding where the border gave NaN.
/// - For a maximum it is no greater than any element, which rules out NaN.
pub fn absorb_padding(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Conv(_) | Layer::Pool(_), images) = editor.source(y)? else { return None };
    let (border, (mut layer, mut inputs)) = (border(editor, images)?, editor.parts(y)?);
    let shape = editor.shape(images);
    let (sweeps, window) = match &mut layer {
        Layer::Conv(conv) if border.fill == 0.0 && editor.are_finite(inputs[1]?) => {
            (conv.window_axes(&shape, &editor.shape(inputs[1]?)).ok()?, &mut conv.window)
        }
        Layer::Pool(pool) if !pool.round_up => {
            let sweeps = pool.window_axes(&shape).ok()?;
            let valid = match pool.kind {
                // A pool's own padding never wins, so neither may the border. Taps that skip could miss the image.
                PoolKind::Max => {
                    border.fill <= floor(editor, border.x) && sweeps.iter().all(|s| s.dilation == 1)
                }
                _ => border.fill == 0.0 && (pool.count_padding || sweeps.iter().all(is_unpadded)),
            };
            pool.count_padding = pool.kind != PoolKind::Max;
            valid.then_some((sweeps, &mut pool.window))?
        }
        _ => return None,
    };
    // Every window must reach the image.
    let total = |(sweep, [before, after]): (&WindowAxis, &[usize; 2])| {
        let pads = [sweep.pad_before + before, sweep.pad_after + after];
        pads.iter().all(|&pad| pad <= (sweep.kernel - 1) * sweep.dilation).then_some(pads)
    };
    window.padding = Padding::Explicit(sweeps.iter().zip(&border.amounts).map(total).collect::<Option<_>>()?);
    inputs[0] = Some(border.x);
    if let Some(sources) = border.sources {
        inputs[0] = Some(editor.transpose(border.x, &sources)?);
    }
    editor.add_like(y, layer, inputs)
}

fn is_unpadded(sweep: &WindowAxis) -> bool {
    sweep.pad_before == 0 && sweep.pad_after == 0
}

/// A pool whose one window is the whole image reduces it, which backends can spread over threads.
///
/// There must be no padding or dilation. Both layers sum in `f32` or wider, round once and keep NaN.
pub fn whole_image(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Pool(pool), x) = editor.source(y)? else { return None };
    let op = match pool.kind {
        PoolKind::Max => ReduceOp::Max,
        PoolKind::Average => ReduceOp::Mean,
        PoolKind::L2 => return None,
    };
    let sweeps = pool.window_axes(editor.info(x).shape()).ok()?;
    let covers =
        |sweep: &WindowAxis| sweep.kernel == sweep.input && sweep.dilation == 1 && is_unpadded(sweep);
    let reduce = Reduce { op, axes: Axes::new(1..=sweeps.len()).ok()?, keep_dims: true };
    sweeps.iter().all(covers).then(|| editor.add_like(y, reduce, [x]))?
}
