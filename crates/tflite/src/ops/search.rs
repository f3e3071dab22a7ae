//! Operators that find elements, and give indices.
//!
//! How many elements `WHERE` and `UNIQUE` find is known only to a run. Their layers therefore give an output of
//! the greatest possible size, and a count, with which `GraphBuilder::leading_rows` cuts that down.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::layer::{CompareOp, CustomLayer};
use inferrite_core::{
    DataType, Error, ErrorKind, Layer, Shape, Tensor, TensorInfo, TensorMut, TensorView, ValueId, ensure,
    invalid,
};

use super::{OperatorDef, def};
use crate::operator::{FileOperator, builtin_options};
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] =
    &[def("BUCKETIZE", 1..=1, bucketize), def("UNIQUE", 1..=1, unique), def("WHERE", 1..=1, nonzero)];

/// Gives the number of boundaries that each element is not below, by a binary search for all elements at once.
fn bucketize(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let boundaries = op.file().list(builtin_options!(op, Bucketize).boundaries())?;
    ensure!(boundaries.is_sorted(), "the boundaries are not in order");
    op.lower(move |graph, [x]| {
        let dtype = if graph.dtype(x) == DataType::F64 { DataType::F64 } else { DataType::F32 };
        let table = graph.constant(Tensor::from_slice(&[boundaries.len()], &boundaries)?);
        let table = graph.cast(table, dtype)?;
        let x = graph.dequantize(x)?;
        let x = graph.cast(x, dtype)?;
        // Each element's bucket is among `candidates` neighbouring ones, from `first` on.
        let mut first = graph.scalar(DataType::I32, 0.0)?;
        let mut candidates = boundaries.len() + 1;
        while candidates > 1 {
            let half = candidates / 2;
            let ends_of_lower_halves = graph.slice(table, 0, half - 1..boundaries.len())?;
            let boundary = graph.gather(ends_of_lower_halves, 0, first)?;
            let is_below = graph.compare(CompareOp::Less, x, boundary)?;
            let zero = graph.scalar(DataType::I32, 0.0)?;
            let skipped = graph.select(is_below, zero, half as f64)?;
            first = graph.add(skipped, first)?;
            candidates -= half;
        }
        graph.broadcast(first, &graph.shape(x))
    })
}

/// Gives the coordinates of the elements whose stored value is not 0, whatever the zero point.
fn nonzero(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let x = op.input(0)?;
    let stored = op.translator.reinterpret_as(x.value, &x.tensor.stored_type())?;
    let outputs = op.builder().node(Layer::NonZero, [stored]);
    let coordinates = outputs[0];
    let count = outputs[1];
    Ok(vec![op.builder().leading_rows(coordinates, count)])
}

fn unique(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let outputs = op.lower_many(Unique.output_count(), |graph, inputs| {
        graph.node(Layer::Custom(Arc::new(Unique)), inputs.into(), &[])
    })?;
    let distinct = outputs[0];
    let indices = outputs[1];
    let count = outputs[2];
    Ok(vec![op.builder().leading_rows(distinct, count), indices])
}

/// Gives a vector's distinct elements in order of appearance, each element's index among them, and their count.
///
/// The first output is as long as the input, and is zero beyond that count.
#[derive(Debug)]
struct Unique;

/// About what an entry of the map of distinct elements takes, for the error if it cannot grow.
const BYTES_PER_ENTRY: usize = 64;

impl CustomLayer for Unique {
    fn name(&self) -> &str {
        "Unique"
    }

    fn output_count(&self) -> usize {
        3
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> CoreResult<Vec<TensorInfo>> {
        let [Some(x)] = *inputs else { return Err(invalid!("takes one input")) };
        ensure!(x.rank() == 1, "needs a vector, not {x}");
        let integers = |shape| TensorInfo::plain(DataType::I64, shape);
        Ok(vec![x.clone(), integers(*x.shape()), integers(Shape::SCALAR)])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> CoreResult<()> {
        let ([Some(x)], [distinct, indices, count]) = (inputs, outputs) else {
            return Err(Error::new(ErrorKind::Internal, "Unique was given other operands than it inferred"));
        };
        let dtype = x.info().dtype();
        let size = dtype.size();
        let distinct = distinct.bytes_mut();
        distinct.fill(0);
        let mut index_of = HashMap::new();
        for (element, index) in x.bytes().chunks(size).zip(indices.values_mut::<i64>()?) {
            // Elements are compared by their bytes, except that the two zeros of a float share a key.
            let key = if dtype.is_float() && is_float_zero(element) { None } else { Some(element) };
            let next_index = index_of.len();
            index_of.try_reserve(1).map_err(|_| Error::OutOfMemory(next_index * BYTES_PER_ENTRY))?;
            *index = *index_of.entry(key).or_insert_with(|| {
                distinct[next_index * size..][..size].copy_from_slice(element);
                next_index as i64
            });
        }
        count.values_mut()?[0] = index_of.len() as i64;
        Ok(())
    }
}

/// Whether a little-endian float of any width has no bit set but its sign.
fn is_float_zero(bytes: &[u8]) -> bool {
    bytes.split_last().is_some_and(|(top, rest)| top & 0x7f == 0 && rest.iter().all(|&byte| byte == 0))
}
