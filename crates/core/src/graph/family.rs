//! A [`StaticGraph`] with [symbolic](crate::symbolic) extents stands for a family of graphs. This closes it while
//! its trace still runs, and later makes the graph for each member.
//!
//! ```text
//! add layers, rewrite ──> close ──> at(length = 7)     a plain graph, as backends need it
//!   (within a trace)        └─────> at(length = 90)
//! ```

use std::sync::Arc;

use super::values::{Contents, FamilyValues};
use super::{Node, StaticGraph, ValueId};
use crate::symbolic::{Evaluated, Source};
use crate::{
    AlignedBytes, Constant, DataType, Element, Extent, Layer, Result, Tensor, TensorInfo, with_element,
};

/// A tensor that follows from a family's symbols. Each run writes it, and a plan takes it as one more input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Supplied {
    /// It holds these extents.
    List {
        /// The type that they are stored in.
        dtype: DataType,
        /// One for each element.
        extents: Arc<[Extent]>,
    },
    /// It holds `0, 1, 2, ...` as `i64`.
    Positions {
        /// How many.
        len: Extent,
    },
}

impl Supplied {
    /// Writes its contents for one member of the family.
    pub fn write(&self, member: &Evaluated, to: &mut AlignedBytes) -> Result<()> {
        self.write_with(|extent| member.of(extent), to)
    }

    /// Its present contents, which pins them.
    #[track_caller]
    pub(super) fn pinned(&self, info: &TensorInfo) -> Result<Constant> {
        for extent in self.extents() {
            extent.get_signed();
        }
        let mut bytes = AlignedBytes::default();
        self.write_with(Extent::get_signed, &mut bytes)?;
        Ok(Tensor::from_bytes(info.clone(), &bytes)?.into())
    }

    /// What its contents depend on.
    pub(super) fn extents(&self) -> &[Extent] {
        match self {
            Self::List { extents, .. } => extents,
            Self::Positions { len } => std::slice::from_ref(len),
        }
    }

    fn write_with(&self, value_of: impl Fn(Extent) -> i64, to: &mut AlignedBytes) -> Result<()> {
        fn fill<T: Element>(to: &mut AlignedBytes, len: usize, at: impl Fn(usize) -> T) -> Result<()> {
            to.reuse(len.saturating_mul(size_of::<T>()))?;
            let slots = to.chunks_exact_mut(size_of::<T>()).enumerate();
            slots.for_each(|(index, slot)| slot.copy_from_slice(bytemuck::bytes_of(&at(index))));
            Ok(())
        }
        match self {
            Self::Positions { len } => fill(to, value_of(*len) as usize, |index| index as i64),
            Self::List { dtype: DataType::I64, extents } => {
                fill(to, extents.len(), |index| value_of(extents[index]))
            }
            Self::List { dtype, extents } => with_element!(*dtype, T => {
                fill(to, extents.len(), |index| T::from_f64(value_of(extents[index]) as f64))
            }),
        }
    }
}

impl StaticGraph {
    /// Makes constants of values that the run would compute from shapes alone, by pinning those shapes.
    ///
    /// It changes nothing and gives `false` if one of them depends on more.
    pub fn pin_contents(&mut self, values: &[ValueId]) -> Result<bool> {
        if !values.iter().all(|&value| self.follows_from_shapes(value)) {
            return Ok(false);
        }
        let mut is_needed = vec![false; self.value_count()];
        values.iter().for_each(|value| is_needed[value.0] = true);
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| is_needed[output.0]) {
                node.inputs.iter().flatten().for_each(|input| is_needed[input.0] = true);
                let shapes = node.outputs.iter().flat_map(|&output| self.info(output).shape().extents());
                shapes.chain(node.layer.extents()).for_each(|extent| _ = extent.get_signed());
            }
        }
        for value in (0..self.value_count()).map(ValueId).filter(|value| is_needed[value.0]) {
            if let Contents::Supplied(supplied) = self.contents_of(value) {
                supplied.pinned(self.info(value))?;
            }
        }
        self.settle()?;
        Ok(values.iter().all(|&value| self.known(value).is_some()))
    }

    /// Replaces the extents that have been pinned by plain numbers, and folds what is constant because of that.
    pub fn settle(&mut self) -> Result<()> {
        for value in self.values.make_mut() {
            if value.info.shape().is_symbolic() {
                value.info = value.info.map_symbolic(Extent::settled)?;
            }
            if let Contents::Supplied(supplied) = &value.contents
                && supplied.extents().iter().all(|extent| extent.is_fixed())
            {
                value.contents = Contents::Constant(supplied.pinned(&value.info)?);
            }
        }
        for mut node in std::mem::take(&mut self.nodes) {
            node.layer.map_extents(Extent::settled)?;
            let folded = if node.layer.folds_at_once() { self.folded(&node)? } else { None };
            match folded {
                Some(constants) => {
                    for (output, constant) in node.outputs.into_iter().zip(constants) {
                        self.values.make_mut()[output.0].contents = self.contents_of(constant).clone();
                    }
                }
                None => self.nodes.push(node),
            }
        }
        Ok(())
    }

    /// Ends the building of a family's graph, and [settles](Self::settle) it.
    ///
    /// What runs supply becomes further inputs, and this gives their contents. An input that nothing reads becomes
    /// empty, so that its shape costs no new plan. Only the values in use are kept. They are numbered anew, with the
    /// results of nodes last and in order.
    pub fn close(&mut self) -> Result<Vec<Supplied>> {
        self.settle()?;
        self.remove_dead_nodes();
        let mut is_read = vec![false; self.value_count()];
        let operands = self.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        operands.chain(&self.outputs).for_each(|value| is_read[value.0] = true);
        for input in self.inputs.iter().filter(|input| !is_read[input.0]) {
            let info = &mut self.values.make_mut()[input.0].info;
            *info = info.map_symbolic(|extent| if extent.is_symbolic() { Extent::ZERO } else { extent })?;
        }

        let mut supplied = Vec::new();
        let mut constants = Vec::new();
        for value in (0..self.value_count()).map(ValueId).filter(|value| is_read[value.0]) {
            match self.contents_of(value) {
                Contents::Supplied(contents) => {
                    supplied.push(contents.clone());
                    self.inputs.push(value);
                }
                Contents::Constant(_) => constants.push(value),
                Contents::FromShapes | Contents::Unknown => {}
            }
        }
        let results = self.nodes.iter().flat_map(|node| &node.outputs);
        let kept: Vec<_> = self.inputs.iter().chain(&constants).chain(results).copied().collect();
        self.renumber(&kept);
        Ok(supplied)
    }

    /// Drops all values but `kept`, which get their positions in that list as their ids.
    fn renumber(&mut self, kept: &[ValueId]) {
        let mut new_ids = vec![ValueId(usize::MAX); self.value_count()];
        kept.iter().enumerate().for_each(|(position, old)| new_ids[old.0] = ValueId(position));
        let values = self.values.make_mut();
        *values = kept.iter().map(|old| values[old.0].clone()).collect();
        for value in values {
            if let Contents::Supplied(_) = value.contents {
                value.contents = Contents::FromShapes;
            }
        }
        self.supplied.clear();
        let operands =
            self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten().chain(&mut node.outputs));
        operands.chain(&mut self.inputs).chain(&mut self.outputs).for_each(|value| *value = new_ids[value.0]);
    }

    /// Whether a node of a closed graph differs between the members of its family.
    pub fn varies(&self, node: &Node) -> bool {
        let mut operands = node.inputs.iter().flatten().chain(&node.outputs);
        operands.any(|&value| self.info(value).shape().is_symbolic())
            || node.layer.extents().into_iter().any(Extent::is_symbolic)
    }

    /// The symbolic extents of a closed graph, once each. Members that agree in these have the same graph.
    pub fn symbolic_extents(&self) -> Vec<Extent> {
        let in_shapes = (0..self.value_count()).flat_map(|value| self.info(ValueId(value)).shape().extents());
        let in_layers = self.nodes.iter().flat_map(|node| node.layer.extents());
        let mut extents: Vec<_> = in_shapes.chain(in_layers).filter(|extent| extent.is_symbolic()).collect();
        extents.sort_unstable_by_key(|extent| extent.term);
        extents.dedup_by_key(|extent| extent.term);
        extents
    }

    /// Whether a value is the same in all runs with the same shapes.
    pub fn follows_from_shapes(&self, value: ValueId) -> bool {
        match self.contents_of(value) {
            Contents::Constant(_) | Contents::FromShapes => true,
            Contents::Supplied(supplied) => {
                supplied.extents().iter().all(|extent| extent.source() != Some(Source::Contents))
            }
            Contents::Unknown => false,
        }
    }

    /// Whether a node's outputs have the shapes that follow from its inputs.
    pub fn obeys_shape_rule(&self, node: &Node) -> bool {
        let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(|value| self.info(value))).collect();
        let recorded = || node.outputs.iter().map(|&output| self.info(output).shape());
        match (&node.layer, &inputs[..]) {
            (Layer::Reshape(_), [Some(x)]) => recorded().all(|shape| shape.volume() == x.volume()),
            (layer, _) => layer
                .infer(&inputs)
                .is_ok_and(|inferred| inferred.iter().map(TensorInfo::shape).eq(recorded())),
        }
    }
}

/// The values and ports of a [closed](StaticGraph::close) graph, from which each member's are made without a copy.
pub struct GraphFamily {
    /// It has neither nodes nor values.
    ports: StaticGraph,
    values: Arc<FamilyValues>,
}

impl GraphFamily {
    /// Drops the graph's nodes: see [`Node::at`] for those.
    pub fn new(graph: StaticGraph) -> Self {
        Self {
            ports: graph.with_values(Default::default()),
            values: Arc::new(FamilyValues::new(graph.values)),
        }
    }

    /// A value's type and shape in terms of the symbols.
    pub fn info(&self, value: ValueId) -> &TensorInfo {
        self.values.info(value)
    }

    /// A graph without nodes, whose values have the plain shapes of one member.
    pub fn at(&self, member: &Evaluated) -> Result<StaticGraph> {
        Ok(self.ports.with_values(self.values.at(member)?))
    }
}

impl Node {
    /// This node of a closed graph for one member of its family, or `None` if it is the same for all.
    pub fn at(&self, member: &Evaluated) -> Result<Option<Self>> {
        if !self.layer.extents().into_iter().any(Extent::is_symbolic) {
            return Ok(None);
        }
        let mut node = self.clone();
        node.layer.map_extents(|extent| member.of(extent).into())?;
        Ok(Some(node))
    }
}
