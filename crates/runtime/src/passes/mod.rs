//! Graph optimizations: rewrites that make a [`StaticGraph`] cheaper to run without changing what it computes.
//!
//! A *rule* looks at how one value is computed, and may return a cheaper value that equals it. A *pass* tries a
//! few rules on every value of the graph, in one sweep that takes linear time. [`optimize`] lists the passes.
//!
//! | File | What it holds |
//! |---|---|
//! | `editor.rs` | Sweeps, use counts and rollback. Read it first |
//! | `matching.rs`, `affine.rs` | The helpers with which rules match their patterns |
//! | `statistics.rs` | More such helpers, for means and variances |
//! | `magnitudes.rs` | The bounds within which a constant may be moved or merged |
//! | The others | Rules. Each one's doc shows `before  =>  after`, and what must hold |
//!
//! Most helpers are methods of the `Editor`, wherever they are defined. Two that add layers lie beside the rules for
//! those layers: `reshape` in `movement.rs`, and `transpose` in `transposes.rs`.
//!
//! The passes run again for each new [family of shapes](inferrite_core::symbolic), so a rule does a bounded amount of
//! work and never reads large weights. It changes weights by adding layers on them, which are folded lazily. It
//! compares sizes as extents, since reading one as a number would confine the family to it.
//!
//! Float results may change by rounding, and a layer between `Dequantize` and `Quantize` by one quantization
//! step. NaNs and infinities reach the same results as before, except that a fused layer need not overflow where
//! the values between its parts did. The editor guarantees the following, so that no rule has to check it:
//!
//! - The new value has the old one's type, quantization parameters and shape, and each added layer is valid. So a
//!   rule that overlooks a broadcast, a requantization or per-axis scales has no effect.
//! - A value that anything else reads, the graph's outputs included, is still computed.
//! - No rule is tried on an empty tensor.

mod activations;
mod affine;
mod attention;
mod dequantize;
mod duplicates;
mod editor;
mod heads;
mod integer;
mod integer_products;
mod layer_norm;
mod layout;
mod magnitudes;
mod matching;
mod movement;
mod products;
mod rotary;
mod rows;
mod simplify;
mod softmax;
mod statistics;
mod tied;
mod transposes;
mod uniform;
mod windows;

use editor::{Editor, Rule};
use inferrite_core::{Layer, Result, StaticGraph};

/// Drops no-ops, and gives each function one canonical form, so that later rules need few patterns.
const SIMPLIFY: &[Rule] = &[
    simplify::conversion,
    simplify::unary,
    simplify::binary,
    movement::merge,
    transposes::merge,
    products::absorb_transposed_result,
];

/// Turns the formulas that exporters write out in primitive operators back into single layers.
const RECOGNIZE: &[Rule] = &[
    activations::gated,
    activations::hard_sigmoid,
    activations::merge_trailing_factors,
    layer_norm::recognize,
    softmax::recognize,
    simplify::drop_widening_casts,
    attention::recognize,
    heads::read_in_place,
    rotary::recognize,
];

/// Moves padding, transposes and reshapes into or past the products and pools beside them. It follows the
/// quantization passes, because it folds the dequantized constants that those look for.
const ABSORB_MOVEMENT: &[Rule] = &[
    dequantize::fold_constant,
    dequantize::gather_before_widening,
    windows::absorb_padding,
    windows::global_pool_to_reduce,
    windows::multiply_channels_first,
    products::absorb_transposed_operands,
    transposes::to_reshape,
    products::hoist_over_reshape,
];

/// Folds constant factors and terms into the layers beside them, and skips the rows that a slice discards.
const FOLD_ARITHMETIC: &[Rule] = &[
    products::absorb_arithmetic,
    layer_norm::absorb_scale_or_bias,
    affine::merge,
    softmax::absorb_beta,
    rows::hoist_slice,
];

/// Applies every rewrite.
///
/// The graph keeps its inputs, and the number, order, types and shapes of its outputs, but an output may
/// become another value.
pub fn optimize(graph: &mut StaticGraph) -> Result<()> {
    let mut editor = Editor::new(graph);
    editor.apply(&[movement::sink_broadcast]);
    duplicates::apply_and_deduplicate(&mut editor, SIMPLIFY);
    editor.apply(RECOGNIZE);
    layout::sink_transposes(&mut editor);
    // The two conditions below only save sweeps that would find nothing.
    if editor.nodes.iter().any(|node| matches!(node.layer, Layer::Dequantize(_))) {
        editor.apply(&[dequantize::sink, integer::absorb_quantize]);
        editor.apply(&[integer_products::sum_in_integers]);
    }
    editor.apply(ABSORB_MOVEMENT);
    editor.apply(FOLD_ARITHMETIC);
    if editor.nodes.iter().any(|node| matches!(node.layer, Layer::Concat(_))) {
        editor.apply(&[uniform::split_convolution]);
    }
    duplicates::apply_and_deduplicate(&mut editor, SIMPLIFY);
    tied::share_with_products(&mut editor);
    Ok(())
}
