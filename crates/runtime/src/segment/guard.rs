//! Guards: the conditions under which a segment that was made for one run serves another.
//!
//! Checking them also binds the family's symbols. It makes those just as the trace did, so a run belongs to a family
//! only if tracing it would have given that very family. That is why no result depends on earlier runs.

use inferrite_core::{ConstantData, ConstantId, DataType, ElementType, TensorInfo, ValueId};

use crate::program::{Form, RunValue};
use crate::segment::SegmentRequest;

/// What a segment assumes of one value that exists before it starts.
pub(super) struct Guard {
    /// The value's id in the program.
    pub value: ValueId,
    pub expected: Expected,
}

/// What a guarded value must be. The last three follow a guard that has checked its type and shape.
pub(super) enum Expected {
    /// This very constant, which the plan may have folded or packed.
    Constant(ConstantId),
    /// A tensor of this type and shape.
    Info { info: TensorInfo, form: Form },
    /// A tensor of this type, with symbols among its sizes.
    Sizes { element: ElementType, sizes: Vec<Size>, form: Form },
    /// A tensor with these contents.
    Contents(ConstantData),
    /// A [list](Form::List) with these elements, of which those in `open` may be symbols.
    List { sizes: Vec<Size>, open: u64 },
    /// Any integers, each of which is a new symbol.
    Integers,
}

/// What a family assumes of one size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    Fixed(i64),
    /// The symbol that was made at this position.
    Symbol(usize),
}

/// The values of a family's symbols, in the order in which its guards meet them.
#[derive(Default)]
pub(super) struct Symbols {
    pub values: Vec<i64>,
    /// The positions of those that stand for sizes.
    sizes: Vec<usize>,
}

impl Symbols {
    pub fn clear(&mut self) {
        self.values.clear();
        self.sizes.clear();
    }

    /// What stands for a size.
    ///
    /// Sizes of 0 and 1 stay fixed, since they change what broadcasts and what must be computed at all. Equal sizes
    /// share a symbol, as the lengths of all of a decoder's caches do.
    pub fn size(&mut self, size: i64, is_open: bool) -> Size {
        if !is_open || size <= 1 {
            return Size::Fixed(size);
        }
        let known = self.sizes.iter().copied().find(|&symbol| self.values[symbol] == size);
        Size::Symbol(known.unwrap_or_else(|| {
            self.sizes.push(self.values.len());
            self.values.push(size);
            self.values.len() - 1
        }))
    }

    /// What stands for each size of a tensor.
    pub fn sizes_of<'a>(&'a mut self, info: &'a TensorInfo, form: Form) -> impl Iterator<Item = Size> + 'a {
        info.shape().iter().enumerate().map(move |(axis, &size)| self.size(size as i64, form.is_open(axis)))
    }

    /// What stands for each element of a list.
    pub fn elements_of<'a>(&'a mut self, list: RunValue<'a>, open: u64) -> impl Iterator<Item = Size> + 'a {
        integers(list).enumerate().map(move |(index, size)| self.size(size, (open >> index) & 1 == 1))
    }
}

/// The elements of a tensor that is a list, or whose type is `i32` or `i64`.
pub(super) fn integers(tensor: RunValue<'_>) -> impl Iterator<Item = i64> {
    let dtype = tensor.info().dtype();
    tensor.bytes().chunks_exact(dtype.size()).map(move |bytes| match dtype {
        DataType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        DataType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes) as i64,
        DataType::F64 => bytemuck::pod_read_unaligned::<f64>(bytes) as i64,
        _ => bytemuck::pod_read_unaligned(bytes),
    })
}

impl Guard {
    /// Whether it holds for the values at hand. If so, `symbols` has gained those that it binds.
    pub fn holds(&self, request: SegmentRequest<'_>, symbols: &mut Symbols) -> bool {
        let value = request.values.value(self.value);
        let has_form = |form: &Form| request.form(self.value) == *form;
        match (&self.expected, value) {
            (Expected::Constant(id), RunValue::Constant(constant)) => *id == constant.id(),
            (Expected::Constant(_), _) | (_, RunValue::Constant(_)) => false,
            (Expected::Info { info, form }, _) => info == value.info() && has_form(form),
            (Expected::Sizes { element, sizes, form }, _) => {
                element == value.info().element()
                    && has_form(form)
                    && symbols.sizes_of(value.info(), *form).eq(sizes.iter().copied())
            }
            (_, RunValue::ShapeOnly(_)) => false,
            _ if value.is_left_on_device() => false,
            (Expected::Contents(expected), _) => expected.bytes() == value.bytes(),
            (Expected::List { sizes, open }, _) => {
                symbols.elements_of(value, *open).eq(sizes.iter().copied())
            }
            (Expected::Integers, _) => {
                symbols.values.extend(integers(value));
                true
            }
        }
    }

    /// Roughly the memory that it takes.
    pub fn held_bytes(&self) -> usize {
        let contents =
            if let Expected::Contents(contents) = &self.expected { contents.bytes().len() } else { 0 };
        size_of::<Expected>() + contents
    }
}
