//! Weights in the compact forms that files hold: integers packed in bits, and floats quantized in blocks.
//!
//! Where all operands are constants, each method gives a constant that keeps the form, and on which a backend can
//! compute. Otherwise it adds layers that expand it in each run.

use crate::{
    BitPacking, BlockQuantization, Constant, DataType, Result, StaticGraph, TensorInfo, ValueId, ensure,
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

        let mut steps = match parts.codebook {
            Some(levels) => {
                let info = TensorInfo::new(DataType::F32, &[levels.len()])?;
                let levels = self.computed(info, |index| levels[index].into())?;
                let indices = self.cast(parts.integers, DataType::I32)?;
                self.gather(levels, 0, indices)?
            }
            None => self.cast(parts.integers, DataType::F32)?,
        };
        if let Some(zero_points) = parts.zero_points {
            let zero_points = self.repeat_over_blocks(zero_points, &parts)?;
            steps = self.sub(steps, zero_points)?;
        }
        let scales = self.repeat_over_blocks(parts.scales, &parts)?;
        let floats = self.mul(steps, scales)?;
        let floats = self.cast(floats, to)?;
        Ok(self.as_stored(floats))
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

    /// Scales or zero points as `f32`, in a shape that broadcasts to that of the integers.
    fn repeat_over_blocks(
        &mut self,
        per_block: ValueId,
        parts: &BlockQuantization<ValueId>,
    ) -> Result<ValueId> {
        let per_block = self.cast(per_block, DataType::F32)?;
        if self.info(per_block).is_single() {
            return self.reshape(per_block, &[]);
        }
        let positions = self.iota(self.shape(parts.integers)[parts.axis], 0)?;
        let blocks = self.div(positions, parts.block_size as f64)?;
        self.gather(per_block, parts.axis, blocks)
    }
}
