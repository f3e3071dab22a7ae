//! `Unique`: the distinct elements or slices of a tensor.
//!
//! How many there are depends on the tensor's contents, so it takes three stages. A layer groups the equal slices,
//! and gives lists that are long enough for any result. Those are cut to the number of groups. The first slice of
//! each group is then gathered.

use std::cmp::Ordering;
use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::lowering::Flatten;
use inferrite_core::{
    AxisSplit, DataType, Element, Error, Layer, Result, TensorInfo, TensorMut, TensorView, with_element,
};

use super::common::wrong_operands;
use crate::node::{OnnxNode, Outputs};

pub fn unique(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr("axis")?;
    let sorted = node.attr_or("sorted", true)?;
    let grouped = node.lower(move |graph, [x], []| {
        // Without an axis, the slices are the elements of the flattened input.
        let x = if axis.is_some() { x } else { graph.flatten(x)? };
        let slices = graph.move_axis(x, graph.shape(x).axis(axis.unwrap_or(0))?, 0)?;
        let rows = graph.layer(Flatten { axis: 1 }, [slices])?;
        let groups = graph.node(Layer::Custom(Arc::new(GroupRows { sorted })), vec![Some(rows)], &[])?;
        // The last stage needs `x` as it is here, flattened or not.
        Ok([x, groups[0], groups[1], groups[2], groups[3]])
    })?;
    let [x, first_rows, row_groups, group_sizes, group_count] = std::array::from_fn(|index| grouped[index]);
    let first_rows = node.builder.leading_rows(first_rows, group_count);
    let group_sizes = node.builder.leading_rows(group_sizes, group_count);

    node.inputs = vec![Some(x), Some(first_rows)];
    let distinct = node.lower(move |graph, [x, first_rows], []| {
        graph.gather(x, graph.shape(x).axis(axis.unwrap_or(0))?, first_rows)
    })?;
    Ok(vec![distinct[0], first_rows, row_groups, group_sizes])
}

/// Groups the equal rows of a matrix. It gives each group's first row, each row's group, each group's size and
/// the number of groups. The lists for groups have an entry for each row, and end in zeros.
#[derive(Debug)]
struct GroupRows {
    /// Whether groups are in ascending order. Otherwise they are in that of their first rows.
    sorted: bool,
}

impl CustomLayer for GroupRows {
    fn name(&self) -> &str {
        "Unique"
    }

    fn output_count(&self) -> usize {
        4
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(wrong_operands()) };
        let list = TensorInfo::new(DataType::I64, &x.shape()[..1])?;
        let count = TensorInfo::new(DataType::I64, &[])?;
        Ok(vec![list.clone(), list.clone(), list, count])
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Result<()> {
        let [Some(x)] = inputs else { return Err(wrong_operands()) };
        let [first_rows, row_groups, group_sizes, group_count] = outputs else {
            return Err(wrong_operands());
        };
        let AxisSplit { outer: rows, len: width, .. } = x.info().shape().around(1);
        let mut order =
            bytemuck::try_zeroed_vec(rows).map_err(|()| Error::OutOfMemory(rows * size_of::<usize>()))?;
        let mut groups =
            with_element!(x.info().dtype(), T => equal_rows(x.values::<T>()?, width, &mut order)?);
        if !self.sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }

        let first_rows = first_rows.values_mut()?;
        let row_groups = row_groups.values_mut()?;
        let group_sizes = group_sizes.values_mut()?;
        first_rows.fill(0);
        group_sizes.fill(0);
        for (index, &group) in groups.iter().enumerate() {
            first_rows[index] = group[0] as i64;
            group_sizes[index] = group.len() as i64;
            for &row in group {
                row_groups[row] = index as i64;
            }
        }
        group_count.values_mut()?[0] = groups.len() as i64;
        Ok(())
    }
}

/// The groups of equal rows, in ascending order, each as its row indices in ascending order.
///
/// The groups are parts of `order`, which has an entry for each row.
fn equal_rows<'a, T: Element>(
    values: &[T],
    width: usize,
    order: &'a mut [usize],
) -> Result<Vec<&'a [usize]>> {
    let row = |index: usize| &values[index * width..][..width];
    for (index, entry) in order.iter_mut().enumerate() {
        *entry = index;
    }
    order.sort_unstable_by(|&a, &b| compare_rows(row(a), row(b)).then(a.cmp(&b)));
    let mut groups = Vec::new();
    groups.try_reserve(order.len()).map_err(|_| Error::OutOfMemory(order.len() * size_of::<&[usize]>()))?;
    groups.extend(order.chunk_by(|&a, &b| compare_rows(row(a), row(b)).is_eq()));
    Ok(groups)
}

/// Lexicographic order, in which NaNs are equal and come last.
fn compare_rows<T: Element>(left: &[T], right: &[T]) -> Ordering {
    let is_nan = |value: &T| value.to_f64().is_nan();
    for (a, b) in left.iter().zip(right) {
        let order = a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}
