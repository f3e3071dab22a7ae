//! Which axes of an input are a picture's rows, columns and channels.

use inferrite::{Dim, Port};

use super::pixels::checked_size;
use super::{Error, Layout, Options, Size};

/// The size of a picture, where nothing else gives one.
const USUAL_SIZE: Size = Size { width: 224, height: 224 };

/// Whether an input is shaped like one picture.
pub fn takes_picture(port: &Port) -> bool {
    PictureShape::of(port, &Options::default(), None).is_ok()
}

/// The size of the picture that an input takes, if it takes one and of one size only.
pub(crate) fn fixed_picture_size(port: &Port) -> Option<Size> {
    let shape = PictureShape::of(port, &Options::default(), None).ok()?;
    (!shape.is_size_open).then_some(shape.size)
}

/// An input's shape, read as one picture.
#[derive(Clone, Debug)]
pub(super) struct PictureShape {
    /// The whole shape, with a batch size of 1 and every dynamic dimension chosen.
    pub dims: Vec<usize>,
    pub layout: Layout,
    pub size: Size,
    /// 1 for grey, 3 for colour, and 4 for colour with alpha.
    pub channels: usize,
    /// Whether the model leaves the size open, and the caller has not chosen it.
    pub is_size_open: bool,
}

impl PictureShape {
    /// `trained_size` is what the metadata gives for dynamic sides.
    pub fn of(port: &Port, options: &Options, trained_size: Option<Size>) -> Result<Self, Error> {
        let given = options.shape.as_ref().map(|dims| dims.iter().copied().map(Dim::Fixed).collect());
        let dims: Vec<_> = given.or_else(|| port.dims.clone()).ok_or(Error::OpenShape)?;
        let input = port.to_string();
        let [batch @ .., first, middle, last] = &*dims else { return Err(Error::NotAPicture { input }) };
        if batch.iter().any(|dim| matches!(dim, Dim::Fixed(size) if *size != 1)) {
            return Err(Error::Batch { input });
        }

        let layout =
            options.layout.or_else(|| guess_layout(first, last)).ok_or(Error::NoChannels { input })?;
        let (height_dim, width_dim, channel_dim) = match layout {
            Layout::Nhwc => (first, middle, last),
            Layout::Nchw => (middle, last, first),
        };
        let channels =
            channel_count(channel_dim).ok_or_else(|| Error::Channels { found: channel_dim.to_string() })?;
        let height =
            side_length(height_dim, trained_size.map(|size| size.height)).unwrap_or(USUAL_SIZE.height);
        let width = side_length(width_dim, trained_size.map(|size| size.width)).unwrap_or(USUAL_SIZE.width);

        let picture = match layout {
            Layout::Nhwc => [height, width, channels],
            Layout::Nchw => [channels, height, width],
        };
        Ok(Self {
            dims: batch.iter().map(|_| 1).chain(picture).collect(),
            layout,
            size: checked_size(width, height).map_err(|_| Error::InputSize(Size { width, height }))?,
            channels,
            is_size_open: [height_dim, width_dim].iter().any(|dim| matches!(dim, Dim::Symbolic { .. })),
        })
    }

    pub fn channel_axis(&self) -> usize {
        match self.layout {
            Layout::Nhwc => self.dims.len() - 1,
            Layout::Nchw => self.dims.len() - 3,
        }
    }
}

/// Which of the first and the last of a picture's three dimensions holds its channels.
fn guess_layout(first: &Dim, last: &Dim) -> Option<Layout> {
    match (channel_count(first), channel_count(last)) {
        (None, None) => None,
        (Some(_), None) => Some(Layout::Nchw),
        // If both could, three channels are likelier than one or four. Otherwise the last wins.
        (Some(3), Some(1 | 4)) => Some(Layout::Nchw),
        (_, Some(_)) => Some(Layout::Nhwc),
    }
}

/// The number of channels, if a dimension could be a picture's channels.
fn channel_count(dim: &Dim) -> Option<usize> {
    match dim {
        Dim::Fixed(count @ (1 | 3 | 4)) => Some(*count),
        Dim::Symbolic { name, .. } if name.to_lowercase().contains("channel") => Some(3),
        _ => None,
    }
}

fn side_length(dim: &Dim, trained: Option<usize>) -> Option<usize> {
    match *dim {
        Dim::Fixed(size) => Some(size),
        // A suggestion of 1 is only the placeholder that TFLite's converter writes for a dynamic dimension.
        Dim::Symbolic { default, .. } => trained.or(default.filter(|&suggested| suggested > 1)),
    }
}
