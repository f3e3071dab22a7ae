//! From tokens to text.

use std::collections::HashMap;

/// The bytes that each token stands for. A character may be split between tokens.
pub struct Vocabulary(HashMap<usize, Vec<u8>>);

impl Vocabulary {
    /// Takes the contents of `vocab.json`, which spells each byte as a character.
    pub fn new(tokens: HashMap<String, usize>) -> Self {
        // A byte that is visible in Latin-1 is spelt as itself, and the others as the characters from U+0100 on.
        let (visible, others): (Vec<u8>, Vec<u8>) =
            (0..=255).partition(|byte| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..));
        let as_themselves = visible.into_iter().map(|byte| (char::from(byte), byte));
        let byte_of: HashMap<_, _> = as_themselves.chain(('\u{100}'..).zip(others)).collect();
        let bytes = |spelt: &str| spelt.chars().filter_map(|letter| byte_of.get(&letter).copied()).collect();
        Self(tokens.into_iter().map(|(spelt, token)| (token, bytes(&spelt))).collect())
    }

    pub fn text(&self, tokens: &[usize]) -> String {
        let bytes: Vec<_> = tokens.iter().filter_map(|token| self.0.get(token)).flatten().copied().collect();
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }
}
