//! Reads JSON, Python literals and YAML into one kind of tree. An error is the reason, as text.

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::tokens::{Escapes, Token, Tokens};

/// How deeply YAML's lists and mappings may nest. The JSON parser has a limit of its own.
const MAX_DEPTH: usize = 32;

/// Reads JSON, or what Python prints for dicts, lists and tuples.
pub fn from_literal(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).or_else(|error| {
        let python = python_as_json(text).ok().and_then(|json| serde_json::from_str(&json).ok());
        python.ok_or_else(|| error_of_literal(text, &error))
    })
}

/// JSON's parser stops at the first thing in a Python literal that is not JSON, and so does not see that it is cut short.
fn error_of_literal(text: &str, json_error: &serde_json::Error) -> String {
    if text.matches(['{', '[', '(']).count() > text.matches(['}', ']', ')']).count() {
        "a bracket is not closed, so it may be cut short".into()
    } else {
        json_error.to_string()
    }
}

fn python_as_json(text: &str) -> Result<String, &'static str> {
    let mut json = String::new();
    let mut tokens = Tokens::new(text, Escapes::Characters).peekable();
    while let Some(token) = tokens.next() {
        let next = tokens.peek();
        let is_key = matches!(next, Some(Ok(Token::Mark(':'))));
        let is_last = matches!(next, Some(Ok(Token::Mark('}' | ']' | ')'))));
        match token? {
            Token::Mark(',') if is_last => {}
            Token::Mark('(') => json.push('['),
            Token::Mark(')') => json.push(']'),
            Token::Mark(mark) => json.push(mark),
            Token::Word(key) if is_key => json += &Value::from(key).to_string(),
            Token::Word("True") => json += "true",
            Token::Word("False") => json += "false",
            Token::Word("None" | "inf" | "nan" | "Infinity" | "NaN") => json += "null",
            // The space keeps two numbers from becoming one.
            Token::Word(number) => json += &format!("{number} "),
            Token::Quoted(string) => json += &Value::from(string).to_string(),
        }
    }
    Ok(json)
}

/// Reads the first document of a YAML file.
///
/// An alias becomes null, since a few lines of them can stand for billions of values.
pub fn from_yaml(text: &str) -> Result<Value, String> {
    Ok(next_value(&mut Parser::new_from_str(text), 0)?.unwrap_or_default())
}

/// The next value, or `None` at the end of the list or mapping that it would be in.
fn next_value<'a>(parser: &mut Parser<'a, StrInput<'a>>, depth: usize) -> Result<Option<Value>, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it nests more than {MAX_DEPTH} deep"));
    }
    while let Some(event) = parser.next_event() {
        match event.map_err(|error| error.to_string())?.0 {
            Event::Nothing | Event::StreamStart | Event::DocumentStart(_) => {}
            Event::SequenceEnd | Event::MappingEnd | Event::DocumentEnd | Event::StreamEnd => break,
            Event::Alias(_) => return Ok(Some(Value::Null)),
            Event::Scalar(text, ScalarStyle::Plain, ..) => return Ok(Some(plain_scalar(&text))),
            Event::Scalar(text, ..) => return Ok(Some(text.into())),
            Event::SequenceStart(..) => {
                let mut list = Vec::new();
                while let Some(item) = next_value(parser, depth + 1)? {
                    list.push(item);
                }
                return Ok(Some(list.into()));
            }
            Event::MappingStart(..) => {
                let mut map = Map::new();
                while let Some(key) = next_value(parser, depth + 1)? {
                    // The text of a key that has keys of its own would double at each level, as its quotes are escaped.
                    if key.is_array() || key.is_object() {
                        return Err("a key is a list or a mapping".into());
                    }
                    map.insert(to_text(&key), next_value(parser, depth + 1)?.unwrap_or_default());
                }
                return Ok(Some(map.into()));
            }
        }
    }
    Ok(None)
}

/// A number or a boolean only if [`to_text`] gives the same text back, so that names such as `no` and `007` survive.
fn plain_scalar(text: &str) -> Value {
    let survives = |value: &Value| (value.is_number() || value.is_boolean()) && to_text(value) == text;
    text.parse().ok().filter(survives).unwrap_or_else(|| text.into())
}

/// A string as it is, and anything else as JSON.
pub fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
