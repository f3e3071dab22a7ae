//! `inferrite generate`: text from a language model, for one prompt or in a conversation.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use inferrite::{ErrorKind, LoadOptions};
use inferrite_generate::{Conversation, Error, Generation, LanguageModel, Message, Options, StopReason};
use serde::Serialize;

use crate::interruption::Interruption;
use crate::options::{EngineOptions, note_absent_backends, usage_error};
use crate::output::{Reader, note, print_to_reader};
use crate::timing::peak_memory;

/// The line that starts a conversation anew.
const CLEAR: &str = "/clear";

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder from Optimum or onnxruntime-genai, one of its .onnx files, or hf:OWNER/REPO[/PATH]
    folder: PathBuf,
    /// The text to answer; without one, each line of standard input is a turn of a conversation
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file, or from standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// A system message, with instructions for the model
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// The most tokens of an answer [default: 1024]
    #[arg(long, short = 'n', value_name = "N")]
    max_tokens: Option<usize>,
    /// Go on past the model's stop tokens
    #[arg(long)]
    ignore_stop: bool,
    /// Print each answer as a line of JSON, with its counts and speeds
    #[arg(long)]
    json: bool,

    /// Higher gives more varied text, and 0 always the likeliest token [default: as the folder says, or else 0]
    #[arg(long, help_heading = "Sampling", value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Sample among the K likeliest tokens; 0 keeps all [default: the folder's, or else 0]
    #[arg(long, help_heading = "Sampling", value_name = "K")]
    top_k: Option<usize>,
    /// Sample among the likeliest tokens whose probabilities add up to P [default: the folder's, or else 1]
    #[arg(long, help_heading = "Sampling", value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Makes sampling repeatable [default: a random one]
    #[arg(long, help_heading = "Sampling", value_name = "N")]
    seed: Option<u64>,

    #[command(flatten)]
    engine: EngineOptions,
}

/// What `--json` prints. `docs/generate.md` explains each field.
#[derive(Serialize)]
struct Answer<'a> {
    text: &'a str,
    tokens: &'a [u32],
    stop_reason: &'static str,
    prompt_tokens: usize,
    cached_tokens: usize,
    generated_tokens: usize,
    prompt_tokens_per_second: Option<f64>,
    tokens_per_second: Option<f64>,
    peak_memory_bytes: Option<usize>,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let Arguments { folder, prompt, prompt_file, system, engine, .. } = arguments;
    engine.check(&[])?;
    let options = arguments.options();
    options.check().map_err(|error| usage_error(&error.to_string()))?;
    let prompt = prompt_file.as_deref().map(read_prompt).transpose()?.or_else(|| prompt.clone());

    let interruption = Interruption::default();
    let watched = interruption.clone();
    let builder = engine.builder().interrupt(move || watched.is_requested());
    let model =
        LanguageModel::open_with(folder, &builder, &LoadOptions::default().with_limits(engine.limits()))?;
    note_absent_backends(model.engine());
    if !model.has_kv_cache() {
        note("note: the model was exported without a KV cache, so it reads the whole text for each token");
    }

    // A system message asks for a chat, so without a template it is an error and is not dropped.
    let is_chat = !arguments.raw && (model.has_chat_template() || system.is_some());
    let mut session = Session { arguments, model, options, conversation: None };
    if is_chat {
        session.start_conversation()?;
    }
    match prompt {
        Some(prompt) => session.answer(&prompt).map(drop),
        None => session.answer_lines(&interruption),
    }
}

fn read_prompt(file: &Path) -> Result<String> {
    let text = if file == "-" { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(file) };
    text.with_context(|| format!("cannot read the prompt from {}", file.display()))
}

impl Arguments {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.max_tokens = self.max_tokens.unwrap_or(options.max_tokens);
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.seed = self.seed;
        options.ignore_stop = self.ignore_stop;
        options
    }

    /// Generates an answer and prints it: piece by piece, or with `--json` at its end.
    fn print_answer(&self, generation: &mut Generation) -> Result<Reader> {
        let mut outcome = Ok(());
        for piece in &mut *generation {
            match piece {
                Ok(piece) if !self.json && print_piece(&piece)? == Reader::Gone => return Ok(Reader::Gone),
                Err(error) if error.kind() != ErrorKind::Cancelled => outcome = Err(error),
                _ => {}
            }
        }
        if self.json {
            outcome?;
            return print_to_reader(&(Answer::of(generation).to_json()? + "\n"));
        }
        // The line is ended first, so that an error or a note starts on its own.
        let reader = print_to_reader("\n")?;
        outcome?;
        match generation.stop_reason() {
            Some(StopReason::ContextFull) => {
                note("note: the answer is cut off, since the model's context is full")
            }
            Some(StopReason::MaxTokens) if self.max_tokens.is_none() => {
                note("note: the answer is cut off; --max-tokens allows a longer one");
            }
            _ => {}
        }
        Ok(reader)
    }
}

/// Prints a model's text. A terminal does not get the control characters, with which a model could command it.
fn print_piece(piece: &str) -> Result<Reader> {
    let is_command = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if piece.contains(is_command) && io::stdout().is_terminal() {
        return print_to_reader(&piece.replace(is_command, ""));
    }
    print_to_reader(piece)
}

impl<'a> Answer<'a> {
    /// JSON may hold the control characters from U+007F on as they are, but a terminal could obey them.
    fn to_json(&self) -> Result<String> {
        let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
        Ok(serde_json::to_string(self)?.chars().map(escape).collect())
    }

    fn of(generation: &'a Generation) -> Self {
        let statistics = generation.statistics();
        Self {
            text: generation.text(),
            tokens: generation.tokens(),
            stop_reason: generation.stop_reason().map_or("interrupted", StopReason::name),
            prompt_tokens: statistics.prompt_tokens,
            cached_tokens: statistics.cached_tokens,
            generated_tokens: statistics.generated_tokens,
            prompt_tokens_per_second: statistics.prompt_tokens_per_second(),
            tokens_per_second: statistics.tokens_per_second(),
            peak_memory_bytes: peak_memory(),
        }
    }
}

/// A loaded model, and what has been said to it.
struct Session<'a> {
    arguments: &'a Arguments,
    model: LanguageModel,
    options: Options,
    /// `None` if each prompt is continued as it is.
    conversation: Option<Conversation>,
}

impl Session<'_> {
    fn start_conversation(&mut self) -> Result<()> {
        let system = self.arguments.system.as_ref().map(Message::system);
        self.conversation = Some(Conversation::new(&self.model, system)?);
        Ok(())
    }

    fn answer(&mut self, prompt: &str) -> Result<Reader> {
        match &mut self.conversation {
            Some(conversation) => self.arguments.print_answer(conversation.send(prompt, &self.options)?),
            None => self.arguments.print_answer(&mut self.model.complete(prompt, &self.options)?),
        }
    }

    /// Answers each line of standard input, until that ends.
    fn answer_lines(&mut self, interruption: &Interruption) -> Result<()> {
        let is_interactive = io::stdin().is_terminal();
        if self.conversation.is_none() && !self.arguments.raw {
            note("note: the model has no chat template, so each line is continued as a text of its own");
        }
        if is_interactive {
            interruption.watch()?;
            note(&format!("Ctrl-C stops an answer, {CLEAR} forgets the conversation, and Ctrl-D leaves."));
        }
        while let Some(line) = read_line(is_interactive)? {
            match line.trim() {
                "" => {}
                CLEAR if self.conversation.is_some() => self.start_conversation()?,
                CLEAR => {}
                _ => match interruption.during(|| self.answer(&line)) {
                    Ok(Reader::Present) => {}
                    Ok(Reader::Gone) => break,
                    Err(error)
                        if is_interactive
                            && matches!(error.downcast_ref(), Some(Error::PromptTooLong { .. })) =>
                    {
                        note(&format!("error: {error}; {CLEAR} forgets the conversation"));
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        Ok(())
    }
}

/// The next line of standard input. Someone at a terminal is asked for it on standard error, apart from the answers.
fn read_line(is_interactive: bool) -> Result<Option<String>> {
    if is_interactive {
        write!(io::stderr(), "\n> ")?;
    }
    let line = io::stdin().lines().next().transpose().context("cannot read standard input")?;
    if is_interactive && line.is_none() {
        writeln!(io::stderr())?;
    }
    Ok(line)
}
