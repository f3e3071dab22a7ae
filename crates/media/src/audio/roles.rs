//! Tells what the inputs of a model that listens are for, from their names and shapes.

use inferrite::{Dim, Model, Port};

use super::waveform::Waveform;

/// An input that gets, for each window, what an output was for the window before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CarriedState {
    /// Its position among the model's inputs.
    pub input: usize,
    /// That of the output among its outputs.
    pub output: usize,
}

/// Whether an input takes the sample rate: it is one number, and is called `sr`, `sample_rate` or the like.
pub fn is_sample_rate(port: &Port) -> bool {
    let stem = stem(port);
    let is_rate = stem == "rate" || stem.contains("samplerate") || stem.contains("samplingrate");
    is_one_number(port) && (is_rate || has_word(port, &["sr", "fs"]))
}

/// Whether an input takes the number of samples in the waveform.
pub fn is_length(port: &Port) -> bool {
    let is_integer = port.element.as_ref().is_some_and(|element| element.dtype.is_integer());
    is_integer && is_one_number(port) && has_word(port, &["len", "lens", "length", "lengths"])
}

/// Whether an input's name says that it takes sound.
fn is_named_as_sound(port: &Port) -> bool {
    has_word(port, &["audio", "waveform", "wav", "samples", "signal", "speech", "pcm"])
}

/// The one of the `candidates` that takes the sound, if a few signs single it out.
pub fn find_sound_input(model: &Model, candidates: &[usize]) -> Option<usize> {
    let (inputs, outputs) = (model.inputs(), model.outputs());
    let signs: [&dyn Fn(&Port) -> bool; 4] = [
        &|port| Waveform::of(port, None).is_ok(),
        &|port| !outputs.iter().any(|output| are_named_alike(port, output)),
        &is_named_as_sound,
        // This comes last, since a model that cleans sound up has an output of the same shape.
        &|port| !outputs.iter().any(|output| are_shaped_alike(port, output)),
    ];
    let mut likely = candidates.to_vec();
    for sign in signs {
        if likely.iter().any(|&input| sign(&inputs[input])) {
            likely.retain(|&input| sign(&inputs[input]));
        }
    }
    only(likely.into_iter())
}

/// Pairs the inputs at `candidates` with outputs: by their names, or else by a number or a shape that only the two have.
///
/// Those two can be alike by chance, so they never pair an input that is `given`, nor all the outputs that are left.
pub fn find_states(
    inputs: &[Port],
    outputs: &[Port],
    candidates: &[usize],
    given: &[usize],
) -> Vec<CarriedState> {
    let share_a_word = |input: &Port, output: &Port| {
        are_named_alike(input, output) && stem(input).contains(char::is_alphabetic)
    };
    let signs = [
        (share_a_word as fn(&Port, &Port) -> bool, true),
        (are_named_alike, false),
        (are_shaped_alike, false),
    ];
    let mut states: Vec<CarriedState> = Vec::new();
    for (are_pair, is_sure) in signs {
        let paired = states.len();
        let free_inputs: Vec<_> = candidates
            .iter()
            .copied()
            .filter(|input| is_sure || !given.contains(input))
            .filter(|&input| states.iter().all(|state| state.input != input))
            .collect();
        let free_outputs: Vec<_> =
            (0..outputs.len()).filter(|&output| states.iter().all(|state| state.output != output)).collect();
        for &input in &free_inputs {
            let partners = free_outputs.iter().filter(|&&output| are_pair(&inputs[input], &outputs[output]));
            if let Some(&output) = only(partners)
                && only(free_inputs.iter().filter(|&&rival| are_pair(&inputs[rival], &outputs[output])))
                    .is_some()
            {
                states.push(CarriedState { input, output });
            }
        }
        if !is_sure && states.len() == outputs.len() {
            states.truncate(paired);
        }
    }
    states.sort_by_key(|state| state.input);
    states
}

/// The item of an iterator that has exactly one.
pub fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// An input's name, type and shape, for a message.
pub fn describe(port: &Port) -> String {
    format!("{:?} ({port})", port.name)
}

/// As are `state` and `stateN`, `h0` and `hn`, `h_in` and `h_out`, or `cache` and `new_cache`.
fn are_named_alike(input: &Port, output: &Port) -> bool {
    let (before, after) = (stem(input), stem(output));
    let is_last_step = after
        .strip_suffix('n')
        .is_some_and(|after| after == before || Some(after) == before.strip_suffix('0'));
    let may_be_equal = |a: &Dim, b: &Dim| !matches!((a, b), (Dim::Fixed(a), Dim::Fixed(b)) if a != b);
    !before.is_empty()
        && (before == after || is_last_step)
        && agree(input, output, may_be_equal).unwrap_or(true)
}

fn are_shaped_alike(input: &Port, output: &Port) -> bool {
    // Of the two, one often has a batch of 1 and the other a dynamic one.
    let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { 1 };
    input.dims.iter().flatten().any(|dim| size(dim) > 1)
        && agree(input, output, |a, b| size(a) == size(b)).unwrap_or(false)
}

/// Whether two ports have one stored type and rank, and dimensions that match. `None` if one does not declare them.
fn agree(input: &Port, output: &Port, matches: impl Fn(&Dim, &Dim) -> bool) -> Option<bool> {
    let has_same_type = input.element.as_ref()?.dtype == output.element.as_ref()?.dtype;
    let (a, b) = (input.dims.as_ref()?, output.dims.as_ref()?);
    Some(has_same_type && a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b)))
}

/// That includes one for each recording of a batch.
fn is_one_number(port: &Port) -> bool {
    let dims = port.dims.as_deref().unwrap_or_default();
    matches!(dims, [Dim::Symbolic { .. }]) || dims.iter().all(|dim| *dim == Dim::Fixed(1))
}

/// A name's words run together, without those that only say which way a tensor goes.
fn stem(port: &Port) -> String {
    const DIRECTIONS: [&str; 14] = [
        "in", "out", "input", "output", "identity", "old", "new", "prev", "next", "past", "present",
        "updated", "serving", "default",
    ];

    words(port).filter(|word| !DIRECTIONS.contains(&&**word)).collect()
}

fn has_word(port: &Port, known: &[&str]) -> bool {
    words(port).any(|word| known.contains(&&*word))
}

/// The words of a name in lower case, without the `:0` that TensorFlow appends.
fn words(port: &Port) -> impl Iterator<Item = String> {
    let name = port.name.strip_suffix(":0").unwrap_or(&port.name);
    name.split(|letter: char| !letter.is_alphanumeric()).map(str::to_lowercase)
}
