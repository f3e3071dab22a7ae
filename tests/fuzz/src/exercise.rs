//! Plans and runs a graph. Any result and any error will do.

use std::sync::Arc;

use inferrite_core::backend::{Backend, Context, Operation, Precision, Prepared, Unsupported};
use inferrite_core::{DataType, Dim, Graph, Port, Result, Tensor, TensorInfo, ensure};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Settings};
use inferrite_simd::Simd;

/// Limits so small that a long wait or a large allocation is a fault.
pub const LIMITS: Limits = Limits {
    memory: 1 << 19,
    nodes: 1000,
    subgraph_depth: 4,
    folding: 1 << 21,
    loop_iterations: 8,
    plans: 2,
    plan_memory: 512 << 10,
};

/// What each run gives to open extents, and the values that its inputs hold in turn.
const RUNS: [(usize, &[f64]); 3] = [
    (3, &[1.0, 0.0, 1.0, 1.0, 0.0]),
    (1, &[2.0, -1.0, 0.5, 3.0, 1.0, -2.0, 100.0]),
    (0, &[1e19, f64::NAN, -1e19, 65536.0, f64::INFINITY, -1.0]),
];

/// Runs a graph three times on `simd,reference`. `variant` picks the settings.
pub fn exercise(graph: Graph, variant: usize) {
    let settings = Settings::default().with_threads(1).with_precision(*[Precision::F16, Precision::BF16].get(variant % 11).unwrap_or(&Precision::F32)).with_passes(!variant.is_multiple_of(13)).with_limits(LIMITS);
    let simd = Simd::new().expect("INFERRITE_ISA names a tier");
    let Ok(engine) = Engine::new(graph, vec![Arc::new(Brief(simd)), Arc::new(Brief(Reference))], settings)
    else {
        return;
    };
    let mut runner = engine.runner();
    for (extent, values) in RUNS {
        let inputs = engine.inputs().iter().map(|port| input(port, extent, values));
        if let Some(inputs) = inputs.collect::<Option<Vec<_>>>() {
            _ = runner.run(engine.inputs().iter().map(|port| &port.name).zip(&inputs));
        }
    }
}

fn input(port: &Port, open: usize, values: &[f64]) -> Option<Tensor> {
    let extent = |dim: &Dim| match *dim {
        Dim::Fixed(extent) => extent,
        Dim::Symbolic { default, .. } => default.filter(|_| open == 1).unwrap_or(open),
    };
    let dims = port.dims.as_ref().map_or(vec![open], |dims| dims.iter().map(extent).collect());
    let info = TensorInfo::new(port.element.clone().unwrap_or(DataType::F32.into()), &dims).ok()?;
    (info.byte_len() <= LIMITS.memory).then(|| Tensor::from_fn(info, |at| values[at % values.len()]).ok())?
}

/// A backend that makes any workload, but gives up those with much arithmetic: no limit bounds a run's time.
struct Brief<B>(B);

impl<B: Backend> Backend for Brief<B> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        self.0.is_supported(operation)
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        self.0.claim(chain, context)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let prepared = self.0.create_workload(chain, context)?;
        ensure!(chain.iter().all(|operation| operation.worst_case() < 1 << 21), "it would take too long");
        Ok(prepared)
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        self.0.float_storage(precision)
    }
}
