//! Weights that have a scale, and perhaps a zero point, for each block of values.
//!
//! They become `f32` weights that [stay in their blocks](BlockQuantization). The scales and zero points are tensors
//! of their own, with an element for each block. A file's blocks may span several axes, and a graph's lie along one,
//! so the scales are repeated along the others:
//!
//! ```text
//! weights    [rows, columns]            in blocks of [2, 32]
//! scales     [rows / 2, columns / 32]
//! repeated   [rows, columns / 32]       for blocks of 32 along the last axis
//! ```

use inferrite_core::{
    BlockQuantization, DataType, GraphBuilder, Layer, Shape, StaticGraph, TensorInfo, ValueId, ensure,
};

use super::add_stored_values;
use crate::file::ModelFile;
use crate::schema::{BlockwiseRef, SubgraphRef};
use crate::tensor::FileTensor;
use crate::{CoreResult, Result};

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

    let mut add = |tensor: FileTensor<'a>| {
        blocks.add_parameters(file, &tensor, builder).map_err(|error| error.in_tensor(&tensor.name))
    };
    let inputs = [Some(values), Some(add(scales)?), zero_points.map(add).transpose()?];
    let dequantize = Layer::lowering("Dequantize", 1, move |graph, inputs| {
        let ([integers, scales], [zero_points]) = graph.unpack_inputs(inputs)?;
        let parts = BlockQuantization {
            integers,
            scales: blocks.repeat(graph, scales)?,
            zero_points: zero_points.map(|points| blocks.repeat(graph, points)).transpose()?,
            codebook: None,
            axis: blocks.axis,
            block_size: blocks.block[blocks.axis],
        };
        Ok(vec![graph.dequantize_blocks(parts, DataType::F32)?])
    });
    Ok(builder.layer(dequantize, inputs))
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
    /// The axis that the graph's blocks lie along: the last in which a block has several elements.
    axis: usize,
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
        let axis = block.iter().rposition(|&extent| extent > 1).unwrap_or(last);
        Ok(Self { tensor: *tensor, block, counts, axis })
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

    /// Adds scales or zero points in their [shape](Self::parameter_shape).
    fn add_parameters<'a>(
        &self,
        file: &ModelFile<'a>,
        parameters: &FileTensor<'a>,
        builder: &mut GraphBuilder,
    ) -> Result<ValueId> {
        let info = TensorInfo::new(parameters.info.dtype(), &self.parameter_shape(&parameters.info)?)?;
        add_stored_values(parameters, file.buffer(parameters.raw.buffer()?)?, &info, builder)
    }

    /// Repeats scales or zero points, so that there is one for each block along [`Self::axis`] alone.
    fn repeat(&self, graph: &mut StaticGraph, mut parameters: ValueId) -> CoreResult<ValueId> {
        if graph.info(parameters).is_single() {
            return Ok(parameters);
        }
        let shape = self.tensor.with(self.axis, self.counts[self.axis])?;
        if shape.elements() == 0 {
            return graph.zeros(graph.dtype(parameters), &shape);
        }
        for axis in (0..self.axis).filter(|&axis| self.block[axis] > 1) {
            if graph.shape(parameters)[axis] > 1 {
                let positions = graph.iota(shape[axis], 0)?;
                let blocks = graph.div(positions, self.block[axis] as f64)?;
                parameters = graph.gather(parameters, axis, blocks)?;
            }
        }
        graph.broadcast(parameters, &shape)
    }
}
