//! `ReduceL2`, `ReduceLogSum` and `ReduceLogSumExp` of 32- and 64-bit integers. They need `f64`, in which only the
//! reference backend computes, so they are a custom layer.

use std::sync::{Arc, LazyLock};

use inferrite_core::layer::{CustomLayer, Reduce};
use inferrite_core::{
    DataType, Element, Extent, Layer, Result, StaticGraph, TensorInfo, TensorMut, TensorView, ValueId,
};

use super::common::wrong_operands;

/// A function of a row of integers, whose result is truncated and saturated.
#[derive(Clone, Copy, Debug)]
pub enum WideReduction {
    L2,
    LogSum,
    LogSumExp,
}

/// Whether a tensor has integers that `f32` cannot hold.
pub fn has_wide_integers(graph: &StaticGraph, x: ValueId) -> bool {
    graph.dtype(x).is_integer() && graph.dtype(x).size() >= size_of::<f32>()
}

/// Applies a function over the axes of a reduction, which are first moved to the end.
pub fn apply(
    graph: &mut StaticGraph,
    function: WideReduction,
    x: ValueId,
    reduction: Reduce,
) -> Result<ValueId> {
    let shape = graph.shape(x);
    let result = Layer::from(reduction).infer(&[Some(graph.info(x))])?.remove(0);
    let (reduced, kept): (Vec<_>, Vec<_>) =
        (0..shape.rank()).partition(|&axis| reduction.axes.contains(axis));
    let row_len = reduced.iter().fold(Extent::ONE, |len, &axis| len * shape.extent(axis));
    let x = graph.transpose(x, &[kept, reduced].concat())?;
    let rows = graph.reshape(x, &[result.volume(), row_len])?;
    let y = graph.layer(Layer::Custom(Arc::new(function)), [rows])?;
    graph.reshape(y, result.shape())
}

/// `exp(-index)`. Larger indices use the last entry, which is too small to change a sum of at least 1.
static POWERS: LazyLock<[f64; 80]> = LazyLock::new(|| std::array::from_fn(|index| (-(index as f64)).exp()));

impl WideReduction {
    fn reduce_rows<T: Element + Ord>(self, x: &TensorView, y: &mut TensorMut) -> Result<()> {
        let (rows, row_len, powers) = (x.values::<T>()?, x.info().shape()[1], &*POWERS);
        for (index, result) in y.values_mut::<T>()?.iter_mut().enumerate() {
            *result = T::from_f64(self.of_row(&rows[index * row_len..][..row_len], powers));
        }
        Ok(())
    }

    fn of_row<T: Element + Ord>(self, row: &[T], powers: &[f64]) -> f64 {
        match self {
            Self::L2 => sum(row, |number| number * number).sqrt(),
            Self::LogSum => sum(row, |number| number).ln(),
            Self::LogSumExp => {
                let Some(peak) = row.iter().copied().max().map(Element::to_f64) else {
                    return f64::NEG_INFINITY;
                };
                let last = (powers.len() - 1) as f64;
                peak + sum(row, |number| powers[(peak - number).min(last) as u8 as usize]).ln()
            }
        }
    }
}

/// Sums a term for each element. Several partial sums hide the latency of an addition.
fn sum<T: Element>(row: &[T], term: impl Fn(f64) -> f64) -> f64 {
    let (groups, rest) = row.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for group in groups {
        sums.iter_mut().zip(group).for_each(|(sum, &stored)| *sum += term(stored.to_f64()));
    }
    rest.iter().fold(sums[0] + sums[1] + (sums[2] + sums[3]), |sum, &stored| sum + term(stored.to_f64()))
}

impl CustomLayer for WideReduction {
    fn name(&self) -> &str {
        match self {
            Self::L2 => "ReduceL2",
            Self::LogSum => "ReduceLogSum",
            Self::LogSumExp => "ReduceLogSumExp",
        }
    }

    fn holds_no_shape(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(wrong_operands()) };
        Ok(vec![x.with_shape(&[x.shape().extent(0)])?])
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Result<()> {
        let ([Some(x)], [y]) = (inputs, outputs) else { return Err(wrong_operands()) };
        match x.info().dtype() {
            DataType::I32 => self.reduce_rows::<i32>(x, y),
            DataType::U32 => self.reduce_rows::<u32>(x, y),
            DataType::I64 => self.reduce_rows::<i64>(x, y),
            _ => self.reduce_rows::<u64>(x, y),
        }
    }
}
