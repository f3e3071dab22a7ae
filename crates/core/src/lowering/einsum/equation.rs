//! Parses an equation in Einstein notation, and checks it against the operands' shapes.

use std::collections::BTreeMap;

use crate::Shape;

/// Names an axis. It is a letter's ASCII code, or, for an axis that `...` stands for, the number of such axes after
/// it. Counting from the end aligns those axes as broadcasting does, and keeps their labels below every letter.
pub(super) type Label = u8;

const ELLIPSIS: &str = "...";

/// An equation with a label for every axis.
pub(super) struct Equation {
    pub operands: Vec<Vec<Label>>,
    pub result: Vec<Label>,
    sizes: BTreeMap<Label, usize>,
}

impl Equation {
    /// `None` if the text is malformed, or does not fit the shapes.
    pub fn parse(text: &str, shapes: &[Shape]) -> Option<Self> {
        let text: String = text.split_whitespace().collect();
        let (operands_text, result_text) = match text.split_once("->") {
            Some((operands, result)) => (operands, Some(result)),
            None => (text.as_str(), None),
        };
        if operands_text.split(',').count() != shapes.len() {
            return None;
        }
        let operands =
            operands_text.split(',').zip(shapes).map(|(text, shape)| operand_labels(text, shape.rank()));
        let operands: Vec<_> = operands.collect::<Option<_>>()?;
        let result = result_labels(result_text, &operands.concat())?;
        let sizes = label_sizes(&operands, shapes)?;
        Some(Self { operands, result, sizes })
    }

    /// The size of the axes with each of these labels.
    pub fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.sizes[label]).collect()
    }
}

/// One label for each of an operand's axes. A `...` stands for those that the letters leave.
fn operand_labels(text: &str, rank: usize) -> Option<Vec<Label>> {
    let unnamed_axes = (rank + ELLIPSIS.len()).saturating_sub(text.len());
    read_labels(text, unnamed_axes).filter(|labels| labels.len() == rank)
}

/// The labels after `->`, which must differ and be among those `used` by the operands. Without an arrow, the result
/// has the axes of `...`, and then the letters that are used once, in alphabetical order.
fn result_labels(text: Option<&str>, used: &[Label]) -> Option<Vec<Label>> {
    let unnamed_axes = (0..Shape::MAX_RANK as Label).filter(|label| used.contains(label)).count();
    let Some(text) = text else {
        let mut labels = read_labels(ELLIPSIS, unnamed_axes)?;
        labels.extend((b'A'..=b'z').filter(|&letter| occurrences(letter, used) == 1));
        return Some(labels);
    };
    let labels = read_labels(text, unnamed_axes)?;
    let are_valid = labels.iter().all(|&label| used.contains(&label) && occurrences(label, &labels) == 1);
    are_valid.then_some(labels)
}

/// Reads letters, and at most one `...` that stands for `unnamed_axes` axes.
fn read_labels(text: &str, unnamed_axes: usize) -> Option<Vec<Label>> {
    let (before, unnamed, after) = match text.split_once(ELLIPSIS) {
        Some((before, after)) => (before, 0..unnamed_axes as Label, after),
        None => (text, 0..0, ""),
    };
    if !before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic()) {
        return None;
    }
    Some(before.bytes().chain(unnamed.rev()).chain(after.bytes()).collect())
}

fn occurrences(label: Label, labels: &[Label]) -> usize {
    labels.iter().filter(|&&other| other == label).count()
}

/// The size that each label stands for. Within an operand, axes with one label must have one size. Between
/// operands, a size of 1 also broadcasts to any other.
fn label_sizes(operands: &[Vec<Label>], shapes: &[Shape]) -> Option<BTreeMap<Label, usize>> {
    let mut sizes = BTreeMap::new();
    for (labels, shape) in operands.iter().zip(shapes) {
        let mut own_sizes = BTreeMap::new();
        for (&label, &size) in labels.iter().zip(shape.iter()) {
            if *own_sizes.entry(label).or_insert(size) != size {
                return None;
            }
            let common = sizes.entry(label).or_insert(size);
            if *common == 1 {
                *common = size;
            } else if size != 1 && size != *common {
                return None;
            }
        }
    }
    Some(sizes)
}
