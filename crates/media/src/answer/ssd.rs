//! Detectors that end in `TFLite_Detection_PostProcess`: SSD, EfficientDet-Lite and the like.

use inferrite::layer::BoundingBox;

use super::objects::{Detection, Object, finish, from_fractions};
use super::{Decoder, Error, Names, Output, as_class};
use crate::frame::Placement;
use crate::labels::{self, is_background};

/// That of TFLite's own examples. These models fill all their rows, the last with noise.
const DEFAULT_THRESHOLD: f32 = 0.5;

/// `None` unless the operator's boxes, classes and scores are outputs of the model, for one picture.
pub fn decode(
    decoder: &Decoder,
    outputs: &[Output<'_>],
    placement: Placement,
) -> Result<Option<Vec<Object>>, Error> {
    // The fourth output, the count, is not needed: rows beyond it are zeros, and a box without area is dropped.
    let found =
        [0, 1, 2].map(|position| decoder.endings.detection_output(position).map(|index| &outputs[index]));
    let (Some(settings), [Some(boxes), Some(classes), Some(scores)]) = (decoder.endings.detection, found)
    else {
        return Ok(None);
    };
    if !matches!(boxes.dims(), [1, _, 4] | [_, 4]) {
        return Ok(None);
    }
    let names = names(decoder, [classes, scores].into_iter().chain(outputs), settings.classes)?;
    let threshold = decoder.threshold(scores).unwrap_or(DEFAULT_THRESHOLD);

    let sides = boxes.reals();
    let rows = sides.as_chunks().0.iter().zip(classes.reals()).zip(scores.reals());
    let detections = rows.filter_map(|((&[top, left, bottom, right], class), score)| {
        let class = as_class(class.round())?;
        let score = decoder.calibrated(scores, class, score);
        let bounds = from_fractions(BoundingBox { top, left, bottom, right }, placement);
        (score >= threshold).then_some(Detection { class, score, bounds })
    });
    Ok(Some(finish(decoder, detections.collect(), names.as_ref(), placement)))
}

/// The names of the operator's classes, which count from 0 and leave out the background. Metadata attaches the labels
/// to any one of the outputs, so the first of `candidates` that has some counts.
fn names<'a, 'o>(
    decoder: &'a Decoder,
    mut candidates: impl Iterator<Item = &'o Output<'o>>,
    classes: usize,
) -> Result<Option<Names<'a>>, Error> {
    let with_labels = candidates.find_map(|output| Some((output, decoder.labels(output)?)));
    let Some((output, labels)) = with_labels else { return Ok(None) };
    // A model that was retrained on fewer classes may keep the operator's old count. Its own labels are still right.
    let are_its_own = decoder.options.labels.is_none();

    // A list that starts with the background keeps 0 for it. So do the label maps of TensorFlow's Object Detection API,
    // which count from 1.
    let objects = labels.iter().filter(|&(number, name)| number > 0 || !is_background(name));
    let counts_from_1 = objects.clone().all(|(number, _)| number > 0);
    let highest = objects.clone().map(|(number, _)| number).max().unwrap_or_default();
    if counts_from_1 && (highest == classes || are_its_own && labels.len() != classes) {
        Ok(Some(objects.map(|(number, name)| (number - 1, name)).collect()))
    } else if are_its_own {
        Ok(Some(labels.iter().collect()))
    } else if counts_from_1 && labels.len() != classes {
        let first = labels.iter().next().map(|(_, name)| name.into()).unwrap_or_default();
        let cause = labels::Error::Count { labels: labels.len(), classes, first };
        Err(Error::Labels { output: output.name.into(), cause })
    } else {
        decoder.names(output, classes)
    }
}
