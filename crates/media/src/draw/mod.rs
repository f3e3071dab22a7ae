//! Draws an answer over the photo that it is about.

mod canvas;

use canvas::{Area, Canvas};
use image::Rgb;

use crate::answer::{Answer, Bounds, Class, Mask, Object, Segment};
use crate::photo::Photo;

const DARK: Rgb<u8> = Rgb([32, 32, 32]);
/// How much of a mask's colour covers the photo, out of 255.
const MASK_OPACITY: u8 = 150;

impl Answer {
    /// The photo with a box around each object, with a mask and its legend, or with a list of the best classes.
    pub fn drawn_on(&self, photo: Photo) -> Photo {
        let mut canvas = Canvas::new(photo.pixels);
        match self {
            Self::Classes(classes) => {
                legend(&mut canvas, classes.iter().map(|class| (class_caption(class), DARK)))
            }
            Self::Objects(objects) => draw_objects(&mut canvas, objects),
            Self::Mask(mask) => draw_mask(&mut canvas, mask),
        }
        Photo { pixels: canvas.into_pixels() }
    }
}

fn class_caption(Class { class, label, score, softmax, .. }: &Class) -> String {
    format!("{} {:.2}", name(*class, label.as_deref()), softmax.unwrap_or(*score))
}

/// The best objects are drawn last, and captions after all boxes, so that what matters most lies on top.
fn draw_objects(canvas: &mut Canvas, objects: &[Object]) {
    let area = |Bounds { left, top, right, bottom }: Bounds| Area {
        left: left as u32,
        top: top as u32,
        right: right.ceil() as u32,
        bottom: bottom.ceil() as u32,
    };
    for object in objects.iter().rev() {
        canvas.outline(area(object.bounds), colour(object.class));
    }
    let mut captions: Vec<(String, Area, Rgb<u8>)> = Vec::new();
    for Object { class, label, score, bounds } in objects {
        let text = format!("{} {score:.2}", name(*class, label.as_deref()));
        let Area { left, top, bottom, .. } = area(*bounds);
        // A caption stands on its box. Where that is off the photo or taken, it goes inside, at the top or the bottom.
        let tops =
            [top.checked_sub(canvas.line_height()), Some(top), bottom.checked_sub(canvas.line_height())];
        let mut places = tops.into_iter().flatten().map(|top| canvas.caption_area(&text, [left, top]));
        let is_free = |place: &Area| captions.iter().all(|(_, taken, _)| !taken.overlaps(*place));
        let place = places.clone().find(is_free).or(places.next());
        captions.extend(place.map(|place| (text, place, colour(*class))));
    }
    for (text, place, colour) in captions.into_iter().rev() {
        canvas.caption(&text, [place.left, place.top], colour);
    }
}

/// Colours the segments that the mask lists. A background is darkened instead, so that the rest stands out.
fn draw_mask(canvas: &mut Canvas, mask: &Mask) {
    let segment_colour = |segment: &Segment| {
        let is_background = segment.label.as_deref().is_some_and(crate::labels::is_background);
        if is_background { DARK } else { colour(segment.class) }
    };
    let colours: std::collections::HashMap<_, _> =
        mask.segments().iter().map(|segment| (segment.class, segment_colour(segment))).collect();
    canvas.tint(MASK_OPACITY, |point| colours.get(&mask.class_at(point)?).copied());
    let entry = |segment: &Segment| {
        let caption =
            format!("{} {:.1}%", name(segment.class, segment.label.as_deref()), 100.0 * segment.share);
        (caption, segment_colour(segment))
    };
    legend(canvas, mask.segments().iter().map(entry));
}

/// Lists captions in the top left corner, each on its colour.
fn legend(canvas: &mut Canvas, entries: impl Iterator<Item = (String, Rgb<u8>)>) {
    for (top, (caption, colour)) in canvas.line_tops().zip(entries) {
        canvas.caption(&caption, [0, top], colour);
    }
}

/// A class's label, or its number if it has none that the font can show.
fn name(class: usize, label: Option<&str>) -> String {
    label.filter(|label| canvas::can_show(label)).map_or_else(|| format!("class {class}"), String::from)
}

/// A bright colour for a class. Steps of the golden angle keep the hues of neighbouring classes far apart.
fn colour(class: usize) -> Rgb<u8> {
    const GOLDEN_ANGLE_IN_TURNS: f64 = 0.381_966;

    let hue = class as f64 * GOLDEN_ANGLE_IN_TURNS;
    // Each channel is full for the third of the circle around its own hue, and fades to either side.
    Rgb([0.0, 1.0, 2.0].map(|channel: f64| {
        let distance = ((hue - channel / 3.0 + 0.5).rem_euclid(1.0) - 0.5).abs();
        (40.0 + 215.0 * (2.0 - 6.0 * distance).clamp(0.0, 1.0)) as u8
    }))
}
