//! [`Conversation`]: messages and answers in turn, over one KV cache.

use crate::{Error, Generation, LanguageModel, Message, Options, Result};

/// A chat with a model, which remembers its messages.
///
/// Each turn writes all messages with the chat template, and reads only the tokens from where that text departs from
/// the last turn's. So it stays right for a template that rewrites earlier turns.
///
/// ```no_run
/// use inferrite_generate::{Conversation, LanguageModel, Message, Options};
///
/// let model = LanguageModel::open("SmolLM2-135M-Instruct")?;
/// let mut chat = Conversation::new(&model, [Message::system("Answer briefly.")])?;
/// for question in ["What is the capital of France?", "And of Italy?"] {
///     println!("{}", chat.send(question, &Options::default())?.finish()?);
/// }
/// # Ok::<(), inferrite_generate::Error>(())
/// ```
#[derive(Debug)]
pub struct Conversation {
    model: LanguageModel,
    /// All but the latest answer.
    messages: Vec<Message>,
    latest_answer: Option<Generation>,
}

impl Conversation {
    /// Starts from a system message or earlier turns, if any. It fails if the model has no chat template.
    pub fn new(model: &LanguageModel, messages: impl IntoIterator<Item = Message>) -> Result<Self> {
        if !model.has_chat_template() {
            return Err(Error::NoChatTemplate);
        }
        Ok(Self { model: model.clone(), messages: messages.into_iter().collect(), latest_answer: None })
    }

    /// Adds a message from the user, and starts the answer. An error leaves the conversation as it was.
    ///
    /// An answer that is not read to its end stays in the conversation as far as it got.
    pub fn send(&mut self, text: &str, options: &Options) -> Result<&mut Generation> {
        options.check()?;
        let mut messages = self.messages();
        messages.push(Message::user(text));
        let prompt = self.model.chat_prompt(&messages)?;
        self.messages = messages;
        let cache =
            self.latest_answer.take().map_or_else(|| self.model.decoder.new_cache(), Generation::into_cache);
        Ok(self.latest_answer.insert(Generation::new(&self.model, prompt, cache, options)))
    }

    /// What the last [`send`](Self::send) gave, to go on reading it.
    pub fn latest_answer(&mut self) -> Option<&mut Generation> {
        self.latest_answer.as_mut()
    }

    /// The messages so far, the answers included.
    pub fn messages(&self) -> Vec<Message> {
        let latest = self.latest_answer.as_ref().map(|answer| Message::assistant(answer.text()));
        self.messages.iter().cloned().chain(latest).collect()
    }
}
