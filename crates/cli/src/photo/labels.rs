//! Files of class names, in the forms that models come with.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// What a class that stands for nothing is called.
const BACKGROUND: [&str; 4] = ["background", "dummy", "???", "unlabeled"];

const SEPARATORS: [char; 5] = [' ', '\t', ':', ',', ';'];

/// Names, by the numbers that their file gives them.
pub struct Labels(BTreeMap<usize, String>);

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
    pub fn for_classes(&self, classes: usize) -> Result<BTreeMap<usize, &str>> {
        let names = self.0.values().map(String::as_str);
        let (count, first) = (names.len(), names.clone().next().unwrap_or_default());
        let numbers = |number: Option<&usize>| number.copied().unwrap_or_default();
        let (lowest, highest) = (numbers(self.0.keys().next()), numbers(self.0.keys().next_back()));
        let has_gaps = highest - lowest >= count;
        Ok(match classes {
            _ if has_gaps && highest < classes => self.0.keys().copied().zip(names).collect(),
            _ if has_gaps => {
                bail!("there is a label for class {highest}, but the model has {classes} classes")
            }
            _ if count == classes => (0..).zip(names).collect(),
            _ if count == classes + 1
                && BACKGROUND.contains(&first.trim_matches('_').to_lowercase().as_str()) =>
            {
                (0..).zip(names.skip(1)).collect()
            }
            // TensorFlow's ImageNet models have a class of their own before the thousand.
            _ if count + 1 == classes && (lowest == 1 || count == 1000) => {
                (0..).zip(["background"].into_iter().chain(names)).collect()
            }
            _ => {
                bail!("there are {count} labels, but the model has {classes} classes; the first is {first:?}")
            }
        })
    }
}

/// A list, Keras's `{"0": ["n01440764", "tench"]}`, or the `id2label` of a Hugging Face configuration.
fn from_json(json: &Value) -> Option<BTreeMap<usize, String>> {
    let name =
        |value: &Value| Some(value.as_array().map_or(Some(value), |list| list.last())?.as_str()?.into());
    match json.get("id2label").unwrap_or(json) {
        Value::Array(list) => {
            list.iter().enumerate().map(|(index, value)| Some((index, name(value)?))).collect()
        }
        other => {
            other.as_object()?.iter().map(|(key, value)| Some((key.parse().ok()?, name(value)?))).collect()
        }
    }
}

/// One name on each line. Either all have a number beside them, under a heading or not, or none does.
fn from_lines(text: &str) -> BTreeMap<usize, String> {
    let text = text.trim_end();
    let text = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).map_or(text, str::trim);
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).map(str::trim).collect();
    let filled: Vec<_> =
        lines.iter().copied().filter(|line| !line.trim_matches(SEPARATORS).is_empty()).collect();
    let numbered = |lines: &[&str]| {
        let names: BTreeMap<_, _> = lines.iter().map(|line| split_number(line)).collect::<Option<_>>()?;
        (names.len() == lines.len() && names.len() > 1 && *names.keys().next()? <= 1).then_some(names)
    };
    numbered(&filled)
        .or_else(|| numbered(filled.get(1..)?))
        .unwrap_or_else(|| lines.into_iter().map(tidy).enumerate().collect())
}

fn split_number(line: &str) -> Option<(usize, String)> {
    let entry = |number: &str, name: &str| {
        Some((tidy(number.trim()).parse().ok()?, tidy(name.trim_start_matches([' ', '\t', ':']))))
    };
    let number_first = line.split_once(SEPARATORS).and_then(|(number, name)| entry(number, name));
    // After only a space, a number is a part of the name.
    number_first.or_else(|| line.rsplit_once(&SEPARATORS[1..]).and_then(|(name, number)| entry(number, name)))
}

/// A name without its quotes, or the WordNet number before it.
fn tidy(name: &str) -> String {
    let name = name.trim_end_matches(',');
    let name =
        ['"', '\''].iter().find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(name);
    let is_synset =
        |word: &str| word.strip_prefix('n').is_some_and(|n| n.len() == 8 && n.parse::<u32>().is_ok());
    match name.split_once([' ', '\t', ',']) {
        Some((word, rest)) if is_synset(word) => rest.trim_start().into(),
        _ => name.into(),
    }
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
