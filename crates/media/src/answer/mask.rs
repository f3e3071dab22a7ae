//! A segmenter's mask: a class for each cell of a grid that lies over the model's input.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::{Decoder, Error, Output, as_class, highest, is_probability, name_of, sides};
use crate::frame::Placement;

/// Without labels, a grid that is coarser than this many pixels a cell is taken for a map of features.
const MAX_STRIDE: f32 = 8.0;
/// So is one with more channels than this.
const MAX_UNNAMED_CLASSES: usize = 256;
/// The least probability of the foreground, in a mask with one channel.
const DEFAULT_THRESHOLD: f32 = 0.5;

/// The class of each part of a frame. Its JSON is its [segments](Self::segments).
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    grid: Grid,
    /// For each cell, row by row.
    classes: Vec<usize>,
    placement: Placement,
    segments: Vec<Segment>,
}

/// All the parts of a frame that have one class.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Segment {
    /// The class. In a mask with one channel, 0 is the background and 1 the foreground.
    pub class: usize,
    /// Its name, if there are labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// How much it covers of what the model saw of the frame, from 0 to 1.
    pub share: f32,
}

impl Mask {
    /// The classes that occur, the largest first.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The class at a point `[x, y]` of the frame, unless that was cropped away.
    pub fn class_at(&self, point: [f32; 2]) -> Option<usize> {
        let [x, y] = self.placement.to_input(point);
        let [width, height] = sides(self.placement.input_size());
        let cell = |fraction: f32, cells: usize| {
            (0.0..1.0).contains(&fraction).then(|| ((fraction * cells as f32) as usize).min(cells - 1))
        };
        let (column, row) = (cell(x / width, self.grid.columns)?, cell(y / height, self.grid.rows)?);
        Some(self.classes[row * self.grid.columns + column])
    }
}

impl Serialize for Mask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.segments.serialize(serializer)
    }
}

/// An output's shape, read as cells with channels.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Grid {
    rows: usize,
    columns: usize,
    channels: usize,
    has_channels_last: bool,
}

impl Grid {
    /// The reading in which the grid has the proportions of the input. If both have, it is the one that the labels fit,
    /// or else the one with more cells, or else the format's usual one.
    fn of(decoder: &Decoder, output: &Output<'_>, placement: Placement) -> Option<Self> {
        let [first, middle, last] = match *output.dims() {
            [1, first, middle, last] => [first, middle, last],
            [1, rows, columns] => [rows, columns, 1],
            _ => return None,
        };
        let channels_first = Self { rows: middle, columns: last, channels: first, has_channels_last: false };
        let channels_last = Self { rows: first, columns: middle, channels: last, has_channels_last: true };
        let [width, height] = sides(placement.input_size());
        let fits = |grid: &Self| {
            // Rounding a side up or down costs up to a cell.
            let expected_rows = grid.columns as f32 * height / width;
            grid.channels > 0
                && grid.rows.min(grid.columns) > 1
                && (grid.rows as f32 - expected_rows).abs() <= 1.0 + height / width
        };
        [channels_first, channels_last].into_iter().filter(fits).max_by_key(|grid| {
            (
                grid.is_named(decoder, output),
                grid.cells(),
                grid.has_channels_last == decoder.has_channels_last,
            )
        })
    }

    /// Whether there is a label for each channel.
    fn is_named(&self, decoder: &Decoder, output: &Output<'_>) -> bool {
        matches!(decoder.names(output, self.channels), Ok(Some(_)))
    }

    fn cells(&self) -> usize {
        self.rows * self.columns
    }

    /// The channels of one cell, among an output's values.
    fn cell(&self, values: &[f32], cell: usize) -> impl Iterator<Item = f32> {
        let (first, step) =
            if self.has_channels_last { (cell * self.channels, 1) } else { (cell, self.cells()) };
        values[first..].iter().step_by(step).take(self.channels).copied()
    }
}

/// `None` unless the model has one mask. Further outputs of the same shape, which only help in training, are ignored.
pub fn decode(
    decoder: &Decoder,
    outputs: &[Output<'_>],
    placement: Placement,
) -> Result<Option<Mask>, Error> {
    let Some(output) = outputs.first() else { return Ok(None) };
    let Some(grid) = Grid::of(decoder, output, placement) else { return Ok(None) };
    let labels = decoder.labels(output);
    let [width, _] = sides(placement.input_size());
    let is_fine = width <= MAX_STRIDE * grid.columns as f32 && grid.channels <= MAX_UNNAMED_CLASSES;
    if !(is_fine || grid.is_named(decoder, output))
        || outputs.iter().any(|other| other.dims() != output.dims())
    {
        return Ok(None);
    }

    let values = output.reals();
    let (classes, names): (Vec<_>, _) = if grid.channels > 1 {
        // Three or four channels that are neither named nor probabilities are likelier to be a picture.
        if matches!(grid.channels, 3 | 4)
            && labels.is_none()
            && !decoder.endings.gives_probabilities(output.index)
        {
            return Ok(None);
        }
        let best = |cell| highest(grid.cell(&values, cell)).map_or(0, |(class, _)| class);
        ((0..grid.cells()).map(best).collect(), decoder.names(output, grid.channels)?)
    } else if !output.tensor.info().is_real() {
        // The model has picked each cell's class itself.
        let Some(classes) = values.into_iter().map(as_class).collect() else { return Ok(None) };
        (classes, labels.map(|labels| labels.iter().collect()))
    } else if values.iter().copied().all(is_probability) && seems_to_be_foreground(decoder, output) {
        let threshold = decoder.threshold(output).unwrap_or(DEFAULT_THRESHOLD);
        let names = match labels.map(|labels| labels.iter().collect::<Vec<_>>()).as_deref() {
            None => [(0, "background"), (1, "foreground")].into(),
            Some(&[(_, only)]) => [(0, "background"), (1, only)].into(),
            Some(_) => decoder.names(output, 2)?.unwrap_or_default(),
        };
        (values.iter().map(|&value| usize::from(value >= threshold)).collect(), Some(names))
    } else {
        return Ok(None);
    };

    let mut segments: Vec<_> = shares(&classes, grid, placement)
        .map(|(class, share)| Segment { class, label: name_of(class, names.as_ref()), share })
        .collect();
    segments.sort_by(|a, b| b.share.total_cmp(&a.share));
    segments.truncate(decoder.options.top.unwrap_or(usize::MAX));
    Ok(Some(Mask { grid, classes, placement, segments }))
}

/// Whether one channel of numbers from 0 to 1 is the probability of the foreground. It could be a grey picture too.
fn seems_to_be_foreground(decoder: &Decoder, output: &Output<'_>) -> bool {
    decoder.endings.gives_probabilities(output.index)
        || decoder.labels(output).is_some()
        || decoder.threshold(output).is_some()
}

/// Each class's share of the cells. Those on a letterbox's bars do not count.
fn shares(classes: &[usize], grid: Grid, placement: Placement) -> impl Iterator<Item = (usize, f32)> {
    let [input_width, input_height] = sides(placement.input_size());
    let [frame_width, frame_height] = sides(placement.frame_size());
    let mut counts = BTreeMap::<usize, usize>::new();
    for (cell, &class) in classes.iter().enumerate() {
        let centre = |position: usize, cells: usize, side: f32| (position as f32 + 0.5) / cells as f32 * side;
        let [x, y] = placement.to_frame([
            centre(cell % grid.columns, grid.columns, input_width),
            centre(cell / grid.columns, grid.rows, input_height),
        ]);
        if (0.0..frame_width).contains(&x) && (0.0..frame_height).contains(&y) {
            *counts.entry(class).or_default() += 1;
        }
    }
    let total: usize = counts.values().sum();
    counts.into_iter().map(move |(class, count)| (class, count as f32 / total as f32))
}
