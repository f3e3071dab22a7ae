//! `Unique`: the distinct elements or slices of a tensor.
//!
//! How many there are depends on the tensor's contents, so it takes three stages. A layer groups the equal slices,
//! and gives lists that are long enough for any result. Those are cut to the number of groups. The first slice of
//! each group is then gathered.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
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
        let row_groups = row_groups.values_mut()?;
        let groups = with_element!(x.info().dtype(), T => {
            let values = x.values::<T>()?;
            let row = |index: usize| Row(&values[index * width..][..width]);
            let mut groups = group_rows((0..rows).map(row), row_groups)?;
            if self.sorted {
                groups.sort_unstable_by(|a, b| compare_rows(row(a.first_row).0, row(b.first_row).0));
            }
            groups
        });

        let first_rows = first_rows.values_mut::<i64>()?;
        let group_sizes = group_sizes.values_mut::<i64>()?;
        // Until the sizes are written, their list maps the number that each group had to its place in the order.
        for (place, group) in groups.iter().enumerate() {
            group_sizes[row_groups[group.first_row] as usize] = place as i64;
        }
        row_groups.iter_mut().for_each(|group| *group = group_sizes[*group as usize]);
        first_rows.fill(0);
        group_sizes.fill(0);
        for (place, group) in groups.iter().enumerate() {
            first_rows[place] = group.first_row as i64;
            group_sizes[place] = group.size as i64;
        }
        group_count.values_mut()?[0] = groups.len() as i64;
        Ok(())
    }
}

/// Some equal rows.
struct Group {
    first_row: usize,
    size: usize,
}

/// The groups of equal rows, in the order of their first rows. `row_groups` gets the number of each row's group.
fn group_rows<'a, T: Element>(
    rows: impl Iterator<Item = Row<'a, T>>,
    row_groups: &mut [i64],
) -> Result<Vec<Group>> {
    let mut numbers = HashMap::new();
    let mut groups = Vec::new();
    for (index, (row, row_group)) in rows.zip(row_groups).enumerate() {
        let out_of_memory = |_| Error::OutOfMemory(index.saturating_mul(size_of::<(Row<T>, usize, Group)>()));
        numbers.try_reserve(1).and(groups.try_reserve(1)).map_err(out_of_memory)?;
        let number = *numbers.entry(row).or_insert_with(|| {
            groups.push(Group { first_row: index, size: 0 });
            groups.len() - 1
        });
        groups[number].size += 1;
        *row_group = number as i64;
    }
    Ok(groups)
}

/// A row as a key, which equals those that [`compare_rows`] finds equal.
struct Row<'a, T>(&'a [T]);

impl<T: Element> Hash for Row<'_, T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if !T::DATA_TYPE.is_float() {
            return state.write(bytemuck::cast_slice(self.0));
        }
        for value in self.0.iter().map(|value| value.to_f64()) {
            // Zeros and NaNs have several bit patterns.
            state.write_u64(if value == 0.0 || value.is_nan() {
                value.is_nan().into()
            } else {
                value.to_bits()
            });
        }
    }
}

impl<T: Element> PartialEq for Row<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        compare_rows(self.0, other.0).is_eq()
    }
}

impl<T: Element> Eq for Row<'_, T> {}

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
