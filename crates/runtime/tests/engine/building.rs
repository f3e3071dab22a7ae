//! A device whose kernels do not all build, which shows only after its workloads are made.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::*;
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{ErrorKind, Result as CoreResult};

use crate::fake::Fake;
use crate::{Result, *};

/// A device with two variants of each chain. A program is named like `Neg(f32[2])+Tan(f32[2]) variant 0`.
struct Compiling {
    fake: Fake,
    compiler: Arc<Compiler>,
}

struct Compiler {
    fails_on: fn(&str) -> bool,
    failed: Mutex<HashSet<String>>,
    /// How often a workload was told that its program fails.
    failures: AtomicUsize,
}

struct Uncompiled {
    workload: Box<dyn DeviceWorkload>,
    program: String,
    compiler: Arc<Compiler>,
}

fn failing_on(fails_on: fn(&str) -> bool) -> Arc<Compiling> {
    let compiler = Arc::new(Compiler { fails_on, failed: Mutex::default(), failures: 0.into() });
    let fake = Fake { chain: 4, ..Fake::device(|operation| operation.layer.name() != "Silu") };
    Arc::new(Compiling { fake, compiler })
}

impl Backend for Compiling {
    fn name(&self) -> &str {
        "device"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        self.fake.is_supported(operation)
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        self.fake.claim(chain, context)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> CoreResult<Prepared> {
        let layers = Vec::from_iter(chain.iter().map(Operation::to_string)).join("+");
        let program = (0..2)
            .map(|variant| format!("{layers} variant {variant}"))
            .find(|program| !self.compiler.failed.lock().unwrap().contains(program))
            .ok_or(Unsupported::Build("out of registers".into()))?;
        let mut prepared = self.fake.create_workload(chain, context)?;
        let Implementation::Device(workload) = prepared.implementation else { unreachable!() };
        prepared.record.algorithm = program.clone().into();
        let uncompiled = Uncompiled { workload, program, compiler: self.compiler.clone() };
        Ok(Prepared { implementation: Implementation::Device(Box::new(uncompiled)), ..prepared })
    }

    fn domain(&self) -> Option<&dyn Domain> {
        self.fake.domain()
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        self.fake.float_storage(precision)
    }
}

impl DeviceWorkload for Uncompiled {
    fn build(&self, _: &Context<'_>) -> CoreResult<Built> {
        if !(self.compiler.fails_on)(&self.program) {
            return Ok(Built::Ready);
        }
        self.compiler.failures.fetch_add(1, Ordering::Relaxed);
        // For `Cos`, the backend breaks its contract and learns nothing.
        if !self.program.starts_with("Cos") {
            self.compiler.failed.lock().unwrap().insert(self.program.clone());
        }
        Ok(Built::MakeAgain)
    }

    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> CoreResult<Box<dyn Launch>> {
        assert!(!(self.compiler.fails_on)(&self.program), "{} was bound", self.program);
        self.workload.bind(inputs, outputs, scratch)
    }
}

fn chain_of(len: usize, ops: &[UnaryOp]) -> Graph {
    function(&[len], |b, x| ops.iter().fold(x, |x, &op| b.layer(op, [x])))
}

/// Checks an engine against the reference for an input of this length, and describes its plan.
fn check(engine: &Engine, graph: &Graph, len: usize, tolerance: f64) -> Result<Description> {
    let x = noise(&[len]);
    assert_close(&apply(engine, &x)?, &apply(&on_reference(graph.clone())?, &x)?, tolerance);
    engine.runner().describe([("x", &x)])
}

#[test]
fn a_workload_that_does_not_build_takes_its_next_variant_and_later_plans_know() -> Result<()> {
    let device = failing_on(|program| program.ends_with("variant 0"));
    let graph = chain_of(2, &[UnaryOp::Neg, UnaryOp::Tan]);
    for _ in 0..2 {
        let description = check(&on(&graph, &[device.clone() as _])?, &graph, 2, 0.0)?;
        assert_eq!(description.workloads[0].record.algorithm, "Neg(f32[2])+Tan(f32[2]) variant 1");
    }
    assert_eq!(device.compiler.failures.load(Ordering::Relaxed), 1);
    assert_eq!(run_layer(&*device, UnaryOp::Neg, &[floats(&[1.0]).view()])?, [floats(&[-1.0])]);
    Ok(())
}

#[test]
fn only_the_layer_that_does_not_build_goes_to_the_next_backend() -> Result<()> {
    let graph = chain_of(2, &[UnaryOp::Neg, UnaryOp::Tan, UnaryOp::Abs, UnaryOp::Sin]);
    let engine = on(&graph, &[failing_on(|program| program.contains("Tan")), Arc::new(Reference)])?;
    let description = check(&engine, &graph, 2, 0.0)?;
    assert_eq!(workloads(&description), ["device Neg", "reference Tan", "device Abs", "device Sin"]);
    assert_eq!(description.workloads[1].declined[0].to_string(), "device: out of registers");
    Ok(())
}

#[test]
fn without_a_next_backend_the_error_has_the_layer_and_the_log() {
    // `Silu` runs as a substitute, of which `Sigmoid` is a part.
    for (op, layer) in [(UnaryOp::Sigmoid, r#""Sigmoid_1" (Sigmoid)"#), (UnaryOp::Silu, r#""Silu_1" (Silu)"#)]
    {
        let device = failing_on(|program| program.contains("Sigmoid"));
        let error = on(&chain_of(2, &[UnaryOp::Neg, op]), &[device]).map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Device);
        let expected = format!("device: out of registers\n    {layer} with inputs f32[2]");
        assert!(error.to_string().ends_with(&expected), "{error}");
    }
}

#[test]
fn a_layer_that_does_not_build_is_offered_its_substitute() -> Result<()> {
    let graph = chain_of(2, &[UnaryOp::Square]);
    let engine = on(&graph, &[failing_on(|program| program.contains("Square")), Arc::new(Reference)])?;
    assert_eq!(workloads(&check(&engine, &graph, 2, 0.0)?), ["device Mul"]);
    Ok(())
}

#[test]
fn a_layer_that_does_not_build_in_f16_stays_in_f32() -> Result<()> {
    let graph = chain_of(2, &[UnaryOp::Neg, UnaryOp::Abs]);
    let device = failing_on(|program| program.contains("Abs(f16"));
    let engine = Engine::new(graph.clone(), vec![device], settings().with_precision(Precision::F16))?;
    let description = check(&engine, &graph, 2, 2e-3)?;
    let programs =
        Vec::from_iter(description.workloads.iter().map(|workload| &*workload.record.algorithm)).concat();
    assert!(programs.contains("Neg(f16[2])") && programs.contains("Abs(f32[2])"), "{programs}");
    Ok(())
}

#[test]
fn each_member_of_a_family_finds_out_for_itself() -> Result<()> {
    let graph = function(&[0], |b, x| {
        let tangent = b.layer(UnaryOp::Tan, [x]);
        b.layer(BinaryOp::Add, [tangent, x])
    });
    let engine = on(&graph, &[failing_on(|program| program.contains("Tan(f32[5])")), Arc::new(Reference)])?;
    for len in [5, 3, 5, 7] {
        let expected: &[&str] = if len == 5 { &["reference Tan", "device Add"] } else { &["device Tan+Add"] };
        assert_eq!(workloads(&check(&engine, &graph, len, 0.0)?), expected);
    }
    Ok(())
}

#[test]
fn a_backend_that_never_settles_is_an_internal_error() {
    let device = failing_on(|_| true);
    let error = on(&chain_of(2, &[UnaryOp::Cos]), &[device.clone() as _]).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
    let error = run_layer(&*device, UnaryOp::Cos, &[floats(&[1.0]).view()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
}
