//! One row of bytes times a matrix that is stored row by row. Each weight is used once, so packing would not pay.

use inferrite_core::DataType;
use inferrite_core::backend::Record;
use inferrite_kernels::product::{ProductFormat, StridedRows, add_byte_rows};
use inferrite_kernels::{Isa, MatMut};

use crate::cpu::CpuModel;
use crate::products::arithmetic::{Arithmetic, QuantizedBytes};
use crate::products::conversion::{Conversion, sums_bytes};
use crate::products::partition::{BlockSize, WorkEstimate};
use crate::products::product::Product;
use crate::products::scratch::{take, total_bytes};
use crate::products::stage::{self, OutputIndex, Stage, StageInputs};

/// Threads divide the columns at multiples of this many, which are whole cache lines.
const GRANULE: usize = 64;

/// With narrower vectors, widening the bytes takes longer than packing them.
const MIN_LANES: usize = 8;

pub(super) struct ByteRow {
    isa: Isa,
    depth: usize,
    input: QuantizedBytes,
    /// XORed with a weight to make it unsigned.
    sign_flip: u8,
    /// For each column, the unsigned weight that stands for zero.
    zero_points: Vec<i32>,
    conversion: Conversion,
}

impl ByteRow {
    /// `None` unless this algorithm suits the product.
    pub fn new(isa: Isa, product: &Product<'_>) -> Option<Self> {
        let (Arithmetic::IntegerSums { input } | Arithmetic::Requantize { input, .. }) = product.arithmetic
        else {
            return None;
        };
        let (geometry, weights) = (&product.geometry, product.weights.info);
        let quantization = weights.quantization()?;
        let sign_flip = if weights.dtype() == DataType::I8 { 0x80 } else { 0 };
        let is_one_row = product.is_row_major() && geometry.output_pixels() == 1;
        (is_one_row && (MIN_LANES..=geometry.output_channels).contains(&isa.lanes())).then(|| Self {
            isa,
            depth: geometry.input_channels,
            input,
            sign_flip,
            zero_points: (0..geometry.output_channels)
                .map(|column| quantization.zero_point(column) + i32::from(sign_flip))
                .collect(),
            conversion: Conversion::new(isa, product),
        })
    }

    /// The sizes of the row as floats, and of the sums.
    fn buffer_bytes(&self) -> [usize; 2] {
        [self.depth * size_of::<f32>(), sums_bytes(self.isa, self.zero_points.len())]
    }
}

impl Stage for ByteRow {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, mut scratch: &mut [u8]) {
        let [row_bytes, sums_bytes] = self.buffer_bytes();
        let (row, sums) = (take::<f32>(&mut scratch, row_bytes), take::<i32>(&mut scratch, sums_bytes));
        let shift = self.input.shift_to(false);
        let mut row_sum = 0i32;
        for (factor, &byte) in row.iter_mut().zip(inputs.input.starting_at(0)) {
            let centered = i32::from(byte ^ shift as u8) - shift - self.input.zero_point;
            row_sum = row_sum.wrapping_add(centered);
            *factor = centered as f32;
        }

        let result_size = if self.conversion.requantize(0).is_some() { 1 } else { size_of::<i32>() };
        let own = &mut sums[..output.columns() / result_size];
        match inputs.computed.bias {
            None => own.fill(0),
            bias => self.conversion.copy_integer_bias(bias, at.channel, own),
        }
        for (sum, zero_point) in own.iter_mut().zip(&self.zero_points[at.channel..]) {
            *sum = sum.wrapping_sub(zero_point.wrapping_mul(row_sum));
        }
        let weights =
            StridedRows { data: &inputs.computed.weights[at.channel..], stride: self.zero_points.len() };
        add_byte_rows(self.isa, row, weights, self.sign_flip, own);
        self.conversion.store(StridedRows { data: sums, stride: 0 }, at.channel, output);
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes(self.buffer_bytes())
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let columns = self.zero_points.len();
        let granule = BlockSize { pixels: 1, channels: columns.min(GRANULE) };
        WorkEstimate::by_pixels_only(granule, 2 * self.depth * columns.div_ceil(cpu.isa.lanes()))
    }

    fn record(&self) -> Record {
        let record = stage::record("one row, without packing".into(), ProductFormat::f32(self.isa));
        Record { arithmetic: DataType::I8, ..record }
    }
}
