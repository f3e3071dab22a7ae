//! Making an engine, and asking it about the model's inputs and outputs.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use inferrite::{Engine, Limits, Model, Port};

use crate::backends::ListedBackend;
use crate::device_memory::CallersQueue;
use crate::options::RustOptions;
use crate::pointers::{Out, create_handle, free_handle, item_at, required, slice, text};
use crate::status::{Result, c_string, guard};
use crate::{InferriteInfo, InferriteOptions, InferriteStatus};

/// A model, ready to run. Any number of threads may use it at once.
pub struct InferriteEngine {
    pub(crate) engine: Engine,
    pub(crate) backends: Vec<ListedBackend>,
    pub(crate) signatures: Vec<CString>,
    pub(crate) states: Vec<NamedPort>,
    pub(crate) queue: CallersQueue,
    pub(crate) origin: Origin,
    inputs: Vec<NamedPort>,
    /// Working out their shapes can take a while, so it waits until one is asked for.
    outputs: OnceLock<Vec<NamedPort>>,
}

/// What an engine was made from. Its metadata is read from this, and only on request.
#[derive(Clone)]
#[cfg_attr(not(feature = "media"), expect(dead_code, reason = "only metadata and converters need it"))]
pub(crate) struct Origin {
    pub model: Model,
    /// The engine's, which its converters keep to as well.
    pub limits: Limits,
    /// The handle's signature, unless that is the one which the model was read for.
    pub other_signature: Option<String>,
}

/// A port, and the C string that [`InferritePort::name`] points to.
pub(crate) struct NamedPort {
    name: CString,
    port: Port,
}

/// An input, output or state, as the model declares it.
#[repr(C)]
pub struct InferritePort {
    /// Its name in the model. The string is valid as long as the engine.
    pub name: *const c_char,
    /// Its type and shape. A dynamic dimension or an unknown rank is -1, and an unknown type is 0.
    pub info: InferriteInfo,
    /// A quantized value stands for `scale * (stored - zero_point)`. This is 0 if the tensor is not
    /// quantized, or has a scale for each channel.
    pub scale: f32,
    /// The stored value that stands for zero, if `scale` is not 0.
    pub zero_point: i32,
}

/// `inferrite_engine_open`, for callers that cannot use this header's inline functions, such as bindings for
/// other languages. `options_size` is the size of the caller's InferriteOptions.
///
/// Fields beyond that size have their defaults. Fields that this library does not know must be zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_open_sized(
    path: *const c_char,
    options: *const InferriteOptions,
    options_size: usize,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    create_handle(engine, || {
        // SAFETY: the caller keeps the crate's pointer rules.
        let path = required(unsafe { text(path, "path") }?, "path")?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let options = unsafe { InferriteOptions::read(options, options_size)?.to_rust() }?;
        InferriteEngine::build(Model::open_with(path, &options.loading)?, options)
    })
}

/// `inferrite_engine_from_bytes`, with the `options_size` of `inferrite_engine_open_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_engine_from_bytes_sized(
    data: *const c_void,
    size: usize,
    options: *const InferriteOptions,
    options_size: usize,
    engine: Option<&mut MaybeUninit<Option<Box<InferriteEngine>>>>,
) -> InferriteStatus {
    create_handle(engine, || {
        // SAFETY: the caller keeps the crate's pointer rules.
        let bytes = unsafe { slice(data.cast::<u8>(), size, "data") }?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let options = unsafe { InferriteOptions::read(options, options_size)?.to_rust() }?;
        InferriteEngine::build(Model::from_bytes_with(bytes.to_vec(), &options.loading)?, options)
    })
}

/// Frees an engine, unless it is NULL. Its runners stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_free(engine: Option<Box<InferriteEngine>>) {
    free_handle(engine);
}

/// The number of tensors that a run takes.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_input_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.inputs.len())
}

/// The number of tensors that a run gives.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_output_count(engine: Option<&InferriteEngine>) -> usize {
    engine.map_or(0, |engine| engine.engine.graph().outputs().len())
}

/// Describes an input.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_input(
    engine: Option<&InferriteEngine>,
    index: usize,
    port: Option<&mut MaybeUninit<InferritePort>>,
) -> InferriteStatus {
    guard(|| item_at(&required(engine, "engine")?.inputs, index, "input")?.describe(port))
}

/// Describes an output.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_engine_output(
    engine: Option<&InferriteEngine>,
    index: usize,
    port: Option<&mut MaybeUninit<InferritePort>>,
) -> InferriteStatus {
    guard(|| item_at(required(engine, "engine")?.output_ports(), index, "output")?.describe(port))
}

impl InferriteEngine {
    pub(crate) fn build(model: Model, RustOptions { loading, builder, queue }: RustOptions) -> Result<Self> {
        let engine = builder.build(&model)?;
        Ok(Self::new(engine, queue, Origin { model, limits: loading.limits, other_signature: None }))
    }

    pub(crate) fn new(engine: Engine, queue: CallersQueue, origin: Origin) -> Self {
        Self {
            backends: ListedBackend::all_of(&engine),
            signatures: engine.signatures().iter().map(|key| c_string(key)).collect(),
            states: engine.states().iter().map(|state| NamedPort::new(&state.port)).collect(),
            inputs: engine.inputs().iter().map(NamedPort::new).collect(),
            outputs: OnceLock::new(),
            queue,
            origin,
            engine,
        }
    }

    fn output_ports(&self) -> &[NamedPort] {
        self.outputs.get_or_init(|| self.engine.outputs().iter().map(NamedPort::new).collect())
    }
}

impl NamedPort {
    fn new(port: &Port) -> Self {
        Self { name: c_string(&port.name), port: port.clone() }
    }

    pub(crate) fn describe(&self, out: Out<'_, InferritePort>) -> Result {
        let info = InferriteInfo::declared(&self.port);
        let mut described = InferritePort { name: self.name.as_ptr(), info, scale: 0.0, zero_point: 0 };
        if let Some(element) = &self.port.element
            && let Some(quantization) = &element.quantization
            && quantization.axis().is_none()
        {
            described.scale = quantization.scale(0);
            described.zero_point = quantization.zero_point(0);
        }
        required(out, "port")?.write(described);
        Ok(())
    }
}
