//! Layers on 8-bit grids that depend on a single byte. However many follow each other, they make one table.

use inferrite_core::backend::Operation;
use inferrite_core::quantized::{QuantParams, unary_table};
use inferrite_core::{Layer, Result};
use inferrite_kernels::binary;
use inferrite_kernels::convert::Format;
use inferrite_kernels::quantize::{dequantize, quantize};

use super::compile::{Compiler, Value};
use super::kernel::Kernel;
use super::operators::on_floats;
use crate::layers::format;

pub(super) type Table = [u8; 256];

fn identity() -> Table {
    std::array::from_fn(|byte| byte as u8)
}

impl Compiler {
    /// The layer's result as a table, if it has one.
    pub fn tabulate(&mut self, operation: &Operation<'_>) -> Result<Option<Value>> {
        let Ok(Format::Bytes(output)) = format::stored(operation.output().info) else { return Ok(None) };
        if !matches!(operation.layer, Layer::Unary(_) | Layer::Binary(_) | Layer::Quantize(_)) {
            return Ok(None);
        }
        // What each input holds, and stands for, for each byte of the one source.
        let (mut source, mut tables, mut reals) = (None, [identity(); 2], [[0.0; 256]; 2]);
        for (index, &input) in operation.inputs.iter().flatten().enumerate() {
            let Ok(Format::Bytes(grid)) = format::stored(input.info) else { return Ok(None) };
            if let Some(constant) = input.constant.filter(|_| input.info.elements() == 1) {
                tables[index].fill(constant.read()?.bytes()[0]);
            } else {
                let value = self.value(input);
                if *source.get_or_insert(value.source) != value.source {
                    return Ok(None);
                }
                tables[index] = value.table.map_or(tables[index], |table| *table);
            }
            dequantize(self.isa, &tables[index], grid, &mut reals[index]);
        }

        let (x, mut table) = (operation.input(0).info, Box::new([0; 256]));
        match (operation.layer, QuantParams::of(x).zip(QuantParams::of(operation.output().info))) {
            (&Layer::Unary(op), Some((from, to))) => {
                let entries = unary_table(op, x.dtype(), &from, &to);
                *table = tables[0].map(|byte| entries[usize::from(byte)]);
            }
            (&Layer::Binary(op), _) => {
                let (Some(operator), mut results) = (on_floats(op), [0.0; 256]) else { return Ok(None) };
                binary::floats(self.isa, operator, &reals[0], &reals[1], &mut results, None);
                quantize(self.isa, &results, output, &mut *table);
            }
            _ => quantize(self.isa, &reals[0], output, &mut *table),
        }
        Ok(source.map(|source| Value { source, table: Some(table) }))
    }
}

/// The fastest kernel that applies a table, or `None` if it changes nothing.
pub(super) fn lookup(table: Box<Table>) -> Option<Kernel> {
    let clamp = |flip: u8| {
        let bounds = [flip, !flip].map(|end| table[usize::from(end)] ^ flip);
        let bounded = identity().map(|byte| (byte ^ flip).max(bounds[0]).min(bounds[1]) ^ flip);
        (bounded == *table).then_some(Kernel::ClampBytes(bounds, flip))
    };
    (*table != identity())
        .then(|| clamp(0).or_else(|| clamp(0x80)).unwrap_or_else(|| Kernel::Table(table.clone())))
}
