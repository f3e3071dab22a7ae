//! A matrix product with weights in blocks. Its activations are never rounded.
//!
//! | Rows | Method |
//! |---|---|
//! | One, as in a decoder's step | `block_product.cl`, with tiles of one row. It is bound by reading the weights |
//! | Several | The same with tiles of [`TILE_ROWS`], which unpacks each weight once for all of those |
//! | Many, of 16 bits, with tensor cores | `block_unpack.cl` into scratch memory, and then the dense product |
//!
//! Within each of these the number of rows changes only arguments, so prompts of new lengths compile nothing.

use inferrite_core::backend::{Operand, Operation, Unsupported};
use inferrite_core::layer::MatMul;
use inferrite_core::{Blocks, DataType, Layer, Result};

use super::PackedInput;
use super::weights::{CHUNK_BYTES, Layout, PANEL_LINES};
use crate::codegen::{AccessPattern, Epilogue, Kernel, KernelSequence, TypedBuffer, files, stored_type};
use crate::driver::WorkSize;
use crate::layers::ClaimedChain;
use crate::layers::limits::at_most;
use crate::{DeviceInfo, DeviceKind};

/// The rows of a tile, if there is more than one.
const TILE_ROWS: usize = 4;
/// The work-items that keep one compute unit of a GPU busy.
const ITEMS_PER_GPU_UNIT: usize = 1024;

/// One way of multiplying.
#[derive(Clone, Copy)]
enum Method {
    Packed(Tile),
    Unpacked,
}

/// The sums that one work-item of `block_product.cl` holds.
#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    /// It has one column in each. More of them load the input less often, and take more registers.
    panels: usize,
}

/// What the tests' [`forced_variant`](ClaimedChain::forced_variant) chooses from.
const ALL_METHODS: [Method; 6] = [
    Method::Packed(Tile { rows: 1, panels: 1 }),
    Method::Packed(Tile { rows: 1, panels: 2 }),
    Method::Packed(Tile { rows: 1, panels: 4 }),
    Method::Packed(Tile { rows: TILE_ROWS, panels: 2 }),
    Method::Packed(Tile { rows: TILE_ROWS, panels: 4 }),
    Method::Unpacked,
];

/// A chain whose head is such a product.
#[derive(Clone, Copy)]
struct BlockProduct<'a> {
    chain: ClaimedChain<'a>,
    matmul: &'a MatMul,
    blocks: &'a Blocks,
    layout: Layout,
    /// Those of all of the input's matrices.
    rows: usize,
}

impl<'a> ClaimedChain<'a> {
    pub(in crate::layers) fn block_product(
        self,
        matmul: &'a MatMul,
        PackedInput { blocks, .. }: PackedInput<'a>,
    ) -> Result<KernelSequence> {
        let rows = self.output().elements() / blocks.lines();
        let product = BlockProduct { chain: self, matmul, blocks, layout: Layout::of(blocks), rows };
        let method = match self.forced_variant {
            Some(index) => *ALL_METHODS.get(index).ok_or_else(|| Unsupported::setting("variant", index))?,
            None => product.fastest_method(),
        };
        match method {
            Method::Packed(tile) => product.packed(tile),
            Method::Unpacked => product.unpacked(),
        }
    }
}

/// The work-items that keep a device busy.
fn items_to_fill(device: &DeviceInfo) -> usize {
    let per_unit =
        if device.kind == DeviceKind::Cpu { device.default_group_size() } else { ITEMS_PER_GPU_UNIT };
    device.compute_units * per_unit
}

impl BlockProduct<'_> {
    fn fastest_method(self) -> Method {
        /// From here on, tensor cores gain more than it costs to write the weights out and read them again.
        const MIN_UNPACKED_ROWS: usize = 32;
        /// The most scratch memory for unpacked weights. All layers of a plan share it.
        const MAX_UNPACKED_BYTES: usize = 256 << 20;

        let device = self.chain.device();
        let weights = self.chain.head.input(1).info;
        let gains_from_tensor_cores =
            device.has_tensor_cores() && weights.dtype() != DataType::F32 && self.rows >= MIN_UNPACKED_ROWS;
        if gains_from_tensor_cores && !self.is_ragged() && weights.byte_len() <= MAX_UNPACKED_BYTES {
            return Method::Unpacked;
        }
        // A GPU that shares the host's memory is a small one, with few registers for each work-item.
        let most_panels = if device.has_unified_memory { 2 } else { 4 };
        if self.rows > 1 {
            return Method::Packed(Tile { rows: TILE_ROWS, panels: most_panels });
        }
        let chunks = self.blocks.lines() * self.layout.chunks;
        let fills_device = chunks / most_panels >= items_to_fill(device);
        Method::Packed(Tile { rows: 1, panels: if fills_device { most_panels } else { 1 } })
    }

    /// Whether the last chunk of a line has padding.
    fn is_ragged(self) -> bool {
        !self.blocks.line_len().is_multiple_of(self.layout.chunk_codes)
    }

    /// The one kernel that multiplies by the packed weights.
    fn packed(self, tile: Tile) -> Result<KernelSequence> {
        /// The most tiles in a band of rows.
        const MAX_BAND: usize = 8;

        let Self { chain, blocks, layout, rows, .. } = self;
        let group_size = chain.device().default_group_size();
        at_most("the work-items that share a panel of weights", PANEL_LINES, group_size)?;
        let row_tiles = rows.div_ceil(tile.rows);
        let bands = row_tiles.div_ceil(MAX_BAND);
        let band = row_tiles.div_ceil(bands);
        let column_tiles = layout.panels.div_ceil(tile.panels);
        let items_per_slice = bands * band * column_tiles * PANEL_LINES;
        let slices = self.slices(items_per_slice);
        let work = WorkSize { groups: (items_per_slice * slices).div_ceil(group_size), group_size };

        let mut kernel = Kernel::new("block_product", files::BLOCK_PRODUCT, work);
        kernel.define("ROWS", tile.rows).define("PANELS", tile.panels);
        kernel.pass_int("rows", rows).pass_int("columns", blocks.lines());
        kernel.pass_int("slice_bits", slices.ilog2() as usize);
        kernel.pass_divisor("column_tiles", column_tiles).pass_divisor("band", band);
        self.pass_input(&mut kernel);
        chain.pass_block_weights(&mut kernel, blocks)?;

        let mut epilogue = Epilogue::new(&mut kernel, 1, "float");
        let number = match chain.head.optional(2) {
            Some(bias) => format!("result + {}", epilogue.read_number("bias", bias, chain.output().shape())),
            None => "result".to_owned(),
        };
        chain.finish_with_number(epilogue, &number)?;
        let algorithm = format!("{}-bit weights, {}x{}", blocks.bits(), tile.rows, tile.panels * PANEL_LINES);
        Ok(KernelSequence::new(algorithm, DataType::F32).then(kernel))
    }

    /// How many work-items share each line: a power of two, and enough to fill the device if the lines are long enough.
    fn slices(self, items_per_slice: usize) -> usize {
        let device = self.chain.device();
        let wanted = items_to_fill(device).div_ceil(items_per_slice).min(self.layout.chunks);
        wanted.next_power_of_two().min(device.default_group_size() / PANEL_LINES)
    }

    /// Passes `x`, and says how its rows are read.
    fn pass_input(self, kernel: &mut Kernel) {
        let input = self.chain.input();
        let depth = self.blocks.line_len();
        let shape = input.info.shape();
        let (row_starts, element_stride) = if self.matmul.transpose_a {
            let height = shape[shape.rank() - 1];
            (AccessPattern::new(&[self.rows / height, height], &[height * depth, 1]), height)
        } else {
            (AccessPattern::new(&[self.rows], &[depth]), 1)
        };
        kernel.define("StoredFour", format!("{}4", stored_type(input.info.dtype())));
        kernel.define_flag("IN_VECTORS", element_stride == 1 && depth.is_multiple_of(4));
        kernel.define_flag("RAGGED", self.is_ragged());
        kernel.pass_numbers("x", &TypedBuffer::input(input), 1).define_access("x_row", &row_starts);
        kernel.pass_int("depth", depth).pass_int("x_step", element_stride);
    }

    /// A kernel that unpacks the weights, whose lines must not be ragged, and then those of the dense product.
    fn unpacked(self) -> Result<KernelSequence> {
        /// The dense product takes the tile that suits this many rows, so that all prompts share its programs.
        const TYPICAL_ROWS: usize = 256;

        let Self { chain, blocks, layout, .. } = self;
        let weights = chain.head.input(1);
        let info = weights.info.with_shape(&[blocks.lines(), blocks.line_len()])?;
        let mut unpacking = KernelSequence::unnamed(info.dtype());
        let unpacked = unpacking.allocate_scratch(info.byte_len());
        let panel_chunks = layout.chunks * PANEL_LINES;
        let chunks = layout.panels * panel_chunks;
        let mut kernel = Kernel::with_work_items("block_unpack", files::BLOCK_UNPACK, chain.device(), chunks);
        kernel.pass_int("lines", blocks.lines()).pass_divisor("panel_chunks", panel_chunks);
        chain.pass_block_weights(&mut kernel, blocks)?;
        let mut epilogue = Epilogue::new(&mut kernel, CHUNK_BYTES / info.dtype().size(), "float");
        let stored = epilogue.encode("result", &info);
        epilogue.finish_into(&stored, info.dtype(), unpacked.clone());

        let layer = Layer::MatMul(MatMul { transpose_b: true, ..*self.matmul });
        let mut head = Operation { layer: &layer, ..chain.head.clone() };
        head.inputs[1] = Some(Operand { info: &info, constant: None, ..weights });
        let dense = ClaimedChain { head: &head, forced_variant: None, ..chain };
        let mut sequence = dense.product_after(unpacking.then(kernel), unpacked, TYPICAL_ROWS)?;
        sequence.record.algorithm =
            format!("{}-bit weights unpacked, {}", blocks.bits(), sequence.record.algorithm).into();
        Ok(sequence)
    }
}
