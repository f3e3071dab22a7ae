//! Float matrix products `a x b` where packing `b` would not pay: `a` has few rows, or `b` is one column.
//!
//! The two products of a decoder's attention are such, where the model also reads the weights and so keeps them
//! apart. Their kernels read the larger matrix once, where it lies.

use bytemuck::cast_slice;
use inferrite_core::backend::Record;
use inferrite_kernels::attention::{Rows, scores, weighted_sums};
use inferrite_kernels::product::{Lhs, ProductFormat, StridedRows, add_rows, dot_products};
use inferrite_kernels::{Isa, MatMut};

use crate::cpu::CpuModel;
use crate::products::arithmetic::Arithmetic;
use crate::products::attention::MAX_DIRECT_ROWS;
use crate::products::geometry::Geometry;
use crate::products::partition::{BlockSize, WorkEstimate};
use crate::products::product::Product;
use crate::products::stage::{self, OutputIndex, Stage, StageInputs};

/// Threads divide the larger matrix at multiples of this many rows or columns, which are whole tiles of both kernels.
const GRANULE: usize = 64;

/// Rows of this many floats are long enough for the hardware to prefetch them, which attention's kernel does itself.
const MIN_LONG_ROW: usize = 256;

pub(super) struct FewRows {
    isa: Isa,
    geometry: Geometry,
    is_row_major: bool,
}

impl FewRows {
    /// `None` unless this algorithm suits the product.
    pub fn new(isa: Isa, product: &Product<'_>) -> Option<Self> {
        let geometry = product.geometry;
        let is_thin = geometry.output_pixels() <= MAX_DIRECT_ROWS || geometry.output_channels == 1;
        // Short dot products take longer to add up across their lanes than the columns take to pack.
        let has_short_dots = !product.is_row_major()
            && geometry.output_channels >= isa.lanes()
            && geometry.input_channels < geometry.output_pixels() * isa.lanes() / 4;
        let suits =
            product.matmul.is_some() && product.arithmetic == Arithmetic::Float && is_thin && !has_short_dots;
        suits.then(|| Self { isa, geometry, is_row_major: product.is_row_major() })
    }

    /// Writes the dot product of each of a matrix's rows with the vector at the start of `vector`.
    fn times_vector(&self, matrix: Rows<'_>, vector: &[f32], results: &mut [f32]) {
        let Rows { count, len, .. } = matrix;
        if len < MIN_LONG_ROW {
            return scores(
                self.isa,
                Rows { data: vector, count: 1, ..matrix },
                matrix,
                MatMut::new(results, 1, count),
            );
        }
        let rows = Lhs::matrix(cast_slice(matrix.data), len * size_of::<f32>(), len);
        dot_products(self.isa, &rows, &vector[..len], &[0.0], MatMut::new(results, count, 1));
    }
}

impl Stage for FewRows {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, _: &mut [u8]) {
        let Geometry { input_channels: k, output_channels: n, .. } = self.geometry;
        let mut output = output.cast::<f32>();
        let (rows, columns) = (output.rows(), output.columns());
        let a = Rows { data: cast_slice(inputs.input.starting_at(at.pixel)), count: rows, len: k, stride: k };
        let b: &[f32] = cast_slice(inputs.computed.weights);
        if n == 1 {
            // One column lies in memory as one row does.
            let results = output.reborrow().into_dense().expect("the only column is dense");
            self.times_vector(a, b, results);
        } else if self.geometry.output_pixels() == 1 && !self.is_row_major {
            let b = Rows { data: &b[at.channel * k..], count: columns, len: k, stride: k };
            self.times_vector(b, a.data, output.row(0));
        } else if self.is_row_major {
            let b = Rows { data: &b[at.channel..], count: k, len: columns, stride: n };
            weighted_sums(self.isa, a, b, output.reborrow());
        } else {
            let b = Rows { data: &b[at.channel * k..], count: columns, len: k, stride: k };
            scores(self.isa, a, b, output.reborrow());
        }
        if let Some(bias) = inputs.computed.bias {
            add_rows(self.isa, StridedRows { data: &cast_slice(bias)[at.channel..], stride: 0 }, output);
        }
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let Geometry { input_channels: k, output_channels: n, .. } = self.geometry;
        let m = self.geometry.output_pixels();
        let reading = m.max(n) * k * size_of::<f32>() / cpu.shared_cache_bytes_per_cycle;
        let multiplying = self.geometry.multiply_adds() / ProductFormat::f32(self.isa).rate();
        let granule = BlockSize { pixels: m.min(GRANULE), channels: n.min(GRANULE) };
        WorkEstimate::by_pixels_only(granule, reading.max(multiplying))
    }

    fn record(&self) -> Record {
        stage::record("few rows, without packing".into(), ProductFormat::f32(self.isa))
    }
}
