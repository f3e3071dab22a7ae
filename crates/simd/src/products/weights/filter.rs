//! A filter as the model stores it.

use inferrite_core::layer::MatMul;
use inferrite_core::{Constant, DataType, Quantization};

/// Constant weights, seen as a matrix with a column for each output channel.
#[derive(Clone, Copy, Debug)]
pub(in crate::products) struct Filter<'a> {
    pub constant: &'a Constant,
    /// Whether it is stored as `[depth, columns]`, as a matrix product's may be. A convolution stores each column
    /// in one piece.
    pub is_row_major: bool,
    /// 1, except in a [transposed convolution](crate::products::transposed), where each tap of a channel is a column.
    /// A group's columns then go tap by tap, and within each tap, channel by channel.
    pub columns_per_channel: usize,
    /// The layer, if it is a matrix product.
    pub matmul: Option<MatMul>,
}

impl Filter<'_> {
    pub fn quantization(&self) -> Option<&Quantization> {
        self.constant.info().quantization()
    }

    fn is_signed(&self) -> bool {
        self.constant.info().dtype() == DataType::I8
    }

    fn zero_point(&self, channel: usize) -> i32 {
        self.quantization().map_or(0, |quantization| quantization.zero_point(channel))
    }

    /// How far from its zero point a convolution's 8-bit weight can be.
    pub fn max_magnitude(&self) -> usize {
        let channels = self.constant.info().shape()[0];
        let is_symmetric = self.is_signed() && (0..channels).all(|channel| self.zero_point(channel) == 0);
        if is_symmetric { 128 } else { 255 }
    }

    /// XORed with a stored byte to make it unsigned: `0x80` for `i8`, which adds 128.
    pub fn sign_flip(&self) -> u8 {
        if self.is_signed() { 0x80 } else { 0 }
    }

    /// A channel's zero point, for bytes that have been made unsigned.
    pub fn unsigned_zero_point(&self, channel: usize) -> i32 {
        self.zero_point(channel) + i32::from(self.sign_flip())
    }

    /// Stored bytes that go channel by channel, each less its zero point.
    pub fn centered(&self, stored: &[u8], channel_len: usize) -> Vec<i32> {
        let mut centered = Vec::with_capacity(stored.len());
        for (channel, stored) in stored.chunks_exact(channel_len).enumerate() {
            centered.extend(stored.iter().copied().map(self.centering(channel)));
        }
        centered
    }

    /// The function from a stored byte of this channel to its value less the zero point.
    pub fn centering(&self, channel: usize) -> impl Fn(u8) -> i32 + use<> {
        let sign_flip = self.sign_flip();
        let zero_point = self.unsigned_zero_point(channel);
        move |byte| i32::from(byte ^ sign_flip) - zero_point
    }
}
