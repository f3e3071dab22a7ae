//! Transposition of matrices whose elements have any size.
//!
//! | Matrix | Method |
//! |---|---|
//! | An image with two to four channels | Loops that the compiler vectorises with shuffles |
//! | Aligned elements of 4 bytes | Squares of the tier's vectors, transposed in registers |
//! | Elements of 1, 2, 4 or 8 bytes | The same with 128-bit vectors |
//! | Elements of 1 or 2 bytes, and thinner than a square | The same with fewer vectors, or only a part of each |
//! | Any other | An element at a time |
//!
//! `rows` and `columns` are always those of the output.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use wide::{u8x16, u16x8, u32x4, u64x2};

use crate::copy::{self, Strided};
use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// Fills each row of `to` with a column of `from`, whose rows start `stride` bytes apart.
///
/// Elements have `size` bytes and need no alignment.
pub fn transpose(isa: Isa, size: usize, from: &[u8], stride: usize, mut to: MatMut<'_, u8>) {
    let (rows, columns) = (to.rows(), to.columns() / size);
    if rows == 0 || columns == 0 || transpose_channels(isa, size, from, stride, &mut to) {
        return;
    }
    let shorter = rows.min(columns);
    macro_rules! squares {
        ($vector:ty, $side:literal) => {
            squares::<$vector, $side>(from, stride, to, |a, b| [a.interleave_low(b), a.interleave_high(b)])
        };
    }
    macro_rules! thin {
        ($vector:ty, $side:literal, $thickness:literal) => {
            thin::<$vector, $side, $thickness>(isa, from, stride, to, |a, b| {
                [a.interleave_low(b), a.interleave_high(b)]
            })
        };
    }
    match size {
        4 if shorter > 4 && rows_are_aligned::<f32>(from, stride, &mut to) => {
            // Whatever the elements' type, loads, shuffles and stores of `f32` keep their bits.
            let (from, to) = (cast_slice(&from[..from.len() / 4 * 4]), to.cast());
            dispatch!(isa, move s => vector_squares(s, from, stride / 4, to));
        }
        1 if shorter >= 16 => squares!(u8x16, 16),
        2 if shorter >= 8 => squares!(u16x8, 8),
        4 if shorter >= 4 => squares!(u32x4, 4),
        8 if shorter >= 2 => squares!(u64x2, 2),
        1 if shorter > 8 => thin!(u8x16, 16, 16),
        1 if shorter > 4 => thin!(u8x16, 16, 8),
        2 if shorter > 4 => thin!(u16x8, 8, 8),
        _ => elements(isa, size, from, stride, to),
    }
}

/// Transposes an element at a time, along the longer side.
fn elements(isa: Isa, size: usize, from: &[u8], stride: usize, mut to: MatMut<'_, u8>) {
    let (rows, columns) = (to.rows(), to.columns() / size);
    if rows > columns {
        for column in 0..columns {
            let from = Strided { bytes: from, start: column * stride, stride: size as isize };
            copy::rows(isa, from, to.block(0..rows, column * size..(column + 1) * size));
        }
    } else if columns > 0 {
        for row in 0..rows {
            let from = Strided { bytes: from, start: row * size, stride: stride as isize };
            copy::rows(isa, from, MatMut::new(to.row(row), columns, size));
        }
    }
}

/// Whether every row of both matrices is aligned for `T`. The output must have two rows.
fn rows_are_aligned<T>(from: &[u8], stride: usize, to: &mut MatMut<'_, u8>) -> bool {
    let aligned = |bytes: &[u8]| bytes.as_ptr().cast::<T>().is_aligned();
    aligned(from) && stride.is_multiple_of(size_of::<T>()) && aligned(to.row(0)) && aligned(to.row(1))
}

/// Where squares of this side start so as to cover an extent. The last overlaps the one before, if there is one.
#[inline(always)]
fn starts(extent: usize, side: usize) -> impl Iterator<Item = usize> {
    (0..extent.div_ceil(side)).map(move |index| (index * side).min(extent.saturating_sub(side)))
}

/// Transposes in squares of the tier's width. A matrix that is narrower or lower than one gets partial vectors.
#[inline(always)]
fn vector_squares<S: SimdToken>(s: S, from: &[f32], stride: usize, mut to: MatMut<'_, f32>) {
    let (rows, columns) = (to.rows(), to.columns());
    let (height, width) = (rows.min(S::LANES), columns.min(S::LANES));
    assert!((columns - 1).saturating_mul(stride).saturating_add(rows) <= from.len());
    let mut square = [s.splat(0.0); 16];
    let square = &mut square[..S::LANES];
    for row in starts(rows, S::LANES) {
        for column in starts(columns, S::LANES) {
            if height == S::LANES && width == S::LANES {
                let (first, to_stride) = to.raw_parts();
                #[allow(unsafe_code)]
                // SAFETY: the square lies within both matrices.
                unsafe {
                    for (index, vector) in square.iter_mut().enumerate() {
                        *vector = s.read(from.as_ptr().add((column + index) * stride + row));
                    }
                    s.transpose(square);
                    for (index, vector) in square.iter().enumerate() {
                        vector.write(first.add((row + index) * to_stride + column));
                    }
                }
            } else {
                let from = &from[column * stride + row..];
                let mut to = to.block(row..row + height, column..column + width);
                for (index, vector) in square.iter_mut().enumerate() {
                    *vector = s.load_partial(&from[index.min(width - 1) * stride..][..height]);
                }
                s.transpose(square);
                for (index, vector) in square.iter().enumerate() {
                    if index < height {
                        vector.store_partial(to.row(index));
                    }
                }
            }
        }
    }
}

/// Transposes in squares of `SIDE` vectors of 128 bits. The matrix must hold at least one square.
fn squares<V: Pod, const SIDE: usize>(
    from: &[u8],
    stride: usize,
    mut to: MatMut<'_, u8>,
    interleave: impl Fn(V, V) -> [V; 2],
) {
    let size = 16 / SIDE;
    for row in starts(to.rows(), SIDE) {
        for column in starts(to.columns() / size, SIDE) {
            let from = &from[column * stride + row * size..];
            let mut square = [V::zeroed(); SIDE];
            for (index, vector) in square.iter_mut().enumerate() {
                *vector = bytemuck::pod_read_unaligned(&from[index * stride..][..16]);
            }
            let square = swap_sides::<V, SIDE, SIDE>(square, &interleave);
            let mut to = to.block(row..row + SIDE, column * size..column * size + 16);
            for (index, vector) in square.iter().enumerate() {
                to.row(index).copy_from_slice(bytemuck::bytes_of(vector));
            }
        }
    }
}

/// Transposes the matrix of `ROWS` rows that `N` vectors hold.
///
/// An element's position is the bits of its row, then those of its column. Interleaving the first half of the
/// vectors with the second rotates those bits by one, so a round for each bit of the row swaps row and column.
#[inline(always)]
fn swap_sides<V: Copy, const N: usize, const ROWS: usize>(
    mut vectors: [V; N],
    interleave: impl Fn(V, V) -> [V; 2],
) -> [V; N] {
    for _ in 0..ROWS.ilog2() {
        let before = vectors;
        for index in 0..N / 2 {
            [vectors[2 * index], vectors[2 * index + 1]] = interleave(before[index], before[index + N / 2]);
        }
    }
    vectors
}

/// Transposes a matrix whose shorter side is at most `THICKNESS`, in `THICKNESS` vectors of `SIDE` elements.
///
/// Its short lines are read or written as if they had that many elements, and so reach into the lines after them.
/// Where that cannot be, the elements go one at a time.
fn thin<V: Pod, const SIDE: usize, const THICKNESS: usize>(
    isa: Isa,
    from: &[u8],
    stride: usize,
    mut to: MatMut<'_, u8>,
    interleave: impl Fn(V, V) -> [V; 2],
) {
    let size = 16 / SIDE;
    let line_bytes = THICKNESS * size;
    let (rows, row_bytes) = (to.rows(), to.columns());
    let columns = row_bytes / size;
    let mut vectors = [V::zeroed(); THICKNESS];
    let mut done = 0;
    if rows <= columns {
        while done + SIDE <= columns && (done + SIDE - 1) * stride + line_bytes <= from.len() {
            let lines = cast_slice_mut::<_, u8>(&mut vectors);
            if stride == line_bytes {
                lines.copy_from_slice(&from[done * stride..][..SIDE * line_bytes]);
            } else {
                for (index, line) in lines.chunks_exact_mut(line_bytes).enumerate() {
                    line.copy_from_slice(&from[(done + index) * stride..][..line_bytes]);
                }
            }
            for (row, vector) in swap_sides::<V, THICKNESS, SIDE>(vectors, &interleave).iter().enumerate() {
                if row < rows {
                    to.row(row)[done * size..][..16].copy_from_slice(bytemuck::bytes_of(vector));
                }
            }
            done += SIDE;
        }
        let rest = from.get(done * stride..).unwrap_or_default();
        return elements(isa, size, rest, stride, to.block(0..rows, done * size..row_bytes));
    }
    if let Some(to) = to.reborrow().into_dense() {
        while (done + SIDE - 1) * row_bytes + line_bytes <= to.len() {
            for (column, vector) in vectors.iter_mut().enumerate() {
                *vector = bytemuck::pod_read_unaligned(
                    &from[column.min(columns - 1) * stride + done * size..][..16],
                );
            }
            let lines = swap_sides::<V, THICKNESS, THICKNESS>(vectors, &interleave);
            let lines = cast_slice::<_, u8>(&lines);
            if row_bytes == line_bytes {
                to[done * row_bytes..][..lines.len()].copy_from_slice(lines);
            } else {
                for (index, line) in lines.chunks_exact(line_bytes).enumerate() {
                    to[(done + index) * row_bytes..][..line_bytes].copy_from_slice(line);
                }
            }
            done += SIDE;
        }
    }
    elements(isa, size, &from[done * size..], stride, to.block(done..rows, 0..row_bytes));
}

/// Converts an image between planes and pixels of a few channels. Does nothing, and gives false, for
/// other matrices.
fn transpose_channels(isa: Isa, size: usize, from: &[u8], stride: usize, to: &mut MatMut<'_, u8>) -> bool {
    fn of_type<T: Pod>(isa: Isa, from: &[u8], stride: usize, to: &mut MatMut<'_, u8>) -> bool {
        try_channels::<T, 2>(isa, from, stride, to)
            || try_channels::<T, 3>(isa, from, stride, to)
            || try_channels::<T, 4>(isa, from, stride, to)
    }

    match size {
        1 => of_type::<u8>(isa, from, stride, to),
        2 => of_type::<u16>(isa, from, stride, to),
        4 => of_type::<u32>(isa, from, stride, to),
        _ => false,
    }
}

/// [`transpose_channels`] for one type of element and one number of channels.
#[inline(always)]
fn try_channels<T: Pod, const CHANNELS: usize>(
    isa: Isa,
    from: &[u8],
    stride: usize,
    to: &mut MatMut<'_, u8>,
) -> bool {
    /// Fewer pixels do not fill a vector.
    const MIN_PIXELS: usize = 16;

    let size = size_of::<T>();
    let (rows, columns) = (to.rows(), to.columns() / size);
    let writes_dense_pixels =
        columns == CHANNELS && rows >= MIN_PIXELS && to.row(0).as_ptr_range().end == to.row(1).as_ptr();
    let reads_dense_pixels = rows == CHANNELS && columns >= MIN_PIXELS && stride == CHANNELS * size;
    if !(writes_dense_pixels || reads_dense_pixels) || !rows_are_aligned::<T>(from, stride, to) {
        return false;
    }
    let Ok(from) = bytemuck::try_cast_slice::<_, T>(from) else { return false };
    let mut to = to.reborrow().cast();
    if writes_dense_pixels {
        to.for_each_run(|to| interleave_planes::<T, CHANNELS>(isa, from, stride / size, to));
    } else {
        split_into_planes::<T, CHANNELS>(isa, from, to);
    }
    true
}

/// Planes that start `stride` apart become pixels.
fn interleave_planes<T: Pod, const CHANNELS: usize>(isa: Isa, from: &[T], stride: usize, to: &mut [T]) {
    let pixels = to.as_chunks_mut::<CHANNELS>().0;
    let planes: [&[T]; CHANNELS] = std::array::from_fn(|channel| &from[channel * stride..][..pixels.len()]);
    dispatch!(isa, move _s => {
        for (at, pixel) in pixels.iter_mut().enumerate() {
            for channel in 0..CHANNELS {
                pixel[channel] = planes[channel][at];
            }
        }
    });
}

/// Pixels become planes, one in each row of `to`.
fn split_into_planes<T: Pod, const CHANNELS: usize>(isa: Isa, from: &[T], mut to: MatMut<'_, T>) {
    dispatch!(isa, move _s => for channel in 0..CHANNELS {
        // Reading whole pixels from this channel on would pass the end at the last one, so that goes alone.
        let (last, others) = to.row(channel).split_last_mut().expect("the matrix is not empty");
        *last = from[others.len() * CHANNELS + channel];
        for (to, pixel) in others.iter_mut().zip(from[channel..].as_chunks::<CHANNELS>().0) {
            *to = pixel[0];
        }
    });
}
