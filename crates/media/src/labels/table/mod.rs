//! CSV and TSV files, such as YAMNet's `index,mid,display_name`.
//!
//! Many plain lists have commas too, as in `tench, Tinca tinca`. So a text is a table only if it has a known
//! heading, or three or more columns of which one is numbers.

mod columns;

use std::io::Read;

use self::columns::{NAME_HEADINGS, NUMBER_HEADINGS};
use super::lines::{has_open_quote, unquoted, without_id};
use super::{Error, Labels, Names};

const DELIMITERS: [char; 3] = ['\t', ';', ','];

/// How many lines of titles may stand above the heading.
const MAX_TITLE_ROWS: usize = 4;
/// A text with more columns is no table of labels.
const MAX_COLUMNS: usize = 256;
/// How many rows tell whether a text is a table, and with which delimiter.
const SAMPLE_ROWS: usize = 32;

struct Row {
    line: u64,
    cells: csv::StringRecord,
    /// The number of cells, up to the last that has something in it.
    width: usize,
}

struct Table {
    delimiter: char,
    /// `None` if the first row is a class.
    heading: Option<Row>,
    rows: Vec<Row>,
}

/// `None` if the text is not a table.
pub fn read(text: &str) -> Option<Result<Labels, Error>> {
    let fits = |&delimiter: &char| Table::find(text, delimiter, SAMPLE_ROWS).is_some();
    Some(Table::find(text, DELIMITERS.into_iter().find(fits)?, usize::MAX)?.labels())
}

impl Row {
    fn new(cells: csv::StringRecord) -> Self {
        let last_filled = (0..cells.len()).rfind(|&column| !cells[column].trim().is_empty());
        let line = cells.position().map_or(0, csv::Position::line);
        Self { line, width: last_filled.map_or(0, |last| last + 1), cells }
    }

    fn cell(&self, column: usize) -> &str {
        unquoted(self.cells.get(column).unwrap_or_default().trim())
    }

    /// A cell as the lists of headings have it.
    fn as_heading(&self, column: usize) -> String {
        self.cell(column).chars().filter(|letter| letter.is_alphanumeric()).collect::<String>().to_lowercase()
    }

    fn is_known_heading(&self) -> bool {
        let is_known = |column| {
            let heading = self.as_heading(column);
            let mut groups = NAME_HEADINGS.iter().chain(&NUMBER_HEADINGS);
            !heading.is_empty() && groups.any(|group| group.contains(&&*heading))
        };
        // `0,label` is a class that is called so.
        (2..=MAX_COLUMNS).contains(&self.width)
            && (0..self.width).any(is_known)
            && !(0..self.width).any(|column| is_number(self.cell(column)))
    }

    fn malformed(&self, reason: &str) -> Error {
        Error::Malformed { form: "a table", reason: format!("line {}: {reason}", self.line) }
    }
}

impl Table {
    fn find(text: &str, delimiter: char, max_rows: usize) -> Option<Self> {
        if !text.contains(delimiter) {
            return None;
        }
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter as u8).has_headers(false).flexible(true);
        // The CSV reader closes an open quote at the end. It then takes this empty row into the cell, which shows it.
        let input = text.as_bytes().chain(&b"\n\"\""[..]);
        let records = reader.from_reader(input).into_records().map_while(Result::ok);
        let mut rows: Vec<_> = records.map(Row::new).filter(|row| row.width > 0).take(max_rows).collect();

        if let Some(start) = rows.iter().take(MAX_TITLE_ROWS + 1).position(Row::is_known_heading) {
            let below = &rows[start + 1..];
            let full_rows = below.iter().filter(|row| row.cells.len() >= rows[start].width).count();
            let has_only_titles_above = rows[..start].iter().all(|row| row.width < rows[start].width);
            if has_only_titles_above && full_rows * 2 >= below.len() {
                let below = rows.split_off(start + 1);
                return Some(Self { delimiter, heading: rows.pop(), rows: below });
            }
        }
        Self::without_known_heading(rows, delimiter)
    }

    fn without_known_heading(mut rows: Vec<Row>, delimiter: char) -> Option<Self> {
        let width = rows.get(1)?.width;
        let is_even = (3..=MAX_COLUMNS).contains(&width) && rows.iter().all(|row| row.width == width);
        // In `0,tench, Tinca tinca`, the space tells the comma within the name from the other.
        let is_spaced = |row: &Row, column| row.cells[column].starts_with(' ');
        let is_prose = |row: &Row| (2..width).any(|column| is_spaced(row, column) != is_spaced(row, 1));
        if !is_even || rows.iter().any(is_prose) {
            return None;
        }
        let numbers = (0..width).find(|&column| rows[1..].iter().all(|row| is_number(row.cell(column))))?;
        let heading = (!is_number(rows[0].cell(numbers))).then(|| rows.remove(0));
        Some(Self { delimiter, heading, rows })
    }

    fn first_row(&self) -> &Row {
        self.heading.as_ref().unwrap_or(&self.rows[0])
    }

    fn width(&self) -> usize {
        self.first_row().width
    }

    fn labels(mut self) -> Result<Labels, Error> {
        if self.rows.is_empty() {
            return Err(Error::Empty);
        }
        let name_column = self.name_column()?;
        let number_column = self.number_column(Some(name_column))?;
        let width = self.width();
        let mut names = Names::new();
        // Each row is freed as it is read, so that its memory serves for the names.
        for (position, row) in std::mem::take(&mut self.rows).into_iter().enumerate() {
            let name = self.name_in(&row, name_column, width)?;
            let class = match number_column.map(|column| row.cell(column)) {
                None => position,
                Some(cell) => class_number(cell)
                    .ok_or_else(|| row.malformed(&format!("{cell:?} is no class number")))?,
            };
            if names.insert(class, name).is_some() {
                return Err(row.malformed(&format!("class {class} is listed twice")));
            }
        }
        Ok(Labels { is_numbered: number_column.is_some(), ..Labels::numbered(names)? })
    }

    fn name_in(&self, row: &Row, column: usize, width: usize) -> Result<String, Error> {
        if column >= row.cells.len() {
            return Err(row.malformed("it ends before the column of names"));
        }
        if row.cells[column].trim_end().contains('\n') {
            return Err(row.malformed("the name has no closing quote"));
        }
        if row.cells.iter().any(|cell| cell.ends_with("\n\"")) {
            return Err(row.malformed("a cell has no closing quote"));
        }
        if row.width > width && column + 1 < width {
            return Err(row.malformed("it has more columns than the heading: put the name in quotes"));
        }
        // In the last column, a name may have delimiters without being quoted.
        let end = if column + 1 == width { row.width.max(width) } else { column + 1 };
        let parts: Vec<_> = row.cells.iter().take(end).skip(column).collect();
        let name = parts.join(&self.delimiter.to_string());
        // The CSV reader does not see quotes that follow a space.
        if name.starts_with(' ') && has_open_quote(name.trim()) {
            return Err(row.malformed("the name has no closing quote"));
        }
        Ok(without_id(name.trim()).into())
    }
}

fn is_number(cell: &str) -> bool {
    cell.starts_with(|first: char| first.is_ascii_digit() || first == '-') && cell.parse::<f64>().is_ok()
}

/// pandas writes `3.0` for a number in a column that has gaps.
fn class_number(cell: &str) -> Option<usize> {
    cell.strip_suffix(".0").unwrap_or(cell).parse().ok()
}
