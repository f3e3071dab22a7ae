//! The recipe for each layer.

mod gather;
mod movement;
mod normalize;
mod pool;
mod product;
mod reduce;
mod resize;
mod support;
mod window;

use inferrite_core::backend::{Operand, Operation, TableBudget, Unsupported, WeightStore};
use inferrite_core::{DataType, Layer, Result, TensorInfo};
pub use support::is_supported;
pub(crate) use support::{claim, operands};

use crate::codegen::{Epilogue, Kernel, Place, Recipe, Source, number_type, stored_type};
use crate::{CompileContext, DeviceInfo};

/// A supported layer, and the elementwise layers that are fused after it.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub context: &'a CompileContext,
    pub weights: &'a WeightStore,
    pub tables: &'a TableBudget,
    pub head: &'a Operation<'a>,
    pub tail: &'a [Operation<'a>],
    /// For tests: which of a product's variants to take in place of the fastest. Any cuts a long softmax into parts.
    pub variant: Option<usize>,
}

impl<'a> Job<'a> {
    pub fn recipe(self) -> Result<Recipe> {
        match self.head.layer {
            layer if layer.is_elementwise() => self.elementwise(),
            Layer::Conv(_) | Layer::TransposeConv(_) | Layer::MatMul(_) => self.product(),
            Layer::Pool(pool) => self.pool(pool),
            Layer::Resize(resize) => self.resize(resize),
            Layer::Reduce(reduce) => self.reduce(reduce.op, reduce.axes),
            Layer::ArgReduce(reduce) => self.arg_reduce(reduce),
            Layer::Softmax(softmax) => self.softmax(softmax),
            Layer::LayerNorm(norm) => self.layer_norm(norm),
            Layer::Transpose(transpose) => self.transpose(transpose),
            Layer::Broadcast(_) => self.broadcast(),
            Layer::Slice(axes) => self.slice(axes),
            Layer::Concat(axis) => self.concat(*axis),
            Layer::Pad(pad) => self.pad(pad),
            Layer::Gather(gather) => self.gather(*gather),
            layer => Err(Unsupported::Operator(layer.name().to_owned()).into()),
        }
    }

    fn device(self) -> &'a DeviceInfo {
        self.context.device()
    }

    fn x(self) -> Operand<'a> {
        self.head.input(0)
    }

    /// The output of the first layer.
    fn y(self) -> &'a TensorInfo {
        self.head.output().info
    }

    /// The vector width for runs of `len` elements: about 16 bytes, if that divides them.
    fn width(self, len: usize) -> usize {
        let widest = if self.y().dtype().size() <= 2 { 8 } else { 4 };
        [widest, 4].into_iter().find(|&width| len.is_multiple_of(width)).unwrap_or(1)
    }

    /// A kernel that is only an epilogue over the output, and its width.
    fn over_output(self, name: &'static str) -> (Kernel, usize) {
        let width = self.width(self.y().elements());
        let file = include_str!("../../kernels/elementwise.cl");
        (Kernel::over(name, file, self.device(), self.y().elements() / width), width)
    }

    fn elementwise(self) -> Result<Recipe> {
        let (mut kernel, width) = self.over_output("elementwise");
        let mut epilogue = Epilogue::new(&mut kernel, width, "int");
        let stored = epilogue.apply(self.head, None)?;
        epilogue.store(&stored, self.head.output(), self.tail)?;
        Ok(Recipe::new("elementwise", arithmetic(self.x().info)).with(kernel))
    }

    /// Ends an epilogue that has computed the first layer's result as a number.
    fn store_number(self, mut epilogue: Epilogue<'_>, number: &str) -> Result<()> {
        let stored = epilogue.narrow(number, self.y());
        epilogue.store(&stored, self.head.output(), self.tail)
    }

    /// The input of a layer that only moves elements. With nothing fused, types of one size share a program.
    fn moved(self, operand: Operand<'_>) -> Source {
        let source = Source::from(operand);
        if self.tail.is_empty() { Source::new(source.place, bits_of(operand.info.dtype())) } else { source }
    }

    /// Ends an epilogue that has a [moved](Self::moved) element.
    fn store_moved(self, epilogue: Epilogue<'_>, stored: &str) -> Result<()> {
        if self.tail.is_empty() {
            epilogue.store_as(
                stored,
                bits_of(self.y().dtype()),
                Place::Output { bytes: self.y().byte_len() },
            );
            return Ok(());
        }
        epilogue.store(stored, self.head.output(), self.tail)
    }

    /// Gives a kernel that moves elements its input `x` and its epilogue.
    fn moving(self, mut kernel: Kernel, width: usize) -> Result<Recipe> {
        let x = self.moved(self.x());
        kernel.vectors("x", &x, width);
        self.store_moved(Epilogue::new(&mut kernel, width, stored_type(x.element.dtype)), "result")?;
        Ok(Recipe::new(kernel.name.replace('_', " "), self.y().dtype()).with(kernel))
    }
}

fn bits_of(dtype: DataType) -> DataType {
    match dtype.size() {
        1 => DataType::U8,
        2 => DataType::U16,
        4 => DataType::U32,
        _ => DataType::U64,
    }
}

/// The type that a tensor's elements are computed in.
fn arithmetic(info: &TensorInfo) -> DataType {
    if number_type(info.element()) == "float" { DataType::F32 } else { info.dtype() }
}
