//! What constant folding keeps from one plan to the next.
//!
//! Plans share their packed weights anyway. But each new plan also folds small constants out of large ones, and
//! would read or derive the large ones all over again. Two kinds of entry prevent that:
//!
//! - **Results** that are much smaller than their operands, such as the sum of each filter. Every plan needs the
//!   same one, so the result is kept.
//! - **Tables** that each plan takes another part of, such as the position embeddings up to its sequence length.
//!   The whole table is kept, once a second plan has asked for it. What only one plan asks for was a weight, which
//!   is packed by now.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::Operation;
use inferrite_core::layer::LayerKey;
use inferrite_core::{Constant, ConstantData, ConstantId, TensorInfo};

/// A result is cached only if its largest operand has at least this size.
const MIN_OPERAND_BYTES: usize = 16 << 10;
/// A result is cached only up to this size.
const MAX_RESULT_BYTES: usize = 64 << 10;
/// A result is cached only if its largest operand is this many times larger.
const MIN_SHRINKAGE: usize = 8;

/// Each new shape can add small entries, so all are forgotten when together they pass this size.
const MAX_SMALL_ENTRY_BYTES: usize = 32 << 20;
/// About what a small entry takes apart from its contents.
const ENTRY_OVERHEAD_BYTES: usize = 512;

/// An engine's cached results and tables.
#[derive(Default)]
pub(super) struct FoldCache {
    results: HashMap<ResultKey, FoldedBytes>,
    /// For each constant that might be a table, the first plan that took a part of it.
    first_requests: HashMap<ConstantId, PlanNumber>,
    /// The size of the small entries: `results` and `first_requests`.
    small_entry_bytes: usize,
    tables: HashMap<ConstantId, CachedTable>,
    /// The most that the tables may take together.
    max_table_bytes: usize,
    current_plan: PlanNumber,
}

/// Counts an engine's plans in the order in which they are made.
type PlanNumber = u64;

/// The bytes of each output of a folded operation.
pub(super) type FoldedBytes = Arc<[Vec<u8>]>;

/// All that a folded operation's result depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ResultKey {
    layer: LayerKey,
    outputs: Vec<TensorInfo>,
    /// `None` for an optional input that is absent.
    inputs: Vec<Option<ConstantId>>,
}

struct CachedTable {
    contents: Arc<ConstantData>,
    last_used: PlanNumber,
}

/// What the cache knows of a table.
pub(super) enum TableLookup {
    Cached(Arc<ConstantData>),
    /// A second plan wants it: read it, and [insert](FoldCache::insert_table) it.
    WorthCaching,
    /// It is cheap to read, too large to keep, or wanted by only one plan so far.
    NotWorthCaching,
}

impl ResultKey {
    /// The key of an operation on constants, if its result is small and its operands are large.
    pub fn if_worth_caching(operation: &Operation<'_>) -> Option<Self> {
        let largest_input = operation.inputs.iter().flatten().map(|input| input.info.byte_len()).max()?;
        let largest_output = operation.outputs.iter().map(|output| output.info.byte_len()).max()?;
        let max_result_bytes = MAX_RESULT_BYTES.min(largest_input / MIN_SHRINKAGE);
        if largest_input < MIN_OPERAND_BYTES || largest_output > max_result_bytes {
            return None;
        }
        let constants = operation.inputs.iter().map(|input| input.and_then(|input| input.constant));
        Some(Self {
            layer: operation.layer.key()?,
            outputs: operation.outputs.iter().map(|output| output.info.clone()).collect(),
            inputs: constants.map(|constant| constant.map(Constant::id)).collect(),
        })
    }
}

impl FoldCache {
    pub fn new(max_table_bytes: usize) -> Self {
        Self { max_table_bytes, ..Self::default() }
    }

    pub fn begin_plan(&mut self) {
        self.current_plan += 1;
    }

    pub fn result(&self, key: &ResultKey) -> Option<FoldedBytes> {
        self.results.get(key).cloned()
    }

    pub fn insert_result(&mut self, key: ResultKey, result: FoldedBytes) {
        self.make_room_for_small_entry(result.iter().map(Vec::len).sum());
        self.results.insert(key, result);
    }

    /// Notes that the current plan takes a part of a constant, and says what to do about that.
    pub fn look_up_table(&mut self, table: &Constant) -> TableLookup {
        let is_costly_to_read = table.is_in_file() || table.is_derived();
        if !is_costly_to_read || table.info().byte_len() > self.max_table_bytes {
            return TableLookup::NotWorthCaching;
        }
        if let Some(cached) = self.tables.get_mut(&table.id()) {
            cached.last_used = self.current_plan;
            return TableLookup::Cached(cached.contents.clone());
        }
        match self.first_requests.get(&table.id()) {
            Some(&plan) if plan != self.current_plan => TableLookup::WorthCaching,
            Some(_) => TableLookup::NotWorthCaching,
            None => {
                self.make_room_for_small_entry(0);
                self.first_requests.insert(table.id(), self.current_plan);
                TableLookup::NotWorthCaching
            }
        }
    }

    /// Keeps a table, and evicts the least recently used ones if there is no room.
    pub fn insert_table(&mut self, table: &Constant, contents: Arc<ConstantData>) {
        self.tables.insert(table.id(), CachedTable { contents, last_used: self.current_plan });
        while self.table_bytes() > self.max_table_bytes {
            let Some((&oldest, _)) = self.tables.iter().min_by_key(|(_, table)| table.last_used) else {
                break;
            };
            self.tables.remove(&oldest);
        }
    }

    fn table_bytes(&self) -> usize {
        self.tables.values().map(|table| table.contents.bytes().len()).sum()
    }

    /// Counts a new small entry, after forgetting all others if there are too many.
    fn make_room_for_small_entry(&mut self, content_bytes: usize) {
        if self.small_entry_bytes + content_bytes > MAX_SMALL_ENTRY_BYTES {
            self.results.clear();
            self.first_requests.clear();
            self.small_entry_bytes = 0;
        }
        self.small_entry_bytes += content_bytes + ENTRY_OVERHEAD_BYTES;
    }
}
