//! Layers that find extreme elements.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Operation, Unsupported};
use inferrite_core::layer::{ArgReduce, Axes, Extreme, TopK};
use inferrite_core::{AxisSplit, DataType, Layer, Result, bf16, f16};
use inferrite_kernels::convert::{Format, convert};
use inferrite_kernels::reduce::{Search, search_columns, search_integer_columns, search_rows};

use super::compose::compose;
use super::format;
use super::plan::{Plan, Planner, for_each_tile};
use crate::parallel::Split;

pub(super) fn check(reduce: &ArgReduce, operation: &Operation<'_>) -> Result<(), Unsupported> {
    format::check_arithmetic(operation)?;
    let (value, limit) = (reduce.axes.elements(operation.input(0).info.shape()), u32::MAX as usize);
    if value > limit {
        Err(Unsupported::Limit { what: "the number of candidates", value, limit })
    } else {
        Ok(())
    }
}

pub(super) fn arg_reduce(planner: Planner, reduce: &ArgReduce, operation: &Operation<'_>) -> Result<Plan> {
    /// The most results in a tile.
    const TILE: usize = 512;

    let (isa, x, y) = (planner.isa, operation.input(0).info, operation.output().info);
    let (shape, count) = (x.shape(), reduce.axes.elements(x.shape()));
    let searched = || reduce.axes.iter().filter(|&axis| shape[axis] != 1);
    let span = searched().next().unwrap_or(0)..searched().next_back().map_or(0, |axis| axis + 1);
    let (adjacent, inner) =
        (count == shape[span.clone()].iter().product(), shape[span.end..].iter().product::<usize>());
    // `f32` holds every value of 16 bits. Stored values are in the same order as what they stand for.
    let lane = if x.dtype().size() <= 2 { DataType::F32 } else { format::lane(x) };
    // A few long columns are faster as rows.
    let as_rows = !adjacent || ((2..8).contains(&inner) && count >= 32);
    if as_rows || *x.element() != lane.into() {
        return compose(planner, "rearranged", operation, &|graph, inputs| {
            let ([mut input], mut axes) = (graph.required(inputs)?, reduce.axes);
            if as_rows {
                let kept = (0..shape.rank()).filter(|&axis| !axes.contains(axis));
                input = graph.transpose(input, &kept.chain(axes.iter()).collect::<Vec<_>>())?;
                axes = Axes::new(shape.rank() - axes.iter().count()..shape.rank())?;
            }
            input = graph.layer(Layer::Reinterpret(x.dtype().into()), [input])?;
            input = graph.convert(input, &lane.into())?;
            graph.layer(ArgReduce { axes, ..*reduce }, [input])
        });
    }

    let search = Search { greatest: reduce.extreme == Extreme::Max, last: reduce.last };
    let (outer, output, cycles) = (y.elements() / inner.max(1), format::plain(y.dtype()), x.elements() / 2);
    let rows = if inner > TILE { 1 } else { planner.share(outer, cycles).min(TILE / inner.max(1)) };
    let split = planner.tiles([rows, TILE * output.size()], cycles);
    Ok(Plan::tiled("search", operation, outer, split, move |inputs, mut tile| {
        let (start, width) =
            (tile.row * count * inner + tile.column / output.size(), tile.bytes.columns() / output.size());
        let mut positions = [0u32; TILE];
        let positions = &mut positions[..tile.bytes.rows() * width];
        if inner == 1 && lane == DataType::F32 {
            search_rows(isa, search, &cast_slice(inputs[0])[start..], count, positions);
        } else {
            for (row, to) in positions.chunks_mut(width).enumerate() {
                let start = start + row * count * inner;
                match lane {
                    DataType::F32 => {
                        search_columns(isa, search, &cast_slice(inputs[0])[start..], [count, inner], to)
                    }
                    _ => search_integer_columns(
                        isa,
                        search,
                        &cast_slice(inputs[0])[start..],
                        [count, inner],
                        to,
                    ),
                }
            }
        }
        tile.bytes.for_each_run(|to| convert(isa, Format::U32, cast_slice(positions), output, to));
    }))
}

/// Turns the bits of an element into a number that is the less, the more extreme the element is.
#[derive(Clone, Copy)]
struct Order {
    sign: u64,
    /// The bits of infinity, for floats.
    infinity: Option<u64>,
    reverse: u64,
}

impl Order {
    fn new(dtype: DataType, extreme: Extreme) -> Self {
        use DataType::*;
        let sign = if matches!(dtype, U8 | U16 | U32 | U64) { 0 } else { 1 << (8 * dtype.size() - 1) };
        let infinity = match dtype {
            F16 => Some(f16::INFINITY.to_bits().into()),
            BF16 => Some(bf16::INFINITY.to_bits().into()),
            F32 => Some(f32::INFINITY.to_bits().into()),
            F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        Self { sign, infinity, reverse: if extreme == Extreme::Max { u64::MAX } else { 0 } }
    }

    fn key(self, bits: u64) -> u64 {
        let size = bits & !self.sign;
        let ascending = match self.infinity {
            None => bits ^ self.sign,
            Some(infinity) if size > infinity => u64::MAX,
            Some(_) => std::hint::select_unpredictable(size == bits, self.sign + size, self.sign - size),
        };
        ascending ^ self.reverse
    }

    /// The `[key, position]` of the `k` most extreme of `count` elements, in order. `found` must have room for more.
    fn rank<'a, T: Pod + Into<u64>>(
        self,
        from: &[u8],
        [count, stride]: [usize; 2],
        k: usize,
        found: &'a mut [[u64; 2]],
    ) -> &'a [[u64; 2]] {
        let (mut len, mut bar) = (0, None);
        for (position, &bits) in (0..count as u64).zip(cast_slice::<_, T>(from).iter().step_by(stride)) {
            let key = self.key(bits.into());
            if bar.is_none_or(|bar| key < bar) {
                found[len] = [key, position];
                len += 1;
                if len == found.len() {
                    (len, bar) = (k, Some(found.select_nth_unstable(k - 1).1[0]));
                }
            }
        }
        found[..len].sort_unstable();
        &found[..k]
    }
}

pub(super) fn top_k(planner: Planner, top: &TopK, operation: &Operation<'_>) -> Plan {
    let (k, x) = (top.k, operation.input(0).info);
    let (AxisSplit { outer, len: count, inner }, size) = (x.shape().around(top.axis), x.dtype().size());
    let (order, room) = (Order::new(x.dtype(), top.extreme), (2 * k + 32).min(count + 1));
    let split = Split { scratch: room * 16, ..planner.rows(outer, usize::MAX, 4 * x.elements()) };
    Plan::new(
        "selection",
        operation,
        split.scratch_bytes(),
        move |Buffers { inputs, outputs, scratch }, executor| {
            let [values, positions] = outputs else { unreachable!("TopK has two outputs") };
            for_each_tile(&split, executor, positions, outer, scratch, &|tile| {
                let (mut to, found) =
                    (tile.bytes.cast::<u64>(), cast_slice_mut(&mut tile.scratch[..room * 16]));
                for (row, column) in
                    (0..to.rows()).flat_map(|row| (0..inner).map(move |column| (row, column)))
                {
                    let from = &inputs[0][((tile.row + row) * count * inner + column) * size..];
                    let ranked = match size {
                        1 => order.rank::<u8>(from, [count, inner], k, found),
                        2 => order.rank::<u16>(from, [count, inner], k, found),
                        4 => order.rank::<u32>(from, [count, inner], k, found),
                        _ => order.rank::<u64>(from, [count, inner], k, found),
                    };
                    to.row(row)[column..]
                        .iter_mut()
                        .step_by(inner)
                        .zip(ranked)
                        .for_each(|(to, found)| *to = found[1]);
                }
            });
            for (at, (to, &position)) in
                values.chunks_exact_mut(size).zip(cast_slice::<_, u64>(positions)).enumerate()
            {
                let source = (at / (k * inner) * count + position as usize) * inner + at % inner;
                to.copy_from_slice(&inputs[0][source * size..][..size]);
            }
            Ok(())
        },
    )
}
