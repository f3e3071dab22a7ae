//! Constants of floats that are quantized in blocks, as the weights of language models are.
//!
//! ```text
//!             ┌─ a block ─┐
//! a line      3 15  0  8 │ 9  1  7  7 │ 2 12        integers of 2, 4 or 8 bits
//!              scale, zero point │ …            one of each for every block
//! ```
//!
//! A *line* is the elements along the axis that the blocks divide. Lines are numbered in row-major order of the other
//! axes.
//!
//! To layers and rewrites, such a constant is floats like any other, and [reading](Constant::read) it gives those.
//! A backend that can compute on the integers asks for [`Constant::blocks_along`] instead.

use std::ops::Range;
use std::sync::Arc;

use super::constant::Encoding;
use super::packed::Codes;
use crate::{
    AxisSplit, Constant, ConstantData, ConstantId, DataType, Element, Layer, Result, Shape, Tensor,
    TensorInfo, ensure, with_element,
};

/// Floats as `(integer - zero_point) * scale`, computed in `f32`, where each block has its own scale and zero point.
///
/// The parts are constants, or [values of a graph](crate::StaticGraph::dequantize_blocks).
#[derive(Clone, Debug)]
pub struct BlockQuantization<Part = Constant> {
    /// Plain `u8` or `i8` in the shape of the floats. Those of 2 or 4 bits are [`Constant::packed`].
    pub integers: Part,
    /// Floats in that shape, but with one for each block along `axis`; or a single one for all blocks.
    pub scales: Part,
    /// Integers or floats, in the shape of the blocks or a single one. Without them, they are zero.
    pub zero_points: Option<Part>,
    /// For unsigned integers of 4 bits without zero points: the number that each stands for before it is scaled, in
    /// formats whose levels are not evenly spaced, such as NF4.
    pub codebook: Option<[f32; 16]>,
    /// The axis that the blocks divide.
    pub axis: usize,
    /// The elements in a block. The last one of each line may have fewer.
    pub block_size: usize,
}

/// A validated [`BlockQuantization`], as [`Constant::blocks_along`] gives it to a backend.
#[derive(Debug)]
pub struct Blocks {
    parts: BlockQuantization,
    /// The integers' shape, around the axis of the blocks.
    stored: AxisSplit,
    id: ConstantId,
}

/// The blocks behind a constant, and where their lines lie in it.
#[derive(Clone)]
pub(super) struct BlockView {
    blocks: Arc<Blocks>,
    lines: AxisSplit,
    dtype: DataType,
}

impl Constant {
    /// Floats of this type, which are quantized in blocks. A 16-bit type rounds them when they are read.
    pub fn block_quantized(dtype: DataType, parts: BlockQuantization) -> Result<Self> {
        ensure!(is_narrow_float(dtype), "blocks hold f32, f16 or bf16, not {dtype}");
        let info = TensorInfo::new(dtype, parts.integers.info().shape())?;
        let blocks = Arc::new(Blocks::new(parts)?);
        BlockView { lines: blocks.stored, blocks, dtype }.into_constant(info)
    }

    /// Whether these are floats that are quantized in blocks. Anything that is derived from them takes several times
    /// their memory.
    pub fn is_block_quantized(&self) -> bool {
        self.bytes_in_blocks().is_some()
    }

    /// The size of the integers, scales and zero points, if these are floats that are quantized in blocks.
    pub fn bytes_in_blocks(&self) -> Option<usize> {
        let blocks = (0..self.info().rank()).find_map(|axis| self.blocks_along(axis))?;
        let bytes = |part: &Constant| part.info().byte_len().div_ceil(8 / part.stored_bits());
        Some(blocks.parts.constants().iter().map(bytes).sum())
    }

    /// The blocks that these floats are quantized in, if they divide this axis.
    pub fn blocks_along(&self, axis: usize) -> Option<&Blocks> {
        self.view_along(axis).map(|view| &*view.blocks)
    }

    /// A constant keeps its encoding when it is reinterpreted, so this checks that the view still describes it.
    fn view_along(&self, axis: usize) -> Option<&BlockView> {
        let Some(Encoding::Blocks(view)) = self.encoding() else { return None };
        let info = self.info();
        (axis < info.rank() && info.dtype() == view.dtype && info.shape().around(axis) == view.lines)
            .then_some(view)
    }

    /// The `output` of a layer on this constant, still in blocks, if the layer keeps each block in one piece.
    ///
    /// Casts do not add up: one to `f32` gives the floats as they were before any rounding.
    pub(crate) fn blocks_through(&self, layer: &Layer, output: &TensorInfo) -> Result<Option<Self>> {
        let find = |axis| Some((axis, self.view_along(axis)?));
        let Some((axis, view)) = (0..self.info().rank()).find_map(find) else { return Ok(None) };
        let view = match *layer {
            Layer::Cast(dtype) if is_narrow_float(dtype) => BlockView { dtype, ..view.clone() },
            Layer::Transpose(ref transpose)
                if transpose.sources.iter().filter(|&&s| s != axis).is_sorted() =>
            {
                let moved_axis = transpose.inverse().sources[axis];
                BlockView { lines: output.shape().around(moved_axis), ..view.clone() }
            }
            Layer::Reshape(_) if view.lines.inner == 1 => {
                let parts = view.blocks.with_other_lines(output.shape())?;
                return parts.map(|parts| Self::block_quantized(view.dtype, parts)).transpose();
            }
            _ => return Ok(None),
        };
        view.into_constant(output.clone()).map(Some)
    }
}

fn is_narrow_float(dtype: DataType) -> bool {
    matches!(dtype, DataType::F32 | DataType::F16 | DataType::BF16)
}

impl BlockView {
    fn into_constant(self, info: TensorInfo) -> Result<Constant> {
        let recipe = (self.blocks.id, self.lines.inner);
        let sources = self.blocks.parts.constants();
        Constant::encoded(info.clone(), recipe, &sources, Encoding::Blocks(self.clone()), move || {
            let mut tensor = Tensor::zeros(info.clone())?;
            with_element!(info.dtype(), T => self.dequantize(tensor.values_mut::<T>()?))?;
            Ok(tensor)
        })
    }

    fn dequantize<T: Element>(&self, floats: &mut [T]) -> Result<()> {
        /// Where lines are columns, taking several at once uses the whole of each cache line.
        const LINES_AT_ONCE: usize = 16;

        if floats.is_empty() {
            return Ok(());
        }
        let (blocks, data) = (&self.blocks, self.blocks.read()?);
        let AxisSplit { len, inner, .. } = self.lines;
        let mut codes = vec![0; LINES_AT_ONCE.min(blocks.lines()) * len];
        for first in (0..blocks.lines()).step_by(LINES_AT_ONCE) {
            let lines = first..blocks.lines().min(first + LINES_AT_ONCE);
            data.copy_codes(lines.clone(), &mut codes, len);
            for (line, codes) in lines.zip(codes.chunks(len)) {
                let mut floats =
                    floats[line / inner * len * inner + line % inner..].iter_mut().step_by(inner);
                for (block, codes) in codes.chunks(blocks.block_size()).enumerate() {
                    let (scale, zero_point) = (data.scale(line, block), data.zero_point(line, block));
                    for (&code, float) in codes.iter().zip(&mut floats) {
                        let level = match blocks.codebook() {
                            Some(levels) => levels[usize::from(code)],
                            None => f32::from(code) - zero_point,
                        };
                        *float = T::from_f64((level * scale).into());
                    }
                }
            }
        }
        Ok(())
    }
}

impl<Part> BlockQuantization<Part> {
    /// Checks that the scales and zero points fit the blocks.
    pub(crate) fn check_shapes<'a>(&'a self, info: impl Fn(&'a Part) -> &'a TensorInfo) -> Result<()> {
        let (integers, axis, block_size) = (info(&self.integers), self.axis, self.block_size);
        ensure!(axis < integers.rank(), "{integers} has no axis {axis} to divide into blocks");
        ensure!(block_size > 0, "the block size must not be zero");
        let shape = integers.shape().with(axis, integers.shape()[axis].div_ceil(block_size))?;
        for (name, part) in [("scales", Some(&self.scales)), ("zero points", self.zero_points.as_ref())] {
            let Some(info) = part.map(&info) else { continue };
            let fits = (*info.shape() == shape || info.is_single()) && !info.is_quantized();
            ensure!(fits, "{integers} in blocks of {block_size} needs {name} of shape {shape}, not {info}");
        }
        Ok(())
    }
}

impl BlockQuantization {
    /// Whether the types are ones that blocks of these floats can have.
    pub(crate) fn can_hold(&self, floats: DataType) -> bool {
        matches!(self.integers.info().dtype(), DataType::U8 | DataType::I8)
            && [floats, self.scales.info().dtype()].into_iter().all(is_narrow_float)
    }

    fn constants(&self) -> Vec<Constant> {
        [&self.integers, &self.scales].into_iter().chain(&self.zero_points).cloned().collect()
    }
}

impl Blocks {
    fn new(parts: BlockQuantization) -> Result<Self> {
        let BlockQuantization { axis, block_size, codebook, .. } = parts;
        let integers = parts.integers.info();
        let is_bytes = matches!(integers.dtype(), DataType::U8 | DataType::I8) && !integers.is_quantized();
        ensure!(is_bytes, "blocks are made of plain u8 or i8, not of {integers}");
        parts.check_shapes(Constant::info)?;
        let stored = integers.shape().around(axis);
        ensure!(is_narrow_float(parts.scales.info().dtype()), "scales cannot be {}", parts.scales.info());
        let is_indices = integers.dtype() == DataType::U8 && parts.integers.stored_bits() == 4;
        ensure!(
            codebook.is_none() || (is_indices && parts.zero_points.is_none()),
            "a codebook needs unsigned integers of 4 bits, and no zero points"
        );

        // Shapes are left out, so that a table and a product that view the same bytes differently share an id.
        let contents =
            Vec::from_iter(parts.constants().iter().map(|part| (part.bytes_id(), part.info().dtype())));
        let codebook = codebook.map(|levels| levels.map(f32::to_bits));
        let id = ConstantId::of((contents, codebook, stored.len, stored.inner, block_size));
        Ok(Self { parts, stored, id })
    }

    /// The same blocks in a shape whose lines have another length, if whole blocks fill the old lines and the new.
    /// Exporters write `[outputs, blocks, block_size]`, and then reshape that to a matrix.
    fn with_other_lines(&self, shape: &Shape) -> Result<Option<BlockQuantization>> {
        let (block_size, line_len) = (self.block_size(), shape.last().copied().unwrap_or(1));
        let are_whole = [self.line_len(), line_len].iter().all(|len| len.is_multiple_of(block_size));
        if self.stored.inner != 1 || line_len == self.line_len() || !are_whole {
            return Ok(None);
        }
        let Some(axis) = shape.rank().checked_sub(1) else { return Ok(None) };
        let reshaped = |part: &Constant, shape: &Shape| part.reinterpreted(part.info().with_shape(shape)?);
        let blocks_shape = shape.with(axis, line_len / block_size)?;
        let for_each_block = |part: &Constant| {
            if part.info().is_single() { Ok(part.clone()) } else { reshaped(part, &blocks_shape) }
        };
        Ok(Some(BlockQuantization {
            integers: reshaped(&self.parts.integers, shape)?,
            scales: for_each_block(&self.parts.scales)?,
            zero_points: self.parts.zero_points.as_ref().map(for_each_block).transpose()?,
            axis,
            ..self.parts
        }))
    }

    /// The key under which to store anything prepared from these. Transposed, reshaped and widened views share it.
    pub fn id(&self) -> ConstantId {
        self.id
    }

    /// How many lines there are.
    pub fn lines(&self) -> usize {
        self.stored.outer * self.stored.inner
    }

    /// The elements in a line.
    pub fn line_len(&self) -> usize {
        self.stored.len
    }

    /// The elements in a block.
    pub fn block_size(&self) -> usize {
        self.parts.block_size
    }

    /// The width of the integers: 2, 4 or 8.
    pub fn bits(&self) -> usize {
        self.parts.integers.stored_bits()
    }

    /// See [`BlockQuantization::codebook`].
    pub fn codebook(&self) -> Option<&[f32; 16]> {
        self.parts.codebook.as_ref()
    }

    /// How many consecutive elements of a line vector code takes at once: a *group*, which lies within one block.
    ///
    /// That is a power of two from 16 to 256. It is `None` if none divides the blocks.
    pub fn group_size(&self) -> Option<usize> {
        const SIZES: [usize; 5] = [256, 128, 64, 32, 16];
        /// For a block that is a whole line of awkward length, which is then padded.
        const DEFAULT_SIZE: usize = 32;

        let dividing = |len: usize| SIZES.into_iter().find(|&size| len.is_multiple_of(size));
        if self.block_size() >= self.line_len() && !SIZES.contains(&self.block_size()) {
            Some(dividing(self.line_len()).unwrap_or(DEFAULT_SIZE))
        } else {
            dividing(self.block_size())
        }
    }

    /// Makes the contents available, still packed. This is real work: do it once.
    pub fn read(&self) -> Result<BlockData> {
        Ok(BlockData {
            codes: self.parts.integers.read_codes()?,
            scales: self.parts.scales.read()?,
            zero_points: self.parts.zero_points.as_ref().map(Constant::read).transpose()?,
            stored: self.stored,
            blocks_per_line: self.stored.len.div_ceil(self.block_size()),
        })
    }
}

/// The contents of [`Blocks`]. Each float is `(code - zero_point) * scale`, where a *code* is an integer's distance
/// from the least that its type can hold: from 0 to 15 for any of 4 bits.
///
/// Methods panic on a line or a block that does not exist.
pub struct BlockData {
    codes: Codes,
    scales: ConstantData,
    zero_points: Option<ConstantData>,
    stored: AxisSplit,
    blocks_per_line: usize,
}

impl BlockData {
    /// Writes the codes of these lines, each `stride` bytes after the one before.
    pub fn copy_codes(&self, lines: Range<usize>, codes: &mut [u8], stride: usize) {
        const MAX_COLUMNS: usize = 64;

        let AxisSplit { len, inner, .. } = self.stored;
        let mut line = lines.start;
        while line < lines.end {
            let codes = &mut codes[(line - lines.start) * stride..];
            let start = line / inner * len * inner + line % inner;
            if inner == 1 {
                self.codes.copy_to(start, &mut codes[..len]);
                line += 1;
                continue;
            }
            // The lines are columns, so neighbouring ones are unpacked together, a row at a time.
            let columns = (lines.end - line).min(inner - line % inner).min(MAX_COLUMNS);
            let row = &mut [0; MAX_COLUMNS][..columns];
            for position in 0..len {
                self.codes.copy_to(start + position * inner, row);
                row.iter().enumerate().for_each(|(column, &code)| codes[column * stride + position] = code);
            }
            line += columns;
        }
    }

    /// The scale of one block of a line.
    #[inline]
    pub fn scale(&self, line: usize, block: usize) -> f32 {
        self.parameter(&self.scales, line, block)
    }

    /// The code that stands for zero in one block of a line. It need not be whole.
    #[inline]
    pub fn zero_point(&self, line: usize, block: usize) -> f32 {
        let stated = self.zero_points.as_ref().map_or(0.0, |points| self.parameter(points, line, block));
        stated + f32::from(self.codes.offset())
    }

    #[inline]
    fn parameter(&self, values: &ConstantData, line: usize, block: usize) -> f32 {
        let (dtype, bytes) = (values.info().dtype(), values.bytes());
        let index = match self.stored.inner {
            _ if bytes.len() == dtype.size() => 0,
            1 => line * self.blocks_per_line + block,
            inner => (line / inner * self.blocks_per_line + block) * inner + line % inner,
        };
        with_element!(dtype, T => Element::to_f64(bytemuck::cast_slice::<u8, T>(bytes)[index]) as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BitPacking;
    use crate::layer::Transpose;

    /// Two lines of three signed 4-bit integers, in blocks of two.
    fn parts() -> Result<BlockQuantization> {
        let bytes = Tensor::from_slice(&[3], &[0xF1u8, 0x28, 0x73])?.into();
        Ok(BlockQuantization {
            integers: Constant::packed(
                TensorInfo::new(DataType::I8, &[2, 3])?,
                &bytes,
                BitPacking::dense(4),
            )?,
            scales: Tensor::from_slice(&[2, 2], &[1.0f32, 0.5, 2.0, 10.0])?.into(),
            zero_points: Some(Tensor::from_slice(&[2, 2], &[0i8, -2, 1, 7])?.into()),
            codebook: None,
            axis: 1,
            block_size: 2,
        })
    }

    #[test]
    fn each_block_has_its_scale_and_zero_point() -> Result<()> {
        let rows = Constant::block_quantized(DataType::F32, parts()?)?;
        assert_eq!(rows.read()?.values::<f32>()?, [1.0, -1.0, -3.0, 2.0, 4.0, 0.0]);

        let scales = Tensor::from_slice(&[1, 3], &[1.0f32, 2.0, 3.0])?.into();
        let down_columns = BlockQuantization { axis: 0, scales, zero_points: None, ..parts()? };
        let columns = Constant::block_quantized(DataType::F32, down_columns)?;
        assert_eq!(columns.read()?.values::<f32>()?, [1.0, -2.0, -24.0, 2.0, 6.0, 21.0]);
        Ok(())
    }

    #[test]
    fn views_share_the_blocks_while_they_keep_the_lines() -> Result<()> {
        let halves = Constant::block_quantized(DataType::F16, parts()?)?;
        let info = |dims: &[usize]| TensorInfo::new(DataType::F32, dims);
        let wide = halves.blocks_through(&Layer::Cast(DataType::F32), &info(&[2, 3])?)?.unwrap();
        let transposed =
            wide.blocks_through(&Transpose::from_sources(&[1, 0]).into(), &info(&[3, 2])?)?.unwrap();
        assert_eq!(transposed.read()?.values::<f32>()?, [1.0, 2.0, -1.0, 4.0, -3.0, 0.0]);

        let id = |constant: &Constant, axis| constant.blocks_along(axis).map(Blocks::id);
        assert!(id(&halves, 1).is_some() && id(&halves, 0).is_none());
        assert_eq!(id(&transposed, 0), id(&halves, 1));
        assert_eq!(id(&wide.reinterpreted(info(&[1, 2, 3])?)?, 2), id(&halves, 1));
        assert!(!wide.reinterpreted(info(&[3, 2])?)?.is_block_quantized());
        Ok(())
    }

    #[test]
    fn a_reshape_may_join_lines_of_whole_blocks() -> Result<()> {
        let scales = Tensor::from_slice(&[2, 1], &[1.0f32, 10.0])?.into();
        let parts = BlockQuantization { scales, zero_points: None, block_size: 3, ..parts()? };
        let lines = Constant::block_quantized(DataType::F32, parts)?;
        let reshaped = |dims: &[usize]| {
            lines.blocks_through(&Layer::Reshape(vec![]), &TensorInfo::new(DataType::F32, dims)?)
        };
        let joined = reshaped(&[1, 6])?.unwrap();
        assert_eq!(joined.blocks_along(1).map(Blocks::line_len), Some(6));
        assert_eq!(joined.read()?.values::<f32>()?, [1.0, -1.0, -8.0, 20.0, 30.0, 70.0]);
        assert!(reshaped(&[3, 2])?.is_none());
        Ok(())
    }

    #[test]
    fn scales_must_fit_the_blocks() -> Result<()> {
        let error = Constant::block_quantized(DataType::F32, BlockQuantization { block_size: 3, ..parts()? });
        assert!(error.unwrap_err().to_string().contains("needs scales of shape [2, 1]"));
        Ok(())
    }
}
