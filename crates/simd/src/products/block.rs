//! A depthwise convolution and its neighbours, run depth-first.
//!
//! The tensors around a depthwise layer are the largest in a mobile network and have the least arithmetic for
//! their size. Here they never exist whole: each thread takes a band of output lines through all the layers, and
//! keeps only the lines between them that it still needs.

use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Workload};
use inferrite_core::{Result, ensure};
use inferrite_kernels::product::{Format, Operand};
use inferrite_kernels::{MatMut, TileOrigin, TileSize};

use super::depthwise::Depthwise;
use super::geometry::{Geometry, clip, reach};
use super::stage::{self, Call, Pixels, Stage};
use super::take;
use super::unit::{Arithmetic, Unit};
use super::winograd::Winograd;
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};

/// The fewest pixels in a band, for its matrix products to run at full speed.
const BAND_PIXELS: usize = 48;

pub(super) struct Block {
    before: Option<Step>,
    depthwise: Step,
    after: Option<Step>,
    geometry: Geometry,
    /// The output lines in a band.
    band: usize,
    split: Split,
}

struct Step {
    stage: Box<dyn Stage>,
    /// The bytes of an input and of an output pixel.
    pixel_bytes: [usize; 2],
    /// Which of the workload's inputs is its residual.
    residual: Option<usize>,
}

impl Step {
    fn run(&self, input: Pixels<'_>, inputs: &[&[u8]], pixel: usize, output: &mut [u8], scratch: &mut [u8]) {
        let call = Call::new(input, self.residual.map(|index| inputs[index]));
        let output = MatMut::new(output, output.len() / self.pixel_bytes[1], self.pixel_bytes[1]);
        self.stage.run(&call, [pixel, 0], output, scratch);
    }
}

impl Block {
    pub const MAX_UNITS: usize = 3;

    /// How many of these units, which feed each other, gain from running as a block; none or one if no two do.
    pub fn worthwhile(cpu: &CpuModel, units: &[Unit<'_>], context: &Context<'_>) -> usize {
        let Some(middle) = units.iter().take(2).position(Depthwise::fits) else {
            return 0;
        };
        let plain = |unit: &Unit<'_>| {
            matches!(unit.arithmetic, Arithmetic::Float | Arithmetic::Requantize(..))
                && unit.geometry.is_planar()
        };
        let light =
            |unit: &Unit<'_>| plain(unit) && unit.filter.constant.info().byte_len() <= cpu.l2_block_bytes;
        let (depthwise, Geometry { batch, y, .. }) = (&units[middle], units[middle].geometry);
        let threads = context.executor.threads();
        let lines = (batch * y.output).div_ceil(threads).min(y.output);
        // On one thread, small tensors pass between layers through the second-level cache anyway. With more,
        // any tensor is worth keeping from the other cores.
        let large = |info: &inferrite_core::TensorInfo| threads > 1 || info.byte_len() > cpu.l2_tensor_bytes;
        if !plain(depthwise) || y.output < 4 {
            return 0;
        }
        // Threads recompute the lines that their bands share.
        let little_overlap = 4 * reach(&y, lines) <= 5 * lines * y.stride || lines == y.output;
        if let [before, ..] = &units[..middle]
            && !(light(before)
                && !Winograd::fits(cpu.isa, before)
                && large(depthwise.input.info)
                && little_overlap)
        {
            return 0;
        }
        let after = units.get(middle + 1).filter(|after| after.geometry.is_pointwise() && light(after));
        let balanced = lines * threads <= batch * y.output * 9 / 8 || batch >= threads;
        middle + 1 + usize::from(after.is_some() && balanced && (middle == 1 || large(depthwise.output.info)))
    }

    pub fn create(cpu: &CpuModel, units: &[Unit<'_>], context: &Context<'_>) -> Result<Prepared> {
        ensure!(Self::worthwhile(cpu, units, context) == units.len(), "these layers were not claimed as one");
        let middle = usize::from(!Depthwise::fits(&units[0]));
        let mut units = units.to_vec();
        if let [.., depthwise, after] = &mut units[middle..] {
            depthwise.hand_over(after, Format::int8(cpu.isa).operand() == Operand::I8);
        }
        let mut reads = vec![units[0].input.id];
        let mut step = |unit: &Unit<'_>| -> Result<Step> {
            let ([input, output], geometry) = (unit.arithmetic.sizes(), unit.geometry);
            reads.extend(unit.residual);
            Ok(Step {
                stage: stage::choose(cpu, unit, context)?,
                pixel_bytes: [geometry.channels * input, geometry.outputs * output],
                residual: unit.residual.map(|_| reads.len() - 1),
            })
        };
        let before = units[..middle].first().map(&mut step).transpose()?;
        let (depthwise, after) = (step(&units[middle])?, units.get(middle + 1).map(step).transpose()?);

        let geometry @ Geometry { batch, y, x, .. } = units[middle].geometry;
        let band = BAND_PIXELS.div_ceil(x.output).next_multiple_of(2).min(y.output);
        let split = Split { tile: TileSize::whole_rows(0), threads: 1, scratch: 0 };
        let mut block = Self { before, depthwise, after, geometry, band, split };
        let threads =
            cpu.threads_for(block.steps().map(|step| step.stage.grain(cpu).cycles).sum(), context.executor);
        let stages = block.steps().map(|step| step.stage.scratch_bytes()).max().unwrap_or(0);
        let scratch = block.buffer_bytes().map(padded).iter().sum::<usize>() + stages;
        block.split = Split {
            tile: TileSize::whole_rows((batch * y.output).div_ceil(threads) * x.output),
            threads,
            scratch,
        };

        let algorithms: Vec<_> = block.steps().map(|step| step.stage.record().algorithm).collect();
        let mut record =
            block.after.as_ref().or(block.before.as_ref()).unwrap_or(&block.depthwise).stage.record();
        record.algorithm = format!("bands of {band} lines: {}", algorithms.join("; ")).into();
        let scratch_bytes = block.split.scratch_bytes();
        Ok(super::prepared(block, reads, scratch_bytes, record))
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.before.iter().chain([&self.depthwise]).chain(&self.after)
    }

    /// The ring of lines before the depthwise layer, and the band after it.
    fn buffer_bytes(&self) -> [usize; 2] {
        let (Geometry { y, x, .. }, [input, output]) = (self.geometry, self.depthwise.pixel_bytes);
        let ring = if self.before.is_some() { reach(&y, self.band) * x.input * input } else { 0 };
        [ring, if self.after.is_some() { self.band * x.output * output } else { 0 }]
    }

    /// Computes whole output lines from `pixel` on.
    fn run_lines(&self, inputs: &[&[u8]], mut pixel: usize, mut output: &mut [u8], mut scratch: &mut [u8]) {
        let (Geometry { y, x, .. }, [input_bytes, middle_bytes]) =
            (self.geometry, self.depthwise.pixel_bytes);
        let [ring, middle] = self.buffer_bytes().map(|bytes| take::<u8>(&mut scratch, bytes));
        let (ring_lines, line_bytes) = (reach(&y, self.band), x.input * input_bytes);
        let output_bytes = self.after.as_ref().unwrap_or(&self.depthwise).pixel_bytes[1];
        // The input line, counted through the batch, that the first layer computes next.
        let mut next = 0;
        while !output.is_empty() {
            let [plane, line, _] = self.geometry.locate(pixel);
            let lines = self.band.min(y.output - line).min(output.len() / output_bytes / x.output);
            let mut source = Pixels::whole(inputs[0], input_bytes);
            if let Some(before) = &self.before {
                let (_, needed) = clip(&y, line * y.stride, reach(&y, lines));
                next = next.max(plane * y.input + needed.start);
                while next < plane * y.input + needed.end {
                    let slot = next % ring_lines;
                    let count = (ring_lines - slot).min(plane * y.input + needed.end - next);
                    let target = &mut ring[slot * line_bytes..][..count * line_bytes];
                    before.run(
                        Pixels::whole(inputs[0], before.pixel_bytes[0]),
                        inputs,
                        next * x.input,
                        target,
                        scratch,
                    );
                    next += count;
                }
                source = Pixels { ring: ring_lines * x.input, ..Pixels::whole(ring, input_bytes) };
            }
            let count = lines * x.output;
            let (target, rest) = output.split_at_mut(count * output_bytes);
            if let Some(after) = &self.after {
                self.depthwise.run(source, inputs, pixel, &mut middle[..count * middle_bytes], scratch);
                after.run(
                    Pixels { first: pixel, ..Pixels::whole(middle, middle_bytes) },
                    inputs,
                    pixel,
                    target,
                    scratch,
                );
            } else {
                self.depthwise.run(source, inputs, pixel, target, scratch);
            }
            (pixel, output) = (pixel + count, rest);
        }
    }
}

impl Workload for Block {
    fn run(
        &self,
        Buffers { inputs, outputs, scratch }: Buffers<'_, '_>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (pixels, bytes) = (self.geometry.pixels(), outputs[0].len());
        self.split.run(
            executor,
            MatMut::new(outputs[0], pixels, bytes / pixels),
            scratch,
            &|TileOrigin { row: pixel, .. }, tile, scratch| {
                self.run_lines(inputs, pixel, tile.into_dense().expect("a tile has all channels"), scratch);
            },
        );
        Ok(())
    }
}
