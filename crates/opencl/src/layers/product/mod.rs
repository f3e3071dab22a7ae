//! Convolutions, transposed convolutions and matrix products.
//!
//! Each is first described as a batch of matrix products, a [`GemmProblem`]. Its kernels are then, in order:
//!
//! 1. Any that bring the input into shape: a reduction and `pack.cl` to quantize it, or `pack.cl` to pad its rows
//!    ([`input`]). Constant weights are packed on the host, once ([`weights`]).
//! 2. `depthwise.cl` ([`depthwise`]), or for all other products `gemm.cl` ([`gemm`]). A device without local memory
//!    of its own gets `gemm_registers.cl` ([`registers`]) in place of that. All come in several variants, of which
//!    a cost model (for `gemm.cl`, [`costs`]) or the [`tuner`] picks one. [`arithmetic`] picks the instructions.
//! 3. `combine.cl`, if the sums were split into parts.
//!
//! The last kernel has the [`epilogue`], which turns sums into the layer's output and goes on to the fused layers.

mod arithmetic;
mod costs;
mod depthwise;
mod epilogue;
mod gemm;
mod input;
mod problem;
mod registers;
mod tiles;
mod tuner;
mod weights;

use inferrite_core::Result;
use inferrite_core::backend::Operand;
use inferrite_core::quantized::QuantParams;
pub(super) use problem::GemmProblem;

use super::ClaimedChain;
use crate::codegen::{BufferRef, Kernel, KernelSequence};

/// A chain whose head is a product.
#[derive(Clone, Copy)]
struct ProductChain<'a> {
    chain: ClaimedChain<'a>,
    problem: &'a GemmProblem,
}

/// What a quantized product's epilogue reads besides the layer's own operands.
#[derive(Clone, Default)]
struct QuantBuffers {
    /// A sum of weights for each output channel. It is there if the kernel leaves the input's zero point in its
    /// sums.
    weight_sums: Option<BufferRef>,
    /// A `QuantParams` (see `prelude.cl`) for each part of the input, if that is [quantized at run time](input).
    dynamic_params: Option<BufferRef>,
}

impl ClaimedChain<'_> {
    pub(super) fn product(self) -> Result<KernelSequence> {
        let product = ProductChain { chain: self, problem: &GemmProblem::new(self.head)? };
        if self.input().info.elements() == 0 || product.weights().info.elements() == 0 {
            // Every sum is empty, and so zero, which is the `result` that `elementwise.cl` gives its epilogue.
            let (mut kernel, width) = self.epilogue_only_kernel("bias_alone");
            product.add_epilogue(&mut kernel, width, &QuantBuffers::default())?;
            return Ok(KernelSequence::new("elementwise", product.problem.term_type()).then(kernel));
        }
        match product.as_depthwise() {
            Some((window, filter)) => product.depthwise(window, filter),
            None if self.device().has_own_local_memory => product.gemm(),
            None => product.gemm_in_registers(),
        }
    }
}

impl ClaimedChain<'_> {
    /// A matrix product whose weights earlier kernels unpack: see [`ProductChain::gemm_after`].
    pub(super) fn product_after(
        self,
        unpacking: KernelSequence,
        weights: BufferRef,
        typical_rows: usize,
    ) -> Result<KernelSequence> {
        ProductChain { chain: self, problem: &GemmProblem::new(self.head)? }.gemm_after(
            unpacking,
            weights,
            typical_rows,
        )
    }
}

impl<'a> ProductChain<'a> {
    fn weights(self) -> Operand<'a> {
        self.chain.head.input(1)
    }

    /// Defines `ZERO_POINT(image)` as the stored value that stands for zero in one image of the input.
    fn define_zero_point(self, kernel: &mut Kernel, quant_buffers: &QuantBuffers) {
        let expression = if let Some(params) = &quant_buffers.dynamic_params {
            kernel.pass_input("dynamic_params", "QuantParams", params.clone());
            "dynamic_params[image].zero_point"
        } else if let Some(input) = QuantParams::of(self.chain.input().info) {
            kernel.pass_signed("zero_point", input.zero_point as isize);
            "zero_point"
        } else {
            "0"
        };
        kernel.define("ZERO_POINT(image)", expression);
    }
}
