//! The choice of operand type, and through it of the multiplying instruction.
//!
//! The tables at the top of `instruction/neon/mod.rs` and `instruction/x86.rs` give the instruction for each format.

use super::instruction::{InstructionFacts, SumType, with_instruction};
use crate::Isa;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Tier;

/// The element type of a product's activations, as the instruction reads them. Packed weights have the same
/// type, except that they are `i8` where the activations are `U8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is named after its Rust type")]
pub enum OperandType {
    F32,
    BF16,
    F16,
    U8,
    I8,
    I16,
}

impl OperandType {
    /// Whether products are summed in `i32`.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I16)
    }

    pub(super) const fn sum_type(self) -> SumType {
        match self {
            Self::F32 | Self::BF16 => SumType::F32,
            Self::F16 => SumType::F16,
            Self::U8 | Self::I8 | Self::I16 => SumType::I32,
        }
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

/// An operand type and a CPU tier that can multiply it. Together they select one instruction, which fixes the
/// layout of packed weights. `f16` is summed in `f16`, other floats in `f32`, and integers, exactly, in `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductFormat {
    isa: Isa,
    operand: OperandType,
    loops: Loops,
}

/// The innermost loops that multiply a format's panels. All take the same panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Loops {
    /// Those that suit any product.
    General,
    /// See `instruction/step_pairs.rs`.
    #[cfg(target_arch = "x86_64")]
    StepPairs,
    /// See `instruction/amx.rs`. Each instruction takes `depth` steps.
    #[cfg(target_arch = "x86_64")]
    Amx { depth: u8 },
}

/// The sizes of a product's weights, by which [`ProductFormat::specialised`] picks its loops.
#[derive(Clone, Copy, Debug)]
pub struct WeightSizes {
    /// The columns in all panels together.
    pub columns: usize,
    /// The spans in a column.
    pub spans: usize,
    /// The steps in a span.
    pub span_steps: usize,
}

impl ProductFormat {
    /// The most products in a row that are added to one `f16` sum: few enough that its rounding adds little to
    /// that of the operands.
    pub const F16_BLOCK_STEPS: usize = 32;

    fn new(isa: Isa, operand: OperandType) -> Self {
        Self { isa, operand, loops: Loops::General }
    }

    /// Single precision.
    pub fn f32(isa: Isa) -> Self {
        Self::new(isa, OperandType::F32)
    }

    /// `bf16` operands, if the tier multiplies them.
    pub fn bf16(isa: Isa) -> Option<Self> {
        match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::Avx512Bf16 | Tier::Amx => Some(Self::new(isa, OperandType::BF16)),
            #[cfg(target_arch = "aarch64")]
            Tier::NeonMatrix => Some(Self::new(isa, OperandType::BF16)),
            _ => None,
        }
    }

    /// `f16` operands, if the tier multiplies them. A GEMM sums blocks of up to [`Self::F16_BLOCK_STEPS`]
    /// products, then the blocks, and adds the bias last, all in `f16`.
    pub fn f16(isa: Isa) -> Option<Self> {
        match isa.tier() {
            #[cfg(target_arch = "aarch64")]
            Tier::NeonDot | Tier::NeonMatrix => Some(Self::new(isa, OperandType::F16)),
            _ => None,
        }
    }

    /// The fastest way to multiply bytes that is exact for any weights: as they are on any Arm core and on x86 with
    /// VNNI, and otherwise widened to 16 bits.
    pub fn int8(isa: Isa) -> Self {
        let operand = match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::AvxVnni | Tier::Avx512Vnni | Tier::Avx512Bf16 | Tier::Amx => OperandType::U8,
            #[cfg(target_arch = "aarch64")]
            Tier::Baseline | Tier::NeonDot | Tier::NeonMatrix => OperandType::I8,
            #[cfg(not(target_arch = "aarch64"))]
            _ => OperandType::I16,
        };
        Self::new(isa, operand)
    }

    /// A format for bytes that is faster than [`Self::int8`] but [saturates](Self::saturates), if the tier has
    /// one. The depthwise kernels do not take it.
    pub fn saturating_int8(isa: Isa) -> Option<Self> {
        match isa.tier() {
            #[cfg(target_arch = "x86_64")]
            Tier::Avx2 => Some(Self::new(isa, OperandType::U8)),
            _ => None,
        }
    }

    /// `i16` operands, which every tier multiplies.
    pub fn int16(isa: Isa) -> Self {
        Self::new(isa, OperandType::I16)
    }

    /// The format with the fastest loops for weights of these sizes, and for no others. It takes the same panels, but
    /// may add floats in another order.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn specialised(self, sizes: WeightSizes) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(loops) = self.special_loops(sizes) {
            return Self { loops, ..self };
        }
        self
    }

    #[cfg(target_arch = "x86_64")]
    fn special_loops(self, WeightSizes { columns, spans, span_steps }: WeightSizes) -> Option<Loops> {
        /// With fewer pairs, adding each column's two sums costs more than they save.
        const MIN_STEP_PAIRS: usize = 4;
        /// The estimated cycles of 16 rows and one vector: for each step on vectors, for each instruction of AMX, and
        /// for moving the sums into and out of its registers.
        const STEP_CYCLES: usize = 8;
        const AMX_INSTRUCTION_CYCLES: usize = 16;
        const AMX_MOVING_CYCLES: usize = 80;

        match self.operand {
            // Cores with the later tiers load fast enough.
            OperandType::F32
                if matches!(self.isa.tier(), Tier::Avx512 | Tier::Avx512Vnni) && columns <= 16 =>
            {
                (spans * (span_steps / 2) >= MIN_STEP_PAIRS).then_some(Loops::StepPairs)
            }
            OperandType::U8 | OperandType::BF16 if self.isa.tier() == Tier::Amx => {
                let depth = super::instruction::amx::depth_for(span_steps);
                let steps = spans * span_steps;
                let amx_cycles = (steps / depth).saturating_mul(AMX_INSTRUCTION_CYCLES) + AMX_MOVING_CYCLES;
                (amx_cycles < steps.saturating_mul(STEP_CYCLES)).then_some(Loops::Amx { depth: depth as u8 })
            }
            _ => None,
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn pairs_steps(self) -> bool {
        self.loops == Loops::StepPairs
    }

    /// The steps that each of AMX's instructions takes, if the format uses them.
    pub(super) fn amx_depth(self) -> Option<usize> {
        match self.loops {
            #[cfg(target_arch = "x86_64")]
            Loops::Amx { depth } => Some(depth.into()),
            _ => None,
        }
    }

    /// Whether the format's instruction adds pairs of products in 16 bits, which can overflow (`vpmaddubsw`). Its
    /// panels must then go through [`defer_saturating_weights`](super::defer_saturating_weights).
    pub fn saturates(self) -> bool {
        Some(self) == Self::saturating_int8(self.isa)
    }

    /// The CPU tier.
    pub fn isa(self) -> Isa {
        self.isa
    }

    /// The type of the activations.
    pub fn operand(self) -> OperandType {
        self.operand
    }

    /// Whether one instruction multiplies four pairs of bytes into each `i32` sum. Without that, bytes are at most
    /// twice as fast as [`Self::int16`].
    pub fn has_byte_dot_product(self) -> bool {
        self.operand.size() == 1 && !self.saturates() && self.isa != Isa::BASELINE
    }

    /// The columns in a vector of sums.
    pub fn lanes(self) -> usize {
        self.isa.lanes() * self.sum_type().per_word()
    }

    pub(super) fn sum_type(self) -> SumType {
        self.operand.sum_type()
    }

    /// The instruction set, as `inspect` and the profiler show it.
    pub fn instruction_name(self) -> &'static str {
        if self.amx_depth().is_some() { "amx" } else { self.facts().name }
    }

    /// The bytes of a row or column that one step of a sum takes.
    pub fn step_bytes(self) -> usize {
        self.facts().step_bytes
    }

    /// The steps that hold this many elements. The weights of a last, partial step are padded with zeros.
    pub fn steps(self, elements: usize) -> usize {
        (elements * self.operand.size()).div_ceil(self.step_bytes())
    }

    /// About how many multiply-adds a core does in a cycle. This is an estimate for choosing between algorithms.
    pub fn rate(self) -> usize {
        let per_lane = match self.operand {
            // `pmaddwd` needs a second instruction to add its products to the sums.
            OperandType::I16 if cfg!(target_arch = "x86_64") => 3,
            // One `smlal` starts in a cycle. It multiplies one `i16` in each lane, or two bytes.
            OperandType::I16 => 1,
            OperandType::I8 if !self.has_byte_dot_product() => 2,
            // `vpmaddubsw` needs two more instructions.
            _ if self.saturates() => 4,
            // Without AMX, the cores that have it multiply `bf16` at half the rate of `f32`.
            #[cfg(target_arch = "x86_64")]
            OperandType::BF16 if self.isa.tier() == Tier::Amx && self.amx_depth().is_none() => 1,
            // Two instructions start in a cycle, and each multiplies a word of operands in each lane.
            operand => 8 / operand.size(),
        };
        // AMX waits for its loads, and so reaches about half of its peak.
        let speedup = self.amx_depth().map_or(1, |depth| depth.div_ceil(4));
        speedup * per_lane * self.isa.lanes()
    }

    /// The columns in each panel of a weight matrix with this many. The last panel may have fewer.
    pub fn panel_width(self, columns: usize) -> usize {
        let max_vectors = self.facts().max_vectors;
        let vectors = columns.div_ceil(self.lanes()).max(1);
        let vectors_in_last_panel = |width: usize| (vectors - 1) % width + 1;
        // An even width fills cache lines, but a narrow last panel wastes loads, so three vectors may be better.
        let even = max_vectors / 2 * 2;
        let last_is_narrow = vectors_in_last_panel(even) <= even / 2;
        let three_fit_better = max_vectors >= 3 && vectors_in_last_panel(3) > vectors_in_last_panel(even);
        let width = if last_is_narrow && three_fit_better { 3 } else { even };
        width.min(vectors) * self.lanes()
    }

    /// The size of this many packed columns, each of `steps` steps.
    pub fn packed_bytes(self, columns: usize, steps: usize) -> usize {
        let facts = self.facts();
        let offset_bytes = if facts.panels_end_with_offsets { size_of::<i32>() } else { 0 };
        columns.next_multiple_of(self.lanes()) * (steps * facts.step_bytes + offset_bytes)
    }

    pub(super) fn facts(self) -> InstructionFacts {
        with_instruction!(self, instruction => InstructionFacts::of(instruction))
    }
}
