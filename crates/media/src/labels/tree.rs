//! Finds the names in JSON, in a Python literal, or in Ultralytics' YAML.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::document::{from_literal, from_yaml, to_text};
use super::{Error, Labels, lines};

/// Keys of which a YAML file of Ultralytics' has at least one: a data set's file, or an export's `metadata.yaml`.
const YAML_KEYS: [&str; 6] = ["names:", "\"names\":", "'names':", "nc:", "train:", "imgsz:"];

const EXPECTED: &str = "expected a list of names, or an object whose keys are class numbers";

/// Whether a text starts as JSON or a Python literal does. A line such as `[UNK]` or `{` may also start a plain list.
pub fn is_literal(text: &str) -> bool {
    // JSON has no comments, but with one it must not be taken for a list of names.
    let is_comment = |line: &&str| ["# ", "//", "```"].iter().any(|mark| line.starts_with(mark));
    let mut start =
        text.lines().skip_while(is_comment).flat_map(str::chars).filter(|next| !next.is_whitespace());
    match (start.next(), start.next()) {
        (Some('['), Some('"' | '\'' | '[' | '{')) | (Some('{'), Some('"' | '\'' | '0'..='9')) => true,
        (Some('[' | '{'), _) => serde_json::from_str::<IgnoredAny>(text).is_ok(),
        _ => false,
    }
}

/// The dict, list or tuple in a text such as `names = ['cat', 'dog']`, which may have comments above it and a type.
pub fn assigned_literal(text: &str) -> Option<&str> {
    let lines = text.split_inclusive('\n');
    let comments = lines.take_while(|line| line.starts_with('#') || line.trim().is_empty());
    let (variable, value) = text[comments.map(str::len).sum()..].split_once('=')?;
    let is_variable = variable.trim_start().starts_with(|first: char| first.is_alphabetic() || first == '_')
        && variable.chars().all(|next| next.is_alphanumeric() || "_ \t.:,[]".contains(next));
    let value = value.trim().trim_end_matches(';');
    let first_item = value.strip_prefix(['[', '{', '('])?.trim_start();
    let is_item = first_item.starts_with(|first: char| first.is_ascii_digit() || "\"'#[(".contains(first));
    (is_variable && is_item).then_some(value)
}

pub fn read_literal(text: &str) -> Result<Labels, Error> {
    const FORM: &str = "JSON or a Python literal";
    match from_literal(text) {
        Ok(tree) => Labels::from_tree(&tree, FORM),
        Err(reason) => {
            // Numbered lines may stand between braces without being quoted as Python would.
            let inner = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            Labels::numbered(inner.and_then(lines::numbered).ok_or(Error::Malformed { form: FORM, reason })?)
        }
    }
}

/// Whether a text has one of Ultralytics' keys, or is a YAML list.
pub fn is_yaml(text: &str) -> bool {
    let has_key = text.lines().any(|line| YAML_KEYS.iter().any(|key| line.starts_with(key)));
    let mut filled = text.lines().filter(|line| !line.trim().is_empty()).peekable();
    // `train: 6` may be a line of a numbered list too.
    let is_numbered_list = || !text.contains("names:") && lines::numbered(text).is_some();
    (has_key && !is_numbered_list()) || (filled.peek().is_some() && filled.all(|line| line.starts_with("- ")))
}

pub fn read_yaml(text: &str) -> Result<Labels, Error> {
    const FORM: &str = "YAML";
    let malformed = |reason| Error::Malformed { form: FORM, reason };
    let read = || match from_yaml(text).map_err(malformed)? {
        Value::Array(names) => Labels::in_order(names.iter().map(to_text)),
        tree if tree.get("names").is_none() => Err(malformed("it has no key `names`".into())),
        tree => Labels::from_tree(&tree, FORM),
    };
    // `names:` may also be the heading of numbered lines that are not indented as YAML wants.
    read().or_else(|error| Labels::numbered(lines::numbered(text).ok_or(error)?))
}

impl Labels {
    /// Reads a list of names, an object whose keys are numbers, or one of those under Ultralytics' key `names` or
    /// Hugging Face's `id2label`. `form` is what an error calls the text.
    pub(crate) fn from_tree(tree: &Value, form: &'static str) -> Result<Self, Error> {
        let under_key = tree.get("names").or(tree.get("id2label"));
        let name = |value: &Value| match value {
            Value::String(name) => Some(name.clone()),
            // Keras has `["n01440764", "tench"]`.
            Value::Array(list) => list.last()?.as_str().map(String::from),
            // Without the key, numbers are more likely a map from names to classes, or no labels at all.
            Value::Number(_) | Value::Bool(_) => under_key.map(|_| to_text(value)),
            _ => None,
        };
        let labels = match under_key.unwrap_or(tree) {
            Value::Array(list) => list.iter().map(name).collect::<Option<Vec<_>>>().map(Self::in_order),
            Value::Object(map) => {
                let names = map.iter().map(|(class, value)| Some((class.parse().ok()?, name(value)?)));
                names.collect::<Option<_>>().map(Self::numbered)
            }
            _ => None,
        };
        let labels = labels.ok_or_else(|| Error::Malformed { form, reason: EXPECTED.into() })??;
        match tree.get("nc").and_then(Value::as_u64) {
            Some(count) if count != labels.len() as u64 => {
                let reason = format!("`nc` is {count}, but there are {} names", labels.len());
                Err(Error::Malformed { form, reason })
            }
            _ => Ok(labels),
        }
    }
}
