//! Lets an [`Attention`] read its keys and values where they lie.
//!
//! For a plain matrix product, a model must bring them into one layout with a head for each query head. For a decoder
//! that means copying its whole KV cache several times for each token:
//!
//! ```text
//! cache ─ reshape ─ broadcast ─ reshape ─ transpose ─ scale ─ matmul
//!         └─────── repeat_kv ─────────┘
//! ```
//!
//! The layer takes both layouts and shared heads, so it needs none of that.

use inferrite_core::layer::Attention;
use inferrite_core::{Extent, Layer, ValueId};

use super::editor::Editor;
use super::magnitudes::is_safe_factor;
use super::matching::MAX_DEPTH;

/// Between `[batch, heads, positions, depth]` and `[batch, positions, heads, depth]`, in either direction.
pub const SWAP_HEADS_AND_POSITIONS: [usize; 4] = [0, 2, 1, 3];

/// `attention(query, moved(key), moved(value))  =>  attention(query, key, value)`: see [`add_attention`].
pub fn read_in_place(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (Layer::Attention(_), _) = editor.layer_and_input(y)? else { return None };
    let (Layer::Attention(attention), inputs) = editor.clone_producer(y)? else { return None };
    let attended = add_attention(editor, attention, inputs.clone())?;
    (editor.producer(attended)?.inputs != inputs).then_some(attended)
}

/// Adds an attention, without the transposes and repetitions of its keys and values, and a factor on its keys.
///
/// Keys and values must be repeated alike, and the factor [safe](is_safe_factor) together with the layer's own.
pub fn add_attention(
    editor: &mut Editor,
    mut attention: Attention,
    mut inputs: Vec<Option<ValueId>>,
) -> Option<ValueId> {
    let mut heads = KeysAndValues { attention, key: inputs[1]?, value: inputs[2]? }.unrepeated(editor);
    // A projection gives heads last, so heads first come from a transpose, unless they have been through a cache.
    let is_transposed = match attention.heads_first {
        true => comes_from_transpose(editor, heads.value),
        false => {
            editor.transposed(heads.value).is_some_and(|(sources, _)| sources == SWAP_HEADS_AND_POSITIONS)
        }
    };
    if is_transposed {
        heads = heads.swapped(editor)?.unrepeated(editor);
    }
    attention = heads.attention;

    let key = editor.absorbable_scale(heads.key);
    let scale = f64::from(attention.scale) * key.scale;
    if key.x != heads.key && is_safe_factor(scale) {
        attention.scale = scale as f32;
        heads.key = key.x;
    }
    inputs[1] = Some(heads.key);
    inputs[2] = Some(heads.value);
    editor.add(attention, inputs)
}

/// Keys and values, and a layer that tells their layout.
#[derive(Clone, Copy)]
struct KeysAndValues {
    attention: Attention,
    key: ValueId,
    value: ValueId,
}

impl KeysAndValues {
    /// The same in the other layout.
    fn swapped(self, editor: &mut Editor) -> Option<Self> {
        Some(Self {
            attention: Attention { heads_first: !self.attention.heads_first, ..self.attention },
            key: editor.transpose(self.key, &SWAP_HEADS_AND_POSITIONS)?,
            value: editor.transpose(self.value, &SWAP_HEADS_AND_POSITIONS)?,
        })
    }

    /// The same with each head only once, if both repeat their heads equally often.
    fn unrepeated(self, editor: &mut Editor) -> Self {
        let axis = self.attention.key_head_axis();
        match (distinct_heads(editor, self.key, axis), distinct_heads(editor, self.value, axis)) {
            (Some(key), Some(value))
                if editor.shape(key).extent(axis) == editor.shape(value).extent(axis) =>
            {
                Self { key, value, ..self }
            }
            _ => self,
        }
    }
}

/// Matches a reshaped broadcast that repeats each position along `axis` in place, and gives the tensor without that.
fn distinct_heads(editor: &mut Editor, x: ValueId, axis: usize) -> Option<ValueId> {
    let (Layer::Broadcast(repeated), source) = editor.layer_and_input(editor.skip_reshape(x))? else {
        return None;
    };
    let padding = std::iter::repeat_n(Extent::ONE, repeated.rank() - editor.info(source).rank());
    let before = padding.chain(editor.shape(source).extents());
    let mut grown = before.zip(repeated.extents()).enumerate().filter(|(_, (before, after))| before != after);
    let (Some((repeated_axis, _)), None) = (grown.next(), grown.next()) else { return None };

    let [_, copies, copied] = repeated.extents_around(repeated_axis);
    let shape = editor.shape(x);
    let [_, heads, head_size] = shape.extents_around(axis);
    if copied != head_size || !heads.is_multiple_of(copies) {
        return None;
    }
    editor.reshape(source, &shape.with(axis, heads / copies).ok()?)
}

/// Whether a value is the result of a transpose, but for layers that a transpose can sink past.
pub fn comes_from_transpose(editor: &Editor, value: ValueId) -> bool {
    // Of a cache and the new positions that join it, only the latter come from a transpose.
    let first_variable = |&value: &ValueId| {
        let node = editor.producer(value)?;
        let only_moves =
            matches!(node.layer, Layer::Reshape(_) | Layer::Slice(_) | Layer::Concat(_) | Layer::Pad(_));
        let mut variables =
            node.inputs.iter().flatten().copied().filter(|&input| !editor.folds_to_constant(input));
        variables.next().filter(|_| only_moves || node.layer.is_elementwise())
    };
    std::iter::successors(Some(value), first_variable)
        .take(MAX_DEPTH)
        .any(|value| editor.transposed(value).is_some())
}
