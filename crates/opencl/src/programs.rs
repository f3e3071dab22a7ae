//! The programs of one device, each compiled once.
//!
//! A program is known by its whole source text. That holds the kernel's file, its macros and its epilogue, but no
//! sizes or coefficients, which are arguments. So layers, input shapes and engines share a program whenever they
//! generate the same text.
//!
//! ```text
//! making a workload   register(text) -> the program with this text, or a new one that joins the waiting list
//! building it         built(program) -> in memory already?
//!                                       else on disk, under the text?     (see disk_cache.rs)
//!                                       else compile it, and write the driver's binary to disk
//!                                       then ask the driver for its kernel's limits
//! ```
//!
//! Making a workload compiles nothing, unless it tunes. So when the first program is needed, those of the whole plan
//! are waiting, and the engine's number of threads compile them at once.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use crate::disk_cache::DiskCache;
use crate::driver::{BuiltProgram, KernelLimits, OpenDevice};
use crate::mutex::lock;
use crate::{Error, environment};

/// The stack of a thread that compiles. Compilers recurse deeply.
const COMPILER_STACK_BYTES: usize = 8 << 20;

/// Every program that has been generated for a device. None is ever dropped.
pub(crate) struct ProgramCache {
    device: Arc<OpenDevice>,
    disk_cache: Arc<DiskCache>,
    by_source: Mutex<HashMap<Arc<str>, Arc<LazyProgram>>>,
    /// The programs that no thread has begun to build.
    waiting: Mutex<Vec<Arc<LazyProgram>>>,
    /// See [`Self::stand_in_limit`].
    stand_in_limit: AtomicUsize,
}

/// The source of a program with one kernel, which is built when it is first needed.
pub(crate) struct LazyProgram {
    pub kernel_name: &'static str,
    source: Arc<str>,
    /// A failure is kept too, so that no layer tries the program again.
    built: OnceLock<Result<MeasuredProgram, Error>>,
    /// Whether the disk cache has its failure.
    is_failure_saved: AtomicBool,
}

/// A built program, and what the driver says of its kernel.
pub(crate) struct MeasuredProgram {
    pub program: BuiltProgram,
    pub limits: KernelLimits,
}

impl LazyProgram {
    /// What came of building it, if that has been tried.
    pub fn outcome(&self) -> Option<&Result<MeasuredProgram, Error>> {
        self.built.get()
    }

    /// The key in the disk cache of the log of a failed build.
    fn failure_key(&self) -> String {
        format!("failure of {}", self.source)
    }
}

impl ProgramCache {
    pub fn new(device: Arc<OpenDevice>, disk_cache: Arc<DiskCache>) -> Result<Self, Error> {
        let stand_in_limit = environment::stand_in_limit()?.into();
        Ok(Self {
            device,
            disk_cache,
            by_source: Mutex::default(),
            waiting: Mutex::default(),
            stand_in_limit,
        })
    }

    /// The most work-items in a group that any kernel is taken to allow, whatever the driver says.
    pub fn stand_in_limit(&self) -> usize {
        self.stand_in_limit.load(Ordering::Relaxed)
    }

    /// Sets what [`STAND_IN_VARIABLE`] does, for this context alone.
    #[cfg(test)]
    pub fn set_stand_in_limit(&self, work_items: usize) {
        self.stand_in_limit.store(work_items, Ordering::Relaxed);
    }

    /// The program with this source. A new one is not built yet.
    pub fn register(&self, kernel_name: &'static str, source: String) -> Result<Arc<LazyProgram>, Error> {
        let mut by_source = lock(&self.by_source);
        if let Some(known) = by_source.get(source.as_str()) {
            return Ok(known.clone());
        }
        environment::save_source(kernel_name, &source)?;
        let program = Arc::new(LazyProgram {
            kernel_name,
            source: source.into(),
            built: OnceLock::new(),
            is_failure_saved: false.into(),
        });
        by_source.insert(program.source.clone(), program.clone());
        lock(&self.waiting).push(program.clone());
        Ok(program)
    }

    /// The built form of a program. If there is none yet, all waiting programs are built now, on up to `threads`.
    pub fn built<'a>(&self, program: &'a LazyProgram, threads: usize) -> Result<&'a MeasuredProgram, Error> {
        if program.built.get().is_none() {
            self.build_all_waiting(threads);
        }
        // Another caller may have taken it off the list, in which case this waits for that one.
        self.build_once(program).as_ref().map_err(Error::clone)
    }

    /// Spares later processes a program that the compiler has refused.
    ///
    /// It is for when another variant has built in its place. Until then the compiler itself may be at fault, as on a
    /// full disk, and that must not outlast the process.
    pub fn save_failure(&self, program: &LazyProgram) {
        if let Some(Err(Error::Build { log, .. })) = program.outcome()
            && !program.is_failure_saved.swap(true, Ordering::Relaxed)
        {
            self.disk_cache.write(&program.failure_key(), log.as_bytes());
        }
    }

    /// Builds the programs that no thread has begun, on up to so many threads.
    pub fn build_all_waiting(&self, threads: usize) {
        let next_waiting = || lock(&self.waiting).pop();
        let work = || {
            while let Some(program) = next_waiting() {
                self.build_once(&program);
            }
        };
        let threads = threads.min(self.max_compiler_threads()).min(lock(&self.waiting).len());
        thread::scope(|scope| {
            for _ in 1..threads {
                // A thread that cannot be started leaves its share to the others.
                thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work).ok();
            }
            work();
        });
    }

    fn max_compiler_threads(&self) -> usize {
        // The simulator's compiler is not thread-safe, although OpenCL requires it.
        if self.device.info.platform == "Oclgrind" {
            return 1;
        }
        thread::available_parallelism().map_or(1, NonZero::get)
    }

    fn build_once<'a>(&self, program: &'a LazyProgram) -> &'a Result<MeasuredProgram, Error> {
        program.built.get_or_init(|| {
            let built = self.load_or_compile(program)?;
            Ok(MeasuredProgram {
                limits: self.device.kernel_limits(&built, program.kernel_name)?,
                program: built,
            })
        })
    }

    fn load_or_compile(&self, program: &LazyProgram) -> Result<BuiltProgram, Error> {
        if let Some(binary) = self.disk_cache.read(&program.source)
            && let Some(loaded) = self.device.load(&binary)
        {
            return Ok(loaded);
        }
        if let Some(log) = self.disk_cache.read(&program.failure_key()) {
            program.is_failure_saved.store(true, Ordering::Relaxed);
            return Err(Error::Build {
                kernel: program.kernel_name,
                log: String::from_utf8_lossy(&log).into(),
            });
        }
        let compiled = self.device.compile(program.kernel_name, &program.source)?;
        // Asking for the binary can cost a second compilation, so it is done only if it can be kept.
        if self.disk_cache.is_on()
            && let Some(binary) = compiled.binary()
        {
            self.disk_cache.write(&program.source, &binary);
        }
        Ok(compiled)
    }
}
