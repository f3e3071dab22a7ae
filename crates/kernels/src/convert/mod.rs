//! Conversions between stored types. Narrowing a float rounds to nearest, ties to even.
//!
//! [`convert`] takes any pair of [`Encoding`]s. The conversions of 16-bit floats, which it calls, use the tier's
//! own instructions for as many whole vectors as they can, and portable code for the rest.

mod encoding;
#[cfg(target_arch = "aarch64")]
#[path = "arm.rs"]
mod hardware;
#[cfg(target_arch = "x86_64")]
#[path = "x86.rs"]
mod hardware;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod hardware {
    pub use {none as f16_to_f32, none as f32_to_bf16, none as f32_to_f16};

    /// Converts no element, which leaves them all to the portable code.
    pub fn none<A, B>(_: crate::Isa, _: &[A], _: &mut [B]) -> usize {
        0
    }
}
mod truncate;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use bytemuck::Pod;
pub use encoding::{Encoding, convert};
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
#[cfg(target_arch = "aarch64")]
pub(crate) use hardware::{widen, widen_four};

use crate::Isa;
use crate::vector::dispatch;

/// Narrows each element of `from` into the start of `to`.
pub fn f32_to_f16(isa: Isa, from: &[f32], to: &mut [u16]) {
    let to = &mut to[..from.len()];
    let done = hardware::f32_to_f16(isa, from, to);
    to[done..].reinterpret_cast_mut::<f16>().convert_from_f32_slice(&from[done..]);
}

/// Widens each element of `from` into the start of `to`.
pub fn f16_to_f32(isa: Isa, from: &[u16], to: &mut [f32]) {
    let to = &mut to[..from.len()];
    let done = hardware::f16_to_f32(isa, from, to);
    from[done..].reinterpret_cast::<f16>().convert_to_f32_slice(&mut to[done..]);
}

/// Narrows each element of `from` into the start of `to`.
pub fn f32_to_bf16(isa: Isa, from: &[f32], to: &mut [u16]) {
    /// Keeps a NaN from becoming infinity when it loses its low bits.
    const QUIET_NAN_BIT: u32 = 1 << 22;

    let to = &mut to[..from.len()];
    let done = hardware::f32_to_bf16(isa, from, to);
    dispatch!(isa, move _s => for (to, from) in to[done..].iter_mut().zip(&from[done..]) {
        let bits = from.to_bits();
        // Just under half of the last kept bit is added, and exactly half if that bit is odd: ties go to even.
        let half = 0x7fff + (bits >> 16 & 1);
        let rounded = if from.is_nan() { bits | QUIET_NAN_BIT } else { bits.wrapping_add(half) };
        *to = (rounded >> 16) as u16;
    });
}

/// Widens each element of `from` into the start of `to`.
pub fn bf16_to_f32(isa: Isa, from: &[u16], to: &mut [f32]) {
    dispatch!(isa, move _s => for (to, &from) in to[..from.len()].iter_mut().zip(from) {
        *to = f32::from_bits(u32::from(from) << 16);
    });
}

/// Converts whole vectors `V` of `from` to vectors `W` until `convert` declines one. Gives the elements done.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn convert_vectors<A: Pod, B: Pod, V: Pod, W: Pod>(
    from: &[A],
    to: &mut [B],
    convert: impl Fn(V) -> Option<W>,
) -> usize {
    let lanes = size_of::<V>() / size_of::<A>();
    let mut done = 0;
    for (from, to) in from.chunks_exact(lanes).zip(to.chunks_exact_mut(lanes)) {
        let Some(vector) = convert(bytemuck::pod_read_unaligned(bytemuck::cast_slice(from))) else { break };
        bytemuck::cast_slice_mut(to).copy_from_slice(bytemuck::bytes_of(&vector));
        done += lanes;
    }
    done
}
