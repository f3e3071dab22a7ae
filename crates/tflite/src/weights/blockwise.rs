//! Weights that have a scale, and perhaps a zero point, for each block of values.
//!
//! No layer takes these, so they become `f32` weights: `(stored - zero_point) * scale`. The scales and zero points
//! are tensors of their own, with an element for each block, and must be made to broadcast against the weights:
//!
//! ```text
//! weights    [rows, columns]                    in blocks of [2, 32]
//! reshaped   [rows, columns / 32, 32]           the last axis is split, so that it needs no copies of a scale
//! scales     [rows / 2, columns / 32]
//! expanded   [rows, columns / 32, 1]            along the other axes, a gather repeats each scale
//! ```

use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::{DataType, GraphBuilder, Layer, Shape, Tensor, TensorInfo, ValueId, ensure};

use super::add_stored_values;
use crate::Result;
use crate::file::ModelFile;
use crate::schema::{BlockwiseRef, SubgraphRef};
use crate::tensor::{FileTensor, signed_dims};

/// Adds the `f32` weights that `values`, of the type and shape `info`, stand for.
pub fn dequantize<'a>(
    file: &ModelFile<'a>,
    subgraph: SubgraphRef<'a>,
    raw: BlockwiseRef<'a>,
    values: ValueId,
    info: &TensorInfo,
    builder: &mut GraphBuilder,
) -> Result<ValueId> {
    let blocks = BlockPartition::read(file, raw, info.shape())?;
    let scales = FileTensor::read(file, subgraph, raw.scales()?)?;
    let zero_points = read_zero_points(file, subgraph, raw, &blocks)?;

    let values = builder.layer(Layer::Reshape(blocks.split_dims()), [values]);
    let mut weights = builder.layer(Layer::Cast(DataType::F32), [values]);
    for (function, parameters) in [(BinaryOp::Sub, zero_points), (BinaryOp::Mul, Some(scales))] {
        if let Some(tensor) = parameters {
            let expanded =
                blocks.expand(file, &tensor, builder).map_err(|error| error.in_tensor(&tensor.name))?;
            weights = builder.layer(function, [weights, expanded]);
        }
    }
    Ok(builder.layer(Layer::Reshape(signed_dims(info.shape())), [weights]))
}

/// The tensor of zero points, if there is one. The file gives its index, which is negative if there is none.
fn read_zero_points<'a>(
    file: &ModelFile<'a>,
    subgraph: SubgraphRef<'a>,
    raw: BlockwiseRef<'a>,
    blocks: &BlockPartition,
) -> Result<Option<FileTensor<'a>>> {
    let index = raw.zero_points()?;
    if index < 0 {
        return Ok(None);
    }
    let tensor = FileTensor::read(file, subgraph, index)?;
    if index > 0 {
        return Ok(Some(tensor));
    }
    // The index also reads as 0 if the writer left it out. So tensor 0 counts only if it looks like zero points.
    let has_data = tensor.raw.buffer().is_ok_and(|buffer| matches!(file.buffer(buffer), Ok(Some(_))));
    let fits = tensor.info.dtype().is_integer() && blocks.parameter_shape(&tensor.info).is_ok();
    Ok((has_data && fits).then_some(tensor))
}

/// How a tensor is divided into blocks.
struct BlockPartition {
    tensor: Shape,
    /// The shape of a block. The last block along an axis may be cut short.
    block: Shape,
    /// How many blocks lie along each axis.
    counts: Shape,
    /// The extent that is split off the last axis: a block's, or 1 if blocks do not divide that axis evenly.
    split_extent: usize,
}

impl BlockPartition {
    /// A file gives a block's whole shape, or else its size along the last axis.
    fn read<'a>(file: &ModelFile<'a>, raw: BlockwiseRef<'a>, tensor: &Shape) -> Result<Self> {
        let last = tensor.axis(-1)?;
        let mut block = file.list(raw.block_shape())?;
        if block.is_empty() {
            block = vec![1; tensor.rank()];
            block[last] = raw.block_size()?;
        }
        let fits = block.len() == tensor.rank() && block.iter().all(|&extent| extent > 0);
        ensure!(fits, "blocks of {block:?} do not fit shape {tensor}");
        let block = Shape::collect(block.into_iter().map(|extent| extent as usize))?;
        let counts =
            Shape::collect(tensor.iter().zip(block.iter()).map(|(whole, &part)| whole.div_ceil(part)))?;
        let split_extent = if tensor[last].is_multiple_of(block[last]) { block[last] } else { 1 };
        Ok(Self { tensor: *tensor, block, counts, split_extent })
    }

    /// The tensor's dimensions, with the last axis split in two.
    fn split_dims(&self) -> Vec<i64> {
        let mut dims = signed_dims(&self.tensor);
        dims[self.tensor.rank() - 1] /= self.split_extent as i64;
        dims.push(self.split_extent as i64);
        dims
    }

    /// The shape to read scales or zero points in. An extent of 1 serves all blocks along its axis.
    fn parameter_shape(&self, parameters: &TensorInfo) -> Result<Shape> {
        let shape = parameters.shape();
        if shape.rank() == self.counts.rank() && shape.broadcasts_to(&self.counts) {
            return Ok(*shape);
        }
        ensure!(
            shape.elements() == self.counts.elements(),
            "{parameters} does not fit shape {} in blocks of {}",
            self.tensor,
            self.block
        );
        Ok(self.counts)
    }

    /// Adds scales or zero points as `f32` that broadcast to [`Self::split_dims`].
    fn expand<'a>(
        &self,
        file: &ModelFile<'a>,
        parameters: &FileTensor<'a>,
        builder: &mut GraphBuilder,
    ) -> Result<ValueId> {
        let shape = self.parameter_shape(&parameters.info)?;
        let info = TensorInfo::new(parameters.info.dtype(), &[&shape[..], &[1]].concat())?;
        let mut expanded =
            add_stored_values(parameters, file.buffer(parameters.raw.buffer()?)?, &info, builder)?;
        for axis in 0..shape.rank() {
            let split_off = if axis == shape.rank() - 1 { self.split_extent } else { 1 };
            let extent = self.tensor[axis] / split_off;
            let repeats = self.block[axis] / split_off;
            if shape[axis] > 1 && repeats > 1 {
                file.charge_work(extent)?;
                let block_of_index: Vec<_> = (0..extent).map(|index| (index / repeats) as i32).collect();
                let block_of_index = builder.constant(Tensor::from_slice(&[extent], &block_of_index)?);
                expanded = builder.layer(Gather::Slices { axis, batch_dims: 0 }, [expanded, block_of_index]);
            }
        }
        Ok(builder.layer(Layer::Cast(DataType::F32), [expanded]))
    }
}
