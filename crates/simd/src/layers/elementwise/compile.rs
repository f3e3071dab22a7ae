//! Turning a chain of layers into a program.

use inferrite_core::backend::{self, Operation, Unsupported};
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, Element, Layer, Result, Shape, Tensor, ValueId, invalid};
use inferrite_kernels::convert::Format;
use inferrite_kernels::quantize::ByteArithmetic;
use inferrite_kernels::unary::Function;

use super::kernel::Kernel;
use super::operand::{Contents, Operand};
use super::operators::{on_floats, on_integers, relation};
use super::program::{Program, Source, Step, TEMPORARIES};
use super::tabulate::{Table, lookup};
use crate::Isa;
use crate::layers::layout::Layout;
use crate::layers::{format, function};

/// A tensor of the chain: what a source holds, after a table if it has one.
#[derive(Clone)]
pub(super) struct Value {
    pub source: Source,
    pub table: Option<Box<Table>>,
}

pub(super) struct Compiler {
    pub isa: Isa,
    pub shape: Shape,
    operands: Vec<Operand>,
    steps: Vec<Step>,
    reads: Vec<ValueId>,
    /// The inputs, and the result of each layer so far.
    values: Vec<(ValueId, Value)>,
    /// Where the last layer's result is among them.
    previous: Option<usize>,
    result_size: usize,
}

impl Compiler {
    /// For layers whose outputs have this shape.
    pub fn new(isa: Isa, shape: Shape) -> Self {
        Self {
            isa,
            shape,
            operands: Vec::new(),
            steps: Vec::new(),
            reads: Vec::new(),
            values: Vec::new(),
            previous: None,
            result_size: 1,
        }
    }

    pub fn add(&mut self, operation: &Operation<'_>) -> Result<()> {
        let value = match self.tabulate(operation)? {
            Some(value) => value,
            None => Value { source: self.compute(operation)?, table: None },
        };
        self.previous = Some(self.values.len());
        self.values.push((operation.output().id, value));
        self.result_size = operation.output().info.dtype().size();
        Ok(())
    }

    /// The program, and the inputs that it reads.
    pub fn finish(mut self) -> (Program, Vec<ValueId>) {
        let result = self.settle(self.values.len() - 1);
        if let Source::Operand(_) = result {
            let same = [Format::U8, Format::U16, Format::U32, Format::U64][self.result_size.ilog2() as usize];
            self.step(Kernel::Convert(same, same), &[result]);
        }
        (Program::new(self.isa, self.operands, self.steps), self.reads)
    }

    fn compute(&mut self, operation: &Operation<'_>) -> Result<Source> {
        // The previous layer's table goes first, so that it does not come between this layer's steps.
        if let Some(previous) = self.previous {
            self.settle(previous);
        }
        let (x, y) = (operation.input(0), operation.output().info);
        let result = match *operation.layer {
            Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_) => return self.conversion(x, y),
            Layer::Select => {
                let sources = [0, 1, 2].map(|index| self.stored(operation.input(index)));
                return Ok(self.step(Kernel::Select(y.dtype().size()), &sources));
            }
            Layer::Compare(op) => {
                let (a, b, (relation, swapped)) =
                    (self.widened(x)?, self.widened(operation.input(1))?, relation(op));
                let kernel = if x.info.is_real() { Kernel::CompareFloats } else { Kernel::CompareIntegers };
                return Ok(self.step(kernel(relation), &if swapped { [b, a] } else { [a, b] }));
            }
            Layer::Unary(op) if x.info.is_real() => {
                let x = self.widened(x)?;
                self.function(function(op).ok_or_else(|| misfit(operation))?, x)
            }
            Layer::Unary(op) => self.integer_function(op, operation)?,
            Layer::Binary(op) if x.info.is_real() => return self.real_operator(op, operation),
            Layer::Binary(op) => {
                let sources = [self.widened(x)?, self.widened(operation.input(1))?];
                self.integers(op, sources)?
            }
            _ => return Err(misfit(operation).into()),
        };
        Ok(self.convert(result, format::plain(format::lane(y)), format::stored(y)?))
    }

    fn real_operator(&mut self, op: BinaryOp, operation: &Operation<'_>) -> Result<Source> {
        let (operator, a, b) =
            (on_floats(op).ok_or_else(|| misfit(operation))?, operation.input(0), operation.input(1));
        let output = format::stored(operation.output().info)?;
        if let [Format::Bytes(left), Format::Bytes(right), Format::Bytes(result)] =
            [format::stored(a.info)?, format::stored(b.info)?, output]
            && let Some(arithmetic) = ByteArithmetic::new(operator, [left, right, result])
        {
            let sources = [self.stored(a), self.stored(b)];
            return Ok(self.step(Kernel::Bytes(arithmetic), &sources));
        }
        let result = if let Some((function, x)) = with_constant(op, a, b)? {
            let x = self.widened(x)?;
            self.function(function, x)
        } else {
            let left = self.widened(a)?;
            let right = if a.id == b.id { left } else { self.widened(b)? };
            self.step(Kernel::Floats(operator), &[left, right])
        };
        Ok(self.convert(result, Format::F32, output))
    }

    fn integer_function(&mut self, op: UnaryOp, operation: &Operation<'_>) -> Result<Source> {
        let (dtype, x) = (operation.input(0).info.dtype(), self.widened(operation.input(0))?);
        match op {
            UnaryOp::Abs => self.with_integer(BinaryOp::Prelu, x, -1),
            UnaryOp::Neg => self.with_integer(BinaryOp::Mul, x, -1),
            UnaryOp::Not => self.with_integer(BinaryOp::Xor, x, if dtype == DataType::Bool { 1 } else { -1 }),
            UnaryOp::Square => self.integers(BinaryOp::Mul, [x, x]),
            UnaryOp::Sign => self.bounded(x, [-1, 1]),
            UnaryOp::Clamp { min, max } => {
                let (least, greatest) = dtype.quantized_range().unwrap_or((0, u32::MAX.into()));
                self.bounded(x, [min, max].map(|bound| (bound as i64).clamp(least, greatest)))
            }
            _ => Err(misfit(operation).into()),
        }
    }

    pub fn bounded(&mut self, x: Source, [least, greatest]: [i64; 2]) -> Result<Source> {
        let x = self.with_integer(BinaryOp::Max, x, least)?;
        self.with_integer(BinaryOp::Min, x, greatest)
    }

    fn with_integer(&mut self, op: BinaryOp, x: Source, constant: i64) -> Result<Source> {
        let constant = self.own(&[constant], None)?;
        self.integers(op, [x, constant])
    }

    fn integers(&mut self, op: BinaryOp, sources: [Source; 2]) -> Result<Source> {
        let operator = on_integers(op).ok_or_else(|| invalid!("{} needs real numbers", op.name()))?;
        Ok(self.step(Kernel::Integers(operator), &sources))
    }

    /// Applies a function. A factor and the offset after it become one step.
    fn function(&mut self, function: Function, x: Source) -> Source {
        if let (Function::Linear { scale: 1.0, offset: added }, Source::Step(step)) = (function, x)
            && let Kernel::Function(Function::Linear { offset: offset @ 0.0, .. }) =
                &mut self.steps[step].kernel
        {
            *offset += added;
            return x;
        }
        self.step(Kernel::Function(function), &[x])
    }

    pub fn convert(&mut self, x: Source, from: Format, to: Format) -> Source {
        if from == to { x } else { self.step(Kernel::Convert(from, to), &[x]) }
    }

    pub fn step(&mut self, kernel: Kernel, sources: &[Source]) -> Source {
        let index = self.steps.len();
        debug_assert!(
            !sources.iter().any(|source| matches!(source, Source::Step(old) if index - old >= TEMPORARIES))
        );
        self.steps
            .push(Step { kernel, sources: std::array::from_fn(|at| sources[at.min(sources.len() - 1)]) });
        Source::Step(index)
    }

    /// An operand that the program keeps: a single value, or one for each index along an axis.
    pub fn own<T: Element>(&mut self, values: &[T], axis: Option<usize>) -> Result<Source> {
        let strides: Vec<_> = (0..self.shape.rank()).map(|other| usize::from(axis == Some(other))).collect();
        let contents = Contents::Own(Tensor::from_slice(&[values.len()], values)?);
        self.operands.push(Operand::new(contents, size_of::<T>(), Layout::strided(&self.shape, &strides)));
        Ok(Source::Operand(self.operands.len() - 1))
    }

    /// A layer's input, in the type that it is computed in.
    fn widened(&mut self, input: backend::Operand<'_>) -> Result<Source> {
        let stored = self.stored(input);
        Ok(self.convert(stored, format::stored(input.info)?, format::plain(format::lane(input.info))))
    }

    /// A layer's input, as it is stored.
    pub fn stored(&mut self, input: backend::Operand<'_>) -> Source {
        let index = self.index(input);
        self.settle(index)
    }

    pub fn value(&mut self, input: backend::Operand<'_>) -> Value {
        let index = self.index(input);
        self.values[index].1.clone()
    }

    /// Where an input is among the values. One that no layer of the chain made is read from outside.
    fn index(&mut self, input: backend::Operand<'_>) -> usize {
        self.values.iter().position(|(id, _)| *id == input.id).unwrap_or_else(|| {
            let layout = Layout::broadcast(input.info.shape(), &self.shape);
            self.values.push((input.id, Value { source: Source::Operand(self.operands.len()), table: None }));
            self.operands.push(Operand::new(
                Contents::Read(self.reads.len()),
                input.info.dtype().size(),
                layout,
            ));
            self.reads.push(input.id);
            self.values.len() - 1
        })
    }

    /// Applies a value's table, if it has one.
    fn settle(&mut self, index: usize) -> Source {
        if let Some(kernel) = self.values[index].1.table.take().and_then(lookup) {
            self.values[index].1.source = self.step(kernel, &[self.values[index].1.source]);
        }
        self.values[index].1.source
    }
}

fn misfit(operation: &Operation<'_>) -> Unsupported {
    Unsupported::Operator(operation.to_string())
}

/// The function of one operand that an operator is, if the other is a single constant that makes it one.
fn with_constant<'a>(
    op: BinaryOp,
    a: backend::Operand<'a>,
    b: backend::Operand<'a>,
) -> Result<Option<(Function, backend::Operand<'a>)>> {
    let number = |operand: backend::Operand<'_>| {
        let constant =
            operand.constant.filter(|_| operand.info.elements() == 1 && operand.info.dtype().is_float());
        constant.map(|constant| constant.read().map(|data| data.view().to_f64s()[0] as f32)).transpose()
    };
    let linear = |scale, offset| Function::Linear { scale, offset };
    Ok(Some(match (op, number(a)?, number(b)?) {
        (BinaryOp::Add, _, Some(b)) => (linear(1.0, b), a),
        (BinaryOp::Add, Some(a), _) => (linear(1.0, a), b),
        (BinaryOp::Sub, _, Some(b)) => (linear(1.0, -b), a),
        (BinaryOp::Sub, Some(a), _) => (linear(-1.0, a), b),
        (BinaryOp::Mul, _, Some(b)) => (linear(b, -0.0), a),
        (BinaryOp::Mul, Some(a), _) => (linear(a, -0.0), b),
        (BinaryOp::Pow, _, Some(0.5)) => (Function::HalfPower, a),
        (BinaryOp::Pow, _, Some(-0.5)) => (Function::InverseHalfPower, a),
        (BinaryOp::Pow, _, Some(2.0)) => (Function::Square, a),
        (BinaryOp::Pow, _, Some(3.0)) => (Function::Cube, a),
        _ => return Ok(None),
    }))
}
