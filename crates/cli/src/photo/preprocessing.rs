//! Takes photos' files to one input, as the options and the model's metadata say.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use inferrite::{Model, Port, Tensor};
use inferrite_media::frame::{Converter, Error, Placement};
use inferrite_media::photo::Photo;

use crate::inputs::find_input;
use crate::options::ModelOptions;
use crate::output::note;

const SCALING_ADVICE: &str = ". Add one of
  --normalize imagenet  for torchvision, timm and most ONNX classifiers
  --normalize signed    for -1 to 1, as Keras's MobileNets take
  --normalize unit      for 0 to 1
  --normalize pixels    for 0 to 255
  --mean LIST --std LIST";

/// Each thread that reads photos needs a clone of its own, which is cheap.
#[derive(Clone)]
pub struct Preprocessing(Converter);

/// The photo that a tensor was made from.
pub struct GivenPhoto {
    pub path: PathBuf,
    pub photo: Photo,
    /// Where the photo lies in the tensor.
    pub placement: Placement,
}

impl Preprocessing {
    /// Works the steps out, and tells the user what they are.
    pub fn announce(model: &Model, port: &Port, options: &ModelOptions) -> Result<Self> {
        let input = || format!("input {:?}", port.name);
        let index = find_input(model.inputs(), Some(&port.name))?;
        let chosen = options.photos.for_frames(options.shape_of(port));
        let converter = Converter::for_input(model, index, &options.metadata(model)?, &chosen)
            .map_err(with_advice)
            .with_context(input)?;
        converter.check_limits(&options.engine.limits()).with_context(input)?;
        let hint = if converter.is_size_open() { "; --shape changes the size" } else { "" };
        note(&format!("{}: {converter}{hint}", input()));
        Ok(Self(converter))
    }

    pub fn read(&mut self, path: &Path) -> Result<(Tensor, GivenPhoto)> {
        let photo = Photo::open(path)?;
        let mut tensor = Tensor::zeros(self.0.info().clone())?;
        let placement = self.0.convert(&photo.frame(), &mut tensor)?;
        Ok((tensor, GivenPhoto { path: path.into(), photo, placement }))
    }
}

/// Adds the option that helps, which the library cannot know of.
fn with_advice(error: Error) -> anyhow::Error {
    let advice = match error {
        Error::NoScaling(_) => SCALING_ADVICE,
        Error::OpenShape => ": give it with --shape",
        Error::NoChannels { .. } => "; --shape can set open axes",
        Error::Batch { .. } | Error::QuantizedAlongAxis => ", which needs an .npy file",
        Error::WrongShape { .. } => " by --shape",
        _ => return error.into(),
    };
    anyhow!("{error}{advice}")
}
