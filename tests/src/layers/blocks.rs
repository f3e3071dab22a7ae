//! Generators of the layers that read constants which are quantized in blocks.

use inferrite_core::layer::{DynamicRange, MatMul};
use inferrite_core::{
    BitPacking, BlockQuantization, Constant, DataType, Result, Tensor, TensorInfo, ValueId,
};

use super::chains::epilogue;
use super::indexing::places;
use crate::harness::{Case, Kind, Tolerance, Values};

/// Adds floats of about this magnitude that are quantized in blocks along `axis`, in any format.
fn block_constant(
    case: &mut Case,
    dtype: DataType,
    dims: &[usize],
    axis: usize,
    block_size: usize,
    magnitude: f64,
) -> Result<ValueId> {
    let bits = case.pick(&[4, 4, 2, 8]);
    let has_codebook = bits == 4 && case.one_in(6);
    let is_signed = !has_codebook && case.flag();
    let info = TensorInfo::new(if is_signed { DataType::I8 } else { DataType::U8 }, dims)?;
    let packing = BitPacking { bits, row_padding: case.pick(&[0, 0, 1, 5]), high_first: case.one_in(6) };
    let row_len = dims[dims.len() - 1];
    let places = info.elements() / row_len * (row_len + packing.row_padding);
    let mut noise = case.noise();
    let bytes_info = TensorInfo::new(DataType::U8, &[places.div_ceil(8 / bits)])?;
    let bytes = Tensor::from_fn(bytes_info, |_| (noise() * 256.0).floor())?;

    let mut block_dims = dims.to_vec();
    block_dims[axis] = dims[axis].div_ceil(block_size);
    let half_range = f64::from(1 << (bits - 1));
    let scale_type = case.pick(&[DataType::F32, DataType::F16, DataType::BF16]);
    let scale_dims = if case.one_in(8) { &[][..] } else { &block_dims };
    let largest_scale = if has_codebook { magnitude } else { magnitude / half_range };
    let scales = case.tensor(&scale_type.into(), scale_dims, Values::within(largest_scale))?;

    let middle = if is_signed { 0.0 } else { half_range };
    let anywhere = Values::Between(middle - half_range, middle + half_range - 1.0);
    let zero_points = match case.below(4) {
        _ if has_codebook => None,
        0 => Some(case.tensor(&info.dtype().into(), &block_dims, anywhere)?),
        1 => Some(case.tensor(&DataType::F32.into(), &block_dims, anywhere)?),
        _ if is_signed => None,
        _ => Some(Tensor::scalar(middle as u8)),
    };
    let parts = BlockQuantization {
        integers: Constant::packed(info, &bytes.into(), packing)?,
        scales: scales.into(),
        zero_points: zero_points.map(Constant::from),
        codebook: has_codebook.then(|| std::array::from_fn(|_| 2.0 * noise() as f32 - 1.0)),
        axis,
        block_size,
    };
    Ok(case.graph.constant(Constant::block_quantized(dtype, parts)?))
}

/// The usual sizes, a whole line, and one that no kernel takes.
fn block_size(case: &mut Case, line_len: usize) -> usize {
    case.pick(&[32, 32, 32, 16, 64, 128, 256, 48, 1024, line_len, 5])
}

/// A product with weights in blocks, and what a backend may fuse after it. [`Kind::Dynamic`] permits rounding the
/// activations to 8 bits, and expects a backend to do so.
pub fn block_matmul(case: &mut Case, kind: Kind) -> Result<()> {
    let dynamic_range = if kind == Kind::Dynamic { DynamicRange::PerBlock } else { DynamicRange::PerRow };
    let layer = MatMul { transpose_b: !case.one_in(3), dynamic_range, ..MatMul::default() };
    // The limit on `m * k * n`.
    let budget: usize = if case.large() { 4_000_000 } else { 150_000 };
    let m = if case.one_in(3) { case.range(1..=3) } else { case.extent(budget.isqrt() / 6) };
    let k = case.extent((2 * (budget / m).isqrt()).min(2500));
    let n = case.extent((budget / m / k).min(1100));

    let element = case.element(kind, 2.0)?;
    let a_dims = if case.flag() { vec![m, k] } else { vec![1, m, k] };
    let a = case.input(&element, &a_dims, Values::UNIT)?;
    let (dims, axis) = if layer.transpose_b { ([n, k], 1) } else { ([k, n], 0) };
    let block_size = block_size(case, k);
    let b = block_constant(case, element.dtype, &dims, axis, block_size, 2.0 / (k as f64).sqrt())?;
    let bias = case.flag().then(|| case.constant(&element, &[n], Values::UNIT)).transpose()?;
    let y = case.graph.layer(layer, [Some(a), Some(b), bias])?;
    epilogue(case, y, 1)
}

/// A gather from a table in blocks, mostly of whole lines as in an embedding.
pub fn block_gather(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.pick(&[1, 1, 1, 2]);
    let dims = [case.dims_within(rank, 80), vec![case.extent(300)]].concat();
    let axis = if case.one_in(6) { 0 } else { rank };
    let (dtype, block_size) = (case.element(kind, 1.0)?.dtype, block_size(case, dims[axis]));
    let table = block_constant(case, dtype, &dims, axis, block_size, 1.0)?;
    if case.one_in(4) {
        let (layer, indices) = places(case, &dims)?;
        // With constant indices there would be no layer left to test.
        if case.graph.known(indices).is_none() {
            case.graph.layer(layer, [table, indices])?;
            return case.finish(Tolerance::ROUNDING.with_terms(1.0));
        }
    }
    let index_dims = case.dims_within(2, 200);
    let indices =
        case.input(&DataType::I64.into(), &index_dims, Values::Between(0.0, dims[0] as f64 - 1.0))?;
    case.graph.gather(table, 0, indices)?;
    // A zero point that is not whole is rounded once more.
    case.finish(Tolerance::ROUNDING.with_terms(1.0))
}
