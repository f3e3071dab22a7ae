//! Sampling images at positions that another tensor gives: [`grid`] for `GridSample`, and [`regions`] for `RoiAlign`.
//!
//! Both layers are channels-last, so an ONNX model has a transpose before and after each. Transposing a large image
//! can take far longer than sampling it, so the workloads take such transposes in where that pays. An image that is
//! channels-first is called *planar* here.

mod grid;
mod regions;

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::Transpose;
use inferrite_core::{DataType, Layer, Result};
use inferrite_kernels::grid::MAX_EXTENT;

use super::workload::{LayerContext, LayerWorkload};
use super::{encoding, sequence};

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let images = Images::read_by(operation);
    let at_most = |what, value, limit| match value > limit {
        true => Err(Unsupported::Limit { what, value, limit }),
        false => Ok(()),
    };
    images
        .extents
        .iter()
        .try_for_each(|&extent| at_most("the size of a sampled dimension", extent, MAX_EXTENT))?;
    at_most("the number of pixels in a sampled image", images.pixels, i32::MAX as usize)?;
    encoding::check_arithmetic(operation)
}

/// The size of the images that a layer samples.
#[derive(Clone)]
struct Images {
    count: usize,
    extents: Vec<usize>,
    /// The pixels in each image.
    pixels: usize,
    channels: usize,
}

impl Images {
    fn read_by(operation: &Operation<'_>) -> Self {
        let shape = operation.input(0).info.shape();
        let extents = shape[1..shape.rank() - 1].to_vec();
        let pixels = extents.iter().copied().fold(1, usize::saturating_mul);
        Self { count: shape[0], extents, pixels, channels: shape[shape.rank() - 1] }
    }

    /// One image of a tensor, in either layout.
    fn image<'a>(&self, tensor: &'a [u8], index: usize) -> &'a [f32] {
        let len = self.pixels * self.channels;
        &bytemuck::cast_slice(tensor)[index * len..][..len]
    }
}

/// A sampling layer, with the transposes around it that run as a part of it.
pub(super) struct SamplingChain<'a, 'b> {
    before: Option<&'a Operation<'b>>,
    sample: &'a Operation<'b>,
    after: Option<&'a Operation<'b>>,
}

impl<'a, 'b> SamplingChain<'a, 'b> {
    /// The one that a chain starts with, if any.
    pub fn leading(chain: &'a [Operation<'b>]) -> Option<Self> {
        let transposes = |operation: &Operation<'_>, wanted: fn(usize) -> Transpose| match operation.layer {
            Layer::Transpose(found) => *found == wanted(found.sources.len()),
            _ => false,
        };
        let before = chain.first().filter(|first| transposes(first, Transpose::to_channels_last));
        let (sample, rest) = chain[usize::from(before.is_some())..].split_first()?;
        let reads_planes = match sample.layer {
            Layer::GridSample(layer) => grid::planar_source(layer, sample).is_some(),
            Layer::RoiAlign(layer) => regions::is_sparse(layer, sample),
            _ => return None,
        };
        let is_direct = computes_directly(sample);
        if let Some(before) = before {
            let reads_it = |input: usize| sample.input(input).id == before.output().id;
            if !(is_direct && reads_planes && reads_it(0) && !reads_it(1)) {
                return None;
            }
        }
        let writes_planes = is_direct && matches!(sample.layer, Layer::GridSample(_));
        let after =
            rest.first().filter(|next| writes_planes && transposes(next, Transpose::to_channels_first));
        Some(Self { before, sample, after })
    }

    pub fn layer_count(&self) -> usize {
        1 + usize::from(self.before.is_some()) + usize::from(self.after.is_some())
    }

    pub fn create(&self, context: LayerContext) -> Result<LayerWorkload> {
        match self.sample.layer {
            _ if !computes_directly(self.sample) => sequence::widened(context, self.sample),
            Layer::GridSample(layer) => Ok(grid::create(context, layer, self)),
            Layer::RoiAlign(layer) => Ok(regions::create(context, layer, self)),
            other => Err(Unsupported::Operator(other.name().into()).into()),
        }
    }

    /// What the whole chain reads and writes.
    fn operands(&self) -> Operation<'b> {
        let mut whole = self.sample.clone();
        whole.inputs[0] = self.before.unwrap_or(self.sample).inputs[0];
        whole.outputs[0] = self.after.unwrap_or(self.sample).output();
        whole
    }
}

/// Whether the images, the positions and the result are `f32`. Other types are widened.
fn computes_directly(sample: &Operation<'_>) -> bool {
    [sample.input(0), sample.input(1), sample.output()].iter().all(|x| x.info.dtype() == DataType::F32)
}
