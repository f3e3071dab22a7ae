//! Works out how a model takes a recording, and runs it over one.

use std::collections::BTreeMap;
use std::io::Read;

use inferrite::quantized::QuantParams;
use inferrite::{Dim, Engine, Limits, Model, Outputs, Port, Tensor, TensorInfo};

use super::roles::{self, describe, only};
use super::waveform::Waveform;
use super::windows::{Windows, count_windows};
use super::{CarriedState, Error, Framing, Recording, Result, SAMPLE_RATES, TimeSpan};
use crate::metadata::{Content, Metadata};
use crate::spectrogram::is_named_as_features;

/// What a model gets that takes its sample rate as an input.
const USUAL_SAMPLE_RATE: u32 = 16_000;

/// The window of a model with state that takes any length. It is 512 samples at 16 kHz.
const STREAMING_WINDOW: Length = Length::Seconds(0.032);

/// The context that Silero's models take from version 5 on. It is 64 samples at 16 kHz.
const SILERO_CONTEXT: Length = Length::Seconds(0.004);

/// The length of a window or a hop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    /// In samples of one channel, at the model's rate.
    Samples(usize),
    /// In seconds, which are rounded to samples.
    Seconds(f64),
}

impl Length {
    fn at(self, sample_rate: u32) -> Result<usize> {
        let samples = match self {
            Self::Samples(samples) => samples,
            Self::Seconds(seconds) => (seconds * f64::from(sample_rate)).round() as usize,
        };
        if samples == 0 { Err(Error::ZeroLength) } else { Ok(samples) }
    }
}

/// What overrides the model and its metadata.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The position of the input that takes the recording, where that is not obvious.
    pub input: Option<usize>,
    /// The rate that the model takes. Giving one also vouches that it takes a waveform.
    pub sample_rate: Option<u32>,
    /// The length of a window, for an input that takes any.
    pub window: Option<Length>,
    /// From the start of one window to that of the next. The default is the window.
    pub hop: Option<Length>,
    /// The positions of the inputs that will be given a value. Only a name makes one of those a state.
    pub given: Vec<usize>,
    /// Its `memory` bounds each tensor that is made.
    pub limits: Limits,
}

/// How one model takes recordings.
#[derive(Clone, Debug)]
pub struct Listener {
    inputs: Vec<Port>,
    input: usize,
    waveform: Waveform,
    sample_rate: u32,
    /// Without one, a recording is taken whole.
    window: Option<usize>,
    hop: Option<usize>,
    context: usize,
    states: Vec<CarriedState>,
    /// Whether it has those, or variables of its own.
    has_state: bool,
    max_values: u64,
}

impl Listener {
    /// Finds the input that takes the waveform, its sample rate and window, and the model's states.
    ///
    /// The rate comes from the options, the metadata, or an input that takes it. It is never guessed, since a
    /// spectrogram can have the very shape of a waveform.
    pub fn new(model: &Model, metadata: &Metadata, options: &Options) -> Result<Self> {
        let inputs = model.inputs();
        let stated = |input: usize| match metadata.inputs.get(input)?.content {
            Some(Content::Audio { sample_rate, channels }) => Some((sample_rate, channels as usize)),
            _ => None,
        };
        let is_number =
            |input: usize| roles::is_sample_rate(&inputs[input]) || roles::is_length(&inputs[input]);
        let mut others: Vec<_> = (0..inputs.len()).filter(|&input| !is_number(input)).collect();
        let input = (options
            .input
            .or_else(|| only((0..inputs.len()).filter(|&input| stated(input).is_some()))))
        .or_else(|| roles::find_sound_input(model, &others))
        .filter(|&input| input < inputs.len())
        .ok_or_else(|| Error::WhichInput(inputs.iter().map(describe).collect::<Vec<_>>().join(", ")))?;
        others.retain(|&other| other != input);
        let waveform = Waveform::of(&inputs[input], stated(input).map(|(_, channels)| channels))?;

        // A model that takes features has these too, for the sound that they are computed from.
        let implied_rate = (metadata.properties.get("sample_rate").and_then(|rate| rate.trim().parse().ok()))
            .or(inputs.iter().any(roles::is_sample_rate).then_some(USUAL_SAMPLE_RATE))
            .filter(|_| !is_named_as_features(&inputs[input]));
        let sample_rate =
            (options.sample_rate.or(stated(input).map(|(rate, _)| rate).filter(|&rate| rate != 0)))
                .or(implied_rate)
                .ok_or_else(|| Error::UnknownSampleRate(describe(&inputs[input])))?;
        if !SAMPLE_RATES.contains(&sample_rate) {
            return Err(Error::SampleRate(sample_rate));
        }

        let states = roles::find_states(inputs, model.outputs(), &others, &options.given);
        let has_state = !states.is_empty() || !model.graph().states().is_empty();
        let context = context_of(model, &states, &waveform, sample_rate)?;
        let asked = options.window.map(|window| window.at(sample_rate)).transpose()?;
        let window = match (waveform.fixed_length.map(|length| length - context), asked) {
            (Some(fixed), Some(asked)) if fixed != asked => return Err(Error::FixedWindow { fixed, asked }),
            (None, None) if has_state => Some(
                waveform
                    .suggested_length
                    .filter(|_| context == 0)
                    .unwrap_or(STREAMING_WINDOW.at(sample_rate)?),
            ),
            (None, None) if options.hop.is_some() => return Err(Error::HopWithoutWindow),
            (fixed, asked) => fixed.or(asked),
        };
        let hop = options.hop.map(|hop| hop.at(sample_rate)).transpose()?;
        let max_values = (options.limits.memory.min(isize::MAX as usize) / size_of::<f32>()) as u64;
        let inputs = inputs.to_vec();
        Ok(Self { inputs, input, waveform, sample_rate, window, hop, context, states, has_state, max_values })
    }

    /// The position of the input that takes the waveform.
    pub fn input(&self) -> usize {
        self.input
    }

    /// The inputs that are carried over from outputs. The model's own variables are not among them.
    pub fn states(&self) -> &[CarriedState] {
        &self.states
    }

    /// Whether an input gets its value from here: the waveform, its rate, its length, or a state.
    pub fn supplies(&self, input: usize) -> bool {
        input == self.input
            || self.states.iter().any(|state| state.input == input)
            || self
                .inputs
                .get(input)
                .is_some_and(|port| roles::is_sample_rate(port) || roles::is_length(port))
    }

    /// How a recording will be converted and cut.
    ///
    /// A last window with less than a sixth of its length, and less than 0.2 s, is left out: once filled up, it
    /// would be heard as silence. A model with state is following a stream, and gets all of it.
    pub fn framing<R: Read>(&self, recording: &Recording<R>) -> Result<Framing> {
        let Self { sample_rate, context, waveform: Waveform { channels, .. }, .. } = *self;
        let length = recording.frames_at(sample_rate);
        let window = self.window.map_or(length, |window| window as u64);
        self.check_size(window.saturating_add(context as u64).saturating_mul(channels as u64))?;
        let window = window as usize;
        let hop = self.hop.unwrap_or(window);
        let least = if self.has_state { 1 } else { window.div_ceil(6).min(sample_rate as usize / 5) };
        Ok(Framing {
            sample_rate,
            channels,
            window,
            hop,
            context,
            count: count_windows(length, window, hop, least),
        })
    }

    /// Each input that this [supplies](Self::supplies), by its name, as it is for a recording's first window.
    pub fn first_inputs<R: Read>(&self, recording: Recording<R>) -> Result<BTreeMap<String, Tensor>> {
        let framing = self.framing(&recording)?;
        let mut inputs = self.initial_inputs(&framing)?;
        let waveform = self.waveform.tensor(Windows::new(recording, framing)?.read(0)?.1)?;
        inputs.insert(self.inputs[self.input].name.clone(), waveform);
        Ok(inputs)
    }

    /// Runs the model on each window in turn, from a fresh state, and gives its time and its outputs. An error ends that.
    ///
    /// `given` are the model's other inputs by their names. One for a state is what that starts as, in place of zeros.
    pub fn listen<R: Read>(
        &self,
        engine: &Engine,
        recording: Recording<R>,
        given: impl IntoIterator<Item = (String, Tensor)>,
    ) -> Result<impl Iterator<Item = Result<(TimeSpan, Outputs)>>> {
        let framing = self.framing(&recording)?;
        let mut inputs = self.initial_inputs(&framing)?;
        inputs.extend(given);
        let mut windows = Windows::new(recording, framing)?;
        let mut runner = engine.runner();
        let mut run_window = move |index| {
            let (span, samples) = windows.read(index)?;
            inputs.insert(self.inputs[self.input].name.clone(), self.waveform.tensor(samples)?);
            let outputs = runner.run(&inputs)?;
            for state in &self.states {
                let port = &self.inputs[state.input];
                inputs.insert(port.name.clone(), requantized(&outputs[state.output], port)?);
            }
            Ok((span, outputs))
        };
        Ok((0..framing.count).scan(false, move |has_failed, index| {
            let outcome = (!*has_failed).then(|| run_window(index))?;
            *has_failed = outcome.is_err();
            Some(outcome)
        }))
    }

    /// The sample rate, the waveform's length, and states of zeros, for the inputs that take them.
    fn initial_inputs(&self, framing: &Framing) -> Result<BTreeMap<String, Tensor>> {
        let mut inputs = BTreeMap::new();
        for (position, port) in self.inputs.iter().enumerate() {
            let Some(element) =
                port.element.as_ref().filter(|_| position != self.input && self.supplies(position))
            else {
                continue;
            };
            let size = |dim: &Dim| match *dim {
                Dim::Fixed(size) => size,
                Dim::Symbolic { default, .. } => default.unwrap_or(1),
            };
            let dims: Vec<_> = port.dims.iter().flatten().map(size).collect();
            let info = TensorInfo::new(element.clone(), &dims)?;
            self.check_size(info.elements() as u64)?;
            let stored = match port {
                _ if roles::is_sample_rate(port) => framing.sample_rate.into(),
                _ if roles::is_length(port) => (framing.context + framing.window) as f64,
                _ => QuantParams::of(&info).map_or(0.0, |params| params.zero_point.into()),
            };
            inputs.insert(port.name.clone(), Tensor::from_fn(info, |_| stored)?);
        }
        Ok(inputs)
    }

    fn check_size(&self, values: u64) -> Result<()> {
        if values > self.max_values { Err(Error::TooLarge(values)) } else { Ok(()) }
    }
}

/// The samples that go in front of each window.
///
/// Silero's voice detectors expect some, and are far less sure without. Only the code that comes with them says so,
/// which is why they are told by their interface: one state, from `stateN` to `state`, of the shape `[2, batch, 128]`.
fn context_of(
    model: &Model,
    states: &[CarriedState],
    waveform: &Waveform,
    sample_rate: u32,
) -> Result<usize> {
    let [state] = states else { return Ok(0) };
    let (input, output) = (&model.inputs()[state.input], &model.outputs()[state.output]);
    let is_silero = (&*input.name, &*output.name) == ("state", "stateN")
        && matches!(input.dims.as_deref(), Some([Dim::Fixed(2), _, Dim::Fixed(128)]));
    if !is_silero {
        return Ok(0);
    }
    if ![8_000, 16_000].contains(&sample_rate) {
        return Err(Error::UnsupportedSampleRate(sample_rate));
    }
    let (context, window) = (SILERO_CONTEXT.at(sample_rate)?, STREAMING_WINDOW.at(sample_rate)?);
    // An export that is fixed to another length has no room for it.
    Ok(if waveform.fixed_length.is_none_or(|length| length == context + window) { context } else { 0 })
}

/// An output as the input that it is carried to, which may have another scale.
fn requantized(output: &Tensor, input: &Port) -> Result<Tensor> {
    let Some(element) = &input.element else { return Ok(output.clone()) };
    let info = TensorInfo::new(element.clone(), output.info().shape())?;
    match (QuantParams::of(output.info()), QuantParams::of(&info)) {
        (Some(from), Some(to)) if from != to => {
            let stored = output.view().to_i64s()?;
            Ok(Tensor::from_fn(info, |index| to.quantize(from.dequantize(stored[index])) as f64)?)
        }
        _ => Ok(output.clone()),
    }
}
