//! Random draws. Each node counts its runs in a state, so a runner's draws differ from run to run, and start
//! again when its state is reset.

use std::f64::consts::TAU;
use std::sync::Arc;

use inferrite_core::layer::{BinaryOp, CompareOp, CustomLayer};
use inferrite_core::{
    DataType, Layer, Shape, StaticGraph, Tensor, TensorInfo, TensorMut, TensorView, ValueId, ensure, invalid,
};

use super::Operator;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("Bernoulli", bernoulli),
    ("RandomNormal", |n| normal(n).and_then(|distribution| shaped(n, distribution))),
    ("RandomNormalLike", |n| normal(n).and_then(|distribution| like(n, distribution))),
    ("RandomUniform", |n| uniform(n).and_then(|distribution| shaped(n, distribution))),
    ("RandomUniformLike", |n| uniform(n).and_then(|distribution| like(n, distribution))),
];

#[derive(Clone, Copy, Debug)]
enum Distribution {
    Normal { mean: f32, deviation: f32 },
    Uniform { low: f32, high: f32 },
}

fn normal(n: &mut Node) -> Result<Distribution> {
    Ok(Distribution::Normal { mean: n.or("mean", 0.0)?, deviation: n.or("scale", 1.0)? })
}

fn uniform(n: &mut Node) -> Result<Distribution> {
    Ok(Distribution::Uniform { low: n.or("low", 0.0)?, high: n.or("high", 1.0)? })
}

fn shaped(n: &mut Node, distribution: Distribution) -> Outputs {
    let (dims, dtype): (Vec<usize>, _) = (n.required("shape")?, n.or("dtype", DataType::F32)?);
    let draws = Draws { shape: Shape::new(&dims)?, ..Draws::read(n, 0, distribution)? };
    n.lower(move |g, [run], []| draws.add(g, run, dtype))
}

fn like(n: &mut Node, distribution: Distribution) -> Outputs {
    let (draws, dtype) = (Draws::read(n, 1, distribution)?, n.get("dtype")?);
    n.lower(move |g, [x, run], []| {
        Draws { shape: g.shape(x), ..draws }.add(g, run, dtype.unwrap_or(g.dtype(x)))
    })
}

fn bernoulli(n: &mut Node) -> Outputs {
    let (draws, dtype) = (Draws::read(n, 1, Distribution::Uniform { low: 0.0, high: 1.0 })?, n.get("dtype")?);
    n.lower(move |g, [chances, run], []| {
        let draws = Draws { shape: g.shape(chances), ..draws }.add(g, run, DataType::F32)?;
        let wide = g.cast(chances, DataType::F32)?;
        let hits = g.compare(CompareOp::Less, draws, wide)?;
        g.cast(hits, dtype.unwrap_or(g.dtype(chances)))
    })
}

/// `f32` values that depend only on the seed and on the input, which is the number of the run.
#[derive(Clone, Copy, Debug)]
struct Draws {
    distribution: Distribution,
    seed: u64,
    shape: Shape,
}

impl Draws {
    /// Appends the number of the run to the node's `inputs` inputs.
    fn read(n: &mut Node, inputs: usize, distribution: Distribution) -> Result<Self> {
        const MAX_NODES: usize = 4096;

        ensure!(n.builder.graph().states().len() < MAX_NODES, "the limit is {MAX_NODES} random operators");
        ensure!(!n.scope.in_subgraph, "random operators are not supported in subgraphs");
        n.expect_inputs(inputs, 0)?;
        let position = n.builder.graph().value_count();
        let run = n.builder.state(format!("random draws {position}"), Tensor::scalar(0i64));
        let one = n.builder.constant(Tensor::scalar(1i64));
        let next = n.builder.layer(BinaryOp::Add, [run, one]);
        n.builder.update_state(run, next);
        n.inputs.truncate(inputs);
        n.inputs.push(Some(run));
        let seed = n.get::<f32>("seed")?.map_or(!(position as u64), |seed| seed.to_bits().into());
        Ok(Self { distribution, seed, shape: Shape::SCALAR })
    }

    fn add(self, g: &mut StaticGraph, run: ValueId, dtype: DataType) -> Lowered {
        let draws = g.layer(Layer::Custom(Arc::new(self)), [run])?;
        g.cast(draws, dtype)
    }
}

impl CustomLayer for Draws {
    fn name(&self) -> &str {
        "Random"
    }

    fn infer(&self, _: &[Option<&TensorInfo>]) -> Lowered<Vec<TensorInfo>> {
        Ok(vec![TensorInfo::plain(DataType::F32, self.shape)])
    }

    fn run(&self, inputs: &[Option<TensorView>], outputs: &mut [TensorMut]) -> Lowered<()> {
        let ([Some(run)], [y]) = (inputs, outputs) else { return Err(invalid!("takes one input")) };
        let stream = split_mix(self.seed, run.values::<i64>()?[0] as u64);
        for (index, y) in (0..).zip(y.values_mut::<f32>()?) {
            let bits = split_mix(stream, index);
            // Two fractions below one, each exact in `f32`.
            let [a, b] = [bits >> 40, bits & 0xff_ffff].map(|bits| bits as f64 / f64::from(1 << 24));
            *y = match self.distribution {
                Distribution::Uniform { low, high } => {
                    (low + (high - low) * a as f32).min(high.next_down()).max(low)
                }
                Distribution::Normal { mean, deviation } => {
                    mean + deviation * ((-2.0 * (1.0 - a).ln()).sqrt() * (TAU * b).cos()) as f32
                }
            };
        }
        Ok(())
    }
}

/// The number at `index` in SplitMix64's sequence from `seed`.
fn split_mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
