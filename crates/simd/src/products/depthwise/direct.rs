//! The depthwise stage for bytes on Arm, which reads its input in place with [`DirectDepthwise`].

use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::{Error, Result};
use inferrite_kernels::product::{
    DirectDepthwise, DirectEpilogue, DirectInput, DirectWeights, OperandType, ProductFormat,
};
use inferrite_kernels::{Isa, MatMut};

use super::{MAX_RUN_PIXELS, input_line_start};
use crate::cpu::CpuModel;
use crate::products::arithmetic::Arithmetic;
use crate::products::epilogue::Epilogue;
use crate::products::fused::FusedProduct;
use crate::products::geometry::{Geometry, has_padding};
use crate::products::partition::{BlockSize, WorkEstimate};
use crate::products::stage::{OutputIndex, Stage, StageInputs};
use crate::products::weights::WeightSums;

/// The estimated cost of a vector of results, apart from its taps, of which about three take a cycle.
const EPILOGUE_CYCLES: usize = 3;

/// The most rows in a filter. The list of their lines is on the stack.
const MAX_FILTER_ROWS: usize = 32;

pub(super) struct Direct {
    geometry: Geometry,
    kernel: DirectDepthwise,
    /// Never `None`: that is how the cache remembers weights that the kernel declines.
    weights: Arc<Option<DirectWeights>>,
    /// Held so that other plans find them in the cache.
    _sums: Arc<WeightSums>,
    packed_epilogue: DirectEpilogue,
    /// Only its last activation is left to do after the kernel.
    epilogue: Epilogue,
    is_unsigned: bool,
    /// The input's zero point: a line of it if whole lines are padding, and otherwise a pixel.
    padding: Vec<u8>,
}

impl Direct {
    /// `None` unless bytes become bytes, each channel makes one, and the weights and scales suit the kernel.
    pub fn new(isa: Isa, product: &FusedProduct<'_>, context: &Context<'_>) -> Result<Option<Self>> {
        let geometry @ Geometry { z, y, x, output_channels: channels, .. } = product.geometry;
        let Arithmetic::Requantize { input, .. } = product.arithmetic else { return Ok(None) };
        let has_suitable_size = channels == geometry.input_channels
            && channels >= DirectDepthwise::MIN_CHANNELS
            && z.kernel * y.kernel <= MAX_FILTER_ROWS
            && geometry.taps() <= DirectDepthwise::MAX_TAPS;
        if !has_suitable_size {
            return Ok(None);
        }
        let kernel = DirectDepthwise {
            isa,
            channels,
            rows: z.kernel * y.kernel,
            row_taps: x.kernel,
            stride: x.stride,
            dilation: x.dilation,
        };
        let filter = product.filter;
        let centered = || Ok::<_, Error>(filter.centered(filter.constant.read()?.bytes(), geometry.taps()));
        let sums = context.weights.get_or_pack([filter.constant.id()], &[], || {
            Ok((WeightSums::of(&centered()?, geometry.taps()), 0))
        })?;
        let epilogue = Epilogue::new(isa, product, OperandType::I8, &sums, context)?;
        let Some(requantize) = epilogue.requantize(0).filter(|requantize| requantize.scaled_sums_are_small)
        else {
            return Ok(None);
        };
        let weights = context.weights.get_or_pack(
            [filter.constant.id()],
            &[kernel.uses_dot_product().into()],
            || {
                let packed = kernel.pack(&centered()?);
                let bytes = packed.as_ref().map_or(0, DirectWeights::bytes);
                Ok((packed, bytes))
            },
        )?;
        if weights.is_none() {
            return Ok(None);
        }
        let padding_pixels = if has_padding(&y) || has_padding(&z) { x.input } else { 1 };
        Ok(Some(Self {
            geometry,
            kernel,
            weights,
            _sums: sums,
            packed_epilogue: kernel.pack_epilogue(
                &epilogue.terms.integer_bias,
                requantize.multipliers,
                requantize.range,
            ),
            epilogue,
            is_unsigned: !input.signed,
            padding: vec![input.zero_point as u8; padding_pixels * channels],
        }))
    }
}

impl Stage for Direct {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, mut output: MatMut<'_, u8>, _: &mut [u8]) {
        let geometry @ Geometry { x, .. } = &self.geometry;
        let weights = Option::as_ref(&self.weights).expect("no stage is made without them");
        let mut lines = [&[][..]; MAX_FILTER_ROWS];
        let lines = &mut lines[..self.kernel.rows];
        let mut place = geometry.locate(at.pixel);
        let mut done = 0;
        while done < output.rows() {
            let len = (output.rows() - done).min(x.output - place.column).min(MAX_RUN_PIXELS);
            for (filter_row, line) in lines.iter_mut().enumerate() {
                *line = match input_line_start(geometry, place, filter_row) {
                    Some(start) => inputs.input.starting_at(start),
                    None => &self.padding,
                };
            }
            let input = DirectInput {
                lines,
                width: x.input,
                origin: (place.column * x.stride).wrapping_sub(x.pad_before).cast_signed(),
                padding: &self.padding,
                is_unsigned: self.is_unsigned,
            };
            let mut target = output.block(done..done + len, 0..output.columns());
            self.kernel.run(&input, weights, &self.packed_epilogue, target.reborrow());
            self.epilogue.activate(0, target);
            place = geometry.advance(place, len);
            done += len;
        }
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let Geometry { x, output_channels: channels, .. } = self.geometry;
        let vectors = self.geometry.output_pixels() * channels.div_ceil(cpu.isa.lanes());
        let granule = BlockSize { pixels: x.output.min(MAX_RUN_PIXELS), channels };
        WorkEstimate::by_pixels_only(granule, vectors * (self.geometry.taps() / 3 + EPILOGUE_CYCLES))
    }

    fn record(&self) -> Record {
        super::record(ProductFormat::int8(self.kernel.isa))
    }
}
