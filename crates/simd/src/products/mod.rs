//! Convolutions, matrix products and attention: the layers of [`Layer::multiplies_matrices`].
//!
//! This module chooses algorithms, packs weights and divides the work. The loops are in
//! [`inferrite_kernels::product`], whose documentation defines *step*, *span*, *panel* and *tile*.
//!
//! A product with constant weights, and the activation and residual after it, is described by a [`FusedProduct`].
//! An algorithm turns that into a [`Stage`](stage::Stage): packed weights, and a way to compute any block of the
//! output on one thread. A workload runs one stage over the whole output, or a few of them depth-first.
//!
//! ```text
//! layer ──product.rs──> Product ──fused.rs──> FusedProduct ──algorithm.rs──> Stage ──> Workload
//!                          └───────────────────computed/────────────────────────┘
//! ```
//!
//! | A stage is one of | For |
//! |---|---|
//! | `gemm.rs` | Any product: the implicit GEMM |
//! | `winograd/` | Some 3x3 convolutions |
//! | `depthwise/` | Depthwise convolutions |
//! | `blocks.rs` | Matrix products with weights that are quantized in blocks |
//! | `dots.rs` | Floats, with fewer output channels than a vector has lanes |
//! | `computed/` | Weights that a run computes, and batches of matrices: they are packed in each run |
//! | `late_bias.rs` | Constant weights with a bias that a run computes |
//! | `trimmed.rs` | Filters with many taps that meet only padding: they are cut off |
//! | `prologue.rs` | A pointwise convolution whose input is scaled on its way in, as in squeeze-and-excite |
//!
//! | A workload is one of | It runs |
//! |---|---|
//! | `single.rs` | One stage, split over threads |
//! | `bands.rs` | A depthwise stage with the one before or after it, a few lines at a time |
//! | `concat.rs` | Several stages, each into its part of a concatenation |
//! | `dynamic.rs`, `int16.rs`, `transposed/`, `transposed_input.rs` | A `SingleStage`, with passes of their own before or after it |
//! | `attention/`, `plain.rs`, `planes/` | No stage: they call the kernels themselves |
//!
//! `row_wise.rs` shares a matrix product's stage between all numbers of rows.
//! `tied.rs` looks up embeddings in a product's packed weights.
//! `recurrent/` has the loops of LSTMs, GRUs and RNNs, whose steps are products too.
//!
//! # Reading guide: a 3x3 `int8` convolution, on an Arm core with dot products
//!
//! The layer arrives as a [`Layer::Conv`]. When a plan is made, the runtime asks [`check`] whether it is supported,
//! [`claim`] how many of the layers after it can be fused, and then [`create`] for the workload:
//!
//! | File | What happens |
//! |---|---|
//! | `product.rs`, `fused.rs` | The layer is validated, and absorbs a ReLU or a residual addition after it. Its [`Arithmetic`] is `Requantize` |
//! | `algorithm.rs` | The format is `ProductFormat::int8`, whose operands are `I8` on this tier. The algorithm is the implicit GEMM, since Winograd's needs 16-bit operands, which `sdot` does not take |
//! | `patches.rs` | Each output's patch (the input under its window) is three spans of 3 x channels bytes, and the weights are laid out to match |
//! | `weights/` | The weights, less their zero point, are packed into panels of up to 16 output channels, once for all plans |
//! | `terms.rs`, `epilogue.rs` | The input's zero point is folded into the bias, and the scales of the input, weights and output into a multiplier for each channel |
//! | `single.rs`, `partition.rs` | The output, a matrix of pixels by channels, is cut into tasks for as many threads as pay |
//!
//! If a depthwise layer follows, as in MobileNet, `bands.rs` may run the same stage in place of `single.rs`.
//!
//! In each run, each thread calls `ImplicitGemm::run` for its tasks:
//!
//! | File | What happens |
//! |---|---|
//! | `patches.rs` | For up to 128 output pixels, the input lines under them are copied to scratch with their padding, or read in place if they need none |
//! | `gemm.rs` | `multiply_to_bytes` multiplies those patches by the panels, one after the other |
//! | The kernels' `instruction/mod.rs` | `with_instruction!` turns the format into the type `Sdot`, which selects the loops that were compiled for it |
//! | The kernels' `gemm/` | Tiles of up to 6 pixels by 16 channels start from the bias, and stay in registers |
//! | The kernels' `instruction/neon/` | Each `sdot` adds four bytes of one patch to the sums of four channels |
//! | The kernels' `requantize/neon/` | The sums are scaled in `f32`, rounded, clamped and stored as bytes |
//!
//! No sum is ever split between threads, so results do not depend on their number.
//!
//! Other cores take the same path with another instruction: `smmla` with `i8mm`, three instructions for each `sdot`
//! on Armv8.0, and `vpdpbusd` with VNNI, for which the input is made unsigned as it is copied. A `uint8` model's
//! input is made signed for `sdot` likewise. Its weights seldom fit `i8` less their zero point, so they keep one,
//! and the epilogue corrects each sum for it.

mod algorithm;
mod arithmetic;
mod attention;
mod bands;
mod blocks;
mod computed;
pub(crate) mod concat;
mod conversion;
mod depthwise;
mod dots;
mod dynamic;
mod epilogue;
mod fused;
mod gemm;
mod geometry;
mod int16;
mod late_bias;
mod partition;
mod patches;
mod plain;
mod planes;
mod product;
mod prologue;
pub(crate) mod recurrent;
mod row_wise;
mod scratch;
mod single;
mod stage;
mod steps;
mod terms;
#[cfg(test)]
mod tests;
pub(crate) mod tied;
mod transposed;
mod transposed_input;
mod trimmed;
mod weights;
mod winograd;

use inferrite_core::backend::{Context, Operation, Precision, Prepared, RowWise, Unsupported};
use inferrite_core::layer::MatMul;
use inferrite_core::{Layer, Result, TensorInfo, ValueId};

use self::arithmetic::Arithmetic;
use self::bands::Fusion;
pub(crate) use self::computed::channels_first;
use self::fused::FusedProduct;
use self::geometry::Geometry;
pub(crate) use self::planes::Planar;
use self::product::Product;
pub(crate) use self::prologue::Prologue;
use self::single::SingleStage;
use self::transposed::TransposedProduct;
pub(crate) use self::weights::{PackableBlocks, PackedBlocks};
use crate::cpu::CpuModel;

/// A layer that this module supports, sorted by how it is computed.
enum Supported<'a> {
    ConstantWeights(FusedProduct<'a>),
    /// A convolution or matrix product that takes on no layers after it.
    Alone(Product<'a>),
    Transposed(TransposedProduct<'a>),
    Plain(&'a MatMul),
    Attention,
}

impl<'a> Supported<'a> {
    fn new(operation: &Operation<'a>) -> Result<Self, Unsupported> {
        match operation.layer {
            Layer::Conv(conv) => Self::of(Product::conv(conv, operation)?),
            Layer::TransposeConv(conv) => TransposedProduct::new(conv, operation).map(Self::Transposed),
            Layer::MatMul(matmul) if plain::applies(operation) => Ok(Self::Plain(matmul)),
            Layer::MatMul(matmul) => Self::of(transposed_input::avoid(Product::matmul(matmul, operation)?)),
            Layer::Attention(_) => attention::check(operation).map(|()| Self::Attention),
            other => Err(Unsupported::Operator(other.name().into())),
        }
    }

    fn of(product: Product<'a>) -> Result<Self, Unsupported> {
        let input = product.input.info;
        let is_one_stage = product.arithmetic != Arithmetic::Int16 && !product.has_transposed_input();
        match FusedProduct::new(&product) {
            Some(fused) if is_one_stage => Ok(Self::ConstantWeights(fused)),
            _ if product.arithmetic == Arithmetic::Half => Err(Unsupported::element("input", input)),
            // Over padding alone, the sums are zero unless a weight is NaN or infinite.
            _ if input.elements() == 0
                && product.geometry.multiply_adds() > 0
                && !product.weights.info.is_quantized() =>
            {
                Err(Unsupported::shape("input", input, "an image of floats must not be padding alone"))
            }
            _ => Ok(Self::Alone(product)),
        }
    }
}

/// Whether a layer that multiplies matrices is supported, and if not, why.
pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    match Supported::new(operation)? {
        // Unless the user permits less, products of `f16` are summed in `f32`. The runtime casts around them.
        Supported::ConstantWeights(product) if product.arithmetic == Arithmetic::Half => {
            Err(Unsupported::element("input", product.input.info))
        }
        _ => Ok(()),
    }
}

/// Whether a layer that multiplies matrices of `f16` is faster than in `f32`, where that precision is permitted.
pub(crate) fn is_faster_in_half(cpu: &CpuModel, operation: &Operation<'_>) -> bool {
    matches!(Supported::new(operation), Ok(Supported::ConstantWeights(product))
        if product.arithmetic == Arithmetic::Half && algorithm::is_faster_in_half(cpu, &product))
}

/// How many layers from the start of the chain will run as one workload.
pub(crate) fn claim(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
    let products = leading_products(chain, Fusion::MAX_PRODUCTS);
    let Some(first) = products.first() else {
        match chain.first().map(Supported::new) {
            Some(Ok(Supported::Alone(product))) => {
                if let Some(packed) = product.before_bias() {
                    algorithm::reserve_memory(cpu, &packed, context);
                }
            }
            Some(Ok(Supported::Transposed(product))) => return 1 + product.steps(&chain[1..]).len(),
            _ => {}
        }
        return 1;
    };
    // Claims come in the model's order, and early layers gain the most from each byte of Winograd's budget.
    algorithm::reserve_memory(cpu, first, context);
    match Fusion::find(cpu, &products, context) {
        Some(fusion) => fusion.layer_count(),
        None => first.layer_count,
    }
}

/// The workload for a chain that [`claim`] has claimed.
pub(crate) fn create(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
    for operation in chain.iter().filter(|operation| operation.layer.multiplies_matrices()) {
        if !(context.precision == Precision::F16 && is_faster_in_half(cpu, operation)) {
            check(operation)?;
        }
    }
    match Supported::new(&chain[0])? {
        Supported::Alone(product) => {
            let of_rows = match product.arithmetic {
                Arithmetic::Int16 => int16::create(cpu, &product, context)?,
                _ => with_stage(
                    cpu,
                    product.stage(cpu, context)?,
                    product.arithmetic,
                    &product.geometry,
                    product.input.info,
                    context,
                ),
            };
            Ok(match &product.matmul {
                Some((matmul, dims)) => transposed_input::before(
                    cpu,
                    (matmul, dims),
                    product.input.info,
                    of_rows,
                    context.executor,
                ),
                None => of_rows,
            })
        }
        Supported::Transposed(product) => transposed::create(cpu, &product, &chain[1..], context),
        Supported::Plain(matmul) => plain::create(cpu, matmul, &chain[0], context),
        Supported::Attention => attention::create(cpu, &chain[0], context),
        Supported::ConstantWeights(_) => match &leading_products(chain, usize::MAX)[..] {
            [product] => {
                let stage = (SingleStage::new(cpu, product, context)?, product.reads());
                Ok(with_stage(cpu, stage, product.arithmetic, &product.geometry, product.input.info, context))
            }
            products => bands::create(cpu, products, context),
        },
    }
}

/// The workload of one stage and the tensors that it reads, after any dynamic quantization of its input.
fn with_stage(
    cpu: &CpuModel,
    (stage, reads): (SingleStage, Vec<ValueId>),
    arithmetic: Arithmetic,
    geometry: &Geometry,
    input: &TensorInfo,
    context: &Context<'_>,
) -> Prepared {
    let Arithmetic::Dynamic { pixels_per_scale } = arithmetic else { return stage.into_prepared(reads) };
    dynamic::create(cpu, (stage, reads), input, pixels_per_scale * geometry.input_channels, context.executor)
}

/// The row-wise form of a claimed chain that starts with a `MatMul`, if its weights are constant.
pub(crate) fn create_row_wise(
    cpu: &CpuModel,
    chain: &[Operation<'_>],
    context: &Context<'_>,
) -> Result<Option<Box<dyn RowWise>>> {
    match leading_products(chain, 1).pop() {
        Some(product) if product.layer_count == chain.len() => row_wise::create(cpu, product, context),
        _ => Ok(None),
    }
}

/// Up to `limit` products with constant weights from the start of a chain, each with the layers that it absorbs,
/// and each the input of the next.
fn leading_products<'a>(mut chain: &[Operation<'a>], limit: usize) -> Vec<FusedProduct<'a>> {
    let mut products: Vec<FusedProduct<'a>> = Vec::new();
    while products.len() < limit
        && let Some((first, following)) = chain.split_first()
        && let Ok(Supported::ConstantWeights(mut product)) = Supported::new(first)
    {
        product.absorb(following);
        if let Some(previous) = products.last() {
            // The tensor between fused products never exists whole, so it cannot also serve as a residual.
            let between = previous.output.id;
            if product.input.id != between || product.residual == Some(between) {
                break;
            }
        }
        chain = &chain[product.layer_count..];
        products.push(product);
    }
    products
}
