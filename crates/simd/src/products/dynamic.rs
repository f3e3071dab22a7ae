//! Float activations with 8-bit weights: the input is put on a grid of its own range, then multiplied in integers.

use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Workload};
use inferrite_core::{Result, quantized};
use inferrite_kernels::product::{Format, Grid, Operand};
use inferrite_kernels::{Isa, MatMut, TileOrigin, TileSize, quantize};

use super::stage::{Call, Single};
use super::take;
use super::unit::{Arithmetic, Unit};
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

struct Dynamic {
    isa: Isa,
    product: Single,
    /// The input elements that share a grid, and the output pixels.
    shared: [usize; 2],
    /// Whether the multiplying instruction takes signed bytes.
    signed: bool,
    threads: usize,
}

pub(super) fn create(cpu: &CpuModel, unit: &Unit<'_>, context: &Context<'_>) -> Result<Prepared> {
    let (geometry, elements) = (unit.geometry, unit.input.info.elements());
    let pixels =
        if let Arithmetic::Dynamic(pixels) = unit.arithmetic { pixels } else { geometry.input_pixels() };
    let grids = geometry.input_pixels() / pixels;
    let workload = Dynamic {
        isa: cpu.isa,
        product: Single::new(cpu, unit, context)?,
        shared: [elements / grids, geometry.pixels() / grids],
        signed: Format::int8(cpu.isa).operand() == Operand::I8,
        threads: cpu.threads_for(4 * elements / cpu.isa.lanes(), context.executor),
    };
    let scratch_bytes =
        padded(grids * size_of::<Grid>()) + padded(elements) + workload.product.scratch_bytes();
    let mut record = workload.product.record();
    record.algorithm = format!("dynamic quantization; {}", record.algorithm).into();
    Ok(super::prepared(workload, unit.reads(), scratch_bytes, record))
}

impl Workload for Dynamic {
    fn run(
        &self,
        Buffers { inputs, outputs, mut scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (input, shared): (&[f32], _) = (bytemuck::cast_slice(inputs[0]), self.shared[0]);
        let (count, shift) = (input.len() / shared, if self.signed { -128 } else { 0 });
        let (grids, bytes) =
            (take::<Grid>(&mut scratch, count * size_of::<Grid>()), take(&mut scratch, input.len()));
        let evenly = |len: usize| Split {
            tile: TileSize { rows: len.div_ceil(self.threads), columns: 1 },
            threads: self.threads,
            scratch: 0,
        };

        evenly(count).run(
            executor,
            MatMut::new(grids, count, 1),
            &mut [],
            &|TileOrigin { row: first, .. }, mut grids, _| {
                for (index, values) in input[first * shared..].chunks(shared).take(grids.rows()).enumerate() {
                    let quantize::Extremes { min: least, max: greatest } = quantize::range(self.isa, values);
                    let quantized::QuantParams { scale, zero_point, .. } =
                        quantized::QuantParams::covering(least, greatest);
                    grids.row(index)[0] = Grid { scale, zero_point: zero_point + shift };
                }
            },
        );
        evenly(input.len()).run(
            executor,
            MatMut::new(bytes, input.len(), 1),
            &mut [],
            &|TileOrigin { row: mut at, .. }, part, _| {
                let mut rest = part.into_dense().expect("one column is dense");
                while !rest.is_empty() {
                    let (run, later) = rest.split_at_mut(rest.len().min(shared - at % shared));
                    let Grid { scale, zero_point } = grids[at / shared];
                    let grid = quantize::ByteQuantization { scale, zero_point, signed: self.signed };
                    quantize::quantize(self.isa, &input[at..at + run.len()], grid, run);
                    (at, rest) = (at + run.len(), later);
                }
            },
        );
        let call =
            Call { dynamic: (grids, self.shared[1]), ..self.product.call(bytes, inputs.get(1).copied()) };
        self.product.compute(&call, outputs[0], scratch, executor);
        Ok(())
    }
}
