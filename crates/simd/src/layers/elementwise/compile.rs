//! Turning a chain of layers into a fused loop.
//!
//! Layers are taken in order. Most of those on real numbers emit conversions of their inputs to `f32`, one op, and a
//! conversion to their output's type. A layer that is a function of one quantized byte emits nothing: it becomes a
//! *pending table* on its input, which following layers of that kind change further. The lookup is emitted
//! when something needs the bytes themselves. [`tabulate`](super::tabulate) makes the tables.

use inferrite_core::backend::{Operand, Operation, Precision, Unsupported};
use inferrite_core::layer::{BinaryOp, CompareOp};
use inferrite_core::{DataType, Element, Layer, Result, Shape, Tensor, TensorInfo, ValueId};
use inferrite_kernels::Isa;
use inferrite_kernels::binary::{IntegerOperator, Operator, WholeExponent};
use inferrite_kernels::convert::Encoding;
use inferrite_kernels::halves::{HalfFunction, HalfKernels};
use inferrite_kernels::quantize::ByteArithmetic;
use inferrite_kernels::unary::Function;

use super::by_axis::AxisLinear;
use super::fused_loop::{Argument, FusedLoop, LoopOp, TEMPORARIES};
use super::input::{InputData, LoopInput};
use super::operators::{self, Comparison, UnaryForm};
use super::slice_op::SliceOp;
use super::tabulate::{Table, table_op};
use crate::layers::view::StridedView;
use crate::layers::workload::LayerContext;
use crate::layers::{encoding, function};

pub(super) struct CompiledChain {
    pub fused_loop: FusedLoop,
    /// The tensors that it reads, in the order in which a run must give them.
    pub reads: Vec<ValueId>,
}

/// How the loop gets one of the chain's tensors: `argument`, looked up in `pending_table` if there is one.
pub(super) struct ChainTensor {
    pub id: ValueId,
    pub argument: Argument,
    pub pending_table: Option<Box<Table>>,
}

/// Collects a loop's inputs and ops, layer by layer.
pub(super) struct ChainCompiler {
    pub isa: Isa,
    precision: Precision,
    /// The shape of every layer's output.
    pub shape: Shape,
    inputs: Vec<LoopInput>,
    ops: Vec<LoopOp>,
    /// The inputs that come from the graph, as opposed to the loop's own constants.
    reads: Vec<ValueId>,
    /// The inputs and the layers' results that have been met so far.
    tensors: Vec<ChainTensor>,
}

impl ChainCompiler {
    pub fn compile(context: LayerContext, chain: &[Operation<'_>]) -> Result<CompiledChain> {
        let output = chain[chain.len() - 1].output();
        let mut compiler = Self {
            isa: context.cpu.isa,
            precision: context.precision,
            shape: *output.info.shape(),
            inputs: Vec::new(),
            ops: Vec::new(),
            reads: Vec::new(),
            tensors: Vec::new(),
        };
        let mut previous_output = None;
        for operation in chain {
            compiler.add_layer(operation, previous_output)?;
            previous_output = Some(operation.output());
        }
        // If the chain changes nothing, its result is still one of its inputs, and must be copied.
        if let input @ Argument::Input(_) = compiler.stored(output) {
            let bits = same_size_integers(output.info.dtype().size());
            compiler.emit(SliceOp::Convert { from: bits, to: bits }, &[input]);
        }
        let Self { inputs, ops, reads, .. } = compiler;
        Ok(CompiledChain { fused_loop: FusedLoop::new(context.cpu, inputs, ops), reads })
    }

    fn add_layer(&mut self, operation: &Operation<'_>, previous_output: Option<Operand<'_>>) -> Result<()> {
        if let Some(tensor) = self.tabulate(operation)? {
            self.tensors.push(tensor);
            return Ok(());
        }
        // Emit the previous layer's pending lookup now. In the middle of this layer's ops, it could overwrite a
        // temporary that is still needed.
        if let Some(previous) = previous_output {
            self.stored(previous);
        }
        let result = self.emit_layer(operation)?;
        self.tensors.push(ChainTensor { id: operation.output().id, argument: result, pending_table: None });
        Ok(())
    }

    /// Emits a layer's ops, and gives its result as it would be stored.
    fn emit_layer(&mut self, operation: &Operation<'_>) -> Result<Argument> {
        if let Some(op) = self.half_precision_op(operation) {
            let arguments: Vec<_> =
                operation.inputs.iter().flatten().map(|&input| self.stored(input)).collect();
            return Ok(self.emit(op, &arguments));
        }
        let (x, y) = (operation.input(0), operation.output().info);
        match *operation.layer {
            ref layer if layer.is_conversion() => self.conversion(x, y),
            Layer::Select => {
                let arguments = [0, 1, 2].map(|index| self.stored(operation.input(index)));
                Ok(self.emit(SliceOp::Select { element_size: y.dtype().size() }, &arguments))
            }
            Layer::Compare(op) => self.comparison(op, x, operation.input(1)),
            Layer::Unary(op) if x.info.is_real() => {
                let function = function(op).ok_or_else(|| no_kernel(operation))?;
                let x = self.widened(x)?;
                let result = self.unary_floats(function, x);
                self.narrowed(result, y)
            }
            Layer::Unary(op) => self.unary_integers(op, operation),
            Layer::Binary(op) if x.info.is_real() => self.binary_reals(op, operation),
            Layer::Binary(op) => self.binary_integers(op, operation),
            _ => Err(no_kernel(operation).into()),
        }
    }

    /// The op that computes a layer on `f16` without widening it, if the tier has one.
    fn half_precision_op(&self, operation: &Operation<'_>) -> Option<SliceOp> {
        let kernels =
            HalfKernels::new(self.isa).filter(|_| encoding::all_operands_are(DataType::F16, operation))?;
        let function = match *operation.layer {
            Layer::Binary(op) => return Some(SliceOp::BinaryHalves(kernels, operators::on_halves(op)?)),
            Layer::Unary(op) => match function(op)? {
                Function::Clamp { min, max } => HalfFunction::Clamp { min, max },
                // It rounds more than once, which the user must permit.
                Function::HardSwish if self.precision == Precision::F16 => HalfFunction::HardSwish,
                _ => return None,
            },
            _ => return None,
        };
        Some(SliceOp::UnaryHalves(kernels, function))
    }

    fn comparison(&mut self, op: CompareOp, a: Operand<'_>, b: Operand<'_>) -> Result<Argument> {
        let Comparison { relation, swaps_operands } = operators::comparison(op);
        let (op, mut arguments) = if a.info.is_real() {
            (SliceOp::CompareFloats(relation), [self.widened(a)?, self.widened(b)?])
        } else {
            (SliceOp::CompareIntegers(relation, a.info.dtype()), [self.integers(a), self.integers(b)])
        };
        if swaps_operands {
            arguments.reverse();
        }
        Ok(self.emit(op, &arguments))
    }

    /// A binary layer on floats or quantized tensors.
    fn binary_reals(&mut self, op: BinaryOp, operation: &Operation<'_>) -> Result<Argument> {
        let operator = operators::on_floats(op).ok_or_else(|| no_kernel(operation))?;
        let (a, b) = (operation.input(0), operation.input(1));
        let y = operation.output().info;
        if let [Encoding::Quantized8(left), Encoding::Quantized8(right), Encoding::Quantized8(result)] =
            [encoding::of(a.info)?, encoding::of(b.info)?, encoding::of(y)?]
            && let Some(arithmetic) = ByteArithmetic::new(operator, left, right, result)
        {
            let arguments = [self.stored(a), self.stored(b)];
            return Ok(self.emit(SliceOp::BinaryBytes(arithmetic), &arguments));
        }
        // Stored values with one scale and zero point are in the same order as the numbers that they stand for.
        if matches!(op, BinaryOp::Min | BinaryOp::Max)
            && a.info.is_quantized()
            && a.info.element() == b.info.element()
        {
            let operator = if op == BinaryOp::Min { IntegerOperator::Min } else { IntegerOperator::Max };
            let arguments = [self.stored(a), self.stored(b)];
            let result = self.emit(SliceOp::BinaryIntegers(operator, a.info.dtype()), &arguments);
            return Ok(self.convert(result, encoding::of(a.info)?, encoding::of(y)?));
        }
        let result = if let Some(UnaryForm { function, operand }) = operators::unary_form(op, a, b)? {
            let x = self.widened(operand)?;
            self.unary_floats(function, x)
        } else if op == BinaryOp::Pow
            && let Some(exponent) = operators::scalar_constant(b)?.and_then(WholeExponent::new)
        {
            let x = self.widened(a)?;
            self.emit(SliceOp::WholePower(exponent), &[x])
        } else if let Some(linear) = AxisLinear::new(op, b, &self.shape)? {
            let x = self.widened(a)?;
            self.linear_by_axis(linear, x)
        } else {
            let left = self.widened(a)?;
            let right = if a.id == b.id { left } else { self.widened(b)? };
            self.binary_floats(operator, left, right)
        };
        self.narrowed(result, y)
    }

    /// Applies an operator. If that completes `a / (|a| + 1)`, one op replaces all three.
    fn binary_floats(&mut self, operator: Operator, a: Argument, b: Argument) -> Argument {
        if let (Operator::Div, [.., magnitude, divisor]) = (operator, &self.ops[..])
            && matches!(magnitude.op, SliceOp::Unary(Function::Abs))
            && matches!(divisor.op, SliceOp::Unary(Function::Linear { scale: 1.0, offset: 1.0 }))
            && let first = self.ops.len() - 2
            && (magnitude.arguments[0], divisor.arguments[0]) == (a, Argument::Result(first))
            && b == Argument::Result(first + 1)
        {
            // Within a chain, each result has only one reader.
            self.ops.truncate(first);
            return self.emit(SliceOp::Unary(Function::Softsign), &[a]);
        }
        self.emit(SliceOp::BinaryFloats(operator), &[a, b])
    }

    /// Applies a function. If it adds a constant, and the op that made `x` is a multiplication by a constant, that
    /// op becomes a multiply-add and does both.
    fn unary_floats(&mut self, function: Function, x: Argument) -> Argument {
        if let (Function::Linear { scale: 1.0, offset: added }, Argument::Result(producer)) = (function, x)
            && let SliceOp::Unary(Function::Linear { offset: offset @ 0.0, .. }) = &mut self.ops[producer].op
        {
            *offset += added;
            return x;
        }
        self.emit(SliceOp::Unary(function), &[x])
    }

    /// Like [`Self::unary_floats`], for a function that varies along an axis.
    fn linear_by_axis(&mut self, linear: AxisLinear, x: Argument) -> Argument {
        if let Argument::Result(producer) = x
            && let SliceOp::LinearByAxis(earlier) = &mut self.ops[producer].op
            && earlier.try_append(&linear)
        {
            return x;
        }
        self.emit(SliceOp::LinearByAxis(linear), &[x])
    }

    /// Casts floats to `u8`. If they are `round(x / scale) + zero_point`, as in a quantization whose parameters a run
    /// computes, one op replaces all four.
    fn cast_to_bytes(&mut self, floats: Argument) -> Argument {
        if let [.., quotient, rounded, sum] = &self.ops[..]
            && matches!(quotient.op, SliceOp::BinaryFloats(Operator::Div))
            && matches!(rounded.op, SliceOp::Unary(Function::Round))
            && let first = self.ops.len() - 3
            && [rounded.arguments[0], sum.arguments[0], floats]
                == [0, 1, 2].map(|op| Argument::Result(first + op))
        {
            let (x, scale) = (quotient.arguments[0], quotient.arguments[1]);
            let zero_point = match (&sum.op, &sum.arguments[..]) {
                (SliceOp::BinaryFloats(Operator::Add), &[_, input @ Argument::Input(_)]) => Some(input),
                (&SliceOp::Unary(Function::Linear { scale: 1.0, offset }), _) => {
                    self.constant(&[offset], None).ok()
                }
                _ => None,
            };
            if let Some(zero_point) = zero_point {
                // Within a chain, each result has only one reader.
                self.ops.truncate(first);
                return self.emit(SliceOp::Quantize { signed: false }, &[x, scale, zero_point]);
            }
        }
        self.emit(SliceOp::Convert { from: Encoding::F32, to: Encoding::U8 }, &[floats])
    }

    /// Appends an op with one to three arguments, and gives its result.
    pub fn emit(&mut self, op: SliceOp, arguments: &[Argument]) -> Argument {
        let index = self.ops.len();
        let is_overwritten = |argument: &Argument| match argument {
            Argument::Input(_) => false,
            Argument::Result(earlier) => index - earlier >= TEMPORARIES,
        };
        debug_assert!(!arguments.iter().any(is_overwritten));
        self.ops.push(LoopOp { result_size: op.result_size(), op, arguments: arguments.to_vec() });
        Argument::Result(index)
    }

    /// Emits a conversion, unless the encodings are the same.
    pub fn convert(&mut self, x: Argument, from: Encoding, to: Encoding) -> Argument {
        match (from, to) {
            _ if from == to => x,
            (Encoding::F32, Encoding::U8) => self.cast_to_bytes(x),
            _ => self.emit(SliceOp::Convert { from, to }, &[x]),
        }
    }

    /// Adds an input that the loop owns: a single value, or one for each index along an axis.
    pub fn constant<T: Element>(&mut self, values: &[T], axis: Option<usize>) -> Result<Argument> {
        let mut strides = vec![0; self.shape.rank()];
        if let Some(axis) = axis {
            strides[axis] = 1;
        }
        let data = InputData::Owned(Tensor::from_slice(&[values.len()], values)?);
        self.inputs.push(LoopInput::new(
            data,
            size_of::<T>(),
            StridedView::with_strides(&self.shape, &strides),
        ));
        Ok(Argument::Input(self.inputs.len() - 1))
    }

    /// A tensor's real numbers, as `f32`.
    fn widened(&mut self, operand: Operand<'_>) -> Result<Argument> {
        let stored = self.stored(operand);
        Ok(self.convert(stored, encoding::of(operand.info)?, Encoding::F32))
    }

    /// The reverse of [`Self::widened`], for a layer's result.
    fn narrowed(&mut self, result: Argument, output: &TensorInfo) -> Result<Argument> {
        Ok(self.convert(result, Encoding::F32, encoding::of(output)?))
    }

    /// A tensor's elements as they would be stored. This emits its pending lookup, if it has one.
    pub fn stored(&mut self, operand: Operand<'_>) -> Argument {
        let index = self.tensor_index(operand);
        if let Some(lookup) = self.tensors[index].pending_table.take().and_then(table_op) {
            self.tensors[index].argument = self.emit(lookup, &[self.tensors[index].argument]);
        }
        self.tensors[index].argument
    }

    /// A tensor, with its lookup left pending.
    pub fn tensor(&mut self, operand: Operand<'_>) -> &ChainTensor {
        let index = self.tensor_index(operand);
        &self.tensors[index]
    }

    /// Finds a tensor among those met so far. One that no layer of the chain made becomes an input of the loop.
    fn tensor_index(&mut self, operand: Operand<'_>) -> usize {
        if let Some(index) = self.tensors.iter().position(|tensor| tensor.id == operand.id) {
            return index;
        }
        let view = StridedView::broadcast(operand.info.shape(), &self.shape);
        let argument = Argument::Input(self.inputs.len());
        self.tensors.push(ChainTensor { id: operand.id, argument, pending_table: None });
        self.inputs.push(LoopInput::new(
            InputData::Read(self.reads.len()),
            operand.info.dtype().size(),
            view,
        ));
        self.reads.push(operand.id);
        self.tensors.len() - 1
    }
}

/// An encoding whose conversion to itself copies elements of this size unchanged.
fn same_size_integers(size: usize) -> Encoding {
    match size {
        1 => Encoding::U8,
        2 => Encoding::U16,
        4 => Encoding::U32,
        _ => Encoding::U64,
    }
}

/// The refusal of an operator on a type that it is not defined for.
pub(super) fn no_kernel(operation: &Operation<'_>) -> Unsupported {
    Unsupported::Operator(operation.to_string())
}
