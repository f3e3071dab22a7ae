//! From `--input` and `--shape` to the tensors that a model takes.
//!
//! `given` reads the files, `convert` gives their arrays the inputs' types, and `generate` makes up the inputs that
//! no file holds, for the commands that need no real data.

mod convert;
mod generate;
mod given;

use anyhow::{Context, Result, bail};
use generate::{ChosenShape, ShapeChooser};
pub use given::{GivenInputs, InputArgument, find_input};
use inferrite::{Graph, Port, Tensor, TensorView};

use crate::options::ModelOptions;
use crate::output::note;

/// A model's inputs in its order, and then those of its optional inputs that are given.
#[derive(Default)]
pub struct Inputs {
    names: Vec<String>,
    tensors: Vec<Tensor>,
    /// Whether an optional input is among them, so that they can only be passed by name.
    pub has_optional: bool,
}

impl Inputs {
    /// Reads every input from the files given.
    pub fn read(options: &ModelOptions, graph: &Graph) -> Result<Self> {
        Self::complete(GivenInputs::read(options, graph)?, |port| {
            let name = &port.name;
            bail!("input {name:?} ({port}) is missing: give it with --input {name}=FILE.npy")
        })
    }

    /// Reads the inputs that are given, and makes up the others.
    pub fn read_or_generate(options: &ModelOptions, graph: &Graph) -> Result<Self> {
        let given = GivenInputs::read(options, graph)?;
        let mut chooser = ShapeChooser::default();
        for slot in &given.required {
            let shape_in_file = slot.tensor.as_ref().map(|tensor| &**tensor.info().shape());
            if let Some(dims) = shape_in_file.or(options.shape_of(slot.port)) {
                chooser.learn(slot.port, dims);
            }
        }
        Self::complete(given, |port| {
            generate_input(port, options, &mut chooser).with_context(|| format!("input {:?}", port.name))
        })
    }

    /// Asks `supply` for each required input that no file holds.
    fn complete(given: GivenInputs<'_>, mut supply: impl FnMut(&Port) -> Result<Tensor>) -> Result<Self> {
        let mut inputs = Self::default();
        for slot in given.required {
            let tensor = match slot.tensor {
                Some(tensor) => tensor,
                None => supply(slot.port)?,
            };
            inputs.push(slot.port, tensor);
        }
        for slot in given.optional {
            if let Some(tensor) = slot.tensor {
                inputs.push(slot.port, tensor);
                inputs.has_optional = true;
            }
        }
        Ok(inputs)
    }

    fn push(&mut self, port: &Port, tensor: Tensor) {
        self.names.push(port.name.clone());
        self.tensors.push(tensor);
    }

    /// As `Runner::run` takes them.
    pub fn named(&self) -> Vec<(&str, TensorView<'_>)> {
        self.names.iter().map(String::as_str).zip(self.views()).collect()
    }

    /// As `Runner::run_into` takes them.
    pub fn views(&self) -> Vec<TensorView<'_>> {
        self.tensors.iter().map(Tensor::view).collect()
    }
}

/// Makes an input up, and tells the user if its shape is a guess.
fn generate_input(port: &Port, options: &ModelOptions, chooser: &mut ShapeChooser) -> Result<Tensor> {
    let shape = match options.shape_of(port) {
        Some(dims) => ChosenShape { dims: dims.to_vec(), is_guessed: false },
        None => chooser.choose(port)?,
    };
    let tensor = generate::tensor(port, &shape.dims, options.engine.limits().memory)?;
    if shape.is_guessed {
        note(&format!("note: taking input {:?} to be {}; --shape changes that", port.name, tensor.info()));
    }
    Ok(tensor)
}
