//! Which axes of an input are a picture's rows, columns and channels.

use anyhow::{Context, Result, bail, ensure};
use inferrite::{Dim, Port};

use super::resize::ImageSize;

/// The width and the height of a picture, where the model leaves them open.
pub const USUAL_SIDE: usize = 224;
/// Red, green and blue.
pub const USUAL_CHANNELS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ChannelOrder {
    /// Last, as in TensorFlow
    Nhwc,
    /// Before the rows, as in PyTorch
    Nchw,
}

/// An input's shape, read as one picture.
#[derive(Debug, PartialEq)]
pub struct ImageLayout {
    /// The whole shape, with a batch size of 1 and every dynamic dimension chosen.
    pub dims: Vec<usize>,
    pub order: ChannelOrder,
    pub size: ImageSize,
    /// 1 for grey, 3 for colour, and 4 for colour with alpha.
    pub channels: usize,
    /// Whether the model leaves the size open, and the user has not chosen it.
    pub is_size_guessed: bool,
}

/// What one element of the input is.
pub struct Sample {
    /// Counted row by row.
    pub pixel: usize,
    pub channel: usize,
}

impl ImageLayout {
    /// Reads an input's shape. `shape` and `order` are what the user has said, with `--shape` and `--layout`.
    pub fn of(port: &Port, shape: Option<&[usize]>, order: Option<ChannelOrder>) -> Result<Self> {
        let given = shape.map(|dims| dims.iter().copied().map(Dim::Fixed).collect());
        let dims: Vec<_> = given.or(port.dims.clone()).context("its shape is open: give it with --shape")?;
        let [batch @ .., first, middle, last] = &*dims else { bail!("{port} is not the shape of a picture") };
        let takes_several = batch.iter().any(|dim| matches!(dim, Dim::Fixed(size) if *size != 1));
        ensure!(!takes_several, "{port} takes several pictures at once, which need an .npy file");

        let Some(order) = order.or_else(|| guess_order(first, last)) else {
            bail!("{port} has no axis of 1, 3 or 4 channels; --shape can set open axes");
        };
        let (height_dim, width_dim, channel_dim) = match order {
            ChannelOrder::Nhwc => (first, middle, last),
            ChannelOrder::Nchw => (middle, last, first),
        };
        let channels =
            channel_count(channel_dim).with_context(|| format!("{channel_dim} is not 1, 3 or 4 channels"))?;
        let height = side_length(height_dim);
        let width = side_length(width_dim);
        ensure!(height > 0 && width > 0, "a picture cannot be {width}x{height}");

        let picture = match order {
            ChannelOrder::Nhwc => [height, width, channels],
            ChannelOrder::Nchw => [channels, height, width],
        };
        Ok(Self {
            dims: batch.iter().map(|_| 1).chain(picture).collect(),
            order,
            size: ImageSize { width: width.try_into()?, height: height.try_into()? },
            channels,
            is_size_guessed: [height_dim, width_dim].iter().any(|dim| matches!(dim, Dim::Symbolic { .. })),
        })
    }

    /// What the element at a row-major index is.
    pub fn locate(&self, index: usize) -> Sample {
        let pixels = self.size.width as usize * self.size.height as usize;
        match self.order {
            ChannelOrder::Nhwc => Sample { pixel: index / self.channels, channel: index % self.channels },
            ChannelOrder::Nchw => Sample { pixel: index % pixels, channel: index / pixels },
        }
    }
}

/// Which of the first and the last of a picture's three dimensions holds its channels.
fn guess_order(first: &Dim, last: &Dim) -> Option<ChannelOrder> {
    match (channel_count(first), channel_count(last)) {
        (None, None) => None,
        (Some(_), None) => Some(ChannelOrder::Nchw),
        // If both could, three channels are likelier than one or four. Otherwise the last wins.
        (Some(3), Some(1 | 4)) => Some(ChannelOrder::Nchw),
        (_, Some(_)) => Some(ChannelOrder::Nhwc),
    }
}

/// The number of channels, if a dimension could be a picture's channels.
fn channel_count(dim: &Dim) -> Option<usize> {
    match dim {
        Dim::Fixed(count @ (1 | 3 | 4)) => Some(*count),
        Dim::Symbolic { name, .. } if name.to_lowercase().contains("channel") => Some(USUAL_CHANNELS),
        _ => None,
    }
}

fn side_length(dim: &Dim) -> usize {
    match *dim {
        Dim::Fixed(size) => size,
        // A suggestion of 1 is only the placeholder that TFLite's converter writes for a dynamic dimension.
        Dim::Symbolic { default: Some(suggested @ 2..), .. } => suggested,
        Dim::Symbolic { .. } => USUAL_SIDE,
    }
}

#[cfg(test)]
mod tests {
    use inferrite::ValueId;

    use super::*;

    fn layout(dims: &str, shape: Option<&[usize]>) -> Result<(Vec<usize>, ChannelOrder)> {
        let dims = dims.split('x').map(|dim| dim.parse().map_or_else(|_| Dim::symbol(dim), Dim::Fixed));
        let port = Port::new("x", ValueId(0), None, Some(dims.collect()));
        ImageLayout::of(&port, shape, None).map(|layout| (layout.dims, layout.order))
    }

    #[test]
    fn the_channels_are_found_and_dynamic_sizes_filled_in() -> Result<()> {
        assert_eq!(layout("1x96x64x1", None)?, (vec![1, 96, 64, 1], ChannelOrder::Nhwc));
        assert_eq!(layout("1x28x28", None)?, (vec![1, 28, 28], ChannelOrder::Nchw));
        assert_eq!(layout("batchxnum_channelsxhxw", None)?, (vec![1, 3, 224, 224], ChannelOrder::Nchw));
        assert_eq!(layout("nxcxhxw", Some(&[1, 3, 48, 320]))?, (vec![1, 3, 48, 320], ChannelOrder::Nchw));
        for refused in ["1x1000", "8x3x32x32", "nxcxhxw", "1x0x8x3"] {
            assert!(layout(refused, None).is_err(), "{refused}");
        }
        Ok(())
    }
}
