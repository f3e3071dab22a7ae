//! An engine that any number of Python threads can call at once, without the GIL.
//!
//! Each object here is one signature with one state. Those that are made from it share its weights and threads.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use inferrite::runtime::Result;
use inferrite::tflite::VARIABLE_TENSOR_PREFIX;
use inferrite::{AbsentBackend, DataType, EngineBuilder, Precision, Runner, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{FlatArray, HeldInput, OwnedArray};
use crate::error::to_exception;
use crate::model::{DeclaredPort, Model};
use crate::profile::{Profile, Recorder};
use crate::runners::Runners;
use crate::spares::Spares;
use crate::{opencl, signals};

/// It works only in the process that made it. After a `fork`, `_per_process.py` makes another.
#[pyclass(frozen, module = "inferrite._native")]
pub struct Engine {
    /// With the inputs and outputs of `signature`.
    engine: inferrite::Engine,
    /// `None` is the graph that the engine was built with.
    signature: Option<String>,
    runners: Arc<Runners>,
    spares: Arc<Spares>,
    /// The types of the inputs and states that declare one.
    dtypes: BTreeMap<String, DataType>,
    family: Arc<Family>,
}

/// What is the same for all objects that come from one build.
struct Family {
    /// Present with `profile=True`.
    recorder: Option<Recorder>,
    /// The id of the process that built it.
    process: u32,
}

/// The arguments of `inferrite.Engine` that are not about reading the model, from a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct EngineArguments {
    backends: Option<Vec<String>>,
    threads: Option<usize>,
    precision: String,
    device: Option<String>,
    /// In seconds.
    spin: Option<f64>,
    affinity: Option<Vec<usize>>,
    tune: bool,
    cache_dir: Option<PathBuf>,
    disk_cache: bool,
    optimize: bool,
    profile: bool,
    /// For each output, its input and any axis along which they grow.
    tie: BTreeMap<String, (String, Option<usize>)>,
    tie_caches: bool,
    state_capacity: Option<usize>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, model: &Model, settings: EngineArguments) -> PyResult<Self> {
        let recorder = settings.profile.then(Recorder::new);
        let builder = settings.into_builder()?.limits(model.limits);
        Self::build(py, model.model.clone(), builder, recorder)
    }

    /// Another signature, with the same state.
    fn signature(&self, py: Python<'_>, key: Option<String>) -> PyResult<Self> {
        let engine = self.call(py, || self.engine.signature(key.as_deref()))?;
        Ok(Self::of(engine, key, self.runners.clone(), self.family.clone()))
    }

    /// The same signature, with a state of its own.
    fn with_new_state(&self) -> Self {
        let runners = Arc::new(Runners::new(&self.engine));
        Self::of(self.engine.clone(), self.signature.clone(), runners, self.family.clone())
    }

    /// Runs on a dict of values, and gives NumPy's arrays. `convert(name, value)` makes a [`FlatArray`] of any value that
    /// cannot be read as it is.
    fn run<'py>(
        &self,
        py: Python<'py>,
        feed: &Bound<'py, PyDict>,
        convert: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut inputs = Vec::with_capacity(feed.len());
        // Converting runs Python's code, which might change the dict.
        for (key, value) in Vec::from_iter(feed) {
            let name: PyBackedStr = key.extract()?;
            let input = match self.dtypes.get(&*name).and_then(|&dtype| HeldInput::if_ready(&value, dtype)) {
                Some(input) => input,
                None => HeldInput::new(convert.call1((key, value))?.extract()?)?,
            };
            inputs.push((name, input));
        }
        let outputs = self.with_a_runner(py, |runner| {
            let mut named = Vec::with_capacity(inputs.len());
            for (name, input) in &mut inputs {
                self.convert(name, input)?;
                named.push((&**name, input.view()?));
            }
            self.spares.reuse_in(runner, |runner| runner.run(named))
        })?;
        outputs.into_iter().map(|output| output.into_numpy(py)).collect()
    }

    /// Plans for inputs like these, and gives an array for each output whose shape follows from theirs.
    fn allocate_outputs(
        &self,
        py: Python<'_>,
        inputs: Vec<PyRef<'_, OwnedArray>>,
    ) -> PyResult<Vec<Option<OwnedArray>>> {
        let infos: Vec<_> = inputs.iter().map(|input| input.tensor.info().clone()).collect();
        let outputs = self.call(py, || self.engine.outputs_for(&infos))?;
        let allocate = |info| Tensor::zeros(info).map(OwnedArray::from).map_err(to_exception);
        outputs.into_iter().map(|info| info.map(allocate).transpose()).collect()
    }

    /// Runs on arrays in the model's order, and writes to those that [`Self::allocate_outputs`] gave.
    fn run_into(
        &self,
        py: Python<'_>,
        inputs: Vec<PyRef<'_, OwnedArray>>,
        mut outputs: Vec<PyRefMut<'_, OwnedArray>>,
    ) -> PyResult<()> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.tensor.view()).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| output.tensor.view_mut()).collect();
        self.with_a_runner(py, |runner| runner.run_into(&inputs, &mut outputs))
    }

    /// Runs on arrays in the model's order, and gives new ones. It is for outputs whose shapes only a run can tell.
    fn run_ordered(&self, py: Python<'_>, inputs: Vec<PyRef<'_, OwnedArray>>) -> PyResult<Vec<OwnedArray>> {
        let names = self.engine.inputs().iter().map(|port| &port.name);
        let named: Vec<_> = names.zip(inputs.iter().map(|input| input.tensor.view())).collect();
        let outputs = self.with_a_runner(py, |runner| runner.run(named))?;
        Ok(outputs.into_tensors().into_iter().map(OwnedArray::from).collect())
    }

    fn inputs(&self) -> Vec<DeclaredPort> {
        self.engine.inputs().iter().map(DeclaredPort::new).collect()
    }

    fn optional_inputs(&self) -> Vec<DeclaredPort> {
        self.engine.graph().optional_inputs().iter().map(|input| DeclaredPort::new(&input.port)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> Vec<DeclaredPort> {
        // The first call may fold constants, and wait for another thread's planning.
        py.detach(|| self.engine.outputs()).iter().map(DeclaredPort::new).collect()
    }

    fn output_names(&self) -> &[String] {
        self.engine.output_names()
    }

    fn states(&self) -> Vec<DeclaredPort> {
        self.engine.states().iter().map(|state| DeclaredPort::new(&state.port)).collect()
    }

    fn state<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.with_a_runner(py, |runner| Ok(OwnedArray::new(runner.state(name)?, None)?))?.into_numpy(py)
    }

    fn set_state(&self, py: Python<'_>, name: &str, array: FlatArray<'_>) -> PyResult<()> {
        let mut array = HeldInput::new(array)?;
        self.with_a_runner(py, |runner| {
            self.convert(name, &mut array)?;
            runner.set_state(name, array.view()?)
        })
    }

    fn state_length(&self, py: Python<'_>) -> PyResult<usize> {
        self.with_a_runner(py, |runner| Ok(runner.state_length()))
    }

    fn truncate_state(&self, py: Python<'_>, length: usize) -> PyResult<()> {
        self.with_a_runner(py, |runner| runner.truncate_state(length))
    }

    /// Resets the states of a TFLite signature's recurrent operators, and leaves its resource variables.
    fn reset_variable_tensors(&self, py: Python<'_>) -> PyResult<()> {
        let states = self.engine.graph().states().iter();
        let mut tensors = states.filter(|state| state.name.starts_with(VARIABLE_TENSOR_PREFIX));
        self.with_a_runner(py, |runner| {
            tensors.try_for_each(|state| runner.set_state(&state.name, state.initial.read()?.view()))
        })
    }

    fn reset_state(&self, py: Python<'_>) -> PyResult<()> {
        signals::run(py, &*self.family, || self.runners.reset_state())
    }

    fn take_profile(&self) -> Option<Profile> {
        self.family.recorder.as_ref().map(Recorder::take)
    }

    #[getter]
    fn process(&self) -> u32 {
        self.family.process
    }

    #[getter]
    fn signatures(&self) -> &[String] {
        self.engine.signatures()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.engine.threads()
    }

    #[getter]
    fn absent_backends(&self) -> Vec<(&'static str, String)> {
        absent_entries(self.engine.absent_backends())
    }

    #[getter]
    fn backends(&self) -> Vec<&str> {
        self.engine.backends().iter().map(|backend| backend.name()).collect()
    }
}

impl Engine {
    pub fn build(
        py: Python<'_>,
        model: inferrite::Model,
        builder: EngineBuilder,
        recorder: Option<Recorder>,
    ) -> PyResult<Self> {
        let abandoned = Arc::new(AtomicBool::new(false));
        let builder = interruptible(builder, abandoned.clone());
        let build = {
            let recorder = recorder.clone();
            move || {
                let _recording = recorder.as_ref().map(Recorder::record_this_thread);
                builder.build(model)
            }
        };
        let engine = signals::load(py, &abandoned, build)?.map_err(to_exception)?;
        opencl::release_if_absent(engine.absent_backends());
        let runners = Arc::new(Runners::new(&engine));
        Ok(Self::of(engine, None, runners, Arc::new(Family { recorder, process: std::process::id() })))
    }

    fn of(
        engine: inferrite::Engine,
        signature: Option<String>,
        runners: Arc<Runners>,
        family: Arc<Family>,
    ) -> Self {
        let optional = engine.graph().optional_inputs().iter().map(|input| &input.port);
        let ports =
            engine.inputs().iter().chain(optional).chain(engine.states().iter().map(|state| &state.port));
        let dtypes =
            ports.filter_map(|port| Some((port.name.clone(), port.element.as_ref()?.dtype))).collect();
        Self { engine, signature, runners, spares: Arc::default(), dtypes, family }
    }

    /// Does `work` without the GIL, where signals can stop it and the profile records it.
    fn call<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        let recorded = || {
            let _recording = self.family.recorder.as_ref().map(Recorder::record_this_thread);
            work()
        };
        signals::run(py, &*self.family, recorded)?.map_err(to_exception)
    }

    fn with_a_runner<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Runner) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.call(py, || self.runners.lend(&self.engine, self.signature.as_deref(), work))
    }

    /// Gives an array the type of the input or state that it is for, where NumPy lacks that.
    fn convert(&self, name: &str, array: &mut HeldInput) -> Result<()> {
        if self.dtypes.get(name) == Some(&DataType::BF16) {
            array.round_to_bf16()?;
        }
        Ok(())
    }
}

impl Drop for Engine {
    /// In a forked child, leaks the engine: dropping it would wait for threads and devices that only the parent has.
    fn drop(&mut self) {
        if self.family.process != std::process::id() {
            std::mem::forget((self.engine.clone(), self.runners.clone()));
        }
    }
}

impl EngineArguments {
    pub fn into_builder(self) -> PyResult<EngineBuilder> {
        let precision = self.precision.parse::<Precision>().map_err(to_exception)?;
        let mut builder =
            inferrite::Engine::builder().precision(precision).passes(self.optimize).fusion(self.optimize);
        if let Some(backends) = self.backends {
            opencl::claim_if_listed(&backends)?;
            builder = builder.backends(backends);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(device) = self.device {
            builder = builder.device(device);
        }
        if let Some(seconds) = self.spin {
            let spin = Duration::try_from_secs_f64(seconds);
            builder = builder
                .spin(spin.map_err(|_| PyValueError::new_err(format!("spin cannot be {seconds} seconds")))?);
        }
        if let Some(cores) = self.affinity {
            builder = builder.affinity(cores);
        }
        if let Some(folder) = self.cache_dir {
            builder = builder.cache_dir(folder);
        }
        for (output, (input, axis)) in self.tie {
            builder = match axis {
                Some(axis) => builder.tie_along(output, input, axis),
                None => builder.tie(output, input),
            };
        }
        if self.tie_caches {
            builder = builder.tie_caches();
        }
        if let Some(length) = self.state_capacity {
            builder = builder.state_capacity(length);
        }
        Ok(builder.tune(self.tune).disk_cache(self.disk_cache))
    }
}

/// Makes a build stop when its caller has given up, and later runs when a signal's handler has raised.
pub fn interruptible(builder: EngineBuilder, abandoned: Arc<AtomicBool>) -> EngineBuilder {
    builder.interrupt(move || abandoned.load(Ordering::Relaxed) || signals::should_stop())
}

/// The name of each absent backend, and the reason.
pub fn absent_entries(absent: &[AbsentBackend]) -> Vec<(&'static str, String)> {
    absent.iter().map(|backend| (backend.name, backend.reason.clone())).collect()
}
