//! Layers that slide a window over channels-last images: convolutions and pooling. `window.rs` has the geometry.

use super::operands::{self, Operands};
use super::window::{MAX_STEP, Window, WindowAxis, check_per_axis, check_step};
use crate::{Extent, Result, Shape, TensorInfo, ensure, ensure_supported};

/// Convolution (cross-correlation) in one to three dimensions, padded with real zeros.
///
/// The filter is `[outputs, kernel..., inputs / groups]` and the bias `[outputs]`. A depthwise convolution
/// has one group for each input channel.
///
/// Types are as for [`MatMul`](super::MatMul). With `f32` input and quantized filters, each image of the
/// batch is quantized with a scale and zero point of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// How the filter slides.
    pub window: Window,
    /// The number of independent groups that the channels form.
    pub groups: usize,
}

impl Conv {
    /// The window's geometry along each spatial axis.
    pub fn window_axes(&self, input: &Shape, filter: &Shape) -> Result<Vec<WindowAxis>> {
        Ok(self.window_extents(input, filter)?.into_iter().map(WindowAxis::pinned).collect())
    }

    /// Like [`Self::window_axes`], and it [pins](crate::symbolic) none of the input's extents.
    pub fn window_extents(&self, input: &Shape, filter: &Shape) -> Result<Vec<WindowAxis<Extent>>> {
        self.window.resolve(spatial(input)?, &kernel(filter)?, false)
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x, filter], [bias]) = inputs.split()?;
        let axes = self.window_extents(x.shape(), filter.shape())?;
        check_filter(x, filter, bias, self.groups)?;
        image(x, axes.iter().map(|axis| axis.output), filter.shape()[0])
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
    pub output: Vec<Extent>,
    /// The number of independent groups that the channels form.
    pub groups: usize,
}

impl TransposeConv {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x, filter], [bias]) = inputs.split()?;
        self.check_geometry(&Vec::from_iter(spatial(x.shape())?), &kernel(filter.shape())?)?;
        check_filter(x, filter, bias, self.groups)?;
        image(x, self.output.iter().copied(), filter.shape()[0])
    }

    /// Checks the settings against the spatial sizes of the input and of the kernel.
    fn check_geometry(&self, input: &[Extent], kernel: &[usize]) -> Result<()> {
        let rank = input.len();
        check_per_axis("strides", &self.strides, rank)?;
        check_per_axis("dilations", &self.dilations, rank)?;
        check_per_axis("crop", &self.crop, rank)?;
        check_per_axis("output size", &self.output, rank)?;
        check_per_axis("kernel", kernel, rank)?;
        for axis in 0..rank {
            check_step("stride", self.strides[axis])?;
            check_step("dilation", self.dilations[axis])?;
            check_step("kernel size", kernel[axis])?;
            ensure!(input[axis] <= MAX_STEP, "input size {} must not exceed {MAX_STEP}", input[axis]);
            let crop = self.crop[axis];
            ensure!(crop.unsigned_abs() <= MAX_STEP, "crop {crop} must be from -{MAX_STEP} to {MAX_STEP}");
            // Backends count positions before the crop in an `isize`, which may have only 32 bits.
            let span = |count: Extent, step: usize| (count - 1).max(0) * step;
            let reach =
                span(input[axis], self.strides[axis]) + span(kernel[axis].into(), self.dilations[axis]);
            ensure!(reach <= isize::MAX / 2, "an uncropped size of {reach} is too large");
        }
        Ok(())
    }
}

/// What pooling computes from the elements under its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    /// The greatest, or NaN if any is NaN. Padding never wins.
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

    /// The window's geometry along each spatial axis.
    pub fn window_axes(&self, input: &Shape) -> Result<Vec<WindowAxis>> {
        Ok(self.window_extents(input)?.into_iter().map(WindowAxis::pinned).collect())
    }

    /// Like [`Self::window_axes`], and it [pins](crate::symbolic) nothing.
    pub fn window_extents(&self, input: &Shape) -> Result<Vec<WindowAxis<Extent>>> {
        self.window.resolve(spatial(input)?, &self.kernel, self.round_up)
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
        let axes = self.window_extents(x.shape())?;
        image(x, axes.iter().map(|axis| axis.output), x.shape()[x.rank() - 1])
    }
}

/// The extents between the first axis and the last: those of an image, or of a filter's kernel.
fn spatial(shape: &Shape) -> Result<impl ExactSizeIterator<Item = Extent>> {
    ensure!(shape.rank() >= 3, "shape {shape} must have one to three spatial axes");
    // More than three is a sound model, which no backend implements.
    ensure_supported!(shape.rank() <= 5, "shape {shape} must have one to three spatial axes");
    Ok(shape.extents().take(shape.rank() - 1).skip(1))
}

/// The size of a filter's kernel along each spatial axis.
fn kernel(filter: &Shape) -> Result<Vec<usize>> {
    Ok(spatial(filter)?.map(Extent::get).collect())
}

/// A channels-last image with the type and batch size of `like`.
fn image(like: &TensorInfo, spatial: impl Iterator<Item = Extent>, channels: usize) -> Result<TensorInfo> {
    like.with_shape(&Shape::collect(
        [like.shape().extent(0)].into_iter().chain(spatial).chain([channels.into()]),
    )?)
}

/// Checks that the groups divide the input and output channels, and that the operands' types go together.
fn check_filter(x: &TensorInfo, filter: &TensorInfo, bias: Option<&TensorInfo>, groups: usize) -> Result<()> {
    let channels = x.shape()[x.rank() - 1];
    let per_group = filter.shape()[filter.rank() - 1];
    let covers_input = per_group.checked_mul(groups) == Some(channels);
    let divides_output = groups > 0 && filter.shape()[0].is_multiple_of(groups);
    ensure!(
        covers_input && divides_output,
        "filter {filter} in {groups} groups does not fit the channels of {x}"
    );
    operands::product(x, filter, 0, bias)
}
