//! The arguments that every subcommand with a model takes, and the engine that they describe.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use inferrite::{Engine, EngineBuilder, Limits, LoadOptions, Model, Port, Precision};
#[cfg(feature = "media")]
use inferrite_media::metadata::Metadata;

use crate::inputs::InputArgument;
use crate::local_model::LocalModel;
use crate::output::note;

const DEFAULT_BACKENDS: &str = if cfg!(feature = "simd") { "simd,reference" } else { "reference" };

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model and inputs")]
pub struct ModelOptions {
    /// A .tflite or .onnx file, a MediaPipe .task bundle, or hf:OWNER/REPO/PATH for one on Hugging Face
    #[arg(help_heading = None)]
    pub model: PathBuf,
    /// An .npz file whose keys are input names, or for one input a photo, a WAV, .npy, text or raw .bin file, or values such as sr=16000; may be repeated
    #[arg(long = "input", short, value_name = "[NAME=]FILE", value_hint = clap::ValueHint::AnyPath)]
    pub inputs: Vec<String>,
    /// The shape of an input that is generated, such as input=1x3x224x224; may be repeated
    #[arg(long = "shape", value_name = "[NAME=]SHAPE", value_parser = parse_shape)]
    pub shapes: Vec<InputShape>,
    /// The model to use, of a bundle that has several; `inspect` lists them
    #[cfg(feature = "media")]
    #[arg(long = "model", value_name = "NAME")]
    model_in_bundle: Option<String>,
    /// The signature to run, of a TFLite model that has several
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Ignore what the model's file says of its labels, scaling and sample rate
    #[cfg(feature = "media")]
    #[arg(long)]
    no_metadata: bool,

    #[command(flatten)]
    pub engine: EngineOptions,
    #[cfg(feature = "media")]
    #[command(flatten)]
    pub photos: crate::photo::PhotoOptions,
    #[cfg(feature = "media")]
    #[command(flatten)]
    pub recordings: crate::recording::RecordingOptions,
}

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args, Clone)]
pub struct EngineOptions {
    /// The backends that may run layers, in order of preference
    #[arg(long, help_heading = "Engine", value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_BACKENDS, value_parser = backend_parser())]
    pub backends: Vec<String>,
    /// The number of threads [default: one for each fast core]
    #[arg(long, help_heading = "Engine", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The lowest precision that float layers may be computed in
    #[arg(long, help_heading = "Engine", default_value = "f32", value_parser = precision_parser())]
    pub precision: Precision,
    /// The CPUs to pin the threads to, such as 4,5,6,7
    #[arg(long, help_heading = "Engine", value_name = "LIST", value_delimiter = ',')]
    affinity: Option<Vec<usize>>,
    /// Let idle threads sleep at once, which saves power and costs time
    #[arg(long, help_heading = "Engine")]
    no_spin: bool,
    /// Run the model's layers as they are written, without rewriting or fusing them
    #[arg(long, help_heading = "Engine")]
    pub no_optimize: bool,
    /// The most memory that a model's tensors may take
    #[arg(long, help_heading = "Engine", value_name = "MB")]
    max_memory: Option<usize>,
    /// The most iterations that a model's loops may take in one run
    #[arg(long, help_heading = "Engine", value_name = "N")]
    max_iterations: Option<usize>,
    /// Set a limit: memory, nodes, subgraph_depth, folding, loop_iterations, plans or plan_memory; may be repeated
    #[arg(long = "limit", help_heading = "Engine", value_name = "NAME=N", value_parser = parse_limits)]
    limits: Vec<String>,

    /// The OpenCL device: its number in `inferrite devices`, or a part of its name [default: the first GPU]
    #[arg(long, help_heading = "OpenCL")]
    pub device: Option<String>,
    /// Time each layer's kernel variants, and keep the fastest for later runs
    #[arg(long, help_heading = "OpenCL")]
    tune: bool,
    /// The folder for compiled kernels and tuning results [default: inferrite, in the user's cache folder]
    #[arg(long, help_heading = "OpenCL", value_name = "FOLDER", conflicts_with = "no_cache")]
    cache_dir: Option<PathBuf>,
    /// Neither read nor write compiled kernels and tuning results on disk
    #[arg(long, help_heading = "OpenCL")]
    no_cache: bool,
}

/// The value of one `--shape`.
#[derive(Clone)]
pub struct InputShape {
    /// The input's name, which may be left out if the model has only one.
    pub input: Option<String>,
    dims: Vec<usize>,
}

impl ModelOptions {
    /// Loads the model and builds its engine.
    pub fn open(&self) -> Result<(Model, Engine)> {
        self.open_file(&self.find_model(&[])?)
    }

    /// Like [`Self::open`], once the file has been found.
    pub fn open_file(&self, file: &LocalModel) -> Result<(Model, Engine)> {
        let model = file.load()?;
        let engine = self.engine.builder().build(&model).inspect(note_absent_backends)?;
        Ok((model, engine))
    }

    /// What the model's file says of itself, unless that is to be ignored.
    #[cfg(feature = "media")]
    pub fn metadata(&self, model: &Model) -> Result<Metadata> {
        if self.no_metadata {
            return Ok(Metadata::empty_for(model));
        }
        Metadata::of(model).context("cannot read the model's metadata, which --no-metadata ignores")
    }

    /// Finds the model's file, downloading it if need be.
    ///
    /// Options that no backend would use are refused first. `other_backends` are in use besides `--backends`.
    pub fn find_model(&self, other_backends: &[String]) -> Result<LocalModel> {
        self.engine.check(other_backends)?;
        let options = LoadOptions {
            signature: self.signature.clone(),
            limits: self.engine.limits(),
            ..LoadOptions::default()
        };
        let file = LocalModel::find(&self.model, options)?;
        #[cfg(feature = "media")]
        let file = file.choosing(self.model_in_bundle.clone());
        Ok(file)
    }

    /// The files that the command reads: those of the inputs, and the model's.
    pub fn files_read<'a>(&'a self, model: &'a Model) -> impl Iterator<Item = &'a Path> {
        let inputs = self.inputs.iter().map(|argument| InputArgument::parse(argument, model.inputs()).path);
        inputs.chain([&*self.model]).chain(model.external_files().iter().map(PathBuf::as_path))
    }

    /// What the last `--shape` for an input says.
    pub fn shape_of(&self, port: &Port) -> Option<&[usize]> {
        let applies = |shape: &&InputShape| shape.input.as_ref().is_none_or(|input| *input == port.name);
        self.shapes.iter().rfind(applies).map(|shape| &*shape.dims)
    }
}

impl EngineOptions {
    /// Refuses options that no backend would use. `other_backends` are in use besides `--backends`.
    pub fn check(&self, other_backends: &[String]) -> Result<()> {
        let uses_opencl = self.backends.iter().chain(other_backends).any(|name| name == "opencl");
        if !uses_opencl && (self.device.is_some() || self.tune) {
            return Err(usage_error(
                "--device and --tune are for OpenCL: add --backends opencl,simd,reference",
            ));
        }
        Ok(())
    }

    pub fn builder(&self) -> EngineBuilder {
        let mut builder = Engine::builder()
            .backends(&self.backends)
            .tune(self.tune)
            .disk_cache(!self.no_cache)
            .precision(self.precision)
            .passes(!self.no_optimize)
            .fusion(!self.no_optimize)
            .limits(self.limits());
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.get());
        }
        if let Some(cpus) = &self.affinity {
            builder = builder.affinity(cpus.iter().copied());
        }
        if self.no_spin {
            builder = builder.spin(Duration::ZERO);
        }
        // `compare` makes two engines of these options, and the device may be meant for the other.
        if let Some(device) = &self.device
            && self.backends.iter().any(|name| name == "opencl")
        {
            builder = builder.device(device);
        }
        if let Some(folder) = &self.cache_dir {
            builder = builder.cache_dir(folder);
        }
        builder
    }

    /// The default limits, changed by `--max-memory` and `--max-iterations`, and then by each `--limit`.
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(megabytes) = self.max_memory {
            limits.memory = megabytes.saturating_mul(1_000_000);
        }
        if let Some(iterations) = self.max_iterations {
            limits.loop_iterations = iterations;
        }
        limits.set_listed(&self.limits.join(",")).expect("`parse_limits` has tried each");
        limits
    }
}

/// Says which of the listed backends an engine runs without, and why.
pub fn note_absent_backends(engine: &Engine) {
    for absent in engine.absent_backends() {
        note(&format!("note: {absent}"));
    }
}

/// The backends that an engine runs on, the preferred one first.
pub fn running_backends(engine: &Engine) -> Vec<String> {
    engine.backends().iter().map(|backend| backend.name().into()).collect()
}

/// An error for options that conflict in a way that clap cannot see. It ends the command as clap's own do.
pub fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

pub fn backend_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(inferrite::BACKENDS)
}

pub fn precision_parser() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["f32", "f16", "bf16", "int8"]).try_map(|name| name.parse::<Precision>())
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Checks a list of limits, so that a mistake in it is wrong usage. [`EngineOptions::limits`] applies it.
fn parse_limits(text: &str) -> Result<String> {
    Limits::default().set_listed(text)?;
    Ok(text.into())
}

/// Reads `[NAME=]1x3x224x224`, where commas may stand for the `x`s.
fn parse_shape(text: &str) -> Result<InputShape> {
    let (input, sizes) = match text.rsplit_once('=') {
        Some((name, sizes)) => (Some(name.into()), sizes),
        None => (None, text),
    };
    let dims: Result<_, _> = sizes.split_terminator(['x', ',']).map(|size| size.trim().parse()).collect();
    Ok(InputShape { input, dims: dims.context("expected a shape such as 1x3x224x224")? })
}
