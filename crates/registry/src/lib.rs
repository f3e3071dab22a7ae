//! Chooses an Inferrite backend for each layer, and keeps the reason for every refusal.
//!
//! A [`Registry`] holds backends in order of preference. It turns an operation into a workload in two steps:
//! [`Registry::choose`] finds the first backend that takes it, and [`Registry::create_workload`] asks that one.
//! In between, the runtime joins neighbouring layers of one backend into chains. The registry needs no runtime.
//!
//! ```
//! use std::sync::Arc;
//!
//! use inferrite_core::backend::{Operand, Operation, PlanResources, Precision, Sequential};
//! use inferrite_core::{DataType, Layer, TensorInfo, ValueId, layer::UnaryOp};
//! use inferrite_registry::Registry;
//!
//! let registry = Registry::new([Arc::new(inferrite_reference::Reference) as _]);
//! let layer = Layer::from(UnaryOp::RELU);
//! let info = TensorInfo::new(DataType::F32, &[4])?;
//! let operand = |id| Operand { id: ValueId(id), info: &info, constant: None };
//! let operation = Operation { layer: &layer, inputs: vec![Some(operand(0))], outputs: vec![operand(1)] };
//!
//! let choice = registry.choose(&operation)?;
//! let resources = PlanResources::default();
//! let context = resources.context(Precision::F32, &Sequential);
//! let prepared = registry.create_workload(&choice, &[operation], &context)?;
//! assert_eq!(choice.backend, 0);
//! assert_eq!(prepared.reads, [ValueId(0)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use inferrite_core::backend::{Backend, Context, Operation, Prepared, Unsupported};
use inferrite_core::{Error, ErrorKind};

/// Backends, in order of preference.
#[derive(Clone, Default)]
pub struct Registry {
    backends: Vec<Arc<dyn Backend>>,
}

/// A backend's reason for declining an operation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal {
    /// The backend's name.
    pub backend: String,
    /// Its reason.
    pub reason: Unsupported,
}

/// The backend that takes an operation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// Its position in [`Registry::backends`].
    pub backend: usize,
    /// Why each one before it declined.
    pub declined: Vec<Refusal>,
}

/// The error for an operation that every backend declines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct Declined {
    /// Each backend's reason, in order of preference.
    pub refusals: Vec<Refusal>,
}

impl Declined {
    /// Where its cause lies: always [`ErrorKind::Unsupported`].
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::Unsupported
    }
}

impl Registry {
    /// A registry that prefers earlier backends to later ones.
    pub fn new(backends: impl IntoIterator<Item = Arc<dyn Backend>>) -> Self {
        Self { backends: backends.into_iter().collect() }
    }

    /// The backends, the preferred one first.
    pub fn backends(&self) -> &[Arc<dyn Backend>] {
        &self.backends
    }

    /// The first backend that supports an operation.
    pub fn choose(&self, operation: &Operation<'_>) -> Result<Choice, Declined> {
        let (choice, ()) = self.choose_with(|backend| backend.is_supported(operation))?;
        Ok(choice)
    }

    /// The first backend on which `attempt` succeeds, and its result there.
    ///
    /// With this, a caller can offer a backend several forms of a layer before the next one is asked.
    pub fn choose_with<T>(
        &self,
        mut attempt: impl FnMut(&dyn Backend) -> Result<T, Unsupported>,
    ) -> Result<(Choice, T), Declined> {
        let mut declined = Vec::new();
        for (index, backend) in self.backends.iter().enumerate() {
            match attempt(&**backend) {
                Ok(result) => return Ok((Choice { backend: index, declined }, result)),
                Err(reason) => declined.push(Refusal { backend: backend.name().to_owned(), reason }),
            }
        }
        Err(Declined { refusals: declined })
    }

    /// Makes one workload on the chosen backend, for an operation or for a chain that the backend has
    /// [claimed](Backend::claim).
    pub fn create_workload(
        &self,
        choice: &Choice,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> Result<Prepared, Error> {
        let Some(backend) = self.backends.get(choice.backend) else {
            return Err(Error::new(ErrorKind::Settings, "the backend was chosen from another registry"));
        };
        backend.create_workload(chain, context)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.backends.iter().map(|backend| backend.name())).finish()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.backend, self.reason)
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.refusals.is_empty() {
            return f.write_str("there is no backend");
        }
        f.write_str(&self.refusals.iter().map(Refusal::to_string).collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use inferrite_core::backend::{PlanResources, Precision, Sequential};
    use inferrite_core::layer::UnaryOp;
    use inferrite_core::{Layer, invalid};

    use super::*;

    /// Supports the operator that it is named after, and fails to make its workload.
    struct Only(&'static str);

    impl Backend for Only {
        fn name(&self) -> &str {
            self.0
        }

        fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
            let name = operation.layer.name();
            if name == self.0 { Ok(()) } else { Err(Unsupported::Operator(name.into())) }
        }

        fn create_workload(&self, _: &[Operation<'_>], _: &Context<'_>) -> inferrite_core::Result<Prepared> {
            Err(invalid!("{} was asked", self.0))
        }
    }

    fn registry() -> Registry {
        Registry::new(["Abs", "Neg", "Neg"].map(|name| Arc::new(Only(name)) as _))
    }

    fn operation(layer: &Layer) -> Operation<'_> {
        Operation { layer, inputs: Vec::new(), outputs: Vec::new() }
    }

    #[test]
    fn the_first_backend_that_accepts_wins() {
        let refusal = Refusal { backend: "Abs".into(), reason: Unsupported::Operator("Neg".into()) };
        let layer = UnaryOp::Neg.into();
        let choice = registry().choose(&operation(&layer)).unwrap();
        assert_eq!(choice, Choice { backend: 1, declined: vec![refusal] });

        let resources = PlanResources::default();
        let context = resources.context(Precision::F32, &Sequential);
        let error = registry().create_workload(&choice, &[operation(&layer)], &context).err();
        assert_eq!(error.map(|error| error.to_string()).as_deref(), Some("Neg was asked"));
    }

    #[test]
    fn every_refusal_is_kept() {
        let declined = registry().choose(&operation(&UnaryOp::Exp.into())).unwrap_err();
        assert_eq!(declined.kind(), ErrorKind::Unsupported);
        assert_eq!(
            declined.to_string(),
            "Abs: Exp is not implemented; Neg: Exp is not implemented; Neg: Exp is not implemented"
        );
    }
}
