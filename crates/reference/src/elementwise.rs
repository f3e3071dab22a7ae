//! Layers that compute each element alone. `number.rs` has the arithmetic.
//!
//! They widen a short chunk at a time, so that folding a large weight needs no memory beyond its result.

use half::slice::HalfFloatSliceExt;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Shape, TensorInfo, f16};

use crate::number::WideNumber;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::{Row, StridedLayout, walk};

/// How many elements are widened at a time, in arrays on the stack.
const CHUNK: usize = 128;

pub fn unary<N: WideNumber>(op: UnaryOp, x: InputTensor, y: &mut OutputTensor) {
    map(x, y, |number: N| number.unary(op, x.info.dtype()));
}

pub fn binary<N: WideNumber>(op: BinaryOp, a: InputTensor, b: InputTensor, y: &mut OutputTensor) {
    match op {
        // This is what folds a batch norm into weights. Naming the operation lets the compiler vectorize it.
        BinaryOp::Mul => map_pairs(a, b, y, |a: N, b| a.binary(BinaryOp::Mul, b)),
        // These are most of the arithmetic in `f64`, which other backends leave to this one.
        BinaryOp::Add => map_pairs(a, b, y, |a: N, b| a.binary(BinaryOp::Add, b)),
        BinaryOp::Sub => map_pairs(a, b, y, |a: N, b| a.binary(BinaryOp::Sub, b)),
        BinaryOp::Div => map_pairs(a, b, y, |a: N, b| a.binary(BinaryOp::Div, b)),
        _ => map_pairs(a, b, y, |a: N, b| a.binary(op, b)),
    }
}

pub fn compare<N: WideNumber>(op: CompareOp, a: InputTensor, b: InputTensor, y: &mut OutputTensor) {
    map_pairs(a, b, y, |a: N, b| if op.apply(a, b) { N::ONE } else { N::ZERO });
}

/// Copies bytes, so that it is exact for every type.
pub fn select(condition: InputTensor, if_true: InputTensor, if_false: InputTensor, y: &mut OutputTensor) {
    let shape = y.shape();
    let size = y.info.dtype().size();
    let layouts = [condition, if_true, if_false].map(|x| StridedLayout::broadcast(x.shape(), shape));
    walk(shape, layouts, &mut |Row { first, len, runs: [condition_run, true_run, false_run] }| {
        for (index, slot) in y.bytes_at(first, len).chunks_exact_mut(size).enumerate() {
            let holds = condition.bytes[condition_run.offset(index)] != 0;
            let (chosen, run) = if holds { (if_true, true_run) } else { (if_false, false_run) };
            slot.copy_from_slice(&chosen.bytes[run.offset(index) * size..][..size]);
        }
    });
}

/// Widening and narrowing do all the work. The wide type is one that holds the input exactly.
pub fn cast(x: InputTensor, y: &mut OutputTensor) {
    let from = x.info.dtype();
    let to = y.info.dtype();
    let is_exact_in_f64 = from.size() < size_of::<f64>();
    if from == DataType::F16 && to == DataType::F32 {
        // Whole models store their weights in `f16`, and this uses the CPU's instruction for it.
        x.stored::<f16>().convert_to_f32_slice(y.stored());
    } else if from.is_float() || (to.is_float() && is_exact_in_f64) {
        map::<f64>(x, y, |real| real);
    } else {
        map::<i128>(x, y, |integer| integer);
    }
}

/// Quantizes, dequantizes or requantizes. Unlike other layers, these take per-axis scales, on either side.
pub fn convert_quantization(x: InputTensor, y: &mut OutputTensor) {
    let from = ParamsByPosition::of(x.info);
    let to = ParamsByPosition::of(y.info);
    let mut reals = [0f64; CHUNK];
    let mut stored = [0i128; CHUNK];
    walk_in_chunks(x.shape(), [from.layout, to.layout], |Row { first, len, runs: [from_run, to_run] }| {
        let reals = &mut reals[..len];
        let stored = &mut stored[..len];
        if from.params.is_empty() {
            x.read(first, reals);
        } else {
            x.read(first, stored);
            (0..len)
                .for_each(|i| reals[i] = from.params[from_run.offset(i)].dequantize(stored[i] as i64).into());
        }
        if to.params.is_empty() {
            y.write(first, reals);
        } else {
            (0..len).for_each(|i| stored[i] = to.params[to_run.offset(i)].quantize(reals[i] as f32).into());
            y.write(first, stored);
        }
    });
}

/// A tensor's scales and zero points, as a list that is broadcast over it.
struct ParamsByPosition {
    /// One for each index along the quantized axis, one in all, or none if the tensor is not quantized.
    params: Vec<QuantParams>,
    /// Maps a position of the tensor to its index in `params`.
    layout: StridedLayout,
}

impl ParamsByPosition {
    fn of(info: &TensorInfo) -> Self {
        let mut layout = StridedLayout::default();
        let Some(quantization) = info.quantization() else { return Self { params: Vec::new(), layout } };
        if let Some(axis) = quantization.axis() {
            layout.strides[axis] = 1;
        }
        let indices = 0..quantization.scales().len();
        Self { params: indices.filter_map(|index| QuantParams::at(info.element(), index)).collect(), layout }
    }
}

/// `y = function(x)`
fn map<N: WideNumber>(x: InputTensor, y: &mut OutputTensor, function: impl Fn(N) -> N) {
    let elements = x.info.elements();
    let mut buffer = [N::ZERO; CHUNK];
    for first in (0..elements).step_by(CHUNK) {
        let chunk = &mut buffer[..CHUNK.min(elements - first)];
        x.read(first, chunk);
        chunk.iter_mut().for_each(|number| *number = function(*number));
        y.write(first, chunk);
    }
}

/// `y = function(a, b)`, with broadcasting.
fn map_pairs<N: WideNumber>(
    a: InputTensor,
    b: InputTensor,
    y: &mut OutputTensor,
    function: impl Fn(N, N) -> N,
) {
    let shape = y.shape();
    let layouts = [a, b].map(|x| StridedLayout::broadcast(x.shape(), shape));
    let mut left = [N::ZERO; CHUNK];
    let mut right = [N::ZERO; CHUNK];
    walk_in_chunks(shape, layouts, |Row { first, len, runs: [a_run, b_run] }| {
        N::load(&a, a_run, &mut left[..len]);
        N::load(&b, b_run, &mut right[..len]);
        left[..len].iter_mut().zip(&right).for_each(|(a, &b)| *a = function(*a, b));
        y.write(first, &left[..len]);
    });
}

/// [`walk`], with each row cut into pieces of at most [`CHUNK`].
fn walk_in_chunks(shape: &Shape, layouts: [StridedLayout; 2], mut visit: impl FnMut(Row<2>)) {
    walk(shape, layouts, &mut |Row { first, len, runs }| {
        for done in (0..len).step_by(CHUNK) {
            visit(Row {
                first: first + done,
                len: CHUNK.min(len - done),
                runs: runs.map(|run| run.skip(done)),
            });
        }
    });
}
