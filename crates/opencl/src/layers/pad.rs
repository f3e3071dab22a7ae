//! Padding, with `pad.cl`.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Pad, PadMode};
use inferrite_core::{Result, Shape};

use super::ClaimedChain;
use super::limits::{MAX_PADDED_EXTENT, at_most};
use crate::codegen::{BufferRef, KernelSequence, files, stored_type};

/// An axis as the kernel sees it.
#[derive(Clone, Copy)]
struct PaddedAxis {
    input: usize,
    before: usize,
    output: usize,
}

impl PaddedAxis {
    fn has_padding(self) -> bool {
        self.input != self.output
    }
}

/// Declines a padded axis that is too long for the kernel's arithmetic.
pub(super) fn check(pad: &Pad, operation: &Operation<'_>) -> Result<(), Unsupported> {
    let axes = operation.output().info.shape().iter().zip(&pad.amounts);
    let longest = axes.filter(|(_, amounts)| **amounts != [0, 0]).map(|(&extent, _)| extent).max();
    at_most("a padded axis", longest.unwrap_or(0), MAX_PADDED_EXTENT)
}

/// The input's axes, of which neighbours without padding are merged. Each axis costs the kernel a division.
fn merged_axes(input: &Shape, pad: &Pad) -> Vec<PaddedAxis> {
    let mut axes: Vec<PaddedAxis> = Vec::new();
    for (&extent, &[before, after]) in input.iter().zip(&pad.amounts) {
        let axis = PaddedAxis { input: extent, before, output: before + extent + after };
        match axes.last_mut() {
            Some(outer) if !outer.has_padding() && !axis.has_padding() => {
                outer.input *= extent;
                outer.output *= extent;
            }
            _ => axes.push(axis),
        }
    }
    axes
}

/// The macro that selects a mode in `pad.cl`.
fn mode_macro(mode: PadMode) -> &'static str {
    match mode {
        PadMode::Constant => "PAD_CONSTANT",
        PadMode::Reflect => "PAD_REFLECT",
        PadMode::Symmetric => "PAD_SYMMETRIC",
        PadMode::Edge => "PAD_EDGE",
        PadMode::Wrap => "PAD_WRAP",
    }
}

impl ClaimedChain<'_> {
    pub(super) fn pad(self, pad: &Pad) -> Result<KernelSequence> {
        let mut axes = merged_axes(self.input().info.shape(), pad);
        // The last axis is counted in vectors, unless its padding rearranges the elements within them.
        let mut width = 1;
        if let Some(last) = axes.last_mut()
            && (pad.mode == PadMode::Constant || !last.has_padding())
        {
            // A power of two divides all three if it divides their bitwise or.
            width = self.vector_width(last.input | last.before | last.output);
            *last = PaddedAxis {
                input: last.input / width,
                before: last.before / width,
                output: last.output / width,
            };
        }

        let mut kernel = self.kernel_over_output("pad", files::PAD, width);
        kernel.define("RANK", axes.len()).define_flag(mode_macro(pad.mode), true);
        kernel.pass_int_array("inputs", axes.iter().map(|axis| axis.input));
        kernel.pass_int_array("before", axes.iter().map(|axis| axis.before));
        kernel.pass_int_array("outputs", axes.iter().map(|axis| axis.output));
        let fill = match self.head.optional(1) {
            Some(value) => BufferRef::input(value),
            None => self.fill_value(0.0)?,
        };
        kernel.pass_input("fill", stored_type(self.input_to_copy().element.dtype), fill);
        self.complete_copying_kernel(kernel, width)
    }
}
