//! The arguments that every subcommand with a model takes, and the engine that they describe.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use inferrite::backend::Precision;
use inferrite::{Engine, EngineBuilder, Limits, LoadOptions, Port};

use crate::source::Source;

const DEFAULT_BACKENDS: &str = if cfg!(feature = "simd") { "simd,reference" } else { "reference" };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model and inputs")]
pub struct Options {
    /// A .tflite or .onnx file, or hf:OWNER/REPO/PATH for one on Hugging Face
    #[arg(help_heading = None)]
    pub model: PathBuf,
    /// An .npz file whose keys are input names, or an .npy, PNG or JPEG file for one input; may be repeated
    #[arg(long = "input", short, value_name = "[NAME=]FILE", value_hint = clap::ValueHint::AnyPath)]
    pub inputs: Vec<String>,
    /// The shape of an input that is generated, such as input=1x3x224x224; may be repeated
    #[arg(long = "shape", value_name = "[NAME=]SHAPE", value_parser = parse_shape)]
    pub shapes: Vec<InputShape>,
    /// The signature to run, of a TFLite model that has several
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,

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
    device: Option<String>,
    /// Time each layer's kernel variants, and keep the fastest for later runs
    #[arg(long, help_heading = "OpenCL")]
    tune: bool,
    /// Neither read nor write compiled kernels and tuning results on disk
    #[arg(long, help_heading = "OpenCL")]
    no_cache: bool,

    #[command(flatten)]
    pub photos: crate::photo::PhotoOptions,
}

#[derive(Clone)]
pub struct InputShape {
    /// Absent if the model has only one.
    pub input: Option<String>,
    dims: Vec<usize>,
}

impl Options {
    /// Finds the model's file, downloading it if need be. `others` are backends in use besides `--backends`.
    pub fn source(&self, others: &[String]) -> Result<Source> {
        let on_device = self.backends.iter().chain(others).any(|name| name == "opencl");
        if !on_device && (self.device.is_some() || self.tune) {
            let message = "--device and --tune are for OpenCL: add --backends opencl,simd,reference\n";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message).into());
        }
        Source::new(
            &self.model,
            LoadOptions {
                signature: self.signature.clone(),
                limits: self.limits(),
                ..LoadOptions::default()
            },
        )
    }

    /// Loads the model and builds its engine.
    pub fn open(&self) -> Result<Engine> {
        let model = self.source(&[])?.load()?;
        Ok(self.builder()?.build(model)?)
    }

    pub fn builder(&self) -> Result<EngineBuilder> {
        let backends: Vec<_> = self.backends.iter().map(|name| self.backend(name)).collect::<Result<_>>()?;
        let mut builder = Engine::builder()
            .backends(backends)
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
        Ok(if self.no_spin { builder.spin(Duration::ZERO) } else { builder })
    }

    fn backend(&self, name: &str) -> Result<inferrite::BackendChoice> {
        #[cfg(feature = "opencl")]
        if name == "opencl" {
            return Ok(std::sync::Arc::new(inferrite::opencl::OpenCl::new(self.compile_context()?)).into());
        }
        Ok(name.into())
    }

    #[cfg(feature = "opencl")]
    pub fn compile_context(&self) -> Result<inferrite::opencl::CompileContext> {
        use inferrite::opencl::{CacheDir, CompileContext, Options};
        let cache = if self.no_cache { CacheDir::Off } else { CacheDir::Default };
        Ok(CompileContext::new(&Options { device: self.device.clone(), cache, tune: self.tune })?)
    }

    /// The model's file and those of its inputs.
    pub fn paths<'a>(&'a self, ports: &'a [Port]) -> impl Iterator<Item = &'a Path> {
        self.inputs.iter().map(|argument| crate::inputs::split(argument, ports).1).chain([&*self.model])
    }

    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.memory =
            self.max_memory.map_or(limits.memory, |megabytes| megabytes.saturating_mul(1_000_000));
        limits.loop_iterations = self.max_iterations.unwrap_or(limits.loop_iterations);
        limits.set_listed(&self.limits.join(",")).expect("`parse_limits` has tried each");
        limits
    }

    pub fn shape_of(&self, port: &Port) -> Option<&[usize]> {
        let applies = |shape: &&InputShape| shape.input.as_ref().is_none_or(|input| *input == port.name);
        self.shapes.iter().rfind(applies).map(|shape| &*shape.dims)
    }
}

pub fn backend_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(inferrite::BACKENDS)
}

pub fn precision_parser() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["f32", "f16", "bf16"]).try_map(|name| name.parse::<Precision>())
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn parse_limits(text: &str) -> Result<String> {
    Limits::default().set_listed(text)?;
    Ok(text.into())
}

fn parse_shape(text: &str) -> Result<InputShape> {
    let (input, extents) =
        text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.into()), rest));
    let dims =
        extents.split_terminator(['x', ',']).map(|extent| extent.trim().parse()).collect::<Result<_, _>>();
    Ok(InputShape { input, dims: dims.context("expected extents such as 1x3x224x224")? })
}
