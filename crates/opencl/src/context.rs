//! An open device, with what all workloads on it share: compiled programs, the disk cache and the tuner's lock.
//!
//! To the runtime, the context is the backend's memory [`Domain`]: it allocates buffers and makes queues.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use inferrite_core::backend::{self, DeviceBuffer, Domain, Region};

use crate::codegen::ALIGNMENT;
use crate::disk_cache::DiskCache;
use crate::driver::{OpenDevice, Queue};
use crate::mutex::lock;
use crate::programs::ProgramCache;
use crate::{CacheDir, DeviceInfo, Error, ExternalQueue};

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
    /// A command queue of your own for all runners, on its context and its device. Without it, the backend makes
    /// a context, and each runner a queue. It rules out [`device`](Self::device).
    pub queue: Option<ExternalQueue>,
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

    /// Sets [`queue`](Self::queue).
    #[must_use]
    pub fn with_queue(self, queue: ExternalQueue) -> Self {
        Self { queue: Some(queue), ..self }
    }
}

/// A device and the programs compiled for it. Cloning shares both, so that several engines compile once.
#[derive(Clone)]
pub struct CompileContext(Arc<Shared>);

struct Shared {
    device: Arc<OpenDevice>,
    disk_cache: Arc<DiskCache>,
    programs: ProgramCache,
    /// Held while kernels are timed. It is `None` unless [`Options::tune`] is set.
    tuner_lock: Option<Mutex<()>>,
    /// See [`Options::queue`].
    external_queue: Option<ExternalQueue>,
}

impl CompileContext {
    /// Opens a device.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let external_queue = options.queue.clone();
        let device = Arc::new(match (&external_queue, options.device.as_deref()) {
            (None, wanted) => OpenDevice::open(wanted)?,
            (Some(queue), None) => OpenDevice::of_queue(queue)?,
            (Some(_), Some(_)) => return Err(Error::UnusableQueue("it has its own device, so choose none")),
        });
        let disk_cache = Arc::new(DiskCache::new(&options.cache, &device.info));
        let programs = ProgramCache::new(device.clone(), disk_cache.clone())?;
        let tuner_lock = options.tune.then(Mutex::default);
        Ok(Self(Arc::new(Shared { device, disk_cache, programs, tuner_lock, external_queue })))
    }

    /// The device that it opened.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.device.info
    }

    pub(crate) fn driver(&self) -> &Arc<OpenDevice> {
        &self.0.device
    }

    pub(crate) fn disk_cache(&self) -> &DiskCache {
        &self.0.disk_cache
    }

    pub(crate) fn programs(&self) -> &ProgramCache {
        &self.0.programs
    }

    /// Waits until no other thread is timing kernels, which would disturb the times. `None` if tuning is off.
    pub(crate) fn lock_tuner(&self) -> Option<MutexGuard<'_, ()>> {
        self.0.tuner_lock.as_ref().map(lock)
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
        Ok(Arc::new(self.driver().upload_constant(contents)?))
    }

    fn queue(&self, timed: bool) -> inferrite_core::Result<Box<dyn backend::Queue>> {
        Ok(Box::new(match &self.0.external_queue {
            Some(queue) => Queue::external(self.driver(), queue, timed)?,
            None => Queue::new(self.driver(), timed)?,
        }))
    }

    fn check_callers_region(&self, region: &Region, is_output: bool) -> inferrite_core::Result<()> {
        Ok(self.driver().check_callers_region(region, is_output)?)
    }
}

impl fmt::Debug for CompileContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompileContext").field(self.device()).finish()
    }
}
