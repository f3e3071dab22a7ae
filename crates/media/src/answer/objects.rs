//! Objects, and the steps that all detectors share: from boxes in the input to the best ones in the frame.

use inferrite::layer::BoundingBox;
use serde::Serialize;

use super::{Decoder, Names, name_of, sides};
use crate::frame::Placement;

/// Something that a detector has found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Object {
    /// Its class, as the model counts them.
    pub class: usize,
    /// The name of that class, if there are labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    /// Where it is.
    #[serde(rename = "box")]
    pub bounds: Bounds,
}

/// A box within a frame, in pixels from the frame's top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[expect(missing_docs, reason = "each field is the coordinate of the side that it names")]
pub struct Bounds {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

/// An object as the model gives it, with its box in the input's pixels.
#[derive(Clone, Copy)]
pub struct Detection {
    pub class: usize,
    pub score: f32,
    pub bounds: BoundingBox,
}

pub fn sort_best_first(detections: &mut [Detection]) {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
}

/// A box in pixels, from one in fractions of the input's sides.
pub fn from_fractions(bounds: BoundingBox, placement: Placement) -> BoundingBox {
    let [width, height] = sides(placement.input_size());
    let BoundingBox { top, left, bottom, right } = bounds;
    BoundingBox { top: top * height, left: left * width, bottom: bottom * height, right: right * width }
}

/// The best detections, with their names, and with their boxes cut to the frame. One that lies outside it is dropped.
pub fn finish(
    decoder: &Decoder,
    mut detections: Vec<Detection>,
    names: Option<&Names<'_>>,
    placement: Placement,
) -> Vec<Object> {
    let [width, height] = sides(placement.frame_size());
    let in_frame = |point: [f32; 2]| {
        let [x, y] = placement.to_frame(point);
        [x.clamp(0.0, width), y.clamp(0.0, height)]
    };
    let place = |Detection { class, score, bounds }| {
        let [left, top] = in_frame([bounds.left, bounds.top]);
        let [right, bottom] = in_frame([bounds.right, bounds.bottom]);
        let bounds = Bounds { left, top, right, bottom };
        (left < right && top < bottom).then(|| Object { class, label: name_of(class, names), score, bounds })
    };
    sort_best_first(&mut detections);
    detections.into_iter().filter_map(place).take(decoder.options.top.unwrap_or(usize::MAX)).collect()
}
