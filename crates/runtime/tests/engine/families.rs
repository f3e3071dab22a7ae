//! What a new shape redoes, and what it does not.

use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::layer::{BinaryOp, CompareOp, CustomLayer, If, Loop, UnaryOp};
use inferrite_core::{Extent, Layer, StaticGraph, TensorMut, TensorView};
use inferrite_runtime::Limits;

use crate::control::{compress, subgraph};
use crate::fake::Fake;
use crate::*;

type Expansion = fn(&mut StaticGraph, &[ValueId]) -> inferrite_core::Result<ValueId>;

/// A lowering with one output, and how often it has been expanded.
fn counted(expand: Expansion) -> (Layer, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let layer = Layer::lowering("Counted", 1, move |graph, inputs| {
        let output = expand(graph, &Vec::from_iter(inputs.iter().flatten().copied()))?;
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(vec![output])
    });
    (layer, move || count.load(Ordering::Relaxed))
}

fn counting(len: usize) -> Tensor {
    floats(&Vec::from_iter((0..len).map(|index| index as f32)))
}

/// `x + arange(len(x))`
fn add_positions(graph: &mut StaticGraph, inputs: &[ValueId]) -> inferrite_core::Result<ValueId> {
    let positions = graph.iota(graph.info(inputs[0]).volume(), 0)?;
    let positions = graph.cast(positions, DataType::F32)?;
    graph.add(inputs[0], positions)
}

fn doubled(len: usize) -> Tensor {
    floats(&Vec::from_iter((0..len).map(|index| 2.0 * index as f32)))
}

#[test]
fn all_lengths_are_lowered_once() -> Result<()> {
    let (layer, expansions) = counted(add_positions);
    let graph = function(&[0], |b, x| b.layer(layer, [x]));
    for fake in [Fake::host(|_| true), Fake::device(|_| true)] {
        let before = expansions();
        let engine = on(&graph, &[fake.shared()])?;
        for len in 2..100 {
            assert_eq!(apply(&engine, &counting(len))?, doubled(len));
        }
        assert_eq!(expansions() - before, 1);
    }
    Ok(())
}

#[test]
fn a_comparison_splits_the_family_and_a_plain_size_pins_it() -> Result<()> {
    let (at_most_four, expansions) =
        counted(|graph, x| graph.slice(x[0], 0, Extent::ZERO..graph.info(x[0]).volume().min(4)));
    let engine = on_reference(function(&[0], |b, x| b.layer(at_most_four, [x])))?;
    for len in [2, 9, 3, 4, 5, 70] {
        assert_eq!(apply(&engine, &counting(len))?, counting(len.min(4)));
    }
    assert!(expansions() <= 3, "{}", expansions());

    let (times_length, expansions) = counted(|graph, x| graph.mul(x[0], graph.shape(x[0])[0] as f64));
    let engine = on_reference(function(&[0], |b, x| b.layer(times_length, [x])))?;
    for len in [2, 3, 4, 2] {
        assert_eq!(apply(&engine, &floats(&vec![1.0; len]))?, floats(&vec![len as f32; len]));
    }
    assert_eq!(expansions(), 3);
    Ok(())
}

#[test]
fn contents_that_follow_from_shapes_cut_no_segment() -> Result<()> {
    let (root_of_length, _) = counted(|graph, x| {
        let len = graph.extent_list(DataType::F32, &[], &[graph.info(x[0]).volume()])?;
        graph.unary(UnaryOp::Sqrt, len)
    });
    let (first, _) = counted(|graph, x| graph.slice(x[0], 0, 0..graph.float(x[1])? as usize));
    let engine = on_reference(function(&[0], |b, x| {
        let root = b.layer(root_of_length, [x]);
        b.layer(first, [x, root])
    }))?;
    for (len, kept) in [(9, 3), (17, 4), (10, 3)] {
        assert!(engine.describe(&[counting(len).info().clone()])?.complete);
        assert_eq!(apply(&engine, &counting(len))?, counting(kept));
    }
    Ok(())
}

#[test]
fn a_new_length_makes_only_the_workloads_that_it_changes() -> Result<()> {
    let mut b = GraphBuilder::new();
    let past = b.input("past", DataType::F32, [Dim::symbol("n")]);
    let token = b.input("token", DataType::F32, [1]);
    let new = (0..5).fold(token, |x, _| b.layer(UnaryOp::Neg, [x]));
    let present = b.layer(Layer::Concat(0), [past, new]);
    b.output("present", present);
    let fake = Fake::host(|_| true);
    let mut runner = on(&b.finish()?, &[fake.shared()])?.runner();
    for len in 2..12 {
        let outputs = runner.run([("past", &counting(len)), ("token", &floats(&[-(len as f32)]))])?;
        assert_eq!(outputs[0], counting(len + 1));
    }
    assert_eq!(fake.log.count("create"), 5 + 10);
    Ok(())
}

#[test]
fn what_no_backend_computes_from_shapes_is_folded() -> Result<()> {
    let graph = function(&[0], |b, x| b.layer(counted(add_positions).0, [x]));
    let engine = on(&graph, &[Fake::host(|operation| operation.layer.name() == "Add").shared()])?;
    for len in [3, 5] {
        assert_eq!(apply(&engine, &counting(len))?, doubled(len));
    }
    Ok(())
}

#[test]
fn a_family_outlives_the_many_plans_of_another() -> Result<()> {
    let (layer, expansions) = counted(|graph, x| {
        let op = if graph.info(x[0]).volume() > 100 { UnaryOp::Neg } else { UnaryOp::Abs };
        graph.unary(op, x[0])
    });
    let settings = settings().with_limits(Limits::default().with_plans(4));
    let engine =
        Engine::new(function(&[0], |b, x| b.layer(layer, [x])), vec![Arc::new(Reference)], settings)?;
    for len in [200].into_iter().chain(2..20).chain([300]) {
        apply(&engine, &counting(len))?;
    }
    assert_eq!(expansions(), 2);
    Ok(())
}

#[test]
fn a_custom_layer_that_kept_a_shape_serves_no_other() -> Result<()> {
    #[derive(Debug)]
    struct FillWithLength(TensorInfo);

    impl CustomLayer for FillWithLength {
        fn name(&self) -> &str {
            "FillWithLength"
        }

        fn infer(&self, _: &[Option<&TensorInfo>]) -> inferrite_core::Result<Vec<TensorInfo>> {
            Ok(vec![self.0.clone()])
        }

        fn run(
            &self,
            _: &[Option<TensorView<'_>>],
            outputs: &mut [TensorMut<'_>],
        ) -> inferrite_core::Result<()> {
            outputs[0].values_mut::<f32>()?.fill(self.0.elements() as f32);
            Ok(())
        }
    }

    let (layer, _) = counted(|graph, x| {
        graph.layer(Layer::Custom(Arc::new(FillWithLength(graph.info(x[0]).clone()))), [x[0]])
    });
    let engine = on_reference(function(&[0], |b, x| b.layer(layer, [x])))?;
    for len in [2, 3] {
        assert_eq!(apply(&engine, &counting(len))?, floats(&vec![len as f32; len]));
    }
    Ok(())
}

#[test]
fn a_count_that_the_data_decides_is_a_symbol_too() -> Result<()> {
    let (layer, expansions) = counted(add_positions);
    let engine = on_reference(function(&[8], |b, x| {
        let kept = compress(b, x);
        b.layer(layer, [kept])
    }))?;
    for count in 2..8 {
        let x = Vec::from_iter((0..8).map(|index| f32::from(index < count)));
        let expected = Vec::from_iter((0..count).map(|index| 1.0 + index as f32));
        assert_eq!(apply(&engine, &floats(&x))?, floats(&expected));
    }
    assert_eq!(expansions(), 1);
    Ok(())
}

/// A loop over the elements of `x`, which appends to a list whatever `append` makes of the list and each element.
fn collecting(append: impl FnOnce(&mut GraphBuilder, ValueId, ValueId) -> ValueId) -> Graph {
    function(&[0], |b, x| {
        let body = subgraph(4, |b, inputs| {
            let (at_counter, _) = counted(|graph, x| {
                let counter = graph.extent(x[1])?;
                graph.slice(x[0], 0, counter..counter + 1)
            });
            let element = b.layer(at_counter, [inputs[3], inputs[0]]);
            vec![inputs[1], append(b, inputs[2], element)]
        });
        let (length, _) =
            counted(|graph, x| graph.extent_list(DataType::I64, &[], &[graph.info(x[0]).volume()]));
        let (count, empty) = (b.layer(length, [x]), b.constant(floats(&[])));
        b.layer(Loop { body, carried: 1 }, [Some(count), None, Some(empty), Some(x)])
    })
}

#[test]
fn a_loop_that_slices_by_its_counter_and_appends_plans_nothing_more() -> Result<()> {
    let graph = collecting(|b, list, element| {
        let twice = b.layer(BinaryOp::Add, [element, element]);
        b.layer(Layer::Concat(0), [list, twice])
    });
    let workloads_made = |len| {
        let fake = Fake::host(|_| true);
        let mut runner = on(&graph, &[fake.shared()])?.runner();
        for _ in 0..2 {
            assert_eq!(runner.run([("x", &counting(len))])?[0], doubled(len));
        }
        // Nothing is as long as the list, so the list is not copied.
        let described = runner.describe([("x", &counting(len))])?.workloads;
        assert!(described.iter().all(|workload| workload.outputs[0].info.elements() <= 2));
        Result::<_>::Ok(fake.log.count("create"))
    };
    assert_eq!(workloads_made(10)?, workloads_made(500)?);
    Ok(())
}

#[test]
fn a_loop_may_append_in_a_branch_or_before_one() -> Result<()> {
    let is_above_two = |b: &mut GraphBuilder, element| {
        let two = b.constant(Tensor::scalar(2f32));
        b.layer(CompareOp::Greater, [element, two])
    };
    let joined = |b: &mut GraphBuilder, inputs: &[ValueId]| vec![b.layer(Layer::Concat(0), inputs.to_vec())];
    let in_a_branch = collecting(|b, list, element| {
        let branches = If { then: subgraph(2, joined), otherwise: subgraph(2, |_, inputs| vec![inputs[0]]) };
        let condition = is_above_two(b, element);
        b.layer(branches, [condition, list, element])
    });
    let x = floats(&[5.0, 1.0, 7.0, 8.0, 0.0, 2.0, 9.0]);
    assert_eq!(apply(&on_reference(in_a_branch)?, &x)?, floats(&[5.0, 7.0, 8.0, 9.0]));

    // A branch reads the longer list, which must then exist whole.
    let read_later = collecting(|b, list, element| {
        let longer = joined(b, &[list, element])[0];
        let negated = subgraph(1, |b, inputs| vec![b.layer(UnaryOp::Neg, [inputs[0]])]);
        let condition = is_above_two(b, element);
        b.layer(
            If { then: negated, otherwise: subgraph(1, |_, inputs| inputs.to_vec()) },
            [condition, longer],
        )
    });
    assert_eq!(
        apply(&on_reference(read_later)?, &floats(&[1.0, 3.0, 2.0, 4.0]))?,
        floats(&[1.0, 3.0, -2.0, -4.0])
    );
    Ok(())
}
