//! What a model's metadata says of the pictures that it takes.

use super::{Filter, Options, Resize, Scaling, Size};
use crate::metadata::{ColorSpace, Metadata};

/// The grey of Ultralytics' letterbox.
const ULTRALYTICS_BARS: [u8; 3] = [114; 3];

/// The choices that a model's file makes for one input.
#[derive(Default)]
pub(super) struct Stated {
    pub options: Options,
    /// The size that the model was trained at.
    pub size: Option<Size>,
}

impl Stated {
    pub fn of(metadata: &Metadata, input: usize) -> Self {
        let property = |key: &str| metadata.properties.get(key).map(String::as_str);
        let mut stated = Self::default();
        let options = &mut stated.options;
        if let Some(input) = metadata.inputs.get(input) {
            options.bgr = input.color_space.map(|space| matches!(space, ColorSpace::Bgr | ColorSpace::Bgra));
            options.scaling = input.normalization.clone().map(Scaling::Custom);
        }

        if metadata.is_ultralytics() {
            options.scaling.get_or_insert(Scaling::Unit);
            options.bar_colour = Some(ULTRALYTICS_BARS);
            if property("task") == Some("classify") {
                options.resize = Some(Resize::Crop);
            } else {
                options.resize = Some(Resize::Letterbox);
                options.filter = Some(Filter::Bilinear);
            }
            stated.size = property("imgsz").and_then(parse_size);
        }
        stated
    }
}

/// Reads `[height, width]`, or one number for both.
fn parse_size(text: &str) -> Option<Size> {
    let sides = text.trim_matches(['[', ']', '(', ')', ' ']);
    let (height, width) = sides.split_once(',').unwrap_or((sides, sides));
    Some(Size { width: width.trim().parse().ok()?, height: height.trim().parse().ok()? })
}
