//! A typical use of each layer, which the backends are asked about once for each element type.
//!
//! [`templates`] has a row for each variant of [`Layer`], so this file does not compile until a new layer has a
//! sample there, or is declared to need none.

use inferrite::core::Result;
use inferrite::layer::*;
use inferrite::{DataType, ElementType, Quantization, Shape, TensorInfo};

/// A layer, and inputs of one element type that it might get.
pub struct Sample {
    pub layer: Layer,
    pub inputs: Vec<SampleInput>,
}

/// An input of a [`Sample`].
pub struct SampleInput {
    pub info: TensorInfo,
    /// Whether the model stores it, as it does weights. Backends may accept only such operands in some places.
    pub is_constant: bool,
}

/// A sample of every layer that backends run, for inputs of type `element`. The order is the same for every type.
pub fn all(element: &ElementType) -> Result<Vec<Sample>> {
    let sample = |SampleTemplate { layer, inputs }| {
        let inputs = inputs.iter().map(|input| input.with_element(element)).collect::<Result<_>>()?;
        Ok(Sample { layer, inputs })
    };
    templates()?.into_iter().map(sample).collect()
}

/// A [`Sample`] whose element type is still open.
struct SampleTemplate {
    layer: Layer,
    inputs: Vec<InputTemplate>,
}

/// A [`SampleInput`] whose element type is still open.
#[derive(Clone, Copy)]
struct InputTemplate {
    /// The type of an input that has the same one in every sample, as indices do.
    fixed_type: Option<DataType>,
    dims: &'static [usize],
    is_constant: bool,
}

impl InputTemplate {
    fn with_element(self, element: &ElementType) -> Result<SampleInput> {
        let mut element = self.fixed_type.map_or(element.clone(), Into::into);
        // Models with 16-bit activations have 8-bit weights.
        let is_weights = self.is_constant && self.dims.len() > 1;
        if is_weights && element.quantization.is_some() && element.dtype == DataType::I16 {
            element.dtype = DataType::I8;
        }
        Ok(SampleInput { info: TensorInfo::new(element, self.dims)?, is_constant: self.is_constant })
    }
}

/// An input that a run computes.
const fn computed(dims: &'static [usize]) -> InputTemplate {
    InputTemplate { fixed_type: None, dims, is_constant: false }
}

/// An input that the model stores.
const fn constant(dims: &'static [usize]) -> InputTemplate {
    InputTemplate { fixed_type: None, dims, is_constant: true }
}

/// A computed input of a fixed type.
const fn typed(dtype: DataType, dims: &'static [usize]) -> InputTemplate {
    InputTemplate { fixed_type: Some(dtype), dims, is_constant: false }
}

/// The input of most samples: a batch of one image with 16 channels.
const IMAGE: InputTemplate = computed(&[1, 8, 8, 16]);
const CHANNEL_AXIS: usize = 3;
const FILTER: InputTemplate = constant(&[16, 3, 3, 16]);
const MATRIX: InputTemplate = computed(&[8, 16]);
const BOXES: InputTemplate = computed(&[1, 8, 4]);

/// For the layers that no backend is asked about: the runtime carries them out, or replaces them.
const NEEDS_NO_SAMPLE: Vec<SampleTemplate> = Vec::new();

fn one(layer: impl Into<Layer>, inputs: &[InputTemplate]) -> Vec<SampleTemplate> {
    each([layer], inputs)
}

fn each(layers: impl IntoIterator<Item: Into<Layer>>, inputs: &[InputTemplate]) -> Vec<SampleTemplate> {
    layers.into_iter().map(|layer| SampleTemplate { layer: layer.into(), inputs: inputs.to_vec() }).collect()
}

/// Joins rows of the form `PATTERN => SAMPLES` into one list, in order.
///
/// The patterns also form a `match` without a wildcard, so the compiler reports a layer that has no row.
macro_rules! samples_by_layer {
    ($($pattern:pat => $samples:expr,)+) => {{
        let _every_layer_has_a_row = |layer: &Layer| match layer {
            $($pattern => (),)+
        };
        let mut all = Vec::new();
        $(
            for sample in $samples {
                assert!(matches!(sample.layer, $pattern), "{} is in the wrong row", sample.layer.name());
                all.push(sample);
            }
        )+
        all
    }};
}

/// The samples, in the order in which the operator table names their layers.
fn templates() -> Result<Vec<SampleTemplate>> {
    let axis = CHANNEL_AXIS;
    let axes = Axes::new([CHANNEL_AXIS])?;
    let quantized_i8 = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.25, 1)?);
    Ok(samples_by_layer! {
        Layer::Conv(_) => one(conv(), &[IMAGE, FILTER]),
        Layer::TransposeConv(_) => one(transpose_conv(), &[IMAGE, FILTER]),
        Layer::MatMul(_) => one(MatMul::FULLY_CONNECTED, &[MATRIX, constant(&[16, 16])]),
        Layer::Attention(_) => one(Attention::new(0.25), &[IMAGE; 3]),
        Layer::Rotary(_) => one(Rotary { pairs: 8, interleaved: false }, &[IMAGE; 3]),

        Layer::Recurrence(_) => one(Recurrence::new(Cell::Rnn, Direction::Forward), &RECURRENCE_INPUTS),
        Layer::IntegerLstm(_) => one(integer_lstm(), &INTEGER_LSTM_INPUTS),

        Layer::Binary(_) => each(binary_ops(), &[IMAGE, IMAGE]),
        Layer::Unary(_) => each(unary_ops(), &[IMAGE]),
        Layer::Compare(_) => each(compare_ops(), &[IMAGE, IMAGE]),
        Layer::Select => one(Layer::Select, &[typed(DataType::Bool, IMAGE.dims), IMAGE, IMAGE]),
        Layer::Cast(_) => one(Layer::Cast(DataType::F32), &[IMAGE]),
        Layer::Quantize(_) => one(Layer::Quantize(quantized_i8), &[IMAGE]),
        Layer::Dequantize(_) => one(Layer::Dequantize(DataType::F32), &[IMAGE]),

        Layer::Pool(_) => each(pools(), &[IMAGE]),
        Layer::Reduce(_) => each(reductions(axes), &[IMAGE]),
        Layer::ArgReduce(_) => each(arg_reductions(axes), &[IMAGE]),
        Layer::Cumulative(_) => each(cumulative_sum_and_product(axis), &[IMAGE]),
        Layer::TopK(_) => one(TopK { axis, k: 2, extreme: Extreme::Max }, &[IMAGE]),
        Layer::Softmax(_) => each([false, true].map(|log| Softmax { axis, beta: 1.0, log }), &[IMAGE]),
        Layer::LayerNorm(_) => each(layer_and_rms_norm(axes), &[IMAGE, constant(&[16])]),

        Layer::Transpose(_) => one(Transpose::to_channels_first(4), &[IMAGE]),
        Layer::Broadcast(_) => one(Layer::Broadcast(Shape::new(&[2, 8, 8, 16])?), &[IMAGE]),
        Layer::Slice(_) => one(top_left_quarter(), &[IMAGE]),
        Layer::Concat(_) => one(Layer::Concat(axis), &[IMAGE, IMAGE]),
        Layer::Pad(_) => one(border(), &[IMAGE]),
        Layer::NonZero => one(Layer::NonZero, &[IMAGE]),
        Layer::Gather(_) => GATHERS.into_iter().flat_map(gather),
        Layer::Scatter(_) => GATHERS.into_iter().flat_map(scatter),
        Layer::Update(_) => one(Update { axis: 0 }, &[MATRIX, computed(&[4, 16]), typed(DataType::I64, &[1])]),

        Layer::Resize(_) => one(upsample(), &[IMAGE]),
        Layer::GridSample(_) => one(grid_sample(), &[IMAGE, computed(&[1, 4, 4, 2])]),
        Layer::RoiAlign(_) => one(roi_align(), &[IMAGE, computed(&[3, 4]), typed(DataType::I64, &[3])]),
        Layer::NonMaxSuppression(_) => one(non_max_suppression(), &[BOXES, computed(&[1, 2, 8])]),
        Layer::DetectionPostProcess(_) => one(detection(), &[BOXES, computed(&[1, 8, 3]), constant(&[8, 4])]),
        Layer::Dft(_) => one(dft(), &[computed(&[1, 16, 2])]),

        Layer::Reshape(_) | Layer::Reinterpret(_) => NEEDS_NO_SAMPLE,
        Layer::If(_) | Layer::Loop(_) | Layer::Lowering(_) => NEEDS_NO_SAMPLE,
        // An application defines these, so none is typical.
        Layer::Custom(_) => NEEDS_NO_SAMPLE,
    })
}

const RECURRENCE_INPUTS: [InputTemplate; 2] = [computed(&[8, 1, 16]), constant(&[1, 16, 16])];

/// The hidden state has the sample's type, and all other inputs have theirs.
const INTEGER_LSTM_INPUTS: [InputTemplate; 10] = {
    let gate_multipliers = typed(DataType::I32, &[2, 64]);
    let table = typed(DataType::I16, &[IntegerLstm::TABLE_LEN]);
    [
        typed(DataType::I32, &[8, 1, 64]),
        gate_multipliers,
        typed(DataType::I8, &[64, 16]),
        gate_multipliers,
        typed(DataType::I32, &[2, 16]),
        computed(&[1, 16]),
        typed(DataType::I16, &[1, 16]),
        table,
        table,
        table,
    ]
};

fn integer_lstm() -> IntegerLstm {
    IntegerLstm {
        coupled: false,
        cell_integer_bits: 3,
        cell_range: i16::MIN..=i16::MAX,
        projection_range: i8::MIN..=i8::MAX,
        hidden_zero_point: 0,
        result_zero_point: 0,
    }
}

fn conv() -> Conv {
    Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 }
}

fn transpose_conv() -> TransposeConv {
    TransposeConv {
        strides: vec![2, 2],
        dilations: vec![1, 1],
        crop: vec![0, 0],
        output: vec![17.into(), 17.into()],
        groups: 1,
    }
}

fn binary_ops() -> impl Iterator<Item = BinaryOp> {
    use BinaryOp::*;
    let arithmetic = [Add, Sub, Mul, Div, FloorDiv, Mod, Rem, Pow, Min, Max, SquaredDifference, Prelu, Atan2];
    let bitwise = [And, Or, Xor, ShiftLeft, ShiftRight];
    arithmetic.into_iter().chain(bitwise)
}

fn unary_ops() -> impl Iterator<Item = UnaryOp> {
    use UnaryOp::*;
    let without_parameters = [
        Abs, Neg, Sign, Square, Not, Floor, Ceil, Round, Sqrt, Rsqrt, Reciprocal, Exp, Log, Sin, Cos, Tan,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid, Silu, Softplus, Gelu,
        GeluTanh, HardSwish,
    ];
    let with_parameters = [
        UnaryOp::RELU6,
        HardSigmoid { alpha: 0.25, beta: 0.5 },
        LeakyRelu { alpha: 0.25 },
        Elu { alpha: 0.25 },
        Linear { scale: 0.25, offset: 0.5 },
    ];
    without_parameters.into_iter().chain(with_parameters)
}

fn compare_ops() -> [CompareOp; 6] {
    use CompareOp::*;
    [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
}

fn pools() -> [Pool; 3] {
    let pool = |kind| Pool::new(kind, &[2, 2], Window::new(&[2, 2], Padding::Valid));
    [PoolKind::Max, PoolKind::Average, PoolKind::L2].map(pool)
}

fn reductions(axes: Axes) -> [Reduce; 6] {
    use ReduceOp::*;
    [Sum, Mean, Min, Max, Product, SumSquares].map(|op| Reduce { op, axes, keep_dims: true })
}

fn arg_reductions(axes: Axes) -> [ArgReduce; 2] {
    let find = |extreme| ArgReduce { extreme, axes, keep_dims: true, last: false, index_type: DataType::I64 };
    [Extreme::Min, Extreme::Max].map(find)
}

fn cumulative_sum_and_product(axis: usize) -> [Cumulative; 2] {
    [false, true].map(|product| Cumulative { axis, product, exclusive: false, reverse: false })
}

fn layer_and_rms_norm(axes: Axes) -> [LayerNorm; 2] {
    [true, false].map(|center| LayerNorm { axes, epsilon: 1e-5, center })
}

fn top_left_quarter() -> Layer {
    Layer::Slice([1, 4, 4, 16].map(|end| SliceAxis::range(0..end)).into())
}

fn border() -> Pad {
    Pad { amounts: vec![[0, 0], [1, 1], [1, 1], [0, 0]], mode: PadMode::Constant }
}

/// Each way of indexing, for gathers and scatters alike.
const GATHERS: [Gather; 3] =
    [Gather::Slices { axis: 0, batch_dims: 0 }, Gather::Elements { axis: 0 }, Gather::Nd { batch_dims: 0 }];

/// The indices with which `places` picks four rows of [`MATRIX`].
fn four_rows(places: Gather) -> InputTemplate {
    let dims: &[usize] = match places {
        Gather::Slices { .. } => &[4],
        Gather::Elements { .. } => &[4, 16],
        Gather::Nd { .. } => &[4, 1],
    };
    typed(DataType::I64, dims)
}

fn gather(places: Gather) -> Vec<SampleTemplate> {
    one(places, &[MATRIX, four_rows(places)])
}

fn scatter(places: Gather) -> Vec<SampleTemplate> {
    one(Scatter { places, op: ScatterOp::Replace }, &[MATRIX, four_rows(places), computed(&[4, 16])])
}

fn upsample() -> Resize {
    Resize::image([16, 16], Interpolation::Linear, Coordinates::HalfPixel)
}

fn grid_sample() -> GridSample {
    GridSample { interpolation: Sampling::Linear, outside: Outside::Zeros, align_corners: false }
}

fn roi_align() -> RoiAlign {
    RoiAlign { output: [2, 2], sampling_ratio: 2, spatial_scale: 1.0, half_pixel: true, max: false }
}

fn non_max_suppression() -> NonMaxSuppression {
    NonMaxSuppression {
        max_per_class: 4,
        iou_threshold: 0.5,
        score_threshold: 0.5,
        soft_sigma: 0.0,
        centered: false,
    }
}

fn detection() -> DetectionPostProcess {
    DetectionPostProcess {
        max_detections: 4,
        classes_per_detection: 1,
        detections_per_class: 4,
        classes: 2,
        score_threshold: 0.5,
        iou_threshold: 0.5,
        scales: [10.0, 10.0, 5.0, 5.0],
        regular: false,
    }
}

fn dft() -> Dft {
    Dft { axis: 1, len: 16, inverse: false, onesided: false }
}
