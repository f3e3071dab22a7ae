//! Transpose sinking: moves transposes down the graph until they meet and cancel.
//!
//! Inferrite's convolutions and pools are channels-last, so a channels-first (NCHW) network arrives with a pair of
//! transposes around each. Most layers between those work in any order of axes, so the transpose `T` can sink
//! below them, where it meets its inverse `T'`:
//!
//! ```text
//! conv ─ T ─ relu ─ T' ─ conv   =>   conv ─ relu ─ T ─ T' ─ conv   =>   conv ─ relu ─ conv
//! ```
//!
//! # The cost model
//!
//! To sink `T` below a layer, each of the layer's operands gets the inverse `T'`. That cancels where the operand
//! came from `T`, and folds where it is a constant, but anywhere else it is a new transpose:
//!
//! ```text
//! a ─ T ─┐                       a ──────┐
//!       add ─ y          =>             add ─ T ─ y
//! b ─────┘                       b ─ T' ─┘
//! ```
//!
//! A transpose costs the number of elements that it moves, and nothing if it moves only axes of size 1.
//!
//! - *Added* is the cost of the transposes that the operands need afterwards (`b`'s).
//! - *Saved* is the cost of the operands' transposes that nothing else needs (`a`'s), plus the size of `y` if `T`
//!   is sure to meet another transpose further down.
//!
//! `T` sinks if that adds nothing, or less than it saves. If no transpose lies ahead for it to meet, it will stay
//! on `y`, and the saving must pay for that too. What lies ahead of each value is found beforehand, in one
//! backward walk: see [`Downstream`].

use inferrite_core::layer::{ArgReduce, Axes, Cumulative, LayerNorm, Pad, Reduce, Softmax, Transpose};
use inferrite_core::{ElementType, Extent, Layer, Node, Quantization, Shape, ValueId};

use super::editor::Editor;
use super::transposes::{self, keeps_element_order};

/// What the users of a value do with it, which tells whether sinking a transpose to there is worth it.
#[derive(Clone, Copy, Default)]
struct Downstream {
    /// It is a graph output, or is used by a layer that no transpose can sink past. Its axes keep their order.
    needs_this_layout: bool,
    /// A transpose uses it directly.
    feeds_transpose: bool,
    /// A transpose follows, with only layers between that a transpose can sink past.
    reaches_transpose: bool,
    /// The same, and those layers have no other variable operand, so that sinking past them is free.
    reaches_transpose_freely: bool,
    /// A transpose of images (rank 4 or more) to channels-last follows, with no reshape on the way.
    reaches_channels_last: bool,
}

/// What sinking a transpose below one layer does to the transposes of its operands, in elements moved.
#[derive(Default)]
struct Cost {
    added: Extent,
    saved: Extent,
}

/// `layer(transpose(x), ..)  =>  transpose(layer(x, ..))`, wherever the cost model says that it saves work.
///
/// A layer's axes, operands and scales are permuted with it, so only the order of a sum can change.
pub fn sink_transposes(editor: &mut Editor) {
    let mut downstream = analyze_downstream(editor);
    editor.sweep(|editor, y| {
        let users = downstream[y.0];
        let mut replacement = transposes::merge(editor, y).or_else(|| sink(editor, y, &downstream));
        if replacement.is_none() && users.reaches_channels_last && !users.needs_this_layout {
            replacement = transposes::shuffle_channels_last(editor, y);
        }
        if replacement.is_none() && users.reaches_transpose_freely && !users.needs_this_layout {
            replacement = transposes::swap_with_product(editor, y);
        }
        let replacement = replacement?;
        // The replacement takes over the direct users of `y`.
        downstream.resize(editor.value_count(), Downstream::default());
        downstream[replacement.0].needs_this_layout |= users.needs_this_layout;
        downstream[replacement.0].feeds_transpose |= users.feeds_transpose;
        Some(replacement)
    });
}

/// A backward dataflow analysis that gives the [`Downstream`] of each value, indexed by [`ValueId`].
fn analyze_downstream(editor: &Editor) -> Vec<Downstream> {
    let mut downstream = vec![Downstream::default(); editor.value_count()];
    for output in &editor.outputs {
        downstream[output.0].needs_this_layout = true;
    }
    for node in editor.nodes.iter().rev() {
        let is_transpose = matches!(node.layer, Layer::Transpose(_));
        let is_passable = can_sink_past(editor, node);
        let beyond = if is_passable { downstream[node.outputs[0].0] } else { Downstream::default() };
        let variables = node.inputs.iter().flatten().filter(|&&input| editor.known(input).is_none());
        let has_one_variable = variables.clone().count() == 1;
        let reaches_channels_last = match &node.layer {
            Layer::Transpose(transpose) => {
                let rank = transpose.sources.len();
                rank > 3 && *transpose == Transpose::to_channels_last(rank)
            }
            Layer::Reshape(_) => false,
            _ => beyond.reaches_channels_last,
        };
        for input in variables {
            let users = &mut downstream[input.0];
            users.needs_this_layout |= !is_transpose && !is_passable;
            users.feeds_transpose |= is_transpose;
            users.reaches_transpose |= is_transpose || beyond.reaches_transpose;
            users.reaches_transpose_freely |=
                is_transpose || (has_one_variable && beyond.reaches_transpose_freely);
            users.reaches_channels_last |= reaches_channels_last;
        }
    }
    downstream
}

/// Whether a transpose may sink past a node.
fn can_sink_past(editor: &Editor, node: &Node) -> bool {
    use Layer::*;
    let last_axis = || editor.info(node.outputs[0]).rank().wrapping_sub(1);
    match &node.layer {
        Reshape(_) | Reinterpret(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) => true,
        Resize(_) | Reduce(_) | Cumulative(_) | Rotary(_) => true,
        // Over several axes, the position that it returns depends on their order.
        ArgReduce(reduce) => reduce.axes.iter().count() == 1,
        // Backends run these fastest along the last axis, so one that works there stays there.
        Softmax(softmax) => softmax.axis != last_axis(),
        LayerNorm(norm) => !norm.axes.iter().eq([last_axis()]),
        other => other.is_elementwise(),
    }
}

/// Sinks the costliest transpose among the operands of `y` below its layer, if the cost model agrees.
fn sink(editor: &mut Editor, y: ValueId, downstream: &[Downstream]) -> Option<ValueId> {
    let node = editor.producer(y).filter(|node| can_sink_past(editor, node))?;
    let rank = node.inputs.iter().flatten().map(|&input| editor.info(input).rank()).max()?;
    let (sources, _) = variable_operands(editor, node)
        .filter_map(|input| editor.transposed(input))
        .filter(|&(sources, x)| sources.len() == rank && !editor.folds_to_constant(x))
        .max_by_key(|&(sources, x)| transpose_cost(editor, x, sources))?;
    let transpose = Transpose::from_sources(sources);
    let inverse = transpose.inverse().sources;

    let users = downstream_of(downstream, y);
    let result_size = editor.info(y).volume();
    let Cost { added, mut saved } = operand_cost(editor, node, &inverse, downstream)?;
    if users.reaches_transpose_freely {
        saved = saved + result_size;
    }
    // A KV cache must not be transposed to suit the few rows that join it, and then transposed back.
    let keeps_joined_layout = users.needs_this_layout && matches!(node.layer, Layer::Concat(_));
    if added > 0 && (added >= saved || keeps_joined_layout) {
        return None;
    }

    let sunk = match node.layer {
        Layer::Reshape(_) => transposes::swap_with_reshape(editor, y)?,
        _ => add_layer_then_transpose(editor, y, &transpose.sources, &inverse)?,
    };
    // A reduction or a reshape may leave a transpose that costs nothing, which is known only now.
    let leaves_costly_transpose = editor
        .transposed(sunk)
        .is_some_and(|(sources, x)| !keeps_element_order(editor.info(x).shape(), sources));
    let pays_for_itself = added + result_size <= saved;
    (users.reaches_transpose || !leaves_costly_transpose || pays_for_itself).then_some(sunk)
}

/// The cost of transposing each variable operand of `node` by `inverse`.
fn operand_cost(editor: &Editor, node: &Node, inverse: &[usize], downstream: &[Downstream]) -> Option<Cost> {
    let rank = inverse.len();
    let mut cost = Cost::default();
    for input in variable_operands(editor, node) {
        let users = downstream_of(downstream, input);
        let added = match editor.transposed(input) {
            Some((sources, x)) if sources.len() == rank => {
                if !users.needs_this_layout {
                    cost.saved = cost.saved + transpose_cost(editor, x, sources);
                }
                let (combined, _) = editor.compose_transposes(input, inverse);
                transpose_cost(editor, x, &combined)
            }
            // The transpose that it feeds is most likely the same one, and the duplicate will be removed.
            _ if users.feeds_transpose => Extent::ZERO,
            _ if keeps_element_order(&shape_with_rank(editor, input, rank)?, inverse) => Extent::ZERO,
            _ => editor.info(input).volume(),
        };
        cost.added = cost.added + added;
    }
    Some(cost)
}

/// The number of elements that a transpose of `x` moves.
fn transpose_cost(editor: &Editor, x: ValueId, sources: &[usize]) -> Extent {
    let shape = editor.info(x).shape();
    if keeps_element_order(shape, sources) { Extent::ZERO } else { shape.volume() }
}

/// The operands that are not constants. A constant is transposed while planning, which costs a run nothing.
fn variable_operands(editor: &Editor, node: &Node) -> impl Iterator<Item = ValueId> {
    node.inputs.iter().flatten().copied().filter(|&input| !editor.folds_to_constant(input))
}

/// A value's entry, or the default if the value was added after the analysis.
fn downstream_of(downstream: &[Downstream], value: ValueId) -> Downstream {
    downstream.get(value.0).copied().unwrap_or_default()
}

/// A value's shape with leading 1s that bring it to this rank, as broadcasting adds them.
fn shape_with_rank(editor: &Editor, value: ValueId, rank: usize) -> Option<Shape> {
    let shape = editor.info(value).shape();
    Shape::collect(std::iter::repeat_n(Extent::ONE, rank - shape.rank()).chain(shape.extents())).ok()
}

/// Adds the layer of `y` on operands that are transposed by `inverse`, and then the transpose by `sources`.
fn add_layer_then_transpose(
    editor: &mut Editor,
    y: ValueId,
    sources: &[usize],
    inverse: &[usize],
) -> Option<ValueId> {
    let rank = sources.len();
    let (layer, mut inputs) = editor.clone_producer(y)?;
    for input in inputs.iter_mut().flatten() {
        let is_broadcast_scalar = editor.info(*input).rank() != rank && editor.info(*input).is_single();
        if !is_broadcast_scalar {
            let full_rank = editor.reshape(*input, &shape_with_rank(editor, *input, rank)?)?;
            *input = editor.transpose(full_rank, inverse)?;
        }
    }
    let dropped_axes = match layer {
        Layer::Reduce(Reduce { axes, keep_dims: false, .. })
        | Layer::ArgReduce(ArgReduce { axes, keep_dims: false, .. }) => axes,
        _ => Axes::default(),
    };
    let element = permute_quantization(editor.info(y).element(), sources);
    let result = editor.add_as(permute_layer(layer, sources, inverse)?, inputs, &element)?;
    editor.build(|graph| graph.transpose(result, &without_axes(sources, dropped_axes)))
}

/// A permutation without the result's axes in `dropped`, and with the rest renumbered from zero.
fn without_axes(sources: &[usize], dropped: Axes) -> Vec<usize> {
    let kept = (0..sources.len()).filter(|&axis| !dropped.contains(axis)).map(|axis| sources[axis]);
    kept.clone().map(|source| kept.clone().filter(|&other| other < source).count()).collect()
}

/// The layer that does to `x` what `layer` does to `transpose(x, sources)`: its axis `a` becomes `sources[a]`.
///
/// The match has no wildcard, because a new layer whose axes were left as they are would give wrong results.
fn permute_layer(layer: Layer, sources: &[usize], inverse: &[usize]) -> Option<Layer> {
    /// Reorders a list that has one entry for each axis.
    fn permute_list<T: Copy>(list: &[T], inverse: &[usize]) -> Vec<T> {
        inverse.iter().map(|&axis| list[axis]).collect()
    }
    let permute_axes = |axes: Axes| Axes::new(axes.iter().map(|axis| sources[axis])).ok();
    Some(match layer {
        // These name no axis.
        Layer::Unary(_)
        | Layer::Binary(_)
        | Layer::Compare(_)
        | Layer::Select
        | Layer::Cast(_)
        | Layer::Dequantize(_) => layer,
        Layer::Quantize(to) => Layer::Quantize(permute_quantization(&to, sources)),
        Layer::Reinterpret(to) => Layer::Reinterpret(permute_quantization(&to, sources)),
        Layer::Broadcast(shape) if shape.rank() != inverse.len() => return None,
        Layer::Broadcast(shape) => Layer::Broadcast(shape.permuted(inverse).ok()?),
        Layer::Slice(axes) => Layer::Slice(permute_list(&axes, inverse)),
        Layer::Concat(axis) => Layer::Concat(sources[axis]),
        Layer::Pad(pad) => Pad { amounts: permute_list(&pad.amounts, inverse), ..pad }.into(),
        Layer::Resize(mut resize) => {
            resize.axes.iter_mut().for_each(|resized| resized.axis = sources[resized.axis]);
            resize.into()
        }
        Layer::Reduce(reduce) => Reduce { axes: permute_axes(reduce.axes)?, ..reduce }.into(),
        Layer::ArgReduce(reduce) => ArgReduce { axes: permute_axes(reduce.axes)?, ..reduce }.into(),
        Layer::Cumulative(scan) => Cumulative { axis: sources[scan.axis], ..scan }.into(),
        Layer::Softmax(softmax) => Softmax { axis: sources[softmax.axis], ..softmax }.into(),
        Layer::LayerNorm(norm) => LayerNorm { axes: permute_axes(norm.axes)?, ..norm }.into(),
        // It works along the last axis, and names no other.
        Layer::Rotary(_) if sources.last() == Some(&(sources.len() - 1)) => layer,
        Layer::Rotary(_) => return None,
        // `transposes.rs` handles these two.
        Layer::Reshape(_) | Layer::Transpose(_) => return None,
        // No transpose sinks past these: see `can_sink_past`.
        Layer::Conv(_)
        | Layer::TransposeConv(_)
        | Layer::Pool(_)
        | Layer::MatMul(_)
        | Layer::Attention(_)
        | Layer::GridSample(_)
        | Layer::RoiAlign(_)
        | Layer::Dft(_)
        | Layer::Recurrence(_)
        | Layer::IntegerLstm(_)
        | Layer::TopK(_)
        | Layer::Gather(_)
        | Layer::Scatter(_)
        | Layer::Update(_)
        | Layer::NonZero
        | Layer::NonMaxSuppression(_)
        | Layer::DetectionPostProcess(_)
        | Layer::If(_)
        | Layer::Loop(_)
        | Layer::Lowering(_)
        | Layer::Custom(_) => return None,
    })
}

/// The element type with its per-axis scales, if it has any, moved from axis `a` to `sources[a]`.
fn permute_quantization(element: &ElementType, sources: &[usize]) -> ElementType {
    let permute = |quantization: &Quantization| {
        let axis = quantization.axis().and_then(|axis| sources.get(axis).copied());
        quantization.along(axis.unwrap_or(0))
    };
    ElementType { dtype: element.dtype, quantization: element.quantization.as_ref().map(permute) }
}
