//! A typical use of each layer, for any type.

use inferrite::core::Result;
use inferrite::layer::*;
use inferrite::{DataType, ElementType, Quantization, Shape, TensorInfo};

const IMAGE: [usize; 4] = [1, 8, 8, 16];

pub struct Sample {
    pub layer: Layer,
    pub inputs: Vec<Input>,
}

pub struct Input {
    pub info: TensorInfo,
    pub constant: bool,
}

/// An operand of a sample: its type, unless that is the one being tried, its extents, and whether it is stored.
type Operand = (Option<DataType>, &'static [usize], bool);

const X: Operand = fed(&IMAGE);

const fn fed(dims: &'static [usize]) -> Operand {
    (None, dims, false)
}

const fn stored(dims: &'static [usize]) -> Operand {
    (None, dims, true)
}

const fn typed(dtype: DataType, dims: &'static [usize]) -> Operand {
    (Some(dtype), dims, false)
}

pub fn all(element: &ElementType) -> Result<Vec<Sample>> {
    let input = |&(dtype, dims, constant): &Operand| {
        let mut element = dtype.map_or(element.clone(), Into::into);
        if constant && dims.len() > 1 && element.quantization.is_some() && element.dtype == DataType::I16 {
            element.dtype = DataType::I8;
        }
        Ok(Input { info: TensorInfo::new(element, dims)?, constant })
    };
    let layers = [products(), elementwise()?, reductions()?, movement()?, signals()].into_iter().flatten();
    let sample = |(layer, operands): Use| {
        Ok(Sample { layer, inputs: operands.iter().map(input).collect::<Result<_>>()? })
    };
    layers.map(sample).collect()
}

type Use = (Layer, Vec<Operand>);

fn each(layers: impl IntoIterator<Item: Into<Layer>>, operands: &[Operand]) -> Vec<Use> {
    layers.into_iter().map(|layer| (layer.into(), operands.to_vec())).collect()
}

fn products() -> Vec<Use> {
    let (ones, filter) = (vec![1, 1], stored(&[16, 3, 3, 16]));
    let conv = Conv { window: Window::new(&ones, Padding::SameUpper), groups: 1 };
    let transposed = TransposeConv {
        strides: vec![2, 2],
        dilations: ones,
        crop: vec![0, 0],
        output: vec![17, 17],
        groups: 1,
    };
    vec![
        (conv.into(), vec![X, filter]),
        (transposed.into(), vec![X, filter]),
        (MatMul::FULLY_CONNECTED.into(), vec![fed(&[8, 16]), stored(&[16, 16])]),
        (Attention { scale: 0.25 }.into(), vec![X; 3]),
    ]
}

fn elementwise() -> Result<Vec<Use>> {
    use BinaryOp::*;
    use CompareOp::*;
    use UnaryOp::*;
    let plain = [
        Abs, Neg, Sign, Square, Not, Floor, Ceil, Round, Sqrt, Rsqrt, Reciprocal, Exp, Log, Sin, Cos, Tan,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid, Silu, Softplus, Gelu,
        GeluTanh, HardSwish,
    ];
    let (alpha, beta) = (0.25, 0.5);
    let linear = Linear { scale: alpha, offset: beta };
    let tuned = [UnaryOp::RELU6, HardSigmoid { alpha, beta }, LeakyRelu { alpha }, Elu { alpha }, linear];
    let arithmetic = [Add, Sub, Mul, Div, FloorDiv, Mod, Rem, Pow, Min, Max, SquaredDifference, Prelu, Atan2];
    let bytes = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.25, 1)?);
    Ok([
        each(arithmetic.into_iter().chain([And, Or, Xor, ShiftLeft, ShiftRight]), &[X, X]),
        each(plain.into_iter().chain(tuned), &[X]),
        each([Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual], &[X, X]),
        each([Layer::Select], &[typed(DataType::Bool, &IMAGE), X, X]),
        each([Layer::Cast(DataType::F32), Layer::Quantize(bytes), Layer::Dequantize(DataType::F32)], &[X]),
    ]
    .concat())
}

fn reductions() -> Result<Vec<Use>> {
    use ReduceOp::*;
    let (axis, axes, keep_dims, index_type) = (3, Axes::new([3])?, true, DataType::I64);
    let pool = |kind| Pool::new(kind, &[2, 2], Window::new(&[2, 2], Padding::Valid));
    Ok([
        each([PoolKind::Max, PoolKind::Average, PoolKind::L2].map(pool), &[X]),
        each([Sum, Mean, Min, Max, Product, SumSquares].map(|op| Reduce { op, axes, keep_dims }), &[X]),
        each(
            [Extreme::Min, Extreme::Max].map(|extreme| ArgReduce {
                extreme,
                axes,
                keep_dims,
                last: false,
                index_type,
            }),
            &[X],
        ),
        each(
            [false, true].map(|product| Cumulative { axis, product, exclusive: false, reverse: false }),
            &[X],
        ),
        each([TopK { axis, k: 2, extreme: Extreme::Max }], &[X]),
        each([false, true].map(|log| Softmax { axis, beta: 1.0, log }), &[X]),
        each([true, false].map(|center| LayerNorm { axes, epsilon: 1e-5, center }), &[X, stored(&[16])]),
    ]
    .concat())
}

fn movement() -> Result<Vec<Use>> {
    let indices = |dims| typed(DataType::I64, dims);
    let mut uses = vec![
        (Transpose::to_channels_first(4).into(), vec![X]),
        (Layer::Broadcast(Shape::new(&[2, 8, 8, 16])?), vec![X]),
        (Layer::Slice([1, 4, 4, 16].map(|end| SliceAxis::range(0..end)).into()), vec![X]),
        (Layer::Concat(3), vec![X, X]),
        (Pad { amounts: vec![[0, 0], [1, 1], [1, 1], [0, 0]], mode: PadMode::Constant }.into(), vec![X]),
        (Layer::NonZero, vec![X]),
    ];
    let gathers = [
        (Gather::Slices { axis: 0, batch_dims: 0 }, indices(&[4])),
        (Gather::Elements { axis: 0 }, indices(&[4, 16])),
        (Gather::Nd { batch_dims: 0 }, indices(&[4, 1])),
    ];
    for (places, indices) in gathers {
        uses.push((places.into(), vec![fed(&[8, 16]), indices]));
        uses.push((
            Scatter { places, op: ScatterOp::Replace }.into(),
            vec![fed(&[8, 16]), indices, fed(&[4, 16])],
        ));
    }
    Ok(uses)
}

fn signals() -> Vec<Use> {
    let sample =
        GridSample { interpolation: Sampling::Linear, outside: Outside::Zeros, align_corners: false };
    let align =
        RoiAlign { output: [2, 2], sampling_ratio: 2, spatial_scale: 1.0, half_pixel: true, max: false };
    let (iou_threshold, score_threshold, boxes) = (0.5, 0.5, fed(&[1, 8, 4]));
    let suppress = NonMaxSuppression {
        max_per_class: 4,
        iou_threshold,
        score_threshold,
        soft_sigma: 0.0,
        centered: false,
    };
    let detect = DetectionPostProcess {
        max_detections: 4,
        classes_per_detection: 1,
        detections_per_class: 4,
        classes: 2,
        score_threshold,
        iou_threshold,
        scales: [10.0, 10.0, 5.0, 5.0],
        regular: false,
    };
    vec![
        (Resize::image([16, 16], Interpolation::Linear, Coordinates::HalfPixel).into(), vec![X]),
        (sample.into(), vec![X, fed(&[1, 4, 4, 2])]),
        (align.into(), vec![X, fed(&[3, 4]), typed(DataType::I64, &[3])]),
        (suppress.into(), vec![boxes, fed(&[1, 2, 8])]),
        (detect.into(), vec![boxes, fed(&[1, 8, 3]), stored(&[8, 4])]),
        (Dft { axis: 1, len: 16, inverse: false, onesided: false }.into(), vec![fed(&[1, 16, 2])]),
    ]
}
