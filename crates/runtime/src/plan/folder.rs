//! The backend that constants are folded on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Unsupported, Workload,
};
use inferrite_core::layer::BinaryOp;
use inferrite_core::{Error, Layer, Result};
use inferrite_reference::Reference;

use crate::{Limits, Pool};

/// The reference backend within a budget, except that whole weights are rearranged by a faster one.
pub(super) struct Folder {
    hosts: Vec<Arc<dyn Backend>>,
    pool: Arc<Pool>,
    limits: Limits,
    spent: AtomicUsize,
}

impl Folder {
    pub fn new(backends: &[Arc<dyn Backend>], pool: Arc<Pool>, limits: Limits) -> Self {
        let hosts = backends.iter().filter(|backend| backend.domain().is_none()).cloned().collect();
        Self { hosts, pool, limits, spent: AtomicUsize::new(0) }
    }

    pub fn renew_budget(&self) {
        self.spent.store(0, Ordering::Relaxed);
    }

    fn charge(&self, operation: &Operation<'_>) -> Result<()> {
        const FLOP: usize = 16;

        let bytes = operation.outputs.iter().fold(0usize, |sum, out| sum.saturating_add(out.info.byte_len()));
        Error::check_limit("memory", bytes, self.limits.memory)?;
        let flops = usize::try_from(operation.flops()).unwrap_or(usize::MAX);
        let work = flops.saturating_mul(FLOP).saturating_add(bytes);
        Error::check_limit("folding", work, self.limits.folding)?;
        let spent = self.spent.fetch_add(work, Ordering::Relaxed).saturating_add(work);
        Error::check_limit("folding", spent, self.limits.folding)
    }
}

/// Whether an operation is large, and has one right answer that every backend gives.
fn is_worth_speed(operation: &Operation<'_>) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    use Layer::{Binary, Broadcast, Cast, Concat, Dequantize, Pad, Slice, Transpose};

    let exact = match operation.layer {
        Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Pad(_) | Cast(_) | Dequantize(_) => true,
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
            prepared.implementation = Implementation::Host(Box::new(OnPool(workload, self.pool.clone())));
        }
        Ok(prepared)
    }
}

struct OnPool(Box<dyn Workload>, Arc<Pool>);

impl Workload for OnPool {
    fn run(&self, buffers: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        self.0.run(buffers, &*self.1)
    }
}
