//! Joins the parts of a [`Kernel`] into the text of a program, in this order:
//!
//! ```text
//! #define PTX, ON_CPU, …, GROUP    the device, and the size of a work-group
//! prelude.cl
//! #define …                        the kernel's macros and vector types, the epilogue's among them
//! #define PARAMETERS, ARGUMENTS    every argument's type and name; every argument's name
//! included files
//! Fetched, epilogue_fetch, epilogue_finish
//! the kernel's file                with `KERNEL {` replaced by the signature, and the unpacking of the arguments
//! ```
//!
//! A function that is declared with `PARAMETERS` and called with `ARGUMENTS` sees every name that the kernel does.
//! That is how the epilogue reaches its operands without the `.cl` file knowing of them. It costs nothing, since
//! all functions are inlined.

use super::arguments::NamedArgument;
use super::{ALIGNMENT, Kernel, KernelArgument, WORDS_PER_VECTOR, files};
use crate::{DeviceInfo, DeviceKind};

/// What stands in a `.cl` file for the kernel's signature and opening brace.
const KERNEL_PLACEHOLDER: &str = "KERNEL {";

impl Kernel {
    /// The whole program, which is also its key in the caches.
    pub fn source_text(&self, device: &DeviceInfo) -> String {
        let list = |item: fn(&NamedArgument) -> String| {
            self.arguments.iter().map(item).collect::<Vec<_>>().join(", ")
        };
        let parameters = list(|argument| format!("{} {}", argument.c_type, argument.name));
        let arguments = list(|argument| argument.name.clone());
        [
            &format!("#define PTX {}\n", device.compute_capability),
            &format!("#define ON_CPU {}\n", u8::from(device.kind == DeviceKind::Cpu)),
            &format!("#define FORCE_INLINING {}\n", u8::from(needs_forced_inlining(device))),
            &format!("#define GROUP {}\n", self.work.group_size),
            files::PRELUDE,
            &self.definitions,
            &format!("#define PARAMETERS {parameters}\n"),
            &format!("#define ARGUMENTS {arguments}\n"),
            &self.includes.concat(),
            &self.epilogue,
            &self.file.replace(KERNEL_PLACEHOLDER, &self.entry_point()),
        ]
        .concat()
    }

    /// The kernel's signature, and the statements that unpack its arguments as `arguments.rs` describes.
    fn entry_point(&self) -> String {
        let mut parameters = Vec::new();
        let mut unpacking = String::new();
        let mut deferred = String::new();
        let mut words = WordReader::default();
        for (position, NamedArgument { c_type, name, value }) in self.arguments.iter().enumerate() {
            let statement = match value {
                KernelArgument::Word(_) => format!("const {c_type} {name} = as_{c_type}({})", words.take(1)),
                KernelArgument::Long(_) => {
                    format!("const {c_type} {name} = as_{c_type}((uint2)({}))", words.take(2))
                }
                KernelArgument::Divisor(_) => {
                    format!("const {c_type} {name} = ({c_type})({})", words.take(4))
                }
                KernelArgument::Buffer(_) => {
                    parameters.push(format!("{c_type} restrict {name}"));
                    format!("{name} += {} * ({ALIGNMENT} / sizeof(*{name}))", words.take(1))
                }
                KernelArgument::FaultRecord => {
                    parameters.push(format!("{c_type} restrict {name}"));
                    parameters.push(format!("uint {name}_launch"));
                    String::new()
                }
            };
            if position >= self.first_deferred && matches!(value, KernelArgument::Buffer(_)) {
                deferred += &format!(" {statement};");
            } else {
                unpacking += &format!("    {statement};\n");
            }
        }
        if !deferred.is_empty() {
            unpacking += &format!("#define LOCATE_DEFERRED_BUFFERS{deferred}\n");
        }
        parameters.extend(words.vector_parameters());
        format!(
            "kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void {}({}) {{\n{unpacking}{}",
            self.name,
            parameters.join(", "),
            self.arrays
        )
    }
}

/// Whether functions are marked as `always_inline`.
///
/// Mesa inlines all of them itself, at a late stage. If its front end has done so first, it no longer sees the types
/// of structs and arrays, and keeps them in memory: a product's sums too. A Mali gets the same text from either of
/// its drivers, so that what is checked with Mesa's compiler is what runs.
fn needs_forced_inlining(device: &DeviceInfo) -> bool {
    device.platform != "rusticl" && !device.is_like_mali()
}

/// Walks through the words of the vectors `words0`, `words1` and so on.
#[derive(Default)]
struct WordReader {
    taken: usize,
}

impl WordReader {
    /// The next words, as a list of expressions such as `words0.sf, words1.s0`.
    fn take(&mut self, count: usize) -> String {
        let expression = |word| format!("words{}.s{:x}", word / WORDS_PER_VECTOR, word % WORDS_PER_VECTOR);
        let words: Vec<_> = (self.taken..self.taken + count).map(expression).collect();
        self.taken += count;
        words.join(", ")
    }

    /// The parameters that hold all words that were taken.
    fn vector_parameters(&self) -> impl Iterator<Item = String> {
        let vectors = self.taken.div_ceil(WORDS_PER_VECTOR);
        (0..vectors).map(|vector| format!("uint{WORDS_PER_VECTOR} words{vector}"))
    }
}
