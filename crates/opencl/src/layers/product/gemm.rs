//! Every product but the depthwise ones, as tiles of a matrix product. `gemm.cl` has a diagram of the tiles.

use inferrite_core::Result;

use super::problem::{ImplicitIm2col, ProductKind};
use super::tiles::{GemmTile, GemmVariant, Hardware, variants};
use super::{ProductChain, QuantBuffers};
use crate::codegen::{
    AccessPattern, BufferRef, Epilogue, Kernel, KernelSequence, TypedBuffer, files, stored_type,
};
use crate::driver::{HOPPER_GROUPS_MACRO, WorkSize};
use crate::layers::width_dividing;

/// What every variant of a product reads. Both operands are rows of whole chunks.
pub(super) struct PackedOperands {
    pub input: BufferRef,
    pub weights: BufferRef,
    /// The weights' zero point for each output channel, unless all are zero.
    weight_zero_points: Option<BufferRef>,
    quant_buffers: QuantBuffers,
}

impl ProductChain<'_> {
    pub(super) fn gemm(self) -> Result<KernelSequence> {
        let mut packing = KernelSequence::unnamed(self.problem.term_type());
        let operands = self.pack_operands(&mut packing)?;
        self.fastest_of(&variants(self.problem, self.chain.device()), |variant| {
            self.append_variant(packing.clone(), variant, &operands)
        })
    }

    /// The product with `weights` that the kernels of `unpacking` leave in rows of whole chunks. It takes the variant
    /// that suits `typical_rows`, however many it has.
    pub(super) fn gemm_after(
        self,
        mut unpacking: KernelSequence,
        weights: BufferRef,
        typical_rows: usize,
    ) -> Result<KernelSequence> {
        let operands = PackedOperands { weights, ..self.pack_operands(&mut unpacking)? };
        let mut typical = self.problem.clone();
        typical.rows = typical_rows;
        self.fastest_of(&variants(&typical, self.chain.device()), |variant| {
            self.append_variant(unpacking.clone(), variant, &operands)
        })
    }

    /// Packs constant weights now. For the other operands, any kernels that pack them join the sequence.
    pub(super) fn pack_operands(self, sequence: &mut KernelSequence) -> Result<PackedOperands> {
        let problem = self.problem;
        let width = problem.terms_per_chunk();
        let mut quant_buffers = QuantBuffers::default();
        let input = self.packed_input(sequence, problem.input, width, &mut quant_buffers)?;
        let weights = match self.weights().constant {
            Some(constant) => self.packed_weights(constant)?,
            None => self.packed_operand(sequence, self.weights(), problem.weights, width),
        };
        let mut weight_zero_points = None;
        if problem.kind != ProductKind::Float
            && let Some(constant) = self.weights().constant
        {
            quant_buffers.weight_sums = Some(self.weight_sums(constant)?);
            let zero_points = self.signed_zero_points();
            if zero_points.iter().any(|&zero_point| zero_point != 0) {
                weight_zero_points = Some(BufferRef::table(&zero_points));
            }
        }
        Ok(PackedOperands { input, weights, weight_zero_points, quant_buffers })
    }

    /// Appends the kernels that multiply in one way.
    fn append_variant(
        self,
        mut sequence: KernelSequence,
        variant: GemmVariant,
        operands: &PackedOperands,
    ) -> Result<KernelSequence> {
        let GemmVariant { tile, parts } = variant;
        sequence.record.algorithm = variant.to_string().into();
        if tile.hardware == Hardware::TensorCores {
            sequence.record.instruction_set = "mma.sync".into();
        } else if tile.hardware == Hardware::Warpgroups {
            sequence.record.instruction_set = "wgmma".into();
        } else {
            self.record_chunk_products(&mut sequence.record);
        }
        let kernel = self.gemm_kernel(variant, operands);
        self.append_with_epilogue(sequence, kernel, parts, tile.hardware.neighbouring_columns(), operands)
    }

    /// Appends a kernel that has each sum in so many `parts`, and can hand its epilogue so many columns at once.
    pub(super) fn append_with_epilogue(
        self,
        mut sequence: KernelSequence,
        mut kernel: Kernel,
        parts: usize,
        neighbouring_columns: usize,
        operands: &PackedOperands,
    ) -> Result<KernelSequence> {
        if parts == 1 {
            let width = width_dividing(self.problem.columns, neighbouring_columns);
            self.add_epilogue(&mut kernel, width, &operands.quant_buffers)?;
            return Ok(sequence.then(kernel));
        }

        // Each part stores its raw sums in scratch memory. A second kernel adds them up, and has the real
        // epilogue.
        let width = width_dividing(self.problem.columns, 4);
        let outputs = self.chain.output().elements();
        let sum_type = self.sum_type();
        let partial_sums = sequence.allocate_scratch(parts * outputs * sum_type.size());
        Epilogue::new(&mut kernel, width, stored_type(sum_type)).finish_into(
            "result",
            sum_type,
            partial_sums.clone(),
        );

        let mut combine = self.chain.kernel_over_output("combine", files::COMBINE, width);
        combine.pass_int("parts", parts).pass_vectors("x", &TypedBuffer::new(partial_sums, sum_type), width);
        self.add_epilogue(&mut combine, width, &operands.quant_buffers)?;
        Ok(sequence.then(kernel).then(combine))
    }

    /// The kernel of `gemm.cl`, without an epilogue.
    fn gemm_kernel(self, GemmVariant { tile, parts }: GemmVariant, operands: &PackedOperands) -> Kernel {
        let problem = self.problem;
        let work = WorkSize { groups: tile.count_in(problem) * parts, group_size: tile.group_size() };
        let mut kernel = Kernel::new("gemm", files::GEMM, work);
        if tile.hardware == Hardware::Portable {
            self.include_chunk_products(&mut kernel);
        }
        define_tile(&mut kernel, &tile);
        kernel.define_term_type(problem.term_type());

        kernel.pass_input("x", "uint4", operands.input.clone());
        kernel.pass_input("w", "uint4", operands.weights.clone());
        kernel
            .pass_int("rows", problem.rows)
            .pass_int("columns", problem.columns)
            .pass_int("depth", problem.depth());
        kernel.pass_divisor("row_tiles", problem.rows.div_ceil(tile.rows));
        kernel.pass_divisor("column_tiles", problem.columns.div_ceil(tile.columns));
        kernel.define_flag("SPLIT", parts > 1).pass_divisor("parts", parts);
        kernel.pass_int("part_size", self.chain.output().elements());
        kernel.pass_int("steps", tile.steps_in(problem).div_ceil(parts));
        self.pass_layout(&mut kernel, operands);
        kernel
    }

    /// Gives a kernel the matrices' strides, the weights' zero points and the window.
    pub(super) fn pass_layout(self, kernel: &mut Kernel, operands: &PackedOperands) {
        let problem = self.problem;
        self.pass_matrix_strides(kernel);

        kernel.define_flag("HAS_WEIGHT_ZERO_POINTS", operands.weight_zero_points.is_some());
        kernel.define_flag("WINDOWED", problem.im2col.is_some());
        if let Some(zero_points) = &operands.weight_zero_points {
            kernel.pass_input("w_zero_points", "int", zero_points.clone());
        }
        if let Some(im2col) = &problem.im2col {
            self.pass_window(kernel, im2col, &operands.quant_buffers);
        }
    }

    /// Says where each product's matrices start, and how far apart their rows are.
    ///
    /// The kernel counts `x` in chunks, `w` in columns and `y` in elements.
    fn pass_matrix_strides(self, kernel: &mut Kernel) {
        let problem = self.problem;
        let chunks = problem.chunks_per_tap();
        if problem.groups > 1 {
            // The groups lie side by side in each row.
            kernel.define_access("x_matrix", &AccessPattern::new(&[problem.groups], &[chunks]));
            kernel.define_access("w_matrix", &AccessPattern::new(&[problem.groups], &[problem.columns]));
            kernel.pass_int("y_matrix", problem.columns);
        } else {
            let matrices =
                |shape, size| AccessPattern::broadcast(shape, &problem.batch.output).of_records(size);
            kernel.define_access("x_matrix", &matrices(&problem.batch.input, problem.rows * chunks));
            kernel.define_access("w_matrix", &matrices(&problem.batch.weights, problem.columns));
            kernel.pass_int("y_matrix", problem.rows * problem.columns);
        }
        kernel
            .pass_int("x_pitch", problem.groups * chunks)
            .pass_int("y_pitch", problem.groups * problem.columns);
    }

    /// Gives the kernel what `WINDOWED` needs.
    fn pass_window(self, kernel: &mut Kernel, im2col: &ImplicitIm2col, quant_buffers: &QuantBuffers) {
        kernel.define_flag("TRANSPOSED", im2col.crop.is_some());
        kernel.pass_divisor("channels", self.problem.chunks_per_tap());
        kernel.pass_divisor("taps_x", im2col.window.horizontal.kernel);
        self.define_zero_point(kernel, quant_buffers);
        let crop = im2col.crop.unwrap_or_default();
        for ((letter, axis), crop) in im2col.window.lettered().into_iter().zip([crop.top, crop.left]) {
            kernel.pass_int(&format!("inputs_{letter}"), axis.input);
            kernel.pass_divisor(&format!("outputs_{letter}"), axis.output);
            kernel.pass_divisor(&format!("stride_{letter}"), axis.stride);
            kernel.pass_int(&format!("dilation_{letter}"), axis.dilation);
            kernel.pass_signed(&format!("before_{letter}"), axis.pad_before as isize - crop);
        }
    }
}

/// Includes the files that multiply a tile, and defines its sizes.
fn define_tile(kernel: &mut Kernel, tile: &GemmTile) {
    kernel.include(files::ASYNC_COPY).include(files::GEMM_TILE);
    match tile.hardware {
        Hardware::Portable => kernel.include(files::GEMM_PORTABLE),
        Hardware::TensorCores => kernel.include(files::MMA).include(files::GEMM_TENSOR),
        Hardware::Warpgroups => define_wgmma(kernel.include(files::GEMM_WARPGROUP), tile),
    };
    kernel
        .define("TILE_ROWS", tile.rows)
        .define("TILE_COLUMNS", tile.columns)
        .define("TILE_DEPTH", tile.depth);
    kernel.define("ITEM_ROWS", tile.item_rows).define("ITEM_COLUMNS", tile.item_columns);
    kernel.define("STAGES", tile.stages);
    kernel.define_flag("IN_BACKGROUND", tile.hardware == Hardware::Warpgroups);
}

/// Defines the parts of the assembly in `gemm_warpgroup.cl`, which names each of a work-item's sums in two rows.
fn define_wgmma<'a>(kernel: &'a mut Kernel, tile: &GemmTile) -> &'a mut Kernel {
    let count = 2 * tile.item_columns;
    let sums: Vec<_> = (0..count).map(|operand| format!("%{operand}")).collect();
    let pairs: Vec<_> = (0..tile.item_columns).step_by(2).map(|j| format!("DO(i, {j})")).collect();
    kernel.define(HOPPER_GROUPS_MACRO, tile.resident_groups());
    kernel.define("WGMMA_SHAPE", format!("\"m64n{}k16\"", tile.columns));
    kernel.define("WGMMA_OPERANDS", format!("\"{{{}}}, %{count}, %{}\"", sums.join(", "), count + 1));
    kernel.define("EACH_PAIR(DO, i)", pairs.join(", "))
}
