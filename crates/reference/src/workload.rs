//! Hands each layer to the function that computes it.

use inferrite_core::backend::{Buffers, Executor, Operation, Unsupported, Workload};
use inferrite_core::layer::{Attention, CustomLayer};
use inferrite_core::{Layer, Result, TensorInfo, TensorMut, TensorView};

use crate::operand::{Input, Output};
use crate::{
    attention, conv, detection, elementwise, fourier, indexing, matmul, movement, normalize, reduce, resize,
    sample,
};

/// A layer and the descriptions of its operands. Nothing is prepared ahead of a run.
pub struct Direct {
    layer: Layer,
    inputs: Vec<Option<TensorInfo>>,
    outputs: Vec<TensorInfo>,
}

impl Direct {
    pub fn new(operation: &Operation<'_>) -> Self {
        Self {
            layer: operation.layer.clone(),
            inputs: operation.inputs.iter().map(|input| input.map(|input| input.info.clone())).collect(),
            outputs: operation.outputs.iter().map(|output| output.info.clone()).collect(),
        }
    }
}

impl Workload for Direct {
    fn run(&self, buffers: Buffers<'_, '_>, _executor: &dyn Executor) -> Result<()> {
        let mut contents = buffers.inputs.iter();
        let inputs: Vec<_> =
            self.inputs.iter().map(|info| Some(Input::new(info.as_ref()?, contents.next()?))).collect();
        let mut outputs: Vec<_> =
            self.outputs.iter().zip(buffers.outputs).map(|(info, bytes)| Output::new(info, bytes)).collect();
        if outputs.iter().all(|output| output.bytes.is_empty()) {
            return Ok(());
        }
        compute(&self.layer, &inputs, &mut outputs)
    }
}

/// Calls a function that is generic over [`Number`](crate::number::Number) with the one that suits `x`.
macro_rules! in_numbers_of {
    ($x:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        if $x.info.is_real() {
            $module::$function::<f64>($($argument),*)
        } else {
            $module::$function::<i128>($($argument),*)
        }
    };
}

fn compute(layer: &Layer, inputs: &[Option<Input>], outputs: &mut [Output]) -> Result<()> {
    if let Layer::Custom(custom) = layer {
        return run_custom(&**custom, inputs, outputs);
    }
    let optional = |index: usize| inputs.get(index).copied().flatten();
    let input = |index: usize| optional(index).expect("a validated layer has its required inputs");
    let (x, (y, more)) = (input(0), outputs.split_first_mut().expect("a validated layer has an output"));
    match layer {
        Layer::Unary(op) => in_numbers_of!(x, elementwise::unary(*op, x, y)),
        Layer::Binary(op) => in_numbers_of!(x, elementwise::binary(*op, x, input(1), y)),
        Layer::Compare(op) => in_numbers_of!(x, elementwise::compare(*op, x, input(1), y)),
        Layer::Select => elementwise::select(x, input(1), input(2), y),
        Layer::Cast(_) => elementwise::cast(x, y),
        Layer::Quantize(_) | Layer::Dequantize(_) => elementwise::change_grid(x, y),

        Layer::Conv(descriptor) => conv::conv(descriptor, x, input(1), optional(2), y)?,
        Layer::TransposeConv(descriptor) => conv::transpose_conv(descriptor, x, input(1), optional(2), y)?,
        Layer::Pool(pool) => in_numbers_of!(x, conv::pool(pool, x, y))?,
        Layer::MatMul(descriptor) => matmul::matmul(descriptor, x, input(1), optional(2), y)?,
        Layer::Attention(scores) => {
            let masking = attention::Masking {
                mask: optional(Attention::MASK),
                hidden: optional(Attention::HIDDEN),
                nan_weight: optional(Attention::NAN_WEIGHT),
            };
            attention::attention(scores, [x, input(1), input(2)], masking, y)?;
        }
        Layer::Resize(descriptor) => resize::resize(descriptor, x, y)?,
        Layer::GridSample(descriptor) => sample::grid_sample(descriptor, x, input(1), y)?,
        Layer::RoiAlign(align) => sample::roi_align(align, x, input(1), input(2), y)?,
        Layer::Dft(dft) => fourier::dft(dft, x, y)?,

        Layer::Reduce(descriptor) => in_numbers_of!(x, reduce::reduce(descriptor, x, y))?,
        Layer::ArgReduce(descriptor) => in_numbers_of!(x, reduce::arg_reduce(descriptor, x, y))?,
        Layer::Cumulative(descriptor) => in_numbers_of!(x, reduce::cumulative(descriptor, x, y))?,
        Layer::TopK(top) => in_numbers_of!(x, reduce::top_k(top, x, y, &mut more[0]))?,
        Layer::Softmax(softmax) => normalize::softmax(softmax, x, y)?,
        Layer::LayerNorm(norm) => normalize::layer_norm(norm, x, optional(1), optional(2), y)?,

        Layer::Reshape(_) | Layer::Reinterpret(_) => y.bytes.copy_from_slice(x.bytes),
        Layer::Transpose(transpose) => movement::transpose(&transpose.sources, x, y),
        Layer::Broadcast(_) => movement::broadcast(x, y),
        Layer::Slice(axes) => movement::slice(axes, x, y),
        Layer::Concat(axis) => movement::concat(*axis, inputs, y),
        Layer::Pad(pad) => movement::pad(pad, x, optional(1), y),
        Layer::Gather(gather) => indexing::gather(gather, x, input(1), y)?,
        Layer::Scatter(scatter) => in_numbers_of!(x, indexing::scatter(scatter, x, input(1), input(2), y))?,
        Layer::NonZero => indexing::non_zero(x, y, &mut more[0])?,
        Layer::NonMaxSuppression(descriptor) => {
            detection::non_max_suppression(descriptor, x, input(1), outputs)?
        }
        Layer::DetectionPostProcess(descriptor) => {
            detection::post_process(descriptor, [x, input(1), input(2)], outputs)?;
        }

        Layer::If(_) | Layer::Loop(_) | Layer::Lowering(_) | Layer::Custom(_) => {
            return Err(Unsupported::Operator(layer.name().into()).into());
        }
    }
    Ok(())
}

fn run_custom(custom: &dyn CustomLayer, inputs: &[Option<Input>], outputs: &mut [Output]) -> Result<()> {
    let inputs: Vec<_> = inputs
        .iter()
        .map(|input| input.map(|x| TensorView::from_bytes(x.info.clone(), x.bytes)).transpose())
        .collect::<Result<_>>()?;
    let mut outputs: Vec<_> =
        outputs.iter_mut().map(|y| TensorMut::from_bytes(y.info.clone(), y.bytes)).collect::<Result<_>>()?;
    custom.run(&inputs, &mut outputs)
}
