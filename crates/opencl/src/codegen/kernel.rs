use std::fmt::Display;

use inferrite_core::{DataType, ElementType};

use super::types::{self, carrier};
use super::{ALIGNMENT, Layout, Place, Source, stored_type};
use crate::{DeviceInfo, DeviceKind};

/// Numbers are passed in vectors of this many 32-bit words.
pub const WORDS_AT_ONCE: usize = 16;

/// What is passed for one name.
#[derive(Clone)]
pub enum Argument {
    Word(u32),
    Long(i64),
    Words([u32; 4]),
    /// A buffer, and a word for the offset into it in units of [`ALIGNMENT`].
    Tensor(Place),
    /// The queue's record of indices that are out of range, and the number that it gives to this launch.
    Fault,
}

/// A kernel's source, arguments and work sizes.
#[derive(Clone)]
pub struct Kernel {
    pub name: &'static str,
    pub arguments: Vec<Argument>,
    pub groups: usize,
    pub group_size: usize,
    files: Vec<&'static str>,
    /// The type and name of each argument.
    parameters: Vec<(String, String)>,
    definitions: String,
    /// Generated functions, which may use the definitions.
    pub(super) functions: String,
    prologue: String,
}

/// The size of a work-group that any kernel can have: a power of two.
pub fn group_size(device: &DeviceInfo) -> usize {
    1 << device.max_work_group_size.min(256).ilog2()
}

impl Kernel {
    pub fn new(name: &'static str, file: &'static str, groups: usize, group_size: usize) -> Self {
        let (arguments, parameters, definitions, functions, prologue) = Default::default();
        let files = vec![file];
        Self { name, arguments, groups, group_size, files, parameters, definitions, functions, prologue }
    }

    /// A kernel with at least `count` work-items, which it knows by that name.
    pub fn over(name: &'static str, file: &'static str, device: &DeviceInfo, count: usize) -> Self {
        let mut kernel = Self::new(name, file, count.div_ceil(group_size(device)), group_size(device));
        kernel.int("count", count);
        kernel
    }

    /// Puts a file before those that it has.
    pub fn include(&mut self, file: &'static str) -> &mut Self {
        self.files.insert(0, file);
        self
    }

    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.definitions += &format!("#define {name} {value}\n");
        self
    }

    pub fn flag(&mut self, name: &str, on: bool) -> &mut Self {
        self.define(name, u8::from(on))
    }

    pub fn int(&mut self, name: &str, value: usize) -> &mut Self {
        self.signed(name, value as isize)
    }

    pub fn signed(&mut self, name: &str, value: isize) -> &mut Self {
        self.parameter("int", name, Argument::Word(value as u32))
    }

    pub fn long(&mut self, name: &str, value: i64) -> &mut Self {
        self.parameter("long", name, Argument::Long(value))
    }

    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.parameter("float", name, Argument::Word(value.to_bits()))
    }

    /// A number for `quotient` to divide by. Zero counts as one.
    pub fn divisor(&mut self, name: &str, value: usize) -> &mut Self {
        self.parameter("Divisor", name, Argument::Words(divisor(value, 0)))
    }

    /// An array, which only the kernel's own body can see.
    pub fn ints(&mut self, name: &str, values: impl IntoIterator<Item = usize>) -> &mut Self {
        let mut elements = String::new();
        for (index, value) in values.into_iter().enumerate() {
            elements += &format!("{name}_{index}, ");
            self.int(&format!("{name}_{index}"), value);
        }
        self.prologue += &format!("    const int {name}[] = {{{elements}0}};\n");
        self
    }

    /// Defines `name(index)` as the position of a layout's element.
    pub fn layout(&mut self, name: &str, layout: &Layout) -> &mut Self {
        let mut terms = vec!["0".to_owned()];
        if layout.offset != 0 {
            terms.push(self.fresh("int", Argument::Word(layout.offset as u32)));
        }
        // Each time that an axis ends, the position jumps from where the walk would go on to where it must.
        let (mut walked, mut reached) = (1, 0);
        for (axis, &(extent, stride)) in layout.axes.iter().enumerate() {
            match (axis, stride) {
                (0, 0) => {}
                (0, 1) => terms.push("(index)".into()),
                (0, _) => {
                    terms.push(format!("(index) * {}", self.fresh("uint", Argument::Word(stride as u32))))
                }
                _ => {
                    let words = divisor(walked, (stride - reached) as u32);
                    terms.push(format!("jumps(index, {})", self.fresh("Divisor", Argument::Words(words))));
                }
            }
            (walked, reached) = (walked * extent, stride * extent as isize);
        }
        self.define(&format!("{name}(index)"), format!("((uint)({}))", terms.join(" + ")))
    }

    pub fn reads(&mut self, name: &str, pointee: &str, place: Place) -> &mut Self {
        self.parameter(&format!("global const {pointee}*"), name, Argument::Tensor(place))
    }

    pub fn writes(&mut self, name: &str, pointee: &str, place: Place) -> &mut Self {
        self.parameter(&format!("global {pointee}*"), name, Argument::Tensor(place))
    }

    pub fn may_fault(&mut self) -> &mut Self {
        self.parameter("global long*", "fault", Argument::Fault)
    }

    /// A tensor for `LOAD` to read as `name_vector`s of `width` stored elements.
    pub fn vectors(&mut self, name: &str, source: &Source, width: usize) -> &mut Self {
        let dtype = source.element.dtype;
        self.vector_type(name, dtype, width).reads(name, stored_type(dtype), source.place.clone())
    }

    /// Like [`Self::vectors`], and defines `name_number(stored)`. There must not be several scales.
    pub fn numbers(&mut self, name: &str, source: &Source, width: usize) -> &mut Self {
        let number = types::widen("(stored)", source.element.dtype, self.grid(&source.element));
        self.vectors(name, source, width).define(&format!("{name}_number(stored)"), number)
    }

    pub fn vector_type(&mut self, name: &str, dtype: DataType, width: usize) -> &mut Self {
        let (stored, bits) = (stored_type(dtype), carrier(dtype.size() * width));
        self.definitions += &format!("DECLARE_VECTOR({name}, {stored}, {width}, {bits})\n");
        self
    }

    pub(super) fn grid(&mut self, element: &ElementType) -> types::Grid {
        let quantization = element.quantization.as_ref()?;
        let zero = self.fresh("int", Argument::Word(quantization.zero_point(0) as u32));
        Some([self.fresh("float", Argument::Word(quantization.scale(0).to_bits())), zero])
    }

    /// Adds an argument under a name of its own, and gives that.
    pub(super) fn fresh(&mut self, ctype: &str, argument: Argument) -> String {
        let name = self.fresh_name();
        self.parameter(ctype, &name, argument);
        name
    }

    pub(super) fn fresh_name(&self) -> String {
        format!("argument{}", self.arguments.len())
    }

    fn parameter(&mut self, ctype: &str, name: &str, argument: Argument) -> &mut Self {
        self.parameters.push((ctype.into(), name.into()));
        self.arguments.push(argument);
        self
    }

    /// The kernel's real parameters, and the statements that give each argument its name.
    ///
    /// A driver spends time on every parameter at every launch, so after the buffers, all numbers travel together.
    fn signature(&self) -> (Vec<String>, String) {
        let (mut signature, mut unpacking, mut words) = (Vec::new(), String::new(), 0);
        let mut take = |count: usize| {
            let name = |word: usize| format!("words{}.s{:x}", word / WORDS_AT_ONCE, word % WORDS_AT_ONCE);
            words += count;
            (words - count..words).map(name).collect::<Vec<_>>().join(", ")
        };
        for ((ctype, name), argument) in self.parameters.iter().zip(&self.arguments) {
            let statement = match argument {
                Argument::Word(_) => format!("const {ctype} {name} = as_{ctype}({})", take(1)),
                Argument::Long(_) => format!("const {ctype} {name} = as_{ctype}((uint2)({}))", take(2)),
                Argument::Words(_) => format!("const {ctype} {name} = ({ctype})({})", take(4)),
                Argument::Tensor(_) => format!("{name} += {} * ({ALIGNMENT} / sizeof(*{name}))", take(1)),
                Argument::Fault => String::new(),
            };
            unpacking += &format!("    {statement};\n");
            if matches!(argument, Argument::Tensor(_) | Argument::Fault) {
                signature.push(format!("{ctype} restrict {name}"));
            }
            if matches!(argument, Argument::Fault) {
                signature.push(format!("uint {name}_launch"));
            }
        }
        signature
            .extend((0..words.div_ceil(WORDS_AT_ONCE)).map(|at| format!("uint{WORDS_AT_ONCE} words{at}")));
        (signature, unpacking)
    }

    /// The whole program. In its files, `KERNEL` starts the kernel; a function that takes `PARAMETERS` and is
    /// given `ARGUMENTS` sees what the kernel does.
    pub fn source(&self, device: &DeviceInfo) -> String {
        let declared: Vec<_> =
            self.parameters.iter().map(|(ctype, name)| format!("{ctype} {name}")).collect();
        let passed: Vec<_> = self.parameters.iter().map(|(_, name)| name.as_str()).collect();
        let (signature, unpacking) = self.signature();
        let Self { name, group_size, definitions, functions, .. } = self;
        let start = format!(
            "kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void {name}({}) {{\n{unpacking}{}",
            signature.join(", "),
            self.prologue
        );
        let (kernel, includes) = self.files.split_last().unwrap_or((&"", &[]));
        format!(
            "#define PTX {}\n#define ON_CPU {}\n#define GROUP {group_size}\n{}{definitions}#define PARAMETERS {}\n\
             #define ARGUMENTS {}\n{}{functions}{}",
            device.ptx,
            u8::from(device.kind == DeviceKind::Cpu),
            include_str!("../../kernels/prelude.cl"),
            declared.join(", "),
            passed.join(", "),
            includes.concat(),
            kernel.replace("KERNEL {", &start),
        )
    }
}

/// The fields of a `Divisor`: see `prelude.cl`.
fn divisor(value: usize, jump: u32) -> [u32; 4] {
    let value = value.max(1) as u64;
    let shift = value.next_power_of_two().ilog2();
    [((((1 << shift) - value) << 32) / value + 1) as u32, shift, value as u32, jump]
}

#[cfg(test)]
mod tests {
    #[test]
    fn multiplying_divides_every_index_exactly() {
        let greatest = i32::MAX as u32;
        for value in (1..300).chain([65_535, 65_537, 1 << 30, greatest - 1, greatest]) {
            let [multiplier, shift, ..] = super::divisor(value as usize, 0);
            let last = greatest / value * value;
            for n in [0, 1, value - 1, value, last - 1, last, greatest] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
