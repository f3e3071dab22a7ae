//! Weights that have a scale, and perhaps a zero point, for each block of values.

use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::{DataType, GraphBuilder, Layer, Shape, Tensor, TensorInfo, ValueId, ensure, invalid};

use crate::declaration::Declaration;
use crate::file::File;
use crate::schema::{BlockwiseRef, SubgraphRef};
use crate::{Result, stored};

/// The `f32` weights that `values` stand for.
pub fn dequantize<'a>(
    file: &File<'a>,
    subgraph: SubgraphRef<'a>,
    raw: BlockwiseRef<'a>,
    values: ValueId,
    info: &TensorInfo,
    builder: &mut GraphBuilder,
) -> Result<ValueId> {
    let blocks = Blocks::read(file, raw, info.shape())?;
    let scales = Declaration::read(file, subgraph, raw.scales()?)?;
    let zero_points = match raw.zero_points()? {
        ..0 => None,
        index => Some(Declaration::read(file, subgraph, index)?),
    };
    // A writer that leaves the field out names tensor 0, which is then anything but zero points.
    let is_default = raw.zero_points()? == 0;
    let are_zero_points = |tensor: &Declaration| {
        let has_data = tensor.raw.buffer().is_ok_and(|buffer| matches!(file.buffer(buffer), Ok(Some(_))));
        has_data && tensor.info.dtype().is_integer() && blocks.parameter_shape(&tensor.info).is_ok()
    };
    let zero_points = zero_points.filter(|tensor| !is_default || are_zero_points(tensor));

    let values = builder.layer(Layer::Reshape(blocks.in_runs()), [values]);
    let mut weights = builder.layer(Layer::Cast(DataType::F32), [values]);
    for (step, parameters) in [(BinaryOp::Sub, zero_points), (BinaryOp::Mul, Some(scales))] {
        if let Some(tensor) = parameters {
            let spread =
                blocks.spread(file, &tensor, builder).map_err(|error| error.in_tensor(&tensor.name))?;
            weights = builder.layer(step, [weights, spread]);
        }
    }
    Ok(builder.layer(Layer::Reshape(signed(info.shape())), [weights]))
}

/// How a tensor is divided.
struct Blocks {
    tensor: Shape,
    /// A block's extents. The last block along an axis may be cut short.
    block: Shape,
    /// How many blocks lie along each axis.
    counts: Shape,
    /// How many neighbours along the last axis get their parameter by broadcasting.
    run: usize,
}

impl Blocks {
    /// A file gives a block's whole shape, or else its size along the last axis.
    fn read<'a>(file: &File<'a>, raw: BlockwiseRef<'a>, tensor: &Shape) -> Result<Self> {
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
        let run = if tensor[last].is_multiple_of(block[last]) { block[last] } else { 1 };
        Ok(Self { tensor: *tensor, block, counts, run })
    }

    /// The tensor's extents, with the last axis split into runs.
    fn in_runs(&self) -> Vec<i64> {
        let mut dims = signed(&self.tensor);
        dims[self.tensor.rank() - 1] /= self.run as i64;
        dims.push(self.run as i64);
        dims
    }

    /// The shape to read scales or zero points in. One extent of 1 may serve all blocks along its axis.
    fn parameter_shape(&self, parameters: &TensorInfo) -> Result<Shape> {
        let shape = parameters.shape();
        if shape.rank() == self.counts.rank() && shape.broadcasts_to(&self.counts) {
            Ok(*shape)
        } else if shape.elements() == self.counts.elements() {
            Ok(self.counts)
        } else {
            Err(invalid!("{parameters} does not fit shape {} in blocks of {}", self.tensor, self.block)
                .into())
        }
    }

    /// Scales or zero points as `f32` that broadcast to the tensor [in runs](Self::in_runs).
    fn spread<'a>(
        &self,
        file: &File<'a>,
        tensor: &Declaration<'a>,
        builder: &mut GraphBuilder,
    ) -> Result<ValueId> {
        let shape = self.parameter_shape(&tensor.info)?;
        let info = TensorInfo::new(tensor.info.dtype(), &[&shape[..], &[1]].concat())?;
        let mut spread = stored::unpack(tensor, file.buffer(tensor.raw.buffer()?)?, &info, builder)?;
        for axis in 0..shape.rank() {
            let run = if axis == shape.rank() - 1 { self.run } else { 1 };
            let (extent, repeats) = (self.tensor[axis] / run, self.block[axis] / run);
            if shape[axis] > 1 && repeats > 1 {
                file.spend(extent)?;
                let owners: Vec<_> = (0..extent).map(|index| (index / repeats) as i32).collect();
                let owners = builder.constant(Tensor::from_slice(&[extent], &owners)?);
                spread = builder.layer(Gather::Slices { axis, batch_dims: 0 }, [spread, owners]);
            }
        }
        Ok(builder.layer(Layer::Cast(DataType::F32), [spread]))
    }
}

fn signed(shape: &Shape) -> Vec<i64> {
    shape.iter().map(|&extent| extent as i64).collect()
}
