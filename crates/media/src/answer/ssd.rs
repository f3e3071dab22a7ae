//! Detectors that end in `TFLite_Detection_PostProcess`: SSD, EfficientDet-Lite and the like.

use inferrite::layer::BoundingBox;

use super::objects::{Detection, Object, finish, from_fractions};
use super::{Decoder, Error, Names, Output, as_class};
use crate::frame::Placement;
use crate::labels::is_background;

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
    let names = names(decoder, [classes, scores], settings.classes)?;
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
/// to either of `candidates`.
fn names<'a>(
    decoder: &'a Decoder,
    candidates: [&Output<'_>; 2],
    classes: usize,
) -> Result<Option<Names<'a>>, Error> {
    let with_labels = candidates.into_iter().find_map(|output| Some((output, decoder.labels(output)?)));
    let Some((output, labels)) = with_labels else { return Ok(None) };

    // The label maps of TensorFlow's Object Detection API count from 1, and keep 0 for the background.
    let objects = labels.iter().filter(|&(number, name)| number > 0 || !is_background(name));
    if labels.is_numbered() && objects.clone().all(|(number, _)| (1..=classes).contains(&number)) {
        return Ok(Some(objects.map(|(number, name)| (number - 1, name)).collect()));
    }
    match decoder.names(output, classes) {
        // A model that was retrained on fewer classes may keep the operator's old count. Its own labels are still right.
        Err(_) if decoder.options.labels.is_none() => Ok(Some(labels.iter().collect())),
        fitted => fitted,
    }
}
