//! YOLO's exports. Nothing in a file names its [`Form`], so this lists the readings that its shape allows, and lets its
//! numbers choose.

mod candidates;

use candidates::{BOX_FIELDS, Candidates, Form};

use super::objects::{Detection, Object, finish, from_fractions, sort_best_first};
use super::{Decoder, Error, Output};
use crate::frame::{Placement, Size};

// These three are Ultralytics' own defaults.
const DEFAULT_THRESHOLD: f32 = 0.25;
const MAX_OVERLAP: f32 = 0.7;
const MAX_OBJECTS: usize = 300;
/// The anchor-based YOLOs, up to version 7, allow less overlap.
const MAX_OVERLAP_WITH_OBJECTNESS: f32 = 0.45;

/// The strides of the grids whose cells give the candidates: the usual ones, and those of the P2, P6 and tiny variants.
const STRIDES: [&[usize]; 4] = [&[8, 16, 32], &[4, 8, 16, 32], &[8, 16, 32, 64], &[16, 32]];
/// The anchors in each cell, where a model has any.
const ANCHORS: usize = 3;
/// The stride of a segmenter's prototype masks.
const PROTOTYPE_STRIDE: usize = 4;
/// TFLite exports give fractions of the input's sides, and the others pixels. No fraction comes near this.
const MAX_FRACTION: f32 = 4.0;

/// `None` unless an output has the shape of one of the forms, and holds numbers that suit it.
pub fn decode(
    decoder: &Decoder,
    outputs: &[Output<'_>],
    placement: Placement,
) -> Result<Option<Vec<Object>>, Error> {
    // Outputs of a higher rank are prototype masks, or the grids before decoding. Version 9 may have a second table,
    // for training, before the real one.
    let tables: Vec<_> = outputs.iter().filter(|output| output.dims().len() < 4).collect();
    let Some(&output) = tables.last() else { return Ok(None) };
    let is_one_table =
        output.tensor.info().is_real() && tables.iter().all(|other| other.dims() == output.dims());
    // A rotated box would be wrong without its angle.
    if !is_one_table || decoder.property("task") == Some("obb") {
        return Ok(None);
    }

    let values = output.reals();
    let threshold = decoder.threshold(output).unwrap_or(DEFAULT_THRESHOLD);
    let mut readings = readings(decoder, output, &values, outputs, placement.input_size());
    readings.retain(Candidates::suit_their_form);
    // Rows of zeros suit any form, so one in which anything scores is preferred. The threshold must have no say in
    // this, or an empty scene would be read in a wrong form.
    let has_content =
        |candidates: &&Candidates<'_>| candidates.detections(f32::MIN_POSITIVE).next().is_some();
    let Some(candidates) = readings.iter().find(has_content).or(readings.first()) else { return Ok(None) };
    let mut detections: Vec<_> = candidates.detections(threshold).collect();

    let far_sides = detections.iter().flat_map(|found| [found.bounds.right, found.bounds.bottom]);
    if far_sides.chain(candidates.column(1)).all(|coordinate| coordinate < MAX_FRACTION) {
        detections.iter_mut().for_each(|found| found.bounds = from_fractions(found.bounds, placement));
    }
    let (detections, names) = match candidates.form {
        Form::Scores { classes } => {
            (without_overlaps(detections, MAX_OVERLAP), decoder.names(output, classes)?)
        }
        Form::Objectness { classes } => {
            (without_overlaps(detections, MAX_OVERLAP_WITH_OBJECTNESS), decoder.names(output, classes)?)
        }
        // The number of classes is not known, so the labels are taken as they are.
        Form::Final { .. } | Form::FinalWithPicture => {
            (detections, decoder.labels(output).map(|labels| labels.iter().collect()))
        }
    };
    Ok(Some(finish(decoder, detections, names.as_ref(), placement)))
}

/// The ways to read an output that its shape allows, the likeliest first.
///
/// A form with a score for each class needs evidence for their number: the labels, or a candidate for each cell of the
/// usual grids.
fn readings<'a>(
    decoder: &Decoder,
    output: &Output<'_>,
    values: &'a [f32],
    outputs: &[Output<'_>],
    input: Size,
) -> Vec<Candidates<'a>> {
    let (rows, columns) = match *output.dims() {
        [count, fields @ 7] if decoder.endings.suppresses_boxes => {
            return vec![Candidates {
                values,
                count,
                fields,
                is_transposed: false,
                form: Form::FinalWithPicture,
            }];
        }
        [1, rows, columns] => (rows, columns),
        _ => return Vec::new(),
    };
    let by_rows = |form| Candidates { values, count: rows, fields: columns, is_transposed: false, form };
    let by_columns = |form| Candidates { values, count: columns, fields: rows, is_transposed: true, form };
    let other_fields = trailing_fields(decoder, outputs, input).saturating_add(BOX_FIELDS);
    let [in_a_row, in_a_column] = [columns, rows].map(|fields| fields.saturating_sub(other_fields));
    let has_labels_for =
        |classes: usize| decoder.labels(output).is_some_and(|labels| labels.len() == classes);

    let as_final = by_rows(Form::Final { has_corners: decoder.property("head") != Some("RTDETRDecoder") });
    let is_end_to_end = decoder.property("end2end").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if in_a_row == 2 && (is_end_to_end || decoder.endings.suppresses_boxes) {
        return vec![as_final];
    }

    let mut readings = Vec::new();
    if in_a_column > 0 && (has_labels_for(in_a_column) || is_cell_count(columns, 1, input)) {
        readings.push(by_columns(Form::Scores { classes: in_a_column }));
    }
    // With one class, the last field is either that class, 0, or its score.
    if in_a_row == 2 && (!has_labels_for(1) || as_final.column(5).all(|class| class == 0.0)) {
        readings.push(as_final);
    }
    if let Some(classes @ 1..) = in_a_row.checked_sub(1) {
        let reading = by_rows(Form::Objectness { classes });
        // Version 6 has no anchors, and keeps the objectness only as a column of ones.
        let is_version_6 =
            is_cell_count(rows, 1, input) && reading.column(BOX_FIELDS).all(|chance| chance == 1.0);
        if has_labels_for(classes) || is_cell_count(rows, ANCHORS, input) || is_version_6 {
            readings.push(reading);
        }
    }
    if in_a_row > 0 && has_labels_for(in_a_row) {
        readings.push(by_rows(Form::Scores { classes: in_a_row }));
    }
    readings
}

/// How many mask coefficients or keypoint coordinates end each candidate.
fn trailing_fields(decoder: &Decoder, outputs: &[Output<'_>], input: Size) -> usize {
    if let Some(shape) = decoder.property("kpt_shape") {
        let extents = shape.split(|c: char| !c.is_ascii_digit()).filter_map(|extent| extent.parse().ok());
        return extents.fold(1, usize::saturating_mul);
    }
    // A segmenter's only other output is its prototype masks, one for each coefficient, with channels first or last.
    match outputs.iter().map(Output::dims).find(|dims| dims.len() == 4) {
        Some(&[_, first, _, last]) if outputs.len() == 2 => {
            if last == input.width / PROTOTYPE_STRIDE {
                first
            } else {
                last
            }
        }
        _ => 0,
    }
}

/// Whether the grids over an input have so many candidates, at `per_cell` in each cell.
fn is_cell_count(count: usize, per_cell: usize, Size { width, height }: Size) -> bool {
    let cells = |stride: &usize| width.div_ceil(*stride) * height.div_ceil(*stride);
    STRIDES.iter().any(|strides| strides.iter().map(cells).sum::<usize>() * per_cell == count)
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
