//! [`Rotary`] as elementwise layers: a pair `(a, b)` becomes `(a, b) * cos + (b, a) * (-sin, sin)`.

use inferrite_core::layer::{Rotary, SliceAxis, UnaryOp};
use inferrite_core::{Extent, Layer, Result, Shape, StaticGraph, ValueId};

pub(super) fn decompose(
    graph: &mut StaticGraph,
    rotary: Rotary,
    inputs: &[Option<ValueId>],
) -> Result<ValueId> {
    let [x, cos, sin] = graph.exact_inputs(inputs)?;
    let axis = graph.rank(x) - 1;
    let depth = graph.shape(x).extent(axis);
    let features = Extent::from(2 * rotary.pairs);
    if rotary.pairs == 0 {
        return graph.slice(x, axis, Extent::ZERO..depth);
    }
    if depth == features {
        return rotate(graph, rotary, [x, cos, sin]);
    }
    let leading = graph.slice(x, axis, Extent::ZERO..features)?;
    let rotated = rotate(graph, rotary, [leading, cos, sin])?;
    let rest = graph.slice(x, axis, features..depth)?;
    graph.concat(&[rotated, rest], axis)
}

/// Rotates all the features of `x`.
fn rotate(graph: &mut StaticGraph, rotary: Rotary, [x, cos, sin]: [ValueId; 3]) -> Result<ValueId> {
    // The two members of each pair get an axis of their own, along which the tables may broadcast.
    let member_axis = |rank: usize| if rotary.interleaved { rank - 1 } else { rank - 2 };
    let mut split = |value: ValueId| {
        let mut extents = Vec::from_iter(graph.shape(value).extents());
        let members = extents.pop().unwrap_or_default() / rotary.pairs;
        extents.push(rotary.pairs.into());
        extents.insert(member_axis(extents.len() + 1), members);
        graph.reshape(value, &Shape::collect(extents)?)
    };
    let (pairs, cos, sin) = (split(x)?, split(cos)?, split(sin)?);

    let mut swap_members = SliceAxis::all_of(&graph.shape(pairs));
    swap_members[member_axis(graph.rank(pairs))] = SliceAxis { start: 1.into(), len: 2.into(), step: -1 };
    let swapped = graph.layer(Layer::Slice(swap_members), [pairs])?;

    let table_axis = member_axis(graph.rank(sin));
    let [first_sin, second_sin] = match graph.shape(sin).extent(table_axis).get() {
        1 => [sin, sin],
        _ => [graph.slice(sin, table_axis, 0..1)?, graph.slice(sin, table_axis, 1..2)?],
    };
    let negated_sin = graph.unary(UnaryOp::Neg, first_sin)?;
    let signed_sin = graph.concat(&[negated_sin, second_sin], table_axis)?;

    let cos_term = graph.mul(pairs, cos)?;
    let sin_term = graph.mul(swapped, signed_sin)?;
    let rotated = graph.add(cos_term, sin_term)?;
    graph.reshape(rotated, &graph.shape(x))
}
