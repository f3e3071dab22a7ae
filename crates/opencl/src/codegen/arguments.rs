//! A kernel's arguments, and the convention by which they are passed.
//!
//! A driver spends time on every parameter at every launch, and a kernel can have dozens of arguments. So only
//! buffers are parameters of their own. All numbers are cut into 32-bit words, which travel together in `uint16`
//! vectors, in the order of the arguments. The kernel's first statements give each its name and type back:
//!
//! ```text
//! x: Buffer, rows: Word, inner: Divisor, y: Buffer                       the arguments
//!
//! kernel void name(global const float* x, global float* y, uint16 words0) {
//!     x += words0.s0 * (256 / sizeof(*x));                               the tensor's offset in its arena
//!     const int rows = as_int(words0.s1);
//!     const Divisor inner = (Divisor)(words0.s2, words0.s3, words0.s4, words0.s5);
//!     y += words0.s6 * (256 / sizeof(*y));
//! ```
//!
//! `source_text.rs` writes that side, and `bind_kernel` in `workload.rs` packs the words to match.

use super::BufferRef;

/// Numbers are passed in vectors of this many 32-bit words.
pub const WORDS_PER_VECTOR: usize = 16;

/// The value that is passed for one name.
#[derive(Clone)]
pub enum KernelArgument {
    /// The bits of an `int`, a `uint` or a `float`: one word.
    Word(u32),
    /// The bits of a `long` or a `ulong`: two words.
    Long(i64),
    /// Four words.
    Divisor(Divisor),
    /// A parameter for the allocation, and one word for the offset into it, in units of
    /// [`ALIGNMENT`](super::ALIGNMENT).
    Buffer(BufferRef),
    /// Two parameters, which the queue sets: where to report an index that is out of range, and the launch's
    /// number.
    FaultRecord,
}

/// An argument, with the C type and the name under which the kernel's code knows it.
#[derive(Clone)]
pub(super) struct NamedArgument {
    pub c_type: String,
    pub name: String,
    pub value: KernelArgument,
}

/// A number to divide by, prepared so that the kernel can multiply instead: GPUs divide integers slowly.
///
/// For `n` below 2³¹, `n / value` is `(mul_hi(n, multiplier) + n) >> shift`, which is `quotient` in `prelude.cl`.
#[derive(Clone, Copy)]
pub struct Divisor {
    multiplier: u32,
    shift: u32,
    value: u32,
    /// What `axis_jumps` multiplies the quotient by: see [`AccessPattern`](super::AccessPattern).
    jump: u32,
}

impl Divisor {
    /// Zero counts as one. It is the extent of an empty tensor, whose kernel does not run.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u64;
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - value) << 32) / value + 1;
        Self { multiplier: multiplier as u32, shift, value: value as u32, jump: 0 }
    }

    /// Sets the jump. A negative one wraps, as the kernel's unsigned arithmetic does.
    pub fn with_jump(self, jump: isize) -> Self {
        Self { jump: jump as u32, ..self }
    }

    /// The components of the `uint4` that the kernel gets.
    pub fn words(self) -> [u32; 4] {
        [self.multiplier, self.shift, self.value, self.jump]
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn multiplying_divides_every_index_exactly() {
        let greatest = i32::MAX as u32;
        for value in (1..300).chain([65_535, 65_537, 1 << 30, greatest - 1, greatest]) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            let last = greatest / value * value;
            for n in [0, 1, value - 1, value, last - 1, last, greatest] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
