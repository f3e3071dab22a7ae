//! What folding keeps from one plan to the next.
//!
//! Packed weights are shared between plans anyway. But each new plan also folds small constants out of large
//! ones, and would read or derive those all over again.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::Operation;
use inferrite_core::layer::LayerKey;
use inferrite_core::{Constant, ConstantData, ConstantId, TensorInfo};

/// Summaries and sightings are forgotten beyond this size, since each new shape can add to them.
const MAX_SMALL_BYTES: usize = 32 << 20;
/// About what an entry takes apart from its contents.
const ENTRY_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct FoldCache {
    /// Small results of large operands, such as the sum of each filter.
    summaries: HashMap<Recipe, Summary>,
    /// The first plan that took a piece of each constant. If no other does, that was a weight, and is packed now.
    sightings: HashMap<ConstantId, u64>,
    /// The size of those two.
    small_bytes: usize,
    /// Constants that several plans have taken a piece of, such as position embeddings.
    tables: HashMap<ConstantId, Table>,
    /// The most that tables may take together.
    max_table_bytes: usize,
    /// The number of the current plan.
    plan: u64,
}

/// The bytes of each output.
pub(super) type Summary = Arc<[Vec<u8>]>;

/// All that a summary depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    layer: LayerKey,
    outputs: Vec<TensorInfo>,
    operands: Vec<Option<ConstantId>>,
}

struct Table {
    contents: Arc<ConstantData>,
    /// The last plan that used it.
    last_used: u64,
}

/// What to do about a table.
pub(super) enum Lookup {
    Kept(Arc<ConstantData>),
    /// A second plan wants it: read it, and [keep](FoldCache::keep_table) it.
    WorthKeeping,
    NotWorthKeeping,
}

impl Recipe {
    /// An operation's recipe, if its result is a summary.
    pub fn of_summary(operation: &Operation<'_>) -> Option<Self> {
        const MIN_OPERAND_BYTES: usize = 16 << 10;
        const MAX_RESULT_BYTES: usize = 64 << 10;
        const MIN_RATIO: usize = 8;

        let read = operation.inputs.iter().flatten().map(|input| input.info.byte_len()).max()?;
        let written = operation.outputs.iter().map(|output| output.info.byte_len()).max()?;
        let is_summary = read >= MIN_OPERAND_BYTES && written <= MAX_RESULT_BYTES.min(read / MIN_RATIO);
        if !is_summary {
            return None;
        }
        Some(Self {
            layer: operation.layer.key()?,
            outputs: operation.outputs.iter().map(|output| output.info.clone()).collect(),
            operands: operation.inputs.iter().map(|input| Some(input.as_ref()?.constant?.id())).collect(),
        })
    }
}

impl FoldCache {
    pub fn new(max_table_bytes: usize) -> Self {
        Self { max_table_bytes, ..Self::default() }
    }

    pub fn begin_plan(&mut self) {
        self.plan += 1;
    }

    pub fn summary(&self, recipe: &Recipe) -> Option<Summary> {
        self.summaries.get(recipe).cloned()
    }

    pub fn keep_summary(&mut self, recipe: Recipe, summary: Summary) {
        self.make_room(summary.iter().map(Vec::len).sum::<usize>());
        self.summaries.insert(recipe, summary);
    }

    pub fn table(&mut self, table: &Constant) -> Lookup {
        let is_costly_to_read = table.is_in_file() || table.is_derived();
        if !is_costly_to_read || table.info().byte_len() > self.max_table_bytes {
            return Lookup::NotWorthKeeping;
        }
        if let Some(kept) = self.tables.get_mut(&table.id()) {
            kept.last_used = self.plan;
            return Lookup::Kept(kept.contents.clone());
        }
        match self.sightings.get(&table.id()) {
            Some(&plan) if plan != self.plan => Lookup::WorthKeeping,
            Some(_) => Lookup::NotWorthKeeping,
            None => {
                self.make_room(0);
                self.sightings.insert(table.id(), self.plan);
                Lookup::NotWorthKeeping
            }
        }
    }

    /// Keeps a table, in the place of the least recently used ones if there is no room.
    pub fn keep_table(&mut self, table: &Constant, contents: Arc<ConstantData>) {
        self.tables.insert(table.id(), Table { contents, last_used: self.plan });
        while self.tables.values().map(|kept| kept.contents.bytes().len()).sum::<usize>()
            > self.max_table_bytes
        {
            let Some((&oldest, _)) = self.tables.iter().min_by_key(|(_, kept)| kept.last_used) else { break };
            self.tables.remove(&oldest);
        }
    }

    fn make_room(&mut self, contents: usize) {
        if self.small_bytes + contents > MAX_SMALL_BYTES {
            self.summaries.clear();
            self.sightings.clear();
            self.small_bytes = 0;
        }
        self.small_bytes += contents + ENTRY_BYTES;
    }
}
