//! The backend that constants are folded on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use inferrite_core::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite_core::layer::BinaryOp;
use inferrite_core::{ConstantData, Error, Layer, Result};
use inferrite_reference::Reference;

use super::fold_cache::{FoldCache, Lookup, Recipe, Summary};
use crate::{Limits, Pool, lock};

/// The work that each byte of a model's weights may cause without counting against the `folding` limit. The limit
/// is there for small files that ask for much; unpacking and scaling 2-bit weights takes a few hundred.
const FREE_WORK_PER_WEIGHT_BYTE: usize = 1024;

/// The reference backend within a budget, except that large operations go to a faster one.
pub(super) struct Folder {
    hosts: Vec<Arc<dyn Backend>>,
    pool: Arc<Pool>,
    limits: Limits,
    free_work: usize,
    /// The work of the current plan so far.
    spent: AtomicUsize,
    cache: Arc<Mutex<FoldCache>>,
}

impl Folder {
    pub fn new(backends: &[Arc<dyn Backend>], pool: Arc<Pool>, limits: Limits, weight_bytes: usize) -> Self {
        Self {
            hosts: backends.iter().filter(|backend| backend.domain().is_none()).cloned().collect(),
            pool,
            limits,
            free_work: weight_bytes.saturating_mul(FREE_WORK_PER_WEIGHT_BYTE),
            spent: AtomicUsize::new(0),
            // Twice, for tables that are widened from 16 bits.
            cache: Arc::new(Mutex::new(FoldCache::new(
                limits.plan_memory.saturating_add(weight_bytes.saturating_mul(2)),
            ))),
        }
    }

    pub fn begin_plan(&self) {
        self.spent.store(0, Ordering::Relaxed);
        lock(&self.cache).begin_plan();
    }

    /// Counts an operation in units of about the time that writing a byte takes.
    fn charge(&self, operation: &Operation<'_>, backend: &dyn Backend) -> Result<()> {
        let bytes = operation.outputs.iter().fold(0usize, |sum, out| sum.saturating_add(out.info.byte_len()));
        Error::check_limit("memory", bytes, self.limits.memory)?;
        let flops = usize::try_from(operation.worst_case()).unwrap_or(usize::MAX);
        let arithmetic = match operation.layer {
            _ if backend.name() == Reference.name() => flops.saturating_mul(16),
            Layer::Conv(_) | Layer::MatMul(_) | Layer::Attention(_) => flops / 16,
            _ => flops,
        };
        let work = arithmetic.saturating_add(bytes);
        let check = |work: usize| {
            Error::check_limit("folding", work.saturating_sub(self.free_work), self.limits.folding)
        };
        // Alone first, so that the sum cannot wrap around.
        check(work)?;
        check(self.spent.fetch_add(work, Ordering::Relaxed).saturating_add(work))
    }

    /// The first operand, if the workload takes a piece of it and an earlier plan has done so too.
    fn kept_table(
        &self,
        operation: &Operation<'_>,
        prepared: &Prepared,
    ) -> Result<Option<Arc<ConstantData>>> {
        if !matches!(operation.layer, Layer::Slice(_) | Layer::Gather(_)) {
            return Ok(None);
        }
        let source = operation.input(0);
        let Some(table) = source.constant.filter(|_| prepared.reads.first() == Some(&source.id)) else {
            return Ok(None);
        };
        // Reading a derived table comes back here, so the cache must not stay locked.
        let lookup = lock(&self.cache).table(table);
        Ok(match lookup {
            Lookup::Kept(contents) => Some(contents),
            Lookup::NotWorthKeeping => None,
            Lookup::WorthKeeping => {
                let contents = Arc::new(table.read_to_keep()?);
                lock(&self.cache).keep_table(table, contents.clone());
                Some(contents)
            }
        })
    }
}

/// Whether an operation is large and has one right answer, or is too much for the reference backend.
fn is_worth_speed(operation: &Operation<'_>) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    use Layer::{Binary, Broadcast, Cast, Concat, Dequantize, Gather, Pad, Slice, Transpose};

    /// The reference backend takes some tens of milliseconds for these.
    const MANY_FLOPS: u64 = 1 << 24;

    let exact = match operation.layer {
        Transpose(_) | Broadcast(_) | Slice(_) | Gather(_) | Concat(_) | Pad(_) => true,
        Cast(_) | Dequantize(_) => true,
        Binary(Add | Sub | Mul) => !operation.output().info.is_quantized(),
        _ => false,
    };
    (exact && operation.output().info.elements() >= 256) || operation.flops() >= MANY_FLOPS
}

impl Backend for Folder {
    fn name(&self) -> &str {
        "constant folding"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        Reference.is_supported(operation)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        // It claims no longer chains.
        let operation = &chain[0];
        let recipe = Recipe::of_summary(operation);
        if let Some(summary) = recipe.as_ref().and_then(|recipe| lock(&self.cache).summary(recipe)) {
            return Ok(recall(operation, summary));
        }

        let mut hosts = self.hosts.iter().filter(|_| is_worth_speed(operation));
        let fast = hosts.find(|host| host.is_supported(operation).is_ok());
        let backend = fast.map_or(&Reference as &dyn Backend, |fast| &**fast);
        self.charge(operation, backend)?;
        let pool = fast.map(|_| self.pool.clone());
        let mut context = *context;
        if let Some(pool) = &pool {
            context.executor = &**pool;
        }
        let mut prepared = backend.create_workload(chain, &context)?;

        let table = self.kept_table(operation, &prepared)?;
        if let Implementation::Host(workload) = prepared.implementation {
            prepared.reads.drain(..usize::from(table.is_some()));
            let summary = recipe.map(|recipe| (recipe, self.cache.clone()));
            prepared.implementation =
                Implementation::Host(Box::new(Folding { workload, table, pool, summary }));
        }
        Ok(prepared)
    }
}

/// Another backend's workload, as folding runs it.
struct Folding {
    workload: Box<dyn Workload>,
    /// Its first input, if that need not be read.
    table: Option<Arc<ConstantData>>,
    /// The threads that it was made for, if not only the caller's.
    pool: Option<Arc<Pool>>,
    /// Under what name its result is to be kept, and where.
    summary: Option<(Recipe, Arc<Mutex<FoldCache>>)>,
}

impl Workload for Folding {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        caller: &dyn Executor,
    ) -> Result<()> {
        let inputs: Vec<_> =
            self.table.iter().map(|table| table.bytes()).chain(inputs.iter().copied()).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut **output).collect();
        let executor = self.pool.as_deref().map_or(caller, |pool| pool);
        self.workload.run(Buffers { inputs: &inputs, outputs: &mut outputs, scratch }, executor)?;
        if let Some((recipe, cache)) = &self.summary {
            lock(cache).keep_summary(recipe.clone(), outputs.iter().map(|output| output.to_vec()).collect());
        }
        Ok(())
    }
}

/// A workload that reads nothing, and writes what an earlier one did.
fn recall(operation: &Operation<'_>, summary: Summary) -> Prepared {
    struct Recall(Summary);

    impl Workload for Recall {
        fn run(&self, buffers: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
            buffers.outputs.iter_mut().zip(&*self.0).for_each(|(output, kept)| output.copy_from_slice(kept));
            Ok(())
        }
    }

    let arithmetic = operation.outputs[0].info.dtype();
    Prepared {
        implementation: Implementation::Host(Box::new(Recall(summary))),
        reads: Vec::new(),
        scratch_bytes: 0,
        record: Record { algorithm: "copy".into(), instruction_set: "scalar".into(), arithmetic },
    }
}
