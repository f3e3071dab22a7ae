//! Tells which of a table's columns has the names, and which the class numbers.

use super::{Table, class_number, is_number};
use crate::labels::{Error, is_class_id};

/// The headings of a column of names, in lower case and without separators. An earlier group wins over a later one.
pub const NAME_HEADINGS: [&[&str]; 3] = [
    &["displayname"],
    &["name", "names", "classname", "labelname", "categoryname", "commonname"],
    &["label", "labels", "class", "category"],
];

/// The same for a column of class numbers.
pub const NUMBER_HEADINGS: [&[&str]; 3] = [
    &["index", "idx", "classindex", "labelindex"],
    &["id", "classid", "labelid", "categoryid", "number", "no"],
    &["label", "class"],
];

impl Table {
    /// What an error calls some columns.
    fn titles(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.first_row().cell(column).into()).collect()
    }

    /// The columns that have such a cell.
    fn columns_with(&self, fits: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.width()).filter(|&column| self.rows.iter().any(|row| fits(row.cell(column)))).collect()
    }

    /// The columns among `candidates` that have a heading from the earliest group that any of them does.
    fn headed(&self, candidates: &[usize], groups: &[&[&str]]) -> Option<Vec<usize>> {
        let heading = self.heading.as_ref()?;
        let in_group = |group: &&[&str]| -> Vec<usize> {
            candidates
                .iter()
                .copied()
                .filter(|&column| group.contains(&&*heading.as_heading(column)))
                .collect()
        };
        groups.iter().map(in_group).find(|columns| !columns.is_empty())
    }

    pub fn name_column(&self) -> Result<usize, Error> {
        let mut columns =
            self.columns_with(|cell| !cell.is_empty() && !is_number(cell) && !is_class_id(cell));
        if columns.is_empty() {
            let of_ids = self.columns_with(is_class_id);
            columns = if of_ids.is_empty() {
                // The names of digits or of speed limits are numbers.
                (0..self.width()).collect()
            } else {
                self.headed(&of_ids, &NAME_HEADINGS).ok_or(Error::NoNameColumn)?
            };
        }
        if let Some(headed) = self.headed(&columns, &NAME_HEADINGS) {
            columns = headed;
        } else {
            let numbers = self.number_column(None)?;
            columns.retain(|&column| Some(column) != numbers);
        }
        match *columns {
            [only] => Ok(only),
            _ => Err(Error::AmbiguousColumn { columns: self.titles(&columns) }),
        }
    }

    /// The column with a heading such as `index`, or else the one whose numbers look like those of classes.
    pub fn number_column(&self, names: Option<usize>) -> Result<Option<usize>, Error> {
        let mut columns = self.columns_with(is_number);
        columns.retain(|&column| Some(column) != names);
        if let Some(headed) = self.headed(&columns, &NUMBER_HEADINGS) {
            return Ok(Some(headed[0]));
        }
        let numbers = |column| self.rows.iter().map(move |row| class_number(row.cell(column)));
        // Only the first column may have gaps. pandas gives its own no heading.
        let first_counts =
            self.first_row().cell(0).is_empty() || numbers(0).any(|number| matches!(number, Some(0 | 1)));
        columns.retain(|&column| (column == 0 && first_counts) || is_permutation(numbers(column)));
        if columns.windows(2).any(|pair| numbers(pair[0]).ne(numbers(pair[1]))) {
            return Err(Error::AmbiguousNumbers { columns: self.titles(&columns) });
        }
        Ok(columns.first().copied())
    }
}

/// Whether these are all the numbers from 0 or from 1 on, each once and in any order.
fn is_permutation(numbers: impl Iterator<Item = Option<usize>>) -> bool {
    let Some(mut numbers) = numbers.collect::<Option<Vec<_>>>() else { return false };
    numbers.sort_unstable();
    [0, 1].into_iter().any(|first| numbers.iter().copied().eq(first..first + numbers.len()))
}
