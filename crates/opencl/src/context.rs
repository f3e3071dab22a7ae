use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fmt, thread};

use inferrite_core::backend::{self, DeviceBuffer, Domain};

use crate::cache::Cache;
use crate::codegen::ALIGNMENT;
use crate::driver::{Compiled, Device, Queue};
use crate::{CacheDir, DeviceInfo, Error};

/// The settings of a [`CompileContext`].
///
/// Releases add fields, so use the `with_` methods, or end a literal with `..Options::default()`.
///
/// ```
/// use inferrite_opencl::{CacheDir, Options};
///
/// let options = Options::default().with_device("nvidia").with_cache(CacheDir::Off).with_tune(true);
/// assert_eq!(options.device.as_deref(), Some("nvidia"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// An index into [`devices`](crate::devices), or a part of a device's name in any case. Without it, the
    /// first device is taken, which is a GPU if there is one.
    pub device: Option<String>,
    /// Where compiled programs and tuning results are kept.
    pub cache: CacheDir,
    /// Whether the variants of each convolution and matrix product are timed, unless the cache knows the
    /// fastest. What the cache knows is used in any case.
    pub tune: bool,
}

impl Options {
    /// Sets [`device`](Self::device).
    #[must_use]
    pub fn with_device(self, device: impl Into<String>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// Sets [`cache`](Self::cache).
    #[must_use]
    pub fn with_cache(self, cache: CacheDir) -> Self {
        Self { cache, ..self }
    }

    /// Sets [`tune`](Self::tune).
    #[must_use]
    pub fn with_tune(self, tune: bool) -> Self {
        Self { tune, ..self }
    }
}

/// A device and the programs compiled for it. Cloning shares both, so that several engines compile once.
#[derive(Clone)]
pub struct CompileContext(Arc<Shared>);

struct Shared {
    device: Arc<Device>,
    cache: Cache,
    tuning: Option<Mutex<()>>,
    programs: Mutex<HashMap<Arc<str>, Arc<Program>>>,
    unbuilt: Mutex<Vec<Arc<Program>>>,
}

/// A kernel's source, and what came of building it.
pub(crate) struct Program {
    pub kernel: &'static str,
    source: Arc<str>,
    built: OnceLock<Result<Compiled, Error>>,
}

impl CompileContext {
    /// Opens a device.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let device = Arc::new(Device::open(options.device.as_deref())?);
        let cache = Cache::new(&options.cache, &device.info);
        let (programs, unbuilt) = Default::default();
        Ok(Self(Arc::new(Shared {
            device,
            cache,
            tuning: options.tune.then(Mutex::default),
            programs,
            unbuilt,
        })))
    }

    /// The device that it opened.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.device.info
    }

    pub(crate) fn driver(&self) -> &Arc<Device> {
        &self.0.device
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// If the tuner is on, keeps other threads from timing kernels meanwhile.
    pub(crate) fn turn_to_tune(&self) -> Option<MutexGuard<'_, ()>> {
        self.0.tuning.as_ref().map(lock)
    }

    /// The program with this source. It is not built until some program is needed.
    pub(crate) fn program(&self, kernel: &'static str, source: String) -> Arc<Program> {
        let mut programs = lock(&self.0.programs);
        let entry = programs.entry(source.into()).or_insert_with_key(|source| {
            let program = Arc::new(Program { kernel, source: source.clone(), built: OnceLock::new() });
            lock(&self.0.unbuilt).push(program.clone());
            program
        });
        entry.clone()
    }

    /// Builds a program, and side by side with it all others that are waiting.
    pub(crate) fn compiled<'a>(&self, program: &'a Program) -> Result<&'a Compiled, Error> {
        if program.built.get().is_none() {
            let next = || lock(&self.0.unbuilt).pop();
            let work = || std::iter::from_fn(next).for_each(|program| drop(self.build(&program)));
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            // The simulator's compiler is not thread-safe, although OpenCL requires it.
            let most = if self.device().platform == "Oclgrind" { 1 } else { cores };
            let threads = most.min(lock(&self.0.unbuilt).len());
            thread::scope(|scope| {
                // Compilers recurse deeply. A thread that cannot be started leaves its share to the others.
                let helper = || thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work).ok();
                (1..threads).for_each(|_| drop(helper()));
                work();
            });
        }
        self.build(program)
    }

    fn build<'a>(&self, program: &'a Program) -> Result<&'a Compiled, Error> {
        let Shared { device, cache, .. } = &*self.0;
        let built = program.built.get_or_init(|| {
            if let Some(cached) = cache.read(&program.source).and_then(|binary| device.load(&binary)) {
                return Ok(cached);
            }
            let compiled = device.compile(program.kernel, &program.source)?;
            if let Some(binary) = cache.is_on().then(|| compiled.binary()).flatten() {
                cache.write(&program.source, &binary);
            }
            Ok(compiled)
        });
        built.as_ref().map_err(Error::clone)
    }
}

impl Domain for CompileContext {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn max_allocation(&self) -> usize {
        self.device().max_allocation
    }

    fn allocate(&self, bytes: usize) -> inferrite_core::Result<DeviceBuffer> {
        Ok(Arc::new(self.driver().allocate(bytes)?))
    }

    fn allocate_constant(&self, contents: &[u8]) -> inferrite_core::Result<DeviceBuffer> {
        Ok(Arc::new(self.driver().constant(contents)?))
    }

    fn queue(&self, timed: bool) -> inferrite_core::Result<Box<dyn backend::Queue>> {
        Ok(Box::new(Queue::new(self.driver(), timed)?))
    }
}

impl fmt::Debug for CompileContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompileContext").field(self.device()).finish()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
