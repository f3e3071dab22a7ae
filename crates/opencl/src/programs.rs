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
use std::{env, thread};

use crate::Error;
use crate::disk_cache::DiskCache;
use crate::driver::{BuiltProgram, KernelLimits, OpenDevice};
use crate::mutex::lock;

/// The stack of a thread that compiles. Compilers recurse deeply.
const COMPILER_STACK_BYTES: usize = 8 << 20;

/// The variable that caps the work-group limit of every kernel, to try on any device what a phone's driver may do.
const STAND_IN_VARIABLE: &str = "INFERRITE_OPENCL_MAX_GROUP";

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
        let stand_in_limit =
            parse_limit(&env::var_os(STAND_IN_VARIABLE).unwrap_or_default().to_string_lossy())?.into();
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
    pub fn register(&self, kernel_name: &'static str, source: String) -> Arc<LazyProgram> {
        if let Ok(d) = std::env::var("DEV_DUMP") { use std::hash::*; let mut h = DefaultHasher::new(); source.hash(&mut h); std::fs::write(format!("{d}/{kernel_name}-{:x}.cl", h.finish() as u32), &source).unwrap(); } // DEV
        let mut by_source = lock(&self.by_source);
        let program = by_source.entry(source.into()).or_insert_with_key(|source| {
            let program = Arc::new(LazyProgram {
                kernel_name,
                source: source.clone(),
                built: OnceLock::new(),
                is_failure_saved: false.into(),
            });
            lock(&self.waiting).push(program.clone());
            program
        });
        program.clone()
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

/// The limit that a value of [`STAND_IN_VARIABLE`] sets. An empty one sets none.
fn parse_limit(value: &str) -> Result<usize, Error> {
    if value.is_empty() {
        return Ok(usize::MAX);
    }
    value.parse().map(NonZero::get).map_err(|_| Error::BadGroupLimit(value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::parse_limit;

    #[test]
    fn a_stand_in_limit_is_a_number_above_zero() {
        assert_eq!(["64", ""].map(|value| parse_limit(value).ok()), [Some(64), Some(usize::MAX)]);
        for value in ["0", "-1", "many"] {
            assert!(parse_limit(value).unwrap_err().to_string().ends_with(&format!("but is {value:?}")));
        }
    }
}
