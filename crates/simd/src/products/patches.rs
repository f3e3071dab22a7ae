//! Presenting a convolution's windows as the rows of a matrix.
//!
//! Windows are read in place where they can be. Where they need padding or another element type, the lines that
//! a block of outputs reads are staged in scratch: each input element once, not once for each tap.

use inferrite_kernels::convert;
use inferrite_kernels::product::{self, Format, Lhs, Operand};

use super::epilogue::Bytes;
use super::filter::Layout;
use super::geometry::{Geometry, clip, pads, reach};
use super::stage::Call;
use crate::parallel::padded;

/// The most that a sum's last step reads beyond its segment.
const SLACK: usize = 8;

pub(super) struct Patches {
    geometry: Geometry,
    format: Format,
    bytes: Bytes,
    /// The most output pixels that one [`Self::gather`] covers.
    pub block: usize,
    staged: bool,
    /// Whether a float sum's last step in each segment reads elements that are not its own.
    overreads: bool,
    /// Distances in what [`Self::gather`] returns, in bytes.
    pixel_pitch: usize,
    line_pitch: usize,
    plane_pitch: usize,
    segments: Vec<usize>,
    steps: usize,
}

impl Patches {
    /// How weights must be packed. The taps along a line form one segment if their pixels adjoin.
    pub fn layout(geometry: &Geometry, format: Format) -> Layout {
        let joined = if geometry.groups == 1 && geometry.x.dilation == 1 { geometry.x.kernel } else { 1 };
        let (groups, segment_len) = (geometry.groups, joined * geometry.depth());
        Layout {
            format,
            groups,
            columns: geometry.outputs / groups,
            segments: geometry.taps() / joined,
            segment_len,
        }
    }

    /// Whether a NaN or an infinity can be kept from the sums whose windows do not hold it.
    ///
    /// A segment that ends within a step meets weights of zero for the rest of it, which those values survive.
    /// What follows the segment must then be staged as zeros, and cannot be if another group or tap needs it.
    pub fn can_isolate_windows(geometry: &Geometry, format: Format) -> bool {
        has_whole_steps(&Self::layout(geometry, format)) || (geometry.groups == 1 && geometry.x.dilation == 1)
    }

    pub fn new(geometry: Geometry, layout: &Layout, bytes: Bytes, most: usize) -> Self {
        let (Geometry { y, x, .. }, format) = (geometry, layout.format);
        let (operand, size) = (format.operand(), format.operand().size());
        let whole_steps = has_whole_steps(layout);
        let overreads = operand == Operand::BF16 && !whole_steps;
        let as_stored = operand == Operand::F32 || (size == 1 && bytes.mask == 0);
        let staged = !(as_stored && whole_steps && geometry.is_planar() && !pads(&y) && !pads(&x));

        let mut pixel_pitch = geometry.channels * size;
        let (block, line_pitch, plane_pitch);
        if geometry.is_pointwise() {
            // Whatever follows a row is multiplied by zero, which a NaN in the next row would survive.
            if overreads {
                pixel_pitch += SLACK;
            }
            block = most.min(geometry.pixels());
            (line_pitch, plane_pitch) = (0, block * pixel_pitch + SLACK);
        } else {
            let lines = y.output.div_ceil(y.output.div_ceil((most / x.output).max(1)));
            block =
                if x.output > most { x.output.div_ceil(x.output.div_ceil(most)) } else { lines * x.output };
            line_pitch = match staged {
                true => padded(reach(&x, x.output.min(block)) * pixel_pitch + SLACK),
                false => x.input * pixel_pitch,
            };
            plane_pitch = reach(&y, lines) * line_pitch;
        }
        let joined = geometry.taps() / layout.segments;
        let offset = |tap: usize| {
            let (kz, ky, kx) = (tap / x.kernel / y.kernel, tap / x.kernel % y.kernel, tap % x.kernel);
            kz * plane_pitch + ky * y.dilation * line_pitch + kx * x.dilation * pixel_pitch
        };
        let segments = (0..geometry.taps()).step_by(joined).map(offset).collect();
        Self {
            geometry,
            format,
            bytes,
            block,
            staged,
            overreads,
            pixel_pitch,
            line_pitch,
            plane_pitch,
            segments,
            steps: layout.steps(),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        if self.staged { self.geometry.z.kernel * self.plane_pitch } else { 0 }
    }

    /// The pixels that are best kept together: a line, if blocks are made of whole ones.
    pub fn grain(&self) -> usize {
        if self.geometry.is_pointwise() || self.geometry.x.output > self.block {
            1
        } else {
            self.geometry.x.output
        }
    }

    /// The distance between the groups of a pixel.
    pub fn group_pitch(&self) -> usize {
        self.geometry.depth() * self.format.operand().size()
    }

    /// The windows of as many of `wanted` output pixels as make a block, and how many that is.
    pub fn gather<'a>(
        &'a self,
        call: &Call<'a>,
        pixel: usize,
        wanted: usize,
        scratch: &'a mut [u8],
    ) -> (Lhs<'a>, usize) {
        if self.geometry.is_pointwise() {
            // A block has one dynamic grid, or one for each pixel.
            let shared = call.dynamic.1;
            let wanted = if shared > 1 { wanted.min(shared - pixel % shared) } else { wanted };
            let count = wanted.div_ceil(wanted.div_ceil(self.block));
            let rows = &call.input.from(pixel)[..count * call.input.pixel_bytes];
            let data =
                if self.staged { self.stage_rows(rows, call.input.pixel_bytes, scratch) } else { rows };
            return (Lhs::matrix(data, self.pixel_pitch, self.steps), count);
        }
        let (Geometry { y, x, .. }, [plane, line, column]) = (self.geometry, self.geometry.locate(pixel));
        let room = if column == 0 { (y.output - line) * x.output } else { x.output - column };
        let mut count = wanted.min(self.block).min(room);
        let data = if self.staged {
            if !self.stage_lines(call, pixel, [plane, line, column], count, scratch) {
                // A window that is staged alone is followed by zeros.
                count = 1;
                self.stage_lines(call, pixel, [plane, line, column], count, scratch);
            }
            scratch
        } else {
            call.input.from((plane * y.input + line * y.stride) * x.input + column * x.stride)
        };
        let (pitch, line_pitch) = (x.stride * self.pixel_pitch, y.stride * self.line_pitch);
        (
            Lhs {
                data,
                first: 0,
                width: x.output,
                pitch,
                line_pitch,
                segments: &self.segments,
                steps: self.steps,
            },
            count,
        )
    }

    fn stage_rows<'a>(&self, rows: &[u8], row_bytes: usize, scratch: &'a mut [u8]) -> &'a [u8] {
        let converted = self.geometry.channels * self.format.operand().size();
        if converted == self.pixel_pitch {
            self.convert(rows, &mut scratch[..rows.len() / row_bytes * converted]);
        } else {
            for (row, target) in rows.chunks_exact(row_bytes).zip(scratch.chunks_exact_mut(self.pixel_pitch))
            {
                self.convert(row, &mut target[..converted]);
                target[converted..].fill(0);
            }
        }
        scratch
    }

    /// Gives whether the windows can share these lines: not if one might overread a NaN or an infinity.
    fn stage_lines(
        &self,
        call: &Call<'_>,
        pixel: usize,
        [plane, line, column]: [usize; 3],
        count: usize,
        scratch: &mut [u8],
    ) -> bool {
        let mut shareable = true;
        let Geometry { z, y, x, .. } = self.geometry;
        let (rows, width) = (reach(&y, count.div_ceil(x.output)), reach(&x, count.min(x.output)));
        let (before, inside) = clip(&x, column * x.stride, width);
        let zero = self.bytes.zero(call, pixel);
        for (kz, lines) in scratch.chunks_exact_mut(self.plane_pitch).take(z.kernel).enumerate() {
            for (row, target) in lines.chunks_exact_mut(self.line_pitch).take(rows).enumerate() {
                if y.kernel == 1 && !row.is_multiple_of(y.stride) {
                    continue;
                }
                let target = &mut target[..width * self.pixel_pitch + SLACK];
                let Some(first) = self.geometry.input_line(plane, kz, line * y.stride + row) else {
                    self.fill(zero, target);
                    continue;
                };
                let (left, rest) = target.split_at_mut(before * self.pixel_pitch);
                let (middle, right) = rest.split_at_mut(inside.len() * self.pixel_pitch);
                let bytes = call.input.pixel_bytes;
                self.convert(&call.input.from(first)[inside.start * bytes..inside.end * bytes], middle);
                self.fill(zero, left);
                self.fill(zero, right);
                shareable &= !self.overreads || all_finite_bf16(middle);
            }
        }
        shareable
    }

    fn fill(&self, zero: i32, target: &mut [u8]) {
        match self.format.operand() {
            Operand::U8 | Operand::I8 => target.fill(zero as u8),
            Operand::I16 => target.as_chunks_mut().0.fill((zero as i16).to_ne_bytes()),
            Operand::F32 | Operand::BF16 | Operand::F16 => target.fill(0),
        }
    }

    fn convert(&self, source: &[u8], target: &mut [u8]) {
        use bytemuck::{cast_slice, cast_slice_mut};
        let isa = self.format.isa();
        match self.format.operand() {
            Operand::F32 => target.copy_from_slice(source),
            Operand::BF16 => convert::f32_to_bf16(isa, cast_slice(source), cast_slice_mut(target)),
            Operand::F16 => convert::f32_to_f16(isa, cast_slice(source), cast_slice_mut(target)),
            Operand::U8 | Operand::I8 => product::flip(isa, source, self.bytes.mask, target),
            Operand::I16 => product::widen(isa, source, self.bytes.mask, target),
        }
    }
}

fn has_whole_steps(layout: &Layout) -> bool {
    (layout.segment_len * layout.format.operand().size()).is_multiple_of(layout.format.step())
}

fn all_finite_bf16(bytes: &[u8]) -> bool {
    const EXPONENT: u16 = 0x7f80;
    // With no early exit, the compiler vectorises this.
    let finite = |&element: &[u8; 2]| u16::from_ne_bytes(element) & EXPONENT != EXPONENT;
    bytes.as_chunks().0.iter().fold(true, |all, element| all & finite(element))
}
