//! Files of class names, in the forms that models come with.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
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
pub struct Labels(Names);

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&std::fs::read(path)?);
        read().with_context(|| path.display().to_string())
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // A byte order mark overrides the encoding.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!malformed && !text.contains('\0'), "expected text: save it as UTF-8");
        let names = match serde_json::from_str(&text) {
            Ok(json @ (Value::Array(_) | Value::Object(_))) => from_json(&json)
                .context("expected a list of names, or an object whose keys are class numbers")?,
            _ => from_lines(&text),
        };
        ensure!(!names.is_empty(), "it has no labels");
        Ok(Self(names))
    }

    /// The names of a model's classes, by their positions in its output.
    ///
    /// Files and models disagree on whether there is a background class, so their counts may be one apart.
    pub fn for_classes(&self, classes: usize) -> Result<BTreeMap<usize, &str>> {
        let names = self.0.values().map(String::as_str);
        let count = names.len();
        let first_name = names.clone().next().unwrap_or_default();
        let lowest = self.0.keys().next().copied().unwrap_or_default();
        let highest = self.0.keys().next_back().copied().unwrap_or_default();

        let has_gaps = highest - lowest >= count;
        if has_gaps {
            ensure!(
                highest < classes,
                "there is a label for class {highest}, but the model has {classes} classes"
            );
            return Ok(self.0.keys().copied().zip(names).collect());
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
            bail!(
                "there are {count} labels, but the model has {classes} classes; the first is {first_name:?}"
            )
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
fn from_lines(text: &str) -> Names {
    let text = text.trim_end();
    // A printed Python dict is a numbered list between braces.
    let text = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).map_or(text, str::trim);
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).map(str::trim).collect();

    let filled: Vec<_> =
        lines.iter().copied().filter(|line| !line.trim_matches(SEPARATORS).is_empty()).collect();
    let below_heading = filled.get(1..).unwrap_or_default();
    match from_numbered_lines(&filled).or_else(|| from_numbered_lines(below_heading)) {
        Some(names) => names,
        // Without numbers, an empty line is a class too.
        None => lines.into_iter().map(bare_name).enumerate().collect(),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn names(file: impl AsRef<[u8]>, classes: usize) -> Result<String> {
        let labels = Labels::parse(file.as_ref())?;
        let names = labels.for_classes(classes)?;
        Ok((0..classes).map(|class| *names.get(&class).unwrap_or(&"-")).collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn every_usual_form_gives_the_same_names() -> Result<()> {
        let files = [
            "tench\ncafé, bar\n\n",
            "\u{feff}tench\r\ncafé, bar",
            "tench\rcafé, bar\r",
            "0  tench\n\n1  café, bar",
            "2:café, bar\n1:tench",
            "id,name\n0,tench\n1,\"café, bar\"",
            "\"id\";\"name\"\n\"0\";\"tench\"\n;\n\"1\";\"café, bar\"",
            "name,id\n\"café, bar\",1\ntench,0",
            "names:\n  0: tench\n  1: café, bar",
            "n01440764 tench\nn01443537\tcafé, bar",
            "__background__\ntench\ncafé, bar",
            "{0: 'tench',\n 1: \"café, bar\"}",
            r#"["tench", "café, bar"]"#,
            r#"{"0": ["n01440764", "tench"], "1": ["n01443537", "café, bar"]}"#,
            r#"{"model_type": "vit", "id2label": {"1": "café, bar", "0": "tench"}}"#,
        ];
        for file in files {
            assert_eq!(names(file, 2)?, "tench|café, bar", "{file}");
        }
        let utf16: Vec<_> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(names(utf16, 2)?, "é|b");
        assert!(names(b"\xe9\nb", 2).unwrap_err().to_string().contains("UTF-8"));
        Ok(())
    }

    #[test]
    fn names_stay_with_their_classes() -> Result<()> {
        assert_eq!(names("0\n1\n2", 3)?, "0|1|2");
        assert_eq!(names("20 km/h\n30 km/h", 2)?, "20 km/h|30 km/h");
        assert_eq!(names("level 1\nlevel 0", 2)?, "level 1|level 0");
        assert_eq!(names("a\n\nc", 3)?, "a||c");
        assert_eq!(names("0 a\n2 c", 4)?, "a|-|c|-");
        assert_eq!(names("1 a\n2 b", 3)?, "background|a|b");
        assert!(names("a\n".repeat(1000), 1001)?.starts_with("background|a|"));
        for (file, classes) in [("a\nb", 3), ("a\nb\nc", 2), ("0 a\n5 b", 3), ("", 1), (r#"{"a": 1}"#, 1)] {
            assert!(names(file, classes).is_err(), "{file}");
        }
        Ok(())
    }
}
