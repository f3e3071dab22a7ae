use inferrite_core::Result;
use inferrite_core::layer::Gather;

use super::Job;
use crate::codegen::{Kernel, Layout, Recipe};

impl Job<'_> {
    pub(super) fn gather(self, gather: Gather) -> Result<Recipe> {
        let indices = self.head.input(1);
        let (x, at, y) = (self.x().info.shape(), indices.info.shape(), self.y().shape());
        let (x_strides, at_strides) = (x.strides(), at.strides());
        let zeros = |count| vec![0; count];
        // The axes that are indexed, and how each output axis moves through the tensor and through the indices.
        let (indexed, in_x, in_indices) = match gather {
            Gather::Slices { axis, batch_dims } => (
                axis..axis + 1,
                [&x_strides[..axis], &zeros(at.rank() - batch_dims), &x_strides[axis + 1..]].concat(),
                [&at_strides[..batch_dims], &zeros(axis - batch_dims), &at_strides[batch_dims..]].concat(),
            ),
            Gather::Elements { axis } => {
                (axis..axis + 1, [&x_strides[..axis], &[0], &x_strides[axis + 1..]].concat(), at_strides)
            }
            Gather::Nd { batch_dims } => {
                let (rows, end) = (at.rank() - 1, batch_dims + at[at.rank() - 1]);
                let in_x = [&x_strides[..batch_dims], &zeros(rows - batch_dims), &x_strides[end..]].concat();
                (batch_dims..end, in_x, at_strides[..rows].to_vec())
            }
        };
        let slice =
            if matches!(gather, Gather::Elements { .. }) { 1 } else { x[indexed.end..].iter().product() };
        let width = self.width(slice);

        let file = include_str!("../../kernels/gather.cl");
        let mut kernel = Kernel::over("gather", file, self.device(), y.elements() / width);
        kernel.define("DEPTH", indexed.len()).may_fault().vectors("indices", &indices.into(), 1);
        kernel
            .ints("extents", x[indexed.clone()].iter().copied())
            .ints("strides", x_strides[indexed].iter().copied());
        kernel.layout("x_at", &Layout::new(y, &in_x));
        kernel.layout("indices_at", &Layout::new(y, &[in_indices, zeros(y.rank())].concat()));
        self.moving(kernel, width)
    }
}
