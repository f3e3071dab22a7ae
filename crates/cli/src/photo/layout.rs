//! Which axes of an input are a picture's rows, columns and channels.

use anyhow::{Context, Result, bail, ensure};
use inferrite::{Dim, Port};

/// The side of a picture whose model leaves it open.
const USUAL_SIDE: usize = 224;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Order {
    /// Last, as in TensorFlow
    Nhwc,
    /// Before the rows, as in PyTorch
    Nchw,
}

#[derive(Debug, PartialEq)]
pub struct Layout {
    pub dims: Vec<usize>,
    pub order: Order,
    /// The width and the height.
    pub size: [u32; 2],
    pub channels: usize,
    /// Whether the model leaves the size open, and nobody has chosen it.
    pub is_guessed: bool,
}

impl Layout {
    /// Reads an input's shape, or the one given for it, as one picture.
    pub fn of(port: &Port, shape: Option<&[usize]>, order: Option<Order>) -> Result<Self> {
        let given = shape.map(|dims| dims.iter().copied().map(Dim::Fixed).collect());
        let dims: Vec<_> = given.or(port.dims.clone()).context("its shape is open: give it with --shape")?;
        let [batch @ .., first, middle, last] = &*dims else { bail!("{port} is not the shape of a picture") };
        ensure!(
            batch.iter().all(|dim| !matches!(dim, Dim::Fixed(extent) if *extent != 1)),
            "{port} takes several pictures at once, which need an .npy file"
        );
        let order = match (order, channels(first), channels(last)) {
            (Some(order), ..) => order,
            (None, Some(3), Some(1 | 4)) | (None, Some(_), None) => Order::Nchw,
            (None, _, Some(_)) => Order::Nhwc,
            (None, None, None) => {
                bail!("{port} has no axis of 1, 3 or 4 channels; --shape can set open axes")
            }
        };
        let (channel_dim, sides) =
            if order == Order::Nhwc { (last, [first, middle]) } else { (first, [middle, last]) };
        let channels =
            channels(channel_dim).with_context(|| format!("{channel_dim} is not 1, 3 or 4 channels"))?;
        let [height, width] = sides.map(|dim| match *dim {
            Dim::Fixed(extent) | Dim::Symbolic { default: Some(extent @ 2..), .. } => extent,
            Dim::Symbolic { .. } => USUAL_SIDE,
        });
        ensure!(height > 0 && width > 0, "a picture cannot be {width}x{height}");
        let picture =
            if order == Order::Nhwc { [height, width, channels] } else { [channels, height, width] };
        Ok(Self {
            dims: batch.iter().map(|_| 1).chain(picture).collect(),
            order,
            size: [width.try_into()?, height.try_into()?],
            channels,
            is_guessed: sides.iter().any(|dim| matches!(dim, Dim::Symbolic { .. })),
        })
    }

    /// The pixel and the channel of an element.
    pub fn locate(&self, index: usize) -> (usize, usize) {
        let pixels = self.size[0] as usize * self.size[1] as usize;
        match self.order {
            Order::Nhwc => (index / self.channels, index % self.channels),
            Order::Nchw => (index % pixels, index / pixels),
        }
    }
}

fn channels(dim: &Dim) -> Option<usize> {
    match dim {
        Dim::Fixed(count @ (1 | 3 | 4)) => Some(*count),
        Dim::Symbolic { name, .. } if name.to_lowercase().contains("channel") => Some(3),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use inferrite::ValueId;

    use super::*;

    fn layout(dims: &str, shape: Option<&[usize]>) -> Result<(Vec<usize>, Order)> {
        let dims = dims.split('x').map(|dim| dim.parse().map_or_else(|_| Dim::symbol(dim), Dim::Fixed));
        let port = Port::new("x", ValueId(0), None, Some(dims.collect()));
        Layout::of(&port, shape, None).map(|layout| (layout.dims, layout.order))
    }

    #[test]
    fn the_channels_are_found_and_open_extents_filled_in() -> Result<()> {
        assert_eq!(layout("1x96x64x1", None)?, (vec![1, 96, 64, 1], Order::Nhwc));
        assert_eq!(layout("1x28x28", None)?, (vec![1, 28, 28], Order::Nchw));
        assert_eq!(layout("batchxnum_channelsxhxw", None)?, (vec![1, 3, 224, 224], Order::Nchw));
        assert_eq!(layout("nxcxhxw", Some(&[1, 3, 48, 320]))?, (vec![1, 3, 48, 320], Order::Nchw));
        for refused in ["1x1000", "8x3x32x32", "nxcxhxw", "1x0x8x3"] {
            assert!(layout(refused, None).is_err(), "{refused}");
        }
        Ok(())
    }
}
