//! Short ways to write formulas as layers.

use inferrite_core::layer::{Axes, BinaryOp, CompareOp, Cumulative, Gather, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Shape, StaticGraph, TensorInfo, ValueId, ensure, invalid};

use crate::node::Lowered;

/// A value, or a number that takes the type of the value that it is combined with.
#[derive(Clone, Copy)]
pub enum Term {
    Value(ValueId),
    Number(f64),
}

impl From<ValueId> for Term {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<f32> for Term {
    fn from(number: f32) -> Self {
        Self::Number(number.into())
    }
}

/// The most elements in a table that a lowering computes itself.
const MAX_TABLE: usize = 1 << 26;

/// Formulas on a [`StaticGraph`].
pub trait Math {
    fn shape(&self, x: ValueId) -> Shape;
    fn rank(&self, x: ValueId) -> usize;
    fn dtype(&self, x: ValueId) -> DataType;
    /// The extents of a tensor that must have `N` axes.
    fn dims<const N: usize>(&self, x: ValueId) -> Lowered<[usize; N]>;

    /// The contents of a tensor with one element.
    fn float(&self, x: ValueId) -> Lowered<f64>;
    /// The contents of a tensor with one integer, which must not be negative.
    fn size(&self, x: ValueId) -> Lowered<usize>;
    /// The contents of a short list of integers, such as a shape or some axes.
    fn list(&self, x: ValueId) -> Lowered<Vec<i64>>;
    /// A [list](Self::list) of which none is negative.
    fn sizes(&self, x: ValueId) -> Lowered<Vec<usize>>;

    /// A constant with a number for each row-major position.
    fn table(&mut self, dtype: DataType, dims: &[usize], at: impl FnMut(usize) -> f64) -> Lowered;
    fn full(&mut self, dtype: DataType, dims: &[usize], value: f64) -> Lowered;
    /// `0, 1, ... len - 1` as `i64`, followed by `trailing` axes of extent 1.
    fn iota(&mut self, len: usize, trailing: usize) -> Lowered;

    fn unary(&mut self, op: UnaryOp, x: ValueId) -> Lowered;
    fn binary(&mut self, op: BinaryOp, a: ValueId, b: impl Into<Term>) -> Lowered;
    fn add(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered;
    fn sub(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered;
    fn mul(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered;
    fn div(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered;
    /// `x * factor`, or `x` itself if the factor is 1.
    fn scaled(&mut self, x: ValueId, factor: f32) -> Lowered;
    /// `x + bias`, if there is a bias.
    fn biased(&mut self, x: ValueId, bias: Option<ValueId>) -> Lowered;
    fn compare(&mut self, op: CompareOp, a: ValueId, b: impl Into<Term>) -> Lowered;
    fn select(&mut self, condition: ValueId, then: ValueId, otherwise: impl Into<Term>) -> Lowered;
    fn cast(&mut self, x: ValueId, to: DataType) -> Lowered;
    /// Computes a formula on 16-bit floats in `f32` and on integers in `f64`, and narrows its result once.
    fn widened(&mut self, x: ValueId, formula: impl FnOnce(&mut Self, ValueId) -> Lowered) -> Lowered;

    /// Reduces axes to extent 1.
    fn reduce(&mut self, op: ReduceOp, x: ValueId, axes: Axes) -> Lowered;
    fn expand(&mut self, x: ValueId, dims: &[usize]) -> Lowered;
    fn concat(&mut self, parts: &[ValueId], axis: usize) -> Lowered;
    /// NumPy's `take`.
    fn take(&mut self, x: ValueId, axis: usize, indices: ValueId) -> Lowered;
    /// Moves one axis, and keeps the order of the others.
    fn move_axis(&mut self, x: ValueId, from: usize, to: usize) -> Lowered;
    /// Shapes a vector to broadcast along `axis` of `rank` axes.
    fn along(&mut self, vector: ValueId, axis: usize, rank: usize) -> Lowered;
}

impl Math for StaticGraph {
    fn shape(&self, x: ValueId) -> Shape {
        *self.info(x).shape()
    }

    fn rank(&self, x: ValueId) -> usize {
        self.info(x).rank()
    }

    fn dtype(&self, x: ValueId) -> DataType {
        self.info(x).dtype()
    }

    fn dims<const N: usize>(&self, x: ValueId) -> Lowered<[usize; N]> {
        (*self.shape(x)).try_into().map_err(|_| invalid!("{} must have {N} axes", self.info(x)))
    }

    fn float(&self, x: ValueId) -> Lowered<f64> {
        ensure!(self.info(x).elements() == 1, "expected a single value, found {}", self.info(x));
        Ok(self.floats(x)?[0])
    }

    fn size(&self, x: ValueId) -> Lowered<usize> {
        let value = self.int(x)?;
        value.try_into().map_err(|_| invalid!("{value} must not be negative"))
    }

    fn list(&self, x: ValueId) -> Lowered<Vec<i64>> {
        ensure!(self.info(x).elements() <= 1 << 16, "expected a short list, found {}", self.info(x));
        self.ints(x)
    }

    fn sizes(&self, x: ValueId) -> Lowered<Vec<usize>> {
        let values = self.list(x)?;
        let sizes: Result<_, _> = values.iter().map(|&value| usize::try_from(value)).collect();
        sizes.map_err(|_| invalid!("none of {values:?} may be negative"))
    }

    fn table(&mut self, dtype: DataType, dims: &[usize], at: impl FnMut(usize) -> f64) -> Lowered {
        let info = TensorInfo::new(dtype, dims)?;
        ensure!(info.elements() <= MAX_TABLE, "a table of {info} is above the limit of {MAX_TABLE} elements");
        self.computed(info, at)
    }

    fn full(&mut self, dtype: DataType, dims: &[usize], value: f64) -> Lowered {
        let value = self.scalar(dtype, value)?;
        self.expand(value, dims)
    }

    fn iota(&mut self, len: usize, trailing: usize) -> Lowered {
        let dims = Shape::collect([len].into_iter().chain(std::iter::repeat_n(1, trailing)))?;
        if len <= 64 {
            return self.table(DataType::I64, &dims, |index| index as f64);
        }
        // A derived constant costs nothing until it is read, and is the same one in every plan.
        let ones = self.full(DataType::I64, &dims, 1.0)?;
        self.layer(Cumulative { axis: 0, product: false, exclusive: true, reverse: false }, [ones])
    }

    fn unary(&mut self, op: UnaryOp, x: ValueId) -> Lowered {
        self.layer(op, [x])
    }

    fn binary(&mut self, op: BinaryOp, a: ValueId, b: impl Into<Term>) -> Lowered {
        let b = like(self, a, b.into())?;
        self.layer(op, [a, b])
    }

    fn add(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered {
        self.binary(BinaryOp::Add, a, b)
    }

    fn sub(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered {
        self.binary(BinaryOp::Sub, a, b)
    }

    fn mul(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered {
        self.binary(BinaryOp::Mul, a, b)
    }

    fn div(&mut self, a: ValueId, b: impl Into<Term>) -> Lowered {
        self.binary(BinaryOp::Div, a, b)
    }

    fn scaled(&mut self, x: ValueId, factor: f32) -> Lowered {
        if factor == 1.0 { Ok(x) } else { self.mul(x, factor) }
    }

    fn biased(&mut self, x: ValueId, bias: Option<ValueId>) -> Lowered {
        bias.map_or(Ok(x), |bias| self.add(x, bias))
    }

    fn compare(&mut self, op: CompareOp, a: ValueId, b: impl Into<Term>) -> Lowered {
        let b = like(self, a, b.into())?;
        self.layer(op, [a, b])
    }

    fn select(&mut self, condition: ValueId, then: ValueId, otherwise: impl Into<Term>) -> Lowered {
        let otherwise = like(self, then, otherwise.into())?;
        self.layer(Layer::Select, [condition, then, otherwise])
    }

    fn cast(&mut self, x: ValueId, to: DataType) -> Lowered {
        self.convert(x, &to.into())
    }

    fn widened(&mut self, x: ValueId, formula: impl FnOnce(&mut Self, ValueId) -> Lowered) -> Lowered {
        let dtype = self.dtype(x);
        let narrow = matches!(dtype, DataType::F16 | DataType::BF16 | DataType::F32);
        let wide = self.cast(x, if narrow { DataType::F32 } else { DataType::F64 })?;
        let result = formula(self, wide)?;
        self.cast(result, dtype)
    }

    fn reduce(&mut self, op: ReduceOp, x: ValueId, axes: Axes) -> Lowered {
        self.layer(Reduce { op, axes, keep_dims: true }, [x])
    }

    fn expand(&mut self, x: ValueId, dims: &[usize]) -> Lowered {
        if *self.shape(x) == *dims { Ok(x) } else { self.layer(Layer::Broadcast(Shape::new(dims)?), [x]) }
    }

    fn concat(&mut self, parts: &[ValueId], axis: usize) -> Lowered {
        if let [only] = parts { Ok(*only) } else { self.layer(Layer::Concat(axis), parts.iter().copied()) }
    }

    fn take(&mut self, x: ValueId, axis: usize, indices: ValueId) -> Lowered {
        self.layer(Gather::Slices { axis, batch_dims: 0 }, [x, indices])
    }

    fn move_axis(&mut self, x: ValueId, from: usize, to: usize) -> Lowered {
        ensure!(from.max(to) < self.rank(x), "{} has no axis {}", self.info(x), from.max(to));
        let mut sources: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        sources.insert(to, from);
        self.transpose(x, &sources)
    }

    fn along(&mut self, vector: ValueId, axis: usize, rank: usize) -> Lowered {
        let len = self.info(vector).elements();
        let dims = Shape::collect((axis..rank).map(|at| if at == axis { len } else { 1 }))?;
        self.reshape(vector, &dims)
    }
}

fn like(graph: &mut StaticGraph, other: ValueId, term: Term) -> Lowered {
    match term {
        Term::Value(value) => Ok(value),
        Term::Number(number) => graph.scalar(graph.dtype(other), number),
    }
}
