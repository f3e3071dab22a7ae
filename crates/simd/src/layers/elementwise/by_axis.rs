//! Arithmetic with a constant that has one number for each index along an axis, such as a batch norm's on an image
//! with its channels first. Each run of elements that share a number takes it as a scalar, so nothing is broadcast.

use inferrite_core::backend::Operand;
use inferrite_core::layer::BinaryOp;
use inferrite_core::{Result, Shape};
use inferrite_kernels::Isa;
use inferrite_kernels::unary::{self, Function};

use crate::layers::view::{StridedView, ViewAxis};
use crate::ranges::{cut_offsets, divide};

#[derive(Clone, Copy)]
struct Linear {
    scale: f32,
    offset: f32,
}

/// `x * scale + offset`, with both for each index along an axis.
pub(super) struct AxisLinear {
    functions: Vec<Linear>,
    /// How many elements in a row have one index.
    run_len: usize,
}

impl AxisLinear {
    /// The form of `op(x, operand)` for a result of this shape, if `operand` is such a constant.
    pub fn new(op: BinaryOp, operand: Operand<'_>, shape: &Shape) -> Result<Option<Self>> {
        /// Shorter runs do not repay a kernel's call.
        const MIN_RUN_LEN: usize = 192;

        let function: fn(f32) -> Linear = match op {
            BinaryOp::Add => |number| Linear { scale: 1.0, offset: number },
            BinaryOp::Sub => |number| Linear { scale: 1.0, offset: -number },
            // Adding -0 changes no number, not even the sign of a zero.
            BinaryOp::Mul => |number| Linear { scale: number, offset: -0.0 },
            _ => return Ok(None),
        };
        let Some(constant) = operand.constant.filter(|_| !operand.info.is_quantized()) else {
            return Ok(None);
        };
        let run_len = match *StridedView::broadcast(operand.info.shape(), shape).axes() {
            [ViewAxis { extent, stride: 0 }, ViewAxis { stride: 1, .. }]
            | [ViewAxis { extent, stride: 0 }, ViewAxis { stride: 1, .. }, ViewAxis { stride: 0, .. }]
                if extent >= MIN_RUN_LEN && shape.elements() > 0 =>
            {
                extent
            }
            _ => return Ok(None),
        };
        let numbers = constant.read()?.view().to_f64s();
        Ok(Some(Self {
            functions: numbers.into_iter().map(|number| function(number as f32)).collect(),
            run_len,
        }))
    }

    /// Takes in the function that follows, if this one only multiplies and that one only adds, along the same axis.
    /// It says whether it did.
    pub fn try_append(&mut self, next: &Self) -> bool {
        let fits = (self.run_len, self.functions.len()) == (next.run_len, next.functions.len())
            && self
                .functions
                .iter()
                .zip(&next.functions)
                .all(|(own, next)| own.offset == 0.0 && next.scale == 1.0);
        if fits {
            self.functions.iter_mut().zip(&next.functions).for_each(|(own, next)| own.offset += next.offset);
        }
        fits
    }

    /// Computes the elements from this position of the tensor on.
    pub fn run(&self, isa: Isa, position: usize, from: &[f32], to: &mut [f32]) {
        let first = divide(divide(position, self.run_len).0, self.functions.len()).1;
        let functions = self.functions[first..].iter().chain(self.functions.iter().cycle());
        for (run, &Linear { scale, offset }) in cut_offsets(position, to.len(), self.run_len).zip(functions) {
            unary::map(isa, Function::Linear { scale, offset }, &from[run.clone()], &mut to[run]);
        }
    }
}
