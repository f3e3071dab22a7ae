//! Files of class names, in the forms that models come with.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

/// What label files call a first class that stands for nothing.
const BACKGROUND_NAMES: [&str; 4] = ["background", "dummy", "???", "unlabeled"];

const IMAGENET_CLASSES: usize = 1000;

/// What may stand between a class's number and the name after it.
const SEPARATORS: [char; 5] = [' ', '\t', ':', ',', ';'];
/// What may stand between a name and the number after it. After only a space, a number is a part of the name.
const SEPARATORS_AFTER_NAME: [char; 4] = ['\t', ':', ',', ';'];

/// Names of classes, by their numbers.
type Names = BTreeMap<usize, String>;

/// The names in a file, by the numbers that it gives them or else by their lines. There is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    names: Names,
    is_numbered: bool,
}

#[expect(clippy::len_without_is_empty, reason = "there is always a name")]
impl Labels {
    /// Reads a file. An error does not repeat its path.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse(&std::fs::read(path)?)
    }

    /// Reads a file's contents, whose form is told from the text.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        // A byte order mark overrides the encoding.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed || text.contains('\0') {
            return Err(Error::NotText);
        }
        let labels = match serde_json::from_str(&text) {
            Ok(json @ (Value::Array(_) | Value::Object(_))) => {
                Self { names: from_json(&json).ok_or(Error::Empty)?, is_numbered: json.is_object() }
            }
            _ => from_lines(&text),
        };
        if labels.names.is_empty() { Err(Error::Empty) } else { Ok(labels) }
    }

    /// The name that the file gives this number, or else the one on this line, counting from 0.
    pub fn get(&self, class: usize) -> Option<&str> {
        self.names.get(&class).map(String::as_str)
    }

    /// Each number and its name, from the lowest number.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> + ExactSizeIterator + Clone {
        self.names.iter().map(|(&class, name)| (class, name.as_str()))
    }

    /// How many names there are.
    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// Whether the file gave the numbers, and not only the order of the names.
    pub fn is_numbered(&self) -> bool {
        self.is_numbered
    }

    /// The names of a model's classes, by their positions in its output.
    ///
    /// Files and models disagree on whether there is a background class, so their counts may be one apart.
    pub fn for_classes(&self, classes: usize) -> Result<BTreeMap<usize, &str>, Error> {
        let names = self.names.values().map(String::as_str);
        let count = names.len();
        let first_name = names.clone().next().unwrap_or_default();
        let lowest = self.names.keys().next().copied().unwrap_or_default();
        let highest = self.names.keys().next_back().copied().unwrap_or_default();

        let has_gaps = highest - lowest >= count;
        if has_gaps {
            if highest >= classes {
                return Err(Error::NoSuchClass { class: highest, classes });
            }
            return Ok(self.names.keys().copied().zip(names).collect());
        }
        let starts_with_background =
            BACKGROUND_NAMES.contains(&first_name.trim_matches('_').to_lowercase().as_str());
        // TensorFlow's ImageNet models have a class of their own before the thousand.
        let may_lack_background = lowest == 1 || count == IMAGENET_CLASSES;
        if count == classes {
            Ok(names.enumerate().collect())
        } else if count == classes + 1 && starts_with_background {
            Ok(names.skip(1).enumerate().collect())
        } else if count + 1 == classes && may_lack_background {
            Ok(["background"].into_iter().chain(names).enumerate().collect())
        } else {
            Err(Error::Count { labels: count, classes, first: first_name.into() })
        }
    }
}

/// Reads a list of names, an object whose keys are numbers, or the `id2label` of a Hugging Face configuration.
fn from_json(json: &Value) -> Option<Names> {
    match json.get("id2label").unwrap_or(json) {
        Value::Array(list) => {
            list.iter().enumerate().map(|(class, value)| Some((class, json_name(value)?))).collect()
        }
        Value::Object(map) => {
            map.iter().map(|(class, value)| Some((class.parse().ok()?, json_name(value)?))).collect()
        }
        _ => None,
    }
}

/// A string, or the last of a list, as in Keras's `["n01440764", "tench"]`.
fn json_name(value: &Value) -> Option<String> {
    let name = match value {
        Value::Array(list) => list.last()?,
        other => other,
    };
    name.as_str().map(String::from)
}

/// Reads one name from each line. Either all have a number beside them, under a heading or not, or none does.
fn from_lines(text: &str) -> Labels {
    let text = text.trim_end();
    // A printed Python dict is a numbered list between braces.
    let text = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).map_or(text, str::trim);
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).map(str::trim).collect();

    let filled: Vec<_> =
        lines.iter().copied().filter(|line| !line.trim_matches(SEPARATORS).is_empty()).collect();
    let below_heading = filled.get(1..).unwrap_or_default();
    match from_numbered_lines(&filled).or_else(|| from_numbered_lines(below_heading)) {
        Some(names) => Labels { names, is_numbered: true },
        // Without numbers, an empty line is a class too.
        None => Labels { names: lines.into_iter().map(bare_name).enumerate().collect(), is_numbered: false },
    }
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

/// A name without its quotes, a comma after it, or a WordNet id before it.
fn bare_name(name: &str) -> String {
    let name = name.trim_end_matches(',');
    let unquoted = ['"', '\''].iter().find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote));
    let name = unquoted.unwrap_or(name);
    match name.split_once([' ', '\t', ',']) {
        Some((word, rest)) if is_wordnet_id(word) => rest.trim_start().into(),
        _ => name.into(),
    }
}

/// Whether a word is like `n01440764`, by which ImageNet names its classes.
fn is_wordnet_id(word: &str) -> bool {
    word.strip_prefix('n').is_some_and(|digits| digits.len() == 8 && digits.parse::<u32>().is_ok())
}

/// Why labels cannot be read, or do not fit a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("expected text: save it as UTF-8")]
    NotText,
    #[error("it has no labels")]
    Empty,
    #[error("there is a label for class {class}, but the model has {classes} classes")]
    NoSuchClass { class: usize, classes: usize },
    #[error("there are {labels} labels, but the model has {classes} classes; the first is {first:?}")]
    Count { labels: usize, classes: usize, first: String },
}

/// A list in which each name's position is its number. A number without a name is null.
impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let highest = self.names.keys().next_back().copied().unwrap_or_default();
        serializer.collect_seq((0..=highest).map(|class| self.get(class)))
    }
}
