//! A name on each line, with a number beside it or without.

use super::{Error, Labels, Names, is_class_id};

/// What may stand between a class's number and the name after it.
const SEPARATORS: [char; 5] = [' ', '\t', ':', ',', ';'];
/// What may stand between a name and the number after it. After only a space, a number is a part of the name.
const SEPARATORS_AFTER_NAME: [char; 4] = ['\t', ':', ',', ';'];

/// Reads one name from each line. Either all have a number beside them, under a heading or not, or none does.
pub fn read(text: &str) -> Result<Labels, Error> {
    match numbered(text) {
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
        Some((number, bare_name(name.trim_start_matches([' ', '\t', ':']))))
    };
    let number_first = line.split_once(SEPARATORS).and_then(|(number, name)| entry(number, name));
    number_first
        .or_else(|| line.rsplit_once(SEPARATORS_AFTER_NAME).and_then(|(name, number)| entry(number, name)))
}

/// A name without its quotes, a comma after it, or an id before it.
fn bare_name(name: &str) -> String {
    let name = name.trim_end_matches(',');
    // Quotes may be around both the id and the name, or around each.
    let after_id = |text| {
        let (word, rest) = str::split_once(text, SEPARATORS)?;
        is_class_id(unquoted(word)).then(|| rest.trim_start())
    };
    unquoted(after_id(name).or_else(|| after_id(unquoted(name))).unwrap_or(name)).into()
}

fn unquoted(text: &str) -> &str {
    let inner = |&quote: &char| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\''].iter().find_map(inner).unwrap_or(text)
}
