//! Whose fault an error is: the caller's, the model's or a backend's.

use std::error::Error as _;

use inferrite_core::backend::{Context, Operation, Prepared, Unsupported};
use inferrite_core::layer::{BinaryOp, Gather, Loop, UnaryOp};
use inferrite_core::{ErrorKind, Layer, unsupported};
use inferrite_runtime::{Interrupt, Limits};

use crate::control::subgraph;
use crate::fake::Fake;
use crate::*;

const ROWS: Gather = Gather::Slices { axis: 0, batch_dims: 0 };

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}

/// Adds a constant of three elements, which `x` must broadcast with.
fn add_three(b: &mut GraphBuilder, x: ValueId) -> ValueId {
    let three = b.constant(noise(&[3]));
    b.layer(BinaryOp::Add, [x, three])
}

#[test]
fn inputs_that_disagree_on_the_batch_size_are_the_callers_mistake() -> Result<()> {
    let mut b = GraphBuilder::new();
    let inputs = ["a", "b"].map(|name| b.input(name, DataType::F32, [Dim::symbol("batch")]));
    let sum = b.layer(BinaryOp::Add, inputs);
    b.output("y", sum);
    let engine = on_reference(b.finish()?)?;

    let error = engine.runner().run([("a", &noise(&[2])), ("b", &noise(&[3]))]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    let cause = r#"layer "Add_0" (Add) with inputs f32[2], f32[3]: shapes [2] and [3] do not broadcast"#;
    let given =
        r#"input "a" as f32[2] (declared as f32[batch]) and input "b" as f32[3] (declared as f32[batch])"#;
    assert_eq!(error.to_string(), format!("the model's layers do not fit {given}: {cause}"));
    assert_eq!(error.source().map(ToString::to_string).as_deref(), Some(cause));

    let infos = [2, 3].map(|len| noise(&[len]).info().clone());
    assert_eq!(kind(engine.describe(&infos)), ErrorKind::Input);
    Ok(())
}

#[test]
fn layers_that_do_not_fit_the_models_own_shapes_are_its_fault() -> Result<()> {
    assert_eq!(kind(on_reference(function(&[2], add_three))), ErrorKind::Model);

    let mut b = GraphBuilder::new();
    let x = b.input("x", DataType::F32, [Dim::Symbolic { name: "n".into(), default: Some(2) }]);
    let y = add_three(&mut b, x);
    b.output("y", y);
    let suggests_two = on_reference(b.finish()?)?;
    assert_eq!(kind(apply(&suggests_two, &noise(&[2]))), ErrorKind::Model);
    assert_eq!(kind(apply(&suggests_two, &noise(&[4]))), ErrorKind::Input);
    Ok(())
}

#[test]
fn operands_of_the_wrong_type_or_number_are_the_models_fault_at_any_batch_size() -> Result<()> {
    let adds_an_integer = function(&[0], |b, x| {
        let integer = b.constant(Tensor::scalar(1i32));
        b.layer(BinaryOp::Add, [x, integer])
    });
    let lacks_an_operand = function(&[0], |b, x| b.layer(BinaryOp::Add, [x]));
    for graph in [adds_an_integer, lacks_an_operand] {
        assert_eq!(kind(apply(&on_reference(graph)?, &noise(&[2]))), ErrorKind::Model);
    }
    Ok(())
}

#[test]
fn a_sequence_that_is_longer_than_the_position_table_is_the_fault_of_who_chose_its_length() -> Result<()> {
    let add_positions = |b: &mut GraphBuilder, x| {
        let lowering = Layer::lowering("AddPositions", 1, |graph, inputs| {
            let [x, table] = graph.required(inputs)?;
            let info = TensorInfo::new(DataType::I32, graph.info(x).shape())?;
            let positions = graph.computed(info, |position| position as f64)?;
            let embeddings = graph.layer(ROWS, [table, positions])?;
            Ok(vec![graph.layer(BinaryOp::Add, [x, embeddings])?])
        });
        let table = b.constant(noise(&[4]));
        b.layer(lowering, [x, table])
    };
    let engine = on_reference(function(&[0], add_positions))?;
    apply(&engine, &noise(&[4]))?;
    let error = apply(&engine, &noise(&[5])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.to_string().contains(r#"input "x" as f32[5]"#), "{error}");

    assert_eq!(kind(on_reference(function(&[5], add_positions))), ErrorKind::Model);
    Ok(())
}

#[test]
fn a_shape_in_an_inputs_contents_is_blamed_only_for_the_layers_that_depend_on_it() -> Result<()> {
    // `x` is cut to `count` elements, and three are added either to those or to the whole of `x`.
    let run = |adds_to: fn(ValueId, ValueId) -> ValueId, count: i32| {
        let mut b = GraphBuilder::new();
        let x = b.input("x", DataType::F32, [4]);
        let rows = b.input("count", DataType::I32, [1]);
        let cut = b.leading_rows(x, rows);
        let sum = add_three(&mut b, adds_to(x, cut));
        b.output("cut", cut);
        b.output("sum", sum);
        let count = Tensor::from_slice(&[1], &[count])?;
        on_reference(b.finish()?)?.runner().run([("x", &noise(&[4])), ("count", &count)])
    };
    run(|_, cut| cut, 3)?;
    let error = run(|_, cut| cut, 2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    let expected = r#"the model's layers do not fit the contents of input "count": layer"#;
    assert!(error.to_string().starts_with(expected), "{error}");

    assert_eq!(kind(run(|whole, _| whole, 2)), ErrorKind::Model);
    Ok(())
}

#[test]
fn a_shape_that_a_loop_computes_is_not_blamed_on_the_caller() -> Result<()> {
    // The first iteration keeps no rows, and those do not broadcast with three.
    let body = subgraph(3, |b, inputs| {
        let &[iteration, condition, x] = inputs else { unreachable!() };
        let rows = b.leading_rows(x, iteration);
        vec![condition, add_three(b, rows)]
    });
    let engine = on_reference(function(&[3], |b, x| {
        let trips = b.constant(Tensor::scalar(2i64));
        b.layer(Loop { body, carried: 1 }, [Some(trips), None, Some(x)])
    }))?;
    let error = apply(&engine, &noise(&[3])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Model, "{error}");
    assert!(error.to_string().ends_with("shapes [0] and [3] do not broadcast"), "{error}");
    Ok(())
}

#[test]
fn other_kinds_stay_as_they_are_when_the_caller_chose_the_shapes() -> Result<()> {
    let exotic = Layer::lowering("Exotic", 1, |_, _| Err(unsupported!("this mode is not implemented")));
    let engine = on_reference(function(&[0], |b, x| b.layer(exotic, [x])))?;
    let x = noise(&[2]);
    assert_eq!(kind(apply(&engine, &x)), ErrorKind::Unsupported);

    let run = |backend: Fake, settings| {
        let graph = function(&[0], |b, x| b.layer(UnaryOp::Neg, [x]));
        apply(&Engine::new(graph, vec![backend.shared()], settings)?, &x)
    };
    let willing = || Fake::host(|_| true);
    assert_eq!(kind(run(Fake::host(|_| false), settings())), ErrorKind::Unsupported);
    assert_eq!(
        kind(run(willing(), settings().with_limits(Limits::default().with_memory(1)))),
        ErrorKind::Limit
    );
    assert_eq!(
        kind(run(willing(), settings().with_interrupt(Interrupt::new(|| true)))),
        ErrorKind::Cancelled
    );
    assert_eq!(kind(run(willing(), settings().with_threads(0))), ErrorKind::Settings);
    assert_eq!(kind(engine.runner().run([("z", &x)])), ErrorKind::Input);
    Ok(())
}

#[test]
fn a_backend_that_breaks_its_contract_is_an_internal_error() {
    /// Its workloads ask for a value that is none of their inputs.
    struct ReadsTooMuch;

    impl Backend for ReadsTooMuch {
        fn name(&self) -> &str {
            "faulty"
        }

        fn is_supported(&self, _: &Operation<'_>) -> Result<(), Unsupported> {
            Ok(())
        }

        fn create_workload(
            &self,
            chain: &[Operation<'_>],
            context: &Context<'_>,
        ) -> inferrite_core::Result<Prepared> {
            let mut prepared = Reference.create_workload(chain, context)?;
            prepared.reads.push(ValueId(99));
            Ok(prepared)
        }
    }

    let graph = function(&[2], |b, x| b.layer(UnaryOp::Neg, [x]));
    let error = on(&graph, &[Arc::new(ReadsTooMuch)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
    assert!(error.to_string().ends_with("reads value 99, which is not one of its inputs"), "{error}");
}
