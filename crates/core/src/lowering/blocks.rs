//! Operators that move blocks of pixels or groups of channels from one axis to another.
//!
//! Each is one [`rearrange`](StaticGraph::rearrange): it splits axes into their factors, transposes the factors,
//! and merges them again.

use super::Inputs;
use crate::layer::{Pad, PadMode, SliceAxis};
use crate::{AxisSplit, Layer, Result, Shape, StaticGraph, ValueId, ensure, ensure_supported, invalid};

impl_lowering!(ChannelShuffle, SpaceToDepth, DepthToSpace, SpaceToBatch, BatchToSpace);

/// Interleaves equal groups along an axis: in two groups, `a b c d e f` becomes `a d b e c f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelShuffle {
    /// The axis that is shuffled.
    pub axis: i64,
    /// The number of groups.
    pub groups: usize,
}

impl ChannelShuffle {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let AxisSplit { outer, len: channels, inner } = shape.around(shape.axis(self.axis)?);
        let group_len = divide(channels, self.groups, &shape)?;
        graph.rearrange(x, &[outer, self.groups, group_len, inner], &[0, 2, 1, 3], &shape)
    }
}

/// How the pixels of a block are laid out among channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DepthOrder {
    /// `[row, column, channel]`: TensorFlow's order, and ONNX's `DCR`.
    BlocksFirst,
    /// `[channel, row, column]`: PyTorch's pixel shuffle, and ONNX's `CRD`.
    ChannelsFirst,
}

/// Makes each square block of an image one pixel with more channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceToDepth {
    /// A block's side.
    pub block: usize,
    /// The order of the new channels.
    pub order: DepthOrder,
}

impl SpaceToDepth {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let [batch, height, width, channels] = image_dims(&shape)?;
        let side = self.block;
        let rows = divide(height, side, &shape)?;
        let columns = divide(width, side, &shape)?;
        // As a shape, this is checked to be small enough for the products below not to overflow.
        let split = Shape::new(&[batch, rows, side, columns, side, channels])?;
        let sources = match self.order {
            DepthOrder::BlocksFirst => [0, 1, 3, 2, 4, 5],
            DepthOrder::ChannelsFirst => [0, 1, 3, 5, 2, 4],
        };
        graph.rearrange(x, &split, &sources, &[batch, rows, columns, side * side * channels])
    }
}

/// The inverse of [`SpaceToDepth`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DepthToSpace {
    /// A block's side.
    pub block: usize,
    /// The order of the old channels.
    pub order: DepthOrder,
}

impl DepthToSpace {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let [batch, rows, columns, depth] = image_dims(&shape)?;
        let side = self.block;
        let channels = divide(depth, side.saturating_mul(side), &shape)?;
        // Both orders are transposed to `[batch, rows, side, columns, side, channels]`.
        let (split, sources) = match self.order {
            DepthOrder::BlocksFirst => ([batch, rows, columns, side, side, channels], [0, 1, 3, 2, 4, 5]),
            DepthOrder::ChannelsFirst => ([batch, rows, columns, channels, side, side], [0, 1, 4, 2, 5, 3]),
        };
        let split = Shape::new(&split)?;
        graph.rearrange(x, &split, &sources, &[batch, rows * side, columns * side, channels])
    }
}

/// Pads the axes after the batch with zeros, and makes a batch of the pixels at each position within a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpaceToBatch {
    /// A block's sizes, for one to three axes.
    pub block: Vec<usize>,
    /// How much goes before and after each of those axes.
    pub padding: Vec<[usize; 2]>,
}

impl SpaceToBatch {
    /// With two blocked axes, `[batch, rows, side 0, columns, side 1, rest]` is transposed to
    /// `[side 0, side 1, batch, rows, columns, rest]`.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let block_rank = block_rank(&self.block, &self.padding, &graph.shape(x))?;
        let mut amounts = vec![[0, 0]; graph.rank(x)];
        amounts[1..=block_rank].copy_from_slice(&self.padding);
        let x = graph.layer(Pad { amounts, mode: PadMode::Constant }, [x])?;

        let shape = graph.shape(x);
        let mut split = vec![shape[0]];
        let mut merged = shape.to_vec();
        for (axis, &side) in (1..).zip(&self.block) {
            let blocks = divide(shape[axis], side, &shape)?;
            split.extend([blocks, side]);
            merged[axis] = blocks;
            merged[0] = merged[0].saturating_mul(side);
        }
        split.push(shape[block_rank + 1..].iter().product());

        let sides = (1..=block_rank).map(|axis| 2 * axis);
        let blocks_and_rest = (0..=block_rank).map(|axis| 2 * axis + 1);
        let sources: Vec<_> = sides.chain([0]).chain(blocks_and_rest).collect();
        graph.rearrange(x, &split, &sources, &merged)
    }
}

/// The inverse of [`SpaceToBatch`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchToSpace {
    /// A block's sizes, for one to three axes.
    pub block: Vec<usize>,
    /// How much is cut from the start and the end of each of those axes.
    pub crops: Vec<[usize; 2]>,
}

impl BatchToSpace {
    /// With two blocked axes, `[side 0, side 1, batch, rows, columns, rest]` is transposed to
    /// `[batch, rows, side 0, columns, side 1, rest]`, and then cropped.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let block_rank = block_rank(&self.block, &self.crops, &shape)?;
        let mut sources = vec![block_rank];
        let mut merged = shape.to_vec();
        for (axis, &side) in (1..).zip(&self.block) {
            merged[0] = divide(merged[0], side, &shape)?;
            merged[axis] = merged[axis].saturating_mul(side);
            sources.extend([block_rank + axis, axis - 1]);
        }
        sources.push(2 * block_rank + 1);
        let batch = merged[0];
        let rest = shape[block_rank + 1..].iter().product();
        let split = [&self.block[..], &[batch], &shape[1..=block_rank], &[rest]].concat();
        let x = graph.rearrange(x, &split, &sources, &merged)?;

        let mut kept: Vec<_> = merged.iter().map(|&size| SliceAxis::range(0..size)).collect();
        for (slice, &[start, end]) in kept[1..].iter_mut().zip(&self.crops) {
            ensure!(slice.len >= start.saturating_add(end), "crops {:?} exceed shape {merged:?}", self.crops);
            *slice = SliceAxis::range(start.into()..slice.len - end);
        }
        graph.layer(Layer::Slice(kept), [x])
    }
}

fn image_dims(shape: &Shape) -> Result<[usize; 4]> {
    (**shape).try_into().map_err(|_| invalid!("shape {shape} must be [batch, height, width, channels]"))
}

/// Divides a dimension of `shape`, which must leave no remainder.
fn divide(size: usize, divisor: usize, shape: &Shape) -> Result<usize> {
    let divides = divisor > 0 && size.is_multiple_of(divisor);
    ensure!(divides, "size {size} of shape {shape} is not a multiple of {divisor}");
    Ok(size / divisor)
}

/// The number of axes after the batch that a block spans. `margins` are the padding or the crops.
fn block_rank(block: &[usize], margins: &[[usize; 2]], shape: &Shape) -> Result<usize> {
    /// Each is split in two, and with the batch and the rest that makes [`Shape::MAX_RANK`] axes.
    const MAX_BLOCK_RANK: usize = 3;

    let fits = (1..shape.rank()).contains(&block.len()) && margins.len() == block.len();
    ensure!(fits, "block {block:?} with margins {margins:?} does not fit shape {shape}");
    ensure_supported!(block.len() <= MAX_BLOCK_RANK, "block {block:?} has more than {MAX_BLOCK_RANK} axes");
    Ok(block.len())
}
