//! Chooses an Inferrite backend for each layer, and keeps the reason for every refusal.
//!
//! A [`Registry`] needs no runtime: with it, anyone can turn an operation into a workload on the first
//! backend that takes it.
//!
//! ```
//! use std::sync::Arc;
//!
//! use inferrite_core::backend::{Operand, Operation};
//! use inferrite_core::{DataType, Layer, TensorInfo, ValueId, layer::UnaryOp};
//! use inferrite_registry::Registry;
//!
//! let registry = Registry::new([Arc::new(inferrite_reference::Reference) as _]);
//! let (layer, info) = (Layer::from(UnaryOp::RELU), TensorInfo::new(DataType::F32, &[4])?);
//! let operand = |id| Operand { id: ValueId(id), info: &info, constant: None };
//! let operation = Operation { layer: &layer, inputs: vec![Some(operand(0))], outputs: vec![operand(1)] };
//! assert_eq!(registry.choose(&operation)?.backend, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use inferrite_core::backend::{Backend, Context, Operation, Prepared, Unsupported};

/// Backends, in order of preference.
#[derive(Clone, Default)]
pub struct Registry {
    backends: Vec<Arc<dyn Backend>>,
}

/// A backend's reason for declining an operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The backend's name.
    pub backend: String,
    /// Its reason.
    pub reason: Unsupported,
}

/// The backend that takes an operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// Its position in [`Registry::backends`].
    pub backend: usize,
    /// Why each one before it declined.
    pub declined: Vec<Refusal>,
}

/// Every backend declined an operation, for these reasons.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Declined(pub Vec<Refusal>);

/// Why [`Registry::create_workload`] gave no workload.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No backend supports the operation.
    #[error(transparent)]
    Declined(#[from] Declined),
    /// The chosen backend failed.
    #[error(transparent)]
    Backend(#[from] inferrite_core::Error),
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
        Ok(self.choose_with(|backend| backend.is_supported(operation))?.0)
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
        Err(Declined(declined))
    }

    /// Makes an operation's workload on the first backend that supports it.
    pub fn create_workload(
        &self,
        operation: &Operation<'_>,
        context: &Context<'_>,
    ) -> Result<(Choice, Prepared), Error> {
        let choice = self.choose(operation)?;
        let backend = &self.backends[choice.backend];
        Ok((choice, backend.create_workload(std::slice::from_ref(operation), context)?))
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
        if self.0.is_empty() {
            return f.write_str("there is no backend");
        }
        f.write_str(&self.0.iter().map(Refusal::to_string).collect::<Vec<_>>().join("; "))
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
        assert_eq!(registry().choose(&operation(&layer)), Ok(Choice { backend: 1, declined: vec![refusal] }));

        let resources = PlanResources::default();
        let context = resources.context(Precision::F32, &Sequential);
        let error = registry().create_workload(&operation(&layer), &context).err();
        assert_eq!(error.map(|error| error.to_string()).as_deref(), Some("Neg was asked"));
    }

    #[test]
    fn every_refusal_is_kept() {
        assert_eq!(
            registry().choose(&operation(&UnaryOp::Exp.into())).unwrap_err().to_string(),
            "Abs: Exp is not implemented; Neg: Exp is not implemented; Neg: Exp is not implemented"
        );
    }
}
