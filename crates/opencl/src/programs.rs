//! The programs of one device, each compiled once.
//!
//! A program is known by its whole source text. That holds the kernel's file, its macros and its epilogue, but no
//! sizes or coefficients, which are arguments. So layers, input shapes and engines share a program whenever they
//! generate the same text.
//!
//! ```text
//! planning   register(text) -> the program with this text, or a new one that joins the waiting list
//! binding    built(program) -> in memory already?
//!                              else on disk, under the text?     (see disk_cache.rs)
//!                              else compile it, and write the driver's binary to disk
//! ```
//!
//! Planning compiles nothing, unless it tunes. So when the first program is needed, those of the whole plan are
//! waiting, and all cores compile them at once.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use crate::Error;
use crate::disk_cache::DiskCache;
use crate::driver::{BuiltProgram, OpenDevice};
use crate::mutex::lock;

/// The stack of a thread that compiles. Compilers recurse deeply.
const COMPILER_STACK_BYTES: usize = 8 << 20;

/// Every program that has been generated for a device. None is ever dropped.
pub(crate) struct ProgramCache {
    device: Arc<OpenDevice>,
    disk_cache: Arc<DiskCache>,
    by_source: Mutex<HashMap<Arc<str>, Arc<LazyProgram>>>,
    /// The programs that no thread has begun to build.
    waiting: Mutex<Vec<Arc<LazyProgram>>>,
}

/// The source of a program with one kernel, which is built when it is first needed.
pub(crate) struct LazyProgram {
    pub kernel_name: &'static str,
    source: Arc<str>,
    /// A failure is kept too, and is reported by each layer that needs the program.
    built: OnceLock<Result<BuiltProgram, Error>>,
}

impl ProgramCache {
    pub fn new(device: Arc<OpenDevice>, disk_cache: Arc<DiskCache>) -> Self {
        Self { device, disk_cache, by_source: Mutex::default(), waiting: Mutex::default() }
    }

    /// The program with this source. A new one is not built yet.
    pub fn register(&self, kernel_name: &'static str, source: String) -> Arc<LazyProgram> {
        if let Ok(d) = std::env::var("DEV_DUMP") { use std::hash::*; let mut h = DefaultHasher::new(); source.hash(&mut h); std::fs::write(format!("{d}/{kernel_name}-{:x}.cl", h.finish() as u32), &source).unwrap(); } // DEV
        let mut by_source = lock(&self.by_source);
        let program = by_source.entry(source.into()).or_insert_with_key(|source| {
            let program =
                Arc::new(LazyProgram { kernel_name, source: source.clone(), built: OnceLock::new() });
            lock(&self.waiting).push(program.clone());
            program
        });
        program.clone()
    }

    /// The built form of a program. If there is none yet, all waiting programs are built now.
    pub fn built<'a>(&self, program: &'a LazyProgram) -> Result<&'a BuiltProgram, Error> {
        if program.built.get().is_none() {
            self.build_all_waiting();
        }
        // Another caller may have taken it off the list, in which case this waits for that one.
        self.build_once(program).as_ref().map_err(Error::clone)
    }

    fn build_all_waiting(&self) {
        let next_waiting = || lock(&self.waiting).pop();
        let work = || {
            while let Some(program) = next_waiting() {
                self.build_once(&program);
            }
        };
        let threads = self.max_compiler_threads().min(lock(&self.waiting).len());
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

    fn build_once<'a>(&self, program: &'a LazyProgram) -> &'a Result<BuiltProgram, Error> {
        program.built.get_or_init(|| self.load_or_compile(program))
    }

    fn load_or_compile(&self, program: &LazyProgram) -> Result<BuiltProgram, Error> {
        if let Some(binary) = self.disk_cache.read(&program.source)
            && let Some(loaded) = self.device.load(&binary)
        {
            return Ok(loaded);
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
