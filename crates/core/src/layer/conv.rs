use super::operands::{self, Operands};
use super::window::{MAX_STEP, Sweep, Window};
use crate::{Result, Shape, TensorInfo, ensure};

/// Convolution (cross-correlation) in one to three dimensions, padded with real zeros.
///
/// The filter is `[outputs, kernel..., inputs / groups]` and the bias `[outputs]`. A depthwise convolution
/// has one group for each input channel.
///
/// Types are as for [`MatMul`](super::MatMul). With `f32` input and quantized filters, each image of the
/// batch gets its own dynamic grid.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// How the filter slides.
    pub window: Window,
    /// The number of independent groups that the channels form.
    pub groups: usize,
}

impl Conv {
    /// The path along each spatial axis.
    pub fn sweeps(&self, input: &Shape, filter: &Shape) -> Result<Vec<Sweep>> {
        self.window.sweeps(spatial(input)?, spatial(filter)?, false)
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x, filter], [bias]) = inputs.split()?;
        let sweeps = self.sweeps(x.shape(), filter.shape())?;
        check_filter(x, filter, bias, self.groups)?;
        image(x, sweeps.iter().map(|sweep| sweep.output), filter.shape()[0])
    }
}

/// The adjoint of [`Conv`]: input position `i` and tap `k` add to output `i * stride + k * dilation - crop`.
///
/// The filter is `[outputs, kernel..., inputs / groups]`, and types are as for [`Conv`].
#[derive(Clone, Debug, PartialEq)]
pub struct TransposeConv {
    /// The step between inputs in the output, per spatial axis.
    pub strides: Vec<usize>,
    /// The step between taps, per spatial axis.
    pub dilations: Vec<usize>,
    /// How much is cut from the start of each spatial axis. If negative, the axis starts with the bias alone.
    pub crop: Vec<isize>,
    /// The output's spatial extents.
    pub output: Vec<usize>,
    /// The number of independent groups that the channels form.
    pub groups: usize,
}

impl TransposeConv {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x, filter], [bias]) = inputs.split()?;
        let (input, kernel) = (spatial(x.shape())?, spatial(filter.shape())?);
        let lengths =
            [self.strides.len(), self.dilations.len(), self.crop.len(), self.output.len(), kernel.len()];
        ensure!(lengths == [input.len(); 5], "{self:?} and filter {filter} do not fit {x}");
        let steps = self.strides.iter().chain(&self.dilations).chain(kernel);
        ensure!(
            steps.copied().all(|step| (1..=MAX_STEP).contains(&step))
                && input
                    .iter()
                    .copied()
                    .chain(self.crop.iter().map(|c| c.unsigned_abs()))
                    .all(|n| n <= MAX_STEP),
            "{self:?} or filter {filter} is out of range"
        );
        check_filter(x, filter, bias, self.groups)?;
        image(x, self.output.iter().copied(), filter.shape()[0])
    }
}

/// What pooling computes from the elements under its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    /// The greatest, or NaN if there is one. Padding never wins.
    Max,
    /// The mean. A window over padding alone gives zero.
    Average,
    /// The root of the mean square.
    L2,
}

/// Pooling in one to three dimensions.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// What is computed.
    pub kind: PoolKind,
    /// The window's extents.
    pub kernel: Vec<usize>,
    /// How the window slides.
    pub window: Window,
    /// Whether a last window may hang over the padding's end (ONNX's `ceil_mode`).
    pub round_up: bool,
    /// Whether means count padding as zeros. What hangs over the padding's end never counts.
    pub count_padding: bool,
}

impl Pool {
    /// Pooling that ignores its padding.
    pub fn new(kind: PoolKind, kernel: &[usize], window: Window) -> Self {
        Self { kind, kernel: kernel.to_vec(), window, round_up: false, count_padding: false }
    }

    /// The path along each spatial axis.
    pub fn sweeps(&self, input: &Shape) -> Result<Vec<Sweep>> {
        self.window.sweeps(spatial(input)?, &self.kernel, self.round_up)
    }

    pub(super) fn name(&self) -> &'static str {
        match self.kind {
            PoolKind::Max => "MaxPool",
            PoolKind::Average => "AveragePool",
            PoolKind::L2 => "L2Pool",
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        if self.kind == PoolKind::Max { operands::numeric(x) } else { operands::real(x) }?;
        let sweeps = self.sweeps(x.shape())?;
        image(x, sweeps.iter().map(|sweep| sweep.output), x.shape()[x.rank() - 1])
    }
}

fn spatial(shape: &Shape) -> Result<&[usize]> {
    ensure!((3..=5).contains(&shape.rank()), "shape {shape} must have one to three spatial axes");
    Ok(&shape[1..shape.rank() - 1])
}

fn image(like: &TensorInfo, spatial: impl Iterator<Item = usize>, channels: usize) -> Result<TensorInfo> {
    like.with_shape(&Shape::collect([like.shape()[0]].into_iter().chain(spatial).chain([channels]))?)
}

fn check_filter(x: &TensorInfo, filter: &TensorInfo, bias: Option<&TensorInfo>, groups: usize) -> Result<()> {
    let (channels, per_group) = (x.shape()[x.rank() - 1], filter.shape()[filter.rank() - 1]);
    ensure!(
        groups > 0
            && per_group.checked_mul(groups) == Some(channels)
            && filter.shape()[0].is_multiple_of(groups),
        "filter {filter} in {groups} groups does not fit the channels of {x}"
    );
    operands::product(x, filter, 0, bias)
}
