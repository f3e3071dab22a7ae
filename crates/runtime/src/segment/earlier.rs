//! Brings the values that exist before a segment into its graph, and guards what the graph then assumes of them.
//!
//! | A value that is | Enters as |
//! |---|---|
//! | A constant | That constant |
//! | A tensor | An input, with a symbol for each open size |
//! | A list that an earlier segment computed from shapes | A list of extents again |
//! | A tensor whose contents a lowering needs | A list of new symbols if it holds a few integers, and else a constant |

use inferrite_core::symbolic::{Source, Trace};
use inferrite_core::{Constant, DataType, Extent, Result, StaticGraph, Tensor, ValueId};

use super::guard::{Expected, Guard, Size, Symbols, integers};
use super::planned::SegmentRequest;
use crate::program::{Form, RunValue};
use crate::value_map::ValueMap;

/// The earlier values that a segment has read. `id` is always a value's number in the program.
pub(super) struct EarlierValues<'a> {
    request: SegmentRequest<'a>,
    /// Without one no size is symbolic, and the segment serves only the present shapes.
    trace: Option<&'a Trace>,
    symbols: Symbols,
    /// The extent for each of `symbols`.
    extents: Vec<Extent>,
    pub guards: Vec<Guard>,
    /// The program's value for each of the graph's inputs, in order.
    pub inputs: Vec<ValueId>,
    /// The same by the graph's value.
    ids: ValueMap<ValueId>,
}

impl<'a> EarlierValues<'a> {
    pub fn new(request: SegmentRequest<'a>, trace: Option<&'a Trace>) -> Self {
        let (symbols, ids) = (Symbols::default(), ValueMap::default());
        Self { request, trace, symbols, extents: Vec::new(), guards: Vec::new(), inputs: Vec::new(), ids }
    }

    /// Adds a value to the graph.
    pub fn add(&mut self, graph: &mut StaticGraph, id: ValueId) -> Result<ValueId> {
        let value = self.request.values.value(id);
        if let RunValue::Constant(constant) = value {
            self.guard(id, Expected::Constant(constant.id()));
            return Ok(graph.constant(constant.clone()));
        }
        let form = self.request.form(id);
        let mut info = value.info().clone();
        if self.trace.is_some() && (0..info.rank()).any(|axis| form.is_open(axis)) {
            let sizes: Vec<_> = self.symbols.sizes_of(&info, form).collect();
            info = info.with_shape(&self.extents_for(&sizes, Source::Shapes))?;
            self.guard(id, Expected::Sizes { element: info.element().clone(), sizes, form });
        } else {
            self.guard(id, Expected::Info { info: info.clone(), form });
        }

        match form {
            Form::List { open } if self.trace.is_some() => {
                let sizes: Vec<_> = self.symbols.elements_of(value, open).collect();
                let extents = self.extents_for(&sizes, Source::Shapes);
                self.guard(id, Expected::List { sizes, open });
                graph.extent_list(info.dtype(), info.shape(), &extents)
            }
            Form::List { .. } => self.add_constant(graph, id),
            Form::Tensor { .. } | Form::Tail { .. } => {
                let input = graph.input(info);
                self.inputs.push(id);
                self.ids.insert(input, id);
                Ok(input)
            }
        }
    }

    /// The program's value for one of the graph's, if that is an input whose contents the run has at hand.
    pub fn with_contents(&self, value: ValueId) -> Option<ValueId> {
        let id = *self.ids.get(&value)?;
        matches!(self.request.values.value(id), RunValue::Tensor { .. }).then_some(id)
    }

    /// Adds what stands for the graph's `input` now that its contents are needed.
    pub fn add_contents(&mut self, graph: &mut StaticGraph, input: ValueId) -> Result<ValueId> {
        let id = self.ids[&input];
        let value = self.request.values.value(id);
        value.require_on_host(id)?;
        let info = value.info();
        // The new value has this very shape, so the family can have no other.
        graph.info(input).elements();
        let holds_integers = matches!(info.dtype(), DataType::I32 | DataType::I64) && !info.is_quantized();
        if self.trace.is_none() || !holds_integers || info.elements() > StaticGraph::MAX_LIST_LEN {
            return self.add_constant(graph, id);
        }
        let first = self.symbols.values.len();
        self.symbols.values.extend(integers(value));
        let sizes: Vec<_> = (first..self.symbols.values.len()).map(Size::Symbol).collect();
        let extents = self.extents_for(&sizes, Source::Contents);
        self.guard(id, Expected::Integers);
        graph.extent_list(info.dtype(), info.shape(), &extents)
    }

    fn add_constant(&mut self, graph: &mut StaticGraph, id: ValueId) -> Result<ValueId> {
        let value = self.request.values.value(id);
        let contents = Constant::from(Tensor::from_bytes(value.info().clone(), value.bytes())?);
        self.guard(id, Expected::Contents(contents.read()?));
        Ok(graph.constant(contents))
    }

    /// The extent for each size. Symbols that are new among them vary with `source`.
    fn extents_for(&mut self, sizes: &[Size], source: Source) -> Vec<Extent> {
        if let Some(trace) = self.trace {
            let new = &self.symbols.values[self.extents.len()..];
            self.extents.extend(new.iter().map(|&present| trace.symbol(present, source)));
        }
        let extent = |size: &Size| match *size {
            Size::Fixed(number) => number.into(),
            Size::Symbol(position) => self.extents[position],
        };
        sizes.iter().map(extent).collect()
    }

    fn guard(&mut self, value: ValueId, expected: Expected) {
        self.guards.push(Guard { value, expected });
    }
}
