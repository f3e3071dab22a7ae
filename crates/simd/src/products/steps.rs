//! Elementwise layers of floats that run on a block of pixels while it is in the cache, just after or before a product.
//!
//! Each layer is a pass of its own over a few kilobytes, and so rounds as it would alone, but for subnormal numbers.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::layer::BinaryOp;
use inferrite_core::{Constant, DataType, Layer, Result, ValueId};
use inferrite_kernels::product::{ChannelOperator, combine_channels};
use inferrite_kernels::unary::{self, Function};
use inferrite_kernels::{Isa, MatMut};

/// The floats that go through all steps at a time, which fit any first-level cache.
const CHUNK_LEN: usize = 2048;

/// One such layer. `C` holds the number for each channel.
#[derive(Clone, Debug)]
pub(super) enum Step<C = Constant> {
    Function(Function),
    PerChannel(ChannelOperator, C),
}

impl Step {
    /// The step that an operation takes from `x`, if it is a function of that and of constants for each channel.
    pub fn of(operation: &Operation<'_>, x: ValueId) -> Option<Self> {
        if let Layer::Unary(op) = *operation.layer {
            return crate::layers::function(op).map(Self::Function);
        }
        let (operator, operand) = with_other_operand(operation, x)?;
        let channels = operation.output().info.shape().last()?;
        let elements = operand.info.elements();
        let is_per_channel =
            elements == 1 || (elements == *channels && operand.info.shape().last() == Some(channels));
        Some(Self::PerChannel(operator, operand.constant.filter(|_| is_per_channel)?.clone()))
    }
}

/// What a binary layer of `f32` does to `x`, which it does not broadcast, and with which other operand.
pub(super) fn with_other_operand<'a>(
    operation: &Operation<'a>,
    x: ValueId,
) -> Option<(ChannelOperator, Operand<'a>)> {
    let operator = match operation.layer {
        Layer::Binary(BinaryOp::Add) => ChannelOperator::Add,
        Layer::Binary(BinaryOp::Mul) => ChannelOperator::Mul,
        Layer::Binary(BinaryOp::Prelu) => ChannelOperator::Prelu,
        _ => return None,
    };
    let (a, b) = (operation.input(0), operation.input(1));
    let (this, other) = if a.id == x || operator == ChannelOperator::Prelu { (a, b) } else { (b, a) };
    let is_plain = this.info.dtype() == DataType::F32 && this.info == operation.output().info;
    (this.id == x && other.id != x && is_plain).then_some((operator, other))
}

/// How many floats hold the numbers for this many channels, repeated so that narrow pixels make whole vectors and a
/// loop that is worth starting.
pub(super) fn repeated_len(channels: usize) -> usize {
    const MIN_LEN: usize = 256;
    const WIDEST_VECTOR: usize = 16;

    if channels >= MIN_LEN {
        return channels;
    }
    let fewest_pixels = WIDEST_VECTOR >> channels.trailing_zeros().min(WIDEST_VECTOR.ilog2());
    (MIN_LEN / channels).next_multiple_of(fewest_pixels) * channels
}

/// Steps that are ready to run.
pub(super) struct Steps {
    isa: Isa,
    channels: usize,
    /// Whole repeats of the channels' numbers, about [`CHUNK_LEN`] floats in all.
    chunk_len: usize,
    steps: Vec<Step<Vec<f32>>>,
}

impl Steps {
    pub fn new(isa: Isa, steps: &[Step], channels: usize) -> Result<Self> {
        let period = repeated_len(channels);
        let read = |step: &Step| {
            Ok(match step {
                Step::Function(function) => Step::Function(*function),
                Step::PerChannel(operator, constant) => {
                    let numbers = constant.read()?;
                    Step::PerChannel(
                        *operator,
                        numbers.values::<f32>()?.iter().copied().cycle().take(period).collect(),
                    )
                }
            })
        };
        let steps = steps.iter().map(read).collect::<Result<_>>()?;
        Ok(Self { isa, channels, chunk_len: (CHUNK_LEN / period).max(1) * period, steps })
    }

    /// The floats that [`Self::apply_to_run`] is best given at a time.
    pub fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// The steps that are functions alone.
    pub fn functions(&self) -> impl Iterator<Item = Function> {
        self.steps.iter().filter_map(|step| match step {
            Step::Function(function) => Some(*function),
            Step::PerChannel(..) => None,
        })
    }

    /// Takes some pixels' channels, from `first_channel` on, through the steps.
    #[inline]
    pub fn apply(&self, first_channel: usize, mut pixels: MatMut<'_, f32>) {
        if let [Step::Function(function)] = self.steps[..] {
            return pixels.for_each_run(|run| unary::map_in_place(self.isa, function, run));
        }
        if pixels.columns() == self.channels {
            pixels.for_each_run(|run| {
                run.chunks_mut(self.chunk_len).for_each(|chunk| self.apply_to_run(0, None, chunk))
            });
        } else {
            (0..pixels.rows()).for_each(|row| self.apply_to_run(first_channel, None, pixels.row(row)));
        }
    }

    /// Takes whole pixels, or a part of one, through the steps. They come `from` elsewhere, or else lie in `to`.
    pub fn apply_to_run(&self, first_channel: usize, mut from: Option<&[f32]>, to: &mut [f32]) {
        for step in &self.steps {
            match (step, from.take()) {
                (Step::Function(function), Some(from)) => unary::map(self.isa, *function, from, to),
                (Step::Function(function), None) => unary::map_in_place(self.isa, *function, to),
                (Step::PerChannel(operator, numbers), from) => {
                    combine_channels(self.isa, *operator, &numbers[first_channel..], from, to);
                }
            }
        }
    }
}
