//! What a model's metadata says of the pictures that it takes.

use super::{Filter, Options, Resize, Scaling, Size};
use crate::metadata::Metadata;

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
        // ONNX's keys and values for pictures ignore case.
        let property = |key: &str| {
            let (_, value) = metadata.properties.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
            Some(value.to_lowercase())
        };
        let mut stated = Self::default();
        let options = &mut stated.options;
        options.bgr = property("Image.BitmapPixelFormat").map(|format| format.starts_with("bgr"));
        let normalization = metadata.inputs.get(input).and_then(|input| input.normalization.clone());
        options.scaling = normalization.map(Scaling::Custom);

        if metadata.is_ultralytics() {
            options.scaling.get_or_insert(Scaling::Unit);
            options.bar_colour = Some(ULTRALYTICS_BARS);
            if property("task").as_deref() == Some("classify") {
                options.resize = Some(Resize::Crop);
            } else {
                options.resize = Some(Resize::Letterbox);
                options.filter = Some(Filter::Bilinear);
            }
            stated.size = property("imgsz").as_deref().and_then(parse_size);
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
