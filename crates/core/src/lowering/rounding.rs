//! An operator on `f16` or `bf16` computes in `f32` and rounds each result once, however many layers spell it.
//!
//! A lowering need not think of this. It adds layers and sees values of the types that it expects. Meanwhile the
//! graph notes which 16-bit values were rounded inside the operator. A layer that computes with such a value
//! runs in `f32` on the number before rounding, and the 16-bit layers that nothing reads any more are dead code.
//!
//! So an operator with one computing layer stays as it is written, and operands are widened only where they meet
//! arithmetic: an embedding table or a cache is gathered and joined in 16 bits.
//!
//! ```text
//! the lowering adds     t = a + b    (f16)         y = t * c    (f16)
//! the graph gets        t = a + b    (f16, dead)   t32 = f32(a) + f32(b)    y = f16(t32 * f32(c))
//! ```

use std::collections::HashMap;

use crate::layer::FloatUse;
use crate::{DataType, Error, Layer, Result, StaticGraph, Tensor, TensorInfo, ValueId, bf16, f16};

/// What is known of the 16-bit values of the operator that is being lowered.
#[derive(Clone, Default)]
pub(crate) struct Roundings {
    /// The values that the operator rounded, each with the way to its numbers in `f32`.
    rounded: HashMap<ValueId, Unrounded>,
    /// The `f32` copy of each other 16-bit value that needed one.
    copies: HashMap<ValueId, ValueId>,
}

/// A rounded value as it was before rounding.
#[derive(Clone)]
enum Unrounded {
    /// The graph has it, as this `f32` value.
    Added(ValueId),
    /// Nothing has needed it yet. This layer would give it, from the `f32` forms of these inputs.
    Deferred { layer: Layer, inputs: Vec<Option<ValueId>> },
}

/// Whether a type is one of the two 16-bit floats.
pub(super) fn is_half(dtype: DataType) -> bool {
    matches!(dtype, DataType::F16 | DataType::BF16)
}

impl StaticGraph {
    /// `x` as its type stores it, for an operator whose definition rounds it, such as a key that enters a cache.
    ///
    /// Otherwise, the later layers of a [`Lowering`](crate::layer::Lowering) compute with the `f32` number that
    /// an `f16` or `bf16` value was rounded from.
    pub fn as_stored(&mut self, x: ValueId) -> ValueId {
        if let Some(roundings) = &mut self.roundings {
            roundings.rounded.remove(&x);
        }
        x
    }

    /// Runs a lowering, and keeps notes on its roundings meanwhile. One that is called by another is a part of the
    /// same operator, and shares its notes.
    pub(crate) fn within_operator<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.roundings.is_some() {
            return lower(self);
        }
        self.roundings = Some(Roundings::default());
        let outputs = lower(self);
        self.roundings = None;
        outputs.map_err(Error::blame_model)
    }

    /// Whether a layer is added by a lowering, and reads or writes 16-bit floats.
    pub(crate) fn tracks_rounding_of(&self, layer: &Layer, inputs: &[Option<ValueId>]) -> bool {
        let narrows = matches!(layer, Layer::Cast(to) | Layer::Dequantize(to) if is_half(*to));
        let reads_half = || inputs.iter().flatten().any(|&input| is_half(self.info(input).dtype()));
        self.roundings.is_some() && (narrows || reads_half())
    }

    /// Adds a layer for which [`Self::tracks_rounding_of`] holds.
    pub(crate) fn add_tracking_rounding(
        &mut self,
        layer: Layer,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        // While the notes are out of the graph, it adds layers just as they are given.
        let mut roundings = self.roundings.take().unwrap_or_default();
        let outputs = roundings.add(self, layer, inputs);
        self.roundings = Some(roundings);
        outputs
    }

    /// Notes that the reshape `y` of `x` is rounded, if `x` is.
    pub(crate) fn note_reshape(&mut self, layer: Layer, x: ValueId, y: ValueId) {
        if let Some(Roundings { rounded, .. }) = &mut self.roundings
            && rounded.contains_key(&x)
        {
            rounded.insert(y, Unrounded::Deferred { layer, inputs: vec![Some(x)] });
        }
    }

    /// Adds a constant with a number for each row-major position. If its 16-bit type cannot hold them, it is
    /// written as a cast from `f32`, so that it counts as rounded and arithmetic sees the exact numbers.
    pub(crate) fn numbers(&mut self, info: TensorInfo, at: impl FnMut(usize) -> f64) -> Result<ValueId> {
        let dtype = info.dtype();
        if self.roundings.is_none() || !is_half(dtype) {
            return Ok(self.constant(Tensor::from_fn(info, at)?));
        }
        let wide = Tensor::from_fn(TensorInfo::plain(DataType::F32, *info.shape()), at)?;
        let numbers = wide.view().values::<f32>()?;
        let is_exact = |&number: &f32| match dtype {
            DataType::F16 => f16::from_f32(number).to_f32() == number,
            _ => bf16::from_f32(number).to_f32() == number,
        };
        if numbers.iter().all(is_exact) {
            return Ok(self.constant(Tensor::from_fn(info, |index| numbers[index].into())?));
        }
        let wide = self.constant(wide);
        self.layer(Layer::Cast(dtype), [wide])
    }
}

impl Roundings {
    /// Adds a layer as it is given, and notes whether it rounds, unless it computes with a rounded value.
    fn add(
        &mut self,
        graph: &mut StaticGraph,
        layer: Layer,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let reads_rounded = inputs.iter().flatten().any(|input| self.rounded.contains_key(input));
        let gives_rounded = match layer.float_use() {
            FloatUse::Computes if reads_rounded => return self.add_widened(graph, layer, &inputs),
            // The layers with several results, such as `TopK`, pick them from their inputs.
            FloatUse::Computes => layer.output_count() == 1,
            FloatUse::Picks => reads_rounded,
            FloatUse::Bounds => true,
            FloatUse::ReadsBits => false,
        };
        let outputs = graph.node(layer.clone(), inputs.clone(), &[])?;
        if gives_rounded && is_half(graph.info(outputs[0]).dtype()) {
            self.rounded.insert(outputs[0], Unrounded::Deferred { layer, inputs });
        }
        Ok(outputs)
    }

    /// Adds a layer in `f32`, and casts its results to the types that it would have given.
    fn add_widened(
        &mut self,
        graph: &mut StaticGraph,
        layer: Layer,
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>> {
        let operands: Vec<_> = inputs.iter().map(|input| input.map(|value| graph.info(value))).collect();
        let expected = layer.infer(&operands)?;
        self.add_deferred(graph, inputs)?;
        let mut outputs = self.add_in_f32(graph, layer, inputs)?;
        for (output, info) in outputs.iter_mut().zip(expected) {
            if is_half(info.dtype()) {
                let wide = *output;
                *output = graph.convert(wide, info.element())?;
                self.rounded.insert(*output, Unrounded::Added(wide));
            }
        }
        Ok(outputs)
    }

    /// Adds the deferred layers that `values` wait for. A model may make their chain too long for recursion.
    fn add_deferred(&mut self, graph: &mut StaticGraph, values: &[Option<ValueId>]) -> Result<()> {
        let mut waiting: Vec<_> = values.iter().flatten().copied().collect();
        while let Some(value) = waiting.pop() {
            let Some(Unrounded::Deferred { layer, inputs }) = self.rounded.get(&value).cloned() else {
                continue;
            };
            let is_deferred =
                |input: &ValueId| matches!(self.rounded.get(input), Some(Unrounded::Deferred { .. }));
            let earlier: Vec<_> = inputs.iter().flatten().copied().filter(is_deferred).collect();
            if earlier.is_empty() {
                let wide = match (&layer, inputs[0].and_then(|x| self.rounded.get(&x))) {
                    (Layer::Reshape(_), Some(&Unrounded::Added(x))) => {
                        graph.reshape(x, &graph.shape(value))?
                    }
                    _ => self.add_in_f32(graph, layer, &inputs)?[0],
                };
                self.rounded.insert(value, Unrounded::Added(wide));
            } else {
                waiting.push(value);
                waiting.extend(earlier);
            }
        }
        Ok(())
    }

    /// Adds a layer with `f32` in the place of 16-bit floats. None of its inputs is deferred.
    fn add_in_f32(
        &mut self,
        graph: &mut StaticGraph,
        layer: Layer,
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>> {
        let mut inputs = inputs.to_vec();
        for input in inputs.iter_mut().flatten() {
            if let Some(&Unrounded::Added(wide)) = self.rounded.get(input) {
                *input = wide;
            } else if let Some(&copy) = self.copies.get(input) {
                *input = copy;
            } else if is_half(graph.info(*input).dtype()) {
                let copy = graph.cast(*input, DataType::F32)?;
                self.copies.insert(*input, copy);
                *input = copy;
            }
        }
        match layer {
            Layer::Cast(to) | Layer::Dequantize(to) => {
                let [x] = graph.required(&inputs)?;
                let to = if is_half(to) { DataType::F32 } else { to };
                Ok(vec![graph.cast(x, to)?])
            }
            layer => graph.node(layer, inputs, &[]),
        }
    }
}
