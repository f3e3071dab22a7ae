//! The built-in backends: their names, and how they are started.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::Backend;
use crate::backend::trace::TARGET;
use crate::{Error, Result, runtime};

/// The names of the backends in this build.
pub const BACKENDS: &[&str] = &[
    #[cfg(feature = "opencl")]
    "opencl",
    #[cfg(feature = "simd")]
    "simd",
    "reference",
];

/// A backend for an [`EngineBuilder`](crate::EngineBuilder). Names and `Arc`s of backends convert to it.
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

/// A listed backend that is left out, because this machine has no device for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AbsentBackend {
    /// Its name.
    pub name: &'static str,
    /// What is missing, and how to install it.
    pub reason: String,
}

impl fmt::Display for AbsentBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "running without the {} backend: {}", self.name, self.reason)
    }
}

/// What [`EngineBuilder::start_backends`](crate::EngineBuilder::start_backends) gives.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct StartedBackends {
    /// The backends that run, the preferred one first.
    pub running: Vec<Arc<dyn Backend>>,
    /// The other listed ones.
    pub absent: Vec<AbsentBackend>,
}

/// The settings of the backend named `opencl`. A build without that backend takes them too, so they are kept here.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "opencl"), allow(dead_code))]
pub(crate) struct OpenClSettings {
    pub device: Option<String>,
    pub tune: bool,
    pub cache_dir: Option<PathBuf>,
    pub is_disk_cache_off: bool,
    #[cfg(feature = "opencl")]
    pub queue: Option<crate::opencl::ExternalQueue>,
}

/// Starts each backend of a list. One that finds no device is left out, unless no other is listed.
pub(crate) fn start(choices: &[BackendChoice], opencl: &OpenClSettings) -> Result<StartedBackends> {
    let is_opencl = |choice: &BackendChoice| matches!(choice, BackendChoice::Named(name) if name == "opencl");
    if opencl.device.is_some() && !choices.iter().any(is_opencl) {
        let message = "a device was chosen, but `opencl` is not among the backends";
        return Err(runtime::Error::Settings(message.into()).into());
    }
    #[cfg(feature = "opencl")]
    if opencl.queue.is_some() && !choices.iter().any(is_opencl) {
        let message = "an OpenCL queue was given, but `opencl` is not among the backends";
        return Err(runtime::Error::Settings(message.into()).into());
    }
    let mut started = StartedBackends::default();
    for choice in choices {
        let name = match choice {
            BackendChoice::Named(name) => name,
            BackendChoice::Given(backend) => {
                started.running.push(backend.clone());
                continue;
            }
        };
        match name.as_str() {
            "reference" => started.running.push(Arc::new(crate::reference::Reference)),
            #[cfg(feature = "simd")]
            "simd" => {
                let simd =
                    crate::simd::Simd::new().map_err(|cause| Error::Backend { name: "simd", cause })?;
                started.running.push(Arc::new(simd));
            }
            #[cfg(feature = "opencl")]
            "opencl" => match opencl.open() {
                Ok(backend) => started.running.push(Arc::new(backend)),
                Err(cause @ crate::opencl::Error::NoDevice) if !choices.iter().all(is_opencl) => {
                    started.absent.push(AbsentBackend { name: "opencl", reason: cause.to_string() });
                }
                Err(cause) => return Err(Error::Backend { name: "opencl", cause: cause.into() }),
            },
            _ => return Err(Error::UnknownBackend(name.clone())),
        }
    }
    for absent in &started.absent {
        tracing::warn!(target: TARGET, "{absent}");
    }
    Ok(started)
}

#[cfg(feature = "opencl")]
impl OpenClSettings {
    fn open(&self) -> Result<crate::opencl::OpenCl, crate::opencl::Error> {
        use crate::opencl::{CacheDir, CompileContext, OpenCl, Options};

        let cache = match &self.cache_dir {
            _ if self.is_disk_cache_off => CacheDir::Off,
            Some(folder) => CacheDir::At(folder.join("opencl")),
            None => CacheDir::Default,
        };
        let options =
            Options { device: self.device.clone(), cache, tune: self.tune, queue: self.queue.clone() };
        CompileContext::new(&options).map(OpenCl::new)
    }
}
