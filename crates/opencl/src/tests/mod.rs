//! What the property tests cannot reach: every variant of a product, sizes that take several stages, the cache,
//! and failures. These need a device.

mod attention;
mod block_weights;
mod context;
mod extremes;
mod failures;
mod fusion;
mod indexing;
mod interop;
mod phone;
mod products;
mod recurrent;
mod reductions;
mod small;
mod work_groups;
mod worked_example;

use std::sync::{Arc, LazyLock};

use inferrite_core::backend::{
    Backend, Context, Domain, Operation, PlanResources, Precision, Prepared, Sequential, Unsupported,
    evaluate_chain,
};
use inferrite_core::{ElementType, Result, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;

use crate::codegen::KernelSequence;
use crate::{CacheDir, CompileContext, OpenCl, Options};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The backend that most tests share. It keeps nothing on disk, because PoCL compiles each kernel a second time to
/// give out its binary.
static BACKEND: LazyLock<OpenCl> = LazyLock::new(|| {
    let context = CompileContext::new(&Options::default().with_cache(CacheDir::Off));
    OpenCl::new(context.unwrap_or_else(|error| panic!("{error}")))
});

impl OpenCl {
    /// The kernels that a chain gets first, for tests that read their source.
    fn kernels_for(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
        forced_variant: Option<usize>,
    ) -> Result<KernelSequence> {
        self.kernels_within(self.context.device(), chain, context, &context.tables(), forced_variant)
    }
}

/// A chain of layers with made-up operands.
struct Case {
    graph: StaticGraph,
    feeds: Vec<(ValueId, Tensor)>,
}

impl Case {
    fn new() -> Self {
        Self { graph: StaticGraph::new(Arc::new(Reference)), feeds: Vec::new() }
    }

    /// Small whole numbers, whose sums are exact in any order; or any stored value of a quantized type.
    fn noise(&self, element: impl Into<ElementType>, dims: &[usize]) -> Result<Tensor> {
        let info = TensorInfo::new(element, dims)?;
        let range = info.dtype().quantized_range().filter(|_| info.is_quantized());
        let (least, greatest) = range.unwrap_or((-3, 3));
        let mut state = self.graph.value_count() as u64;
        Tensor::from_fn(info, |_| {
            // Knuth's linear congruential generator.
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (least + (state >> 33) as i64 % (greatest - least + 1)) as f64
        })
    }

    fn input(&mut self, element: impl Into<ElementType>, dims: &[usize]) -> Result<ValueId> {
        Ok(self.feed(self.noise(element, dims)?))
    }

    /// Adds an input with these contents.
    fn feed(&mut self, tensor: Tensor) -> ValueId {
        let value = self.graph.input(tensor.info().clone());
        self.feeds.push((value, tensor));
        value
    }

    fn constant(&mut self, element: impl Into<ElementType>, dims: &[usize]) -> Result<ValueId> {
        Ok(self.graph.constant(self.noise(element, dims)?))
    }

    fn operations(&self) -> Vec<Operation<'_>> {
        self.graph.nodes.iter().map(|node| self.graph.operation(node)).collect()
    }

    /// The last layer's output, with the layers fused as far as the backend likes.
    fn run(&self, backend: &dyn Backend) -> Result<Tensor> {
        let resources = PlanResources::default();
        let context = resources.context(Precision::F32, &Sequential);
        let operations = self.operations();
        let mut known = self.feeds.clone();
        let mut rest = &operations[..];
        while !rest.is_empty() {
            let (chain, later) = rest.split_at(backend.claim(rest, &context));
            let feeds: Vec<_> = known.iter().map(|(id, tensor)| (*id, tensor.view())).collect();
            let output = evaluate_chain(backend, chain, &feeds, &context)?.swap_remove(0);
            known.push((chain[chain.len() - 1].output().id, output));
            rest = later;
        }
        Ok(known.swap_remove(known.len() - 1).1)
    }

    /// Checks that each element is within `tolerance` of the reference's, relative to it.
    #[track_caller]
    fn check(&self, backend: &dyn Backend, tolerance: f64) -> Result<()> {
        let found = self.run(backend)?.view().to_f64s();
        let expected = self.run(&Reference)?.view().to_f64s();
        let close = |(a, b): (&f64, &f64)| {
            if b.is_finite() {
                (a - b).abs() <= tolerance * b.abs().max(1e-2)
            } else {
                a == b || a.is_nan() && b.is_nan()
            }
        };
        if let Some(at) = found.iter().zip(&expected).position(|pair| !close(pair)) {
            panic!("{}: element {at} is {}, not {}", self.operations()[0], found[at], expected[at]);
        }
        Ok(())
    }
}

/// The backend, made to take the variant with this index for each product, and to cut a long softmax into parts.
struct Forced(usize);

impl Backend for Forced {
    fn name(&self) -> &str {
        "forced"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        BACKEND.is_supported(operation)
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        BACKEND.claim(chain, context)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        BACKEND.prepare_within(BACKEND.context().device(), chain, context, Some(self.0))
    }

    fn domain(&self) -> Option<&dyn Domain> {
        BACKEND.domain()
    }
}
