//! The transforms of Winograd's minimal filtering, for 3x3 convolutions with stride 1.
//!
//! The output is cut into *tiles* of 2x2 or 4x4 pixels. Each is computed from the *square* of input under it, which
//! is two pixels larger, as `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`. For F(4x4, 3x3):
//!
//! ```text
//! filter g, 3x3 ──transform_filter──> 6x6 ─┐  multiply position by position,
//!                                          ├─ and sum over input channels ──> 6x6 ──transform_output──> tile, 4x4
//! square d, 6x6 ──transform_input───> 6x6 ─┘
//! ```
//!
//! Over many tiles and channels, the middle part is one ordinary GEMM for each of the 36 *positions*, which the
//! caller runs. Each transform is a one-dimensional one, applied to the rows and to the columns.
//!
//! [`floats`] rounds differently from a direct sum, and [`integers`] is exact.

mod energy;
pub mod floats;
pub mod integers;

pub use self::energy::pixel_energies;

/// The taps of a 3x3 filter.
pub const FILTER_TAPS: usize = 9;

/// The size of an output tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// F(2x2, 3x3): 16 multiplications in place of 36. It interpolates at 0, 1, -1 and infinity.
    F2,
    /// F(4x4, 3x3): 36 multiplications in place of 144. It interpolates at 0, 1, -1, 2, -2 and infinity.
    F4,
}

impl Variant {
    /// The side of an output tile.
    pub fn tile_side(self) -> usize {
        match self {
            Self::F2 => 2,
            Self::F4 => 4,
        }
    }

    /// The side of the square of input under a tile.
    pub fn square_side(self) -> usize {
        self.tile_side() + 2
    }

    /// The positions in a transformed square.
    pub fn positions(self) -> usize {
        self.square_side().pow(2)
    }
}

/// A channels-last image.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a, T> {
    /// The elements.
    pub data: &'a [T],
    /// Its lines.
    pub height: usize,
    /// The pixels in a line.
    pub width: usize,
    /// The elements in a pixel.
    pub channels: usize,
}

/// The first pixel of a square, which may lie in the padding.
#[derive(Clone, Copy, Debug)]
pub struct Corner {
    /// Its line: negative above the image.
    pub top: isize,
    /// Its column: negative to the left of the image.
    pub left: isize,
}

/// Calls `$kernel::<S, SIDE>(s, ..)` with the tier's vectors, and the variant's [`Variant::square_side`].
macro_rules! with_side {
    ($variant:expr, $isa:expr, $kernel:ident($($argument:expr),*)) => {
        match $variant {
            Variant::F2 => dispatch!($isa, s => $kernel::<_, 4>(s, $($argument),*)),
            Variant::F4 => dispatch!($isa, s => $kernel::<_, 6>(s, $($argument),*)),
        }
    };
}
use with_side;
