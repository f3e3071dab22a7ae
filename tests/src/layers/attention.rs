//! Attention, as encoders use it and over a KV cache, and the layers around it.

use inferrite_core::layer::{Attention, KeyWindow, Rotary, Update};
use inferrite_core::{DataType, ElementType, Result, Tensor, TensorInfo, ValueId};

use crate::harness::{Case, Kind, Tolerance, Values};

pub fn attention(case: &mut Case, kind: Kind) -> Result<()> {
    let element = case.element(kind, 1.0)?;
    let most = if case.large() { 150 } else { 36 };
    let batch = case.pick(&[1, 1, 2]);
    let key_heads = case.range(1..=3);
    let heads = key_heads * case.pick(&[1, 1, 2, 3, 5]);
    let queries = if case.one_in(3) { 1 } else { case.extent(most) };
    let keys = case.extent(2 * most);
    let depth = case.extent(66);
    let width = if case.one_in(4) { case.extent(66) } else { depth };
    let layer = Attention {
        scale: (depth as f32).sqrt().recip(),
        softcap: case.one_in(5).then_some(1.5),
        heads_first: case.flag(),
        window: window(case, keys),
        zero_if_masked: case.one_in(3),
    };

    // A mask covers `longest` keys, and the lengths stay within that.
    let has_lengths = case.flag();
    let longest = if has_lengths && case.flag() { case.range(1..=keys) } else { keys };
    let lengths: Vec<_> = (0..case.pick(&[1, batch]))
        .map(|_| if has_lengths && case.flag() { case.range(0..=longest) } else { longest })
        .collect();

    let query = case.input(&element, &[batch, queries, heads, depth], Values::within(2.0))?;
    let cache = Cache { element: &element, layer, batch, key_heads, keys, lengths: &lengths };
    let key = cache.add(case, depth, 2.0)?;
    let value = cache.add(case, width, 1.0)?;
    let scores = [batch, heads, queries, longest];
    let sees_every_key = !has_lengths && layer.window == KeyWindow::ALL;
    let mask = case.flag().then(|| mask(case, &element, scores, sees_every_key)).transpose()?;
    let mut hidden = None;
    if case.one_in(3) {
        let dims = case.broadcastable(&scores);
        hidden = Some(case.any_operand(&DataType::Bool.into(), &dims, Values::UNIT)?);
    }
    let nan_weight = case.one_in(3).then(|| case.graph.scalar(element.dtype, 0.0)).transpose()?;
    let lengths =
        has_lengths.then(|| integers(case, lengths.iter().map(|&length| length as i64))).transpose()?;
    let mut starts = None;
    if case.one_in(3) {
        let positions: Vec<_> =
            (0..case.pick(&[1, batch])).map(|_| case.range(0..=keys + 2) as i64 - 2).collect();
        starts = Some(integers(case, positions)?);
    }
    let sinks =
        case.one_in(4).then(|| case.any_operand(&element, &[heads], Values::within(2.0))).transpose()?;
    let inputs = [Some(query), Some(key), Some(value), mask, hidden, nan_weight, lengths, starts, sinks];
    case.graph.layer(layer, inputs)?;
    case.finish(Tolerance::products(2, element.dtype, case.precision))
}

pub fn rotary(case: &mut Case, kind: Kind) -> Result<()> {
    let element = case.element(kind, 1.0)?;
    let layer = Rotary { pairs: case.extent(40), interleaved: case.one_in(3) };
    let depth = 2 * layer.pairs + case.pick(&[0, 0, 5]);
    let table_width = if !layer.interleaved && case.flag() { 2 * layer.pairs } else { layer.pairs };
    let rank = case.pick(&[3, 3, 0, 2]);
    let most_rows = if case.large() { 1000 } else { 40 };
    let rows = case.dims_within(rank, most_rows);
    let table_dims = [case.broadcastable(&rows), vec![table_width]].concat();
    let x = case.input(&element, &[rows, vec![depth]].concat(), Values::UNIT)?;
    let cos = case.any_operand(&element, &table_dims, Values::UNIT)?;
    let sin = case.any_operand(&element, &table_dims, Values::UNIT)?;
    case.graph.layer(layer, [x, cos, sin])?;
    case.finish(Tolerance::products(1, element.dtype, case.precision))
}

/// A cache that is lengthened, and then gets new rows at the end of each sequence.
pub fn growing_cache(case: &mut Case, kind: Kind) -> Result<()> {
    let element = case.element(kind, 1.0)?;
    let [batch, heads, past, new, depth] = [3, 3, 40, 4, 70].map(|most| case.extent(most));
    let cache = case.input(&element, &[batch, heads, past, depth], Values::UNIT)?;
    let rows = case.input(&element, &[batch, heads, new, depth], Values::UNIT)?;
    let room = if case.flag() { rows } else { case.graph.zeros(element, &[batch, heads, new, depth])? };
    let offsets: Vec<_> = (0..batch).map(|_| case.range(0..=past) as i64).collect();
    let offsets = integers(case, offsets)?;
    let longer = case.graph.concat(&[cache, room], 2)?;
    case.graph.layer(Update { axis: 2 }, [longer, rows, offsets])?;
    case.finish(Tolerance::EXACT)
}

fn window(case: &mut Case, keys: usize) -> KeyWindow {
    match case.below(6) {
        0..=2 => KeyWindow::ALL,
        3 => KeyWindow::CAUSAL,
        4 => KeyWindow::sliding(case.extent(keys)),
        _ => KeyWindow { before: Some(case.below(keys)), after: case.flag().then(|| case.below(keys)) },
    }
}

fn integers(case: &mut Case, numbers: impl IntoIterator<Item = i64>) -> Result<ValueId> {
    let numbers = Vec::from_iter(numbers);
    let info = TensorInfo::new(case.pick(&[DataType::I32, DataType::I64]), &[numbers.len()])?;
    Ok(case.feed(Tensor::from_fn(info, |index| numbers[index] as f64)?))
}

/// What the keys and the values have in common.
struct Cache<'a> {
    element: &'a ElementType,
    layer: Attention,
    batch: usize,
    key_heads: usize,
    keys: usize,
    lengths: &'a [usize],
}

impl Cache<'_> {
    /// Adds keys or values, which are NaN beyond their lengths.
    fn add(&self, case: &mut Case, features: usize, magnitude: f64) -> Result<ValueId> {
        let mut dims = [self.batch, self.key_heads, self.key_heads, features];
        dims[self.layer.key_axis()] = self.keys;
        let info = TensorInfo::new(self.element.clone(), &dims)?;
        let key_stride = info.shape().around(self.layer.key_axis()).inner;
        let item_stride = info.elements() / self.batch;
        let mut noise = case.noise();
        Ok(case.feed(Tensor::from_fn(info, |offset| {
            let length = self.lengths[offset / item_stride % self.lengths.len()];
            if offset / key_stride % self.keys < length {
                (2.0 * noise() - 1.0) * magnitude
            } else {
                f64::NAN
            }
        })?))
    }
}

/// Adds a mask for scores of this shape. It hides some keys or nearly all, but leaves each query at least one.
fn mask(case: &mut Case, element: &ElementType, scores: [usize; 4], sees_every_key: bool) -> Result<ValueId> {
    let [batch, _, _, keys] = scores;
    let dims = if case.flag() { case.broadcastable(&scores) } else { vec![batch, 1, 1, keys] };
    let row_len = dims.last().copied().unwrap_or(1);
    let mut noise = case.noise();
    // If a query does not see the key that is left, a finite mask leaves it scores that are mostly rounding.
    let hiding_value = if sees_every_key {
        case.pick(&[-1e4, f32::MIN.into(), f64::NEG_INFINITY])
    } else {
        f64::NEG_INFINITY
    };
    let visible_key = case.below(row_len);
    let hidden_share = case.pick(&[0.3, 1.0]);
    let mask = Tensor::from_fn(TensorInfo::new(element.clone(), &dims)?, |offset| {
        if offset % row_len != visible_key && noise() < hidden_share { hiding_value } else { noise() }
    })?;
    Ok(if case.one_in(4) { case.graph.constant(mask) } else { case.feed(mask) })
}
