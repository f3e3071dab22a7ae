//! From text to tokens and back, with the folder's `tokenizer.json`.

use tokenizers::{DecodeOptions, EncodeOptions};

use crate::folder::{Folder, TOKENIZER_FILE, read_text};
use crate::{Error, Result};

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn read(folder: &Folder) -> Result<Self> {
        let path = folder.find(TOKENIZER_FILE)?.ok_or_else(|| folder.lacks(TOKENIZER_FILE))?;
        let tokenizer = tokenizers::from_str(&read_text(&path)?);
        tokenizer.map(Self).map_err(|error| Error::Corrupt { path, reason: error.to_string() })
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.0.token_to_id(token)
    }

    /// The tokens of a text. `add_special_tokens` adds those that the model expects around one, such as a first `<s>`.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        // A file may still have the padding and the truncation that its model was trained with.
        let options = EncodeOptions::default()
            .with_add_special_tokens(add_special_tokens)
            .without_padding()
            .without_truncation();
        let encodings = self.0.encode(text, &options).wait().map_err(failure)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// The text of some tokens, without the special ones.
    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, &DecodeOptions::default()).map_err(failure)
    }
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Tokenizer(error.to_string())
}

/// Turns tokens into text as they come.
///
/// A token alone does not tell its text: it may hold a part of a character, and some tokenizers drop the space that
/// starts a text. So new tokens are decoded after the ones before them, and give what they add.
///
/// The library's own stream cannot be finished, and fails if a model samples bytes that are not UTF-8.
pub struct Detokenizer {
    /// The tokens of the last piece of text, and then those that have given none yet.
    window: Vec<u32>,
    /// How many of them belong to the last piece.
    given: usize,
}

impl Detokenizer {
    /// Starts after these tokens, whose own text is never given.
    pub fn after(context: &[u32]) -> Self {
        Self { window: context.to_vec(), given: context.len() }
    }

    /// The text that a token adds. It is empty while the last character is incomplete.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> Result<String> {
        self.window.push(token);
        let piece = self.pending_text(tokenizer)?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.given);
        self.given = self.window.len();
        Ok(piece)
    }

    /// The text that was held back, without the character that was never completed.
    pub fn finish(&self, tokenizer: &Tokenizer) -> Result<String> {
        Ok(self.pending_text(tokenizer)?.trim_end_matches(char::REPLACEMENT_CHARACTER).into())
    }

    fn pending_text(&self, tokenizer: &Tokenizer) -> Result<String> {
        let (given, pending) = self.window.split_at(self.given);
        match tokenizer.decode(&self.window)?.strip_prefix(&tokenizer.decode(given)?) {
            Some(added) => Ok(added.into()),
            // A tokenizer that falls back to bytes garbles a whole run of them if its end is not valid.
            None => tokenizer.decode(pending),
        }
    }
}
