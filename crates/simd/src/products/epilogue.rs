//! From a unit's sums to its results: bias, zero points, scales, residual and activation.

use inferrite_core::quantized::{self, product_multiplier};
use inferrite_core::{Constant, Result};
use inferrite_kernels::product::{self, Addend, ByteRange, Grid, Operand, Requantize};
use inferrite_kernels::unary::{Function, map_in_place};
use inferrite_kernels::{Isa, MatMut, table};

use super::stage::Call;
use super::unit::{Arithmetic, ByteInput, QuantizedSum, Unit};

/// How stored bytes become a product's operands: signed only for instructions that want that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bytes {
    /// The bits to flip.
    pub mask: u8,
    /// What that adds to each value.
    pub shift: i32,
    /// The stored value that stands for zero, unless a dynamic grid gives it.
    pub zero_point: i32,
}

impl Bytes {
    pub fn new(arithmetic: &Arithmetic, operand: Operand) -> Self {
        let (signed, zero_point) = match *arithmetic {
            Arithmetic::Sums(input) | Arithmetic::Requantize(input, _) => (input.signed, input.zero_point),
            _ => (operand == Operand::I8, 0),
        };
        let shift = 128 * (i32::from(signed) - i32::from(operand == Operand::I8));
        Self { mask: shift as u8, shift, zero_point }
    }

    /// The operand that stands for zero around this output pixel.
    pub fn zero(&self, call: &Call<'_>, pixel: usize) -> i32 {
        call.grids(pixel).first().map_or(self.zero_point + self.shift, |grid| grid.zero_point)
    }
}

pub(super) struct Epilogue {
    pub isa: Isa,
    /// What each channel's sum starts from: floats, or the bits of integers.
    pub start: Vec<f32>,
    pub kind: Kind,
    pub clamp: Option<[f32; 2]>,
    /// Without its bytes.
    addend: Option<Addend<'static>>,
    function: Option<Function>,
    table: Option<Box<[u8; 256]>>,
}

pub(super) enum Kind {
    /// The sums are the results.
    Words,
    Requantize {
        multipliers: Vec<f32>,
        range: ByteRange,
    },
    Dynamic {
        column_sums: Vec<i32>,
        scales: Vec<f32>,
        biases: Vec<f32>,
    },
}

impl Epilogue {
    /// `column_sums` are those of integer weights, as distances from their zero points.
    pub fn new(isa: Isa, unit: &Unit<'_>, operand: Operand, column_sums: &[i32]) -> Result<Self> {
        let outputs = unit.geometry.outputs;
        let scales = (0..outputs).filter_map(|channel| Some(unit.filter.quantization()?.scale(channel)));
        let integer_start = |input: ByteInput| -> Result<Vec<f32>> {
            let zero = input.zero_point + Bytes::new(&unit.arithmetic, operand).shift;
            let start = |(bias, sum): (i64, &i32)| (bias as i32).wrapping_sub(zero.wrapping_mul(*sum));
            let starts = integer_bias(unit.bias, outputs)?.into_iter().zip(column_sums).map(start);
            Ok(starts.map(|start| f32::from_bits(start as u32)).collect())
        };
        let (start, kind, clamp) = match unit.arithmetic {
            Arithmetic::Float => (float_bias(unit.bias, outputs)?, Kind::Words, unit.clamp),
            Arithmetic::Sums(input) => (integer_start(input)?, Kind::Words, None),
            Arithmetic::Requantize(input, grid) => {
                let multipliers =
                    scales.map(|scale| product_multiplier(input.scale, scale, grid.scale)).collect();
                (
                    integer_start(input)?,
                    Kind::Requantize { multipliers, range: byte_range(&grid, unit.clamp) },
                    None,
                )
            }
            Arithmetic::Dynamic(_) => {
                let (scales, biases) = (scales.collect(), float_bias(unit.bias, outputs)?);
                (
                    vec![0.0; outputs],
                    Kind::Dynamic { column_sums: column_sums.to_vec(), scales, biases },
                    unit.clamp,
                )
            }
            Arithmetic::Wide => {
                return Err(inferrite_core::invalid!("a wide product is made of two narrow ones"));
            }
        };
        let addend = unit.sum.map(|QuantizedSum { addend, own_scale, grid, clamp }| Addend {
            bytes: &[],
            stride: outputs,
            signed: addend.signed,
            zero_point: addend.zero_point,
            factors: [own_scale / grid.scale, addend.scale / grid.scale],
            range: byte_range(&grid, clamp),
        });
        Ok(Self { isa, start, kind, clamp, addend, function: unit.function, table: unit.table.clone() })
    }

    /// The requantization of the channels from `first` on, if results are bytes.
    pub fn requantize(&self, first: usize) -> Option<Requantize<'_>> {
        let Kind::Requantize { multipliers, range } = &self.kind else { return None };
        Some(Requantize { multipliers: &multipliers[first..], range: *range })
    }

    /// The quantized residual from `[pixel, channel]` on.
    pub fn addend<'a>(&self, call: &Call<'a>, [pixel, channel]: [usize; 2]) -> Option<Addend<'a>> {
        let addend = self.addend?;
        Some(Addend { bytes: &call.residual?[pixel * addend.stride + channel..], ..addend })
    }

    /// Turns integer sums, whose rows lie `stride` apart, into the wider results from `[pixel, channel]` on.
    pub fn convert(
        &self,
        sums: &[i32],
        stride: usize,
        call: &Call<'_>,
        at: [usize; 2],
        mut output: MatMut<'_, u8>,
    ) {
        let [pixel, first] = at;
        if let Kind::Dynamic { column_sums, scales, biases } = &self.kind {
            let columns = (&column_sums[first..], &scales[first..], &biases[first..]);
            let grids: &[Grid] = call.grids(pixel);
            product::scale_sums(self.isa, (sums, stride), grids, columns, output.reborrow().cast());
            self.add_and_clamp(call, at, output.cast());
        } else {
            let mut output = output.cast::<i32>();
            (0..output.rows()).for_each(|r| {
                let row = output.row(r);
                row.copy_from_slice(&sums[r * stride..][..row.len()]);
            });
        }
    }

    /// The residual from `[pixel, channel]` on, and the distance between its pixels.
    pub fn residual<'a>(&self, call: &Call<'a>, [pixel, channel]: [usize; 2]) -> Option<(&'a [f32], usize)> {
        let pitch = self.start.len();
        call.residual.map(|residual| (&bytemuck::cast_slice(residual)[pixel * pitch + channel..], pitch))
    }

    /// For kernels that do not apply the residual and the bounds themselves.
    pub fn add_and_clamp(&self, call: &Call<'_>, at: [usize; 2], mut output: MatMut<'_, f32>) {
        if let Some((residual, pitch)) = self.residual(call, at) {
            product::add_rows(self.isa, residual, pitch, output.reborrow());
        }
        if let Some(bounds) = self.clamp {
            product::clamp(self.isa, bounds, output);
        }
    }

    /// Applies the activation that comes last, to results that are still in cache.
    pub fn activate(&self, mut output: MatMut<'_, u8>) {
        if let Some(table) = &self.table {
            output.for_each_run(|run| table::lookup_in_place(self.isa, table, run));
        } else if let Some(function) = self.function {
            output.cast().for_each_run(|run| map_in_place(self.isa, function, run));
        }
    }
}

/// The stored values of a grid that lie within some real bounds.
pub(super) fn byte_range(grid: &quantized::QuantParams, clamp: Option<[f32; 2]>) -> ByteRange {
    let bounds = clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]).map(|bound| grid.quantize(bound) as i32);
    ByteRange { zero_point: grid.zero_point, bounds }
}

pub(super) fn float_bias(bias: Option<&Constant>, outputs: usize) -> Result<Vec<f32>> {
    bias.map_or_else(|| Ok(vec![0.0; outputs]), |bias| Ok(bias.read()?.values()?.to_vec()))
}

pub(super) fn integer_bias(bias: Option<&Constant>, outputs: usize) -> Result<Vec<i64>> {
    bias.map_or_else(|| Ok(vec![0; outputs]), |bias| bias.read()?.view().to_i64s())
}
