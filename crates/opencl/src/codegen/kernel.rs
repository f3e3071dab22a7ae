//! Collects what one kernel's `.cl` file expects: a value for each name that it uses.
//!
//! `define…` methods make macros. They change the source, so each new value costs a compilation. `pass…` methods
//! add arguments, whose values leave the source as it is. `source_text.rs` joins the parts into a program.

use std::fmt::Display;

use inferrite_core::{DataType, ElementType};

use super::arguments::{Divisor, NamedArgument};
use super::types::{self, QuantExpressions};
use super::{AccessPattern, BufferRef, KernelArgument, TypedBuffer, stored_type};
use crate::DeviceInfo;
use crate::driver::WorkSize;

/// A kernel that is being put together: the parts of its source, its arguments and its work size.
#[derive(Clone)]
pub struct Kernel {
    /// The name of the C function, which the profiler shows.
    pub name: &'static str,
    pub work: WorkSize,
    /// The text of the `.cl` file that holds the kernel's body.
    pub(super) file: &'static str,
    /// The files that come before it, in order.
    pub(super) includes: Vec<&'static str>,
    pub(super) arguments: Vec<NamedArgument>,
    /// The position of the first argument that was passed after [`Self::defer_later_buffers`].
    pub(super) first_deferred: usize,
    /// The lines that define macros and vector types.
    pub(super) definitions: String,
    /// The statements that gather arguments into arrays, at the start of the body.
    pub(super) arrays: String,
    /// The functions that an [`Epilogue`](super::Epilogue) generated. Empty if the kernel stores its own results.
    pub(super) epilogue: String,
}

impl Kernel {
    /// A kernel whose body is in one of the [`files`](super::files).
    pub fn new(name: &'static str, file: &'static str, work: WorkSize) -> Self {
        Self {
            name,
            work,
            file,
            includes: Vec::new(),
            arguments: Vec::new(),
            first_deferred: usize::MAX,
            definitions: String::new(),
            arrays: String::new(),
            epilogue: String::new(),
        }
    }

    /// A kernel with `count` independent work-items, rounded up to whole groups. It gets the argument `count`, by
    /// which the surplus ones know to do nothing.
    pub fn with_work_items(
        name: &'static str,
        file: &'static str,
        device: &DeviceInfo,
        count: usize,
    ) -> Self {
        /// What Arm advises. On a Mali, a larger group gains nothing, and may not fit a kernel with many registers.
        const GROUP_SIZE_ON_PHONES: usize = 64;

        let mut group_size = device.default_group_size();
        if device.is_like_mali() {
            group_size = group_size.min(GROUP_SIZE_ON_PHONES);
        }
        let mut kernel = Self::new(name, file, WorkSize { groups: count.div_ceil(group_size), group_size });
        kernel.pass_int("count", count);
        kernel
    }

    /// The values of the arguments, in order.
    pub fn into_arguments(self) -> Vec<KernelArgument> {
        self.arguments.into_iter().map(|argument| argument.value).collect()
    }

    /// Adds a file of helpers, after those that were included earlier.
    pub fn include(&mut self, file: &'static str) -> &mut Self {
        self.includes.push(file);
        self
    }

    /// The buffers that are passed from now on are not to be used before the file says `LOCATE_DEFERRED_BUFFERS`.
    ///
    /// A buffer's address takes two registers from where its offset is added, which is otherwise the kernel's
    /// start. This keeps an epilogue's buffers, however many, from crowding the loop before it.
    pub fn defer_later_buffers(&mut self) -> &mut Self {
        self.first_deferred = self.arguments.len();
        self
    }

    /// Defines a macro. Its name may have parameters, as `MERGE(a, b)` does.
    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.definitions += &format!("#define {name} {value}\n");
        self
    }

    /// Defines a macro as 1 or 0.
    pub fn define_flag(&mut self, name: &str, is_on: bool) -> &mut Self {
        self.define(name, u8::from(is_on))
    }

    /// Defines the `TERMS_…` flag of the type that is multiplied, and `PTX_TERMS`: a C string with the start of the
    /// type's name in PTX, such as the `bf` of `bf16`.
    pub fn define_term_type(&mut self, dtype: DataType) -> &mut Self {
        let (flag, ptx_prefix) = match dtype {
            DataType::U8 => ("TERMS_U8", "u"),
            DataType::I8 => ("TERMS_I8", "s"),
            DataType::BF16 => ("TERMS_BF16", "bf"),
            DataType::F16 => ("TERMS_F16", "f"),
            // No other type is multiplied.
            _ => ("TERMS_F32", "f"),
        };
        self.define_flag(flag, true).define("PTX_TERMS", format!("\"{ptx_prefix}\""))
    }

    /// Declares `<name>_vector`: `width` stored elements that move in one access. See `DECLARE_VECTOR` in
    /// `prelude.cl`.
    pub fn define_vector_type(&mut self, name: &str, dtype: DataType, width: usize) -> &mut Self {
        let stored = stored_type(dtype);
        let bits = types::bits_type(dtype.size() * width);
        self.definitions += &format!("DECLARE_VECTOR({name}, {stored}, {width}, {bits})\n");
        self
    }

    /// Defines `<name>(index)` as the position that a pattern maps an index to. Its sizes and strides are
    /// arguments.
    pub fn define_access(&mut self, name: &str, pattern: &AccessPattern) -> &mut Self {
        let mut terms = vec!["0".to_owned()];
        if pattern.offset != 0 {
            terms.push(self.pass_unique("offset", "int", KernelArgument::Word(pattern.offset as u32)));
        }
        match pattern.axes.first().map(|innermost| innermost.stride) {
            None | Some(0) => {}
            Some(1) => terms.push("(index)".into()),
            Some(stride) => {
                let stride = self.pass_unique("stride", "uint", KernelArgument::Word(stride as u32));
                terms.push(format!("(index) * {stride}"));
            }
        }
        for jump in pattern.jumps() {
            let jump = self.pass_unique("jump", "Divisor", KernelArgument::Divisor(jump));
            terms.push(format!("axis_jumps(index, {jump})"));
        }
        self.define(&format!("{name}(index)"), format!("((uint)({}))", terms.join(" + ")))
    }

    /// Passes a size or a count as an `int`. The limits in `layers/limits.rs` keep it within that range.
    pub fn pass_int(&mut self, name: &str, value: usize) -> &mut Self {
        self.pass_signed(name, value as isize)
    }

    /// Passes an `int` that may be negative.
    pub fn pass_signed(&mut self, name: &str, value: isize) -> &mut Self {
        self.pass(name, "int", KernelArgument::Word(value as u32))
    }

    pub fn pass_long(&mut self, name: &str, value: i64) -> &mut Self {
        self.pass(name, "long", KernelArgument::Long(value))
    }

    pub fn pass_float(&mut self, name: &str, value: f32) -> &mut Self {
        self.pass(name, "float", KernelArgument::Word(value.to_bits()))
    }

    /// Passes a number that the kernel divides by, as a [`Divisor`].
    pub fn pass_divisor(&mut self, name: &str, value: usize) -> &mut Self {
        self.pass(name, "Divisor", KernelArgument::Divisor(Divisor::new(value)))
    }

    /// Passes an array of `int`s. Only the kernel's body sees it as an array; functions with `PARAMETERS` do not.
    pub fn pass_int_array(&mut self, name: &str, values: impl IntoIterator<Item = usize>) -> &mut Self {
        let mut elements = String::new();
        for (index, value) in values.into_iter().enumerate() {
            elements += &format!("{name}_{index}, ");
            self.pass_int(&format!("{name}_{index}"), value);
        }
        // C has no empty arrays, so each ends in a spare zero.
        self.arrays += &format!("    const int {name}[] = {{{elements}0}};\n");
        self
    }

    /// Passes a buffer that the kernel reads, as a pointer to the C type `pointee`.
    pub fn pass_input(&mut self, name: &str, pointee: &str, buffer: BufferRef) -> &mut Self {
        self.pass(name, &format!("global const {pointee}*"), KernelArgument::Buffer(buffer))
    }

    /// Passes a buffer that the kernel writes, as a pointer to the C type `pointee`.
    pub fn pass_output(&mut self, name: &str, pointee: &str, buffer: BufferRef) -> &mut Self {
        self.pass(name, &format!("global {pointee}*"), KernelArgument::Buffer(buffer))
    }

    /// Passes `fault` and `fault_launch`, with which the kernel reports an index that is out of range.
    pub fn pass_fault_record(&mut self) -> &mut Self {
        self.pass("fault", "global long*", KernelArgument::FaultRecord)
    }

    /// Passes a tensor that `LOAD(name, index)` reads as a `<name>_vector` of `width` stored elements.
    pub fn pass_vectors(&mut self, name: &str, tensor: &TypedBuffer, width: usize) -> &mut Self {
        let dtype = tensor.element.dtype;
        self.define_vector_type(name, dtype, width);
        self.pass_input(name, stored_type(dtype), tensor.buffer.clone())
    }

    /// Like [`Self::pass_vectors`], and also defines `<name>_number(stored)`, which decodes one element. The
    /// tensor must not be quantized per axis.
    pub fn pass_numbers(&mut self, name: &str, tensor: &TypedBuffer, width: usize) -> &mut Self {
        let quantization = self.pass_quantization(&tensor.element);
        let number = types::decode("(stored)", tensor.element.dtype, quantization);
        self.pass_vectors(name, tensor, width).define(&format!("{name}_number(stored)"), number)
    }

    /// Passes the one scale and zero point of a type, if it is quantized.
    pub(super) fn pass_quantization(&mut self, element: &ElementType) -> Option<QuantExpressions> {
        let quantization = element.quantization.as_ref()?;
        let zero_point = KernelArgument::Word(quantization.zero_point(0) as u32);
        let scale = KernelArgument::Word(quantization.scale(0).to_bits());
        Some(QuantExpressions {
            zero_point: self.pass_unique("zero_point", "int", zero_point),
            scale: self.pass_unique("scale", "float", scale),
        })
    }

    /// Passes an argument that only generated code uses, and gives the [name](Self::unique_name) that it got.
    pub(super) fn pass_unique(&mut self, stem: &str, c_type: &str, value: KernelArgument) -> String {
        let name = self.unique_name(stem);
        self.pass(&name, c_type, value);
        name
    }

    /// A name for the next argument, such as `scale_12`. The number is its position, so no other has it.
    pub(super) fn unique_name(&self, stem: &str) -> String {
        format!("{stem}_{}", self.arguments.len())
    }

    fn pass(&mut self, name: &str, c_type: &str, value: KernelArgument) -> &mut Self {
        self.arguments.push(NamedArgument { c_type: c_type.into(), name: name.into(), value });
        self
    }
}
