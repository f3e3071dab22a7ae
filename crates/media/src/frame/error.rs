//! Why a frame cannot become an input.

use inferrite::{DataType, ElementType, ErrorKind};

use super::{PixelFormat, Region, Size};

/// Why a frame cannot become an input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what the fields are")]
pub enum Error {
    #[error("{name:?} is not a {kind}: expected one of {}", known.join(", "))]
    UnknownName { kind: &'static str, name: String, known: &'static [&'static str] },

    #[error("a picture cannot be {0}")]
    Size(Size),
    #[error("the number of planes in {format} is {}, not {found}", format.planes())]
    PlaneCount { format: PixelFormat, found: usize },
    #[error("the stride of plane {plane} is {stride} bytes, but a row takes {row_bytes}")]
    Stride { plane: usize, stride: usize, row_bytes: usize },
    #[error("a {size} frame in {format} with this stride takes {needed} bytes, but there are {found}")]
    ShortBuffer { format: PixelFormat, size: Size, needed: usize, found: usize },
    #[error(
        "a {size} frame in {format} takes {needed} bytes, but there are {found}: check the format and the size, or \
         give the stride if its rows are padded"
    )]
    LongBuffer { format: PixelFormat, size: Size, needed: usize, found: usize },
    #[error("plane {plane} takes {needed} bytes, but it has {found}")]
    ShortPlane { plane: usize, needed: usize, found: usize },
    #[error("the region of {region} is empty, or not within the {frame} frame")]
    Region { region: Region, frame: Size },

    #[error("there is no input {index}: the model has {count}")]
    NoSuchInput { index: usize, count: usize },
    #[error("the model does not declare its type")]
    OpenType,
    #[error("its shape is open")]
    OpenShape,
    #[error("{input} is not the shape of a picture")]
    NotAPicture { input: String },
    #[error("its picture cannot be {0}")]
    InputSize(Size),
    #[error("{input} takes several pictures at once")]
    Batch { input: String },
    #[error("{input} has no axis of 1, 3 or 4 channels")]
    NoChannels { input: String },
    #[error("{found} is not 1, 3 or 4 channels")]
    Channels { found: String },
    #[error("expected {input}, but the shape is given as {shape:?}")]
    WrongShape { input: String, shape: Vec<usize> },
    #[error("it is quantized along an axis other than its channels")]
    QuantizedAlongAxis,

    #[error("it takes {0}, and how its pixels are scaled is not known")]
    NoScaling(ElementType),
    #[error("it takes plain {0} pixels, which cannot be scaled")]
    PlainIntegers(DataType),
    #[error("the scaling is for {found} channels, but it has {channels}")]
    ScalingChannels { channels: usize, found: usize },
    #[error("a scaling's mean must be finite, and its standard deviation finite and above 0")]
    ScalingValues,
    #[error(
        "the scaling gives values from {} to {}, but it holds only {} to {}: leave the scaling out, or choose one \
         that fits",
        rounded(scaled[0]), rounded(scaled[1]), rounded(held[0]), rounded(held[1])
    )]
    ScalingRange { scaled: [f64; 2], held: [f64; 2] },

    #[error("the input takes {expected}, but the place for it has {found}")]
    Destination { expected: String, found: String },
    #[error("resizing the picture would take {0} bytes of memory, which is too much")]
    Memory(usize),
    #[error(transparent)]
    Tensor(#[from] inferrite::core::Error),
}

impl Error {
    /// Whether the frame, the choice of input and options, or a limit is at fault.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Size(_)
            | Self::PlaneCount { .. }
            | Self::Stride { .. }
            | Self::ShortBuffer { .. }
            | Self::LongBuffer { .. }
            | Self::ShortPlane { .. }
            | Self::Region { .. }
            | Self::Destination { .. } => ErrorKind::Input,
            Self::Memory(_) => ErrorKind::Limit,
            Self::Tensor(error) if error.kind() == ErrorKind::Limit => ErrorKind::Limit,
            _ => ErrorKind::Settings,
        }
    }
}

/// To four significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
