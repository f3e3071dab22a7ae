//! YOLO's exports. Each is a table of candidates with a box in front, and nothing in a file names its [`Form`].

use inferrite::layer::BoundingBox;

use super::objects::{Detection, Object, finish, from_fractions, sort_best_first};
use super::{Decoder, Error, Output, as_class, highest, is_probability};
use crate::frame::{Placement, Size};

// These three are Ultralytics' own defaults.
const DEFAULT_THRESHOLD: f32 = 0.25;
const MAX_OVERLAP: f32 = 0.7;
const MAX_OBJECTS: usize = 300;
/// The anchor-based YOLOs, up to version 7, allow less overlap.
const MAX_OVERLAP_WITH_OBJECTNESS: f32 = 0.45;

const BOX_FIELDS: usize = 4;
/// The strides of the grids whose cells give the candidates: the usual ones, and those of the P2, P6 and tiny variants.
const STRIDES: [&[usize]; 4] = [&[8, 16, 32], &[4, 8, 16, 32], &[8, 16, 32, 64], &[16, 32]];
/// The anchors in each cell, where a model has any.
const ANCHORS: usize = 3;
/// TFLite exports give fractions of the input's sides, and the others pixels. No fraction comes near this.
const MAX_FRACTION: f32 = 4.0;

/// What a candidate holds after its box. Mask coefficients or keypoints may follow, and are left unread.
#[derive(Clone, Copy)]
enum Form {
    /// A score for each class, after a box's centre and size: version 8 and later.
    Scores { classes: usize },
    /// The same, after the chance that there is an object at all: versions 5 to 7.
    Objectness { classes: usize },
    /// A score and a class, after a box's corners. The model has dropped the overlapping ones: versions 10 and 26, and
    /// exports with `nms=True`.
    Final,
    /// Version 7's form of that: the picture's number, the corners, the class and the score.
    FinalWithPicture,
}

/// An output, read as a row of fields for each candidate.
struct Candidates {
    values: Vec<f32>,
    count: usize,
    fields: usize,
    /// Whether the output has a row for each field instead.
    is_transposed: bool,
}

impl Candidates {
    fn field(&self, candidate: usize, field: usize) -> f32 {
        self.values[if self.is_transposed {
            field * self.count + candidate
        } else {
            candidate * self.fields + field
        }]
    }

    fn column(&self, field: usize) -> impl Iterator<Item = f32> {
        (0..self.count).map(move |candidate| self.field(candidate, field))
    }
}

/// `None` unless an output has the shape of one of the forms, and holds numbers that suit it.
pub fn decode(
    decoder: &Decoder,
    outputs: &[Output<'_>],
    placement: Placement,
) -> Result<Option<Vec<Object>>, Error> {
    let mut tables = outputs.iter().filter(|output| output.dims().len() < 4);
    let (Some(output), None) = (tables.next(), tables.next()) else { return Ok(None) };
    // A rotated box would be wrong without its angle.
    if property(decoder, "task") == Some("obb") {
        return Ok(None);
    }
    let Some((candidates, form)) = recognise(decoder, output, outputs, placement) else { return Ok(None) };
    let names = match form {
        Form::Scores { classes } | Form::Objectness { classes } => decoder.names(output, classes)?,
        // The number of classes is not known, so the labels are taken as they are.
        Form::Final | Form::FinalWithPicture => decoder.labels(output).map(|labels| labels.iter().collect()),
    };
    let mut detections =
        read(decoder, &candidates, form, decoder.threshold(output).unwrap_or(DEFAULT_THRESHOLD));
    let is_small = |Detection { bounds, .. }: &Detection| {
        (bounds.left + bounds.right).max(bounds.top + bounds.bottom) / 2.0 < MAX_FRACTION
    };
    if detections.iter().all(is_small) {
        detections.iter_mut().for_each(|found| found.bounds = from_fractions(found.bounds, placement));
    }
    let detections = match form {
        Form::Scores { .. } => without_overlaps(detections, MAX_OVERLAP),
        Form::Objectness { .. } => without_overlaps(detections, MAX_OVERLAP_WITH_OBJECTNESS),
        Form::Final | Form::FinalWithPicture => detections,
    };
    Ok(Some(finish(decoder, detections, names.as_ref(), placement)))
}

fn property<'a>(decoder: &'a Decoder, key: &str) -> Option<&'a str> {
    decoder.metadata.properties.get(key).map(String::as_str)
}

/// Tries each way of reading an output, and takes the first that both its shape and its numbers allow.
fn recognise(
    decoder: &Decoder,
    output: &Output<'_>,
    outputs: &[Output<'_>],
    placement: Placement,
) -> Option<(Candidates, Form)> {
    let table =
        |count, fields, is_transposed| Candidates { values: output.reals(), count, fields, is_transposed };
    let readings = match *output.dims() {
        [count, fields @ 7] if decoder.endings.suppresses_boxes => {
            vec![(table(count, fields, false), Form::FinalWithPicture)]
        }
        [1, rows, columns] => {
            let evidence = Evidence {
                labels: decoder.labels(output).map(|labels| labels.len()),
                trailing_fields: trailing_fields(decoder, outputs),
                input_size: placement.input_size(),
            };
            let both_ways = [(rows, columns, false), (columns, rows, true)].into_iter();
            let readings = both_ways.flat_map(|(count, fields, is_transposed)| {
                let forms = evidence.forms(count, fields, is_transposed);
                forms.into_iter().map(move |form| (table(count, fields, is_transposed), form))
            });
            readings.collect()
        }
        _ => Vec::new(),
    };
    readings.into_iter().find(|(candidates, form)| suits(candidates, *form))
}

/// How many mask coefficients or keypoint coordinates end each candidate.
fn trailing_fields(decoder: &Decoder, outputs: &[Output<'_>]) -> usize {
    if let Some(shape) = property(decoder, "kpt_shape") {
        let extents = shape.split(|c: char| !c.is_ascii_digit()).filter_map(|extent| extent.parse().ok());
        return extents.fold(1, usize::saturating_mul);
    }
    // A segmenter's only other output is its prototype masks, one for each coefficient, with channels first or last.
    match outputs.iter().map(Output::dims).find(|dims| dims.len() == 4) {
        Some(&[_, first, _, last]) if outputs.len() == 2 => first.min(last),
        _ => 0,
    }
}

/// What tells the forms apart, besides an output's shape.
struct Evidence {
    labels: Option<usize>,
    trailing_fields: usize,
    input_size: Size,
}

impl Evidence {
    /// The forms that `count` candidates of so many fields could have, the likeliest first.
    fn forms(&self, count: usize, fields: usize, is_transposed: bool) -> Vec<Form> {
        let Some(after_box @ 1..) = fields.checked_sub(self.trailing_fields.saturating_add(BOX_FIELDS))
        else {
            return Vec::new();
        };
        let has_cells = self.is_cell_count(count, 1);
        let has_anchors = self.is_cell_count(count, ANCHORS);
        let mut forms = Vec::new();
        if after_box == 2 && !is_transposed && !has_cells && !has_anchors {
            forms.push(Form::Final);
        }
        // Labels tell whether the first score is the objectness, unless the anchors do. Without either, only the
        // anchor-free models' own layout, with a row for each field, is certain.
        if after_box > 1
            && (has_anchors || self.labels == Some(after_box - 1) && !(has_cells && is_transposed))
        {
            forms.push(Form::Objectness { classes: after_box - 1 });
        } else if has_cells && is_transposed || self.labels == Some(after_box) {
            forms.push(Form::Scores { classes: after_box });
        }
        forms
    }

    /// Whether the grids over the input have so many candidates, at `per_cell` in each cell.
    fn is_cell_count(&self, count: usize, per_cell: usize) -> bool {
        let Size { width, height } = self.input_size;
        let cells = |stride: &usize| width.div_ceil(*stride) * height.div_ceil(*stride);
        STRIDES.iter().any(|strides| strides.iter().map(cells).sum::<usize>() * per_cell == count)
    }
}

/// Whether the numbers are what a form holds. Those of an export that leaves its boxes encoded, as YOLOX does, are not.
fn suits(candidates: &Candidates, form: Form) -> bool {
    let are_scores =
        |mut fields: std::ops::Range<usize>| fields.all(|field| candidates.column(field).all(is_probability));
    let are_classes = |field| candidates.column(field).all(|number| as_class(number).is_some());
    let are_sizes = || [2, 3].into_iter().all(|field| candidates.column(field).all(|size| size >= 0.0));
    match form {
        Form::Scores { classes } => are_sizes() && are_scores(BOX_FIELDS..BOX_FIELDS + classes),
        Form::Objectness { classes } => are_sizes() && are_scores(BOX_FIELDS..BOX_FIELDS + 1 + classes),
        Form::Final => are_scores(4..5) && are_classes(5),
        Form::FinalWithPicture => {
            candidates.column(0).all(|picture| picture == 0.0) && are_classes(5) && are_scores(6..7)
        }
    }
}

/// The candidates whose scores reach the threshold, each with its best class.
fn read(decoder: &Decoder, candidates: &Candidates, form: Form, threshold: f32) -> Vec<Detection> {
    // Ultralytics' RT-DETR is final too, but keeps its boxes as centres and sizes.
    let has_corners = match form {
        Form::Scores { .. } | Form::Objectness { .. } => false,
        Form::Final | Form::FinalWithPicture => property(decoder, "head") != Some("RTDETRDecoder"),
    };
    let detection = |candidate: usize| {
        let field = |field| candidates.field(candidate, field);
        let best_of = |first: usize, classes: usize| highest((first..first + classes).map(field));
        let (class, score) = match form {
            Form::Scores { classes } => best_of(BOX_FIELDS, classes)?,
            Form::Objectness { classes } => {
                best_of(BOX_FIELDS + 1, classes).map(|(class, score)| (class, score * field(BOX_FIELDS)))?
            }
            Form::Final => (as_class(field(5))?, field(4)),
            Form::FinalWithPicture => (as_class(field(5))?, field(6)),
        };
        let first = usize::from(matches!(form, Form::FinalWithPicture));
        let bounds = match [0, 1, 2, 3].map(|offset| field(first + offset)) {
            [left, top, right, bottom] if has_corners => BoundingBox { top, left, bottom, right },
            [x, y, width, height] => BoundingBox {
                top: y - height / 2.0,
                left: x - width / 2.0,
                bottom: y + height / 2.0,
                right: x + width / 2.0,
            },
        };
        (score >= threshold).then_some(Detection { class, score, bounds })
    };
    (0..candidates.count).filter_map(detection).collect()
}

/// Non-maximum suppression: drops each detection that overlaps a better one of its class by more than `max_overlap`.
fn without_overlaps(mut detections: Vec<Detection>, max_overlap: f32) -> Vec<Detection> {
    sort_best_first(&mut detections);
    let mut kept: Vec<Detection> = Vec::new();
    for next in detections {
        let hides = |better: &Detection| {
            better.class == next.class && better.bounds.intersection_over_union(next.bounds) > max_overlap
        };
        if kept.len() < MAX_OBJECTS && !kept.iter().any(hides) {
            kept.push(next);
        }
    }
    kept
}
