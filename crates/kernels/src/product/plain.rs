//! Matrix products of `f64`, and of plain integers of 32 or 64 bits, which wrap around. Models use them for bookkeeping,
//! so the matrices are read where they lie, in loops that the compiler vectorises.

use crate::vector::{SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The rows of `b` that are added to a row of sums in one pass over it.
const ROWS_PER_PASS: usize = 4;

/// The rows of a tile of `f64`, which stays in registers.
const TILE_ROWS: usize = 4;

/// An unsigned integer. Sums of signed ones have the same bits.
pub trait PlainInteger: bytemuck::Pod {
    /// `self + a * b`, wrapping around.
    fn plus_product(self, a: Self, b: Self) -> Self;
}

macro_rules! plain_integers {
    ($($integer:ty),*) => {$(
        impl PlainInteger for $integer {
            #[inline(always)]
            fn plus_product(self, a: Self, b: Self) -> Self {
                self.wrapping_add(a.wrapping_mul(b))
            }
        }
    )*};
}
plain_integers!(u32, u64);

/// A product's operands.
#[derive(Clone, Copy, Debug)]
pub struct PlainFactors<'a, T> {
    /// The left-hand matrix, row by row.
    pub a: &'a [T],
    /// The right-hand matrix.
    pub b: &'a [T],
    /// The length of each sum, which is not zero.
    pub depth: usize,
    /// Whether `b` is stored column by column.
    pub transpose_b: bool,
}

impl PlainFactors<'_, u32> {
    /// Adds the product to `sums`, which have all its columns.
    pub fn add_product(self, isa: Isa, sums: MatMut<'_, u32>) {
        dispatch!(isa, move _s => self.add_to(sums));
    }
}

impl PlainFactors<'_, u64> {
    /// Adds the product to `sums`, which have all its columns.
    pub fn add_product(self, isa: Isa, sums: MatMut<'_, u64>) {
        dispatch!(isa, move _s => self.add_to(sums));
    }
}

impl PlainFactors<'_, f64> {
    /// Adds the product to `sums`, which have all its columns. `b` must be stored row by row.
    pub fn add_product(self, isa: Isa, sums: MatMut<'_, f64>) {
        assert!(!self.transpose_b, "the columns of `b` must be put into rows first");
        dispatch!(isa, move s => self.add_tiles(s, sums));
    }

    #[inline(always)]
    fn add_tiles<S: SimdToken>(self, _: S, mut sums: MatMut<'_, f64>) {
        let mut done = 0;
        macro_rules! add_columns {
            ($($width:literal)*) => {$(
                // A tile is up to two vectors wide.
                while $width <= S::LANES && sums.columns() - done >= $width {
                    let whole = sums.rows() / TILE_ROWS * TILE_ROWS;
                    for row in (0..whole).step_by(TILE_ROWS) {
                        self.add_tile::<S, TILE_ROWS, $width>(row, done, &mut sums);
                    }
                    for row in whole..sums.rows() {
                        self.add_tile::<S, 1, $width>(row, done, &mut sums);
                    }
                    done += $width;
                }
            )*};
        }
        add_columns!(16 8 4 1);
    }

    #[inline(always)]
    fn add_tile<S: SimdToken, const ROWS: usize, const WIDTH: usize>(
        self,
        row: usize,
        column: usize,
        sums: &mut MatMut<'_, f64>,
    ) {
        let has_fma = S::LANES > 4 || cfg!(target_arch = "aarch64");
        let n = sums.columns();
        let mut tile = [[0.0; WIDTH]; ROWS];
        let mut rows = [self.a; ROWS];
        for r in 0..ROWS {
            rows[r] = &self.a[(row + r) * self.depth..][..self.depth];
            tile[r].copy_from_slice(&sums.row(row + r)[column..][..WIDTH]);
        }
        for (step, b) in self.b.chunks_exact(n).take(self.depth).enumerate() {
            let b: [f64; WIDTH] = *b[column..].first_chunk().expect("the tile lies within the row");
            for r in 0..ROWS {
                let a = rows[r][step];
                for c in 0..WIDTH {
                    tile[r][c] = if has_fma { a.mul_add(b[c], tile[r][c]) } else { a * b[c] + tile[r][c] };
                }
            }
        }
        for (r, tile) in tile.iter().enumerate() {
            sums.row(row + r)[column..][..WIDTH].copy_from_slice(tile);
        }
    }
}

impl<T: PlainInteger> PlainFactors<'_, T> {
    #[inline(always)]
    fn add_to(self, mut sums: MatMut<'_, T>) {
        let Self { a, b, depth, transpose_b } = self;
        let n = sums.columns();
        for row in 0..sums.rows() {
            let (a, sums) = (&a[row * depth..][..depth], &mut sums.row(row)[..n]);
            // A single column lies in one piece either way.
            if transpose_b || n == 1 {
                for (sum, column) in sums.iter_mut().zip(b.chunks_exact(depth)) {
                    let mut total = *sum;
                    for (&a, &b) in a.iter().zip(column) {
                        total = total.plus_product(a, b);
                    }
                    *sum = total;
                }
                continue;
            }
            let (passes, rest) = a.as_chunks::<ROWS_PER_PASS>();
            for (pass, &factors) in passes.iter().enumerate() {
                add_rows(factors, &b[pass * ROWS_PER_PASS * n..], sums);
            }
            for (index, &factor) in rest.iter().enumerate() {
                add_rows([factor], &b[(passes.len() * ROWS_PER_PASS + index) * n..], sums);
            }
        }
    }
}

/// Adds the first rows of `b`, each times its factor.
#[inline(always)]
fn add_rows<T: PlainInteger, const ROWS: usize>(factors: [T; ROWS], b: &[T], sums: &mut [T]) {
    let n = sums.len();
    let mut rows = [&b[..n]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &b[index * n..][..n];
    }
    for column in 0..n {
        let mut sum = sums[column];
        for (factor, row) in factors.into_iter().zip(rows) {
            sum = sum.plus_product(factor, row[column]);
        }
        sums[column] = sum;
    }
}
