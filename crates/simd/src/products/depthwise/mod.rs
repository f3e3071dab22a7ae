//! Depthwise convolutions, in which each output channel is made from one input channel.
//!
//! | Module | For |
//! |---|---|
//! | This one | Constant weights in general. `lines` presents the input, and `weights` packs the filter to match |
//! | `computed` | The same, with weights that are packed in each run |
//! | `narrow` | Lines of only a few pixels, as in streaming models |
//! | `direct` | Most layers of bytes on Arm, which need no copy of their input |

mod computed;
#[cfg(target_arch = "aarch64")]
mod direct;
mod lines;
mod narrow;
mod weights;

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::product::{DepthwiseInput, DepthwiseOutput, OperandType, ProductFormat, StridedRows};
use inferrite_kernels::{Isa, MatMut};

pub(super) use self::computed::ComputedDepthwise;
use self::lines::{Lines, PixelRun};
use self::narrow::Narrow;
pub(super) use self::narrow::{is_narrow, tap_input, weights_by_tap};
use self::weights::{DepthwiseWeights, FilterLayout};
use super::epilogue::{Epilogue, Results};
use super::fused::FusedProduct;
use super::geometry::{Geometry, PixelPlace};
use super::partition::WorkEstimate;
use super::stage::{self, OutputIndex, Stage, StageInputs};
use crate::cpu::CpuModel;

/// The most rows in a filter, over all its planes. The list of lines for the kernel is on the stack.
const MAX_FILTER_ROWS: usize = 256;

/// The most output pixels of a line that are done at once, which bounds the scratch for long signals.
const MAX_RUN_PIXELS: usize = 1024;

/// Whether this module's stages can compute a convolution.
pub(super) fn suits(geometry: &Geometry) -> bool {
    geometry.is_depthwise() && geometry.z.kernel * geometry.y.kernel <= MAX_FILTER_ROWS
}

/// The stage for a product that [`Depthwise::applies`] to.
pub(super) fn create_stage(
    isa: Isa,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Box<dyn Stage>> {
    #[cfg(target_arch = "aarch64")]
    if let Some(stage) = direct::Direct::new(isa, product, context)? {
        return Ok(Box::new(stage));
    }
    if let Some(stage) = Narrow::new(isa, product, context)? {
        return Ok(Box::new(stage));
    }
    Ok(Box::new(Depthwise::new(isa, product, context)?))
}

/// The stage for any product that [`Self::applies`] accepts.
pub(super) struct Depthwise {
    lines: Lines,
    weights: Arc<DepthwiseWeights>,
    epilogue: Epilogue,
    /// Whether the kernel reads the input tensor itself, and not a copy.
    reads_in_place: bool,
}

impl Depthwise {
    pub fn applies(FusedProduct { geometry, filter, .. }: &FusedProduct<'_>) -> bool {
        filter.columns_per_channel == 1 && suits(geometry)
    }

    fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Self> {
        let FusedProduct { geometry, arithmetic, .. } = product;
        let layout = FilterLayout::new(isa, geometry, arithmetic);
        let FilterLayout { kernel, interleaving, .. } = layout;
        let operand = kernel.format.operand();
        let key = [operand as usize, isa.lanes(), interleaving.shifts, geometry.y.stride, geometry.x.kernel]
            .map(|number| number as u64);
        let weights = context.weights.get_or_pack([product.filter.constant.id()], &key, || {
            let weights = DepthwiseWeights::pack(product, layout)?;
            let bytes = weights.packed.len();
            Ok((weights, bytes))
        })?;
        let reads_in_place = weights.all_finite && Lines::can_read_in_place(geometry, &layout);
        Ok(Self {
            lines: Lines::new(*geometry, arithmetic, layout.with_terms(weights.terms), !reads_in_place),
            epilogue: Epilogue::new(isa, product, operand, &weights.channel_sums, context)?,
            weights,
            reads_in_place,
        })
    }

    /// Runs the kernel, and all of the epilogue but the last activation.
    fn compute(
        &self,
        inputs: &StageInputs<'_>,
        run: PixelRun,
        input: DepthwiseInput<'_>,
        output: &mut [u8],
        sums: &mut [i32],
    ) {
        let epilogue = &self.epilogue;
        let channels = self.lines.geometry.output_channels;
        let at = OutputIndex { pixel: run.first_pixel, channel: 0 };
        let run_kernel = |output: DepthwiseOutput<'_>| {
            self.lines.layout.kernel.run(input, cast_slice(&self.weights.packed), output)
        };
        match &epilogue.results {
            Results::Bytes { .. } => {
                let requantize = epilogue.requantize(0).expect("the results are bytes");
                run_kernel(DepthwiseOutput::Bytes {
                    pixels: output,
                    bias: &epilogue.terms.integer_bias,
                    requantize,
                });
            }
            Results::Floats => {
                let pixels = cast_slice_mut(output);
                let bias = &epilogue.terms.float_bias;
                if inputs.residual.is_none() {
                    return run_kernel(DepthwiseOutput::Floats { pixels, bias, clamp: epilogue.clamp });
                }
                // The kernel adds no residual, and the clamp comes after that.
                run_kernel(DepthwiseOutput::Floats { pixels, bias, clamp: None });
                epilogue.add_residual_and_clamp(inputs, at, MatMut::new(pixels, run.len, channels));
            }
            Results::Halves => run_kernel(DepthwiseOutput::Halves {
                pixels: cast_slice_mut(output),
                bias: &epilogue.terms.half_bias,
                clamp: epilogue.clamp,
            }),
            Results::Dequantized => {
                let sums = &mut sums[..run.len * channels];
                run_kernel(DepthwiseOutput::Integers { pixels: sums, bias: &epilogue.terms.integer_bias });
                let output = MatMut::new(output, run.len, channels * size_of::<f32>());
                epilogue.finish_sums(inputs, at, StridedRows { data: sums, stride: channels }, output);
            }
            Results::Integers => run_kernel(DepthwiseOutput::Integers {
                pixels: cast_slice_mut(output),
                bias: &epilogue.terms.integer_bias,
            }),
        }
    }
}

/// The first pixel of the input line under a row of the filter, or `None` in the padding. `filter_row` may lie
/// below the filter, in the spare part of a word.
#[inline]
fn input_line_start(geometry: &Geometry, place: PixelPlace, filter_row: usize) -> Option<usize> {
    let Geometry { z, y, .. } = geometry;
    let (z_tap, y_tap) = if z.kernel == 1 {
        (0, filter_row)
    } else {
        ((filter_row / y.kernel).min(z.kernel - 1), filter_row % y.kernel)
    };
    geometry.input_line_start(place.plane, z_tap, place.line * y.stride + y_tap * y.dilation)
}

fn record(format: ProductFormat) -> Record {
    let mut record = stage::record("depthwise".into(), format);
    // The format names the GEMM's instruction, which may be `smmla`. The depthwise kernels take `sdot` for that.
    if format.operand() == OperandType::I8 && format.has_byte_dot_product() {
        record.instruction_set = "neon sdot".into();
    }
    record
}

impl Stage for Depthwise {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let pixel_bytes = output.columns();
        self.lines.for_each_run(
            (inputs, self.reads_in_place),
            at,
            output,
            scratch,
            |run, input, target, sums| {
                self.compute(inputs, run, input, target, sums);
                self.epilogue.activate(0, MatMut::new(target, run.len, pixel_bytes));
            },
        );
    }

    fn scratch_bytes(&self) -> usize {
        self.lines.scratch_bytes()
    }

    fn estimate(&self, _: &CpuModel) -> WorkEstimate {
        self.lines.estimate()
    }

    fn record(&self) -> Record {
        self.lines.record()
    }
}
