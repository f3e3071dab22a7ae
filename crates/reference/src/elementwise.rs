//! Layers that compute each element alone. They work in short batches, so that folding a large weight needs no
//! memory beyond its result.

use half::slice::HalfFloatSliceExt;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, Shape, TensorInfo, f16};

use crate::number::Number;
use crate::operand::{Input, Output};
use crate::walk::{Layout, Run, walk};

const BATCH: usize = 128;

/// Visits the positions of a shape as [`walk`] does, but in row-major order and a batch at a time.
fn batches(shape: &Shape, layouts: [Layout; 2], mut visit: impl FnMut(usize, usize, [Run; 2])) {
    walk(shape, layouts, usize::MAX, &mut |first, len, runs| {
        for done in (0..len).step_by(BATCH) {
            visit(first + done, BATCH.min(len - done), runs.map(|run| Run { start: run.at(done), ..run }));
        }
    });
}

fn map<N: Number>(x: Input, y: &mut Output, function: impl Fn(N) -> N) {
    let (mut batch, elements) = ([N::ZERO; BATCH], x.info.elements());
    for first in (0..elements).step_by(BATCH) {
        let batch = &mut batch[..BATCH.min(elements - first)];
        N::load(&x, first.into(), batch);
        batch.iter_mut().for_each(|number| *number = function(*number));
        y.write(first, batch);
    }
}

fn zip<N: Number>(a: Input, b: Input, y: &mut Output, function: impl Fn(N, N) -> N) {
    let (mut left, mut right, shape) = ([N::ZERO; BATCH], [N::ZERO; BATCH], y.shape());
    batches(shape, [a, b].map(|x| Layout::broadcast(x.shape(), shape)), |first, len, runs| {
        N::load(&a, runs[0], &mut left[..len]);
        N::load(&b, runs[1], &mut right[..len]);
        left[..len].iter_mut().zip(&right).for_each(|(a, &b)| *a = function(*a, b));
        y.write(first, &left[..len]);
    });
}

pub fn unary<N: Number>(op: UnaryOp, x: Input, y: &mut Output) {
    map(x, y, |number: N| number.unary(op, x.info.dtype()));
}

pub fn binary<N: Number>(op: BinaryOp, a: Input, b: Input, y: &mut Output) {
    match op {
        // Naming the operation that rescales weights lets the compiler vectorise it.
        BinaryOp::Mul => zip(a, b, y, |a: N, b| a.binary(BinaryOp::Mul, b)),
        _ => zip(a, b, y, |a: N, b| a.binary(op, b)),
    }
}

pub fn compare<N: Number>(op: CompareOp, a: Input, b: Input, y: &mut Output) {
    zip(a, b, y, |a: N, b| if op.apply(a, b) { N::ONE } else { N::ZERO });
}

pub fn select(condition: Input, if_true: Input, if_false: Input, y: &mut Output) {
    let (shape, size) = (y.shape(), y.info.dtype().size());
    let layouts = [condition, if_true, if_false].map(|x| Layout::broadcast(x.shape(), shape));
    walk(shape, layouts, usize::MAX, &mut |first, len, [asks, yes, no]| {
        for (index, slot) in y.bytes[first * size..].chunks_exact_mut(size).take(len).enumerate() {
            let (x, run) = if condition.bytes[asks.at(index)] != 0 { (if_true, yes) } else { (if_false, no) };
            slot.copy_from_slice(&x.bytes[run.at(index) * size..][..size]);
        }
    });
}

pub fn cast(x: Input, y: &mut Output) {
    match (x.info.dtype(), y.info.dtype()) {
        (DataType::F16, DataType::F32) => x.stored::<f16>().convert_to_f32_slice(y.stored()),
        (from, to) if from.is_float() || (to.is_float() && from.size() < 8) => map::<f64>(x, y, |real| real),
        _ => map::<i128>(x, y, |integer| integer),
    }
}

/// Quantizes, dequantizes or does both. Either side may have a scale for each index along an axis.
pub fn change_grid(x: Input, y: &mut Output) {
    let ((from, from_layout), (to, to_layout)) = (grids(x.info), grids(y.info));
    let (mut reals, mut stored) = ([0f64; BATCH], [0i128; BATCH]);
    batches(x.shape(), [from_layout, to_layout], |first, len, [from_run, to_run]| {
        let (reals, stored) = (&mut reals[..len], &mut stored[..len]);
        if from.is_empty() {
            f64::load(&x, first.into(), reals);
        } else {
            i128::load(&x, first.into(), stored);
            (0..len).for_each(|i| reals[i] = from[from_run.at(i)].dequantize(stored[i] as i64).into());
        }
        if to.is_empty() {
            y.write(first, reals);
        } else {
            (0..len).for_each(|i| stored[i] = to[to_run.at(i)].quantize(reals[i] as f32).into());
            y.write(first, stored);
        }
    });
}

/// A tensor's grids, of which a plain one has none, and which of them holds at each position.
fn grids(info: &TensorInfo) -> (Vec<QuantParams>, Layout) {
    let mut layout = Layout::default();
    if let Some(axis) = info.quantization().and_then(|quantization| quantization.axis()) {
        layout.strides[axis] = 1;
    }
    let count = info.quantization().map_or(0, |quantization| quantization.scales().len());
    ((0..count).filter_map(|index| QuantParams::at(info.element(), index)).collect(), layout)
}
