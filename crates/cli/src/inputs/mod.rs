//! From `--input` and `--shape` to the tensors that a model takes.

mod convert;
mod generate;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use inferrite::{Graph, Port, Tensor, TensorView};

use crate::options::Options;
use crate::output::note;
use crate::{npy, photo};

/// A model's inputs in its order, and then those of its optional inputs that are given.
pub struct Inputs {
    names: Vec<String>,
    tensors: Vec<Tensor>,
    /// Whether an optional input is among them, so that they can only be passed by name.
    pub has_optional: bool,
}

/// What the files hold for each of a model's inputs and optional inputs.
pub struct Given<'a> {
    required: Vec<(&'a Port, Option<Tensor>)>,
    optional: Vec<(&'a Port, Tensor)>,
}

impl Inputs {
    /// Reads every input from the files given.
    pub fn read(options: &Options, graph: &Graph) -> Result<Self> {
        Given::read(options, graph)?.complete(|port @ Port { name, .. }| {
            bail!("input {name:?} ({port}) is missing: give it with --input {name}=FILE.npy")
        })
    }

    /// Reads the inputs that are given, and makes up the others.
    pub fn read_or_generate(options: &Options, graph: &Graph) -> Result<Self> {
        let given = Given::read(options, graph)?;
        let mut shapes = generate::Shapes::default();
        for (port, tensor) in &given.required {
            if let Some(dims) =
                tensor.as_ref().map(|tensor| &**tensor.info().shape()).or(options.shape_of(port))
            {
                shapes.learn(port, dims);
            }
        }
        let mut generated = |port: &Port| {
            let (dims, guessed) = match options.shape_of(port) {
                Some(dims) => (dims.to_vec(), false),
                None => shapes.choose(port)?,
            };
            let tensor = generate::tensor(port, &dims, options.limits().memory)?;
            if guessed {
                note(&format!(
                    "note: taking input {:?} to be {}; --shape changes that",
                    port.name,
                    tensor.info()
                ));
            }
            anyhow::Ok(tensor)
        };
        given.complete(|port| generated(port).with_context(|| format!("input {:?}", port.name)))
    }

    pub fn named(&self) -> Vec<(&str, TensorView<'_>)> {
        self.names.iter().map(String::as_str).zip(self.views()).collect()
    }

    pub fn views(&self) -> Vec<TensorView<'_>> {
        self.tensors.iter().map(Tensor::view).collect()
    }
}

impl<'a> Given<'a> {
    pub fn read(options: &Options, graph: &'a Graph) -> Result<Self> {
        let (ports, optional_ports) =
            (graph.inputs(), graph.optional_inputs().iter().map(|input| &input.port));
        let all_ports: Vec<_> = ports.iter().chain(optional_ports).cloned().collect();
        let mut tensors = read_files(options, ports, &all_ports)?;
        let optional = graph.optional_inputs().iter().zip(tensors.split_off(ports.len()));
        Ok(Self {
            required: ports.iter().zip(tensors).collect(),
            optional: optional.filter_map(|(input, tensor)| Some((&input.port, tensor?))).collect(),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Port, &Tensor)> {
        let required = self.required.iter().filter_map(|(port, tensor)| Some((*port, tensor.as_ref()?)));
        required.chain(self.optional.iter().map(|(port, tensor)| (*port, tensor)))
    }

    /// Asks `supply` for each required input that no file holds.
    fn complete(self, mut supply: impl FnMut(&Port) -> Result<Tensor>) -> Result<Inputs> {
        let has_optional = !self.optional.is_empty();
        let optional = self.optional.into_iter().map(|(port, tensor)| (port, Some(tensor)));
        let named = self
            .required
            .into_iter()
            .chain(optional)
            .map(|(port, tensor)| Ok((port.name.clone(), tensor.map_or_else(|| supply(port), Ok)?)));
        let (names, tensors) = named.collect::<Result<_>>()?;
        Ok(Inputs { names, tensors, has_optional })
    }
}

/// A tensor or none for each of `all_ports`. Those after the `required` ones are only found by name.
fn read_files(options: &Options, required: &[Port], all_ports: &[Port]) -> Result<Vec<Option<Tensor>>> {
    for shape in &options.shapes {
        position(required, shape.input.as_deref()).context("--shape")?;
    }
    let mut tensors = vec![None; all_ports.len()];
    for argument in &options.inputs {
        let (name, path) = split(argument, all_ports);
        let mut read = || {
            let mut arrays = if photo::is_photo(path) {
                let port = &required[photo::position(required, name)?];
                vec![(Some(port.name.clone()), photo::Recipe::announce(port, options)?.read(path)?)]
            } else {
                npy::read(path, options.limits().memory)?
            };
            if let Some(name) = name {
                // Of several arrays, the name picks one.
                if arrays.len() != 1 {
                    arrays.retain(|(key, _)| key.as_deref() == Some(name));
                }
                ensure!(arrays.len() == 1, "it has no array {name:?}");
            }
            for (key, array) in arrays {
                let name = name.or(key.as_deref());
                let named = all_ports.iter().position(|port| Some(&*port.name) == name);
                let index = named.map_or_else(|| position(required, name), Ok)?;
                let port = &all_ports[index];
                let tensor = fit(array, port, options).with_context(|| format!("input {:?}", port.name))?;
                ensure!(tensors[index].replace(tensor).is_none(), "input {:?} is given twice", port.name);
            }
            Ok(())
        };
        read().with_context(|| path.display().to_string())?;
    }
    Ok(tensors)
}

fn fit(array: Tensor, port: &Port, options: &Options) -> Result<Tensor> {
    let found = array.info().clone();
    let tensor = convert::to_type_of(port, array)?;
    ensure!(port.accepts(tensor.info()), "expected {port}, found {found}");
    if let Some(dims) = options.shape_of(port) {
        ensure!(dims == &**found.shape(), "--shape says {dims:?}, but the file has {found}");
    }
    Ok(tensor)
}

/// Reads `NAME=FILE` or `FILE`. Both a name and a path may hold `=`.
pub fn split<'a>(argument: &'a str, ports: &'a [Port]) -> (Option<&'a str>, &'a Path) {
    let known = |port: &'a Port| Some((&*port.name, argument.strip_prefix(&port.name)?.strip_prefix('=')?));
    let unknown = || argument.split_once('=').filter(|_| !Path::new(argument).exists());
    match ports.iter().filter_map(known).max_by_key(|(name, _)| name.len()).or_else(unknown) {
        Some((name, path)) => (Some(name), Path::new(path)),
        None => (None, Path::new(argument)),
    }
}

/// Which input a name means. `numpy.savez` calls unnamed arrays `arr_0`, `arr_1` and so on.
pub fn position(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let list = || ports.iter().map(|port| format!("{:?} ({port})", port.name)).collect::<Vec<_>>().join(", ");
    ensure!(!ports.is_empty(), "the model has no inputs");
    let Some(name) = name else {
        ensure!(ports.len() == 1, "say which input is meant, with NAME=: the model has {}", list());
        return Ok(0);
    };
    let numbered = || name.strip_prefix("arr_")?.parse().ok().filter(|&index| index < ports.len());
    match ports.iter().position(|port| port.name == name).or_else(numbered) {
        Some(index) => Ok(index),
        None => bail!("the model has no input {name:?}, only {}", list()),
    }
}
