//! Convolutions and transposed convolutions of `f32`, with the vectors along the lines of each channel's plane.
//!
//! The other algorithms have a channel in each lane. This one is for layers whose groups have too few channels to fill a
//! vector, and for light layers between channels-first tensors, whose transposes it takes in and so saves. Where
//! channels are last, it transposes a block at a time in the cache.
//!
//! `axis` takes the strides out of a layer, `layout` sizes its blocks, and `workload` runs them. This file chooses the layers.

mod axis;
mod layout;
mod workload;

use inferrite_core::backend::{Context, Operation, Prepared};
use inferrite_core::layer::{Transpose, WindowAxis};
use inferrite_core::{Layer, ValueId};
use inferrite_kernels::Isa;
use inferrite_kernels::product::ProductFormat;
use inferrite_kernels::unary::Function;

use self::axis::PhasedAxis;
use self::layout::{Layout, Side};
use self::workload::PlanarConv;
use super::arithmetic::Arithmetic;
use super::geometry::Geometry;
use super::product::Product;
use super::transposed::{ScatterAxis, TransposedProduct};
use super::{stage, trimmed};
use crate::cpu::CpuModel;

/// The estimated cost of transposing a vector of a whole tensor.
const TRANSPOSE_CYCLES: f32 = 11.0;

/// The estimated cost of starting on a line with a channel in each lane.
const LINE_CYCLES: f32 = 80.0;

/// The largest stride, and the largest reach of a window. They bound the tables, and keep offsets within `isize`.
const MAX_STRIDE: usize = 16;
const MAX_REACH: usize = 1 << 16;

/// The most weights of an output channel, each of which has an entry in a table.
const MAX_CHANNEL_WEIGHTS: usize = 1 << 13;

/// Layers that run faster by planes: a product, any activations after it, and any transposes around those.
pub(crate) struct Planar {
    layout: Layout,
    activations: Vec<Function>,
    /// Whether the taps that miss the input are multiplied by zero, as a convolution's are.
    has_padding: bool,
    reads: Vec<ValueId>,
    layer_count: usize,
}

/// What the choice needs to know of either kind of product.
struct Candidate<'a> {
    product: Product<'a>,
    axes: [PhasedAxis; 3],
    /// The estimated cycles of the algorithm that would run it otherwise.
    usual_cycles: f32,
}

impl<'a> Candidate<'a> {
    fn new(operation: &Operation<'a>, isa: Isa) -> Option<Self> {
        let is_modest = |kernel: usize, stride: usize, dilation: usize, margin: usize| {
            stride <= MAX_STRIDE && kernel.saturating_mul(dilation).max(margin) <= MAX_REACH
        };
        let is_float = |product: &Product<'_>| {
            let filter = product.weights.info;
            product.arithmetic == Arithmetic::Float
                && product.input.info.elements() > 0
                && filter.elements() <= filter.shape()[0].saturating_mul(MAX_CHANNEL_WEIGHTS)
        };
        match operation.layer {
            Layer::Conv(conv) => {
                let product = Product::conv(conv, operation).ok().filter(is_float)?;
                let geometry @ Geometry { z, y, x, .. } = product.geometry;
                let fits =
                    |axis: &WindowAxis| is_modest(axis.kernel, axis.stride, axis.dilation, axis.pad_before);
                if ![z, y, x].iter().all(fits) || trimmed::applies(&geometry) {
                    return None;
                }
                let axes = [z, y, x].each_ref().map(PhasedAxis::of_window);
                Some(Self { product, axes, usual_cycles: usual_cycles(&geometry, isa.lanes()) })
            }
            Layer::TransposeConv(conv) => {
                let layer =
                    TransposedProduct::new(conv, operation).ok().filter(|layer| is_float(&layer.product))?;
                let axes = layer.axes().all();
                let fits = |axis: &ScatterAxis| {
                    is_modest(axis.kernel, axis.stride, axis.dilation, axis.crop.unsigned_abs())
                };
                axes.iter().all(fits).then(|| Self {
                    product: layer.product,
                    axes: axes.each_ref().map(PhasedAxis::of_scatter),
                    usual_cycles: layer.cycles(isa),
                })
            }
            _ => None,
        }
    }
}

/// The estimated cycles of a convolution with a channel in each lane.
fn usual_cycles(geometry: &Geometry, lanes: usize) -> f32 {
    let of_pixel = if geometry.is_depthwise() {
        // With a multiplier, the input's channels are repeated first.
        let of_vector = if geometry.output_channels > geometry.input_channels { 16.0 } else { 4.0 };
        geometry.output_channels.div_ceil(lanes) as f32 * (0.6 * geometry.taps() as f32 + of_vector)
    } else {
        let vectors = (geometry.output_channels / geometry.groups).div_ceil(lanes);
        // A tile of one vector loads an input for each product.
        let term = if vectors == 1 { 0.7 } else { 0.52 };
        (geometry.groups * vectors) as f32 * (term * geometry.sum_len() as f32 + 4.0)
    };
    let of_line = if geometry.is_pointwise() { 0.0 } else { LINE_CYCLES / geometry.x.output as f32 };
    geometry.output_pixels() as f32 * (of_pixel + of_line)
}

impl Planar {
    /// The layers at the start of a chain that run by planes, if that is faster.
    pub fn find(cpu: &CpuModel, chain: &[Operation<'_>]) -> Option<Self> {
        let is_transpose = |index: usize, wanted: fn(usize) -> Transpose| {
            chain.get(index).is_some_and(|operation| {
                matches!(operation.layer, Layer::Transpose(found)
                    if operation.output().info.rank() >= 3 && *found == wanted(operation.output().info.rank()))
            })
        };
        let lanes = cpu.isa.lanes();
        let has_first = is_transpose(0, Transpose::to_channels_last);
        let operation = chain.get(usize::from(has_first))?;
        let Candidate { product, axes, usual_cycles } = Candidate::new(operation, cpu.isa)?;
        let operands = [Some(product.weights), product.bias].into_iter().flatten().map(|operand| operand.id);
        if has_first && operands.clone().any(|id| id == chain[0].output().id) {
            return None;
        }
        let function = |operation: &Operation<'_>| match *operation.layer {
            Layer::Unary(op) => crate::layers::function(op),
            _ => None,
        };
        let after_product = usize::from(has_first) + 1;
        let activations: Vec<_> = chain[after_product..].iter().map_while(function).collect();
        let has_last = is_transpose(after_product + activations.len(), Transpose::to_channels_first);

        let tensors = [(product.input.info, has_first), (product.output.info, has_last)];
        let sides = tensors.map(|(info, is_transposed)| {
            let channels = info.shape()[info.rank() - 1];
            Side { channels, is_planar: is_transposed || channels == 1 }
        });
        let (groups, is_conv) = (product.geometry.groups, matches!(operation.layer, Layer::Conv(_)));
        let is_between_planes = (has_first || has_last) && sides.iter().all(|side| side.is_planar);
        // Among channels-last layers, the other algorithms take in more of a convolution's neighbours.
        let has_narrow_groups =
            groups > 1 && (!product.geometry.is_depthwise() || 2 * sides[1].channels <= lanes);
        if is_conv && !is_between_planes && !has_narrow_groups {
            return None;
        }

        let layout = Layout::new(product.input.info.shape()[0], PhasedAxis::joined(axes), sides, groups)?;
        let saved_vectors =
            tensors.iter().filter(|tensor| tensor.1).map(|(info, _)| (info.elements() / lanes) as f32);
        let to_beat = usual_cycles + TRANSPOSE_CYCLES * saved_vectors.sum::<f32>();
        (layout.cycles(lanes) < to_beat).then(|| Self {
            has_padding: is_conv,
            layout,
            reads: [chain[0].input(0).id].into_iter().chain(operands).collect(),
            layer_count: after_product + activations.len() + usize::from(has_last),
            activations,
        })
    }

    pub fn layer_count(&self) -> usize {
        self.layer_count
    }

    pub fn create(self, cpu: &CpuModel, context: &Context<'_>) -> Prepared {
        let threads = cpu.threads_for(self.layout.cycles(cpu.isa.lanes()) as usize, context.executor);
        let workload = PlanarConv::new(cpu.isa, self.layout, self.activations, self.has_padding, threads);
        let scratch_bytes = workload.scratch_bytes();
        let record = stage::record("plane by plane".into(), ProductFormat::f32(cpu.isa));
        stage::prepared(workload, self.reads, scratch_bytes, record)
    }
}
