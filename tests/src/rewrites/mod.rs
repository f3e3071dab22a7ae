//! Each rewrite on the patterns that it is for, in many spellings, and on near misses that it must leave.
//!
//! Every case checks both that the results stay the same and that the graph reaches its [`Goal`]. Each
//! generator's graphs are also tried with the NaNs, infinities, constants and types of [`extremes`].

pub mod attention;
mod bookkeeping;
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

use crate::harness::{Case, Goal, Kind, Tolerance, for_all, interpret};
use crate::networks::{self, Layout};

/// The names of the layers that cost something.
fn layer_names(graph: &StaticGraph) -> Vec<&str> {
    graph.nodes.iter().filter(|node| !node.layer.is_view()).map(|node| node.layer.name()).collect()
}

fn is_rewritten_well(case: &Case) -> Result<bool, TestCaseError> {
    let mut graph = case.graph.clone();
    optimize(&mut graph)?;
    let names = layer_names(&graph);
    let found = interpret(&graph, &case.feeds, &Reference, Precision::F32, 1)?;
    case.tolerance.check(&format!("rewritten as {names:?}"), &found, &case.expected()?)?;
    match case.goal {
        Goal::Same => {}
        Goal::Layers(ref wanted) => prop_assert_eq!(&names, wanted),
        Goal::Elements(name, wanted) => {
            let named = graph.nodes.iter().filter(|node| node.layer.name() == name);
            prop_assert_eq!(named.map(|node| graph.info(node.outputs[0]).elements()).sum::<usize>(), wanted);
        }
        Goal::AtMost(most, name) => {
            let count = names.iter().filter(|&&own| own == name).count();
            prop_assert!(count <= most, "{count} of {name} are left in {names:?}");
        }
    }
    Ok(true)
}

/// Ends a case of floats near 1, which must become these layers.
fn becomes(case: &mut Case, layers: &[&'static str]) -> Result<()> {
    case.goal = Goal::Layers(layers.to_vec());
    case.finish(Tolerance { relative: 1e-5, absolute: 1e-5, steps: 0.0 })
}

macro_rules! rewrites {
    ($($name:ident: $build:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn ordinary() {
                for_all(200, 100, $build, is_rewritten_well);
            }

            #[test]
            fn extreme() {
                let build: fn(&mut Case) -> Result<()> = $build;
                for_all(200, 100, |case| build(case).and_then(|()| extremes::provoke(case)), extremes::keeps_its_meaning);
            }
        }
    )*};
}

rewrites! {
    idle_layers_vanish: movement::idle,
    movements_merge: movement::merging,
    casts_merge_where_nothing_is_lost: movement::casts,
    repeated_layers_are_computed_once: movement::duplicates,
    broadcasts_are_left_to_their_readers: movement::broadcast,
    transposes_merge_across_a_reshape: movement::shuffle,
    transposes_cancel_in_channels_first_networks: |case| networks::convolutional(case, Kind::F32, Layout::ChannelsFirst),
    transposes_cancel_in_quantized_networks: |case| networks::convolutional(case, Kind::Q8, Layout::ChannelsFirst),
    tangles_keep_their_results: networks::tangle,
    clamps_merge: functions::clamps,
    powers_become_functions: functions::powers,
    gated_activations_are_recognized: functions::gated,
    hard_sigmoid_is_recognized: functions::hard_sigmoid,
    windows_keep_their_start: functions::window,
    normalisations_are_recognized: functions::normalisation,
    softmax_is_recognized: functions::softmax,
    attention_is_recognized: attention::attention,
    unread_rows_are_not_computed: attention::last_block,
    halves_are_not_widened_around_one_layer: functions::widened,
    arithmetic_goes_into_weights: products::arithmetic,
    transposes_become_flags: products::flags,
    padding_goes_into_convolutions: products::padded_conv,
    padding_goes_into_pools_where_it_is_the_same: products::padded_pool,
    pools_of_whole_images_are_reductions: products::whole_image,
    uniform_channels_are_multiplied_once: products::uniform_channels,
    quantized_layers_become_integer_ones: quantized::layer,
    quantized_networks_become_integer_ones: quantized::network,
    products_with_float_results_sum_integers: quantized::float_result,
    max_pools_pick_integers_unless_a_window_is_hollow: quantized::hollow_pool,
    tables_stay_quantized: quantized::lookup,
    other_quantized_weights_are_folded: quantized::weights_only,
}
