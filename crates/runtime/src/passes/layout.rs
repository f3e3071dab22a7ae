//! Moves transposes down the graph until they meet and cancel.
//!
//! A channels-first network arrives with a pair around each convolution and pool. Most layers between those
//! work in any order of axes, so they can run before the transpose that precedes them.

use inferrite_core::layer::{ArgReduce, Axes, Cumulative, LayerNorm, Pad, Reduce, Softmax, Transpose};
use inferrite_core::{ElementType, Layer, Node, Quantization, Shape, ValueId};

use super::Editor;
use super::transposes::{self, keeps_order};

/// What becomes of a value, which tells whether moving a transpose there is worth it.
#[derive(Clone, Copy, Default)]
struct Outlook {
    /// Something needs it in this order of axes.
    pinned: bool,
    /// A transpose reads it.
    transposed: bool,
    /// A transpose follows, after layers that have no other variable operand.
    meets_soon: bool,
    /// A transpose follows, after layers that one can be moved past.
    meets: bool,
    /// One follows that moves the channels last, with no reshape on the way.
    goes_channels_last: bool,
}

/// Moves each transpose past the layers after it, where that saves work.
///
/// A layer's axes, operands and scales are reordered with it, so only the order of a sum can change. The position
/// of an extreme over several axes depends on their order, so such a layer is not passed.
pub fn sink_transposes(editor: &mut Editor) {
    let mut outlooks = survey(editor);
    editor.sweep(|editor, y| {
        let Outlook { goes_channels_last, pinned, .. } = outlooks[y.0];
        let moved = transposes::merge(editor, y).or_else(|| sink(editor, y, &outlooks)).or_else(|| {
            (goes_channels_last && !pinned).then(|| transposes::shuffle_channels_last(editor, y))?
        })?;
        outlooks.resize(editor.value_count(), Outlook::default());
        outlooks[moved.0].pinned |= outlooks[y.0].pinned;
        outlooks[moved.0].transposed |= outlooks[y.0].transposed;
        Some(moved)
    });
}

fn survey(editor: &Editor) -> Vec<Outlook> {
    let mut outlooks = vec![Outlook::default(); editor.value_count()];
    editor.outputs.iter().for_each(|output| outlooks[output.0].pinned = true);
    for node in editor.nodes.iter().rev() {
        let (transposes, passable) = (matches!(node.layer, Layer::Transpose(_)), is_passable(editor, node));
        let after = if passable { outlooks[node.outputs[0].0] } else { Outlook::default() };
        let variables = node.inputs.iter().flatten().filter(|&&input| editor.known(input).is_none());
        let alone = variables.clone().count() == 1;
        let goes_channels_last = match &node.layer {
            Layer::Transpose(own) => {
                own.sources.len() > 3 && *own == Transpose::to_channels_last(own.sources.len())
            }
            Layer::Reshape(_) => false,
            _ => after.goes_channels_last,
        };
        for input in variables {
            let outlook = &mut outlooks[input.0];
            outlook.pinned |= !transposes && !passable;
            outlook.transposed |= transposes;
            outlook.meets_soon |= transposes || (alone && after.meets_soon);
            outlook.meets |= transposes || after.meets;
            outlook.goes_channels_last |= goes_channels_last;
        }
    }
    outlooks
}

/// Whether a transpose may be moved past a node. Layers that work along rows are left to do so.
fn is_passable(editor: &Editor, node: &Node) -> bool {
    use Layer::*;
    let last = || editor.info(node.outputs[0]).rank().wrapping_sub(1);
    match &node.layer {
        Unary(_) | Binary(_) | Compare(_) | Select | Cast(_) | Quantize(_) | Dequantize(_)
        | Reinterpret(_) => true,
        Reshape(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Resize(_) | Reduce(_) | Cumulative(_) => {
            true
        }
        ArgReduce(reduce) => reduce.axes.iter().count() == 1,
        Softmax(softmax) => softmax.axis != last(),
        LayerNorm(norm) => !norm.axes.iter().eq([last()]),
        _ => false,
    }
}

/// Computes `y` before the transpose of its largest operand, unless that would move more elements in all.
fn sink(editor: &mut Editor, y: ValueId, outlooks: &[Outlook]) -> Option<ValueId> {
    let node = editor.producer(y).filter(|node| is_passable(editor, node))?;
    let outlook = |value: ValueId| outlooks.get(value.0).copied().unwrap_or_default();
    let work = |x: ValueId, sources: &[usize]| match editor.info(x).shape() {
        shape if keeps_order(shape, sources) => 0,
        shape => shape.elements(),
    };
    let rank = node.inputs.iter().flatten().map(|&input| editor.info(input).rank()).max()?;
    let variables = || node.inputs.iter().flatten().copied().filter(|&input| !editor.is_fixed(input));
    let (sources, _) = variables()
        .filter_map(|input| editor.transposed(input))
        .filter(|&(sources, x)| sources.len() == rank && !editor.is_fixed(x))
        .max_by_key(|&(sources, x)| work(x, sources))?;
    let forward = Transpose::from_sources(sources);
    let back = forward.inverse().sources;

    let (mut saved, mut added) = (0usize, 0usize);
    for input in variables() {
        let earlier = editor.transposed(input).filter(|(own, _)| own.len() == rank);
        if let Some((own, x)) = earlier.filter(|_| !outlook(input).pinned) {
            saved = saved.saturating_add(work(x, own));
        }
        let cost = match earlier {
            Some((_, x)) => work(x, &editor.composed(input, &back).1),
            // The transpose that exists already is most likely this one.
            None if outlook(input).transposed || keeps_order(&extended(editor, input, rank)?, &back) => 0,
            None => editor.info(input).elements(),
        };
        added = added.saturating_add(cost);
    }
    let (result, after) = (editor.info(y).elements(), outlook(y));
    let saved = saved.saturating_add(if after.meets_soon { result } else { 0 });
    if added > 0 && added >= saved {
        return None;
    }
    let moved = match node.layer {
        Layer::Reshape(_) => transposes::swap_with_reshape(editor, y)?,
        _ => before_transpose(editor, y, &forward.sources, &back)?,
    };
    let left = editor.transposed(moved).filter(|(sources, x)| !keeps_order(editor.info(*x).shape(), sources));
    (after.meets || left.is_none() || added.saturating_add(result) <= saved).then_some(moved)
}

/// A value's extents after leading ones that bring it to this rank.
fn extended(editor: &Editor, value: ValueId, rank: usize) -> Option<Shape> {
    let shape = editor.info(value).shape();
    Shape::collect(std::iter::repeat_n(1, rank - shape.rank()).chain(shape.iter().copied())).ok()
}

/// Adds the layer of `y` on operands that are transposed `back`, and then the transpose with these `sources`.
fn before_transpose(editor: &mut Editor, y: ValueId, sources: &[usize], back: &[usize]) -> Option<ValueId> {
    let (layer, mut inputs) = editor.parts(y)?;
    for input in inputs.iter_mut().flatten() {
        if editor.info(*input).elements() != 1 || editor.info(*input).rank() == back.len() {
            let shaped = editor.reshape(*input, &extended(editor, *input, back.len())?)?;
            *input = editor.transpose(shaped, back)?;
        }
    }
    let dropped = match layer {
        Layer::Reduce(Reduce { axes, keep_dims: false, .. })
        | Layer::ArgReduce(ArgReduce { axes, keep_dims: false, .. }) => axes,
        _ => Axes::default(),
    };
    let element = retyped(editor.info(y).element(), sources);
    let moved = editor.add_as(reordered(layer, sources, back)?, inputs, &element)?;
    let kept = (0..sources.len()).filter(|&axis| !dropped.contains(axis)).map(|axis| sources[axis]);
    let sources: Vec<_> =
        kept.clone().map(|axis| kept.clone().filter(|&other| other < axis).count()).collect();
    editor.build(|graph| graph.transpose(moved, &sources))
}

/// A layer that does to a tensor what `layer` does to its transpose.
fn reordered(layer: Layer, sources: &[usize], back: &[usize]) -> Option<Layer> {
    fn shuffled<T: Copy>(list: &[T], back: &[usize]) -> Vec<T> {
        back.iter().map(|&axis| list[axis]).collect()
    }
    let set = |axes: Axes| Axes::new(axes.iter().map(|axis| sources[axis])).ok();
    Some(match layer {
        Layer::Quantize(to) => Layer::Quantize(retyped(&to, sources)),
        Layer::Reinterpret(to) => Layer::Reinterpret(retyped(&to, sources)),
        Layer::Broadcast(shape) if shape.rank() != back.len() => return None,
        Layer::Broadcast(shape) => Layer::Broadcast(Shape::new(&shuffled(&shape, back)).ok()?),
        Layer::Slice(axes) => Layer::Slice(shuffled(&axes, back)),
        Layer::Concat(axis) => Layer::Concat(sources[axis]),
        Layer::Pad(pad) => Pad { amounts: shuffled(&pad.amounts, back), ..pad }.into(),
        Layer::Resize(mut resize) => {
            resize.axes.iter_mut().for_each(|axis| axis.axis = sources[axis.axis]);
            resize.into()
        }
        Layer::Reduce(reduce) => Reduce { axes: set(reduce.axes)?, ..reduce }.into(),
        Layer::ArgReduce(reduce) => ArgReduce { axes: set(reduce.axes)?, ..reduce }.into(),
        Layer::Cumulative(sums) => Cumulative { axis: sources[sums.axis], ..sums }.into(),
        Layer::Softmax(softmax) => Softmax { axis: sources[softmax.axis], ..softmax }.into(),
        Layer::LayerNorm(norm) => LayerNorm { axes: set(norm.axes)?, ..norm }.into(),
        elementwise => elementwise,
    })
}

/// A type whose scales follow their axis.
fn retyped(element: &ElementType, sources: &[usize]) -> ElementType {
    let follow =
        |own: &Quantization| own.along(own.axis().and_then(|axis| sources.get(axis)).map_or(0, |&axis| axis));
    ElementType { dtype: element.dtype, quantization: element.quantization.as_ref().map(follow) }
}
