//! Files of class names, in the forms that models come with.
//!
//! ```
//! use inferrite_media::labels::Labels;
//!
//! let labels = Labels::parse(b"index,mid,display_name\n0,/m/09x0r,Speech\n1,/m/01h8n0,Conversation")?;
//! assert_eq!(labels.get(1), Some("Conversation"));
//! # Ok::<(), inferrite_media::labels::Error>(())
//! ```
//!
//! The form is told from the text, and never from a file's name:
//!
//! | Form | Module |
//! |---|---|
//! | JSON, a Python literal or YAML | `document` makes a tree of each, and `tree` finds the names in it |
//! | A `.pbtxt` label map | `label_map` |
//! | CSV or TSV | `table` |
//! | A name on each line | `lines` |

pub(crate) mod document;
mod label_map;
mod lines;
mod table;
mod tokens;
mod tree;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The size of the largest file. ImageNet's 21,000 classes take under 2 MiB in any form.
pub(crate) const MAX_BYTES: usize = 8 << 20;
/// The most lines in a file, which also bounds the numbers of its classes.
const MAX_CLASSES: usize = 1_000_000;

/// What label files call a first class that stands for nothing.
const BACKGROUND_NAMES: [&str; 4] = ["background", "dummy", "???", "unlabeled"];

const IMAGENET_CLASSES: usize = 1000;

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
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Self::parse(&bytes)
    }

    /// Reads a file's contents, in UTF-8, or in UTF-16 with a byte order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let text = decode(bytes)?;
        if let Some(literal) = tree::assigned_literal(&text) {
            tree::read_literal(literal)
        } else if tree::is_literal(&text) {
            tree::read_literal(&text)
        } else if tree::is_yaml(&text) {
            tree::read_yaml(&text)
        } else if label_map::is_label_map(&text) {
            label_map::read(&text)
        } else {
            table::read(&text).unwrap_or_else(|| lines::read(&text))
        }
    }

    /// Takes each line for a name, whatever it looks like. TFLite's metadata prescribes that.
    pub(crate) fn parse_plain(bytes: &[u8]) -> Result<Self, Error> {
        Self::in_order(decode(bytes)?.trim_end().lines().map(|line| line.trim().into()))
    }

    fn numbered(names: Names) -> Result<Self, Error> {
        match names.keys().next_back() {
            None => Err(Error::Empty),
            Some(&highest) if highest >= MAX_CLASSES => Err(Error::TooManyClasses),
            Some(_) => Ok(Self { names, is_numbered: true }),
        }
    }

    fn in_order(names: impl IntoIterator<Item = String>) -> Result<Self, Error> {
        let labels = Self::numbered(names.into_iter().enumerate().collect())?;
        Ok(Self { is_numbered: false, ..labels })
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
        // TensorFlow's ImageNet models have a class of their own before the thousand.
        let may_lack_background = lowest == 1 || count == IMAGENET_CLASSES;
        if count == classes {
            Ok(names.enumerate().collect())
        } else if count == classes + 1 && is_background(first_name) {
            Ok(names.skip(1).enumerate().collect())
        } else if count + 1 == classes && may_lack_background {
            Ok(["background"].into_iter().chain(names).enumerate().collect())
        } else {
            Err(Error::Count { labels: count, classes, first: first_name.into() })
        }
    }
}

/// A list in which each name's position is its number. A number without a name is null.
impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let highest = self.names.keys().next_back().copied().unwrap_or_default();
        serializer.collect_seq((0..=highest).map(|class| self.get(class)))
    }
}

/// The text of a file, with `\n` at the ends of its lines.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    // A byte order mark overrides the encoding.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return Err(Error::NotText);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.lines().nth(MAX_CLASSES).is_some() { Err(Error::TooManyLines) } else { Ok(text) }
}

/// Whether a name is one that label files give a class that stands for nothing.
pub(crate) fn is_background(name: &str) -> bool {
    BACKGROUND_NAMES.contains(&name.trim_matches('_').to_lowercase().as_str())
}

/// Whether a word identifies a class without naming it, as WordNet's `n01440764` and Freebase's `/m/09x0r` do.
pub(crate) fn is_class_id(word: &str) -> bool {
    match word.as_bytes() {
        [b'n', digits @ ..] => digits.len() == 8 && digits.iter().all(u8::is_ascii_digit),
        [b'/', b'm' | b'g' | b't', b'/', code @ ..] => {
            !code.is_empty() && code.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
        }
        _ => false,
    }
}

/// Why labels cannot be read, or do not fit a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say what each variant and field is")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than {} MiB, which no list of labels is", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_CLASSES} lines")]
    TooManyLines,
    #[error("it has a class whose number is {MAX_CLASSES} or more")]
    TooManyClasses,
    #[error("expected text: save it as UTF-8")]
    NotText,
    #[error("it has no labels")]
    Empty,
    #[error("cannot read it as {form}: {reason}")]
    Malformed { form: &'static str, reason: String },
    #[error(
        "cannot tell which of the columns {columns:?} has the names: give that one alone the heading display_name"
    )]
    AmbiguousColumn { columns: Vec<String> },
    #[error(
        "cannot tell which of the columns {columns:?} has the class numbers: give that one the heading index"
    )]
    AmbiguousNumbers { columns: Vec<String> },
    #[error("the table has no column of names, only the ids of classes")]
    NoNameColumn,
    #[error("there is a label for class {class}, but the model has {classes} classes")]
    NoSuchClass { class: usize, classes: usize },
    #[error("there are {labels} labels, but the model has {classes} classes; the first is {first:?}")]
    Count { labels: usize, classes: usize, first: String },
}
