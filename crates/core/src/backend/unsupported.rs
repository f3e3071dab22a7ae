//! The reasons for which a backend declines an operation. Users read them in `inspect` and in errors.

use crate::{ElementType, ErrorKind, Shape};

/// Why a backend declines an operation.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// It has no implementation of this operator.
    #[error("{0} is not implemented")]
    Operator(String),
    /// It cannot handle an operand's type or quantization.
    #[error("{operand} of type {found} is not supported")]
    Type {
        /// The operand's role, such as "input" or "filter".
        operand: &'static str,
        /// Its type.
        found: ElementType,
    },
    /// It cannot handle an operand's shape.
    #[error("{operand} has shape {found}, but {requirement}")]
    Shape {
        /// The operand's role.
        operand: &'static str,
        /// Its shape.
        found: Box<Shape>,
        /// What the backend needs, such as "at most two spatial axes are supported".
        requirement: &'static str,
    },
    /// It needs an operand's contents before the run.
    #[error("{0} must be a constant")]
    NotConstant(&'static str),
    /// It cannot handle a setting of the descriptor.
    #[error("{name} {value} is not supported")]
    Setting {
        /// The setting's name.
        name: &'static str,
        /// Its value.
        value: String,
    },
    /// Something exceeds a limit of the backend or its device.
    #[error("{what} is {value}, above the limit of {limit}")]
    Limit {
        /// What is too large.
        what: &'static str,
        /// Its size.
        value: usize,
        /// The most that is possible.
        limit: usize,
    },
    /// No variant of its kernels builds and fits on its device. The text says why, with the compiler's log.
    ///
    /// This alone may come from [`create_workload`](super::Backend::create_workload), for layers that were accepted.
    #[error("{0}")]
    Build(String),
}

impl Unsupported {
    /// Always [`ErrorKind::Unsupported`].
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::Unsupported
    }

    /// Declines an operand's type.
    pub fn element(operand: &'static str, info: &crate::TensorInfo) -> Self {
        Self::Type { operand, found: info.element().clone() }
    }

    /// Declines an operand's shape.
    pub fn shape(operand: &'static str, info: &crate::TensorInfo, requirement: &'static str) -> Self {
        Self::Shape { operand, found: Box::new(*info.shape()), requirement }
    }

    /// Declines a setting.
    pub fn setting(name: &'static str, value: impl std::fmt::Debug) -> Self {
        Self::Setting { name, value: format!("{value:?}") }
    }
}
