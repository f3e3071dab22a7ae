//! The settings of an [`Engine`], and the built-in backends that their names stand for.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::runtime::{self, Interrupt, Settings};
use crate::{Engine, Error, Limits, Model, Precision, Result};

/// The names of the backends in this build.
pub const BACKENDS: &[&str] = &[
    #[cfg(feature = "opencl")]
    "opencl",
    #[cfg(feature = "simd")]
    "simd",
    "reference",
];

/// A backend for an [`EngineBuilder`]. Names and `Arc`s of backends convert to it.
#[derive(Clone)]
#[non_exhaustive]
pub enum BackendChoice {
    /// One of [`BACKENDS`].
    Named(String),
    /// A backend of your own, or a built-in one with its own settings.
    Given(Arc<dyn Backend>),
}

impl From<&str> for BackendChoice {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl From<String> for BackendChoice {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}

impl From<&String> for BackendChoice {
    fn from(name: &String) -> Self {
        Self::Named(name.clone())
    }
}

impl From<Arc<dyn Backend>> for BackendChoice {
    fn from(backend: Arc<dyn Backend>) -> Self {
        Self::Given(backend)
    }
}

impl<B: Backend + 'static> From<Arc<B>> for BackendChoice {
    fn from(backend: Arc<B>) -> Self {
        Self::Given(backend)
    }
}

/// Settings for an [`Engine`]. One builder can build any number of engines.
#[derive(Clone)]
#[must_use]
pub struct EngineBuilder {
    backends: Vec<BackendChoice>,
    device: Option<String>,
    settings: Settings,
}

impl Default for EngineBuilder {
    fn default() -> Self {
        let cpu_backends = BACKENDS.iter().filter(|&&name| name != "opencl");
        Self {
            backends: cpu_backends.map(|&name| name.into()).collect(),
            device: None,
            settings: Settings::default(),
        }
    }
}

impl EngineBuilder {
    /// The only backends that may run layers, the preferred one first. Each layer goes to the first that takes it.
    ///
    /// The default is `["simd", "reference"]`. For a GPU, put `"opencl"` before them.
    pub fn backends(mut self, backends: impl IntoIterator<Item: Into<BackendChoice>>) -> Self {
        self.backends = backends.into_iter().map(Into::into).collect();
        self
    }

    /// The device of the backend named `opencl`: its index, or a part of its name. The default is the first GPU.
    pub fn device(mut self, device: impl Into<String>) -> Self {
        self.device = Some(device.into());
        self
    }

    /// How many threads work on a run, the caller included. Results do not depend on it.
    ///
    /// The default is one for each core of [`affinity`](Self::affinity), or else for each fast physical core that
    /// the process may use, within its container's quota. To serve many requests at once, choose 1, and use a
    /// runner on each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = Some(threads);
        self
    }

    /// The lowest precision that backends may compute `f32` layers in. The default lowers nothing.
    ///
    /// The types of the model's inputs and outputs stay as they are.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.settings.precision = precision;
        self
    }

    /// Whether the graph is rewritten before it runs, as by cancelling transposes and folding a batch norm into
    /// its convolution. The default is `true`.
    ///
    /// With this and [`fusion`](Self::fusion) off, [`Runner::observe`](crate::Runner::observe) shows the tensors
    /// that those would remove.
    pub fn passes(mut self, on: bool) -> Self {
        self.settings.passes = on;
        self
    }

    /// Whether backends may run several layers as one workload, such as a convolution and its activation. The
    /// default is `true`.
    pub fn fusion(mut self, on: bool) -> Self {
        self.settings.fusion = on;
        self
    }

    /// Bounds the memory and the work that a model can ask for while it is planned and run.
    ///
    /// Those that apply while its file is read come from [`LoadOptions`](crate::LoadOptions).
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// How long a thread with nothing to do watches for work before it sleeps. The default is 1 ms.
    ///
    /// Zero turns spinning off, which saves power and costs time.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.settings.spin = spin;
        self
    }

    /// The cores that the engine's threads are pinned to, in turn, on Linux and Android.
    ///
    /// The first is left for the calling thread, whose affinity the engine never changes. By default, threads
    /// are pinned only if the machine has slow cores too, and they all fit on the fast ones.
    pub fn affinity(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.settings.affinity = Some(cores.into_iter().collect());
        self
    }

    /// A function that the engine asks between layers, while it is built and in every run. If that answers `true`,
    /// the call ends with an error of the kind [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// It suits a deadline, or polling for a signal. It is called very often, and from any of the engine's
    /// threads. To stop one particular run, use [`Runner::canceller`](crate::Runner::canceller).
    pub fn interrupt(mut self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.settings.interrupt = Some(Interrupt::new(should_stop));
        self
    }

    /// Makes the engine.
    ///
    /// If the model fixes its input shapes, this plans its runs and packs its weights. With dynamic shapes, the
    /// first run with each set of shapes does so.
    pub fn build(&self, model: impl Into<Model>) -> Result<Engine> {
        let is_opencl =
            |choice: &BackendChoice| matches!(choice, BackendChoice::Named(name) if name == "opencl");
        if self.device.is_some() && !self.backends.iter().any(is_opencl) {
            let message = "a device was chosen, but `opencl` is not among the backends";
            return Err(runtime::Error::Settings(message.into()).into());
        }
        let backends =
            self.backends.iter().map(|choice| self.start_backend(choice)).collect::<Result<_>>()?;
        Ok(Engine(runtime::Engine::new(model.into().graph, backends, self.settings.clone())?))
    }

    fn start_backend(&self, choice: &BackendChoice) -> Result<Arc<dyn Backend>> {
        let name = match choice {
            BackendChoice::Given(backend) => return Ok(backend.clone()),
            BackendChoice::Named(name) => name,
        };
        match name.as_str() {
            "reference" => Ok(Arc::new(crate::reference::Reference)),
            #[cfg(feature = "simd")]
            "simd" => match crate::simd::Simd::new() {
                Ok(simd) => Ok(Arc::new(simd)),
                Err(cause) => Err(Error::Backend { name: "simd", cause }),
            },
            #[cfg(feature = "opencl")]
            "opencl" => {
                use crate::opencl::{CompileContext, OpenCl, Options};
                match CompileContext::new(&Options { device: self.device.clone(), ..Options::default() }) {
                    Ok(context) => Ok(Arc::new(OpenCl::new(context))),
                    Err(cause) => Err(Error::Backend { name: "opencl", cause: cause.into() }),
                }
            }
            _ => Err(Error::UnknownBackend(name.clone())),
        }
    }
}
