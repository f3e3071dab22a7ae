//! A graph that was rewritten for one shape gives, at every other, what a graph for that shape alone does.
//!
//! So no lowering, shape rule or rewrite assumes more of a size than its guards say. Each case's graph is made a
//! model in which one size of its inputs is open. That model need not fit other sizes, but must then fail with them.

use std::sync::Arc;

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, PadMode, ReduceOp, SliceAxis};
use inferrite_core::lowering::{Parts, Range, ShapeOf, Split, Tile, Trilu};
use inferrite_core::{DataType, Dim, Extent, Graph, Layer, Result, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Settings};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::harness::{Case, Tolerance, Values, for_all, to_model_with};

/// The property that a case's family serves other values of one size, whichever it has met before.
pub fn serves_other_sizes(case: &Case) -> TestCaseResult {
    let sizes: Vec<_> =
        case.feeds.iter().flat_map(|feed| feed.info().shape().to_vec()).filter(|&size| size > 1).collect();
    // The number of threads is as random as a choice of its own.
    let Some(&size) = sizes.get(case.threads % sizes.len().max(1)) else { return Ok(()) };
    let model = |dim: Dim| stretched_model(&case.graph, size, dim);
    let feeds = |new_size| case.feeds.iter().map(|feed| resized(feed, size, new_size)).collect::<Result<_>>();
    check_sizes(&[size, size + 1, 2 * size, size - 1, size], model, feeds, &case.tolerance)
}

/// Runs a model at each size in turn, and compares that with a new engine, and with a model that fixes the size.
fn check_sizes(
    sizes: &[usize],
    model: impl Fn(Dim) -> Result<Graph>,
    feeds: impl Fn(usize) -> Result<Vec<Tensor>>,
    tolerance: &Tolerance,
) -> TestCaseResult {
    let engine = |dim, passes| {
        let settings = Settings::default().with_threads(1).with_passes(passes);
        Engine::new(model(dim)?, vec![Arc::new(Reference)], settings)
    };
    let family = engine(Dim::symbol("n"), true)?;
    for &size in sizes {
        // Scales along the open axis fit only one size.
        let Ok(feeds) = feeds(size) else { continue };
        let run = |engine: &Engine| run(engine, &feeds);
        match (run(&family), engine(size.into(), false).and_then(|alone| run(&alone))) {
            (Ok(found), Ok(expected)) => {
                tolerance.check(&format!("the family at size {size}"), &found, &expected)?;
                let first = run(&engine(Dim::symbol("n"), true)?)?;
                Tolerance::EXACT.check(&format!("size {size} after others"), &found, &first)?;
            }
            (Err(_), Err(_)) => {}
            (found, expected) => {
                prop_assert!(false, "at size {size}: {:?} for {:?}", found.err(), expected.err())
            }
        }
    }
    Ok(())
}

fn run(engine: &Engine, feeds: &[Tensor]) -> inferrite_runtime::Result<Vec<Tensor>> {
    let named = feeds.iter().enumerate().map(|(position, feed)| (position.to_string(), feed));
    engine.runner().run(named).map(|outputs| outputs.into_tensors())
}

/// A graph as a model that has `dim` wherever an input had `size`. Reshapes, broadcasts and slices follow suit.
fn stretched_model(graph: &StaticGraph, size: usize, dim: Dim) -> Result<Graph> {
    let with_size = |(input, &value): (usize, &ValueId)| {
        Some((input, graph.shape(value).iter().position(|&other| other == size)?))
    };
    let (input, axis) = graph.inputs.iter().enumerate().find_map(with_size).expect("an input has the size");
    let declare = |old: usize| if old == size { dim.clone() } else { old.into() };
    to_model_with(graph, declare, |builder, node, mut operands| {
        if !matches!(node.layer, Layer::Reshape(_) | Layer::Broadcast(_) | Layer::Slice(_)) {
            return builder.node(node.layer.clone(), operands);
        }
        let (layer, old_shape) = (node.layer.clone(), graph.shape(node.outputs[0]));
        let stretch = move |graph: &mut StaticGraph, inputs: &[Option<ValueId>]| {
            let [x, sized] = graph.required(inputs)?;
            let new_size = graph.shape(sized).extent(axis);
            let mut extents: Vec<_> =
                old_shape.extents().map(|old| if old == size { new_size } else { old }).collect();
            Ok(vec![match &layer {
                Layer::Slice(axes) => graph.slice_axes(
                    x,
                    axes.iter().zip(extents).map(|(&old, len)| SliceAxis { len, ..old }).collect(),
                )?,
                Layer::Broadcast(_) => graph.broadcast(x, &extents)?,
                _ => {
                    // The size may have been merged with others.
                    if let Some(merged) = old_shape.iter().position(|&old| old > size && old % size == 0) {
                        extents[merged] = Extent::from(-1);
                    }
                    graph.reshape(x, &graph.info(x).shape_with_rest(&extents)?)?
                }
            }])
        };
        operands.push(Some(builder.graph().inputs()[input].value));
        builder.node(Layer::lowering("Stretched", 1, stretch), operands)
    })
}

/// A tensor with `new_size` along each axis that had `size`, filled with its old elements over and over.
fn resized(tensor: &Tensor, size: usize, new_size: usize) -> Result<Tensor> {
    let dims: Vec<_> =
        tensor.info().shape().iter().map(|&old| if old == size { new_size } else { old }).collect();
    let info = tensor.info().with_shape(&dims)?;
    let bytes: Vec<_> = tensor.bytes().iter().copied().cycle().take(info.byte_len()).collect();
    Tensor::from_bytes(info, &bytes)
}

/// `factor * size / divisor + offset`, for the size of one axis.
#[derive(Clone, Copy, Debug)]
struct SizeFormula {
    axis: usize,
    factor: i64,
    divisor: i64,
    offset: i64,
}

impl SizeFormula {
    fn draw(case: &mut Case) -> Self {
        let (factor, divisor) = (case.pick(&[1, 0, 0, -1, 2]), case.pick(&[1, 1, 2, 3]));
        Self { axis: case.below(2), factor, divisor, offset: case.pick(&[0, 0, 1, -1, 2, -3, 6]) }
    }

    /// Adds it as a model would compute it, from the shape as a tensor.
    fn add(self, graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
        let shape = graph.layer(ShapeOf { dtype: DataType::I64 }, [x])?;
        let size = graph.slice(shape, 0, self.axis..self.axis + 1)?;
        let multiple = graph.mul(size, self.factor as f64)?;
        let quotient = graph.div(multiple, self.divisor as f64)?;
        graph.add(quotient, self.offset as f64)
    }
}

/// What an exporter writes around open dimensions, as one step on a matrix.
fn shape_arithmetic(case: &mut Case) -> Layer {
    let [a, b] = [(); 2].map(|()| SizeFormula::draw(case));
    let (kind, axis, step) = (case.below(9), case.below(2), case.pick(&[1, 1, 2, -1, -2]));
    let mode = case.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge]);
    Layer::lowering("Step", 1, move |graph, inputs| {
        let [x] = graph.required(inputs)?;
        let (a_list, b_list) = (a.add(graph, x)?, b.add(graph, x)?);
        let (a, b) = (graph.extent(a_list)?, graph.extent(b_list)?);
        let shape = graph.shape(x);
        Ok(vec![match kind {
            0 | 1 => {
                let mut axes = SliceAxis::all_of(&shape);
                axes[axis] = SliceAxis::clamped(shape.extent(axis), Some(a), (kind == 0).then_some(b), step)?;
                graph.slice_axes(x, axes)?
            }
            2 => {
                let mut amounts = [[Extent::ZERO; 2]; 2];
                amounts[axis] = [a.max(0), b.max(0)];
                graph.pad(x, &amounts, mode, None)?
            }
            3 => {
                let step = graph.scalar(DataType::I64, step as f64)?;
                let range = graph.layer(Range, [a_list, b_list, step])?;
                let range = graph.cast(range, DataType::F32)?;
                let total = graph.reduce(ReduceOp::Sum, range, Axes::new([0])?)?;
                graph.add(x, total)?
            }
            4 => graph.layer(Trilu { upper: axis == 0, diagonal: a }, [x])?,
            5 => graph.layer(Tile { repeats: vec![a.max(0).min(3), Extent::ONE] }, [x])?,
            6 => {
                let parts = Parts::Sizes(vec![a, Extent::from(-1)]);
                let parts = graph.node(Split { axis: axis as i64, parts }.into(), vec![Some(x)], &[])?;
                graph.concat(&[parts[1], parts[0]], axis)?
            }
            7 => {
                let transposed = graph.transpose(x, &[1, 0])?;
                graph.reshape(transposed, &graph.info(x).shape_with_rest(&[a, Extent::from(-1)])?)?
            }
            _ => {
                let is_less = graph.compare(CompareOp::Less, a_list, b_list)?;
                let remainder = graph.binary(BinaryOp::Mod, a_list, b_list)?;
                let chosen = graph.select(is_less, remainder, b_list)?;
                let chosen = graph.cast(chosen, DataType::F32)?;
                graph.mul(x, chosen)?
            }
        }])
    })
}

/// A few steps of [`shape_arithmetic`], which stay lowerings, on an input whose rows are open.
fn shape_program(case: &mut Case) -> Result<()> {
    let columns = case.range(1..=6);
    let x = case.input(&DataType::F32.into(), &[0, columns], Values::UNIT)?;
    let steps: Vec<_> = (0..case.range(1..=4)).map(|_| shape_arithmetic(case)).collect();
    let node =
        |layer| inferrite_core::Node { layer, inputs: vec![Some(x)], outputs: vec![x], origins: Vec::new() };
    case.graph.nodes = steps.into_iter().map(node).collect();
    Ok(())
}

#[test]
fn arithmetic_on_shapes_holds_for_every_size() {
    for_all(300, shape_program, |case| {
        let columns = case.feeds[0].info().shape()[1];
        let model = |rows: Dim| {
            let mut builder = inferrite_core::GraphBuilder::new();
            let x = builder.input("0", DataType::F32, [rows, columns.into()]);
            let y = case.graph.nodes.iter().fold(x, |x, node| builder.layer(node.layer.clone(), [x]));
            builder.output("y", y);
            builder.finish()
        };
        let counting = |rows| {
            Ok(vec![Tensor::from_fn(TensorInfo::new(DataType::F32, &[rows, columns])?, |index| {
                index as f64
            })?])
        };
        check_sizes(&[7, 12, 2, 3, 8, 0, 1, 6, 5, 4, 13, 9], model, counting, &Tolerance::EXACT)
    });
}

/// The SIMD backend's workloads for a size give the same bits, whichever sizes their engine has met before.
#[cfg(feature = "simd")]
mod simd {
    use inferrite_core::backend::Backend;
    use inferrite_simd::{Isa, Simd};

    use super::*;
    use crate::harness::Kind;
    use crate::layers;

    /// Opens the last axis but one of the first input, which has the rows of a matrix product.
    fn forgets_earlier_sizes(case: &Case) -> TestCaseResult {
        let Some(&size) = case.feeds[0].info().shape().iter().nth_back(1) else { return Ok(()) };
        // Several axes that grow together would take too long.
        let has_it_twice =
            |feed: &Tensor| feed.info().shape().iter().filter(|&&other| other == size).count() > 1;
        if case.feeds.iter().any(has_it_twice) {
            return Ok(());
        }
        let engine = || {
            let model = stretched_model(&case.graph, size, Dim::symbol("n"))?;
            let backends: Vec<Arc<dyn Backend>> =
                vec![Arc::new(Simd::with_isa(Isa::best())), Arc::new(Reference)];
            Engine::new(
                model,
                backends,
                Settings::default().with_threads(case.threads).with_precision(case.precision),
            )
        };
        let family = engine()?;
        // The last has more rows than one block of a product.
        for new_size in [size, size + 1, 2, 131] {
            let feeds = case.feeds.iter().map(|feed| resized(feed, size, new_size));
            let Ok(feeds) = feeds.collect::<Result<Vec<_>>>() else { continue };
            let (found, first) = (run(&family, &feeds), run(&engine()?, &feeds));
            prop_assert_eq!(found.is_ok(), first.is_ok());
            if let (Ok(found), Ok(first)) = (found, first) {
                Tolerance::EXACT.check(&format!("size {new_size} after others"), &found, &first)?;
            }
        }
        Ok(())
    }

    #[test]
    fn products() {
        for kind in [Kind::F32, Kind::Lowered, Kind::Q8, Kind::Dynamic] {
            for_all(24, |case| layers::matmul_chain(case, kind), forgets_earlier_sizes);
        }
    }

    #[test]
    fn normalisations() {
        for_all(48, |case| layers::layer_norm(case, Kind::F32), forgets_earlier_sizes);
    }
}
