//! Keeps values in their few bits for as long as they are only moved.

use inferrite_core::layer::{BinaryOp, Gather, Interpolation, Padding, Pool, PoolKind, Transpose};
use inferrite_core::{DataType, ElementType, Layer, Tensor, ValueId};

use super::Editor;

/// Whether each element of a layer's result is one of its first input's, or zero.
pub fn only_picks(layer: &Layer) -> bool {
    match layer {
        Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice(_) | Layer::Gather(_) => true,
        Layer::Pool(pool) => pool.kind == PoolKind::Max && always_reaches_the_image(pool),
        Layer::Resize(resize) => {
            matches!(resize.interpolation, Interpolation::Nearest(_)) && resize.fill == 0.0
        }
        _ => false,
    }
}

/// The greatest of no elements is the least value of the type, which is another number in each type.
fn always_reaches_the_image(pool: &Pool) -> bool {
    let narrow = |pads: &[[usize; 2]]| {
        pads.iter().zip(&pool.kernel).all(|(pads, taps)| pads.iter().all(|pad| pad < taps))
    };
    pool.window.dilations.iter().all(|&step| step == 1)
        && !matches!(&pool.window.padding, Padding::Explicit(pads) if !narrow(pads))
}

/// Picks among quantized values, and dequantizes afterwards. Weights and embedding tables stay integers so.
///
/// Each result must be an element of the operand or the real number zero, which every grid holds. Scales are
/// positive, so the greatest stored value stands for the greatest real one.
pub fn delay(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (layer, x) = editor.source(y)?;
    let (stored, dtype) = (editor.stored(x)?, editor.info(x).dtype());
    let picked = match *layer {
        Layer::Gather(Gather::Slices { axis, batch_dims: 0 }) if is_per_axis(editor, stored) => {
            return gather_per_axis(editor, y, stored, axis);
        }
        Layer::Transpose(Transpose { ref sources }) => editor.transpose(stored, &sources.clone())?,
        Layer::Pad(_) if editor.operand(y, 1).is_none_or(|value| editor.number(value) == Some(0.0)) => {
            editor.add(layer.clone(), [stored])?
        }
        _ if only_picks(layer) => editor.repeat_on(y, stored)?,
        _ => return None,
    };
    editor.add(Layer::Dequantize(dtype), [picked])
}

fn is_per_axis(editor: &Editor, value: ValueId) -> bool {
    editor.info(value).quantization().is_some_and(|quantization| quantization.axis().is_some())
}

/// Gathers plain integers from a table with many scales. If those run along the same axis, it gathers them too.
fn gather_per_axis(editor: &mut Editor, y: ValueId, table: ValueId, axis: usize) -> Option<ValueId> {
    let (info, dtype) = (editor.info(table).clone(), editor.info(y).dtype());
    let (quantization, added) = (info.quantization()?, editor.info(editor.operand(y, 1)?).rank());
    let plain = editor.add(Layer::Reinterpret(info.dtype().into()), [table])?;
    let rows = editor.repeat_on(y, plain)?;
    let own = quantization.axis()?;
    if own != axis {
        let moved = quantization.along(if own < axis { own } else { own + added - 1 });
        let rows = editor.add(Layer::Reinterpret(ElementType::quantized(info.dtype(), moved)), [rows])?;
        return editor.add(Layer::Dequantize(dtype), [rows]);
    }
    let mut dims = vec![1; info.rank()];
    dims[axis] = info.shape()[axis];
    let zero_points: Vec<_> = quantization.zero_points().iter().map(|&zero| zero as f32).collect();
    let mut reals = editor.add(Layer::Cast(DataType::F32), [rows]).filter(|_| info.dtype().size() <= 2)?;
    for (op, numbers) in [(BinaryOp::Sub, &zero_points[..]), (BinaryOp::Mul, quantization.scales())] {
        if op == BinaryOp::Mul || numbers.iter().any(|&number| number != 0.0) {
            let numbers = editor.build(|graph| Ok(graph.constant(Tensor::from_slice(&dims, numbers)?)))?;
            let picked = editor.repeat_on(y, numbers)?;
            reals = editor.add(op, [reals, picked])?;
        }
    }
    editor.build(|graph| graph.convert(reals, &dtype.into()))
}

/// Folds the dequantized constants that no integer layer took, and whatever depends only on them.
///
/// The same layers compute the same values, only earlier.
pub fn fold(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let node = editor.producer(y)?;
    let node =
        node.inputs.iter().flatten().all(|&input| editor.known(input).is_some()).then(|| node.clone())?;
    editor.build(|graph| graph.folded(&node))??.pop()
}
