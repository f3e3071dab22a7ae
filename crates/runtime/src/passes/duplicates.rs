//! A layer that repeats an earlier one on the same operands is dropped.

use inferrite_core::{Node, ValueId};

use super::matching::REACH;
use super::{Editor, Rule};

/// Applies `rules`, and removes duplicates among what they leave.
///
/// Twins have equal settings, operands and result types. Constants are equal if their bits are, so 0 is not -0.
/// A custom layer may have effects or state, and is never a twin.
pub fn remove(editor: &mut Editor, rules: &[Rule]) {
    // Results are listed under their layer's first variable operand: the latest for each operand, and for each
    // result the one before it.
    let (mut latest, mut previous): (Vec<Option<ValueId>>, Vec<Option<ValueId>>) = Default::default();
    editor.sweep(|editor, y| {
        let y = editor.first_of(rules, y).unwrap_or(y);
        let Some(node) = editor.producer(y) else { return Some(y) };
        let Some(key) = node.inputs.iter().flatten().find(|&&input| editor.known(input).is_none()) else {
            return Some(y);
        };
        latest.resize(editor.value_count(), None);
        previous.resize(editor.value_count(), None);
        let mut candidates = std::iter::successors(latest[key.0], |earlier| previous[earlier.0]).take(REACH);
        let twin = candidates.find(|&earlier| {
            let same = |other| editor.info(earlier) == editor.info(y) && is_same(editor, node, other);
            earlier == y || (editor.uses(earlier) > 0 && editor.producer(earlier).is_some_and(same))
        });
        if twin.is_none() && node.outputs.len() == 1 {
            previous[y.0] = latest[key.0].replace(y);
        }
        twin.or(Some(y))
    });
}

fn is_same(editor: &Editor, a: &Node, b: &Node) -> bool {
    let id = |input: Option<ValueId>| Some(editor.known(input?)?.id());
    let same_operand = |(&a, &b): (&Option<ValueId>, _)| a == b || id(a).is_some_and(|a| Some(a) == id(b));
    let same_operands = a.inputs.len() == b.inputs.len() && a.inputs.iter().zip(&b.inputs).all(same_operand);
    same_operands && a.layer.key().is_some_and(|key| Some(key) == b.layer.key())
}
