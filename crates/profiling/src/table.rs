//! Text in columns, and a model's names made fit for a terminal. The `inferrite` command's other tables use these
//! too.

use std::fmt;

/// No column is wider. A longer cell pushes the rest of its own row aside.
const MAX_COLUMN_WIDTH: usize = 64;
/// The most characters that [`short_name`] keeps of a name.
const MAX_NAME_CHARS: usize = 56;

/// Text in aligned columns.
#[derive(Clone, Debug)]
pub struct Table {
    right_aligned: Vec<bool>,
    /// The headings are the first.
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these headings. One that starts with `>` aligns its column to the right.
    pub fn new(headings: &[&str]) -> Self {
        let right_aligned = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let headings = headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect();
        Self { right_aligned, rows: vec![headings] }
    }

    /// Adds a row. Its cells are made [`printable`].
    pub fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }

    fn column_width(&self, column: usize) -> usize {
        let cells = self.rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.right_aligned.len()).map(|column| self.column_width(column)).collect();
        for row in &self.rows {
            let mut cells = Vec::new();
            for ((cell, width), &is_right_aligned) in row.iter().zip(&widths).zip(&self.right_aligned) {
                cells.push(if is_right_aligned {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                });
            }
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Text from a model with its control characters escaped, so that it cannot command a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A layer's name, cut to fit a table.
///
/// TensorFlow's converter joins the names of fused layers with `;`, and only the first of those is kept. A name
/// that is still too long loses its start, since the end of a path says the most.
pub fn short_name(name: &str) -> String {
    let (first, more) = name.split_once(';').map_or((name, ""), |(first, _)| (first, ";…"));
    match first.char_indices().nth_back(MAX_NAME_CHARS - 1) {
        Some((start, _)) if start > 0 => format!("…{}{more}", &first[start..]),
        _ => format!("{first}{more}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_control_characters_are_spelled_out() {
        let mut table = Table::new(&[">ms", "layer", "op"]);
        table.row(["12.5", "a\n\x1b", "Add"]);
        assert_eq!(table.to_string(), "  ms  layer      op\n12.5  a\\n\\u{1b}  Add\n");
    }
}
