//! The search for the weights in a file.

use std::io::Cursor;

use prost::Message;

use super::harness::*;
use crate::attributes::kind;
use crate::{proto, weight_ranges};

#[test]
fn large_tensors_are_found_wherever_they_lie() {
    let constant = |seed| {
        let tensor = Box::new(stored("", &noise(&[100], seed)));
        let value = proto::Attribute { kind: kind::TENSOR, t: Some(tensor), ..Default::default() };
        node("c = Constant").with("value", value)
    };
    let branch = graph("", [constant(0)], "c").store("inner", noise(&[100], 1));
    // The search must step over a long text and a float of fixed width.
    let choice = node("y = If x").with("then_branch", branch).with("text", &*"x".repeat(500)).with("f", 1.5);
    let mut model =
        graph("x", [choice], "y").store("w", noise(&[100], 2)).store("small", counting(&[99])).into_model(21);
    model.functions.push(function("F", graph("", [constant(3)], "c")));
    let file = model.encode_to_vec();

    let ranges = weight_ranges(&mut Cursor::new(&file), 400).unwrap();
    let found: Vec<_> = ranges.iter().map(|range| &file[range.start as usize..range.end as usize]).collect();
    assert_eq!(found.len(), 4);
    assert!((0..4).all(|seed| found.contains(&noise(&[100], seed).bytes())));
    assert!(weight_ranges(&mut Cursor::new(&file[..file.len() / 2]), 400).is_err());
}
