//! Chooses the kernels for each layer, and gives them their macros, arguments and epilogue.
//!
//! [`support`] says which layers the backend takes, and [`fusion`] which of them share a workload. For such a
//! chain, [`ClaimedChain::kernels`] goes by the first layer to one of the other modules. Each of those makes a
//! [`Kernel`] from a `.cl` file, and ends its [`Epilogue`] in one of three ways, all of which append the chain's
//! other layers:
//!
//! | The first layer gives | The epilogue ends with |
//! |---|---|
//! | A number, such as a mean | [`ClaimedChain::finish_with_number`] |
//! | A stored element of its output | [`ClaimedChain::finish_with_stored`] |
//! | An element of its input, unchanged | [`ClaimedChain::finish_with_copy`] |

mod attention;
mod blocks;
mod concat;
mod cumulative;
mod fusion;
mod gather;
mod limits;
mod movement;
mod normalize;
mod pad;
mod pool;
mod product;
mod recurrent;
mod reduce;
mod reduction_tree;
mod resize;
mod rotary;
mod scatter;
mod sort;
mod statistic;
mod support;
mod top_k;
mod update;
mod window;

pub(crate) use fusion::{Producers, claim, joins};
use inferrite_core::backend::{Operand, Operation, Precision, TableBudget, Unsupported, WeightStore};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Layer, Result, Tensor, TensorInfo};
pub use support::is_supported;
pub(crate) use support::{check_allocations, gains_from_16_bits};

use self::blocks::PackedInput;
use crate::codegen::{
    BufferRef, Destination, Epilogue, Kernel, KernelSequence, TypedBuffer, computes_in_float, files,
    stored_type, unsigned_of_same_size,
};
use crate::{CompileContext, DeviceInfo};

/// The layers of one workload, with what is needed to make its kernels.
#[derive(Clone, Copy)]
pub(crate) struct ClaimedChain<'a> {
    pub context: &'a CompileContext,
    /// The context's device, or one with [lower limits](crate::fitting) if kernels for that do not build or fit.
    pub device: &'a DeviceInfo,
    /// How many programs the tuner may compile at once.
    pub threads: usize,
    pub weights: &'a WeightStore,
    pub tables: &'a TableBudget,
    /// How far the user lets arithmetic be lowered.
    pub precision: Precision,
    /// The first layer, which decides the kernels.
    pub head: &'a Operation<'a>,
    /// The elementwise layers after it, which go into the epilogue.
    pub tail: &'a [Operation<'a>],
    /// The layers before the head that have [joined](joins) its workload.
    pub producers: Producers<'a>,
    /// Where the result goes, if these layers have joined a concatenation.
    pub destination: Option<&'a Destination>,
    /// For tests: the index of the variant that a product takes in place of the fastest. With any index, a long
    /// softmax is cut into parts even on a CPU.
    pub forced_variant: Option<usize>,
}

impl<'a> ClaimedChain<'a> {
    /// The kernels that compute the whole chain.
    pub fn kernels(self) -> Result<KernelSequence> {
        match (self.head.layer, PackedInput::of(self.head)) {
            (Layer::MatMul(matmul), Some(weights)) => return self.block_product(matmul, weights),
            (Layer::Gather(gather), Some(table)) => return self.block_lookup(*gather, table),
            _ => {}
        }
        match self.head.layer {
            layer if layer.is_elementwise() => self.elementwise(),
            layer if layer.is_product() => self.product(),
            Layer::Attention(attention) => self.attention(attention),
            Layer::Recurrence(recurrence) => self.recurrence(recurrence),
            Layer::IntegerLstm(lstm) => self.integer_lstm(lstm),
            Layer::Pool(pool) => self.pool(pool),
            Layer::Resize(resize) => self.resize(resize),
            Layer::Reduce(reduce) => self.reduce(reduce.op, reduce.axes),
            Layer::ArgReduce(reduce) => self.arg_reduce(reduce),
            Layer::Softmax(softmax) => self.softmax(softmax),
            Layer::LayerNorm(norm) => self.layer_norm(norm),
            Layer::Transpose(transpose) => self.transpose(transpose),
            Layer::Broadcast(_) => self.broadcast(),
            Layer::Slice(axes) => self.slice(axes),
            Layer::Concat(axis) => self.concat(*axis),
            Layer::Pad(pad) => self.pad(pad),
            Layer::Gather(gather) => self.gather(*gather),
            Layer::Scatter(scatter) => self.scatter(scatter),
            Layer::TopK(top) => Ok(self.top_k(top)),
            Layer::Cumulative(cumulative) => self.cumulative(cumulative),
            Layer::Rotary(rotary) => self.rotary(rotary),
            Layer::Update(update) => Ok(self.update(update)),
            // `is_supported` has declined these already.
            layer => Err(Unsupported::Operator(layer.name().to_owned()).into()),
        }
    }

    /// A chain that is elementwise throughout is all epilogue.
    fn elementwise(self) -> Result<KernelSequence> {
        let (mut kernel, width) = self.epilogue_only_kernel("elementwise");
        let mut epilogue = Epilogue::without_result(&mut kernel, width);
        let stored = epilogue.apply(self.head, None)?;
        self.finish_with_stored(epilogue, &stored)?;
        Ok(KernelSequence::new("elementwise", arithmetic_type(self.input().info)).then(kernel))
    }

    fn device(self) -> &'a DeviceInfo {
        self.device
    }

    /// The head's first input, which kernels call `x`.
    fn input(self) -> Operand<'a> {
        self.head.input(0)
    }

    /// The head's output. If there is a tail, it exists only in registers.
    fn output(self) -> &'a TensorInfo {
        self.head.output().info
    }

    /// How many elements a work-item handles at once, where they come in runs of `run_len`: up to about 16 bytes
    /// of the output, if that divides the runs.
    fn vector_width(self, run_len: usize) -> usize {
        let widest = if self.output().dtype().size() <= 2 { 8 } else { 4 };
        width_dividing(run_len, widest)
    }

    /// A kernel with a work-item for each `width` elements of the output.
    fn kernel_over_output(self, name: &'static str, file: &'static str, width: usize) -> Kernel {
        Kernel::with_work_items(name, file, self.device(), self.output().elements() / width)
    }

    /// A kernel that only runs its epilogue on the whole output, and the width that the epilogue must have.
    fn epilogue_only_kernel(self, name: &'static str) -> (Kernel, usize) {
        let width = self.vector_width(self.output().elements());
        (self.kernel_over_output(name, files::ELEMENTWISE, width), width)
    }

    /// Ends an epilogue that has the head's output as a stored element.
    fn finish_with_stored(self, epilogue: Epilogue<'_>, stored: &str) -> Result<()> {
        epilogue.finish_chain(stored, self.head.output(), self.tail, self.destination)
    }

    /// Ends an epilogue that has the head's output as a number, which is first rounded to the output's type.
    fn finish_with_number(self, mut epilogue: Epilogue<'_>, number: &str) -> Result<()> {
        let stored = epilogue.encode(number, self.output());
        self.finish_with_stored(epilogue, &stored)
    }

    /// Ends an epilogue that has an element of [`Self::input_to_copy`].
    fn finish_with_copy(self, epilogue: Epilogue<'_>, stored: &str) -> Result<()> {
        if !self.ends_with_head() {
            return self.finish_with_stored(epilogue, stored);
        }
        let output = BufferRef::Output { bytes: self.output().byte_len() };
        epilogue.finish_into(stored, unsigned_of_same_size(self.output().dtype()), output);
        Ok(())
    }

    /// The input of a head that only moves elements. If nothing looks at them, they pass as plain bits.
    fn input_to_copy(self) -> TypedBuffer {
        let input = self.input();
        if self.ends_with_head() {
            TypedBuffer::new(BufferRef::input(input), unsigned_of_same_size(input.info.dtype()))
        } else {
            TypedBuffer::input(input)
        }
    }

    /// Whether the head's output is the workload's.
    fn ends_with_head(self) -> bool {
        self.tail.is_empty() && self.destination.is_none()
    }

    /// Completes a kernel that only moves elements, by giving it the input `x` and an epilogue.
    fn complete_copying_kernel(self, mut kernel: Kernel, width: usize) -> Result<KernelSequence> {
        let x = self.input_to_copy();
        kernel.pass_vectors("x", &x, width);
        self.finish_with_copy(Epilogue::new(&mut kernel, width, stored_type(x.element.dtype)), "result")?;
        let algorithm = kernel.name.replace('_', " ");
        Ok(KernelSequence::new(algorithm, self.output().dtype()).then(kernel))
    }

    /// A table of one element: the one of the output's type that stands for a number.
    fn fill_value(self, number: f32) -> Result<BufferRef> {
        let stored = match QuantParams::of(self.output()) {
            Some(quantization) => quantization.quantize(number) as f64,
            None if self.output().dtype() == DataType::Bool => f64::from(number != 0.0),
            None => number.into(),
        };
        Ok(BufferRef::table(Tensor::from_fn(self.output().with_shape(&[])?, |_| stored)?.bytes()))
    }
}

/// The first of `widest`, 4 and 1 that divides `len`.
fn width_dividing(len: usize, widest: usize) -> usize {
    [widest, 4].into_iter().find(|&width| len.is_multiple_of(width)).unwrap_or(1)
}

/// The type that the profiler reports a tensor's elements to be computed in.
fn arithmetic_type(info: &TensorInfo) -> DataType {
    if computes_in_float(info.element()) { DataType::F32 } else { info.dtype() }
}
