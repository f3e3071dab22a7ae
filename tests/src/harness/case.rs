use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use inferrite_core::backend::{Backend, Precision};
use inferrite_core::{DataType, ElementType, Node, Result, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;

use super::{Choices, Tolerance, interpret};

/// What a plain tensor holds. A quantized one covers its whole grid, only the two ends of it, or mostly its
/// middle, as trained weights do.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Anything between two numbers.
    Between(f64, f64),
    /// Multiples of a quarter up to this size, which tie, and add and divide without surprises.
    Coarse(f64),
    /// Floats up to this size, among which are zeros and these; integers of any size.
    Hostile(f64, &'static [f64]),
    /// As `Hostile`, with the floats of `Coarse`.
    HostileCoarse(f64, &'static [f64]),
}

impl Values {
    pub const UNIT: Self = Self::within(1.0);
    pub const NOT_FINITE: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

    pub const fn within(size: f64) -> Self {
        Self::Between(-size, size)
    }
}

/// What the rewrites must make of a graph. Reshapes and reinterpretations cost nothing, and do not count.
#[derive(Clone, Debug)]
pub enum Goal {
    /// Anything with the same results.
    Same,
    /// The layers of these names, in order.
    Layers(Vec<&'static str>),
    /// No more than so many layers of this name.
    AtMost(usize, &'static str),
    /// The layers of this name compute so many elements in all.
    Elements(&'static str, usize),
}

/// A graph with its inputs, and how closely a backend must follow the reference on it.
///
/// It reads as the [`Choices`] that are left, for generators to draw from.
pub struct Case {
    pub graph: StaticGraph,
    /// The contents of the graph's inputs.
    pub feeds: Vec<Tensor>,
    pub tolerance: Tolerance,
    pub goal: Goal,
    pub precision: Precision,
    pub threads: usize,
    /// Whether new scales are powers of two, so that float arithmetic on quantized values is exact.
    pub exact_scales: bool,
    choices: Choices,
}

impl Case {
    pub(super) fn new(mut choices: Choices) -> Self {
        Self {
            graph: StaticGraph::new(Arc::new(Reference)),
            feeds: Vec::new(),
            tolerance: Tolerance::EXACT,
            goal: Goal::Same,
            precision: Precision::F32,
            threads: choices.pick(&[2, 3, 4, 7]),
            exact_scales: false,
            choices,
        }
    }

    pub fn tensor(&mut self, element: &ElementType, dims: &[usize], values: Values) -> Result<Tensor> {
        let (info, mut noise) = (TensorInfo::new(element.clone(), dims)?, self.noise());
        let (dtype, extreme, peaked) = (info.dtype(), self.one_in(4), self.one_in(3));
        let rarity = self.pick(&[0.02, 0.3, 2.0 / info.elements().max(1) as f64]);
        let (least, greatest) = bounds(dtype);
        let coarse = |x: f64| (x * 4.0).round() / 4.0;
        Tensor::from_fn(info, |_| {
            let unit = noise();
            let between = |low: f64, high: f64| low + unit * (high - low);
            match values {
                _ if dtype == DataType::Bool => unit.round(),
                _ if element.quantization.is_some() && extreme => least + unit.round() * (greatest - least),
                _ if element.quantization.is_some() && peaked && noise() > 0.01 => {
                    ((least + greatest) / 2.0 + between(least - greatest, greatest - least) / 5.0).round()
                }
                _ if element.quantization.is_some() => between(least, greatest).round(),
                Values::Between(low, high) => between(low, high),
                Values::Coarse(size) => coarse(between(-size, size)),
                Values::Hostile(size, _) | Values::HostileCoarse(size, _) if dtype.is_integer() => {
                    match noise() {
                        _ if !extreme => between(-size, size),
                        ..0.3 => [least, greatest, 0.0, -1.0][(unit * 4.0) as usize],
                        _ => between(least, greatest),
                    }
                }
                Values::Hostile(_, odd) | Values::HostileCoarse(_, odd) if extreme && noise() < rarity => {
                    odd.get((unit * (odd.len() + 1) as f64) as usize).copied().unwrap_or(0.0)
                }
                Values::Hostile(size, _) => between(-size, size),
                Values::HostileCoarse(size, _) => coarse(between(-size, size)),
            }
        })
    }

    pub fn feed(&mut self, tensor: Tensor) -> ValueId {
        let input = self.graph.input(tensor.info().clone());
        self.feeds.push(tensor);
        input
    }

    pub fn input(&mut self, element: &ElementType, dims: &[usize], values: Values) -> Result<ValueId> {
        self.operand(false, element, dims, values)
    }

    /// An input or a constant.
    pub fn any_operand(&mut self, element: &ElementType, dims: &[usize], values: Values) -> Result<ValueId> {
        let constant = self.flag();
        self.operand(constant, element, dims, values)
    }

    pub fn operand(
        &mut self,
        constant: bool,
        element: &ElementType,
        dims: &[usize],
        values: Values,
    ) -> Result<ValueId> {
        let tensor = self.tensor(element, dims, values)?;
        Ok(if constant { self.graph.constant(tensor) } else { self.feed(tensor) })
    }

    pub fn element_of(&self, value: ValueId) -> ElementType {
        self.graph.info(value).element().clone()
    }

    pub fn dims_of(&self, value: ValueId) -> Vec<usize> {
        self.graph.info(value).shape().to_vec()
    }

    /// Makes the last layer's results the outputs.
    pub fn finish(&mut self, tolerance: Tolerance) -> Result<()> {
        self.graph.outputs = self.graph.nodes.last().map(|node| node.outputs.clone()).unwrap_or_default();
        self.tolerance = tolerance;
        Ok(())
    }

    pub fn is_supported(&self, backend: &dyn Backend) -> bool {
        let accepts = |node| backend.is_supported(&self.graph.operation(node)).is_ok();
        self.graph.nodes.iter().filter(|node| needs_backend(&self.graph, node)).all(accepts)
    }

    /// Whether any layer needs a backend. Reshapes and empty results do not.
    pub fn has_work(&self) -> bool {
        self.graph.nodes.iter().any(|node| needs_backend(&self.graph, node))
    }

    /// The reference backend's outputs.
    pub fn expected(&self) -> Result<Vec<Tensor>> {
        interpret(&self.graph, &self.feeds, &Reference, Precision::F32, 1)
    }
}

/// Whether the runtime would ask a backend about this node.
pub(super) fn needs_backend(graph: &StaticGraph, node: &Node) -> bool {
    !node.layer.is_view() && node.outputs.iter().any(|&output| graph.info(output).elements() > 0)
}

fn bounds(dtype: DataType) -> (f64, f64) {
    let span = 256f64.powi(dtype.size() as i32);
    match dtype {
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => (0.0, span - 1.0),
        _ => (-span / 2.0, span / 2.0 - 1.0),
    }
}

impl Deref for Case {
    type Target = Choices;

    fn deref(&self) -> &Choices {
        &self.choices
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut Choices {
        &mut self.choices
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "precision {:?}, outputs {:?}", self.precision, self.graph.outputs)?;
        for node in &self.graph.nodes {
            writeln!(f, "{:?}", node.layer)?;
            for &input in node.inputs.iter().flatten() {
                let info = self.graph.info(input);
                let fed = self.graph.inputs.iter().position(|&fed| fed == input).map(|at| &self.feeds[at]);
                let role = if self.graph.known(input).is_some() { "constant" } else { "variable" };
                write!(f, "    {input}: {role} {info}")?;
                match fed.map(|fed| fed.view().to_f64s()).or_else(|| self.graph.floats(input).ok()) {
                    Some(values) if values.len() <= 12 => writeln!(f, " = {values:?}")?,
                    _ => writeln!(f)?,
                }
            }
            for &output in &node.outputs {
                writeln!(f, "    -> {output}: {}", self.graph.info(output))?;
            }
        }
        Ok(())
    }
}
