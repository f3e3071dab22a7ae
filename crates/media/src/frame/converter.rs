//! Everything that is done to a frame for one input: worked out once, and then applied to any number of frames.

use std::fmt;

use inferrite::{Limits, Model, Port, Tensor, TensorInfo};

use super::antialiased::Antialiased;
use super::bilinear::Bilinear;
use super::layout::PictureShape;
use super::scaling::PixelScaling;
use super::stated::Stated;
use super::store::Tables;
use super::{Error, Filter, Frame, Options, Placement, Resize, Size, resize_buffer};
use crate::metadata::Metadata;

/// Resizing holds up to four floats for each element of the input.
const WORKING_BYTES_PER_ELEMENT: usize = 4 * size_of::<f32>();

/// Turns frames into one input of a model, on the calling thread.
///
/// The first frame allocates its buffers. After that, [`Filter::Bilinear`] never allocates, and
/// [`Filter::Antialiased`] only when the size of the frames or of their region changes.
#[derive(Clone)]
pub struct Converter {
    info: TensorInfo,
    shape: PictureShape,
    resize: Resize,
    /// `None` leaves it to each frame.
    filter: Option<Filter>,
    bar_colour: [u8; 3],
    /// Whether blue comes first.
    bgr: bool,
    scaling: PixelScaling,
    tables: Tables,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    bilinear: Bilinear,
    antialiased: Antialiased,
    /// One row of the input in red, green and blue, and then its fourth channel or its grey.
    row: [Vec<u8>; 4],
}

/// Nothing in them outlasts a frame, so a clone makes its own.
impl Clone for Buffers {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Converter {
    /// For an input whose model has no metadata, or whose metadata is to be ignored.
    pub fn new(port: &Port, options: &Options) -> Result<Self, Error> {
        Self::with_stated(port, options, &Stated::default())
    }

    /// For a model's input at a position. What the options leave open comes from the metadata.
    pub fn for_input(
        model: &Model,
        index: usize,
        metadata: &Metadata,
        options: &Options,
    ) -> Result<Self, Error> {
        let ports = model.inputs();
        let port = ports.get(index).ok_or(Error::NoSuchInput { index, count: ports.len() })?;
        Self::with_stated(port, options, &Stated::of(metadata, index))
    }

    fn with_stated(port: &Port, options: &Options, stated: &Stated) -> Result<Self, Error> {
        let element = port.element.as_ref().ok_or(Error::OpenType)?;
        let shape = PictureShape::of(port, options, stated.size)?;
        let quantized_axis = element.quantization.as_ref().and_then(|quantization| quantization.axis());
        if quantized_axis.is_some_and(|axis| axis != shape.channel_axis()) {
            return Err(Error::QuantizedAlongAxis);
        }
        let info = TensorInfo::new(element.clone(), &shape.dims)?;
        if !port.accepts(&info) {
            return Err(Error::WrongShape { input: port.to_string(), shape: shape.dims });
        }

        let stated = &stated.options;
        let bgr = options.bgr.or(stated.bgr).unwrap_or(false);
        let scaling = match (&options.scaling, &stated.scaling) {
            (Some(chosen), _) => PixelScaling::chosen(chosen.normalization(bgr), element, shape.channels),
            (None, Some(stated)) => PixelScaling::stated(stated.normalization(bgr), element, shape.channels),
            (None, None) => PixelScaling::unscaled(element),
        }?;
        Ok(Self {
            resize: options.resize.or(stated.resize).unwrap_or(Resize::Stretch),
            filter: options.filter.or(stated.filter),
            bar_colour: options.bar_colour.or(stated.bar_colour).unwrap_or_default(),
            tables: Tables::new(&scaling, element.dtype, shape.channels)?,
            buffers: Buffers::default(),
            info,
            shape,
            bgr,
            scaling,
        })
    }

    /// The type and shape of the tensor that a frame becomes.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The width and height of the input.
    pub fn size(&self) -> Size {
        self.shape.size
    }

    /// Whether the model would take other sizes too, and [`Options::shape`] has not chosen one.
    pub fn is_size_open(&self) -> bool {
        self.shape.is_size_open
    }

    /// Refuses an input that would take more to make than the limit `memory` allows. Call it before allocating the
    /// input, if the model is not trusted: a small file can state a huge size.
    pub fn check_limits(&self, limits: &Limits) -> Result<(), Error> {
        let working_bytes = self.info.elements().saturating_mul(WORKING_BYTES_PER_ELEMENT);
        Ok(inferrite::core::Error::check_limit("memory", working_bytes, limits.memory)?)
    }

    /// Writes a frame into a tensor of the stored type and the shape of [`info`](Self::info).
    pub fn convert(&mut self, frame: &Frame<'_>, input: &mut Tensor) -> Result<Placement, Error> {
        let found = input.info();
        if found.dtype() != self.info.dtype() || found.shape() != self.info.shape() {
            return Err(Error::Destination { expected: self.info.to_string(), found: found.to_string() });
        }
        self.convert_to_bytes(frame, input.bytes_mut())
    }

    /// Writes a frame into exactly `info().byte_len()` bytes, of any alignment.
    pub fn convert_to_bytes(&mut self, frame: &Frame<'_>, input: &mut [u8]) -> Result<Placement, Error> {
        if input.len() != self.info.byte_len() {
            let [expected, found] = [self.info.byte_len(), input.len()].map(|len| format!("{len} bytes"));
            return Err(Error::Destination { expected, found });
        }
        let size = self.shape.size;
        let placement = Placement::of_region(frame.size, frame.region, size, self.resize);
        let (source, target) = (placement.source(), placement.target());
        let Buffers { bilinear, antialiased, row } = &mut self.buffers;
        let filter = self.filter.unwrap_or(frame.usual_filter);
        // The filters differ only where a picture shrinks.
        let shrinks = source.width > target.width || source.height > target.height;
        let antialiases = filter == Filter::Antialiased && shrinks;
        if antialiases { antialiased.start(frame, &placement) } else { bilinear.start(&placement) }?;

        row.iter_mut().try_for_each(|levels| resize_buffer(levels, size.width))?;
        let [red, green, blue, extra] = row;
        extra.fill(u8::MAX);
        let target_rows = target.top..target.top + target.height;
        for y in 0..size.height {
            // A row of the picture leaves the bars at its sides as they are.
            if y == 0 || y == target_rows.end {
                for (levels, bar) in [&mut *red, green, blue].into_iter().zip(self.bar_colour) {
                    levels.fill(bar);
                }
            }
            if target_rows.contains(&y) {
                let rgb = [&mut *red, green, blue].map(|levels| &mut levels[target.left..][..target.width]);
                if antialiases {
                    antialiased.row(y - target.top, rgb);
                } else {
                    bilinear.row(frame, &placement, y - target.top, rgb);
                }
            }
            let levels: [&[u8]; 4] = match self.shape.channels {
                1 => {
                    to_grey([red, green, blue], extra);
                    [extra; 4]
                }
                _ if self.bgr => [blue, green, red, extra],
                _ => [red, green, blue, extra],
            };
            self.tables.store(levels, y, &self.shape, input);
        }
        Ok(placement)
    }
}

/// With the weights of ITU-R BT.601, as in Pillow, OpenCV and TensorFlow.
fn to_grey([red, green, blue]: [&[u8]; 3], grey: &mut [u8]) {
    for (((grey, &red), &green), &blue) in grey.iter_mut().zip(red).zip(green).zip(blue) {
        let thousandths = 299 * u32::from(red) + 587 * u32::from(green) + 114 * u32::from(blue);
        *grey = ((thousandths + 500) / 1000) as u8;
    }
}

/// As in "stretched to 224x224, RGB in NCHW, pixel / 255, as f32".
impl fmt::Display for Converter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PictureShape { size, layout, channels, .. } = self.shape;
        match self.resize {
            Resize::Stretch => write!(f, "stretched to {size}"),
            Resize::Crop => write!(f, "cropped and scaled to {size}"),
            Resize::Letterbox => write!(f, "scaled and padded to {size}"),
        }?;
        if let Some(filter) = self.filter {
            write!(f, " ({filter})")?;
        }
        let colours = match channels {
            1 => "grey",
            _ if self.bgr => &"BGRA"[..channels],
            _ => &"RGBA"[..channels],
        };
        write!(f, ", {colours} in {layout}, {}, as {}", self.scaling, self.info.element())
    }
}

impl fmt::Debug for Converter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Converter({self})")
    }
}
