//! Each of the runtime's rewrites on the patterns that it is for, in many spellings, and on near misses that it
//! must leave alone.
//!
//! A generator builds the pattern and states a [`Goal`]: the layers that must be left. Each row of the table at
//! the end of this file then makes three tests, all on the reference backend:
//!
//! - `ordinary` checks that the results stay the same, and that the graph reaches its goal.
//! - `extreme` first puts NaNs, infinities, extreme constants and 16-bit floats into the graph (see
//!   [`extremes`]), and checks only the results.
//! - `other_sizes` leaves one size open, and checks the results at several: see [`crate::families`].
//!
//! `known_answers.rs` and `bookkeeping.rs` hold single graphs with fixed expectations, and `duplicates.rs` repeats
//! the layers that `layers` generates.

pub mod attention;
mod bookkeeping;
mod duplicates;
mod extremes;
mod functions;
mod known_answers;
mod movement;
mod products;
pub mod quantized;
mod spelling;

use inferrite_core::backend::Precision;
use inferrite_core::{Result, StaticGraph};
use inferrite_reference::Reference;
use inferrite_runtime::passes::optimize;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::harness::{Case, Goal, Kind, Tolerance, for_all, interpret};

use crate::networks::{self, AxisOrder};

/// The names of a graph's layers, without reshapes and reinterpretations, which cost nothing.
fn layer_names(graph: &StaticGraph) -> Vec<&str> {
    graph.nodes.iter().filter(|node| !node.layer.is_view()).map(|node| node.layer.name()).collect()
}

/// The property that the rewrites keep a case's results, and reach its goal.
fn is_rewritten_well(case: &Case) -> TestCaseResult {
    let mut graph = case.graph.clone();
    optimize(&mut graph)?;
    let names = layer_names(&graph);
    let found = interpret(&graph, &case.feeds, &Reference, Precision::F32, 1)?;
    case.tolerance.check(&format!("rewritten as {names:?}"), &found, &case.expected()?)?;
    match case.goal {
        Goal::Same => {}
        Goal::Layers(ref wanted) => prop_assert_eq!(&names, wanted),
        Goal::Elements { layer, total } => {
            let nodes = graph.nodes.iter().filter(|node| node.layer.name() == layer);
            prop_assert_eq!(nodes.map(|node| graph.info(node.outputs[0]).elements()).sum::<usize>(), total);
        }
        Goal::AtMost { count, layer } => {
            let left = names.iter().filter(|&&name| name == layer).count();
            prop_assert!(left <= count, "{left} of {layer} are left in {names:?}");
        }
    }
    Ok(())
}

/// Ends a case of floats near 1, whose results may change by rounding.
fn finish_with(case: &mut Case, goal: Goal) -> Result<()> {
    case.goal = goal;
    case.finish(Tolerance { relative: 1e-5, absolute: 1e-5, steps: 0.0 })
}

/// Ends a case of floats near 1, which must become exactly these layers.
fn becomes(case: &mut Case, layers: &[&'static str]) -> Result<()> {
    finish_with(case, Goal::Layers(layers.to_vec()))
}

/// Ends a case of floats near 1, of which no layer of this name must be left or made.
fn has_no(case: &mut Case, layer: &'static str) -> Result<()> {
    finish_with(case, Goal::AtMost { count: 0, layer })
}

/// Makes a module with the three tests for each row of `name: generator`.
macro_rules! rewrites {
    ($($name:ident: $generate:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn ordinary() {
                for_all(200, $generate, is_rewritten_well);
            }

            #[test]
            fn other_sizes() {
                for_all(24, $generate, crate::families::serves_other_sizes);
            }

            #[test]
            fn extreme() {
                let generate: fn(&mut Case) -> Result<()> = $generate;
                let generate_extreme = |case: &mut Case| generate(case).and_then(|()| extremes::make_extreme(case));
                for_all(200, generate_extreme, extremes::keeps_its_meaning);
            }
        }
    )*};
}

rewrites! {
    no_ops_vanish: movement::no_ops,
    movements_merge: movement::merging,
    casts_merge_where_nothing_is_lost: movement::casts,
    repeated_layers_are_computed_once: movement::duplicates,
    broadcasts_are_left_to_their_readers: movement::broadcast,
    transposes_merge_across_a_reshape: movement::shuffle,
    transposes_cancel_in_channels_first_networks: |case| networks::convolutional(case, Kind::F32, AxisOrder::ChannelsFirst),
    transposes_cancel_in_quantized_networks: |case| networks::convolutional(case, Kind::Q8, AxisOrder::ChannelsFirst),
    random_graphs_keep_their_results: networks::random_graph,
    clamps_merge: functions::clamps,
    powers_become_functions: functions::powers,
    gated_activations_are_recognized: functions::gated,
    hard_sigmoid_is_recognized: functions::hard_sigmoid,
    ramps_keep_their_start: functions::ramp,
    normalisations_are_recognized: functions::normalisation,
    softmax_is_recognized: functions::softmax,
    attention_is_recognized: attention::attention,
    decoders_read_their_caches_in_place: attention::decoder,
    unread_rows_are_not_computed: attention::last_block,
    halves_are_not_widened_around_one_layer: functions::widened,
    arithmetic_goes_into_weights: products::arithmetic,
    transposes_become_flags: products::transposed_operands,
    rows_keep_their_order_through_products: products::sequence_first,
    computed_pointwise_filters_need_no_transposes: products::channels_first_pointwise,
    padding_goes_into_convolutions: products::padded_conv,
    padding_goes_into_pools_where_it_is_the_same: products::padded_pool,
    pools_of_whole_images_are_reductions: products::whole_image,
    uniform_channels_are_multiplied_once: products::uniform_channels,
    quantized_layers_become_integer_ones: quantized::layer,
    quantized_networks_become_integer_ones: quantized::network,
    products_with_float_results_sum_integers: quantized::float_result,
    max_pools_pick_integers_unless_a_window_is_all_padding: quantized::padded_max_pool,
    tables_stay_quantized: quantized::lookup,
    other_quantized_weights_are_folded: quantized::weights_only,
}
