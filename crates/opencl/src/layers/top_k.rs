//! TopK, as a [`Sort`] that keeps the first `k` entries. `top_k.cl` has its keys and its outputs.

use inferrite_core::layer::{Extreme, TopK};
use inferrite_core::{DataType, bf16, f16};

use super::ClaimedChain;
use super::sort::Sort;
use crate::codegen::{
    BufferRef, Kernel, KernelSequence, files, integer_range, stored_type, unsigned_of_same_size,
};

impl ClaimedChain<'_> {
    pub(super) fn top_k(self, top: &TopK) -> KernelSequence {
        let x = self.input();
        let dtype = x.info.dtype();
        let bits_type = stored_type(unsigned_of_same_size(dtype));
        let axis = x.info.shape().around(top.axis);
        let pass_elements = |kernel: &mut Kernel| {
            define_order(kernel.include(files::TOP_K), dtype);
            kernel.pass_input("x", bits_type, BufferRef::input(x)).pass_divisor("inner", axis.inner);
            kernel.pass_int("wants_greatest", (top.extreme == Extreme::Max).into());
        };
        let sort = Sort {
            device: self.device(),
            lines: axis.outer * axis.inner,
            length: axis.len,
            wanted: top.k,
            has_wide_keys: dtype.size() == 8,
        };

        let mut sequence = KernelSequence::new("partial merge sort", dtype);
        let last = sort.append_to(&mut sequence, pass_elements);
        let mut kernel = last.into_kernel();
        if !sequence.kernels.is_empty() {
            pass_elements(&mut kernel);
        }
        let indices = BufferRef::LaterOutput { index: 0, bytes: self.head.outputs[1].info.byte_len() };
        kernel.pass_output("values", bits_type, BufferRef::Output { bytes: self.output().byte_len() });
        kernel.pass_output("indices", "long", indices);
        sequence.then(kernel)
    }
}

/// Defines the macros that say how the bits of a type are ordered.
fn define_order(kernel: &mut Kernel, dtype: DataType) {
    let infinity: Option<u64> = match dtype {
        DataType::F16 => Some(f16::INFINITY.to_bits().into()),
        DataType::BF16 => Some(bf16::INFINITY.to_bits().into()),
        DataType::F32 => Some(f32::INFINITY.to_bits().into()),
        DataType::F64 => Some(f64::INFINITY.to_bits()),
        _ => None,
    };
    if let Some(bits) = infinity {
        kernel.define("INFINITY_BITS", format!("((Key){bits:#x})"));
    }
    let is_signed = infinity.is_some() || *integer_range(dtype).start() < 0;
    kernel.define("SIGN_BIT", format!("((Key){:#x})", u64::from(is_signed) << (8 * dtype.size() - 1)));
}
