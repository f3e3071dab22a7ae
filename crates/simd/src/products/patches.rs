//! Presenting a convolution's patches (the input under each output's window) as the rows of a matrix.
//!
//! An [`Lhs`] describes patches by distances alone, so they are read in place where they can be. Where they need
//! padding or another element type, the lines under a block of outputs are first copied to scratch: each input
//! element once, and not once for each tap as im2col would.
//!
//! ```text
//! input, 4 wide     copied for two lines of output, 3x3, padding 1     the patch of the first output
//!
//!                   0 0 0 0 0 0  + slack                               span 0:  0 0 0
//!   a b c d         0 a b c d 0  + slack                               span 1:  0 a b
//!   e f g h         0 e f g h 0  + slack                               span 2:  0 e f
//!   i j k l         0 i j k l 0  + slack
//! ```
//!
//! Each letter is a pixel, and `0` is padding, which holds the input's zero point. The taps along a line adjoin in
//! memory and form one span, unless groups or a dilation part them; then each tap is a span.
//!
//! A span that is not a whole number of steps is *overread*: its last step takes in the bytes that follow it, and
//! multiplies them by weights of zero. Such patches are always copied, so that those bytes exist.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::layer::WindowAxis;
use inferrite_kernels::convert;
use inferrite_kernels::product::{self, Lhs, OperandType, ProductFormat};

use super::arithmetic::{Arithmetic, InputEncoding};
use super::geometry::{Geometry, PixelPlace, has_padding, inputs_under, receptive_field};
use super::stage::StageInputs;
use super::weights::PanelLayout;
use crate::parallel::padded;
use crate::ranges::even_part_len;

/// The most pixels in a block, all of which meet one panel before the next panel is read. Fewer would fetch the
/// weights too often; more would push the patches, and any integer sums, out of the nearer caches.
pub(super) const MAX_BLOCK_PIXELS: usize = 128;

/// Room for overreading after the last span: the longest step of any instruction.
const SLACK_BYTES: usize = 8;

/// Where one layer's patches lie: in the input itself, or in a copy of it in scratch.
pub(super) struct Patches {
    pub geometry: Geometry,
    format: ProductFormat,
    encoding: InputEncoding,
    /// The most output pixels in a block: whole lines, or an equal part of one line that is too long.
    pub block_pixels: usize,
    is_copied: bool,
    /// Whether the input is one line that is copied only for its padding, and so only at its ends.
    is_padded_signal: bool,
    /// Whether floats are overread. A NaN or an infinity times zero is NaN, so neither may be overread.
    overreads_floats: bool,
    /// The distances between pixels, lines and planes in the memory that the kernel reads, in bytes.
    pixel_pitch: usize,
    line_pitch: usize,
    plane_pitch: usize,
    /// The distance between the groups of a pixel, in bytes.
    pub group_pitch: usize,
    /// The distance of each span from the start of its patch, in bytes.
    span_offsets: Vec<usize>,
    /// The steps in each span.
    span_steps: usize,
}

/// The patches of some neighbouring output pixels.
pub(super) struct PatchBlock<'a> {
    pub lhs: Lhs<'a>,
    pub pixels: usize,
}

impl Patches {
    /// How the weights must be packed, to have the same spans as the patches.
    pub fn weight_layout(geometry: &Geometry, format: ProductFormat) -> PanelLayout {
        let taps_per_span = if taps_adjoin(geometry) { geometry.x.kernel } else { 1 };
        let spans = geometry.taps() / taps_per_span;
        let span_len = taps_per_span * geometry.group_input_channels();
        PanelLayout::new(format, geometry.groups, geometry.output_channels / geometry.groups, spans, span_len)
    }

    /// Whether a NaN or an infinity can be kept out of the sums whose patches do not hold it.
    ///
    /// That takes zeros after each span that is overread, and there is no room for them if another group or
    /// tap lies there.
    pub fn can_isolate_nans(geometry: &Geometry, format: ProductFormat) -> bool {
        Self::weight_layout(geometry, format).has_whole_steps() || taps_adjoin(geometry)
    }

    pub fn new(geometry: Geometry, layout: &PanelLayout, arithmetic: &Arithmetic) -> Self {
        let Geometry { y, x, .. } = geometry;
        let operand = layout.format.operand();
        // A step of `f32` or `f16` is one element, so their spans are always whole steps.
        let overreads_floats = operand == OperandType::BF16 && !layout.has_whole_steps();
        let encoding = InputEncoding::new(arithmetic, operand);
        let is_stored_as_operands = operand.size() == arithmetic.input_size() && encoding.sign_flip == 0;
        let needs_padding = has_padding(&y) || has_padding(&x);
        let is_copied =
            !is_stored_as_operands || !layout.has_whole_steps() || needs_padding || !geometry.is_planar();

        let is_line = geometry.is_planar() && y == WindowAxis::UNIT;
        let is_padded_signal = is_copied && is_line && is_stored_as_operands && layout.has_whole_steps();

        let mut pixel_pitch = geometry.input_channels * operand.size();
        let block_pixels;
        let line_pitch;
        let plane_pitch;
        if geometry.is_pointwise() {
            // Zeros between the rows keep each from overreading the next.
            if overreads_floats {
                pixel_pitch += SLACK_BYTES;
            }
            block_pixels = MAX_BLOCK_PIXELS.min(geometry.output_pixels());
            line_pitch = 0;
            plane_pitch = block_pixels * pixel_pitch + SLACK_BYTES;
        } else {
            let block_lines = even_part_len(y.output, (MAX_BLOCK_PIXELS / x.output).max(1));
            let block_width = even_part_len(x.output, MAX_BLOCK_PIXELS);
            block_pixels = block_lines * block_width;
            line_pitch = if is_copied {
                padded(receptive_field(&x, block_width) * pixel_pitch + SLACK_BYTES)
            } else {
                x.input * pixel_pitch
            };
            plane_pitch = receptive_field(&y, block_lines) * line_pitch;
        }

        let tap_offset = |tap: usize| {
            let z_tap = tap / x.kernel / y.kernel;
            let y_tap = tap / x.kernel % y.kernel;
            let x_tap = tap % x.kernel;
            z_tap * plane_pitch + y_tap * y.dilation * line_pitch + x_tap * x.dilation * pixel_pitch
        };
        let taps_per_span = geometry.taps() / layout.spans;
        Self {
            geometry,
            format: layout.format,
            encoding,
            block_pixels,
            is_copied,
            is_padded_signal,
            overreads_floats,
            pixel_pitch,
            line_pitch,
            plane_pitch,
            group_pitch: geometry.group_input_channels() * operand.size(),
            span_offsets: (0..geometry.taps()).step_by(taps_per_span).map(tap_offset).collect(),
            span_steps: layout.span_steps,
        }
    }

    /// The scratch for copying one block's input.
    pub fn scratch_bytes(&self) -> usize {
        if self.is_copied { self.geometry.z.kernel * self.plane_pitch } else { 0 }
    }

    /// The pixels that are best kept in one task: a line, if blocks are made of whole ones.
    pub fn granule_pixels(&self) -> usize {
        let line = self.geometry.x.output;
        if self.geometry.is_pointwise() || line > self.block_pixels { 1 } else { line }
    }

    /// The block of patches that starts at an output pixel. It has at least one, and at most `wanted`.
    pub fn block_at<'a>(
        &'a self,
        inputs: &StageInputs<'a>,
        pixel: usize,
        wanted: usize,
        scratch: &'a mut [u8],
    ) -> PatchBlock<'a> {
        if self.geometry.is_pointwise() {
            return self.pointwise_block_at(inputs, pixel, wanted, scratch);
        }
        let Geometry { y, x, .. } = self.geometry;
        let place = self.geometry.locate(pixel);
        // A block ends with its plane. One that starts within a line ends with that line.
        let room =
            if place.column == 0 { (y.output - place.line) * x.output } else { x.output - place.column };
        let mut pixels = wanted.min(self.block_pixels).min(room);
        let inside_signal = self.is_padded_signal.then(|| inputs_under(&x, place.column, pixels));
        let data = if let Some(columns) = inside_signal.filter(|columns| columns.inside.len() == columns.len)
        {
            inputs.input.starting_at(place.plane * x.input + columns.inside.start)
        } else if self.is_copied {
            let padding = inputs.padding_value(self.encoding, pixel);
            let overreads_only_finite = self.copy_lines(inputs, place, pixels, padding, scratch);
            if !overreads_only_finite {
                // The spans of a patch that is copied alone are followed by zeros.
                pixels = 1;
                self.copy_lines(inputs, place, pixels, padding, scratch);
            }
            scratch
        } else {
            let line = place.plane * y.input + place.line * y.stride;
            inputs.input.starting_at(line * x.input + place.column * x.stride)
        };
        let lhs = Lhs {
            data,
            rows_per_line: x.output,
            row_pitch: x.stride * self.pixel_pitch,
            line_pitch: y.stride * self.line_pitch,
            span_offsets: &self.span_offsets,
            span_steps: self.span_steps,
        };
        PatchBlock { lhs, pixels }
    }

    /// [`Self::block_at`] where a patch is one pixel, so a block may run on across lines and images.
    fn pointwise_block_at<'a>(
        &self,
        inputs: &StageInputs<'a>,
        pixel: usize,
        mut wanted: usize,
        scratch: &'a mut [u8],
    ) -> PatchBlock<'a> {
        // The epilogue takes a dynamic scale for each pixel, or one for the whole block.
        if let Some(shared_by @ 2..) = inputs.dynamic.map(|scales| scales.output_pixels_per_scale) {
            wanted = wanted.min(shared_by - pixel % shared_by);
        }
        let pixels =
            if wanted <= self.block_pixels { wanted } else { even_part_len(wanted, self.block_pixels) };
        let stored = &inputs.input.starting_at(pixel)[..pixels * inputs.input.pixel_bytes];
        let data = if self.is_copied {
            self.copy_pixels(stored, inputs.input.pixel_bytes, scratch);
            scratch
        } else {
            stored
        };
        PatchBlock { lhs: Lhs::matrix(data, self.pixel_pitch, self.span_steps), pixels }
    }

    /// Converts whole pixels into `scratch`, with zeros in any slack after each.
    fn copy_pixels(&self, stored: &[u8], stored_pixel_bytes: usize, scratch: &mut [u8]) {
        let pixel_bytes = self.geometry.input_channels * self.format.operand().size();
        if pixel_bytes == self.pixel_pitch {
            return self.convert(stored, &mut scratch[..stored.len() / stored_pixel_bytes * pixel_bytes]);
        }
        for (pixel, target) in
            stored.chunks_exact(stored_pixel_bytes).zip(scratch.chunks_exact_mut(self.pixel_pitch))
        {
            let (operands, slack) = target.split_at_mut(pixel_bytes);
            self.convert(pixel, operands);
            slack.fill(0);
        }
    }

    /// Copies the lines under `pixels` outputs from `place` on, with their padding. Returns `false` if one of their
    /// patches might overread a NaN or an infinity.
    fn copy_lines(
        &self,
        inputs: &StageInputs<'_>,
        place: PixelPlace,
        pixels: usize,
        padding: i32,
        scratch: &mut [u8],
    ) -> bool {
        let Geometry { z, y, x, .. } = self.geometry;
        let output_lines = pixels.div_ceil(x.output);
        let lines = receptive_field(&y, output_lines);
        // A stride or a dilation may leave lines between the windows, or between their taps.
        let reads_all_lines = y.stride <= y.kernel && y.dilation == 1;
        let is_read = |line: usize| {
            let mut starts = (0..y.kernel).map_while(|tap| line.checked_sub(tap * y.dilation));
            starts.any(|start| start.is_multiple_of(y.stride) && start / y.stride < output_lines)
        };
        let columns = inputs_under(&x, place.column, pixels.min(x.output));
        let stored_bytes =
            columns.inside.start * inputs.input.pixel_bytes..columns.inside.end * inputs.input.pixel_bytes;
        let mut overreads_only_finite = true;
        for (z_tap, plane) in scratch.chunks_exact_mut(self.plane_pitch).take(z.kernel).enumerate() {
            for (line, target) in plane.chunks_exact_mut(self.line_pitch).take(lines).enumerate() {
                if !reads_all_lines && !is_read(line) {
                    continue;
                }
                let target = &mut target[..columns.len * self.pixel_pitch + SLACK_BYTES];
                let Some(start) =
                    self.geometry.input_line_start(place.plane, z_tap, place.line * y.stride + line)
                else {
                    self.fill(padding, target);
                    continue;
                };
                let (left, rest) = target.split_at_mut(columns.padding_before * self.pixel_pitch);
                let (middle, right) = rest.split_at_mut(columns.inside.len() * self.pixel_pitch);
                self.convert(&inputs.input.starting_at(start)[stored_bytes.clone()], middle);
                self.fill(padding, left);
                self.fill(padding, right);
                if self.overreads_floats && !all_finite_bf16(middle) {
                    overreads_only_finite = false;
                }
            }
        }
        overreads_only_finite
    }

    /// Writes padding: the operand `zero_point` for integers, and zero for floats.
    fn fill(&self, zero_point: i32, target: &mut [u8]) {
        match self.format.operand() {
            OperandType::U8 | OperandType::I8 => target.fill(zero_point as u8),
            OperandType::I16 => target.as_chunks_mut().0.fill((zero_point as i16).to_ne_bytes()),
            OperandType::F32 | OperandType::BF16 | OperandType::F16 => target.fill(0),
        }
    }

    /// Turns stored elements, which are floats or bytes, into operands.
    fn convert(&self, stored: &[u8], target: &mut [u8]) {
        let isa = self.format.isa();
        match self.format.operand() {
            OperandType::F32 | OperandType::F16 => target.copy_from_slice(stored),
            OperandType::BF16 => convert::f32_to_bf16(isa, cast_slice(stored), cast_slice_mut(target)),
            OperandType::U8 | OperandType::I8 => product::flip(isa, stored, self.encoding.sign_flip, target),
            OperandType::I16 => product::widen(isa, stored, self.encoding.sign_flip, target),
        }
    }
}

/// Whether the elements under one line of the filter are contiguous.
fn taps_adjoin(geometry: &Geometry) -> bool {
    geometry.groups == 1 && geometry.x.dilation == 1
}

fn all_finite_bf16(bytes: &[u8]) -> bool {
    const EXPONENT_BITS: u16 = 0x7f80;
    let is_finite = |&element: &[u8; 2]| u16::from_ne_bytes(element) & EXPONENT_BITS != EXPONENT_BITS;
    // With no early exit, the compiler vectorises this.
    bytes.as_chunks().0.iter().fold(true, |all, element| all & is_finite(element))
}
