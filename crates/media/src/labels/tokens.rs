//! Splits a Python literal or Protocol Buffers text into tokens. The two write strings and comments alike.

/// The characters that are tokens by themselves.
const MARKS: &[char] = &['{', '}', '[', ']', '(', ')', '<', '>', ':', ',', ';'];

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    /// A bracket or a separator.
    Mark(char),
    /// A number, a keyword or a field's name.
    Word(&'a str),
    /// A string, without its quotes and escapes.
    Quoted(String),
}

/// What an escape such as `\xe9` or `\351` stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Escapes {
    /// As in Python.
    Characters,
    /// Bytes of UTF-8, as in Protocol Buffers.
    Bytes,
}

/// The tokens of a text. An error says what is wrong, and ends them.
pub struct Tokens<'a> {
    rest: &'a str,
    escapes: Escapes,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str, escapes: Escapes) -> Self {
        Self { rest: text, escapes }
    }

    fn take_char(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    /// Takes up to `max_digits` digits, and gives their number.
    fn take_number(&mut self, radix: u32, max_digits: usize) -> Option<u32> {
        let count = self.rest.chars().take(max_digits).take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok()
    }

    /// Takes a string whose opening quote has been taken.
    fn take_string(&mut self, quote: char) -> Result<String, &'static str> {
        let mut bytes = Vec::new();
        loop {
            match self.take_char() {
                None | Some('\n') => return Err("a string has no closing quote"),
                Some(last) if last == quote => return Ok(String::from_utf8_lossy(&bytes).into()),
                Some('\\') => self.take_escape(&mut bytes).ok_or("a string has a faulty escape")?,
                Some(plain) => push_char(&mut bytes, plain),
            }
        }
    }

    /// Takes what follows a backslash, and appends what it stands for.
    fn take_escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        let is_octal = self.rest.starts_with(|first: char| first.is_digit(8));
        let is_byte = self.escapes == Escapes::Bytes && (is_octal || self.rest.starts_with('x'));
        let code = if is_octal {
            self.take_number(8, 3)?
        } else {
            match self.take_char()? {
                'x' => self.take_number(16, 2)?,
                'u' => self.take_number(16, 4)?,
                'U' => self.take_number(16, 8)?,
                'n' => '\n'.into(),
                'r' => '\r'.into(),
                't' => '\t'.into(),
                other => other.into(),
            }
        };
        if is_byte {
            bytes.push(code.try_into().ok()?);
        } else {
            push_char(bytes, char::from_u32(code)?);
        }
        Some(())
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Result<Token<'a>, &'static str>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n')?.1.trim_start();
        }
        let start = self.rest;
        Some(match self.take_char()? {
            quote @ ('"' | '\'') => {
                self.take_string(quote).map(Token::Quoted).inspect_err(|_| self.rest = "")
            }
            mark if MARKS.contains(&mark) => Ok(Token::Mark(mark)),
            _ => {
                let ends_word = |next: char| next.is_whitespace() || MARKS.contains(&next) || next == '#';
                let (word, rest) = start.split_at(start.find(ends_word).unwrap_or(start.len()));
                self.rest = rest;
                Ok(Token::Word(word))
            }
        })
    }
}

fn push_char(bytes: &mut Vec<u8>, character: char) {
    bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
}
