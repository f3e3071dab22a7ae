//! Tells what a model's dynamic dimensions are for, from their names, their places and the other inputs.

use inferrite::{Dim, Port};

/// What a dynamic dimension is for. All that have one role are guessed to have one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Batch,
    Channels,
    ImageSide,
    /// The length of a sequence of integers.
    Tokens,
    /// The length of a sequence of vectors, such as a spectrogram.
    Frames,
    /// The number of a spectrogram's frequency bands.
    Features,
    /// The length of a waveform.
    Samples,
    /// In a decoder, the tokens that a run reads.
    NewTokens,
    /// The tokens in its KV cache.
    PastTokens,
    /// The sum of those two, which a mask covers.
    AllTokens,
    /// The length of the encoder's output that a decoder attends to.
    EncoderLength,
    CacheHeads,
    HeadSize,
}

impl Role {
    /// The sizes to try, the likeliest first. Many a model declares a dimension as dynamic, and fits only one size.
    pub fn usual_sizes(self) -> &'static [usize] {
        match self {
            // A decoder spends most of its time on steps of one token.
            Self::Batch | Self::NewTokens => &[1],
            Self::Channels => &[3, 1, 4],
            Self::ImageSide => &[224, 256, 384, 512, 640],
            Self::Tokens => &[128, 64, 16],
            // A cache for a sliding window must hold all of that.
            Self::PastTokens => &[128, 64, 16, 1024, 4096],
            // 30 seconds of speech have 3000 frames.
            Self::Frames => &[128, 3000, 1024],
            Self::Features => &[80, 128, 64, 40],
            // A second at 16 kHz, and the window of a model that streams.
            Self::Samples => &[16_000, 512],
            Self::EncoderLength => &[128, 1500],
            Self::CacheHeads => &[8, 4, 2, 12, 16, 32, 1, 3, 6],
            Self::HeadSize => &[64, 128, 96, 80, 256, 32, 48, 16, 8],
            // It follows from other sizes.
            Self::AllTokens => &[],
        }
    }

    /// Whether a size that the user gives for one such dimension holds for all, whatever their names.
    pub fn is_shared(self) -> bool {
        use Role::{AllTokens, CacheHeads, EncoderLength, HeadSize, NewTokens, PastTokens};

        matches!(self, NewTokens | PastTokens | AllTokens | EncoderLength | CacheHeads | HeadSize)
    }

    /// The role of one axis of an input. `is_decoder` says whether any input of its model [is a cache](is_cache).
    pub fn of(port: &Port, axis: usize, is_decoder: bool) -> Self {
        let dims = port.dims.as_deref().unwrap_or_default();
        let (input, name) = (port.name.to_lowercase(), name_of(&dims[axis]));
        let is_last = axis + 1 == dims.len();
        let is_positions = is_decoder && input.contains("position");
        // A recurrent state is `[layers, batch, units]`.
        let is_recurrent_state = matches!(dims, [Dim::Fixed(2..), _, _]);
        let is_named_sequence = name.contains("seq") || name.contains("samples");
        let is_float = port.element.as_ref().is_some_and(|element| element.dtype.is_float());
        let is_signal = is_float && !input.contains("mask");
        match axis {
            _ if name.contains("batch") => Self::Batch,
            _ if is_cache(port) => Self::in_cache(&input, dims, axis),
            _ if is_positions && is_last => Self::NewTokens,
            0 if !is_named_sequence && !name.contains("channel") => Self::Batch,
            _ if is_decoder && input.contains("encoder") => Self::EncoderLength,
            _ if is_decoder && input.contains("mask") && is_last => Self::AllTokens,
            _ if is_decoder => Self::NewTokens,
            _ if name.contains("channel") => Self::Channels,
            _ if name.contains("feature") || name.contains("mel") => Self::Features,
            1 if is_recurrent_state && !is_named_sequence => Self::Batch,
            _ if dims.len() >= 4 && !is_named_sequence => Self::ImageSide,
            _ if is_signal && is_last && matches!(dims, [_] | [_, _] | [_, Dim::Fixed(1), _]) => {
                Self::Samples
            }
            _ if is_signal => Self::Frames,
            _ => Self::Tokens,
        }
    }

    /// A cache is `[batch, heads, length, head size]`, unless one of its dimensions is named as its length.
    fn in_cache(input: &str, dims: &[Dim], axis: usize) -> Self {
        let is_length = |dim: &Dim| ["past", "seq"].iter().any(|word| name_of(dim).contains(word));
        let length_axis = dims.iter().position(is_length).unwrap_or(dims.len() - 2);
        match axis {
            _ if axis == length_axis && input.contains("encoder") => Self::EncoderLength,
            _ if axis == length_axis => Self::PastTokens,
            0 => Self::Batch,
            _ if axis + 2 >= dims.len() => Self::HeadSize,
            _ if axis + 3 == dims.len() => Self::CacheHeads,
            _ => Self::Batch,
        }
    }
}

/// Whether an input holds keys or values of earlier tokens. Exporters call those the *past*.
pub fn is_cache(port: &Port) -> bool {
    let dims = port.dims.as_deref().unwrap_or_default();
    let input = port.name.to_lowercase();
    let is_named_past = input.starts_with("past") || dims.iter().any(|dim| name_of(dim).contains("past"));
    dims.len() >= 3 && is_named_past && !input.contains("mask")
}

fn name_of(dim: &Dim) -> String {
    match dim {
        Dim::Symbolic { name, .. } => name.to_lowercase(),
        Dim::Fixed(_) => String::new(),
    }
}
