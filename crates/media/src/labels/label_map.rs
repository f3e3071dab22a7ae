//! The `.pbtxt` label maps of TensorFlow's Object Detection API.
//!
//! ```text
//! item { id: 1  name: "/m/01g317"  display_name: "person"  keypoints { id: 0  label: "nose" } }
//! ```

use super::tokens::{Escapes, Token, Tokens};
use super::{Error, Labels, Names};

/// The fields of an `item` that matter.
#[derive(Default)]
struct Item {
    id: Option<usize>,
    name: Option<String>,
    display_name: Option<String>,
}

pub fn is_label_map(text: &str) -> bool {
    let mut tokens = tokens(text);
    tokens.next() == Some(Ok(Token::Word("item")))
        && matches!(tokens.next(), Some(Ok(Token::Mark('{' | '<'))))
}

pub fn read(text: &str) -> Result<Labels, Error> {
    Labels::numbered(read_items(text).map_err(|reason| Error::Malformed { form: "a label map", reason })?)
}

/// The tokens without separators, which are optional.
fn tokens(text: &str) -> impl Iterator<Item = Result<Token<'_>, &'static str>> {
    Tokens::new(text, Escapes::Bytes).filter(|token| !matches!(token, Ok(Token::Mark(':' | ',' | ';'))))
}

fn read_items(text: &str) -> Result<Names, String> {
    let mut names = Names::new();
    let mut tokens = tokens(text);
    let mut position = 0;
    while let Some(token) = tokens.next() {
        position += 1;
        let at_item = |reason: &str| format!("item {position}: {reason}");
        if token != Ok(Token::Word("item")) || !matches!(tokens.next(), Some(Ok(Token::Mark('{' | '<')))) {
            return Err(at_item("expected `item {`"));
        }
        let item = read_item(&mut tokens).map_err(at_item)?;
        let id = item.id.ok_or_else(|| at_item("it has no id"))?;
        let name = item.display_name.or(item.name).ok_or_else(|| at_item("it has no name"))?;
        // Several names may share an id. TensorFlow shows the first.
        names.entry(id).or_insert(name);
    }
    Ok(names)
}

/// Reads the fields of an item whose opening brace has been taken.
fn read_item<'a>(
    tokens: &mut impl Iterator<Item = Result<Token<'a>, &'static str>>,
) -> Result<Item, &'static str> {
    let mut item = Item::default();
    // The messages and lists that are open within the item. Their fields, such as a keypoint's `id`, are not its own.
    let mut depth = 0_usize;
    let mut field = None;
    loop {
        let token = tokens.next().ok_or("it has no closing brace, so the file may be cut short")??;
        match (field.take(), token) {
            (_, Token::Mark('}' | '>')) if depth == 0 => return Ok(item),
            (_, Token::Mark('{' | '<' | '[')) => depth += 1,
            (_, Token::Mark('}' | '>' | ']')) => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            (None, Token::Word(name)) => field = Some(name),
            (Some("id"), Token::Word(id)) => item.id = Some(id.parse().or(Err("its id is no class number"))?),
            (Some("name"), Token::Quoted(name)) => item.name = Some(name),
            (Some("display_name"), Token::Quoted(name)) => item.display_name = Some(name),
            (Some("id"), _) => return Err("its id is no class number"),
            (Some("name" | "display_name"), _) => return Err("its name is not in quotes"),
            (Some(_), _) => {}
            (None, _) => return Err("expected the name of a field"),
        }
    }
}
