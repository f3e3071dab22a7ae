//! What all algorithms for a product have in common.
//!
//! A stage knows nothing of threads or of where its input comes from. That lets [`single`](super::single) run it
//! from one whole tensor to another, and [`bands`](super::bands) from and to buffers of a few lines.

use inferrite_core::backend::{Executor, Implementation, Prepared, Record, Workload};
use inferrite_core::{DataType, ValueId};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{DynamicQuantParams, OperandType, ProductFormat};

use super::arithmetic::InputEncoding;
use super::partition::WorkEstimate;
use crate::cpu::CpuModel;

/// An algorithm for a [`Product`](super::product::Product), with its weights packed if they are constant.
pub(super) trait Stage: Send + Sync {
    /// Computes a block of the output, whose first element is `at`. `output` has a row of bytes for each pixel.
    /// The block is made of whole [granules](WorkEstimate::granule), except at the output's end.
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]);

    /// The scratch that one call of [`Self::run`] needs.
    fn scratch_bytes(&self) -> usize;

    /// How the output may be divided, and what that costs.
    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate;

    /// The size of what [`Self::prepare`] writes.
    fn prepared_bytes(&self) -> usize {
        0
    }

    /// Makes what all blocks of a run need from weights that are not constant. They get it as
    /// [`ComputedOperands::prepared`].
    fn prepare(&self, _inputs: &StageInputs<'_>, _prepared: &mut [u8], _executor: &dyn Executor) {}

    /// Whether each call of [`Self::run`] packs its channels' weights, so that calls should have many pixels.
    fn packs_in_each_task(&self) -> bool {
        false
    }

    /// The algorithm and instructions, as `inspect` shows them.
    fn record(&self) -> Record;
}

/// An element of a stage's output.
#[derive(Clone, Copy, Debug)]
pub(super) struct OutputIndex {
    pub pixel: usize,
    pub channel: usize,
}

impl OutputIndex {
    /// The same channel, this many pixels further on.
    pub fn plus_pixels(self, pixels: usize) -> Self {
        Self { pixel: self.pixel + pixels, ..self }
    }

    /// The same pixel, this many channels further on.
    pub fn plus_channels(self, channels: usize) -> Self {
        Self { channel: self.channel + channels, ..self }
    }
}

/// What a stage reads in a run.
#[derive(Clone, Copy)]
pub(super) struct StageInputs<'a> {
    pub input: Pixels<'a>,
    /// The whole residual tensor.
    pub residual: Option<&'a [u8]>,
    pub dynamic: Option<DynamicScales<'a>>,
    pub computed: ComputedOperands<'a>,
}

/// The operands that a stage could not take in when it was made. Those that it has packed are left out.
#[derive(Clone, Copy, Default)]
pub(super) struct ComputedOperands<'a> {
    pub weights: &'a [u8],
    pub bias: Option<&'a [u8]>,
    /// The factors of a [prologue](super::prologue)'s gate.
    pub gate: &'a [u8],
    /// What [`Stage::prepare`] made of them in this run.
    pub prepared: &'a [u8],
}

/// The scales and zero points of an input that was quantized in this run.
#[derive(Clone, Copy)]
pub(super) struct DynamicScales<'a> {
    pub params: &'a [DynamicQuantParams],
    /// How many neighbouring output pixels are computed from inputs with the same parameters.
    pub output_pixels_per_scale: usize,
}

impl<'a> StageInputs<'a> {
    pub fn new(input: Pixels<'a>, residual: Option<&'a [u8]>) -> Self {
        Self { input, residual, dynamic: None, computed: ComputedOperands::default() }
    }

    /// The dynamic parameters for a block that starts at this output pixel: those of each pixel from there on, or
    /// the one set that the block shares. There are none if the input is not quantized dynamically.
    pub fn dynamic_params(&self, pixel: usize) -> &'a [DynamicQuantParams] {
        match self.dynamic {
            None => &[],
            Some(DynamicScales { params, output_pixels_per_scale: 1 }) => &params[pixel..],
            Some(scales) => std::slice::from_ref(&scales.params[pixel / scales.output_pixels_per_scale]),
        }
    }

    /// The integer operand that stands for zero in this output pixel's patch, and so fills its padding.
    pub fn padding_value(&self, encoding: InputEncoding, pixel: usize) -> i32 {
        self.dynamic_params(pixel).first().map_or(encoding.zero_point, |params| params.zero_point)
    }
}

/// A stage's input: a whole tensor, or some lines of it. Either way, pixels are numbered as in the whole tensor.
#[derive(Clone, Copy)]
pub(super) struct Pixels<'a> {
    data: &'a [u8],
    pub pixel_bytes: usize,
    /// The pixel at the start of the data.
    first: usize,
    /// The number of pixels after which the data wraps around.
    ring_len: usize,
}

impl<'a> Pixels<'a> {
    pub fn whole(data: &'a [u8], pixel_bytes: usize) -> Self {
        Self { data, pixel_bytes, first: 0, ring_len: usize::MAX }
    }

    /// The part of a tensor that starts at the pixel `first`.
    pub fn part(data: &'a [u8], pixel_bytes: usize, first: usize) -> Self {
        Self { first, ..Self::whole(data, pixel_bytes) }
    }

    /// A ring buffer of whole lines, which holds pixel `p` at `p % ring_len`. It must be read a line at a time.
    pub fn ring(data: &'a [u8], pixel_bytes: usize, ring_len: usize) -> Self {
        Self { ring_len, ..Self::whole(data, pixel_bytes) }
    }

    /// The data from a pixel on.
    pub fn starting_at(&self, pixel: usize) -> &'a [u8] {
        let index = pixel - self.first;
        // The comparison spares whole tensors a division.
        let slot = if index < self.ring_len { index } else { index % self.ring_len };
        &self.data[slot * self.pixel_bytes..]
    }
}

/// The record of an algorithm that multiplies in this format.
pub(super) fn record(algorithm: String, format: ProductFormat) -> Record {
    let arithmetic = match format.operand() {
        OperandType::F32 => DataType::F32,
        OperandType::BF16 => DataType::BF16,
        OperandType::F16 => DataType::F16,
        OperandType::U8 | OperandType::I8 => DataType::I8,
        OperandType::I16 => DataType::I16,
    };
    Record { algorithm: algorithm.into(), instruction_set: format.instruction_name().into(), arithmetic }
}

/// A workload on host memory, as the runtime takes it.
pub(super) fn prepared(
    workload: impl Workload + 'static,
    reads: Vec<ValueId>,
    scratch_bytes: usize,
    record: Record,
) -> Prepared {
    Prepared { implementation: Implementation::Host(Box::new(workload)), reads, scratch_bytes, record }
}
