//! Finding the distinct elements or slices of a tensor.

use std::cmp::Ordering;
use std::sync::Arc;

use inferrite_core::layer::CustomLayer;
use inferrite_core::lowering::Flatten;
use inferrite_core::{
    AxisSplit, DataType, Element, Error, Layer, Result, TensorInfo, TensorMut, TensorView, invalid,
    with_element,
};

use crate::node::{Node, Outputs};

pub fn unique(n: &mut Node) -> Outputs {
    let (axis, sorted) = (n.get("axis")?, n.or("sorted", true)?);
    let found = n.lower(move |g, [x], []| {
        let x = if axis.is_some() { x } else { g.reshape(x, &[g.info(x).elements()])? };
        let slices = g.move_axis(x, g.shape(x).axis(axis.unwrap_or(0))?, 0)?;
        let rows = g.layer(Flatten { axis: 1 }, [slices])?;
        let found = g.node(Layer::Custom(Arc::new(DistinctRows { sorted })), vec![Some(rows)], &[])?;
        Ok([x, found[0], found[1], found[2], found[3]])
    })?;
    let [firsts, counts] = [found[1], found[3]].map(|rows| n.builder.leading_rows(rows, found[4]));
    n.inputs = vec![Some(found[0]), Some(firsts)];
    let values =
        n.lower(move |g, [x, firsts], []| g.gather(x, g.shape(x).axis(axis.unwrap_or(0))?, firsts))?;
    Ok(vec![values[0], firsts, found[2], counts])
}

/// Groups the equal rows of a matrix. It gives each group's first row, each row's group, each group's size and
/// the number of groups; the lists for groups end in zeros.
#[derive(Debug)]
struct DistinctRows {
    /// Whether groups are in ascending order, and not in that of their first rows.
    sorted: bool,
}

impl CustomLayer for DistinctRows {
    fn name(&self) -> &str {
        "Unique"
    }

    fn output_count(&self) -> usize {
        4
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Result<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(invalid!("takes one input")) };
        let rows = &x.shape()[..1];
        [rows, rows, rows, &[]].into_iter().map(|dims| TensorInfo::new(DataType::I64, dims)).collect()
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Result<()> {
        let ([Some(x)], [firsts, inverse, sizes, count]) = (inputs, outputs) else {
            return Err(invalid!("takes one input"));
        };
        let AxisSplit { outer: rows, len: width, .. } = x.info().shape().around(1);
        let mut order = bytemuck::try_zeroed_vec(rows).map_err(|()| Error::OutOfMemory(rows * 8))?;
        let mut groups =
            with_element!(x.info().dtype(), T => equal_rows(x.values::<T>()?, width, &mut order)?);
        if !self.sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }
        let (firsts, inverse, sizes) = (firsts.values_mut()?, inverse.values_mut()?, sizes.values_mut()?);
        firsts.fill(0);
        sizes.fill(0);
        for (index, group) in groups.iter().enumerate() {
            (firsts[index], sizes[index]) = (group[0] as i64, group.len() as i64);
            group.iter().for_each(|&row| inverse[row] = index as i64);
        }
        count.values_mut()?[0] = groups.len() as i64;
        Ok(())
    }
}

/// The indices of equal rows, in ascending order of the rows. NaNs are equal, and come last.
///
/// The groups are parts of `order`, which has an entry for each row.
fn equal_rows<'a, T: Element>(
    values: &[T],
    width: usize,
    order: &'a mut [usize],
) -> Result<Vec<&'a [usize]>> {
    let is_nan = |value: &T| value.to_f64().is_nan();
    let compare = |&a: &usize, &b: &usize| {
        let pairs = values[a * width..][..width].iter().zip(&values[b * width..]);
        let mut orders = pairs.map(|(a, b)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    order.iter_mut().zip(0..).for_each(|(entry, row)| *entry = row);
    order.sort_unstable_by(|a, b| compare(a, b).then(a.cmp(b)));
    let mut groups = Vec::new();
    groups.try_reserve(order.len()).map_err(|_| Error::OutOfMemory(2 * size_of_val(order)))?;
    groups.extend(order.chunk_by(|a, b| compare(a, b).is_eq()));
    Ok(groups)
}
