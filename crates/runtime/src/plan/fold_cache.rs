//! What folding keeps from one plan to the next.
//!
//! Packed weights are shared between plans anyway. But each new plan also folds small constants out of large
//! ones, and would read or derive those all over again.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::Operation;
use inferrite_core::{Constant, ConstantData, ConstantId, Layer, TensorInfo};

/// The cache starts afresh beyond this size, since each new shape can add to it.
const MAX_BYTES: usize = 64 << 20;
/// About what an entry takes apart from its contents.
const ENTRY_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct FoldCache {
    /// Small results of large operands, such as the sum of each filter.
    summaries: HashMap<Recipe, Summary>,
    /// Constants that plans take a piece of, such as position embeddings.
    tables: HashMap<ConstantId, Table>,
    /// The size of both, apart from the contents of stored tables: the model's own size bounds those.
    bytes: usize,
    /// The number of the current plan.
    plan: u64,
}

/// The bytes of each output.
pub(super) type Summary = Arc<[Vec<u8>]>;

/// All that a summary depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    /// The layer and its outputs' descriptions, as text.
    layer: String,
    operands: Vec<Option<ConstantId>>,
}

enum Table {
    /// Only this plan has read it. If no other does, it was a weight, and is packed now.
    ReadBy(u64),
    Kept(Arc<ConstantData>),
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
        // A custom layer's `Debug` need not show all that it depends on.
        if !is_summary || matches!(operation.layer, Layer::Custom(_)) {
            return None;
        }
        let outputs: Vec<&TensorInfo> = operation.outputs.iter().map(|output| output.info).collect();
        Some(Self {
            layer: format!("{:?} to {outputs:?}", operation.layer),
            operands: operation.inputs.iter().map(|input| Some(input.as_ref()?.constant?.id())).collect(),
        })
    }
}

impl FoldCache {
    pub fn begin_plan(&mut self) {
        self.plan += 1;
    }

    pub fn summary(&self, recipe: &Recipe) -> Option<Summary> {
        self.summaries.get(recipe).cloned()
    }

    pub fn keep_summary(&mut self, recipe: Recipe, summary: Summary) {
        self.make_room(recipe.layer.len() + summary.iter().map(Vec::len).sum::<usize>());
        self.summaries.insert(recipe, summary);
    }

    pub fn table(&mut self, table: &Constant) -> Lookup {
        if !(table.is_in_file() || table.is_derived() && table.info().byte_len() <= MAX_BYTES / 2) {
            return Lookup::NotWorthKeeping;
        }
        match self.tables.get(&table.id()) {
            Some(Table::Kept(contents)) => Lookup::Kept(contents.clone()),
            Some(Table::ReadBy(plan)) if *plan != self.plan => Lookup::WorthKeeping,
            Some(Table::ReadBy(_)) => Lookup::NotWorthKeeping,
            None => {
                self.make_room(0);
                self.tables.insert(table.id(), Table::ReadBy(self.plan));
                Lookup::NotWorthKeeping
            }
        }
    }

    pub fn keep_table(&mut self, table: &Constant, contents: Arc<ConstantData>) {
        self.make_room(if table.is_derived() { table.info().byte_len() } else { 0 });
        self.tables.insert(table.id(), Table::Kept(contents));
    }

    fn make_room(&mut self, contents: usize) {
        if self.bytes + contents > MAX_BYTES {
            *self = Self { plan: self.plan, ..Self::default() };
        }
        self.bytes += contents + ENTRY_BYTES;
    }
}
