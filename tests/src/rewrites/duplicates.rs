//! A layer that is repeated on the same operands is computed once, unless its settings differ.

use inferrite_core::Layer;
use inferrite_core::layer::{Dft, GridSample, RoiAlign};

use super::is_rewritten_well;
use crate::harness::{Case, Goal, Kind, for_all};
use crate::layers::{self, Generator};

/// Follows the layer that `generate` makes by an exact copy, which must go, and by a `variant`, which must stay.
fn check(generate: Generator, name: &'static str, variant: impl Fn(&Layer) -> Layer) {
    let repeated = |case: &mut Case| {
        generate(case, Kind::F32)?;
        let original = case.graph.nodes[0].clone();
        for layer in [original.layer.clone(), variant(&original.layer)] {
            let output = case.graph.layer(layer, original.inputs.clone())?;
            case.graph.outputs.push(output);
        }
        case.goal = Goal::Layers(vec![name; 2]);
        Ok(())
    };
    for_all(32, repeated, is_rewritten_well);
}

#[test]
fn grid_sample() {
    check(layers::grid_sample, "GridSample", |layer| {
        let &Layer::GridSample(sample) = layer else { panic!("{layer:?} is another layer") };
        GridSample { align_corners: !sample.align_corners, ..sample }.into()
    });
}

#[test]
fn roi_align() {
    check(layers::roi_align, "RoiAlign", |layer| {
        let &Layer::RoiAlign(align) = layer else { panic!("{layer:?} is another layer") };
        RoiAlign { max: !align.max, ..align }.into()
    });
}

#[test]
fn dft() {
    check(layers::dft, "Dft", |layer| {
        let &Layer::Dft(dft) = layer else { panic!("{layer:?} is another layer") };
        Dft { inverse: !dft.inverse, ..dft }.into()
    });
}
