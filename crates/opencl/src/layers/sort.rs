//! A stable sort of each line of a tensor, which keeps only the first entries. TopK and Scatter are built on it.
//!
//! `sort_runs.cl` sorts runs that fit in local memory, and each stage of `sort_merge.cl` merges [`WAYS`] of them. No
//! stage keeps more of a run than is wanted in the end, so a few of many cost little more than the first stage.
//!
//! ```text
//! the first 100 of 49,152    48 runs of 1,024  ->  48 x 100  ->  6 x 100  ->  100
//! ```

use crate::DeviceInfo;
use crate::codegen::{BufferRef, Kernel, KernelSequence, files};
use crate::driver::WorkSize;

/// The entries that a work-item of `sort_runs.cl` accounts for.
const ENTRIES_PER_ITEM: usize = 4;
/// The runs that are merged at once.
const WAYS: usize = 8;

/// What is to be sorted.
#[derive(Clone, Copy)]
pub(super) struct Sort<'a> {
    pub device: &'a DeviceInfo,
    pub lines: usize,
    /// The elements in a line.
    pub length: usize,
    /// How many of each line's entries are wanted: at least one.
    pub wanted: usize,
    /// Whether keys have 64 bits, and not 32.
    pub has_wide_keys: bool,
}

/// A stage whose kernel has nowhere to put its entries yet.
pub(super) struct OpenSortStage<'a> {
    sort: Sort<'a>,
    kernel: Kernel,
    /// The elements that each of its runs is made from.
    span: usize,
}

impl<'a> Sort<'a> {
    /// Appends all stages but the last to a sequence, and gives the last. `define_keys` gives the first its `KEY`.
    pub fn append_to(
        self,
        sequence: &mut KernelSequence,
        define_keys: impl FnOnce(&mut Kernel),
    ) -> OpenSortStage<'a> {
        let mut stage = self.sort_runs();
        define_keys(&mut stage.kernel);
        while stage.span < self.length {
            let span = stage.span;
            stage = self.merge(stage.into_scratch(sequence), span);
        }
        stage
    }

    fn sort_runs(self) -> OpenSortStage<'a> {
        let group_size = self.device.default_group_size();
        let tile = group_size * ENTRIES_PER_ITEM;
        let span = self.length.next_power_of_two().min(tile);
        let work = WorkSize { groups: (self.lines * self.runs(span)).div_ceil(tile / span), group_size };
        let mut kernel = Kernel::new("sort_runs", files::SORT_RUNS, work);
        kernel.define("TILE", tile).pass_int("lines", self.lines).pass_int("run_bits", span.ilog2() as usize);
        self.stage(kernel, span)
    }

    /// The stage that merges runs which were made from `old_span` elements each.
    fn merge(self, old: BufferRef, old_span: usize) -> OpenSortStage<'a> {
        let mut kernel =
            Kernel::with_work_items("sort_merge", files::SORT_MERGE, self.device, self.entries(old_span));
        kernel.define("WAYS", WAYS).pass_input("old", self.entry_type(), old).pass_int("old_span", old_span);
        kernel.pass_divisor("old_runs", self.runs(old_span)).pass_divisor("old_kept", self.kept(old_span));
        self.stage(kernel, old_span.saturating_mul(WAYS))
    }

    fn stage(self, mut kernel: Kernel, span: usize) -> OpenSortStage<'a> {
        kernel.include(files::SORT_ENTRIES).define_flag("WIDE_KEYS", self.has_wide_keys);
        kernel.pass_int("length", self.length);
        kernel.pass_divisor("runs", self.runs(span)).pass_int("kept", self.kept(span));
        OpenSortStage { sort: self, kernel, span }
    }

    /// The runs in a line, if each is made from `span` elements.
    fn runs(self, span: usize) -> usize {
        self.length.div_ceil(span)
    }

    /// The most entries that such a run keeps.
    fn kept(self, span: usize) -> usize {
        self.wanted.min(span)
    }

    /// The entries that all such runs have room for.
    fn entries(self, span: usize) -> usize {
        self.lines * self.runs(span) * self.kept(span)
    }

    /// The C type of an entry.
    fn entry_type(self) -> &'static str {
        if self.has_wide_keys { "ulong2" } else { "ulong" }
    }
}

impl OpenSortStage<'_> {
    /// Appends the stage to a sequence, writing its entries to scratch memory, and gives that memory.
    pub fn into_scratch(mut self, sequence: &mut KernelSequence) -> BufferRef {
        let entry_bytes = if self.sort.has_wide_keys { 16 } else { 8 };
        let sorted = sequence.allocate_scratch(self.sort.entries(self.span) * entry_bytes);
        self.kernel.define_flag("KEEPS_ENTRIES", true).pass_output(
            "sorted",
            self.sort.entry_type(),
            sorted.clone(),
        );
        sequence.kernels.push(self.kernel);
        sorted
    }

    /// Its kernel, for which the caller includes a file that defines `store_entry`.
    pub fn into_kernel(mut self) -> Kernel {
        self.kernel.define_flag("KEEPS_ENTRIES", false);
        self.kernel
    }
}
