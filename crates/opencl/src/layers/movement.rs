//! Layers that rearrange elements.

use inferrite_core::layer::{Pad, PadMode, SliceAxis, Transpose};
use inferrite_core::{Result, Tensor};

use super::Job;
use crate::codegen::{Epilogue, Kernel, Layout, Place, Recipe, Source, group_size, stored_type};

impl Job<'_> {
    pub(super) fn broadcast(self) -> Result<Recipe> {
        self.strided(&Layout::broadcast(self.x().info.shape(), self.y().shape()))
    }

    pub(super) fn slice(self, axes: &[SliceAxis]) -> Result<Recipe> {
        let strides = self.x().info.shape().strides();
        let offset = axes.iter().zip(&strides).map(|(axis, stride)| axis.start * stride).sum();
        let steps = axes.iter().zip(&strides).map(|(axis, &stride)| (axis.len, axis.step * stride as isize));
        self.strided(&Layout::signed(offset, steps))
    }

    fn strided(self, layout: &Layout) -> Result<Recipe> {
        let (mut kernel, width) = self.over_output("strided_copy");
        let mut epilogue = Epilogue::new(&mut kernel, width, "int");
        let stored = epilogue.read(&self.moved(self.x()), layout);
        self.store_moved(epilogue, &stored)?;
        Ok(Recipe::new("strided copy", self.y().dtype()).with(kernel))
    }

    pub(super) fn transpose(self, transpose: &Transpose) -> Result<Recipe> {
        /// With a shorter side, the cache does better than mostly empty tiles.
        const LEAST_SIDE: usize = 12;

        let strides = self.x().info.shape().strides();
        let strides: Vec<_> = transpose.sources.iter().map(|&axis| strides[axis]).collect();
        let layout = Layout::new(self.y().shape(), &strides);
        // The matrices span the output's innermost axis and the input's.
        let across = layout.axes.iter().position(|&(_, stride)| stride == 1).unwrap_or(0);
        if across == 0 || layout.axes[0].0.min(layout.axes[across].0) < LEAST_SIDE {
            return self.strided(&layout);
        }
        let ((rows, x_pitch), (columns, _)) = (layout.axes[0], layout.axes[across]);
        let y_stride = |axis: usize| layout.axes[..axis].iter().map(|&(extent, _)| extent).product::<usize>();
        let others = (1..layout.axes.len()).rev().filter(|&axis| axis != across);
        let x_matrix = Layout::signed(0, others.clone().map(|axis| layout.axes[axis]));
        let y_matrix = Layout::signed(0, others.map(|axis| (layout.axes[axis].0, y_stride(axis) as isize)));

        let group = group_size(self.device());
        let roomy = self.y().dtype().size() * 64 * 65 <= self.device().local_memory.min(32 << 10);
        let tile = if roomy && rows.min(columns) > 32 && group == 256 { 64 } else { group.min(32) };
        let (row_tiles, column_tiles) = (rows.div_ceil(tile), columns.div_ceil(tile));
        let groups = self.y().elements() / (rows * columns) * row_tiles * column_tiles;
        let mut kernel =
            Kernel::new("tiled_transpose", include_str!("../../kernels/transpose.cl"), groups, group);
        kernel.define("TILE", tile).int("rows", rows).int("columns", columns);
        kernel.divisor("row_tiles", row_tiles).divisor("column_tiles", column_tiles);
        kernel.signed("x_pitch", x_pitch).int("y_pitch", y_stride(across));
        kernel.layout("x_matrix", &x_matrix).layout("y_matrix", &y_matrix);
        self.moving(kernel, 1)
    }

    pub(super) fn concat(self, axis: usize) -> Result<Recipe> {
        let row = |info: &inferrite_core::TensorInfo| info.byte_len() / info.shape().around(axis).outer;
        let (rows, pitch) = (self.y().shape().around(axis).outer, row(self.y()));
        let (mut recipe, mut start) = (Recipe::new("strided copy", self.y().dtype()), 0);
        for &part in self.head.inputs.iter().flatten().filter(|part| part.info.elements() > 0) {
            let len = row(part.info);
            let (size, unit) = match (start | len | pitch).trailing_zeros() {
                0 => (1, "uchar"),
                1 => (2, "ushort"),
                2 => (4, "uint"),
                3 => (8, "uint2"),
                _ => (16, "uint4"),
            };
            let places =
                Layout { offset: start / size, ..Layout::new(&[rows, len / size], &[pitch / size, 1]) };
            let file = include_str!("../../kernels/scatter.cl");
            let mut kernel = Kernel::over("concat", file, self.device(), rows * len / size);
            kernel.reads("x", unit, Source::from(part).place).layout("y_at", &places);
            kernel.writes("y", unit, Place::Output { bytes: self.y().byte_len() });
            recipe.kernels.push(kernel);
            start += len;
        }
        Ok(recipe)
    }

    pub(super) fn pad(self, pad: &Pad) -> Result<Recipe> {
        // Each axis as its input's extent, the padding before it and its output's extent.
        let mut axes: Vec<[usize; 3]> = Vec::new();
        for (&extent, &[before, after]) in self.x().info.shape().iter().zip(&pad.amounts) {
            match axes.last_mut() {
                Some(outer) if before + after == 0 && outer[0] == outer[2] => {
                    *outer = outer.map(|n| n * extent)
                }
                _ => axes.push([extent, before, before + extent + after]),
            }
        }
        let mut width = 1;
        if let Some(last) = axes.last_mut().filter(|last| pad.mode == PadMode::Constant || last[0] == last[2])
        {
            width = self.width(last[0] | last[1] | last[2]);
            *last = last.map(|n| n / width);
        }

        let file = include_str!("../../kernels/pad.cl");
        let mut kernel = Kernel::over("pad", file, self.device(), self.y().elements() / width);
        kernel.define("RANK", axes.len()).flag(&format!("PAD_{:?}", pad.mode).to_uppercase(), true);
        for (field, name) in ["inputs", "before", "outputs"].into_iter().enumerate() {
            kernel.ints(name, axes.iter().map(|axis| axis[field]));
        }
        let fill = match self.head.optional(1) {
            Some(value) => Source::from(value).place,
            None => self.stored_real(0.0)?,
        };
        kernel.reads("fill", stored_type(self.moved(self.x()).element.dtype), fill);
        self.moving(kernel, width)
    }

    /// The element of the output's type that stands for a number.
    pub(super) fn stored_real(self, real: f32) -> Result<Place> {
        let stored = match inferrite_core::quantized::QuantParams::of(self.y()) {
            Some(grid) => grid.quantize(real) as f64,
            None if self.y().dtype() == inferrite_core::DataType::Bool => f64::from(real != 0.0),
            None => real.into(),
        };
        Ok(Place::table(Tensor::from_fn(self.y().with_shape(&[])?, |_| stored)?.bytes()))
    }
}
