//! Rules for the layers that slide a window: they absorb a `Pad` before them, a global pool becomes
//! a reduction, and a pointwise convolution of two computed tensors a matrix product.

use inferrite_core::layer::{
    Axes, BinaryOp, MatMul, Pad, PadMode, Padding, Pool, PoolKind, Reduce, ReduceOp, Transpose, UnaryOp,
    WindowAxis,
};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Extent, Layer, Shape, ValueId};

use super::editor::Editor;

/// `conv(pad(x))  =>  conv(x) with more padding of its own`, and the same for a pool.
///
/// What must hold:
/// - The `Pad` adds a constant border along spatial axes only, and every window reaches the image.
/// - For a convolution the border is the real number zero, and the weights are finite: a backend may skip its own
///   padding, where zero times an infinite weight gave NaN.
/// - For a pool, see [`Border::suits_pool`].
pub fn absorb_padding(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Conv(_) | Layer::Pool(_), images) = editor.layer_and_input(y)? else { return None };
    let border = Border::find(editor, images)?;
    let (mut layer, mut inputs) = editor.clone_producer(y)?;
    let shape = editor.shape(images);
    match &mut layer {
        Layer::Conv(conv) if border.fill == 0.0 && editor.are_finite_weights(inputs[1]?) => {
            let axes = conv.window_extents(&shape, &editor.shape(inputs[1]?)).ok()?;
            conv.window.padding = border.added_to_padding(&axes)?;
        }
        Layer::Pool(pool) if !pool.round_up => {
            let axes = pool.window_extents(&shape).ok()?;
            if !border.suits_pool(editor, pool, &axes) {
                return None;
            }
            pool.count_padding = pool.kind != PoolKind::Max;
            pool.window.padding = border.added_to_padding(&axes)?;
        }
        _ => return None,
    }
    inputs[0] = Some(match &border.transpose {
        Some(sources) => editor.transpose(border.x, sources)?,
        None => border.x,
    });
    editor.add_like(y, layer, inputs)
}

/// `pad(x)` or `transpose(pad(x))`, which puts a constant border around channels-last images.
struct Border {
    x: ValueId,
    /// The sources of the transpose, if there is one.
    transpose: Option<Vec<usize>>,
    /// `[before, after]` for each spatial axis of the images, as [`Pad`] and [`Padding`] have it.
    amounts: Vec<[usize; 2]>,
    /// The real number that fills the border.
    fill: f64,
}

impl Border {
    fn find(editor: &Editor, images: ValueId) -> Option<Self> {
        let (transpose, padded) = match editor.transposed(images) {
            Some((sources, padded)) => (Some(sources), padded),
            None => (None, images),
        };
        let (Layer::Pad(Pad { amounts, mode: PadMode::Constant }), x) = editor.layer_and_input(padded)?
        else {
            return None;
        };
        let amounts: Vec<_> = match transpose {
            Some(sources) => sources.iter().map(|&axis| amounts[axis]).collect(),
            None => amounts.clone(),
        };
        // Neither the batch nor the channels may be padded.
        let [[0, 0], ref spatial @ .., [0, 0]] = amounts[..] else { return None };
        if editor.info(x).is_empty() {
            return None;
        }
        let fill = match editor.operand(padded, 1) {
            None => 0.0,
            Some(fill) => {
                let stored = editor.floats(fill).ok()?[0];
                QuantParams::of(editor.info(x))
                    .map_or(stored, |params| params.dequantize(stored as i64).into())
            }
        };
        Some(Self { x, transpose: transpose.map(<[usize]>::to_vec), amounts: spatial.to_vec(), fill })
    }

    /// Whether a pool gives the same results with its own padding in place of this border.
    fn suits_pool(&self, editor: &Editor, pool: &Pool, axes: &[WindowAxis<Extent>]) -> bool {
        match pool.kind {
            // A pool's own padding never wins, so the border must be no greater than any element, and not NaN.
            // Dilated taps could miss the image.
            PoolKind::Max => {
                self.fill <= lower_bound(editor, self.x) && axes.iter().all(|axis| axis.dilation == 1)
            }
            // The border's zeros count in the mean, so any padding that the pool has already must count too.
            PoolKind::Average | PoolKind::L2 => {
                self.fill == 0.0 && (pool.count_padding || axes.iter().all(is_unpadded))
            }
        }
    }

    /// A window's padding plus this border, unless a window could then lie over padding alone.
    fn added_to_padding(&self, axes: &[WindowAxis<Extent>]) -> Option<Padding> {
        let mut padding = Vec::with_capacity(axes.len());
        for (axis, [before, after]) in axes.iter().zip(&self.amounts) {
            let before = axis.pad_before.get() + before;
            let after = axis.pad_after.get() + after;
            let first_to_last_tap = (axis.kernel - 1) * axis.dilation;
            if before.max(after) > first_to_last_tap {
                return None;
            }
            padding.push([before, after]);
        }
        Some(Padding::Explicit(padding))
    }
}

/// The least real number that a value can hold, as far as its type and its layer tell.
fn lower_bound(editor: &Editor, x: ValueId) -> f64 {
    if let Some((UnaryOp::Clamp { min, max }, _)) = editor.unary(x)
        && min.min(max) >= 0.0
    {
        return 0.0;
    }
    QuantParams::of(editor.info(x)).map_or(f64::NEG_INFINITY, |params| params.dequantize(params.min).into())
}

fn is_unpadded(axis: &WindowAxis<Extent>) -> bool {
    axis.pad_before == 0 && axis.pad_after == 0
}

/// `pool(x) whose one window is the whole image  =>  reduce(x)`, which backends can spread over threads.
///
/// There must be no padding or dilation. Both layers sum in `f32` or wider, round once and keep NaN.
pub fn global_pool_to_reduce(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Pool(pool), x) = editor.layer_and_input(y)? else { return None };
    let op = match pool.kind {
        PoolKind::Max => ReduceOp::Max,
        PoolKind::Average => ReduceOp::Mean,
        PoolKind::L2 => return None,
    };
    let axes = pool.window_extents(editor.info(x).shape()).ok()?;
    let covers_image =
        |axis: &WindowAxis<Extent>| axis.input == axis.kernel && axis.dilation == 1 && is_unpadded(axis);
    if !axes.iter().all(covers_image) {
        return None;
    }
    let spatial_axes = Axes::new(1..=axes.len()).ok()?;
    editor.add_like(y, Reduce { op, axes: spatial_axes, keep_dims: true }, [x])
}

/// `to_channels_first(conv(to_channels_last(x), w, bias))  =>  w x + bias`, which needs neither transpose.
///
/// The convolution must be pointwise, in one group and in floats, so that only the order of its sums can change. Its
/// filter must be computed, since a constant one gains more from being packed.
pub fn multiply_channels_first(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (to_first, convolved) = editor.transposed(y)?;
    let (Layer::Conv(conv), images) = editor.layer_and_input(editor.single_use(convolved)?)? else {
        return None;
    };
    let (to_last, x) = editor.transposed(editor.single_use(images)?)?;
    let (filter, bias) = (editor.operand(convolved, 1)?, editor.operand(convolved, 2));
    let is_pointwise = |axis: &WindowAxis<Extent>| axis.kernel == 1 && axis.stride == 1 && is_unpadded(axis);
    let suits = to_last == Transpose::to_channels_last(to_last.len()).sources
        && to_first == Transpose::to_channels_first(to_last.len()).sources
        && conv.groups == 1
        && editor.info(filter).dtype() == DataType::F32
        && !editor.folds_to_constant(filter)
        && conv.window_extents(&editor.shape(images), &editor.shape(filter)).ok()?.iter().all(is_pointwise);
    if !suits {
        return None;
    }

    let (shape, outputs) = (editor.shape(x), editor.shape(filter).extent(0));
    let pixels = shape.extents().skip(2).fold(Extent::from(1), |pixels, extent| pixels * extent);
    let matrices = editor.reshape(x, &Shape::collect([shape.extent(0), shape.extent(1), pixels]).ok()?)?;
    let weights = editor.reshape(filter, &Shape::collect([outputs, shape.extent(1)]).ok()?)?;
    let mut product = editor.add(MatMul::default(), [weights, matrices])?;
    if let Some(bias) = bias {
        let column = editor.reshape(bias, &Shape::collect([outputs, 1.into()]).ok()?)?;
        product = editor.add(BinaryOp::Add, [product, column])?;
    }
    editor.reshape(product, &editor.shape(y))
}
