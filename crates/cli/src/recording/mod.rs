//! Recordings as inputs. `inferrite_media::audio` does the work, and this ties it to the command line.

mod options;
mod stack;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use inferrite::{Engine, Model, Port, Tensor};
pub use inferrite_media::audio::TimeSpan;
use inferrite_media::audio::{self, Framing, Listener, Recording};
pub use options::RecordingOptions;
pub use stack::StackedOutputs;

use crate::inputs::{GivenInputs, InputArgument, find_input, missing_input};
use crate::options::ModelOptions;
use crate::output::{Reader, note};
use crate::tensor_files;

/// One recording, and how the model takes it.
pub struct Listening {
    path: PathBuf,
    setup: Rc<Setup>,
}

/// What is the same for all the recordings of a command.
struct Setup {
    listener: Listener,
    /// The other inputs that the command line gives.
    given: Vec<(String, Tensor)>,
    /// Says which states are carried, if any.
    state_note: String,
}

/// Whether an `--input` is a recording, by its name or else by its first bytes.
pub fn is_recording(path: &Path) -> bool {
    !tensor_files::is_named_as_tensor(path) && audio::is_recording(path)
}

impl Listening {
    /// One for each `--input` that is a recording, in their order. It is empty if there is none.
    pub fn find(options: &ModelOptions, model: &Model) -> Result<Vec<Self>> {
        if recordings(options, model).next().is_none() {
            return Ok(Vec::new());
        }
        let given = GivenInputs::read_all_but_recordings(options, model)?;
        let listenings = Self::with_given(options, model, &given)?;
        let is_supplied = |input| listenings.iter().any(|listening| listening.setup.listener.supplies(input));
        match given
            .required
            .iter()
            .enumerate()
            .find(|(input, slot)| slot.tensor.is_none() && !is_supplied(*input))
        {
            Some((_, slot)) => Err(missing_input(slot.port)),
            None => Ok(listenings),
        }
    }

    /// The inputs for the first window of the recording, if one is given. They are for the commands that run a model on one input.
    pub fn first_inputs(
        options: &ModelOptions,
        model: &Model,
        given: &GivenInputs<'_>,
    ) -> Result<BTreeMap<String, Tensor>> {
        match &Self::with_given(options, model, given)?[..] {
            [] => Ok(BTreeMap::new()),
            [only] => only.in_file(|| {
                let recording = Recording::open(&only.path)?;
                let framing = only.setup.listener.framing(&recording)?;
                if framing.count > 1 {
                    note(&format!(
                        "note: {}: taking the first of its {} windows",
                        only.path.display(),
                        framing.count
                    ));
                }
                only.setup.listener.first_inputs(recording)
            }),
            _ => bail!("several recordings are given, and only one can be used here"),
        }
    }

    fn with_given(options: &ModelOptions, model: &Model, given: &GivenInputs<'_>) -> Result<Vec<Self>> {
        let arguments: Vec<_> = recordings(options, model).collect();
        let Some(first) = arguments.first() else { return Ok(Vec::new()) };
        let mut names = arguments.iter().filter_map(|argument| argument.name);
        let name = names.next();
        ensure!(names.all(|other| Some(other) == name), "only one input can be given recordings");
        let input = name.map(|name| find_input(model.inputs(), Some(name))).transpose()?;
        let settings = options.recordings.settings(input, given, options.engine.limits())?;
        let listener = Listener::new(model, &options.metadata(model)?, &settings)
            .map_err(with_advice)
            .with_context(|| first.path.display().to_string())?;

        let slot = &given.required[listener.input()];
        ensure!(slot.tensor.is_none(), "input {:?} is given twice", slot.port.name);
        ensure!(
            options.shape_of(slot.port).is_none(),
            "--shape is not for a recording: --window sets its length"
        );
        let setup = Rc::new(Setup {
            state_note: state_note(&listener, model.inputs(), model.outputs()),
            given: given.iter().map(|(port, tensor)| (port.name.clone(), tensor.clone())).collect(),
            listener,
        });
        Ok(arguments
            .iter()
            .map(|argument| Self { path: argument.path.into(), setup: setup.clone() })
            .collect())
    }

    /// Runs the model on each window, from a fresh state. `on_window` gets its time, and its outputs in the model's order.
    ///
    /// A note says first what is done to the recording. This stops early when `on_window` says that the reader is gone.
    pub fn run(
        &self,
        engine: &Engine,
        mut on_window: impl FnMut(TimeSpan, &[(&str, &Tensor)]) -> Result<Reader>,
    ) -> Result<()> {
        let Setup { listener, given, state_note } = &*self.setup;
        let windows = self.in_file(|| {
            let recording = Recording::open(&self.path)?;
            let steps = describe_steps(&recording, &listener.framing(&recording)?);
            note(&format!("note: {}: {steps}{state_note}", self.path.display()));
            listener.listen(engine, recording, given.iter().cloned())
        })?;
        for window in windows {
            let (span, outputs) = self.in_file(|| window)?;
            if on_window(span, &outputs.iter().collect::<Vec<_>>())? == Reader::Gone {
                break;
            }
        }
        Ok(())
    }

    /// Whether the output at this position is only there to be the next window's input.
    pub fn is_state(&self, output: usize) -> bool {
        self.setup.listener.states().iter().any(|state| state.output == output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Does some work whose error is to name the recording.
    fn in_file<T>(&self, work: impl FnOnce() -> Result<T, audio::Error>) -> Result<T> {
        work().map_err(with_advice).with_context(|| self.path.display().to_string())
    }
}

fn recordings<'a>(options: &'a ModelOptions, model: &'a Model) -> impl Iterator<Item = InputArgument<'a>> {
    let arguments = options.inputs.iter().map(|argument| InputArgument::parse(argument, model.inputs()));
    arguments.filter(|argument| is_recording(argument.path))
}

/// Adds what to do about an error on the command line.
fn with_advice(error: audio::Error) -> anyhow::Error {
    let advice = match &error {
        audio::Error::UnknownSampleRate(_) => {
            "if it does, give the rate that it was trained at with --sample-rate; if it takes a spectrogram, compute that and give it as an .npy file"
        }
        audio::Error::UnsupportedFormat(_) | audio::Error::TagInFront => {
            "convert it, as with `ffmpeg -i FILE out.wav`"
        }
        audio::Error::WhichInput(_) => "name it, with --input NAME=FILE",
        audio::Error::HopWithoutWindow => "add --window",
        audio::Error::TooLarge(_) => "give a shorter --window, or raise --max-memory",
        audio::Error::Io(cause) if cause.kind() == std::io::ErrorKind::NotSeekable => {
            "a recording cannot be read from a pipe, so save it first"
        }
        _ => return error.into(),
    };
    anyhow!("{error}; {advice}")
}

/// Such as `4.27 s, 2 channels mixed to 1, 44100 Hz resampled to 16000, in 5 windows of 15600 samples`.
fn describe_steps(recording: &Recording, framing: &Framing) -> String {
    let &Framing { sample_rate, channels, window, hop, context, count, .. } = framing;
    let mut text = format!("{:.2} s", recording.seconds());
    match recording.channels() {
        same if same == channels => {}
        1 => text += &format!(", 1 channel copied to {channels}"),
        several => text += &format!(", {several} channels mixed to {channels}"),
    }
    text += &format!(", {} Hz", recording.sample_rate());
    if recording.sample_rate() != sample_rate {
        text += &format!(" resampled to {sample_rate}");
    }
    text += &format!(", in {count} window{} of {window} samples", if count == 1 { "" } else { "s" });
    if hop != window {
        text += &format!(", one every {hop}");
    }
    if context > 0 {
        text += &format!(", each with the {context} before it");
    }
    let covered_seconds = ((count - 1) * hop as u64 + window as u64) as f64 / f64::from(sample_rate);
    if hop <= window && recording.seconds() - covered_seconds >= 0.0005 {
        text +=
            &format!("; the last {:.3} s are too short for another", recording.seconds() - covered_seconds);
    }
    text
}

fn state_note(listener: &Listener, inputs: &[Port], outputs: &[Port]) -> String {
    let pairs = listener.states().iter();
    let pairs: Vec<_> = pairs
        .map(|state| format!("{:?} to {:?}", outputs[state.output].name, inputs[state.input].name))
        .collect();
    if pairs.is_empty() { String::new() } else { format!("; carrying {}", pairs.join(", ")) }
}
