//! Splits text into rows of numbers, and refuses what would shift or change them unnoticed.
//!
//! Arm NN's `ExecuteNetwork` split numbers at spaces, tabs, commas and colons, and took no notice of line breaks.

use anyhow::{Context, Result, bail, ensure};

/// The lines of a text that hold numbers.
pub struct Rows<'a> {
    lines: Vec<&'a str>,
    /// How many each has.
    pub lengths: Vec<usize>,
}

impl<'a> Rows<'a> {
    /// There is at least one number. A CSV file is held to one in each cell.
    pub fn of(text: &'a str, is_csv: bool) -> Result<Self> {
        let lines =
            || (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !is_comment(line));
        let is_used = |&separator: &char| lines().any(|(_, line)| line.contains(separator));
        let separator = [';', ','].into_iter().chain(is_csv.then_some('\t')).find(is_used).unwrap_or(',');
        // A loop that prints values leaves a separator after the last. In only some rows of a table, it is an empty cell.
        let may_end_in_separator =
            !is_csv || lines().all(|(_, line)| line.trim_end_matches([' ', '\r']).ends_with(separator));
        let is_one_line = lines().nth(1).is_none();

        let mut rows = Self { lines: Vec::new(), lengths: Vec::new() };
        for (number, line) in lines() {
            let mut add = || {
                let mut line = without_name(line, is_one_line)?.trim_end_matches([' ', '\r']);
                if may_end_in_separator {
                    line = line.trim_end().strip_suffix(separator).unwrap_or(line.trim_end());
                }
                let length = count_numbers(line, separator, is_csv)?;
                if length > 0 {
                    rows.lines.push(line);
                    rows.lengths.push(length);
                }
                anyhow::Ok(())
            };
            add().with_context(|| format!("line {number}"))?;
        }
        ensure!(!rows.lines.is_empty(), "it has no values");
        ensure!(
            !(is_csv && rows.start_with_column_numbers()),
            "its first row seems to number the columns, as pandas does without header=False; if it is data, write its 0 as 0.0"
        );
        Ok(rows)
    }

    /// All the numbers, as they are written.
    pub fn words(&self) -> impl Iterator<Item = &'a str> {
        self.lines.iter().flat_map(|line| words(line))
    }

    /// Whether the first row is 0, 1, 2 and so on, above rows without any integer.
    fn start_with_column_numbers(&self) -> bool {
        matches!(self.lengths[..], [(2..), _, ..])
            && words(self.lines[0]).enumerate().all(|(column, word)| word.parse() == Ok(column))
            && self.words().skip(self.lengths[0]).all(|word| integer(word).is_none())
    }
}

/// A spreadsheet's error values, such as `#N/A` and `#DIV/0!`, are no comments. German's `#N/A` is `#NV`.
fn is_comment(line: &str) -> bool {
    let Some(rest) = line.trim_start().strip_prefix('#') else { return false };
    let word = rest.split([',', ';', ' ', '\t']).next().unwrap_or_default();
    let is_in_capitals = word.starts_with(char::is_uppercase) && !word.contains(char::is_lowercase);
    !(is_in_capitals && (word.contains(['/', '!', '?']) || word == "NV"))
}

/// `ExecuteNetwork` wrote an output as one line: `NAME: `, and then each value with a space after it.
fn without_name(line: &str, is_one_line: bool) -> Result<&str> {
    // A name can be a number too. If more colons follow, they are all separators.
    let Some((name, values)) = line.split_once(": ").filter(|(_, values)| !values.contains(':')) else {
        return Ok(line);
    };
    ensure!(
        is_one_line && values.contains(' ') && !values.contains([',', ';', '[']),
        "{:?} is not a value, and a name is skipped only in a file of one line with a space after each value",
        format!("{name:.30}:")
    );
    Ok(values)
}

fn count_numbers(line: &str, separator: char, is_csv: bool) -> Result<usize> {
    let has_cells = line.contains(separator);
    for (column, cell) in (1..).zip(line.split(separator)) {
        let cell = cell.trim();
        ensure!(!cell.is_empty(), "cell {column} is empty");
        let holds_several = cell.contains(',') || (is_csv && has_cells && words(cell).nth(1).is_some());
        ensure!(
            !holds_several,
            "{:?} is not one number; decimals need a point, not a comma",
            format!("{cell:.30}")
        );
    }
    for word in words(line) {
        let Some(value) = real(word) else { bail!("{:?} is not a number", format!("{word:.30}")) };
        let is_spelled_out = !word.contains(|letter: char| letter.is_ascii_digit());
        ensure!(value.is_finite() || is_spelled_out, "{word:.30} is too large for any type");
    }
    Ok(words(line).count())
}

/// What stands between separators, without any quotes around it.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || ",;:[]".contains(letter))
        .filter(|word| !word.is_empty())
        .map(|word| word.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(word))
}

pub fn integer(word: &str) -> Option<i128> {
    let truth = || ["false", "true"].iter().position(|name| word.eq_ignore_ascii_case(name));
    word.parse().ok().or_else(|| Some(truth()? as i128))
}

pub fn real(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| Some(integer(word)? as f64))
}
