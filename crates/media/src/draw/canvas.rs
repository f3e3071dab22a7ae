//! Lines and text on a photo, at a size that suits the photo's. Whatever falls outside it is left out.

use image::{Pixel, Rgb, RgbImage};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

const WEIGHT: FontWeight = FontWeight::Bold;
/// A line of text is about this many times smaller than the photo's longer side.
const LINES_PER_SIDE: u32 = 28;
/// A photo that is not this many lines high gets smaller text, or none, which would hide too much of it.
const MIN_LINES: u32 = 6;
/// Longer captions, such as ImageNet's lists of synonyms, are cut.
const MAX_CHARACTERS: usize = 48;

/// Whole pixels, without the right and bottom sides.
#[derive(Clone, Copy)]
pub struct Area {
    pub left: u32,
    pub top: u32,
    pub right: u32,
    pub bottom: u32,
}

impl Area {
    pub fn overlaps(self, other: Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }
}

pub struct Canvas {
    pixels: RgbImage,
    font: RasterHeight,
    /// The photo's pixels along each side of one of the font's.
    magnification: u32,
}

/// Whether the font, which is Latin, has all of a text's characters.
pub fn can_show(text: &str) -> bool {
    text.chars().all(|character| get_raster(character, WEIGHT, RasterHeight::Size16).is_some())
}

impl Canvas {
    pub fn new(pixels: RgbImage) -> Self {
        let wanted_height =
            (pixels.width().max(pixels.height()) / LINES_PER_SIDE).min(pixels.height() / MIN_LINES);
        let font = match wanted_height {
            ..20 => RasterHeight::Size16,
            20..32 => RasterHeight::Size24,
            32.. => RasterHeight::Size32,
        };
        Self { pixels, font, magnification: (wanted_height / font.val() as u32).max(1) }
    }

    pub fn into_pixels(self) -> RgbImage {
        self.pixels
    }

    pub fn line_height(&self) -> u32 {
        self.font.val() as u32 * self.magnification
    }

    /// Where each line of text starts, in the upper half of the photo.
    pub fn line_tops(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.pixels.height() / 2).step_by(self.line_height() as usize)
    }

    /// Draws a line along the inside of an area's edge.
    pub fn outline(&mut self, area: Area, colour: Rgb<u8>) {
        let thickness = self.line_height() / 8;
        let sides = [
            Area { bottom: area.top.saturating_add(thickness), ..area },
            Area { top: area.bottom.saturating_sub(thickness), ..area },
            Area { right: area.left.saturating_add(thickness), ..area },
            Area { left: area.right.saturating_sub(thickness), ..area },
        ];
        sides.into_iter().for_each(|side| self.fill(side, colour));
    }

    /// What a caption covers, given its top left corner. It moves left if it would run off the photo.
    pub fn caption_area(&self, text: &str, [left, top]: [u32; 2]) -> Area {
        let width = self.advance() * characters(text).count() as u32;
        let left = left.min(self.pixels.width().saturating_sub(width));
        Area { left, top, right: left + width, bottom: top + self.line_height() }
    }

    /// Writes a line on a coloured ground, in its [area](Self::caption_area).
    pub fn caption(&mut self, text: &str, corner: [u32; 2], ground: Rgb<u8>) {
        if self.pixels.height() < MIN_LINES * self.line_height() {
            return;
        }
        let ink = if ground.to_luma()[0] > 140 { Rgb([0; 3]) } else { Rgb([255; 3]) };
        let Area { left, top, .. } = self.caption_area(text, corner);
        let (font, dot) = (self.font, self.magnification);
        let glyphs = characters(text).filter_map(|character| get_raster(character, WEIGHT, font));
        for (glyph_left, glyph) in (left..).step_by(self.advance() as usize).zip(glyphs) {
            for (top, row) in (top..).step_by(dot as usize).zip(glyph.rows()) {
                for (left, &coverage) in (glyph_left..).step_by(dot as usize).zip(row) {
                    self.fill(
                        Area { left, top, right: left + dot, bottom: top + dot },
                        blend(ground, ink, coverage),
                    );
                }
            }
        }
    }

    /// Lays a colour over each pixel that `colour_at` gives one for. It is asked about the pixel's centre.
    pub fn tint(&mut self, opacity: u8, colour_at: impl Fn([f32; 2]) -> Option<Rgb<u8>>) {
        for (x, y, pixel) in self.pixels.enumerate_pixels_mut() {
            if let Some(colour) = colour_at([x as f32 + 0.5, y as f32 + 0.5]) {
                *pixel = blend(*pixel, colour, opacity);
            }
        }
    }

    /// The width of each character.
    fn advance(&self) -> u32 {
        get_raster_width(WEIGHT, self.font) as u32 * self.magnification
    }

    fn fill(&mut self, area: Area, colour: Rgb<u8>) {
        for y in area.top..area.bottom.min(self.pixels.height()) {
            for x in area.left..area.right.min(self.pixels.width()) {
                self.pixels.put_pixel(x, y, colour);
            }
        }
    }
}

/// A caption's characters, between the spaces that are its margins.
fn characters(text: &str) -> impl Iterator<Item = char> {
    [' '].into_iter().chain(text.chars().take(MAX_CHARACTERS)).chain([' '])
}

/// `over` on `under`, with an opacity out of 255.
fn blend(under: Rgb<u8>, over: Rgb<u8>, opacity: u8) -> Rgb<u8> {
    let opacity = u16::from(opacity);
    under.map2(&over, |under, over| {
        ((u16::from(under) * (255 - opacity) + u16::from(over) * opacity) / 255) as u8
    })
}
