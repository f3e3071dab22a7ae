//! Layers on quantized bytes whose result depends on a single byte, as lookup tables.
//!
//! Such a layer is evaluated for all 256 bytes when the workload is made. Its inputs may be scalar constants, or
//! tables of that same byte. So however many such layers follow each other, they make one table:
//!
//! ```text
//!   x ──Sigmoid──▶ s          s = table₁[x]
//!   x, s ──Mul──▶ y           y = table₂[x], where table₂[b] = b * table₁[b]
//! ```

use inferrite_core::backend::Operation;
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{Layer, Result};
use inferrite_kernels::binary;
use inferrite_kernels::convert::Encoding;
use inferrite_kernels::quantize::{dequantize, quantize};
use inferrite_kernels::table::ByteClamp;

use super::compile::{ChainCompiler, ChainTensor};
use super::operators::on_floats;
use super::slice_op::SliceOp;
use crate::layers::encoding;

/// A stored result for each stored byte.
pub(super) type Table = [u8; 256];

fn identity() -> Table {
    std::array::from_fn(|byte| byte as u8)
}

/// One input of a layer, for each value of the byte that the layer depends on.
struct TabulatedInput {
    stored: Table,
    /// The numbers that those bytes stand for.
    reals: [f32; 256],
}

impl ChainCompiler {
    /// The layer's result as a pending table, if it is a function of one quantized byte.
    pub fn tabulate(&mut self, operation: &Operation<'_>) -> Result<Option<ChainTensor>> {
        let (x, y) = (operation.input(0), operation.output());
        let Ok(Encoding::Quantized8(output)) = encoding::of(y.info) else { return Ok(None) };
        if !matches!(operation.layer, Layer::Unary(_) | Layer::Binary(_) | Layer::Quantize(_)) {
            return Ok(None);
        }

        // The bytes that the table will be indexed by.
        let mut index_argument = None;
        let mut inputs = Vec::new();
        for &input in operation.inputs.iter().flatten() {
            let Ok(Encoding::Quantized8(quantization)) = encoding::of(input.info) else { return Ok(None) };
            let stored = match input.constant {
                Some(constant) if input.info.elements() == 1 => [constant.read()?.bytes()[0]; 256],
                _ => {
                    let tensor = self.tensor(input);
                    if *index_argument.get_or_insert(tensor.argument) != tensor.argument {
                        // The result depends on two different bytes.
                        return Ok(None);
                    }
                    tensor.pending_table.as_deref().copied().unwrap_or_else(identity)
                }
            };
            let mut reals = [0.0; 256];
            dequantize(self.isa, &stored, quantization, &mut reals);
            inputs.push(TabulatedInput { stored, reals });
        }
        let Some(index_argument) = index_argument else { return Ok(None) };

        let mut table = Box::new([0; 256]);
        match (operation.layer, QuantParams::of(x.info), QuantParams::of(y.info)) {
            (&Layer::Unary(op), Some(from), Some(to)) => {
                // Core makes this table, so that every backend has the same one.
                let entries = unary_table(op, x.info.dtype(), &from, &to);
                *table = inputs[0].stored.map(|byte| entries[usize::from(byte)]);
            }
            (&Layer::Binary(op), ..) => {
                let Some(operator) = on_floats(op) else { return Ok(None) };
                let mut results = [0.0; 256];
                binary::floats(self.isa, operator, &inputs[0].reals, &inputs[1].reals, &mut results, None);
                quantize(self.isa, &results, output, &mut *table);
            }
            // `Quantize` stores the same numbers with another scale and zero point.
            _ => quantize(self.isa, &inputs[0].reals, output, &mut *table),
        }
        Ok(Some(ChainTensor { id: y.id, argument: index_argument, pending_table: Some(table) }))
    }
}

/// The fastest op that applies a table, or `None` if the table changes nothing.
pub(super) fn table_op(table: Box<Table>) -> Option<SliceOp> {
    if *table == identity() {
        return None;
    }
    Some(ByteClamp::from_table(&table).map_or(SliceOp::Table(table), SliceOp::ClampBytes))
}
