//! Running sums and products (prefix scans) down the columns of matrices.
//!
//! Each total takes in its elements one by one, in order, so every loop here gives the same bits. What makes them
//! fast is running several scans side by side: neighbouring columns, or the single columns of several matrices.

use bytemuck::{Pod, cast_slice};

use crate::vector::dispatch;
use crate::{Isa, MatMut};

/// The type of the elements and the results. Floats accumulate in `f64`, so long scans do not drift. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are named after their Rust type")]
#[non_exhaustive]
pub enum ScanType {
    F32,
    I32,
    I64,
}

/// A scan of each column of some matrices, which lie one after another.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    /// The type of the elements and the results.
    pub element: ScanType,
    /// The rows of a matrix: at least one.
    pub len: usize,
    /// The columns of a matrix.
    pub width: usize,
    /// Whether it multiplies, and does not add.
    pub product: bool,
    /// Whether a result leaves out its own element.
    pub exclusive: bool,
    /// Whether it starts at the last row.
    pub reverse: bool,
}

/// The arithmetic of a scan of `Self`.
trait Element: Pod {
    type Total: Copy;
    const ZERO: Self::Total;
    const ONE: Self::Total;

    fn joined<const PRODUCT: bool>(self, total: Self::Total) -> Self::Total;

    fn from_total(total: Self::Total) -> Self;
}

macro_rules! elements {
    ($($element:ty => $total:ty, $add:expr, $multiply:expr;)*) => {$(
        impl Element for $element {
            type Total = $total;
            const ZERO: $total = 0 as $total;
            const ONE: $total = 1 as $total;

            #[inline(always)]
            fn joined<const PRODUCT: bool>(self, total: $total) -> $total {
                if PRODUCT { $multiply(total, self.into()) } else { $add(total, self.into()) }
            }

            #[inline(always)]
            fn from_total(total: $total) -> Self {
                total as Self
            }
        }
    )*};
}

elements! {
    f32 => f64, <f64 as std::ops::Add>::add, <f64 as std::ops::Mul>::mul;
    i32 => i32, i32::wrapping_add, i32::wrapping_mul;
    i64 => i64, i64::wrapping_add, i64::wrapping_mul;
}

impl Scan {
    /// The most columns that [`Self::run`] takes. Their totals are kept on the stack.
    pub const MAX_COLUMNS: usize = 1024;
    /// Fewer columns than this keep their totals in registers.
    const NARROW: usize = 16;

    /// Fills `to`, which is a strip of the columns of some whole matrices. `from` starts at its first element.
    ///
    /// Matrices of under 16 columns must not be cut into strips.
    pub fn run(self, isa: Isa, from: &[u8], to: MatMut<'_, u8>) {
        match (self.element, self.product) {
            (ScanType::F32, false) => self.typed::<f32, false>(isa, cast_slice(from), to.cast()),
            (ScanType::F32, true) => self.typed::<f32, true>(isa, cast_slice(from), to.cast()),
            (ScanType::I32, false) => self.typed::<i32, false>(isa, cast_slice(from), to.cast()),
            (ScanType::I32, true) => self.typed::<i32, true>(isa, cast_slice(from), to.cast()),
            (ScanType::I64, false) => self.typed::<i64, false>(isa, cast_slice(from), to.cast()),
            (ScanType::I64, true) => self.typed::<i64, true>(isa, cast_slice(from), to.cast()),
        }
    }

    fn typed<T: Element, const PRODUCT: bool>(self, isa: Isa, from: &[T], to: MatMut<'_, T>) {
        /// As many additions as are in flight at once.
        const SIDE_BY_SIDE: usize = 4;

        if self.width >= Self::NARROW {
            return dispatch!(isa, move _s => self.wide::<T, PRODUCT>(from, to));
        }
        let to = to.into_dense().expect("narrow matrices are not cut into strips");
        let from = &from[..to.len()];
        match self.width {
            1 => {
                let (most, rest) = to.split_at_mut(to.len() - to.len() % (SIDE_BY_SIDE * self.len));
                self.single_columns::<T, PRODUCT, SIDE_BY_SIDE>(from, most);
                self.single_columns::<T, PRODUCT, 1>(&from[most.len()..], rest);
            }
            2 | 3 => self.narrow::<T, PRODUCT, 2>(from, to),
            4..8 => dispatch!(isa, move _s => self.narrow::<T, PRODUCT, 4>(from, to)),
            _ => dispatch!(isa, move _s => self.narrow::<T, PRODUCT, 8>(from, to)),
        }
    }

    /// The row that is visited after this many others.
    #[inline(always)]
    fn row(self, visited: usize) -> usize {
        if self.reverse { self.len - 1 - visited } else { visited }
    }

    /// Takes `x` into `total`, and gives its result.
    #[inline(always)]
    fn step<T: Element, const PRODUCT: bool>(self, total: &mut T::Total, x: T) -> T {
        let before = *total;
        *total = x.joined::<PRODUCT>(before);
        T::from_total(if self.exclusive { before } else { *total })
    }

    /// Takes `N` matrices of one column at a time.
    #[inline(always)]
    fn single_columns<T: Element, const PRODUCT: bool, const N: usize>(self, from: &[T], to: &mut [T]) {
        let len = self.len;
        for (from, to) in from.chunks_exact(N * len).zip(to.chunks_exact_mut(N * len)) {
            let mut totals = [if PRODUCT { T::ONE } else { T::ZERO }; N];
            for visited in 0..len {
                for (matrix, total) in totals.iter_mut().enumerate() {
                    let at = matrix * len + self.row(visited);
                    to[at] = self.step::<T, PRODUCT>(total, from[at]);
                }
            }
        }
    }

    /// Takes `N` columns at a time. The last group overlaps the one before.
    #[inline(always)]
    fn narrow<T: Element, const PRODUCT: bool, const N: usize>(self, from: &[T], to: &mut [T]) {
        let Self { len, width, .. } = self;
        for (from, to) in from.chunks_exact(len * width).zip(to.chunks_exact_mut(len * width)) {
            for column in (0..width).step_by(N) {
                let mut totals = [if PRODUCT { T::ONE } else { T::ZERO }; N];
                for visited in 0..len {
                    let start = self.row(visited) * width + column.min(width - N);
                    // With one load and one store, the compiler makes vectors of the steps.
                    let mut group = [T::zeroed(); N];
                    group.copy_from_slice(&from[start..start + N]);
                    for (x, total) in group.iter_mut().zip(&mut totals) {
                        *x = self.step::<T, PRODUCT>(total, *x);
                    }
                    to[start..start + N].copy_from_slice(&group);
                }
            }
        }
    }

    /// Takes a whole row at a time, in a loop that the compiler vectorises.
    #[inline(always)]
    fn wide<T: Element, const PRODUCT: bool>(self, from: &[T], mut to: MatMut<'_, T>) {
        /// A vector that spans two cache lines takes twice as long to store.
        #[repr(align(64))]
        struct Aligned<T>(T);

        let neutral = if PRODUCT { T::ONE } else { T::ZERO };
        let totals = &mut Aligned([neutral; Self::MAX_COLUMNS]).0[..to.columns()];
        for top in (0..to.rows()).step_by(self.len) {
            totals.fill(neutral);
            for visited in 0..self.len {
                let row = top + self.row(visited);
                let from = &from[row * self.width..];
                for ((to, total), &x) in to.row(row).iter_mut().zip(&mut *totals).zip(from) {
                    *to = self.step::<T, PRODUCT>(total, x);
                }
            }
        }
    }
}
