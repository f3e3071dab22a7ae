use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use inferrite_core::backend::{Backend, Precision};
use inferrite_runtime::Settings;

use crate::{Error, Interrupt, Limits, Model, Result};

/// The names of the backends in this build.
pub const BACKENDS: &[&str] = &[
    #[cfg(feature = "opencl")]
    "opencl",
    #[cfg(feature = "simd")]
    "simd",
    "reference",
];

/// A model, ready to run on any number of threads. Clones share it.
///
/// Its methods are those of the [runtime's engine](inferrite_runtime::Engine), above all
/// [`runner`](inferrite_runtime::Engine::runner).
#[derive(Clone, Debug)]
pub struct Engine(inferrite_runtime::Engine);

impl Engine {
    /// An engine with the default settings.
    pub fn new(model: impl Into<Model>) -> Result<Self> {
        Self::builder().build(model)
    }

    /// Starts from the default settings: the `simd` and `reference` backends, on the machine's fast cores.
    pub fn builder() -> EngineBuilder {
        let backends = BACKENDS.iter().filter(|&&name| name != "opencl").map(|&name| name.into()).collect();
        EngineBuilder { backends, device: None, settings: Settings::default() }
    }
}

impl Deref for Engine {
    type Target = inferrite_runtime::Engine;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A backend for an [`EngineBuilder`]. Names and `Arc`s of backends convert to it.
#[derive(Clone)]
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

/// Settings for an [`Engine`].
#[derive(Clone)]
#[must_use]
pub struct EngineBuilder {
    backends: Vec<BackendChoice>,
    device: Option<String>,
    settings: Settings,
}

impl EngineBuilder {
    /// The only backends that may run layers, the preferred one first.
    pub fn backends(mut self, backends: impl IntoIterator<Item: Into<BackendChoice>>) -> Self {
        self.backends = backends.into_iter().map(Into::into).collect();
        self
    }

    /// The device of the backend named `opencl`: its index, or a part of its name. The default is the first GPU.
    pub fn device(mut self, device: impl Into<String>) -> Self {
        self.device = Some(device.into());
        self
    }

    /// See [`Settings::threads`].
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = Some(threads);
        self
    }

    /// See [`Settings::precision`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.settings.precision = precision;
        self
    }

    /// See [`Settings::passes`].
    pub fn passes(mut self, on: bool) -> Self {
        self.settings.passes = on;
        self
    }

    /// See [`Settings::fusion`].
    pub fn fusion(mut self, on: bool) -> Self {
        self.settings.fusion = on;
        self
    }

    /// See [`Limits`].
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// See [`Settings::spin`].
    pub fn spin(mut self, spin: Duration) -> Self {
        self.settings.spin = spin;
        self
    }

    /// See [`Settings::affinity`].
    pub fn affinity(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.settings.affinity = Some(cores.into_iter().collect());
        self
    }

    /// See [`Settings::interrupt`].
    pub fn interrupt(mut self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.settings.interrupt = Some(Interrupt::new(should_stop));
        self
    }

    /// Makes the engine. If the model fixes its input shapes, this packs its weights too.
    pub fn build(&self, model: impl Into<Model>) -> Result<Engine> {
        let named = |choice: &BackendChoice| matches!(choice, BackendChoice::Named(name) if name == "opencl");
        if self.device.is_some() && !self.backends.iter().any(named) {
            let message = "a device was chosen, but `opencl` is not among the backends";
            return Err(inferrite_runtime::Error::Settings(message.into()).into());
        }
        let backends = self.backends.iter().map(|choice| self.backend(choice)).collect::<Result<_>>()?;
        Ok(Engine(inferrite_runtime::Engine::new(model.into().graph, backends, self.settings.clone())?))
    }

    fn backend(&self, choice: &BackendChoice) -> Result<Arc<dyn Backend>> {
        let name = match choice {
            BackendChoice::Given(backend) => return Ok(backend.clone()),
            BackendChoice::Named(name) => name,
        };
        match name.as_str() {
            "reference" => Ok(Arc::new(inferrite_reference::Reference)),
            #[cfg(feature = "simd")]
            "simd" => match inferrite_simd::Simd::new() {
                Ok(simd) => Ok(Arc::new(simd)),
                Err(cause) => Err(Error::Backend { name: "simd", cause: cause.into() }),
            },
            #[cfg(feature = "opencl")]
            "opencl" => {
                use inferrite_opencl::{CompileContext, OpenCl, Options};
                match CompileContext::new(&Options { device: self.device.clone(), ..Options::default() }) {
                    Ok(context) => Ok(Arc::new(OpenCl::new(context))),
                    Err(cause) => Err(Error::Backend { name: "opencl", cause: cause.into() }),
                }
            }
            _ => Err(Error::UnknownBackend(name.clone())),
        }
    }
}
