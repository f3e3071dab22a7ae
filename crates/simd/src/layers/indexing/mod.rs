//! Gathers and scatters: layers that read or write at places that a tensor of indices names.
//!
//! [`blocks`] brings their three kinds of indexing down to one form, on which [`mod@gather`] and [`mod@scatter`] work.
//! [`slices`] copies a gather at evenly spaced indices as a slice.

mod blocks;
mod gather;
mod scatter;
mod slices;

pub(super) use self::gather::{gather, gather_packed};
pub(crate) use self::scatter::check_scatter;
pub(super) use self::scatter::scatter;
pub(super) use self::slices::SliceChain;
