//! Every layer but the products.

mod function;

pub(crate) use function::function;
use inferrite_core::Result;
use inferrite_core::backend::{Context, Operation, Prepared, Unsupported};

use crate::Isa;

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    Err(Unsupported::Operator(operation.layer.name().into()))
}

pub(crate) fn claim(_chain: &[Operation<'_>]) -> usize {
    1
}

pub(crate) fn create(_isa: Isa, chain: &[Operation<'_>], _context: &Context<'_>) -> Result<Prepared> {
    Err(Unsupported::Operator(chain[0].layer.name().into()).into())
}
