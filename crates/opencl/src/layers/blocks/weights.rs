//! Weights in blocks, as they lie on the device. `block_weights.cl` reads them.
//!
//! A line's codes are cut into *chunks* of four words. A word has its first four codes in the lowest bits of its four
//! bytes, the next four above those, and so on. Eight lines make a *panel*, in which they lie side by side, so that
//! eight work-items with a line each read one stretch of memory:
//!
//! ```text
//! codes                 [panel][chunk][line of the panel][16 bytes]
//! scales, zero points   [panel][block][line of the panel]
//! ```
//!
//! The last chunk and the last panel are filled up with zeros. Scales and zero points take the smallest [`Form`] that
//! holds them exactly. Products and lookups read the same form, so tied
//! embeddings are held once.

use std::sync::Arc;

use inferrite_core::backend::Unsupported;
use inferrite_core::{AlignedBytes, BlockData, Blocks, DataType, Element, Result, with_element};

use crate::codegen::{BufferRef, Kernel, TypedBuffer, files, stored_type};
use crate::error::broken_contract;
use crate::layers::ClaimedChain;
use crate::layers::limits::MAX_ELEMENTS;

/// The lines in a panel.
pub(super) const PANEL_LINES: usize = 8;
/// The size of a chunk: one `uint4`.
pub(super) const CHUNK_BYTES: usize = 16;
/// The words of 32 bits in a chunk.
const CHUNK_WORDS: usize = 4;

/// Whether the kernels can read these blocks.
pub(super) fn packable(blocks: &Blocks) -> bool {
    let has_weights = blocks.lines() > 0 && blocks.line_len() > 0;
    has_weights && blocks.group_size().is_some() && Layout::of(blocks).largest_buffer_bytes() <= MAX_ELEMENTS
}

/// Where a line has its item `number`, in an array with `count` items for each line.
fn in_panels(line: usize, number: usize, count: usize) -> usize {
    (line / PANEL_LINES * count + number) * PANEL_LINES + line % PANEL_LINES
}

/// The sizes of packed weights.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub panels: usize,
    /// The chunks in a line.
    pub chunks: usize,
    /// The codes in a chunk.
    pub chunk_codes: usize,
    /// The blocks in a line.
    blocks: usize,
}

impl Layout {
    pub fn of(blocks: &Blocks) -> Self {
        let chunk_codes = CHUNK_BYTES * 8 / blocks.bits();
        Self {
            panels: blocks.lines().div_ceil(PANEL_LINES),
            chunks: blocks.line_len().div_ceil(chunk_codes),
            chunk_codes,
            blocks: blocks.line_len().div_ceil(blocks.block_size()),
        }
    }

    /// The size of the codes. A block has at least 4 bytes of them, so its scale takes no more.
    pub fn largest_buffer_bytes(self) -> usize {
        self.panels.saturating_mul(self.chunks).saturating_mul(PANEL_LINES * CHUNK_BYTES)
    }
}

/// A buffer that is made from blocks. It is part of the key in the `WeightStore`.
#[derive(Clone, Copy)]
enum Part {
    Codes,
    Scales,
    ZeroPoints,
    Codebook,
}

/// A way of storing a number for each block.
#[derive(Clone, Copy)]
struct Form {
    dtype: DataType,
    /// Whether one number serves all blocks.
    is_shared: bool,
}

impl Form {
    /// It holds any numbers.
    const FLOATS: Self = Self::each(DataType::F32);
    /// The smaller forms that scales may have, smallest first.
    const OF_SCALES: [Self; 2] = [Self::each(DataType::F16), Self::each(DataType::BF16)];
    /// The same for zero points.
    const OF_ZERO_POINTS: [Self; 2] =
        [Self { dtype: DataType::U8, is_shared: true }, Self::each(DataType::U8)];

    const fn each(dtype: DataType) -> Self {
        Self { dtype, is_shared: false }
    }

    /// The `number` of each block of each line, in its panel. `None` if this form does not hold them all exactly.
    fn pack(self, blocks: &Blocks, number: impl Fn(usize, usize) -> f32) -> Result<Option<AlignedBytes>> {
        let layout = Layout::of(blocks);
        let count = if self.is_shared { 1 } else { layout.panels * layout.blocks * PANEL_LINES };
        let mut packed = AlignedBytes::zeroed(count * self.dtype.size())?;
        let first = f64::from(number(0, 0));
        with_element!(self.dtype, T => {
            let stored: &mut [T] = bytemuck::cast_slice_mut(&mut packed);
            for (line, block) in (0..blocks.lines()).flat_map(|line| (0..layout.blocks).map(move |block| (line, block))) {
                let exact = f64::from(number(line, block));
                let (at, value) = if self.is_shared { (0, first) } else { (in_panels(line, block, layout.blocks), exact) };
                stored[at] = T::from_f64(value);
                if self.dtype != DataType::F32 && Element::to_f64(stored[at]) != exact {
                    return Ok(None);
                }
            }
        });
        Ok(Some(packed))
    }
}

impl ClaimedChain<'_> {
    /// Includes `block_weights.cl` in a kernel, with all that it needs to read these blocks.
    pub(super) fn pass_block_weights(self, kernel: &mut Kernel, blocks: &Blocks) -> Result<()> {
        let layout = Layout::of(blocks);
        let piece = match blocks.group_size() {
            Some(group) if layout.blocks > 1 => group.min(layout.chunk_codes),
            _ => layout.chunk_codes,
        };
        kernel.include(files::BLOCK_WEIGHTS);
        kernel.define("BITS", blocks.bits()).define("PANEL", PANEL_LINES).define("PIECE", piece);
        kernel.pass_int("chunks", layout.chunks).pass_int("blocks", layout.blocks);
        kernel.pass_divisor("block_size", blocks.block_size().min(blocks.line_len()));
        kernel.pass_input(
            "codes",
            "uint4",
            self.on_device(blocks, Part::Codes, None, || pack_codes(blocks))?,
        );

        let (form, scales) =
            self.numbers_on_device(blocks, Part::Scales, Form::OF_SCALES, BlockData::scale)?;
        kernel.pass_numbers("scales", &TypedBuffer::new(scales, form.dtype), 1);

        let (form, zero_points) =
            self.numbers_on_device(blocks, Part::ZeroPoints, Form::OF_ZERO_POINTS, BlockData::zero_point)?;
        kernel.pass_input("zero_points", stored_type(form.dtype), zero_points);
        kernel.define_flag("ONE_ZERO_POINT", form.is_shared);
        kernel.define_flag("WHOLE_ZERO_POINTS", form.dtype.is_integer());

        kernel.define_flag("HAS_CODEBOOK", blocks.codebook().is_some());
        if let Some(levels) = blocks.codebook() {
            let copy = || Ok(AlignedBytes::copy_of(bytemuck::cast_slice(levels)));
            kernel.pass_input("codebook", "float", self.on_device(blocks, Part::Codebook, None, copy)?);
        }
        Ok(())
    }

    /// The `number` of each block on the device, in the first of the `smaller` forms that holds them, or else as floats.
    fn numbers_on_device(
        self,
        blocks: &Blocks,
        part: Part,
        smaller: [Form; 2],
        number: fn(&BlockData, usize, usize) -> f32,
    ) -> Result<(Form, BufferRef)> {
        let forms = || smaller.into_iter().chain([Form::FLOATS]);
        // Choosing the form reads every number, which a new plan must not repeat. So all forms are looked up first.
        let not_there = || Err(Unsupported::NotConstant("weights that are not packed yet").into());
        for form in forms() {
            if let Ok(buffer) = self.on_device(blocks, part, Some(form), not_there) {
                return Ok((form, buffer));
            }
        }
        let data = blocks.read()?;
        for form in forms() {
            if let Some(packed) = form.pack(blocks, |line, block| number(&data, line, block))? {
                return Ok((form, self.on_device(blocks, part, Some(form), || Ok(packed))?));
            }
        }
        Err(broken_contract("floats did not hold the numbers of some blocks"))
    }

    /// A part of the blocks on the device: the one that another layer or plan has, or else what `pack` makes.
    fn on_device(
        self,
        blocks: &Blocks,
        part: Part,
        form: Option<Form>,
        pack: impl FnOnce() -> Result<AlignedBytes>,
    ) -> Result<BufferRef> {
        let driver = self.context.driver();
        let Form { dtype, is_shared } = form.unwrap_or(Form::FLOATS);
        // A buffer serves only the OpenCL context that made it, for which the open device's address stands.
        let format = [Arc::as_ptr(driver).addr() as u64, part as u64, dtype as u64, is_shared.into()];
        let buffer = self.weights.get_or_pack([blocks.id()], &format, || {
            let packed = pack()?;
            Ok((driver.upload_constant(&packed)?, packed.len()))
        })?;
        Ok(BufferRef::Uploaded(buffer))
    }
}

/// The codes in their panels.
fn pack_codes(blocks: &Blocks) -> Result<AlignedBytes> {
    let (layout, data) = (Layout::of(blocks), blocks.read()?);
    let pack_chunk = match blocks.bits() {
        2 => pack_chunk::<2>,
        4 => pack_chunk::<4>,
        _ => pack_chunk::<8>,
    };
    let mut packed = AlignedBytes::zeroed(layout.largest_buffer_bytes())?;
    let chunks: &mut [[u32; CHUNK_WORDS]] = bytemuck::cast_slice_mut(&mut packed);
    let padded_len = layout.chunks * layout.chunk_codes;
    let mut panel = AlignedBytes::zeroed(PANEL_LINES * padded_len)?;
    for first in (0..blocks.lines()).step_by(PANEL_LINES) {
        let lines = first..blocks.lines().min(first + PANEL_LINES);
        data.copy_codes(lines.clone(), &mut panel, padded_len);
        for (line, codes) in lines.zip(panel.chunks(padded_len)) {
            for (chunk, codes) in codes.chunks(layout.chunk_codes).enumerate() {
                pack_chunk(codes, &mut chunks[in_panels(line, chunk, layout.chunks)]);
            }
        }
    }
    Ok(packed)
}

/// Packs codes that have a byte each. The constant parameter lets the compiler unroll the loops.
fn pack_chunk<const BITS: usize>(codes: &[u8], chunk: &mut [u32; CHUNK_WORDS]) {
    let (fours, _) = codes.as_chunks::<4>();
    for (word, fours) in chunk.iter_mut().zip(fours.chunks(8 / BITS)) {
        for (place, &four) in fours.iter().enumerate() {
            *word |= u32::from_le_bytes(four) << (place * BITS);
        }
    }
}
