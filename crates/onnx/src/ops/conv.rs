//! Convolutions. ONNX's images are channels-first, so each layer stands between two transposes.

use inferrite_core::layer::{Conv, Padding, Transpose, TransposeConv, Window};
use inferrite_core::{ElementType, Layer, Shape, StaticGraph, ValueId, ensure, invalid};

use super::Operator;
use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[("Conv", conv), ("ConvTranspose", conv_transpose)];

pub fn channels_last(g: &mut StaticGraph, x: ValueId) -> Lowered {
    g.layer(Transpose::to_channels_last(g.rank(x)), [x])
}

pub fn channels_first(g: &mut StaticGraph, x: ValueId) -> Lowered {
    g.layer(Transpose::to_channels_first(g.rank(x)), [x])
}

/// Applies a layer for channels-last images to a channels-first one.
pub fn on_image(g: &mut StaticGraph, layer: impl Into<Layer>, x: ValueId, others: &[ValueId]) -> Lowered {
    let x = channels_last(g, x)?;
    let y = g.layer(layer, [x].into_iter().chain(others.iter().copied()))?;
    channels_first(g, y)
}

/// The extents after the batch and the channels.
pub fn spatial(shape: &Shape) -> Lowered<&[usize]> {
    shape
        .get(2..)
        .filter(|dims| !dims.is_empty())
        .ok_or_else(|| invalid!("shape {shape} has no spatial axes"))
}

/// The attributes that say how a window slides. Their defaults depend on the rank.
pub struct Sliding {
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
    padding: Padding,
}

impl Sliding {
    pub fn read(n: &mut Node) -> Result<Self> {
        use Padding::*;
        let automatic = [
            ("NOTSET", None),
            ("", None),
            ("VALID", Some(Valid)),
            ("SAME_UPPER", Some(SameUpper)),
            ("SAME_LOWER", Some(SameLower)),
        ];
        let pads: Vec<usize> = n.or("pads", Vec::new())?;
        ensure!(pads.len().is_multiple_of(2), "pads {pads:?} must come in pairs");
        let padding = match n.choice("auto_pad", &automatic)? {
            automatic if pads.iter().all(|&pad| pad == 0) => automatic.unwrap_or(Valid),
            Some(_) => return Err(invalid!("pads and auto_pad cannot both be given").into()),
            None => {
                let (before, after) = pads.split_at(pads.len() / 2);
                Explicit(before.iter().zip(after).map(|(&before, &after)| [before, after]).collect())
            }
        };
        let mut steps = |name| -> Result<_> {
            let steps = n.get::<Vec<usize>>(name)?.filter(|steps| !steps.is_empty());
            ensure!(!steps.iter().flatten().any(|&step| step == 0), "{name} must not be zero");
            Ok(steps)
        };
        Ok(Self { strides: steps("strides")?, dilations: steps("dilations")?, padding })
    }

    pub fn window(&self, rank: usize) -> Lowered<Window> {
        let steps = |given: &Option<Vec<usize>>| given.clone().unwrap_or_else(|| vec![1; rank]);
        let window = Window {
            strides: steps(&self.strides),
            dilations: steps(&self.dilations),
            padding: self.padding.clone(),
        };
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.len() } else { rank };
        let lengths = [window.strides.len(), window.dilations.len(), pads];
        ensure!(lengths == [rank; 3], "{window:?} does not fit {rank} spatial axes");
        Ok(window)
    }
}

/// The attributes that all convolutions share.
pub struct Convolution {
    sliding: Sliding,
    groups: usize,
    kernel: Option<Vec<usize>>,
}

impl Convolution {
    pub fn read(n: &mut Node) -> Result<Self> {
        let groups = n.or("group", 1)?;
        ensure!(groups > 0, "there must be at least one group");
        Ok(Self { sliding: Sliding::read(n)?, groups, kernel: n.get("kernel_shape")? })
    }

    /// The layer for a channels-first filter.
    pub fn descriptor(&self, filter: &Shape) -> Lowered<Conv> {
        let kernel = spatial(filter)?;
        let stated = self.kernel.as_deref().unwrap_or(kernel);
        ensure!(stated == kernel, "kernel_shape {stated:?} does not match the filter's shape {filter}");
        Ok(Conv { window: self.sliding.window(kernel.len())?, groups: self.groups })
    }

    /// Convolves channels-first tensors, into elements of the given type.
    pub fn apply(
        &self,
        g: &mut StaticGraph,
        [x, filter]: [ValueId; 2],
        bias: Option<ValueId>,
        element: &ElementType,
    ) -> Lowered {
        let conv = self.descriptor(&g.shape(filter))?;
        let inputs = [Some(channels_last(g, x)?), Some(channels_last(g, filter)?), bias];
        let y = g.layer_as(conv, inputs, element)?;
        channels_first(g, y)
    }
}

fn conv(n: &mut Node) -> Outputs {
    let conv = Convolution::read(n)?;
    n.lower(move |g, [x, filter], [bias]| conv.apply(g, [x, filter], bias, &g.dtype(x).into()))
}

fn conv_transpose(n: &mut Node) -> Outputs {
    let conv = Convolution::read(n)?;
    let extra: Option<Vec<usize>> = n.get("output_padding")?.filter(|extra: &Vec<_>| !extra.is_empty());
    let stated: Option<Vec<usize>> = n.get("output_shape")?.filter(|stated: &Vec<_>| !stated.is_empty());
    n.lower(move |g, [x, filter], [bias]| {
        let (shape, weights) = (g.shape(x), g.shape(filter));
        let Conv { window: Window { strides, dilations, padding }, groups } = conv.descriptor(&weights)?;
        let (input, kernel) = (spatial(&shape)?, spatial(&weights)?);
        let extra = extra.clone().unwrap_or_else(|| vec![0; kernel.len()]);
        // Some files state the batch and the channels too.
        let stated = stated.as_deref().map(|dims| &dims[dims.len().saturating_sub(kernel.len())..]);
        let lengths = [input.len(), extra.len(), stated.unwrap_or(kernel).len()];
        ensure!(
            lengths == [kernel.len(); 3],
            "the input or the output's settings do not fit filter {weights}"
        );

        let (mut crop, mut output) = (Vec::new(), Vec::new());
        for axis in 0..kernel.len() {
            let reach = |len: usize, step: usize| (len as i128 - 1) * step as i128;
            let full = reach(input[axis], strides[axis]) + reach(kernel[axis], dilations[axis]);
            let full = full + 1 + extra[axis] as i128;
            let fit = |len: i128| {
                let excess = (full - len).max(0);
                (if padding == Padding::SameUpper { excess / 2 } else { excess - excess / 2 }, len)
            };
            let (before, len) = match (stated, &padding) {
                (Some(stated), _) => fit(stated[axis] as i128),
                (None, Padding::Valid) => (0, full),
                (None, Padding::Explicit(pads)) => {
                    (pads[axis][0] as i128, full - (pads[axis][0] + pads[axis][1]) as i128)
                }
                (None, _) => fit(reach(input[axis] + 1, strides[axis])),
            };
            crop.push(isize::try_from(before).unwrap_or(isize::MAX));
            output.push(usize::try_from(len).map_err(|_| invalid!("the output would have extent {len}"))?);
        }

        // The file has `[inputs, outputs / groups, kernel...]`.
        let grouped =
            g.reshape(filter, &[groups, weights[0] / groups, weights[1], kernel.iter().product()])?;
        let grouped = g.transpose(grouped, &[0, 2, 3, 1])?;
        let dims = [&[groups.saturating_mul(weights[1])], kernel, &[weights[0] / groups]].concat();
        let inputs = [Some(channels_last(g, x)?), Some(g.reshape(grouped, &dims)?), bias];
        let y = g.layer(TransposeConv { strides, dilations, crop, output, groups }, inputs)?;
        channels_first(g, y)
    })
}
