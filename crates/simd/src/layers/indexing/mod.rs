//! Gathers and scatters: layers that read or write at places that a tensor of indices names.
//!
//! [`blocks`] brings their three kinds of indexing down to one form, on which [`mod@gather`] and [`mod@scatter`] work.

mod blocks;
mod gather;
mod scatter;

pub(super) use self::gather::{gather, gather_packed};
pub(crate) use self::scatter::check_scatter;
pub(super) use self::scatter::scatter;
