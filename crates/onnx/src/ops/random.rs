//! Random operators.
//!
//! A layer has no memory, and its results may depend only on its inputs. So each node counts the runs in a state
//! tensor, and its draws are a hash of its seed, that count and the element's index. A runner's draws then differ
//! from run to run, and start again when its state is reset.

use std::f32::consts::TAU;
use std::sync::Arc;

use inferrite_core::layer::{BinaryOp, CompareOp, CustomLayer};
use inferrite_core::{
    DataType, Layer, Shape, StaticGraph, Tensor, TensorInfo, TensorMut, TensorView, ValueId, ensure_supported,
};

use super::Operator;
use super::common::wrong_operands;
use crate::Result;
use crate::error::ensure_within_limit;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Bernoulli", bernoulli),
    ("RandomNormal", |node| with_stated_shape(node, Distribution::read_normal)),
    ("RandomNormalLike", |node| like_input(node, Distribution::read_normal)),
    ("RandomUniform", |node| with_stated_shape(node, Distribution::read_uniform)),
    ("RandomUniformLike", |node| like_input(node, Distribution::read_uniform)),
];

/// Each has a state tensor of its own, which every run updates.
const MAX_RANDOM_NODES: usize = 4096;

fn with_stated_shape(node: &mut OnnxNode, read: fn(&mut OnnxNode) -> Result<Distribution>) -> Outputs {
    let distribution = read(node)?;
    let shape = Shape::new(&node.required_attr::<Vec<usize>>("shape")?)?;
    let dtype = node.attr_or("dtype", DataType::F32)?;
    let generator = Generator::attach(node, 0, distribution)?;
    node.lower(move |graph, [run_count], []| {
        let draws = generator.draw(graph, run_count, shape)?;
        graph.cast(draws, dtype)
    })
}

fn like_input(node: &mut OnnxNode, read: fn(&mut OnnxNode) -> Result<Distribution>) -> Outputs {
    let distribution = read(node)?;
    let generator = Generator::attach(node, 1, distribution)?;
    let dtype = node.attr("dtype")?;
    node.lower(move |graph, [x, run_count], []| {
        let draws = generator.draw(graph, run_count, graph.shape(x))?;
        graph.cast(draws, dtype.unwrap_or(graph.dtype(x)))
    })
}

/// 1 where a uniform draw is below the input's probability, and 0 elsewhere.
fn bernoulli(node: &mut OnnxNode) -> Outputs {
    let generator = Generator::attach(node, 1, Distribution::Uniform { low: 0.0, high: 1.0 })?;
    let dtype = node.attr("dtype")?;
    node.lower(move |graph, [probabilities, run_count], []| {
        let draws = generator.draw(graph, run_count, graph.shape(probabilities))?;
        let thresholds = graph.cast(probabilities, DataType::F32)?;
        let is_one = graph.compare(CompareOp::Less, draws, thresholds)?;
        graph.cast(is_one, dtype.unwrap_or(graph.dtype(probabilities)))
    })
}

#[derive(Clone, Copy, Debug)]
enum Distribution {
    Normal { mean: f32, deviation: f32 },
    Uniform { low: f32, high: f32 },
}

impl Distribution {
    fn read_normal(node: &mut OnnxNode) -> Result<Self> {
        Ok(Self::Normal { mean: node.attr_or("mean", 0.0)?, deviation: node.attr_or("scale", 1.0)? })
    }

    fn read_uniform(node: &mut OnnxNode) -> Result<Self> {
        Ok(Self::Uniform { low: node.attr_or("low", 0.0)?, high: node.attr_or("high", 1.0)? })
    }

    /// The draw that 64 random bits stand for.
    fn sample(self, bits: u64) -> f32 {
        /// A fraction of this many bits is exact in `f32`.
        const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS;
        const DENOMINATOR: u64 = 1 << FRACTION_BITS;

        // Two independent numbers in `0..1`, from the highest and the lowest bits.
        let first = (bits >> (u64::BITS - FRACTION_BITS)) as f32 / DENOMINATOR as f32;
        let second = (bits % DENOMINATOR) as f32 / DENOMINATOR as f32;
        match self {
            // Rounding must not give `high` itself.
            Self::Uniform { low, high } => (low + (high - low) * first).min(high.next_down()).max(low),
            // The Box-Muller transform.
            Self::Normal { mean, deviation } => {
                let radius = (-2.0 * (1.0 - first).ln()).sqrt();
                mean + deviation * radius * (TAU * second).cos()
            }
        }
    }
}

/// One node's source of draws.
#[derive(Clone, Copy, Debug)]
struct Generator {
    distribution: Distribution,
    seed: u64,
}

impl Generator {
    /// Gives a node of `input_count` inputs one more: the number of earlier runs.
    fn attach(node: &mut OnnxNode, input_count: usize, distribution: Distribution) -> Result<Self> {
        let states = node.builder.graph().states().len();
        ensure_within_limit!(states < MAX_RANDOM_NODES, "the limit is {MAX_RANDOM_NODES} random operators");
        ensure_supported!(!node.scope.in_subgraph, "random operators are not supported in subgraphs");
        node.expect_inputs(input_count, 0)?;

        // This differs from node to node, so it names the state and seeds a node that states no seed.
        let unique_number = node.builder.graph().value_count();
        let run_count = node.builder.state(format!("random draws {unique_number}"), Tensor::scalar(0i64));
        let one = node.builder.constant(Tensor::scalar(1i64));
        let next_count = node.builder.layer(BinaryOp::Add, [run_count, one]);
        node.builder.update_state(run_count, next_count);
        node.inputs.truncate(input_count);
        node.inputs.push(Some(run_count));

        let seed = match node.attr::<f32>("seed")? {
            Some(seed) => seed.to_bits().into(),
            // With its high bits set, it cannot equal a stated seed.
            None => !(unique_number as u64),
        };
        Ok(Self { distribution, seed })
    }

    fn draw(self, graph: &mut StaticGraph, run_count: ValueId, shape: Shape) -> Lowered {
        let like = graph.zeros(DataType::Bool, &shape)?;
        graph.layer(Layer::Custom(Arc::new(Draws { generator: self })), [run_count, like])
    }
}

/// The layer from the number of earlier runs, and a tensor of the wanted shape, to `f32` draws.
#[derive(Debug)]
struct Draws {
    generator: Generator,
}

impl CustomLayer for Draws {
    fn name(&self) -> &str {
        "Random"
    }

    fn holds_no_shape(&self) -> bool {
        true
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Lowered<Vec<TensorInfo>> {
        let [_, Some(like)] = inputs else { return Err(wrong_operands()) };
        Ok(vec![TensorInfo::plain(DataType::F32, *like.shape())])
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Lowered<()> {
        let ([Some(run_count), _], [draws]) = (inputs, outputs) else { return Err(wrong_operands()) };
        let Generator { distribution, seed } = self.generator;
        let run_seed = split_mix(seed, run_count.values::<i64>()?[0] as u64);
        for (index, draw) in (0..).zip(draws.values_mut::<f32>()?) {
            *draw = distribution.sample(split_mix(run_seed, index));
        }
        Ok(())
    }
}

/// The number at `index` in SplitMix64's sequence from `seed`. The constants are that generator's.
fn split_mix(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
