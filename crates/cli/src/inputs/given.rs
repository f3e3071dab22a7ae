//! Reads the files that `--input` names, and matches their arrays and photos to the model's inputs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use inferrite::{Model, Port, Tensor};

use super::convert;
use crate::npy::NamedArray;
use crate::options::ModelOptions;
#[cfg(feature = "media")]
use crate::photo::{self, GivenPhoto, Preprocessing};
#[cfg(feature = "media")]
use crate::recording::{self, Listening};
use crate::tensor_files::{self, Target};

/// The value of one `--input`.
pub struct InputArgument<'a> {
    /// The input that it is for, if it says so.
    pub name: Option<&'a str>,
    pub path: &'a Path,
}

impl<'a> InputArgument<'a> {
    /// Reads `NAME=FILE` or `FILE`. Both a name and a path may hold `=`, so the names of `ports` are tried first.
    pub fn parse(argument: &'a str, ports: &'a [Port]) -> Self {
        let with_name_of = |port: &'a Port| {
            let path = argument.strip_prefix(&port.name)?.strip_prefix('=')?;
            Some(Self { name: Some(&port.name), path: Path::new(path) })
        };
        if let Some(longest) =
            ports.iter().filter_map(with_name_of).max_by_key(|parsed| parsed.name.map(str::len))
        {
            return longest;
        }
        match argument.split_once('=') {
            Some((name, path)) if !Path::new(argument).exists() => {
                Self { name: Some(name), path: Path::new(path) }
            }
            _ => Self { name: None, path: Path::new(argument) },
        }
    }
}

/// What the files hold for each of a model's inputs.
pub struct GivenInputs<'a> {
    /// In the model's order.
    pub required: Vec<InputSlot<'a>>,
    /// Those that have a default in the model. Only a name leads to one of these.
    pub optional: Vec<InputSlot<'a>>,
    /// The first photo among them, which an answer's positions refer to.
    #[cfg(feature = "media")]
    pub photo: Option<GivenPhoto>,
}

/// An input, and its tensor if a file has held one.
pub struct InputSlot<'a> {
    pub port: &'a Port,
    pub tensor: Option<Tensor>,
}

impl<'a> GivenInputs<'a> {
    /// Of a recording, this takes the first window, with the sample rate and the states that go with it.
    pub fn read(options: &ModelOptions, model: &'a Model) -> Result<Self> {
        #[cfg_attr(not(feature = "media"), expect(unused_mut))]
        let mut given = Self::read_all_but_recordings(options, model)?;
        #[cfg(feature = "media")]
        {
            let mut first_inputs = Listening::first_inputs(options, model, &given)?;
            for slot in given.required.iter_mut().filter(|slot| slot.tensor.is_none()) {
                slot.tensor = first_inputs.remove(&slot.port.name);
            }
        }
        Ok(given)
    }

    pub fn read_all_but_recordings(options: &ModelOptions, model: &'a Model) -> Result<Self> {
        let graph = model.graph();
        for shape in &options.shapes {
            find_input(graph.inputs(), shape.input.as_deref()).context("--shape")?;
        }
        let empty_slot = |port| InputSlot { port, tensor: None };
        let mut given = Self {
            required: graph.inputs().iter().map(empty_slot).collect(),
            optional: graph.optional_inputs().iter().map(|input| empty_slot(&input.port)).collect(),
            #[cfg(feature = "media")]
            photo: None,
        };
        let all_ports: Vec<_> = given.slots().map(|slot| slot.port.clone()).collect();
        for argument in &options.inputs {
            let argument = InputArgument::parse(argument, &all_ports);
            ensure!(argument.path != Path::new(""), "an --input has neither a file nor a list of numbers");
            #[cfg(feature = "media")]
            if recording::is_recording(argument.path) {
                continue;
            }
            given.add_file(&argument, model, options).with_context(|| argument.path.display().to_string())?;
        }
        Ok(given)
    }

    /// The inputs that are given.
    #[cfg(feature = "media")]
    pub fn iter(&self) -> impl Iterator<Item = (&Port, &Tensor)> {
        self.slots().filter_map(|slot| Some((slot.port, slot.tensor.as_ref()?)))
    }

    fn slots(&self) -> impl Iterator<Item = &InputSlot<'a>> {
        self.required.iter().chain(&self.optional)
    }

    fn add_file(
        &mut self,
        argument: &InputArgument<'_>,
        model: &Model,
        options: &ModelOptions,
    ) -> Result<()> {
        let required = model.inputs();
        #[cfg(feature = "media")]
        if photo::is_photo(argument.path) {
            let slot = &mut self.required[photo::find_image_input(required, argument.name)?];
            let (tensor, photo) = Preprocessing::announce(model, slot.port, options)?.read(argument.path)?;
            self.photo.get_or_insert(photo);
            return slot.fill(tensor, options);
        }
        let optional =
            self.optional.iter().map(|slot| slot.port).find(|port| Some(&*port.name) == argument.name);
        for array in read_arrays(argument, required, optional, options)? {
            let name = argument.name.or(array.name.as_deref());
            let slot = match self.optional.iter_mut().find(|slot| Some(&*slot.port.name) == name) {
                Some(slot) => slot,
                None => &mut self.required[find_input(required, name)?],
            };
            slot.fill(array.tensor, options)?;
        }
        Ok(())
    }
}

impl InputSlot<'_> {
    fn fill(&mut self, array: Tensor, options: &ModelOptions) -> Result<()> {
        let name = &self.port.name;
        let tensor = fit(array, self.port, options).with_context(|| format!("input {name:?}"))?;
        ensure!(self.tensor.is_none(), "input {name:?} is given twice");
        self.tensor = Some(tensor);
        Ok(())
    }
}

/// The arrays that one `--input` stands for. With `NAME=`, that is exactly one.
///
/// `optional` is the optional input that it names, if it does.
fn read_arrays(
    argument: &InputArgument<'_>,
    required: &[Port],
    optional: Option<&Port>,
    options: &ModelOptions,
) -> Result<Vec<NamedArray>> {
    let max_bytes = options.engine.limits().memory;
    let mut arrays = tensor_files::read(argument.path, max_bytes, || {
        let port = match optional {
            Some(port) => port,
            None => &required[find_input(required, argument.name)?],
        };
        Ok(Target { port, shape: options.shape_of(port), max_bytes })
    })?;
    if let Some(name) = argument.name
        && arrays.len() != 1
    {
        // Of several arrays, the name picks one.
        arrays.retain(|array| array.name.as_deref() == Some(name));
        ensure!(arrays.len() == 1, "it has no array {name:?}");
    }
    Ok(arrays)
}

/// Converts an array to its input's type, and checks its shape.
fn fit(array: Tensor, port: &Port, options: &ModelOptions) -> Result<Tensor> {
    let found = array.info().clone();
    let tensor = convert::to_type_of(port, array)?;
    ensure!(port.accepts(tensor.info()), "expected {port}, found {found}");
    if let Some(dims) = options.shape_of(port) {
        ensure!(dims == &**found.shape(), "--shape says {dims:?}, but the file has {found}");
    }
    Ok(tensor)
}

/// The position of the input that a name means. Without a name, the model must have only one.
pub fn find_input(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let list = || ports.iter().map(|port| format!("{:?} ({port})", port.name)).collect::<Vec<_>>().join(", ");
    ensure!(!ports.is_empty(), "the model has no inputs");
    let Some(name) = name else {
        ensure!(ports.len() == 1, "say which input is meant, with NAME=: the model has {}", list());
        return Ok(0);
    };
    if let Some(position) = ports.iter().position(|port| port.name == name) {
        return Ok(position);
    }
    // `numpy.savez` calls unnamed arrays `arr_0`, `arr_1` and so on.
    match name.strip_prefix("arr_").map(str::parse) {
        Some(Ok(position)) if position < ports.len() => Ok(position),
        _ => bail!("the model has no input {name:?}, only {}", list()),
    }
}
