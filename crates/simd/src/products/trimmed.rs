//! Convolutions whose filter is so much larger than the image that most of its taps meet nothing but padding, as in the
//! last layers of a network for small images. Those taps are cut from the filter.

use std::ops::Range;
use std::sync::Arc;

use inferrite_core::backend::{Context, Record};
use inferrite_core::layer::WindowAxis;
use inferrite_core::{AlignedBytes, Constant, Result, SharedBytes};
use inferrite_kernels::MatMut;

use super::algorithm;
use super::fused::FusedProduct;
use super::geometry::{Geometry, receptive_field};
use super::partition::WorkEstimate;
use super::stage::{OutputIndex, Stage, StageInputs};
use super::weights::Filter;
use crate::cpu::CpuModel;

/// A filter that was made of another's taps. A workload keeps it, so that other plans find it and its packed weights.
pub(super) struct RearrangedFilter(Option<Constant>);

impl RearrangedFilter {
    /// A filter whose taps are these of `filter`, or zeros for `None`. `key` holds all that they depend on.
    pub fn shared(
        filter: Filter<'_>,
        taps: impl FnOnce() -> Vec<Option<usize>>,
        key: &[u64],
        context: &Context<'_>,
    ) -> Result<Arc<Self>> {
        context.weights.get_or_pack([filter.constant.id()], key, || {
            let (info, data) = (filter.constant.info(), filter.constant.read()?);
            if !info.is_quantized() && !data.values::<f32>()?.iter().all(|weight| weight.is_finite()) {
                return Ok((Self(None), 0));
            }
            let (channels, depth, taps) = (info.shape()[0], info.shape()[info.rank() - 1], taps());
            let tap_bytes = depth * info.dtype().size();
            let mut bytes = Vec::with_capacity(channels * taps.len() * tap_bytes);
            for (channel, stored) in data.bytes().chunks_exact(info.byte_len() / channels).enumerate() {
                let zero =
                    filter.quantization().map_or(0, |quantization| quantization.zero_point(channel)) as u8;
                for tap in &taps {
                    match tap {
                        Some(tap) => bytes.extend_from_slice(&stored[tap * tap_bytes..][..tap_bytes]),
                        None => bytes.resize(bytes.len() + tap_bytes, zero),
                    }
                }
            }
            let (info, size) = (info.with_shape(&[channels, taps.len(), depth])?, bytes.len());
            Ok((Self(Some(Constant::new(info, SharedBytes::new(AlignedBytes::copy_of(&bytes)))?)), size))
        })
    }

    /// `None` if a weight is not finite, since it then matters which weights are multiplied by padding.
    pub fn constant(&self) -> Option<&Constant> {
        self.0.as_ref()
    }
}

/// The stage of the smaller filter.
struct Trimmed {
    stage: Box<dyn Stage>,
    _filter: Arc<RearrangedFilter>,
}

/// The taps that are kept: at least one, and all that meet the input. No more are cut at the start than its padding holds.
fn useful_taps(axis: &WindowAxis) -> Range<usize> {
    let last_start = axis.output.saturating_sub(1) * axis.stride;
    let first = axis.pad_before.saturating_sub(last_start).div_ceil(axis.dilation);
    let first = first.min(axis.pad_before / axis.dilation).min(axis.kernel - 1);
    first..(axis.pad_before + axis.input).div_ceil(axis.dilation).clamp(first + 1, axis.kernel)
}

/// Whether at least half of the taps can be cut.
pub(super) fn applies(geometry: &Geometry) -> bool {
    let kept: usize =
        [geometry.z, geometry.y, geometry.x].iter().map(|axis| useful_taps(axis).len()).product();
    !geometry.is_depthwise() && kept <= geometry.taps() / 2
}

/// The stage for a product that is not of `f16`, if this [`applies`] to it.
pub(super) fn create_stage(
    cpu: &CpuModel,
    product: &FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Option<Box<dyn Stage>>> {
    let geometry @ Geometry { z, y, x, .. } = product.geometry;
    if !applies(&geometry) || product.filter.constant.info().dtype().size() == 2 {
        return Ok(None);
    }
    let kept @ [planes, lines, columns] = &[z, y, x].each_ref().map(useful_taps);
    let taps = || {
        let rows = planes.clone().flat_map(|plane| lines.clone().map(move |line| plane * y.kernel + line));
        rows.flat_map(|row| columns.clone().map(move |column| Some(row * x.kernel + column))).collect()
    };
    let bounds = kept.iter().flat_map(|taps| [taps.start, taps.end]);
    let key: Vec<_> = bounds.chain([y.kernel, x.kernel]).map(|number| number as u64).collect();
    let filter = RearrangedFilter::shared(product.filter, taps, &key, context)?;
    let Some(constant) = filter.constant() else { return Ok(None) };

    let trim = |axis: WindowAxis, taps: &Range<usize>| {
        let axis = WindowAxis {
            kernel: taps.len(),
            pad_before: axis.pad_before - taps.start * axis.dilation,
            ..axis
        };
        let pad_after = receptive_field(&axis, axis.output).saturating_sub(axis.pad_before + axis.input);
        // A single output takes no step, and without one the layer may be pointwise.
        let stride = if axis.output == 1 && axis.input == 1 { 1 } else { axis.stride };
        WindowAxis { pad_after, stride, ..axis }
    };
    let geometry = Geometry { z: trim(z, planes), y: trim(y, lines), x: trim(x, columns), ..geometry };
    // A pointwise layer must use all of its input's pixels.
    if geometry.is_pointwise() && geometry.input_pixels() != geometry.output_pixels() {
        return Ok(None);
    }
    let smaller = FusedProduct { geometry, filter: Filter { constant, ..product.filter }, ..product.clone() };
    let stage = algorithm::create_direct_stage(cpu, &smaller, context)?;
    Ok(Some(Box::new(Trimmed { stage, _filter: filter })))
}

impl Stage for Trimmed {
    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]) {
        self.stage.run(inputs, at, output, scratch);
    }

    fn scratch_bytes(&self) -> usize {
        self.stage.scratch_bytes()
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        self.stage.estimate(cpu)
    }

    fn record(&self) -> Record {
        self.stage.record()
    }
}
