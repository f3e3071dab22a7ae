//! A layer's descriptor as a list of names and values.
//!
//! The list serves two purposes. People read it in the profiler, and the engine compares it to tell whether two
//! layers compute the same. So it must be complete: every descriptor is taken apart without `..`, and a new
//! field does not compile until it is listed.

use std::fmt;

use super::{
    ArgReduce, Attention, Axes, Cell, Conv, Coordinates, Coupling, Cumulative, DetectionPostProcess, Dft,
    Direction, DynamicRange, Extreme, Family, Formula, Gather, GridSample, IntegerLstm, Interpolation,
    KeyWindow, Layer, LayerNorm, Loop, MatMul, NonMaxSuppression, Outside, Pad, PadMode, Padding, Pool,
    Recurrence, Reduce, Resize, ResizeAxis, RoiAlign, Rotary, Rounding, Sampling, Scatter, ScatterOp,
    SliceAxis, Softmax, Term, TopK, Transpose, TransposeConv, UnaryOp, Update, Window,
};
use crate::{DataType, ElementType, Extent};

/// One setting of a layer, such as `strides: [2, 2]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    name: &'static str,
    value: Setting,
}

/// All that a built-in layer's results depend on, apart from its operands. See [`Layer::key`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LayerKey {
    name: String,
    parameters: Vec<Parameter>,
}

/// The value of a [`Parameter`], in a form that can be hashed and compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Setting {
    Bool(bool),
    Integer(i128),
    /// The bits of an `f32`, so that 0 and -0 differ, and a NaN equals itself.
    Float(u32),
    /// One of a few choices.
    Word(&'static str),
    Type(ElementType),
    List(Vec<Setting>),
}

impl Parameter {
    /// The setting's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its value, for people.
    pub fn value(&self) -> impl fmt::Display {
        &self.value
    }
}

/// Lists variables as parameters, each under its own name unless one is given.
macro_rules! parameters {
    ($($name:ident $(: $value:expr)?),* $(,)?) => {
        vec![$(Parameter { name: stringify!($name), value: parameters!(@value $name $(, $value)?).to_setting() }),*]
    };
    (@value $name:ident) => { $name };
    (@value $name:ident, $value:expr) => { $value };
}

impl Layer {
    /// What tells this layer from others: layers with equal keys give equal results on equal operands.
    ///
    /// Control flow, lowerings and custom layers have none, since their parameters do not say all that they do.
    pub fn key(&self) -> Option<LayerKey> {
        let is_opaque = matches!(self.family(), Family::Expanded | Family::Custom);
        (!is_opaque).then(|| LayerKey { name: self.name().to_owned(), parameters: self.parameters() })
    }

    /// The layer's settings, apart from those that its [name](Self::name) tells.
    pub fn parameters(&self) -> Vec<Parameter> {
        // A field that is matched by `_` is one that the name tells.
        match self {
            Self::Unary(op) => unary(*op),
            Self::Binary(_) | Self::Compare(_) | Self::Select | Self::NonZero => Vec::new(),
            Self::Cast(to) | Self::Dequantize(to) => parameters![to],
            Self::Quantize(to) | Self::Reinterpret(to) => parameters![to],

            Self::Conv(Conv { window, groups }) => [sliding(window), parameters![groups]].concat(),
            Self::TransposeConv(TransposeConv { strides, dilations, crop, output, groups }) => {
                parameters![strides, dilations, crop, output, groups]
            }
            Self::Pool(Pool { kind: _, kernel, window, round_up, count_padding }) => {
                [parameters![kernel], sliding(window), parameters![round_up, count_padding]].concat()
            }
            Self::MatMul(MatMul { transpose_a, transpose_b, dynamic_range }) => {
                parameters![transpose_a, transpose_b, dynamic_range]
            }
            Self::Attention(Attention {
                scale,
                softcap,
                heads_first,
                window: KeyWindow { before, after },
                zero_if_masked,
            }) => {
                parameters![scale, softcap, heads_first, keys_before: before, keys_after: after, zero_if_masked]
            }
            Self::Rotary(Rotary { pairs, interleaved }) => parameters![pairs, interleaved],
            Self::Resize(descriptor) => resize(descriptor),
            Self::GridSample(GridSample { interpolation, outside, align_corners }) => {
                parameters![interpolation, outside, align_corners]
            }
            Self::RoiAlign(RoiAlign { output, sampling_ratio, spatial_scale, half_pixel, max }) => {
                parameters![output, sampling_ratio, spatial_scale, half_pixel, max]
            }
            Self::Dft(Dft { axis, len, inverse, onesided }) => parameters![axis, len, inverse, onesided],
            Self::Recurrence(descriptor) => recurrence(descriptor),
            Self::IntegerLstm(IntegerLstm {
                coupled,
                cell_integer_bits,
                cell_range,
                projection_range,
                hidden_zero_point,
                result_zero_point,
            }) => parameters![
                coupled,
                cell_integer_bits,
                cell_range: [*cell_range.start(), *cell_range.end()],
                projection_range: [*projection_range.start(), *projection_range.end()],
                hidden_zero_point,
                result_zero_point,
            ],

            Self::Reduce(Reduce { op: _, axes, keep_dims }) => parameters![axes, keep_dims],
            Self::ArgReduce(ArgReduce { extreme: _, axes, keep_dims, last, index_type }) => {
                parameters![axes, keep_dims, last, index_type]
            }
            Self::Cumulative(Cumulative { axis, product: _, exclusive, reverse }) => {
                parameters![axis, exclusive, reverse]
            }
            Self::TopK(TopK { axis, k, extreme }) => parameters![axis, k, extreme],
            Self::Softmax(Softmax { axis, beta, log: _ }) => parameters![axis, beta],
            Self::LayerNorm(LayerNorm { axes, epsilon, center: _ }) => parameters![axes, epsilon],

            Self::Reshape(shape) => parameters![shape],
            Self::Transpose(Transpose { sources }) => parameters![permutation: sources],
            Self::Broadcast(shape) => parameters![shape: **shape],
            // The first pattern names every field of `SliceAxis`, so that a new one is noticed here.
            Self::Slice(axes) => parameters![
                starts: each(axes, |SliceAxis { start, len: _, step: _ }| *start),
                lengths: each(axes, |axis| axis.len),
                steps: each(axes, |axis| axis.step),
            ],
            Self::Concat(axis) | Self::Update(Update { axis }) => parameters![axis],
            Self::Pad(Pad { amounts, mode }) => parameters![amounts, mode],
            Self::Gather(places) => indexing(places),
            Self::Scatter(Scatter { places, op }) => [indexing(places), parameters![reduction: op]].concat(),
            Self::NonMaxSuppression(NonMaxSuppression {
                max_per_class,
                iou_threshold,
                score_threshold,
                soft_sigma,
                centered,
            }) => parameters![max_per_class, iou_threshold, score_threshold, soft_sigma, centered],
            Self::DetectionPostProcess(DetectionPostProcess {
                max_detections,
                classes_per_detection,
                detections_per_class,
                classes,
                score_threshold,
                iou_threshold,
                scales,
                regular,
            }) => parameters![
                max_detections,
                classes_per_detection,
                detections_per_class,
                classes,
                score_threshold,
                iou_threshold,
                scales,
                regular,
            ],

            Self::Loop(Loop { body: _, carried }) => parameters![carried],
            Self::If(_) | Self::Lowering(_) | Self::Custom(_) => Vec::new(),
        }
    }
}

fn unary(op: UnaryOp) -> Vec<Parameter> {
    op.coefficients().into_iter().map(|(name, value)| Parameter { name, value: value.to_setting() }).collect()
}

fn sliding(Window { strides, dilations, padding }: &Window) -> Vec<Parameter> {
    parameters![strides, dilations, padding]
}

fn indexing(places: &Gather) -> Vec<Parameter> {
    match places {
        Gather::Slices { axis, batch_dims } => parameters![axis, batch_dims],
        Gather::Elements { axis } => parameters![axis],
        Gather::Nd { batch_dims } => parameters![batch_dims],
    }
}

fn resize(Resize { axes, interpolation, antialias, exclude_outside, fill }: &Resize) -> Vec<Parameter> {
    let per_axis = parameters![
        axes: each(axes, |ResizeAxis { axis, len: _, scale: _, coordinates: _ }| *axis),
        sizes: each(axes, |axis| axis.len),
        scales: each(axes, |axis| axis.scale.map_or(Setting::Word("from the sizes"), |scale| scale.to_setting())),
        coordinates: each(axes, |axis| axis.coordinates),
    ];
    let method = match interpolation {
        Interpolation::Nearest(rounding) => parameters![interpolation: Setting::Word("nearest"), rounding],
        Interpolation::Linear => parameters![interpolation: Setting::Word("linear")],
        Interpolation::Cubic(coefficient) => parameters![interpolation: Setting::Word("cubic"), coefficient],
    };
    [per_axis, method, parameters![antialias, exclude_outside, fill]].concat()
}

fn recurrence(descriptor: &Recurrence) -> Vec<Parameter> {
    let Recurrence {
        cell,
        direction,
        gate_activation,
        candidate_activation,
        output_activation,
        finish_hidden,
        finish_cell,
        normalized,
        norm_epsilon,
    } = descriptor;
    let formulas =
        parameters![gate_activation, candidate_activation, output_activation, finish_hidden, finish_cell];
    // Most cells have only one or two formulas that do anything.
    let identity = Formula::default().to_setting();
    let formulas = formulas.into_iter().filter(|formula| formula.value != identity).collect();
    let norm = if normalized.contains(&true) { parameters![normalized, norm_epsilon] } else { Vec::new() };
    [parameters![cell, direction], formulas, norm].concat()
}

/// A term as its name, followed by the positions of its operands and then by its numbers.
fn term(term: &Term) -> Setting {
    let (name, operands, numbers) = match *term {
        Term::Argument => return Setting::Word("x"),
        Term::Number(number) => return number.to_setting(),
        Term::Unary(op, x) => (op.name(), vec![x], op.coefficients()),
        Term::Binary(op, a, b) => (op.name(), vec![a, b], Vec::new()),
        Term::Compare(op, a, b) => (op.name(), vec![a, b], Vec::new()),
        Term::Select { condition, then, otherwise } => {
            ("Select", vec![condition, then, otherwise], Vec::new())
        }
    };
    let operands = operands.iter().map(usize::to_setting);
    let numbers = numbers.iter().map(|(_, number)| number.to_setting());
    Setting::List([Setting::Word(name)].into_iter().chain(operands).chain(numbers).collect())
}

/// One field of every item, as a list.
fn each<T, V: ToSetting>(items: &[T], field: impl Fn(&T) -> V) -> Setting {
    Setting::List(items.iter().map(|item| field(item).to_setting()).collect())
}

/// A type that a descriptor's field can have.
trait ToSetting {
    fn to_setting(&self) -> Setting;
}

/// Implements [`ToSetting`] for types, each with an expression on the value.
macro_rules! to_setting {
    ($($($type:ty),+ => |$x:ident| $value:expr;)*) => {$($(
        impl ToSetting for $type {
            fn to_setting(&self) -> Setting {
                let $x = self;
                $value
            }
        }
    )+)*};
}

/// Implements [`ToSetting`] for enums without fields, with a word for each variant.
macro_rules! words {
    ($($type:ident { $($variant:ident => $word:literal),* })*) => {
        to_setting! { $($type => |x| Setting::Word(match x { $($type::$variant => $word),* });)* }
    };
}

words! {
    Direction { Forward => "forward", Backward => "backward", Both => "both" }
    DynamicRange { PerRow => "per row", PerTensor => "per tensor", PerBlock => "per block" }
    Extreme { Min => "smallest", Max => "largest" }
    Outside { Zeros => "zeros", Border => "border", Reflection => "reflection" }
    PadMode {
        Constant => "constant", Reflect => "reflect", Symmetric => "symmetric", Edge => "edge", Wrap => "wrap"
    }
    Rounding { Floor => "floor", Ceil => "ceil", HalfDown => "half down", HalfUp => "half up" }
    Sampling { Nearest => "nearest", Linear => "linear", Cubic => "cubic" }
    ScatterOp { Replace => "none", Add => "add", Mul => "mul", Min => "min", Max => "max" }
}

to_setting! {
    Setting => |x| x.clone();
    bool => |x| Setting::Bool(*x);
    usize, isize, i64, u32, i16, i8 => |x| Setting::Integer(*x as i128);
    Extent => |x| x.get_signed().to_setting();
    f32 => |x| Setting::Float(x.to_bits());
    Option<f32>, Option<usize> => |x| x.map_or(Setting::Word("none"), |x| x.to_setting());
    DataType => |x| Setting::Type((*x).into());
    ElementType => |x| Setting::Type(x.clone());
    Axes => |x| Setting::List(x.iter().map(|axis| axis.to_setting()).collect());
    Formula => |x| each(x.terms(), term);
    Cell => |x| Setting::Word(match x {
        Cell::Rnn => "RNN",
        Cell::Gru { reset_after: false } => "GRU",
        Cell::Gru { reset_after: true } => "GRU, reset after",
        Cell::Lstm(Coupling::Separate) => "LSTM",
        Cell::Lstm(Coupling::ForgetFromInput) => "LSTM without a forget gate",
        Cell::Lstm(Coupling::InputFromForget) => "LSTM without an input gate",
    });
    Padding => |x| match x {
        Padding::Valid => Setting::Word("valid"),
        Padding::SameUpper => Setting::Word("same"),
        Padding::SameLower => Setting::Word("same lower"),
        Padding::Explicit(amounts) => amounts.to_setting(),
    };
    Coordinates => |x| match *x {
        Coordinates::Asymmetric => Setting::Word("asymmetric"),
        Coordinates::HalfPixel => Setting::Word("half pixel"),
        Coordinates::HalfPixelSymmetric => Setting::Word("half pixel symmetric"),
        Coordinates::PytorchHalfPixel => Setting::Word("PyTorch half pixel"),
        Coordinates::PixelCenter => Setting::Word("pixel center"),
        Coordinates::AlignCorners => Setting::Word("align corners"),
        Coordinates::Crop(start, end) => {
            Setting::List(vec![Setting::Word("crop"), start.to_setting(), end.to_setting()])
        }
        Coordinates::Stepped { align_corners, half_pixel } => Setting::Word(match (align_corners, half_pixel) {
            (false, false) => "TFLite",
            (true, false) => "TFLite align corners",
            (false, true) => "TFLite half pixel",
            (true, true) => "TFLite align corners and half pixel",
        }),
    };
}

impl<T: ToSetting> ToSetting for [T] {
    fn to_setting(&self) -> Setting {
        Setting::List(self.iter().map(T::to_setting).collect())
    }
}

impl<T: ToSetting, const N: usize> ToSetting for [T; N] {
    fn to_setting(&self) -> Setting {
        self[..].to_setting()
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.value)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            // `Debug` writes 1e-12 with an exponent, where `Display` would write out the zeros.
            Self::Float(bits) => write!(f, "{:?}", f32::from_bits(*bits)),
            Self::Word(word) => f.write_str(word),
            Self::Type(element) => write!(f, "{element}"),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Quantization;
    use crate::layer::{BinaryOp, ReduceOp};

    #[test]
    fn parameters_read_as_names_and_values() {
        let text = |layer: Layer| layer.parameters().iter().map(Parameter::to_string).collect::<Vec<_>>();
        let window = Window::new(&[2, 2], Padding::Explicit(vec![[0, 1], [0, 1]]));
        assert_eq!(
            text(Conv { window, groups: 8 }.into()),
            ["strides: [2, 2]", "dilations: [1, 1]", "padding: [[0, 1], [0, 1]]", "groups: 8"]
        );
        assert_eq!(text(UnaryOp::RELU6.into()), ["min: 0.0", "max: 6.0"]);
        assert!(text(BinaryOp::Add.into()).is_empty());
    }

    #[test]
    fn keys_tell_apart_whatever_changes_a_result() -> crate::Result<()> {
        // These two print alike, as "2 scales on axis 0".
        let quantize = |scales: [f32; 2]| {
            let quantization = Quantization::per_axis(0, &scales, &[0, 0])?;
            crate::Result::<_>::Ok(Layer::Quantize(ElementType::quantized(DataType::I8, quantization)))
        };
        let reduce = |op| Layer::from(Reduce { op, axes: Axes::default(), keep_dims: false });
        let layers = [
            quantize([1.0, 2.0])?,
            quantize([1.0, 3.0])?,
            UnaryOp::Clamp { min: 0.0, max: 1.0 }.into(),
            UnaryOp::Clamp { min: -0.0, max: 1.0 }.into(),
            UnaryOp::Linear { scale: f32::NAN, offset: 0.0 }.into(),
            Layer::Cast(DataType::F32),
            Layer::Dequantize(DataType::F32),
            reduce(ReduceOp::Min),
            reduce(ReduceOp::Max),
            BinaryOp::Min.into(),
        ];
        for (i, a) in layers.iter().enumerate() {
            for (j, b) in layers.iter().enumerate() {
                assert_eq!(a.key() == b.key(), i == j, "{a:?} and {b:?}");
            }
        }
        assert_eq!(Layer::lowering("Opaque", 0, |_, _| Ok(Vec::new())).key(), None);
        Ok(())
    }
}
