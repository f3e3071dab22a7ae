//! Rewrites that make a [`StaticGraph`] cheaper to run without changing what it computes.
//!
//! A rule looks at how one value is computed, and may offer a cheaper value that equals it. A pass is one sweep
//! over the graph with a few rules, in linear time. No rule reads large weights: a change to them is
//! written as layers on them, which fold lazily.
//!
//! Float results may change by rounding, and a layer between `Dequantize` and `Quantize` by one step. NaNs and
//! infinities reach the same results as before, except that a merged layer need not overflow where the steps
//! between its parts did. Each rule says what must hold for that, beyond what the editor sees to for all:
//!
//! - The new value has the old one's type, grid and shape, and each added layer is valid. So a rule that
//!   overlooks a broadcast, a change of grid or scales along an axis has no effect.
//! - A value that anything else reads, the graph's outputs included, is still computed.
//! - No rule is offered an empty value.

mod activations;
mod affine;
mod attention;
mod dequantize;
mod duplicates;
mod editor;
mod integer;
mod layout;
mod magnitudes;
mod matching;
mod movement;
mod normalize;
mod products;
mod rows;
mod simplify;
mod transposes;
mod uniform;
mod windows;

use editor::{Editor, Rule};
use inferrite_core::{Layer, Result, StaticGraph};

/// Drops what does nothing, and gives each function one spelling, so that later patterns can be few.
const SIMPLIFY: &[Rule] = &[
    simplify::conversion,
    simplify::unary,
    simplify::binary,
    movement::merge,
    transposes::merge,
    products::absorb_transposed_result,
];

/// Finds the functions that exporters spell out.
const RECOGNIZE: &[Rule] = &[
    activations::gated,
    activations::hard_sigmoid,
    activations::rescaled,
    normalize::layer_norm,
    normalize::softmax,
    simplify::widened,
    attention::recognize,
];

/// Fits layers to the products and pools beside them.
const ABSORB: &[Rule] = &[
    dequantize::fold,
    windows::absorb_padding,
    windows::whole_image,
    products::absorb_transposes,
    transposes::to_reshape,
    products::hoist_over_reshape,
];

const FOLD: &[Rule] = &[
    products::absorb_arithmetic,
    normalize::absorb_factors,
    affine::merge,
    normalize::absorb_beta,
    rows::hoist_slice,
];

/// Applies every rewrite.
///
/// The graph keeps its inputs, and the number, order, types and shapes of its outputs, but an output may
/// become another value.
pub fn optimize(graph: &mut StaticGraph) -> Result<()> {
    let mut editor = Editor::new(graph);
    editor.apply(&[movement::sink_broadcast]);
    duplicates::remove(&mut editor, SIMPLIFY);
    editor.apply(RECOGNIZE);
    layout::sink_transposes(&mut editor);
    if editor.nodes.iter().any(|node| matches!(node.layer, Layer::Dequantize(_))) {
        editor.apply(&[dequantize::delay, integer::absorb_quantize]);
        editor.apply(&[integer::exact_sums]);
    }
    editor.apply(ABSORB);
    editor.apply(FOLD);
    if editor.nodes.iter().any(|node| matches!(node.layer, Layer::Concat(_))) {
        editor.apply(&[uniform::split_product]);
    }
    duplicates::remove(&mut editor, SIMPLIFY);
    Ok(())
}
