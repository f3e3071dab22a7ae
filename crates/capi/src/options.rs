//! [`InferriteOptions`], which can gain fields without breaking a program that is already compiled.
//!
//! The library is always told how large the caller's struct is. The header's `inferrite_engine_open` is an inline
//! function that passes `sizeof(InferriteOptions)`, as its compiler saw it, to `inferrite_engine_open_sized`:
//!
//! ```text
//! this library     │ backends … max_memory │ limits … │
//! older caller     │ backends … max_memory │                     the missing fields count as zero: their defaults
//! newer caller     │ backends … max_memory │ limits … │ later │  accepted only if the unknown fields are zero
//! ```
//!
//! So a new field goes at the end, has zero for its default, and is as wide as a pointer, so that the struct has no
//! padding. Programs compiled with release 0.1's header, which passes no size, enter through `release_0_1`.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use inferrite::{Engine, EngineBuilder, LoadOptions, Precision};

use crate::device_memory::CallersQueue;
use crate::pointers::{read_sized, text};
use crate::status::{Failure, Result};

/// The `spin_us` with which idle threads sleep at once.
pub const INFERRITE_NO_SPIN: isize = -1;

/// How an engine is made. Zero or NULL in a field means its default.
///
/// Releases may add fields at the end, so start from a zeroed struct.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct InferriteOptions {
    /// The only backends that may run layers, the preferred one first. The default is "simd,reference".
    ///
    /// Without an OpenCL device, "opencl,simd,reference" runs on the other two, as `inferrite_engine_backend`
    /// then says. "opencl" alone fails with INFERRITE_STATUS_DEVICE.
    pub backends: *const c_char,
    /// The OpenCL device: its number, or a part of its name. The default is the first GPU.
    pub device: *const c_char,
    /// The lowest precision that float layers may be computed in: "f32", the default, "f16", "bf16" or "int8".
    pub precision: *const c_char,
    /// The signature to start with, of a TFLite model that has several. `inferrite_runner_select` chooses another.
    pub signature: *const c_char,
    /// How many threads work on a run, the caller included. The default is one for each fast core.
    pub threads: usize,
    /// The most bytes that the model's tensors may take.
    pub max_memory: usize,
    /// Limits by name, such as "nodes=5000000,folding=1e12". The names are memory, which overrides
    /// `max_memory`, and nodes, subgraph_depth, folding, loop_iterations, plans and plan_memory.
    pub limits: *const c_char,
    /// The most microseconds that an idle thread watches for work before it sleeps, or INFERRITE_NO_SPIN. The
    /// default is 1000.
    pub spin_us: isize,
    /// The cores that the engine's threads are pinned to in turn, such as "4,5,6,7", on Linux and Android. The
    /// first is left for the calling thread, whose affinity is never changed.
    pub affinity: *const c_char,
    /// Unless it is zero, OpenCL times the variants of each convolution and matrix product, and keeps the fastest.
    pub tune: usize,
    /// The folder in which OpenCL keeps compiled programs and tuning results. The default is
    /// $INFERRITE_CACHE_DIR, or else "inferrite" in the user's cache folder.
    pub cache_dir: *const c_char,
    /// Unless it is zero, the cache folder is neither read nor written.
    pub no_cache: usize,
    /// Outputs that are inputs of the next run, such as "h_out=h_in,c_out=c_in". Each pair becomes a state, which
    /// stays in the runner: runs neither take nor give it. "out=in@1" also says that it grows along axis 1.
    pub ties: *const c_char,
    /// Unless it is zero, each output "present..." is tied to the input "past..." or "past_key_values..." with the
    /// same ending, which is how exporters name a decoder's KV cache.
    pub tie_caches: usize,
    /// The greatest length of the tied states that grow, for which room is made at once. By default, the room
    /// doubles as needed.
    pub state_capacity: usize,
    /// An in-order cl_command_queue of your own, on which all runners work, and whose context and device the
    /// "opencl" backend takes. That must be among the `backends`. The engine holds a reference to it.
    pub opencl_queue: *mut c_void,
}

/// The options as the Rust API takes them.
pub(crate) struct RustOptions {
    pub loading: LoadOptions,
    pub builder: EngineBuilder,
    pub queue: CallersQueue,
}

impl InferriteOptions {
    /// Copies the caller's struct, which may be that of an older or a newer release. Null gives the defaults.
    ///
    /// # Safety
    /// `options` is null, or points to `size` bytes.
    pub(crate) unsafe fn read(options: *const Self, size: usize) -> Result<Self> {
        // SAFETY: the caller vouches for the size, and the struct has only pointers and integers, with no padding.
        unsafe { read_sized(options, size, "InferriteOptions") }
    }

    /// # Safety
    /// Each string is null, or ends in a zero byte. The queue is null, or alive.
    pub(crate) unsafe fn to_rust(self) -> Result<RustOptions> {
        let Self {
            backends,
            device,
            precision,
            signature,
            threads,
            max_memory,
            limits,
            spin_us,
            affinity,
            tune,
            cache_dir,
            no_cache,
            ties,
            tie_caches,
            state_capacity,
            opencl_queue,
        } = self;
        // SAFETY: the caller vouches for the strings, and this is given no other pointer.
        let text = |string, name| unsafe { text(string, name) };

        let mut loading = LoadOptions::default();
        if let Some(signature) = text(signature, "signature")? {
            loading = loading.with_signature(signature);
        }
        if max_memory > 0 {
            loading.limits.memory = max_memory;
        }
        if let Some(limits) = text(limits, "limits")? {
            loading.limits.set_listed(limits)?;
        }

        let mut builder = Engine::builder().limits(loading.limits).tune(tune != 0).disk_cache(no_cache == 0);
        if let Some(backends) = text(backends, "backends")? {
            builder = builder.backends(backends.split(',').map(str::trim));
        }
        if let Some(device) = text(device, "device")? {
            builder = builder.device(device);
        }
        if let Some(precision) = text(precision, "precision")? {
            builder = builder.precision(precision.parse::<Precision>()?);
        }
        if threads > 0 {
            builder = builder.threads(threads);
        }
        if let Some(spin) = spin_time(spin_us)? {
            builder = builder.spin(spin);
        }
        if let Some(affinity) = text(affinity, "affinity")? {
            builder = builder.affinity(parse_cores(affinity)?);
        }
        match text(cache_dir, "cache_dir")? {
            Some("") => return Err(Failure::argument("cache_dir is empty: to keep nothing, set no_cache")),
            Some(folder) => builder = builder.cache_dir(folder),
            None => {}
        }
        if let Some(ties) = text(ties, "ties")?.filter(|ties| !ties.is_empty()) {
            builder = ties.split(',').try_fold(builder, add_tie)?;
        }
        if tie_caches != 0 {
            builder = builder.tie_caches();
        }
        if state_capacity > 0 {
            builder = builder.state_capacity(state_capacity);
        }
        let mut queue = CallersQueue::default();
        if !opencl_queue.is_null() {
            // SAFETY: the caller vouches for the queue.
            (builder, queue) = unsafe { CallersQueue::give_to(builder, opencl_queue) }?;
        }
        Ok(RustOptions { loading, builder, queue })
    }
}

/// What [`InferriteOptions::spin_us`] stands for, unless that is the default.
fn spin_time(spin_us: isize) -> Result<Option<Duration>> {
    match spin_us {
        0 => Ok(None),
        INFERRITE_NO_SPIN => Ok(Some(Duration::ZERO)),
        1.. => Ok(Some(Duration::from_micros(spin_us as u64))),
        _ => Err(Failure::argument(format!("spin_us must be 0, a time or INFERRITE_NO_SPIN, not {spin_us}"))),
    }
}

/// Adds one entry of [`InferriteOptions::ties`].
fn add_tie(builder: EngineBuilder, tie: &str) -> Result<EngineBuilder> {
    let Some((output, input)) = tie.split_once('=') else {
        return Err(Failure::argument(format!("each of the ties must be OUTPUT=INPUT, not {tie:?}")));
    };
    let (output, input) = (output.trim(), input.trim());
    Ok(match input.rsplit_once('@').and_then(|(name, axis)| Some((name, axis.parse().ok()?))) {
        Some((input, axis)) => builder.tie_along(output, input, axis),
        None => builder.tie(output, input),
    })
}

fn parse_cores(list: &str) -> Result<Vec<usize>> {
    let cores: std::result::Result<_, _> = list.split(',').map(|core| core.trim().parse()).collect();
    cores.map_err(|_| Failure::argument(format!("affinity must list cores, as in \"4,5,6,7\", not {list:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_the_default_spin_and_not_none() {
        assert_eq!(spin_time(0).ok(), Some(None));
        assert_eq!(spin_time(INFERRITE_NO_SPIN).ok(), Some(Some(Duration::ZERO)));
        assert_eq!(spin_time(250).ok(), Some(Some(Duration::from_micros(250))));
    }
}
