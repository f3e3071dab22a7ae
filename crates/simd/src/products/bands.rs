//! A depthwise convolution and its neighbours, run depth-first.
//!
//! The tensors around a depthwise layer are the largest in a mobile network and have the least arithmetic for
//! their size. Here they never exist whole: each thread takes its output lines through all the layers a *band* of
//! a few lines at a time, and keeps only the lines between the layers that it still needs. The layers are named as
//! in MobileNetV2's inverted residual block, and either outer one may be missing. For a band of two lines:
//!
//! ```text
//! input ──expand──> ring buffer ──depthwise 3x3──> band buffer ──project──> output
//!
//!                   line 3, kept ─┐
//!                   line 4, kept  ├──────────────> line 4 ────────────────> line 4
//! line 5 ─────────> line 5, new   ├──────────────> line 5 ────────────────> line 5
//! line 6 ─────────> line 6, new  ─┘
//! ```
//!
//! The ring keeps the lines that a band shares with the one before, so a thread expands no line twice. Only the
//! lines where two threads' shares meet are expanded by both. Every output is the same sum as without fusion, so
//! results are the same too.

use std::ops::Range;

use inferrite_core::backend::{Buffers, Context, Executor, Prepared, Record, Workload};
use inferrite_core::{Error, ErrorKind, Result, TensorInfo, ValueId};
use inferrite_kernels::product::{OperandType, ProductFormat};
use inferrite_kernels::{MatMut, RegionSize};

use super::algorithm::create_stage;
use super::arithmetic::Arithmetic;
use super::depthwise::{Depthwise, is_narrow};
use super::fused::FusedProduct;
use super::geometry::{Geometry, inputs_under, receptive_field};
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Pixels, Stage, StageInputs};
use super::winograd;
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// The fewest pixels in a band, for its matrix products to run at full speed.
const MIN_BAND_PIXELS: usize = 48;

/// The fewest output lines in an image that is worth cutting into bands.
const MIN_IMAGE_LINES: usize = 4;

/// Products that gain from running as one block. At least one of the outer two is there.
pub(super) struct Fusion<'p, 'a> {
    /// Any convolution whose output is the depthwise layer's input.
    expand: Option<&'p FusedProduct<'a>>,
    depthwise: &'p FusedProduct<'a>,
    /// A pointwise convolution of the depthwise layer's output.
    project: Option<&'p FusedProduct<'a>>,
}

impl<'p, 'a> Fusion<'p, 'a> {
    /// The expansion, the depthwise layer and the projection.
    pub const MAX_PRODUCTS: usize = 3;

    /// The block that starts with the first of these products, each of which feeds the next, if one pays.
    pub fn find(cpu: &CpuModel, products: &'p [FusedProduct<'a>], context: &Context<'_>) -> Option<Self> {
        let (expand, depthwise, following) = match products {
            [depthwise, following @ ..] if Depthwise::applies(depthwise) => (None, depthwise, following),
            [expand, depthwise, following @ ..] if Depthwise::applies(depthwise) => {
                (Some(expand), depthwise, following)
            }
            _ => return None,
        };
        let Geometry { batch, y, .. } = depthwise.geometry;
        // The stage for narrow images reads down their columns, which a ring would cut.
        if !runs_on_lines(depthwise) || is_narrow(depthwise) || y.output < MIN_IMAGE_LINES {
            return None;
        }
        let threads = context.executor.threads();
        let lines_per_thread = (batch * y.output).div_ceil(threads).min(y.output);
        // Every band reads all of an outer layer's weights, so those must stay in the cache.
        let can_join = |outer: &FusedProduct<'_>| {
            runs_on_lines(outer) && outer.filter.constant.info().byte_len() <= cpu.l2_block_bytes
        };
        // On one thread, small tensors pass between layers through the second-level cache anyway. With more,
        // any tensor is worth keeping from the other cores.
        let is_worth_fusing_away =
            |tensor: &TensorInfo| threads > 1 || tensor.byte_len() > cpu.l2_tensor_bytes;

        if let Some(expand) = expand {
            // The lines that two threads both expand may add a quarter to the work.
            let overlap_is_small = lines_per_thread == y.output
                || 4 * receptive_field(&y, lines_per_thread) <= 5 * lines_per_thread * y.stride;
            // Winograd's algorithm needs whole tiles of lines.
            let expand_fits = can_join(expand) && !winograd::applies(cpu.isa, expand);
            if !(expand_fits && overlap_is_small && is_worth_fusing_away(depthwise.input.info)) {
                return None;
            }
        }
        // A fused projection is split by whole lines. The busiest thread may get an eighth more than an even share.
        let balanced = batch >= threads || lines_per_thread * threads <= batch * y.output * 9 / 8;
        let saves_traffic = expand.is_some() || is_worth_fusing_away(depthwise.output.info);
        let project = following.first().filter(|project| {
            project.geometry.is_pointwise() && can_join(project) && balanced && saves_traffic
        });
        (expand.is_some() || project.is_some()).then_some(Self { expand, depthwise, project })
    }

    fn products(&self) -> impl Iterator<Item = &'p FusedProduct<'a>> {
        self.expand.into_iter().chain([self.depthwise]).chain(self.project)
    }

    /// How many layers of the chain the block covers.
    pub fn layer_count(&self) -> usize {
        self.products().map(|product| product.layer_count).sum()
    }
}

/// Whether a product can compute some lines of an image from some lines of its input, with no work around its stage.
fn runs_on_lines(product: &FusedProduct<'_>) -> bool {
    matches!(product.arithmetic, Arithmetic::Float | Arithmetic::Half | Arithmetic::Requantize { .. })
        && product.geometry.is_planar()
}

/// The workload of a [`Fusion`].
struct DepthwiseBlock {
    layers: BandedLayers,
    /// Gives each thread whole output lines.
    split: Split,
}

/// What each thread runs on its lines.
struct BandedLayers {
    expand: Option<BlockStage>,
    depthwise: BlockStage,
    project: Option<BlockStage>,
    /// The sizes of the depthwise layer.
    geometry: Geometry,
    /// The output lines in a band.
    band_lines: usize,
}

/// One layer of a block.
struct BlockStage {
    stage: Box<dyn Stage>,
    input_pixel_bytes: usize,
    output_pixel_bytes: usize,
    /// Which of the workload's inputs is its residual.
    residual_input: Option<usize>,
}

/// The workload for products that were claimed as one [`Fusion`].
pub(super) fn create(
    cpu: &CpuModel,
    products: &[FusedProduct<'_>],
    context: &Context<'_>,
) -> Result<Prepared> {
    let fusion = Fusion::find(cpu, products, context)
        .filter(|fusion| fusion.products().count() == products.len())
        .ok_or_else(|| Error::new(ErrorKind::Internal, "these layers were not claimed as one workload"))?;
    let mut depthwise = fusion.depthwise.clone();
    let mut project = fusion.project.cloned();
    if let Some(project) = &mut project {
        let operands_are_signed = ProductFormat::int8(cpu.isa).operand() == OperandType::I8;
        depthwise.set_intermediate_sign(project, operands_are_signed);
    }

    let geometry @ Geometry { batch, y, x, .. } = depthwise.geometry;
    let mut reads = vec![products[0].input.id];
    let mut new_stage = |product: &FusedProduct<'_>| BlockStage::new(cpu, product, &mut reads, context);
    let layers = BandedLayers {
        expand: fusion.expand.map(&mut new_stage).transpose()?,
        depthwise: new_stage(&depthwise)?,
        project: project.as_ref().map(&mut new_stage).transpose()?,
        geometry,
        // An even number, since the depthwise layer's interleaved bytes commonly serve two output lines.
        band_lines: MIN_BAND_PIXELS.div_ceil(x.output).next_multiple_of(2).min(y.output),
    };

    let cycles = layers.stages().map(|stage| stage.estimate(cpu).cycles).fold(0, usize::saturating_add);
    let threads = cpu.threads_for(cycles, context.executor);
    let region = RegionSize::whole_rows((batch * y.output).div_ceil(threads) * x.output);
    let split = Split { region, threads, scratch: layers.scratch_bytes() };
    let record = layers.record();
    Ok(stage::prepared(DepthwiseBlock { layers, split }, reads, split.scratch_bytes(), record))
}

impl BlockStage {
    /// Adds any residual to the tensors that the workload `reads`.
    fn new(
        cpu: &CpuModel,
        product: &FusedProduct<'_>,
        reads: &mut Vec<ValueId>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let residual_input = product.residual.map(|_| reads.len());
        reads.extend(product.residual);
        Ok(Self {
            stage: create_stage(cpu, product, context)?,
            input_pixel_bytes: product.geometry.input_channels * product.arithmetic.input_size(),
            output_pixel_bytes: product.geometry.output_channels * product.arithmetic.output_size(),
            residual_input,
        })
    }

    /// Fills `output` with whole pixels from `first_pixel` on.
    fn run(
        &self,
        input: Pixels<'_>,
        tensors: &[&[u8]],
        first_pixel: usize,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let inputs = StageInputs::new(input, self.residual_input.map(|index| tensors[index]));
        let output = MatMut::new(output, output.len() / self.output_pixel_bytes, self.output_pixel_bytes);
        self.stage.run(&inputs, OutputIndex { pixel: first_pixel, channel: 0 }, output, scratch);
    }
}

impl BandedLayers {
    fn stages(&self) -> impl Iterator<Item = &dyn Stage> {
        self.expand.iter().chain([&self.depthwise]).chain(&self.project).map(|layer| &*layer.stage)
    }

    /// The lines in the ring: those that one band reads.
    fn ring_lines(&self) -> usize {
        receptive_field(&self.geometry.y, self.band_lines)
    }

    fn ring_bytes(&self) -> usize {
        let lines = if self.expand.is_some() { self.ring_lines() } else { 0 };
        lines * self.geometry.x.input * self.depthwise.input_pixel_bytes
    }

    fn band_bytes(&self) -> usize {
        let lines = if self.project.is_some() { self.band_lines } else { 0 };
        lines * self.geometry.x.output * self.depthwise.output_pixel_bytes
    }

    /// The ring, the band, and one area for the stages, which run in turn.
    fn scratch_bytes(&self) -> usize {
        let stage_bytes = self.stages().map(Stage::scratch_bytes).max().unwrap_or(0);
        total_bytes([self.ring_bytes(), self.band_bytes()]) + stage_bytes
    }

    /// The record for `inspect`, with every layer's algorithm and the instructions of an outer one.
    fn record(&self) -> Record {
        let algorithms: Vec<_> = self.stages().map(|stage| stage.record().algorithm).collect();
        let main = self.project.as_ref().or(self.expand.as_ref()).unwrap_or(&self.depthwise);
        let algorithm = format!("bands of {} lines: {}", self.band_lines, algorithms.join("; "));
        Record { algorithm: algorithm.into(), ..main.stage.record() }
    }

    /// Fills `output` with whole lines from `pixel` on. `tensors` are the workload's inputs.
    fn run(&self, tensors: &[&[u8]], mut pixel: usize, mut output: &mut [u8], mut scratch: &mut [u8]) {
        let Geometry { y, x, .. } = self.geometry;
        let ring = take::<u8>(&mut scratch, self.ring_bytes());
        let band = take::<u8>(&mut scratch, self.band_bytes());
        let output_pixel_bytes = self.project.as_ref().unwrap_or(&self.depthwise).output_pixel_bytes;
        // One past the last line in the ring, counted through the batch.
        let mut expanded_end = 0;
        while !output.is_empty() {
            let place = self.geometry.locate(pixel);
            let lines_left = output.len() / output_pixel_bytes / x.output;
            let lines = self.band_lines.min(y.output - place.line).min(lines_left);
            let pixels = lines * x.output;
            let (target, rest) = output.split_at_mut(pixels * output_pixel_bytes);

            let depthwise_input = if let Some(expand) = &self.expand {
                let needed = inputs_under(&y, place.line, lines).inside;
                let plane_start = place.plane * y.input;
                let missing = expanded_end.max(plane_start + needed.start)..plane_start + needed.end;
                expanded_end = missing.end;
                self.expand_into_ring(expand, tensors, missing, ring, scratch);
                Pixels::ring(ring, self.depthwise.input_pixel_bytes, self.ring_lines() * x.input)
            } else {
                Pixels::whole(tensors[0], self.depthwise.input_pixel_bytes)
            };
            if let Some(project) = &self.project {
                let band_pixel_bytes = self.depthwise.output_pixel_bytes;
                self.depthwise.run(
                    depthwise_input,
                    tensors,
                    pixel,
                    &mut band[..pixels * band_pixel_bytes],
                    scratch,
                );
                project.run(Pixels::part(band, band_pixel_bytes, pixel), tensors, pixel, target, scratch);
            } else {
                self.depthwise.run(depthwise_input, tensors, pixel, target, scratch);
            }
            pixel += pixels;
            output = rest;
        }
    }

    /// Computes some lines of the depthwise layer's input, in two parts if they wrap around the ring's end.
    fn expand_into_ring(
        &self,
        expand: &BlockStage,
        tensors: &[&[u8]],
        lines: Range<usize>,
        ring: &mut [u8],
        scratch: &mut [u8],
    ) {
        let input = Pixels::whole(tensors[0], expand.input_pixel_bytes);
        let line_pixels = self.geometry.x.input;
        let line_bytes = line_pixels * self.depthwise.input_pixel_bytes;
        let ring_lines = self.ring_lines();
        let mut line = lines.start;
        while line < lines.end {
            let slot = line % ring_lines;
            let count = (ring_lines - slot).min(lines.end - line);
            let target = &mut ring[slot * line_bytes..][..count * line_bytes];
            expand.run(input, tensors, line * line_pixels, target, scratch);
            line += count;
        }
    }
}

impl Workload for DepthwiseBlock {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let pixels = self.layers.geometry.output_pixels();
        let pixel_bytes = outputs[0].len() / pixels;
        let output = MatMut::new(outputs[0], pixels, pixel_bytes);
        self.split.run(executor, output, scratch, &|origin, lines, scratch| {
            self.layers.run(
                inputs,
                origin.row,
                lines.into_dense().expect("a task has all channels"),
                scratch,
            );
        });
        Ok(())
    }
}
