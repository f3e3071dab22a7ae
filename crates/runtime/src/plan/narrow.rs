//! Keeps `f32` tensors in 16 bits on a backend that asks for that, with casts only at the borders.
//!
//! Each layer that may be narrowed is replaced by the same layer on 16-bit *copies* of its inputs, and by casts that
//! still write its `f32` outputs. The next narrowed layer reads the 16-bit result directly, so the cast in between
//! has no reader and is removed at the end:
//!
//! ```text
//! before    x ───────── Conv ── y ──── Relu ───────── z
//! after     x ── Cast ─ Conv ── y16 ── Relu ─ Cast ── z
//!                                └── Cast ── y   (dead)
//! ```
//!
//! A layer stays in `f32` if it touches a [sensitive](super::sensitive) value; a product, only if that value may
//! overflow. Its backend may also decline the 16-bit form, or take it only from inputs that have 16 bits already: see
//! [`Narrowing`].

use std::collections::HashMap;

use inferrite_core::backend::{Narrowing, Precision};
use inferrite_core::layer::{Attention, CompareOp, Family, UnaryOp};
use inferrite_core::{DataType, Layer, Node, Result, StaticGraph, ValueId};
use inferrite_registry::{Choice, Registry};

use super::assign::AssignedNode;
use super::sensitive::{SAFE_MAGNITUDE, SensitiveValues, is_f32};
use super::setbacks::Setbacks;

/// Narrows `nodes`, and gives the `f32` original of each 16-bit copy that it has added to the graph.
pub(super) fn narrow(
    graph: &mut StaticGraph,
    nodes: &mut Vec<AssignedNode>,
    registry: &Registry,
    setbacks: &Setbacks,
    precision: Precision,
) -> Result<HashMap<ValueId, ValueId>> {
    let storage = |choice: &Choice| registry.backends()[choice.backend].float_storage(precision);
    if nodes.iter().flat_map(|node| &node.choice).all(|choice| storage(choice) == DataType::F32) {
        return Ok(HashMap::new());
    }

    let sensitive = SensitiveValues::find(graph, nodes)?;
    let mut narrower = Narrower {
        graph,
        registry,
        setbacks,
        sensitive,
        copies: Copies::new(),
        clamped_masks: HashMap::new(),
        nodes: Vec::new(),
    };
    for AssignedNode { node, choice } in std::mem::take(nodes) {
        narrower.graph.origins.clone_from(&node.origins);
        let is_replaced = match &choice {
            Some(choice) => narrower.try_narrow(&node, choice, storage(choice))?,
            None => {
                narrower.reshape_copies(&node)?;
                false
            }
        };
        if !is_replaced {
            narrower.nodes.push(AssignedNode { node, choice });
        }
    }
    let Narrower { copies, nodes: narrowed, .. } = narrower;
    *nodes = narrowed;
    graph.retain_nodes_to_run(nodes);

    let mut originals = HashMap::new();
    for (CopyOf { original, .. }, copy) in copies {
        originals.insert(copy, original);
        if let Some(name) = graph.name(original).cloned() {
            graph.set_name(copy, &name);
        }
    }
    Ok(originals)
}

/// Names the copy of an `f32` value in one 16-bit type. Two backends may each ask for another type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CopyOf {
    original: ValueId,
    storage: DataType,
}

/// Names a mask's clamped form. That is no true copy, so only attentions may share it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClampedMask {
    copy_of: CopyOf,
    keeps_infinity: bool,
}

/// The value that each 16-bit copy has in the graph.
type Copies = HashMap<CopyOf, ValueId>;

struct Narrower<'a> {
    /// Used only to build new layers, which are moved out of it at once. Between layers it has no nodes.
    graph: &'a mut StaticGraph,
    registry: &'a Registry,
    setbacks: &'a Setbacks,
    sensitive: SensitiveValues,
    /// The copies that `nodes` write.
    copies: Copies,
    /// The clamped masks that `nodes` write.
    clamped_masks: HashMap<ClampedMask, ValueId>,
    /// The result so far.
    nodes: Vec<AssignedNode>,
}

impl Narrower<'_> {
    /// Adds a node's 16-bit form, if it may have one and its backend takes that, and returns whether it did.
    fn try_narrow(&mut self, node: &Node, choice: &Choice, storage: DataType) -> Result<bool> {
        let has_f32_input = node.inputs.iter().flatten().any(|&input| is_f32(self.graph, input));
        if storage == DataType::F32 || !has_f32_input || !self.may_narrow(node) {
            return Ok(false);
        }

        // These count only if the backend accepts the nodes that write them.
        let mut new_copies = Copies::new();
        let mut new_mask = None;
        let inputs = self.narrow_inputs(node, storage, &mut new_copies, &mut new_mask)?;
        let results = self.graph.node(node.layer.clone(), inputs, &[])?;
        let mut replacement = std::mem::take(&mut self.graph.nodes);
        for (result, &output) in results.into_iter().zip(&node.outputs) {
            if is_f32(self.graph, output) {
                new_copies.insert(CopyOf { original: output, storage }, result);
                replacement.push(Node {
                    layer: Layer::Cast(DataType::F32),
                    inputs: vec![Some(result)],
                    outputs: vec![output],
                    origins: node.origins.clone(),
                });
            } else {
                // An index or a boolean has the same type as before, so the new layer writes the old value.
                let written = replacement.iter_mut().flat_map(|node| &mut node.outputs);
                written.filter(|value| **value == result).for_each(|value| *value = output);
            }
        }

        replacement.retain(|node| !self.graph.operation(node).has_empty_outputs());
        let backend = &self.registry.backends()[choice.backend];
        let has_narrow_inputs = self.has_narrow_inputs(node, storage);
        let is_accepted = |node: &Node| {
            let operation = self.graph.operation(node);
            let is_wanted = match backend.narrowing(&operation) {
                Narrowing::Gains => true,
                Narrowing::FollowsInputs => node.layer.is_conversion() || has_narrow_inputs,
                _ => false,
            };
            is_wanted && self.setbacks.check(&**backend, &operation).is_ok()
        };
        if !replacement.iter().all(is_accepted) {
            return Ok(false);
        }
        self.copies.extend(new_copies);
        self.clamped_masks.extend(new_mask);
        self.nodes.extend(
            replacement
                .into_iter()
                .map(|node| AssignedNode { node: node.into(), choice: Some(choice.clone()) }),
        );
        Ok(true)
    }

    /// Whether a node reads `f32` values that are computed, and all of those have a 16-bit copy already.
    fn has_narrow_inputs(&self, node: &Node, storage: DataType) -> bool {
        let is_computed = |&&input: &&ValueId| is_f32(self.graph, input) && self.graph.known(input).is_none();
        let mut computed = node.inputs.iter().flatten().filter(is_computed).peekable();
        computed.peek().is_some()
            && computed.all(|&original| self.copies.contains_key(&CopyOf { original, storage }))
    }

    /// Whether a node's results are still good enough in 16 bits.
    fn may_narrow(&self, node: &Node) -> bool {
        // Positions and what is made of them need `f32`, as they have where they are folded.
        if node.outputs.iter().all(|&output| self.graph.follows_from_shapes(output)) {
            return false;
        }
        let layer = &node.layer;
        // A conversion's types are its whole point, and nothing may be assumed of a custom layer.
        if layer.is_conversion() || layer.family() == Family::Custom {
            return false;
        }
        let mut operands = node.inputs.iter().flatten().chain(&node.outputs).copied();
        if layer.multiplies_matrices() {
            // These gain the most, so only an operand that may overflow keeps them in `f32`. A mask is clamped.
            let is_mask = |value| {
                matches!(layer, Layer::Attention(_)) && node.inputs.get(Attention::MASK) == Some(&Some(value))
            };
            let may_overflow = |value| self.sensitive.may_overflow(value) && !is_mask(value);
            !operands.any(|value| self.graph.info(value).is_quantized() || may_overflow(value))
        } else {
            !operands.any(|value| self.sensitive.contains(value))
        }
    }

    /// A node's inputs, with a 16-bit copy in the place of each `f32` one. It adds casts for those that have none.
    fn narrow_inputs(
        &mut self,
        node: &Node,
        storage: DataType,
        new_copies: &mut Copies,
        new_mask: &mut Option<(ClampedMask, ValueId)>,
    ) -> Result<Vec<Option<ValueId>>> {
        let mut inputs = node.inputs.clone();
        for (position, input) in inputs.iter_mut().enumerate() {
            let Some(original) = input.filter(|&input| is_f32(self.graph, input)) else { continue };
            let key = CopyOf { original, storage };
            let is_mask = matches!(node.layer, Layer::Attention(_)) && position == Attention::MASK;
            let copy = if is_mask && self.sensitive.contains(original) {
                new_mask.insert(self.clamped_mask(node, key)?).1
            } else if let Some(&copy) = self.copies.get(&key).or(new_copies.get(&key)) {
                copy
            } else {
                let copy = self.graph.layer(Layer::Cast(storage), [original])?;
                new_copies.insert(key, copy);
                copy
            };
            *input = Some(copy);
        }
        Ok(inputs)
    }

    /// A 16-bit form of an attention's mask whose large numbers stay finite, and its name.
    fn clamped_mask(&mut self, attention: &Node, copy_of: CopyOf) -> Result<(ClampedMask, ValueId)> {
        // Such an attention treats a query differently if all its scores are -∞, so those must stay.
        let keeps_infinity = matches!(attention.layer, Layer::Attention(layer) if layer.zero_if_masked)
            || attention.inputs.get(Attention::NAN_WEIGHT).is_some_and(Option::is_some);
        let key = ClampedMask { copy_of, keeps_infinity };
        if let Some(&known) = self.clamped_masks.get(&key) {
            return Ok((key, known));
        }
        let mask = copy_of.original;
        let mut clamped =
            self.graph.layer(UnaryOp::Clamp { min: -SAFE_MAGNITUDE, max: SAFE_MAGNITUDE }, [mask])?;
        if keeps_infinity {
            let infinity = self.graph.scalar(DataType::F32, f64::NEG_INFINITY)?;
            let is_infinite = self.graph.compare(CompareOp::Equal, mask, infinity)?;
            clamped = self.graph.select(is_infinite, infinity, clamped)?;
        }
        Ok((key, self.graph.layer(Layer::Cast(copy_of.storage), [clamped])?))
    }

    /// Applies a `Reshape` to the copies of its input too, so that no cast is needed around it.
    fn reshape_copies(&mut self, view: &Node) -> Result<()> {
        let (Layer::Reshape(_), [Some(input)]) = (&view.layer, &view.inputs[..]) else { return Ok(()) };
        for storage in [DataType::F16, DataType::BF16] {
            if let Some(&copy) = self.copies.get(&CopyOf { original: *input, storage }) {
                let reshaped = self.graph.reshape(copy, &self.graph.shape(view.outputs[0]))?;
                self.copies.insert(CopyOf { original: view.outputs[0], storage }, reshaped);
                self.nodes.extend(
                    self.graph.nodes.drain(..).map(|node| AssignedNode { node: node.into(), choice: None }),
                );
            }
        }
        Ok(())
    }
}
