//! What all algorithms for a [`Unit`] have in common, and the workload that runs one alone.

use inferrite_core::backend::{Buffers, Context, Executor, Precision, Prepared, Record, Workload};
use inferrite_core::{DataType, Result};
use inferrite_kernels::product::{Format, Grid, Operand};
use inferrite_kernels::{Isa, MatMut, TileOrigin, TileSize};

use super::dense::{BLOCK, Dense};
use super::depthwise::Depthwise;
use super::geometry::Geometry;
use super::patches::Patches;
use super::slim::Slim;
use super::unit::{Arithmetic, Unit};
use super::winograd::Winograd;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A stage's input: a whole tensor, or the lines of it that a ring buffer holds.
#[derive(Clone, Copy)]
pub(super) struct Pixels<'a> {
    pub data: &'a [u8],
    pub pixel_bytes: usize,
    /// The pixel at the start of the data, and the number of pixels after which it wraps around.
    pub first: usize,
    pub ring: usize,
}

impl<'a> Pixels<'a> {
    pub fn whole(data: &'a [u8], pixel_bytes: usize) -> Self {
        Self { data, pixel_bytes, first: 0, ring: usize::MAX }
    }

    /// The data from a pixel on.
    pub fn from(&self, pixel: usize) -> &'a [u8] {
        let index = pixel - self.first;
        &self.data[if index < self.ring { index } else { index % self.ring } * self.pixel_bytes..]
    }
}

/// What a stage reads.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub input: Pixels<'a>,
    pub residual: Option<&'a [u8]>,
    /// The grids of a dynamically quantized input, and how many output pixels share each.
    pub dynamic: (&'a [Grid], usize),
}

impl<'a> Call<'a> {
    pub fn new(input: Pixels<'a>, residual: Option<&'a [u8]>) -> Self {
        Self { input, residual, dynamic: (&[], usize::MAX) }
    }

    /// The grids of the pixels from this one on, or the one that they share; none if the grid is static.
    pub fn grids(&self, pixel: usize) -> &'a [Grid] {
        match self.dynamic {
            ([], _) => &[],
            (grids, 1) => &grids[pixel..],
            (grids, shared) => std::slice::from_ref(&grids[pixel / shared]),
        }
    }
}

/// An algorithm for a [`Unit`], with its weights packed.
pub(super) trait Stage: Send + Sync {
    /// Writes the results from `[pixel, channel]` on: one row of bytes for each pixel. The block must start and
    /// end on the stage's [`Grain`].
    fn run(&self, call: &Call<'_>, at: [usize; 2], output: MatMut<'_, u8>, scratch: &mut [u8]);

    fn scratch_bytes(&self) -> usize;

    fn grain(&self, cpu: &CpuModel) -> Grain;

    fn record(&self) -> Record;
}

/// How a stage's output may be divided, and what that costs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grain {
    /// The pixels and channels that belong together.
    pub unit: [usize; 2],
    /// The whole stage, on one core.
    pub cycles: usize,
    /// The cycles of that which each part of the pixels repeats (fetching weights), and each part of the channels
    /// (fetching and staging input).
    pub repeated: [usize; 2],
    /// The cycles that a thread repeats if it does its own channels in parts.
    pub restaged: usize,
}

impl Grain {
    /// The tile with which the slowest of `threads` threads is done soonest.
    fn tile(&self, cpu: &CpuModel, extents: [usize; 2], threads: usize) -> [usize; 2] {
        let units = [0, 1].map(|axis| extents[axis].div_ceil(self.unit[axis]));
        let part =
            |axis: usize, parts: usize| (units[axis].div_ceil(parts) * self.unit[axis]).min(extents[axis]);
        let cost = |tile: &[usize; 2]| {
            let [pixels, channels] = [0, 1].map(|axis| tile[axis] as f64 / extents[axis] as f64);
            self.cycles as f64 * pixels * channels
                + self.repeated[0] as f64 * channels
                + self.repeated[1] as f64 * pixels
        };
        let tiles = (1..=threads.min(units[1])).map(|across| [part(0, threads / across), part(1, across)]);
        let share = tiles.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(extents);
        if threads == 1 { share } else { self.divide(cpu, share, self.cycles / threads) }
    }

    /// Cuts a long share into tasks where that is nearly free, so that a faster core can take some over.
    fn divide(&self, cpu: &CpuModel, share: [usize; 2], cycles: usize) -> [usize; 2] {
        let wanted = (cycles / cpu.min_cycles_per_task).min(8);
        let by_pixels = wanted.min(share[0] / BLOCK.max(self.unit[0] * 2));
        let (axis, parts) = if by_pixels > 1 {
            (0, by_pixels)
        } else {
            (1, wanted.min(self.cycles / 100 / self.restaged.max(1)))
        };
        // Only into equal parts, which keeps each thread's tasks within its share.
        let units = share[axis].div_ceil(self.unit[axis]);
        let parts =
            (2..=parts).rev().find(|&parts| units.is_multiple_of(parts) || units > 16 * parts).unwrap_or(1);
        let mut tile = share;
        tile[axis] = share[axis].min(units.div_ceil(parts) * self.unit[axis]);
        tile
    }
}

/// The multiplying instruction for a unit.
pub(super) fn format(isa: Isa, unit: &Unit<'_>, precision: Precision) -> Format {
    // Short sums spend their time outside the multiplying loop, where 16-bit operands only add a conversion.
    let long = unit.geometry.taps() * unit.geometry.depth() >= 32;
    match (unit.arithmetic, precision) {
        (Arithmetic::Float, Precision::BF16) if long => Format::bf16(isa)
            .filter(|&format| Patches::can_isolate_windows(&unit.geometry, format))
            .unwrap_or(Format::f32(isa)),
        (Arithmetic::Float, Precision::F16) if long => Format::f16(isa).unwrap_or(Format::f32(isa)),
        (Arithmetic::Float, _) => Format::f32(isa),
        _ => Format::int8(isa),
    }
}

pub(super) fn record(algorithm: String, format: Format) -> Record {
    let arithmetic = match format.operand() {
        Operand::F32 => DataType::F32,
        Operand::BF16 => DataType::BF16,
        Operand::F16 => DataType::F16,
        Operand::U8 | Operand::I8 => DataType::I8,
        Operand::I16 => DataType::I16,
    };
    Record { algorithm: algorithm.into(), instruction_set: format.instruction().into(), arithmetic }
}

/// The best algorithm for a unit.
pub(super) fn choose(cpu: &CpuModel, unit: &Unit<'_>, context: &Context<'_>) -> Result<Box<dyn Stage>> {
    let isa = cpu.isa;
    let format = format(isa, unit, context.precision);
    if Depthwise::fits(unit) {
        return Ok(Box::new(Depthwise::new(isa, unit, context)?));
    }
    if Slim::is_faster(isa, unit) {
        return Ok(Box::new(Slim::new(isa, unit, context)?));
    }
    if let Some(variant) = Winograd::variant(cpu, format, unit, context) {
        return Winograd::create(cpu, variant, unit, context);
    }
    Ok(Box::new(Dense::new(cpu, format, unit, context)?))
}

/// One stage, from memory to memory, on as many threads as pay.
pub(super) struct Single {
    stage: Box<dyn Stage>,
    geometry: Geometry,
    sizes: [usize; 2],
    split: Split,
}

impl Single {
    pub fn new(cpu: &CpuModel, unit: &Unit<'_>, context: &Context<'_>) -> Result<Self> {
        let (stage, geometry, sizes) = (choose(cpu, unit, context)?, unit.geometry, unit.arithmetic.sizes());
        let grain = stage.grain(cpu);
        let threads = cpu.threads_for(grain.cycles + grain.repeated[0], context.executor);
        let [pixels, channels] = grain.tile(cpu, [geometry.pixels(), geometry.outputs], threads);
        let split = Split {
            tile: TileSize { rows: pixels, columns: channels * sizes[1] },
            threads,
            scratch: stage.scratch_bytes(),
        };
        Ok(Self { stage, geometry, sizes, split })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.split.scratch_bytes()
    }

    pub fn record(&self) -> Record {
        self.stage.record()
    }

    pub fn prepared(self, unit: &Unit<'_>) -> Prepared {
        let (scratch_bytes, record) = (self.scratch_bytes(), self.record());
        super::prepared(self, unit.reads(), scratch_bytes, record)
    }

    /// The call for a whole input.
    pub fn call<'a>(&self, input: &'a [u8], residual: Option<&'a [u8]>) -> Call<'a> {
        Call::new(Pixels::whole(input, self.geometry.channels * self.sizes[0]), residual)
    }

    pub fn compute(&self, call: &Call<'_>, output: &mut [u8], scratch: &mut [u8], executor: &dyn Executor) {
        let output = MatMut::new(output, self.geometry.pixels(), self.geometry.outputs * self.sizes[1]);
        self.split.run(
            executor,
            output,
            scratch,
            &|TileOrigin { row: pixel, column: byte }, tile, scratch| {
                self.stage.run(call, [pixel, byte / self.sizes[1]], tile, scratch);
            },
        );
    }
}

impl Workload for Single {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        self.compute(&self.call(inputs[0], inputs.get(1).copied()), outputs[0], scratch, executor);
        Ok(())
    }
}
