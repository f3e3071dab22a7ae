//! Chat templates: the Jinja programs that write messages as the text that a model was trained on.
//!
//! They are written for Python's Jinja as the `transformers` library sets it up, which this module imitates.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::{Error, Result};

/// The most instructions of one rendering, so that a template cannot run for ever.
const FUEL: u64 = 20_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another that the model's template knows.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model has said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// The text of the messages, which ends where the model's answer starts.
pub fn render(
    template: &str,
    special_tokens: &BTreeMap<String, String>,
    messages: &[Message],
) -> Result<String> {
    let mut variables: BTreeMap<_, _> =
        special_tokens.iter().map(|(role, token)| (role.as_str(), Value::from(token.as_str()))).collect();
    variables.extend([
        ("messages", Value::from(Serde(messages))),
        ("add_generation_prompt", true.into()),
        ("tools", ().into()),
        ("documents", ().into()),
    ]);
    let rendered =
        environment().and_then(|jinja| jinja.render_str(&without_generation_tags(template), variables));
    rendered.map_err(|error| match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref()) {
        Some(Refusal(reason)) => Error::Refused(reason.clone()),
        None => Error::Template(error.to_string()),
    })
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_fuel(Some(FUEL));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", raise_exception);
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", to_json);
    // Templates ask this of `tools`, and in Python `None` is not iterable.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    Ok(jinja)
}

/// Replaces `{% generation %}`, which marks the model's own words for training, by a block that always runs.
fn without_generation_tags(template: &str) -> String {
    let replace = |part: &str| {
        let tag = part.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" => part.replacen("generation", "if true", 1),
            "endgeneration" => part.replacen("endgeneration", "endif", 1),
            _ => part.into(),
        }
    };
    template.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

/// What a template says against the messages that it was given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn raise_exception(reason: String) -> Result<Value, minijinja::Error> {
    Err(invalid(&reason).with_source(Refusal(reason)))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| invalid(format!("{format:?} is not a format for a time")))?;
    Ok(text)
}

/// Writes as Python's `json.dumps` does. Jinja's own filter would escape the characters of HTML.
fn to_json(value: &Value, arguments: Kwargs) -> Result<String, minijinja::Error> {
    const MAX_INDENT: usize = 64;

    let mut json = Vec::new();
    let written = match arguments.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = vec![b' '; width.min(MAX_INDENT)];
            value.serialize(&mut Serializer::with_formatter(&mut json, PrettyFormatter::with_indent(&indent)))
        }
        None => value.serialize(&mut Serializer::with_formatter(&mut json, SpacedFormatter)),
    };
    written.map_err(invalid)?;
    String::from_utf8(json).map_err(invalid)
}

/// JSON on one line, with a space after each comma and colon.
struct SpacedFormatter;

impl Formatter for SpacedFormatter {
    fn begin_array_value<W: io::Write + ?Sized>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: io::Write + ?Sized>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

fn invalid(reason: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str) -> Result<String> {
        let special_tokens = [("bos_token".into(), "<s>".into())].into();
        render(template, &special_tokens, &[Message::system(" a<é "), Message::user("x</think>y")])
    }

    #[test]
    fn templates_give_what_they_give_in_python() {
        let cases = [
            ("{{ bos_token }}{{ eos_token }}{{ messages[0]['content'].strip() }}", "<s>a<é"),
            ("{{ messages[-1].content.split('</think>')[-1].upper() }}", "Y"),
            (
                "{% for m in messages[::-1] %}\n  {% if m.role.startswith('u') %}\nU\n  {% endif %}\n{% endfor %}",
                "U\n",
            ),
            ("{% for m in messages %}{{ m.role }}{% break %}{% endfor %}", "system"),
            ("{{ messages[:1] | tojson }}", r#"[{"role": "system", "content": " a<é "}]"#),
            ("{{ [1] | tojson(indent=2, ensure_ascii=false) }}", "[\n  1\n]"),
            ("a {%- generation -%} generation {% endgeneration %}", "ageneration "),
            ("{% if tools is none and add_generation_prompt %}go{% endif %}", "go"),
            ("{{ strftime_now('%d %b %Y') | length }}", "11"),
            ("{% if tools is iterable and tools | length > 0 %}tools{% endif %}", ""),
            (
                "{% set n = namespace(i=0) %}{% for m in messages %}{% set n.i = n.i + 1 %}{% endfor %}{{ n.i }}",
                "2",
            ),
            ("{{ messages | selectattr('role', 'equalto', 'user') | list | length }}", "1"),
            ("{% if messages[0].content is string and not messages[0].tool_calls %}text{% endif %}", "text"),
            ("{{ messages[0].get('name', 'nobody') }} {{ 'role' in messages[0] }}", "nobody True"),
        ];
        for (template, expected) in cases {
            assert_eq!(rendered(template).unwrap(), expected, "{template}");
        }
    }

    #[test]
    fn a_refusal_is_told_from_a_fault() {
        let refusal = rendered("{{ raise_exception('No system role') }}").unwrap_err();
        assert!(matches!(refusal, Error::Refused(reason) if reason == "No system role"));
        for template in ["{% if %}", "{{ strftime_now('%Q') }}"] {
            assert!(matches!(rendered(template), Err(Error::Template(_))), "{template}");
        }
    }
}
