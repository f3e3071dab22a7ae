//! A concatenation of channels, whose parts the products before it write in place.
//!
//! Those products [join](inferrite_core::backend::Backend::joins) its workload. They run one after another, each into
//! its own columns of the output. Any other parts are copied.

use std::ops::Range;

use inferrite_core::backend::{Buffers, Context, Executor, Operation, Prepared, Record, Workload};
use inferrite_core::{Error, ErrorKind, Layer, Result};
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::arithmetic::Arithmetic;
use super::depthwise::Depthwise;
use super::fused::FusedProduct;
use super::single::SingleStage;
use super::{leading_products, stage};
use crate::cpu::CpuModel;
use crate::parallel::Split;

/// A concatenation of more parts is copied, since finding each one's producer takes quadratic time.
const MAX_PARTS: usize = 64;

/// Whether `producer` is a convolution that can write its part of the concatenation that `reader` is.
pub(crate) fn joins(producer: &[Operation<'_>], reader: &[Operation<'_>]) -> bool {
    let [concat @ Operation { layer: Layer::Concat(axis), .. }] = reader else { return false };
    let Some(product) = only_convolution(producer) else { return false };
    let uses = concat.inputs.iter().flatten().filter(|part| part.id == product.output.id).count();
    axis + 1 == concat.output().info.rank() && concat.inputs.len() <= MAX_PARTS && uses == 1
}

/// The convolution that is all of a chain, if it is one stage that can leave gaps between its pixels.
fn only_convolution<'a>(chain: &[Operation<'a>]) -> Option<FusedProduct<'a>> {
    chain.first().filter(|first| matches!(first.layer, Layer::Conv(_)))?;
    leading_products(chain, 1).pop().filter(|product| {
        product.layer_count == chain.len()
            && matches!(product.arithmetic, Arithmetic::Float | Arithmetic::Requantize { .. })
            && !Depthwise::applies(product)
    })
}

/// Whether a workload's operations are a concatenation and what has joined it.
pub(crate) fn is_joined(operations: &[Operation<'_>]) -> bool {
    matches!(operations, [_, .., Operation { layer: Layer::Concat(_), .. }])
}

struct InPlaceConcat {
    isa: Isa,
    pixels: usize,
    parts: Vec<Part>,
}

struct Part {
    /// Its bytes in each pixel of the output.
    columns: Range<usize>,
    /// The first of the workload's inputs that are this part's.
    first_input: usize,
    source: Source,
}

enum Source {
    Product(SingleStage),
    Copy(Split),
}

/// The workload of operations that are [joined](is_joined).
pub(crate) fn create(
    cpu: &CpuModel,
    operations: &[Operation<'_>],
    context: &Context<'_>,
) -> Result<Prepared> {
    let not_joined = || Error::new(ErrorKind::Internal, "these layers have not joined a concatenation");
    let (concat, producers) = operations.split_last().ok_or_else(not_joined)?;
    let inputs = || concat.inputs.iter().flatten();
    let producers =
        producers.split_inclusive(|operation| inputs().any(|part| part.id == operation.output().id));
    let products: Vec<_> = producers.map(only_convolution).collect::<Option<_>>().ok_or_else(not_joined)?;
    let pixels = products.first().ok_or_else(not_joined)?.geometry.output_pixels();

    let (mut parts, mut reads, mut records) = (Vec::new(), Vec::new(), Vec::new());
    let (mut column, mut scratch_bytes) = (0, 0);
    for input in inputs() {
        let first_input = reads.len();
        let source = match products.iter().find(|product| product.output.id == input.id) {
            Some(product) => {
                let stage = SingleStage::new(cpu, product, context)?;
                reads.extend(product.reads());
                records.push(stage.record());
                scratch_bytes = stage.scratch_bytes().max(scratch_bytes);
                Source::Product(stage)
            }
            None => {
                reads.push(input.id);
                let threads =
                    cpu.threads_for(2 * input.info.byte_len() / cpu.l2_bytes_per_cycle, context.executor);
                Source::Copy(Split {
                    region: RegionSize::whole_rows(pixels.div_ceil(threads)),
                    threads,
                    scratch: 0,
                })
            }
        };
        let columns = column..column + input.info.byte_len() / pixels;
        column = columns.end;
        parts.push(Part { columns, first_input, source });
    }
    let algorithms: Vec<_> = records.iter().map(|record| &*record.algorithm).collect();
    let algorithm = format!("written in place: {}", algorithms.join("; ")).into();
    let record = Record { algorithm, ..records.swap_remove(0) };
    Ok(stage::prepared(InPlaceConcat { isa: cpu.isa, pixels, parts }, reads, scratch_bytes, record))
}

impl Workload for InPlaceConcat {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, scratch } = buffers;
        let pixel_bytes = outputs[0].len() / self.pixels;
        let mut output = MatMut::new(outputs[0], self.pixels, pixel_bytes);
        for Part { columns, first_input, source } in &self.parts {
            let inputs = &inputs[*first_input..];
            let target = output.block(0..self.pixels, columns.clone());
            match source {
                Source::Product(stage) => {
                    stage.compute_into(&stage.inputs(inputs[0], inputs), target, scratch, executor)
                }
                Source::Copy(split) => split.run(executor, target, scratch, &|origin, rows, _| {
                    let width = columns.len();
                    let from =
                        Strided { bytes: inputs[0], start: origin.row * width, stride: width as isize };
                    copy::rows(self.isa, from, rows);
                }),
            }
        }
        Ok(())
    }
}
