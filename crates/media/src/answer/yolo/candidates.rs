//! One way to read an output of YOLO's: as a table of candidates, each with a box in front, in one of the known forms.

use std::ops::Range;

use inferrite::layer::BoundingBox;

use crate::answer::objects::Detection;
use crate::answer::{as_class, highest, is_probability};

pub const BOX_FIELDS: usize = 4;

/// What a candidate holds. Mask coefficients or keypoints may follow, and are left unread.
#[derive(Clone, Copy)]
pub enum Form {
    /// A box's centre and size, and a score for each class: version 8 and later.
    Scores { classes: usize },
    /// The same, with the chance that there is an object at all before the scores: versions 5 to 7.
    Objectness { classes: usize },
    /// A box, a score and a class. The model has dropped the overlapping ones: versions 10 and 26, and exports with
    /// `nms=True`. The box is two corners, except in RT-DETR.
    Final { has_corners: bool },
    /// Version 7's form of that: the picture's number, the corners, the class and the score.
    FinalWithPicture,
}

#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    pub values: &'a [f32],
    pub count: usize,
    pub fields: usize,
    /// Whether the output has a row for each field, and not one for each candidate.
    pub is_transposed: bool,
    pub form: Form,
}

impl Candidates<'_> {
    fn field(&self, candidate: usize, field: usize) -> f32 {
        self.values[if self.is_transposed {
            field * self.count + candidate
        } else {
            candidate * self.fields + field
        }]
    }

    pub fn column(&self, field: usize) -> impl Iterator<Item = f32> {
        (0..self.count).map(move |candidate| self.field(candidate, field))
    }

    /// Whether the numbers are what the form holds.
    pub fn suit_their_form(&self) -> bool {
        let are_scores =
            |mut fields: Range<usize>| fields.all(|field| self.column(field).all(is_probability));
        let are_classes = |field| self.column(field).all(|number| as_class(number).is_some());
        match self.form {
            Form::Scores { classes } => are_scores(BOX_FIELDS..BOX_FIELDS + classes),
            // YOLOX has this shape too, but leaves its sizes as logarithms, of which some are negative.
            Form::Objectness { classes } => {
                let are_sizes = [2, 3].into_iter().all(|field| self.column(field).all(|size| size >= 0.0));
                are_sizes && are_scores(BOX_FIELDS..BOX_FIELDS + 1 + classes)
            }
            Form::Final { .. } => are_scores(4..5) && are_classes(5),
            Form::FinalWithPicture => {
                self.column(0).all(|picture| picture == 0.0) && are_classes(5) && are_scores(6..7)
            }
        }
    }

    /// Those that have an area and whose scores reach the threshold, each with its best class.
    pub fn detections(&self, threshold: f32) -> impl Iterator<Item = Detection> {
        let counts = move |Detection { score, bounds, .. }: &Detection| {
            *score >= threshold && bounds.left < bounds.right && bounds.top < bounds.bottom
        };
        (0..self.count).filter_map(|candidate| self.detection(candidate)).filter(counts)
    }

    fn detection(&self, candidate: usize) -> Option<Detection> {
        let field = |field| self.field(candidate, field);
        let best_of = |first: usize, classes: usize| highest((first..first + classes).map(field));
        let (class, score) = match self.form {
            Form::Scores { classes } => best_of(BOX_FIELDS, classes)?,
            Form::Objectness { classes } => {
                best_of(BOX_FIELDS + 1, classes).map(|(class, score)| (class, score * field(BOX_FIELDS)))?
            }
            Form::Final { .. } => (as_class(field(5))?, field(4)),
            Form::FinalWithPicture => (as_class(field(5))?, field(6)),
        };
        let bounds = match self.form {
            Form::FinalWithPicture => from_corners([1, 2, 3, 4].map(field)),
            Form::Final { has_corners: true } => from_corners([0, 1, 2, 3].map(field)),
            _ => from_centre([0, 1, 2, 3].map(field)),
        };
        Some(Detection { class, score, bounds })
    }
}

fn from_corners([left, top, right, bottom]: [f32; 4]) -> BoundingBox {
    BoundingBox { top, left, bottom, right }
}

fn from_centre([x, y, width, height]: [f32; 4]) -> BoundingBox {
    from_corners([x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0])
}
