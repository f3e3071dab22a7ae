//! Every layer but the products.

mod combiner;
mod compose;
mod cumulative;
mod elementwise;
mod format;
mod function;
mod indexing;
mod layout;
mod movement;
mod normalize;
mod pad;
mod plan;
mod pool;
mod reduce;
mod resize;
mod search;
mod transpose;

pub(crate) use function::function;
use inferrite_core::backend::{Context, Operation, Prepared, Unsupported};
use inferrite_core::{Layer, Result};
use plan::{Plan, Planner};

use crate::cpu::CpuModel;

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    use Layer::*;
    match operation.layer {
        Select | Cast(_) | Quantize(_) | Dequantize(_) | TopK(_) => Ok(()),
        Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) | Gather(_) => Ok(()),
        Unary(_) | Binary(_) | Compare(_) | Reduce(_) | Cumulative(_) | Softmax(_) | LayerNorm(_) => {
            format::check_arithmetic(operation)
        }
        ArgReduce(reduce) => search::check(reduce, operation),
        Pool(pool) => pool::check(pool, operation),
        Resize(resize) => resize::check(resize, operation),
        Pad(pad) => pad::check(pad),
        Scatter(scatter) => indexing::check(scatter, operation),
        other => Err(Unsupported::Operator(other.name().into())),
    }
}

pub(crate) fn claim(chain: &[Operation<'_>]) -> usize {
    if normalize::absorbs(chain) { 2 } else { elementwise::claim(chain) }
}

pub(crate) fn create(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
    chain.iter().try_for_each(check)?;
    Ok(plan(Planner { isa: cpu.isa, cpu, executor: context.executor, tables: context.tables }, chain)?
        .prepare(cpu.isa))
}

fn plan(planner: Planner, chain: &[Operation<'_>]) -> Result<Plan> {
    let last = &chain[chain.len() - 1];
    match last.layer {
        Layer::Reduce(reduce) => reduce::plan(planner, reduce.op, reduce.axes, last),
        Layer::ArgReduce(reduce) => search::arg_reduce(planner, reduce, last),
        Layer::TopK(top) => Ok(search::top_k(planner, top, last)),
        Layer::Cumulative(cumulative) => cumulative::plan(planner, cumulative, last),
        Layer::Softmax(softmax) => normalize::softmax(planner, softmax, last),
        Layer::LayerNorm(norm) => normalize::layer_norm(planner, norm, chain),
        Layer::Pool(pool) => pool::plan(planner, pool, last),
        Layer::Resize(resize) => resize::plan(planner, resize, last),
        Layer::Transpose(transpose) => Ok(transpose::plan(planner, transpose, last)),
        Layer::Broadcast(_) => Ok(movement::broadcast(planner, last)),
        Layer::Slice(axes) => Ok(movement::slice(planner, axes, last)),
        Layer::Concat(axis) => Ok(movement::concat(planner, *axis, last)),
        Layer::Pad(pad) => pad::plan(planner, pad, last),
        Layer::Gather(gather) => Ok(indexing::gather(planner, gather, last)),
        Layer::Scatter(scatter) => Ok(indexing::scatter(scatter, last)),
        _ => elementwise::plan(planner, chain),
    }
}
