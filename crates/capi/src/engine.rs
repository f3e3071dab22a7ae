use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use inferrite::{Engine, Limits, LoadOptions, Model, Port, Precision};

use crate::pointers::{at, create, free, required, slice, text};
use crate::status::{Failure, Result, c_string, guard};
use crate::{InferriteInfo, InferriteStatus};

/// A model, ready to run. Any number of threads may use it at once.
pub struct InferriteEngine {
    pub(crate) engine: Engine,
    inputs: Vec<(CString, Port)>,
    outputs: Vec<(CString, Port)>,
}

/// How an engine is made. Zero or NULL in a field means its default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InferriteOptions {
    /// The only backends that may run layers, the preferred one first. The default is "simd,reference".
    pub backends: *const c_char,
    /// The OpenCL device: its number, or a part of its name. The default is the first GPU.
    pub device: *const c_char,
    /// The lowest precision that float layers may be computed in: "f32", the default, "f16" or "bf16".
    pub precision: *const c_char,
    /// The signature to run, of a TFLite model that has several.
    pub signature: *const c_char,
    /// How many threads work on a run, the caller included. The default is one for each fast core.
    pub threads: usize,
    /// The most bytes that the model's tensors may take.
    pub max_memory: usize,
}

/// An input or output, as the model declares it.
#[repr(C)]
pub struct InferritePort {
    /// Valid as long as the engine.
    pub name: *const c_char,
    /// An extent or a rank that the model leaves open is -1, and an open type is 0.
    pub info: InferriteInfo,
    /// A stored value stands for `scale * (stored - zero_point)`. It is 0 unless the whole tensor has one.
    pub scale: f32,
    /// See `scale`.
    pub zero_point: i32,
}

/// Makes an engine from a .tflite or .onnx file, whose path is in UTF-8. `options` may be NULL.
///
/// Weights are read from the file when they are needed. If it has been overwritten by then, that call fails
/// with INFERRITE_STATUS_IO.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_open(
    path: *const c_char,
    options: Option<&InferriteOptions>,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the crate's conditions.
    unsafe { inferrite_engine_open_with_limits(path, options, ptr::null(), engine) }
}

/// Makes an engine from a copy of a file's contents. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_from_bytes(
    data: *const c_void,
    size: usize,
    options: Option<&InferriteOptions>,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the crate's conditions.
    unsafe { inferrite_engine_from_bytes_with_limits(data, size, options, ptr::null(), engine) }
}

/// Like `inferrite_engine_open`. `limits` is NULL, or a list such as "nodes=5000000,folding=1e12".
///
/// The limits are memory, nodes, subgraph_depth, folding, loop_iterations, plans and plan_memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_open_with_limits(
    path: *const c_char,
    options: Option<&InferriteOptions>,
    limits: *const c_char,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the crate's conditions.
    create(engine, || unsafe {
        let path = required(text(path, "path")?, "path")?;
        build(options, text(limits, "limits")?, |load| Model::open_with(path, load))
    })
}

/// Like `inferrite_engine_from_bytes`, with the `limits` of `inferrite_engine_open_with_limits`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_from_bytes_with_limits(
    data: *const c_void,
    size: usize,
    options: Option<&InferriteOptions>,
    limits: *const c_char,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    // SAFETY: the crate's conditions.
    create(engine, || unsafe {
        let bytes = slice(data.cast::<u8>(), size, "data")?;
        build(options, text(limits, "limits")?, |load| Model::from_bytes_with(bytes.to_vec(), load))
    })
}

/// Frees an engine, unless it is NULL. Its runners stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_free(engine: Option<Box<InferriteEngine>>) {
    free(engine);
}

/// The number of tensors that a run takes.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_input_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.inputs.len())
}

/// The number of tensors that a run gives.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_output_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.outputs.len())
}

/// Describes an input.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_input(
    engine: Option<&InferriteEngine>,
    index: usize,
    port: Option<&mut MaybeUninit<InferritePort>>,
) -> InferriteStatus {
    guard(|| describe(at(&required(engine, "engine")?.inputs, index, "input")?, port))
}

/// Describes an output.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_output(
    engine: Option<&InferriteEngine>,
    index: usize,
    port: Option<&mut MaybeUninit<InferritePort>>,
) -> InferriteStatus {
    guard(|| describe(at(&required(engine, "engine")?.outputs, index, "output")?, port))
}

fn describe((name, port): &(CString, Port), out: crate::pointers::Out<'_, InferritePort>) -> Result {
    let quantization = port.element.as_ref().and_then(|element| element.quantization.as_ref());
    let whole = quantization.filter(|quantization| quantization.axis().is_none());
    let (scale, zero_point) = whole.map_or((0.0, 0), |whole| (whole.scale(0), whole.zero_point(0)));
    let info = InferriteInfo::declared(port);
    required(out, "port")?.write(InferritePort { name: name.as_ptr(), info, scale, zero_point });
    Ok(())
}

/// # Safety
/// The options' strings meet the crate's conditions.
unsafe fn build(
    options: Option<&InferriteOptions>,
    limits: Option<&str>,
    load: impl FnOnce(&LoadOptions) -> inferrite::Result<Model>,
) -> Result<InferriteEngine> {
    let (mut builder, mut loading) = (Engine::builder(), LoadOptions::default());
    if let Some(&InferriteOptions { backends, device, precision, signature, threads, max_memory }) = options {
        // SAFETY: the caller vouches for these four.
        let text = |string, name| unsafe { text(string, name) };
        if let Some(backends) = text(backends, "backends")? {
            builder = builder.backends(backends.split(',').map(str::trim));
        }
        if let Some(device) = text(device, "device")? {
            builder = builder.device(device);
        }
        if let Some(precision) = text(precision, "precision")? {
            builder = builder.precision(
                precision.parse::<Precision>().map_err(|error| Failure::argument(error.to_string()))?,
            );
        }
        if threads > 0 {
            builder = builder.threads(threads);
        }
        if max_memory > 0 {
            loading.limits = Limits { memory: max_memory, ..loading.limits };
        }
        loading.signature = text(signature, "signature")?.map(Into::into);
    }
    loading.limits.set_listed(limits.unwrap_or_default())?;
    let engine = builder.limits(loading.limits).build(load(&loading)?)?;
    let named = |ports: &[Port]| ports.iter().map(|port| (c_string(&port.name), port.clone())).collect();
    Ok(InferriteEngine { inputs: named(engine.inputs()), outputs: named(engine.outputs()), engine })
}
