//! Treating subnormal numbers, those below about 1.2e-38, as zero.
//!
//! Intel's cores take over a hundred cycles for each multiplication that meets one, and weight decay leaves them in
//! real models. Arm's 64-bit cores take no longer for them, so nothing changes there.

/// Runs `body` with this thread's float instructions reading and giving zero in place of subnormal numbers, on x86.
/// The thread's own mode is back afterwards, even after a panic.
pub fn flushed(body: &mut dyn FnMut()) {
    in_mode(true, body);
}

/// The opposite of [`flushed`], for calling other people's code from within that.
pub fn unflushed(body: &mut dyn FnMut()) {
    in_mode(false, body);
}

#[inline]
fn in_mode(_flushes: bool, body: &mut dyn FnMut()) {
    #[cfg(target_arch = "x86_64")]
    let _mode = x86::ChangedMode::new(_flushes);
    // The compiler takes no account of the mode, and might move arithmetic across its change if it saw any.
    std::hint::black_box(body)();
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "the mode lies in a control register, which only assembly reaches")]
mod x86 {
    use std::arch::asm;

    /// The bits of MXCSR called "flush to zero" and "denormals are zero".
    const FLUSH: u32 = 1 << 15 | 1 << 6;

    /// Holds the mode to go back to.
    pub struct ChangedMode(u32);

    impl ChangedMode {
        /// `None` if the thread is in that mode already.
        pub fn new(flushes: bool) -> Option<Self> {
            let mut mode = 0u32;
            // SAFETY: the instruction writes those four bytes, and every x86-64 has it.
            unsafe { asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
            let wanted = if flushes { mode | FLUSH } else { mode & !FLUSH };
            (wanted != mode).then(|| {
                set_mode(wanted);
                Self(mode)
            })
        }
    }

    impl Drop for ChangedMode {
        fn drop(&mut self) {
            set_mode(self.0);
        }
    }

    fn set_mode(mode: u32) {
        // SAFETY: the mode is the thread's own but for two bits, which unmask no exception. Rust assumes that they are
        // clear, so arithmetic that it does ahead keeps subnormal numbers. No caller's safety rests on either result.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack, readonly)) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::{flushed, unflushed};

    #[test]
    fn only_the_body_flushes_even_if_it_nests_or_panics() {
        let half_of_least = || (black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let subnormal = half_of_least();
        flushed(&mut || {
            flushed(&mut || {});
            unflushed(&mut || assert_eq!(half_of_least(), subnormal));
            assert_eq!(half_of_least(), if cfg!(target_arch = "x86_64") { 0 } else { subnormal });
        });
        assert!(std::panic::catch_unwind(|| flushed(&mut || panic!("on purpose"))).is_err());
        assert_ne!(subnormal, 0);
        assert_eq!(half_of_least(), subnormal);
    }
}
