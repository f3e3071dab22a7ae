use super::emit::{Inputs, only, rearrange, shape};
use crate::layer::{Pad, PadMode, SliceAxis};
use crate::{AxisSplit, Layer, Result, Shape, StaticGraph, ValueId, ensure, invalid};

lowerings!(ChannelShuffle, SpaceToDepth, DepthToSpace, SpaceToBatch, BatchToSpace);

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
        let (x, shape) = only(graph, inputs)?;
        let AxisSplit { outer, len: channels, inner } = shape.around(shape.axis(self.axis)?);
        let parts = [outer, self.groups, divide(channels, self.groups, &shape)?, inner];
        rearrange(graph, x, &parts, &[0, 2, 1, 3], &shape)
    }
}

/// How the pixels of a block are laid out among channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let ((x, shape), side) = (only(graph, inputs)?, self.block);
        let [batch, height, width, channels] = image(&shape)?;
        let (rows, columns) = (divide(height, side, &shape)?, divide(width, side, &shape)?);
        let parts = Shape::new(&[batch, rows, side, columns, side, channels])?;
        let sources = match self.order {
            DepthOrder::BlocksFirst => [0, 1, 3, 2, 4, 5],
            DepthOrder::ChannelsFirst => [0, 1, 3, 5, 2, 4],
        };
        rearrange(graph, x, &parts, &sources, &[batch, rows, columns, side * side * channels])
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
        let ((x, shape), side) = (only(graph, inputs)?, self.block);
        let [batch, rows, columns, depth] = image(&shape)?;
        let channels = divide(depth, side.saturating_mul(side), &shape)?;
        let (parts, sources) = match self.order {
            DepthOrder::BlocksFirst => ([batch, rows, columns, side, side, channels], [0, 1, 3, 2, 4, 5]),
            DepthOrder::ChannelsFirst => ([batch, rows, columns, channels, side, side], [0, 1, 4, 2, 5, 3]),
        };
        let parts = Shape::new(&parts)?;
        rearrange(graph, x, &parts, &sources, &[batch, rows * side, columns * side, channels])
    }
}

/// Pads the axes after the batch with zeros, and makes a batch of the pixels at each position within a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpaceToBatch {
    /// A block's extents, for one to three axes.
    pub block: Vec<usize>,
    /// How much goes before and after each of those axes.
    pub padding: Vec<[usize; 2]>,
}

impl SpaceToBatch {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, unpadded) = only(graph, inputs)?;
        let axes = blocked_axes(&self.block, &self.padding, &unpadded)?;
        let mut amounts = vec![[0, 0]; unpadded.rank()];
        amounts[1..=axes].copy_from_slice(&self.padding);
        let x = graph.layer(Pad { amounts, mode: PadMode::Constant }, [x])?;

        let shape = shape(graph, x);
        let (mut parts, mut result) = (vec![shape[0]], shape.to_vec());
        for (axis, &side) in (1..).zip(&self.block) {
            result[axis] = divide(shape[axis], side, &shape)?;
            result[0] = result[0].saturating_mul(side);
            parts.extend([result[axis], side]);
        }
        parts.push(shape[axes + 1..].iter().product());
        let (within, among) = ((1..=axes).map(|axis| 2 * axis), (0..=axes).map(|axis| 2 * axis + 1));
        rearrange(graph, x, &parts, &within.chain([0]).chain(among).collect::<Vec<_>>(), &result)
    }
}

/// The inverse of [`SpaceToBatch`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchToSpace {
    /// A block's extents, for one to three axes.
    pub block: Vec<usize>,
    /// How much is cut from the start and the end of each of those axes.
    pub crops: Vec<[usize; 2]>,
}

impl BatchToSpace {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let axes = blocked_axes(&self.block, &self.crops, &shape)?;
        let (mut sources, mut result) = (vec![axes], shape.to_vec());
        for (axis, &side) in (1..).zip(&self.block) {
            result[0] = divide(result[0], side, &shape)?;
            result[axis] = result[axis].saturating_mul(side);
            sources.extend([axes + axis, axis - 1]);
        }
        sources.push(2 * axes + 1);
        let rest = shape[axes + 1..].iter().product();
        let parts = [&self.block[..], &result[..1], &shape[1..=axes], &[rest]].concat();
        let x = rearrange(graph, x, &parts, &sources, &result)?;

        let mut cuts: Vec<_> = result.iter().map(|&extent| SliceAxis::range(0..extent)).collect();
        for (cut, &[start, end]) in cuts[1..].iter_mut().zip(&self.crops) {
            ensure!(start.saturating_add(end) <= cut.len, "crops {:?} exceed shape {result:?}", self.crops);
            *cut = SliceAxis::range(start..cut.len - end);
        }
        graph.layer(Layer::Slice(cuts), [x])
    }
}

fn image(shape: &Shape) -> Result<[usize; 4]> {
    (**shape).try_into().map_err(|_| invalid!("shape {shape} must be [batch, height, width, channels]"))
}

fn divide(extent: usize, by: usize, shape: &Shape) -> Result<usize> {
    ensure!(
        by > 0 && extent.is_multiple_of(by),
        "extent {extent} of shape {shape} is not a multiple of {by}"
    );
    Ok(extent / by)
}

fn blocked_axes(block: &[usize], margins: &[[usize; 2]], shape: &Shape) -> Result<usize> {
    let fits = (1..shape.rank().min(4)).contains(&block.len()) && margins.len() == block.len();
    ensure!(fits, "block {block:?} with margins {margins:?} does not fit shape {shape}");
    Ok(block.len())
}
