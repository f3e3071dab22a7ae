use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inferrite::{DataType, Outputs, Precision, Runner, TensorView};
use inferrite_profiling::Profiler;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use crate::arrays::{Input, Output, cast};
use crate::error::{DeviceError, raise};
use crate::model::Model;
use crate::profile::Profile;
use crate::signals;

/// The process that first used an OpenCL driver, or 0. In its forks, a call of the driver may never return.
static OPENCL_PROCESS: AtomicU32 = AtomicU32::new(0);

/// An engine with a runner for each thread that is calling it. It works only in the process that made it.
#[pyclass(frozen, module = "inferrite._native")]
pub struct Engine {
    engine: inferrite::Engine,
    /// A model with state has one runner, which callers take turns with.
    idle: Mutex<Vec<Runner>>,
    recorder: Option<(Profiler, Dispatch)>,
    #[pyo3(get)]
    process: u32,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    backends: Option<Vec<String>>,
    threads: Option<usize>,
    precision: String,
    device: Option<String>,
    optimize: bool,
    profile: bool,
}

/// A name, NumPy's type, a shape and the flattened array.
type Feed<'py> = (String, String, Vec<usize>, Bound<'py, PyAny>);

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, model: &Model, settings: Settings) -> PyResult<Self> {
        let Settings { backends, threads, precision, device, optimize, profile } = settings;
        let precision =
            precision.parse::<Precision>().map_err(|error| PyValueError::new_err(error.to_string()))?;
        let process = std::process::id();
        let mut builder = inferrite::Engine::builder()
            .precision(precision)
            .passes(optimize)
            .fusion(optimize)
            .limits(model.limits);
        if let Some(backends) = backends {
            if backends.iter().any(|name| name == "opencl") {
                claim_opencl(process)?;
            }
            builder = builder.backends(backends);
        }
        if let Some(threads) = threads {
            builder = builder.threads(threads);
        }
        if let Some(device) = device {
            builder = builder.device(device);
        }
        let recorder = profile.then(Profiler::new).map(|profiler| {
            let dispatch = Dispatch::new(tracing_subscriber::registry().with(profiler.layer()));
            (profiler, dispatch)
        });
        let abandoned = Arc::new(AtomicBool::new(false));
        let build = {
            let (model, recorder, abandoned) = (model.model.clone(), recorder.clone(), abandoned.clone());
            let builder =
                builder.interrupt(move || abandoned.load(Ordering::Relaxed) || signals::should_stop());
            move || recorded(&recorder, || builder.build(model))
        };
        let engine = signals::load(py, &abandoned, build)?.map_err(raise)?;
        Ok(Self { idle: Mutex::new(vec![engine.runner()]), engine, recorder, process })
    }

    fn run(&self, py: Python<'_>, feeds: Vec<Feed<'_>>) -> PyResult<Vec<Output>> {
        let hold = |(name, typestr, shape, flat): Feed<'_>| Ok((name, Input::new(&typestr, &shape, &flat)?));
        let inputs = feeds.into_iter().map(hold).collect::<PyResult<Vec<_>>>()?;
        signals::run(py, self, || recorded(&self.recorder, || self.run_arrays(&inputs)))?.map_err(raise)
    }

    fn reset_state(&self, py: Python<'_>) -> PyResult<()> {
        signals::run(py, self, || self.idle().iter_mut().for_each(Runner::reset_state))
    }

    fn take_profile(&self) -> Option<Profile> {
        self.recorder.as_ref().map(|(profiler, _)| Profile(profiler.take()))
    }

    #[getter]
    fn threads(&self) -> usize {
        self.engine.threads()
    }

    #[getter]
    fn backends(&self) -> Vec<&str> {
        self.engine.backends().iter().map(|backend| backend.name()).collect()
    }
}

impl Engine {
    fn run_arrays(&self, inputs: &[(String, Input)]) -> inferrite::Result<Vec<Output>> {
        let takes_bf16 = |name: &str| {
            let optional = self.engine.graph().optional_inputs().iter().map(|input| &input.port);
            let port = self.engine.inputs().iter().chain(optional).find(|port| port.name == name);
            port.is_some_and(|port| port.element == Some(DataType::BF16.into()))
        };
        let mut views = Vec::new();
        for (name, input) in inputs {
            let view = input.view()?;
            let is_rounded = view.info().dtype().is_float() && takes_bf16(name);
            views.push((name, is_rounded.then(|| cast(&view, DataType::BF16)).transpose()?, view));
        }
        let views = views
            .iter()
            .map(|(name, rounded, view)| (name, rounded.as_ref().map_or(view.into(), Into::into)));
        let outputs = self.run_views(views)?.into_tensors();
        Ok(outputs.into_iter().map(Output::new).collect::<Result<_, _>>()?)
    }

    fn run_views<'a>(
        &self,
        inputs: impl Iterator<Item = (impl AsRef<str>, TensorView<'a>)>,
    ) -> inferrite::runtime::Result<Outputs> {
        if !self.engine.graph().states().is_empty() {
            return self.idle()[0].run(inputs);
        }
        let mut runner = self.idle().pop().unwrap_or_else(|| self.engine.runner());
        let outputs = runner.run(inputs);
        self.idle().push(runner);
        outputs
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Runner>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Engine {
    /// A fork has none of the threads and devices that dropping these would wait for.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget((self.engine.clone(), std::mem::take(&mut self.idle)));
        }
    }
}

fn claim_opencl(process: u32) -> PyResult<()> {
    match OPENCL_PROCESS.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed) {
        Err(first) if first != process => Err(DeviceError::new_err(
            "OpenCL does not work after a fork of a process that has used it: start workers with \
             multiprocessing's \"spawn\" method, or make the first OpenCL engine after forking",
        )),
        _ => Ok(()),
    }
}

fn recorded<T>(recorder: &Option<(Profiler, Dispatch)>, work: impl FnOnce() -> T) -> T {
    let _subscriber = recorder.as_ref().map(|(_, dispatch)| tracing::dispatcher::set_default(dispatch));
    work()
}
