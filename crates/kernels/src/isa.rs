//! Instruction-set tiers and their detection.
//!
//! A tier is a set of CPU features that kernels are compiled for. Each needs those on its left:
//!
//! ```text
//!   x86-64    baseline ── avx2 ─┬─ avxvnni
//!                               └─ avx512 ── avx512vnni ── avx512bf16 ── amx
//!   aarch64   baseline ── dotprod ── i8mm
//! ```
//!
//! Tiers are ordered as [`Tier`] lists them. So a higher tier includes all lower ones, except that the AVX-512
//! tiers need not have AVX-VNNI.
//!
//! Two types stand for a tier. A [`Tier`] is any of them, and an [`Isa`] is one that this CPU is known to have.

use std::fmt;

/// A tier that this CPU has: a set of vector instructions with kernels of its own, such as AVX2. The name is short
/// for "instruction set architecture".
///
/// Only detection makes one, so kernels can use the tier's instructions without checking again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Isa(Tier);

/// Any tier of this architecture, whether or not this CPU has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tier {
    /// 128 bits: SSE2, or Armv8.0's NEON.
    Baseline,
    /// 256 bits: AVX2, FMA, F16C and BMI2.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// Adds dot products of bytes, on 256 bits.
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    /// 512 bits: AVX-512 F, BW, DQ and VL.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// Adds dot products of bytes, on 512 bits.
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    /// Adds dot products of `bf16`, and VBMI's byte permutes.
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16,
    /// Adds Intel's matrix registers, and their products of bytes and of `bf16`.
    #[cfg(target_arch = "x86_64")]
    Amx,
    /// Adds `sdot` and half-precision arithmetic.
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    /// Adds the matrix instructions `smmla` and `bfmmla`.
    #[cfg(target_arch = "aarch64")]
    NeonMatrix,
}

/// The tiers with their names, in the order of the enum.
const TIERS: &[(Tier, &str)] = &[
    (Tier::Baseline, "baseline"),
    #[cfg(target_arch = "x86_64")]
    (Tier::Avx2, "avx2"),
    #[cfg(target_arch = "x86_64")]
    (Tier::AvxVnni, "avxvnni"),
    #[cfg(target_arch = "x86_64")]
    (Tier::Avx512, "avx512"),
    #[cfg(target_arch = "x86_64")]
    (Tier::Avx512Vnni, "avx512vnni"),
    #[cfg(target_arch = "x86_64")]
    (Tier::Avx512Bf16, "avx512bf16"),
    #[cfg(target_arch = "x86_64")]
    (Tier::Amx, "amx"),
    #[cfg(target_arch = "aarch64")]
    (Tier::NeonDot, "dotprod"),
    #[cfg(target_arch = "aarch64")]
    (Tier::NeonMatrix, "i8mm"),
];

impl Tier {
    fn detected(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;

        match self {
            Self::Baseline => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Self::Avx2.detected() && has!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.detected()
                    && has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512dq")
                    && has!("avx512vl")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.detected() && has!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => Self::Avx512Vnni.detected() && has!("avx512bf16") && has!("avx512vbmi"),
            #[cfg(target_arch = "x86_64")]
            Self::Amx => Self::Avx512Bf16.detected() && may_use_amx(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => has!("dotprod") && has!("fp16"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonMatrix => Self::NeonDot.detected() && has!("i8mm") && has!("bf16"),
        }
    }
}

/// Whether the CPU has AMX, and the system lets this process use it. Linux wants to be asked, since the registers make
/// each signal's frame 8 KiB larger. No other system has been tried.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "the standard library neither detects AMX nor asks for it")]
fn may_use_amx() -> bool {
    #[cfg(not(target_os = "linux"))]
    return false;
    #[cfg(target_os = "linux")]
    {
        /// The bits for `bf16`, the registers and bytes, in the features of CPUID's leaf 7.
        const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        static IS_GRANTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            std::arch::x86_64::__cpuid_count(7, 0).edx & FEATURES == FEATURES
                // SAFETY: the call takes only numbers.
                && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
        });
        *IS_GRANTED
    }
}

impl Isa {
    /// The 128-bit tier, which every CPU has.
    pub const BASELINE: Self = Self(Tier::Baseline);

    /// Every tier that this CPU has, lowest first.
    pub fn available() -> Vec<Self> {
        TIERS.iter().filter(|(tier, _)| tier.detected()).map(|&(tier, _)| Self(tier)).collect()
    }

    /// The highest tier that this CPU has.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::BASELINE)
    }

    /// The highest tier that this CPU has, up to the one with this name. `None` if it is not one of
    /// [`Self::names`].
    pub fn capped(name: &str) -> Option<Self> {
        let (cap, _) = TIERS.iter().find(|(_, known)| *known == name)?;
        // Tiers above the cap are not even detected, since that of AMX changes the process.
        TIERS.iter().rfind(|(tier, _)| tier <= cap && tier.detected()).map(|&(tier, _)| Self(tier))
    }

    /// The names of this architecture's tiers, lowest first, whether or not this CPU has them.
    pub fn names() -> Vec<&'static str> {
        TIERS.iter().map(|(_, name)| *name).collect()
    }

    /// The tier's name, as `INFERRITE_ISA` takes it.
    pub fn name(self) -> &'static str {
        TIERS[self.0 as usize].1
    }

    /// The name of the tier's `f32` vectors: `avx512`, `avx2`, `neon` or `baseline`. A workload whose kernels use
    /// no further instructions reports this as its instruction set.
    pub fn vector_name(self) -> &'static str {
        match self.lanes() {
            16 => "avx512",
            8 => "avx2",
            _ if cfg!(target_arch = "aarch64") => "neon",
            _ => "baseline",
        }
    }

    /// How many `f32` a vector holds.
    pub fn lanes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Tier::Avx2 | Tier::AvxVnni => 8,
            #[cfg(target_arch = "x86_64")]
            Tier::Avx512 | Tier::Avx512Vnni | Tier::Avx512Bf16 | Tier::Amx => 16,
            _ => 4,
        }
    }

    pub(crate) fn tier(self) -> Tier {
        self.0
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tier_is_found_by_its_name() {
        for isa in Isa::available() {
            assert_eq!(Isa::capped(isa.name()), Some(isa));
        }
        assert_eq!(Isa::capped("mmx"), None);
    }
}
