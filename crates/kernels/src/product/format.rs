//! The choice of operand types and multiplying instruction.

use crate::Isa;
use crate::isa::Tier;

/// The element type of a product's left-hand operand. The right-hand one is the same, but always signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is named after its Rust type")]
pub enum Operand {
    F32,
    BF16,
    F16,
    U8,
    I8,
    I16,
}

impl Operand {
    /// Whether products are summed in `i32`.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I16)
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::BF16 | Self::F16 | Self::I16 => 2,
            Self::U8 | Self::I8 => 1,
        }
    }
}

/// How a CPU multiplies one type of operand. Floats are summed in `f32` and integers, exactly, in `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    isa: Isa,
    operand: Operand,
}

impl Format {
    /// Single precision.
    pub fn f32(isa: Isa) -> Self {
        Self { isa, operand: Operand::F32 }
    }

    /// `bf16` operands, if the tier multiplies them.
    pub fn bf16(isa: Isa) -> Option<Self> {
        match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::Avx512Bf16 => Some(Self { isa, operand: Operand::BF16 }),
            #[cfg(target_arch = "aarch64")]
            Tier::NeonMatrix => Some(Self { isa, operand: Operand::BF16 }),
            _ => None,
        }
    }

    /// `f16` operands, summed in `f16` over short blocks, if the tier can.
    pub fn f16(isa: Isa) -> Option<Self> {
        (cfg!(target_arch = "aarch64") && isa.tier() > Tier::Baseline)
            .then_some(Self { isa, operand: Operand::F16 })
    }

    /// The fastest exact way to multiply bytes: as they are with a dot-product instruction, or else widened.
    pub fn int8(isa: Isa) -> Self {
        let operand = match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::AvxVnni | Tier::Avx512Vnni | Tier::Avx512Bf16 => Operand::U8,
            #[cfg(target_arch = "aarch64")]
            Tier::NeonDot | Tier::NeonMatrix => Operand::I8,
            _ => Operand::I16,
        };
        Self { isa, operand }
    }

    /// A faster way than [`Self::int8`], if the tier has one, which is exact only for panels that have had their
    /// [remainders](super::take_remainders) taken out. It is for matrix products alone.
    pub fn saturating(isa: Isa) -> Option<Self> {
        match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::Avx2 => Some(Self { isa, operand: Operand::U8 }),
            _ => None,
        }
    }

    /// Whether this is that way.
    pub fn saturates(self) -> bool {
        Some(self) == Self::saturating(self.isa)
    }

    /// 16-bit integers.
    pub fn int16(isa: Isa) -> Self {
        Self { isa, operand: Operand::I16 }
    }

    /// The tier.
    pub fn isa(self) -> Isa {
        self.isa
    }

    /// The type of the left-hand operand.
    pub fn operand(self) -> Operand {
        self.operand
    }

    /// The multiplying instruction, for people.
    pub fn instruction(self) -> &'static str {
        with_instruction!(self, instruction => super::instruction::name(instruction))
    }

    /// The bytes of a row or column that one step of a sum takes. Sums are padded to whole steps.
    pub fn step(self) -> usize {
        with_instruction!(self, instruction => super::instruction::step(instruction))
    }

    /// About how many multiply-adds a core does in a cycle.
    pub fn rate(self) -> usize {
        let per_lane = match self.operand {
            Operand::I16 if cfg!(target_arch = "x86_64") => 3,
            Operand::I16 => 2,
            _ if self.saturates() => 4,
            operand => 8 / operand.size(),
        };
        per_lane * self.isa.lanes()
    }

    /// The columns in each panel of a right-hand matrix of this many. The last panel may have fewer.
    pub fn panel_width(self, columns: usize) -> usize {
        let most = with_instruction!(self, instruction => super::instruction::max_vectors(instruction));
        let vectors = columns.div_ceil(self.isa.lanes()).max(1);
        // An even width fills cache lines, but a narrow last panel wastes loads, so three vectors may be better.
        let (even, last) = (most / 2 * 2, |width: usize| (vectors - 1) % width + 1);
        let width = if most >= 3 && last(even) <= even / 2 && last(3) > last(even) { 3 } else { even };
        width.min(vectors) * self.isa.lanes()
    }

    /// The size of this many packed columns, each of `steps` steps.
    pub fn packed_bytes(self, columns: usize, steps: usize) -> usize {
        columns.next_multiple_of(self.isa.lanes()) * steps * self.step()
    }
}

/// Evaluates `$body` with the [`Instruction`](super::instruction::Instruction) that a format stands for.
macro_rules! with_instruction {
    ($format:expr, $instruction:ident => $body:expr) => {{
        let (isa, operand) = ($format.isa(), $format.operand());
        #[cfg(target_arch = "x86_64")]
        let result = $crate::product::x86::select!(isa, operand, $instruction => $body);
        #[cfg(target_arch = "aarch64")]
        let result = $crate::product::neon::select!(isa, operand, $instruction => $body);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let result = $crate::product::instruction::select_portable!(isa, operand, $instruction => $body);
        result
    }};
}
pub(super) use with_instruction;
