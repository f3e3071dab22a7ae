//! Sparse weights, which are stored as a tree with one level for each axis and each axis of a block.

use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::{GraphBuilder, Layer, Shape, Tensor, TensorInfo, ValueId, ensure, invalid};

use crate::Result;
use crate::file::File;
use crate::ops::filled;
use crate::schema::{IndicesRef, LevelFormat, SparsityRef};

/// The row-major position in `shape` of each stored value.
pub fn places<'a>(file: &File<'a>, sparsity: SparsityRef<'a>, shape: &Shape) -> Result<Vec<i32>> {
    let (order, blocked) = (file.list(sparsity.traversal_order())?, file.list(sparsity.block_map())?);
    let levels: Vec<_> = file.tables(sparsity.levels())?.collect::<Result<_, _>>()?;
    let count = shape.rank() + blocked.len();
    let level_of = |axis: usize| order.iter().position(|&listed| listed as usize == axis);
    ensure!(
        blocked.len() <= shape.rank()
            && [order.len(), levels.len()] == [count; 2]
            && (0..count).all(|axis| level_of(axis).is_some()),
        "the sparse traversal order does not fit shape {shape}"
    );
    ensure!(i32::try_from(shape.elements()).is_ok(), "shape {shape} is too large for a sparse tensor");

    // The extent and stride of each axis, followed by those of the axes within a block.
    let mut axes: Vec<_> = shape.iter().copied().zip(shape.strides()).collect();
    for (block, &axis) in blocked.iter().enumerate() {
        let size = levels[level_of(shape.rank() + block).unwrap_or_default()].dense_size()?;
        let misfit = || invalid!("blocks of {size} do not fit axis {axis} of shape {shape}");
        let size = usize::try_from(size).ok().filter(|&size| size > 0).ok_or_else(misfit)?;
        let outer = axes.get_mut(axis as usize).filter(|(extent, _)| *extent >= size && extent % size == 0);
        let outer = outer.ok_or_else(misfit)?;
        let inner = (size, outer.1);
        *outer = (outer.0 / size, outer.1 * size);
        axes.push(inner);
    }

    let mut places = vec![0];
    for (level, &axis) in levels.iter().zip(&order) {
        let (extent, stride) = axes[axis as usize];
        let child = |parent: i32, index: usize| parent.wrapping_add((index * stride) as i32);
        if level.format()? == LevelFormat::Dense {
            file.spend(places.len().saturating_mul(extent))?;
            places = places.iter().flat_map(|&parent| (0..extent).map(move |at| child(parent, at))).collect();
            continue;
        }
        let (segments, indices) = (numbers(file, level.segments()?)?, numbers(file, level.indices()?)?);
        ensure!(
            segments.len() == places.len() + 1
                && segments.is_sorted()
                && [segments[0], segments[places.len()]] == [0, indices.len()]
                && indices.iter().all(|&index| index < extent),
            "the sparse segments or indices of axis {axis} are out of range"
        );
        let children = places.iter().zip(segments.windows(2));
        places = children
            .flat_map(|(&parent, run)| indices[run[0]..run[1]].iter().map(move |&at| child(parent, at)))
            .collect();
    }
    Ok(places)
}

fn numbers<'a>(file: &File<'a>, list: Option<IndicesRef<'a>>) -> Result<Vec<usize>> {
    Ok(match list {
        Some(IndicesRef::Ints(list)) => file.tables(list.values())?.map(|number| number as usize).collect(),
        Some(IndicesRef::Shorts(list)) => file.tables(list.values())?.map(usize::from).collect(),
        Some(IndicesRef::Bytes(list)) => {
            let bytes = list.values()?.unwrap_or_default();
            file.spend(bytes.len())?;
            bytes.iter().map(|&number| number.into()).collect()
        }
        None => Vec::new(),
    })
}

/// A tensor of stored zeros, with `values` at `places`.
pub fn densify(
    values: ValueId,
    places: &[i32],
    info: &TensorInfo,
    builder: &mut GraphBuilder,
) -> Result<ValueId> {
    let places = builder.constant(Tensor::from_slice(&[places.len()], places)?);
    let info = info.clone();
    let densify = Layer::lowering("Densify", 1, move |graph, inputs| {
        let [places, values] = graph.required(inputs)?;
        let zeros = filled(graph, &info.dtype().into(), &[info.elements()], 0.0)?;
        let scatter = Scatter { places: Gather::Slices { axis: 0, batch_dims: 0 }, op: ScatterOp::Replace };
        let dense = graph.layer(scatter, [zeros, places, values])?;
        let dense = graph.reshape(dense, info.shape())?;
        Ok(vec![graph.layer(Layer::Reinterpret(info.element().clone()), [dense])?])
    });
    Ok(builder.layer(densify, [places, values]))
}
