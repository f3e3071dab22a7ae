//! Language models, whose text is generated piece by piece without the GIL. `_generate.py` is their Python side.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use inferrite::LoadOptions;
use inferrite_generate::{Error, Message, Options};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::engine::{EngineArguments, absent_entries, interruptible};
use crate::error::{exception_of_kind, to_exception};
use crate::model::limits_with;
use crate::{opencl, signals};

/// It works only in the process that made it. After a `fork`, `_per_process.py` makes another.
#[pyclass(frozen, module = "inferrite._native")]
pub struct LanguageModel(Arc<Loaded>);

/// What a model and all its texts share.
struct Loaded {
    model: inferrite_generate::LanguageModel,
    /// The id of the process that opened it.
    process: u32,
}

/// The keyword arguments of one answer, from a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OptionArguments {
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    seed: Option<u64>,
    ignore_stop: bool,
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct MessageEntry {
    role: String,
    content: String,
}

/// An answer so far, as a dict.
#[derive(Clone, IntoPyObject)]
struct Progress {
    text: String,
    tokens: Vec<u32>,
    stop_reason: Option<&'static str>,
    prompt_tokens: usize,
    cached_tokens: usize,
    prompt_tokens_per_second: Option<f64>,
    tokens_per_second: Option<f64>,
}

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(
        py: Python<'_>,
        source: PathBuf,
        settings: EngineArguments,
        changed_limits: HashMap<String, usize>,
    ) -> PyResult<Self> {
        let limits = limits_with(changed_limits)?;
        let abandoned = Arc::new(AtomicBool::new(false));
        let builder = interruptible(settings.into_builder()?.limits(limits), abandoned.clone());
        let options = LoadOptions::default().with_limits(limits);
        let open = move || inferrite_generate::LanguageModel::open_with(source, &builder, &options);
        let model = signals::load(py, &abandoned, open)?.map_err(exception)?;
        opencl::release_if_absent(model.engine().absent_backends());
        Ok(Self(Arc::new(Loaded { model, process: std::process::id() })))
    }

    fn complete(&self, py: Python<'_>, text: &str, options: OptionArguments) -> PyResult<Generation> {
        let generation = self.0.call(py, || self.0.model.complete(text, &options.into()))?;
        Ok(Generation { source: Source::Alone(Mutex::new(generation).into()), loaded: self.0.clone() })
    }

    fn reply(
        &self,
        py: Python<'_>,
        messages: Vec<MessageEntry>,
        options: OptionArguments,
    ) -> PyResult<Generation> {
        let messages: Vec<_> = messages.into_iter().map(Message::from).collect();
        let generation = self.0.call(py, || self.0.model.reply(&messages, &options.into()))?;
        Ok(Generation { source: Source::Alone(Mutex::new(generation).into()), loaded: self.0.clone() })
    }

    fn conversation(&self, messages: Vec<MessageEntry>) -> PyResult<Conversation> {
        let messages = messages.into_iter().map(Message::from);
        let conversation =
            inferrite_generate::Conversation::new(&self.0.model, messages).map_err(exception)?;
        let turns = Arc::new(Mutex::new(Turns { conversation, latest: Arc::default() }));
        Ok(Conversation { turns, loaded: self.0.clone() })
    }

    #[getter]
    fn process(&self) -> u32 {
        self.0.process
    }

    #[getter]
    fn has_chat_template(&self) -> bool {
        self.0.model.has_chat_template()
    }

    #[getter]
    fn context_length(&self) -> Option<usize> {
        self.0.model.context_length()
    }

    #[getter]
    fn absent_backends(&self) -> Vec<(&'static str, String)> {
        absent_entries(self.0.model.engine().absent_backends())
    }
}

#[pyclass(frozen, module = "inferrite._native")]
pub struct Conversation {
    turns: Arc<Mutex<Turns>>,
    loaded: Arc<Loaded>,
}

struct Turns {
    conversation: inferrite_generate::Conversation,
    /// Where the latest answer is left for its Python object, when the next turn takes its place.
    latest: Arc<OnceLock<Progress>>,
}

#[pymethods]
impl Conversation {
    fn send(&self, py: Python<'_>, text: &str, options: OptionArguments) -> PyResult<Generation> {
        let ended = self.loaded.call(py, || {
            let Turns { conversation, latest } = &mut *lock(&self.turns);
            let previous = conversation.latest_answer().map(|answer| Progress::of(answer));
            conversation.send(text, &options.into())?;
            if let Some(previous) = previous {
                std::mem::take(latest).get_or_init(|| previous);
            }
            Ok(latest.clone())
        })?;
        Ok(Generation {
            source: Source::Turn { turns: self.turns.clone(), ended },
            loaded: self.loaded.clone(),
        })
    }

    fn messages(&self, py: Python<'_>) -> PyResult<Vec<MessageEntry>> {
        let messages = self.loaded.call(py, || Ok(lock(&self.turns).conversation.messages()))?;
        Ok(messages.into_iter().map(|Message { role, content, .. }| MessageEntry { role, content }).collect())
    }
}

#[pyclass(frozen, module = "inferrite._native")]
pub struct Generation {
    source: Source,
    loaded: Arc<Loaded>,
}

enum Source {
    Alone(Box<Mutex<inferrite_generate::Generation>>),
    /// An answer in a conversation, which owns it until the next turn. Then only `ended` is left of it.
    Turn {
        turns: Arc<Mutex<Turns>>,
        ended: Arc<OnceLock<Progress>>,
    },
}

#[pymethods]
impl Generation {
    fn next_piece(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.loaded.call(py, || self.source.with(Iterator::next, |_| None).transpose())
    }

    fn progress(&self, py: Python<'_>) -> PyResult<Progress> {
        self.loaded.call(py, || Ok(self.source.with(|generation| Progress::of(generation), Progress::clone)))
    }
}

impl Source {
    fn with<T>(
        &self,
        if_current: impl FnOnce(&mut inferrite_generate::Generation) -> T,
        if_ended: impl FnOnce(&Progress) -> T,
    ) -> T {
        match self {
            Self::Alone(generation) => if_current(&mut lock(generation)),
            Self::Turn { turns, ended } => {
                let mut turns = lock(turns);
                match ended.get() {
                    Some(progress) => if_ended(progress),
                    None => if_current(turns.conversation.latest_answer().expect("a turn has an answer")),
                }
            }
        }
    }
}

impl Loaded {
    /// Does `work` without the GIL, where signals can stop it.
    fn call<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
        if self.process != std::process::id() {
            return Err(PyRuntimeError::new_err(
                "an answer or a conversation cannot go on in a forked process",
            ));
        }
        signals::run(py, self, work)?.map_err(exception)
    }
}

impl Drop for Loaded {
    /// In a forked child, leaks the engine: dropping it would wait for threads and devices that only the parent has.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.model.clone());
        }
    }
}

impl Progress {
    fn of(generation: &inferrite_generate::Generation) -> Self {
        let statistics = generation.statistics();
        Self {
            text: generation.text().into(),
            tokens: generation.tokens().into(),
            stop_reason: generation.stop_reason().map(|reason| reason.name()),
            prompt_tokens: statistics.prompt_tokens,
            cached_tokens: statistics.cached_tokens,
            prompt_tokens_per_second: statistics.prompt_tokens_per_second(),
            tokens_per_second: statistics.tokens_per_second(),
        }
    }
}

impl From<OptionArguments> for Options {
    fn from(arguments: OptionArguments) -> Self {
        let mut options = Self::default();
        options.max_tokens = arguments.max_tokens.unwrap_or(options.max_tokens);
        options.temperature = arguments.temperature;
        options.top_k = arguments.top_k;
        options.top_p = arguments.top_p;
        options.seed = arguments.seed;
        options.ignore_stop = arguments.ignore_stop;
        options
    }
}

impl From<MessageEntry> for Message {
    fn from(MessageEntry { role, content }: MessageEntry) -> Self {
        Self::new(role, content)
    }
}

/// Only for threads without the GIL, since the holder may need that to check for signals.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::Engine(error) => to_exception(error),
        error => exception_of_kind(error.kind(), error.to_string()),
    }
}
