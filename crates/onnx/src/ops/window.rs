//! The attributes that say how a window slides over an image, which convolutions and pools share.

use inferrite_core::layer::{Padding, Window};
use inferrite_core::{ensure, invalid};

use crate::Result;
use crate::node::{Lowered, OnnxNode};

/// `strides`, `dilations`, `pads` and `auto_pad`. They are no [`Window`] yet, since a convolution's defaults depend
/// on its filter's rank.
pub struct WindowAttributes {
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
    padding: Padding,
}

impl WindowAttributes {
    pub fn read(node: &mut OnnxNode) -> Result<Self> {
        Ok(Self {
            padding: read_padding(node)?,
            strides: read_steps(node, "strides")?,
            dilations: read_steps(node, "dilations")?,
        })
    }

    /// The window over this many spatial axes.
    pub fn window(&self, rank: usize) -> Lowered<Window> {
        let or_ones = |steps: &Option<Vec<usize>>| steps.clone().unwrap_or_else(|| vec![1; rank]);
        let window = Window {
            strides: or_ones(&self.strides),
            dilations: or_ones(&self.dilations),
            padding: self.padding.clone(),
        };
        let steps_fit = window.strides.len() == rank && window.dilations.len() == rank;
        let pads_fit = !matches!(&window.padding, Padding::Explicit(pads) if pads.len() != rank);
        ensure!(steps_fit && pads_fit, "{window:?} does not fit {rank} spatial axes");
        Ok(window)
    }
}

fn read_padding(node: &mut OnnxNode) -> Result<Padding> {
    let pads: Vec<usize> = node.attr_or("pads", Vec::new())?;
    ensure!(pads.len().is_multiple_of(2), "pads {pads:?} must come in pairs");
    let modes = [
        ("NOTSET", None),
        ("", None),
        ("VALID", Some(Padding::Valid)),
        ("SAME_UPPER", Some(Padding::SameUpper)),
        ("SAME_LOWER", Some(Padding::SameLower)),
    ];
    let automatic = node.attr_choice("auto_pad", &modes)?;
    // Pads that are all zero may stand beside `auto_pad`.
    if pads.iter().all(|&pad| pad == 0) {
        return Ok(automatic.unwrap_or(Padding::Valid));
    }
    if automatic.is_some() {
        return Err(invalid!("pads and auto_pad cannot both be given").into());
    }
    // The file lists what comes before each axis, and then what comes after each.
    let (before, after) = pads.split_at(pads.len() / 2);
    Ok(Padding::Explicit(before.iter().zip(after).map(|(&before, &after)| [before, after]).collect()))
}

fn read_steps(node: &mut OnnxNode, name: &str) -> Result<Option<Vec<usize>>> {
    let steps = node.non_empty_attr(name)?;
    ensure!(steps.as_ref().is_none_or(|steps| !steps.contains(&0)), "{name} must not be zero");
    Ok(steps)
}
