//! From `--input` and `--shape` to the tensors that a model takes.
//!
//! `given` reads the files, `convert` gives their arrays the inputs' types, and `range` checks those that it quantizes.
//! The others make up the inputs that no file holds,
//! for the commands that need no real data: `roles` and `shapes` their shapes, `generate` their values.

pub mod convert;
mod generate;
mod given;
mod range;
mod roles;
mod shapes;

use anyhow::{Context, Result, anyhow};
use generate::Lengths;
#[cfg(feature = "media")]
pub use given::find_input;
pub use given::{GivenInputs, InputArgument};
use inferrite::{Dim, ErrorKind, Model, Port, Tensor, TensorInfo, TensorView};
use shapes::{ChosenShape, Guess, ShapeChooser};

use crate::options::ModelOptions;
use crate::output::note;

/// A model's inputs in its order, and then those of its optional inputs that are given.
#[derive(Default)]
pub struct Inputs {
    names: Vec<String>,
    tensors: Vec<Tensor>,
    /// Whether an optional input is among them, so that they can only be passed by name.
    pub has_optional: bool,
    /// The first photo among them, which an answer's positions refer to.
    #[cfg(feature = "media")]
    pub photo: Option<crate::photo::GivenPhoto>,
}

impl Inputs {
    /// Reads every input from the files given.
    pub fn read(options: &ModelOptions, model: &Model) -> Result<Self> {
        Self::complete(GivenInputs::read(options, model)?, |port| Err(missing_input(port)))
    }

    /// Reads the inputs that are given, makes up the others, and does some `work` that plans or runs the model with them.
    ///
    /// If the model does not fit a guessed shape, `work` is repeated with the next guess. If it fits none, the error is
    /// that of the first.
    pub fn try_generated<T>(
        options: &ModelOptions,
        model: &Model,
        mut work: impl FnMut(&Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        let given = GivenInputs::read(options, model)?;
        let mut chooser = ShapeChooser::new(model.inputs());
        let (mut generated, mut shapeless) = (Vec::new(), Vec::new());
        for (position, slot) in given.required.iter().enumerate() {
            let shape_in_file = slot.tensor.as_ref().map(|tensor| &**tensor.info().shape());
            match shape_in_file.or(options.shape_of(slot.port)) {
                Some(dims) => chooser.learn(slot.port, dims),
                None => shapeless.push(slot.port),
            }
            generated.extend(slot.tensor.is_none().then_some(position));
        }
        let mut inputs = Self::complete(given, |_| Ok(Tensor::default()))?;
        let maker = InputMaker { options, ports: model.inputs(), generated, chooser };

        let mut first_failure = None;
        for guess in maker.chooser.guesses(shapeless.into_iter()) {
            let notes = maker.fill(&mut inputs.tensors, &guess)?;
            match work(&inputs) {
                Ok(result) => {
                    note(&notes);
                    return Ok((inputs, result));
                }
                Err(error) => {
                    let is_misfit = error
                        .downcast_ref::<inferrite::runtime::Error>()
                        .is_some_and(|error| error.kind() == ErrorKind::Input);
                    if !is_misfit {
                        // The guess may fit, so this error says more than those of the earlier ones.
                        first_failure = Some((notes, error));
                        break;
                    }
                    first_failure.get_or_insert((notes, error));
                }
            }
        }
        let (notes, error) = first_failure.expect("there is at least one guess");
        note(&notes);
        Err(error)
    }

    /// Asks `supply` for each required input that no file holds.
    fn complete(given: GivenInputs<'_>, mut supply: impl FnMut(&Port) -> Result<Tensor>) -> Result<Self> {
        let mut inputs = Self {
            #[cfg(feature = "media")]
            photo: given.photo,
            ..Self::default()
        };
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

/// The error for an input that is needed and not given.
pub fn missing_input(port: &Port) -> anyhow::Error {
    let name = &port.name;
    anyhow!("input {name:?} ({port}) is missing: give it with --input {name}=FILE.npy")
}

/// Makes up the inputs that no file holds.
struct InputMaker<'a> {
    options: &'a ModelOptions,
    ports: &'a [Port],
    /// The positions of those inputs among the ports.
    generated: Vec<usize>,
    chooser: ShapeChooser,
}

impl InputMaker<'_> {
    /// Puts the inputs among `tensors`, and gives the notes that tell the user which shapes are guesses.
    fn fill(&self, tensors: &mut [Tensor], guess: &Guess) -> Result<String> {
        let mut lengths = Lengths { past_tokens: self.chooser.past_tokens(guess), sequence: None };
        // A decoder has dozens of caches, so the inputs of one type and shape share a note.
        let mut guessed: Vec<(TensorInfo, Vec<&str>)> = Vec::new();
        for &position in &self.generated {
            let port = &self.ports[position];
            lengths.sequence = dynamic_length(&self.ports[0], &tensors[0]);
            let (tensor, is_guessed) =
                self.make(port, guess, &lengths).with_context(|| format!("input {:?}", port.name))?;
            match guessed.iter_mut().find(|(info, _)| info == tensor.info()) {
                _ if !is_guessed => {}
                Some((_, names)) => names.push(&port.name),
                None => guessed.push((tensor.info().clone(), vec![&port.name])),
            }
            tensors[position] = tensor;
        }
        let describe = |(info, names): &(TensorInfo, Vec<&str>)| {
            let inputs = match names[..] {
                [first, second] => format!("inputs {first:?} and {second:?}"),
                [first, _, ..] => format!("input {first:?} and {} more", names.len() - 1),
                _ => format!("input {:?}", names[0]),
            };
            format!("note: taking {inputs} to be {info}; --shape changes that\n")
        };
        Ok(guessed.iter().map(describe).collect())
    }

    /// An input, and whether its shape is a guess.
    fn make(&self, port: &Port, guess: &Guess, lengths: &Lengths) -> Result<(Tensor, bool)> {
        let ChosenShape { dims, is_guessed } = match self.options.shape_of(port) {
            Some(dims) => ChosenShape { dims: dims.to_vec(), is_guessed: false },
            None => self.chooser.choose(port, guess)?,
        };
        Ok((generate::tensor(port, &dims, lengths, self.options.engine.limits().memory)?, is_guessed))
    }
}

/// The greatest size among an input's dynamic dimensions.
fn dynamic_length(port: &Port, tensor: &Tensor) -> Option<usize> {
    let dims = port.dims.as_ref()?.iter().zip(tensor.info().shape().iter());
    dims.filter(|(dim, _)| matches!(dim, Dim::Symbolic { .. })).map(|(_, &size)| size).max()
}
