//! From a camera's frame to a model's input.
//!
//! The options and the frame can gain fields, in the way that the `options` module explains.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::str::FromStr;

use inferrite_media::frame::{Converter, Error, Options, Scaling};
use inferrite_media::metadata::Metadata;

use super::{InferriteFrame, InferritePlacement, failure, metadata};
use crate::pointers::{create_handle, free_handle, item_at, read_sized, required, slice, slice_mut, text};
use crate::status::{Failure, Result, guard};
use crate::{InferriteEngine, InferriteInfo, InferriteStatus, InferriteTensorMut};

/// Turns frames into one input of a model, on the calling thread. One thread may use it at a time.
pub struct InferriteConverter {
    converter: Converter,
}

/// How frames become an input. Zero or NULL in a field means what the model's metadata says, or else the default.
///
/// Releases may add fields at the end, so start from a zeroed struct.
#[repr(C)]
#[derive(Default)]
pub struct InferriteConverterOptions {
    /// How a frame gets the input's proportions: "stretch", the default, "crop" or "letterbox".
    pub resize: *const c_char,
    /// "bilinear", the default, as OpenCV's INTER_LINEAR, or "antialiased", as in Pillow, which is slower.
    pub filter: *const c_char,
    /// Three bytes: the red, green and blue of a letterbox's bars. The default is black.
    pub bar_colour: *const u8,
    /// How pixels are scaled: "imagenet", "signed" (-1 to 1), "unit" (0 to 1), "pixels" (0 to 255) or "clip".
    ///
    /// By default, bytes get the pixels as they are, and signed bytes get them minus 128. Floats have no default.
    pub normalize: *const c_char,
    /// In place of `normalize`: `(pixel - mean) / std`, in the order of the model's channels. The numbers count out
    /// of 255 if any is above 1, and otherwise out of 1.
    pub mean: *const f64,
    /// The standard deviations that go with `mean`.
    pub std: *const f64,
    /// The length of `mean` and of `std`: 1, or the number of channels.
    pub mean_count: usize,
    /// The order in which the model takes colours, whatever the frame's is: "rgb", the default, or "bgr".
    pub channel_order: *const c_char,
    /// Where the input has its channels, if its shape could be read both ways: "nhwc" or "nchw".
    pub layout: *const c_char,
    /// The `info` of the input's port, with its dynamic dimensions filled in. The default is the size that the file
    /// suggests, or else 224 by 224.
    pub shape: *const InferriteInfo,
    /// Unless it is zero, the metadata is not read, and so may be damaged.
    pub ignore_metadata: usize,
}

/// `inferrite_converter_new`, with the size of the caller's options, as for `inferrite_engine_open_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_converter_new_sized(
    engine: Option<&InferriteEngine>,
    input: usize,
    options: *const InferriteConverterOptions,
    options_size: usize,
    converter: Option<&mut MaybeUninit<Option<Box<InferriteConverter>>>>,
) -> InferriteStatus {
    create_handle(converter, || {
        let InferriteEngine { engine, origin, .. } = required(engine, "engine")?;
        let name = &item_at(engine.inputs(), input, "input")?.name;
        // SAFETY: the caller keeps the crate's pointer rules, and the struct has no padding.
        let options = unsafe { read_sized(options, options_size, "InferriteConverterOptions") }?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let chosen = unsafe { options.to_rust() }?;

        let model = origin.signature_model()?;
        let metadata =
            if options.ignore_metadata == 0 { metadata::read(&model)? } else { Metadata::empty_for(&model) };
        // The model also counts the inputs that the engine has tied.
        let position = model.inputs().iter().take_while(|port| port.name != *name).count();
        let explain = |error: Error| {
            let advice = match error {
                Error::NoScaling(_) => ": set normalize, or mean and std",
                Error::OpenShape => ": set shape",
                _ => "",
            };
            failure(error.kind(), format!("input {name:?}: {error}{advice}"))
        };
        let converter = Converter::for_input(&model, position, &metadata, &chosen).map_err(explain)?;
        converter.check_limits(&origin.limits).map_err(explain)?;
        Ok(InferriteConverter { converter })
    })
}

/// Frees a converter, unless it is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_converter_free(converter: Option<Box<InferriteConverter>>) {
    free_handle(converter);
}

/// Gives the type and shape of the tensor that a frame becomes.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_converter_info(
    converter: Option<&InferriteConverter>,
    info: Option<&mut MaybeUninit<InferriteInfo>>,
) -> InferriteStatus {
    guard(|| {
        let converter = &required(converter, "converter")?.converter;
        required(info, "info")?.write(InferriteInfo::of(converter.info()));
        Ok(())
    })
}

/// `inferrite_converter_convert`, with the size of the caller's InferriteFrame, as for `inferrite_engine_open_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_converter_convert_sized(
    converter: Option<&mut InferriteConverter>,
    frame: *const InferriteFrame,
    frame_size: usize,
    tensor: Option<&InferriteTensorMut>,
    placement: Option<&mut MaybeUninit<InferritePlacement>>,
) -> InferriteStatus {
    guard(|| {
        let converter = &mut required(converter, "converter")?.converter;
        required((!frame.is_null()).then_some(()), "frame")?;
        // SAFETY: the caller keeps the crate's pointer rules, and the struct has no padding.
        let frame = unsafe { read_sized(frame, frame_size, "InferriteFrame") }?;
        // SAFETY: the caller keeps the crate's pointer rules.
        let frame = unsafe { frame.to_rust() }?;

        let &InferriteTensorMut { info, data, size } = required(tensor, "tensor")?;
        let (found, expected) = (info.to_rust_for_buffer(size)?, converter.info());
        if found.dtype() != expected.dtype() || found.shape() != expected.shape() {
            return Err(Failure::tensor(format!("a frame becomes {expected}, but the tensor is {found}")));
        }
        // SAFETY: the caller keeps those rules, and the tensor does not overlap the frame.
        let bytes = unsafe { slice_mut(data.cast(), size, "data") }?;
        let placed = converter.convert_to_bytes(&frame, bytes);
        let placed = placed.map_err(|error| failure(error.kind(), error))?;
        if let Some(placement) = placement {
            placement.write(InferritePlacement::of(&placed));
        }
        Ok(())
    })
}

impl InferriteConverterOptions {
    /// # Safety
    /// Each pointer is null, or points to what its field says.
    unsafe fn to_rust(&self) -> Result<Options> {
        // SAFETY: the caller vouches for the strings, and this is given no other pointer.
        let text = |string, name| unsafe { text(string, name) };
        // SAFETY: the caller vouches for both arrays, and this is given no other.
        let statistics = |start, name| unsafe { slice(start, self.mean_count, name) };
        // SAFETY: the caller vouches for both.
        let (bar_colour, shape) =
            unsafe { (self.bar_colour.cast::<[u8; 3]>().as_ref(), self.shape.as_ref()) };

        let has_statistics = !self.mean.is_null() || !self.std.is_null() || self.mean_count > 0;
        let scaling = match parse(text(self.normalize, "normalize")?)? {
            preset if !has_statistics => preset,
            Some(_) => return Err(Failure::argument("set either normalize, or mean and std")),
            None if self.mean_count == 0 => return Err(Failure::argument("mean and std need a mean_count")),
            None => {
                Some(Scaling::from_statistics(statistics(self.mean, "mean")?, statistics(self.std, "std")?))
            }
        };
        let bgr = match text(self.channel_order, "channel_order")? {
            None => None,
            Some(order) if order.eq_ignore_ascii_case("rgb") => Some(false),
            Some(order) if order.eq_ignore_ascii_case("bgr") => Some(true),
            Some(order) => {
                return Err(Failure::argument(format!(
                    "channel_order must be \"rgb\" or \"bgr\", not {order:?}"
                )));
            }
        };
        Ok(Options {
            resize: parse(text(self.resize, "resize")?)?,
            filter: parse(text(self.filter, "filter")?)?,
            bar_colour: bar_colour.copied(),
            scaling,
            bgr,
            layout: parse(text(self.layout, "layout")?)?,
            shape: shape.map(|info| info.to_rust()).transpose()?.map(|info| info.shape().to_vec()),
        })
    }
}

fn parse<T: FromStr<Err = Error>>(name: Option<&str>) -> Result<Option<T>> {
    name.map(str::parse).transpose().map_err(|error: Error| failure(error.kind(), error))
}
