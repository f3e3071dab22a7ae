//! The three kinds of scatter, with `scatter.cl`.
//!
//! Several updates may name one place, and must be applied in their order. Atomic operations would not keep that. So
//! the slices of the updates are first [sorted](Sort) by their places, and then each element of the output looks its own
//! up.

use inferrite_core::backend::Unsupported;
use inferrite_core::layer::{Scatter, ScatterOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Result, TensorInfo};

use super::ClaimedChain;
use super::sort::Sort;
use crate::codegen::{
    BufferRef, Epilogue, Kernel, KernelSequence, TypedBuffer, computes_in_float, files, number_type,
    stored_type,
};

/// Declines a tensor whose elements cannot be combined with updates.
pub(super) fn check_combinable(x: &TensorInfo) -> Result<(), Unsupported> {
    let is_activation = QuantParams::of(x).is_some() && x.dtype().size() <= 2;
    if x.is_quantized() && !is_activation { Err(Unsupported::element("input", x)) } else { Ok(()) }
}

impl ClaimedChain<'_> {
    pub(super) fn scatter(self, scatter: &Scatter) -> Result<KernelSequence> {
        let (x, updates) = (self.input(), self.head.input(2));
        let places = self.places(scatter.places, updates.info.shape());
        let slice_len = places.slice_len();
        let slices = updates.info.elements() / slice_len;

        let mut sequence = KernelSequence::new("sorted scatter", x.info.dtype());
        let sorted = if slices == 0 {
            sequence.allocate_scratch(0)
        } else {
            let sort = Sort {
                device: self.device(),
                lines: 1,
                length: slices,
                wanted: slices,
                has_wide_keys: false,
            };
            let last = sort.append_to(&mut sequence, |kernel| {
                places.pass_to(kernel);
                kernel
                    .pass_int("slice_len", slice_len)
                    .define("KEY(line, slice)", "PLACE_OF((slice) * slice_len)");
            });
            last.into_scratch(&mut sequence)
        };

        let width = self.vector_width(slice_len);
        let mut kernel = self.kernel_over_output("scatter", files::SCATTER, width);
        kernel
            .include(files::SORT_ENTRIES)
            .define_flag("WIDE_KEYS", false)
            .define_flag("KEEPS_ENTRIES", false);
        kernel
            .pass_input("sorted", "ulong", sorted)
            .pass_int("slices", slices)
            .pass_divisor("slice_len", slice_len);
        let element = x.info.element();
        // Only unsigned arithmetic wraps in C.
        let wrapping = if computes_in_float(element) { "" } else { "(ulong)" };
        let combined = match scatter.op {
            ScatterOp::Add => format!("({wrapping}a + b)"),
            ScatterOp::Mul => format!("({wrapping}a * b)"),
            ScatterOp::Min => "LEAST(a, b)".to_owned(),
            ScatterOp::Max => "GREATEST(a, b)".to_owned(),
            ScatterOp::Replace => {
                let copied = TypedBuffer { buffer: BufferRef::input(updates), ..self.input_to_copy() };
                kernel.pass_vectors("updates", &copied, width);
                sequence.kernels.extend(self.complete_copying_kernel(kernel, width)?.kernels);
                return Ok(sequence);
            }
        };

        kernel.pass_numbers("x", &TypedBuffer::input(x), width);
        kernel.pass_vectors("updates", &TypedBuffer::input(updates), width);
        kernel.define("Number", number_type(element)).define("COMBINE(a, b)", combined);
        define_rounding(&mut kernel, x.info);
        self.finish_with_stored(Epilogue::new(&mut kernel, width, stored_type(element.dtype)), "result")?;
        Ok(sequence.then(kernel))
    }
}

/// Defines `x_stored_of` and `ROUNDS_EACH`, so that elements are rounded as in the reference.
fn define_rounding(kernel: &mut Kernel, x: &TensorInfo) {
    let dtype = x.dtype();
    let is_half = matches!(dtype, DataType::F16 | DataType::BF16);
    let stored = match QuantParams::of(x).zip(dtype.quantized_range()) {
        Some((params, (least, greatest))) => {
            kernel.pass_float("scale", params.scale).pass_signed("zero_point", params.zero_point as isize);
            format!("round_to_quantized(divide(n, scale), zero_point, {least}, {greatest})")
        }
        None if is_half => format!("to_{dtype}(n)"),
        None if dtype == DataType::Bool => "(n != 0)".to_owned(),
        None => "n".to_owned(),
    };
    kernel.define("x_stored_of(n)", stored).define_flag("ROUNDS_EACH", !is_half);
}
