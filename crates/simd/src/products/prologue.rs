//! Scaling each channel on the way into a pointwise convolution of `f32`, so that the scaled tensor never exists whole.
//!
//! ```text
//! squeeze-and-excite:             x ─> * gate ──────────────────> 1x1 convolution
//! DenseNet and its like:          x ─> * factor ─> + term ─> ReLU ─> 1x1 convolution
//! ```
//!
//! A *gate* has a factor for each channel of each image, which the run computes.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Context, Operand, Operation, Prepared, Record};
use inferrite_core::layer::UnaryOp;
use inferrite_core::{DataType, Layer, Result};
use inferrite_kernels::product::{ChannelOperator, combine_channels};
use inferrite_kernels::{Isa, MatMut};

use super::algorithm::create_stage;
use super::arithmetic::Arithmetic;
use super::bands::Fusion;
use super::depthwise::Depthwise;
use super::fused::FusedProduct;
use super::leading_products;
use super::partition::WorkEstimate;
use super::patches::MAX_BLOCK_PIXELS;
use super::scratch::{take, total_bytes};
use super::single::{OperandPlaces, SingleStage};
use super::stage::{OutputIndex, Pixels, Stage, StageInputs};
use super::steps::{Step, Steps, repeated_len, with_other_operand};
use crate::cpu::CpuModel;
use crate::ranges::{cut_into, cut_offsets, even_part_len};

/// With fewer pixels at a time, the convolution would fetch its weights too often.
const MIN_BLOCK_PIXELS: usize = 48;

/// The layers at the start of a chain that scale channels, and the convolution that reads their result.
pub(crate) struct Prologue<'a> {
    input: Operand<'a>,
    gate: Option<Operand<'a>>,
    /// The layers after any gate.
    steps: Vec<Step>,
    product: FusedProduct<'a>,
}

impl<'a> Prologue<'a> {
    pub fn find(cpu: &CpuModel, chain: &[Operation<'a>], context: &Context<'_>) -> Option<Self> {
        let first = chain.first().filter(|first| matches!(first.layer, Layer::Binary(_)))?;
        let output = first.output().info;
        let input = *first.inputs.iter().flatten().find(|input| input.info == output)?;
        let (layers, rest) = chain.split_at(chain.iter().position(|layer| !layer.layer.is_elementwise())?);
        if output.dtype() != DataType::F32 || !matches!(rest[0].layer, Layer::Conv(_)) {
            return None;
        }

        let gate = gate_of(first, input);
        let mut x = if gate.is_some() { first.output().id } else { input.id };
        let mut steps = Vec::new();
        for layer in &layers[usize::from(gate.is_some())..] {
            // Threads that share out the convolution's channels each repeat the prologue, so it must be cheap.
            let is_cheap = matches!(
                layer.layer,
                Layer::Binary(_) | Layer::Unary(UnaryOp::Clamp { .. } | UnaryOp::LeakyRelu { .. })
            );
            steps.push(Step::of(layer, x).filter(|_| is_cheap)?);
            x = layer.output().id;
        }

        let products = leading_products(rest, Fusion::MAX_PRODUCTS);
        let product = products.first()?;
        let fits = product.geometry.is_pointwise()
            && !Depthwise::applies(product)
            && product.arithmetic == Arithmetic::Float
            && product.input.id == x
            && product.residual != Some(x);
        // Bands save more.
        (fits && Fusion::find(cpu, &products, context).is_none()).then(|| Self {
            input,
            gate,
            steps,
            product: product.clone(),
        })
    }

    /// How many layers of the chain it covers.
    pub fn layer_count(&self) -> usize {
        usize::from(self.gate.is_some()) + self.steps.len() + self.product.layer_count
    }

    pub fn create(&self, cpu: &CpuModel, context: &Context<'_>) -> Result<Prepared> {
        let FusedProduct { geometry, arithmetic, residual, .. } = &self.product;
        let channels = geometry.input_channels;
        let pixels = geometry.input_pixels();
        let block_pixels = cpu.l1_block_bytes / size_of::<f32>() / channels;
        let stage = ScaledInput {
            isa: cpu.isa,
            convolution: create_stage(cpu, &self.product, context)?,
            channels,
            pixels,
            pixels_per_gate: self.gate.map(|gate| pixels / (gate.info.elements() / channels)),
            steps: Steps::new(cpu.isa, &self.steps, channels)?,
            block_pixels: block_pixels.clamp(MIN_BLOCK_PIXELS, MAX_BLOCK_PIXELS).min(pixels),
        };
        let reads: Vec<_> =
            [self.input.id].into_iter().chain(*residual).chain(self.gate.map(|gate| gate.id)).collect();
        let places = OperandPlaces {
            residual: residual.map(|_| 1),
            gate: self.gate.map(|_| reads.len() - 1),
            ..OperandPlaces::default()
        };
        Ok(SingleStage::of(cpu, Box::new(stage), geometry, arithmetic, places, context.executor)
            .into_prepared(reads))
    }
}

/// The other operand of a multiplication of images `x`, if it is one computed pixel for each image, or for them all.
fn gate_of<'a>(operation: &Operation<'a>, x: Operand<'a>) -> Option<Operand<'a>> {
    let (ChannelOperator::Mul, gate) = with_other_operand(operation, x.id)? else { return None };
    let (images, shape) = (x.info.shape(), gate.info.shape());
    let channels = *images.last()?;
    let count = if shape.rank() == images.rank() { shape[0] } else { 1 };
    let is_one_pixel = shape.last() == Some(&channels) && gate.info.elements() == count * channels;
    (gate.constant.is_none() && is_one_pixel).then_some(gate)
}

/// A pointwise stage, whose input goes through a prologue a block at a time.
struct ScaledInput {
    isa: Isa,
    convolution: Box<dyn Stage>,
    /// The size of the input.
    channels: usize,
    pixels: usize,
    /// How many neighbouring pixels share their factors, if there is a gate.
    pixels_per_gate: Option<usize>,
    steps: Steps,
    block_pixels: usize,
}

impl ScaledInput {
    fn factors_bytes(&self) -> usize {
        self.pixels_per_gate.map_or(0, |_| repeated_len(self.channels) * size_of::<f32>())
    }

    fn block_bytes(&self) -> usize {
        self.block_pixels * self.channels * size_of::<f32>()
    }

    /// Takes whole pixels through the prologue. `factors` are empty unless there is a gate.
    fn scale(&self, factors: &[f32], from: &[f32], to: &mut [f32]) {
        for (from, to) in from.chunks(self.steps.chunk_len()).zip(to.chunks_mut(self.steps.chunk_len())) {
            if factors.is_empty() {
                self.steps.apply_to_run(0, Some(from), to);
            } else {
                combine_channels(self.isa, ChannelOperator::Mul, factors, Some(from), to);
                self.steps.apply_to_run(0, None, to);
            }
        }
    }
}

impl Stage for ScaledInput {
    fn run(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let factors = take::<f32>(&mut scratch, self.factors_bytes());
        let buffer = take::<u8>(&mut scratch, self.block_bytes());
        let pixel_bytes = inputs.input.pixel_bytes;
        let pixels_per_gate = self.pixels_per_gate.unwrap_or(self.pixels);
        for part in cut_offsets(at.pixel, output.rows(), pixels_per_gate) {
            for repeat in factors.chunks_exact_mut(self.channels) {
                let start = (at.pixel + part.start) / pixels_per_gate * pixel_bytes;
                repeat.copy_from_slice(cast_slice(&inputs.computed.gate[start..][..pixel_bytes]));
            }
            for block in cut_into(part.len(), even_part_len(part.len(), self.block_pixels)) {
                let rows = part.start + block.start..part.start + block.end;
                let at = at.plus_pixels(rows.start);
                let scaled = &mut buffer[..rows.len() * pixel_bytes];
                let plain = &inputs.input.starting_at(at.pixel)[..scaled.len()];
                self.scale(factors, cast_slice(plain), cast_slice_mut(scaled));
                let inputs = StageInputs { input: Pixels::part(scaled, pixel_bytes, at.pixel), ..*inputs };
                self.convolution.run(&inputs, at, output.block(rows, 0..output.columns()), scratch);
            }
        }
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes([self.factors_bytes(), self.block_bytes()]) + self.convolution.scratch_bytes()
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let estimate = self.convolution.estimate(cpu);
        let scaling = self.pixels * self.channels * size_of::<f32>() / cpu.shared_cache_bytes_per_cycle;
        WorkEstimate {
            cycles: estimate.cycles.saturating_add(scaling),
            recopy_cycles: estimate.recopy_cycles + scaling,
            ..estimate
        }
    }

    fn record(&self) -> Record {
        let record = self.convolution.record();
        Record { algorithm: format!("scaled in blocks; {}", record.algorithm).into(), ..record }
    }
}
