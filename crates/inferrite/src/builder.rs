//! The settings of an [`Engine`].

use std::path::PathBuf;
use std::time::Duration;

use crate::backends::{self, OpenClSettings};
use crate::runtime::{self, Interrupt, Settings, ThreadGroup, Tie};
use crate::{BACKENDS, BackendChoice, Engine, Limits, Model, Precision, Result, StartedBackends};

/// Settings for an [`Engine`]. One builder can build any number of engines.
#[derive(Clone)]
#[must_use]
pub struct EngineBuilder {
    backends: Vec<BackendChoice>,
    opencl: OpenClSettings,
    settings: Settings,
}

impl Default for EngineBuilder {
    fn default() -> Self {
        let cpu_backends = BACKENDS.iter().filter(|&&name| name != "opencl");
        Self {
            backends: cpu_backends.map(|&name| name.into()).collect(),
            opencl: OpenClSettings::default(),
            settings: Settings::default(),
        }
    }
}

impl EngineBuilder {
    /// The only backends that may run layers, the preferred one first. Each layer goes to the first that takes it.
    ///
    /// The default is `["simd", "reference"]`. For a GPU, put `"opencl"` before them. On a machine with no OpenCL
    /// device the engine then runs on the others, and lists it in [`Engine::absent_backends`]. `"opencl"` alone is an
    /// error there.
    pub fn backends(mut self, backends: impl IntoIterator<Item: Into<BackendChoice>>) -> Self {
        self.backends = backends.into_iter().map(Into::into).collect();
        self
    }

    /// The device of the backend named `opencl`: its index, or a part of its name. The default is the first GPU.
    pub fn device(mut self, device: impl Into<String>) -> Self {
        self.opencl.device = Some(device.into());
        self
    }

    /// Makes the backend named `opencl` work on a command queue of your own, and so on its context and its device.
    ///
    /// [`Runner::start`](crate::Runner::start) then takes the buffers of that context as inputs and outputs.
    #[cfg(feature = "opencl")]
    pub fn opencl_queue(mut self, queue: crate::opencl::ExternalQueue) -> Self {
        self.opencl.queue = Some(queue);
        self
    }

    /// Whether the backend named `opencl` times the variants of each convolution and matrix product, and keeps the
    /// fastest. The default is `false`. Results that are on disk already are used in any case.
    pub fn tune(mut self, on: bool) -> Self {
        self.opencl.tune = on;
        self
    }

    /// The folder in which the backend named `opencl` keeps compiled programs and tuning results.
    ///
    /// The default is `INFERRITE_CACHE_DIR`, or else `inferrite` in the user's cache folder.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opencl.cache_dir = Some(folder.into());
        self
    }

    /// Whether the [cache folder](Self::cache_dir) is read and written at all. The default is `true`.
    pub fn disk_cache(mut self, on: bool) -> Self {
        self.opencl.is_disk_cache_off = !on;
        self
    }

    /// The most threads that work on a run, the caller included. Results do not depend on it.
    ///
    /// A run that is too short to gain from them wakes none.
    ///
    /// The default is one for each core of [`affinity`](Self::affinity), or else for each fast physical core that
    /// the process may use, within its container's quota. One of those is left free while other engines run on other threads.
    /// To serve many requests at once, choose 1, and use a
    /// runner on each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = Some(threads);
        self
    }

    /// Makes the engines that this builder and its clones go on to build share their threads, as suits models that run
    /// one after the other.
    ///
    /// Engines with a thread for each core, as by default, share them in any case.
    pub fn share_threads(mut self) -> Self {
        self.settings.thread_group = Some(ThreadGroup::unique());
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

    /// The longest that an idle thread watches for work before it sleeps. The default is 1 ms.
    ///
    /// It does so between the layers of a run, and between runs only while they come back to back. Zero turns spinning
    /// off, which saves power and costs time. With more than the default, threads stay awake through every shorter pause.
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

    /// Makes an output of each run an input of the next, such as a recurrent state or a KV cache.
    ///
    /// The two become a [state](Engine::states), which stays in the runner and on its device: runs neither take nor give
    /// it. It starts as zeros, with the batch size of the first run's inputs. One that the model appends to starts empty,
    /// and grows in place. An output without elements leaves the state as it is.
    pub fn tie(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.settings.ties.push(Tie::new(output, input));
        self
    }

    /// Like [`tie`](Self::tie), for a state that grows along an axis which Inferrite does not find by itself.
    pub fn tie_along(mut self, output: impl Into<String>, input: impl Into<String>, axis: usize) -> Self {
        self.settings.ties.push(Tie::new(output, input).along(axis));
        self
    }

    /// [Ties](Self::tie) each output `present…` to the input `past…` or `past_key_values…` with the same ending, which
    /// is how exporters name a decoder's KV cache. Building fails if the model has no such pair.
    pub fn tie_caches(mut self) -> Self {
        self.settings.tie_caches = true;
        self
    }

    /// The greatest length of the [tied](Self::tie) states that grow, such as a decoder's most tokens.
    ///
    /// A runner makes room for it in its first run, and a run that would pass it fails with an error of the kind
    /// [`Limit`](crate::ErrorKind::Limit). By default the room doubles as needed, which moves the state and takes a
    /// new plan each time.
    pub fn state_capacity(mut self, length: usize) -> Self {
        self.settings.state_capacity = Some(length);
        self
    }

    /// Makes the engine.
    ///
    /// If the model fixes its input shapes, this plans its runs and packs its weights. With dynamic shapes, the
    /// first run with each set of shapes does so.
    pub fn build(&self, model: impl Into<Model>) -> Result<Engine> {
        let StartedBackends { running, absent } = self.start_backends()?;
        let model: Model = model.into();
        let signatures = model.signature_source();
        let inner =
            runtime::Engine::with_signatures(model.graph, signatures, running, self.settings.clone())?;
        Ok(Engine { inner, absent_backends: absent.into() })
    }

    /// Starts the listed backends, as [`build`](Self::build) does for each engine.
    ///
    /// Engines that are given the same ones, through [`backends`](Self::backends), share a device's context and its
    /// compiled programs.
    pub fn start_backends(&self) -> Result<StartedBackends> {
        backends::start(&self.backends, &self.opencl)
    }
}
