//! Adding up a layer's overlapping windows within its product.
//!
//! The outputs that lie a stride apart, a *phase*, are an ordinary convolution of the input with every stride-th tap. So
//! one convolution with a column for each phase and channel gives partial sums that no longer overlap. That pays where
//! there are few input channels, and so storing and adding a tap's partial sums takes longer than multiplying.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Context;
use inferrite_core::layer::WindowAxis;
use inferrite_kernels::product::ProductFormat;

use super::axis::ScatterAxis;
use super::{Axes, TransposedProduct, cycles};
use crate::cpu::CpuModel;
use crate::products::algorithm::create_direct_stage;
use crate::products::arithmetic::Arithmetic;
use crate::products::fused::FusedProduct;
use crate::products::geometry::Geometry;
use crate::products::product::Product;
use crate::products::single::{OperandPlaces, SingleStage};
use crate::products::trimmed::RearrangedFilter;
use crate::products::weights::Filter;

/// The largest filter that is rearranged, since the copy is kept beside the packed weights.
const MAX_FILTER_BYTES: usize = 1 << 18;

/// The convolution that gives a layer's phases, and how those fall on the output.
pub(super) struct Phases {
    pub stage: SingleStage,
    pub geometry: Geometry,
    pub axes: Axes,
    pub filter: Arc<RearrangedFilter>,
}

/// The convolution along one axis, and where its results fall.
fn split(axis: &ScatterAxis) -> Option<(WindowAxis, ScatterAxis)> {
    let &ScatterAxis { input, stride, .. } = axis;
    let kernel = axis.kernel.div_ceil(stride);
    // The positions that are cropped away at either end are not computed.
    let first = (axis.crop.max(0).cast_unsigned() / stride).min(kernel - 1);
    let end = axis.output.checked_add_signed(axis.crop)?.div_ceil(stride).min(input + kernel - 1);
    if axis.dilation != 1 || end < input || end <= first {
        return None;
    }
    let (output, pad_before, pad_after) = (end - first, kernel - 1 - first, end - input);
    let window = WindowAxis { input, output, kernel, stride: 1, dilation: 1, pad_before, pad_after };
    let crop = axis.crop - (first * stride).cast_signed();
    Some((window, ScatterAxis { input: output, kernel: axis.kernel.min(stride), crop, ..*axis }))
}

/// The indices along three axes of these lengths, in the order of memory.
fn indices([planes, lines, columns]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..planes * lines * columns)
        .map(move |index| [index / columns / lines, index / columns % lines, index % columns])
}

impl Phases {
    /// `None` unless this is faster. `product` gives the layer's partial sums.
    pub fn new(
        cpu: &CpuModel,
        layer: &TransposedProduct<'_>,
        product: &Product<'_>,
        context: &Context<'_>,
    ) -> Result<Option<Self>> {
        let Some(fused) = FusedProduct::new(product) else { return Ok(None) };
        let own = layer.axes().all();
        let [Some(z), Some(y), Some(x)] = own.each_ref().map(split) else { return Ok(None) };
        let (windows, axes) = ([z.0, y.0, x.0], Axes { z: z.1, y: y.1, x: x.1 });
        let (phases, kernel) = (axes.all().map(|axis| axis.kernel), windows.map(|axis| axis.kernel));
        let columns_per_channel: usize = phases.iter().product();
        let Geometry { input_channels, groups, .. } = product.geometry;
        let columns = columns_per_channel * layer.channels();
        let geometry =
            Geometry::conv(product.input.info.shape()[0], &windows, input_channels, columns, groups);

        let is_float = product.arithmetic == Arithmetic::Float;
        // A phase with fewer taps than others gets weights of zero, which would spread a NaN in the input.
        let has_zeros = columns_per_channel * geometry.taps() != product.columns_per_channel;
        let format = if is_float { ProductFormat::f32(cpu.isa) } else { ProductFormat::int8(cpu.isa) };
        let is_faster = cycles(&geometry, &axes, format) < cycles(&product.geometry, &layer.axes(), format);
        if geometry.taps() == 1
            || (is_float && has_zeros)
            || product.weights.info.byte_len() > MAX_FILTER_BYTES
            || !is_faster
        {
            return Ok(None);
        }

        // A later tap of the convolution meets a later input, and so is an earlier one of the layer.
        let source = |phase: [usize; 3], tap: [usize; 3]| {
            (0..3).try_fold(0, |index, axis| {
                let tap = phase[axis] + (kernel[axis] - 1 - tap[axis]) * own[axis].stride;
                (tap < own[axis].kernel).then(|| index * own[axis].kernel + tap)
            })
        };
        let taps =
            || indices(phases).flat_map(|phase| indices(kernel).map(move |tap| source(phase, tap))).collect();
        let key: Vec<_> = own.iter().flat_map(|axis| [axis.kernel as u64, axis.stride as u64]).collect();
        let filter = RearrangedFilter::shared(fused.filter, taps, &key, context)?;
        let Some(constant) = filter.constant() else { return Ok(None) };
        let fused = FusedProduct {
            geometry,
            filter: Filter { constant, columns_per_channel, ..fused.filter },
            ..fused
        };
        let stage = create_direct_stage(cpu, &fused, context)?;
        let places = OperandPlaces::default();
        let stage = SingleStage::of(cpu, stage, &geometry, &product.arithmetic, places, context.executor);
        Ok(Some(Self { stage, geometry, axes: axes.joined(), filter }))
    }
}
