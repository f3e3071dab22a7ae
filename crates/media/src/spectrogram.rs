//! Signs that an input takes features of a sound, and not its samples. Such a model often states a sample rate too.

use inferrite::{Dim, Port};

/// As are `mel`, `input_features` and `fbank80`.
pub fn is_named_as_features(port: &Port) -> bool {
    const WORDS: &str =
        "mel mels logmel melspec melspectrogram fbank mfcc feat feats feature features spec spectrogram";

    let mut words = port.name.split(|letter: char| !letter.is_alphabetic());
    words.any(|word| WORDS.split(' ').any(|known| word.eq_ignore_ascii_case(known)))
}

/// Whether a shape has a dynamic number of frames, and a fixed size that suits mel bands or the bins of an FFT.
/// Sizes up to `max_channels` are taken for channels.
pub fn has_frames_and_bands(dims: &[Dim], max_channels: usize) -> bool {
    const MAX_BANDS: usize = 128;

    let is_bands = |dim: &Dim| match *dim {
        Dim::Fixed(size) => size > max_channels && (size <= MAX_BANDS || (size - 1).is_power_of_two()),
        Dim::Symbolic { .. } => false,
    };
    dims.iter().any(may_be_time) && dims.iter().any(is_bands)
}

/// Whether a dimension is dynamic, and not named as something other than time.
pub fn may_be_time(dim: &Dim) -> bool {
    let Dim::Symbolic { name, .. } = dim else { return false };
    !["batch", "channel"].iter().any(|word| name.to_lowercase().contains(word))
}
