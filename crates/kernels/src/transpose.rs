//! Transposition of matrices whose elements have any size.

use bytemuck::{Pod, cast_slice};
use wide::{u8x16, u16x8, u32x4, u64x2};

use crate::copy::{self, Strided};
use crate::vector::{Floats, Simd, dispatch};
use crate::{Isa, MatMut};

/// Fills each row of `to` with a column of `from`, whose rows start `stride` bytes apart.
///
/// Elements have `size` bytes and need no alignment.
pub fn transpose(isa: Isa, size: usize, from: &[u8], stride: usize, mut to: MatMut<'_, u8>) {
    let (rows, columns) = (to.rows(), to.columns() / size);
    if rows == 0 || columns == 0 || narrow(isa, size, from, stride, &mut to) {
        return;
    }
    let shorter = rows.min(columns);
    let aligned = |bytes: &[u8]| bytes.as_ptr().addr().is_multiple_of(4);
    macro_rules! squares {
        ($vector:ty, $side:literal) => {
            squares::<$vector, $side>(from, stride, to, |a, b| [a.interleave_low(b), a.interleave_high(b)])
        };
    }
    match size {
        4 if shorter > 4
            && aligned(from)
            && stride.is_multiple_of(4)
            && aligned(to.row(0))
            && aligned(to.row(1)) =>
        {
            let (from, to) = (cast_slice(&from[..from.len() / 4 * 4]), to.cast());
            dispatch!(isa, move s => words(s, from, stride / 4, to));
        }
        1 if shorter >= 16 => squares!(u8x16, 16),
        2 if shorter >= 8 => squares!(u16x8, 8),
        4 if shorter >= 4 => squares!(u32x4, 4),
        8 if shorter >= 2 => squares!(u64x2, 2),
        _ if rows > columns => (0..columns).for_each(|column| {
            let from = Strided { bytes: from, start: column * stride, stride: size as isize };
            copy::rows(isa, from, to.block(0..rows, column * size..(column + 1) * size));
        }),
        _ => (0..rows).for_each(|row| {
            let from = Strided { bytes: from, start: row * size, stride: stride as isize };
            copy::rows(isa, from, MatMut::new(to.row(row), columns, size));
        }),
    }
}

/// Where squares of this side start so as to cover an extent. The last overlaps the one before, if there is one.
#[inline(always)]
fn starts(extent: usize, side: usize) -> impl Iterator<Item = usize> {
    (0..extent.div_ceil(side)).map(move |index| (index * side).min(extent.saturating_sub(side)))
}

/// Elements of four bytes, in squares of the tier's width.
#[inline(always)]
fn words<S: Simd>(s: S, from: &[f32], stride: usize, mut to: MatMut<'_, f32>) {
    let (rows, columns) = (to.rows(), to.columns());
    let (height, width) = (rows.min(S::LANES), columns.min(S::LANES));
    assert!((columns - 1).saturating_mul(stride).saturating_add(rows) <= from.len());
    let mut square = [s.splat(0.0); 16];
    let square = &mut square[..S::LANES];
    for row in starts(rows, S::LANES) {
        for column in starts(columns, S::LANES) {
            if height == S::LANES && width == S::LANES {
                let (first, pitch) = to.raw_parts();
                #[allow(unsafe_code)]
                // SAFETY: the square lies within both matrices.
                unsafe {
                    for (index, vector) in square.iter_mut().enumerate() {
                        *vector = s.read(from.as_ptr().add((column + index) * stride + row));
                    }
                    s.transpose(square);
                    for (index, vector) in square.iter().enumerate() {
                        vector.write(first.add((row + index) * pitch + column));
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

/// Squares of `SIDE` vectors of 128 bits. The matrix must hold one.
fn squares<V: Pod, const SIDE: usize>(
    from: &[u8],
    stride: usize,
    mut to: MatMut<'_, u8>,
    interleave: impl Fn(V, V) -> [V; 2],
) {
    let size = 16 / SIDE;
    for row in starts(to.rows(), SIDE) {
        for column in starts(to.columns() / size, SIDE) {
            let (from, mut square) = (&from[column * stride + row * size..], [V::zeroed(); SIDE]);
            for (index, vector) in square.iter_mut().enumerate() {
                *vector = bytemuck::pod_read_unaligned(&from[index * stride..][..16]);
            }
            // Interleaving the two halves rotates the bits of each element's position by one.
            for _ in 0..SIDE.ilog2() {
                let before = square;
                for index in 0..SIDE / 2 {
                    [square[2 * index], square[2 * index + 1]] =
                        interleave(before[index], before[index + SIDE / 2]);
                }
            }
            let mut to = to.block(row..row + SIDE, column * size..column * size + 16);
            for (index, vector) in square.iter().enumerate() {
                to.row(index).copy_from_slice(bytemuck::bytes_of(vector));
            }
        }
    }
}

/// Splits or joins the two to four channels of an image, if that is what this is.
fn narrow(isa: Isa, size: usize, from: &[u8], stride: usize, to: &mut MatMut<'_, u8>) -> bool {
    let (rows, columns) = (to.rows(), to.columns() / size);
    let joins = rows >= 16 && to.row(0).as_ptr_range().end == to.row(1).as_ptr();
    let splits = columns >= 16 && stride == rows * size;
    macro_rules! for_channels {
        ($($ty:ty: $($count:literal)*;)*) => {$($(
            if let (true, Ok(from)) = (size == size_of::<$ty>(), bytemuck::try_cast_slice::<_, $ty>(from))
                && to.row(0).as_ptr().cast::<$ty>().is_aligned()
                && stride.is_multiple_of(size)
            {
                if joins && columns == $count {
                    to.reborrow().cast().for_each_run(|to| join::<$ty, $count>(isa, from, stride / size, to));
                    return true;
                }
                if splits && rows == $count && to.row(1).as_ptr().cast::<$ty>().is_aligned() {
                    split::<$ty, $count>(isa, from, to.reborrow().cast());
                    return true;
                }
            }
        )*)*};
    }
    for_channels!(u8: 2 3 4; u32: 2 3;);
    false
}

fn join<T: Pod, const CHANNELS: usize>(isa: Isa, from: &[T], stride: usize, to: &mut [T]) {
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

fn split<T: Pod, const CHANNELS: usize>(isa: Isa, from: &[T], mut to: MatMut<'_, T>) {
    dispatch!(isa, move _s => for channel in 0..CHANNELS {
        let (last, others) = to.row(channel).split_last_mut().expect("the matrix is not empty");
        *last = from[others.len() * CHANNELS + channel];
        for (to, pixel) in others.iter_mut().zip(from[channel..].as_chunks::<CHANNELS>().0) {
            *to = pixel[0];
        }
    });
}
