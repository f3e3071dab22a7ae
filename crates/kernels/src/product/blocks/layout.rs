//! How block-quantized weights are packed.
//!
//! A panel holds two vectors' worth of columns, and is read once from start to end:
//!
//! ```text
//! a panel     │ group 0 │ group 1 │ ...                       the last is padded
//!
//! a group     │ a word of each column │ the next word of each │ ... │ a scale of each │ an offset of each │
//!
//! a word      │  byte 0 │  byte 1 │  byte 2 │  byte 3 │       for 4 bits: weights 0 to 7 of one column,
//!             │ w0   w4 │ w1   w5 │ w2   w6 │ w3   w7 │       with the lower bits of a byte on the left
//! ```
//!
//! So one mask gives four consecutive weights as bytes, which is what a dot-product instruction takes. Each is stored
//! as its code's distance from the middle one, in two's complement.

#![allow(unsafe_code, reason = "16-bit floats are loaded through a pointer to a slice that has been checked")]

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::{UNIT, VECTORS};
use crate::Isa;
use crate::product::HalfType;
use crate::vector::{SimdToken, dispatch};

/// All that decides where a weight lies in the panels, and what it stands for. Functions panic on a layout whose
/// fields are outside the ranges that are given here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockLayout {
    /// The tier that multiplies the panels.
    pub isa: Isa,
    /// The width of a code: 2, 4 or 8.
    pub bits: usize,
    /// The weights in a column: at least one.
    pub depth: usize,
    /// The weights in a group: a multiple of 16, up to 256.
    pub group_size: usize,
    /// The type of the scales, which must hold them exactly. `None` is `f32`.
    pub scale_type: Option<HalfType>,
    /// Whether groups have offsets. Without them, the middle code stands for zero.
    pub has_offsets: bool,
    /// Like `scale_type`, for the offsets.
    pub offset_type: Option<HalfType>,
    /// The level of each code of 4 bits, if they are not evenly spaced. Activations cannot then be rounded.
    pub codebook: Option<[f32; 16]>,
}

/// What turns the levels of one group of one column into weights.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupParams {
    /// The factor that is applied last.
    pub scale: f32,
    /// The level that stands for zero.
    pub offset: f32,
}

/// Packed panels that lie one after the other.
#[derive(Clone, Copy, Debug)]
pub struct BlockPanels<'a> {
    /// How they were packed.
    pub layout: &'a BlockLayout,
    /// What [`BlockLayout::pack_panel`] wrote for each.
    pub words: &'a [i32],
}

/// One group of a panel.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub codes: &'a [i32],
    pub scales: &'a [i32],
    offsets: &'a [i32],
}

/// The words that a parameter takes for this many columns.
#[inline(always)]
const fn param_words(half_type: Option<HalfType>, columns: usize) -> usize {
    if half_type.is_some() { columns / 2 } else { columns }
}

impl BlockLayout {
    /// The columns in a panel.
    pub fn panel_width(&self) -> usize {
        VECTORS * self.isa.lanes()
    }

    /// The groups in a column.
    pub fn groups(&self) -> usize {
        self.depth.div_ceil(self.group_size)
    }

    /// The weights in a column, with those that pad its last group.
    pub fn padded_depth(&self) -> usize {
        self.groups() * self.group_size
    }

    /// The size of a panel.
    pub fn panel_words(&self) -> usize {
        self.groups() * self.group_words(self.panel_width())
    }

    /// The code in the middle of the range.
    pub fn middle_code(&self) -> u8 {
        1 << (self.bits - 1)
    }

    #[inline(always)]
    fn code_words(&self, width: usize) -> usize {
        self.group_size / UNIT * (self.bits / 2) * width
    }

    #[inline(always)]
    fn group_words(&self, width: usize) -> usize {
        let offset_words = if self.has_offsets { param_words(self.offset_type, width) } else { 0 };
        self.code_words(width) + param_words(self.scale_type, width) + offset_words
    }

    /// The groups of a panel of this width. That is a parameter so that it can be a constant.
    #[inline(always)]
    pub(super) fn groups_of<'a>(
        &self,
        panel: &'a [i32],
        width: usize,
    ) -> impl Iterator<Item = Group<'a>> + use<'a> {
        let (code_words, scale_words) = (self.code_words(width), param_words(self.scale_type, width));
        panel.chunks_exact(self.group_words(width)).map(
            #[inline(always)]
            move |group| {
                let (codes, params) = group.split_at(code_words);
                let (scales, offsets) = params.split_at(scale_words);
                Group { codes, scales, offsets }
            },
        )
    }

    /// Packs up to [`Self::panel_width`] columns into a `panel` of zeros.
    ///
    /// `codes` has [`Self::padded_depth`] for each, where the padding may be any code. `params` gives those of a column
    /// and a group.
    pub fn pack_panel(&self, codes: &[u8], params: impl Fn(usize, usize) -> GroupParams, panel: &mut [i32]) {
        let width = self.panel_width();
        let columns = codes.chunks_exact(self.padded_depth());
        for (group, words) in panel.chunks_exact_mut(self.group_words(width)).enumerate() {
            let (code_words, param_area) = words.split_at_mut(self.code_words(width));
            let (scales, offsets) = param_area.split_at_mut(param_words(self.scale_type, width));
            for (column, codes) in columns.clone().enumerate() {
                let codes = codes[group * self.group_size..][..self.group_size].as_chunks().0;
                let words = code_words[column..].iter_mut().step_by(width);
                match self.bits {
                    2 => pack_words::<4>(codes, words),
                    4 => pack_words::<2>(codes, words),
                    _ => pack_words::<1>(codes, words),
                }
                let GroupParams { scale, offset } = params(column, group);
                write_param(self.scale_type, scales, column, scale);
                if self.has_offsets {
                    write_param(self.offset_type, offsets, column, offset);
                }
            }
        }
    }

    /// The level of what is stored in the lowest bits of each number from 0 to 15, for codes of up to 4 bits.
    pub(super) fn level_table(&self) -> [f32; 16] {
        std::array::from_fn(|stored| self.level(stored as u8))
    }

    /// The level of what is stored in the lowest bits of a byte.
    #[inline]
    fn level(&self, stored: u8) -> f32 {
        let code = (stored & (u8::MAX >> (8 - self.bits))) ^ self.middle_code();
        match &self.codebook {
            Some(levels) => levels[usize::from(code % 16)],
            None => f32::from(i16::from(code) - i16::from(self.middle_code())),
        }
    }
}

/// Fills words from *steps* of four codes each.
#[inline]
fn pack_words<'a, const STEPS_PER_WORD: usize>(steps: &[[u8; 4]], words: impl Iterator<Item = &'a mut i32>) {
    let bits = 8 / STEPS_PER_WORD;
    let middle_codes = 0x0101_0101 << (bits - 1);
    for (steps, word) in steps.as_chunks::<STEPS_PER_WORD>().0.iter().zip(words) {
        let placed = steps
            .iter()
            .enumerate()
            .map(|(field, &codes)| (i32::from_le_bytes(codes) ^ middle_codes) << (field * bits));
        *word = placed.fold(0, |word, field| word | field);
    }
}

#[inline]
fn write_param(half_type: Option<HalfType>, params: &mut [i32], column: usize, value: f32) {
    match half_type {
        None => cast_slice_mut(params)[column] = value,
        Some(HalfType::BF16) => cast_slice_mut(params)[column] = bf16::from_f32(value),
        Some(HalfType::F16) => cast_slice_mut(params)[column] = f16::from_f32(value),
    }
}

fn read_param(half_type: Option<HalfType>, params: &[i32], column: usize) -> f32 {
    match half_type {
        None => cast_slice(params)[column],
        Some(HalfType::BF16) => cast_slice::<_, bf16>(params)[column].to_f32(),
        Some(HalfType::F16) => cast_slice::<_, f16>(params)[column].to_f32(),
    }
}

#[inline(always)]
fn load_params<S: SimdToken>(s: S, half_type: Option<HalfType>, params: &[i32]) -> [S::F32; VECTORS] {
    let Some(half_type) = half_type else {
        return [s.load(cast_slice(params)), s.load(cast_slice(&params[S::LANES..]))];
    };
    let halves = cast_slice::<_, u16>(params)[..VECTORS * S::LANES].as_ptr();
    // SAFETY: slicing has checked the length.
    unsafe {
        match half_type {
            HalfType::BF16 => [s.read_bf16(halves), s.read_bf16(halves.add(S::LANES))],
            HalfType::F16 => [s.read_f16(halves), s.read_f16(halves.add(S::LANES))],
        }
    }
}

impl Group<'_> {
    #[inline(always)]
    pub fn scales<S: SimdToken>(&self, s: S, layout: &BlockLayout) -> [S::F32; VECTORS] {
        load_params(s, layout.scale_type, self.scales)
    }

    /// The layout must have offsets.
    #[inline(always)]
    pub fn offsets<S: SimdToken>(&self, s: S, layout: &BlockLayout) -> [S::F32; VECTORS] {
        load_params(s, layout.offset_type, self.offsets)
    }
}

impl<'a> BlockPanels<'a> {
    /// The panels from the one that starts at this column.
    pub fn from_column(self, column: usize) -> Self {
        let first = column / self.layout.panel_width();
        Self { words: &self.words[first * self.layout.panel_words()..], ..self }
    }

    /// The panels that cover this many columns. Panics if there are fewer.
    pub(super) fn covering(self, columns: usize) -> std::slice::ChunksExact<'a, i32> {
        let panel_words = self.layout.panel_words();
        self.words[..columns.div_ceil(self.layout.panel_width()) * panel_words].chunks_exact(panel_words)
    }

    /// Writes the weights of one column, which is how an embedding is looked up.
    pub fn dequantize_column(self, column: usize, weights: &mut [f32]) {
        dispatch!(self.layout.isa, move _s => match self.layout.bits {
            2 => self.dequantize_words::<16>(column, weights),
            4 => self.dequantize_words::<8>(column, weights),
            _ => self.dequantize_words::<4>(column, weights),
        });
    }

    /// [`Self::dequantize_column`] for words of `CODES` codes, which the compiler decodes as one vector.
    #[inline(always)]
    fn dequantize_words<const CODES: usize>(self, column: usize, weights: &mut [f32]) {
        let layout = self.layout;
        let (width, bits) = (layout.panel_width(), 32 / CODES);
        let groups = layout.groups_of(self.from_column(column).words, width);
        let column = column % width;
        for (group, weights) in groups.zip(weights.chunks_mut(layout.group_size)) {
            let scale = read_param(layout.scale_type, group.scales, column);
            let offset =
                if layout.has_offsets { read_param(layout.offset_type, group.offsets, column) } else { 0.0 };
            let mut done = 0;
            if layout.codebook.is_none() {
                for (step, weights) in weights.as_chunks_mut::<CODES>().0.iter_mut().enumerate() {
                    let word = group.codes[column + step * width];
                    for (index, weight) in weights.iter_mut().enumerate() {
                        // What is stored is the level in two's complement.
                        let level = word << (32 - bits - lowest_bit(bits, index)) >> (32 - bits);
                        *weight = (level as f32 - offset) * scale;
                    }
                    // Vectors across the words, which lie far apart, would be slower.
                    std::hint::black_box(());
                    done += CODES;
                }
            }
            for (index, weight) in weights.iter_mut().enumerate().skip(done) {
                let word = group.codes[column + index / CODES * width];
                *weight = (layout.level((word >> lowest_bit(bits, index % CODES)) as u8) - offset) * scale;
            }
        }
    }
}

/// Where in its word the weight with this index lies.
#[inline(always)]
pub(super) const fn lowest_bit(bits: usize, index: usize) -> usize {
    index % 4 * 8 + index / 4 * bits
}
