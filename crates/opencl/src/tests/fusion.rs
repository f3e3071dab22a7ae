//! Where `claim` ends a workload.

use inferrite_core::layer::{BinaryOp, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result};

use super::Case;
use crate::layers::claim;

/// How many layers are claimed of a `head` on `[2, 3, 4, 1]`, and the additions of tensors of these shapes after
/// it.
fn claimed(head: impl Into<Layer>, addends: &[&[usize]]) -> Result<usize> {
    let mut case = Case::new();
    let x = case.input(DataType::F32, &[2, 3, 4, 1])?;
    let mut value = case.graph.layer(head, [x])?;
    for dims in addends {
        let addend = case.input(DataType::F32, dims)?;
        value = case.graph.layer(BinaryOp::Add, [value, addend])?;
    }
    Ok(claim(&case.operations()))
}

#[test]
fn a_tail_ends_where_the_epilogue_cannot_hold_more() -> Result<()> {
    let scalar: &[usize] = &[];
    let broadcast: &[usize] = &[4, 1];
    assert_eq!(claimed(Softmax::along(1), &[scalar; 9])?, 8, "the most layers");
    assert_eq!(claimed(UnaryOp::Exp, &[broadcast; 7])?, 6, "the most axes to index");
    assert_eq!(claimed(UnaryOp::Exp, &[scalar, &[5], scalar])?, 2, "the second addition enlarges the output");
    assert_eq!(claimed(Layer::Concat(0), &[scalar])?, 2, "a concatenation has an epilogue too");
    Ok(())
}
