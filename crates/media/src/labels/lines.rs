//! A name on each line, with a number beside it or without.

use std::collections::BTreeSet;

use super::{Error, Labels, Names, is_class_id};

/// What may stand between a class's number and the name after it.
const SEPARATORS: [char; 5] = [' ', '\t', ':', ',', ';'];
/// What may stand between a name and the number after it. After only a space, it may be a part of the name.
const SEPARATORS_AFTER_NAME: [char; 4] = ['\t', ':', ',', ';'];
/// What may also stand between a number and a name, with spaces around it.
const SPACED_SEPARATORS: [char; 4] = ['-', '–', '=', '|'];

/// Reads one name from each line. Either all have a number beside them, under a heading or not, or none does.
pub fn read(text: &str) -> Result<Labels, Error> {
    match numbered(text).or_else(|| numbered_after_space(text)) {
        Some(_) if ends_within_quotes(text) => {
            let reason = "the last name has no closing quote, so it may be cut short".into();
            Err(Error::Malformed { form: "numbered lines", reason })
        }
        Some(names) => Labels::numbered(names),
        // Without numbers, an empty line is a class too.
        None => Labels::in_order(lines(text.trim_end()).map(bare_name)),
    }
}

/// The names, if each line has a number, apart from a heading and empty lines.
pub fn numbered(text: &str) -> Option<Names> {
    let filled: Vec<_> = lines(text).filter(|line| !line.trim_matches(SEPARATORS).is_empty()).collect();
    from_numbered_lines(&filled).or_else(|| from_numbered_lines(filled.get(1..)?))
}

/// Reads lines such as `airfield 0`. Since `level 0` is a name, the numbers must be all those from 0 on, and the names
/// must differ without them.
fn numbered_after_space(text: &str) -> Option<Names> {
    let filled = || lines(text).filter(|line| !line.is_empty());
    let entry = |line: &str| {
        let (name, number) = line.rsplit_once(' ')?;
        let name = name.strip_suffix(SPACED_SEPARATORS).filter(|rest| rest.ends_with(' ')).unwrap_or(name);
        Some((number.parse().ok()?, bare_name(name.trim_end())))
    };
    let names: Names = filled().map(entry).collect::<Option<_>>()?;
    let count = filled().count();
    let names_differ = names.values().collect::<BTreeSet<_>>().len() == count;
    (count > 1 && names_differ && names.keys().copied().eq(0..count)).then_some(names)
}

/// Whether the last line is like `1,"gold`.
fn ends_within_quotes(text: &str) -> bool {
    let last = lines(text.trim_end()).last().and_then(split_number);
    last.is_some_and(|(_, name)| has_open_quote(&name))
}

/// Whether a name starts with a quote that nothing closes. A quote by itself is a name.
pub fn has_open_quote(name: &str) -> bool {
    name.len() > 1 && name.rfind('"') == Some(0)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim)
}

/// `None` unless each line has a number of its own and they start at 0 or 1, since a name such as "20 km/h" may
/// start with a number too.
fn from_numbered_lines(lines: &[&str]) -> Option<Names> {
    let names: Names = lines.iter().map(|line| split_number(line)).collect::<Option<_>>()?;
    let numbers_differ = names.len() == lines.len();
    let starts_at_0_or_1 = matches!(names.keys().next(), Some(0 | 1));
    (numbers_differ && starts_at_0_or_1 && names.len() > 1).then_some(names)
}

/// The number and the name on a line, which may come in either order.
fn split_number(line: &str) -> Option<(usize, String)> {
    let entry = |number: &str, name: &str| {
        let number = bare_name(number.trim()).parse().ok()?;
        let name = name.trim_start_matches([' ', '\t', ':']);
        let name = name.strip_prefix(SPACED_SEPARATORS).filter(|rest| rest.starts_with(' ')).unwrap_or(name);
        Some((number, bare_name(name.trim_start())))
    };
    // Caffe has an id before the number, as in `n02119789 1 kit_fox`.
    let number_first = after_id(line).unwrap_or(line).split_once(SEPARATORS);
    number_first
        .and_then(|(number, name)| entry(number, name))
        .or_else(|| line.rsplit_once(SEPARATORS_AFTER_NAME).and_then(|(name, number)| entry(number, name)))
}

/// A name without its quotes, a comma after it, or an id before it.
fn bare_name(name: &str) -> String {
    without_id(name.trim_end_matches(',')).into()
}

/// A name without its quotes or an id before it. Quotes may be around both the id and the name, or around each.
pub fn without_id(name: &str) -> &str {
    unquoted(after_id(name).or_else(|| after_id(unquoted(name))).unwrap_or(name))
}

fn after_id(text: &str) -> Option<&str> {
    let (word, rest) = text.split_once(SEPARATORS)?;
    is_class_id(unquoted(word)).then(|| rest.trim_start())
}

pub fn unquoted(text: &str) -> &str {
    let inner = |&quote: &char| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\''].iter().find_map(inner).unwrap_or(text)
}
