//! The product of some rows and some packed panels.
//!
//! The public functions differ only in their types and epilogues. Each checks its buffers once, picks a
//! [`TileWriter`] for its epilogue, and then runs:
//!
//! ```text
//! for each panel                                                           Gemm::run
//!     for each pass: as many of its steps as stay in the cache
//!         for each tile of rows                                            tile::run_tiles
//!             sums = bias, or what the pass before stored
//!             for each step of each span: sums += activations · weights    Instruction::accumulate
//!             store, in the last pass with the epilogue                    TileWriter::write
//! ```
//!
//! Each sum takes its steps in order, so a result does not depend on the tile that it falls in.

#![allow(unsafe_code, reason = "tiles go through pointers, which `Gemm::new` and the writers check once")]

mod schedule;
mod tile;
mod word_writer;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

pub use self::schedule::widening_buffer_len;
use self::schedule::{Gemm, PanelWriters};
pub(super) use self::tile::TileWriter;
use self::word_writer::WordWriter;
use super::instruction::widening::{Discard, TILE_ROWS, Widening};
use super::instruction::{Instruction, SumType, with_instruction};
use super::requantize::ByteEpilogue;
use super::{Clamp, HalfType, Lhs, OperandType, Panels, ProductFormat, StridedRows, Word};
use crate::{Isa, MatMut};

/// What is done to float sums while they are in registers, in the order of the fields. `T` is the sums' type.
#[derive(Clone, Copy, Debug, Default)]
pub struct FloatEpilogue<'a, T = f32> {
    /// What is added to the sums of each column.
    pub bias: Option<&'a [T]>,
    /// A matrix to add.
    pub residual: Option<StridedRows<'a, T>>,
    /// The bounds of the results.
    pub clamp: Option<Clamp>,
}

/// Writes the product of `lhs` and `panels` that are as wide as `output`, in a format with `f32` sums.
pub fn multiply_floats(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_>,
    output: MatMut<'_, f32>,
) {
    assert!(format.sum_type() == SumType::F32, "the format's sums are not `f32`");
    multiply_to_words(format, lhs, panels, &as_words(epilogue), output.cast());
}

/// Like [`multiply_floats`] in the [`f32`](ProductFormat::f32) format, and with the same results, for panels that have
/// been [narrowed](HalfType::narrow) to 16 bits. Those of `f16` must be finite. `buffer` needs
/// [`widening_buffer_len`] elements.
pub fn multiply_compact(
    isa: Isa,
    half_type: HalfType,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_>,
    buffer: &mut [f32],
    output: MatMut<'_, f32>,
) {
    if !is_empty(&output) {
        let (epilogue, output) = (&as_words(epilogue), output.cast());
        with_instruction!(ProductFormat::f32(isa), instruction => match half_type {
            HalfType::BF16 => run_compact::<_, true>(instruction, lhs, panels, epilogue, buffer, output),
            HalfType::F16 => run_compact::<_, false>(instruction, lhs, panels, epilogue, buffer, output),
        });
    }
}

/// Like [`multiply_floats`], in the [`f16`](ProductFormat::f16) format. Each element of the output and the epilogue
/// is a word that holds the `f16` of two neighbouring columns.
pub fn multiply_halves(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_, Word>,
    output: MatMut<'_, Word>,
) {
    assert!(format.sum_type() == SumType::F16, "the format's sums are not `f16`");
    multiply_to_words(format, lhs, panels, epilogue, output);
}

/// Writes the product of `lhs` and `panels` that are as wide as `output`, in an integer format. The sums of each
/// column start from its `bias`, and wrap around.
pub fn multiply_integers(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    bias: Option<&[i32]>,
    output: MatMut<'_, i32>,
) {
    assert!(format.sum_type() == SumType::I32, "the format's sums are not integers");
    let only_bias = FloatEpilogue { bias: bias.map(cast_slice), ..FloatEpilogue::default() };
    multiply_to_words(format, lhs, panels, &only_bias, output.cast());
}

/// Like [`multiply_integers`], but requantizes the sums to bytes.
///
/// `partial_sums` must have an element for each row and each column of the widest panel, padded to whole vectors.
/// It holds the sums that cannot stay in registers until they are bytes.
pub fn multiply_to_bytes(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    bias: Option<&[i32]>,
    epilogue: &ByteEpilogue<'_>,
    partial_sums: &mut [i32],
    output: MatMut<'_, u8>,
) {
    assert!(format.sum_type() == SumType::I32, "the format's sums are not integers");
    if is_empty(&output) {
        return;
    }
    let bias = bias.map(cast_slice);
    let partial_sums = cast_slice_mut(partial_sums);
    with_instruction!(format, instruction => {
        let gemm = Gemm::new(instruction, lhs, panels, bias, output.rows(), output.columns());
        run_to_bytes(&gemm, format, epilogue, partial_sums, output);
    });
}

fn is_empty<T: Pod>(matrix: &MatMut<'_, T>) -> bool {
    matrix.rows() == 0 || matrix.columns() == 0
}

fn as_words<'a>(epilogue: &FloatEpilogue<'a>) -> FloatEpilogue<'a, Word> {
    FloatEpilogue {
        bias: epilogue.bias.map(cast_slice),
        residual: epilogue
            .residual
            .map(|rows| StridedRows { data: cast_slice(rows.data), stride: rows.stride }),
        clamp: epilogue.clamp,
    }
}

fn multiply_to_words(
    format: ProductFormat,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_, Word>,
    output: MatMut<'_, Word>,
) {
    if is_empty(&output) {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(instruction) = super::instruction::step_pairs::StepPairs::new(format) {
        return run_to_words(instruction, lhs, panels, epilogue, output);
    }
    with_instruction!(format, instruction => run_to_words(instruction, lhs, panels, epilogue, output));
}

fn run_to_words<I: Instruction>(
    instruction: I,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_, Word>,
    mut output: MatMut<'_, Word>,
) {
    // Each addition to an `f16` sum rounds in proportion to that sum, so there the bias comes last.
    let (first_bias, last_bias) =
        if I::SUMS == SumType::F16 { (None, epilogue.bias) } else { (epilogue.bias, None) };
    let gemm = Gemm::new(instruction, lhs, panels, first_bias, output.rows(), output.columns());
    let writer = WordWriter::with_epilogue::<I>(&mut output, &FloatEpilogue { bias: last_bias, ..*epilogue });
    // SAFETY: the writer was made for the product's rows and columns.
    unsafe {
        gemm.run(|columns| {
            let last_pass = writer.for_columns::<I>(columns);
            PanelWriters { earlier_passes: Some(last_pass.without_epilogue()), last_pass }
        });
    }
}

fn run_compact<I: Instruction, const IS_BF16: bool>(
    instruction: I,
    lhs: &Lhs<'_>,
    panels: Panels<'_>,
    epilogue: &FloatEpilogue<'_, Word>,
    buffer: &mut [f32],
    mut output: MatMut<'_, Word>,
) {
    // As a constant, this also keeps the tiles below from being compiled where they are of no use.
    if const { !matches!(I::OPERAND, OperandType::F32) } {
        unreachable!("compact panels are multiplied in `f32`");
    }
    // For two tiles, widening twice costs less than storing the weights.
    if output.rows() <= 2 * TILE_ROWS || lhs.row_steps() == 0 {
        let widening = Widening::<I, _, IS_BF16> { instruction, keeper: Discard };
        return run_to_words(widening, lhs, panels, epilogue, output);
    }
    let gemm = Gemm::new(instruction, lhs, panels, epilogue.bias, output.rows(), output.columns());
    let writer = WordWriter::with_epilogue::<I>(&mut output, &FloatEpilogue { bias: None, ..*epilogue });
    // SAFETY: the writer was made for the product's rows and columns.
    unsafe { gemm.run_widened::<IS_BF16>(buffer, &writer) };
}

/// Requantizes each tile in registers, with every part of the epilogue.
#[cfg(not(target_arch = "aarch64"))]
fn run_to_bytes<I: Instruction>(
    gemm: &Gemm<'_, I>,
    _: ProductFormat,
    epilogue: &ByteEpilogue<'_>,
    partial_sums: &mut [Word],
    mut output: MatMut<'_, u8>,
) {
    // This keeps the tiles below from being compiled for floats.
    if const { !I::SUMS.is_integer() } {
        return;
    }
    let buffer = WordWriter::new(&mut MatMut::new(partial_sums, output.rows(), gemm.padded_panel_width()));
    let writer = super::requantize::ByteWriter::new(epilogue, &mut output);
    // SAFETY: the writer was made for the product's rows and columns, and the buffer for any of its panels.
    unsafe {
        gemm.run(|columns| PanelWriters {
            earlier_passes: Some(buffer.for_columns::<I>(0..columns.len())),
            last_pass: writer.for_columns(columns),
        });
    }
}

/// Requantizes in registers if NEON's short epilogue suits the product, and otherwise from memory, a panel at a
/// time. A residual is added afterwards, while the bytes are still in the cache.
#[cfg(target_arch = "aarch64")]
fn run_to_bytes<I: Instruction>(
    gemm: &Gemm<'_, I>,
    format: ProductFormat,
    epilogue: &ByteEpilogue<'_>,
    partial_sums: &mut [Word],
    mut output: MatMut<'_, u8>,
) {
    use super::requantize::{neon, requantize};

    // This keeps the tiles below from being compiled for floats.
    if const { !I::SUMS.is_integer() } {
        return;
    }
    if gemm.has_one_pass() && neon::suits(epilogue, output.columns()) {
        neon::with_writer!(epilogue, &mut output, writer => {
            // SAFETY: the writer was made for the product's rows and columns.
            unsafe {
                gemm.run(|columns| PanelWriters { earlier_passes: None, last_pass: writer.for_columns(columns) })
            }
        });
        return neon::add_any_residual(epilogue, output);
    }
    let rows = output.rows();
    let stride = gemm.padded_panel_width();
    let mut rest = *gemm;
    let mut first = 0;
    while let Some(panel) = rest.split_off_panel() {
        let columns = first..first + panel.columns();
        first = columns.end;
        let buffer = WordWriter::new(&mut MatMut::new(partial_sums, rows, stride));
        let whole_vectors = buffer.for_columns::<I>(0..columns.len().next_multiple_of(format.lanes()));
        // SAFETY: the buffer holds any of the product's panels.
        unsafe {
            panel.run(|_| PanelWriters { earlier_passes: Some(whole_vectors), last_pass: whole_vectors })
        };
        let sums = StridedRows { data: cast_slice(partial_sums), stride };
        requantize(format.isa(), sums, &epilogue.skip_columns(columns.start), output.block(0..rows, columns));
    }
}
