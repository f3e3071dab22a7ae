//! Names the generator of every variant of [`Layer`], so that no layer goes without property tests.
//!
//! The table becomes a `match` with no wildcard, so a new variant does not compile until it has a row. A test then
//! checks that the generator in each row really makes that layer.

use inferrite_core::Layer;

use super::Generator;
use crate::harness::{Case, Coverage, Kind, Outcome, for_all_covering};
use crate::{layers, rewrites};

macro_rules! catalog {
    (generated { $($variant:ident => $generator:expr,)* } exempt { $($exempt:ident),* }) => {
        /// The name of a layer's row, unless it is exempt.
        fn row_of(layer: &Layer) -> Option<&'static str> {
            match layer {
                $(Layer::$variant { .. } => Some(stringify!($variant)),)*
                $(Layer::$exempt { .. })|* => None,
            }
        }

        const ROWS: &[(&str, Generator)] = &[$((stringify!($variant), $generator)),*];
    };
}

catalog! {
    generated {
        Unary => layers::unary,
        Binary => layers::binary,
        Compare => layers::compare,
        Select => layers::select,
        Cast => layers::cast,
        Quantize => layers::quantize,
        Dequantize => layers::dequantize,
        Conv => layers::conv,
        TransposeConv => layers::transpose_conv,
        Pool => layers::pool,
        MatMul => layers::matmul,
        Attention => layers::attention,
        Rotary => layers::rotary,
        Resize => layers::resize,
        GridSample => layers::grid_sample,
        RoiAlign => layers::roi_align,
        Dft => layers::dft,
        Recurrence => layers::recurrence,
        IntegerLstm => layers::integer_lstm,
        Reduce => layers::reduce,
        ArgReduce => layers::arg_reduce,
        Cumulative => layers::cumulative,
        TopK => layers::top_k,
        Softmax => layers::softmax,
        LayerNorm => layers::layer_norm,
        Transpose => layers::transpose,
        Broadcast => layers::broadcast,
        Slice => layers::slice,
        Concat => layers::concat,
        Pad => layers::pad,
        Gather => layers::gather,
        Scatter => layers::scatter,
        Update => layers::update,
        NonZero => layers::non_zero,
        NonMaxSuppression => layers::non_max_suppression,
        DetectionPostProcess => layers::detection,
        // No backend runs a view, so these two are tested within whole graphs.
        Reshape => |case, _| rewrites::attention::attention(case),
        Reinterpret => |case, _| rewrites::quantized::network(case),
    }
    // The runtime expands the first three into other layers, and the last is its author's to test.
    exempt { If, Loop, Lowering, Custom }
}

#[test]
fn each_generator_makes_its_layer() {
    for &(row, generator) in ROWS {
        println!("{row}");
        let kind = if matches!(row, "Quantize" | "Dequantize") { Kind::Q8 } else { Kind::F32 };
        let makes_it = |case: &Case| {
            let found = case.graph.nodes.iter().any(|node| row_of(&node.layer) == Some(row));
            Ok(if found { Outcome::Accepted } else { Outcome::Declined })
        };
        for_all_covering(8, Coverage::Percent(100), |case| generator(case, kind), makes_it);
    }
}
