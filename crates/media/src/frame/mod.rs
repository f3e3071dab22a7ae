//! From a camera's frame, or a photo's pixels, to a model's input.
//!
//! ```text
//! frame ─ region ─ colours to RGB ─ resize ─ bars ─ normalize and quantize ─> tensor
//! ```
//!
//! A [`Converter`] works these steps out once for an input, and then takes any number of [`Frame`]s.
//!
//! ```no_run
//! use inferrite::{Model, Tensor};
//! use inferrite_media::frame::{Converter, Frame, Options, PixelFormat};
//! use inferrite_media::metadata::Metadata;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let model = Model::open("detector.tflite")?;
//! let mut converter = Converter::for_input(&model, 0, &Metadata::of(&model)?, &Options::default())?;
//! let mut input = Tensor::zeros(converter.info().clone())?;
//!
//! let from_camera = vec![0; 2048 * 1080 * 3 / 2];
//! let frame = Frame::with_stride(PixelFormat::Nv12, 1920, 1080, 2048, &from_camera)?;
//! let placement = converter.convert(&frame, &mut input)?;
//! let [x, y] = placement.to_frame([150.0, 150.0]);
//! # Ok(())
//! # }
//! ```

mod antialiased;
mod bilinear;
mod colour;
mod converter;
mod error;
mod format;
mod layout;
mod options;
mod pixels;
mod placement;
mod scaling;
mod stated;
mod store;

pub use converter::Converter;
pub use error::Error;
pub use format::{PixelFormat, YuvMatrix, YuvRange};
pub(crate) use layout::fixed_picture_size;
pub use layout::takes_picture;
pub use options::{Filter, Layout, Options, Resize, Scaling};
pub use pixels::{Frame, Plane};
pub use placement::{Placement, Region, Size};

/// Sets a buffer's length, and keeps its memory if that is less.
fn resize_buffer<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> Result<(), Error> {
    let no_memory = |_| Error::Memory(length.saturating_mul(size_of::<T>()));
    buffer.try_reserve_exact(length.saturating_sub(buffer.len())).map_err(no_memory)?;
    buffer.resize(length, T::default());
    Ok(())
}

/// Gives an enum `Display` and a `FromStr` that ignores case, for the names that bindings and options use.
macro_rules! named {
    ($type:ty, $kind:literal, { $($variant:ident = $name:literal $(| $alias:literal)*),* $(,)? }) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::frame::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                $(if [$name $(, $alias)*].iter().any(|known| known.eq_ignore_ascii_case(name)) {
                    return Ok(Self::$variant);
                })*
                Err(Self::Err::UnknownName { kind: $kind, name: name.into(), known: &[$($name),*] })
            }
        }
    };
}
use named;
