//! Common subexpression elimination: a layer that repeats an earlier one on the same operands is dropped.
//!
//! Duplicates have equal [keys](Layer::key), operands, and types and shapes of result. Constants are equal if their
//! bits are, so 0 is not -0. A custom layer may have effects or state, so it has no key and is never dropped.

use std::mem::discriminant;

use inferrite_core::{Layer, Node, ValueId};

use super::editor::{Editor, Rule};
use super::matching::MAX_DEPTH;

/// Runs one pass with `rules`, and removes the duplicates among what they leave in the same sweep.
///
/// `a = f(x); b = f(x)  =>  a = f(x); b = a`
pub fn apply_and_deduplicate(editor: &mut Editor, rules: &[Rule]) {
    let mut seen = SeenValues::default();
    editor.sweep(|editor, y| {
        let y = editor.try_rules(rules, y).unwrap_or(y);
        Some(seen.find_or_insert(editor, y).unwrap_or(y))
    });
}

/// The results that the sweep has passed, grouped by their layer's first operand that is not a constant.
///
/// Duplicates share that operand, so only its group is searched, and no layer has to be hashed. Each group is a
/// linked list from its latest result backwards. Both vectors are indexed by [`ValueId`].
#[derive(Default)]
struct SeenValues {
    /// For an operand, the latest result in its group.
    latest: Vec<Option<ValueId>>,
    /// The same for broadcasts of constants, such as the zeros that each of a decoder's caches is extended by.
    latest_fill: Option<ValueId>,
    /// For a result, the one before it in its group.
    previous: Vec<Option<ValueId>>,
}

impl SeenValues {
    /// A live value that is computed as `y` is, among the last few of its group. If there is none, `y` joins it.
    fn find_or_insert(&mut self, editor: &Editor, y: ValueId) -> Option<ValueId> {
        let node = editor.producer(y)?;
        let operand = node.inputs.iter().flatten().find(|&&input| editor.known(input).is_none());
        self.latest.resize(editor.value_count(), None);
        self.previous.resize(editor.value_count(), None);

        let latest = match (operand, &node.layer) {
            (Some(operand), _) => &mut self.latest[operand.0],
            (None, Layer::Broadcast(_)) => &mut self.latest_fill,
            (None, _) => return None,
        };

        let is_duplicate = |earlier: ValueId| {
            editor.uses(earlier) > 0
                && editor.info(earlier) == editor.info(y)
                && editor.producer(earlier).is_some_and(|other| computes_the_same(editor, node, other))
        };
        let group = std::iter::successors(*latest, |earlier| self.previous[earlier.0]);
        // A rule may have returned an earlier value, which is in the list already.
        let found = group.take(MAX_DEPTH).find(|&earlier| earlier == y || is_duplicate(earlier));
        if found.is_none() && node.outputs.len() == 1 {
            self.previous[y.0] = latest.replace(y);
        }
        found
    }
}

/// Whether two nodes give the same result, given that their results have the same type and shape.
fn computes_the_same(editor: &Editor, a: &Node, b: &Node) -> bool {
    let constant_id = |input: Option<ValueId>| Some(editor.known(input?)?.id());
    let is_same_operand = |(&a, &b): (&Option<ValueId>, &Option<ValueId>)| {
        a == b || constant_id(a).is_some_and(|id| Some(id) == constant_id(b))
    };
    a.inputs.len() == b.inputs.len()
        && a.inputs.iter().zip(&b.inputs).all(is_same_operand)
        && is_same_layer(&a.layer, &b.layer)
}

/// Whether two layers do the same, given that their results have the same type and shape.
fn is_same_layer(a: &Layer, b: &Layer) -> bool {
    match (a, b) {
        // The result's shape says all, even where one of them spells a size as -1.
        (Layer::Reshape(_), Layer::Reshape(_)) => true,
        (Layer::Broadcast(_), Layer::Broadcast(_)) => true,
        // A key would pin the extents of these.
        (Layer::TransposeConv(a), Layer::TransposeConv(b)) => a == b,
        (Layer::Resize(a), Layer::Resize(b)) => a == b,
        (Layer::Slice(a), Layer::Slice(b)) => a == b,
        _ => discriminant(a) == discriminant(b) && a.key().is_some_and(|key| Some(key) == b.key()),
    }
}
