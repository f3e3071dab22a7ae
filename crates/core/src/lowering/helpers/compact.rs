//! Weights in the compact forms that files hold: integers packed in bits, and floats quantized in blocks.
//!
//! Where all operands are constants, each method gives a constant that keeps the form, and on which a backend can
//! compute. Otherwise it adds layers that expand it in each run.

use crate::{
    BitPacking, BlockQuantization, Constant, DataType, Extent, Result, StaticGraph, TensorInfo, ValueId,
    ensure,
};

impl StaticGraph {
    /// The integers of the type and shape `info` that are [packed](Constant::packed) in `bytes`: a `u8` tensor of
    /// any shape.
    pub fn unpack_integers(
        &mut self,
        bytes: ValueId,
        info: TensorInfo,
        packing: BitPacking,
    ) -> Result<ValueId> {
        ensure!(self.dtype(bytes) == DataType::U8, "expected packed bytes, found {}", self.info(bytes));
        // Two operators that view the same bytes in different shapes then get the same constant.
        let bytes = self.flatten(bytes)?;
        if let Some(bytes) = self.known(bytes) {
            let integers = Constant::packed(info, bytes, packing)?;
            return Ok(self.constant(integers));
        }

        let [rows, row_len] = packing.rows(&info, self.info(bytes).byte_len())?;
        let BitPacking { bits, row_padding, high_first } = packing;
        let sign_bit = if info.dtype() == DataType::I8 { 1 << (bits - 1) } else { 0 };
        let twos_complement = |field: u8| f64::from(field ^ sign_bit) - f64::from(sign_bit);
        let mut fields = self.unpack_bits(bytes, bits, info.dtype(), twos_complement)?;
        if high_first {
            let last = 8 / bits - 1;
            let backwards =
                self.computed(TensorInfo::new(DataType::I32, &[last + 1])?, |i| (last - i) as f64)?;
            fields = self.gather(fields, 1, backwards)?;
        }
        // Both the last byte and each row may end in unused places.
        let padded_len = row_len.saturating_add(row_padding);
        let places = self.flatten(fields)?;
        let places = self.slice(places, 0, 0..rows * padded_len)?;
        let padded_rows = self.reshape(places, &[rows, padded_len])?;
        let integers = self.slice(padded_rows, 1, 0..row_len)?;
        let integers = self.reshape(integers, info.shape())?;
        self.reinterpret(integers, info.element())
    }

    /// The floats of type `to` that these [blocks](Constant::block_quantized) stand for.
    ///
    /// It also takes integers and floats that are wider than blocks can hold, and expands those by layers.
    pub fn dequantize_blocks(&mut self, parts: BlockQuantization<ValueId>, to: DataType) -> Result<ValueId> {
        parts.check_shapes(|&part| self.info(part))?;
        if self.info(parts.integers).is_empty() {
            return self.zeros(to, &self.shape(parts.integers));
        }
        if let Some(constants) = self.as_constants(&parts).filter(|parts| parts.can_hold(to)) {
            let floats = Constant::block_quantized(to, constants)?;
            return Ok(self.constant(floats));
        }

        let integers = match parts.codebook {
            Some(levels) => {
                let info = TensorInfo::new(DataType::F32, &[levels.len()])?;
                let levels = self.computed(info, |index| levels[index].into())?;
                let indices = self.cast(parts.integers, DataType::I32)?;
                self.gather(levels, 0, indices)?
            }
            None => parts.integers,
        };
        let BlockQuantization { axis, block_size, .. } = parts;
        let floats = self.in_blocks(integers, axis, block_size, |graph, integers, per_block| {
            let mut steps = graph.cast(integers, DataType::F32)?;
            if let Some(zero_points) = parts.zero_points {
                let zero_points = graph.cast(zero_points, DataType::F32)?;
                let zero_points = per_block(graph, zero_points)?;
                steps = graph.sub(steps, zero_points)?;
            }
            let scales = graph.cast(parts.scales, DataType::F32)?;
            let scales = per_block(graph, scales)?;
            let floats = graph.mul(steps, scales)?;
            graph.cast(floats, to)
        })?;
        Ok(self.as_stored(floats))
    }

    /// Applies an elementwise `formula` to `x`, with parameters that each block along an axis shares.
    ///
    /// The formula gets `x` with an axis for the places in a block. It also gets a function that reshapes a
    /// parameter to broadcast against that: a single number, or `x`'s shape with one entry for each block.
    pub fn in_blocks(
        &mut self,
        x: ValueId,
        axis: usize,
        block_size: usize,
        formula: impl FnOnce(
            &mut Self,
            ValueId,
            &dyn Fn(&mut Self, ValueId) -> Result<ValueId>,
        ) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let shape = self.shape(x);
        shape.check_axis(axis)?;
        let len = shape[axis];
        // With this bound, filling up the last block at most doubles the tensor.
        let block_size = block_size.min(len).max(1);
        let blocks = len.div_ceil(block_size);
        let [outer, _, inner] = shape.extents_around(axis);
        let for_blocks = shape.with(axis, blocks)?;
        let per_block = |graph: &mut Self, parameter: ValueId| {
            if graph.info(parameter).is_single() {
                return graph.reshape(parameter, &[]);
            }
            ensure!(
                graph.shape(parameter) == for_blocks,
                "scales and zero points for blocks must have shape {for_blocks}"
            );
            graph.reshape(parameter, &[outer, blocks.into(), Extent::ONE, inner])
        };
        let padded = self.pad_end_to(x, axis, blocks * block_size, None)?;
        let split = self.reshape(padded, &[outer, blocks.into(), block_size.into(), inner])?;
        let y = formula(self, split, &per_block)?;
        let y = self.reshape(y, &self.shape(padded))?;
        if padded == x { Ok(y) } else { self.slice(y, axis, 0..len) }
    }

    fn as_constants(&self, parts: &BlockQuantization<ValueId>) -> Option<BlockQuantization> {
        let BlockQuantization { codebook, axis, block_size, .. } = *parts;
        let known = |part| self.known(part).cloned();
        let zero_points = match parts.zero_points {
            Some(zero_points) => Some(known(zero_points)?),
            None => None,
        };
        let (integers, scales) = (known(parts.integers)?, known(parts.scales)?);
        Some(BlockQuantization { integers, scales, zero_points, codebook, axis, block_size })
    }
}
