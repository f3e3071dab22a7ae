//! The sizes of a packed filter's panels, spans and steps. The [parent module](super) draws them.

use std::ops::Range;

use inferrite_kernels::product::{ProductFormat, WeightSizes};

/// How a filter's columns are arranged for one multiplying instruction. Columns and panels are counted through all
/// groups, and each group starts a new panel.
#[derive(Clone, Copy, Debug)]
pub(in crate::products) struct PanelLayout {
    pub format: ProductFormat,
    pub groups: usize,
    /// The columns of one group.
    pub group_columns: usize,
    /// The spans in a column.
    pub spans: usize,
    /// The weights in a span.
    pub span_len: usize,
    /// The steps in a span, of which the last may be padded with zeros.
    pub span_steps: usize,
    /// The columns in a panel. A group's last panel may have fewer.
    pub panel_width: usize,
    /// The size of a panel of the full width, and the distance between all panels.
    pub panel_bytes: usize,
}

impl PanelLayout {
    pub fn new(
        format: ProductFormat,
        groups: usize,
        group_columns: usize,
        spans: usize,
        span_len: usize,
    ) -> Self {
        let span_steps = format.steps(span_len);
        let panel_width = format.panel_width(group_columns);
        let panel_bytes = format.packed_bytes(panel_width, spans * span_steps);
        Self { format, groups, group_columns, spans, span_len, span_steps, panel_width, panel_bytes }
    }

    /// The same columns, for another instruction.
    pub fn with_format(&self, format: ProductFormat) -> Self {
        Self::new(format, self.groups, self.group_columns, self.spans, self.span_len)
    }

    /// The format, with the fastest loops for one group's panels.
    pub fn specialised_format(&self) -> ProductFormat {
        let Self { group_columns: columns, spans, span_steps, .. } = *self;
        self.format.specialised(WeightSizes { columns, spans, span_steps })
    }

    fn group_panels(&self) -> usize {
        self.group_columns.div_ceil(self.panel_width)
    }

    pub fn total_panels(&self) -> usize {
        self.groups * self.group_panels()
    }

    pub fn total_bytes(&self) -> usize {
        self.total_panels() * self.panel_bytes
    }

    /// The panel that holds a column.
    #[inline]
    pub fn panel_of(&self, column: usize) -> usize {
        // Most blocks start with the first, and a small one takes little longer than these divisions.
        if column == 0 {
            return 0;
        }
        column / self.group_columns * self.group_panels() + column % self.group_columns / self.panel_width
    }

    /// The columns that a panel holds.
    pub fn columns_of(&self, panel: usize) -> Range<usize> {
        let group_start = panel / self.group_panels() * self.group_columns;
        let start = group_start + panel % self.group_panels() * self.panel_width;
        start..(start + self.panel_width).min(group_start + self.group_columns)
    }

    /// The bytes that a panel's columns take, which are fewer than [`Self::panel_bytes`] in a narrow one.
    pub fn used_bytes(&self, panel: usize) -> usize {
        self.format.packed_bytes(self.columns_of(panel).len(), self.column_steps())
    }

    /// The weights in a column.
    pub fn column_len(&self) -> usize {
        self.spans * self.span_len
    }

    pub fn column_steps(&self) -> usize {
        self.spans * self.span_steps
    }

    /// The size of a column whose spans are padded to whole steps.
    pub fn column_bytes(&self) -> usize {
        self.column_steps() * self.format.step_bytes()
    }

    /// Whether the spans need no padding.
    pub fn has_whole_steps(&self) -> bool {
        self.span_len * self.format.operand().size() == self.span_steps * self.format.step_bytes()
    }

    /// The parts of a padded column that hold its weights.
    pub fn spans_of<'a>(&self, column: &'a mut [u8]) -> impl Iterator<Item = &'a mut [u8]> + use<'a> {
        let used = self.span_len * self.format.operand().size();
        column.chunks_exact_mut(self.span_steps * self.format.step_bytes()).map(move |span| &mut span[..used])
    }
}
