//! From text to tokens and back, with the folder's `tokenizer.json`.

use tokenizers::{DecodeOptions, EncodeOptions};

use crate::folder::{Folder, TOKENIZER_FILE, read_text};
use crate::{Error, Result};

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn read(folder: &Folder) -> Result<Self> {
        let path = folder.require(TOKENIZER_FILE.as_ref())?;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The pieces that tokens give after a `context`, and then what is left at the end.
    fn pieces(decoder: &Value, vocabulary: &[String], context: &[&str], tokens: &[&str]) -> Vec<String> {
        let is_byte_level = decoder["type"] == "ByteLevel";
        let ids: serde_json::Map<_, _> = vocabulary.iter().cloned().zip((0..).map(Value::from)).collect();
        let file = json!({
            "version": "1.0",
            "pre_tokenizer": is_byte_level.then_some(decoder),
            "decoder": decoder,
            "model": {"type": "BPE", "vocab": ids, "merges": [], "byte_fallback": !is_byte_level},
        });
        let tokenizer = Tokenizer(tokenizers::from_str(&file.to_string()).unwrap());
        let id = |token: &&str| vocabulary.iter().position(|known| known == token).unwrap() as u32;
        let mut stream = Detokenizer::after(&context.iter().map(id).collect::<Vec<_>>());
        let mut pieces: Vec<_> =
            tokens.iter().map(|token| stream.push(id(token), &tokenizer).unwrap()).collect();
        pieces.push(stream.finish(&tokenizer).unwrap());
        pieces
    }

    #[test]
    fn a_character_is_held_back_until_its_last_byte() {
        // Such a vocabulary spells bytes as letters. The two bytes of `é` are `Ã©`.
        let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń');
        let vocabulary: Vec<_> = bytes.map(String::from).chain(["aÃ".into()]).collect();
        let decoder =
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
        assert_eq!(pieces(&decoder, &vocabulary, &[], &["aÃ", "©", "b", "aÃ"]), ["", "aé", "b", "", "a"]);
    }

    #[test]
    fn only_the_space_that_starts_a_text_is_dropped() {
        let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
        let vocabulary: Vec<_> = bytes.chain(["▁a".into(), "▁b".into()]).collect();
        let decoder = json!({"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]});
        let pieces = |context, tokens| pieces(&decoder, &vocabulary, context, tokens);
        assert_eq!(pieces(&[], &["▁a", "▁b", "<0xC3>", "<0xA9>"]), ["a", " b", "", "é", ""]);
        assert_eq!(pieces(&["▁a"], &["▁b"]), [" b", ""]);
        assert_eq!(pieces(&[], &["<0x0A>", "<0xC3>", "▁a"]), ["\n", "", "\u{FFFD} a", ""]);
    }
}
