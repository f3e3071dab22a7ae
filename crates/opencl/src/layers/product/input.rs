//! Brings operands that change between runs into the form that the kernels read: contiguous rows of whole vectors.
//!
//! Most are in that form already. Otherwise `pack.cl` copies them to scratch memory, transposing them, padding
//! their rows with zeros, or quantizing them.
//!
//! *Dynamic quantization* makes bytes of an `f32` input, for a product with quantized weights. Each part of the
//! input (an image, a row or the whole) gets the scale and zero point that cover its *range*, from its least
//! element to its greatest:
//!
//! ```text
//! reduce.cl     input          ->  a range for each part
//! pack.cl       input, ranges  ->  bytes, and a `QuantParams` for each part
//! the product   pads its window with the zero point, and its epilogue multiplies by the scale
//! ```

use inferrite_core::backend::Operand;
use inferrite_core::layer::Axes;
use inferrite_core::{DataType, Result, Shape};

use super::problem::{OperandRows, ProductKind};
use super::{ProductChain, QuantBuffers};
use crate::codegen::{
    AccessPattern, BufferRef, Kernel, KernelSequence, TypedBuffer, files, stored_type, unsigned_of_same_size,
};
use crate::layers::reduction_tree::ReductionTree;
use crate::layers::statistic::Statistic;

/// The size of `QuantParams` in `prelude.cl`: a scale and a zero point.
const QUANT_PARAMS_BYTES: usize = size_of::<f32>() + size_of::<i32>();

impl ProductChain<'_> {
    /// The input as `rows` that are padded to vectors of `width` terms. Any kernels for that join the sequence.
    ///
    /// If it has to be quantized, its scales and zero points are noted in `quant_buffers`.
    pub(super) fn packed_input(
        self,
        sequence: &mut KernelSequence,
        rows: OperandRows,
        width: usize,
        quant_buffers: &mut QuantBuffers,
    ) -> Result<BufferRef> {
        let input = self.chain.input();
        if self.problem.kind != ProductKind::DynamicallyQuantized {
            return Ok(self.packed_operand(sequence, input, rows, width));
        }
        let range_count = self.problem.dynamic_ranges.elements();
        let rows_per_range = rows.matrices * rows.rows / range_count;
        // The input is seen as a shape whose axis 1 runs through one part. Transposed, such a part is a column.
        let shape = if rows.transposed && range_count > 1 {
            Shape::new(&[rows.matrices, rows.len, rows.rows])?
        } else {
            Shape::new(&[range_count, rows_per_range * rows.len])?
        };
        let tree = ReductionTree {
            device: self.chain.device(),
            statistic: Statistic::Range,
            input: TypedBuffer::input(input),
            shape,
            axes: Axes::new([1])?,
        };
        let ranges = tree.append_to(sequence).into_scratch(sequence);

        let params = sequence.allocate_scratch(range_count * QUANT_PARAMS_BYTES);
        let (mut kernel, packed) = self.packing_kernel("quantize", sequence, rows, width, DataType::U8);
        kernel.define_flag("QUANTIZE", true).pass_input("x", "float", BufferRef::input(input));
        kernel.pass_divisor("rows_per_range", rows_per_range);
        kernel.pass_input("ranges", "float2", ranges);
        kernel.pass_output("dynamic_params", "QuantParams", params.clone());
        sequence.kernels.push(kernel);
        quant_buffers.dynamic_params = Some(params);
        Ok(packed)
    }

    /// An operand as `rows` that are padded to vectors of `width` elements: itself, or a copy that a new kernel
    /// makes.
    pub(super) fn packed_operand(
        self,
        sequence: &mut KernelSequence,
        operand: Operand<'_>,
        rows: OperandRows,
        width: usize,
    ) -> BufferRef {
        if !rows.transposed && rows.len.is_multiple_of(width) {
            return BufferRef::input(operand);
        }
        let bits = unsigned_of_same_size(operand.info.dtype());
        let (mut kernel, packed) = self.packing_kernel("pack", sequence, rows, width, bits);
        kernel.define_flag("QUANTIZE", false).pass_input("x", stored_type(bits), BufferRef::input(operand));
        sequence.kernels.push(kernel);
        packed
    }

    /// A kernel of `pack.cl` that lacks only its input, and the scratch memory that it fills.
    fn packing_kernel(
        self,
        name: &'static str,
        sequence: &mut KernelSequence,
        rows: OperandRows,
        width: usize,
        packed_type: DataType,
    ) -> (Kernel, BufferRef) {
        let OperandRows { matrices, rows, len, transposed } = rows;
        let vectors_per_row = len.div_ceil(width);
        let vectors = matrices * rows * vectors_per_row;
        let packed = sequence.allocate_scratch(vectors * width * packed_type.size());
        let (row_stride, element_stride) = if transposed { (1, rows) } else { (len, 1) };

        let mut kernel = Kernel::with_work_items(name, files::PACK, self.chain.device(), vectors);
        kernel.define_flag("ROWS_FIRST", transposed).define("WIDTH", width);
        kernel.pass_divisor("rows", matrices * rows).pass_divisor("vectors", vectors_per_row);
        kernel.pass_int("length", len).pass_int("x_step", element_stride);
        kernel.define_access("x_row", &AccessPattern::new(&[matrices, rows], &[rows * len, row_stride]));
        kernel.define_vector_type("y", packed_type, width);
        kernel.pass_output("y", stored_type(packed_type), packed.clone());
        (kernel, packed)
    }
}
