//! The instructions with which a product multiplies on ordinary arithmetic units: `chunk_products.cl`.

use inferrite_core::DataType;
use inferrite_core::backend::{Precision, Record};

use super::ProductChain;
use super::problem::ProductKind;
use crate::codegen::{Kernel, files};

impl ProductChain<'_> {
    /// Whether `f16` terms may be multiplied as they are, and a few of their products added in `f16`.
    ///
    /// That needs the user's permission, even if the model's own tensors are `f16`.
    pub(super) fn multiplies_halves(self) -> bool {
        self.chain.precision == Precision::F16
            && self.problem.term_type() == DataType::F16
            && self.chain.device().has_half_arithmetic()
    }

    /// Includes `chunk_products.cl`.
    pub(super) fn include_chunk_products(self, kernel: &mut Kernel) {
        kernel.include(files::CHUNK_PRODUCTS).define_flag("HALF_ARITHMETIC", self.multiplies_halves());
        if self.problem.kind != ProductKind::Float
            && let Some(instructions) = self.chain.device().byte_products()
        {
            kernel.define_flag(&format!("USE_{instructions}"), true);
        }
    }

    /// Tells the profiler how `chunk_products.cl` multiplies.
    pub(super) fn record_chunk_products(self, record: &mut Record) {
        if self.problem.kind == ProductKind::Float {
            record_float_arithmetic(record, self.multiplies_halves());
        } else if let Some(instructions) = self.chain.device().byte_products() {
            record.instruction_set = instructions.into();
        }
    }
}

/// Tells the profiler that floats are multiplied as halves, or else as `f32`, whatever type they are stored in.
pub(super) fn record_float_arithmetic(record: &mut Record, in_halves: bool) {
    if in_halves {
        record.instruction_set = "cl_khr_fp16".into();
    }
    record.arithmetic = if in_halves { DataType::F16 } else { DataType::F32 };
}
