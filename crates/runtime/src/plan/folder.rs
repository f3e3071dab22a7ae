//! The backend that constants are folded on.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use inferrite_core::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Unsupported, Workload,
};
use inferrite_core::layer::BinaryOp;
use inferrite_core::{Constant, ConstantData, ConstantId, Error, Layer, Result};
use inferrite_reference::Reference;

use crate::{Limits, Pool, lock};

/// The reference backend within a budget, except that whole weights are rearranged by a faster one.
pub(super) struct Folder {
    hosts: Vec<Arc<dyn Backend>>,
    pool: Arc<Pool>,
    limits: Limits,
    spent: AtomicUsize,
    sources: Mutex<Sources>,
}

/// The parts of the model's file that folding has read.
#[derive(Default)]
struct Sources {
    by_this_plan: HashSet<ConstantId>,
    by_earlier_plans: HashMap<ConstantId, Option<Arc<ConstantData>>>,
}

impl Folder {
    pub fn new(backends: &[Arc<dyn Backend>], pool: Arc<Pool>, limits: Limits) -> Self {
        let hosts = backends.iter().filter(|backend| backend.domain().is_none()).cloned().collect();
        Self { hosts, pool, limits, spent: AtomicUsize::new(0), sources: Mutex::default() }
    }

    pub fn begin_plan(&self) {
        self.spent.store(0, Ordering::Relaxed);
        let Sources { by_this_plan, by_earlier_plans } = &mut *lock(&self.sources);
        by_this_plan.drain().for_each(|id| _ = by_earlier_plans.entry(id).or_default());
    }

    /// The contents of a part of the file, if an earlier plan has read it too. Weights are packed once, so this
    /// is a table that each new shape takes its own piece of, such as position embeddings.
    fn keep(&self, source: &Constant) -> Result<Option<Arc<ConstantData>>> {
        if !source.is_mapped() {
            return Ok(None);
        }
        let Sources { by_this_plan, by_earlier_plans } = &mut *lock(&self.sources);
        let Some(kept) = by_earlier_plans.get_mut(&source.id()) else {
            by_this_plan.insert(source.id());
            return Ok(None);
        };
        if kept.is_none() {
            *kept = Some(Arc::new(source.read_to_keep()?));
        }
        Ok(kept.clone())
    }

    fn charge(&self, operation: &Operation<'_>) -> Result<()> {
        const FLOP: usize = 16;

        let bytes = operation.outputs.iter().fold(0usize, |sum, out| sum.saturating_add(out.info.byte_len()));
        Error::check_limit("memory", bytes, self.limits.memory)?;
        let flops = usize::try_from(operation.worst_case()).unwrap_or(usize::MAX);
        let work = flops.saturating_mul(FLOP).saturating_add(bytes);
        Error::check_limit("folding", work, self.limits.folding)?;
        let spent = self.spent.fetch_add(work, Ordering::Relaxed).saturating_add(work);
        Error::check_limit("folding", spent, self.limits.folding)
    }
}

/// Whether an operation is large, and has one right answer that every backend gives.
fn is_worth_speed(operation: &Operation<'_>) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    use Layer::{Binary, Broadcast, Cast, Concat, Dequantize, Gather, Pad, Slice, Transpose};

    let exact = match operation.layer {
        Transpose(_) | Broadcast(_) | Slice(_) | Gather(_) | Concat(_) | Pad(_) => true,
        Cast(_) | Dequantize(_) => true,
        Binary(Add | Sub | Mul) => !operation.output().info.is_quantized(),
        _ => false,
    };
    exact && operation.output().info.elements() >= 256
}

impl Backend for Folder {
    fn name(&self) -> &str {
        "constant folding"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        Reference.is_supported(operation)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        chain.iter().try_for_each(|operation| self.charge(operation))?;
        let fast = match chain {
            [only] if is_worth_speed(only) => self.hosts.iter().find(|host| host.is_supported(only).is_ok()),
            _ => None,
        };
        let Some(fast) = fast else { return Reference.create_workload(chain, context) };
        let mut prepared = fast.create_workload(chain, &Context { executor: &*self.pool, ..*context })?;
        if let Implementation::Host(workload) = prepared.implementation {
            let source = chain[0].input(0);
            let kept = match source.constant {
                Some(constant) if prepared.reads.first() == Some(&source.id) => self.keep(constant)?,
                _ => None,
            };
            prepared.reads.drain(..usize::from(kept.is_some()));
            let pool = self.pool.clone();
            prepared.implementation = Implementation::Host(Box::new(Fast { workload, kept, pool }));
        }
        Ok(prepared)
    }
}

struct Fast {
    workload: Box<dyn Workload>,
    /// Its first input, if that need not be read.
    kept: Option<Arc<ConstantData>>,
    pool: Arc<Pool>,
}

impl Workload for Fast {
    fn run(&self, Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        let inputs: Vec<_> =
            self.kept.iter().map(|kept| kept.bytes()).chain(inputs.iter().copied()).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut **output).collect();
        self.workload.run(Buffers { inputs: &inputs, outputs: &mut outputs, scratch }, &*self.pool)
    }
}
