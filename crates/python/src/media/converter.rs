//! A converter of frames that any number of Python threads can call at once, without the GIL.

use std::str::FromStr;
use std::sync::{Arc, Mutex};

use inferrite_media::frame::{
    Converter, Error, Frame, Options, PixelFormat, Placement, Region, Scaling, Size,
};
use inferrite_media::metadata::Metadata;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use super::buffers::{HeldOut, HeldPlane};
use super::read_metadata;
use crate::arrays::OwnedArray;
use crate::error::{exception_of_kind, to_exception};
use crate::model::Model;
use crate::spares::Spares;

#[pyclass(frozen, module = "inferrite._native")]
pub struct FrameConverter {
    /// It converts nothing itself: each call at work has a clone, with buffers of its own.
    original: Converter,
    /// The clones that no call is using.
    idle: Mutex<Vec<Converter>>,
    spares: Arc<Spares>,
}

/// The arguments of `inferrite.FrameConverter`, from a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ConverterArguments {
    resize: Option<String>,
    filter: Option<String>,
    bar_colour: Option<[u8; 3]>,
    normalize: Option<String>,
    mean: Option<Vec<f64>>,
    std: Option<Vec<f64>>,
    bgr: Option<bool>,
    layout: Option<String>,
    shape: Option<Vec<usize>>,
    use_metadata: bool,
}

/// A frame, as `_planes.py` describes it in its class of the same name.
#[derive(FromPyObject)]
struct DescribedFrame<'py> {
    format: PyBackedStr,
    width: usize,
    height: usize,
    /// Each of the format's planes, or one array that holds them all.
    planes: Vec<Bound<'py, PyAny>>,
    /// For one array, in place of its own stride. 0 means rows without padding.
    stride: Option<usize>,
}

/// The fields of `inferrite.Placement`, in its order.
type PlacementFields = ((usize, usize), (usize, usize), RegionFields, RegionFields);
/// Left, top, width and height.
type RegionFields = (usize, usize, usize, usize);

/// The usual spelling of a pixel format's name.
#[pyfunction]
pub fn pixel_format(name: &str) -> PyResult<String> {
    parse::<PixelFormat>(name).map(|format| format.to_string())
}

/// Whether an input is shaped like one picture.
#[pyfunction]
pub fn takes_picture(model: &Model, input: &str) -> bool {
    model.model.inputs().iter().any(|port| port.name == input && inferrite_media::frame::takes_picture(port))
}

#[pymethods]
impl FrameConverter {
    #[new]
    fn new(py: Python<'_>, model: &Model, input: &str, settings: ConverterArguments) -> PyResult<Self> {
        let Model { model, limits } = model;
        let metadata =
            if settings.use_metadata { read_metadata(py, model)? } else { Metadata::empty_for(model) };
        let position = model.inputs().iter().take_while(|port| port.name != input).count();
        let explain = |error: Error| {
            let advice = match error {
                Error::NoScaling(_) => ": give normalize, or mean and std",
                Error::OpenShape => ": give shape",
                _ => "",
            };
            exception_of_kind(error.kind(), format!("input {input:?}: {error}{advice}"))
        };
        let original =
            Converter::for_input(model, position, &metadata, &settings.into_options()?).map_err(explain)?;
        original.check_limits(limits).map_err(explain)?;
        Ok(Self { original, idle: Mutex::default(), spares: Arc::default() })
    }

    /// Writes to `out`, or else to an array whose memory comes back for a later frame when it is freed.
    fn convert<'py>(
        &self,
        py: Python<'py>,
        frame: DescribedFrame<'py>,
        region: Option<RegionFields>,
        yuv_matrix: &str,
        yuv_range: &str,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyAny>, PlacementFields)> {
        let planes = frame.planes.iter().map(HeldPlane::new).collect::<PyResult<Vec<_>>>()?;
        let mut frame = frame.on(&planes)?.with_yuv(parse(yuv_matrix)?, parse(yuv_range)?);
        if let Some((left, top, width, height)) = region {
            frame = frame.with_region(Region { left, top, width, height }).map_err(frame_exception)?;
        }
        if let Some(out) = out {
            let placement = self.write(py, &frame, HeldOut::new(&out, &planes)?.bytes_mut())?;
            return Ok((out, placement));
        }
        let (mut tensor, way_back) = self.spares.take_or_make(self.original.info()).map_err(to_exception)?;
        let placement = self.write(py, &frame, tensor.bytes_mut())?;
        Ok((OwnedArray::new(tensor, Some(way_back)).map_err(to_exception)?.into_numpy(py)?, placement))
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.original.info().shape().to_vec()
    }

    /// What is done to a frame, in words.
    #[getter]
    fn steps(&self) -> String {
        self.original.to_string()
    }
}

impl FrameConverter {
    fn write(&self, py: Python<'_>, frame: &Frame<'_>, input: &mut [u8]) -> PyResult<PlacementFields> {
        // It never waits for the lock: in a forked child, the thread that holds it may not exist.
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.pop());
        let mut converter = idle.unwrap_or_else(|| self.original.clone());
        let placement = py.detach(|| converter.convert_to_bytes(frame, input));
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.push(converter);
        }
        placement.map(placement_fields).map_err(frame_exception)
    }
}

impl ConverterArguments {
    fn into_options(self) -> PyResult<Options> {
        let statistics = self.mean.zip(self.std).map(|(mean, std)| Scaling::from_statistics(&mean, &std));
        Ok(Options {
            resize: self.resize.as_deref().map(parse).transpose()?,
            filter: self.filter.as_deref().map(parse).transpose()?,
            bar_colour: self.bar_colour,
            scaling: self.normalize.as_deref().map(parse).transpose()?.or(statistics),
            bgr: self.bgr,
            layout: self.layout.as_deref().map(parse).transpose()?,
            shape: self.shape,
        })
    }
}

impl DescribedFrame<'_> {
    /// The frame, on the memory of its `planes`.
    fn on<'a>(&self, held: &'a [HeldPlane]) -> PyResult<Frame<'a>> {
        let (format, width, height) = (parse(&self.format)?, self.width, self.height);
        let planes: Vec<_> = held.iter().map(HeldPlane::plane).collect();
        let frame = match (&*planes, self.stride) {
            ([all], Some(0)) => Frame::new(format, width, height, all.bytes),
            ([all], stride) => {
                Frame::with_stride(format, width, height, stride.unwrap_or(all.stride), all.bytes)
            }
            _ => Frame::from_planes(format, width, height, &planes),
        };
        frame.map_err(frame_exception)
    }
}

fn placement_fields(placement: Placement) -> PlacementFields {
    let size = |Size { width, height }| (width, height);
    let region = |Region { left, top, width, height }| (left, top, width, height);
    (
        size(placement.frame_size()),
        size(placement.input_size()),
        region(placement.source()),
        region(placement.target()),
    )
}

fn parse<T: FromStr<Err = Error>>(name: &str) -> PyResult<T> {
    name.parse().map_err(frame_exception)
}

fn frame_exception(error: Error) -> PyErr {
    exception_of_kind(error.kind(), error.to_string())
}
