//! Products with weights in blocks, and lookups in them: each format, and each way of multiplying.

use inferrite_core::backend::{Backend, PlanResources, Precision, Sequential, WeightCache};
use inferrite_core::layer::{BinaryOp, DynamicRange, Gather, MatMul};
use inferrite_core::{
    BitPacking, BlockQuantization, Constant, DataType, Result, Tensor, TensorInfo, ValueId,
};

use super::work_groups::{limited_to, uncached};
use super::{BACKEND, Case, Forced};
use crate::layers::check_allocations;

/// The number of ways of multiplying, of which the last unpacks the weights.
const METHODS: usize = 6;

#[derive(Clone, Copy)]
enum Levels {
    /// Signed integers, without zero points.
    Signed,
    OneZeroPoint,
    /// A zero point of this type for each block. Floats are not whole.
    ZeroPoints(DataType),
    Codebook,
}

#[derive(Clone, Copy)]
struct Format {
    /// The type of the weights, the scales and the activations.
    dtype: DataType,
    bits: usize,
    block_size: usize,
    levels: Levels,
}

const USUAL: Format = Format { dtype: DataType::F32, bits: 4, block_size: 32, levels: Levels::OneZeroPoint };

impl Format {
    /// Weights whose scales are powers of two, so that sums of their products with small whole numbers are exact.
    fn weights(self, dims: &[usize], axis: usize) -> Result<Constant> {
        let filled = |dtype, dims: &[usize], value: &dyn Fn(usize) -> f64| {
            Tensor::from_fn(TensorInfo::new(dtype, dims)?, value).map(Constant::from)
        };
        let is_signed = matches!(self.levels, Levels::Signed | Levels::ZeroPoints(DataType::I8));
        let info = TensorInfo::new(if is_signed { DataType::I8 } else { DataType::U8 }, dims)?;
        let bytes = [info.elements().div_ceil(8 / self.bits)];
        let bytes = filled(DataType::U8, &bytes, &|at| (at * 7919 % 509 % 256) as f64)?;
        let mut block_dims = dims.to_vec();
        block_dims[axis] = dims[axis].div_ceil(self.block_size);
        let zero_points = match self.levels {
            Levels::Signed | Levels::Codebook => None,
            Levels::OneZeroPoint => Some(Tensor::scalar(1u8 << (self.bits - 1)).into()),
            Levels::ZeroPoints(DataType::U8) => {
                Some(filled(DataType::U8, &block_dims, &|at| (at % 3) as f64)?)
            }
            Levels::ZeroPoints(dtype) => {
                Some(filled(dtype, &block_dims, &|at| (at % 7) as f64 * 0.75 - 3.0)?)
            }
        };
        let levels = std::array::from_fn(|code| (code * code) as f32 / 8.0 - 9.0);
        let parts = BlockQuantization {
            integers: Constant::packed(info, &bytes, BitPacking::dense(self.bits))?,
            scales: filled(self.dtype, &block_dims, &|at| 0.5f64.powi(at as i32 % 5))?,
            zero_points,
            codebook: matches!(self.levels, Levels::Codebook).then_some(levels),
            axis,
            block_size: self.block_size,
        };
        Constant::block_quantized(self.dtype, parts)
    }

    /// A fully connected layer with a bias, and a residual addition after it.
    fn product(self, rows: usize, depth: usize, columns: usize) -> Result<Case> {
        let mut case = Case::new();
        let x = case.input(self.dtype, &[rows, depth])?;
        let weights = case.graph.constant(self.weights(&[columns, depth], 1)?);
        let bias = case.constant(self.dtype, &[columns])?;
        let y = case.graph.layer(MatMul::FULLY_CONNECTED, [x, weights, bias])?;
        let residual = case.input(self.dtype, &[rows, columns])?;
        case.graph.layer(BinaryOp::Add, [y, residual])?;
        Ok(case)
    }
}

/// Adds a gather of some rows of a table.
fn look_up(case: &mut Case, table: ValueId, rows: &[i32]) -> Result<ValueId> {
    let indices = case.feed(Tensor::from_slice(&[rows.len()], rows)?);
    case.graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [table, indices])
}

#[test]
fn each_method_multiplies_exactly() -> Result<()> {
    // Several bands of rows, lines with more chunks than slices, and a last panel that is not full.
    let case = USUAL.product(37, 35 * 32, 45)?;
    (0..METHODS).try_for_each(|method| case.check(&Forced(method), 0.0))?;
    let halves = Format { dtype: DataType::F16, block_size: 16, ..USUAL }.product(70, 96, 72)?;
    halves.check(&*BACKEND, 0.0)?;
    halves.check(&Forced(METHODS - 1), 0.0)
}

#[test]
fn each_format_is_multiplied_exactly() -> Result<()> {
    use Levels::*;
    for (format, depth) in [
        (Format { bits: 2, block_size: 16, levels: ZeroPoints(DataType::U8), ..USUAL }, 80),
        (Format { bits: 8, block_size: 48, levels: ZeroPoints(DataType::I8), ..USUAL }, 144),
        (Format { block_size: 128, levels: ZeroPoints(DataType::F32), ..USUAL }, 300),
        (Format { block_size: 64, levels: Codebook, ..USUAL }, 128),
        (Format { dtype: DataType::BF16, block_size: 77, levels: Signed, ..USUAL }, 77),
    ] {
        format.product(1, depth, 19)?.check(&*BACKEND, 0.0)?;
    }
    Ok(())
}

#[test]
fn either_operand_may_be_transposed() -> Result<()> {
    let mut case = Case::new();
    let operands =
        [case.input(DataType::F32, &[2, 64, 3])?, case.graph.constant(USUAL.weights(&[64, 10], 0)?)];
    case.graph.layer(MatMul { transpose_a: true, ..MatMul::default() }, operands)?;
    case.check(&*BACKEND, 0.0)
}

#[test]
fn activations_are_not_rounded_even_with_permission() -> Result<()> {
    let results = [DynamicRange::PerRow, DynamicRange::PerBlock].map(|dynamic_range| {
        let mut case = Case::new();
        let x =
            case.feed(Tensor::from_fn(TensorInfo::new(DataType::F32, &[1, 64])?, |at| (at as f64).sin())?);
        let weights = case.graph.constant(USUAL.weights(&[8, 64], 1)?);
        case.graph.layer(MatMul { dynamic_range, ..MatMul::FULLY_CONNECTED }, [x, weights])?;
        case.run(&*BACKEND)
    });
    let [unrounded, permitted] = results;
    assert_eq!(unrounded?, permitted?);
    Ok(())
}

#[test]
fn the_number_of_rows_changes_no_program() -> Result<()> {
    let programs = |rows, method| -> Result<Vec<String>> {
        let case = USUAL.product(rows, 576, 576)?;
        let resources = PlanResources::default();
        let context = resources.context(Precision::F32, &Sequential);
        let kernels = BACKEND.kernels_for(&case.operations(), &context, method)?.kernels;
        Ok(Vec::from_iter(kernels.iter().map(|kernel| kernel.source_text(BACKEND.context().device()))))
    };
    for method in [None, Some(METHODS - 1)] {
        let first = programs(2, method)?;
        for rows in [3, 40, 129, 512] {
            assert!(programs(rows, method)? == first, "{rows} rows");
        }
    }
    assert_eq!(programs(1, None)?.len(), 1, "a token's product is one launch");
    Ok(())
}

#[test]
fn a_group_too_small_for_a_panel_is_declined() -> Result<()> {
    let outcome = USUAL.product(1, 64, 16)?.run(&limited_to(4, &uncached())?);
    assert!(matches!(outcome, Err(inferrite_core::Error::Unsupported(_))), "{outcome:?}");
    Ok(())
}

#[test]
fn a_tied_table_is_held_once_and_packed() -> Result<()> {
    const WORDS: usize = 256;
    const DEPTH: usize = 96;

    let mut case = Case::new();
    let table = case.graph.constant(USUAL.weights(&[WORDS, DEPTH], 1)?);
    let embedded = look_up(&mut case, table, &[7])?;
    case.graph.layer(MatMul::FULLY_CONNECTED, [embedded, table])?;

    let cache = WeightCache::default();
    let resources = PlanResources::new(&cache, usize::MAX);
    let context = resources.context(Precision::F32, &Sequential);
    let mut small_device = BACKEND.context().device().clone();
    small_device.max_allocation = WORDS * DEPTH / 2;
    let mut workloads = Vec::new();
    for operation in case.operations() {
        assert_eq!(check_allocations(&operation, &small_device), Ok(()));
        workloads.push(BACKEND.create_workload(&[operation], &context)?);
    }
    assert!(workloads.iter().all(|workload| !workload.reads.contains(&table)));
    let (codes, scales_in_f16, zero_point) = (WORDS * DEPTH / 2, WORDS * DEPTH / 32 * 2, 1);
    assert_eq!(cache.bytes(), codes + scales_in_f16 + zero_point);
    Ok(())
}

/// At sizes that Oclgrind can simulate.
mod small {
    use super::*;

    #[test]
    fn products() -> Result<()> {
        let ragged = Format { levels: Levels::ZeroPoints(DataType::U8), ..USUAL }.product(5, 44, 11)?;
        ragged.check(&*BACKEND, 0.0)?;
        let whole = USUAL.product(1, 96, 11)?;
        [0, METHODS - 1].into_iter().try_for_each(|method| whole.check(&Forced(method), 0.0))
    }

    #[test]
    fn lookups_along_and_across_the_lines() -> Result<()> {
        let format = Format { dtype: DataType::F16, levels: Levels::ZeroPoints(DataType::I8), ..USUAL };
        for axis in [1, 0] {
            let mut case = Case::new();
            let table = case.graph.constant(format.weights(&[35, 40], axis)?);
            look_up(&mut case, table, &[34, 0, -2, 9])?;
            case.check(&*BACKEND, 0.0)?;
        }
        Ok(())
    }
}
