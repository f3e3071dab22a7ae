//! The errors of building and running an engine, and how their messages name a layer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use inferrite_core::{ErrorKind, Node, Origin, StaticGraph, TensorInfo};
use inferrite_registry::Declined;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an engine cannot be built, or a run gave no outputs.
///
/// Its message is complete: it includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A fault in the model, a limit that it passes, or a backend's failure.
    #[error(transparent)]
    Core(#[from] inferrite_core::Error),
    /// No listed backend runs these layers.
    #[error("no listed backend can run these layers:{}", list_by_reason(.0))]
    Unsupported(Vec<UnsupportedLayer>),
    /// The model has no input of this name.
    #[error("the model has no input {name:?}; its inputs are {known:?}")]
    UnknownInput {
        /// The name given.
        name: String,
        /// The model's inputs.
        known: Vec<String>,
    },
    /// The model has no signature of this name.
    #[error("the model has no signature {name:?}; its signatures are {known:?}")]
    UnknownSignature {
        /// The name given.
        name: String,
        /// The model's signatures.
        known: Vec<String>,
    },
    /// The model has no state of this name.
    #[error("the model has no state {name:?}; its states are {known:?}")]
    UnknownState {
        /// The name given.
        name: String,
        /// The model's variables and tied inputs.
        known: Vec<String>,
    },
    /// A run was given an input that is tied to an output.
    #[error("input {0:?} is tied, so the runner keeps it: leave it out, or give it to `set_state`")]
    TiedInput(String),
    /// A state would pass the [capacity](crate::Settings::state_capacity).
    #[error("state {name:?} would have a length of {length}, but the state capacity is {capacity}")]
    Capacity {
        /// The state's name.
        name: String,
        /// The length that it needs.
        length: usize,
        /// The most that the settings allow.
        capacity: usize,
    },
    /// The states cannot be cut back to a length.
    #[error("cannot cut the state back to a length of {wanted}: {}", describe_length(*.length))]
    Truncation {
        /// The length given.
        wanted: usize,
        /// Their present length, or `None` if no state grows.
        length: Option<usize>,
    },
    /// An input was not given.
    #[error("input {name:?} is missing: expected {expected}")]
    MissingInput {
        /// The input's name.
        name: String,
        /// Its declared type and shape.
        expected: String,
    },
    /// An input was given twice.
    #[error("input {0:?} is given twice")]
    RepeatedInput(String),
    /// Too many or too few tensors were given by position.
    #[error("the model has {expected} {role}s, but {found} were given")]
    Count {
        /// `input` or `output`.
        role: &'static str,
        /// How many the model has.
        expected: usize,
        /// How many were given.
        found: usize,
    },
    /// A tensor has the wrong type or shape.
    #[error("{role} {name:?} is {found}, but must be {expected}")]
    Mismatch {
        /// `input`, `output` or `state`.
        role: &'static str,
        /// Its name in the model.
        name: String,
        /// The type and shape that it must have.
        expected: String,
        /// The type and shape that it has.
        found: Box<TensorInfo>,
    },
    /// A [resizable](inferrite_core::Resizable) input has a shape that the model's layers do not take.
    #[error("input {name:?} is {found}, but the model is made for {expected} and cannot be resized: {cause}")]
    NotResizable {
        /// The input's name.
        name: String,
        /// Its declared type and shape.
        expected: String,
        /// The type and shape that it has.
        found: Box<TensorInfo>,
        /// The layer that does not fit, and why.
        #[source]
        cause: Box<Error>,
    },
    /// Each input is as the model declares it, but a layer does not take the shapes that follow from them.
    ///
    /// Two inputs may disagree on the batch size, a sequence may be too long, or an input may hold a wrong shape.
    #[error("the model's layers do not fit {given}: {cause}")]
    IncompatibleInputs {
        /// What the model left to the caller: the shapes of inputs, or the contents of tensors.
        given: String,
        /// The layer that does not fit, and why.
        #[source]
        cause: Box<Error>,
    },
    /// A [`Canceller`](crate::Canceller) or an [`Interrupt`](crate::Interrupt) stopped the work.
    #[error("the run was cancelled")]
    Cancelled,
    /// The [`Settings`](crate::Settings) or the list of backends cannot be used.
    #[error("{0}")]
    Settings(String),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] std::io::Error),
}

impl Error {
    /// Where its cause lies.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Core(error) => error.kind(),
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::UnknownInput { .. }
            | Self::UnknownState { .. }
            | Self::TiedInput(_)
            | Self::Truncation { .. }
            | Self::MissingInput { .. }
            | Self::RepeatedInput(_)
            | Self::Count { .. }
            | Self::Mismatch { .. }
            | Self::NotResizable { .. }
            | Self::IncompatibleInputs { .. } => ErrorKind::Input,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::Settings(_) | Self::UnknownSignature { .. } => ErrorKind::Settings,
            Self::Thread(_) | Self::Capacity { .. } => ErrorKind::Limit,
        }
    }

    /// Whether a layer refused the number or the types of its inputs, which no choice of shapes can cause.
    pub(crate) fn is_about_operands(&self) -> bool {
        matches!(self, Self::Core(error) if matches!(error.root_cause(), inferrite_core::Error::Operands(_)))
    }
}

/// A layer that every listed backend declines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnsupportedLayer {
    /// The layer's name, operator and inputs.
    pub layer: String,
    /// Each backend's reason.
    pub declined: Declined,
}

fn describe_length(length: Option<usize>) -> String {
    length.map_or("no state grows".into(), |length| format!("its length is {length}"))
}

/// Groups layers under their reasons, so that a hundred layers with one reason do not hide another.
fn list_by_reason(layers: &[UnsupportedLayer]) -> String {
    let mut by_reason = BTreeMap::<String, Vec<&str>>::new();
    for UnsupportedLayer { layer, declined } in layers {
        by_reason.entry(declined.to_string()).or_default().push(layer);
    }
    by_reason.iter().map(|(reason, layers)| format!("\n  {reason}\n    {}", layers.join("\n    "))).collect()
}

/// Names a layer in an error: `"fc" (Gemm) with inputs f32[1, 8], f32[8, 2]`.
///
/// It takes the name of the first of its `origins` in the model's file. One that has none is called `operator`.
pub(crate) fn layer_label<'a>(
    origins: &[Arc<Origin>],
    operator: &str,
    inputs: impl IntoIterator<Item = &'a TensorInfo>,
) -> String {
    let name = origins.first().map_or_else(|| operator.to_owned(), |origin| origin.to_string());
    let inputs = join(inputs, ", ");
    if inputs.is_empty() { name } else { format!("{name} with inputs {inputs}") }
}

/// The [`layer_label`] of a node.
pub(crate) fn node_label(graph: &StaticGraph, node: &Node) -> String {
    let inputs = node.inputs.iter().flatten().map(|&input| graph.info(input));
    layer_label(&node.origins, node.layer.name(), inputs)
}

/// Writes items with a separator between them.
pub(crate) fn join(items: impl IntoIterator<Item: fmt::Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
