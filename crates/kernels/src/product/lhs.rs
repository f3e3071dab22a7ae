//! The left-hand matrix of a GEMM, described by distances so that a convolution needs no im2col copy.
//!
//! Row `r` of the matrix is the patch of input under output pixel `r`. In a channels-last image a 3x3 patch is
//! three spans, each of 3 x channels contiguous elements:
//!
//! ```text
//!                      row 0 starts here
//!                      │   row 1 starts `row_pitch` further on
//!                      v   v
//!                    ┌───┬───┬───┬───┬───┐
//! span_offsets[0] -> │ a │ b │ c │   │   │    A cell is a pixel with all its channels.
//!                    ├───┼───┼───┼───┼───┤
//! span_offsets[1] -> │ d │ e │ f │   │   │    Row 0 is a b c, d e f, g h i.
//!                    ├───┼───┼───┼───┼───┤
//! span_offsets[2] -> │ g │ h │ i │   │   │    After `rows_per_line` rows, the next one starts at d,
//!                    └───┴───┴───┴───┴───┘    `line_pitch` after the first.
//! ```
//!
//! This does the job of XNNPACK's indirection buffer, with one short list of offsets for all rows in place of a
//! pointer for each pixel and tap. It cannot express padding, so the caller copies lines that need some.

/// Where the rows of a left-hand matrix lie. Each row is made of equally long spans, and rows come in lines, like
/// the output pixels of a convolution. All distances are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Lhs<'a> {
    /// The memory, from the start of the first row, which is the first of a line.
    pub data: &'a [u8],
    /// The rows in a line.
    pub rows_per_line: usize,
    /// The distance between rows within a line.
    pub row_pitch: usize,
    /// The distance between lines.
    pub line_pitch: usize,
    /// The distance of each span from the start of its row.
    pub span_offsets: &'a [usize],
    /// The [steps](super::ProductFormat::step_bytes) in each span.
    pub span_steps: usize,
}

impl<'a> Lhs<'a> {
    /// A plain matrix: one endless line of rows, each of one span.
    pub fn matrix(data: &'a [u8], row_pitch: usize, steps: usize) -> Self {
        Self {
            data,
            rows_per_line: usize::MAX,
            row_pitch,
            line_pitch: 0,
            span_offsets: &[0],
            span_steps: steps,
        }
    }

    /// The steps in a whole row.
    pub(super) fn row_steps(&self) -> usize {
        self.span_steps.saturating_mul(self.span_offsets.len())
    }

    /// Whether every step of the first `rows` rows, of which there must be some, lies within the data.
    pub(super) fn holds(&self, rows: usize, step_bytes: usize) -> bool {
        self.rows_per_line > 0 && self.end_of(rows, step_bytes).is_some_and(|end| end <= self.data.len())
    }

    /// One past the furthest byte of the first `rows` rows, unless that overflows.
    fn end_of(&self, rows: usize, step_bytes: usize) -> Option<usize> {
        let start_of = |line: usize, position: usize| {
            line.checked_mul(self.line_pitch)?.checked_add(position.checked_mul(self.row_pitch)?)
        };
        let last = rows - 1;
        let furthest_row = if last < self.rows_per_line {
            start_of(0, last)?
        } else {
            // Lines may overlap, so the end of the line before the last can lie further on than the last row.
            let last_line = last / self.rows_per_line;
            start_of(last_line, last % self.rows_per_line)?
                .max(start_of(last_line - 1, self.rows_per_line - 1)?)
        };
        let furthest_span = furthest_row.checked_add(*self.span_offsets.iter().max()?)?;
        furthest_span.checked_add(self.span_steps.checked_mul(step_bytes)?)
    }
}
