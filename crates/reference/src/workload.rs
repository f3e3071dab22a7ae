//! The backend's one workload, which hands each layer to the function that computes it.
//!
//! Those functions rely on two things. The layer's shape rule has validated its operands, so their types and
//! shapes fit. And some output has elements, because a layer whose outputs are all empty is skipped here.

use inferrite_core::backend::{Buffers, Executor, Operation, Precision, Unsupported, Workload};
use inferrite_core::{Error, ErrorKind, Layer, Result, TensorInfo};

use crate::detection::DetectorInputs;
use crate::product::ProductInputs;
use crate::tensor::{InputTensor, OutputTensor};
use crate::{
    attention, conv, detection, elementwise, fourier, indexing, integer_lstm, matmul, movement, normalize,
    pool, recurrence, reduce, resize, rotary, sample, suppression,
};

/// A layer and the types and shapes of its operands. Nothing is prepared ahead of a run.
pub struct LayerWorkload {
    layer: Layer,
    /// `None` for an optional input that is absent.
    inputs: Vec<Option<TensorInfo>>,
    outputs: Vec<TensorInfo>,
    /// See [`MatMul::rounded_group`](inferrite_core::layer::MatMul::rounded_group).
    rounded_group: Option<usize>,
}

impl LayerWorkload {
    pub fn new(operation: &Operation<'_>, precision: Precision) -> Self {
        let rounded_group = match (operation.layer, operation.optional(1).and_then(|b| b.constant)) {
            (Layer::MatMul(matmul), Some(weights)) => matmul.rounded_group(weights, precision),
            _ => None,
        };
        Self {
            rounded_group,
            layer: operation.layer.clone(),
            inputs: operation.inputs.iter().map(|input| input.map(|input| input.info.clone())).collect(),
            outputs: operation.outputs.iter().map(|output| output.info.clone()).collect(),
        }
    }
}

impl Workload for LayerWorkload {
    fn run(&self, buffers: Buffers<'_, '_>, _executor: &dyn Executor) -> Result<()> {
        // Only the inputs that are present have a buffer.
        let mut input_bytes = buffers.inputs.iter();
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|info| Some(InputTensor::new(info.as_ref()?, input_bytes.next()?)))
            .collect();
        let mut outputs: Vec<_> = self
            .outputs
            .iter()
            .zip(buffers.outputs)
            .map(|(info, bytes)| OutputTensor::new(info, bytes))
            .collect();
        if outputs.iter().all(|output| output.bytes.is_empty()) {
            return Ok(());
        }
        compute(self, &inputs, &mut outputs)
    }
}

/// Calls a function that is generic over [`WideNumber`](crate::number::WideNumber): with `f64` if the tensor holds
/// floats or quantized values, and with `i128` if it holds plain integers or booleans.
macro_rules! widened {
    ($tensor:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        if $tensor.info.is_real() {
            $module::$function::<f64>($($argument),*)
        } else {
            $module::$function::<i128>($($argument),*)
        }
    };
}

/// Runs a layer. The match has no wildcard, so a new layer does not compile until it has a reference here.
fn compute(
    workload: &LayerWorkload,
    inputs: &[Option<InputTensor>],
    outputs: &mut [OutputTensor],
) -> Result<()> {
    let layer = &workload.layer;
    let optional = |index: usize| inputs.get(index).copied().flatten();
    let input = |index: usize| optional(index).ok_or_else(|| missing_operand(layer));
    let x = input(0)?;
    let product = || input(1).map(|weights| ProductInputs { x, weights, bias: optional(2) });
    let y = &mut outputs[0];
    match layer {
        Layer::Unary(op) => widened!(x, elementwise::unary(*op, x, y)),
        Layer::Binary(op) => widened!(x, elementwise::binary(*op, x, input(1)?, y)),
        Layer::Compare(op) => widened!(x, elementwise::compare(*op, x, input(1)?, y)),
        Layer::Select => elementwise::select(x, input(1)?, input(2)?, y),
        Layer::Cast(_) => elementwise::cast(x, y),
        Layer::Quantize(_) | Layer::Dequantize(_) => elementwise::convert_quantization(x, y),

        Layer::Conv(descriptor) => conv::conv(descriptor, product()?, y)?,
        Layer::TransposeConv(descriptor) => conv::transpose_conv(descriptor, product()?, y)?,
        Layer::MatMul(descriptor) => matmul::matmul(descriptor, workload.rounded_group, product()?, y)?,
        Layer::Attention(descriptor) => {
            attention::attention(descriptor, [x, input(1)?, input(2)?], optional, y)?
        }

        Layer::Recurrence(descriptor) => recurrence::recurrence(descriptor, inputs, outputs)?,
        Layer::IntegerLstm(descriptor) => {
            integer_lstm::integer_lstm(descriptor, inputs, all_outputs(layer, outputs)?)?
        }
        Layer::Rotary(descriptor) => rotary::rotary(descriptor, [x, input(1)?, input(2)?], y)?,

        Layer::Pool(descriptor) => widened!(x, pool::pool(descriptor, x, y))?,
        Layer::Resize(descriptor) => resize::resize(descriptor, x, y)?,
        Layer::GridSample(descriptor) => sample::grid_sample(descriptor, x, input(1)?, y)?,
        Layer::RoiAlign(descriptor) => sample::roi_align(descriptor, x, input(1)?, input(2)?, y)?,

        Layer::Reduce(descriptor) => widened!(x, reduce::reduce(descriptor, x, y))?,
        Layer::ArgReduce(descriptor) => widened!(x, reduce::arg_reduce(descriptor, x, y))?,
        Layer::Cumulative(descriptor) => widened!(x, reduce::cumulative(descriptor, x, y))?,
        Layer::Softmax(descriptor) => normalize::softmax(descriptor, x, y)?,
        Layer::LayerNorm(descriptor) => normalize::layer_norm(descriptor, x, optional(1), optional(2), y)?,
        Layer::Dft(descriptor) => fourier::dft(descriptor, x, y)?,

        Layer::Reshape(_) | Layer::Reinterpret(_) => y.bytes.copy_from_slice(x.bytes),
        Layer::Transpose(descriptor) => movement::transpose(&descriptor.sources, x, y),
        Layer::Broadcast(_) => movement::broadcast(x, y),
        Layer::Slice(axes) => movement::slice(axes, x, y),
        Layer::Concat(axis) => movement::concat(*axis, inputs, y),
        Layer::Pad(descriptor) => movement::pad(descriptor, x, optional(1), y),
        Layer::Gather(descriptor) => indexing::gather(descriptor, x, input(1)?, y)?,
        Layer::Scatter(descriptor) => widened!(x, indexing::scatter(descriptor, x, input(1)?, input(2)?, y))?,
        Layer::Update(descriptor) => indexing::update(descriptor.axis, x, input(1)?, input(2)?, y)?,

        Layer::TopK(descriptor) => widened!(x, reduce::top_k(descriptor, x, all_outputs(layer, outputs)?))?,
        Layer::NonZero => indexing::non_zero(x, all_outputs(layer, outputs)?)?,
        Layer::NonMaxSuppression(descriptor) => {
            suppression::non_max_suppression(descriptor, x, input(1)?, all_outputs(layer, outputs)?)?;
        }
        Layer::DetectionPostProcess(descriptor) => {
            let inputs = DetectorInputs { encodings: x, scores: input(1)?, anchors: input(2)? };
            detection::post_process(descriptor, inputs, all_outputs(layer, outputs)?)?;
        }

        Layer::If(_) | Layer::Loop(_) | Layer::Lowering(_) | Layer::Custom(_) => {
            return Err(Unsupported::Operator(layer.name().into()).into());
        }
    }
    Ok(())
}

/// The outputs of a layer that has several, as an array that its function can destructure.
fn all_outputs<'a, 'b, const N: usize>(
    layer: &Layer,
    outputs: &'a mut [OutputTensor<'b>],
) -> Result<&'a mut [OutputTensor<'b>; N]> {
    outputs.try_into().map_err(|_| missing_operand(layer))
}

/// The error for a layer that has reached the backend without being validated.
fn missing_operand(layer: &Layer) -> Error {
    Error::new(ErrorKind::Internal, format!("{} lacks an input or an output that it requires", layer.name()))
}
